import asyncio
import json
import math
import os
import re
import time
from itertools import combinations, product

import msgspec
import pytest
import yaml
from msgspec.structs import asdict, replace

from grafana.build import FOLDER, rendered
from grafana.page import LEAST_GRAFANA
from proxy.config.settings import DEFAULT_BUCKETS, Config, Upstream
from proxy.model.enums import FAILURES, Stage
from proxy.model.health import LAG_EDGES, Health
from proxy.model.record import Measurement
from proxy.model.shadow import Pair, ShadowRecord
from proxy.sinks.metrics import Metrics
from tests.support.calls import Script
from tests.support.outside import ROOT, prometheus, prometheus_holding
from tests.support.records import record
from tests.support.rig import FIRSTWORD, Process, until
from tests.turns.test_voice import HEARING, spoke, timing, turns_of

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
PANELS = {panel["title"]: panel for board in BOARDS.values() for panel in board["panels"] if panel["type"] != "text"}
WITH_EXEMPLARS = [(title, each) for title, panel in PANELS.items() for each in panel["targets"] if each.get("exemplar")]
EMPTY_WHEN_HEALTHY = {
    "Failures by kind": "only outcomes that occurred are drawn",
    "Providers' errors": "only statuses that occurred are drawn",
    "Unmeasured requests": "the demo makes none",
    "Unmeasured errors": "the demo makes none",
}


def expand(expression, **chosen):
    """As Grafana does: All is the variable's allValue, and chosen values are escaped and joined."""
    values = dict.fromkeys(("upstream", "model", "agent", "instance"), ".*") | {
        "__rate_interval": "1m",
        "__range": "1800s",
    }
    for name, options in chosen.items():
        values[name] = "(" + "|".join(re.sub(r"([$^*{}\[\]+?.()|])", r"\\\\\1", option) for option in options) + ")"
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], expression)


def scrapes(replicas, *times, **changes):
    health = Health(*[0] * len(Health._fields))._replace(
        label_sets=[("main", "broken", "default")],
        lag_counts=[0] * (len(LAG_EDGES) + 1),
        **{"connections": {}, "reloads": {}, "outages": {}, "unmeasured": {}, "timings": {}} | changes,
    )
    texts = [replica.scrape(health, {}, "")[0].decode() for replica in replicas]
    return [(at, f"replica-{number}", text) for at in times for number, text in enumerate(texts)]


def two_replicas(**settings):
    return [Metrics(Config({"main": Upstream("http://127.0.0.1:1")}, **settings), os.getpid()) for _ in range(2)]


def count_turn(metrics, model, times, turn):
    turn = replace(turn, labels=replace(turn.labels, model=model))
    for _ in range(times):
        metrics.observe_turn(turn)


async def drawn(server, now, title, *models):
    """A panel's lines over the whole range, by their legends and in the order of its queries."""
    lines = {}
    for target in PANELS[title]["targets"]:
        expression = expand(target["expr"].replace("$__rate_interval", "$__range"), model=models)
        for row in await server.query(expression, time=now):
            legend = target["legendFormat"].replace("{{", "{").replace("}}", "}").format_map(row["metric"])
            lines[legend] = float(row["value"][1])
    return lines


def test_the_json_is_fresh():
    assert {path.name: path.read_text() for path in FOLDER.iterdir()} == rendered(), "run make dashboards"


@pytest.mark.parametrize("name", BOARDS)
def test_layout_ids_descriptions_and_data_sources(name):
    board = BOARDS[name]
    cells = [
        {(box["x"] + x, box["y"] + y) for x in range(box["w"]) for y in range(box["h"])}
        for box in (panel["gridPos"] for panel in board["panels"])
    ]
    assert not any(one & other for one, other in combinations(cells, 2))
    assert max(x for panel in cells for x, _ in panel) == 23
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])
    variables = [variable["name"] for variable in board["templating"]["list"]]
    assert variables[:4] == ["datasource", "upstream", "model", "agent"]
    for panel in (each for each in board["panels"] if each["type"] != "text"):
        assert PANELS[panel["title"]] is panel, "titles are unique"
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert "If it is bad" in panel["description"]
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"])
        assert {user["datasource"]["uid"] for user in (panel, *panel["targets"])} == {"${datasource}"}
        assert {name for target in panel["targets"] for name in re.findall(r"\$([a-z]+)", target["expr"])} <= set(
            variables
        )


