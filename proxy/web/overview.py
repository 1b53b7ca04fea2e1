"""The first view: the four answers, each with links to the calls behind its figures."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from proxy.analysis.answers import ENOUGH_CALLS, PLACES, Answers, Direction, Period, Trend, answers_of, trend_of
from proxy.analysis.diagnosis.cause import CauseKind
from proxy.history.results import Breakdown, Figures, Order
from proxy.model.totals import Totals
from proxy.report.answers import in_words
from proxy.turns.filter import Filter
from proxy.web.answer import HttpAnswer
from proxy.web.filter_bar import filter_bar
from proxy.web.sample import CallsRead
from proxy.web.shadow_page import shadow_sentence
from proxy.web.time_chart import halves_of, step_edges, time_chart
from proxy.web.visit import Visit

_PLACES_SHOWN = 6
_CAUSES_SHOWN = 3
_CALLS_SHOWN = 3
_SHADOWS_SHOWN = 3


class PlaceRow(NamedTuple):
    label: str
    name: str
    figures: Figures
    is_worst: bool


def overview(visit: Visit) -> HttpAnswer:
    where = visit.address.where
    visit.count_only_settled()
    bar = filter_bar(visit)
    edges = step_edges(where, bar.span)
    breakdown = visit.ask(lambda queries: queries.breakdown(where, edges))
    worst_calls = visit.ask(lambda queries: queries.leading_calls(where, Order.WORST, _CALLS_SHOWN))
    if breakdown is None:
        return visit.show("overview.html", bar=bar, whole=None, worst_calls=worst_calls)
    whole, read = breakdown.whole, CallsRead(visit, breakdown.whole)
    findings = [read.for_all_calls(finding) for finding in read.diagnosis.findings]
    groups = {label: {name: each.totals for name, each in breakdown.by[label].items()} for label in PLACES}
    answers = answers_of(whole.totals, _trend(visit, breakdown), groups, findings)
    causes = [finding for finding in findings if finding.kind is CauseKind.DELAY and not finding.minor]
    changes = visit.ask(lambda queries: queries.release_changes(where)) or []
    return visit.show(
        "overview.html",
        bar=bar,
        whole=whole,
        answers=answers,
        said=in_words(answers),
        read=read,
        in_progress=bool(visit.unsettled) and not visit.address.is_past,
        chart=time_chart(visit.address, breakdown.steps, changes),
        places=_places(breakdown.by, answers),
        next_causes=[each for each in causes if each is not answers.first_change.finding][: _CAUSES_SHOWN - 1],
        releases=_ticked_releases(where, breakdown),
        shadows=_shadows(visit),
        worst_calls=worst_calls,
    )


def _trend(visit: Visit, breakdown: Breakdown) -> Trend:
    """A range is compared with the one before it. All of history has none before it, so its two halves are compared."""
    where = visit.address.where
    if where.since is not None:
        this_second = visit.address.now // 1000 * 1000
        until = this_second if where.until is None else min(this_second, where.until)
        if until <= where.since:
            return Trend(Direction.TOO_FEW)
        now = Period(where.since, until, breakdown.whole.totals)
        return trend_of(now, _window(visit, max(0, 2 * where.since - until), where.since))
    if not (halves := halves_of(breakdown.steps)):
        return Trend(Direction.TOO_FEW)
    before, now = (_window(visit, since, until) for since, until in halves)
    return replace(trend_of(now, before), is_of_halves=True)


def _window(visit: Visit, since: int, until: int) -> Period:
    where = replace(visit.address.where, since=since, until=until)
    figures = visit.ask(lambda queries: queries.figures(where))
    return Period(since, until, figures.totals if figures else Totals())


def _places(by: Mapping[str, Mapping[str, Figures]], answers: Answers) -> list[PlaceRow]:
    """The worst few of each kind that has more than one. Any that an answer names are among them."""
    marked = {(place.label, place.name) for place in answers.worst.places}
    kinds = [_rows_of(label, by[label], marked) for label in PLACES]
    kinds = [rows for rows in kinds if len(rows) > 1] or kinds
    by_rank = [rows[rank] for rank in range(_PLACES_SHOWN) for rows in kinds if rank < len(rows)]
    return [row for rows in kinds for row in rows if row in by_rank[:_PLACES_SHOWN]]


def _rows_of(label: str, named: Mapping[str, Figures], marked: set[tuple[str, str]]) -> list[PlaceRow]:
    rows = [PlaceRow(label, name, each, (label, name) in marked) for name, each in named.items() if each.totals.turns]
    telling = [row for row in rows if row.is_worst or row.figures.totals.calls >= ENOUGH_CALLS]
    if len(telling) > 1:  # a handful of calls is often the lowest, by chance
        rows = telling
    return sorted(rows, key=lambda row: (not row.is_worst, row.figures.totals.on_time, row.name))


def _ticked_releases(where: Filter, breakdown: Breakdown) -> Sequence[tuple[str, Figures | None]]:
    return [(name, breakdown.by["release"].get(name)) for name in where.release] if len(where.release) > 1 else []


def _shadows(visit: Visit) -> list[tuple[str, str]]:
    """Those that ran in the range, each with a sentence about all of its calls."""
    names = visit.ask(lambda queries: queries.shadows(visit.address.where)) or []
    sentences = {name: visit.shared(name, partial(shadow_sentence, name=name)) for name in names[:_SHADOWS_SHOWN]}
    return [(name, sentence) for name, sentence in sentences.items() if sentence]
