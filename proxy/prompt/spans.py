"""Where values lie in a JSON document, so that one can be replaced and every other byte kept.

msgspec finds each value's extent; walking the punctuation between them gives the offsets.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from proxy.lenient import UNREADABLE, mended

ByteRange = tuple[int, int]  # where a value starts and ends

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_BEFORE_MEMBER = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*+"\s*:\s*')
_BEFORE_ITEM = re.compile(rb"\s*[\[,]\s*")
_OBJECT_END = re.compile(rb"\s*}\s*")


def members(doc: bytes, span: ByteRange) -> dict[str, ByteRange]:
    """Empty unless the span is an object without repeated keys, whose meaning would be anyone's guess."""
    at, end = span
    try:
        values = _OBJECT.decode(memoryview(doc)[at:end])
    except UNREADABLE:
        return {}
    found = {}
    for key, value in values.items():
        before = _BEFORE_MEMBER.match(doc, at)
        if not before or not doc.startswith(memoryview(value), before.end()):
            return {}
        at = before.end() + len(value)
        found[key] = (before.end(), at)
    return found if _OBJECT_END.fullmatch(doc, at, end) else {}


def items(doc: bytes, span: ByteRange | None) -> list[ByteRange]:
    if span is None or doc[span[0]] != ord("["):
        return []
    at, found = span[0], []
    for value in _ARRAY.decode(memoryview(doc)[at : span[1]]):
        before = _BEFORE_ITEM.match(doc, at)
        assert before
        at = before.end() + len(value)
        found.append((before.end(), at))
    return found


def top_level(body: bytes) -> tuple[bytes, dict[str, ByteRange]]:
    """A readable document with the same offsets as `body`, and its members."""
    if found := members(body, (0, len(body))):
        return body, found
    doc = mended(body)
    return doc, members(doc, (0, len(doc)))


def splice(body: bytes, edits: Iterable[tuple[ByteRange, bytes]]) -> bytes:
    view, at = memoryview(body), 0
    pieces: list[bytes | memoryview] = []
    for (start, end), replacement in sorted(edits):
        pieces += view[at:start], replacement
        at = end
    return b"".join([*pieces, view[at:]])


def with_fields(body: bytes, fields: Mapping[str, Any]) -> bytes | None:
    """Sets top-level fields, and drops those set to None. None if the body is not an object with members."""
    _, found = top_level(body)
    if not found:
        return None
    opening = at = body.index(b"{") + 1
    kept = []
    for key, (start, end) in found.items():
        label = body[at:start]  # with the comma before it
        if key not in fields:
            kept.append(label + body[start:end])
        elif fields[key] is not None:
            kept.append(label + msgspec.json.encode(fields[key]))
        at = end
    added = {key: value for key, value in fields.items() if key not in found and value is not None}
    if added:
        kept.append(b"," + msgspec.json.encode(added)[1:-1])
    if kept and kept[0].lstrip().startswith(b","):
        kept[0] = kept[0].lstrip()[1:]
    return b"".join([body[:opening], *kept, body[at:]])
