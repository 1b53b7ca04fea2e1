"""Connections to one upstream, with aiohttp's defaults turned into a proxy's."""

import asyncio
import socket
import urllib.request
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from aiohttp.helpers import TimerNoop
from aiohttp.http_writer import StreamWriter, _serialize_headers
from multidict import CIMultiDictProxy
from yarl import URL

from proxy.net.failures import NETWORK_ERRORS, explain
from proxy.net.headers import MAX_HEADER, Headers
from proxy.net.shortcut import ShortcutProtocol
from proxy.net.sockets import ProviderSocket
from proxy.net.tcp import probe_when_idle

KEEP_IDLE = 180  # seconds; cloud NATs silently forget a connection after four to six minutes
_FIND_DEAD_WITHIN = 40
_ENOUGH_IDLE = 16
_READ_BUFFER = 32 * 1024
_BODILESS = ("GET", "HEAD", "OPTIONS", "TRACE")


@dataclass(slots=True)
class ConnectionRequest:
    """What one request needs of a connection, and what it got."""

    within: float  # seconds
    must_be_new: bool = False
    on_connected: Callable[[], object] | None = None
    reused: bool | None = None
    seconds: float | None = None
    transport: asyncio.Transport | None = None


_wanted: ContextVar[ConnectionRequest] = ContextVar("wanted")  # aiohttp has no other way to tell the connector


class _Declined(Exception):
    """The provider answered a handshake with something other than 101."""


class _Connector(aiohttp.TCPConnector):
    """Knows its idle connections, and so can tell a reused one, or pass them all over for a new one."""

    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=KEEP_IDLE, ttl_dns_cache=30, socket_factory=_new_socket)
        self._factory = partial(ShortcutProtocol, loop=asyncio.get_running_loop())  # type: ignore[assignment]
        self.idle: set[asyncio.Transport] = set()
        self.busy = 0

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> Connection:
        wanted, began = _wanted.get(), perf_counter()
        passed_over: list[Connection] = []
        if wanted.must_be_new:
            # Taking an idle connection never suspends, so these are back before anyone else can miss them.
            asyncio.get_running_loop().call_soon(_release, passed_over)
        wanted.reused = False
        while True:
            connection = await super().connect(req, traces, _connect_timeout(wanted.within))
            reused = self._lend(connection)
            if not (reused and wanted.must_be_new):
                wanted.reused, wanted.seconds = reused, None if reused else perf_counter() - began
                wanted.transport = connection.transport
                if wanted.on_connected:
                    wanted.on_connected()
                return connection
            passed_over.append(connection)

    def _lend(self, connection: Connection) -> bool:
        transport = connection.transport
        reused = transport in self.idle
        if not reused:
            self.forget_closed()
        elif transport:
            self.idle.remove(transport)

        def returned() -> None:
            self.busy -= 1
            if transport:
                self.idle.add(transport)

        self.busy += 1
        connection.add_callback(returned)
        return reused

    def forget_closed(self) -> None:
        self.idle = {transport for transport in self.idle if not transport.is_closing()}


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    sock = socket.socket(*address[:3])
    probe_when_idle(sock, _FIND_DEAD_WITHIN)
    return sock


@lru_cache(maxsize=4)
def _connect_timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds, ceil_threshold=float("inf"))


def _release(connections: list[Connection]) -> None:
    """These were passed over, which renewed their keep-alive. The new one will join them, so one may have to go."""
    if len(connections) > _ENOUGH_IDLE:
        connections.pop().close()
    for connection in connections:
        connection.release()


