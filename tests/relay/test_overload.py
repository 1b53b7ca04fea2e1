"""The relay's own slowness: when it refuses, when it does not, and what the records say."""

import asyncio
import json
import signal
import socket
import sys
import time
from contextlib import closing
from itertools import pairwise

import msgspec
import pytest

from proxy.analysis.summary import summarise, tally_of
from proxy.net.listener import raise_descriptor_limit
from proxy.relay.overload import SUSTAINED, Overload
from tests.support.records import planted, record
from tests.support.rig import CHAT, Process, Rig, raw_request, until
from tests.support.streams import DONE, REPLY, ROLE, STOP, chat, text

KEY = "sk-a-key-of-the-proxy"


def run(overload, seconds, pass_seconds, in_flight):
    for _ in range(round(seconds * 10)):
        overload.admits(in_flight)
        overload.observe(0.1, pass_seconds, in_flight)


def test_refusing_begins_after_three_seconds_and_ends_by_itself():
    overload = Overload()
    run(overload, 5, 0.002, 60)
    run(overload, 2.5, 0.08, 180)
    assert overload.admits(180)
    run(overload, 1, 0.08, 180)
    assert not overload.admits(180)
    run(overload, 5, 0.002, 30)
    assert overload.limit is None


@pytest.mark.parametrize("pause", [1, 5, 60])
def test_a_pause_is_not_overload_however_long_or_often(pause):
    overload = Overload()
    for _ in range(20):
        overload.observe(pause, pause, 200)
        assert overload.admits(200)
        run(overload, 2, 0.001, 200)


def refusing():
    overload = Overload()
    run(overload, 5, 0.002, 60)
    run(overload, 0.2, 0.08, 60)
    run(overload, 3.5, 0.08, 180)
    assert overload.limit == pytest.approx(60, rel=0.01)
    return overload


def test_the_limit_falls_only_once_it_has_been_reached_and_rises_ever_faster():
    overload = refusing()
    run(overload, 2, 0.08, 120)
    assert overload.limit == pytest.approx(60, rel=0.01)
    run(overload, 1, 0.08, 45)
    limits = [overload.limit]
    assert 45 < limits[0] < 55
    for _ in range(3):
        run(overload, 2, 0.002, 200)
        limits.append(overload.limit)
    first, second, third = (after / before for before, after in pairwise(limits))
    assert 1 < first < second < third < 2


def test_free_places_are_given_out_evenly_and_not_while_passes_are_long():
    def let_in(pass_seconds):
        overload.observe(0.1, pass_seconds, 30)
        taken = 0
        while overload.admits(10 + taken):
            overload.take_place()
            taken += 1
        return taken

    overload = refusing()
    assert {let_in(0.001) for _ in range(10)} <= {2, 3, 4}
    assert [bool(let_in(0.08)), bool(let_in(0.08))] == [True, False]


def test_a_lone_long_pass_each_second_does_not_hold_the_limit_down():
    overload = refusing()
    for _ in range(10):
        run(overload, 0.9, 0.001, 60)
        run(overload, 0.1, 0.05, 60)
        overload.admits(1000)
    assert overload.limit > 100


def test_refusing_stops_if_it_does_not_shorten_the_passes():
    """Other programs hold the core, so that a pass takes 70 ms whatever the load."""
    overload = Overload()
    run(overload, 5, 0.002, 30)
    run(overload, 3.5, 0.07, 30)
    assert not overload.admits(30)
    run(overload, 2, 0.07, 12)
    for _ in range(60):
        run(overload, 1, 0.07, 30)
        assert not overload.is_refusing
    run(overload, 4, 0.3, 180)  # true overload, on top of that
    assert not overload.admits(180)


def test_refusing_goes_on_if_it_shortens_the_passes_though_they_are_still_long():
    overload = Overload()
    run(overload, 3.5, 0.2, 100)
    run(overload, 30, 0.04, 9)
    assert not overload.admits(9)


def test_passes_that_were_long_before_the_load_came_refuse_nothing_and_are_forgotten_later():
    overload = Overload()
    run(overload, 4, 0.07, 2)
    for _ in range(60):
        run(overload, 1, 0.07, 30)
        assert not overload.is_refusing
    run(overload, 4, 0.002, 30)
    run(overload, 3.5, 0.07, 180)
    assert not overload.admits(180)


