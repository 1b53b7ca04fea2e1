"""The page's views over HTTP, as a reader with no JavaScript gets them."""

import asyncio
import html
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from urllib.parse import parse_qs, quote, urlencode, urljoin, urlsplit

import aiohttp
import msgspec
import pytest
from structlog.testing import capture_logs
from yarl import URL

from proxy.history.database import HistoryError
from proxy.history.queries import Queries
from proxy.history.store import Store
from proxy.model.trace_ids import trace_id_of
from proxy.turns.filter import EVERYTHING
from proxy.web import overview, sample, site
from proxy.web.shadow_page import shadow_sentence
from proxy.web.site import Site
from proxy.web.time_chart import told_apart
from tests.compare.traffic import Shape, records_of
from tests.support.history import EPOCH, MINUTE, call, lines
from tests.support.records import record, write
from tests.support.rig import FIRSTWORD, firstword, free_port

ODD_IDS = ["+15550100", "a/b//c", "..", "room.1", "कॉल ७", "50%?#&=", "a\\b", "/"]
VIEWS = ("/", "/ui/causes", "/ui/models", "/ui/calls", "/ui/compare")
OLD, NEW = "2026.01.01-build.0041+a1b2c3d", "2026.01.01-build.0042+e4f5a6b"


def reader_of(store):
    def get(target, status=200):
        answer = Site(lambda: Queries(store)).answer(target)
        if answer.status == 303:
            return get(urljoin(target, answer.headers["Location"]), status)
        assert answer.status == status, target
        return html.unescape(answer.body.decode().partition("</style>")[2])

    return get


@pytest.fixture
def store():
    with closing(Store(None)) as store:
        store.add(lines(*(call(f"fine-{n}", n).reply() for n in range(4)), release="v1"))
        store.add(lines(call("slow", 4).beside().tool(5000).reply(), agent="sales", release="v2"))
        store.add(lines(call("failed", 5).error(), agent="support", release="v2", provider_request_id="req_7"))
        yield store


@pytest.fixture
def empty():
    with closing(Store(None)) as store:
        yield store


@pytest.fixture
def get(store):
    return reader_of(store)


def a_bad_release():
    """Ten minutes of each: a release, one that is twice as slow, and the first again."""
    shape = Shape(calls=30, turns=4, failing=0.02)
    return [
        *records_of(shape, 1, start=0, release=OLD),
        *records_of(shape._replace(slower=2.2), 2, start=600, release=NEW),
        *records_of(shape, 3, start=1200, release=OLD),
    ]


@pytest.fixture(scope="module")
def deploys():
    with closing(Store(None)) as store:
        store.add(map(msgspec.json.encode, a_bad_release()))
        yield reader_of(store)


def listed(page):
    return re.findall(r'class="call".*?<bdi>(.*?)</bdi>', page, re.DOTALL)


def link(page, after):
    return urljoin("/ui/" if 'href="../' in page else "/", re.search(f'{after}.*?href="(.*?)"', page, re.DOTALL)[1])


def text_of(page, element_id):
    inside = re.search(rf'<(\w+)[^>]* id="{re.escape(element_id)}"[^>]*>(.*?)</\1>', page, re.DOTALL)[2]
    return " ".join(re.sub("<.*?>", " ", inside).split())


def counts_in(page):
    """A list's turns and calls."""
    return tuple(map(int, re.findall(r"\d+", text_of(page, "count"))))


@pytest.mark.parametrize(
    ("query", "turns"),
    [
        ("agent=&model=.*&language=All&release=$__all&orgId=1&var-x=y", 6),
        ("agent=sales&agent=support&model=m", 2),
        ("verdict=late&verdict=met&language=unknown", 5),
        (f"from={EPOCH + MINUTE}&to={EPOCH + 3 * MINUTE}", 2),
        ("from=2026-01-01T05:34:00+05:30&to=2026-01-01 00:06", 2),
        ("from=now-36500d&to=now&turn=1", 6),
    ],
)
def test_an_address_picks_the_same_turns_for_figures_and_lists(get, query, turns):
    assert text_of(page := get(f"/?{query}"), "count-all") == f"{turns} turns"
    assert "was ignored" not in page
    assert counts_in(page := get(f"/ui/calls?{query}")) == (turns, turns) and len(listed(page)) == turns