def test_the_overview_leads_with_turns_and_shows_first_chunk_and_content_on_its_first_screen():
    panels = BOARDS["overview"]["panels"]
    assert all("firstword_turns_total" in each["targets"][0]["expr"] for each in panels if each["gridPos"]["y"] == 0)
    first_screen = json.dumps([each["targets"] for each in panels if each["gridPos"]["y"] + each["gridPos"]["h"] <= 16])
    assert "time_to_first_chunk" in first_screen
    assert "time_to_first_content" in first_screen


def test_latency_charts_show_exemplars():
    charts = [each for name in ("overview", "models") for each in BOARDS[name]["panels"] if each["type"] != "text"]
    latency = {
        panel["title"]
        for panel in charts
        if any("_seconds_bucket" in each["expr"] and not each.get("instant") for each in panel["targets"])
    }
    assert {title for title, _ in WITH_EXEMPLARS} == latency > {"Voice to voice", "Tool time"}
    assert [title for title, _ in WITH_EXEMPLARS].count("Voice to voice") == 1


def test_panels_and_exemplars_lead_to_the_page_that_compose_publishes():
    compose = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    (source,) = yaml.safe_load((ROOT / "grafana/provisioning/datasources/prometheus.yaml").read_text())["datasources"]
    (exemplar,) = source["jsonData"]["exemplarTraceIdDestinations"]
    assert "--enable-feature=exemplar-storage" in compose["prometheus"]["command"]
    for name, board in BOARDS.items():
        (page,) = (each["query"] for each in board["templating"]["list"] if each["name"] == "page")
        assert f"{page.removeprefix('http://')}:9464" in compose["proxy"]["ports"]
        assert (exemplar["name"], exemplar["url"]) == ("request_id", page + "/ui/requests/$${__value.raw}")
        (url,) = (link["url"] for link in board["links"] if link["type"] == "link")
        assert re.findall(r"\$\{(\w+)", url) == ["page", "__from", "__to", "agent", "model"]
        for panel in board["panels"]:
            if name != "proxy" and panel["type"] != "text":
                assert [link["url"] for link in panel["fieldConfig"]["defaults"]["links"]] == [url]


def color_of(panel, line):
    """As Grafana chooses: the last override that matches, else the panel's own. None is its palette, green first."""
    color = panel["fieldConfig"]["defaults"].get("color")
    for override in panel["fieldConfig"]["overrides"]:
        kind, wanted = override["matcher"]["id"], override["matcher"]["options"]
        if line == wanted if kind == "byName" else re.fullmatch(wanted.strip("/"), line):
            color = {each["id"]: each["value"] for each in override["properties"]}.get("color", color)
    return color and color["fixedColor"]


def test_each_outcome_has_one_colour_of_its_own_and_only_ok_is_green():
    colors = {outcome: color_of(PANELS["Outcomes"], outcome) for outcome in ("ok", "cancelled", *FAILURES)}
    assert len(set(colors.values()) - {None}) == len(colors)
    assert [outcome for outcome, color in colors.items() if "green" in color] == ["ok"]
    for outcome in FAILURES:
        assert color_of(PANELS["Failures by kind"], f"ok: {outcome}") == colors[outcome]


def test_no_line_that_counts_trouble_is_left_to_the_palette():
    trouble = (
        r'outcome=~|status(=~|!~)|result!="won"|_down|_failing|overloaded|dropped|stalls|errors_|findings|restarts'
    )
    lines = [
        (panel, target["legendFormat"].replace("{{outcome}}", "timeout"))
        for panel in PANELS.values()
        for target in panel["targets"]
        if panel["type"] == "timeseries" and re.search(trouble, target["expr"])
    ]
    assert len(lines) > 10
    assert [(panel["title"], line) for panel, line in lines if "green" in (color_of(panel, line) or "green")] == []


