"""The responses of one WebSocket, each an exchange of its own. A fault in measuring them never harms the call."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

from proxy.model.text import clean
from proxy.net.errors import Refusal, RelayError, UpstreamError
from proxy.prompt.repair import EscapeCounts, may_need_repair
from proxy.relay.deadlines import next_deadline
from proxy.relay.exchange import Exchange
from proxy.relay.life import Relay
from proxy.watch.timeline import Timeline


class SocketResponses:
    def __init__(self, relay: Relay, handshake: Exchange) -> None:
        self._relay = relay
        self._handshake = handshake
        reader = handshake.format and handshake.format.socket_reader
        self._reader = reader(self) if reader else None
        self._open: dict[int, Exchange] = {}  # by the id() of each one's timeline
        self._escapes = EscapeCounts()  # since the last response began
        self._latest = (0.0, 0.0)  # when the latest message was read, and for how long it had lain unread

    @property
    def can_reconnect(self) -> bool:
        return bool(self._reader and self._reader.can_reconnect)

    @property
    def agent_must_listen(self) -> bool:
        return bool(self._reader and not self._reader.can_reconnect)

    def overdue(self, now: float) -> UpstreamError | None:
        """The timeouts of HTTP, for each response that is open."""
        timeouts, origin = self._handshake.config.timeouts, self._handshake.upstream.authority
        for timeline in self._reader.timelines if self._reader else ():
            deadline = next_deadline(timeline, timeouts, began=timeline.start, heard=timeline.last_event, stream=True)
            if deadline.due < now and timeline.ending is None:
                return deadline.error(origin)
        return None

    async def from_agent(self, data: bytes, now: float, lay_unread: float) -> bytes:
        """Returns what to send on."""
        if self._reader and may_need_repair(data):
            message = self._new_exchange()
            message.receive(data, now)
            await self._relay.repair(message)
            self._escapes.add(message.escapes)
            data = message.forwarded
        if self._reader:
            self._latest = (now, lay_unread)
            self._safely(partial(self._reader.from_agent, data, now))
        return data

    def from_provider(self, data: bytes, now: float, lay_unread: float, blocked: float) -> None:
        if reader := self._reader:
            self._latest = (now, lay_unread)
            self._safely(partial(reader.from_provider, data, now))
            for timeline in reader.timelines if blocked else ():
                timeline.discount(blocked)

    def end(self, error: RelayError) -> None:
        """Only the first ending counts."""
        if reader := self._reader:
            self._reader = None
            self._safely(partial(reader.close, error.ending, perf_counter(), error.code))

    # What the reader calls.

    def open(self, start: float, request: bytes, added: tuple[str, ...] | None = None) -> Timeline:
        exchange = self._new_exchange()
        exchange.added = added
        exchange.lay_unread = self._latest[1] if start == self._latest[0] else 0.0
        self._relay.receive(exchange, request, start - exchange.lay_unread)
        exchange.escapes, self._escapes = self._escapes, EscapeCounts()
        try:
            self._relay.admission.hold(exchange, len(request))
        except Refusal:  # with no room to keep it, it goes unaudited
            exchange.received = exchange.forwarded = b""
        exchange.timeline.head_arrived(None, 101, self._handshake.timeline.provider_request_id)
        self._open[id(exchange.timeline)] = exchange
        return exchange.timeline

    def accept(self, timeline: Timeline) -> None:
        exchange = self._open[id(timeline)]
        exchange.model = exchange.model or clean(timeline.served_model)
        self._relay.accept(exchange)

    def close(self, timeline: Timeline) -> None:
        self._relay.finish(self._open.pop(id(timeline)))

    def discard(self, timeline: Timeline) -> None:
        exchange = self._open.pop(id(timeline))
        self._escapes.add(exchange.escapes)
        self._relay.forget(exchange)

    def _new_exchange(self) -> Exchange:
        first = self._handshake
        return Exchange(
            first.config,
            first.route,
            first.format,
            first.headers,
            model=first.model,
            stream=True,
            connection=first.id,
            over_socket=True,
        )

    def _safely(self, read: Callable[[], None]) -> None:
        try:
            read()
        except Exception as error:
            self._relay.faults.add("watch", self._handshake.id, error)
