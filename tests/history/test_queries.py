import math
from collections import Counter

import msgspec
import pytest

from proxy.history import selection
from proxy.history.codec import read_entry
from proxy.history.queries import Queries
from proxy.history.results import Order
from proxy.model.enums import FindingCode, Verdict
from proxy.model.timing import TurnTiming
from proxy.turns.filter import Filter
from proxy.turns.grouping import calls_of
from tests.support.calls import Script
from tests.support.history import EPOCH, MINUTE, call, lines
from tests.support.records import record


@pytest.fixture
def queries(store):
    store.add(lines(call("fine").reply(response_id="r1", provider_request_id="p1", trace_id="t1"), release="v1"))
    store.add(lines(call("failed", 1).error(), call("slow", 2).tool(5000).reply(), release="v1", agent="sales"))
    store.add(lines(call("fine-too", 3).reply(phrase=900.0).caller("And?").reply(), release="v2", language="hi"))
    return Queries(store)


def ids(page):
    return [each.id for each in page.calls]


@pytest.mark.parametrize("few_turns", [1, 1000])
def test_calls_are_ordered_paged_and_narrowed(queries, monkeypatch, few_turns):
    monkeypatch.setattr(selection, "FEW_TURNS", few_turns)
    assert ids(queries.calls()) == ["failed", "slow", "fine-too", "fine"]
    assert ids(queries.calls(order=Order.NEWEST)) == ["fine-too", "slow", "failed", "fine"]
    first, second = queries.calls(limit=3), queries.calls(limit=3, offset=3)
    assert (first.has_more, ids(second), second.has_more) == (True, ["fine"], False)
    for where, expected in {
        Filter(since=EPOCH + MINUTE, until=EPOCH + 2 * MINUTE): ["failed"],
        Filter(agent=("sales",), verdict=(Verdict.LATE,)): ["slow"],
        Filter(language=("hi",), release=("v2",), model=("m",)): ["fine-too"],
        Filter(finding=FindingCode.SILENT_TOOL_CALL): ["slow"],
        Filter(verdict=(Verdict.LATE, Verdict.FAILED), language=("unknown", "ta")): ["failed", "slow"],
        Filter(wait_ms=(800, 1000)): ["fine-too"],
        Filter(model=("'; --\0",)): [],
    }.items():
        assert ids(queries.calls(where)) == expected
        assert {each.call_id for each in queries.sample(where).entries} == set(expected)
        assert {each.call_id for each in queries.newest(where)} == set(expected)


def test_any_id_finds_its_call(queries):
    for text, field in {"r1": "response_id", "p1": "provider_request_id", "t1": "trace_id", "fw_0_fine": "id"}.items():
        assert [(each.field, each.call.id, each.request_id) for each in queries.find(text)] == [
            (field, "fine", "fw_0_fine")
        ]
    assert [each.call.id for each in queries.find(" fine ")] == ["fine", "fine-too"]
    assert queries.find("%") == queries.find("") == queries.find("\0\ud800") == []


def test_counts_timeline_releases_and_choices(queries):
    assert +Counter(queries.verdicts()) == {"met": 3, "late": 1, "failed": 1}
    periods = queries.timeline(Filter(since=EPOCH, until=EPOCH + 5 * MINUTE), 5)
    figures = [(each.turns, each.dead_air_p50_ms, each.dead_air_p95_ms) for each in periods]
    assert figures == [(1, 400, 400), (1, math.inf, math.inf), (1, 5700, 5700), (2, 400, 900), (0, None, None)]
    assert sum(each.turns for each in queries.timeline()) == 5
    expected = {"agent": ["default", "sales"], "model": ["m"], "language": [], "release": ["v1"]}
    assert queries.choices(Filter(agent=("sales",))) == expected
    assert queries.choices(Filter(verdict=(Verdict.FAILED,)))["agent"] == ["sales"]


def test_unsettled_turns_are_listed_and_not_counted(queries):
    queries.leave_uncounted({"fw_0_failed"})
    assert +Counter(queries.verdicts()) == {"met": 3, "late": 1}
    assert sum(each.turns for each in queries.timeline()) == 4
    assert [(each.id, each.verdicts) for each in queries.calls().calls if each.in_progress] == [("failed", {})]


def test_an_empty_history_answers(store):
    queries = Queries(store)
    assert queries.timeline() == queries.newest() == queries.calls().calls == queries.sample().entries == []


def test_samples_are_whole_calls_and_say_their_share(store):
    store.add(msgspec.json.encode(record(number, call_id=f"c{number // 2}")) for number in range(600))
    queries = Queries(store)
    sample = queries.sample(max_requests=201)
    assert list(Counter(each.call_id for each in sample.entries).values()) == [2] * 100
    assert sample.share == pytest.approx(1 / 3, abs=0.08)
    assert queries.sample().share == 1


def test_timings_that_come_later_judge_the_call_again(store):
    store.add(lines(call("a", 1).reply()))
    assert Queries(store).verdicts()["met"] == 1
    timing = TurnTiming(
        id="t", time=record(59).time, upstream="main", call_id="a", audio_ms=((1900.0, 3000.0),), sent_ms=3100.0
    )
    store.add([msgspec.json.encode(timing)])
    assert Queries(store).verdicts()["late"] == 1
    assert Queries(store).call("a")[0] == timing


def test_a_classifier_that_names_no_call_is_no_turn_as_in_the_report(store):
    script = Script(None)
    for number in range(8):
        script.caller(f"Words {number}").beside().reply(f"Reply {number}.")
    added = lines(script)
    store.add(added)
    Queries(store)
    for line in added[::-1]:  # so that each call is judged by itself
        with store.transaction(write=True) as database:
            database.run("UPDATE calls SET changed = 0 WHERE id = ?", [read_entry(line).call_id])
        store.refresh()
    reported = Counter(turn.verdict for each in calls_of(map(read_entry, added)) for turn in each.turns)
    assert +Counter(Queries(store).verdicts()) == reported == {"met": 8}
