"""Folds calls into compact columns, so that a million records fit in little memory. Their turns go into one table."""

import heapq
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from enum import StrEnum, auto
from functools import cached_property
from operator import attrgetter

import msgspec

from proxy.analysis import stats
from proxy.analysis.costs import CostTally
from proxy.analysis.diagnosis.audited import Audit
from proxy.analysis.diagnosis.sample import CallSample
from proxy.analysis.stats import FAILED, Spread
from proxy.analysis.table import TableMaker, TurnTable
from proxy.analysis.turn_figures import WorstCalls
from proxy.model.enums import BudgetVerdict, Outcome
from proxy.model.marks import SUMMARISED_MARKS, Mark
from proxy.model.record import Measurement, Record
from proxy.model.spend import Spend
from proxy.model.timing import TurnTiming
from proxy.turns.filter import EVERYTHING, LABELS, Filter
from proxy.turns.grouping import Call, calls_of

GROUPINGS = ("model", "agent", "language", "release", "script")
MAX_GROUPS = 200
LAST_TURN = 10
_RECENT = 15  # calls
_marks_of = attrgetter(*(mark.field for mark in SUMMARISED_MARKS))


def heard_ms(record: Record) -> float | None:
    """When the caller could hear something: a phrase, or else whatever the agent plays once a tool call is whole."""
    heard = record.first_heard_ms
    return record.tool_call_done_ms if heard is None else heard


class Unmatched(StrEnum):
    """Timings that are about no turn."""

    UNKNOWN_CALL = auto()  # no request has that call id
    SILENT = auto()  # the caller made a sound and waited past the budget, and no request was made
    HARMLESS = auto()  # the agent spoke by itself, or the caller spoke on


def _column() -> "array[float]":
    return array("d")


class Columns:
    """Of requests."""

    def __init__(self) -> None:
        self.marks = {mark: _column() for mark in SUMMARISED_MARKS}  # failures apart
        self.gave_up = {mark: _column() for mark in SUMMARISED_MARKS}  # how long each had waited for that mark
        self.heard, self.durations, self.speeds = _column(), _column(), _column()
        self.outcomes: Counter[Outcome] = Counter()
        self.verdicts: Counter[BudgetVerdict | None] = Counter()
        self.stalls = self.failed_streams = 0
        self.spend = Spend()

    def add(self, record: Record) -> None:
        self.outcomes[record.outcome] += 1
        self.verdicts[record.budget] += 1
        self.stalls += record.stall
        self.spend.add(record)
        if record.failed:
            self.failed_streams += record.stream
            return
        answer = record.first_answer_ms
        for column, ms in zip(self.marks.values(), _marks_of(record)):  # noqa: B905 (a keyword doubles its cost)
            if ms is not None:
                column.append(ms)
        if answer is None and record.gave_up_late:
            for column, ms in zip(self.gave_up.values(), _marks_of(record), strict=True):
                if ms is None:
                    column.append(record.duration_ms)
        if (heard := heard_ms(record)) is not None:
            self.heard.append(heard)
        if record.outcome is Outcome.OK:
            self.durations.append(record.duration_ms)
            began, tokens = record.first_reasoning_ms or answer, record.streamed_tokens
            if began is not None and tokens > 1 and record.duration_ms - began > 1:
                self.speeds.append((tokens - 1) * 1000 / (record.duration_ms - began))

    def merge(self, other: "Columns") -> None:
        for mark in SUMMARISED_MARKS:
            self.marks[mark] += other.marks[mark]
            self.gave_up[mark] += other.gave_up[mark]
        self.heard += other.heard
        self.durations += other.durations
        self.speeds += other.speeds
        self.outcomes.update(other.outcomes)
        self.verdicts.update(other.verdicts)
        self.stalls += other.stalls
        self.spend += other.spend
        self.failed_streams += other.failed_streams

    def with_failures(self, column: "array[float]", mark: Mark) -> Spread | None:
        return stats.spread(column + array("d", [FAILED]) * self.failed_streams, self.gave_up[mark])


