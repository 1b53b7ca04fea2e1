"""Asking a second model what a real request asks, where nobody hears the reply.

The real request comes first in everything. Its shadow starts only once it has been sent, has connections of its own,
and is not sent at all when the proxy is busy or the provider's rate limit is near. Nothing that happens to either one
reaches the other, so a barge-in leaves the shadow running.
"""

import asyncio
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

import aiohttp
from msgspec.structs import asdict, replace

from proxy.config.settings import Config, Shadow
from proxy.log import MeasuringFaults, Throttle, log
from proxy.model.enums import ShadowResult
from proxy.model.record import Measurement
from proxy.model.sampling import is_sampled
from proxy.model.shadow import EVENT, GIVE_UP_AFTER, ShadowRecord
from proxy.net.errors import AgentError, UpstreamError
from proxy.net.pool import Pools
from proxy.relay.admission import Admission
from proxy.relay.backups import warn_of_hazards, warn_of_status
from proxy.relay.exchange import Exchange
from proxy.relay.lag import LagMeter
from proxy.relay.measure import measurement_of
from proxy.relay.upstream import UpstreamRequest, copy_for
from proxy.watch.timeline import Ending

MAX_RUNNING = 64
MAX_REQUEST = 2**20  # bytes; rewriting a larger one would hold up other calls
MAX_REPLY = 2 * 2**20
MAX_SECONDS = 120.0  # for a reply that keeps coming
PAUSE_AFTER_429 = 60.0
_HEAD_START = 0.001  # seconds for the real request, once it has its connection
_OF_THE_REAL_REQUEST = ("agent", "call_id", "release", "language", "spoken", "budget_ms", "turn_budget_ms", "shadow")


class _Nobody:
    """Where a shadow's reply goes."""

    def __init__(self) -> None:
        self._size = 0

    async def begin(self, upstream: aiohttp.ClientResponse) -> None:
        pass

    async def write(self, data: bytes) -> None:
        if not self.write_chunks(data):
            raise _never_ends()

    def write_chunks(self, chunks: bytes) -> bool:
        self._size += len(chunks)
        return self._size <= MAX_REPLY


def _never_ends() -> UpstreamError:
    return UpstreamError(504, "shadow_too_long", "a shadow's reply did not end", Ending.BROKEN)


