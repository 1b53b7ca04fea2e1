"""Real Pipecat and LiveKit pipelines hold a Hindi conversation with a tool, through the proxy."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed

from tests.real.environments import environment
from tests.support.streams import DONE, HINDI, ROLE, STOP, TOOL_REPLY, text, usage
from tests.support.wires import as_sse, response_events, send_all

pytestmark = pytest.mark.real

STEP_MS = 600  # between the marks: the framework's timer must be nearest to the right one
ANSWER = "जी हाँ। एक पल।"


async def receptionist(seen):
    if seen.method == "GET":
        return seen.reply_json({"object": "list", "data": []})
    wants_tool = "स्लॉट" in str(seen.json["messages"][-1].get("content"))
    steps = [TOOL_REPLY[:2], TOOL_REPLY[2:4]] if wants_tool else [[text("जी हाँ।")], [text(" एक पल।")], [STOP]]
    seen.start()
    for reads in ([ROLE], *steps):
        await asyncio.sleep(STEP_MS / 1000)
        seen.send(*reads)
    return seen.end(usage(), DONE)


async def converse(framework, rig, *arguments):
    script = Path(__file__).with_name(f"{framework.removesuffix('-old')}_agent.py")
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        environment(framework) / "python", script, rig.url + "/v1", *arguments, **pipes
    )
    out, err = await process.communicate()
    assert process.returncode == 0, err.decode()[-3000:]
    return json.loads(out.splitlines()[-1])


def assert_match(theirs, ours):
    print([round(a - b, 1) for a, b in zip(theirs, ours, strict=True)])
    # The first request includes the framework's own start-up.
    assert theirs[1:] == pytest.approx(ours[1:], abs=STEP_MS / 2)


def last_prompt(provider):
    return json.dumps(provider.requests[-1].json["messages"], ensure_ascii=False)


@pytest.mark.parametrize("framework", ["pipecat-old", "pipecat"])
async def test_pipecat(rig, provider, framework):
    provider.answer = receptionist
    seen = await converse(framework, rig, "chat", "late")
    records = await rig.records(4)
    assert seen["said"] == [ANSWER] * 3
    assert HINDI in last_prompt(provider)
    assert "\\u" not in last_prompt(provider)
    assert list(records[-1].escapes) == (["late_result"] if framework == "pipecat-old" else [])
    assert_match(seen["ttfb"], [record.first_chunk_ms for record in records])
    assert_match(seen["ttfat"], [record.first_answer_ms for record in records])
    spoken = [record for record in records if record.first_phrase_ms]
    assert_match(seen["text_to_phrase"], [record.first_phrase_ms - record.first_content_ms for record in spoken])


async def test_livekit(rig, provider):
    provider.answer = receptionist
    seen = await converse("livekit", rig, "chat")
    records = await rig.records(3)
    assert seen["said"] == [ANSWER] * 2
    assert HINDI in last_prompt(provider)
    assert "\\u" not in last_prompt(provider)
    assert "tool_result" in records[-1].escapes
    assert_match(seen["ttft"], [record.tool_call_done_ms or record.first_answer_ms for record in records])


@pytest.mark.parametrize("wire", ["responses", "socket"])
@pytest.mark.parametrize("framework", ["pipecat", "livekit"])
async def test_responses_services(start, provider, sockets, framework, wire):
    asked = []

    def events_for(request):
        asked.append(request)
        call = '{"day": "कल सुबह"}' if "स्लॉट" in str(request["input"][-1]) else None
        return response_events("जी हाँ।", " एक पल।", call=call, response_id=f"resp_{len(asked)}")

    async def over_socket(socket):
        with suppress(ConnectionClosed):
            async for message in socket:
                await send_all(socket, events_for(json.loads(message)))

    sockets.answer = over_socket
    provider.answer = lambda seen: (
        seen.reply(*as_sse(events_for(seen.json))) if seen.body else seen.reply_json({"data": []})
    )
    rig = await start(upstreams={"main": {"base_url": (sockets if wire == "socket" else provider).url}})
    assert (await converse(framework, rig, wire))["said"] == [ANSWER] * 2
    records = await rig.records(3)
    assert [(record.api, record.outcome, record.turn) for record in records] == [
        ("responses", "ok", turn) for turn in (1, 2, 2)
    ]
    assert len({record.call_id for record in records}) == 1
    assert HINDI in json.dumps(asked[-1], ensure_ascii=False)
    assert "\\u" not in json.dumps(asked[-1], ensure_ascii=False)
