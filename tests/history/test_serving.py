"""History within a running proxy, and the commands that read it."""

import asyncio
import json
import resource
import sqlite3
from contextlib import closing, suppress

import psutil
import pytest
from structlog.testing import capture_logs

from proxy.config import file as config_file
from proxy.config.settings import History
from proxy.history import postgres as driver
from proxy.history import sqlite
from proxy.history.database import Access, HistoryError
from proxy.history.queries import Queries
from proxy.history.store import Store
from proxy.problems import BadInput
from proxy.sinks import history as sink
from tests.support.history import argument, call, lines, on_disk, setting
from tests.support.postgres import PASSWORD
from tests.support.provider import Provider
from tests.support.records import record
from tests.support.rig import Process, firstword, until


def stored(place):
    with suppress(HistoryError), closing(Store(place, Access.READ)) as store:
        return [json.loads(line)["call_id"] for line in store.lines()]


async def ask(proxy, call_id):
    assert (await proxy.ask(headers={"x-firstword-call-id": call_id})).status == 200


def complaints(logs):
    return [each["why"] for each in logs if "history is not being written" in each["event"]]


@pytest.fixture(autouse=True)
def impatient(monkeypatch, provider):
    provider.always()
    monkeypatch.setattr(sink, "RETRY_EVERY", 0.05)
    monkeypatch.setattr(sqlite, "LOCKED_AFTER", 0.2)


@pytest.mark.slow
async def test_a_call_is_forgotten_while_serving_and_the_rest_survives_kill_9(provider, place, tmp_path):
    settings = {"upstreams": {"main": {"base_url": provider.url}}, "history": setting(place)}
    async with Process.serving(tmp_path, settings | {"capture": {"dir": str(tmp_path / "captures")}}) as proxy:
        for call_id in ("+15550100", "stays"):
            await ask(proxy, call_id)
        await proxy.settled()
        await until(lambda: stored(place) == ["+15550100", "stays"])
        code, out, _ = await firstword("forget", "+15550100", "--config", tmp_path / "config.yaml")
        assert (code, out.count(": 1\n"), "records.jsonl" in out) == (0, 2, True)
        assert [each.name for each in (tmp_path / "captures").iterdir()] == ["stays"]
        assert b"15550100" not in on_disk(tmp_path / "history.db")
        await ask(proxy, "later")
        await until(lambda: stored(place) == ["stays", "later"])
        proxy.process.kill()
    assert stored(place) == ["stays", "later"]
    assert PASSWORD not in proxy.stderr + out


@pytest.mark.slow
async def test_report_and_show_read_it(store, place):
    store.add(lines(call("a").tool(2000).reply(), call("b").reply()))
    report, shown, request, absent = await asyncio.gather(
        firstword("report", argument(place), "--json"),
        *(firstword("show", wanted, argument(place), "--json") for wanted in ("a", "fw_1_a", "nobody")),
    )
    assert json.loads(report[1])["turns"]["count"] == 2
    assert [turn["verdict"] for turn in json.loads(shown[1])["turns"]] == ["late"]
    assert json.loads(request[1])["turn_wait_ms"] == 2700
    assert absent[0] == 2 and "found no request or call" in absent[2] and PASSWORD not in absent[2]


def test_in_memory_it_can_be_read_at_once():
    with closing(sink.HistorySink(History(keep=1e10))) as history:
        history.put(record(call_id="a"))
        assert Queries(history.reader()).calls().calls[0].id == "a"


async def test_a_lock_is_waited_out(start, tmp_path):
    with closing(Store(file := tmp_path / "history.db")) as store:
        store.refresh()
    with capture_logs() as logs, closing(sqlite3.connect(file)) as other:
        other.execute("BEGIN IMMEDIATE")
        rig = await start(history=setting(file))
        await ask(rig, "a")
        await until(lambda: complaints(logs))
        assert await rig.metric("requests_total") == 1
        other.rollback()
        await until(lambda: stored(file) == ["a"])
    assert complaints(logs) == [f"{file} is locked by another program"]


async def test_a_file_that_is_deleted_is_said_and_begun_again(start, tmp_path):
    rig = await start(history=setting(file := tmp_path / "history.db"))
    await ask(rig, "a")
    await until(lambda: stored(file) == ["a"])
    with capture_logs() as logs:
        for each in tmp_path.glob("history.db*"):
            each.unlink()
        await ask(rig, "b")
        await until(lambda: stored(file) == ["b"])
    assert "was moved or deleted" in complaints(logs)[0]


async def test_a_damaged_file_is_said_once_and_counted_and_can_be_moved_away(start, tmp_path):
    (file := tmp_path / "history.db").write_bytes(b"SQLite format 3\0" + b"\xff" * 9000)
    with capture_logs() as logs:
        rig = await start(history=setting(file))
        for count in (1, 2):
            await ask(rig, "a")
            await until(lambda count=count: dropped(rig, count))
        assert len(complaints(logs)) == 1 and "is damaged" in complaints(logs)[0]
        assert len(await rig.records(2)) == await rig.metric("requests_total")
        file.unlink()
        await ask(rig, "b")
        await until(lambda: stored(file) == ["b"])


