"""The relay's end of the link to the recorder. Nothing here makes a call wait.

Facts go out in batches, and stay in the backlog until the recorder confirms that it has written them. If it dies or
hangs, another is started and gets the same batch again. One that is merely slow keeps saying so, and is left to work.
"""

import asyncio
import pickle
import signal
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count
from time import monotonic
from typing import Protocol

from proxy.app.backlog import Backlog
from proxy.app.messages import (
    METRICS_PATH,
    Closed,
    Configure,
    Done,
    PageEnd,
    PageGivenUp,
    PagePiece,
    PageRequest,
    Sync,
    Tick,
    Working,
    read_answer,
)
from proxy.log import Throttle, log
from proxy.model.facts import Facts
from proxy.model.health import Health
from proxy.model.shadow import ShadowRecord
from proxy.model.timing import TurnTiming

HUNG_AFTER = 15.0  # seconds without progress
_CLOSE_WITHIN = 5.0
_BATCH_EVERY = 0.1  # a record made among others takes far less CPU
_TICK_EVERY = 1.0  # each one looks through every call that has a turn open
_BATCH = 200
_MAX_PAGES = 32  # being made at once, and as many scrapes, so that readers cannot crowd those out
_SUSPECT_AFTER = 3  # deaths in a row over one batch
_LONGEST_BACK_OFF = 5.0


class Child(Protocol):
    def send_signal(self, number: int, /) -> None: ...

    def wait(self) -> int: ...


