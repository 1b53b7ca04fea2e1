"""A shadow over real sockets: what it is sent, and that no caller can tell that it is there."""

import asyncio
import json

import msgspec
import pytest
from msgspec.structs import replace

from proxy.config import file as config_file
from proxy.model.shadow import Pair, ShadowRecord
from proxy.problems import BadInput
from proxy.relay import shadows
from tests.support.provider import Provider
from tests.support.rig import Process, config_text, free_port, until
from tests.support.streams import DONE, ERROR, REPLY, ROLE, TOOL_REPLY, chat, delta, text, tool, usage, user

WHOLE = b"".join(REPLY)
KEY = {"authorization": "Bearer agents-own-key"}


@pytest.fixture
async def candidate(stack):
    return await stack.enter_async_context(Provider())


def settings(provider, url, backup=None, **shadow):
    shadow = {"name": "oss", "upstream": "other", "model": "n", "share": "100%"} | shadow
    main = {"base_url": provider.url, "shadow": shadow, "backup": backup}
    return {"upstreams": {"main": main, "other": {"base_url": url}}}


@pytest.fixture
async def shadowed(start, provider, candidate, monkeypatch):
    monkeypatch.setattr("proxy.relay.overload._GOOD_PASS", 10)  # a busy machine must not look like a busy proxy

    async def shadowed(url=None, more=None, **shadow):
        return await start(**settings(provider, url or candidate.url, **shadow), **more or {})

    return shadowed


async def shadow_records(rig, count):
    def written():
        lines = rig.records_file.read_bytes().split(b"\n")[:-1]
        return [msgspec.json.decode(line, type=ShadowRecord) for line in lines if b'"event":"shadow"' in line]

    await until(lambda: len(written()) >= count)
    return written()


def call(name):
    return {"x-firstword-call-id": name}


@pytest.mark.usefixtures("shadowed")
async def test_the_candidate_is_asked_the_same_with_its_own_model_key_and_settings(start, provider, candidate):
    config = settings(provider, candidate.url, set={"reasoning_effort": "low"})
    config["upstreams"]["other"]["api_key"] = "candidates-key"
    prices = {"other:n": {"input": 1, "output": 2}}
    rig = await start(**config, client_keys=["agents-own-key"], prices=prices)
    provider.always()
    body = chat(user("मुझे कल का समय चाहिए"))
    labels = call("c1") | {"x-firstword-agent": "desk", "x-firstword-language": "hi"}
    assert (await rig.ask(body, headers=KEY | labels)).data == WHOLE
    seen = await candidate.next()
    assert seen.json == body | {"model": "n", "reasoning_effort": "low"}
    assert dict(seen.headers).keys() == {"Host", "authorization", "Content-Length"}
    assert seen.headers["authorization"] == "Bearer candidates-key"
    seen.reply(text("Other words."), *REPLY[3:])
    (shadow,), real = await shadow_records(rig, 1), await rig.record()
    assert (shadow.shadow, shadow.shadow_of, shadow.target, shadow.outcome) == ("oss", real.id, "other:n", "ok")
    assert (shadow.call_id, shadow.agent, shadow.language, shadow.cost_usd) == ("c1", "desk", "hi", 30e-6)
    assert (real.shadow, real.shadow_result) == ("oss", "sent")
    assert await rig.metric("requests_total") == 1
    assert await rig.metric("tokens_total", kind="prompt") == 20
    assert await rig.metric("shadow_requests_total", shadow="oss", result="sent") == 1
    assert await rig.metric("shadow_first_phrase_seconds_count", side="candidate") == 1


