"""Every command on a day of simulated traffic, from a record file and from a history."""

import json
import re
from collections import Counter
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime, timedelta
from html import unescape

import aiohttp
import msgspec
import pytest
from msgspec.structs import replace

from proxy.cli import main
from proxy.history.store import Store
from proxy.model.record import Record, timestamp
from tests.support.calls import Script
from tests.support.history import argument, setting
from tests.support.outside import running
from tests.support.postgres import PostgresServer
from tests.support.records import write
from tests.support.rig import FIRSTWORD, Process, firstword, free_port, until
from tests.turns.test_voice import timing

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

CALLS, LONG_CALL_TURNS = 2_900, 300
MIDNIGHT = datetime(2026, 1, 1, tzinfo=UTC)  # where a Script's clock starts
BEGAN = datetime.now(UTC).replace(microsecond=0) - timedelta(days=1, hours=1)  # so that history keeps it
VERDICTS = {"met": 3 * CALLS + LONG_CALL_TURNS, "late": CALLS, "unanswered": CALLS}
REQUESTS = 7 * CALLS + LONG_CALL_TURNS


def usual_call():
    call = Script().caller("Hi", after=720).reply().caller("A slot?").tool(2000).reply()
    call.caller("Book it").hang(1800).caller("Hello?").reply()
    return [*call.caller("Thanks").error().reply().records(), timing(0, [(1440, 3000)], sent=3200)]


def long_call():
    call = Script()
    for number in range(LONG_CALL_TURNS):
        call.caller(f"Question {number}").reply(f"Answer {number}.")
    return call.records()


def moved(entries, number, call_id, **fields):
    """To the time of that call of the day."""
    shift = BEGAN - MIDNIGHT + timedelta(days=number / CALLS)
    for place, entry in enumerate(entries):
        own = {"id": f"fw_{number:010x}{place:010x}", "call_id": call_id}
        own["time"] = timestamp(datetime.fromisoformat(entry.time) + shift)
        if isinstance(entry, Record):
            yield replace(entry, dialogue=replace(entry.dialogue, key=f"{number:04x}"), **own, **fields)
        elif not fields["call_inferred"]:
            yield replace(entry, **own)


@pytest.fixture(scope="module")
def entries():
    """Three agents and two releases. One call in five has no id, and one is very long."""
    usual = usual_call()
    day = [*moved(long_call(), CALLS, "long", release="v2")]
    for number in range(CALLS):
        labels = {"agent": f"agent-{number % 3}", "release": "v1" if number < CALLS / 2 else "v2"}
        day += moved(usual, number, f"+1555{number:07}", call_inferred=number % 5 == 4, **labels)
    return sorted(day, key=lambda entry: entry.time)


@pytest.fixture(params=["file", "sqlite", "postgres"])
def day(request, entries, tmp_path):
    if request.param == "file":
        yield write(tmp_path / "day.jsonl", entries)
    elif request.param == "sqlite":
        yield filled(tmp_path / "day.db", entries)
    else:
        with PostgresServer() as server:
            yield filled(server.new_database(), entries)


def filled(place, entries):
    with closing(Store(place)) as store:
        store.add(map(msgspec.json.encode, entries))
        while store.refresh():
            pass
    return place


class Commands:
    """Runs them, and remembers which."""

    def __init__(self):
        self.used = set()

    async def run(self, name, *arguments, code=0):
        self.used.add(name)
        found, out, error = await firstword(name, *arguments)
        assert found == code, error
        return out + error * bool(code)

    async def json(self, *arguments):
        return json.loads(await self.run(*arguments, "--json"))

    @asynccontextmanager
    async def page(self, name, *arguments):
        self.used.add(name)
        port = free_port()
        async with (
            running(*FIRSTWORD, name, *arguments, "--listen", f"127.0.0.1:{port}", port=port, patience=300),
            aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True) as http,
        ):

            async def text(path):
                async with http.get(path) as response:
                    return unescape(await response.text())

            yield text


async def check_reading(commands, path, folder):
    report = await commands.json("report", path, "--by", "agent")
    assert (report["overall"]["requests"], report["skipped"]) == (REQUESTS, {}) and REQUESTS > 20_000
    assert +Counter(report["turns"]["verdicts"]) == VERDICTS
    assert "find_slots" in await commands.run("report", path, "--full", "--html", folder / "report.html")
    assert "find_slots" in (folder / "report.html").read_text()

    compared = await commands.json("compare", path, "--by", "release")
    assert compared["before"]["turns"] + compared["after"]["turns"] == sum(VERDICTS.values())
    assert "v2" in await commands.run("compare", path, "--by", "release", "--html", folder / "compare.html")

    request_id = f"fw_{CALLS:010x}{0:010x}"
    assert len((await commands.json("show", "long", path))["turns"]) == LONG_CALL_TURNS
    assert (await commands.json("show", request_id, path))["id"] == request_id
    assert "unanswered" in await commands.run("show", "+15550000007", path)


async def check_page(text):
    since = f"from={round(BEGAN.timestamp() * 1000)}"
    assert "agent-2" in await text(f"/?{since}")
    assert "+1555" in await text(f"/ui/calls?{since}&verdict=unanswered")
    assert "+15550000007" in await text(f"/ui/search?q=%2B155500000&{since}")
    assert len(set(re.findall(r"fw_[0-9a-f]{20}", await text("/ui/calls/long")))) == LONG_CALL_TURNS


async def test_every_command(day, entries, provider, tmp_path):
    commands, path, is_file = Commands(), argument(day), str(day).endswith(".jsonl")
    provider.always()
    await check_reading(commands, path, tmp_path)
    async with commands.page("view", path) as text:
        await check_page(text)

    experiment = ("--upstream", provider.url, "--records", path if is_file else tmp_path / "probe.jsonl")
    assert "capture" in await commands.run("replay", path, "--to", "m", *experiment[:2], code=2)
    await commands.run("probe", "m", "--runs", 1, *experiment)

    kept = {"records": path} if is_file else {"history": setting(day)}
    async with Process.serving(tmp_path, {"upstreams": {"main": {"base_url": provider.url}}} | kept) as proxy:
        commands.used.add("serve")
        await proxy.ask(headers={"x-firstword-call-id": "today"})
        if not is_file:
            await check_page(lambda target: unescaped(proxy, target))
        proxy.process.terminate()
        assert await proxy.exit_code() == 0
    assert "is valid" in await commands.run("check", "--config", tmp_path / "config.yaml")

    if is_file:
        assert "record file" in await commands.run("forget", "long", path, code=2)
        added = len(day.read_bytes().splitlines()) - len(entries)
        assert added > 1
    else:
        assert f": {LONG_CALL_TURNS}\n" in await commands.run("forget", "long", path)
        added = 1 - LONG_CALL_TURNS
    assert (await commands.json("report", path))["overall"]["requests"] == REQUESTS + added

    async with commands.page("demo", *(() if is_file else ("--history", path))) as text:

        async def has_simulated_calls():
            return "Simulated" in await text("/")

        await until(has_simulated_calls, 120)
    assert commands.used == set(main.list_commands(None))


async def unescaped(proxy, target):
    return unescape(await proxy.page(target))
