"""The writer to the agent."""

import asyncio
import socket
import struct
from collections.abc import Callable

import aiohttp
from aiohttp import web

from proxy.relay.attempt import Write
from proxy.relay.headers import end_to_end

REQUEST_ID = "x-firstword-request-id"
_FLUSH_WITHIN = 5.0


class _Relayed(web.StreamResponse):
    absent: tuple[str, ...] = ()


async def drop_added_headers(request: web.Request, response: web.StreamResponse) -> None:
    """aiohttp fills in headers that the provider did not send."""
    for name in response.absent if isinstance(response, _Relayed) else ("server",):
        response.headers.popall(name, None)


class Reply:
    def __init__(self, request: web.Request, request_id: str, on_accepted: Callable[[], None]) -> None:
        self.response: web.StreamResponse | None = None
        self._request = request
        self._request_id = request_id
        self._on_accepted = on_accepted

    async def begin(self, upstream: aiohttp.ClientResponse) -> Write:
        headers = end_to_end(upstream.headers)
        headers[REQUEST_ID] = self._request_id
        if "content-length" not in headers or "event-stream" in headers.get("content-type", ""):
            headers["x-accel-buffering"] = "no"
        reason = upstream.reason if (upstream.reason or "").isprintable() else None
        self.response = response = _Relayed(status=upstream.status, reason=reason, headers=headers)
        response.absent = tuple(name for name in ("server", "content-type") if name not in headers)
        if self._request.version < aiohttp.HttpVersion11 and "content-length" not in headers:
            response.force_close()  # only the close can end this body
        writer = await response.prepare(self._request)
        assert writer
        if upstream.status < 300:
            asyncio.get_running_loop().call_soon(self._on_accepted)
        return writer.write

    def break_off(self) -> None:
        """Ends the connection so that a cut reply cannot look whole."""
        transport = self._request.transport
        if transport is None or transport.is_closing():
            return
        if self._request.version < aiohttp.HttpVersion11:  # with no chunks, only a reset shows it
            no_linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        if transport.get_write_buffer_size():
            asyncio.get_running_loop().call_later(_FLUSH_WITHIN, transport.abort)
        transport.close()
