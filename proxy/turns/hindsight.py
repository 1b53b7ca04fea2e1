"""The fields of a record that are judgements: its turn, the turn's wait, and two findings.

A record holds the best that was known when it was made. A report works them out again, from the whole call.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from proxy.model.dialogue import POINTS
from proxy.model.enums import FindingCode, PrefixChange, Stage
from proxy.model.record import Record
from proxy.turns.request import Request
from proxy.turns.turn import Turn

_BROKEN, _SILENT = (FindingCode.CACHE_PREFIX_BROKEN, FindingCode.SILENT_TOOL_CALL)
_NO_WAIT = (None, None, None)


def rejudge(turns: Sequence[Turn], *, only: Request | None = None) -> None:
    """Gives these turns' requests and side requests, or only that one, records that agree with the turns."""
    before: Record | None = None
    has_sides = any(turn.side_requests for turn in turns)
    conversation = 1
    for turn in turns:
        if turn.conversation != conversation:  # a new call's prompt is no change from the last one's
            before, conversation = None, turn.conversation
        spoken = False
        for request in turn.requests:
            record = request.record
            speaks = not spoken and request.phrase is not None and request not in turn.unheard
            if only is None or only is request:
                silent = not (spoken or record.first_tool_call_ms is None or _covers_its_tool(request))
                if before:
                    change = _prefix_change(before, record, has_sides)
                else:
                    change = None if has_sides or conversation > 1 else record.prefix_change
                request.record = _judged(record, turn.number, change, silent, _waits(turn) if speaks else _NO_WAIT)
            spoken, before = spoken or speaks, record
        for request in turn.side_requests:
            if only is None or only is request:
                request.record = _judged(request.record, turn.number, None, False, _NO_WAIT)


def _covers_its_tool(request: Request) -> bool:
    return bool(request.record.first_content_ms or request.record.first_audio_ms or request.chose_silence)


def _waits(turn: Turn) -> tuple[float | None, float, float]:
    """The wait, and the tools' and the retries' parts of it."""
    if len(turn.requests) == 1 and not turn.side_requests and turn.wait:
        return turn.wait.ms, 0.0, 0.0
    tool, retries = (round(turn.wait_stages.get(stage, 0.0), 3) for stage in (Stage.TOOL, Stage.RETRIES))
    return turn.wait_ms, tool, retries


def _judged(
    record: Record, number: int, change: PrefixChange | None, silent: bool, waits: tuple[float | None, ...]
) -> Record:
    findings = record.findings
    if (_BROKEN in findings) != bool(change) or (_SILENT in findings) != silent:
        judged = {_BROKEN: change, _SILENT: silent}
        findings = tuple(code for code in FindingCode if judged.get(code, code in findings))
    as_written = (
        record.turn,
        record.prefix_change,
        record.findings,
        record.turn_wait_ms,
        record.turn_tool_ms,
        record.turn_retry_ms,
    )
    if as_written == (number, change, findings, *waits):
        return record
    wait, tool, retries = waits
    return replace(
        record,
        turn=number,
        prefix_change=change,
        findings=findings,
        turn_wait_ms=wait,
        turn_tool_ms=tool,
        turn_retry_ms=retries,
    )


def _prefix_change(earlier: Record, later: Record, has_sides: bool) -> PrefixChange | None:
    """The first part that a prompt cache would find changed."""
    before, after = earlier.dialogue, later.dialogue
    if before is None or after is None:
        if not (has_sides and later.prefix_change):
            return later.prefix_change
        # The first release compared it with a side request. Only a change that the sizes bear out is kept.
        sizes = {
            PrefixChange.TOOLS: earlier.tools != later.tools,
            PrefixChange.SYSTEM: earlier.system_bytes != later.system_bytes,
        }
        return next((change for change, differs in sizes.items() if differs), None)
    if before.key != after.key:
        return None
    if before.tools != after.tools:
        return PrefixChange.TOOL_ORDER if before.tool_set == after.tool_set else PrefixChange.TOOLS
    if before.system != after.system:
        return PrefixChange.SYSTEM
    out_of_sight = after.length - before.length >= after.history.count(" ") >= POINTS - 1
    if after.continues or before.continues or out_of_sight or before.history[-4:] in after.history:
        return None
    return PrefixChange.HISTORY