class Tally:
    def __init__(self, by: str = "model", selection: Filter = EVERYTHING) -> None:
        self.by, self.selection = by, selection
        self.groups: defaultdict[str, Columns] = defaultdict(Columns)
        self.sample, self.audit = CallSample(), Audit()
        self.first_answers: defaultdict[int, array[float]] = defaultdict(_column)  # by turn
        self.first_answers_given_up: defaultdict[int, array[float]] = defaultdict(_column)
        self.budgets: defaultdict[float | None, int] = defaultdict(int)
        self.turn_budgets: defaultdict[float | None, int] = defaultdict(int)
        self.backups: Counter[str] = Counter()
        self.unmatched: Counter[Unmatched] = Counter()
        self.worst = WorstCalls()
        self.costs = CostTally()
        self.recent: list[tuple[float, str, Call]] = []
        self.count = self.simulated = self.side_requests = 0
        self.first_time = self.last_time = ""
        self._group_of = LABELS[by]
        self._table = TableMaker()

    @cached_property
    def table(self) -> TurnTable:
        """Once every call has been added."""
        return self._table.table()

    def add_entries(
        self,
        entries: Iterable[Record | TurnTiming],
        unsettled: Container[str] = (),
        each_call: Callable[[Call], None] | None = None,
    ) -> None:
        """The turns whose ids are `unsettled` may yet change, so they are not counted.

        `each_call` is given every call, whole, whether it is selected or not.
        """
        for call in calls_of(entries):
            if each_call:
                each_call(call)
            if selected := self.selection.narrow(call.without_judging(unsettled) if unsettled else call):
                self.add_call(selected)

    def add_shadow(self, shadow: Measurement) -> None:
        """Only its cost is counted. Like a side request, it is selected by its own time and labels."""
        record = msgspec.convert(shadow, Record, from_attributes=True) if self.selection else None
        if record is None or self.selection.narrow(Call("", 1, [record], [])):
            self.costs.add_shadow(shadow)

    def add_call(self, call: Call) -> None:
        for timing in call.unmatched:
            if not (call.records or call.turns or timing.direct):
                self.unmatched[Unmatched.UNKNOWN_CALL] += 1
            elif not timing.audio_ms and timing.over_ms > timing.voice_budget_ms:
                self.unmatched[Unmatched.SILENT] += 1
            else:
                self.unmatched[Unmatched.HARMLESS] += 1
        if not (call.records or call.turns):
            return
        self.sample.add(call)
        self.costs.add_call(call)
        self.side_requests += call.side_requests
        for record in call.records:
            self._add(record)
        if call.turns:
            self._table.add(call, call.turns)
            self.worst.add(call)
            keep = heapq.heappush if len(self.recent) < _RECENT else heapq.heappushpop
            keep(self.recent, (call.turns[0].start, call.id, call))

    def _add(self, record: Record) -> None:
        self.count += 1
        self.simulated += record.simulated
        self.budgets[record.budget_ms] += 1
        self.turn_budgets[record.turn_budget_ms] += 1
        if record.time < self.first_time or not self.first_time:
            self.first_time = record.time
        if record.time > self.last_time:
            self.last_time = record.time
        group = self._group_of(record)
        self.groups[group if len(self.groups) < MAX_GROUPS or group in self.groups else "other"].add(record)
        self.audit.add(record)
        ms = FAILED if record.failed else record.first_answer_ms
        if ms is None and record.turn is not None and record.gave_up_late:
            self.first_answers_given_up[max(0, min(record.turn, LAST_TURN))].append(record.duration_ms)
        if ms is not None and record.stream and record.turn is not None:
            self.first_answers[max(0, min(record.turn, LAST_TURN))].append(ms)
        if record.backup:
            self.backups[f"{record.backup}_{'won' if record.backup_won else 'lost'}"] += len(record.attempts) > 1

    def overall(self) -> Columns:
        total = Columns()
        for columns in self.groups.values():
            total.merge(columns)
        return total
