import asyncio
import json
import re
import signal
from collections import Counter

import pytest

from proxy.config.settings import Config, Upstream
from proxy.lab.probe import Probe
from proxy.lab.prompts import LongPrompt
from proxy.lab.sender import Sent
from proxy.lab.targets import Target
from proxy.lab.tool_check import LANGUAGES
from tests.released.surface import CAPTURES
from tests.support import strict
from tests.support.provider import Provider
from tests.support.records import record
from tests.support.rig import FIRSTWORD, config_text, firstword, free_port, until
from tests.support.streams import DONE, HINDI, ROLE, STOP, chat, delta, event, text, tool, user


def model_with(baselines, per_thousand=0.1):
    """A simulated model whose first text costs a baseline, and more for each uncached token."""
    prefixes = set()

    async def answer(seen):
        body = seen.json
        prefix, tokens = (body["model"], str(body["messages"][0])), len(str(body["messages"])) // 4
        cached = tokens if prefix in prefixes else 0
        prefixes.add(prefix)
        seen.start(ROLE)
        await asyncio.sleep(baselines[body["model"]] + per_thousand * (tokens - cached) / 1000)
        counts = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": cached}}
        seen.end(text("Yes."), text(" Come."), STOP, event({"usage": counts}), DONE)

    return answer


@pytest.fixture
def probe(provider, tmp_path):
    return lambda *arguments, **options: firstword(
        "probe", "--upstream", provider.url, *arguments, cwd=tmp_path, **options
    )


@pytest.mark.slow
async def test_it_ranks_targets_and_finds_the_cost_of_the_prompt(probe, provider, tmp_path):
    provider.answer = model_with({"slow:1": 0.2, "fast": 0})
    code, out, err = await probe("slow:1", "fast", "--runs", 9, "--json", "--records", "r.jsonl", "--html", "p.html")
    assert (code, err.startswith("This sends 58 requests and about")) == (0, True)
    first, second = json.loads(out)["ranking"]
    assert (first["target"], second["behind_previous_ms"]["value"] > 100) == ("fast", True)
    assert 60 < first["ms_per_thousand_tokens"]["value"] < 200
    assert first["cache_saves_ms"]["value"] > 150
    assert (first["cached_tokens"]["long, fresh"], first["cases"]["short"]["requests"], len(first["warm_up"])) == (
        0,
        9,
        2,
    )

    bodies = [seen.json for seen in provider.requests]
    assert (len(bodies), provider.accepted) == (58, 1)
    assert all(body["max_tokens"] == 256 and body["stream_options"]["include_usage"] for body in bodies)
    assert all(
        sorted(body["model"] for body in bodies[at : at + 6]) == ["fast"] * 3 + ["slow:1"] * 3 for at in range(4, 58, 6)
    )
    assert "Ranking by when the caller could hear" in (tmp_path / "p.html").read_text()
    assert json.loads((await firstword("report", tmp_path / "r.jsonl", "--json"))[1])["overall"]["requests"] == 54


@pytest.mark.slow
@pytest.mark.parametrize("command", ["probe", "replay"])
async def test_the_model_that_is_heard_first_wins_even_if_its_first_text_is_later(provider, tmp_path, command):
    async def answer(seen):
        to_text, to_phrase = {"A": (0, 0.3), "B": (0.1, 0), "broken": (0, 0)}[seen.json["model"]]
        await asyncio.sleep(to_text)
        seen.start(text("Yes"))
        await asyncio.sleep(to_phrase)
        seen.end(text(". Come."), *[STOP] * (seen.json["model"] != "broken"))

    provider.answer = answer
    (tmp_path / "bodies.jsonl").write_text("".join(json.dumps(chat(user(words))) + "\n" for words in "abc"))
    before = ("--runs", 1) if command == "probe" else (tmp_path / "bodies.jsonl", "--to")
    _, out, _ = await firstword(command, *before, "broken", "A", "B", "--upstream", provider.url)
    assert re.findall(r"\d\. (A|B|broken) ", out) == ["B", "A", "broken"]
    assert "the order would be A, B, broken" in " ".join(out.split())


