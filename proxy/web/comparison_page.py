"""A comparison as a page: in a file, or as the view in which the reader chooses its two sides."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from proxy.analysis.answers import Period, trend_of
from proxy.analysis.comparison import Answer, Comparison, compare
from proxy.analysis.side import Side
from proxy.analysis.table import table_of
from proxy.history.results import Figures
from proxy.report.answers import say_trend
from proxy.report.comparison_text import MIX_CHANGED, answer, sides, which_stage
from proxy.report.comparison_view import comparison_tables
from proxy.report.tables import only
from proxy.turns.filter import UNKNOWN, Filter
from proxy.turns.grouping import calls_of
from proxy.web import times
from proxy.web.address import Split
from proxy.web.answer import HttpAnswer, redirect
from proxy.web.filter_bar import FilterBar, filter_bar
from proxy.web.page import render
from proxy.web.sample import entries_of, most_on_a_side
from proxy.web.shadow_page import shadow_page
from proxy.web.time_chart import halves_of, step_edges
from proxy.web.visit import Visit

_VERDICTS = {
    Answer.FASTER: ("Faster", "good"),
    Answer.SLOWER: ("Slower", "bad"),
    Answer.SAME: ("About the same", ""),
    Answer.TOO_FEW: ("Not clear yet", ""),
}


class Choice(NamedTuple):
    """One side, as the reader chose it."""

    name: str
    where: Filter
    parts: dict[str, object]  # of an address that picks the same turns


class SideRead(NamedTuple):
    choice: Choice
    figures: Figures
    side: Side
    is_whole: bool


def comparison_page(comparison: Comparison) -> str:
    notes = [*sides(comparison), only(comparison.selection)]
    return render("comparison.html", **_in_words(comparison), notes=notes, tables=comparison_tables(comparison))


def _in_words(comparison: Comparison) -> dict[str, Any]:
    return {
        "comparison": comparison,
        "verdict": _VERDICTS[comparison.verdict],
        "answer": answer(comparison),
        "which_stage": which_stage(comparison),
        "MIX_CHANGED": MIX_CHANGED,
    }


def compare_view(visit: Visit) -> HttpAnswer:
    address = visit.address
    if address.where.verdict:  # it would decide the answer
        return redirect(address.same(verdict=None))
    if shadow := address.value("shadow"):
        return shadow_page(visit, shadow)
    visit.count_only_settled()
    bar = filter_bar(visit)
    split = address.split or (Split.RELEASE if len(_names(bar, Split.RELEASE)) > 1 else Split.PERIOD)
    if split is Split.SHADOW:
        shadows = visit.ask(lambda queries: queries.shadows(address.where)) or []
        if len(shadows) == 1:
            return redirect(address.compare(shadow=shadows))
        return visit.show("compare.html", bar=bar, split=split, names=shadows, choices=[])
    names = [] if split is Split.PERIOD else _names(bar, split)
    choices = _periods(visit, bar.span) if split is Split.PERIOD else _named(visit, split, names)
    why_not = _why_not(split, choices)
    read = [] if why_not else [side for choice in choices if (side := _read(visit, split, choice))]
    if empty := [each.choice.name for each in read if not len(each.side.table)]:
        why_not = f"No turns match: {' and '.join(empty)}. Choose again, or widen the filters."
    result: dict[str, Any] = {"comparison": None, "sides": []}
    if len(read) == 2 and not why_not:
        comparison = compare(read[0].side, read[1].side, address.where)
        result = _in_words(comparison) | {"sides": read, "details": comparison_tables(comparison)}
        before, after = (Period(0, 0, each.figures.totals) for each in read)
        result["counted"] = say_trend(trend_of(after, before))
    return visit.show("compare.html", bar=bar, split=split, names=names, choices=choices, why_not=why_not, **result)


def _names(bar: FilterBar, label: str) -> list[str]:
    return [name for name in bar.choices[label] if name != UNKNOWN]


def _named(visit: Visit, label: str, names: list[str]) -> list[Choice]:
    """Those in the address, or else the likeliest two."""
    address = visit.address
    pair = [address.value("before"), address.value("after")]
    if not all(pair):
        pair = _likeliest_releases(visit, names) if label == Split.RELEASE else _likeliest_models(visit)
    if len(pair) < 2:
        return []
    return [Choice(name, replace(address.where, **{label: (name,)}), {label: name}) for name in pair]


def _likeliest_releases(visit: Visit, names: list[str]) -> list[str]:
    """Two that were ticked, the older first, or else those of the latest change."""
    changes = visit.ask(lambda queries: queries.release_changes(visit.address.where)) or []
    in_order = [name for change in changes for name in (change.before, change.release)]
    ticked = list(visit.address.where.release[:2])
    if len(ticked) < 2:
        return in_order[-2:] or names[-2:]
    return sorted(ticked, key=in_order.index) if set(ticked) <= set(in_order) else ticked


def _likeliest_models(visit: Visit) -> list[str]:
    """Two that were ticked, or else the two busiest."""
    where = visit.address.where
    if len(where.model) > 1:
        return list(where.model[:2])
    breakdown = visit.ask(lambda queries: queries.breakdown(replace(where, model=())))
    turns = Counter({name: each.totals.turns for name, each in breakdown.by["model"].items()} if breakdown else {})
    return [name for name, count in turns.most_common(2) if count]


def _periods(visit: Visit, span: tuple[int, int] | None) -> list[Choice]:
    address = visit.address
    periods = [address.before_period, address.after_period]
    if periods == [(None, None)] * 2:
        periods = list(_usual_periods(visit, span))
    return [
        Choice(
            times.range_in_words(since, until),
            replace(address.where, since=since, until=until),
            {"from": since, "to": until},
        )
        for since, until in periods
    ]


def _usual_periods(visit: Visit, span: tuple[int, int] | None) -> Sequence[tuple[int | None, int | None]]:
    """As on the overview: the range and the one before it, or the two halves of a range that has no start."""
    where = visit.address.where
    if where.since is None:
        breakdown = visit.ask(lambda queries: queries.breakdown(where, step_edges(where, span)))
        return halves_of(breakdown.steps) if breakdown else []
    length = max(0, (visit.address.now // 1000 * 1000 if where.until is None else where.until) - where.since)
    return [(max(0, where.since - length), where.since), (where.since, where.until)]


def _why_not(split: Split, choices: list[Choice]) -> str:
    if not choices:
        return ""
    first, second = (choice.where for choice in choices)
    if split is not Split.PERIOD:
        one, other = (choice.name for choice in choices)
        is_one_model = split is Split.MODEL and (one == other.partition(":")[2] or other == one.partition(":")[2])
        return f"Choose two different {split}s." if one == other or is_one_model else ""
    if any(each.until is not None and each.until <= (each.since or 0) for each in (first, second)):
        return "A period must end after it begins."
    ends = [each.until for each in (first, second) if each.until is not None]
    if not ends or max(first.since or 0, second.since or 0) < min(ends):
        return "The two periods overlap. Make one of them end before the other begins."
    return ""


def _read(visit: Visit, split: Split, choice: Choice) -> SideRead | None:
    figures = visit.ask(lambda queries: queries.figures(choice.where))
    found = entries_of(visit, choice.where, most_on_a_side(visit))
    if figures is None or found is None:
        return None
    entries, is_whole = found
    table = table_of((call.without_judging(visit.unsettled) for call in calls_of(entries)), choice.where)
    side = Side(choice.name, table) if split is Split.PERIOD else Side(f"{split} {choice.name}", table, split)
    return SideRead(choice, figures, side, is_whole)