@pytest.mark.slow
async def test_a_relay_that_is_held_up_whatever_its_load_tries_refusing_once(rig, provider):
    async def hold_up_every_pass():
        while True:
            time.sleep(0.04)
            await asyncio.sleep(0)

    async def open_streams():
        asked = [rig.send() for _ in range(20)]
        streams = [await provider.next() for _ in asked]
        return asked, streams

    async def finish(asked, streams):
        for seen in streams:
            seen.reply()
        assert {(await each).status for each in asked} == {200}

    overload = rig.relay.admission.overload
    first = await open_streams()
    neighbour = asyncio.create_task(hold_up_every_pass())
    try:
        await until(lambda: overload.is_refusing)
        assert (await rig.ask()).status == 503
        await finish(*first)
        await until(lambda: overload.admits(1000))  # each refusal keeps it from ending for want of callers
        second = await open_streams()
        await asyncio.sleep(2 * SUSTAINED)
        await finish(*await open_streams())
        await finish(*second)
    finally:
        neighbour.cancel()


async def fill(rig, provider):
    """Leaves ten streams open, and the relay refusing. Returns their replies and the provider's ends of them."""
    asked = [rig.send() for _ in range(10)]
    streams = [await provider.next() for _ in asked]
    for seen in streams:
        seen.start(ROLE)
    for _ in range(40):
        rig.relay.observe_load(0.1, 0.1)
    rig.relay.admission.overload.observe = lambda *sample: None  # the real loop is idle, and would soon say so
    return asked, streams


async def send_raw(rig, *pieces):
    """On a new connection. Returns the reply's status, headers and body."""
    reader, writer = await rig.connect()
    with closing(writer):
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0.02)
        status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        return int(status.split()[1]), headers, await reader.readexactly(int(headers.get("content-length", 0)))


def at_the_door(headers):
    return "server" not in headers  # aiohttp names itself


async def test_refusals_say_when_to_retry_and_streams_in_progress_go_on(rig, provider):
    asked, streams = await fill(rig, provider)
    refused = await rig.ask()
    assert (refused.status, refused.headers["retry-after"], len(provider.requests)) == (503, "1", 10)
    assert await rig.metric("overloaded") == 1
    assert await rig.metric("requests_total", outcome="rejected") == 1
    for seen in streams:
        seen.end(text("Hi"), STOP, DONE)
    assert {await (await each).read() for each in asked} == {ROLE + text("Hi") + STOP + DONE}
    first = (await rig.records(11))[0]
    assert (first.outcome, first.error, first.budget) == ("rejected", "overloaded", "failed")


