"""One WebSocket, from the agent's handshake to its close. Messages, pings and close frames all pass as they are."""

import asyncio
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

from aiohttp import ClientResponse, WSCloseCode, web

from proxy.formats import format_at
from proxy.model.text import clean
from proxy.net.errors import AgentError, Refusal, RelayError, UpstreamError, shutting_down
from proxy.net.failures import NETWORK_ERRORS, broke_off
from proxy.net.headers import without_handshake
from proxy.net.reply import REQUEST_ID, ReplyWriter, close_after_flush
from proxy.net.sockets import (
    AgentSocket,
    ProviderSocket,
    agent_socket,
    offered_protocols,
    say_closing,
    watch_reads,
)
from proxy.net.tcp import abort, close_if_peer_vanishes
from proxy.relay.exchange import Exchange
from proxy.relay.forward import authorise, conclude
from proxy.relay.headers import KEY_PROTOCOL, keys_in_protocols
from proxy.relay.legs import Leg
from proxy.relay.life import Relay
from proxy.relay.routes import Route
from proxy.relay.socket_responses import SocketResponses

_CLOSE_WITHIN = 5.0  # seconds for the other side to answer a close frame
_CHECK_EVERY = 0.25
_COPIES = 2  # a message that waits for its receiver is in memory both as it came and as a frame to send
_CLOSE_CODES: dict[str | None, WSCloseCode] = {
    "shutting_down": WSCloseCode.GOING_AWAY,
    "buffers_full": WSCloseCode.TRY_AGAIN_LATER,
}


async def relay_socket(relay: Relay, request: web.BaseRequest, route: Route) -> web.StreamResponse:
    """The handshake is a request like any other. If it succeeds it has no record, since each response has its own."""
    model = clean(request.query.get("model") or request.query.get("deployment"))
    wire_format = format_at(route.path, socket=True)
    handshake = Exchange(relay.config, route, wire_format, request.headers, model=model, over_socket=True)
    reply, agent = ReplyWriter(request, handshake.id, lambda: True), None
    with relay.life_of(handshake):
        protocols = offered_protocols(request)
        keys = keys_in_protocols(request.headers)
        outgoing = without_handshake(authorise(handshake, keys))
        if handshake.config.client_keys:
            protocols = [name for name in protocols if not name.startswith(KEY_PROTOCOL)]
        if not web.WebSocketResponse(protocols=protocols).can_prepare(request).ok:
            raise Refusal(400, "bad_handshake", "this is not a valid WebSocket handshake")
        handshake.stream = True
        with relay.admission.place_for(request, handshake):
            await relay.send(handshake, outgoing, reply, "GET", protocols)
            attempt = handshake.attempts[0]
            if attempt.socket and attempt.response:
                try:
                    agent = agent_socket(attempt.socket, attempt.response, handshake.config.limits.request_bytes)
                    agent.headers[REQUEST_ID] = handshake.id
                    await _Conversation(relay, request, handshake, agent, attempt.socket).hold(attempt.response)
                finally:
                    attempt.response.close()  # the socket's own close() would send a frame that the agent never did
    return conclude(relay, handshake, reply) if agent is None else agent


class _Conversation:
    def __init__(
        self, relay: Relay, request: web.BaseRequest, handshake: Exchange, agent: AgentSocket, provider: ProviderSocket
    ) -> None:
        self._relay, self._request, self._handshake = relay, request, handshake
        self._agent, self._provider = agent, provider
        self._responses = SocketResponses(relay, handshake)
        self._up = Leg(agent, provider, self._responses, relay.lag, self._count_memory)
        self._down = Leg(provider, agent, self._responses, relay.lag, self._count_memory)
        self._must_end: asyncio.Future[RelayError] = asyncio.get_running_loop().create_future()

    async def hold(self, answer: ClientResponse) -> None:
        request, to_provider = self._request, answer.connection.transport if answer.connection else None
        self._relay.active[self._handshake.id] = lambda: self._end(shutting_down())
        for transport in (request.transport, to_provider):
            close_if_peer_vanishes(transport, self._handshake.config.timeouts.dead_peer)
        try:
            await self._agent.prepare(request)
        except NETWORK_ERRORS:
            raise AgentError from None
        watch_reads(
            request, answer, partial(self._up.arrived, request.transport), partial(self._down.arrived, to_provider)
        )
        legs = [asyncio.create_task(leg.run()) for leg in (self._up, self._down)]
        watchdog = asyncio.create_task(self._watch())
        try:
            endings: list[asyncio.Future[Any]] = [*legs, self._must_end]
            await asyncio.wait(endings, return_when="FIRST_COMPLETED")
            if self._must_end.done():
                await self._close_both(self._must_end.result(), legs)
            elif all(leg.result() for leg in legs if leg.done()):
                await asyncio.wait(legs, timeout=_CLOSE_WITHIN)
        finally:
            self._responses.end(AgentError())
            for task in (*legs, watchdog):
                task.cancel()
            watch_reads(request, answer, None, None)
            del self._up, self._down  # they lead back here
            if to_provider and to_provider.get_write_buffer_size():
                abort(to_provider)
            if request.transport:
                close_after_flush(request.transport)

    def _end(self, error: RelayError) -> None:
        if not self._must_end.done():
            self._must_end.set_result(error)

    def _count_memory(self) -> None:
        try:
            self._relay.admission.hold(self._handshake, _COPIES * (self._up.held_bytes + self._down.held_bytes))
        except Refusal as refusal:
            self._end(refusal)
            if self._request.transport:
                self._request.transport.pause_reading()

    async def _watch(self) -> None:
        relay, responses, within = self._relay, self._responses, self._handshake.config.timeouts.dead_peer
        while True:
            checked = perf_counter()
            await asyncio.sleep(_CHECK_EVERY)
            self._count_memory()
            if not relay.listening and responses.can_reconnect:  # to another replica
                self._end(shutting_down())
            elif perf_counter() - checked > 2 * _CHECK_EVERY:  # the relay was paused, and has some reading to do first
                continue
            elif not self._down.waits_for_sink and (error := responses.overdue(perf_counter())):
                self._end(error)
            # A ping cannot be sent past a message that is stuck, and the kernel times that out by itself.
            elif not self._up.waits_for_sink and await self._down.is_dead(within):
                self._end(broke_off("dead_peer"))
            # Some clients answer pings only while they wait for a response. Between responses, the kernel looks out.
            elif not responses.agent_must_listen or self._down.waits_for_sink:
                self._up.excuse()
            elif await self._up.is_dead(within):
                self._end(AgentError("dead_peer"))

    async def _close_both(self, error: RelayError, legs: list[asyncio.Task[bool]]) -> None:
        self._responses.end(error)
        code = _CLOSE_CODES.get(error.code, WSCloseCode.INTERNAL_ERROR)
        reason = "" if code is WSCloseCode.GOING_AWAY else f"firstword: {error.code}"
        if isinstance(error, UpstreamError):
            self._relay.warn(error, self._handshake.route.upstream)
        with suppress(TimeoutError):
            async with asyncio.timeout(_CHECK_EVERY):
                await asyncio.gather(*(say_closing(side, code, reason) for side in (self._agent, self._provider)))
                if code is not WSCloseCode.TRY_AGAIN_LATER:  # its answer is behind a message that there is no room for
                    await asyncio.wait(legs)