def test_what_cannot_be_read_is_named_and_ignored(get):
    unreadable = ["from=soon", "to=2026-13-01", "verdict=bad", "wait=nan-1", "voice=1", "page=x", "order=%ff%00"]
    unreadable += ["tz=Mars", "tz=../../etc", "tz=Asia", "turn=-1", f"turn={'9' * 30}", "by=luck", "cause=no"]
    for query in unreadable:
        assert "was ignored" in get(f"/?{query}") and len(listed(get(f"/ui/calls?{query}"))) == 6
    for query in (f"from={'9' * 400}", "from=5&to=1", "agent=%00%ed%a0%80", "to=0001-01-01", "turn=7"):
        for zone in ("Pacific/Kiritimati", "America/Adak"):
            assert "Nothing matches" in get(f"/?{query}&tz={zone}")
            assert all(get(f"{view}?{query}&tz={zone}") for view in VIEWS[1:])
    assert "was ignored" not in get("/?reader_zone=Mars")
    assert "no such page" in get("/ui/other", 404)
    assert "History has no call nobody" in get("/ui/calls/nobody", 404)


def test_a_list_says_which_silences_went_on_after_their_records(get):
    figures = re.findall(r'class="figure">((?:over )?[\d,]+ ms)<', get("/ui/calls"))
    assert [figure.startswith("over ") for figure in figures] == [True, *[False] * 5]


def test_every_link_is_relative_and_leads_somewhere(get):
    seen = set()
    for target in (*VIEWS, "/ui/calls?agent=sales", "/ui/calls/slow", "/ui/requests/fw_0_failed", "/ui/search?q=f"):
        for address in re.findall(r'(?:href|src|action)="(?!data:|#)(.*?)[#"]', get(target)):
            reached = urljoin(f"/prefix{target}", address)
            assert reached.startswith("/prefix/")
            seen.add(reached.removeprefix("/prefix"))
    assert [target for target in seen if "No call matches" in get(target)] == []


@pytest.mark.parametrize("query", ["", "?language=hi", "?verdict=late&verdict=failed", "?turn=2&tz=Asia/Kathmandu"])
@pytest.mark.parametrize("view", ["/", "/ui/causes", "/ui/models", "/ui/compare"])
def test_every_count_leads_to_a_list_with_that_count(deploys, view, query):
    page = deploys(view + query)
    links = re.findall(r'<a [^>]*?href="([./]+ui/calls(?:\?[^"]*)?)"[^>]*>(.*?)</a>', page, re.DOTALL)
    checked = 0
    for address, inside in links:
        words = re.sub("<.*?>", "", inside).strip()
        if found := re.search(r": (\d+) turns?\b", words) or re.match(r"(\d+)(?: [a-z]{3,}| on time|$)", words):
            turns, _ = counts_in(deploys(urljoin(view, address)))
            assert int(found[1]) == turns, words
            checked += 1
        elif found := re.match(r"(\d+) of \d+ calls", words):
            assert int(found[1]) == counts_in(deploys(urljoin(view, address)))[1], words
    assert checked >= 2


def test_a_turn_that_was_not_judged_is_in_neither_the_headline_nor_its_list(get, store):
    store.add(lines(call("open", 7).tool(None)))
    page = get("/")
    assert (text_of(page, "count-all"), text_of(page, "count-unknown")) == ("6 turns", "1 more, not judged")
    assert counts_in(get(link(page, 'id="count-all"'))) == (6, 6)
    assert listed(get(link(page, 'id="count-unknown"'))) == ["open"]


