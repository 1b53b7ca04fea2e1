"""Turns on each wire, over real sockets."""

import asyncio
import json
import re
from collections import Counter

import pytest
from websockets.asyncio.client import connect

from proxy.lab import callers
from proxy.lab.provider import simulated_provider
from proxy.turns import live
from proxy.turns.grouping import calls_of
from tests.support.calls import tools_of
from tests.support.rig import CHAT, Rig, firstword, until
from tests.support.streams import DONE, STOP, TOOL_REPLY, assistant, calls_tool, chat, text, tool_result, user
from tests.support.wires import pass_down, pass_up, realtime_events, response_events

PATIENT = {"turn_budget": "60s", "budget": "60s", "stall_after": "60s"}
NAMED = {"x-firstword-call-id": "c1"}


def turns_in(records):
    (call,) = calls_of(records)
    return call.turns


async def test_a_tool_turn_reaches_the_metrics_and_show(start, provider):
    rig = await start(turn_budget="100ms")
    assert await rig.metric("connect_seconds_count", upstream="main") == 0
    provider.always(*TOOL_REPLY)
    await rig.ask(chat(user("A slot?")), headers=NAMED)
    await asyncio.sleep(0.2)
    provider.always()
    history = [user("A slot?"), calls_tool(), tool_result("10 am")]
    await rig.ask(chat(*history), headers=NAMED)
    first, second = await rig.records(2)
    assert ("silent_tool_call" in first.findings, second.turn_wait_ms > second.turn_tool_ms >= 190) == (True, True)
    assert await rig.metric("turns_total") == 0
    await rig.ask(chat(*history, assistant("Hello. Welcome."), user("Thanks")), headers=NAMED)
    assert await rig.metric("turns_total", verdict="late", basis="model", model="m") == 1
    for name in ("turn_wait_seconds_sum", "dead_air_seconds_sum"):
        assert await rig.metric(name) == pytest.approx(second.turn_wait_ms / 1000)
    assert await rig.metric("tool_seconds_sum", tool="find_slots") == pytest.approx(second.turn_tool_ms / 1000)
    assert re.search(r"(?s)Turn 1 +late .*tool find_slots \d+", (await firstword("show", "c1", rig.records_file))[1])
    shown = json.loads((await firstword("show", "c1", rig.records_file, "--json"))[1])
    assert shown["turns"][0]["requests"] == [first.id, second.id]


async def test_a_failure_is_not_counted_while_its_retry_is_open(start, provider, monkeypatch):
    monkeypatch.setattr(live, "AFTER_FAILURE", 1000)
    rig = await start(**PATIENT)
    asked = asyncio.create_task(rig.ask(headers=NAMED))
    (await provider.next()).reply_json({}, 500)
    await asked
    asked = asyncio.create_task(rig.ask(headers=NAMED))
    retry = await provider.next()
    await asyncio.sleep(1.1)
    assert await rig.metric("turns_total") == 0
    monkeypatch.setattr(live, "AFTER_QUIET", 0)
    retry.reply()
    await asked
    await until(lambda: rig.metric("turns_total", verdict="met"))
    assert await rig.metric("turns_total") == 1


@pytest.mark.parametrize("marker", "○◐✓●")
async def test_a_turn_marker_alone_is_silence_by_choice(rig, provider, marker):
    provider.always(text(marker), STOP, DONE)
    await rig.ask()
    record = await rig.record()
    assert (record.outcome, record.first_answer_ms, record.chose_silence) == ("ok", None, True)
    assert [turn.verdict for turn in turns_in([record])] == [None]


async def test_ending_tools_can_be_set(start, provider):
    rig = await start(ending_tools=["find*"])
    provider.always(*TOOL_REPLY)
    await rig.ask()
    assert (await rig.record()).chose_silence


async def test_labels_can_come_in_the_query_and_the_new_fields_are_filled(rig, provider):
    traced = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01", "x-firstword-spoken": "FALSE"}
    first = rig.send()
    held = await provider.next()
    provider.always()
    await rig.ask(path=CHAT + "?a=%2f&x-firstword-call-id=%2B91%201&X-Firstword-Release=v2&b", headers=traced)
    record, seen = await rig.record(), provider.requests[1]
    assert (seen.target, "x-firstword-spoken" in seen.headers, "traceparent" in seen.headers) == (
        CHAT + "?a=%2f&b",
        False,
        True,
    )
    assert (record.call_id, record.release, record.trace_id, record.spoken) == ("+91 1", "v2", "ab" * 16, False)
    assert (record.response_id, record.in_flight, record.instance.rpartition(":")[2]) == (
        "c",
        1,
        rig.url.rpartition(":")[2],
    )
    held.reply()
    await first
    assert (await rig.records(2))[1].prompt_version == record.prompt_version


