"""Splices readable strings into a request where tools left escaped ones. Its format says where to look."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.lenient import UNREADABLE
from proxy.model.enums import EscapePlace
from proxy.prompt.escapes import Holds, readable
from proxy.prompt.spans import ByteRange, items, members, splice, top_level
from proxy.steps import Steps

_CACHE_BYTES = 16 * 2**20  # in each of the two generations
_SIGN = b"\\\\u"
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"(\s*:)?')


class RepairSite(NamedTuple):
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

    def texts(self, place: EscapePlace) -> Iterator[RepairSite]:
        """This string, or the text of each of its blocks."""
        if self.span and self.doc[self.span[0]] == ord('"'):
            yield RepairSite(place, self.span, Holds.ONLY_JSON if place is EscapePlace.LATE_RESULT else Holds.ANYTHING)
        for block in self.items():
            yield from block.fields()["text"].texts(place)

    def strings_within(self, place: EscapePlace) -> Iterator[RepairSite]:
        """For an object, in which only a string can be escaped twice."""
        for string in _STRING.finditer(self.doc, *self.span) if self.span else ():
            if not string[1]:  # not a key
                yield RepairSite(place, string.span(), Holds.DATA)


class Fields:
    def __init__(self, doc: bytes, spans: dict[str, ByteRange]) -> None:
        self._doc = doc
        self._spans = spans

    def __getitem__(self, name: str) -> Value:
        return Value(self._doc, self._spans.get(name))


class RepairMap(NamedTuple):
    """A format's map of its requests."""

    messages: Callable[[Fields], list[Value]]  # of a request
    sites: Callable[[Fields], Iterable[RepairSite]]  # of a message


@dataclass(slots=True)
class EscapeCounts:
    """How many characters of a request were escaped, and where."""

    found: dict[EscapePlace, int] = field(default_factory=dict)
    unsafe: dict[EscapePlace, int] = field(default_factory=dict)  # those of them that are never repaired

    @property
    def repairable(self) -> int:
        return sum(self.found.values()) - sum(self.unsafe.values())

    def count(self, place: EscapePlace, repairable: int, unsafe: int) -> None:
        if repairable or unsafe:
            self.found[place] = self.found.get(place, 0) + repairable + unsafe
        if unsafe:
            self.unsafe[place] = self.unsafe.get(place, 0) + unsafe

    def add(self, other: "EscapeCounts") -> None:
        for place, found in other.found.items():
            unsafe = other.unsafe.get(place, 0)
            self.count(place, found - unsafe, unsafe)


class Repaired(NamedTuple):
    text: bytes
    escapes: EscapeCounts


class RepairCache:
    """A call sends its whole history on every turn. What was not used during one whole generation is forgotten."""

    def __init__(self) -> None:
        self._young: dict[bytes, Repaired] = {}
        self._old: dict[bytes, Repaired] = {}
        self._size = 0

    def get(self, message: bytes) -> Repaired | None:
        found = self._young.get(message)
        if found is None and (found := self._old.pop(message, None)):
            self.put(message, found)
        return found

    def put(self, message: bytes, repaired: Repaired) -> None:
        size = len(message) + len(repaired.text) + 400
        if size < _CACHE_BYTES // 4:
            if self._size + size > _CACHE_BYTES:
                self.age()
            self._young[message] = repaired
            self._size += size

    def age(self) -> None:
        self._young, self._old, self._size = {}, self._young, 0


def may_need_repair(body: bytes) -> bool:
    return b"\\" in body and _SIGN in body


def repair(body: bytes, where: RepairMap, cache: RepairCache | None = None) -> Steps[Repaired]:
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


def _repair_message(text: bytes, offset: int, sites: Iterable[RepairSite]) -> Steps[Repaired]:
    edits: list[tuple[ByteRange, bytes]] = []
    escapes = EscapeCounts()
    for place, (start, end), must_hold in sites:
        yield
        literal, count, unsafe = yield from readable(text[start - offset : end - offset], must_hold)
        if count:
            edits.append(((start - offset, end - offset), literal))
        escapes.count(place, count, unsafe)
    return Repaired(splice(text, edits) if edits else text, escapes)