def test_a_list_says_what_was_chosen_and_shows_the_turn_that_matched(get, store):
    mixed = call("mixed", 8).reply(phrase=850).caller("And then?").reply(phrase=3208, model="other")
    store.add(lines(mixed))
    page = get("/ui/calls?dead_air=800-900")
    assert "Dead air of 800 to 900 ms" in text_of(page, "chosen")
    assert listed(page) == ["mixed"] and "850 ms" in page and "3,208" not in page
    assert counts_in(get(link(page, 'id="chosen"'))) == (8, 7), "the cross takes that choice away"
    page = get("/ui/calls?model=other")
    assert "Turn 2, late" in page and "3,208 ms" in page and "<bdi>other</bdi>" in page
    target, _, anchor = link(page, 'class="call"').partition("#")
    assert f'id="{anchor}"' in get(target)


def test_causes_and_bars_lead_to_their_calls(get):
    page = get("/ui/causes")
    assert listed(get(link(page, 'id="finding-slow_tool"'))) == ["slow"]
    assert listed(get(link(page, 'id="bar No answer"'))) == ["failed"]
    assert len(listed(get(link(page, 'id="bar ')))) == 4
    assert listed(get(link(get("/"), 'id="step-'))) == ["fine-0"]


@pytest.mark.parametrize("ms", [50, 700, 1300, 1900, 2600, 4500, 5500, 9000, 70_000])
def test_the_bars_hold_every_turn_however_long_the_silences(get, store, ms):
    store.add(lines(call("only", 9).reply(phrase=ms + 50), agent="alone", turn_budget_ms=ms))
    page = get("/ui/causes?agent=alone")
    assert page.count('id="bar ') == 1 and listed(get(link(page, 'id="bar '))) == ["only"]


def test_a_range_is_set_against_the_one_before_it(deploys):
    assert "Yes" in text_of(page := deploys(f"/?from={EPOCH + 10 * MINUTE}&to={EPOCH + 20 * MINUTE}"), "waiting")
    assert "Worse." in text_of(page, "trend")
    assert "Slower" in text_of(deploys(link(page, 'id="trend"')), "answer")
    assert "Better." in text_of(deploys(f"/?from={EPOCH + 20 * MINUTE}&to={EPOCH + 30 * MINUTE}"), "trend")
    assert "no earlier calls" in text_of(deploys(f"/?from={EPOCH}&to={EPOCH + 10 * MINUTE}"), "trend")
    assert "Worse." in text_of(deploys(f"/?to={EPOCH + 20 * MINUTE}"), "trend"), "with no start, it has two halves"


def test_the_worst_model_is_marked_even_among_many(store, get):
    shape = Shape(calls=12, turns=3, failing=0, unanswered=0, tools=0)
    for number in range(9):
        own = shape._replace(slower=4 if number == 5 else 1)
        store.add(map(msgspec.json.encode, records_of(own, number, model=f"m{number}")))
    assert "Model main:m5." in text_of(page := get("/"), "where")
    assert re.findall(r'<bdi>([^<]*)</bdi></a> <span class="tag bad">worst', page) == ["main:m5"]
    assert "worst" in text_of(get("/ui/models"), "group model main:m5")


def test_each_release_and_rollback_leads_to_its_own_comparison(deploys):
    page = deploys("/")
    first, second = re.findall(r'<a id="release .*?href="(.*?)".*?</span> (.*?)</a>', page)
    assert first[1].startswith("Release") and "0042" in first[1]
    assert second[1].startswith("Rollback to") and "0041" in second[1]
    for (address, _), verdict in ((first, "Slower"), (second, "Faster")):
        compared = deploys(urljoin("/", address))
        assert text_of(compared, "answer").startswith(verdict)
        assert all(text_of(compared, f"turns-{side}").endswith("in 30 calls") for side in ("before", "after"))


def test_two_ticked_releases_are_side_by_side_and_the_older_is_compared_as_before(deploys):
    page = deploys("/?" + urlencode({"release": (NEW, OLD)}, doseq=True))
    for name in (OLD, NEW):
        alone = re.search(r"\d+%", text_of(deploys(f"/?release={quote(name)}"), "waiting"))[0]
        assert text_of(page, f"beside {name}").startswith(f"{name} {alone}")
    assert text_of(deploys(link(page, 'id="side-by-side"')), "answer").startswith("Slower")