async def test_a_new_socket_that_continues_a_response_is_the_same_call(start, sockets):
    rig = await start(upstreams={"main": {"base_url": sockets.url}}, **PATIENT)
    create = {"type": "response.create", "model": "m"}
    async with connect(rig.url.replace("http", "ws") + "/v1/responses") as agent:
        provider = await sockets.next()
        await pass_up(agent, provider, create | {"input": "Hi"})
        await pass_down(provider, agent, response_events("Hello."))
        await pass_up(agent, provider, create | {"input": "When?", "previous_response_id": "resp_1"})
        await pass_down(provider, agent, response_events("At ten. ", "Or", response_id="resp_2")[:5])
    await rig.records(2)
    async with connect(rig.url.replace("http", "ws") + "/v1/responses") as agent:
        provider = await sockets.next()
        heard = [user("When?"), assistant("At ten."), user("Ten is good")]
        await pass_up(agent, provider, create | {"input": heard, "previous_response_id": "resp_1"})
        await pass_down(provider, agent, response_events("Booked.", response_id="resp_3"))
    records = await rig.records(3)
    assert [(record.call_id, record.turn) for record in records] == [(records[0].call_id, turn) for turn in (1, 2, 3)]
    assert [turn.verdict for turn in turns_in(records)] == ["met"] * 3


async def test_realtime_turns_take_in_their_tools_and_first_audio_is_the_phrase(start, sockets):
    rig = await start(upstreams={"main": {"base_url": sockets.url}}, turn_budget="100ms", stall_after="60s")
    created, *_, done = realtime_events()
    spoke = [{"type": "input_audio_buffer.speech_started"}, {"type": "input_audio_buffer.speech_stopped"}]
    call = {"type": "response.output_item.added", "item": {"type": "function_call", "name": "find_slots"}}
    result = {"type": "conversation.item.create", "item": {"type": "function_call_output", "output": "10"}}
    async with connect(rig.url.replace("http", "ws") + "/v1/realtime?model=m") as agent:
        provider = await sockets.next()
        await pass_down(provider, agent, [*spoke, created, call, done])
        await asyncio.sleep(0.15)
        await pass_up(agent, provider, result, {"type": "response.create"})
        await pass_down(provider, agent, realtime_events())
        await pass_up(agent, provider, {"type": "response.create", "response": {"conversation": "none"}})
        await pass_down(provider, agent, [created, {"type": "response.output_text.delta", "delta": "NO"}, done])
        await pass_down(provider, agent, [*spoke, created])
        await asyncio.sleep(0.15)
        await pass_down(provider, agent, [spoke[0], realtime_events("cancelled")[-1], spoke[1], *realtime_events()])
        records = await rig.records(5)
    tool_turn, hung, last = turns_in(records)
    assert (tool_turn.verdict, len(tool_turn.requests)) == ("late", 2)
    assert len(tool_turn.side_requests + hung.side_requests) == 1, "it ran between them, so either may be nearer"
    assert (hung.verdict, last.wait_ms, last.number) == ("unanswered", records[-1].first_audio_ms, 3)


@pytest.mark.slow
async def test_for_one_run_of_the_demo_the_metrics_the_report_and_the_page_agree(stack, tmp_path, monkeypatch):
    url = await stack.enter_async_context(simulated_provider())
    upstreams = {"simulated": {"base_url": url}, "backed-up": {"base_url": url, "backup": {"after": "700ms"}}}
    rig = await stack.enter_async_context(Rig({"upstreams": upstreams, "records": str(tmp_path / "records.jsonl")}))
    traffic = asyncio.create_task(callers.make_calls(rig.url, 36))

    async def has_shown_everything():
        await asyncio.sleep(1)
        slow_tools = await rig.metric("tool_seconds_count") != await rig.metric("tool_seconds_bucket", le="3.0")
        return slow_tools and await rig.metric("turns_total", verdict="unanswered")

    await until(has_shown_everything, 90)
    traffic.cancel()
    await until(lambda: not rig.relay.active)
    monkeypatch.setattr(live, "AFTER_QUIET", 0)
    await until(lambda: page_is_settled(rig))
    verdicts = ("met", "late", "unanswered", "failed", "unknown")
    counted = {verdict: await rig.metric("turns_total", verdict=verdict) for verdict in verdicts}
    report = json.loads((await firstword("report", rig.records_file, "--json"))[1])["turns"]
    counts = re.findall(r'id="count-(\w+)"[^>]*><i[^>]*></i>(\d+)', await rig.page("/"))
    on_page = {verdict: int(count) for verdict, count in counts}
    assert counted == report["verdicts"]
    assert +Counter(counted) == on_page
    assert (report["side_requests"] > 0, report["not_known"]) == (True, {})


async def page_is_settled(rig):
    await asyncio.sleep(0.5)
    return "in progress" not in await rig.page("/")


