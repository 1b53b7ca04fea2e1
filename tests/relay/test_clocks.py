"""Marks and outcomes, over real sockets."""

import asyncio
import json
from time import perf_counter

import aiohttp
import pytest

from tests.support.rig import free_port, raw_request
from tests.support.streams import DONE, REPLY, ROLE, STOP, chat, delta, text, usage


async def test_each_mark_lies_between_its_sending_and_its_arrival(rig, provider):
    before_request = perf_counter()
    asked = rig.send()
    seen = await provider.next()
    after_request = perf_counter()
    seen.start()
    response, bounds = await asked, {}
    script = {"chunk": ROLE, "reasoning": delta(reasoning="Hm"), "content": text("Hi."), "phrase": text(" Yes")}
    for mark, read in script.items():
        await asyncio.sleep(0.1)
        sent = perf_counter()
        seen.send(read)
        await response.content.readexactly(len(read))
        bounds[mark] = (sent - after_request, perf_counter() - before_request)
    seen.end(STOP, DONE)
    record = await rig.record()
    for mark, (earliest, latest) in bounds.items():
        assert earliest <= getattr(record, f"first_{mark}_ms") / 1000 <= latest
        seconds = await rig.metric(f"time_to_first_{mark}_seconds_sum", upstream="main", model="m", agent="default")
        assert seconds == pytest.approx(getattr(record, f"first_{mark}_ms") / 1000)
    assert (record.first_answer_ms, record.served_model, record.finish_reason) == (
        record.first_content_ms,
        "m-1",
        "stop",
    )


async def test_the_clock_starts_when_the_request_is_whole(rig, provider):
    provider.always()
    reader, writer = await rig.connect()
    writer.write(raw_request()[:-1])
    await asyncio.sleep(0.3)
    whole = perf_counter()
    writer.write(b"}")
    await reader.readuntil(b"0\r\n\r\n")
    elapsed = perf_counter() - whole
    assert (await rig.record()).first_answer_ms / 1000 <= elapsed


@pytest.mark.parametrize("sent", [None, [ROLE], [ROLE, text("Hi")]], ids=["before headers", "after role", "mid-text"])
async def test_a_barge_in_closes_the_silent_provider_and_keeps_the_marks(start, provider, sent):
    rig = await start(budget="60s", stall_after="60s")
    reader, writer = await rig.connect()
    writer.write(raw_request())
    seen = await provider.next()
    if sent:
        seen.start(*sent)
        await reader.readuntil(sent[-1])
    writer.close()
    await seen.closed()
    record, answered = await rig.record(), len(sent or ()) == 2
    assert (record.outcome, record.budget) == ("cancelled", "met" if answered else None)
    assert await rig.metric("time_to_first_chunk_seconds_count") == (1 if sent else None)
    assert await rig.metric("time_to_first_content_seconds_count") == (1 if answered else None)


@pytest.mark.parametrize(
    ("stall_after", "expected"), [("60s", ("cancelled", "late")), ("20ms", ("abandoned", "failed"))]
)
async def test_leaving_after_a_wait_counts_against_the_budget(start, provider, stall_after, expected):
    rig = await start(budget="20ms", stall_after=stall_after)
    asked = rig.send()
    await provider.next()
    await asyncio.sleep(0.05)
    asked.cancel()
    record = await rig.record()
    assert (record.outcome, record.budget) == expected


@pytest.mark.parametrize(("last_read", "rest"), [(DONE, []), (STOP, [usage(), DONE])], ids=["done", "finish"])
async def test_an_agent_that_closes_at_the_end_costs_neither_usage_nor_the_connection(rig, provider, last_read, rest):
    for turn in (1, 2):
        reader, writer = await rig.connect()
        writer.write(raw_request())
        seen = await provider.next()
        seen.start(*REPLY[: REPLY.index(last_read) + 1])
        await reader.readuntil(last_read)
        writer.close()
        await asyncio.sleep(0.05)
        seen.end(*rest)
        record = (await rig.records(turn))[-1]
        assert (record.outcome, record.prompt_tokens, record.connection_reused) == ("ok", 20, turn == 2)
    assert provider.accepted == 1


