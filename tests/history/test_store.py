import hashlib
import json
import random
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from threading import Barrier

import msgspec
import pytest

from proxy.history import index, schema
from proxy.history.database import Access, HistoryError
from proxy.history.queries import Queries
from proxy.history.results import BIN_EDGES
from proxy.history.store import Store
from proxy.model.spend import Spend
from proxy.model.totals import BAD_SILENCE_MS
from proxy.turns.filter import Filter
from tests.support.history import EPOCH, MINUTE, call, lines, on_disk
from tests.support.outside import ROOT
from tests.support.records import record

RULES = {3: "1f9171a0ef6a3515"}  # by index version, a digest of the code that judges and counts turns


def bulky(calls, each=4):
    draw = random.Random(1)
    for number in range(calls * each):
        own = record(number, call_id=f"call-{number // each:04}-", error=draw.randbytes(1500).hex())
        yield msgspec.json.encode(own)


def test_entries_are_kept_whole_and_once(store, open_store):
    (line,) = lines(call("a").reply())
    line = json.dumps(json.loads(line) | {"of_the_future": [1], "findings": ["unheard_of"]}).encode()
    store.add([line, line])
    store.add([line])
    assert list(open_store(access=Access.READ).lines()) == [line]
    (summary,) = Queries(store).calls().calls
    assert (summary.requests, summary.verdicts) == (1, {"met": 1})


def test_two_replicas_that_write_one_call_at_once_judge_it_whole(open_store):
    script = call("a")
    for number in range(10):
        script.tool(2000).reply().caller(f"More {number}")
    both, together = lines(script, replicas=2), Barrier(2)
    open_store().refresh()

    def replica(own):
        store = open_store()
        for line in own:
            together.wait(10)
            store.add([line])
            store.refresh()

    with ThreadPoolExecutor() as threads:
        list(threads.map(replica, (both[::2], both[1::2])))
    queries = Queries(open_store(access=Access.READ))
    assert (queries.pending(), queries.calls().calls[0].verdicts) == (0, {"late": 10})


def test_indexing_waits_for_quiet_but_not_a_read(store):
    store.add(lines(call("a").reply()))
    assert not store.refresh(quiet_for=30)
    assert Queries(store).figures().totals.verdicts["met"] == 1


def test_when_judging_changes_the_index_is_made_again_and_new_calls_come_first(store, open_store, monkeypatch):
    store.add(lines(*(call(f"old-{number}", number).reply() for number in range(5))))
    store.refresh()
    monkeypatch.setattr(schema, "INDEX_VERSION", schema.INDEX_VERSION + 1)
    monkeypatch.setattr("proxy.history.store._CALLS_AT_ONCE", 2)
    assert open_store(access=Access.READ).has_older_index

    def on_time():
        return sorted(each.id for each in Queries(upgraded).calls(Filter(verdict=("met",))).calls)

    upgraded = open_store()
    assert upgraded.reindex()
    upgraded.add(lines(call("new", 10).reply()))
    assert (on_time(), Queries(upgraded).outdated()) == (["new", "old-3", "old-4"], 3)
    while upgraded.reindex():
        pass
    assert (len(on_time()), Queries(upgraded).outdated(), upgraded.has_older_index) == (6, 0, False)


def test_a_change_to_the_rules_needs_a_new_index_version():
    """Raise INDEX_VERSION and add its digest. Only if no turn can be judged differently, replace the digest instead."""
    others = ("history/index.py", "history/totals.py", "model/tools.py")
    files = [*sorted(ROOT.glob("proxy/turns/*.py")), *(ROOT / "proxy" / name for name in others)]
    source = "".join(file.read_text() for file in files if file.stem not in ("auditor", "filter", "live"))
    source += repr((Spend.__struct_fields__, BIN_EDGES, BAD_SILENCE_MS))  # they give the totals their meaning
    code = re.sub(r'(?s)""".*?"""|# [^\n]*|\s', "", source)
    assert RULES.get(schema.INDEX_VERSION) == hashlib.sha256(code.encode()).hexdigest()[:16]


def test_a_call_is_judged_outside_any_transaction(store, open_store, monkeypatch):
    script, judge, other = call("a").reply(), index.judge, open_store()
    store.add(lines(script))

    def while_it_grows(calls, neighbours):
        monkeypatch.setattr(index, "judge", judge)
        other.add(lines(script.caller("More").reply()))
        return judge(calls, neighbours)

    monkeypatch.setattr(index, "judge", while_it_grows)
    assert store.refresh()
    assert Queries(open_store(access=Access.READ)).pending() == 1
    assert Queries(store).figures().totals.verdicts["met"] == 2


def test_a_call_that_is_forgotten_while_it_is_judged_stays_forgotten(store, open_store, monkeypatch):
    judge, other = index.judge, open_store()
    store.add(lines(call("a").reply()))
    monkeypatch.setattr(index, "judge", lambda *given: other.forget("a") and judge(*given))
    store.refresh()
    assert Queries(store).figures().totals.verdicts["met"] == 0