@dataclass
class Page:
    target: str
    accept: str
    asked: bool = False
    pieces: list[bytes] = field(default_factory=list)
    end: PageEnd | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class RecorderLink:
    def __init__(
        self, start: Callable[[socket.socket], Child], health: Callable[[], Health], tick: Callable[[], Tick]
    ) -> None:
        self.backlog = Backlog()
        self.restarts = self.faults = 0
        self._start_child = start
        self._health = health
        self._tick = tick
        self._child: Child | None = None
        self._task: asyncio.Task[None] | None = None
        self._settings: Configure | None = None
        self._pages: dict[int, Page] = {}
        self._given_up: list[int] = []  # pages that the recorder has been asked for
        self._numbers = count()
        self._work, self._hurry, self._progressed = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._confirmed = False
        self._unwritten = 0
        self._deaths = 0  # since the last confirmation
        self._closing = False
        self._throttle = Throttle()

    def configure(self, settings: Configure) -> None:
        """The first call starts the recorder. Each later one also makes it reopen the record file."""
        self._settings = settings
        self._task = self._task or asyncio.create_task(self._keep_running())
        self._wake()

    def emit(self, facts: Facts | TurnTiming | ShadowRecord) -> None:
        self.backlog.add(facts)
        self._work.set()

    async def page(self, target: str, accept: str, within: float) -> Page:
        """It shows every request that has ended. It has no `end` if the recorder did not answer in time."""
        page = Page(target, accept)
        alike = sum((other.target == METRICS_PATH) == (target == METRICS_PATH) for other in self._pages.values())
        if alike < _MAX_PAGES:
            self._pages[number := next(self._numbers)] = page
            self._wake()
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(within):
                        await page.ended.wait()
            finally:
                del self._pages[number]
                if page.asked and not page.end:
                    self._given_up.append(number)
                    self._wake()
        return page

    async def close(self) -> None:
        """Gives the recorder a few seconds to write what is waiting."""
        if not self._task or self._task.done():
            return
        self._closing = True
        self._wake()
        if self._child:
            self._child.send_signal(signal.SIGCONT)
        try:
            await asyncio.wait_for(self._task, _CLOSE_WITHIN)
        except TimeoutError:
            log.error("the recorder did not end in time, so its last records may be lost")
        if self.backlog:
            log.error("the recorder did not take the last records", lost=len(self.backlog))

    def _wake(self) -> None:
        self._work.set()
        self._hurry.set()

    async def _keep_running(self) -> None:
        while True:
            try:
                await self._run_one()
                problem = "it exited"
            except TimeoutError:
                problem = f"it did nothing for {HUNG_AFTER:g} s"
            except (ConnectionError, RuntimeError):  # uvloop's word for a closed transport
                problem = "it exited"
            except OSError as error:
                problem = f"it could not be started: {error.strerror}"
            if self._closing and not self.backlog:
                return
            self.restarts, self._deaths = self.restarts + 1, self._deaths + 1
            if self._throttle.allows(problem):
                log.warning("restarting the recorder; calls are not affected", why=problem, waiting=len(self.backlog))
            if self._deaths >= _SUSPECT_AFTER:  # one of these bodies may be what kills it
                self.backlog.drop_bodies(_BATCH)
            await asyncio.sleep(min(0.05 * 2 ** min(self._deaths, 10), _LONGEST_BACK_OFF))

    async def _run_one(self) -> None:
        """One recorder's life."""
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            with closing(writer):
                self._child = child = self._start_child(theirs)
                theirs.close()
                tasks = [asyncio.create_task(self._listen(reader)), asyncio.create_task(self._feed(writer))]
                try:
                    await next(asyncio.as_completed(tasks))
                finally:
                    self._child = None
                    for task in tasks:
                        task.cancel()
                    writer.transport.abort()
                    child.send_signal(signal.SIGKILL)
                    self._count_unwritten()
                    await asyncio.to_thread(child.wait)

    def _count_unwritten(self) -> None:
        if self._unwritten:
            log.error("the recorder ended with records that it could not write", lost_at_most=self._unwritten)
        self.backlog.records_dropped += self._unwritten
        self._unwritten = 0

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError):
            while True:
                match await read_answer(reader):
                    case Done(faults, unwritten):
                        self._unwritten = unwritten
                        self.faults += faults
                        self._confirmed = True
                        self._progressed.set()
                    case Working():
                        self._progressed.set()
                    case Closed():
                        self._unwritten = 0
                    case PagePiece(number, data) if number in self._pages:
                        self._pages[number].pieces.append(data)
                    case PageEnd(number) as end if number in self._pages:
                        self._pages[number].end = end
                        self._pages[number].ended.set()

    async def _feed(self, writer: asyncio.StreamWriter) -> None:
        for waiting in self._pages.values():
            if not waiting.end:  # the last recorder left it unanswered
                waiting.asked, waiting.pieces = False, []
        told, tick_at = None, 0.0
        while True:
            self._work.clear()
            self._hurry.clear()
            if told is not self._settings:
                writer.write(pickle.dumps(told := self._settings))
            while self._given_up:
                writer.write(pickle.dumps(PageGivenUp(self._given_up.pop())))
            pages = [number for number, page in self._pages.items() if not page.asked]
            tick = self._tick() if pages or monotonic() >= tick_at else None
            await self._deliver(writer, len(self.backlog))
            if tick:
                writer.write(pickle.dumps(tick))
                tick_at = monotonic() + _TICK_EVERY
            for number in pages:
                if page := self._pages.get(number):
                    page.asked = True
                    writer.write(pickle.dumps(PageRequest(number, page.target, page.accept, self._health())))
            if self._closing and not self.backlog:
                writer.write_eof()
                await asyncio.Future()  # `_listen` ends when the recorder does
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_EVERY):
                    await self._work.wait()
                async with asyncio.timeout(_BATCH_EVERY):
                    await self._hurry.wait()

    async def _deliver(self, writer: asyncio.StreamWriter, waiting: int) -> None:
        """Even with nothing waiting it asks for a confirmation, which shows that the recorder is at work."""
        for sent in range(0, waiting or 1, _BATCH):
            size = min(_BATCH, waiting - sent)
            self._confirmed = False
            writer.writelines([*self.backlog.oldest(size), pickle.dumps(Sync())])
            while not self._confirmed:
                self._progressed.clear()
                async with asyncio.timeout(HUNG_AFTER):
                    await self._progressed.wait()
            self.backlog.confirm(size)
            self._deaths = 0
