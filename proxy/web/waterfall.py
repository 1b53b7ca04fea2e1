"""Turns and requests as bars on one scale: where the time went, and when the caller heard nothing."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from proxy.model.enums import FAILURES, Verdict
from proxy.model.record import AttemptRecord, Record
from proxy.report.call_view import ConversationView, TurnView, conversation_of
from proxy.report.request_view import ms
from proxy.turns.grouping import Call
from proxy.web.charts import Axis, axis_for

_MAX_TURNS = 40  # of one call, in a file


class Segment(NamedTuple):
    kind: str  # its classes
    left: float  # in percent
    width: float
    title: str = ""


class Scale(NamedTuple):
    axis: Axis

    @classmethod
    def of_turns(cls, turns: Iterable[TurnView]) -> "Scale":
        ends = (max(view.turn.budget_ms, view.turn.silences[-1][1]) for view in turns)
        return cls(axis_for(max(ends, default=0)))

    def turn(self, view: TurnView) -> list[Segment]:
        segments = []
        for part in view.parts:
            title = f"{ms(part.end - part.start)} spent {part.meaning}"
            segments += self.segment("idle" if part.is_idle else part.stage, part.start, part.end, title)
        for (_, start), (end, _) in pairwise(view.turn.silences):
            segments += self.segment("speech", start, end, "the agent was speaking")
        return segments

    def request(self, record: Record, start: float, *, is_side: bool) -> list[Segment]:
        kind = "failed" if record.failed else "proxy" if is_side else "model"
        return self._trip(kind, start, record.first_answer_ms, record.duration_ms)

    def attempt(self, attempt: AttemptRecord, record: Record, start: float) -> list[Segment]:
        kind = "failed" if attempt.outcome in FAILURES else "model" if attempt.used else "proxy"
        end = record.duration_ms if attempt.end_ms is None else attempt.end_ms
        return self._trip(kind, start, attempt.first_answer_ms, end, begins=attempt.start_ms)

    def segment(self, kind: str, start: float, end: float, title: str = "") -> list[Segment]:
        """Nothing, if it lies off the scale."""
        if end <= 0 or start >= self.axis.top:
            return []
        left, right = self.axis.percent(max(start, 0)), self.axis.percent(min(end, self.axis.top))
        return [Segment(kind, left, round(right - left, 2), title)]

    def _trip(self, kind: str, start: float, answer: float | None, end: float, begins: float = 0) -> list[Segment]:
        """It is pale after its first answer. The other times are in ms from `start`."""
        if answer is None:
            return self.segment(kind, start + begins, start + end)
        waiting = self.segment(kind, start + begins, start + answer)
        return waiting + self.segment(f"{kind} rest", start + answer, start + end)


class CallChart(NamedTuple):
    """For the report as a file, which has no page for each call."""

    conversation: ConversationView
    turns: list[TurnView]
    scale: Scale


def chart_of(call: Call) -> CallChart:
    conversation = conversation_of(call, {})
    # In a long call the bad turns matter most, and then the latest.
    ranked = sorted(
        conversation.turns, key=lambda view: (view.turn.verdict not in (Verdict.MET, None), view.turn.start)
    )
    turns = sorted(ranked[-_MAX_TURNS:], key=lambda view: view.turn.start)
    return CallChart(conversation, turns, Scale.of_turns(turns))
