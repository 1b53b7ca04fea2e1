"""Splices readable strings into a request where tools left escaped ones. Its format says where to look."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from proxy.lenient import UNREADABLE
from proxy.model.enums import EscapePlace
from proxy.prompt.escape_counts import EscapeCounts
from proxy.prompt.escapes import Holds, readable
from proxy.prompt.repair_cache import RepairCache, Repaired
from proxy.prompt.spans import ByteRange, items, members, splice, top_level
from proxy.steps import Steps

_SIGN = b"\\\\u"
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"(\s*:)?')


class Site(NamedTuple):
    """A string literal in which a tool may have left escapes."""

    place: EscapePlace
    span: ByteRange
    must_hold: Holds  # or it is not repaired


class Value(NamedTuple):
    """A value in a request, by position. It is not decoded, and an object with no escape in it is not even opened."""

    doc: bytes = b""
    span: ByteRange | None = None  # None: it is missing

    def fields(self) -> "Fields":
        suspect = self.span and self.doc.find(_SIGN, *self.span) >= 0
        return Fields(self.doc, members(self.doc, self.span) if self.span and suspect else {})

    def items(self) -> "list[Value]":
        return [Value(self.doc, span) for span in items(self.doc, self.span)]

    def is_word(self, *words: bytes) -> bool:
        return self.span is not None and self.doc[self.span[0] + 1 : self.span[1] - 1] in words

    def texts(self, place: EscapePlace) -> Iterator[Site]:
        """This string, or the text of each of its blocks."""
        if self.span and self.doc[self.span[0]] == ord('"'):
            yield Site(place, self.span, Holds.ONLY_JSON if place is EscapePlace.LATE_RESULT else Holds.ANYTHING)
        for block in self.items():
            yield from block.fields()["text"].texts(place)

    def strings_within(self, place: EscapePlace) -> Iterator[Site]:
        """For an object, in which only a string can be escaped twice."""
        for string in _STRING.finditer(self.doc, *self.span) if self.span else ():
            if not string[1]:  # not a key
                yield Site(place, string.span(), Holds.DATA)


class Fields:
    def __init__(self, doc: bytes, spans: dict[str, ByteRange]) -> None:
        self._doc = doc
        self._spans = spans

    def __getitem__(self, name: str) -> Value:
        return Value(self._doc, self._spans.get(name))


class RepairSites(NamedTuple):
    """A format's map of its requests."""

    messages: Callable[[Fields], list[Value]]  # of a request
    sites: Callable[[Fields], Iterable[Site]]  # of a message


def may_need_repair(body: bytes) -> bool:
    return b"\\" in body and _SIGN in body


def repair(body: bytes, where: RepairSites, cache: RepairCache | None = None) -> Steps[Repaired]:
    if not may_need_repair(body):
        return Repaired(body, EscapeCounts())
    request = Fields(*top_level(body))
    edits: list[tuple[ByteRange, bytes]] = []
    escapes = EscapeCounts()
    yield
    try:
        for message in where.messages(request):
            if not (message.span and _SIGN in (text := body[message.span[0] : message.span[1]])):
                continue
            if not (repaired := cache and cache.get(text)):
                repaired = yield from _repair_message(text, message.span[0], where.sites(message.fields()))
                if cache:
                    cache.put(text, repaired)
            escapes.add(repaired.escapes)
            if repaired.escapes.repairable:
                edits.append((message.span, repaired.text))
            yield
    except UNREADABLE:
        return Repaired(body, EscapeCounts())
    return Repaired(splice(body, edits) if edits else body, escapes)


def _repair_message(text: bytes, offset: int, sites: Iterable[Site]) -> Steps[Repaired]:
    edits: list[tuple[ByteRange, bytes]] = []
    escapes = EscapeCounts()
    for place, (start, end), must_hold in sites:
        yield
        literal, count, unsafe = yield from readable(text[start - offset : end - offset], must_hold)
        if count:
            edits.append(((start - offset, end - offset), literal))
        escapes.count(place, count, unsafe)
    return Repaired(splice(text, edits) if edits else text, escapes)
