"""A shadow: another model, asked the same thing as a real request at the same moment. Nobody hears its reply."""

from collections import Counter
from collections.abc import Hashable, Sequence
from enum import StrEnum

from proxy.model.record import Measurement

EVENT = "shadow"
GIVE_UP_AFTER = 15.0  # seconds of silence, after which a shadow has failed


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


def hashed_tool_calls(record: Measurement) -> ToolCalls:
    return list(zip(record.tools_called, record.tool_argument_hashes, strict=False))