def test_a_figure_with_no_traffic_is_neither_good_nor_bad():
    empty = {"type": "special", "options": {"match": "null+nan", "result": {"text": "No traffic", "color": "text"}}}
    figures = [panel for panel in PANELS.values() if panel["type"] == "stat"]
    assert figures
    assert [panel["title"] for panel in figures if empty not in panel["fieldConfig"]["defaults"]["mappings"]] == []


def test_the_least_grafana_is_stated_and_compose_has_it():
    image = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["grafana"]["image"]
    pinned, least = ([*map(int, re.findall(r"\d+", version))] for version in (image, LEAST_GRAFANA))
    assert pinned >= least
    for text in (
        (ROOT / "docs/reference/metrics.md").read_text(),
        *(board["description"] for board in BOARDS.values()),
    ):
        assert f"Grafana {LEAST_GRAFANA} or later" in text


def test_what_is_not_seen_without_timings_is_said_once():
    assert json.dumps(BOARDS).count("firstword_agent.attach") == 1


@pytest.mark.slow
async def test_every_query_returns_data_for_the_demo(tmp_path):
    rules = [ROOT / "deploy/prometheus" / name for name in ("recording.yml", "alerts.yml")]
    waiting = {
        (title, target["expr"], bool(target.get("instant"))) for title in PANELS for target in PANELS[title]["targets"]
    }
    async with (
        Process(*FIRSTWORD, "demo", "--listen", "127.0.0.1:0", "--calls", "60") as demo,
        prometheus(tmp_path, demo.url, rule_files=rules) as server,
    ):
        deadline = time.monotonic() + 120
        while waiting and time.monotonic() < deadline:
            await asyncio.sleep(2)
            for title, expression, instant in list(waiting):
                span = {"start": time.time() - 10, "end": time.time(), "step": 1}
                data = await server.api("query" if instant else "query_range", query=expand(expression), **span)
                values = [float(value) for row in data["result"] for _, value in row.get("values") or [row["value"]]]
                assert all(map(math.isfinite, values)), title
                if values or title in EMPTY_WHEN_HEALTHY:
                    waiting.remove((title, expression, instant))
        assert not waiting
        for board in BOARDS.values():
            for variable in (each for each in board["templating"]["list"] if each["type"] == "query"):
                series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                assert await server.api(f"label/{label}/values", **{"match[]": expand(series)})
        for title, target in WITH_EXEMPLARS:
            found = await server.api("query_exemplars", query=expand(target["expr"]))
            ids = [exemplar["labels"]["request_id"] for series in found for exemplar in series["exemplars"]]
            assert ids and all(re.fullmatch("fw_[0-9a-f]{20}", each) for each in ids), title
        assert await until(lambda: server.query("firstword:missed:ratio5m < 1"))
        assert await until(lambda: server.query("firstword:late_turns:increase15m < firstword:turns:increase15m"))


