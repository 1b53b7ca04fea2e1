"""From a call's entries to its rows in the index, and those rows into the database and out again."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import msgspec

from proxy.history import totals
from proxy.history.codec import Entry
from proxy.history.database import Database, listed, marks
from proxy.history.results import Spending
from proxy.history.totals import TurnKind
from proxy.model.enums import Basis
from proxy.model.record import AttemptRecord, Record
from proxy.model.shadow import ShadowRecord
from proxy.model.spend import Spend
from proxy.model.totals import BAD_SILENCE_MS
from proxy.turns.calls import is_named
from proxy.turns.filter import findings_in
from proxy.turns.grouping import Call, calls_of
from proxy.turns.turn import ANSWERED, Labels, Turn, labels_of, unheard_in

Stored = Entry | ShadowRecord
_LabelValues = tuple[str | None, ...]  # in the order of LABELS

HASHES = 2**56
NO_VERDICT = ""
NO_TURN = "-"  # in a verdict's place, in a row that holds only a cost: a side request's, or another model's attempt's
LABELS = ("agent", "model", "upstream", "language", "release")
SHADOW, PRICE_SOURCE = "shadow", "price source"  # the kinds of tag
LAST_DIGITS = 4  # by which a phone number is looked up
_LEAST_DIGITS = 7  # in one
_LARGEST_NUMBER = 2**31 - 1  # of a turn. A row that cannot be written would stop the whole index
_PHONE_NUMBER = re.compile(r"[0-9][0-9 ().-]*")


class IndexedTurn(NamedTuple):
    verdict: str
    time: int
    conversation: int
    place: int  # among its conversation's rows
    labels: int
    counters: str
    id: int = 0
    number: int = 0
    is_bad: int = 0
    is_partial: int = 0
    wait_ms: float | None = None  # endless if it is among the slowest of all, and None if it is in no percentile
    voice_ms: float | None = None
    dead_air_ms: float = 0
    findings: str = ""  # each code between commas


class IndexedCall(NamedTuple):
    id: int  # a hash, so that their order is a fair one to sample by
    call_id: str
    began: int  # these two take in all its entries and turns
    ended: int
    requests: int
    size: int  # its requests, or its turns if it has only timings
    counters: str  # of its spending
    usd: float
    agent: str | None
    release: str | None
    last_digits: int | None
    is_summed: int  # it is in `call_totals`


class Judged(NamedTuple):
    conversation: IndexedCall
    turns: list[IndexedTurn]
    labels: dict[int, _LabelValues]
    tags: dict[tuple[str, str], tuple[int, int]]  # by kind and name, the first time and the last


def hash_of(value: object) -> int:
    """A number below HASHES that looks random, and is the same on every replica."""
    return int.from_bytes(hashlib.blake2b(msgspec.json.encode(value), digest_size=7).digest())


def time_of(entry: Stored) -> int:
    return round(datetime.fromisoformat(entry.time).timestamp() * 1000)


def phone_number_in(text: str) -> str:
    """The digits of the longest thing in it that may be one, without the zeros that some dial first."""
    runs = [re.sub(r"\D", "", run).lstrip("0") for run in _PHONE_NUMBER.findall(text)]
    return max(runs, key=len, default="")


def may_be_lone(entry: Stored) -> bool:
    """Only the requests around it can tell whether this is a call, or a classifier that named no call."""
    return isinstance(entry, Record) and not is_named(entry) and not entry.tools and entry.spoken is None


def judge(calls: Mapping[str, Sequence[Stored]], neighbours: Iterable[Entry] = ()) -> list[Judged]:
    """An entry is filed under the call that it is stored with, and a turn under that of its first request."""
    owners: dict[tuple[str, str], str] = {}
    entries: list[Entry] = []
    shadows = defaultdict[str, list[ShadowRecord]](list)  # by the real request's id
    for call_id, stored in calls.items():
        for each in stored:
            if isinstance(each, ShadowRecord):
                shadows[each.shadow_of].append(each)
            else:
                owners[each.id, each.time] = call_id
                entries.append(each)
    entries += [entry for entry in neighbours if (entry.id, entry.time) not in owners]
    judged = []
    for call in calls_of(entries):
        owned = defaultdict[str, list[Entry]](list)
        for entry in _entries_in(call):
            if call_id := owners.get((entry.id, entry.time), ""):
                owned[call_id].append(entry)
        judged += [_Rows(call_id, own, call, shadows).judged() for call_id, own in owned.items()]
    return judged


def replace(database: Database, old: Sequence[int], new: Sequence[Judged] = ()) -> None:
    """Takes those conversations out of the index and its totals, and puts these in."""
    ids = listed(old)
    rows = database.run(f"SELECT {', '.join(IndexedTurn._fields)} FROM judged_turns WHERE conversation IN {ids}")
    old_turns = defaultdict[int, list[IndexedTurn]](list)
    for turn in map(IndexedTurn._make, rows):
        old_turns[turn.conversation].append(turn)
    going = [*map(IndexedCall._make, database.run(f"SELECT * FROM conversations WHERE id IN {ids}"))]
    for number, scope in totals.SCOPES.items():
        change = totals.TotalsUpdate(scope)
        for conversation in going:
            _count(change, conversation, old_turns[conversation.id], number, -1)
        for each in new:
            _count(change, each.conversation, each.turns, number, +1)
        change.write(database)

    database.run(f"DELETE FROM conversations WHERE id IN {ids}")
    database.run(f"DELETE FROM judged_turns WHERE conversation IN {ids}")
    database.run(f"DELETE FROM tags WHERE conversation IN {ids}")
    labels = {key: (key, *values) for each in new for key, values in each.labels.items()}
    tags = [(each.conversation.id, *tag, *times) for each in new for tag, times in each.tags.items()]
    turns = [turn for each in new for turn in each.turns]
    conversations = [each.conversation for each in new]
    database.run_many(f"INSERT INTO conversations VALUES {marks(IndexedCall._fields)}", conversations)
    database.run_many(f"INSERT INTO judged_turns VALUES {marks(IndexedTurn._fields)}", turns)
    database.run_many("INSERT INTO tags VALUES (?, ?, ?, ?, ?)", tags)
    database.run_many("INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", labels.values())

    maybe_unused = {turn.labels for own in old_turns.values() for turn in own} - labels.keys()
    database.run_many(
        "DELETE FROM labels WHERE id = ? AND NOT EXISTS (SELECT 1 FROM judged_turns WHERE labels = ?)",
        [(key, key) for key in maybe_unused],
    )


def _count(
    change: totals.TotalsUpdate, conversation: IndexedCall, turns: Sequence[IndexedTurn], number: int | None, sign: int
) -> None:
    turns = [turn for turn in turns if number in (None, turn.number)]
    for turn in turns:
        change.add_turn(turn.time, turn.labels, turn.verdict, turn.counters, sign)
    if conversation.is_summed:
        change.add_call(conversation.began, _kinds_of(turns), sign)


def _kinds_of(turns: Iterable[IndexedTurn]) -> Counter[TurnKind]:
    return Counter(
        TurnKind(turn.labels, turn.verdict, turn.is_bad, turn.is_partial) for turn in turns if turn.verdict != NO_TURN
    )


def _entries_in(call: Call) -> Iterator[Entry]:
    yield from call.records
    yield from call.unmatched
    for turn in call.turns:
        yield from turn.timings


class _Rows:
    """Of one conversation. `own` are those of its entries that are stored under this call id: most often all."""

    def __init__(self, call_id: str, own: list[Entry], call: Call, shadows: Mapping[str, list[ShadowRecord]]) -> None:
        self._call_id, self._own, self._call = call_id, own, call
        self._id = hash_of((call_id, call.conversation, own[0].id, own[0].time))
        self._records = [entry for entry in own if isinstance(entry, Record)]
        self._shadows = {record.id: shadows[record.id] for record in self._records if record.id in shadows}
        self._unheard = {request.record.id for turn in call.turns for request in unheard_in(turn)}
        self._rows: list[IndexedTurn] = []
        self._labels: dict[_LabelValues, int] = {}

    def judged(self) -> Judged:
        ids, is_partial = {entry.id for entry in self._own}, self._call.is_partial
        turns = [turn for turn in self._call.turns if turn.id in ids]
        in_no_turn = {record.id: record for record in self._records}
        for turn in turns:
            records = [in_no_turn.pop(each.record.id) for each in turn.requests if each.record.id in in_no_turn]
            labels = _values_of(turn.labels)
            spending = self._spending(records, turn.labels)
            counters = _counters_of(turn) | totals.spending_counters(spending.pop(labels, Spending()))
            row = self._row(str(turn.verdict or NO_VERDICT), int(turn.start), labels, counters)
            self._rows.append(_with_judgements(row, turn, is_partial))
            self._add_costs(row.time, spending)
        for record in in_no_turn.values():
            self._add_costs(time_of(record), self._spending([record], labels_of(record, None)))
        labels_by_id = {key: values for values, key in self._labels.items()}
        return Judged(self._conversation(turns), self._rows, labels_by_id, self._tags())

    def _row(self, verdict: str, time: int, labels: _LabelValues, counters: totals.Counters) -> IndexedTurn:
        if labels not in self._labels:
            self._labels[labels] = hash_of(labels)
        return IndexedTurn(verdict, time, self._id, len(self._rows), self._labels[labels], totals.written(counters))

    def _add_costs(self, time: int, spending: Mapping[_LabelValues, Spending]) -> None:
        for labels, own in spending.items():
            if counters := totals.spending_counters(own):
                self._rows.append(self._row(NO_TURN, time, labels, counters))

    def _spending(self, records: Iterable[Record], labels: Labels) -> dict[_LabelValues, Spending]:
        """By the model that was billed. A shadow is filed with the turn that it copied."""
        spending = defaultdict[_LabelValues, Spending](Spending)

        def billed_to(attempt: Record | AttemptRecord) -> Spending:
            return spending[
                labels.agent, attempt.model or labels.model, attempt.upstream, labels.language, labels.release
            ]

        for record in records:
            own = billed_to(record.winning_backup or record)
            own.requests.add_reply(record)
            if record.id in self._unheard:
                own.unheard.add_reply(record)
            for attempt in record.lost_attempts:
                billed_to(attempt).requests.add_lost(attempt)
            for shadow in self._shadows.get(record.id, ()):
                spending[_values_of(labels)].shadows.add(shadow)
        return spending

    def _conversation(self, turns: Sequence[Turn]) -> IndexedCall:
        entries: list[Stored] = [*self._own, *chain(*self._shadows.values())]
        times = [*map(time_of, entries), *(row.time for row in self._rows)]
        spend, number = Spend.of(self._records), phone_number_in(self._call_id)
        return IndexedCall(
            id=self._id,
            call_id=self._call_id,
            began=min(times),
            ended=max(times),
            requests=len(self._records),
            size=len(self._records) or len(self._own),
            counters=totals.written(totals.spending_counters(Spending(spend))),
            usd=spend.usd,
            agent=turns[0].labels.agent if turns else None,
            release=turns[0].labels.release if turns else None,
            last_digits=int(number[-LAST_DIGITS:]) if len(number) >= _LEAST_DIGITS else None,
            is_summed=int(len(_kinds_of(self._rows)) <= totals.MAX_KINDS),
        )

    def _tags(self) -> dict[tuple[str, str], tuple[int, int]]:
        tagged = defaultdict[tuple[str, str | None], list[Stored]](list)
        for record in self._records:
            tagged[PRICE_SOURCE, record.price_source].append(record)
            for attempt in record.lost_attempts:
                tagged[PRICE_SOURCE, attempt.price_source].append(record)
        for shadow in chain(*self._shadows.values()):
            tagged[PRICE_SOURCE, shadow.price_source].append(shadow)
            tagged[SHADOW, shadow.shadow].append(shadow)
        times = {(kind, name): [*map(time_of, entries)] for (kind, name), entries in tagged.items() if name}
        return {tag: (min(own), max(own)) for tag, own in times.items()}


def _values_of(labels: Labels) -> _LabelValues:
    return labels.agent, labels.model, labels.upstream, labels.language, labels.release


def _counters_of(turn: Turn) -> totals.Counters:
    dead_air = turn.dead_air_ms if turn.verdict in ANSWERED else None
    return totals.turn_counters(dead_air, with_timings=turn.is_timed and turn.basis is Basis.VOICE)


def _with_judgements(row: IndexedTurn, turn: Turn, is_partial: bool) -> IndexedTurn:
    wait_ms = voice_ms = None
    if turn.verdict in ANSWERED:
        wait_ms, voice_ms = turn.wait_ms, turn.voice_to_voice_ms
    elif turn.is_slowest:
        wait_ms = math.inf
    return row._replace(
        id=hash_of(turn.id),
        number=min(turn.number, _LARGEST_NUMBER),
        is_bad=int(turn.is_slowest or (turn.verdict in ANSWERED and turn.dead_air_ms > BAD_SILENCE_MS)),
        is_partial=int(is_partial),
        wait_ms=wait_ms,
        voice_ms=voice_ms,
        dead_air_ms=turn.dead_air_ms,
        findings="".join(f",{code}," for code in sorted(findings_in(turn))),
    )
