"""Totals and lists against a plain count of the turns, whatever is added, indexed again, pruned or forgotten."""

import math
from collections import Counter
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from itertools import pairwise

import msgspec
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from proxy.history import selection, totals
from proxy.history.codec import read_entry
from proxy.history.queries import Queries
from proxy.history.results import Only, Order, bin_edge
from proxy.history.store import Store
from proxy.model.enums import Basis, FindingCode, Verdict
from proxy.model.record import timestamp
from proxy.model.spend import Spend
from proxy.model.timing import TurnTiming
from proxy.model.totals import BAD_SILENCE_MS, CallSums, Totals
from proxy.turns.filter import FILTERED_LABELS, LABELS, Filter
from proxy.turns.grouping import calls_of
from proxy.turns.turn import ANSWERED
from tests.support.history import EPOCH, MINUTE, call, lines

HOUR, DAY = 60 * MINUTE, 1440 * MINUTE
INDIAS_MIDNIGHT = DAY - 330 * MINUTE
ROUND_TIMES = (0, MINUTE, 15 * MINUTE, 4 * HOUR, INDIAS_MIDNIGHT, DAY, DAY + INDIAS_MIDNIGHT, 3 * DAY)
CALL_IDS = ("a", "b", "c", "d", "e")
BARS = (0, 400, 800, 2000, math.inf)
TURNS = {
    "quick": lambda script, own: script.reply(**own),
    "slow": lambda script, own: script.reply(phrase=913.5, **own),
    "bad": lambda script, own: script.reply(phrase=2345.0, **own),
    "tool": lambda script, own: script.tool(1500, **own).reply(**own),
    "classified": lambda script, own: script.beside(cost_usd=0.00007).reply(**own),
    "failed": lambda script, own: script.error(),
    "hung": lambda script, own: script.hang(1800, **own),
}

# Calls begin just before round times, so that they cross the edges of spans, steps and ranges.
moments = st.builds(lambda at, off: at + off, st.sampled_from(ROUND_TIMES), st.sampled_from((-9000, -1, 0, 1, 40_000)))
labels = st.fixed_dictionaries(
    {"agent": st.sampled_from(("sales", "clinic")), "language": st.sampled_from(("hi", None))}
    | {"release": st.sampled_from(("v1", "v2")), "cost_usd": st.sampled_from((None, 0.1, 0.0000123))}
)
turns = st.tuples(st.sampled_from(list(TURNS)), st.sampled_from((3000, 25_000, 100_000)), labels)
calls = st.tuples(st.sampled_from(CALL_IDS), moments, st.lists(turns, min_size=1, max_size=4), st.booleans())
chores = st.one_of(st.none(), st.sampled_from(CALL_IDS), moments)  # nothing, a call to forget, or a time to prune to


def some_of(*values):
    return st.one_of(st.just(()), st.just(()), st.lists(st.sampled_from(values), max_size=2).map(tuple))


def rarely(*values):
    return st.sampled_from((None,) * 4 * len(values) + values)


filters = st.builds(
    Filter,
    since=st.none() | moments.map(EPOCH.__add__),
    until=st.none() | moments.map(EPOCH.__add__),
    agent=some_of("sales", "clinic"),
    model=some_of("m", "main:m", "tiny"),
    language=some_of("hi", "unknown"),
    verdict=some_of(*Verdict),
    turn=rarely(1, 2),
    finding=rarely(FindingCode.SILENT_TOOL_CALL),
)


def lines_of(number, call_id, start, own_turns, has_timings):
    script = call(call_id, start / MINUTE)
    for kind, pause, own in own_turns:
        TURNS[kind](script, own)
        script.caller(f"More {number} {script.now}", after=pause)
    records = [replace(record, id=f"{record.id}_{number}") for record in script.records()]
    timings = []
    if has_timings:
        spoke = timestamp(datetime.fromisoformat(records[0].time) - timedelta(seconds=0.5))
        heard = {"audio_ms": ((1900.0, 2500.0),), "sent_ms": 2600.0}
        timings.append(TurnTiming(id=f"t{number}", time=spoke, upstream="main", call_id=call_id, **heard))
    return [*map(msgspec.json.encode, records + timings)]


def is_bad(turn):
    return turn.is_slowest or (turn.verdict in ANSWERED and turn.dead_air_ms > BAD_SILENCE_MS)


def counted(by_call):
    """From the matching turns of each call."""
    judged = [own for own in ([turn for turn in each if turn.is_timed] for each in by_call) if own]
    verdicts = Counter(turn.verdict for each in by_call for turn in each)
    times = sorted(math.inf if turn.is_slowest else bin_edge(turn.dead_air_ms) for own in judged for turn in own)
    p50, p95 = (times[math.ceil(round(share * len(times), 9)) - 1] if times else None for share in (0.5, 0.95))
    sizes = [(len(own), sum(turn.verdict != Verdict.MET for turn in own)) for own in judged]
    return Totals(
        verdicts={verdict: verdicts[verdict] for verdict in Verdict},
        calls=len(judged),
        bad_calls=sum(any(map(is_bad, own)) for own in judged),
        dead_air_p50_ms=p50,
        dead_air_p95_ms=p95,
        with_timings=sum(turn.basis is Basis.VOICE for own in judged for turn in own),
        sums=CallSums(sum(n * n for n, _ in sizes), sum(n * k for n, k in sizes), sum(k * k for _, k in sizes)),
    )


def matching(by_call, test):
    return [own for own in ([*filter(test, each)] for each in by_call) if own]


