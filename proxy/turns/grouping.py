"""From records in any order, and from any number of replicas, to whole calls.

A call's records may lie anywhere in the input, so all must be kept until it ends. They are kept compressed, which lets
a million of them fit in about 120 MB.
"""

import zlib
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

import msgspec
from msgspec.structs import astuple, replace

from proxy.model.enums import NotKnown
from proxy.model.record import Record
from proxy.model.timing import TurnTiming
from proxy.turns.calls import CallFinder, is_named
from proxy.turns.hindsight import rejudge
from proxy.turns.judge import turns_of
from proxy.turns.request import Request, in_start_order
from proxy.turns.turn import Turn

Key = TypeVar("Key", bound=Hashable)

_PARTITIONS = 128  # calls are spread over them, and one is unpacked at a time
_PER_BLOCK = 64
_MAX_CALLS_AT_ONCE = 20_000


class Call(NamedTuple):
    """One conversation. An id may be used again, so only its first two fields together tell it from any other."""

    id: str
    conversation: int
    records: list[Record]  # with their judgements worked out again
    turns: list[Turn]
    unmatched: Sequence[TurnTiming] = ()  # timings that are about none of them
    was_partial: bool | None = None  # set when this is only a selection from a call, which cannot show it

    @property
    def side_requests(self) -> int:
        return len(self.records) - sum(len(turn.requests) for turn in self.turns)

    @property
    def is_partial(self) -> bool:
        """Whether some of its requests are plainly not among the records."""
        if self.was_partial is not None:
            return self.was_partial
        if any(turn.not_known is NotKnown.REQUESTS_MISSING for turn in self.turns):
            return True
        # The first release could follow an unnamed call only within one replica.
        return any(
            first.dialogue is None and first.call_inferred and (first.turn or 0) > 1 for first in self.records[:1]
        )

    def without_judging(self, turn_ids: Container[str]) -> "Call":
        """Those turns may yet change, so they are not counted."""
        return self._replace(turns=[turn.in_progress() if turn.id in turn_ids else turn for turn in self.turns])


class _Unpacked(Record, frozen=True, kw_only=True, gc=False, array_like=True):
    """A record's fields in order. It would also be written as an array, so it never leaves this file."""


_TIMINGS = msgspec.json.Decoder(TurnTiming)
_BLOCK = msgspec.msgpack.Decoder(list[_Unpacked])


class _Partitions(Generic[Key]):
    def __init__(self) -> None:
        self._loose: defaultdict[Key, list[Record]] = defaultdict(list)
        # One buffer for each, since many small blocks would leave gaps that nothing else could use.
        self._packed: defaultdict[Key, bytearray] = defaultdict(bytearray)
        self._ends: defaultdict[Key, list[int]] = defaultdict(list)  # of the blocks in it
        self._loose_count = 0

    def __bool__(self) -> bool:
        return bool(self._loose or self._packed)

    def put(self, key: Key, record: Record) -> None:
        loose = self._loose[key]
        loose.append(record)
        self._loose_count += 1
        if len(loose) == _PER_BLOCK:
            self._pack(key)
        elif self._loose_count > 2 * _PARTITIONS * _PER_BLOCK:
            for each in list(self._loose):
                self._pack(each)

    def drain(self) -> Iterator[list[Record]]:
        """One partition at a time, in the order of their keys."""
        for key in sorted({*self._loose, *self._packed}, key=str):
            yield [*self._unpack(key), *self._loose.pop(key, ())]

    def _unpack(self, key: Key) -> Iterator[Record]:
        packed = self._packed.pop(key, b"")
        for start, end in pairwise([0, *self._ends.pop(key, ())]):
            yield from _BLOCK.decode(zlib.decompress(packed[start:end]))

    def _pack(self, key: Key) -> None:
        loose = self._loose.pop(key)
        self._loose_count -= len(loose)
        self._packed[key] += zlib.compress(msgspec.msgpack.encode(list(map(astuple, loose))), 1)
        self._ends[key].append(len(self._packed[key]))


def calls_of(entries: Iterable[Record | TurnTiming]) -> Iterator[Call]:
    """A call of which there are only timings has no records."""
    timings: defaultdict[str, bytearray] = defaultdict(bytearray)  # by call, as JSON lines
    by_call, by_minute, finder = _Partitions[int](), _Partitions[str](), CallFinder(_MAX_CALLS_AT_ONCE)
    for record in entries:
        if isinstance(record, TurnTiming):
            timings[record.call_id] += msgspec.json.encode(record) + b"\n"
        elif is_named(record):
            by_call.put(_partition_of(record), record)
        else:
            by_minute.put(record.time[:16], record)
    if by_call:
        finder.note_named_calls()
    for records in by_minute.drain():
        for request in sorted(map(Request, records), key=in_start_order):
            record, call_id = request.record, finder.call_of(request)
            if call_id != record.call_id:
                record = replace(record, call_id=call_id, call_inferred=not record.socket_id)
            by_call.put(_partition_of(record), record)
    for records in by_call.drain():
        calls: defaultdict[str, list[Request]] = defaultdict(list)
        for record in msgspec.convert(records, list[Record], from_attributes=True):
            calls[record.call_id or ""].append(Request(record))
        for call_id, own in calls.items():
            own.sort(key=in_start_order)
            timed = _TIMINGS.decode_lines(timings.pop(call_id, b""))
            turns = [] if not is_named(own[0].record) and finder.is_lone(own) else turns_of(own, timed)
            rejudge(turns)
            yield from _one_for_each_conversation(call_id, own, turns, timed)
    for call_id, lines in timings.items():
        timed = _TIMINGS.decode_lines(lines)
        yield from _one_for_each_conversation(call_id, [], turns_of([], timed), timed)


def _one_for_each_conversation(
    call_id: str, requests: list[Request], turns: list[Turn], timings: list[TurnTiming]
) -> list[Call]:
    """What is in no turn goes with the first."""
    unmatched = _unmatched(timings, turns)
    if not turns or turns[-1].conversation == 1:
        return [Call(call_id, 1, [request.record for request in requests], turns, unmatched)]
    calls = [Call(call_id, place, [], list(own)) for place, own in groupby(turns, attrgetter("conversation"))]
    owners = {request: call for call in calls for turn in call.turns for request in turn.all_requests}
    for request in requests:
        owners.get(request, calls[0]).records.append(request.record)
    return [calls[0]._replace(unmatched=unmatched), *calls[1:]]


def _unmatched(timings: list[TurnTiming], turns: list[Turn]) -> list[TurnTiming]:
    used = {timing.id for turn in turns for timing in turn.timings} if timings else ()
    return list({timing.id: timing for timing in timings if timing.id not in used}.values())


def _partition_of(record: Record) -> int:
    return zlib.crc32((record.call_id or "").encode()) % _PARTITIONS
