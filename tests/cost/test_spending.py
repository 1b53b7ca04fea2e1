"""What the report, the probe and replay say about cost."""

import asyncio
import json
import re
from contextvars import copy_context
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from proxy.analysis.summary import summarise, tally_of
from proxy.analysis.tally import Tally
from proxy.analysis.zone import ZONE
from proxy.config.settings import Config, Price, Upstream
from proxy.model.shadow import ShadowRecord
from proxy.model.spend import Spend, cost_sentence, dollars
from proxy.prices import priced
from proxy.report.cost_tables import cost_line, cost_tables
from proxy.sinks.metrics import Metrics
from proxy.turns.filter import Filter
from tests.support.calls import Script
from tests.support.records import planted, record, write
from tests.support.rig import config_text, firstword
from tests.support.streams import REPLY, TOOL_REPLY, user

OURS = Upstream("http://127.0.0.1/v1")
CONFIG = Config({"main": OURS, "spare": OURS}, prices={"main:m": Price(2, 8), "spare:b": Price(1, 1)})
USED = {"prompt_tokens": 1000, "completion_tokens": 100}


def cost(usd, **fields):
    return USED | {"cost_usd": usd, "price_source": "config"} | fields


def tables_of(summary):
    return {table.title: {row[0]: list(row[1:]) for row in table.rows} for table in cost_tables(summary)}


@pytest.mark.parametrize(
    ("spend", "words"),
    [
        (Spend(usd=0.42, priced=3), "$0.42"),
        (Spend(usd=0, priced=3), "$0.00"),
        (Spend(), "nothing billed"),
        (Spend(usd=0.42, priced=3, no_price=12), "at least $0.42; 12 requests have no price"),
        (Spend(usd=0, priced=3, no_usage=1), "not known; 1 request has no token counts"),
        (Spend(usd=1, priced=3, lost_attempts=1, lost_priced=1, lost_usd=0.2), "at least $1.00; races add about $0.20"),
    ],
)
def test_a_spend_in_words(spend, words):
    assert cost_sentence(spend) == words


def test_a_small_cost_is_never_shown_as_zero():
    assert [dollars(usd) for usd in (1204.5, 0.031, 0.0000042)] == ["$1,204.50", "$0.031", "$0.0000042"]


def wasteful_call():
    """A reply is thrown away, a classifier runs beside another, and the caller interrupts a third."""
    script = Script().caller("When are you open?").reply("Until seven.", **cost(0.01))
    script.caller("And on").reply("On what day?", heard=False, **cost(0.02))
    script.history[-1] = user("And on Sunday?")
    script.beside(**cost(0.04)).reply("We are closed then.", **cost(0.08))
    script.caller("Oh.").hang(300, prompt_tokens=None)
    return script.caller("Goodbye.", 1500).reply("Goodbye.", **cost(0.16))


def test_replies_that_nobody_heard_are_told_from_a_classifiers():
    summary = summarise(tally_of(wasteful_call().records()))
    assert tables_of(summary)["Spent on what nobody heard"] == {
        "Replies that nobody heard": ["2", "at least $0.020", "1"]
    }
    assert cost_line(summary) == "Cost: at least $0.31, or $0.31 a call; 1 request not priced."


def test_the_metrics_count_those_replies_too():
    metrics, script = Metrics(CONFIG, 1), wasteful_call()
    for each in script.records():
        metrics.observe(each, (each.upstream, each.model, each.agent))
    for turn in script.turns():
        metrics.observe_turn(turn)
    labels = {"upstream": "main", "model": "m", "agent": "default"}
    assert metrics._registry.get_sample_value("firstword_unheard_cost_usd_total", labels) == 0.02


def test_each_call_agent_and_model_has_its_own_cost():
    records = []
    for number in range(15):
        fields = cost(number / 100, agent="sales") if number % 3 else USED | {"model": "own"}
        script = Script(f"c{number}", 60_000 * number).caller("Hi").reply(**fields).caller("Bye").reply(**fields)
        records += [replace(each, id=f"{each.id}_{number}") for each in script.records()]
    summary = summarise(tally_of(records))
    tables = tables_of(summary)
    assert tables["Cost by model"] == {
        "main:m": ["10", "20,000", "-", "2,000", "$1.50", "$0.15", "0"],
        "main:own": ["5", "10,000", "-", "1,000", "not known", "not known", "10"],
    }
    assert list(tables["Cost by agent"].values()) == list(tables["Cost by model"].values())
    assert [(call, row[-1]) for call, row in tables["Dearest calls"].items()][:2] == [
        ("c14", "$0.28"),
        ("c13", "$0.26"),
    ]
    assert [group.cost_usd for group in (summary.overall, *summary.groups)] == [1.5, 1.5, None]