async def dropped(proxy, count):
    return await proxy.metric("records_dropped_total", sink="history") >= count


async def test_a_file_that_cannot_grow_harms_nothing_else(provider, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    settings = {"upstreams": {"main": {"base_url": provider.url}}, "history": setting(tmp_path / "history.db")}
    async with Process.serving(tmp_path, settings, preexec_fn=limit, env={"PYTHONDONTWRITEBYTECODE": "1"}) as proxy:
        await ask(proxy, "a")
        await until(lambda: dropped(proxy, 1))
        assert len(await proxy.records(1)) == await proxy.metric("requests_total") == 1
        await until(lambda: "disk has room" in proxy.stderr)


async def test_an_outage_is_bridged_within_a_bound_and_the_rest_is_counted(start, postgres, monkeypatch):
    monkeypatch.setattr(sink, "MAX_QUEUED", 10_000)
    rig = await start(history=setting(url := postgres.new_database()))
    await ask(rig, "before")
    await until(lambda: stored(url))
    postgres.stop()
    try:
        for number in range(10):
            await ask(rig, f"during-{number}")
        lost = await rig.metric("records_dropped_total", sink="history")
        assert 0 < lost < 10 and len(await rig.records(11)) == 11
    finally:
        postgres.start()
    await until(lambda: len(stored(url)) == 11 - lost)


@pytest.mark.parametrize("room", [10_000, 2**20])
async def test_what_an_outage_costs_is_logged_at_the_end(postgres, monkeypatch, room):
    monkeypatch.setattr(sink, "MAX_QUEUED", room)
    url = postgres.new_database()
    postgres.stop()
    try:
        with capture_logs() as logs, closing(sink.HistorySink(History(url=url))) as history:
            for number in range(20):
                history.put(record(number))
            await until(lambda: history.why_behind)
    finally:
        postgres.start()
    assert [each["lost_at_most"] for each in logs if "did not reach history" in each["event"]] == [20]


@pytest.mark.slow
@pytest.mark.parametrize("also", ["the collector hangs", "the recorder is stuck"])
async def test_sigterm_logs_what_a_hung_server_did_not_take(provider, postgres, stack, tmp_path, also):
    collector, url = await stack.enter_async_context(Provider()), postgres.new_database()
    settings = {"upstreams": {"main": {"base_url": provider.url}}, "history": setting(url)}
    async with Process.serving(tmp_path, settings | {"otlp": {"endpoint": collector.url}}) as proxy:
        await ask(proxy, "before")
        await until(lambda: stored(url))
        with postgres.hung():
            for _ in range(3):
                await ask(proxy, "during")
            if also == "the recorder is stuck":
                await asyncio.sleep(2 * sink.STRANDED_AFTER + 2)  # at least; the relay then knows what waits
                await proxy.settled()
                psutil.Process(proxy.process.pid).children()[0].suspend()
            proxy.process.terminate()
            if also == "the recorder is stuck":
                await keep_stopped(psutil.Process(proxy.process.pid).children()[0])
            assert await proxy.exit_code() == 0
    assert '"lost_at_most": 3' in proxy.stderr


async def keep_stopped(process):
    """The relay wakes a stopped recorder when it ends."""
    with suppress(psutil.NoSuchProcess):
        while True:
            process.suspend()
            await asyncio.sleep(0.01)


async def test_a_hung_server_is_cut_off_and_holds_up_nothing(start, postgres, monkeypatch):
    monkeypatch.setattr(driver, "HUNG_AFTER", 1.0)
    rig = await start(history=setting(url := postgres.new_database()))
    await ask(rig, "before")
    await until(lambda: stored(url))
    with capture_logs() as logs, postgres.hung():
        await ask(rig, "during")
        assert await rig.metric("requests_total") == 2 and not rig.server.recorder.backlog
        await until(lambda: complaints(logs))
    assert "no answer in 1 s" in complaints(logs)[0]
    await until(lambda: stored(url) == ["before", "during"])


@pytest.mark.parametrize(
    ("history", "cure"),
    [
        ("{path: a.db, url: 'postgresql://me:hunter2@h/d'}", "keep one"),
        ("{url: 'mysql://me:hunter2@h/d'}", "must be a URL such as"),
        ("{path: 'postgresql://me:hunter2@h/d'}", "goes in history.url"),
        ("{max_size: 1MiB}", "at least 4MiB"),
    ],
)
def test_wrong_settings(history, cure):
    with pytest.raises(BadInput, match=cure) as raised:
        config_file.parse(f"upstreams: {{a: {{base_url: 'http://a'}}}}\nhistory: {history}".encode(), "c.yaml")
    assert "hunter2" not in str(raised.value)
