"""What happened to a dialogue between two of its requests.

Agents mostly append. They also trim the start of a history, reword the caller's last words, add retrieved text that is
gone from the next request, and leave out a reply that was never played. So the two histories are first laid side by
side, and only what follows the earlier one's last words is taken to be new.
"""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from proxy.model.dialogue import AGENT, BY_THE_MODEL, CALLER, OPENING, RESULT, TOKEN, TOOL_CALL, Dialogue
from proxy.turns.request import Request

_MOST_DROPPED = 3  # parts, from the end of a history


class HistoryChange(Struct, frozen=True, gc=False):
    added: str  # the tokens that follow what the two share
    lost_reply: bool = False  # what came before the earlier one's reply is kept, and the reply is not
    reworded: bool = False  # the earlier one's last words are gone
    shares_history: bool = True  # false when nothing shows that they are of one dialogue


def change_between(earlier: Request, later: Request, *, trust_numbers: bool = True) -> HistoryChange:
    before, after = earlier.record.dialogue, later.record.dialogue
    if before is None or after is None:
        return _by_sizes(earlier, later, trust_numbers)
    if before.key != after.key:
        return _by_shape(earlier, later, before, after)
    if after.continues and after.continues != before.continues:
        return HistoryChange(after.parts, shares_history=after.continues == before.response)
    if after.continues and after.continues == before.response and (earlier.ok or after.parts != before.parts):
        return HistoryChange(after.parts)  # the provider's conversation keeps even what was cut short
    if before.continues and not after.continues and before.parts:  # the whole history again, as on a new socket
        _, found, added = after.parts.rpartition(before.parts + before.reply)
        if found:
            return HistoryChange(before.reply + added)
    if (
        after.parts == before.parts
        and before.reply
        and after.parts[-2 * TOKEN :].startswith(before.reply + CALLER)
        and earlier.ok
        and later.start > earlier.end + (earlier.record.speech_ms or 0)
    ):
        return HistoryChange(after.parts[-2 * TOKEN :])  # the same exchange again, with as much trimmed from the start
    return _aligned(before, after) or _by_reply(before, after) or _by_tail(after)


def numbered_by_one_replica(requests: Sequence[Request]) -> bool:
    """For records with no dialogue. Each replica counted only the turns that it saw, and timed only those tools."""
    for earlier, later in pairwise(requests):
        before, after = earlier.record, later.record
        if before.turn is not None and after.turn is not None:
            missed_tool = earlier.awaits_tool and before.turn == after.turn and after.turn_tool_ms == 0
            if after.turn < before.turn or (missed_tool and earlier.phrase is None):
                return False
    return True


def _aligned(before: Dialogue, after: Dialogue) -> HistoryChange | None:
    for dropped in range(min(_MOST_DROPPED, len(before.parts) // TOKEN) + 1):
        cut = len(before.parts) - dropped * TOKEN
        kept, gone = before.parts[:cut], before.parts[cut:]
        if (end := _end_within(after, kept, before.length - dropped)) is None:
            continue
        added = after.parts[end:]
        if not dropped:
            return HistoryChange(added, not added.startswith(BY_THE_MODEL))
        if (moved := _end_of_moved(gone, added)) is not None:
            return HistoryChange(added[moved:], not added[moved:].startswith(BY_THE_MODEL))
        if before.reply and (reply := added.find(before.reply[:OPENING])) >= 0:
            return HistoryChange(added[reply:])
        if kept or after.length >= before.length:  # else it was reset
            return HistoryChange(added, not added.startswith(BY_THE_MODEL), True, bool(kept))
    return None


def _end_of_moved(gone: str, added: str) -> int | None:
    """Where the last of the earlier one's words and results end, if they have only moved past some retrieved text."""
    for at in reversed(range(0, len(gone), TOKEN)):
        if gone[at] != AGENT and (found := added.find(gone[at : at + TOKEN])) >= 0:
            return found + TOKEN
    return None


def _by_reply(before: Dialogue, after: Dialogue) -> HistoryChange | None:
    """However the rest has changed, a history that holds the earlier one's whole reply goes on from there."""
    at = after.parts.rfind(before.reply) if len(before.reply) == TOKEN else -1
    return HistoryChange(after.parts[at:]) if at >= 0 else None


def _end_within(dialogue: Dialogue, kept: str, length: int) -> int | None:
    """Where, in a dialogue's tokens, those of an earlier history of that length end."""
    parts = dialogue.parts
    end = len(parts) - (dialogue.length - length) * TOKEN
    if 0 <= end <= len(parts) and (end or not kept) and overlap(parts[:end], kept):
        return end
    for size in (3 * TOKEN, 2 * TOKEN):  # the start was trimmed, or summed up
        if len(kept) >= size and (at := parts.rfind(kept[-size:])) >= 0:
            return at + size
    return TOKEN if kept and parts.startswith(kept[-TOKEN:]) else None


def overlap(one: str, other: str) -> bool:
    """Whether two runs of tokens end alike, for as far back as both go."""
    return one.endswith(other) or other.endswith(one)


def _by_tail(after: Dialogue) -> HistoryChange:
    """Only its last part is sure to be new."""
    return HistoryChange(after.parts[-TOKEN:], shares_history=False)


def _by_shape(earlier: Request, later: Request, before: Dialogue, after: Dialogue) -> HistoryChange:
    """For hashes under different secrets, as after a hand-off or a fallback to another provider."""
    grown = after.length - before.length
    if not grown and (not earlier.ok or later.start < earlier.end):
        return HistoryChange("", lost_reply=True)
    return HistoryChange(after.parts[-grown * TOKEN :]) if grown > 0 and not after.continues else _by_tail(after)


def _by_sizes(earlier: Request, later: Request, trust_numbers: bool) -> HistoryChange:
    """For records with no dialogue: those of the first release, and those that were not audited."""
    before, after = earlier.record, later.record
    audited = before.history_bytes is not None and after.history_bytes is not None
    if audited:
        same = (before.history_bytes, before.tool_result_bytes) == (after.history_bytes, after.tool_result_bytes)
    else:  # Realtime's requests are all alike, and its interruptions are no failures
        same = earlier.record.failed and (before.request_bytes == after.request_bytes or not before.stream)
    if same and not earlier.ok:
        return HistoryChange("", lost_reply=True)
    numbered = audited and trust_numbers and before.turn is not None and after.turn is not None
    if earlier.awaits_tool and (not numbered or before.turn == after.turn):
        return HistoryChange(_unknown(TOOL_CALL, RESULT))
    if numbered and before.turn == after.turn and earlier.ok and earlier.phrase:  # a re-prompt, or a late result
        return HistoryChange(_unknown(AGENT))
    return HistoryChange(_unknown(AGENT, CALLER) if earlier.phrase else _unknown(CALLER))


def _unknown(*kinds: str) -> str:
    return "".join(kind.ljust(TOKEN, "0") for kind in kinds)
