"""Listening sockets, and what aiohttp's server does not watch on a connection."""

import asyncio
import errno
import resource
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Protocol

from aiohttp import web

from proxy.config.units import Address
from proxy.net.door import Doorkeeper, screen
from proxy.net.errors import Refusal
from proxy.net.headers import MAX_HEADER
from proxy.net.reply import error_response
from proxy.net.tcp import Link
from proxy.problems import Problem

MAY_FILL_BUFFER = 32 * 1024  # bytes in one read
_SPARE_DESCRIPTORS = 32  # kept for saying 503
_BACKLOG, _ACCEPTED_AT_ONCE = 4096, 256  # connections
_REST = 0.1  # seconds, when there is no descriptor to accept with
_REQUEST_TIMEOUT = b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


class Waited(Protocol):
    def __call__(self, link: Link, /, *, filled_buffer: bool) -> float:
        """How long the bytes that have just been read lay on this machine."""


class Connection(asyncio.Protocol):
    """Passes everything to aiohttp's protocol, noting when a request began and when its last bytes came."""

    def __init__(self, inner: asyncio.Protocol, listener: "Listener", already_read: bytes) -> None:
        self._inner = inner
        self._already_read = already_read  # at the door
        self._listener = listener
        self.on_data: Callable[[int], None] | None = None  # is told the size of each read
        self.handling = False
        self.crowded = False
        self.sending_since: float | None = None
        self.arrived_at = 0.0
        self._held_back = 0.0  # for how long a full buffer kept the agent from sending the rest of its request

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert hasattr(transport, "write")
        self.transport: asyncio.Transport = transport  # type: ignore[assignment]
        # The system hands out the lowest free descriptor, so a high one means that few are left.
        self.crowded = transport.get_extra_info("socket").fileno() >= self._listener.last_descriptor
        self.sending_since = perf_counter() if self.crowded else None
        self._listener.connections.add(self)
        self._inner.connection_made(transport)
        if data := self._already_read:
            self._already_read = b""
            self.data_received(data)

    def data_received(self, data: bytes) -> None:
        if not self.on_data:
            self._note_arrival(filled_buffer=len(data) >= MAY_FILL_BUFFER)
        self._inner.data_received(data)
        if self.on_data:
            self.on_data(len(data))

    def _note_arrival(self, *, filled_buffer: bool) -> None:
        now, waited = perf_counter(), self._listener.waited(self.transport, filled_buffer=filled_buffer)
        if not self.handling and self.sending_since is None:
            self.sending_since, self._held_back = now, 0.0
        self.arrived_at = now - max(waited, self._held_back)
        if filled_buffer:
            self._held_back = max(waited, self._held_back)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._listener.connections.discard(self)
        self._inner.connection_lost(exc)


def connection_of(request: web.BaseRequest) -> Connection | None:
    protocol = request.transport.get_protocol() if request.transport else None
    return protocol if isinstance(protocol, Connection) else None


def is_crowded(request: web.BaseRequest) -> bool:
    connection = connection_of(request)
    return bool(connection and connection.crowded)


def arrival_of(request: web.BaseRequest) -> float:
    """When the request was whole on this machine, or would have been. If the relay is behind, that was a while ago."""
    connection = connection_of(request)
    return connection.arrived_at if connection else perf_counter()


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2**20 if hard == resource.RLIM_INFINITY else min(hard, 2**20)
    for limit in (10240, wanted):  # macOS refuses more than the first
        if soft < limit <= wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))


