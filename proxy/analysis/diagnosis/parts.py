"""Each silence, split by stage. The parts of one always add up to it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from proxy.model.enums import Stage
from proxy.model.record import Record
from proxy.turns.request import Request
from proxy.turns.turn import Span, Stretch, Turn


@dataclass(slots=True, eq=False)
class Silence:
    turn: Turn
    start: float
    end: float
    limit: float  # past which it makes the turn late
    charged: float = 0.0  # to any cause

    @property
    def ms(self) -> float:
        return self.end - self.start

    @property
    def over_ms(self) -> float:
        return max(0, self.ms - self.limit)

    @property
    def unexplained_over_ms(self) -> float:
        return max(0, self.over_ms - self.charged)

    @property
    def is_too_long(self) -> bool:
        return self.over_ms > 0 or self.never_ended

    @property
    def never_ended(self) -> bool:
        """Its turn failed or went unanswered, so it outlasted what was seen."""
        return self.turn.is_slowest and self.end == self.turn.silences[-1][1]


@dataclass(slots=True, eq=False)
class SilencePart:
    """The time in one stage of one request, or of one of the agent's services, within one silence."""

    silence: Silence
    stage: Stage
    request: Request | None
    name: str  # of the tool, the service or the side request's model
    is_writing: bool  # the model had begun its answer
    ms: float
    left: float  # that no cause has yet
    is_last: bool = False  # of its silence

    @property
    def turn(self) -> Turn:
        return self.silence.turn

    @property
    def record(self) -> Record | None:
        """Its own, or else its turn's first."""
        request = self.request or next(iter(self.turn.requests), None)
        return request.record if request else None

    @property
    def id(self) -> str:
        return self.request.record.id if self.request else self.turn.id

    @property
    def target(self) -> str:
        return self.request.record.target if self.request else self.turn.labels.target

    @property
    def is_hung(self) -> bool:
        """The model was given up on before it answered."""
        if self.request:
            return self.request.was_left and self.request.record.first_answer_ms is None
        return self.is_last and self.silence.never_ended

    @property
    def subject(self) -> str:
        """A service may be slow in only one language."""
        labels = self.turn.labels
        name = self.name or ("the agent" if labels.agent == "default" else f"agent {labels.agent}")
        return f"{name} in {labels.language}" if labels.language else name


def split(turn: Turn) -> Iterator[tuple[Silence, list[SilencePart]]]:
    for number, stretch in enumerate(turn.silences):
        silence = Silence(turn, *stretch, turn.stall_after_ms if number else turn.budget_ms)
        yield silence, _parts_of(silence, stretch)


def _parts_of(silence: Silence, stretch: Stretch) -> list[SilencePart]:
    totals: defaultdict[tuple[Stage, Request | None, str, bool, int], float] = defaultdict(float)
    turn, tools, latest = silence.turn, 0, None
    for span in (span for span in turn.spans if stretch[0] <= span.start < stretch[1]):
        tools += span.stage is Stage.TOOL  # with no records, only a tool tells one request from the next
        for stage, is_writing, ms in _phases(span, turn):
            latest = stage, span.request, span.name, is_writing, 0 if span.request else tools
            totals[latest] += ms
    if turn.last and turn.last.has_failed and not totals:  # at once, and it counts all the same
        totals[latest := (Stage.MODEL, turn.last, "", False, 0)] = 0
    return [SilencePart(silence, *key[:4], ms, ms, is_last=key == latest) for key, ms in totals.items()]


def _phases(span: Span, turn: Turn) -> list[tuple[Stage, bool, float]]:
    request, ms = span.request, span.end - span.start
    if not request:
        return [(span.stage, False, ms)]
    record = request.record
    if span.stage is Stage.RETRIES and record.backup_won and not record.failed_over:
        return [(Stage.MODEL, False, ms)]  # until a backup began, the caller was waiting for the model
    if span.stage is not Stage.MODEL or record.first_answer_ms is None:
        return [(span.stage, False, ms)]
    waiting = _ms_before(request.start + record.first_answer_ms, span, turn)
    # A reply that was whole is no longer the model's to answer for, though its words were never played.
    working = _ms_before(request.end, span, turn) if request.ok and turn.timings else ms
    phases = (Stage.MODEL, False, waiting), (Stage.MODEL, True, working - waiting), (Stage.OTHER, False, ms - working)
    return [phase for phase in phases if phase[2] > 0.001]


def _ms_before(moment: float, span: Span, turn: Turn) -> float:
    """How much of the span. The moment is in ms since 1970."""
    return min(max(0, round(moment - turn.origin - span.start, 3)), span.end - span.start)