def test_two_calls_from_one_number_may_cost_the_same():
    first = Script("+15550100").caller("Hi").reply(**cost(0.01))
    second = Script("+15550100", 7_200_000, sent=first.sent).caller("Hello").reply(**cost(0.01))
    assert [line.cost_usd for line in summarise(tally_of(second.records())).cost.dearest_calls] == [0.01, 0.01]


def test_a_race_is_charged_to_both_models_and_kept_out_of_the_total():
    attempt = {"start_ms": 0, "status": 200, "first_answer_ms": None}
    attempts = [
        attempt | {"role": "primary", "upstream": "main", "model": "m", "outcome": "beaten", "used": False},
        attempt | {"role": "backup", "upstream": "spare", "model": "b", "outcome": "ok", "used": True},
    ]
    summary = summarise(tally_of([priced(record(attempts=attempts, call_id="c", **USED), CONFIG)]))
    models = {line.name: (line.cost_usd, line.spend.lost_usd) for line in summary.cost.models}
    assert (summary.overall.cost_usd, models) == (0.0011, {"spare:b": (0.0011, 0), "main:m": (None, 0.002)})
    assert tables_of(summary)["Spent on what nobody heard"]["Attempts that lost a race"] == ["1", "about $0.0020", "0"]


@pytest.mark.parametrize(("selection", "expected"), [(Filter(), 0.75), (Filter(agent=("default",)), 0.25)])
def test_shadows_are_in_no_other_figure(selection, expected):
    tally, real = Tally(selection=selection), record(call_id="c", **cost(1.0))
    for agent, usd in (("default", 0.25), ("sales", 0.5)):
        fields = {"id": agent, "time": real.time, "upstream": "spare", "outcome": real.outcome, "agent": agent}
        tally.add_shadow(ShadowRecord(shadow="try", shadow_of=real.id, **fields, **cost(usd)))
    tally.add_entries([real])
    summary = summarise(tally)
    assert {name: spend.cost_usd for name, spend in summary.cost.shadows.items()} == {"try": expected}
    assert (summary.overall.cost_usd, summary.cost.total.cost_usd, len(summary.cost.models)) == (1, 1, 1)


def test_the_price_lists_version_is_shown_wherever_its_prices_are():
    summary = summarise(tally_of(planted(400, **cost(0.002, price_source="genai-prices 0.1.2"))))
    (tail,) = (each for each in summary.findings if each.code == "slow_tail")
    assert all(
        "genai-prices 0.1.2" in words for words in (cost_line(summary), cost_tables(summary)[0].note, tail.evidence)
    )
    more, added = re.search(r"(\d+)% .* adds about \$(\S+) to the \$2.00 ", tail.evidence).groups()
    assert float(added) == pytest.approx(2 * int(more) / 100, abs=0.015)


