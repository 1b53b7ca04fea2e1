"""Sets each replayed request's replies beside the original, for a person to judge."""

from collections.abc import Mapping, Sequence

import msgspec

from proxy.analysis.cells import number
from proxy.formats import FORMATS
from proxy.lab.experiment import heard_of
from proxy.lab.recordings import RecordedCall, Recording
from proxy.lab.sender import Sent
from proxy.lab.targets import Target
from proxy.lenient import ANY, decode
from proxy.model.enums import Outcome
from proxy.model.record import Record
from proxy.prompt.conversation import Kind
from proxy.watch.timeline import ToolCall
from proxy.web.replies import ReplayedReply, ReplayedRequest, Replies


def replies_of(
    calls: Sequence[RecordedCall], targets: Sequence[Target], sent: Mapping[str, Mapping[str, Sent]]
) -> Replies:
    """`sent` is by target, then by request. A request that no target got is left out."""
    shown: dict[str, list[ReplayedRequest]] = {}
    for recording in (recording for call in calls for recording in call):
        answers = [sent[target.name].get(recording.id) for target in targets]
        if not any(answers):
            continue
        original = recording.original
        replies = [_reply("Original", original, recording.words, recording.tool_calls or [])] if original else []
        replies += [
            _reply(target.label, each.record, each.words, each.tool_calls)
            if each
            else ReplayedReply(target.label, "not sent")
            for target, each in zip(targets, answers, strict=True)
        ]
        shown.setdefault(recording.call_id, []).append(ReplayedRequest(recording.id, *_latest(recording), replies))
    return Replies(shown)


def _latest(recording: Recording) -> tuple[str, list[str]]:
    """The caller's last words, and the tools' results since."""
    conversation = FORMATS[recording.api].read_conversation(recording.body)
    words, results = "", list[str]()
    for part in conversation.parts if conversation else ():
        if part.kind is Kind.USER:
            words, results = part.text, []
        elif part.kind in (Kind.TOOL_RESULT, Kind.LATE_RESULT):
            results.append(_readable(part.text))
    return words, results


def _reply(author: str, record: Record, words: str, tool_calls: list[ToolCall]) -> ReplayedReply:
    heard = heard_of(record)
    remark = f"heard at {number(heard)} ms" if record.outcome is Outcome.OK and heard is not None else record.outcome
    calls = [f"{call.name}({_readable(call.arguments)})" for call in tool_calls]
    return ReplayedReply(author, remark, record.failed, words.strip(), calls)


def _readable(text: str) -> str:
    """JSON without its escapes, which nobody can judge."""
    parsed = decode(text.encode(errors="replace"), ANY)
    return text if parsed is None else msgspec.json.encode(parsed).decode()