class Listener:
    def __init__(self, respond: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], waited: Waited) -> None:
        self.waited = waited
        self.draining = False  # then each connection closes after its reply
        self._respond = respond
        self._runner: web.ServerRunner | None = None
        self._acceptor: _Acceptor | None = None
        self.connections: set[Connection] = set()
        self.last_descriptor = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS

    async def open(self, address: Address, setting: str, doorkeeper: Doorkeeper | None = None) -> Address:
        """Returns the address, with the port that the system chose if it was 0."""
        protocol = web.Server(
            self._handle,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            max_field_size=MAX_HEADER,
            read_bufsize=64 * 1024,
        )
        self._runner = web.ServerRunner(protocol, shutdown_timeout=1)
        await self._runner.setup()
        self._acceptor = _Acceptor(address, setting, lambda read: Connection(protocol(), self, read), doorkeeper)
        return self._acceptor.address

    def stop_accepting(self) -> None:
        if self._acceptor:
            self._acceptor.close()

    async def close(self) -> None:
        self.stop_accepting()
        if self._runner:
            await self._runner.cleanup()

    def end_unfinished_headers(self, older_than: float) -> None:
        cutoff = perf_counter() - older_than
        for connection in list(self.connections):
            if (connection.sending_since or cutoff) < cutoff and not connection.transport.is_closing():
                connection.transport.write(_REQUEST_TIMEOUT)
                connection.transport.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if connection := connection_of(request):
            connection.handling, connection.sending_since = True, None
        try:
            response = await self._respond(request)
        except Refusal as refusal:
            response = error_response(refusal)
        if connection:  # the rest of a refused body is not the start of another request
            connection.handling = not request.content.is_eof()
        if self.draining:
            response.force_close()
        return response


class _Acceptor:
    """Listening sockets that take every waiting connection at once.

    uvloop accepts one per pass of the event loop. On a busy loop, callers would wait in the kernel's queue for seconds,
    where nothing can see them or turn them away.
    """

    def __init__(
        self, address: Address, setting: str, protocol: Callable[[bytes], asyncio.Protocol], keeper: Doorkeeper | None
    ) -> None:
        """`protocol` is given what has been read from its connection already."""
        self._protocol = protocol
        self._keeper = keeper
        self._sockets: list[socket.socket] = []
        self._opening: set[asyncio.Task[None]] = set()
        try:
            port = self._bind(address)
        except OSError as error:
            self.close()
            raise Problem(f"cannot listen on {address}: {_cause_of(error)}; choose another with {setting}") from None
        self.address = Address(address.host, port)  # with the port that the system chose, if it was 0
        for sock in self._sockets:
            sock.setblocking(False)
            self._listen(sock)

    def close(self) -> None:
        for sock in self._sockets:
            if not sock.getblocking():
                self._accept(sock)  # those that have already connected would be reset
                asyncio.get_running_loop().remove_reader(sock)
            sock.close()
        self._sockets.clear()

    def _bind(self, address: Address) -> int:
        """To each of the host's addresses, on one port, which it returns."""
        port = address.port
        found = socket.getaddrinfo(address.host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, (host, _, *scope) in dict.fromkeys((each[0], each[4]) for each in found):
            try:
                self._sockets.append(socket.create_server((host, port, *scope), family=family, backlog=_BACKLOG))
                port = self._sockets[0].getsockname()[1]
            except OSError as error:  # a name such as localhost may have an address in a family that is turned off
                if len(found) == 1 or error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    raise
        if not self._sockets:
            raise OSError(errno.EADDRNOTAVAIL, "none of its addresses is on this machine")
        return port

    def _listen(self, sock: socket.socket) -> None:
        if sock in self._sockets:
            asyncio.get_running_loop().add_reader(sock, self._accept, sock)

    def _accept(self, sock: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        for _ in range(_ACCEPTED_AT_ONCE):
            try:
                accepted, _ = sock.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:
                loop.remove_reader(sock)
                loop.call_later(_REST, self._listen, sock)
                return
            task = loop.create_task(self._open(accepted))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)

    async def _open(self, accepted: socket.socket) -> None:
        read = await screen(accepted, self._keeper) if self._keeper and self._keeper.is_refusing else b""
        if read is not None:
            with suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(partial(self._protocol, read), accepted)


def _cause_of(error: OSError) -> str:
    if error.errno == errno.EADDRINUSE:
        return "the port is in use"
    return (error.strerror or "").partition(" (")[0].lower()
