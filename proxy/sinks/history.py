"""Records and timings to history, from a thread that the recorder never waits for."""

import threading
from time import monotonic

import msgspec

from proxy.config.settings import History
from proxy.history.codec import Entry
from proxy.history.database import HistoryError, Unavailable
from proxy.history.store import BATCH, Store, now_ms
from proxy.log import describe, log
from proxy.model.shadow import ShadowRecord
from proxy.sinks.background import Background

MAX_QUEUED = 32 * 2**20  # what an outage can be bridged with
IN_MEMORY = 6 * 2**20
RETRY_EVERY = 1.0  # seconds
STRANDED_AFTER = 1.0  # a server that hangs gives no error for a long time
_QUIET = 30.0  # a call is indexed once it has been quiet for so long, which for most calls is once
_CHORES_EVERY, _CHORES_FOR = 2.0, 0.5


class HistorySink:
    def __init__(self, settings: History) -> None:
        self._settings = settings
        self._problem: str | None = None
        self.why_behind: str | None = None  # that problem, once it has kept an entry out
        self._chores_at = 0.0
        self._working_since: float | None = None
        self._losses_logged = 0
        self._closing = threading.Event()
        self._opened: Store | None = None
        self._opening = threading.Lock()
        self.queue = Background(self._work, MAX_QUEUED)

    def put(self, entry: Entry | ShadowRecord) -> None:
        line = msgspec.json.encode(entry)
        self.queue.put(line, len(line))

    @property
    def stranded(self) -> int:
        """Entries that are waiting for the database to come back."""
        since = self._working_since
        is_stuck = since is not None and monotonic() - since > STRANDED_AFTER
        return self.queue.unwritten if self._problem or is_stuck else 0

    def reader(self) -> Store:
        """For a page's thread. It has all that was put, unless the database is slow or away."""
        self.queue.flush()
        return self._store().for_this_thread()

    def close(self) -> None:
        self._closing.set()
        self.queue.close()
        if lost := self.queue.unwritten + self._new_losses():
            log.error("the last records did not reach history", lost_at_most=lost)
        if self._opened and not self.queue.is_running:
            self._opened.database.close()  # this folds SQLite's log into the file. A reader may be stuck, so it is left

    def _new_losses(self) -> int:
        """Entries that were dropped since the last line that counted them."""
        logged, self._losses_logged = self._losses_logged, self.queue.dropped
        return self._losses_logged - logged

    def _store(self) -> Store:
        place, max_size = self._settings.place, self._settings.max_size
        with self._opening:
            self._opened = self._opened or Store(place, max_size=max_size if place else min(max_size, IN_MEMORY))
        return self._opened

    def _work(self, lines: list[bytes]) -> int:
        self._working_since = monotonic()
        dropped = 0
        for at in range(0, len(lines), BATCH):
            if not self._write(lines[at : at + BATCH]):
                dropped = len(lines) - at
                break
        if not dropped and (monotonic() >= self._chores_at or self._closing.is_set()):
            try:
                self._do_chores()
            except Exception as error:
                self._report(error)
            self._chores_at = monotonic() + _CHORES_EVERY
        self._working_since = None
        return dropped

    def _write(self, lines: list[bytes]) -> bool:
        """While it waits for the database, the queue fills, and then counts what it cannot take."""
        while True:
            try:
                self._store().add(lines)
            except Exception as error:
                self._report(error)
                self.why_behind = self._problem
                if not isinstance(error, Unavailable) or self._closing.is_set():
                    return False
                self._closing.wait(RETRY_EVERY)
            else:
                if self._problem:
                    log.info("history is being written again", lost=self._new_losses())
                self._problem = self.why_behind = None
                return True

    def _do_chores(self) -> None:
        store, deadline = self._store(), monotonic() + _CHORES_FOR
        while store.expire(now_ms() - round(self._settings.keep * 1000)) and monotonic() < deadline:
            pass
        if self._closing.is_set() and not self._settings.place:
            return
        while self._index_some(store) and monotonic() < deadline:
            pass

    def _index_some(self, store: Store) -> bool:
        return store.refresh() if self._closing.is_set() else store.refresh(_QUIET) or store.reindex()

    def _report(self, error: Exception) -> None:
        problem = str(error) if isinstance(error, HistoryError) else describe(error)
        if not self._problem:
            log.warning("history is not being written; calls, records and metrics are not affected", why=problem)
        self._problem = problem