async def test_headlines_give_known_values_over_two_replicas(tmp_path):
    replicas, now = two_replicas(), int(time.time())

    def script(replica, model, count, ms, **fields):
        """Records with exact latencies, which no sleeping provider could give on a noisy machine."""
        for _ in range(count):
            replicas[replica].observe(record(ms=ms, model=model, **fields), ("main", model, "default"))

    async def headline(title, *models):
        return await server.value(expand(PANELS[title]["targets"][0]["expr"], model=models), time=now)

    async def lines(title, label, target=0):
        expression = PANELS[title]["targets"][target]["expr"].replace("$__rate_interval", "$__range")
        return {
            row["metric"][label]: float(row["value"][1]) for row in await server.query(expand(expression), time=now)
        }

    for replica in (0, 1):
        script(replica, "gpt-4.1", 1, 320.0)
        script(replica, "idle", 1, 320.0)
    speech = {("main", "audio/speech", status): count for status, count in {"200": 60, "503": 30, "broken": 15}.items()}
    trouble = {"overloaded": True, "outages": {("main", "broken"): (True, False)}, "unmeasured": speech}
    trouble["timings"] = posted = {"accepted": 300, "unknown_call": 30, "repeated": 0, "refused": 15}
    at_zero = {"unmeasured": dict.fromkeys(speech, 0), "timings": dict.fromkeys(posted, 0)}
    past = scrapes(replicas, now - 1799, now - 1200, **at_zero)
    script(0, "gpt-4.1", 700, 320.0)
    script(1, "gpt-4.1", 150, 320.0, findings=["leaked_markup"])
    script(1, "gpt-4.1", 50, 320.0, findings=["leaked_markup", "unknown_finish"])
    script(1, "gpt-4.1", 55, 850.0)
    script(0, "gpt-4.1", 25, 2800.0)
    script(0, "gpt-4.1", 20, None)
    script(1, "broken", 10, None)
    async with prometheus_holding(tmp_path, past + scrapes(replicas, now - 600, now, **trouble)) as server:
        assert await lines("Refusing for overload", "instance") == {"replica-0": 1, "replica-1": 1}
        assert await lines("Outages", "model") == {"broken": 1}
        assert await lines("Outages", "model", target=1) == {"broken": 0}
        assert await lines("Unmeasured requests", "endpoint") == pytest.approx({"audio/speech": 7}, rel=0.01)
        assert await lines("Unmeasured errors", "status") == pytest.approx({"503": 2, "broken": 1}, rel=0.01)
        a_minute = {"accepted": 20, "unknown_call": 2, "repeated": 0, "refused": 1}
        assert await lines("Timings posted", "result") == pytest.approx(a_minute, rel=0.01)
        findings = {"leaked_markup": 0.2, "unknown_finish": 0.05}
        assert await drawn(server, now, "Findings", "gpt-4.1") == pytest.approx(findings, rel=0.01)
        assert await drawn(server, now, "Findings", "idle") == {}
        assert await headline("Within budget", "gpt-4.1") == pytest.approx(0.9, abs=0.015)
        assert await headline("Failure rate", "gpt-4.1") == pytest.approx(0.02, rel=0.1)
        assert 0.3 < await headline("First answer, p50", "gpt-4.1") < 0.35
        p95, with_failures = [await headline(title, "gpt-4.1") for title in ("First answer, p95", "p95 with failures")]
        assert 0.8 < p95 < with_failures - 0.02 < 0.88
        assert await headline("p95 with failures", "broken") == DEFAULT_BUCKETS[-1]
        assert await headline("Within budget", "broken", "idle") == 0
        for title in ("Within budget", "First answer, p95", "p95 with failures", "Failure rate"):
            assert await headline(title, "idle") is None