@pytest.mark.parametrize(
    "names",
    [
        [OLD, NEW],
        ["a" * 30 + "-1-" + "z" * 30, "a" * 30 + "-2-" + "z" * 30, "b" + "a" * 29 + "-1-" + "z" * 30],
        ["release-candidate-2026.1", "release-candidate-2026.10", "release-candidate-2026.100"],
    ],
)
def test_long_names_are_told_apart(names):
    short = {told_apart(name, names) for name in names}
    assert len(short) == len(names) and max(map(len, short)) <= 22


@pytest.mark.slow
async def test_the_page_compares_as_the_command_does(deploys, tmp_path):
    records = write(tmp_path / "records.jsonl", a_bad_release())
    for query, flags in (
        ({"by": "release", "before": OLD, "after": NEW, "language": "en"}, ("--release", OLD, NEW, "--language", "en")),
        (
            {"by": "period", "before_to": "2026-01-01 00:10", "after_from": "2026-01-01 00:10"},
            ("--at", "2026-01-01 00:10"),
        ),
    ):
        page = deploys(f"/ui/compare?sample=large&{urlencode(query)}")
        printed = " ".join((await firstword("compare", records, *flags))[1].split())
        assert re.search('class="sentence">(.*?)</p>', page)[1] in printed and 'id="sampled"' not in page


@pytest.mark.parametrize(
    ("query", "says"),
    [
        ("by=release&before=v1&after=v1", "two different releases"),
        ("by=release&before=v1&after=v9", "No turns match: v9"),
        ("by=model&before=m&after=main:m", "two different models"),
        ("by=model", "only one model"),
        ("by=shadow", "No shadow has run"),
        ("by=period&before_from=2h&after_from=1h", "overlap"),
        ("by=period&before_from=1h&before_to=2h&after_from=1h", "must end after it begins"),
        ("by=release&verdict=late", "Not clear yet"),
    ],
)
def test_a_comparison_that_cannot_be_made_says_why(get, query, says):
    assert says in get(f"/ui/compare?{query}")


def test_cost_is_by_model_and_call_and_is_never_zero_when_unknown(get, store):
    assert "not known" in text_of(page := get("/ui/models"), "cost") and "$" not in page
    for name, usd in (("cheap", 0.25), ("dear", 2.0)):
        priced = {"cost_usd": usd, "price_source": "genai-prices 9.9", "completion_tokens": 5}
        store.add(lines(call(name, 9).reply(), model="priced", agent="shop", **priced))
    assert text_of(page := get("/ui/models"), "cost") == "Cost at least $2.25 Prices are from genai-prices 9.9."
    assert text_of(page, "group model main:priced").endswith("18 - 10 $2.25 $1.12")
    assert "cached" not in text_of(page, "tokens-in"), "no provider said so"
    assert text_of(page, "group agent shop").endswith("$2.25 $1.12")
    assert listed(page) == ["dear", "cheap"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("09:00", "2026-01-01T09:00+05:30"),
        ("0900", "2026-01-01T09:00+05:30"),
        ("2025-12-29 9:00", "2025-12-29T09:00+05:30"),
        ("yesterday", "2025-12-31T00:00+05:30"),
    ],
)
def test_a_typed_time_is_in_the_readers_zone_and_its_link_is_the_same_for_everyone(store, monkeypatch, typed, meant):
    monkeypatch.setattr(site, "now_ms", lambda: EPOCH + 600 * MINUTE)
    query = urlencode({"from": typed, "to": "1h", "typed_in": "Asia/Kolkata", "reader_zone": "Asia/Kolkata"})
    answer = Site(lambda: Queries(store)).answer(f"/ui/calls?{query}")
    moment = round(1000 * datetime.fromisoformat(meant).timestamp())
    assert parse_qs(urlsplit(answer.headers["Location"]).query) == {"from": [str(moment)], "to": ["1h"]}


def test_the_readers_zone_changes_how_times_are_shown_and_not_what_is_chosen(get):
    query = "from=2026-01-01 00:04&to=2026-01-01 00:05"
    for zone, shown in (("Asia/Kolkata", "1 Jan, 05:34:00"), ("America/New_York", "31 Dec, 19:04:00")):
        page = get(f"/ui/calls?{query}&reader_zone={zone}")
        assert listed(page) == ["slow"] and shown in page
        assert "reader_zone" not in page
        assert "UTC" not in get(f"/?{query}&reader_zone={zone}")


