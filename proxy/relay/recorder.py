"""Everything that happens to a request after its reply: in order, in slices, off the hot path."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import structlog

from proxy.config import Config
from proxy.export.log import Occasional, RecordLog, describe
from proxy.export.metrics import Metrics
from proxy.record import Record
from proxy.relay.exchange import Exchange
from proxy.steps import Steps, in_slices

log = structlog.get_logger()

RECENT = 2000
_BATCH_EVERY = 0.1  # seconds; a record made among others takes far less CPU
_LARGE_BODY = 256 * 1024  # worth freeing at once


class Recorder:
    def __init__(
        self, config: Config, metrics: Metrics, release: Callable[[Exchange], None], *, simulated: bool
    ) -> None:
        self.recent: deque[Record] = deque(maxlen=RECENT)
        self.log = RecordLog(config.records, metrics.records_dropped.labels("log").inc)
        self._metrics = metrics
        self._release = release
        self._simulated = simulated
        self._waiting: deque[Exchange] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._hurry = asyncio.Event()
        self._occasional = Occasional()

    def start(self) -> None:
        self.log.start()

    def accepted(self, exchange: Exchange) -> None:
        """The provider said 2xx, so the model's name is real."""
        if exchange.api:
            self._metrics.admit(exchange.route.upstream, exchange.model, exchange.agent)

    def submit(self, exchange: Exchange) -> None:
        self._waiting.append(exchange)
        if self._worker is None:
            self._worker = asyncio.create_task(self._work_soon())
        if exchange.held_bytes > _LARGE_BODY:
            self._hurry.set()

    async def settle(self) -> None:
        """Returns when every request that has ended is in the metrics."""
        if self._worker:
            self._hurry.set()
            await asyncio.shield(self._worker)

    def watch_failed(self, stage: str, exchange: Exchange, error: Exception) -> None:
        self._metrics.watch_errors.inc()
        if self._occasional.allows(stage):
            log.error("measuring failed; the call went on", stage=stage, id=exchange.id, error=describe(error))

    async def close(self) -> None:
        while self._worker:
            await self.settle()
        await asyncio.to_thread(self.log.close)

    async def _work_soon(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_BATCH_EVERY):
                await self._hurry.wait()
        self._hurry.clear()
        await in_slices(self._work(len(self._waiting)))
        self._worker = asyncio.create_task(self._work_soon()) if self._waiting else None

    def _work(self, count: int) -> Steps[None]:
        for _ in range(count):
            exchange = self._waiting.popleft()
            try:
                yield from self._export(exchange)
            except Exception as error:
                self.watch_failed("export", exchange, error)
            self._release(exchange)

    def _export(self, exchange: Exchange) -> Steps[None]:
        record = exchange.record()
        record.simulated = self._simulated
        for attempt in exchange.attempts:
            if attempt.watcher and attempt.watcher.failure:
                self.watch_failed("watch", exchange, attempt.watcher.failure)
            if attempt.refusal and not attempt.response and self._occasional.allows(str(attempt.refusal)):
                log.warning(str(attempt.refusal), upstream=attempt.trip.upstream)
        yield
        self.recent.append(record)
        self.log.write(record)
        self._metrics.observe(record)
        yield