async def test_it_says_when_there_are_too_few_runs_to_tell_and_settings_are_shown(probe, provider):
    provider.always(text("Hi"), STOP)
    settings = ["--set", "b:x:effort=high", "--set", "effort=low", "--set", "stream_options=null", "--set", "a:n=1"]
    _, out, _ = await probe("a", "b:x", "--runs", 4, *settings)
    assert 'b:x (effort="high", stream_options=null)' in out
    assert ("too few to tell" in out, "four bytes count as a token" in out) == (True, True)
    sent = {
        (body["model"], body["effort"], body.get("n"), "stream_options" in body)
        for body in (s.json for s in provider.requests)
    }
    assert sent == {("a", "low", 1, False), ("b:x", "high", None, False)}


async def test_errors_and_timeouts_are_counted_never_retried_and_miss_the_gate(probe, provider):
    def answer(seen):
        number = len(provider.requests)
        if number == 4:
            seen.reply_json({"error": {"message": "Slow down"}}, 429)
        elif number != 7:
            seen.reply()

    provider.answer = answer
    code, out, err = await probe("m", "--runs", 3, "--timeout", "1s", "--max-failures", "1%", "--json")
    cases = json.loads(out)["ranking"][0]["cases"].values()
    assert sorted(kind for case in cases for kind in case["failures"]) == ["http_error", "timeout"]
    assert (code, len(provider.requests), "429: Slow down" in err, "Gate missed" in err) == (1, 11, True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "body"),
    [
        (401, {"error": {"message": "Nope: sk-mine"}}),
        (404, {"object": "error", "message": "Nope: sk-mine"}),
        (400, [{"error": {"message": "Nope: sk-mine"}}]),
        (422, {"detail": "Nope: sk-mine"}),
    ],
)
async def test_a_wrong_key_or_model_is_said_at_once_in_the_providers_words(probe, provider, status, body):
    provider.answer = lambda seen: seen.reply_json(body, status)
    code, _, err = await probe("m", "--api-key-env", "KEY", env={"KEY": "sk-mine"})
    assert (code, len(provider.requests)) == (2, 1)
    assert f"m: http_error {status}: Nope: ***" in err


async def test_one_providers_key_never_goes_to_another(provider, stack, tmp_path):
    others = [await stack.enter_async_context(Provider()) for _ in range(2)]
    upstreams = {
        "a": {"base_url": provider.url, "api_key": "key-a"},
        "b": {"base_url": others[0].url},
        "c": {"base_url": others[1].url},
    }
    (tmp_path / "config.yaml").write_text(config_text({"upstreams": upstreams}))
    for each in (provider, *others):
        each.always()
    command, options = (
        ("probe", "a:m", "b:m", "c:m", "--runs", 1, "--api-key-env"),
        {"cwd": tmp_path, "env": {"B": "key-b"}},
    )
    assert (await firstword(*command, "B", **options))[0] == 2
    assert (await firstword(*command, "b=B", **options))[0] == 0
    keys = [{seen.headers.get("authorization") for seen in each.requests} for each in (provider, *others)]
    assert keys == [{"Bearer key-a"}, {"Bearer key-b"}, {None}]