@pytest.mark.parametrize("call_id", ODD_IDS)
def test_any_call_id_has_an_address(get, store, call_id):
    store.add(lines(call(call_id, 9).reply()))
    own = link(get("/ui/calls?order=newest"), 'class="call"').partition("#")[0]
    for target in (own, f"/ui/calls/{quote(call_id, safe='')}", f"/ui/calls/{quote(call_id, safe='/+')}"):
        assert f"Call <bdi>{call_id}</bdi>" in get(target)


def test_search_takes_any_id(get, store):
    store.add([msgspec.json.encode(traced := record(9, call_id="+15550100"))])
    for text, found in {
        "req_7": "Request fw_0_failed",
        trace_id_of(traced.id): f"Request {traced.id}",
        "+15550100": "Call +15550100",
        "nobody": "Nothing was found",
    }.items():
        assert found in re.sub("</?bdi>", "", get(f"/ui/search?q={text}"))
    assert len(listed(get("/ui/search?q=fine"))) == 4
    assert listed(get(f"/ui/search?q={quote('+1 555 0100')}")) == ["+15550100"]


@pytest.mark.slow
def test_a_sample_is_stated_and_changes_no_count(deploys, monkeypatch):
    whole = deploys("/")
    assert not any("sample of" in deploys(view) for view in VIEWS)
    monkeypatch.setitem(sample.MAX_REQUESTS, "usual", 100)
    page = deploys("/")
    assert all(text_of(page, part) == text_of(whole, part) for part in ("waiting", "trend", "where"))
    on_time = re.search(r"\d+%", text_of(page, "waiting"))[0]
    assert "From a sample of" in text_of(page, "first") and f"from {on_time} to" in text_of(page, "first")
    assert "from a random sample" in deploys("/ui/compare") and "from a sample" in deploys("/ui/models")
    for causes in (deploys("/ui/causes"), deploys("/ui/causes?sample=large")):
        address, turns = re.search(r'class="turns" href="(.*?)">(\d+)', causes).groups()
        page = deploys(urljoin("/ui/", html.unescape(address)))
        assert counts_in(page)[0] == int(turns)
        assert ("from a sample" in page) == ("from a sample" in causes) == ("sample=large" not in address)


def test_a_crowded_page_reads_a_smaller_sample_and_its_lists_read_the_same(store, monkeypatch):
    monkeypatch.setitem(sample.MAX_REQUESTS, "small", 20)
    store.add(msgspec.json.encode(record(number, 3000, call_id=f"c{number}")) for number in range(60))
    alone, crowded = (Site(lambda: Queries(store), lambda answer=answer: answer) for answer in (False, True))
    assert "from a sample" not in alone.answer("/ui/causes").body.decode()
    address, turns = re.search(r'class="turns" href="(.*?)">(\d+)', crowded.answer("/ui/causes").body.decode()).groups()
    listed = alone.answer(urljoin("/ui/", html.unescape(address))).body.decode()
    assert counts_in(listed)[0] == int(turns) < 60


def test_a_sample_never_promises_to_answer_more_turns_than_were_lost(empty, monkeypatch):
    empty.add(msgspec.json.encode(record(n, 300 if n % 10 else None, call_id=f"c{n}")) for n in range(200))
    for size in range(30, 120, 15):
        monkeypatch.setitem(sample.MAX_REQUESTS, "usual", size)
        assert " 20 more turns would get an answer" in text_of(reader_of(empty)("/"), "first")


def test_each_agents_release_has_a_mark_that_names_it(empty):
    for number, agent in enumerate(("sales", "billing", "support")):
        for stint, release in enumerate(("v1", "v2", "v1")):
            start = 7200 * stint + 1800 * number * bool(stint)
            calls = records_of(Shape(calls=5, turns=2), 10 * number + stint, start, agent=agent, release=release)
            empty.add(map(msgspec.json.encode, calls))
    marks = text_of(reader_of(empty)("/"), "releases")
    assert all(f"{change} for {agent}" in marks for change in ("v2", "v1") for agent in ("sales", "billing", "support"))


