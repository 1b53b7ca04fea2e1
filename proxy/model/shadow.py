"""A shadow: another model, asked the same thing as a real request at the same moment. Nobody hears its reply."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from itertools import zip_longest
from typing import NamedTuple

from proxy.model.enums import Outcome
from proxy.model.record import Measurement, Record

EVENT = "shadow"
ORIGINAL, CANDIDATE = SIDES = 0, 1
GIVE_UP_AFTER = 15.0  # seconds of silence, after which either side has failed
_NOT_ITS_DOING = (Outcome.CANCELLED, Outcome.ABANDONED, Outcome.BEATEN, Outcome.REJECTED)


class ShadowRecord(Measurement, frozen=True, kw_only=True, gc=False):
    """Its times start when the shadow did, and its labels are the real request's."""

    event: str = EVENT
    shadow_of: str  # the real request's id


class ToolMatch(StrEnum):
    SAME = "same"
    OTHER_ARGUMENTS = "other arguments"
    OTHER_TOOL = "other tool"
    MISSING = "missing"  # only the original called a tool
    EXTRA = "extra"


ToolCalls = Sequence[tuple[str, Hashable]]  # each one's name, and something that stands for its arguments


def tool_match(original: ToolCalls, candidate: ToolCalls) -> ToolMatch | None:
    """None if neither called a tool. The order of calls does not count."""
    if not candidate:
        return ToolMatch.MISSING if original else None
    if not original:
        return ToolMatch.EXTRA
    if sorted(name for name, _ in original) != sorted(name for name, _ in candidate):
        return ToolMatch.OTHER_TOOL
    return ToolMatch.SAME if Counter(original) == Counter(candidate) else ToolMatch.OTHER_ARGUMENTS


class End(Enum):
    """How the wait for a reply ended."""

    READY = auto()  # with its first phrase, or else its whole tool call
    SPOILT = auto()  # likewise, but then it broke off or stalled
    FAILED = auto()
    CUT_OFF = auto()  # by the agent, a backup or the proxy, so it is known only to be slower than this


class Wait(NamedTuple):
    """One model's own part in a request. It starts when the request is sent on an open connection."""

    ms: float
    end: End

    @property
    def has_failed(self) -> bool:
        return self.end in (End.FAILED, End.SPOILT)


def set_up_ms(record: Measurement) -> float:
    """A shadow has less traffic to keep its connections warm, so this is held against neither side."""
    return (record.overhead_ms or 0) + (record.connect_ms or 0)


def ready_ms(record: Measurement) -> float | None:
    whole = record.duration_ms if record.outcome is Outcome.OK else None
    return next((ms for ms in (record.first_heard_ms, record.tool_call_done_ms, whole) if ms is not None), None)


def until_tool_ms(record: Measurement) -> float:
    """From its being ready to its whole tool call."""
    ready = ready_ms(record)
    return max(0, record.tool_call_done_ms - ready) if record.tool_call_done_ms and ready else 0


def wait_of(record: Measurement) -> Wait:
    """Of the model that was asked first, whatever its backup did."""
    if len(record.attempts) > 1 and not (first := record.attempts[0]).used:
        return _unanswered((first.end_ms or record.duration_ms) - first.start_ms, first.outcome)
    if (ready := ready_ms(record)) is None:
        return _unanswered(record.duration_ms - set_up_ms(record), record.outcome)
    if ready > GIVE_UP_AFTER * 1000:
        return Wait(ready, End.FAILED)
    is_spoilt = record.stall or (record.failed and record.outcome is not Outcome.REJECTED)
    return Wait(ready - set_up_ms(record), End.SPOILT if is_spoilt else End.READY)


def _unanswered(ms: float, outcome: Outcome) -> Wait:
    return Wait(ms, End.CUT_OFF if outcome in _NOT_ITS_DOING and ms < GIVE_UP_AFTER * 1000 else End.FAILED)


class Pair(NamedTuple):
    real: Record
    shadow: ShadowRecord

    @property
    def original(self) -> Wait:
        return wait_of(self.real)

    @property
    def candidate(self) -> Wait:
        """What went wrong after a barge-in does not count, since nobody saw as much of the original."""
        wait, real = wait_of(self.shadow), self.real
        if self.shadow.outcome is Outcome.ABANDONED and wait.end is End.CUT_OFF:  # dropped, after a long silence
            return wait._replace(end=End.FAILED)
        barged_in = real.outcome is Outcome.CANCELLED and self.original.end is End.READY
        if wait.end is End.SPOILT and barged_in and self.shadow.duration_ms > real.duration_ms:
            return wait._replace(end=End.READY)
        return wait

    @property
    def both_finished(self) -> bool:
        """Only then can their tools and their bills be set side by side."""
        return self.real.outcome is Outcome.OK and self.shadow.outcome is Outcome.OK and not self.real.backup_won

    @property
    def tool_match(self) -> ToolMatch | None:
        return tool_match(_tool_calls(self.real), _tool_calls(self.shadow)) if self.both_finished else None


def _tool_calls(record: Measurement) -> ToolCalls:
    return list(zip_longest(record.tools_called, record.tool_argument_hashes))


class Flaw(StrEnum):
    """What makes a reply useless, though it ended well."""

    BAD_ARGUMENTS = auto()
    MARKUP = auto()
    TOKEN_LIMIT = auto()


class Finished(NamedTuple):
    """What is kept of one side's reply."""

    tools: tuple[str, ...]
    speech_ms: float | None  # None: it said nothing
    until_tool_ms: float
    flaw: Flaw | None  # only one that the other side did not have, since the request may be to blame
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None


@dataclass(slots=True, kw_only=True)
class Compared:
    """What is kept of a pair. What comes in twos is in the order of `SIDES`."""

    call: int
    language: str
    start: float  # ms since 1970
    waits: list[Wait]
    replies: tuple[Finished, Finished] | None  # None unless both finished
    tool_match: ToolMatch | None
    was_cut_off: bool  # the original was
    only_shadow_reached_a_tool: bool
    candidate_failure: str | None  # its status, or else its outcome
    is_later_step: bool = False  # of its turn

    def is_unreliable(self, side: int) -> bool:
        return self.waits[side].has_failed or bool(self.replies and self.replies[side].flaw)
