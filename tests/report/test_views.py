"""The page's views over HTTP, as a reader with no JavaScript gets them."""

import asyncio
import html
import os
import re
import signal
from contextlib import closing
from urllib.parse import quote, urljoin

import aiohttp
import msgspec
import pytest
from structlog.testing import capture_logs
from yarl import URL

from proxy.history.database import HistoryError
from proxy.history.queries import Queries
from proxy.history.store import Store
from proxy.model.trace_ids import trace_id_of
from proxy.web import overview
from proxy.web.site import Site
from tests.support.history import EPOCH, MINUTE, call, lines
from tests.support.records import record, write
from tests.support.rig import FIRSTWORD, firstword, free_port

ODD_IDS = ["+15550100", "a/b//c", "..", "room.1", "कॉल ७", "50%?#&=", "a\\b", "/"]


@pytest.fixture
def store():
    with closing(Store(None)) as store:
        store.add(lines(*(call(f"fine-{n}", n).reply() for n in range(4)), release="v1"))
        store.add(lines(call("slow", 4).beside().tool(5000).reply(), agent="sales", release="v2"))
        store.add(lines(call("failed", 5).error(), agent="support", release="v2", provider_request_id="req_7"))
        yield store


@pytest.fixture
def get(store):
    site = Site(lambda: Queries(store))

    def get(target, status=200):
        answer = site.answer(target)
        if answer.status == 303:
            return get(urljoin(target, answer.headers["Location"]), status)
        assert answer.status == status, target
        return html.unescape(answer.body.decode())

    return get


def listed(page):
    return re.findall(r'class="call".*?<bdi>(.*?)</bdi>', page, re.DOTALL)


def link(page, after):
    return urljoin("/", re.search(f'{after}.*?href="(.*?)"', page, re.DOTALL)[1])


@pytest.mark.parametrize(
    ("query", "turns"),
    [
        ("agent=&model=.*&language=All&release=$__all&orgId=1&var-x=y", 6),
        ("agent=sales&agent=support&model=m", 2),
        ("verdict=late&verdict=met&language=unknown", 5),
        (f"from={EPOCH + MINUTE}&to={EPOCH + 3 * MINUTE}", 2),
        ("from=2026-01-01T05:34:00+05:30&to=2026-01-01 00:05", 1),
        ("from=now-36500d&to=now", 6),
    ],
)
def test_an_address_picks_the_same_turns_for_figures_and_lists(get, query, turns):
    assert f" of {turns} turns were on time" in (page := get(f"/?{query}"))
    assert "was ignored" not in page
    assert len(listed(get(f"/ui/calls?{query}"))) == turns


def test_what_cannot_be_read_is_named_and_ignored(get):
    for query in ("from=soon", "to=2026-13-01", "verdict=bad", "wait=nan-1", "voice=1", "page=x", "order=%ff%00"):
        assert "was ignored" in get(f"/?{query}") and len(listed(get(f"/ui/calls?{query}"))) == 6
    for query in (f"from={'9' * 400}", "from=5&to=1", "agent=%00%ed%a0%80", "to=0001-01-01"):
        assert "Nothing matches" in get(f"/?{query}")
    assert "no such page" in get("/ui/other", 404)
    assert "History has no call nobody" in get("/ui/calls/nobody", 404)


def test_a_list_says_which_silences_went_on_after_their_records(get):
    figures = re.findall(r'class="figure">(.*?)<', get("/ui/calls"))
    assert [figure.startswith("over ") for figure in figures] == [True, *[False] * 5]


def test_every_link_is_relative_and_leads_somewhere(get):
    for target in ("/", "/ui/calls?agent=sales", "/ui/calls/slow", "/ui/requests/fw_0_failed", "/ui/search?q=f"):
        for address in set(re.findall(r'(?:href|src|action)="(?!data:|#)(.*?)[#"]', get(target))):
            assert (reached := urljoin(f"/prefix{target}", address)).startswith("/prefix/")
            assert "No call matches" not in get(reached.removeprefix("/prefix")) or "from=" in address


def test_bars_and_findings_lead_to_their_calls(get):
    page = get("/")
    assert listed(get(link(page, 'id="finding-slow_tool"'))) == ["slow"]
    assert listed(get(link(page, 'id="bar no reply"'))) == ["failed"]
    assert len(listed(get(link(page, 'id="bar ')))) == 4
    assert listed(get(link(page, 'id="period-'))) == ["fine-0"]
    assert "0 of 2 turns" in get(link(page, 'id="release v2"'))