@pytest.mark.slow
async def test_turn_panels_give_known_values_over_two_replicas(tmp_path):
    replicas, now = two_replicas(), int(time.time())

    def asked():
        return Script().caller("Any slots?")

    def count(replica, model, times, script):
        count_turn(replicas[replica], model, times, script.turns()[0])

    async def value(title, *models):
        return await server.value(expand(PANELS[title]["targets"][0]["expr"], model=models), time=now)

    async def lines(title, label, *models, target=0):
        expression = PANELS[title]["targets"][target]["expr"].replace("$__rate_interval", "$__range")
        rows = await server.query(expand(expression, model=models), time=now)
        return {row["metric"].get(label): float(row["value"][1]) for row in rows}

    quick, slow = asked().reply(phrase=420), asked().reply(phrase=1300)
    slow_tool = asked().tool(3500, "One moment.", at=420).reply(phrase=500)  # 733 ms of speech, 3,267 of silence
    for replica in (0, 1):
        for model in ("good", "deaf", "broken", "idle"):
            replicas[replica].observe(record(model=model), ("main", model, "default"))
        count(replica, "idle", 1, slow_tool)
    past = scrapes(replicas, now - 1799, now - 1200)
    count(0, "good", 100, quick)
    count(1, "good", 60, quick)
    count(1, "good", 24, slow)
    count(0, "good", 10, slow_tool)
    count(0, "good", 4, unanswered := asked().hang(1800).caller("Hello?", after=0).reply())
    count(1, "good", 2, failed := asked().error())
    count(1, "good", 25, asked().tool(None))
    count(0, "good", 25, asked().reply(stream=False))
    count(0, "deaf", 92, quick)
    count(0, "deaf", 4, unanswered)  # each is under 5%, and together they are over
    count(1, "deaf", 4, failed)
    count(1, "broken", 10, failed)
    async with prometheus_holding(tmp_path, past + scrapes(replicas, now - 600, now)) as server:
        assert await value("Turns on time", "good") == pytest.approx(160 / 200)
        assert await value("Unanswered or failed", "good") == pytest.approx(6 / 200)
        assert await value("Turns not known", "good") == pytest.approx(25 / 250)
        # Of 200 turns, the 100th is among 170 in 400 to 450 ms, and the 190th is the 20th of 24 in 1.2 to 1.35 s.
        waits = {"p50": 0.4 + 0.05 * 100 / 170, "p95": 1.2 + 0.15 * 20 / 24}
        assert await drawn(server, now, "Turn wait", "good") == pytest.approx(waits)
        assert await drawn(server, now, "Dead air, p50", "good") == pytest.approx(
            {"without timings": 0.4 + 0.05 * 100 / 160}
        )
        assert await drawn(server, now, "Dead air, p95", "good") == pytest.approx({"without timings": 3 + 0.5 * 6 / 10})
        verdicts = {"met": 160, "late": 34, "unanswered": 4, "failed": 2, "unknown": 25}
        in_30_minutes = {name: 30 * rate for name, rate in (await lines("Verdicts", "verdict", "good")).items()}
        assert in_30_minutes == pytest.approx(verdicts, rel=0.01)
        reasons = {"not_streamed": 0.1, "unwatched": 0, "requests_missing": 0, "structured": 0}
        assert await lines("Turns not known, by reason", "reason", "good") == pytest.approx(reasons)
        assert await lines("Tool time", "tool", "good") == {"find_slots": pytest.approx(3.5, abs=0.5)}

        assert (await drawn(server, now, "Turn wait", "deaf"))["p50"] < 0.45
        for model in ("deaf", "broken"):
            assert (await drawn(server, now, "Turn wait", model))["p95"] == DEFAULT_BUCKETS[-1]
            assert await drawn(server, now, "Dead air, p95", model) == {"without timings": DEFAULT_BUCKETS[-1]}
        by_model = await lines("Side by side", "model", "good", "deaf", "broken", "idle", target=1)
        assert by_model == pytest.approx({"good": 0.8, "deaf": 0.92, "broken": 0})
        for panel in BOARDS["overview"]["panels"]:
            for number, target in enumerate(panel.get("targets", ())):
                if re.search("firstword_(turns|stage)_", target["expr"]):
                    assert await lines(panel["title"], None, "idle", target=number) == {}, panel["title"]


async def test_shadow_panels_give_known_values_over_two_replicas(tmp_path):
    replicas, now = two_replicas(), int(time.time())

    def pair(replica, times, candidate_ms, arguments="a", name="book"):
        real = record(ms=530.0, shadow="s", tools_called=["book"], tool_argument_hashes=["a"])
        own = record(ms=candidate_ms, shadow="s", tools_called=[name], tool_argument_hashes=[arguments])
        shadow = msgspec.convert(own, Measurement, from_attributes=True)
        for _ in range(times):
            replicas[replica].shadows.observe(Pair(real, ShadowRecord(**asdict(shadow), shadow_of=real.id)))

    for replica in replicas:
        replica.shadows.open("s")
    past = scrapes(replicas, now - 1799, now - 1200)
    pair(0, 45, 230.0)
    pair(1, 27, 230.0, arguments="b")
    pair(1, 18, 230.0, name="cancel")
    pair(0, 10, None)
    async with prometheus_holding(tmp_path, past + scrapes(replicas, now - 600, now)) as server:
        times = await drawn(server, now, "Shadow: first phrase")
        assert (times["s, original, p50"], times["s, candidate, p50"]) == pytest.approx((0.625, 0.3 + 0.05 * 50 / 90))
        assert times["s, candidate, p95"] == DEFAULT_BUCKETS[-1]
        shares = {
            "s, original failed": 0,
            "s, candidate failed": 0.1,
            "s, same tool": 0.8,
            "s, same arguments too": 0.5,
        }
        assert await drawn(server, now, "Shadow: failures and tools") == pytest.approx(shares)