def assert_figures(queries, where, by_call, edges):
    found = queries.breakdown(where, edges)
    assert found.whole == queries.figures(where)
    assert (found.whole.totals, found.whole.all_calls) == (counted(by_call), len(by_call))
    for label in FILTERED_LABELS:
        name_of = LABELS[label]
        for name in {*found.by[label], *(name_of(turn.labels) for own in by_call for turn in own)}:
            own = matching(by_call, lambda turn, name=name, name_of=name_of: name_of(turn.labels) == name)
            assert found.by[label][name].totals == counted(own)
    for step, (since, until) in zip(found.steps, pairwise(edges), strict=True):
        own = counted(matching(by_call, Filter(since=since, until=until).has_turn))
        assert (step.verdicts, step.dead_air_p50_ms) == (own.verdicts, own.dead_air_p50_ms)
    for bar in found.whole.dead_air.bars(BARS):
        own = matching(
            by_call, lambda turn, bar=bar: turn.verdict in ANSWERED and bar.start < turn.dead_air_ms <= bar.end
        )
        assert bar.turns == sum(map(len, own))
        assert_list(queries, where, own, Order.DEAD_AIR, Only(dead_air_ms=(bar.start, bar.end)))


def assert_list(queries, where, by_call, order, only):
    page = queries.calls(where, order, only=only)
    with_verdicts = sum(turn.verdict is not None for own in by_call for turn in own)
    assert (page.turn_count, page.call_count, len(page.calls)) == (with_verdicts, len(by_call), len(by_call))
    shown = {(turn.call_id, int(turn.start), turn.verdict, turn.dead_air_ms) for own in by_call for turn in own}
    assert {(row.id, row.turn.time, row.turn.verdict, row.turn.dead_air_ms) for row in page.calls} <= shown
    if order is Order.NEWEST:
        assert [row.turn.time for row in page.calls] == sorted(
            (int(max(each.start for each in own)) for own in by_call), reverse=True
        )
    if order is Order.COST:
        assert all(one.spend.usd >= next_one.spend.usd for one, next_one in pairwise(page.calls))


def assert_true_to_the_entries(store, data):
    entries = [read_entry(line) for line in store.lines()]
    judged = list(calls_of(entries))
    queries = Queries(store)
    spent = Spend.of(record for each in judged for record in each.records)
    assert astuple(queries.figures().spending.requests) == pytest.approx(astuple(spent), abs=1e-8)

    ids = sorted(turn.id for each in judged for turn in each.turns)
    unsettled = data.draw(st.sets(st.sampled_from(ids), max_size=3)) if ids else set()
    queries.leave_uncounted(unsettled)
    every_turn = [each.without_judging(unsettled).turns for each in judged]
    for cut in (EPOCH + at + off for at in ROUND_TIMES for off in (0, 40_000)):
        for where in (Filter(since=cut), Filter(until=cut), Filter(since=cut, turn=1)):
            assert queries.figures(where).totals == counted(matching(every_turn, where.has_turn))
    for where in (Filter(), *data.draw(st.lists(filters, min_size=2, max_size=2))):
        by_call = matching(every_turn, where.has_turn)
        assert_figures(queries, where, by_call, sorted(EPOCH + at for at in data.draw(st.sets(moments, max_size=4))))
        assert_list(queries, where, by_call, data.draw(st.sampled_from(Order)), Only())
        assert_list(queries, where, matching(by_call, is_bad), Order.WORST, Only(bad_silence=True))
        named = frozenset(ids[::2])
        own = matching(by_call, lambda turn, named=named: turn.id in named)
        assert_list(queries, where, own, Order.WORST, Only(turn_ids=named))


def play(replicas, data):
    """Entries come in any order, through either replica, and each batch is indexed by itself."""
    added = [
        line
        for number, own in enumerate(data.draw(st.lists(calls, min_size=1, max_size=8)))
        for line in lines_of(number, *own)
    ]
    added = data.draw(st.permutations(added))
    for part in range(3):
        store = replicas[part % len(replicas)]
        store.add(added[part::3])
        store.catch_up()
        match data.draw(chores):
            case str(call_id):
                store.forget(call_id)
            case int(before):
                while store.expire(EPOCH + before):
                    pass
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "FEW_TURNS", data.draw(st.sampled_from((1, 1000))))
        assert_true_to_the_entries(replicas[0], data)

    while replicas[0].expire(EPOCH + 9 * DAY):
        pass
    with replicas[0].transaction() as database:
        for table in ("turn_totals", "call_totals", "judged_turns", "conversations", "labels", "tags"):
            assert not database.run(f"SELECT * FROM {table}")


@pytest.mark.slow
@pytest.mark.parametrize("max_kinds", [totals.MAX_KINDS, 1])
@settings(max_examples=40, phases=[Phase.generate])  # shrinking takes minutes
@given(data=st.data())
def test_totals_are_those_of_the_turns(max_kinds, data):
    with pytest.MonkeyPatch.context() as patch, closing(Store(None)) as store:
        patch.setattr(totals, "MAX_KINDS", max_kinds)
        play([store], data)


@pytest.mark.slow
def test_so_they_are_when_replicas_share_postgres(postgres):
    @settings(max_examples=10, phases=[Phase.generate])
    @given(data=st.data())
    def check(data):
        url = postgres.new_database()
        with ExitStack() as stack:
            play([stack.enter_context(closing(Store(url))) for _ in range(2)], data)

    check()


def test_whole_spans_are_read_from_the_totals_and_not_from_the_turns(store):
    store.add(lines(*(call(f"call-{hour}", 60 * hour + 7).reply() for hour in range(48))))
    store.catch_up()
    with store.transaction(write=True) as database:
        database.run("DELETE FROM judged_turns")
    day = Filter(since=EPOCH + INDIAS_MIDNIGHT, until=EPOCH + INDIAS_MIDNIGHT + DAY)
    counted = Queries(store).figures(day).totals
    assert (counted.turns, counted.calls) == (24, 24)
