"""History in PostgreSQL, which replicas share. Its tables are in the schema `firstword`."""

import os
import re
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import psycopg

from proxy.config.settings import DatabaseUrl
from proxy.history.database import Access, HistoryError, Row, Unavailable
from proxy.model.text import printable

HUNG_AFTER = 20.0  # seconds for one transaction
_CONNECT_WITHIN = 5
_VACUUM_WITHIN = 600.0
_WRITERS_LOCK = int.from_bytes(b"firstwor")
# Each lasts for one transaction. Behind a pooler, the connection is another program's after that.
_SETTINGS = """
    SET LOCAL search_path = firstword;
    SET LOCAL lock_timeout = '10s';
    SET LOCAL idle_in_transaction_session_timeout = '8s';  -- a replica that hangs must not keep the writers' lock
    SET LOCAL random_page_cost = 1.1;  -- the default is for spinning disks, and passes over the indexes
    SET LOCAL max_parallel_workers_per_gather = 0;  -- starting them takes longer than most queries do
    SET LOCAL work_mem = '32MB';
    SET LOCAL jit = off
"""
_BEGIN_WRITING = "BEGIN ISOLATION LEVEL READ COMMITTED"
_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_BEFORE_THE_CAUSE = re.compile(r"^(connection [^:]*: )?(connection to server .*? failed: )?((FATAL|ERROR): +)?")
_ENCODE_IT = "percent-encode any punctuation in its password"


class Postgres:
    def __init__(self, url: DatabaseUrl, access: Access) -> None:
        self.name = str(url)
        self.dialect = {"text": 'TEXT COLLATE "C"', "bytes": "BYTEA", "clustered": "", "joined": "string_agg"}
        self._url, self._access = url, access
        self._connection: psycopg.Connection[Row] | None = None
        self._lock = threading.RLock()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        with self._connected(HUNG_AFTER):
            self.run(f"{_BEGIN_WRITING if write else _BEGIN_READING}; {_SETTINGS}")
            if write:
                self.run("SELECT pg_advisory_xact_lock(?)", [_WRITERS_LOCK])
            yield
            self.run("COMMIT")

    def run(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        assert self._connection
        cursor = self._connection.execute(sql.replace("?", "%s"), values or None)
        return cursor.fetchall() if cursor.description else []

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        assert self._connection
        self._connection.cursor().executemany(sql.replace("?", "%s"), rows)

    def tables(self) -> set[str]:
        if self._access is Access.CREATE and self.run("SELECT to_regnamespace('firstword')") == [(None,)]:
            self.run("CREATE SCHEMA firstword")
        return {name for (name,) in self.run("SELECT tablename FROM pg_tables WHERE schemaname = 'firstword'")}

    def excess(self, max_size: int) -> int:
        """By the size of the rows, since the server's files do not shrink when rows go."""
        return int(self.run("SELECT coalesce(sum(bytes), 0) FROM calls")[0][0]) - max_size

    def cap(self, max_size: int) -> None:
        """Autovacuum frees the space of deleted rows for new ones."""

    def scrub(self, text: str) -> None:
        with self._connected(_VACUUM_WITHIN):
            tables = self.run(
                "SELECT 'firstword.' || quote_ident(tablename) FROM pg_tables WHERE schemaname = 'firstword'"
            )
            self.run(f"VACUUM (INDEX_CLEANUP ON) {', '.join(name for (name,) in tables)}")

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    @contextmanager
    def _connected(self, within: float) -> Iterator[None]:
        with self._lock:
            try:
                self._connection = self._connection or psycopg.connect(
                    self._url.secret, autocommit=True, connect_timeout=_CONNECT_WITHIN, prepare_threshold=None
                )
                with _cut_off_after(within, self._connection.fileno()):
                    yield
            except BaseException as error:
                self.close()  # which also ends the transaction
                if isinstance(error, psycopg.Error | UnicodeError):
                    raise self._explained(error) from None
                raise

    def _explained(self, error: Exception) -> HistoryError:
        state = getattr(error, "sqlstate", None)
        if isinstance(error, psycopg.errors.DiskFull):
            return HistoryError(f"{self.name} cannot grow, since its disk is full")
        if isinstance(error, psycopg.OperationalError) or (state or "").startswith("25"):  # a standby, in a failover
            cause = _cause_of(error) if self._url.is_unambiguous else f"check its URL, and {_ENCODE_IT}"
            return Unavailable(f"{self.name} is not available ({cause})")
        if state:  # the server's message may quote a row
            return HistoryError(f"{self.name} cannot be used ({type(error).__name__}, SQLSTATE {state})")
        # The driver's other complaints about a URL quote the whole of it.
        unknown = re.match(r'invalid URI query parameter: "(\w+)"', str(error))
        if unknown and self._url.is_unambiguous and "password=" not in self._url.secret:  # an & may have split it
            return HistoryError(f"the history's URL has the option {unknown[1]}, which PostgreSQL lacks; remove it")
        return HistoryError(f"the history's URL is not valid; check its options, and {_ENCODE_IT}")


def _cause_of(error: Exception) -> str:
    """The driver's words, without the address and the user."""
    cause = _BEFORE_THE_CAUSE.sub("", str(error).partition("\n")[0])
    return printable(re.sub(r',?( for)? user "[^"]*"', "", cause))


@contextmanager
def _cut_off_after(seconds: float, descriptor: int) -> Iterator[None]:
    """A server that hangs keeps none of its own timeouts, and its kernel still answers keepalives."""

    was_cut = threading.Event()

    def cut() -> None:
        was_cut.set()
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)

    with socket.socket(fileno=os.dup(descriptor)) as link:
        timer = threading.Timer(seconds, cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        except psycopg.OperationalError:
            if was_cut.is_set():
                raise psycopg.OperationalError(f"no answer in {seconds:g} s") from None
            raise
        finally:
            timer.cancel()
