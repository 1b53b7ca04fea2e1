"""Every output tells the same of a call: its verdicts, waits, dead air and tools' times. `show` is the reference."""

import html
import math
import re
from collections import Counter

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from proxy.analysis.cells import number
from proxy.app.viewer import store_of
from proxy.config.settings import DEFAULT_BUCKETS
from proxy.history.queries import Queries
from proxy.model.facts import OpenRequest
from proxy.model.record import Record
from proxy.report.load import Loader
from proxy.sinks.trace_spans import tree_of
from proxy.sinks.turn_metrics import TurnMetrics
from proxy.turns.live import LiveCalls
from proxy.turns.request import Request
from proxy.web.site import Site
from tests.field import runs
from tests.released.surface import json_output

QUICK = [
    "livekit-hand-off-openai",
    "livekit-filler-hung-model-openai",
    "livekit-deaf-openai",
    "livekit-interrupted-tool-openai",
    "livekit-server-errors-openai",
    "livekit-task-group-gemini",
    "pipecat-flows-reset-anthropic",
    "pipecat-idle-prompts-gemini",
    "pipecat-router-openai",
]
RUNS = [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in runs.recorded()]
ANSWERED = ("met", "late")


@pytest.fixture(params=[True, False], ids=["timed", "untimed"])
def path(request, name, tmp_path):
    is_timed = request.param or runs.is_direct(name)  # such a run has nothing else
    lines = runs.records_of(name).read_text().splitlines(keepends=True)
    call_id = msgspec.json.decode(next(line for line in lines if '"turn_timing"' in line))["call_id"]
    kept = (line for line in lines if call_id in line and (is_timed or '"turn_timing"' not in line))
    (file := tmp_path / "records.jsonl").write_text("".join(kept))
    return file


def close(values):
    return pytest.approx(sorted(values), abs=0.01)


def of_answered(turns, figure):
    return [turn[figure] for turn in turns if turn["verdict"] in ANSWERED and turn[figure] is not None]


def median_of(turns, figure):
    """As percentiles rank them. An endless time is a word in JSON."""
    lost = sum(turn["verdict"] in ("failed", "unanswered") for turn in turns)
    ranked = sorted(of_answered(turns, figure)) + ["Infinity"] * lost
    return ranked[math.ceil(len(ranked) / 2) - 1] if ranked else None


def settled_live(entries):
    """The turns that a proxy would hand to the metrics and the traces, as time passed."""
    requests = [Request(entry) for entry in entries if isinstance(entry, Record)]
    arrivals = [(each.end, each.record) for each in requests]
    arrivals += [(entry.origin + entry.sent_ms, entry) for entry in entries if not isinstance(entry, Record)]
    live, turns = LiveCalls(), []
    for now, entry in sorted(arrivals, key=lambda each: each[0]):
        still_open = [OpenRequest(each.record.call_id, each.start) for each in requests if each.start < now <= each.end]
        turns += live.settle(now - 1, still_open)
        live.add(entry) if isinstance(entry, Record) else live.add_timing(entry)
    return [turn for turn in turns + live.settle(math.inf, ()) if turn.verdict]


@pytest.mark.parametrize("name", RUNS)
def test_every_output_agrees_with_show(name, path):
    entries = list(Loader([path]).records())
    call_id = entries[0].call_id
    turns = [turn for turn in json_output("show", call_id, path)["turns"] if turn["verdict"]]
    verdicts = Counter(turn["verdict"] for turn in turns)
    tools = [tool["ms"] for turn in turns for tool in turn["tools"]]

    report, compared = json_output("report", path), json_output("compare", path, path)
    assert +Counter(report["turns"]["verdicts"]) == verdicts
    assert compared["before"]["turns"] == len(turns)
    if of_answered(turns, "wait_ms"):
        assert report["turns"]["wait_ms"]["p50"]["value"] == median_of(turns, "wait_ms")
        assert compared["wait_ms"]["p50"]["before"] == median_of(turns, "wait_ms")
    if report["turns"]["dead_air_ms"]:
        assert report["turns"]["dead_air_ms"]["p50"]["value"] == median_of(turns, "dead_air_ms")
    for basis, dead_air in compared["dead_air_ms"].items():
        assert dead_air["p50"]["before"] == median_of([each for each in turns if each["basis"] == basis], "dead_air_ms")
    for tool in report["tools"]:
        own = [run["ms"] for turn in turns for run in turn["tools"] if run["tool"] == tool["name"]]
        if own and not tool["never_returned"]:
            assert tool["duration_ms"]["max"] == max(own)

    store = store_of(Loader([path]))
    with store.transaction() as database:
        rows = database.run("SELECT verdict, wait_ms, dead_air_ms FROM judged_turns WHERE verdict > '-' ORDER BY time")
    assert [(verdict, dead_air) for verdict, _, dead_air in rows] == [(t["verdict"], t["dead_air_ms"]) for t in turns]
    assert [wait for verdict, wait, _ in rows if verdict in ANSWERED and wait] == of_answered(turns, "wait_ms")

    page = Site(lambda: Queries(store)).answer(f"/ui/calls/{call_id}").body.decode()
    shown = re.findall(r'<span class="tag \w+">([\w ]+)<(?:(?!<h3>)[^§])*?dead air <b>\D*([\d,]+)', page)
    expected = [(turn["verdict"].replace("met", "on time"), number(turn["dead_air_ms"])) for turn in turns]
    assert [each for each in shown if each[0] != "not counted"] == expected
    assert all(" ".join(turn["story"]) in html.unescape(page) for turn in turns)
    assert all(f"ran {number(ms)} ms" in page for ms in tools if ms >= 100)

    registry, live = CollectorRegistry(), settled_live(entries)
    metrics = TurnMetrics(registry, DEFAULT_BUCKETS)
    for turn in live:
        metrics.observe(turn, ("main", "m", "default"))
    samples = [sample for family in registry.collect() for sample in family.samples]

    def total(metric, **labels):
        own = (each for each in samples if each.name == f"firstword_{metric}")
        return sum(each.value for each in own if labels.items() <= each.labels.items())

    assert {verdict: total("turns_total", verdict=verdict) for verdict in verdicts} == verdicts
    assert total("turns_total") == len(turns)
    for metric, figure in (("turn_wait", "wait_ms"), ("dead_air", "dead_air_ms")):
        assert 1000 * total(f"{metric}_seconds_sum") == pytest.approx(sum(of_answered(turns, figure)))

    traces = [tree_of(turn) for turn in live]
    keys = ("verdict", "wait_ms", "dead_air_ms")
    traced = [[trace.attributes[f"firstword.{key}"] for key in keys] for trace in traces]
    for turn, settled in zip(turns, live, strict=True):
        if (turn["verdict"], turn["basis"]) == ("failed", "model"):  # it is sent before the caller's next request
            ended = round(settled.last.end - settled.origin, 3)
            assert ended <= turn["dead_air_ms"]
            turn["dead_air_ms"] = ended
    assert traced == [[turn[key] for key in keys] for turn in turns]
    runs_traced = [step for trace in traces for step in trace.children if step.attributes.get("firstword.returned")]
    assert sorted(step.end - step.start for step in runs_traced) == close(tools)
    assert 1000 * total("tool_seconds_sum") == pytest.approx(sum(tools))
