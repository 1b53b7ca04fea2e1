"""A running proxy: its listeners, its own paths, its housekeeping, reloading and draining."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from time import perf_counter, time
from typing import Self

import msgspec
from aiohttp import web

from proxy.app.access import busy_page, target_of, turn_away
from proxy.app.child import start_process
from proxy.app.link import Child, RecorderLink
from proxy.app.memory import return_free_memory
from proxy.app.messages import METRICS_PATH, Configure, PageEnd, Tick
from proxy.config.settings import Config
from proxy.config.units import Address
from proxy.log import log
from proxy.model.health import Health
from proxy.model.text import clean
from proxy.net.errors import Refusal
from proxy.net.listener import Listener
from proxy.net.sockets import wants_socket
from proxy.problems import Problem
from proxy.relay.early_refusals import EarlyRefusals
from proxy.relay.forward import forward
from proxy.relay.life import Relay
from proxy.relay.routes import TIMINGS_PATH, resolve
from proxy.relay.timings import take_timing
from proxy.relay.warm import keep_warm
from proxy.relay.websocket import relay_socket
from proxy.sinks.capture import prepare_folder
from proxy.sinks.health_metrics import TEXT_FORMAT, relay_scrape
from proxy.sinks.lines import check_writable

PAGE_WITHIN = 9.0  # seconds
_SHARE_OF_SCRAPE = 0.8  # of a scraper's timeout, for the recorder. The rest is for the relay's own answer
_TICK = 0.1
_CHORES_EVERY, _ROUNDS_PER_TRIM, _ROUNDS_PER_GENERATION = 0.5, 20, 240
_NEEDS_RESTART = ("listen", "admin_listen", "buckets", "capture", "otlp", "history")


class Server:
    """Serves inside `async with`. Leaving it drains."""

    address: Address
    admin_address: Address

    def __init__(
        self,
        config: Config,
        *,
        simulated: bool = False,
        start_recorder: Callable[[socket.socket], Child] = start_process,
    ) -> None:
        self.recorder = RecorderLink(start_recorder, self._health, lambda: Tick(time() * 1000, self.relay.still_open()))
        self.relay = Relay(config, self.recorder.emit, self.recorder.emit, simulated=simulated)
        self.hurry = asyncio.Event()  # set it to cut draining short
        self._agents = Listener(
            partial(self._respond, relays=True, has_pages=not config.admin_address), self.relay.lag.waited
        )
        self._operators = Listener(partial(self._respond, relays=False, has_pages=True), self.relay.lag.waited)
        self._early_refusals = EarlyRefusals(self.relay)
        self._chores: dict[str, asyncio.Task[None]] = {}
        self._reloads = {"ok": 0, "failed": 0}

    async def __aenter__(self) -> Self:
        config = self.relay.config
        if config.records:
            check_writable(config.records)
        if config.capture:
            prepare_folder(config.capture.dir)
        try:
            self.address = self.admin_address = await self._agents.open(config.listen, "--listen", self._early_refusals)
            if config.admin_address:
                self.admin_address = await self._operators.open(config.admin_address, "admin_listen")
        except BaseException:
            await self._close()
            raise
        self.relay.instance = clean(f"{socket.gethostname()}:{self.address.port}")
        self._chores["lag"] = asyncio.create_task(self.relay.lag.run(self.relay.observe_load))
        self._chores["house"] = asyncio.create_task(self._keep_house())
        self._apply(config)
        return self

    async def __aexit__(self, *exception: object) -> None:
        relay, timeouts = self.relay, self.relay.config.timeouts
        relay.draining = self._agents.draining = self._operators.draining = True
        await self._wait(timeouts.drain_delay, only_while_busy=False)
        self._agents.stop_accepting()
        relay.listening = False
        if self._agents.connections:  # a request may be on its way down one of them
            await self._wait(_TICK, only_while_busy=False)
        await self._wait(timeouts.drain, only_while_busy=True)
        relay.end_all()
        await self._close()

    def reload(self, load: Callable[[], Config]) -> None:
        """Requests in progress keep the settings that they began with."""
        old = self.relay.config
        try:
            config = load()
            if config.records:
                check_writable(config.records)
        except Problem as error:
            self._apply(old)  # a rotated record file is reopened even so
            self._reloads["failed"] += 1
            log.error("config not reloaded; the old one stays", problem=str(error))
            return
        if config.admin_address != old.admin_address and config.admin_listen == old.admin_listen:
            log.warning("client_keys moves the admin address only at a restart")
        for key in _NEEDS_RESTART:
            if getattr(config, key) != getattr(old, key):
                log.warning("a changed setting needs a restart", setting=key)
        self._apply(msgspec.structs.replace(config, **{key: getattr(old, key) for key in _NEEDS_RESTART}))
        self._reloads["ok"] += 1
        log.info("config reloaded")
        if (config.shadow_notices(), config.warnings()) != (old.shadow_notices(), old.warnings()):
            for notice in config.shadow_notices():
                log.info(f"the shadow {notice}")
            for warning in config.warnings():
                log.warning(warning)

    def _apply(self, config: Config) -> None:
        self.relay.backups.forget_changed(self.relay.config, config)
        self.relay.config = config
        self.recorder.configure(Configure(config, f"{self.address.url}/v1", os.getpid()))
        for name in config.upstreams:
            if (key := f"warm {name}") not in self._chores or self._chores[key].done():
                self._chores[key] = asyncio.create_task(keep_warm(self.relay, name))

    async def _respond(self, request: web.BaseRequest, *, relays: bool, has_pages: bool) -> web.StreamResponse:
        path = request.raw_path.partition("?")[0]
        if path == "/healthz":
            return web.Response(text="ok\n")
        if path == "/readyz":
            return web.Response(status=503, text="draining\n") if self.relay.draining else web.Response(text="ready\n")
        if has_pages and path == METRICS_PATH:
            return await self._scrape(request)
        if has_pages and (path == "/" or path.startswith("/ui/")):
            config = self.relay.config
            refusal = turn_away(request, self.admin_address, config.allowed_hosts, config.page_password)
            return await self._page(request) if refusal is None else refusal
        if not relays:
            served = "/healthz, /readyz, /metrics, and the page at / and /ui/"
            raise Refusal(404, "unknown_route", f"this is the admin address; it serves {served}")
        route = resolve(self.relay.config, request.raw_path, f"http://{request.headers.get('host', 'HOST')}")
        if route.path.rstrip("/").endswith(TIMINGS_PATH):
            return await take_timing(self.relay, request, route, self.recorder.emit)
        return await (relay_socket if wants_socket(request) else forward)(self.relay, request, route)

    async def _scrape(self, request: web.BaseRequest) -> web.StreamResponse:
        """It never fails, because a failed scrape says that the relay is down."""
        within = PAGE_WITHIN
        with suppress(KeyError, ValueError):
            within = min(within, _SHARE_OF_SCRAPE * float(request.headers["x-prometheus-scrape-timeout-seconds"]))
        self._early_refusals.record()  # it shows every request that has ended
        page = await self.recorder.page(METRICS_PATH, request.headers.get("accept", ""), within)
        if page.end and page.end.status == 200:
            return await _pass_on(request, page.end, page.pieces)
        return web.Response(body=relay_scrape(self._health(), self.relay.config), headers={"Content-Type": TEXT_FORMAT})

    async def _page(self, request: web.BaseRequest) -> web.StreamResponse:
        self._early_refusals.record()  # it shows every request that has ended
        page = await self.recorder.page(target_of(request), request.headers.get("accept", ""), PAGE_WITHIN)
        if not page.end:
            return busy_page()
        return await _pass_on(request, page.end, page.pieces)

    def _health(self) -> Health:
        relay, backlog = self.relay, self.recorder.backlog
        return Health(
            label_sets=list(relay.label_sets),
            in_flight=relay.admission.in_flight,
            buffered_bytes=relay.admission.buffered_bytes,
            tasks=len(asyncio.all_tasks()),
            connections={
                "agent": len(self._agents.connections),
                "upstream": relay.pools.open + relay.shadows.pools.open,
            },
            lag_counts=relay.lag.counts,
            lag_seconds=relay.lag.seconds,
            reloads=self._reloads,
            watch_errors=relay.faults.count + self.recorder.faults,
            overloaded=relay.admission.overload.is_refusing,
            outages={key: (each.primary.is_down, each.backup.is_down) for key, each in relay.backups.standings.items()},
            unmeasured=relay.unmeasured,
            timings=relay.timings,
            backlog_bytes=backlog.size,
            records_dropped=backlog.records_dropped,
            bodies_dropped=backlog.bodies_dropped,
            recorder_restarts=self.recorder.restarts,
        )

    async def _keep_house(self) -> None:
        for round_number in count(1):
            await asyncio.sleep(_CHORES_EVERY)
            if not round_number % _ROUNDS_PER_GENERATION:  # callers' words do not linger in memory
                for cache in self.relay.repaired.values():
                    cache.age()
            if not round_number % _ROUNDS_PER_TRIM:
                return_free_memory()
            for listener in (self._agents, self._operators):
                listener.end_unfinished_headers(self.relay.config.timeouts.request)

    async def _wait(self, seconds: float, *, only_while_busy: bool) -> None:
        deadline = perf_counter() + seconds
        while perf_counter() < deadline and not self.hurry.is_set() and (self.relay.active or not only_while_busy):
            await asyncio.sleep(0.01)

    async def _close(self) -> None:
        for chore in self._chores.values():
            chore.cancel()
        await asyncio.gather(*self._chores.values(), return_exceptions=True)
        await self._agents.close()
        await self._operators.close()
        self._early_refusals.record()
        await self.relay.shadows.close()
        await self.relay.pools.close()
        await self.recorder.close()


async def _pass_on(request: web.BaseRequest, end: PageEnd, pieces: list[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(status=end.status, headers=end.headers)
    response.content_length = sum(map(len, pieces))
    await response.prepare(request)
    for piece in pieces if request.method != "HEAD" else ():
        await response.write(piece)
        await asyncio.sleep(0)
    return response