class Shadows:
    def __init__(
        self,
        real_pools: Pools,
        admission: Admission,
        lag: LagMeter,
        faults: MeasuringFaults,
        emit: Callable[[ShadowRecord], None],
    ) -> None:
        self.pools = Pools()  # so that a shadow never takes the warm connection that a caller needs
        self._real_pools = real_pools
        self._admission = admission
        self._lag = lag
        self._faults = faults
        self._emit = emit
        self._running: set[asyncio.Task[None]] = set()
        self._waiting: dict[str, Callable[[], None]] = {}  # by the real request's id: writes its shadow's record
        self._throttle = Throttle()

    def choose(self, exchange: Exchange) -> None:
        """Marks a request whose call is in its shadow's share."""
        shadow = exchange.upstream.shadow
        if not shadow or shadow.for_model not in (None, exchange.model):
            return
        if is_sampled(f"{shadow.name}\0{exchange.call_id or exchange.id}", shadow.share):
            # Only the two replies need to agree, so the key is never kept, and nobody can guess arguments from a hash.
            exchange.shadow_with(shadow, key=secrets.token_bytes(32))
            # It is still that if the proxy refuses the real request.
            exchange.shadow_result = _why_skipped(exchange, shadow) or ShadowResult.BUSY

    @contextmanager
    def beside(self, real: Exchange) -> Iterator[None]:
        """Around the sending of the real request."""
        if real.shadow_result is not ShadowResult.BUSY:
            yield
            return
        loop, is_due = asyncio.get_running_loop(), True

        def start() -> None:
            nonlocal is_due
            if is_due:
                is_due = False
                self._start(real)

        real.on_connected = lambda: loop.call_later(_HEAD_START, start)
        try:
            yield
        finally:
            real.on_connected = None
            loop.call_soon(start)  # a real request that could not connect is compared too

    def after(self, real: Exchange, measurement: Measurement) -> None:
        """The real request's facts have been emitted. Its shadow's always follow them."""
        real.measurement = measurement
        if write := self._waiting.pop(real.id, None):
            write()

    def drop_all(self) -> None:
        for task in self._running:
            task.cancel()

    async def close(self) -> None:
        self.drop_all()
        await asyncio.gather(*self._running, return_exceptions=True)
        await self.pools.close()

    def _start(self, real: Exchange) -> None:
        try:
            real.shadow_result = self._try_to_start(real)
        except Exception as error:
            self._faults.add("shadow", real.id, error)

    def _try_to_start(self, real: Exchange) -> ShadowResult:
        assert real.shadow and real.format
        if not real.attempts or self._is_busy(real.config):
            return ShadowResult.BUSY
        if len(self._running) >= MAX_RUNNING:
            return ShadowResult.TOO_MANY
        if self._is_paused(real.config, real.shadow, real.route.upstream):
            return ShadowResult.RATE_LIMITED
        if real.format.has_provider_tools(real.forwarded):
            return ShadowResult.PROVIDER_TOOLS
        if not (request := copy_for(real.shadow, real.attempts[0].request, real.config)):
            return ShadowResult.CANNOT_COPY
        shadow = _exchange_for(request, real)
        shadow.attempt(request, self.pools)
        self._running.add(task := asyncio.create_task(_run(shadow)))
        task.add_done_callback(lambda task: self._ended(task, shadow, real))
        return ShadowResult.SENT

    def _is_busy(self, config: Config) -> bool:
        admission, limits = self._admission, config.limits
        is_half_full = (
            2 * admission.in_flight > limits.in_flight or 2 * admission.buffered_bytes > limits.buffered_bytes
        )
        return is_half_full or admission.overload.is_strained

    def _is_paused(self, config: Config, shadow: Shadow, own: str) -> bool:
        upstream = shadow.upstream or own
        url = config.upstreams[upstream].base_url
        latest = max(pools.of(url).rate_limited_at for pools in (self.pools, self._real_pools))
        is_paused = perf_counter() - latest < PAUSE_AFTER_429
        if is_paused and self._throttle.allows(shadow.name):
            log.warning("a shadow pauses for a minute, since its upstream answered 429", shadow=shadow.name)
        return is_paused

    def _ended(self, task: asyncio.Task[None], shadow: Exchange, real: Exchange) -> None:
        self._running.discard(task)
        shadow.end(AgentError())  # if it was dropped before it began
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._faults.add("shadow", shadow.id, error)
        elif real.measurement:
            self._write(shadow, real)
        else:
            self._waiting[real.id] = lambda: self._write(shadow, real)

    def _write(self, shadow: Exchange, real: Exchange) -> None:
        assert real.shadow and real.measurement
        try:
            fields = asdict(measurement_of(shadow, real.measurement.instance, self._lag, real.measurement.simulated))
            fields |= {name: getattr(real.measurement, name) for name in _OF_THE_REAL_REQUEST}
            fields |= {"event": EVENT, "attempts": (), "trace_id": None, "parent_span_id": None, "trace_sampled": None}
            self._emit(ShadowRecord(**fields, shadow_of=real.id))
            self._warn(shadow, real.shadow, real.route.upstream)
        except Exception as error:
            self._faults.add("shadow", shadow.id, error)

    def _warn(self, shadow: Exchange, settings: Shadow, upstream: str) -> None:
        attempt = shadow.attempts[0]
        if isinstance(attempt.error, UpstreamError) and self._throttle.allows(str(attempt.error)):
            log.warning(f"a shadow failed, which no caller notices: {attempt.error}", shadow=settings.name)
        if (attempt.timeline.status or 0) >= 300:
            warn_of_status(self._throttle, "shadow", upstream, shadow, attempt)
            warn_of_hazards(self._throttle, "shadow", upstream, attempt.request, settings.set, shadow.config)


def _why_skipped(real: Exchange, shadow: Shadow) -> ShadowResult | None:
    if real.over_socket:
        return ShadowResult.SOCKET
    if not real.stream:
        return ShadowResult.NOT_STREAMED
    if len(real.forwarded) > MAX_REQUEST:
        return ShadowResult.TOO_LARGE
    return None if real.may_also_go_to(shadow.upstream) else ShadowResult.CANNOT_COPY


def _exchange_for(request: UpstreamRequest, real: Exchange) -> Exchange:
    timeouts = real.config.timeouts
    limits = {name: min(getattr(timeouts, name) or GIVE_UP_AFTER, GIVE_UP_AFTER) for name in ("first_answer", "stall")}
    config = replace(real.config, timeouts=replace(timeouts, **limits), capture=None)
    shadow = Exchange(config, request.route, real.format, real.headers, model=request.model, stream=True)
    shadow.summary, shadow.request_bytes = real.summary, real.request_bytes
    assert real.shadow
    shadow.shadow_with(real.shadow, key=real.tool_key)
    return shadow


async def _run(shadow: Exchange) -> None:
    attempt = shadow.attempts[0]
    task = asyncio.current_task()
    assert task

    def give_up() -> None:
        attempt.end(_never_ends())
        task.cancel()

    timer = asyncio.get_running_loop().call_later(MAX_SECONDS, give_up)
    try:
        await attempt.run(_Nobody())
    finally:
        timer.cancel()
