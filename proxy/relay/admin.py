"""The proxy's own paths."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

from proxy.export.scrape import scrape
from proxy.relay.gateway import Gateway
from proxy.steps import in_slices

Page = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Admin:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.health: dict[str, Page] = {"/healthz": self._alive, "/readyz": self._ready}
        self.pages: dict[str, Page] = {**self.health, "/metrics": self._metrics}

    async def _alive(self, request: web.BaseRequest) -> web.Response:
        return web.Response(text="ok\n")

    async def _ready(self, request: web.BaseRequest) -> web.Response:
        return web.Response(status=503, text="draining\n") if self._gateway.draining else web.Response(text="ready\n")

    async def _metrics(self, request: web.BaseRequest) -> web.StreamResponse:
        await self._gateway.recorder.settle()
        families = self._gateway.metrics.families()
        pieces, content_type = await in_slices(scrape(families, request.headers.get("accept", "")))
        response = web.StreamResponse(headers={"Content-Type": content_type})
        response.content_length = sum(map(len, pieces))
        await response.prepare(request)
        for piece in pieces if request.method != "HEAD" else ():
            await response.write(piece)
            await asyncio.sleep(0)
        return response
