"""Keeping entries: adding them, indexing their calls, and letting the oldest go.

Adding only marks a call as changed. `refresh` judges changed calls from all their stored entries, outside any
transaction, so that no call can hold up a writer. It clears the mark only if the call has not grown meanwhile, so one
that two replicas write at once is never left half judged.
"""

import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from proxy.config.settings import DatabaseUrl
from proxy.history import index, schema
from proxy.history.codec import Entry, pack, read_line, unpack
from proxy.history.database import END_OF_TIME, Access, Database, HistoryError, marks
from proxy.history.index import Stored
from proxy.history.sqlite import Sqlite
from proxy.log import MeasuringFaults
from proxy.model.record import VERSION, call_named_after
from proxy.model.shadow import ShadowRecord
from proxy.model.text import printable

BATCH = 200  # entries in one transaction
MAX_JUDGED = 5000  # the newest entries of a call; one id on all traffic must not make each refresh read everything
LONGEST_CALL = 4 * 3_600_000  # ms; what comes later under the same id, such as a phone number, is trimmed by itself
_JUDGED_AT_ONCE = 1_500_000  # bytes as `calls` counts them, which is about a thousand entries
_CALLS_AT_ONCE = 200
_NEIGHBOURS = 200
_CATCH_UP_WITHIN = 1.0  # seconds
_CATCHING_UP = threading.Lock()  # two readers would judge the same calls
_PIECES, _LARGEST_PIECE = 32, 4 * 2**20  # one id on all traffic makes one call, which must not go all at once
_INDEX_BYTES = 600  # for a turn that is alone in its minute
_ROW_BYTES = 900  # what PostgreSQL takes for an entry besides its body, with its indexes and its turn


class _Keys(msgspec.Struct):
    """What an entry is found by."""

    id: str
    time: datetime
    event: str = "request"
    call_id: str | None = None
    provider_request_id: str | None = None
    response_id: str | None = None
    trace_id: str | None = None

    @property
    def identity(self) -> tuple[str, int]:
        return self.id, round(self.time.timestamp() * 1000)


_KEYS = msgspec.json.Decoder(_Keys)


class _Snapshot(NamedTuple):
    """A call as it was when it was read."""

    began: int
    size: int
    entries: list[Stored]


def now_ms() -> int:
    return round(time.time() * 1000)


