"""Finds the strings of a request in which tools leave escapes, and splices in readable ones.

The wire formats' shapes do not clash, so one walk serves them all.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from proxy.lenient import UNREADABLE
from proxy.prompt.escapes import readable
from proxy.prompt.spans import Span, items, members, splice, top_level
from proxy.steps import Steps

_SIGN = b"\\\\u"
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"(\s*:)?')


class Repair(NamedTuple):
    body: bytes
    escapes: dict[str, int]  # characters restored, by place


class _Site(NamedTuple):
    place: str
    span: Span
    only_json: bool = False


def may_need_repair(body: bytes) -> bool:
    return b"\\" in body and _SIGN in body


def repair(body: bytes) -> Steps[Repair]:
    if not may_need_repair(body):
        return Repair(body, {})
    doc, top = top_level(body)
    edits: list[tuple[Span, bytes]] = []
    escapes: dict[str, int] = {}
    yield
    try:
        for message in _messages(doc, top):
            yield
            for place, (start, end), only_json in _sites(doc, message):
                yield
                literal, count = yield from readable(body[start:end], only_json=only_json)
                if count:
                    edits.append(((start, end), literal))
                    escapes[place] = escapes.get(place, 0) + count
    except UNREADABLE:
        return Repair(body, {})
    return Repair(splice(body, edits) if edits else body, escapes)


def _messages(doc: bytes, top: dict[str, Span]) -> list[Span]:
    if "item" in top:  # Realtime's conversation.item.create
        return [top["item"]]
    if "response" in top:  # and its response.create
        return items(doc, members(doc, top["response"]).get("input"))
    return items(doc, top.get("messages") or top.get("input"))


def _fields(doc: bytes, span: Span | None) -> dict[str, Span]:
    """An object's members, if there may be an escape among them."""
    return members(doc, span) if span and doc.find(_SIGN, *span) >= 0 else {}


def _word(doc: bytes, span: Span | None) -> bytes:
    return doc[span[0] + 1 : span[1] - 1] if span else b""


def _sites(doc: bytes, message: Span) -> Iterator[_Site]:
    fields = _fields(doc, message)
    role, kind = _word(doc, fields.get("role")), _word(doc, fields.get("type"))
    if role in (b"tool", b"function"):
        yield from _texts(doc, fields.get("content"), "tool_result")
    elif role in (b"developer", b"system", b"user"):
        yield from _texts(doc, fields.get("content"), "late_result")
    elif role == b"assistant":
        yield from _arguments(doc, fields)
    elif kind in (b"function_call_output", b"custom_tool_call_output"):
        yield from _texts(doc, fields.get("output"), "tool_result")
    elif kind == b"function_call":
        yield from _texts(doc, fields.get("arguments"), "tool_arguments")


def _texts(doc: bytes, content: Span | None, place: str) -> Iterator[_Site]:
    """A string, or the text of each of its parts."""
    if content and doc[content[0]] == ord('"'):
        yield _Site(place, content, only_json=place == "late_result")
    for span in items(doc, content):
        part = _fields(doc, span)
        if _word(doc, part.get("type")) == b"tool_result":
            yield from _texts(doc, part.get("content"), "tool_result")
        else:
            yield from _texts(doc, part.get("text"), place)


def _arguments(doc: bytes, fields: dict[str, Span]) -> Iterator[_Site]:
    functions = [_fields(doc, call).get("function") for call in items(doc, fields.get("tool_calls"))]
    for function in (*functions, fields.get("function_call")):
        yield from _texts(doc, _fields(doc, function).get("arguments"), "tool_arguments")
    for span in items(doc, fields.get("content")):
        block = _fields(doc, span)
        if _word(doc, block.get("type")) == b"tool_use" and "input" in block:
            # Anthropic's arguments are an object, so only JSON in one of its strings can be escaped twice.
            for string in _STRING.finditer(doc, *block["input"]):
                if not string[1]:
                    yield _Site("tool_arguments", string.span(), only_json=True)
