"""A provider on a real socket that does exactly what a test tells it, byte by byte."""

import asyncio
import json
import socket
import ssl
import struct

import httptools
import trustme
from multidict import CIMultiDict

from tests.support.streams import REPLY

PATIENCE = 20


def certified(authority_file):
    """A server's TLS context for 127.0.0.1. Its new authority's certificate is written to the file."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(authority_file)
    return context


class Seen:
    """One request, and the means to answer it."""

    def __init__(self, connection):
        self.connection = connection
        self.headers = CIMultiDict()
        self.target = ""
        self.body = bytearray()

    @property
    def json(self):
        return json.loads(self.body)

    def raw(self, data):
        if not self.connection.transport.is_closing():
            self.connection.transport.write(data)

    def start(self, *reads, status=200, headers=(("content-type", "text/event-stream"),)):
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers)
        self.raw(f"HTTP/1.1 {status} X\r\n{lines}transfer-encoding: chunked\r\n\r\n".encode("latin-1"))
        self.send(*reads)

    def send(self, *reads):
        for read in reads:
            self.raw(b"%x\r\n%s\r\n" % (len(read), read))

    def end(self, *reads):
        self.send(*reads)
        self.raw(b"0\r\n\r\n")

    def reply(self, *reads, **head):
        self.start(*(reads or REPLY), **head)
        self.end()

    def reply_json(self, payload, status=200):
        body = json.dumps(payload).encode()
        head = b"HTTP/1.1 %d X\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % (status, len(body))
        self.raw(head + body)

    def close(self):
        self.connection.transport.close()

    def reset(self):
        if not self.connection.transport.is_closing():
            sock = self.connection.transport.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.transport.abort()

    async def closed(self):
        await asyncio.wait_for(self.connection.lost.wait(), PATIENCE)


class _Connection(asyncio.Protocol):
    def __init__(self, provider):
        self.provider = provider
        self.parser = httptools.HttpRequestParser(self)
        self.lost = asyncio.Event()

    def connection_made(self, transport):
        self.transport = transport
        self.provider.open.add(self)
        self.provider.accepted += 1

    def connection_lost(self, error):
        self.provider.open.discard(self)
        self.lost.set()

    def data_received(self, data):
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserCallbackError:
            raise
        except httptools.HttpParserError:
            self.transport.close()

    def on_message_begin(self):
        self.seen = Seen(self)

    def on_url(self, url):
        self.seen.target += url.decode()

    def on_header(self, name, value):
        self.seen.headers.add(name.decode(), value.decode("latin-1"))

    def on_body(self, body):
        self.seen.body += body

    def on_message_complete(self):
        self.seen.method = self.parser.get_method().decode()
        self.provider.arrived(self.seen)


class Provider:
    """Take each request with `next`, or set `answer` to a function or coroutine that handles them all."""

    def __init__(self, tls=None, *, remembers=True):
        self.answer = None
        self.requests = []
        self.open = set()
        self.accepted = 0
        self._tls = tls
        self._remembers = remembers
        self._queue = asyncio.Queue()
        self._tasks = set()

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, ssl=self._tls, backlog=4096)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}/v1"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        for connection in list(self.open):
            connection.transport.abort()

    def arrived(self, seen):
        if self._remembers:
            self.requests.append(seen)
        if not self.answer:
            self._queue.put_nowait(seen)
        elif asyncio.iscoroutine(work := self.answer(seen)):
            task = asyncio.create_task(work)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def always(self, *reads, **head):
        self.answer = lambda seen: seen.reply(*reads, **head)

    async def next(self):
        return await asyncio.wait_for(self._queue.get(), PATIENCE)