async def test_a_new_socket_that_sends_the_whole_history_again_is_the_same_call(start, sockets):
    rig = await start(upstreams={"main": {"base_url": sockets.url}}, **PATIENT)
    create = {"type": "response.create", "model": "m"}
    async with connect(rig.url.replace("http", "ws") + "/v1/responses") as agent:
        provider = await sockets.next()
        await pass_up(agent, provider, create | {"input": [user("Hi")]})
        await pass_down(provider, agent, response_events("Hello."))
        await pass_up(agent, provider, create | {"input": [user("When?")], "previous_response_id": "resp_1"})
        await pass_down(provider, agent, response_events("At ten.", response_id="resp_2"))
    await rig.records(2)
    async with connect(rig.url.replace("http", "ws") + "/v1/responses") as agent:
        provider = await sockets.next()
        history = [user("Hi"), assistant("Hello."), user("When?"), assistant("At ten."), user("Ten is good")]
        await pass_up(agent, provider, create | {"input": history})
        await pass_down(provider, agent, response_events("Booked.", response_id="resp_3"))
    assert [(turn.number, turn.verdict) for turn in turns_in(await rig.records(3))] == [(n, "met") for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("session", "speech_ms", "pauses"),
    [
        ({}, 100, True),
        ({"output_audio_format": "g711_ulaw"}, 12_000, False),
        ({"audio": {"output": {"format": {"type": "audio/pcmu"}}}}, 12_000, False),
    ],
)
async def test_audio_is_timed_by_its_size_so_a_gap_behind_it_is_no_pause(start, sockets, session, speech_ms, pauses):
    rig = await start(upstreams={"main": {"base_url": sockets.url}}, **PATIENT)
    created, _, audio, done = realtime_events()
    async with connect(rig.url.replace("http", "ws") + "/v1/realtime?model=m") as agent:
        provider = await sockets.next()
        updated = {"type": "session.updated", "session": session | {"model": "m"}}
        await pass_down(provider, agent, [updated, created, audio | {"delta": "A" * (6400 if pauses else 128_000)}])
        await asyncio.sleep(0.4)
        await pass_down(provider, agent, [done])
        record = await rig.record()
    assert record.speech_ms == pytest.approx(speech_ms, abs=1)
    assert bool(record.longest_pause_ms) == pauses


SPOKE = [{"type": "input_audio_buffer.speech_started"}, {"type": "input_audio_buffer.speech_stopped"}]
TOOL_TAKES = 0.3  # seconds, at least


@pytest.mark.parametrize("response_ends_first", [True, False])
async def test_a_tool_that_a_realtime_provider_runs_is_a_tool_and_no_empty_reply(start, sockets, response_ends_first):
    rig = await start(upstreams={"main": {"base_url": sockets.url}}, **PATIENT)
    created, *_, done = realtime_events()
    call = {"type": "response.output_item.added", "item": {"type": "mcp_call", "name": "search_docs"}}
    completed = {"type": "response.mcp_call.completed", "item_id": "mcp_1"}
    async with connect(rig.url.replace("http", "ws") + "/v1/realtime?model=m") as agent:
        provider = await sockets.next()
        await pass_down(provider, agent, [*SPOKE, created, call, *[done] * response_ends_first])
        await asyncio.sleep(TOOL_TAKES)
        await pass_down(provider, agent, [completed] if response_ends_first else [completed, done])
        await pass_up(agent, provider, {"type": "response.create"})
        await pass_down(provider, agent, realtime_events())
        records = await rig.records(2)
    (turn,) = turns_in(records)
    ((name, ms),) = tools_of(turn)
    assert ([each.outcome for each in records], turn.verdict, name) == (["ok", "ok"], "met", "search_docs")
    assert 1000 * TOOL_TAKES - 5 <= ms <= turn.wait_ms
    assert turn.stages["tool"] >= ms - 1


async def test_spoken_responses_out_of_band_cover_a_tool_and_add_no_turn(start, sockets):
    rig = await start(upstreams={"main": {"base_url": sockets.url}}, **PATIENT)
    created, *_, done = realtime_events()
    call = {"type": "response.output_item.added", "item": {"type": "function_call", "name": "find_slots"}}
    result = {"type": "conversation.item.create", "item": {"type": "function_call_output", "output": "10"}}
    async with connect(rig.url.replace("http", "ws") + "/v1/realtime?model=m") as agent:
        provider = await sockets.next()
        await pass_down(provider, agent, [*SPOKE, created, call, done])
        for _ in range(2):
            await asyncio.sleep(TOOL_TAKES / 2)
            await pass_up(agent, provider, {"type": "response.create", "response": {"conversation": "none"}})
            await pass_down(provider, agent, realtime_events())
        await asyncio.sleep(0.01)
        await pass_up(agent, provider, result, {"type": "response.create"})
        await pass_down(provider, agent, realtime_events())
        records = await rig.records(4)
    (turn,) = turns_in(records)
    ((_, ms),) = tools_of(turn)
    assert (len(turn.requests), ms >= 1000 * TOOL_TAKES, turn.wait_ms < ms + records[0].duration_ms) == (4, True, True)


@pytest.mark.parametrize(
    ("words", "structured", "asks"),
    [('{"mood": "Calm. Warm.", "say": "Hello"}', True, False), ("[laughs] Your name? ", False, True)],
)
async def test_a_record_says_whether_its_reply_was_json_or_a_question(rig, provider, words, structured, asks):
    provider.always(*map(text, words), STOP, DONE)
    await rig.ask()
    record = await rig.record()
    assert (record.structured, record.ends_in_question) == (structured, asks)
    assert turns_in([record])[0].not_known == ("structured" if structured else None)
