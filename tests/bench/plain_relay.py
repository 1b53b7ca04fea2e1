"""The baseline: an aiohttp relay that parses each request and event, and measures nothing. Usage: PORT ORIGIN."""

import asyncio
import json
import sys

import aiohttp
import uvloop
from aiohttp import web


async def serve(port, origin):
    async def handle(request):
        payload = await request.read()
        json.loads(payload)
        passed = {
            name: value for name, value in request.headers.items() if name.lower() not in ("host", "content-length")
        }
        async with session.post(origin + request.path, data=payload, headers=passed) as upstream:
            response = web.StreamResponse(status=upstream.status, headers={"content-type": upstream.content_type})
            await response.prepare(request)
            async for read in upstream.content.iter_any():
                await response.write(read)
                for line in read.split(b"\n"):
                    if line.startswith(b"data: {") and line.endswith(b"}"):
                        json.loads(line[6:])
        return response

    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    app = web.Application()
    app.router.add_post("/{path:.*}", handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    await asyncio.Event().wait()


uvloop.run(serve(int(sys.argv[1]), sys.argv[2]))
