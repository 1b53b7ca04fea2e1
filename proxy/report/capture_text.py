"""A capture in the terminal: what the model saw and said, and where its prompt had changed."""

import re
from typing import NamedTuple

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from proxy.formats import FORMATS
from proxy.formats.base import WireFormat
from proxy.lenient import ANY, decode
from proxy.model.record import Record
from proxy.model.text import printable
from proxy.prompt.conversation import Conversation, Kind, Part
from proxy.report.prompt_change import Edit, PromptChange, first_change, label_of
from proxy.sinks.capture import Captured

_ESCAPE = r"\\u[0-9a-fA-F]{4}"
_EDITS, _AROUND, _WITHIN = 5, 40, 300  # how many edits are shown, and how many characters around and of each
_CHANGED = "cache_prefix_broken: changed since the last request"


class Previous(NamedTuple):
    """The call's spoken request before the one that is shown."""

    id: str
    captured: Captured | None


def draw_capture(console: Console, record: Record, captured: Captured, previous: Previous | None) -> None:
    if wire_format := FORMATS.get(record.api):
        change = _draw_change(console, captured, previous) if record.prefix_change else None
        _draw_prompt(console, captured, wire_format, change)
        _draw_reply(console, captured, wire_format)


def _block(console: Console, label: str, words: str, remark: str = "", highlight: str = "") -> None:
    console.print(Text.assemble((printable(label), "bold cyan"), (f"  [{remark}]" if remark else "", "yellow")))
    text = Text("\n".join(printable(line.expandtabs(4)) for line in words.splitlines()))
    if highlight:
        text.highlight_regex(highlight, "underline yellow")
    console.print(Padding(text, (0, 0, 0, 2), expand=False))


def _conversation_of(captured: Captured | None) -> Conversation | None:
    wire_format = FORMATS.get(captured.record.api) if captured else None
    return wire_format.read_conversation(captured.forwarded or captured.received) if captured and wire_format else None


def _draw_change(console: Console, captured: Captured, previous: Previous | None) -> PromptChange | None:
    console.print("\nWhere the prompt changed", style="bold")
    earlier, later = _conversation_of(previous.captured if previous else None), _conversation_of(captured)
    if not (previous and earlier and later):
        console.print("That needs a readable capture of the call's previous spoken request, and there is none here.")
        return None
    change = first_change(earlier, later)
    if change is None:
        console.print(printable(f"The captures show no difference from the start of {previous.id}."))
        return None
    console.print(printable(f"In {change.where}, since {previous.id}. The cache is lost from the first »mark« on."))
    for edit in change.edits[:_EDITS]:
        console.print(_marked("was", edit, edit.was, "bold red"))
        console.print(_marked("now", edit, edit.now, "bold green"))
    if len(change.edits) > _EDITS:
        console.print(f"  There are {len(change.edits) - _EDITS:,} more changes in it.")
    return change


def _marked(label: str, edit: Edit, words: str, style: str) -> Text:
    lead = edit.lead if len(edit.lead) <= _AROUND else f"…{edit.lead[-_AROUND:]}"
    words, rest = _cut_to(_WITHIN, words), _cut_to(_AROUND, edit.rest)
    # White space breaks a cache too, so it has to be seen.
    lead, words, rest = (printable(each.translate({9: "⇥", 10: "↵", 13: "␍"})) for each in (lead, words, rest))
    return Text.assemble(f"  {label}: {lead}", (f"»{words}«", style), rest)


def _cut_to(length: int, text: str) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def _draw_prompt(console: Console, captured: Captured, wire_format: WireFormat, change: PromptChange | None) -> None:
    body = captured.forwarded or captured.received
    sent, received = (wire_format.read_conversation(each) for each in (body, captured.received))
    console.print("\nAs the model saw it", style="bold")
    if not sent or not received:
        console.print("The body is too large, or is not JSON. Use --raw.")
        return
    settings = {key: value for key, value in (decode(body, ANY) or {}).items() if key not in wire_format.prompt_fields}
    _block(console, "settings", ", ".join(f"{key}={value}" for key, value in settings.items()))
    for name, schema in sent.tools:
        _block(console, f"tool {name}", schema.decode(), _CHANGED if change and change.tool == name else "")
    for at, (before, part) in enumerate(zip(received.parts, sent.parts, strict=False)):
        repaired = before.text != part.text
        remarks = _remarks(part, sent, repaired=repaired)
        if change and change.part == at:
            remarks.append(_CHANGED)
        _block(console, label_of(part), part.text, "; ".join(remarks), r"[^\x00-\x7f]+" if repaired else _ESCAPE)


def _remarks(part: Part, conversation: Conversation, *, repaired: bool) -> list[str]:
    answered = any(other.kind is Kind.TOOL_RESULT and other.call_id == part.call_id for other in conversation.parts)
    remarks = {
        "repaired": repaired,
        "escapes left as they were": part.kind.endswith(("result", "call")) and re.search(_ESCAPE, part.text),
        "late_tool_result": part.kind is Kind.LATE_RESULT,
        "unanswered_tool_call": part.kind is Kind.TOOL_CALL and not answered,
    }
    return [remark for remark, applies in remarks.items() if applies]


def _draw_reply(console: Console, captured: Captured, wire_format: WireFormat) -> None:
    reply = wire_format.read_reply(captured.reply)
    console.print("\nReply (kept only in part)" if captured.reply_cut else "\nReply", style="bold")
    if reply.words:
        _block(console, "assistant", "".join(reply.words))
    for call in reply.tool_calls:
        _block(console, f"tool call {call.name}", call.arguments)
    if reply.error:
        _block(console, f"error {reply.error}", reply.error_message)
    if not (reply.words or reply.tool_calls or reply.error):
        console.print("No answer.")
