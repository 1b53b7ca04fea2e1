import math
from collections import Counter
from contextlib import closing

import msgspec
import pytest

from proxy.app.viewer import store_of
from proxy.history import selection
from proxy.history.codec import read_entry
from proxy.history.queries import Queries
from proxy.history.results import Only, Order
from proxy.model.enums import AttemptRole, FindingCode, Outcome, Verdict
from proxy.model.record import AttemptRecord
from proxy.model.shadow import ShadowRecord
from proxy.model.timing import TurnTiming
from proxy.report.load import Loader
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
    assert queries.leading_calls(Filter(), Order.WORST, 2) == queries.calls().calls[:2]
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


def test_a_row_shows_the_turn_that_matched(store):
    script = call("a").reply(phrase=3208.0).caller("And?").reply(phrase=850.0, model="other").caller("So?").reply()
    store.add(lines(script))
    queries = Queries(store)
    for page in (queries.calls(only=Only(dead_air_ms=(800, 900))), queries.calls(Filter(model=("other",)))):
        (row,) = page.calls
        assert (row.turn.number, row.turn.dead_air_ms, row.turn.model, row.dead_air_ms) == (2, 850, "other", 3208)
    assert queries.calls().calls[0].turn.number == 1
    assert queries.calls(order=Order.NEWEST).calls[0].turn.number == 3


def test_a_number_that_rings_twice_is_two_calls(store):
    first, second = call("+15550100").reply(), call("+15550100", 90).reply(phrase=3000.0, id="again")
    store.add(lines(first, second))
    queries = Queries(store)
    totals, page = queries.figures().totals, queries.calls()
    assert (totals.calls, totals.bad_calls, page.call_count) == (2, 1, 2)
    assert [(row.began, row.turn.number) for row in page.calls] == [(EPOCH + 90 * MINUTE, 1), (EPOCH, 1)]
    assert len(queries.find("+15550100")) == 2
    assert [each.id for each in queries.sample(Filter(since=EPOCH + MINUTE)).entries] == ["again_+15550100"]


def test_a_phone_number_is_found_however_it_is_written(store):
    numbers = ("+919876543210", "+14155550123", "4155559999", "room-_+442079460123_x7", "+919876500000")
    store.add(lines(*(call(number, minute).reply() for minute, number in enumerate(numbers))))
    for typed, expected in {
        "9876543210": ["+919876543210"],
        "098765 43210": ["+919876543210"],
        "+1 415 555 0123": ["+14155550123"],
        "(415) 555-0123": ["+14155550123"],
        "+1 415 555 9999": ["4155559999"],
        "020 7946 0123": ["room-_+442079460123_x7"],
        "60123": ["room-_+442079460123_x7"],
        "0123": ["room-_+442079460123_x7", "+14155550123"],
        "0000": ["+919876500000"],
        "+91 11111 43210": [],
        "req_9876543210": [],
    }.items():
        assert [each.call.id for each in Queries(store).find(typed)] == expected, typed


def test_cost_goes_to_the_model_that_was_billed(store):
    attempt = {"upstream": "main", "start_ms": 0.0, "status": 200, "first_answer_ms": 300.0}
    lost = {"outcome": Outcome.BEATEN, "used": False, "estimated_cost_usd": 0.25, "price_source": "genai-prices 1"}
    race = (
        AttemptRecord(role=AttemptRole.PRIMARY, model="m", **attempt, **lost),
        AttemptRecord(role=AttemptRole.BACKUP, model="spare", outcome=Outcome.OK, used=True, **attempt),
    )
    raced = call("raced").beside(cost_usd=0.01).reply(cost_usd=0.5, attempts=race, price_source="config")
    store.add(lines(raced, call("dear", 1).reply(cost_usd=2.0), call("unpriced", 2).reply()))
    queries = Queries(store)
    by_model = {name: each.spending.requests for name, each in queries.breakdown().by["model"].items()}
    assert {name: (each.usd, each.lost_usd, each.unpriced) for name, each in by_model.items()} == {
        "main:m": (2.0, 0.25, 1),
        "main:spare": (0.5, 0, 0),
        "main:tiny": (0.01, 0, 0),
    }
    dearest = [(row.id, row.spend.cost_usd) for row in queries.calls(order=Order.COST).calls]
    assert dearest == [("dear", 2.0), ("raced", 0.51), ("unpriced", None)]
    assert sorted(queries.price_sources()) == ["config", "genai-prices 1"]
    assert queries.price_sources(Filter(since=EPOCH + MINUTE)) == []
    assert queries.choices()["model"] == ["m"]


def shadow_of(line, name):
    fields = msgspec.json.decode(line)
    own = {"event": "shadow", "id": f"{fields['id']}_s", "shadow_of": fields["id"], "model": "next", "cost_usd": 0.5}
    return msgspec.json.encode(msgspec.convert(fields | own | {"shadow": name}, ShadowRecord))


def test_a_viewer_of_files_keeps_the_shadows_of_calls_that_have_no_id(tmp_path):
    added = lines(call(None).reply().caller("And?").reply())
    (file := tmp_path / "records.jsonl").write_bytes(b"\n".join([*added, *(shadow_of(each, "new") for each in added)]))
    with closing(store_of(Loader([file]))) as store:
        found = Queries(store).shadowed("new")
    assert (len(found.entries), len(found.shadows)) == (2, 2)


