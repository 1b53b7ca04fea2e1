"""A request in any wire format, as the model reads it: tools, then one flat run of parts."""

import re
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Any, NamedTuple

import msgspec

from proxy.lenient import ANY, decode, dig, objects, text


class Kind(StrEnum):
    SYSTEM = auto()  # before all else
    NOTE = auto()  # a later instruction
    USER = auto()
    ASSISTANT = auto()
    TOOL_CALL = auto()
    TOOL_RESULT = auto()
    LATE_RESULT = auto()  # a tool's result in a message of another kind


class Part(NamedTuple):
    kind: Kind
    text: str
    call_id: str = ""
    name: str = ""


class Conversation(NamedTuple):
    tools: list[tuple[str, bytes]]  # each one's name and schema
    parts: list[Part]
    continues: str = ""  # the id of a response or conversation that the provider holds
    can_be_continued: bool = False  # a later request may name this one's response, and send only what is new
    keeps_its_name: bool = False  # that request would name the same `continues`, and not this response


_KIND_OF_ROLE = {"system": Kind.SYSTEM, "developer": Kind.SYSTEM, "user": Kind.USER, "assistant": Kind.ASSISTANT}
_MAY_BE_LATE_RESULTS = (Kind.SYSTEM, Kind.USER)
# Where a provider wants the user to speak first or last, or has no later system role, frameworks put these in.
_NOT_THE_CALLER = re.compile(r"\.|\(empty\)|<instructions>\n.*\n</instructions>", re.DOTALL)


def conversation_of(tools: Any, instructions: Any, parts: Iterable[Part]) -> Conversation:
    """Tells notes and late results from the messages that they look like."""
    preamble = words_of(instructions)
    kept = [Part(Kind.SYSTEM, preamble)] if preamble else []
    called = False
    for part in parts:
        if part.kind in _MAY_BE_LATE_RESULTS and (called or "tool_call_id" in part.text) and _is_json(part.text):
            part = part._replace(kind=Kind.LATE_RESULT)
        elif _is_note(part, kept):
            part = part._replace(kind=Kind.NOTE)
        called = called or part.kind is Kind.TOOL_CALL
        kept.append(part)
    schemas = [
        (text(dig(tool, "function", "name") or tool.get("name") or tool.get("type")), msgspec.json.encode(tool))
        for tool in objects(tools)
    ]
    return Conversation(schemas, kept)


def _is_note(part: Part, before: list[Part]) -> bool:
    if part.kind is Kind.USER:
        return bool(_NOT_THE_CALLER.fullmatch(part.text))
    return part.kind is Kind.SYSTEM and bool(before) and before[-1].kind is not Kind.SYSTEM


def words_of(content: Any) -> str:
    """A string, or the text of each of its blocks."""
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, (text(block.get("text")) for block in objects(content))))


def said(role: Any, content: Any) -> list[Part]:
    """What one message says, if anything."""
    kind, words = _KIND_OF_ROLE.get(text(role)), words_of(content)
    if kind and words:
        return [Part(kind, words)]
    wordless = kind is Kind.USER and objects(content)  # audio or a picture
    return [Part(Kind.USER, "")] if wordless else []


def tool_call(name: Any, arguments: Any, call_id: Any) -> Part:
    if not isinstance(arguments, str):
        arguments = msgspec.json.encode(arguments).decode() if arguments else ""
    return Part(Kind.TOOL_CALL, arguments, text(call_id), text(name))


def tool_result(content: Any, call_id: Any) -> Part:
    return Part(Kind.TOOL_RESULT, words_of(content), text(call_id))


def _is_json(words: str) -> bool:
    return words.lstrip()[:1] in ("{", "[") and decode(words.encode(), ANY) is not None
