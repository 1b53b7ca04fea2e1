"""The life of a request. HTTP, sockets, the probe and replay all go through these phases, in this order:

    with relay.life_of(exchange):                 however it ends, the last line of this runs
        relay.receive(exchange, body, now)        the clock starts
        await relay.repair(exchange)
        await relay.send(exchange, headers, agent)
    (relay.finish)                                its facts are emitted

A response on a socket travels on a connection that is already there, so it skips `send`.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial

import aiohttp

from proxy.config.settings import Config
from proxy.log import MeasuringFaults, Throttle, describe, log
from proxy.model.enums import TimingResult
from proxy.model.facts import Facts, LabelSet, OpenRequest
from proxy.model.shadow import ShadowRecord
from proxy.net.errors import AgentError, Refusal, RelayError, UpstreamError, shutting_down
from proxy.net.headers import Headers
from proxy.net.pool import Pools
from proxy.net.reply import Destination
from proxy.prompt.repair import RepairCache, may_need_repair, repair
from proxy.relay import unmeasured
from proxy.relay.admission import Admission
from proxy.relay.backups import Backups
from proxy.relay.exchange import Exchange
from proxy.relay.lag import LagMeter
from proxy.relay.measure import facts_of, unix_time
from proxy.relay.recent import Recent
from proxy.relay.shadows import Shadows
from proxy.relay.upstream import UpstreamRequest
from proxy.steps import in_slices

_LARGE = 2 * 2**20


class _Accepting:
    """Stands before a destination, to note that the reply has begun."""

    def __init__(self, agent: Destination, exchange: Exchange, accept: Callable[[Exchange], None]) -> None:
        self._agent, self._exchange, self._accept = agent, exchange, accept
        self.write, self.write_chunks = agent.write, agent.write_chunks

    async def begin(self, upstream: aiohttp.ClientResponse) -> None:
        self._exchange.reply_began = True
        if upstream.status < 300:
            self._accept(self._exchange)
        await self._agent.begin(upstream)


class Relay:
    """The phases, and the state that all requests share."""

    def __init__(
        self,
        config: Config,
        emit: Callable[[Facts], None],
        emit_shadow: Callable[[ShadowRecord], None] = lambda record: None,
        *,
        simulated: bool = False,
    ) -> None:
        self.config = config
        self.simulated = simulated
        self.instance: str | None = None
        self.lag = LagMeter()
        self.pools = Pools()
        self.admission = Admission(self.lag.awake_time)
        self.backups = Backups(self.pools, self.lag.awake_time)
        self.repaired: defaultdict[str, RepairCache] = defaultdict(RepairCache)  # by format
        self.unmeasured: unmeasured.Counts = Counter()
        self.timings = dict.fromkeys(TimingResult, 0)
        self.recent_calls, self.recent_timings = Recent(), Recent()
        self.faults = MeasuringFaults()
        self.shadows = Shadows(self.pools, self.admission, self.lag, self.faults, emit_shadow)
        self.label_sets: set[LabelSet] = set()  # those that have metrics of their own
        self.draining = False
        self.listening = True
        self.closed = False
        self.active: dict[str, Callable[[], object]] = {}  # how to end each request in progress, by its id
        self._open: dict[str, tuple[Exchange, tuple[str, str | None]]] = {}  # those being timed, and each one's model
        self._open_to: Counter[tuple[str, str | None]] = Counter()
        self._emit = emit
        self._large_repair = asyncio.Lock()
        self._throttle = Throttle()

    @contextmanager
    def life_of(self, exchange: Exchange) -> Iterator[None]:
        """Afterwards `exchange.error` holds whatever ended it early. Only the agent's leaving is raised."""
        task = asyncio.current_task()
        assert task
        self.active[exchange.id] = partial(_shut_down, exchange, task)
        try:
            yield
        except RelayError as error:
            exchange.end(error)
        except asyncio.CancelledError:
            exchange.end(AgentError())
            if not self.closed:
                raise
            task.uncancel()
        except Exception as error:
            if self._throttle.allows(fault := describe(error)):
                log.error("a fault in firstword ended a request; please report it", id=exchange.id, error=fault)
            exchange.end(Refusal(500, "internal_error", "a fault in the proxy ended this request"))
        finally:
            del self.active[exchange.id]
            self.finish(exchange)

    def receive(self, exchange: Exchange, body: bytes, at: float) -> None:
        exchange.receive(body, at)
        if exchange.format:
            model = (exchange.route.upstream, exchange.model)
            exchange.in_flight = self._open_to[model]
            self._open[exchange.id] = (exchange, model)
            self._open_to[model] += 1
            if exchange.call_id:
                self.recent_calls.add(exchange.call_id)
            self.shadows.choose(exchange)

    async def repair(self, exchange: Exchange) -> None:
        # With nothing to change, the recorder counts an HTTP request's escapes, and the caller does not wait for it.
        if not (exchange.format and may_need_repair(exchange.received)):
            return
        if not (exchange.may_be_repaired or exchange.over_socket):
            return
        try:
            steps = repair(exchange.received, exchange.format.repair_sites, self.repaired[exchange.format.name])
            if len(exchange.received) < _LARGE:
                repaired, exchange.escapes = await in_slices(steps)
            else:
                async with self._large_repair:  # a repair holds several copies of the body
                    repaired, exchange.escapes = await in_slices(steps)
        except Exception as error:
            self.faults.add("repair", exchange.id, error)
        else:
            exchange.forwarded = repaired if exchange.may_be_repaired else exchange.received

    async def send(
        self,
        exchange: Exchange,
        headers: Headers,
        agent: Destination,
        method: str = "POST",
        protocols: list[str] | None = None,
        upload: AsyncIterator[bytes] | None = None,
    ) -> None:
        """Asks the provider, and its backup if need be, and passes the reply to `agent` as it comes."""
        accepting = _Accepting(agent, exchange, self.accept)
        route, wire_format = exchange.route, exchange.format
        once_only = upload or protocols is not None or not (wire_format or unmeasured.may_be_sent_twice(method, route))
        request = UpstreamRequest(
            route,
            route.url(exchange.upstream),
            method,
            headers,
            upload or exchange.forwarded,
            wire_format,
            exchange.model,
            exchange.stream,
            protocols,
            new_connection=bool(once_only),
        )
        primary = exchange.attempt(request, self.pools)
        if backup := exchange.allowed_backup:
            await self.backups.race(exchange, backup, accepting, may_race=not self.admission.overload.is_refusing)
        else:
            await primary.run(accepting)

    def accept(self, exchange: Exchange) -> None:
        """The provider has taken it up, so the model's name is real."""
        if exchange.format and len(self.label_sets) < self.config.limits.label_sets:
            self.label_sets.add(exchange.label_set)

    def finish(self, exchange: Exchange) -> None:
        self.admission.release(exchange)
        if not exchange.format:
            self._count_unmeasured(exchange)
        elif not (exchange.shown and exchange.shown.socket):  # each of its responses has a record
            asyncio.get_running_loop().call_soon(self.report, exchange)  # after the reply's last bytes

    def warn_of_failures(self, exchange: Exchange) -> None:
        """Those that the operator can mend, even if a backup hid them from the agent."""
        for attempt in exchange.attempts:
            if isinstance(attempt.error, UpstreamError) and not attempt.response:
                self.warn(attempt.error, attempt.request.route.upstream)

    def warn(self, error: UpstreamError, upstream: str) -> None:
        if self._throttle.allows(str(error)):
            log.warning(str(error), upstream=upstream, code=error.code)

    def still_open(self) -> list[OpenRequest]:
        """Those whose facts are yet to be emitted."""
        return [OpenRequest(each.call_id, 1000 * unix_time(each.timeline.start)) for each, _ in self._open.values()]

    def observe_load(self, elapsed: float, pass_seconds: float) -> None:
        overload, was_refusing = self.admission.overload, self.admission.overload.is_refusing
        overload.observe(elapsed, pass_seconds, self.admission.in_flight)
        if overload.is_refusing and not was_refusing:
            self.shadows.drop_all()
            log.warning("overloaded: refusing new requests to protect those in progress; add a replica")
        elif was_refusing and not overload.is_refusing:
            log.info("no longer overloaded")

    def end_all(self) -> None:
        self.closed = True
        for trial in self.backups.trials:
            trial.cancel()
        for end in list(self.active.values()):
            end()

    def forget(self, exchange: Exchange) -> None:
        """It is no longer being timed."""
        if exchange.id in self._open:
            _, model = self._open.pop(exchange.id)
            self._open_to[model] -= 1
            if not self._open_to[model]:
                del self._open_to[model]

    def _count_unmeasured(self, exchange: Exchange) -> None:
        upstream, endpoint, status = exchange.route.upstream, unmeasured.endpoint_of(exchange.route), exchange.status
        broken = exchange.reply_began and isinstance(exchange.error, UpstreamError)
        result = "broken" if broken else str(status or "cancelled")
        self.unmeasured[upstream, endpoint, result] += 1
        if (broken or (exchange.reply_began and (status or 0) >= 500)) and self._throttle.allows(
            f"{upstream} {endpoint}"
        ):
            log.warning("a request that is not measured failed", upstream=upstream, endpoint=endpoint, status=result)

    def report(self, exchange: Exchange) -> None:
        self.forget(exchange)
        for attempt in exchange.attempts:
            if attempt.watcher and attempt.watcher.failure:
                self.faults.add("watch", exchange.id, attempt.watcher.failure)
        try:
            labelled = exchange.label_set in self.label_sets
            facts = facts_of(exchange, self.instance, self.lag, labelled=labelled, simulated=self.simulated)
            self._emit(facts)
            if exchange.shadow:
                self.shadows.after(exchange, facts.measurement)
        except Exception as error:
            self.faults.add("record", exchange.id, error)


def _shut_down(exchange: Exchange, task: asyncio.Task[object]) -> None:
    exchange.end(shutting_down())
    task.cancel()