class Pool:
    def __init__(self, base_url: str) -> None:
        self.rate_limited_at = float("-inf")  # when a request here last got a 429
        self._connector = _Connector()
        self._proxy = _egress_proxy(URL(base_url))
        self._session = self._session_with()
        # It is never sent. It only tells the connector where to connect.
        self._origin = aiohttp.ClientRequest("GET", URL(base_url), loop=asyncio.get_running_loop())

    async def send(
        self, method: str, url: URL, headers: Headers, body: bytes | AsyncIterator[bytes], connection: ConnectionRequest
    ) -> aiohttp.ClientResponse:
        """Returns when the reply's head has come."""
        _wanted.set(connection)
        try:
            if isinstance(body, bytes) and not self._proxy:
                lent = await self._connector.connect(self._origin, [], None)
                return await _send_whole(lent, self._session, method, url, headers, body)
            return await self._session.request(method, url, headers=headers, data=body or None, allow_redirects=False)
        except NETWORK_ERRORS as error:
            raise explain(error, url, reused=bool(connection.reused)) from None

    async def open_socket(
        self, url: URL, headers: Headers, protocols: list[str], max_bytes: int, connection: ConnectionRequest
    ) -> tuple[aiohttp.ClientResponse, ProviderSocket | None]:
        """The provider's answer, and the socket if that was a yes."""
        answers: list[aiohttp.ClientResponse] = []

        async def keep_answer(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            # Left alone, ws_connect follows a redirect with the key attached, and throws a refusal's body away.
            answers.append(await send(request))
            if answers[-1].status != 101:
                raise _Declined
            return answers[-1]

        _wanted.set(connection)
        try:
            async with self._session_with(keep_answer) as session:
                socket = await session.ws_connect(
                    url,
                    headers=headers,
                    protocols=protocols,
                    autoping=False,
                    autoclose=False,
                    decode_text=False,
                    max_msg_size=max_bytes,
                )
        except _Declined:
            return answers[-1], None
        except NETWORK_ERRORS as error:
            raise explain(error, url, reused=False) from None
        return answers[-1], socket

    def drop_idle(self) -> None:
        """What has killed one connection, such as a NAT that forgot it, has probably killed these too."""
        for transport in self._connector.idle:
            transport.abort()

    async def close(self) -> None:
        await self._session.close()

    def _session_with(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=not middlewares,
            middlewares=middlewares,
            proxy=self._proxy,
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
            auto_decompress=False,
            read_bufsize=_READ_BUFFER,
            max_field_size=MAX_HEADER,
        )

    @property
    def idle(self) -> int:
        self._connector.forget_closed()
        return len(self._connector.idle)

    @property
    def open(self) -> int:
        return self.idle + self._connector.busy


class Pools:
    """One pool per base URL. Pools outlive a reload, since streams may still be using them."""

    def __init__(self) -> None:
        self._pools: dict[str, Pool] = {}

    def of(self, base_url: str) -> Pool:
        if base_url not in self._pools:
            self._pools[base_url] = Pool(base_url)
        return self._pools[base_url]

    @property
    def open(self) -> int:
        return sum(pool.open for pool in self._pools.values())

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.close()


async def _send_whole(
    connection: Connection, session: aiohttp.ClientSession, method: str, url: URL, headers: Headers, body: bytes
) -> aiohttp.ClientResponse:
    """Returns when the reply's head has come. The connection goes back to the pool when the reply ends.

    The session would spend a quarter of a millisecond on cookies, redirects, authentication and payload types before
    the first byte left, and a proxy wants none of them.
    """
    loop, protocol, transport = asyncio.get_running_loop(), connection.protocol, connection.transport
    try:
        if protocol is None or transport is None or transport.is_closing():
            raise aiohttp.ServerDisconnectedError
        sent = Headers(Host=url.host_port_subcomponent or "")
        sent.extend(headers)
        if body or method not in _BODILESS:
            sent["Content-Length"] = str(len(body))
        protocol.set_response_params(
            skip_payload=method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            read_bufsize=_READ_BUFFER,
            max_field_size=MAX_HEADER,
        )
        transport.writelines((_serialize_headers(f"{method} {url.raw_path_qs} HTTP/1.1", sent), body))
        response = aiohttp.ClientResponse(
            method,
            url,
            writer=None,
            continue100=None,
            timer=TimerNoop(),
            request_info=aiohttp.RequestInfo(url, method, CIMultiDictProxy(sent), url),
            traces=[],
            loop=loop,
            session=session,
            stream_writer=StreamWriter(protocol, loop),
        )
        return await response.start(connection)
    except BaseException:
        if transport and transport.get_write_buffer_size():  # closing would wait for a provider that is not reading
            transport.abort()
        connection.close()
        raise


def _egress_proxy(url: URL) -> str | None:
    # Read once: aiohttp's trust_env would visit a thread on every request, and send ~/.netrc's passwords.
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
