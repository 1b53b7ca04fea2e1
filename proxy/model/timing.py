"""What an agent said of one turn, moved to the proxy's clock. Like a record, it never changes."""

from datetime import datetime

from msgspec import Struct

from proxy.model.enums import Stage
from proxy.model.record import VERSION

EVENT = "turn_timing"
DIRECT = "direct"  # stands for the upstream of a model that does not pass the proxy
DEFAULT_VOICE_BUDGET = 1.5  # seconds


class TimedStage(Struct, frozen=True, gc=False, omit_defaults=True):
    stage: Stage
    start_ms: float
    end_ms: float
    service: str = ""


class TimedError(Struct, frozen=True, gc=False, omit_defaults=True):
    stage: Stage
    at_ms: float
    service: str = ""


class TurnTiming(Struct, frozen=True, kw_only=True, gc=False):
    """Its times are in ms from `time`: the end of the caller's speech, or else the first audio, or else `until`."""

    event: str = EVENT
    v: int = VERSION
    id: str  # the same if the agent posts it again
    time: str
    upstream: str
    call_id: str
    instance: str | None = None
    agent: str | None = None
    release: str | None = None
    language: str | None = None
    model: str | None = None
    direct: bool = False  # the model's requests do not pass the proxy
    by_agent: bool = False
    speech_start_ms: float | None = None
    audio_ms: tuple[tuple[float, float], ...]  # in order, and apart from one another
    stages: tuple[TimedStage, ...] = ()
    errors: tuple[TimedError, ...] = ()
    until_ms: float | None = None  # when the caller spoke again or left
    sent_ms: float = 0.0
    voice_budget_ms: float = DEFAULT_VOICE_BUDGET * 1000
    simulated: bool = False

    @property
    def origin(self) -> int:
        """`time`, in ms since 1970."""
        return round(datetime.fromisoformat(self.time).timestamp() * 1000)

    @property
    def over_ms(self) -> float:
        """The latest that its turn is known to have lasted."""
        if self.until_ms is not None:
            return self.until_ms
        return self.audio_ms[-1][1] if self.audio_ms else self.sent_ms
