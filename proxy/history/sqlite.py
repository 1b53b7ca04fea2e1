"""History in one SQLite file, or in memory."""

import mmap
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from proxy.history import schema
from proxy.history.database import Access, HistoryError, Row, Unavailable

LOCKED_AFTER = 3.0  # seconds
_MAGIC = b"SQLite format 3\0"
_PAGE = 4096
_HEADROOM = 2**20  # for what one transaction adds
_FOR_WRITING = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA secure_delete = ON;
"""
_DAMAGED = "is damaged, or is not a database; move it away, and a new one is begun"
_CAUSES = {
    sqlite3.SQLITE_FULL: "cannot grow, since its disk is full",
    sqlite3.SQLITE_IOERR: "cannot be read or written; check that its disk has room",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}


def is_sqlite(file: Path) -> bool:
    with suppress(OSError):
        if file.is_file():  # reading from a pipe would take its bytes
            with file.open("rb") as stream:
                return stream.read(len(_MAGIC)) == _MAGIC
    return False


def _inode_of(file: Path) -> int | None:
    with suppress(FileNotFoundError):
        return file.stat().st_ino
    return None


class Sqlite:
    def __init__(self, path: Path | None, access: Access) -> None:
        self.name = str(path or "the history in memory")
        self.dialect = {"text": "TEXT", "bytes": "BLOB", "clustered": "WITHOUT ROWID", "joined": "group_concat"}
        self._path, self._access = path, access
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._lock = threading.RLock()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    def run(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        assert self._connection
        return self._connection.execute(sql, values).fetchall()

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        assert self._connection
        self._connection.executemany(sql, rows)

    def tables(self) -> set[str]:
        return {name for (name,) in self.run("SELECT name FROM sqlite_master")}

    def excess(self, max_size: int) -> int:
        used = self._pragma("page_count") - self._pragma("freelist_count")
        return used * _PAGE + _HEADROOM - max_size

    def cap(self, max_size: int) -> None:
        pages = max_size // _PAGE
        with self._connected() as connection:
            if self._pragma("page_count") > pages:  # the setting was lowered
                connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")
            if self._pragma("max_page_count") != pages:
                self.run(f"PRAGMA max_page_count = {pages:d}")  # a pragma takes no placeholder

    def scrub(self, text: str) -> None:
        if not self._path:
            return
        self._empty_the_log()
        self.close()  # closing the file below would drop this process's locks on it
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            remains = data.find(text.encode()) >= 0
        if remains:  # secure_delete misses the copies that a row leaves when it moves between pages
            with self._connected() as connection:
                connection.executescript("PRAGMA temp_store = FILE; VACUUM")
            self._empty_the_log()

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _pragma(self, name: str) -> int:
        return int(self.run(f"PRAGMA {name}")[0][0])

    def _empty_the_log(self) -> None:
        deadline = time.monotonic() + 3 * LOCKED_AFTER
        with self._connected():
            while self._pragma("wal_checkpoint(TRUNCATE)"):  # it does not wait for the proxy's own checkpoint
                if time.monotonic() > deadline:
                    raise Unavailable(f"another program is reading {self.name}, so erased rows remain in it; try again")
                time.sleep(0.05)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if not self._connection:
                    self._connect()
                assert self._connection
                if self._path and not self._connection.in_transaction and _inode_of(self._path) != self._inode:
                    raise Unavailable(f"{self.name} was moved or deleted")
                yield self._connection
            except (sqlite3.Error, OSError, HistoryError) as error:
                if self._path:  # it may be mended or replaced
                    self.close()
                raise self._explained(error) from None

    def _connect(self) -> None:
        if not self._path:
            self._open(":memory:")
            return
        path = self._path.resolve()
        if self._access is Access.CREATE:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        if not path.is_file():
            raise HistoryError(f"{self.name} is not a file")
        self._inode = _inode_of(path)
        # Read-only at first: merely closing a writable connection can change someone else's file.
        sealed = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        self._open(f"{path.as_uri()}?mode=ro&immutable={sealed:d}")
        exists = schema.exists(self)
        if self._access is Access.CREATE or (exists and self._access is Access.WRITE):
            self.close()
            for file in (Path(f"{path}{suffix}") for suffix in ("", "-wal", "-shm")):
                with suppress(FileNotFoundError):
                    file.chmod(file.stat().st_mode & 0o600)
            connection = self._open(f"{path.as_uri()}?mode=rw")
            if not exists:
                connection.executescript(f"PRAGMA page_size = {_PAGE}; PRAGMA auto_vacuum = INCREMENTAL")
            connection.executescript(_FOR_WRITING)

    def _open(self, uri: str) -> sqlite3.Connection:
        self._connection = sqlite3.connect(
            uri, timeout=LOCKED_AFTER, isolation_level=None, check_same_thread=False, uri=True
        )
        self.run("PRAGMA temp_store = MEMORY")  # a container may have nowhere else to write
        return self._connection

    def _explained(self, error: Exception) -> HistoryError:
        if isinstance(error, HistoryError):
            return error
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return Unavailable(f"{self.name} is locked by another program")
        cause = _CAUSES.get(code) or f"cannot be used: {getattr(error, 'strerror', None) or error}"
        return HistoryError(f"{self.name} {cause}")
