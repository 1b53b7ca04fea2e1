"""What a backup and warm connections save."""

import asyncio
import random
from statistics import median

from yarl import URL

from tests.bench.results import percentile_ms, show, target
from tests.bench.traffic import Caller, on_the_wire, pace, usual_prompt
from tests.support.provider import Provider, certified
from tests.support.rig import Process
from tests.support.streams import ROLE, text

REQUESTS, CALLERS = 2000, 100
ROUND_TRIP = 0.08


async def backup(stack, provider, folder):
    draw, trips = random.Random(1), []

    def answer(seen):
        trips.append(seen.target)
        pace(0.4 * draw.lognormvariate(0, 0.2) + 3 * (draw.random() < 0.1), 2, 0.01)(seen)

    async def calls(port):
        caller, request = await Caller.dial(port), on_the_wire(usual_prompt())
        await asyncio.sleep(draw.random())
        return [(await caller.ask(request)).first_text for _ in range(REQUESTS // CALLERS)]

    provider.answer, rows = answer, []
    settings = {"upstreams": {"sim": {"base_url": provider.url, "backup": {"after": "700ms"}}}}
    proxy = await stack.enter_async_context(Process.serving(folder, settings))
    for name, port in (("direct", provider.port), ("firstword, backup after 700 ms", URL(proxy.url).port)):
        trips.clear()
        waits = [wait for each in await asyncio.gather(*(calls(port) for _ in range(CALLERS))) for wait in each]
        rows.append((name, *(percentile_ms(waits, q) for q in (0.5, 0.95, 0.99)), len(trips)))
    show("Median 400 ms, one reply in ten 3 s late", ("First text", "p50, ms", "p95", "p99", "Requests sent"), rows)
    target("p95 with a backup over direct", rows[1][2] / rows[0][2], 0.4)
    target("share of extra requests", rows[1][-1] / REQUESTS - 1, 0.15)


async def far_away(stack, port):
    """A port that reaches `port` as if over a long wire, TCP's own handshake included."""

    async def carry(reader, writer):
        async def deliver():
            while True:
                due, data = await on_the_way.get()
                await asyncio.sleep(due - loop.time())
                if not data or writer.is_closing():
                    return writer.close()
                writer.write(data)

        loop, on_the_way = asyncio.get_running_loop(), asyncio.Queue()
        delivering = asyncio.create_task(deliver())
        try:
            while data := await reader.read(65536):
                on_the_way.put_nowait((loop.time() + ROUND_TRIP / 2, data))
        finally:
            on_the_way.put_nowait((0, b""))
            await delivering

    async def accept(reader, writer):
        await asyncio.sleep(ROUND_TRIP)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer), return_exceptions=True)

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    stack.callback(server.close)
    return server.sockets[0].getsockname()[1]


async def warm(stack, provider, folder):
    secure = await stack.enter_async_context(Provider(certified(folder / "ca.pem")))
    secure.answer = lambda seen: seen.reply_json({}) if seen.method == "GET" else seen.start(ROLE, text("Hi"))
    url, rows = f"https://127.0.0.1:{await far_away(stack, secure.port)}/v1", []
    for count in (0, 2):
        settings = {"upstreams": {"sim": {"base_url": url, "warm_connections": count}}}
        async with Process.serving(
            folder / str(count), settings, env={"SSL_CERT_FILE": str(folder / "ca.pem")}
        ) as proxy:
            for _ in range(12):  # each is a barge-in, which costs the connection
                await asyncio.sleep(0.7)
                response = await proxy.send()
                await response.content.readuntil(b"Hi")
                response.close()
            waits = [record.first_answer_ms for record in await proxy.records(12)]
        rows.append((f"warm_connections: {count}", waits[0], median(waits[1:])))
    await asyncio.sleep(2 * ROUND_TRIP)
    show(
        "TLS 1.3, 80 ms round trip, a model that answers at once", ("", "First turn, ms", "After a barge-in, ms"), rows
    )