def test_a_call_that_cannot_be_judged_holds_up_no_other(store, monkeypatch):
    judge = index.judge
    monkeypatch.setattr(index, "judge", lambda calls, around: 1 / 0 if "bad" in calls else judge(calls, around))
    store.add(lines(call("bad").reply(), call("good").reply()))
    assert [each.id for each in Queries(store).calls().calls] == ["good"]
    assert [each.call.id for each in Queries(store).find("bad") + Queries(store).find("fw_0_bad")] == ["bad", "bad"]


def test_old_calls_go_whole_but_a_later_call_from_the_same_number_stays(store):
    store.add(lines(call("old").reply().caller("And?", after=10 * MINUTE).reply(), call("new", 6).reply()))
    store.add(lines(call("+15550100").reply(), call("+15550100", 24 * 60).reply()))
    store.refresh()
    while store.expire(EPOCH + 5 * MINUTE):
        pass
    kept = {each.id: (each.requests, each.verdicts) for each in Queries(store).calls().calls}
    assert kept == {"new": (1, {"met": 1}), "+15550100": (1, {"met": 1})}


@pytest.mark.slow
def test_the_oldest_calls_make_room_and_a_lower_limit_shrinks_the_file(open_store, place):
    for max_size, added in ((6 * 2**20, bulky(700)), (4 * 2**20, lines(call("last", 600).reply()))):
        store = open_store(max_size=max_size)
        store.add(added)
        calls = Queries(store).find("call-", limit=1000)
        assert 200 < len(calls) < 700
        assert [each.call.id for each in calls] == [f"call-{number:04}-" for number in range(700 - len(calls), 700)]
        assert {each.call.requests for each in calls} == {4}
        assert not isinstance(place, Path) or place.stat().st_size <= max_size
        store.close()


@pytest.mark.slow
def test_with_one_id_on_every_request_only_the_oldest_make_room(open_store):
    store, added, counts = open_store(max_size=4 * 2**20), list(bulky(1, each=2400)), []
    for end in range(100, len(added) + 1, 100):
        store.add(added[end - 100 : end])
        kept = list(store.lines())
        assert kept == added[end - len(kept) : end]
        counts.append(len(kept))
    full = counts.index(max(counts[:20]))
    assert counts[-1] < len(added) and min(counts[full:]) > 0.9 * max(counts)
    assert sum(each.call.requests for each in Queries(store).find("call-0000-", 5000)) == len(list(store.lines()))


@pytest.mark.slow
def test_a_full_history_makes_room_to_index_a_long_call(tmp_path):
    with closing(Store(tmp_path / "history.db", max_size=24 * 2**20)) as store:
        store.add(bulky(2000))
        while store.refresh():
            pass
        store.add(msgspec.json.encode(record(10_000 + 60 * number, call_id="long")) for number in range(4000))
        while store.refresh():
            pass
        assert Queries(store).pending() == 0


def test_a_newer_history_is_refused_even_by_a_writer_that_had_it_open(store, open_store, place):
    with store.transaction(write=True) as database:
        database.run("UPDATE firstword_history SET version = 2")
    for each in (store, open_store(), open_store(access=Access.READ)):
        with pytest.raises(HistoryError, match="from a newer firstword"):
            each.add(lines(call("a").reply()))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE theirs (a)", "is not a firstword history"),
        ("PRAGMA journal_mode = WAL; CREATE TABLE theirs (a)", "is not a firstword history"),
        ("CREATE TABLE firstword_history AS SELECT 2 AS version", "is from a newer firstword"),
        (None, "is damaged"),
    ],
)
def test_a_file_that_is_not_ours_is_never_altered(tmp_path, script, message):
    file = tmp_path / "other.db"
    if script:
        with closing(sqlite3.connect(file)) as connection:
            connection.executescript(script)
    else:
        file.write_text("Notes\n" * 1000)
    before = file.read_bytes(), file.stat().st_mode
    with pytest.raises(HistoryError, match=message):
        Store(file).add(lines(call("a").reply()))
    assert (file.read_bytes(), file.stat().st_mode) == before


def test_only_the_owner_can_read_the_files(tmp_path):
    (file := tmp_path / "a?b#c.db").touch(0o644)
    with closing(Store(file)) as store:
        store.add(lines(call("a").reply()))
        assert [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()] == [0o600] * 3


def test_a_file_that_was_made_read_only_stays_so(tmp_path):
    with closing(Store(file := tmp_path / "history.db")) as store:
        store.refresh()
    file.chmod(0o444)
    with closing(Store(file)) as store, suppress(HistoryError):  # root may write to it all the same
        store.refresh()
    assert file.stat().st_mode & 0o777 == 0o400


def test_no_byte_of_a_forgotten_id_stays_in_the_file(tmp_path):
    with closing(Store(file := tmp_path / "history.db")) as store:
        store.add(bulky(200))
        Queries(store)
        for call_id in (f"call-{number:04}-" for number in range(0, 200, 20)):
            assert store.forget(call_id) == 4
            assert call_id.encode() not in on_disk(file)
        assert len(list(store.lines())) == 4 * 190
