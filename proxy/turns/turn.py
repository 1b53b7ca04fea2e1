"""One turn of a call, as the caller lived it. It is judged once, and nothing that reads it decides anything again."""

from collections.abc import Iterable, Sequence
from enum import StrEnum, auto
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from proxy.model.enums import Basis, NotKnown, Opener, Stage, Verdict, Why
from proxy.model.record import Record
from proxy.model.timing import TimedError, TurnTiming
from proxy.turns.request import Request, in_start_order

Stretch = tuple[float, float]  # from and to, in ms
SLOWEST = (Verdict.FAILED, Verdict.UNANSWERED)
ANSWERED = (Verdict.MET, Verdict.LATE)


class Accuracy(StrEnum):
    EXACT = auto()
    ESTIMATED = auto()  # an end of it was worked out, as from how long a text takes to say
    AT_LEAST = auto()  # it had lasted so long when it was last seen


class EndedBy(StrEnum):
    """What ended a turn's last silence."""

    AGENT = auto()  # it was heard
    CALLER = auto()  # who spoke again
    CLOSING = auto()  # of the turn by the agent's timings: the caller left, or the agent began afresh
    NOT_SEEN = auto()


class Duration(Struct, frozen=True, gc=False):
    """One that is missing is None."""

    ms: float
    accuracy: Accuracy = Accuracy.EXACT


class Span(Struct, frozen=True, gc=False):
    stage: Stage
    start: float
    end: float
    name: str = ""  # of the tool, the side request's model, or the agent's service
    request: Request | None = None


class ToolRun(Struct, frozen=True, gc=False):
    name: str
    start: float
    took: Duration | None  # without the agent's own times, tools that were called together have that of the slowest
    silent_ms: float  # they share their silence
    request: Request | None  # that called it

    @property
    def returned(self) -> bool:
        return self.took is not None and self.took.accuracy is Accuracy.EXACT


class Labels(Struct, frozen=True, gc=False):
    """What a turn is filed under. A record has the same attributes."""

    upstream: str
    model: str | None
    agent: str
    language: str | None
    release: str | None
    prompt_version: str | None = None
    script: str | None = None
    instance: str | None = None
    simulated: bool = False

    @property
    def target(self) -> str:
        return f"{self.upstream}:{self.model or 'unknown'}"


_labels_in = attrgetter(*Labels.__struct_fields__)


def labels_of(record: Record | None, timing: TurnTiming | None) -> Labels:
    """The timings give those that the record lacks."""
    if timing is None:
        return Labels(*_labels_in(record))
    if record is None:
        labels = Labels(timing.upstream, None, "default", None, None, None, None, timing.instance, timing.simulated)
    else:
        labels = Labels(*_labels_in(record))
    return replace(
        labels,
        model=labels.model or timing.model,
        agent=(timing.agent or "default") if labels.agent == "default" else labels.agent,
        language=labels.language or timing.language,
        release=labels.release or timing.release,
    )


class Turn(Struct, frozen=True, kw_only=True, eq=False, gc=False):
    id: str  # its first request's, or else its timings'
    call_id: str
    conversation: int  # 1, or more if its call's id had been used before, as a phone number is
    number: int  # within that conversation
    opener: Opener
    labels: Labels
    start: float  # ms since 1970: its first request, or else `origin`
    origin: float  # likewise: the caller's last word if that is known. Every other time here is in ms from it

    basis: Basis
    budget_ms: float  # for its first silence
    stall_after_ms: float  # and for each later one
    verdict: Verdict | None  # None: it is not counted
    why: Why | None = None  # it has no verdict, or is `unknown`
    not_known: NotKnown | None = None  # why it has none, where the records are to blame
    cut_offs: int = 0  # times that the agent took its turn while the caller had only paused

    dead_air: Duration  # its longest silence
    wait: Duration | None  # from its first request to its first phrase
    voice_to_voice: Duration | None = None
    silences: Sequence[Stretch]
    ended_by: EndedBy = EndedBy.AGENT
    spans: Sequence[Span]  # they cover the silences, with no gap or overlap
    stages: dict[Stage, float]  # they add up to the first silence
    wait_stages: dict[Stage, float]  # and these to the wait
    tools: Sequence[ToolRun] = ()

    requests: Sequence[Request]
    last: Request | None  # the one that it ended on
    unheard: Sequence[Request] = ()  # those of its requests whose words were never played
    side_requests: Sequence[Request] = ()
    timings: Sequence[TurnTiming] = ()

    @property
    def by_agent(self) -> bool:
        return self.opener is not Opener.CALLER

    @property
    def is_slowest(self) -> bool:
        """It ranks after every answered turn, in any percentile."""
        return self.verdict in SLOWEST

    @property
    def is_timed(self) -> bool:
        """Whether it is in the shares and percentiles."""
        return self.verdict is not None and self.verdict is not Verdict.UNKNOWN

    @property
    def speech_was_lost(self) -> bool:
        """The caller spoke, and the model was never asked."""
        return self.verdict is Verdict.UNANSWERED and not self.requests and Stage.MODEL not in self.stages

    @property
    def errors(self) -> list[TimedError]:
        """Those that the agent reported."""
        return [error for timing in self.timings for error in timing.errors]

    @property
    def all_requests(self) -> list[Request]:
        """With its side requests, in the order in which they began."""
        return sorted([*self.requests, *self.side_requests], key=in_start_order)

    @property
    def entry_ids(self) -> list[str]:
        return [request.record.id for request in self.requests] + [timing.id for timing in self.timings]

    @property
    def wait_ms(self) -> float | None:
        return self._figure(self.wait)

    @property
    def voice_to_voice_ms(self) -> float | None:
        return self._figure(self.voice_to_voice)

    @property
    def dead_air_ms(self) -> float:
        return self.dead_air.ms

    def in_progress(self) -> "Turn":
        """The same turn, not counted yet."""
        return replace(self, verdict=None, not_known=None, why=Why.IN_PROGRESS)

    def _figure(self, duration: Duration | None) -> float | None:
        """A lower bound stands for the figure only in a turn that was on time or late."""
        if duration and (duration.accuracy is not Accuracy.AT_LEAST or self.verdict in ANSWERED):
            return duration.ms
        return None


def unheard_in(turn: Turn) -> list[Request]:
    """Replies that were meant for the caller and never played. A side request with another prompt is not one."""
    unheard = list(turn.unheard)
    for request in turn.requests:
        if request.phrase is None and request.was_left:
            unheard.append(request)
    for side in turn.side_requests:
        if side.record.spoken is not False and any(map(side.has_prompt_of, turn.requests)):
            unheard.append(side)
    return unheard


def totals(spans: Iterable[Span], until: float) -> dict[Stage, float]:
    """The time in each stage, up to then."""
    stages: dict[Stage, float] = {}
    for span in spans:
        if span.start < until:
            end = span.end if span.end < until else until
            stages[span.stage] = stages.get(span.stage, 0) + end - span.start
    return stages
