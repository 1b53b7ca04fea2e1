"""A comparison as a page: in a file, or as the view in which the reader chooses its two sides."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from proxy.analysis.comparison import Answer, Comparison, compare
from proxy.analysis.side import Side
from proxy.analysis.table import table_of
from proxy.history.results import Figures
from proxy.report.comparison_text import MIX_CHANGED, answer, sides, which_stage
from proxy.report.comparison_view import comparison_tables
from proxy.report.tables import only
from proxy.turns.filter import UNKNOWN, Filter
from proxy.turns.grouping import calls_of
from proxy.web import times
from proxy.web.address import PageAddress, Split
from proxy.web.answer import HttpAnswer
from proxy.web.filter_bar import FilterBar, filter_bar
from proxy.web.page import render
from proxy.web.sample import entries_of, most_requests
from proxy.web.shadow_page import shadow_page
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
    address, where = visit.address, visit.address.where
    if where.verdict:
        return HttpAnswer(303, {"Location": address.same(verdict=None)}, b"")
    if shadow := address.value("shadow"):
        return shadow_page(visit, shadow)
    visit.count_only_settled()
    bar = filter_bar(visit)
    split = address.split or (Split.RELEASE if len(_names(bar, "release")) > 1 else Split.PERIOD)
    values: dict[str, Any] = {"bar": bar, "split": split, "comparison": None, "choices": [], "sides": [], "names": []}
    if split is Split.SHADOW:
        values["names"] = visit.ask(lambda queries: queries.shadows(where)) or []
        if len(values["names"]) == 1:
            return HttpAnswer(303, {"Location": address.compare(shadow=values["names"])}, b"")
    elif split is Split.PERIOD:
        values["choices"] = _periods(address, bar.span)
    else:
        values["names"] = _names(bar, split)
        values["choices"] = _named(visit, where, split, values["names"])
    values["why_not"] = _why_not(split, values["choices"])
    if values["choices"] and not values["why_not"]:
        values |= _compared(visit, split, values["choices"], where)
    return visit.show("compare.html", **values)


def _names(bar: FilterBar, label: str) -> list[str]:
    return [name for name in bar.choices[label] if name != UNKNOWN]


def _named(visit: Visit, where: Filter, label: str, names: list[str]) -> list[Choice]:
    """Those in the address, or else the two that were ticked, or else the likeliest two."""
    address = visit.address
    pair = [address.value("before"), address.value("after")]
    if not all(pair):
        pair = list(address.values(label)[:2])
    if len(pair) < 2:
        pair = _likeliest(visit, where, label, names)
    return [Choice(name, replace(where, **{label: (name,)}), {label: name}) for name in pair]


def _likeliest(visit: Visit, where: Filter, label: str, names: list[str]) -> list[str]:
    if label == "release":
        changes = visit.ask(lambda queries: queries.release_changes(where)) or []
        if changes:
            return [changes[-1].before, changes[-1].release]
    return names[-2:] if len(names) > 1 else []


def _periods(address: PageAddress, span: tuple[int, int] | None) -> list[Choice]:
    periods = [address.before_period, address.after_period]
    if periods == [(None, None)] * 2:
        periods = _usual_periods(address, span) if span else []
    return [
        Choice(
            times.range_in_words(since, until),
            replace(address.where, since=since, until=until),
            {"from": since, "to": until},
        )
        for since, until in periods
    ]


def _usual_periods(address: PageAddress, span: tuple[int, int]) -> list[tuple[int | None, int | None]]:
    """As on the overview: the range and the one before it, or the two halves of a range that has no start."""
    since, until = address.where.since, address.where.until
    if since is None:
        last = span[1] if until is None else min(span[1], until)
        middle = (span[0] + last) // 2000 * 1000
        return [(None, middle), (middle, until)]
    length = max(0, (address.now if until is None else until) - since)
    return [(max(0, since - length), since), (since, until)]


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


def _compared(visit: Visit, split: Split, choices: list[Choice], where: Filter) -> dict[str, Any]:
    read = [side for choice in choices if (side := _read(visit, split, choice))]
    if len(read) < 2:
        return {}
    if empty := [each.choice.name for each in read if not len(each.side.table)]:
        return {"why_not": f"No turns match: {' and '.join(empty)}. Choose again, or widen the filters."}
    comparison = compare(read[0].side, read[1].side, where)
    return _in_words(comparison) | {"sides": read, "details": comparison_tables(comparison)}


def _read(visit: Visit, split: Split, choice: Choice) -> SideRead | None:
    figures = visit.ask(lambda queries: queries.figures(choice.where))
    found = entries_of(visit, choice.where, most_requests(visit) // 2)
    if figures is None or found is None:
        return None
    entries, is_whole = found
    table = table_of((call.without_judging(visit.unsettled) for call in calls_of(entries)), choice.where)
    side = Side(choice.name, table) if split is Split.PERIOD else Side(f"{split} {choice.name}", table, split)
    return SideRead(choice, figures, side, is_whole)
