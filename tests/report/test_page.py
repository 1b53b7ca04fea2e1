"""The page in Chromium. test_views.py has what needs no browser."""

import time
from contextlib import closing

import pytest
from playwright.async_api import async_playwright, expect

from proxy.app.viewer import viewing
from proxy.config.units import Address
from proxy.history.database import HistoryError
from proxy.history.store import Store
from proxy.turns import live
from tests.support.history import call, lines, setting
from tests.support.outside import nginx, program
from tests.support.postgres import PostgresServer
from tests.support.records import planted, record, write
from tests.support.rig import Process, firstword, free_port
from tests.support.streams import chat, user

HOSTILE = '"></title></svg><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}' + "W" * 50
expect.set_options(timeout=20_000)


@pytest.fixture
async def page(stack):
    path = program("chromium")
    browser = await (await stack.enter_async_context(async_playwright())).chromium.launch(executable_path=path)
    page = await browser.new_page(viewport={"width": 360, "height": 740})
    page.problems, page.fetched = [], []
    page.on("console", lambda message: page.problems.append(message.text))
    page.on("pageerror", lambda error: page.problems.append(error))
    page.on("request", lambda request: page.fetched.append(request.url))
    yield page
    await browser.close()


async def assert_harmless_and_narrow(page):
    assert await page.locator("img, main script").count() == 0
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.problems == []


async def update(page):
    """Without waiting for the timer, as when the reader comes back to the tab."""
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await expect(page.get_by_role("status")).not_to_have_text("Updating")


def named(call_id):
    return {"x-firstword-call-id": call_id}


@pytest.fixture
async def viewed(stack):
    """The address of a history with fine calls, a slow tool and a failure."""
    store = stack.enter_context(closing(Store(None)))
    store.add(lines(*(call(f"fine-{n}", n).reply() for n in range(5)), release="v1"))
    store.add(lines(call("+1555/0100", 6).tool(5000).reply(), call("broken", 7).error(), release="v2", agent="sales"))
    return (await stack.enter_async_context(viewing(store, Address("127.0.0.1", 0)))).url


@pytest.mark.slow
async def test_the_live_page_updates_by_itself_and_shows_no_message_text(page, rig, provider):
    provider.always()
    await page.goto(rig.url)
    await expect(page.get_by_text(f"{rig.url}/v1")).to_be_visible()
    labels = {f"x-firstword-{name}": HOSTILE for name in ("agent", "call-id", "language", "release")}
    await rig.ask(chat(user("private words"), model=HOSTILE), headers=labels)
    await expect(page.locator("td").first).to_have_text(f"main:{HOSTILE}")
    for link, shown in (("#calls .call", "Turn 1"), (".sent a", "First phrase"), ("nav a >> nth=1", "Worst first")):
        await assert_harmless_and_narrow(page)
        await page.click(link)
        await expect(page.get_by_text(shown, exact=False).first).to_be_visible()
        assert "private words" not in await page.content()
    await assert_harmless_and_narrow(page)
    assert all(url.startswith(rig.url) for url in page.fetched)


async def test_red_tiles_lead_to_the_worst_call_and_its_cause_behind_a_prefix(page, viewed, stack, tmp_path):
    port = free_port()
    block = f"server {{ listen 127.0.0.1:{port}; location /a/b/ {{ proxy_pass {viewed}/; }} }}"
    await stack.enter_async_context(nginx(tmp_path, block, port))
    await page.goto(f"http://127.0.0.1:{port}/a/b/")
    await expect(page.get_by_role("status")).to_contain_text("As of")
    await page.locator(".tiles section:has(.bad)").last.click()
    await page.locator(".call").click()
    await expect(page.locator("#worst")).to_contain_text("The provider answered with an error (HTTP 500)")
    await page.get_by_role("link", name="Overview").click()
    for control in ("#filter-agent summary", "[value=sales]"):  # from here on, by keyboard
        await page.press(control, "Space")
    await page.press("#filter-agent button", "Enter")
    await expect(page.locator("#fared")).to_contain_text("0 of 2 turns")
    await page.get_by_role("link", name="Dead air, p95").press("Enter")
    await expect(page.locator(".call b")).to_have_text(["+1555/0100", "broken"])
    await page.locator(".call").first.press("Enter")
    await expect(page.locator("#worst")).to_contain_text("The largest part was tool find_slots, at 5,000 ms")
    await assert_harmless_and_narrow(page)
    assert all(url.startswith(f"http://127.0.0.1:{port}/a/b/") for url in page.fetched)