class Store:
    """Any method may raise HistoryError, and may be tried again. It is safe to share between threads."""

    def __init__(
        self, place: Path | DatabaseUrl | None, access: Access = Access.CREATE, max_size: int | None = None
    ) -> None:
        """With no `place` it is in memory. Nothing is opened until it is needed."""
        self.database = _postgres(place, access) if isinstance(place, DatabaseUrl) else Sqlite(place, access)
        self.access, self._place = access, place
        self._of_threads: dict[int, Store] = {}
        self._max_size = max_size
        self._dictionary = b""
        self._faults = MeasuringFaults()

    @property
    def is_on_server(self) -> bool:
        return isinstance(self._place, DatabaseUrl)

    def close(self) -> None:
        for store in (self, *self._of_threads.values()):
            store.database.close()

    def for_this_thread(self) -> "Store":
        """The same history on a connection of the thread's own, so that a slow reader holds up nobody else."""
        if self._place is None:  # one in memory can have no second connection
            return self
        if (thread := threading.get_ident()) not in self._of_threads:
            self._of_threads = self._of_threads | {thread: Store(self._place, self.access, self._max_size)}
        return self._of_threads[thread]

    def writable(self) -> "Store":
        """The same history, for a reader that has found work left undone in it."""
        return Store(self._place, Access.WRITE)

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Database]:
        try:
            self._dictionary = self._dictionary or self._prepare()
            with self.database.transaction(write=write):
                if write:  # another replica may have been upgraded
                    schema.check_version(self.database)
                yield self.database
        except HistoryError:
            self._dictionary = b""
            raise

    def add(self, lines: Iterable[bytes]) -> None:
        """Each is the JSON of a record, a timing or a shadow's record. One that is already here is passed over."""
        remaining = iter(lines)
        while batch := list(islice(remaining, BATCH)):
            self._make_room()
            with self.transaction(write=True):
                self._insert(batch)

    def refresh(self, quiet_for: float = 0) -> bool:
        """Indexes some of the calls that last changed so many seconds ago. It returns False once there are none."""
        before = END_OF_TIME  # another replica's clock may be ahead
        if quiet_for:
            before = now_ms() - round(quiet_for * 1000)
        with self.transaction():
            calls = self._changed(before)
            neighbours = self._neighbours(calls)
        if not calls:
            return False
        judged = self._judge({call_id: call.entries for call_id, call in calls.items()}, neighbours)
        self._make_room(_INDEX_BYTES * sum(len(each.turns) for each in judged))
        with self.transaction(write=True) as database:
            sql = f"SELECT id, began FROM calls WHERE changed IS NOT NULL AND id IN {marks(calls)}"
            still_due = {call_id for call_id, began in database.run(sql, [*calls]) if began == calls[call_id].began}
            old = database.run(f"SELECT id FROM conversations WHERE call_id IN {marks(still_due)}", [*still_due])
            new = [each for each in judged if each.conversation.call_id in still_due]
            index.replace(database, [key for (key,) in old], new)
            sizes = [(call_id, calls[call_id].size) for call_id in still_due]
            database.run_many("UPDATE calls SET changed = NULL WHERE id = ? AND bytes = ?", sizes)
        return True

    def catch_up(self) -> None:
        """Indexes the calls that have changed, for a second at most. What cannot be written can often still be read."""
        deadline = time.monotonic() + _CATCH_UP_WITHIN
        with _CATCHING_UP, suppress(HistoryError):
            while self.refresh() and time.monotonic() < deadline:
                pass

    def reindex(self) -> bool:
        """Marks a few more of the calls that older rules judged, newest first. It returns False once there are none.

        Call it only when `refresh` has nothing to do, and new calls then never wait behind old ones.
        """
        with self.transaction() as database:
            if not database.run("SELECT 1 FROM reindexing"):
                return False
        with self.transaction(write=True) as database:
            older = "began < (SELECT began_before FROM reindexing)"
            if times := database.run(
                f"SELECT began FROM calls WHERE {older} ORDER BY 1 DESC LIMIT ?", [_CALLS_AT_ONCE]
            ):
                database.run(f"UPDATE calls SET changed = 0 WHERE {older} AND began >= ?", times[-1])
                database.run("UPDATE reindexing SET began_before = ?", times[-1])
            else:
                database.run("DELETE FROM reindexing")
        return bool(times)

    @property
    def has_older_index(self) -> bool:
        """Only a proxy that writes to it can make that again."""
        with self.transaction() as database:
            return schema.index_version(database) < schema.INDEX_VERSION

    def expire(self, before: int) -> bool:
        """Removes some of the calls that began before that time. It returns False once there are none."""
        with self.transaction(write=True) as database:
            old = database.run("SELECT id, began FROM calls WHERE began < ? ORDER BY began LIMIT 50", [before])
            self._remove([(call_id, began + LONGEST_CALL) for call_id, began in old])
        return bool(old)

    def forget(self, call_id: str) -> int:
        """Erases a call, and returns how many entries it had."""
        with self.transaction(write=True) as database:
            count: int = database.run("SELECT count(*) FROM entries WHERE call_id = ?", [call_id])[0][0]
            self._remove([(call_id, END_OF_TIME)])
        self.database.scrub(call_id)  # even if there were none: an earlier try may have stopped here
        return count

    def lines(self, about: str | None = None) -> Iterator[bytes]:
        """All entries as they were added, the oldest first. Or only those of a call, given its id or a request's."""
        where, values = "", []
        if about is not None:
            with self.transaction() as database:
                owners = database.run("SELECT call_id FROM entries WHERE id = ?", [printable(about)])
            values = [printable(about), *(call_id for (call_id,) in owners)]
            where = f"AND call_id IN {marks(values)}"
        sql = f"""SELECT time, id, body FROM entries WHERE time >= ? AND (time > ? OR id > ?) {where}
            ORDER BY time, id LIMIT 2000"""
        last_time, last_id = -(2**62), ""
        while True:
            with self.transaction() as database:  # a short one each time, since a long one makes SQLite's log grow
                rows = database.run(sql, [last_time, last_time, last_id, *values])
                lines = [self._unpacked(body) for *_, body in rows]
            if not rows:
                return
            yield from lines
            last_time, last_id, _ = rows[-1]

    def stored(self, clauses: str, values: Sequence[object]) -> list[Stored]:
        """Within a transaction. Those that only a newer release can read are left out."""
        rows = self.database.run(f"SELECT body FROM entries {clauses}", values)
        return [entry for (body,) in rows if (entry := read_line(self._unpacked(body))) and entry.v == VERSION]

    def stored_under(self, call_id: str) -> list[Stored]:
        return self.stored("WHERE call_id = ? ORDER BY time DESC LIMIT ?", [call_id, MAX_JUDGED])[::-1]

    def _prepare(self) -> bytes:
        database = self.database
        with database.transaction(write=self.access is Access.CREATE):
            if not schema.exists(database):
                if self.access is not Access.CREATE:
                    raise HistoryError(f"{database.name} holds no history")
                schema.create(database)
            if self.access is Access.CREATE:
                schema.upgrade(database)
            ((dictionary,),) = database.run("SELECT dictionary FROM firstword_history")
        return bytes(dictionary)

    def _unpacked(self, body: bytes) -> bytes:
        try:
            return unpack(body, self._dictionary)
        except zlib.error:
            return b"damaged"  # readers pass over it, as they do over a cut line in a file

    def _insert(self, lines: Sequence[bytes]) -> None:
        new = {(keys := _KEYS.decode(line)).identity: (keys, line) for line in lines}
        ids = [entry_id for entry_id, _ in new]
        for identity in self.database.run(f"SELECT id, time FROM entries WHERE id IN {marks(ids)}", ids):
            new.pop(identity, None)
        entries, calls, now = [], [], now_ms()
        for (entry_id, at), (keys, line) in new.items():
            call_id, is_request = keys.call_id or call_named_after(entry_id), int(keys.event == "request")
            body = pack(line, self._dictionary)
            entries.append(
                (entry_id, at, call_id, is_request, *(getattr(keys, name) for name in schema.OTHER_IDS), body)
            )
            calls.append((call_id, at, at, is_request, len(body) + _ROW_BYTES, index.hash_of(call_id) % 2**40, now))
        self.database.run_many("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", entries)
        self.database.run_many(
            """INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
                began = CASE WHEN excluded.began < calls.began THEN excluded.began ELSE calls.began END,
                ended = CASE WHEN excluded.ended > calls.ended THEN excluded.ended ELSE calls.ended END,
                requests = calls.requests + excluded.requests, bytes = calls.bytes + excluded.bytes,
                changed = excluded.changed""",
            calls,
        )

    def _changed(self, before: int) -> dict[str, _Snapshot]:
        sql = "SELECT id, began, bytes FROM calls WHERE changed <= ? ORDER BY changed LIMIT ?"
        calls, room = {}, _JUDGED_AT_ONCE
        for call_id, began, size in self.database.run(sql, [before, _CALLS_AT_ONCE]):
            if room > 0:
                calls[call_id] = _Snapshot(began, size, self.stored_under(call_id))
                room -= size
        return calls

    def _neighbours(self, calls: Mapping[str, _Snapshot]) -> list[Entry]:
        doubtful = [entry for call in calls.values() for entry in call.entries if index.may_be_lone(entry)]
        if not doubtful:
            return []
        around = max(map(index.time_of, doubtful))
        earlier = self.stored("WHERE time <= ? ORDER BY time DESC LIMIT ?", [around, _NEIGHBOURS])
        later = self.stored("WHERE time > ? ORDER BY time LIMIT ?", [around, _NEIGHBOURS])
        return [entry for entry in earlier + later if not isinstance(entry, ShadowRecord)]

    def _judge(self, calls: Mapping[str, list[Stored]], neighbours: list[Entry]) -> list[index.Judged]:
        try:
            return index.judge(calls, neighbours)
        except Exception as error:  # one call that cannot be judged must not hold up the rest
            if len(calls) > 1:
                return [judged for call_id, own in calls.items() for judged in self._judge({call_id: own}, neighbours)]
            self._faults.add("history", "", error)
            return []

    def _make_room(self, needed: int = 0) -> None:
        if not self._max_size:
            return
        needed = min(needed, self._max_size // 8)
        piece = min(self._max_size // _PIECES, _LARGEST_PIECE)
        while True:
            with self.transaction(write=True) as database:
                oldest = self._oldest(database.excess(self._max_size) + needed, piece)
                self._remove(oldest)
            if not oldest:
                break
        self.database.cap(self._max_size)

    def _oldest(self, excess: int, piece: int) -> list[tuple[str, int]]:
        """What to remove for so many bytes: whole calls, but only the oldest piece of one that is larger than that."""
        if excess <= 0:
            return []
        oldest = []
        calls = self.database.run("SELECT id, began, ended, bytes FROM calls ORDER BY began LIMIT 50")
        for call_id, began, ended, size in calls:
            until = began + LONGEST_CALL
            if size > piece:
                until = min(until, self._end_of_piece(call_id, piece))
            oldest.append((call_id, until))
            excess -= size
            if excess <= 0 or until <= ended:  # what is left of this call may be older than the next
                break
        return oldest

    def _end_of_piece(self, call_id: str, piece: int) -> int:
        sql = "SELECT time, length(body) FROM entries WHERE call_id = ? ORDER BY time LIMIT ?"
        until = END_OF_TIME
        for at, length in self.database.run(sql, [call_id, piece // _ROW_BYTES]):
            until = at + 1
            piece -= length + _ROW_BYTES
            if piece <= 0:
                break
        return until

    def _remove(self, calls: Sequence[tuple[str, int]]) -> None:
        """Each call's entries before the time that is given with it. It reads none that stay, which may be millions."""
        if not calls:
            return
        database, ids = self.database, [call_id for call_id, _ in calls]
        database.run_many(
            """UPDATE calls SET (requests, bytes) = (
                SELECT calls.requests - coalesce(sum(is_request), 0), calls.bytes - coalesce(sum(length(body) + ?), 0)
                FROM entries WHERE call_id = calls.id AND time < ?) WHERE id = ?""",
            [(_ROW_BYTES, until, call_id) for call_id, until in calls],
        )
        database.run_many("DELETE FROM entries WHERE call_id = ? AND time < ?", calls)
        first_left = "(SELECT min(time) FROM entries WHERE call_id = calls.id)"
        database.run(f"DELETE FROM calls WHERE id IN {marks(ids)} AND {first_left} IS NULL", ids)
        database.run(f"UPDATE calls SET began = {first_left}, changed = 0 WHERE id IN {marks(ids)}", ids)
        self._remove_from_index(dict(calls))

    def _remove_from_index(self, calls: Mapping[str, int]) -> None:
        """A conversation goes whole. If some of its entries stay, it comes back when they are judged again."""
        database = self.database
        if schema.EARLIER_TURNS in database.tables():  # `forget` upgrades nothing, since that release may be running
            database.run_many(f"DELETE FROM {schema.EARLIER_TURNS} WHERE call_id = ? AND time < ?", calls.items())
            return
        rows = database.run(f"SELECT id, call_id, began FROM conversations WHERE call_id IN {marks(calls)}", [*calls])
        index.replace(database, [key for key, call_id, began in rows if began < calls[call_id]])


def _postgres(url: DatabaseUrl, access: Access) -> Database:
    try:
        from proxy.history.postgres import Postgres
    except ImportError:
        raise HistoryError("a history in PostgreSQL needs its driver: install firstword[postgres]") from None
    return Postgres(url, access)
