"""Everything that happens to a request after its reply: in order, in slices, off the hot path."""

import asyncio
from collections import deque
from collections.abc import Callable

import structlog

from proxy.config import Config
from proxy.export.log import Occasional, RecordLog, describe
from proxy.export.metrics import Metrics
from proxy.record import Record
from proxy.relay.exchange import Exchange
from proxy.steps import Steps, in_slices

log = structlog.get_logger()

RECENT = 2000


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
            self._worker = asyncio.create_task(in_slices(self._work()))

    def watch_failed(self, stage: str, exchange: Exchange, error: Exception) -> None:
        self._metrics.watch_errors.inc()
        if self._occasional.allows(stage):
            log.error("measuring failed; the call went on", stage=stage, id=exchange.id, error=describe(error))

    async def close(self) -> None:
        if self._worker:
            await self._worker
        await asyncio.to_thread(self.log.close)

    def _work(self) -> Steps[None]:
        while self._waiting:
            exchange = self._waiting.popleft()
            try:
                yield from self._export(exchange)
            except Exception as error:
                self.watch_failed("export", exchange, error)
            self._release(exchange)
        self._worker = None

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