@pytest.mark.slow
async def test_the_reader_keeps_their_place_through_updates_and_an_outage(page, start, provider, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "AFTER_QUIET", 0)
    provider.always()
    rig = await start()
    for number in range(8):
        await rig.ask(headers=named(f"old-{number}"))
    await page.goto(rig.url)
    status, row = page.get_by_role("status"), page.locator('[id="calls old-1"]')
    await row.focus()
    place = await row.bounding_box()

    async def assert_in_place(expected):
        await update(page)
        await expect(status).to_contain_text(expected)
        await expect(row).to_be_focused()
        assert await row.bounding_box() == pytest.approx(place, abs=1)

    provider.answer = lambda seen: seen.reply_json({"error": {"code": "invalid_api_key"}}, 401)
    for number in range(3):
        await rig.ask(headers=named(f"new-{number}"))
    await assert_in_place("Holding your place")
    await expect(page.locator(".alert")).to_contain_text("Check the API key")
    await page.route("**/*", lambda route: route.abort())
    await assert_in_place("The proxy is not answering; as of")
    await page.unroute("**/*")
    await assert_in_place("Holding your place")
    await page.fill("[name=q]", "half an i")
    await page.evaluate("scrollTo(0, 0)")
    await update(page)
    await expect(status).to_have_text("Live")
    await expect(page.locator("#calls .call").first).to_contain_text("new-2")
    await expect(page.locator("[name=q]:focus")).to_have_value("half an i")
    await page.goto(f"{rig.url}/?to={time.time() * 1000:.0f}")
    await expect(status).to_have_text("A past range")


async def test_it_is_not_live_while_history_takes_no_new_calls(page, rig, provider, monkeypatch):
    def full(*_):
        raise HistoryError("its disk is full")

    provider.always()
    await page.goto(rig.url)
    with monkeypatch.context() as patch:
        patch.setattr(Store, "add", full)
        await rig.ask(headers=named("lost"))
        await update(page)
        await expect(page.get_by_role("status")).to_have_text("New calls are missing")
        await expect(page.locator(".alert")).to_contain_text("its disk is full")
    await rig.ask(headers=named("kept"))
    await update(page)
    await expect(page.get_by_role("status")).to_have_text("Live")


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_a_link_opens_after_a_restart_and_on_another_replica(page, provider, stack, tmp_path, database):
    place = stack.enter_context(PostgresServer()).new_database() if database == "postgres" else tmp_path / "history.db"
    settings = {"upstreams": {"main": {"base_url": provider.url}}, "history": setting(place)}
    first = settings | {"listen": f"127.0.0.1:{free_port()}"}
    provider.always()
    async with Process.serving(tmp_path, first) as proxy:
        await proxy.ask(headers=named("+15550100"))
        await page.goto(proxy.url)
        await page.locator("#calls .call").click()
        await expect(page.get_by_role("status")).to_have_text("Live")
    await expect(page.get_by_role("status")).to_contain_text("not answering")
    await expect(page.get_by_text("Turn 1")).to_be_visible()
    async with Process.serving(tmp_path, first) as proxy, Process.serving(tmp_path / "other", settings) as other:
        await expect(page.get_by_role("status")).to_have_text("Live")
        for url in (page.url, page.url.replace(proxy.url, other.url)):
            await page.goto(url)
            await expect(page.get_by_text("Request to main:")).to_be_visible()


@pytest.mark.slow
async def test_the_report_is_one_file_in_light_and_dark(page, tmp_path):
    call = {"call_id": "c", "turn": 1, "model": HOSTILE}
    tool_turn = [
        record(9000, first_phrase_ms=None, first_content_ms=None, tools_called=("a",), connect_ms=20, **call),
        record(9001, None, duration_ms=80, **call),
        record(9002, first_reasoning_ms=100, findings=("reasoning_delay",), **call),
    ]
    records = write(tmp_path / "r.jsonl", [*planted(200, model=HOSTILE, tools={HOSTILE: 9}), *tool_turn])
    assert (await firstword("report", records, "--full", "--html", tmp_path / "r.html"))[0] == 0
    await page.goto((tmp_path / "r.html").as_uri())
    backgrounds = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (len(backgrounds), len(page.fetched)) == (2, 1)
    assert await page.locator("circle").count() > 50
    assert await page.locator("line.budget").count() == 2
    phases = (
        await page.locator("#calls details")
        .first.locator(".track i")
        .evaluate_all("bars => bars.map(bar => bar.className)")
    )
    assert " ".join(phases) == "connecting model tool retries model reasoning first_sentence"
    assert await page.locator("a, script, form").count() == 0
    await expect(page.locator("#findings")).to_contain_text("A long prompt")
    await assert_harmless_and_narrow(page)