FAULTS = {
    "hung": (lambda seen: None, "timeout"),
    "stalled": (lambda seen: seen.start(ROLE, text("Hello.")), "stalled"),
    "reset": (lambda seen: seen.reset(), "connect_error"),
    "500": (lambda seen: seen.reply_json({}, 500), "http_error"),
    "error in its stream": (lambda seen: seen.reply(ROLE, ERROR), "stream_error"),
    "not HTTP": (lambda seen: seen.raw(b"\x00\xff" * 50), "connect_error"),
    "endless": (lambda seen: seen.start(*[text("word " * 2000)] * 300), "truncated"),
    "dead": (None, "connect_error"),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_failing_shadow_changes_no_byte_of_a_call(shadowed, provider, candidate, fault):
    candidate.answer, outcome = FAULTS[fault]
    timeouts = {"first_answer": "1s", "stall": "1s"} if fault in ("hung", "stalled") else {}
    rig = await shadowed(None if candidate.answer else f"http://127.0.0.1:{free_port()}", {"timeouts": timeouts})
    provider.always()
    sent = b'{ "stream":true,"model": "m", "messages":[{"role":"user","content":"Hi"}] }'
    for _ in range(2):
        reply = await rig.ask(sent)
        assert (reply.status, reply.data, provider.requests[-1].body) == (200, WHOLE, sent)
    assert [each.outcome for each in await shadow_records(rig, 2)] == [outcome] * 2
    assert [each.outcome for each in await rig.records(2)] == ["ok"] * 2
    assert await rig.metric("shadow_failures_total", side="candidate") == 2
    assert await rig.metric("shadow_failures_total", side="original") == 0


async def test_on_one_provider_the_real_request_is_first_and_keeps_its_connection(shadowed, provider):
    rig = await shadowed(upstream="main")
    connections = set()
    for number in range(1, 4):
        asking = asyncio.ensure_future(rig.ask())
        real, shadow = await provider.next(), await provider.next()
        assert (real.json["model"], shadow.json["model"]) == ("m", "n")
        connections.add(real.connection)
        real.reply()
        await asking
        await rig.records(number)
    assert len(connections) == 1  # while three shadows hang


async def test_a_barge_in_leaves_the_shadow_running(shadowed, provider, candidate):
    rig = await shadowed()
    sending = rig.send()
    real, shadow = await provider.next(), await candidate.next()
    sending.cancel()
    await real.closed()
    assert (await rig.record()).outcome == "cancelled"
    shadow.reply()
    assert (await shadow_records(rig, 1))[0].outcome == "ok"


async def test_a_shadow_that_ends_first_still_joins_a_call_that_has_no_id(shadowed, provider, candidate):
    rig = await shadowed()
    asking = asyncio.ensure_future(rig.ask())
    (await candidate.next()).reply()
    await until(lambda: rig.relay.shadows.pools.of(candidate.url).idle)
    (await provider.next()).reply()
    await asking
    assert (await shadow_records(rig, 1))[0].call_id == (await rig.record()).call_id


@pytest.mark.usefixtures("shadowed")
async def test_an_original_that_cannot_be_reached_is_compared_too(start, candidate, provider):
    config = settings(provider, candidate.url)
    config["upstreams"]["main"]["base_url"] = f"http://127.0.0.1:{free_port()}"
    rig = await start(**config)
    candidate.always()
    assert (await rig.ask()).status == 502
    pair = Pair(await rig.record(), *await shadow_records(rig, 1))
    assert (pair.original.has_failed, pair.candidate.has_failed) == (True, False)


async def test_an_original_is_not_credited_with_what_its_backup_did(shadowed, provider, candidate):
    rig = await shadowed(backup={"model": "b"})
    candidate.always()
    provider.answer = lambda seen: seen.reply() if seen.json["model"] == "b" else seen.reply_json({}, 500)
    assert (await rig.ask()).data == WHOLE
    assert Pair(await rig.record(), *await shadow_records(rig, 1)).original.has_failed
    assert len(candidate.requests) == 1


async def test_whole_calls_are_chosen_and_replicas_agree(shadowed, provider, candidate, tmp_path):
    provider.always()
    candidate.always()
    chosen = []
    for replica in "ab":
        rig = await shadowed(share="25%", for_model="m", more={"records": str(tmp_path / replica)})
        for number in range(60):
            await rig.ask(headers=call(f"c{number}"))
        await rig.ask(chat(model="classifier"), headers=call("c0"))
        records = await rig.records(61)
        chosen.append({each.call_id for each in records if each.shadow})
        assert not records[-1].shadow
    assert chosen[0] == chosen[1] and 8 <= len(chosen[0]) <= 22


MESSAGES, RESPONSES, GEMINI = "/v1/messages", "/v1/responses", "/v1/models/m:streamGenerateContent?alt=sse"
ASK = {"model": "m", "stream": True, "input": "Hi", "store": False}
CONTENTS = {"contents": [{"parts": [{"text": "Hi"}]}]}


@pytest.mark.parametrize(
    ("path", "body", "result"),
    [
        (None, chat(stream=False), "not_streamed"),
        (None, chat(user("x" * 2**20)), "too_large"),
        (None, chat(user([{"type": "file", "file": {"file_id": "f"}}])), "cannot_copy"),
        (RESPONSES, ASK | {"previous_response_id": "r"}, "cannot_copy"),
        (None, chat(web_search_options={}), "provider_tools"),
        (None, chat(tools=[{"type": "browser_search"}]), "provider_tools"),
        (RESPONSES, ASK | {"tools": [{"type": "mcp", "server_url": "x"}]}, "provider_tools"),
        (MESSAGES, chat(tools=[{"type": "web_search_20250305", "name": "web_search"}]), "provider_tools"),
        (MESSAGES, chat(mcp_servers=[{"name": "x"}]), "provider_tools"),
        (GEMINI, CONTENTS | {"tools": [{"googleSearch": {}}]}, "provider_tools"),
        (None, chat(user('"web_search_options"'), tools=[{"type": "function"}], plugins=None), "sent"),
        (RESPONSES, ASK | {"tools": [{"type": "function", "name": "book"}]}, "sent"),
        (MESSAGES, chat(tools=[{"name": "book", "input_schema": {}}]), "sent"),
        (GEMINI, CONTENTS | {"tools": [{"functionDeclarations": []}]}, "sent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_must_not_be_sent_twice_is_skipped_and_counted(shadowed, provider, candidate, path, body, result):
    rig = await shadowed()
    provider.always()
    candidate.always()
    await rig.ask(body, path or "/v1/chat/completions")
    assert (await rig.record()).shadow_result == result
    assert await rig.metric("shadow_requests_total", result=result) == 1
    await shadow_records(rig, result == "sent")
    assert len(candidate.requests) == (result == "sent")


async def test_shadows_are_bounded(shadowed, provider, monkeypatch):
    monkeypatch.setattr(shadows, "MAX_RUNNING", 2)
    rig = await shadowed()
    provider.always()
    for _ in range(4):
        assert (await rig.ask()).data == WHOLE
    assert [each.shadow_result for each in await rig.records(4)] == ["sent", "sent", "too_many", "too_many"]


async def test_shadows_are_dropped_before_any_call_is_refused(shadowed, provider, candidate):
    rig = await shadowed(more={"limits": {"in_flight": 4}})
    asking, waiting = [], []
    for number in range(4):
        asking.append(asyncio.ensure_future(rig.ask()))
        waiting.append(await provider.next())
        if number < 2:
            await candidate.next()
    for seen, reply in zip(reversed(waiting), reversed(asking), strict=True):
        seen.reply()
        assert (await reply).data == WHOLE
    assert [each.shadow_result for each in await rig.records(4)] == ["busy", "busy", "sent", "sent"]


async def test_overload_ends_the_shadows_that_are_running(shadowed, provider, candidate, monkeypatch):
    rig = await shadowed()
    provider.always()
    await rig.ask()
    running = await candidate.next()
    overload = rig.relay.admission.overload
    monkeypatch.setattr(overload, "observe", lambda *load: setattr(overload, "limit", 8))
    await running.closed()
    await rig.ask()
    assert [each.shadow_result for each in await rig.records(2)] == ["sent", "busy"]


@pytest.mark.parametrize("who", ["the shadow", "the shadow, in its stream", "a real call", "a backup"])
async def test_any_429_there_pauses_it_for_a_minute(shadowed, provider, candidate, who):
    rig = await shadowed(backup={"upstream": "other"}, for_model="m")
    candidate.answer = lambda seen: seen.reply_json({}, 429)
    provider.always()
    if who == "the shadow, in its stream":
        candidate.always(b'data: {"error": {"code": 429}}\n\n')
    if who == "a backup":
        provider.answer = lambda seen: seen.reply() if seen.json["model"] == "m" else seen.reply_json({}, 500)
    first = {"a real call": (chat(), "/other/v1/chat/completions"), "a backup": (chat(model="x"),)}
    await rig.ask(*first.get(who, ()))
    await shadow_records(rig, who.startswith("the shadow"))
    candidate.always()
    await rig.ask()
    for pools in (rig.relay.pools, rig.relay.shadows.pools):
        pools.of(candidate.url).rate_limited_at -= 60
    await rig.ask()
    assert [each.shadow_result for each in await rig.records(3)][1:] == ["rate_limited", "sent"]


async def test_a_429_elsewhere_does_not_pause_it(shadowed, provider):
    rig = await shadowed()
    provider.answer = lambda seen: seen.reply_json({}, 429)
    await rig.ask()
    await rig.ask()
    assert [each.shadow_result for each in await rig.records(2)] == ["sent", "sent"]


def calling(arguments, name="find_slots"):
    return tool(arguments, name), delta("tool_calls"), usage(), DONE


@pytest.mark.parametrize(
    ("reply", "match"),
    [
        (calling('{"n": 2.0,\n"day":' + json.dumps("कल सुबह") + "}"), "same"),
        (calling('{"day": "परसों", "n": 2}'), "other arguments"),
        (calling('{"day": "कल सुबह", "n": 2}', "cancel"), "other tool"),
        (calling('{"day":'), "other arguments"),
        (REPLY, "missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_arguments_are_compared_by_meaning_and_never_stored(shadowed, provider, candidate, reply, match):
    rig = await shadowed()
    provider.always(*calling('{"day": "कल सुबह", "n": 2}'))
    candidate.always(*reply)
    await rig.ask()
    await rig.ask()
    pairs = list(map(Pair, await rig.records(2), await shadow_records(rig, 2)))
    assert [pair.tool_match for pair in pairs] == [match] * 2
    assert pairs[0].shadow.tool_arguments_invalid == (reply == calling('{"day":'))
    assert await rig.metric("shadow_tool_calls_total", match=match.replace(" ", "_")) == 2
    assert pairs[0].real.tool_argument_hashes != pairs[1].real.tool_argument_hashes  # so none can be looked up
    assert "कल" not in rig.records_file.read_text() and "u0915" not in rig.records_file.read_text()


async def test_a_request_with_no_shadow_has_no_hashes(rig, provider):
    provider.always(*TOOL_REPLY)
    await rig.ask()
    assert (await rig.record()).tool_argument_hashes == ()


async def test_a_reload_starts_and_stops_it(shadowed, provider, candidate):
    rig = await shadowed()
    provider.always()
    with_shadow = rig.relay.config
    without = replace(with_shadow, upstreams={"main": replace(with_shadow.upstreams["main"], shadow=None)})
    for config in (without, with_shadow, without):
        rig.server.reload(lambda config=config: config)
        await rig.ask()
    assert [each.shadow for each in await rig.records(3)] == [None, "oss", None]
    (await candidate.next()).reply()  # it began before its upstream was taken away
    assert (await shadow_records(rig, 1))[0].outcome == "ok"
    assert await rig.metric("watch_errors_total") == 0


def parsed(provider, **shadow):
    return config_file.parse(config_text(settings(provider, "http://127.0.0.1:1/v1", **shadow)).encode(), "c.yaml")


@pytest.mark.parametrize(
    ("shadow", "shares_with", "is_elsewhere"),
    [
        ({}, None, True),
        ({"upstream": None}, "main's real calls", False),
        ({"backup": {"upstream": "other"}}, "main's backup", True),
    ],
)
async def test_it_warns_of_a_shared_rate_limit_and_of_a_second_provider(provider, shadow, shares_with, is_elsewhere):
    config = parsed(provider, **shadow)
    shared = [warning for warning in config.warnings() if "rate limit" in warning]
    assert [shares_with in warning for warning in shared] == ([True] if shares_with else [])
    assert ("Callers' words will reach a second provider, 127.0.0.1:1." in config.shadow_notices()[0]) == is_elsewhere


@pytest.mark.parametrize(
    ("shadow", "problem"),
    [
        ({"name": None}, "name: is missing"),
        ({"name": "two words"}, "use only letters"),
        ({"upstream": "grok"}, "is not an upstream: choose from main, other"),
        ({"set": {"model": "x"}}, "has its own model key"),
        ({"share": "150%"}, "shadow.share"),
    ],
)
async def test_a_bad_setting_is_named(provider, shadow, problem):
    with pytest.raises(BadInput, match=problem):
        parsed(provider, **shadow)


@pytest.mark.slow
async def test_start_up_names_the_second_provider_and_a_hung_shadow_does_not_hold_up_the_exit(
    provider, candidate, tmp_path
):
    provider.always()
    async with Process.serving(tmp_path, settings(provider, candidate.url)) as proxy:
        await until(lambda: f"will reach a second provider, 127.0.0.1:{candidate.port}" in proxy.stderr)

        async def is_shadowed():
            return await proxy.ask() and candidate.requests

        await until(is_shadowed)
        proxy.process.terminate()
        assert await proxy.exit_code() == 0
        assert {each.outcome for each in await shadow_records(proxy, 1)} <= {"cancelled", "abandoned"}