async def test_the_users_own_prompt_or_request_is_used(probe, provider, tmp_path):
    provider.always()
    (tmp_path / "prompt.txt").write_bytes(f"{HINDI}\r\nBe brief.\r\n".encode("utf-8-sig"))
    await probe("m", "--system", "prompt.txt", "--runs", 1)
    assert provider.requests[1].json["messages"][0]["content"] == f"{HINDI}\nBe brief."
    provider.requests.clear()
    request = chat(
        user(HINDI), stream=False, temperature=0.2, tools=[{"function": {"name": "a"}}], max_completion_tokens=9999
    )
    (tmp_path / "request.json").write_text(json.dumps(request, indent=2))
    await probe("m", "--request", "request.json", "--runs", 1)
    short, long = (seen.json for seen in provider.requests[:2])
    assert (long["messages"], long["tools"], long["stream"]) == (request["messages"], request["tools"], True)
    assert (short["temperature"], "tools" in short, "max_completion_tokens" in long) == (0.2, False, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["m", "--dry-run"], 0, "This sends 62 requests"),
        (["m", "--dry-run", "--max-p95", "1s"], 0, "This sends 302 requests"),
        (["m", "--runs", 20, "--max-p95", "1s"], 2, "needs --runs 60"),
        (["m", "--set", "other:a=1"], 2, "not one of the targets"),
        (["m", "--api-key-env", "sk-pasted"], 2, "that variable is unset"),
        (["m", "--api", "realtime"], 2, "can be probed are chat, gemini, messages, responses"),
        (["m", "--runs", 1, "--concurrency", 4], 2, "needs --runs 2"),
        (["m", "--system", "missing.txt"], 2, "cannot read missing.txt"),
        (["m", "--html", "no/folder.html"], 2, "there is no folder"),
        (["m", "--upstream", f"http://127.0.0.1:{free_port()}"], 2, "connection refused"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_nothing_is_sent_on_a_dry_run_or_a_usage_error(probe, provider, arguments, code, message):
    exited, out, err = await probe(*arguments)
    assert (exited, message in out + err, provider.requests) == (code, True, [])


async def test_ctrl_c_keeps_what_it_has(provider):
    provider.answer = lambda seen: seen.reply() if len(provider.requests) <= 8 else None
    command = (*FIRSTWORD, "probe", "m", "--upstream", provider.url, "--json", "--max-p50", "9s")
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    await until(lambda: len(provider.requests) == 9)
    process.send_signal(signal.SIGINT)
    result = json.loads((await process.communicate())[0])
    assert (process.returncode, result["interrupted"]) == (130, True)
    assert [case["requests"] for case in result["ranking"][0]["cases"].values()] == [2, 2, 2]


async def test_tools_tells_a_model_that_misses_escaped_and_late_results(probe, provider):
    def answer(seen):
        body = seen.json
        results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        everything = json.dumps(body["messages"][2:], ensure_ascii=False)
        said = results[0] if results and body["model"] == "naive" else everything.encode("ascii", "backslashreplace")
        said = said if isinstance(said, str) else said.replace(b"\\\\", b"\\").decode("unicode_escape")
        reply = [text(said), STOP] if results else [tool("{}", "get_booking"), delta("tool_calls")]
        seen.reply(*reply, event({"usage": {"prompt_tokens": len(everything)}}))

    provider.answer = answer
    _, out, _ = await probe("naive", "able", "--tools", "--runs", 2, "--json")
    scores = {(each["target"], each["language"], each["step"]): each for each in json.loads(out)["scores"]}
    wrong = {key for key, score in scores.items() if score["right"] == 0}
    expected = {("naive", language, step) for language in LANGUAGES for step in ("escaped", "late")}
    assert wrong == expected - {("naive", "English", "escaped")}
    assert {score["right"] for key, score in scores.items() if key not in wrong} == {2}
    assert (
        scores["able", "Telugu", "escaped"]["prompt_tokens"]
        > 1.5 * scores["able", "Telugu", "readable"]["prompt_tokens"]
    )


async def test_tools_skips_the_results_for_a_model_that_makes_no_call(probe, provider):
    provider.always()
    code, out, _ = await probe("m", "--tools", "--runs", 1)
    assert (code, len(provider.requests), out.count("1 skipped")) == (0, len(LANGUAGES), 3 * len(LANGUAGES))
    assert ("Reads it escaped" in out, "the model made no call" in " ".join(out.split())) == (True, True)


async def test_tools_gives_each_model_its_own_message_back(probe, provider):
    provider.answer = strict.answer
    apis = [f"--api={model}={api}" for model, api in strict.MODELS.items()]
    code, out, err = await probe(*strict.MODELS, *apis, "--tools", "--runs", 1, "--concurrency", 2, "--json")
    scores = json.loads(out)["scores"]
    assert (code, len(scores)) == (0, len(strict.MODELS) * len(LANGUAGES) * 4)
    assert [score for score in scores if score["right"] != 1] == [], err


async def test_one_model_is_compared_in_every_format(probe, provider):
    provider.answer = strict.answer
    apis = [f"--api={api}" for api in ("chat", "responses", "messages", "gemini")]
    own = ("--set", 'm via gemini:generationConfig={"temperature": 0}', "--api-key-env", "KEY")
    code, out, err = await probe("m", *apis, *own, "--runs", 2, "--json", env={"KEY": "sk-mine"})
    ranking = json.loads(out)["ranking"]
    assert (code, "m via chat, m via responses" in err, "sk-mine" in out + err) == (0, True, False)
    assert {each["target"] for each in ranking} == {f"m via {each['api']}" for each in ranking}
    assert [case["failures"] for each in ranking for case in each["cases"].values()] == [{}] * 12
    chat, responses, messages, gemini = provider.requests[:4]
    assert (chat.json["max_tokens"], responses.json["max_output_tokens"], responses.json["store"]) == (256, 256, False)
    assert (messages.headers["x-api-key"], gemini.headers["x-goog-api-key"]) == ("sk-mine", "sk-mine")
    assert gemini.target == "/v1/models/m:streamGenerateContent?alt=sse"
    assert gemini.json["generationConfig"] == {"maxOutputTokens": 256, "temperature": 0}
    assert len({bytes(seen.body) for seen in provider.requests}) == 4 * 4  # short, repeated, and two fresh ones


async def test_a_request_keeps_its_format_and_is_never_translated(probe, provider, tmp_path):
    provider.answer = strict.answer
    capture = next(CAPTURES.glob("messages/*"))
    (tmp_path / "saved.json").write_bytes(capture.read_text().encode("utf-16"))
    assert (await probe("m", "--request", "saved.json", "--runs", 1))[0] == 0
    assert {seen.target for seen in provider.requests} == {"/v1/messages"}
    code, _, err = await probe("a", "b", "--request", capture, "--api", "b=gemini")
    assert (code, "holds a messages request, but --api gives b the gemini format" in err) == (2, True)


async def test_rounds_stay_paired_when_replies_end_out_of_order():
    """Each round costs 100 ms more than the last, and `b` 10 more than `a`. Those of `b` end last to first."""
    runs, begun, gates = 8, Counter(), []

    class Scripted:
        async def send(self, target, body, labels, **options):
            run, begun[target.name, labels["agent"]] = (count := begun[target.name, labels["agent"]]), count + 1
            if target.name == "b" and labels["agent"] != "warm-up":
                gates.append(gate := asyncio.Event())
                await gate.wait()
            ms = 100.0 * (run + 1) + 10 * (target.name == "b")
            return Sent(record(first_answer_ms=ms, first_content_ms=ms, first_phrase_ms=ms), "", [], b"")

    targets, config = [Target("u", name, name, {}) for name in "ab"], Config({"u": Upstream("http://127.0.0.1/v1")})
    probe = Probe(targets, config, LongPrompt("Be brief."), runs, 9, concurrency=3 * runs)
    running = asyncio.create_task(probe.run(Scripted()))
    await until(lambda: len(gates) == 3 * runs)
    for gate in reversed(gates):
        gate.set()
    await running
    behind = probe.results().data["ranking"][1].behind_previous_ms
    assert (behind.low, behind.value, behind.high) == (10, 10, 10)


async def test_concurrency_keeps_so_many_in_flight_on_each_target(probe, provider):
    held, most = {"a": [], "b": []}, Counter()

    def answer(seen):
        if len(provider.requests) <= 4:  # the first warm-ups go one at a time
            return seen.reply()
        (waiting := held[seen.json["model"]]).append(seen)
        most[seen.json["model"]] = max(most[seen.json["model"]], len(waiting))
        if all(len(each) >= 3 for each in held.values()):
            for each in held.values():
                while each:
                    each.pop().reply()
        return None

    provider.answer = answer
    code, out, err = await probe("a", "b", "--runs", 2, "--concurrency", 3, "--json")
    assert (code, json.loads(out)["concurrency"], most) == (0, 3, {"a": 3, "b": 3})
    assert ("This sends 22 requests" in err, "gets 3 at a time" in err, provider.accepted) == (True, True, 6)