@pytest.mark.slow
async def test_the_latency_budget_gives_known_values_and_keeps_the_bases_apart(tmp_path):
    replicas, now = two_replicas(turn_budget=0.9, voice_budget=1.55), int(time.time())

    async def lines(title, model):
        return await drawn(server, now, title, model)

    async def stack(turns, model="mixed"):
        """In ms from the bottom up, without the stages that took no time."""
        seconds = await lines(f"Stages of {turns}", model)
        return [(stage, round(1000 * each)) for stage, each in seconds.items() if each]

    def heard(call, at):
        stages = (*HEARING, ("synthesis", at - 320, at - 40), ("playback", at - 40, at))
        return turns_of(call, timing(0, [(at, at + 2000)], stages))[0]

    on_time, slow_model = heard(spoke().reply(), 1440), heard(spoke().reply(phrase=900.0), 1940)
    slow_tool = heard(spoke().tool(2000).reply(), 3740)
    (unheard,) = turns_of(spoke().reply(), timing(0, until=4000))
    (failed,) = turns_of(spoke().error(), timing(0, until=4000))
    unstreamed = heard(spoke().send("Yes", 400, stream=False, first_phrase_ms=None, duration_ms=400), 1440)
    quick, slow, error = (call.turns()[0] for call in (spoke().reply(), spoke().reply(phrase=1300), spoke().error()))
    traffic = {
        "mixed": {on_time: 80, slow_model: 12, slow_tool: 4, unheard: 2, failed: 2, quick: 30, slow: 10, error: 20},
        "mute": {on_time: 92, unheard: 4, failed: 4},
        "untimed": {quick: 10, error: 10},
        "unstreamed": {unstreamed: 98, failed: 2},
    }
    traffic["mixed"][spoke().reply(stream=False).turns()[0]] = 40
    for replica, (model, turns) in product(replicas, traffic.items()):
        replica.observe(record(model=model), ("main", model, "default"))
        for turn in turns:  # rate() misses the first observation of a series
            count_turn(replica, model, 1, turn)
    past = scrapes(replicas, now - 1799, now - 1200)
    for replica, (model, turns) in product(replicas, traffic.items()):
        for turn, times in turns.items():
            count_turn(replica, model, times // 2, turn)
    async with prometheus_holding(tmp_path, past + scrapes(replicas, now - 600, now)) as server:
        # Of 100 turns, the 50th is among 80 in 1.35 to 1.5 s, and the 95th is the 3rd of 4 in 3.5 to 4 s.
        p50, p95 = 1.35 + 0.15 * 50 / 80, 3.5 + 0.5 * 3 / 4
        voice = {"p50": p50, "p95": p95, "voice_budget, main": 1.55}
        assert await lines("Voice to voice", "mixed") == pytest.approx(voice)
        assert await lines("Dead air, p95", "mixed") == pytest.approx({"with timings": p95, "without timings": 60})
        assert (await lines("Voice to voice", "mute"))["p95"] == 60
        assert await lines("Turns with timings", "mixed") == pytest.approx({"default": 100 / 200})

        hearing = [("endpointing", 500), ("transcription", 200)]
        speaking = [("first sentence", 50), ("synthesis", 280), ("playback", 40), ("other", 20)]
        assert await stack("on-time turns, with timings") == [*hearing, ("model", 350), *speaking]
        late = await stack("late turns, with timings")
        assert late == [*hearing, ("model", 800), ("tool", 2000 / 4), *speaking]
        assert sum(ms for _, ms in late) == (3 * 1940 + 3740) / 4
        assert await stack("on-time turns, without timings") == [("model", 350), ("first sentence", 50)]
        assert await stack("late turns, without timings") == [("model", 1250), ("first sentence", 50)]
        every_stage = await lines("Stages of late turns, with timings", "mixed")
        assert set(every_stage) == {stage.label for stage in Stage}

        assert await lines("Voice to voice", "untimed") == {}
        assert await lines("Turns with timings", "untimed") == {"default": 0}
        assert await lines("Stages of on-time turns, with timings", "untimed") == {}
        assert await lines("Stages of late turns, without timings", "mute") == {}
        assert (await lines("Turn wait and dead air", "untimed"))["turn_budget without timings, main"] == 0.9
        assert list(await lines("Turn wait and dead air", "mute")) == [
            "wait, p50",
            "wait, p95",
            "dead air with timings, p95",
        ]
        assert list(await lines("Turn wait and dead air", "unstreamed")) == ["dead air with timings, p95"]
