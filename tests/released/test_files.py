"""Records, captures and histories that a release wrote still open whole."""

import base64
import shutil
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import aiohttp
import psycopg
import pytest

from tests.released.surface import (
    A55793B,
    E8B921A,
    RELEASES,
    assert_kept,
    json_from_process,
    json_output,
    keys,
    output,
    pinned,
    read_captures,
    read_records,
    short_name,
)
from tests.released.traffic import STREAMS
from tests.support.outside import running
from tests.support.postgres import PostgresServer
from tests.support.rig import FIRSTWORD, free_port, until
from tests.support.streams import HINDI

# Readers work these out again from the whole call.
JUDGEMENTS = {"call_id", "call_inferred", "turn", "turn_wait_ms", "turn_tool_ms", "turn_retry_ms"}
JUDGEMENTS |= {"prefix_change", "findings"}
HISTORIES = ["e8b921a/history.db", pytest.param("e8b921a/history.sql", marks=pytest.mark.slow)]
STORES = [f"{release.name}/records.jsonl" for release in RELEASES] + HISTORIES

# With a range of its own, an address shows the same on any day, whatever range the page has by default.
EVER = "from=2026-01-01&to=2028-01-01"
BOOKED, SLOW, FAILED, ROOM, PHONE, LATE = PLAIN = (
    "plain-booked",
    "plain-slow",
    "plain-failed",
    "plain/room 7",
    "15550100",
    "timed-late",
)
PICKED = {
    f"/?{EVER}&agent=billing": {FAILED, ROOM, LATE},
    f"/ui/calls?{EVER}": set(PLAIN),
    f"/ui/calls?{EVER}&agent=$__all&model=All&language=.*&release=": set(PLAIN),
    f"/ui/calls?{EVER}&agent=booking": {BOOKED, SLOW, PHONE},
    f"/ui/calls?{EVER}&model=large": {SLOW},
    f"/ui/calls?{EVER}&language=hi&language=te": {SLOW, FAILED},
    f"/ui/calls?{EVER}&language=unknown": {ROOM},
    f"/ui/calls?{EVER}&release=1.0": {BOOKED, LATE},
    f"/ui/calls?{EVER}&verdict=late&verdict=failed": {SLOW, FAILED, LATE},
    f"/ui/calls?{EVER}&finding=silent_tool_call": {BOOKED, ROOM},
    f"/ui/calls?{EVER}&agent=booking&wait=2000-": {SLOW},
    f"/ui/calls?{EVER}&voice=1500-2500": {LATE},
    f"/ui/calls?{EVER}&call=plain-slow&call=timed-late": {SLOW, LATE},
    f"/ui/calls?{EVER}&page=2": set(),
    "/ui/calls?from=1798543583300&to=2028-01-01": {SLOW, FAILED},
    "/ui/calls?from=18000d&to=2026-12-29T11:26:21Z": {BOOKED},
    "/ui/calls/plain-slow": {SLOW},
    "/ui/calls/+15550100": {PHONE},
    "/ui/search?q=plain-": {BOOKED, SLOW, FAILED},
    "/ui/search?q=15550100": {PHONE},
    "/ui/search?q=req_slow1": {SLOW},
    "/ui/search?q=4bf92f3577b34da6a3ce929d0e0e4736": {ROOM},
}
ORDERED = {
    f"/ui/calls?{EVER}&agent=billing&order=worst": [FAILED, LATE, ROOM],
    f"/ui/calls?{EVER}&agent=billing&order=newest": [FAILED, ROOM, LATE],
    f"/ui/calls?{EVER}&agent=booking&order=dead_air": [SLOW, BOOKED, PHONE],
}


class Stored(NamedTuple):
    release: Path
    place: str  # a copy's path, or a database's URL
    records: list  # all that it holds


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def stored(request, tmp_path):
    file = Path(__file__).parent / request.param
    if file.suffix == ".sql":
        place = request.getfixturevalue("postgres").new_database().secret
        with psycopg.connect(place) as connection:
            connection.execute(file.read_bytes())
    else:
        place = str(shutil.copyfile(file, tmp_path / f"stored{file.suffix}"))
    return Stored(file.parent, place, read_records(file.parent / "records.jsonl"))


def figures(report):
    return {
        group["name"]: {
            **{key: group[key] for key in ("requests", "failures", "cancelled", "stalls")},
            "first_chunk_p50_ms": group["first_chunk_ms"]["p50"]["value"],
        }
        for group in (report["overall"], *report["groups"])
    }


def assert_holds(place, records):
    """These requests and no others, each with all that was measured of it."""
    report = json_output("report", place)
    assert (report["overall"]["requests"], report["skipped"]) == (len(records), {})
    for record in records:
        shown = json_output("show", record["id"], place)
        assert_within({key: value for key, value in record.items() if key not in JUDGEMENTS}, shown, record["id"])