@pytest.mark.parametrize("cut", [0, 20])
async def test_a_refusal_at_the_door_has_the_reply_and_the_record_of_any_other(rig, provider, cut):
    await fill(rig, provider)
    labels = "X-Firstword-Agent: clinic\r\nx-firstword-call-id:  c1 \r\nx-firstword-language: हिंदी\r\n"
    request = raw_request(headers=labels)
    early = await send_raw(rig, request[: len(request) - cut], request[len(request) - cut :])
    late = await send_raw(rig, request[:10], request[10:])  # the door does not wait for the rest of a head
    assert (at_the_door(early[1]), at_the_door(late[1])) == (True, False)

    records = {each.id: msgspec.structs.asdict(each) for each in await rig.records(2)}
    early_record, late_record = (records[headers.pop("x-firstword-request-id")] for _, headers, _ in (early, late))
    del late[1]["server"], late[1]["date"]
    assert early == late
    differing = {name for name in early_record if early_record[name] != late_record[name]}
    assert differing <= {"id", "time", "duration_ms", "proxy_lag_ms"}
    assert (early_record["agent"], early_record["call_id"], early_record["in_flight"]) == ("clinic", "c1", 10)
    assert early_record["dialogue"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells when bytes arrived")
async def test_a_refusal_at_the_door_is_timed_from_its_arrival_to_its_reply(rig, provider):
    await fill(rig, provider)
    with socket.create_connection(("127.0.0.1", rig.server.address.port)) as caller:
        began = time.perf_counter()
        caller.sendall(raw_request())
        time.sleep(0.3)  # the relay stands still
        caller.setblocking(False)
        assert b" 503 " in await asyncio.get_running_loop().sock_recv(caller, 1000)
        waited_ms = 1000 * (time.perf_counter() - began)
    assert 280 < (await rig.record()).duration_ms < waited_ms + 20


async def test_nonsense_at_the_door_is_refused_and_recorded_like_the_rest(rig, provider):
    await fill(rig, provider)
    head = b"POST /v1/chat/completions HTTP/1.0\r\nno colon\r\n\xff\x00: 1\r\nx-firstword-agent: \xff\r\n"
    status, headers, _ = await send_raw(rig, head + b"content-length: 2\r\n\r\n[\xff")
    assert (status, (await rig.record()).id) == (503, headers["x-firstword-request-id"])


async def test_the_door_refuses_nothing_else(start, provider):
    upstreams = {"main": {"base_url": provider.url, "api_key": "sk-provider"}}
    rig = await start(upstreams=upstreams, client_keys=[KEY], limits={"request_bytes": 1000})
    rig.http.headers["authorization"] = f"Bearer {KEY}"
    await fill(rig, provider)
    key = f"authorization: Bearer {KEY}\r\n"
    chunked = f"POST {CHAT} HTTP/1.1\r\nhost: x\r\n{key}transfer-encoding: chunked\r\n\r\n2\r\n{{}}\r\n0\r\n\r\n"
    cases = [
        (b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n", 200),
        (raw_request(), 401),
        (raw_request(path="/nowhere/chat/completions", headers=key), 404),
        (raw_request(chat(padding="x" * 1000), headers=key), 413),
        (raw_request(path="/v1/firstword/turns", headers=key), 400),  # its body was read, and holds no timings
        (raw_request(headers=key + "content-length: 1\r\n"), 400),
        (chunked.encode(), 503),
    ]
    for request, expected in cases:
        status, headers, _ = await send_raw(rig, request)
        assert (status, at_the_door(headers)) == (expected, False)
    status, headers, _ = await send_raw(rig, raw_request(headers=key))
    assert (status, at_the_door(headers)) == (503, True)


@pytest.mark.parametrize(("size", "silence"), [(10, 0), (200_000, 0), (2**20, 0), (10, 0.3)])
async def test_a_request_that_the_door_lets_in_arrives_whole(rig, provider, monkeypatch, size, silence):
    monkeypatch.setattr("proxy.net.door._PATIENCE", 0.1)
    _, streams = await fill(rig, provider)
    for seen in streams:
        seen.end(STOP, DONE)
    await until(lambda: not rig.relay.admission.in_flight)
    body = chat(padding="x" * size)
    reader, writer = await rig.connect()
    with closing(writer):
        writer.write(raw_request(body)[:-5])
        await asyncio.sleep(silence)
        writer.write(raw_request(body)[-5:])
        seen = await provider.next()
        seen.reply()
        assert b" 200 " in await reader.readline()
    assert seen.body == json.dumps(body).encode()


async def test_a_refusal_just_before_a_stop_is_recorded(provider, tmp_path, monkeypatch):
    monkeypatch.setattr("proxy.relay.early_refusals._RECORD_WITHIN", 60)
    async with Rig({"upstreams": {"main": {"base_url": provider.url}}, "records": str(tmp_path / "r.jsonl")}) as rig:
        await fill(rig, provider)
        await rig.ask()
    assert [each.error for each in rig.written()].count("overloaded") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells when bytes arrived")
@pytest.mark.slow
async def test_a_pause_and_a_thousand_connections_refuse_nothing_and_the_records_own_up(provider, tmp_path):
    raise_descriptor_limit()
    provider.always(*REPLY)
    settings = {"upstreams": {"main": {"base_url": provider.url}}, "limits": {"in_flight": 2000}}
    async with Process.serving(tmp_path, settings) as proxy:
        await proxy.ask()
        proxy.process.send_signal(signal.SIGSTOP)
        callers = [await proxy.connect() for _ in range(1000)]
        for _, writer in callers:
            writer.write(raw_request())
        await asyncio.sleep(0.8)
        proxy.process.send_signal(signal.SIGCONT)
        heads = [await reader.readline() for reader, _ in callers]
        await until(lambda: proxy.records_file.read_bytes().count(b"\n") == 1001)
        for _, writer in callers:
            writer.close()
    assert {head.split()[1] for head in heads} == {b"200"}
    paused = proxy.written()[1:]
    assert min(each.first_answer_ms for each in paused) > 750
    assert min(each.proxy_lag_ms for each in paused) > 750
    assert {each.budget for each in paused} == {"late"}


def test_the_report_puts_the_proxys_lag_first_and_keeps_it_out_of_the_providers_fit():
    calm = list(planted(200))
    held_up = [record(1000 + n, 5000.0, proxy_lag_ms=4600.0) for n in range(300)]
    refused = [record(2000, None, outcome="rejected", error="overloaded")]
    before, after = summarise(tally_of(calm)), summarise(tally_of(calm + held_up + refused))
    assert "proxy_overloaded" not in [finding.code for finding in before.findings]
    assert (after.findings[0].code, after.findings[0].requests) == ("proxy_overloaded", 301)
    assert "It refused 1 request. It delayed 300 requests, usually by 4.6 s." in after.findings[0].evidence
    assert [fit.requests for fit in after.fits] == [fit.requests for fit in before.fits] != []