@pytest.mark.parametrize("call_id", ODD_IDS)
def test_any_call_id_has_an_address(get, store, call_id):
    store.add(lines(call(call_id, 9).reply()))
    own = link(get("/"), 'id="calls ')
    for target in (own, f"/ui/calls/{quote(call_id, safe='')}", f"/ui/calls/{quote(call_id, safe='/+')}"):
        assert f"Call <bdi>{call_id}</bdi>" in get(target)


def test_search_takes_any_id(get, store):
    store.add([msgspec.json.encode(traced := record(9, call_id="+15550100"))])
    for text, found in {
        "req_7": "Request fw_0_failed",
        trace_id_of(traced.id): f"Request {traced.id}",
        "+15550100": "Call <bdi>+15550100",
        "nobody": "Nothing was found",
    }.items():
        assert found in get(f"/ui/search?q={text}")
    assert len(listed(get("/ui/search?q=fine"))) == 4


@pytest.mark.parametrize("most", [4, 0])
def test_a_sampled_view_says_so_and_counts_exactly(get, monkeypatch, most):
    assert "Sampled" not in get("/")
    monkeypatch.setattr(overview, "MAX_REQUESTS", most + 1)
    assert "Sampled" in (page := get("/")) and "4 of 6 turns were on time; 1 late, 1 failed" in page


def test_one_id_on_all_traffic_still_gives_figures(get, store, monkeypatch):
    monkeypatch.setattr(overview, "MAX_REQUESTS", 5)
    store.add(msgspec.json.encode(record(number, call_id="all", agent="one")) for number in range(9))
    assert "rest on 5 of the requests" in get("/?agent=one")


def test_when_history_fails_the_page_says_so_and_shows_the_rest(get, monkeypatch):
    def fail(*arguments):
        raise HistoryError("it is damaged")

    monkeypatch.setattr(Queries, "sample", fail)
    assert "it is damaged" in (page := get("/", 503)) and "slow" in listed(page)
    monkeypatch.setattr(Store, "transaction", fail)
    for target in ("/", "/ui/calls", "/ui/calls/slow", "/ui/requests/x", "/ui/search?q=a"):
        assert "it is damaged" in (page := get(target, 503)) and not re.search("has no|Nothing was|No requests", page)


async def test_with_the_upstream_down_it_says_what_to_check(start):
    rig = await start(upstreams={"main": {"base_url": f"http://127.0.0.1:{free_port()}/v1"}})
    await rig.ask()
    assert "could not be reached" in (page := await rig.page("/")) and "Check upstreams.main.base_url" in page


async def test_the_password_guards_the_page_and_nothing_else(start, provider):
    async def status(path, authorization=""):
        return (await rig.ask(b"", path, method="GET", headers={"authorization": authorization})).status

    provider.always()
    with capture_logs() as logs:
        rig = await start(page_password="open:sesame")
        for wrong in ("", "Basic", "Basic é", "Basic A", "Bearer open:sesame", "Basic OnNlc2FtZQ=="):
            assert {await status(path, wrong) for path in ("/", "/ui/calls/a", "/ui/live.js")} == {401}
        assert await status("/", "basic YW55Om9wZW46c2VzYW1l") == 200
        assert {await status(path) for path in ("/healthz", "/readyz", "/metrics")} == {(await rig.ask()).status}
    assert "sesame" not in str(logs)


@pytest.mark.parametrize("kind", ["records", "history"])
async def test_view_serves_files_and_histories(tmp_path, kind):
    script, path = call("slow").tool(5000).reply(), tmp_path / kind
    if kind == "records":
        write(path, script.records())
    else:
        with closing(Store(path)) as store:
            store.add(lines(script))
    command = (*FIRSTWORD, "view", path, "--listen", "127.0.0.1:0", "--password-env", "WORD")
    process = await asyncio.create_subprocess_exec(*command, stderr=-1, env=os.environ | {"WORD": "sesame"})
    try:
        url = URL(re.search(r"http://\S+", (await process.stderr.readline()).decode())[0])
        async with aiohttp.ClientSession(url, headers={"authorization": "Basic OnNlc2FtZQ=="}) as http:
            assert "find_slots" in await (await http.get("/ui/calls/slow")).text()
            assert "0 of 1 turns" in await (await http.get("/")).text()
            assert (await http.get("/", headers={"host": "other.example"})).status == 403
            assert (await http.get("/", headers={"authorization": ""})).status == 401
    finally:
        process.send_signal(signal.SIGINT)
    assert await process.wait() == 0


async def test_view_refuses_what_it_cannot_use(tmp_path):
    (empty := tmp_path / "empty").touch()
    results = await asyncio.gather(firstword("view", empty), firstword("view", empty, "--password-env", "NOT_SET"))
    assert [code for code, *_ in results] == [2, 2]
    assert "no records found" in results[0][2] and "is not set" in results[1][2]