def assert_within(old, new, path):
    """Equal, except that an object may have gained keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{path}.{key}"
            assert_within(value, new[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(old) == len(new), path
        for number, value in enumerate(old):
            assert_within(value, new[number], f"{path}[{number}]")
    else:
        assert old == new, path


def assert_plain_turns_stand(place, but=None):
    for call_id, turns in pinned(E8B921A, "turns").items():
        if call_id != but:
            assert_within(turns, json_output("show", call_id, place)["turns"], call_id)


async def assert_page_is_whole(url, stored):
    async with aiohttp.ClientSession(url) as http:

        async def page(address):
            async with http.get(address) as response:
                assert (response.status, response.content_type) == (200, "text/html"), address
                return await response.text()

        async def calls_on(address):
            html = await page(address)
            return sorted((call for call in PLAIN if call in html), key=html.index)

        await page("/")
        named = [record for record in stored.records if record["call_id"] and not record["call_inferred"]]
        calls = {call: await page(f"/ui/calls/?id={quote(call)}") for call in {each["call_id"] for each in named}}
        assert [record["id"] for record in named if record["id"] not in calls[record["call_id"]]] == []
        for record in stored.records:
            assert record["id"] in await page(f"/ui/requests/{record['id']}")
        if stored.release != A55793B:  # which had no such calls
            assert {address: set(await calls_on(address)) for address in PICKED} == PICKED
            assert {address: await calls_on(address) for address in ORDERED} == ORDERED


@asynccontextmanager
async def viewing(place):
    port = free_port()
    async with running(*FIRSTWORD, "view", place, "--listen", f"127.0.0.1:{port}", port=port):
        yield f"http://127.0.0.1:{port}"


@pytest.mark.parametrize("stored", STORES, indirect=True)
def test_report_and_show_have_every_request_with_the_same_figures(stored):
    assert_holds(stored.place, stored.records)
    report = json_output("report", stored.place, "--by", "agent")
    assert figures(report) == pinned(stored.release, "figures")["records.jsonl"]
    raced = next(record for record in stored.records if record["backup"] == "slow")
    assert raced["id"] in output("show", raced["id"], stored.place)


@pytest.mark.parametrize("stored", ["e8b921a/records.jsonl", *HISTORIES], indirect=True)
def test_plain_turns_keep_their_verdicts_and_their_timings(stored):
    assert_plain_turns_stand(stored.place)


@pytest.mark.parametrize("stored", STORES, indirect=True)
@pytest.mark.slow
async def test_view_shows_every_request_and_the_page_keeps_its_addresses(stored):
    async with viewing(stored.place) as url:
        await assert_page_is_whole(url, stored)


@pytest.mark.parametrize("stored", HISTORIES, indirect=True)
async def test_serve_adds_to_a_history_and_loses_nothing(stored, start, stack, provider):
    provider.always()
    kind = "url" if "://" in stored.place else "path"
    proxy = await start(history={kind: stored.place, "keep": "18000d"})  # or else its calls would one day expire
    await proxy.ask(headers={"x-firstword-call-id": "added", "x-firstword-agent": "added"})
    added = await until(lambda: proxy.written() and read_records(proxy.records_file))

    async def is_stored():
        return added[0]["id"] in await proxy.page("/ui/calls/added")

    await until(is_stored)
    assert "plain-slow" in await proxy.page(f"/ui/calls?{EVER}&verdict=late")
    await stack.aclose()
    assert_holds(stored.place, stored.records + added)
    assert_plain_turns_stand(stored.place)


@pytest.mark.parametrize("stored", HISTORIES, indirect=True)
def test_forget_erases_one_call_from_a_history(stored):
    output("forget", "+15550100", "--history", stored.place)
    assert_holds(stored.place, [record for record in stored.records if record["call_id"] != "+15550100"])
    assert_plain_turns_stand(stored.place, but="+15550100")
    assert not any(json_output("report", stored.place)["unmatched_timings"].values())
    if "://" not in stored.place:
        assert b"15550100" not in Path(stored.place).read_bytes()


@pytest.mark.parametrize("release", RELEASES, ids=short_name)
class TestCaptures:
    @pytest.fixture
    def folder(self, release, tmp_path):
        return shutil.copytree(release / "captures", tmp_path / "captures")

    def test_report_has_every_request_with_the_same_figures(self, release, folder):
        assert_holds(folder, [capture["record"] for capture in read_captures(folder)])
        assert figures(json_output("report", folder, "--by", "agent")) == pinned(release, "figures")["captures"]

    def test_show_finds_a_call_and_the_words_of_a_request(self, folder):
        asks, reads = (each["record"]["id"] for each in read_captures(folder) if each["record"]["call_id"] == "hindi")
        call, request = output("show", "hindi", folder), output("show", reads, folder)
        assert asks in call and reads in call
        assert HINDI in request and "At ten." in request

    def test_show_raw_gives_the_bytes_that_the_agent_sent(self, folder):
        repaired = next(capture for capture in read_captures(folder) if capture["forwarded"])
        out = output("show", repaired["record"]["id"], folder, "--raw")
        assert out.encode() == base64.b64decode(repaired["received"])

    def test_forget_erases_one_call(self, folder):
        others = [capture for capture in read_captures(folder) if capture["record"]["call_id"] != "hindi"]
        output("forget", "hindi", "--captures", folder)
        assert read_captures(folder) == others

    async def test_replay_sends_every_one_and_keeps_its_json_keys(self, release, folder, provider):
        provider.answer = lambda seen: seen.reply(*STREAMS[seen.target])
        result = await json_from_process("replay", folder, "--to", "m", "--concurrency", 1, "--upstream", provider.url)
        assert sorted((seen.target, seen.body) for seen in provider.requests) == sorted(
            (f"/v1{capture['path']}", base64.b64decode(capture["forwarded"] or capture["received"]))
            for capture in read_captures(folder)
        )
        assert_kept("json-replay", keys(result), [release])
