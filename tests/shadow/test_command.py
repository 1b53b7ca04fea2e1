"""`compare --shadow`, on simulated records and on calls through a real proxy."""

import asyncio
import json
import random
from time import perf_counter

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from openai import AsyncOpenAI

from proxy.cli import main
from tests.shadow.traffic import Model, traffic
from tests.support.provider import Provider
from tests.support.records import write
from tests.support.rig import Process, firstword, until
from tests.support.streams import DONE, REPLY, assistant, delta, tool, usage, user

LANGUAGES = [f"<b>भाषा {number}</b> \x1b[31m" + "ा" * 60 for number in range(15)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shadows")
    records, shadows = traffic(Model(), Model(ms=350, usd=0.0004))
    write(folder / "better", [*shadows, *records])
    write(folder / "alone", records)
    write(folder / "plain", [replace(each, shadow=None, shadow_result=None) for each in records])
    write(folder / "worse", [each for part in traffic(Model(), Model(ms=350, no_tool=0.5)) for each in part])
    many = [replace(each, language=LANGUAGES[int(each.call_id[1:]) % 15]) for each in records]
    write(folder / "languages", [*many, *shadows])
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda command: CliRunner().invoke(main, command.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        ("better --shadow s", 0, "The wording of its replies was not judged."),
        ("better --shadow s --max-slower 10%", 0, "Every gate is met"),
        ("worse --shadow s --max-slower 10%", 1, "not shown to call the same tools"),
        ("better --shadow s --until 2026-01-01T00:01:00Z --max-slower 10%", 1, "too few calls"),
        ("alone --shadow s", 0, "343 whose shadow was lost"),
        ("better --shadow t", 2, "the shadows are s"),
        ("plain --shadow s", 2, "holds no shadow"),
        ("better --shadow s --agent nobody", 2, "none of the real requests"),
        ("better --shadow s --by model", 2, "not both --by and --shadow"),
        ("--shadow s", 2, "give the record files"),
    ],
)
def test_what_it_says(run, command, code, said):
    result = run(f"compare {command}")
    assert result.exit_code == code
    assert said in " ".join(result.output.split())


def test_a_filter_keeps_the_pairs_of_its_turns(run):
    whole, hindi = (
        json.loads(run(f"compare better --shadow s --json {only}").stdout) for only in ("", "--language hi")
    )
    assert (whole["verdict"], whole["cost"], whole["v"]) == ("faster", "cheaper", 1)
    assert hindi["requests"] == whole["by_language"]["hi"]["requests"] < whole["requests"]


def test_it_fits_one_screen_and_names_stay_text(run, folder):
    lines = run("compare languages --shadow s --html out.html").stdout.splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 100
    assert "\x1b" not in "".join(lines)
    page = (folder / "out.html").read_text()
    assert "&lt;b&gt;भाषा" in page and "<b>भाषा" not in page


def test_a_shadow_is_in_no_figure_about_callers(run):
    with_shadows, without = (json.loads(run(f"report {name} --json").stdout) for name in ("better", "alone"))
    assert with_shadows["overall"] == without["overall"] and with_shadows["turns"] == without["turns"]
    assert not with_shadows["skipped"]


class Planted:
    """A model on a socket, which keeps its own account of what it did."""

    def __init__(self, seconds, failing=0.0, wrong_tool=0.0):
        self._seconds, self._failing, self._wrong_tool = seconds, failing, wrong_tool
        self._draw = random.Random(1)
        self.failed, self.wrong_tools, self.waits = 0, 0, []

    async def __call__(self, seen):
        began = perf_counter()
        if self._draw.random() < self._failing:
            self.failed += 1
            return seen.reply_json({}, 500)
        await asyncio.sleep(self._seconds * self._draw.uniform(0.9, 1.1))
        self.waits.append(1000 * (perf_counter() - began))
        if seen.json["messages"][-1]["content"] != "कल का समय?":
            return seen.reply(*REPLY)
        is_wrong = self._draw.random() < self._wrong_tool
        self.wrong_tools += is_wrong
        return seen.reply(tool('{"day": "कल"}', "cancel" if is_wrong else "book"), delta("tool_calls"), usage(), DONE)


async def hold_call(client, number):
    await asyncio.sleep(number * 0.1)
    history = []
    for words in ("Hello?", "कल का समय?", None, "Thanks."):
        history += [user(words)] if words else [{"role": "tool", "tool_call_id": "call_0", "content": "10 am"}]
        headers = {"x-firstword-call-id": f"call-{number}"}
        stream = await client.chat.completions.create(model="m", messages=history, stream=True, extra_headers=headers)
        deltas = [chunk.choices[0].delta async for chunk in stream if chunk.choices]
        calls = [call.model_dump(exclude={"index"}) for each in deltas for call in each.tool_calls or ()]
        history.append(assistant("Hello. Welcome.") | ({"content": "", "tool_calls": calls} if calls else {}))
        await asyncio.sleep(0.2)


@pytest.mark.slow
async def test_planted_speed_failures_and_tools_are_recovered_from_real_calls(stack, provider, tmp_path):
    candidate = await stack.enter_async_context(Provider())
    provider.answer, candidate.answer = original, planted = Planted(0.7), Planted(0.2, failing=0.15, wrong_tool=0.5)
    shadow = {"name": "oss", "upstream": "other", "model": "n", "share": "100%"}
    settings = {
        "upstreams": {"main": {"base_url": provider.url, "shadow": shadow}, "other": {"base_url": candidate.url}},
        "prices": {"main:m": {"input": 2, "output": 8}, "other:n": {"input": 0.5, "output": 2}},
        "history": {"path": str(tmp_path / "history.db")},
    }
    async with Process.serving(tmp_path, settings) as proxy:
        async with AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="sk-test") as client:
            await asyncio.gather(*(hold_call(client, number) for number in range(50)))
        await until(lambda: proxy.records_file.read_text().count('"event":"shadow"') == len(candidate.requests))
        await proxy.records(200)
        assert "fails more often" in await proxy.page("/ui/compare?shadow=oss")
        assert "75% cheaper" in await proxy.page("/")
        proxy.process.terminate()
        await proxy.exit_code()
    from_file, from_history = [
        json.loads((await firstword("compare", tmp_path / name, "--shadow", "oss", "--json"))[1])
        for name in ("records.jsonl", "history.db")
    ]
    assert from_file == from_history
    assert from_file["requests"] == len(candidate.requests) > 150  # a busy machine may have dropped a few
    assert round(from_file["failed_requests"]["after"] * from_file["requests"]) == planted.failed
    assert from_file["tool_calls"]["other tool"] == planted.wrong_tools
    assert (from_file["reliability"], from_file["tools"], from_file["cost"]) == ("worse", "different", "cheaper")
    sooner = sorted(original.waits)[100] - sorted(planted.waits)[len(candidate.requests) // 2]
    assert from_file["first_phrase_ms"]["p50"]["change"]["value"] == pytest.approx(-sooner, abs=100)
