"""Each example in docs/guide/connect.md is run as it is printed, with only its addresses changed."""

import json
import re

import pytest
import yaml

from tests.real.examples import BLOCKS, EXAMPLES, PAGE, PROXY, Runners
from tests.real.hosts import PATHS, WORDS, mock_of
from tests.support.rig import free_port
from tests.support.streams import HINDI

ANSWER = "".join(WORDS)
(CONFIG,) = [block for language, block in BLOCKS if language == "yaml"]
UPSTREAMS = list(yaml.safe_load(CONFIG)["upstreams"])


def upstream_of(example):
    name = re.search(rf"{PROXY}/([\w-]+)", example.body)[1]
    return UPSTREAMS[0] if name == "v1" else name


def each_of(examples):
    def case(example):
        name = "fallback" if example.is_fallback else re.match(r"llm = ([\w.]+)", example.body)[1]
        marks = pytest.mark.slow if example.framework == "sdk" else pytest.mark.real
        return pytest.param(example, id=f"{example.framework}-{name}-{upstream_of(example)}", marks=marks)

    return pytest.mark.parametrize("example", [case(example) for example in examples])


@pytest.fixture(scope="module")
def runners():
    runners = Runners()
    yield runners
    runners.close()


@pytest.fixture
def asked():
    return []


@pytest.fixture
async def rig(start, stack, asked, monkeypatch):
    monkeypatch.setenv("FINGERPRINT_KEY", "f" * 32)
    config = CONFIG
    for host in PATHS:
        config = config.replace(f"https://{host}", await stack.enter_async_context(mock_of(host, asked)))
    assert "https://" not in config, "an upstream has no mock"
    return await start(**yaml.safe_load(config))


@pytest.fixture
def asked_directly():
    return []


@pytest.fixture
async def direct(stack, asked_directly):
    return await stack.enter_async_context(mock_of("api.openai.com", asked_directly))


def test_no_block_and_no_upstream_is_left_out():
    assert PAGE.count("```") == 2 * len(BLOCKS)
    assert {language for language, _ in BLOCKS} == {"python", "yaml", "console", "text"}
    code = "".join(block for language, block in BLOCKS if language == "python")
    assert sum(example.body.count(PROXY) for example in EXAMPLES) == code.count(PROXY)
    assert {upstream_of(example) for example in EXAMPLES} == set(UPSTREAMS)
    assert sorted(example.framework for example in EXAMPLES if example.is_fallback) == ["livekit", "pipecat", "sdk"]


@each_of(EXAMPLES)
async def test_an_example_is_answered_through_the_proxy(example, runners, rig, direct, asked, asked_directly):
    turns = [1, 2, 2] if example.with_tool else [1]
    assert await runners.run(example, rig.url, direct) == [ANSWER] * turns[-1]
    records = await rig.records(len(turns))
    assert [(record.upstream, record.api, record.outcome, record.turn) for record in records] == [
        (upstream_of(example), api, "ok", turn) for (api, _), turn in zip(asked, turns, strict=True)
    ]
    assert all(record.first_answer_ms for record in records)
    (call_id,) = {record.call_id for record in records}
    assert (call_id == "call-7") == ("call_id" in example.body)
    assert not asked_directly
    if "reasoning_effort" in example.body:
        assert all(body["reasoning_effort"] is None for _, body in asked)


@each_of(example for example in EXAMPLES if example.is_fallback)
async def test_with_the_proxy_down_the_provider_answers_every_turn(example, runners, direct, asked_directly):
    said = await runners.run(example, f"http://127.0.0.1:{free_port()}", direct)
    assert (said, len(asked_directly)) == (([ANSWER] * 2, 3) if example.with_tool else ([ANSWER], 1))
    if example.with_tool:  # the turn that failed is in the history once, with its answer
        roles = [message["role"] for message in asked_directly[-1][1]["messages"] if message["role"] != "system"]
        assert roles == ["user", "assistant", "user", "assistant", "tool"]


@each_of(example for example in EXAMPLES if upstream_of(example) == "gemini" and example.with_tool)
async def test_a_google_service_uses_a_tool(example, runners, rig, direct, asked):
    await runners.run(example, rig.url, direct)
    records = await rig.records(3)
    assert [list(record.tools_called) for record in records] == [[], ["find_slots"], []]
    assert [record.turn_wait_ms is not None for record in records] == [True, False, True]
    assert records[-1].turn_tool_ms > 0
    assert [set(record.findings) - {"cold_connection", "escaped_text"} for record in records] == [
        {"reasoning_delay"},
        {"reasoning_delay", "silent_tool_call"},
        {"reasoning_delay"},
    ]
    prompt = json.dumps(asked[-1][1], ensure_ascii=False)
    assert HINDI in prompt
    assert '"thoughtSignature": "c2ln"' in prompt


@each_of(example for example in EXAMPLES if "google.LLM" in example.body)
async def test_the_joiner_that_livekit_escapes_reaches_gemini_readable(example, runners, rig, direct, asked):
    await runners.run(example, rig.url, direct)
    assert "\\u" not in json.dumps(asked[-1][1], ensure_ascii=False)
    assert "escaped_text" in (await rig.records(3))[-1].findings