def test_a_number_that_rang_twice_opens_at_the_call_that_was_chosen(get, store):
    store.add(msgspec.json.encode(record(second, call_id="+919876500002")) for second in (0, 200_000))
    links = re.findall(r'<a class="call" .*?href="(.*?)#chosen"', get("/ui/search?q=500002"))
    pages = [get(urljoin("/ui/", html.unescape(each))) for each in links]
    chosen = [re.findall(r'id="(conversation-\d)"', page.partition('id="chosen"')[0])[-1] for page in pages]
    assert chosen == ["conversation-2", "conversation-1"]


def test_compare_also_says_what_the_overview_does(deploys):
    trend = deploys(f"/?from={EPOCH + 10 * MINUTE}&to={EPOCH + 20 * MINUTE}")
    address = re.search(r'href="([^"]*)">Compare</a>', trend.partition('id="trend"')[2])[1]
    assert "Worse." in text_of(trend, "trend")
    assert "Worse." in text_of(deploys(urljoin("/", html.unescape(address))), "counted")


def test_one_id_on_all_traffic_still_gives_figures(get, store, monkeypatch):
    monkeypatch.setitem(sample.MAX_REQUESTS, "usual", 5)
    store.add(msgspec.json.encode(record(number, 3000, call_id="all", agent="one")) for number in range(9))
    assert "sample of 1 call" in get("/ui/causes?agent=one")


def test_when_history_fails_the_page_says_so_and_shows_the_rest(get, monkeypatch):
    def fail(*arguments):
        raise HistoryError("it is damaged")

    monkeypatch.setattr(Queries, "sample", fail)
    assert "it is damaged" in (page := get("/", 503)) and "slow" in listed(page)
    assert "Not known" in text_of(page, "first") and text_of(page, "count-all") == "6 turns"
    assert "No cause stands out" not in get("/ui/causes", 503)
    monkeypatch.setattr(Store, "transaction", fail)
    for target in (*VIEWS, "/ui/compare?by=model", "/ui/calls/slow", "/ui/requests/x", "/ui/search?q=a"):
        assert "it is damaged" in (page := get(target, 503))
        assert not re.search("has no|have no|Nothing was|No call", page), target


def test_a_shadows_sentence_is_made_once_for_all_readers_and_leads_to_its_result(store, monkeypatch):
    made = []

    def slowly(visit, name):
        made.append(visit.address.where)
        time.sleep(0.3)
        return shadow_sentence(visit, name)

    monkeypatch.setattr(overview, "shadow_sentence", slowly)
    real = record(600, 900, call_id="shadowed", turn=1, shadow="next", shadow_result="sent")
    fields = msgspec.to_builtins(record(601, 200, call_id="shadowed", model="next-model", shadow="next"))
    store.add(map(msgspec.json.encode, [real, fields | {"event": "shadow", "shadow_of": real.id}]))
    shared = Site(lambda: Queries(store))
    with ThreadPoolExecutor(3) as readers:
        pages = [each.body.decode() for each in readers.map(shared.answer, ("/", "/?agent=default", "/?from=36500d"))]
    assert made == [EVERYTHING]
    assert all("next-model" in text_of(page, "shadow next") for page in pages)
    assert {link(page, 'id="shadow next"') for page in pages} == {"/ui/compare?shadow=next"}
    assert "next-model" in reader_of(store)("/ui/compare?by=shadow")


def test_an_empty_history_has_every_view():
    with closing(Store(None)) as store:
        pages = [reader_of(store)(view) for view in VIEWS]
    assert all("No call" in page for page in pages)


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
            assert "0% of turns were on time" in await (await http.get("/")).text()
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


def test_a_cause_that_a_release_has_cured_shows_no_gain(empty):
    for number in range(40):
        tool, release = (4000, "bad") if number < 20 else (50, "good")
        empty.add(lines(call(f"c{number}", number).tool(tool).reply(), release=release))
    for view in ("/", "/ui/causes"):
        page = reader_of(empty)(view)
        assert "may be cured already" in page and "shares gain" not in page