def test_a_daily_slow_spell_is_priced_and_told_in_the_readers_zone():
    def spell():
        minutes = range(0, 4 * 24 * 60, 5)
        slow = [9 <= minute // 60 % 24 < 12 for minute in minutes]
        ZONE.set(ZoneInfo("Asia/Kolkata"))
        records = [
            record(60 * n, 300.0 + 900 * each + n % 7, **cost(0.002)) for n, each in zip(minutes, slow, strict=True)
        ]
        return next(each for each in summarise(tally_of(records)).findings if each.code == "slow_period")

    evidence = copy_context().run(spell).evidence
    assert "each day from 14:30 to 17:30 Asia/Kolkata" in evidence
    assert "adds about $0.25 to the $2.00 that 1,000 requests cost" in evidence  # three hours in 24


def test_old_records_have_tokens_and_a_cost_that_is_not_known():
    summary = summarise(tally_of(planted(400, completion_tokens=10)))
    assert (summary.overall.cost_usd, summary.overall.spend.output_tokens) == (None, 4000)
    assert cost_line(summary) == "Cost: not known; 400 requests have no price."
    assert not any("$" in str(each) for each in (*cost_tables(summary), *summary.findings))


async def test_the_reports_json_keeps_a_millionth_of_a_dollar(tmp_path):
    path = write(tmp_path / "r.jsonl", [record(**cost(0.0000012))])
    report = json.loads((await firstword("report", path, "--json"))[1])
    assert report["overall"]["cost_usd"] == report["groups"][0]["cost_usd"] == 0.0000012


@pytest.fixture
def run(provider, tmp_path):
    """A reply has 20 tokens in and 5 out, so 1,000 cost $0.080 on `dear` and $0.025 on `cheap`."""
    prices = {"a:dear": {"input": 2, "output": 8}, "a:cheap": {"input": 1, "output": 1}}
    (tmp_path / "c.yaml").write_text(config_text({"upstreams": {"a": {"base_url": provider.url}}, "prices": prices}))
    provider.always()
    return lambda *arguments: firstword(*arguments, "--config", tmp_path / "c.yaml", cwd=tmp_path)


@pytest.fixture
async def captures(start, provider, tmp_path):
    rig = await start(capture={"dir": str(tmp_path / "captures")}, prices={"main:m": {"input": 2, "output": 8}})
    provider.always(*TOOL_REPLY)
    for call in range(6):
        await rig.ask(headers={"x-firstword-call-id": str(call)})
    await rig.settled()
    return "captures"


async def test_the_probe_gives_cost_beside_speed(run, provider):
    async def answer(seen):
        await asyncio.sleep(0 if seen.json["model"] == "dear" else 0.2)
        seen.reply()

    provider.answer = answer
    _, out, _ = await run("probe", "a:cheap", "a:dear", "a:own", "--runs", 1, "--concurrency", 3)
    said = " ".join(out.split())
    assert re.match(r"a:dear is heard soonest, after a median \d+ ms, and 1,000 requests cost \$0.080\. ", said)
    assert "a:cheap is the cheapest of those that could be priced, at $0.025." in said
    assert re.search(r"a:own .* not known", out)
    assert "Cost of this run: at least $0.00084; 8 requests have no price. Prices are from the config." in said


async def test_a_dry_run_prices_what_it_would_send(run, provider):
    plan = json.loads((await run("probe", "a:dear", "--dry-run", "--json"))[1])
    forecast = plan["estimated_cost"]
    assert forecast["prompts_usd"] == pytest.approx(plan["estimated_prompt_tokens"] * 2e-6, rel=0.01)
    assert forecast["most_usd"] - forecast["prompts_usd"] == pytest.approx(62 * 256 * 8e-6)
    assert "That leaves out a:own" in (await run("probe", "a:dear", "a:own", "--dry-run"))[1]
    assert provider.requests == []


async def test_replay_sets_cost_against_the_originals(run, captures):
    command = ("replay", captures, "--concurrency", 3, "--to", "a:cheap")
    result = json.loads((await run(*command, "a:own", "--json"))[1])
    assert [each["cost_ratio"] for each in result["targets"]] == [0.3125, None]
    assert (result["original"]["cost_usd"], result["cost_usd"]) == (0.00048, 0.00015)
    assert ", and it costs 69% less." in " ".join((await run(*command))[1].split())


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 3, 12])
@pytest.mark.parametrize("command", ["probe", "tools", "replay"])
async def test_the_results_fit_one_screen_and_full_has_the_rest(run, captures, provider, command, count):
    def answer(seen):
        number = int(seen.json["model"][-2:])
        if number % 3 == 2 and len(provider.requests) % 2:
            return seen.reply_json({}, 500)
        return seen.reply(*(REPLY if number % 2 else TOOL_REPLY))

    provider.answer = answer
    targets = [f"a:meta-llama/llama-4-scout-17b-{number:02}" for number in range(count)]
    arguments = {
        "probe": ("probe", "--runs", 7, *targets),
        "tools": ("probe", "--tools", "--runs", 1, *targets),
        "replay": ("replay", captures, "--concurrency", 3, "--to", *targets),
    }[command]
    brief, full = (await run(*arguments))[1], (await run(*arguments, "--full"))[1]
    assert len(brief.splitlines()) <= 40
    assert max(map(len, brief.splitlines())) <= 100
    assert all(target in full for target in targets)