def test_a_shadow_stays_with_its_call_and_is_no_request(store):
    a, b, c = lines(*(call(name, minute).reply(cost_usd=1.0) for minute, name in enumerate("abc")))
    added = [a, shadow_of(a, "old"), b, shadow_of(b, "new"), c]
    store.add(added)
    queries = Queries(store)
    assert list(store.lines()) == added
    figures = queries.figures()
    assert (figures.totals.turns, figures.spending.requests.usd, figures.spending.shadows.usd) == (3, 3, 1)
    assert [row.requests for row in queries.calls().calls] == [1, 1, 1]
    assert len(queries.sample().entries) == len(queries.newest()) == 3
    assert (queries.shadows(), queries.shadows(Filter(until=EPOCH + MINUTE))) == (["new", "old"], ["old"])
    found = queries.shadowed("new")
    assert [each.id for each in found.entries] == [each.shadow_of for each in found.shadows] == ["fw_0_b"]
    assert (found.is_whole, queries.shadows_of("b")) == (True, found.shadows)
    store.forget("b")
    store.expire(EPOCH + 1)
    assert (list(store.lines()), queries.shadows(), queries.figures().spending.shadows.usd) == ([c], [], 0)


@pytest.mark.parametrize(
    ("releases", "seconds_apart", "expected"),
    [
        ("1111", 60, []),
        ("1122", 1, ["1>2 at 2"]),
        ("112211", 1, ["1>2 at 2", "2>1 at 4, back"]),
        ("1213", 3600, ["1>2 at 1", "2>1 at 2, back", "1>3 at 3"]),
        ("1" * 30 + "2" * 30 + "1" * 30 + "2" * 30, 60, ["1>2 at 30", "2>1 at 60, back", "1>2 at 90"]),
        ("1112112122122222", 20, ["1>2 at 3"]),  # a rolling deploy
        ("111" + "2111" * 20, 30, ["1>2 at 3"]),  # a canary
        ("111" + "2111" * 20 + "1" * 30, 30, ["1>2 at 3", "2>1 at 80, back"]),  # that is withdrawn
        ("111" + "2111" * 20 + "2" * 30 + "333", 30, ["1>2 at 3", "2>3 at 113"]),  # or promoted
    ],
)
def test_each_change_of_release_is_marked_once(store, releases, seconds_apart, expected):
    def served(agent, names):
        for place, name in enumerate(names):
            yield from lines(call(f"{agent}-{place}", place * seconds_apart / 60).reply(), agent=agent, release=name)

    store.add([*served("sales", releases), *served("clinic", "99")])
    queries = Queries(store)
    changes = queries.release_changes()
    assert [
        f"{each.before}>{each.release} at {(each.time - EPOCH) / 1000 / seconds_apart:g}{', back' * each.is_rollback}"
        for each in changes
    ] == expected
    assert queries.release_changes(Filter(agent=("clinic",))) == []
    for change in changes:
        assert queries.release_changes(Filter(since=change.time, until=change.time + 1)) == [change]


def test_any_id_finds_its_call(queries):
    for text, field in {"r1": "response_id", "p1": "provider_request_id", "t1": "trace_id", "fw_0_fine": "id"}.items():
        assert [(each.field, each.call.id, each.request_id) for each in queries.find(text)] == [
            (field, "fine", "fw_0_fine")
        ]
    assert [each.call.id for each in queries.find(" fine ")] == ["fine", "fine-too"]
    assert queries.find("%") == queries.find("") == queries.find("\0\ud800") == []


def verdicts(queries):
    return +Counter(queries.figures().totals.verdicts)


def test_counts_steps_and_choices(queries):
    found = queries.breakdown(edges=range(EPOCH, EPOCH + 6 * MINUTE, MINUTE))
    assert +Counter(found.whole.totals.verdicts) == {"met": 3, "late": 1, "failed": 1}
    figures = [(each.turns, each.dead_air_p50_ms, each.dead_air_p95_ms) for each in found.steps]
    assert figures == [(1, 400, 400), (1, math.inf, math.inf), (1, 5700, 5700), (2, 400, 900), (0, None, None)]
    assert [bar.turns for bar in found.whole.dead_air.bars([0, 400, 900, math.inf])] == [2, 1, 1]
    expected = {"agent": ["default", "sales"], "model": ["m"], "language": [], "release": ["v1"]}
    assert queries.choices(Filter(agent=("sales",))) == expected
    assert queries.choices(Filter(verdict=(Verdict.FAILED,)))["agent"] == ["sales"]


def test_unsettled_turns_are_listed_and_not_counted(queries):
    queries.leave_uncounted({"fw_0_failed"})
    assert verdicts(queries) == {"met": 3, "late": 1}
    assert [(each.id, each.verdicts) for each in queries.calls().calls if each.in_progress] == [("failed", {})]


def test_an_empty_history_answers(store):
    queries = Queries(store)
    assert queries.release_changes() == queries.newest() == queries.calls().calls == queries.sample().entries == []


def test_samples_are_whole_calls_and_say_their_share(store):
    store.add(msgspec.json.encode(record(number, call_id=f"c{number // 2}")) for number in range(600))
    queries = Queries(store)
    sample = queries.sample(max_requests=201)
    assert list(Counter(each.call_id for each in sample.entries).values()) == [2] * 100
    assert sample.share == pytest.approx(1 / 3, abs=0.08)
    assert queries.sample().share == 1


def test_timings_that_come_later_judge_the_call_again(store):
    store.add(lines(call("a", 1).reply()))
    assert verdicts(Queries(store)) == {"met": 1}
    timing = TurnTiming(
        id="t", time=record(59).time, upstream="main", call_id="a", audio_ms=((1900.0, 3000.0),), sent_ms=3100.0
    )
    store.add([msgspec.json.encode(timing)])
    assert verdicts(Queries(store)) == {"late": 1}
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
    assert verdicts(Queries(store)) == reported == {"met": 8}