async def test_a_provider_that_never_ends_a_finished_reply_is_let_go(rig, provider):
    asked = rig.send()
    seen = await provider.next()
    seen.start(*REPLY)
    response = await asked
    await response.content.readuntil(DONE)
    response.close()
    await seen.closed()
    assert (await rig.record()).outcome == "ok"


async def test_a_reply_that_is_not_streamed_has_no_marks_or_verdict(rig, provider):
    choice = {"message": {"content": "Hi"}, "finish_reason": "stop"}
    provider.answer = lambda seen: seen.reply_json({"choices": [choice], "usage": {"prompt_tokens": 4}})
    response = await rig.ask(chat(stream=False))
    assert response.headers["content-length"] == str(len(response.data))
    record = await rig.record()
    assert (record.outcome, record.prompt_tokens, record.stream) == ("ok", 4, False)
    assert (record.first_chunk_ms, record.first_answer_ms, record.budget) == (None, None, None)
    assert await rig.metric("request_duration_seconds_count", stream="false") == 1


async def beat(seen, *reads):
    seen.start(*reads)
    while True:
        seen.send(b": ping\n\n", delta(content=""), *([] if reads else [delta(reasoning="hm")]))
        await asyncio.sleep(0.02)


@pytest.mark.parametrize(
    ("timeout", "answer", "outcome"),
    [
        ("first_answer", beat, "timeout"),
        ("stall", lambda seen: beat(seen, text("Hi")), "stalled"),
        ("idle", lambda seen: seen.start(text("Hi")), "stalled"),
    ],
)
async def test_a_timeout_breaks_the_reply_and_counts_as_a_failure(start, provider, timeout, answer, outcome):
    rig = await start(timeouts={timeout: "600ms"})
    provider.answer = answer
    with pytest.raises(aiohttp.ClientPayloadError):
        await rig.ask()
    await provider.requests[0].closed()
    record = await rig.record()
    assert (record.outcome, record.error, record.budget) == (outcome, f"{timeout}_timeout", "failed")
    assert await rig.metric("time_to_first_chunk_seconds_count") is None
    assert await rig.metric("stalls_total") == (outcome == "stalled")


async def test_a_timeout_before_the_headers_is_a_504(start):
    rig = await start(timeouts={"idle": "50ms"})
    assert (await rig.ask()).status == 504
    record = await rig.record()
    assert (record.outcome, record.status) == ("timeout", 504)


async def test_a_healthy_stream_outlives_every_timeout(start, provider):
    rig = await start(timeouts=dict.fromkeys(("request", "connect", "idle", "first_answer", "stall"), "1s"))

    async def talk(seen):
        seen.start()
        for _ in range(50):
            seen.send(text("word "))
            await asyncio.sleep(0.04)
        seen.end(STOP)

    provider.answer = talk
    await rig.ask()
    assert (await rig.record()).outcome == "ok"


async def test_heartbeats_do_not_hide_a_stall(start, provider):
    rig = await start(stall_after="100ms")
    asked = rig.send()
    seen = await provider.next()
    seen.start(text("Hi"))
    response = await asked
    await response.content.readany()
    for _ in range(10):
        seen.send(b": ping\n\n", delta(content=""))
        await asyncio.sleep(0.02)
    seen.end(STOP)
    record = await rig.record()
    assert (record.outcome, record.stall, record.longest_gap_ms > 150) == ("ok", True, True)


async def test_an_unreachable_provider_is_one_clear_error(start):
    port = free_port()
    rig = await start(upstreams={"main": {"base_url": f"http://127.0.0.1:{port}/v1?key=secret"}})
    response = await rig.ask()
    message = f"firstword: cannot reach http://127.0.0.1:{port}: connection refused"
    assert json.loads(response.data) == {"error": {"message": message, "type": "server_error", "code": "connect"}}
    record = await rig.record()
    assert (response.status, record.outcome, record.budget) == (502, "connect_error", "failed")
    assert await rig.metric("requests_total", model="other", outcome="connect_error") == 1
    assert await rig.metric("upstream_responses_total") == 0


async def test_a_reply_that_only_the_close_ends_arrives_whole(rig, provider):
    provider.answer = lambda seen: (seen.raw(b"HTTP/1.0 200 OK\r\n\r\n" + b"".join(REPLY)), seen.close())
    assert (await rig.ask()).data == b"".join(REPLY)
    assert (await rig.record()).outcome == "ok"
