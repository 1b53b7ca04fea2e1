"""The page's views on a history of a million requests, with ten readers at once.

HISTORY_REQUESTS sets another size. Building it takes about ten minutes, so HISTORY_FOLDER names a folder to keep it in.
"""

import asyncio
import os
import shutil
import time
from contextlib import closing
from itertools import count
from pathlib import Path
from statistics import median

from yarl import URL

from proxy.history.database import Access
from proxy.history.queries import Queries
from proxy.history.store import Store
from tests.bench import large_history
from tests.bench.results import percentile_ms, show, target
from tests.bench.speed import DISTURBED_STREAMS, lags
from tests.bench.traffic import load
from tests.support import postgres
from tests.support.history import setting
from tests.support.rig import Process

REQUESTS = int(os.environ.get("HISTORY_REQUESTS", 1_000_000))
READERS, ROUNDS = 10, 2
VIEWS = {
    "overview": "/?",
    "overview of one model": "/?model=m1",
    "overview of first turns": "/?turn=1",
    "causes": "/ui/causes?",
    "models and cost": "/ui/models?",
    "compare two periods": "/ui/compare?by=period",
    "compare two models": "/ui/compare?by=model&before=m0&after=m1",
    "worst calls": "/ui/calls?",
    "newest calls of one model": "/ui/calls?order=newest&model=m1",
    "dearest calls": "/ui/calls?order=cost",
    "calls in the tallest bar": "/ui/calls?dead_air=500-600",
    "calls with a bad silence": "/ui/calls?bad_silence=1",
    "calls with a cause": "/ui/calls?cause=silent_tool_call",
}
_visits = count()


async def ms(proxy, path):
    began = time.perf_counter()
    async with proxy.http.get(proxy.url + path, headers={"Cookie": "firstword_zone=Asia/Kolkata"}) as response:
        await response.read()
    assert response.status == 200, path
    return (time.perf_counter() - began) * 1000


def within(span, view, reader):
    """From a tenth of the history to all of it. No two ranges are alike, so no view is reused."""
    since, until = span
    until -= 61_001 * next(_visits)
    return f"{view}&from={until - (until - since) * (reader + 1) // READERS}&to={until}"


async def time_views(name, proxy, span):
    print(f"The first view, which loads the page's code, takes {await ms(proxy, '/?first'):.0f} ms")
    rows = []
    for title, view in VIEWS.items():
        alone = await ms(proxy, within(span, view, READERS - 1))
        times = []
        for _ in range(ROUNDS):
            times += await asyncio.gather(*(ms(proxy, within(span, view, reader)) for reader in range(READERS)))
        rows.append((title, round(alone), round(median(times)), round(max(times))))
    header = ("", "One reader, on all of it", "Ten at once: median", "Ten at once: slowest")
    show(f"{name}, {REQUESTS:,} requests, ms", header, rows)
    for title, *_, slowest in rows:
        target(f"{name}: {title} with ten readers, ms", slowest, 2000)
    numbers = [large_history.number_of(call) for call in range(70, 80)]
    for title, paths in {
        "a call": [f"/ui/calls/{number}" for number in numbers],
        "a search": ["/ui/search?q=%2B9198", *(f"/ui/search?q={number[3:]}" for number in numbers)],
    }.items():
        target(f"{name}: {title}, ms", max([await ms(proxy, path) for path in paths]), 200)


async def disturb(name, proxy, provider, store, span):
    """Streams, scrapes, a call's page and history's writer, with and without ten readers who never pause."""

    async def repeat(path, pause, times):
        while True:
            times.append(await ms(proxy, path()))
            await asyncio.sleep(pause)

    async def until_stored():
        request_id = (await proxy.ask()).headers["x-firstword-request-id"]
        began = time.perf_counter()
        while not Queries(store).call_of(request_id):
            await asyncio.sleep(0.02)
        return (time.perf_counter() - began) * 1000

    figures = []
    for readers in (0, READERS):
        delays, scrapes, calls, stored = [], [], [], []
        chores = [(lambda: "/metrics", 0.5, scrapes), (lambda: f"/ui/calls/{large_history.number_of(77)}", 0.5, calls)]
        chores += [(lambda reader=reader: within(span, "/?", reader), 0, []) for reader in range(readers)]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(repeat(*chore)) for chore in chores]
            for _ in range(ROUNDS + 1):
                delays.append(percentile_ms(lags(await load(provider, URL(proxy.url).port, DISTURBED_STREAMS)), 0.99))
                stored.append(await until_stored())
            for task in tasks:
                task.cancel()
        figures.append([median(each) for each in (delays, scrapes, calls, stored)])
    quiet, read = figures
    header = ("", "Chunk delay p99", "A scrape", "A call's page", "A request, until it is in history")
    show(f"{name}, {DISTURBED_STREAMS} streams, median ms", header, [("no reader", *quiet), ("ten readers", *read)])
    target(f"{name}: rise in chunk delay p99 with readers, ms", read[0] - quiet[0], 3)
    target(f"{name}: rise in a scrape's time with readers, ms", read[1] - quiet[1], 100)
    target(f"{name}: rise in the time until a request is in history, ms", read[3] - quiet[3], 1000)


async def measure(name, place, size, provider, folder):
    os.sync()  # or the copy would still be going to disk while it is read
    print(f"{name} takes {size / REQUESTS:.0f} bytes for each request. The load average is {os.getloadavg()[0]:.1f}")
    kept = setting(place) | {"keep": "36500d", "max_size": "8GiB"}
    with closing(Store(place, Access.READ)) as store:
        span = Queries(store).span()
        async with Process.serving(
            folder, {"upstreams": {"sim": {"base_url": provider.url}}, "history": kept}
        ) as proxy:
            await time_views(name, proxy, span)
            await disturb(name, proxy, provider, store, span)


async def history(stack, provider, folder):
    built = Path(os.environ.get("HISTORY_FOLDER", folder)) / f"{REQUESTS}.db"
    if not built.exists():
        costs = large_history.build(unfinished := built.with_suffix(".unfinished"), REQUESTS)
        unfinished.rename(built)
        print("CPU for each request: {:.0f} µs to add it, {:.0f} µs to index it".format(*costs))
    file = Path(shutil.copy(built, folder / "history.db"))  # the proxy adds to it
    await measure("SQLite", file, file.stat().st_size, provider, folder)
    if not postgres.programs():
        print("PostgreSQL is not installed, so it was not measured")
        return
    with postgres.PostgresServer() as server:
        url = server.new_database()
        await measure("PostgreSQL", url, large_history.copy(built, url), provider, folder)
