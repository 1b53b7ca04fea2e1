"""The endpoint for the agent's timings, over real sockets."""

import json
from time import time

import pytest

from tests.support.rig import firstword
from tests.support.streams import REPLY

TIMINGS, CALL = "/v1/firstword/turns", {"x-firstword-call-id": "c1"}


def posted(now=1000.0, **fields):
    stages = [{"stage": "endpointing", "start": now - 3, "end": now - 2.4, "service": "vad\x1b[2J"}]
    return {"call_id": "c1", "sent_at": now, "speech_end": now - 3, "audio": [[now, now]], "stages": stages} | fields


async def test_timings_reach_the_records_the_metrics_the_page_and_show(rig, provider):
    provider.always(*REPLY)
    await rig.ask(headers=CALL)
    answers = [await rig.ask(posted(text="secret words"), TIMINGS) for _ in range(2)]
    answers.append(await rig.ask(posted(time(), call_id="other"), "/main/firstword/turns"))
    assert [(each.status, json.loads(each.data)["status"]) for each in answers] == [
        (202, status) for status in ("accepted", "repeated", "unknown_call")
    ]
    assert await rig.metric("turns_total", basis="voice", verdict="late") == 1
    assert await rig.metric("voice_to_voice_seconds_sum") == pytest.approx(await rig.metric("stage_seconds_sum")) == 3
    assert await rig.metric("stage_seconds_sum", stage="endpointing") == pytest.approx(0.6)
    assert (await rig.metric("timings_total"), len(provider.requests)) == (3, 1)
    assert "Voice to voice" in await rig.page("/ui/causes")
    written = rig.records_file.read_text()
    assert [json.loads(line)["event"] for line in written.splitlines()] == ["request", "turn_timing", "turn_timing"]
    assert "secret" not in written
    (turn,) = json.loads((await firstword("show", "c1", rig.records_file, "--json"))[1])["turns"]
    assert (turn["basis"], turn["voice_to_voice_ms"]) == ("voice", 3000)
    wrapped = "\n".join(json.dumps({"log": line}) for line in written.splitlines()).encode()
    _, out, _ = await firstword("report", "-", "--full", stdin=wrapped)
    assert ("endpointing (vad" in out, "\x1b" in out, "Skipped" in out) == (True, False, False)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"nonsense", 400, "malformed"),
        (b"[" * 60_000, 400, "cannot be used"),
        (posted(call_id=""), 400, "call_id"),
        ({"call_id": "c1", "sent_at": 1, "audio": []}, 400, "speech_end"),
        (posted(audio=[[999, 998]]), 400, "audio[0] ends before it starts"),
        (posted(speech_end=997_000), 400, "seconds on one clock"),
        (posted(sent_at=1e308, speech_end=-1e308), 400, "seconds on one clock"),
        (posted(until=990), 400, "speech_end is after"),
        (posted(stages=[{"stage": "tool", "start": 999}]), 400, "stages[0]"),
        (posted(speech_start=998), 400, "speech_start is after"),
        (posted(errors=[{"stage": "model", "at": 999_000}]), 400, "errors[0]"),
        (posted(audio=[[999, 999]] * 101), 400, "<= 100"),
        (posted(padding="x" * 70_000), 413, "65536"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_timings_get_a_clear_answer_and_leave_nothing(rig, body, status, cause):
    answer = await rig.ask(body, TIMINGS)
    assert (answer.status, cause in json.loads(answer.data)["error"]["message"]) == (status, True)
    assert (await rig.metric("timings_total", result="refused"), await rig.metric("buffered_bytes")) == (1, 0)
    assert rig.records_file.read_bytes() == b""


async def test_a_stage_that_is_not_known_is_passed_over_and_the_rest_is_kept(rig):
    stages = [{"stage": name, "start": 998, "end": 999} for name in ("thinking", "other", "agent_code")]
    assert (await rig.ask(posted(stages=stages), TIMINGS)).status == 202
    await rig.settled()
    assert [each["stage"] for each in json.loads(rig.records_file.read_text())["stages"]] == ["agent_code"]


async def test_timings_need_a_client_key_and_a_post(start, provider):
    rig = await start(client_keys=["mine"], admin_listen="127.0.0.1:0")
    key = {"authorization": "Bearer mine"}
    asked = [(TIMINGS, {}), (TIMINGS, {"headers": key, "method": "PUT"}), ("/firstword/turns", {"headers": key})]
    assert [(await rig.ask(posted(), path, **how)).status for path, how in asked] == [401, 405, 202]
    assert provider.requests == []
