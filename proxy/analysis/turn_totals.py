"""From a table of turns to the totals that the four answers need: of all of it, of each group, and of two periods.

With `--since`, the period is set against the one of the same length just before it. Without, the records are set
against themselves: their last week against the week before, or else their last day, or else the later half of the
calls against the earlier half.
"""

from collections import defaultdict
from datetime import date

import numpy as np
from msgspec.structs import replace

from proxy.analysis import zone
from proxy.analysis.answers import ENOUGH_CALLS, PLACES, Answers, Direction, Period, Trend, answers_of, trend_of
from proxy.analysis.summary import Summary
from proxy.analysis.table import Rows, TableMaker, TurnTable
from proxy.analysis.tally import MAX_GROUPS
from proxy.analysis.turn_figures import too_many_partial
from proxy.model.enums import Basis, Verdict
from proxy.model.totals import BAD_SILENCE_MS, CallSums, Totals
from proxy.turns.filter import LABELS, Filter
from proxy.turns.grouping import Call

_COLUMNS = ("call", "labels", "start", "verdict", "basis", "dead_air")
_DAY = 86_400_000  # ms
_QUARTER_HOUR = 900_000  # ms. In every zone, a day begins on one


class PeriodBefore:
    """Gathers the turns that a filter would select, had it begun one period earlier."""

    def __init__(self, selection: Filter, now: int) -> None:
        self._maker = TableMaker()
        self.selection: Filter | None = None
        self.end = now if selection.until is None else selection.until  # of the period that was asked for
        if selection.since is not None:
            length = self.end - selection.since  # none, if the records' clock is ahead of this one
            since = max(0, selection.since - length) if length > 0 else 0
            self.selection = replace(selection, since=since, until=selection.since)

    def add(self, call: Call) -> None:
        if self.selection and (turns := list(filter(self.selection.has_turn, call.turns))):
            self._maker.add(call, turns)

    def trend_to(self, table: TurnTable) -> Trend | None:
        """None if no period was asked for."""
        if not self.selection:
            return None
        earlier = self._maker.table()
        if too_many_partial(int(earlier.calls["is_partial"].sum()), len(earlier.calls)):
            return Trend(Direction.TOO_FEW)
        since, middle = self.selection.since or 0, self.selection.until or 0
        end = self.end if self.end > middle else int(table["start"].max()) + 1
        first_turn = int(earlier["start"].min()) if len(earlier) else None
        return trend_of(Period(middle, end, totals_of(table)), Period(since, middle, totals_of(earlier), first_turn))


def answers_for(table: TurnTable, summary: Summary, before: PeriodBefore) -> Answers:
    if summary.turns.withheld or not table.is_timed.any():
        return answers_of(Totals(), Trend(Direction.TOO_FEW), {}, summary.findings)
    table = table.with_only(*_COLUMNS)
    groups = {label: _totals_by(label, table) for label in PLACES}
    return answers_of(totals_of(table), before.trend_to(table) or _own_trend(table), groups, summary.findings)


def totals_of(table: TurnTable) -> Totals:
    judged = table.is_timed
    _, calls = np.unique(table["call"][judged], return_inverse=True)
    is_bad = ~table.is_answered | (table["dead_air"] > BAD_SILENCE_MS)
    n, k = np.bincount(calls), np.bincount(calls, ~table.has(Verdict.MET)[judged])
    dead_air = table.spread("dead_air")
    return Totals(
        verdicts=table.verdicts(),
        calls=len(n),
        bad_calls=len(np.unique(calls[is_bad[judged]])),
        dead_air_p50_ms=dead_air.p50.value if dead_air else None,
        dead_air_p95_ms=dead_air.p95.value if dead_air else None,
        with_timings=int((judged & table.on(Basis.VOICE)).sum()),
        sums=CallSums(int(n @ n), int(n @ k), int(k @ k)),
    )


def totals_by_day(table: TurnTable) -> dict[date, Totals]:
    """In the reader's zone. A call is in the day on which it began, so the days add up to the whole."""
    table = table.with_only(*_COLUMNS).where(table.is_timed)
    quarters, places = np.unique(_call_starts(table) // _QUARTER_HOUR, return_inverse=True)
    days: defaultdict[date, list[int]] = defaultdict(list)
    for place, quarter in enumerate(quarters.tolist()):
        days[zone.day_of(quarter * _QUARTER_HOUR)].append(place)
    return {day: totals_of(table.where(np.isin(places, own))) for day, own in days.items()}


def _totals_by(label: str, table: TurnTable) -> dict[str, Totals]:
    """Of the commonest names only, in case a label holds something like a call id."""
    names, places = table.named(LABELS[label])
    commonest = np.argsort(-np.bincount(places), kind="stable")[:MAX_GROUPS]
    return {names[place]: totals_of(table.where(places == place)) for place in commonest.tolist()}


def _own_trend(table: TurnTable) -> Trend:
    table = table.where(table.is_timed)
    starts = _call_starts(table)
    first, end = int(starts.min()), int(table["start"].max()) + 1

    def window(since: int, until: int) -> Period:
        return Period(since, until, totals_of(table.where((since <= starts) & (starts < until))))

    for length in (7 * _DAY, _DAY):
        if end - first > 1.5 * length:  # so most of the period before is here
            now, before = window(end - length, end), window(end - 2 * length, end - length)
            if min(now.totals.calls, before.totals.calls) >= ENOUGH_CALLS:
                return trend_of(now, before)
    _, one_turn_of_each = np.unique(table["call"], return_index=True)
    calls = np.sort(starts[one_turn_of_each])
    middle = int(calls[len(calls) // 2])
    if len(calls) < 2 * ENOUGH_CALLS or middle == first:
        return Trend(Direction.TOO_FEW)
    return replace(trend_of(window(middle, end), window(first, middle)), is_of_halves=True)


def _call_starts(table: TurnTable) -> Rows:
    """For each turn, when the first turn of its call began."""
    starts = np.full(len(table.calls), np.inf)
    np.minimum.at(starts, table["call"], table["start"])
    own: Rows = starts[table["call"]]
    return own
