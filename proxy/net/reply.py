"""The writer to the agent."""

import asyncio
import json
import socket
import struct
from collections.abc import Callable
from typing import Protocol

import aiohttp
from aiohttp import web
from aiohttp.abc import AbstractStreamWriter

from proxy.net.errors import AgentError, RelayError
from proxy.net.failures import NETWORK_ERRORS
from proxy.net.headers import end_to_end

REQUEST_ID = "x-firstword-request-id"
_FLUSH_WITHIN = 5.0
_BODILESS = (204, 304)


class Destination(Protocol):
    """Where a provider's reply goes."""

    async def begin(self, upstream: aiohttp.ClientResponse) -> None:
        """Sends the head on. This and `write` raise AgentError if the agent has gone."""

    async def write(self, data: bytes) -> None: ...

    def write_chunks(self, chunks: bytes) -> bool:
        """Sends data that is already framed as HTTP chunks, if that can be done without waiting."""


def _error_body(error: RelayError) -> str:
    """In OpenAI's shape, so that SDKs show it well."""
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    return json.dumps({"error": {"message": f"firstword: {error}", "type": kind, "code": error.code}})


def error_response(error: RelayError) -> web.Response:
    response = web.json_response(text=_error_body(error), status=error.status)
    if error.status == 503:
        response.headers["retry-after"] = "1"
    if error.status in (408, 413, 503):  # frees the socket, and lets a retry reach another replica
        response.force_close()
    return response


def unavailable(error: RelayError, request_id: str) -> bytes:
    """What `error_response` makes of a 503, as bytes for a connection that aiohttp does not have."""
    body = _error_body(error)
    return (
        "HTTP/1.1 503 Service Unavailable\r\n"
        "Content-Type: application/json; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\n"
        "Connection: close\r\n"
        "retry-after: 1\r\n"
        f"{REQUEST_ID}: {request_id}\r\n\r\n{body}"
    ).encode()


async def invite_body(request: web.BaseRequest) -> None:
    """For an agent that waits to be asked."""
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def close_after_flush(transport: asyncio.Transport) -> None:
    if transport.get_write_buffer_size():  # an agent that never reads must not keep it open
        asyncio.get_running_loop().call_later(_FLUSH_WITHIN, transport.abort)
    transport.close()


class ReplyWriter(web.StreamResponse):
    """Has the provider's head and no other: `StreamResponse` would add a Server and a Content-Type."""

    def __init__(self, request: web.BaseRequest, request_id: str, is_draining: Callable[[], bool]) -> None:
        super().__init__()
        self._request = request
        self._writer = request.writer
        self._agent = request.protocol
        self._chunks_go_to: asyncio.Transport | None = None
        self._request_id = request_id
        self._is_draining = is_draining
        self._reusable = request.keep_alive and request.version >= aiohttp.HttpVersion11

    async def begin(self, upstream: aiohttp.ClientResponse) -> None:
        request, writer, headers = self._request, self._writer, end_to_end(upstream.headers)
        headers[REQUEST_ID] = self._request_id
        unsized = "content-length" not in headers
        if unsized or "event-stream" in headers.get("content-type", ""):
            headers["x-accel-buffering"] = "no"
        has_body = request.method != "HEAD" and upstream.status not in _BODILESS  # RFC 9112, 6.3
        if unsized and has_body and request.version >= aiohttp.HttpVersion11:
            headers["Transfer-Encoding"] = "chunked"
            writer.enable_chunking()
            self._chunks_go_to = request.transport
        if not self._reusable or self._is_draining():
            self._reusable, headers["Connection"] = False, "close"
        reason = upstream.reason if upstream.reason and upstream.reason.isprintable() else ""
        try:
            await writer.write_headers(f"HTTP/1.{request.version.minor} {upstream.status} {reason}", headers)
            if not upstream.content.total_bytes:  # else they leave with the bytes that came with them
                writer.send_headers()
        except NETWORK_ERRORS:
            raise AgentError from None

    async def write(self, data: bytes) -> None:  # type: ignore[override]
        try:
            await self._writer.write(data)
        except NETWORK_ERRORS:
            raise AgentError from None

    def write_chunks(self, chunks: bytes) -> bool:
        transport = self._chunks_go_to
        if transport is None or transport.is_closing() or self._agent.writing_paused:
            return False
        transport.write(chunks)
        return True

    def break_off(self) -> None:
        """Ends the connection so that a cut reply cannot look whole."""
        transport = self._request.transport
        if transport is None or transport.is_closing():
            return
        self._writer.send_headers()
        if self._request.version < aiohttp.HttpVersion11:  # with no chunks, only a reset shows it
            no_linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        close_after_flush(transport)

    # What aiohttp calls once the handler has returned.

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter:
        return request.writer

    async def write_eof(self, data: bytes = b"") -> None:
        await self._writer.write_eof(data)

    @property
    def keep_alive(self) -> bool:
        return self._reusable
