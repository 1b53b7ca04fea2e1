"""Responses and Messages over HTTP."""

import json

import anthropic
import openai
import pytest

from proxy.watch.timeline import ToolCall
from tests.support.rig import firstword, until
from tests.support.streams import HINDI, assistant, result, user, watch
from tests.support.wires import as_sse, message_events, response_events

ESCAPED, READABLE = json.dumps([HINDI]), json.dumps([HINDI], ensure_ascii=False)


def responses_body(content):
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": content}
    items = [user("कब?"), call, {"type": "function_call_output", "call_id": "c", "output": content}]
    return {"model": "m", "stream": True, "instructions": "Be brief.", "input": items, "tools": [{"name": "f"}]}


def messages_body(content):
    use = {"type": "tool_use", "id": "c", "name": "f", "input": {"json": content, "prose": r"\u0915"}}
    answer = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": content}]}
    turns = [user("कब?"), assistant([use]), user([answer])]
    return {
        "model": "m",
        "stream": True,
        "system": [{"text": "Be brief."}],
        "messages": turns,
        "tools": [{"name": "f"}],
    }


FORMATS = {"responses": (responses_body, response_events), "messages": (messages_body, message_events)}


@pytest.mark.parametrize("stream", [True, False])
async def test_the_openai_client_speaks_responses(rig, provider, stream):
    events = response_events("Hi. ", "There")
    provider.answer = lambda seen: seen.reply(*as_sse(events)) if stream else seen.reply_json(events[-1]["response"])
    async with openai.AsyncOpenAI(base_url=rig.url + "/v1", api_key="k") as client:
        reply = await client.responses.create(model="m", input="Hi", stream=stream)
        assert ([event async for event in reply][-1].response if stream else reply).output_text == "Hi. There"
    record = await rig.record()
    assert (record.api, record.outcome, record.prompt_tokens, record.cached_tokens) == ("responses", "ok", 30, 10)
    assert (record.first_phrase_ms is not None) == stream


@pytest.mark.parametrize("stream", [True, False])
async def test_the_anthropic_client_speaks_messages_with_a_configured_key(start, provider, stream):
    upstreams = {"claude": {"base_url": provider.url, "api_key": "real"}}
    rig = await start(upstreams=upstreams, client_keys=["mine"], admin_listen="127.0.0.1:0")
    events = message_events("Hi. ", "There")
    whole = events[0]["message"] | {"content": [{"type": "text", "text": "Hi. There"}], "stop_reason": "end_turn"}
    provider.answer = lambda seen: seen.reply(*as_sse(events)) if stream else seen.reply_json(whole)
    question = {"model": "m", "max_tokens": 9, "messages": [user("Hi")]}
    async with anthropic.AsyncAnthropic(base_url=rig.url + "/claude", api_key="mine") as client:
        if stream:
            async with client.messages.stream(**question) as reply:
                assert await reply.get_final_text() == "Hi. There"
        else:
            assert (await client.messages.create(**question)).content[0].text == "Hi. There"
    assert (provider.requests[0].target, provider.requests[0].headers["x-api-key"]) == ("/v1/messages", "real")
    record = await rig.record()
    assert (record.api, record.outcome, record.prompt_tokens, record.cached_tokens) == ("messages", "ok", 30, 10)


def test_an_anthropic_error_and_a_providers_own_tool():
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    assert watch(*as_sse([*message_events("Hi")[:3], error]), api="messages").error == "overloaded_error"
    search = {"type": "content_block_start", "content_block": {"type": "server_tool_use", "name": "web_search"}}
    arguments = {"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": "{}"}}
    timeline = watch(*as_sse([search, arguments]), api="messages")
    assert (timeline.first_answer, result(timeline)) == (None, "truncated")


def test_a_responses_tool_call_is_read_once_streamed_or_not():
    events = response_events(call='{"a": 1}')
    for reads in (as_sse(events), [json.dumps(events[-1]["response"]).encode()]):
        assert watch(*reads, api="responses").tool_calls == [ToolCall("find_slots", '{"a": 1}')]


@pytest.mark.parametrize("api", FORMATS)
async def test_repair_audit_capture_and_replay_cover_the_format(start, provider, tmp_path, api):
    body, events = FORMATS[api]
    rig = await start(capture={"dir": str(tmp_path / "captures")})
    provider.always(*as_sse(events("Hi")))
    await rig.ask(body(ESCAPED), f"/v1/{api}")
    assert provider.requests[0].json == body(READABLE)
    record = await rig.record()
    assert (set(record.escapes), set(record.findings) - {"cold_connection"}) == (
        {"tool_arguments", "tool_result"},
        {"escaped_text"},
    )
    assert (record.system_bytes, record.tool_result_bytes) == (9, len(READABLE.encode()))
    assert (record.script, record.turn, list(record.tools)) == ("Devanagari", 1, ["f"])
    await until(lambda: list(tmp_path.glob("captures/*/*.json")))
    assert "tool result c  [repaired]" in (await firstword("show", record.id, tmp_path / "captures"))[1]
    assert (await firstword("replay", tmp_path / "captures", "--to", "x", "--upstream", provider.url))[0] == 0
    assert (provider.requests[1].target, provider.requests[1].json) == (f"/v1/{api}", body(READABLE) | {"model": "x"})


@pytest.mark.parametrize("api", FORMATS)
async def test_a_backup_races_within_the_format(start, provider, api):
    rig = await start(upstreams={"main": {"base_url": provider.url, "backup": {"model": "b", "after": "1ms"}}})
    body, events = FORMATS[api]
    reads = as_sse(events("Hi"))
    provider.answer = lambda seen: seen.reply(*reads) if seen.json["model"] == "b" else seen.start(*reads[:2])
    assert (await rig.ask(body("[]"), f"/v1/{api}")).data == b"".join(reads)
    assert (await rig.record()).backup_won


async def test_previous_response_id_joins_requests_into_a_call(rig, provider):
    for number, previous in enumerate([None, None, "resp_0"]):
        provider.always(*as_sse(response_events("Hi", response_id=f"resp_{number}")))
        await rig.ask({"model": "m", "stream": True, "input": "Yes", "previous_response_id": previous}, "/v1/responses")
    first, other, second = await rig.records(3)
    assert (second.call_id, second.turn, second.prefix_change) == (first.call_id, 2, None)
    assert other.call_id != first.call_id
