"""The page in Chromium. test_views.py has what needs no browser."""

import re
import time
from contextlib import closing

import msgspec
import pytest
from playwright.async_api import async_playwright, expect

from proxy.app.viewer import viewing
from proxy.config.units import Address
from proxy.history.database import HistoryError
from proxy.history.store import Store
from proxy.turns import live
from tests.report.test_views import NEW, OLD, VIEWS, a_bad_release
from tests.support.history import EPOCH, MINUTE, call, lines, setting
from tests.support.outside import nginx, program
from tests.support.postgres import PostgresServer
from tests.support.records import planted, record, write
from tests.support.rig import Process, firstword, free_port
from tests.support.streams import chat, user

pytestmark = pytest.mark.slow

HOSTILE = '"></title></svg><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}' + "W" * 50
PHONE, LAPTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
expect.set_options(timeout=20_000)

# Each piece of text that falls short of WCAG AA against all that is painted behind it, and how many were looked at.
POOR_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (layers) => {
    for (const layer of ["white", ...layers]) {
      canvas.fillStyle = layer;
      canvas.fillRect(0, 0, 1, 1);
    }
    const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => linear(value / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const behind = (node) => (node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : []);
  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim()) || element.placeholder;
  const texts = [...document.querySelectorAll("body :not(title, option)")].filter(hasText);
  const poor = texts.flatMap((element) => {
    const style = getComputedStyle(element, element.placeholder ? "::placeholder" : null);
    const disc = element.matches(".release text") ? [getComputedStyle(element.previousElementSibling).fill] : [];
    const back = [...behind(element), ...disc];
    const pair = [luminance(back), luminance([...back, element instanceof SVGElement ? style.fill : style.color])];
    const ratio = (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
    return ratio < 4.5 ? [`${ratio.toFixed(2)} ${element.outerHTML.slice(0, 80)}`] : [];
  });
  return [poor, texts.length];
}"""


@pytest.fixture
async def browser(stack):
    path = program("chromium")
    browser = await (await stack.enter_async_context(async_playwright())).chromium.launch(executable_path=path)
    yield browser
    await browser.close()


@pytest.fixture
async def page(browser):
    page = await browser.new_page(viewport=PHONE, timezone_id="Asia/Kolkata")
    page.problems, page.fetched = [], []
    page.on("console", lambda message: page.problems.append(message.text))
    page.on("pageerror", lambda error: page.problems.append(error))
    page.on("request", lambda request: page.fetched.append(request.url))
    return page


async def arrive(page, url, zone="Asia/Kolkata"):
    """On a first visit, the page loads once more to show the reader's zone."""
    await page.goto(url, wait_until="commit")
    await expect(page.locator("#zone summary")).to_have_text(zone)
    await page.wait_for_load_state()


async def assert_harmless_and_narrow(page):
    assert await page.locator("img, main script").count() == 0
    assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], page.url
    assert page.problems == []


async def update(page):
    """Without waiting for the timer, as when the reader comes back to the tab."""
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await expect(page.get_by_role("status")).not_to_have_text("Updating")


def named(call_id):
    return {"x-firstword-call-id": call_id}


def view_named(page, name):
    return page.get_by_role("navigation", name="Views").get_by_role("link", name=name)


async def served(stack, entries):
    store = stack.enter_context(closing(Store(None)))
    store.add(entries)
    return (await stack.enter_async_context(viewing(store, Address("127.0.0.1", 0)))).url


@pytest.fixture
async def viewed(stack):
    """The address of a history with fine calls, a slow tool and a failure. It begins at 05:30 in India."""
    fine = lines(*(call(f"fine-{n}", n).reply() for n in range(5)), release="v1")
    bad = lines(call("+1555/0100", 6).tool(5000).reply(), call("broken", 7).error(), release="v2", agent="sales")
    return await served(stack, [*fine, *bad])


@pytest.fixture
async def deploys(stack):
    """The address of a history with a bad release and its rollback, two models, two languages and prices."""
    priced = {"cost_usd": 0.001, "price_source": "config"}
    records = [msgspec.structs.replace(each, **priced) for each in a_bad_release()]
    slow = lines(*(call(f"slow-{n}", n / 3).reply(phrase=2500) for n in range(90)), model="slow", agent="sales")
    return await served(stack, [*map(msgspec.json.encode, records), *slow])


async def test_the_first_screen_answers_the_four_questions(page, deploys):
    await page.set_viewport_size(LAPTOP)
    await arrive(page, f"{deploys}/?from={EPOCH + 20 * MINUTE}&to={EPOCH + 30 * MINUTE}")
    for part, says in {
        "#waiting": r"waiting too long\?.*Yes",
        "#trend": r"better or worse.*Better\..*05:5",
        "#where": r"worst\?.*Model main:slow.*worst",
        "#first": r"changed first\?.*If .* fixed.*What to do",
    }.items():
        await expect(page.locator(part)).to_contain_text(re.compile(says, re.DOTALL))
        await expect(page.locator(part)).to_be_in_viewport(ratio=1)
    assert await page.evaluate("document.documentElement.scrollHeight") < 1.5 * LAPTOP["height"]


async def test_every_view_is_legible_in_both_themes_and_fits_a_phone(page, deploys):
    await arrive(page, deploys)
    titles = set()
    others = (f"/?release={OLD}&release={NEW}".replace("+", "%2B"), "/ui/compare?by=period&from=soon")
    others += ("/ui/calls/slow-1", "/ui/requests/fw_0_slow-1", "/ui/search?q=slow", "/?agent=nobody")
    for target in (*VIEWS, *others):
        await page.goto(deploys + target)
        titles.add(await page.title())
        await assert_harmless_and_narrow(page)
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            poor, looked_at = await page.evaluate(POOR_CONTRAST)
            assert (poor, looked_at > 20) == ([], True), (target, scheme)
    assert len(titles) == len(VIEWS) + 4
    await page.evaluate("document.querySelector('h2').style.color = 'var(--rule)'")
    assert len((await page.evaluate(POOR_CONTRAST))[0]) == 1, "the check itself can fail"


async def test_a_rollbacks_mark_leads_to_a_verdict_that_a_phone_shows(page, deploys):
    await arrive(page, deploys)
    await page.locator("#over-time .release circle").last.click()
    await expect(page.locator(".verdict")).to_have_text("Faster")
    await expect(page.locator(".sentence")).to_be_in_viewport(ratio=1)
    await page.get_by_label("Before").select_option(OLD)
    await page.get_by_label("After").select_option(NEW)
    await page.get_by_role("button", name="Compare").click()
    await expect(page.locator(".verdict")).to_have_text("Slower")
    await view_named(page, "Overview").click()
    await page.get_by_text("Clear filters").click()
    await view_named(page, "Compare").click()
    await page.get_by_role("link", name="Models", exact=True).click()
    await expect(page.locator(".verdict")).to_have_text("Slower")
    await page.get_by_role("link", name="Periods").click()
    for field, time_of_day in (("before_to", "5:40"), ("after_from", "5:40"), ("after_to", "5:50")):
        await page.fill(f"[name={field}]", f"2026-01-01 {time_of_day}")
    await page.press("[name=after_to]", "Enter")
    await expect(page).to_have_url(re.compile(f"after_to={EPOCH + 20 * MINUTE}"))
    await expect(page.locator(".verdict")).to_have_text("Slower")
    await expect(page.locator(".sentence")).to_be_in_viewport(ratio=1)


async def test_times_are_in_the_readers_zone_and_a_link_means_the_same_to_another(page, browser, viewed):
    await arrive(page, f"{viewed}/ui/calls")
    await page.click("#filter-time summary")
    await page.get_by_label("From", exact=True).fill("2026-01-01 5:36")
    await page.get_by_label("To: choose on a calendar").fill("2026-01-01T05:37")
    await page.click("#filter-time button")
    await expect(page.locator(".call .when")).to_have_text(["1 Jan, 05:36:00"])
    assert page.url == f"{viewed}/ui/calls?from={EPOCH + 6 * MINUTE}&to={EPOCH + 7 * MINUTE}"

    other = await browser.new_page(timezone_id="America/New_York")
    await arrive(other, page.url, "America/New_York")
    await expect(other.locator(".call .when")).to_have_text(["31 Dec, 19:06:00"])
    await other.click("#zone summary")
    await other.get_by_label("Show times in").fill("Europe/Berlin")
    await other.get_by_label("Show times in").press("Enter")
    await expect(other.locator(".call .when")).to_have_text(["1 Jan, 01:06:00"])
    assert other.url == page.url
    await other.click(".call")
    await expect(other.locator("main")).to_contain_text("01:06:00")
    await other.click("#zone summary")
    await other.get_by_text("Use this browser's zone").click()
    await expect(other.locator("main")).to_contain_text("19:06:00")


async def test_the_address_decides_after_back_and_after_opening_a_call(page, viewed):
    await arrive(page, f"{viewed}/ui/calls?order=newest")
    await page.click("#filter-agent summary")
    await page.check("[value=sales]")
    await page.click("#filter-agent button")
    await expect(page.locator("#count")).to_have_text("2 turns in 2 calls")
    await page.go_back()
    await expect(page.locator("#count")).to_have_text("7 turns in 7 calls")
    await expect(page.locator("[value=sales]")).not_to_be_checked()
    await page.click("#filter-turn summary")
    await page.fill("[name=turn]", "1")
    await page.press("[name=turn]", "Enter")
    await expect(page).to_have_url(f"{viewed}/ui/calls?turn=1&order=newest")
    await page.locator(".call").first.click()
    await view_named(page, "Calls").click()
    await expect(page).to_have_url(f"{viewed}/ui/calls?turn=1&order=newest")


async def test_the_live_page_updates_by_itself_and_users_text_stays_text(page, rig, provider, monkeypatch):
    monkeypatch.setattr(live, "AFTER_QUIET", 0)
    provider.always()
    await arrive(page, rig.url)
    await expect(page.get_by_text(f"{rig.url}/v1")).to_be_visible()
    for name in (HOSTILE, HOSTILE + "2"):
        labels = {f"x-firstword-{label}": name for label in ("agent", "call-id", "language", "release")}
        await rig.ask(chat(user("private words"), model=name), headers=labels)
    await expect(page.locator("#where")).to_contain_text(HOSTILE + "2")
    for view in ("Causes", "Models and cost", "Compare", "Overview", "Calls"):
        await view_named(page, view).click()
        await page.wait_for_load_state()
        await assert_harmless_and_narrow(page)
        assert "private words" not in await page.content()
    await page.locator(".call").first.click()
    await page.locator("main a[href*='ui/requests/']").first.click()
    await expect(page).to_have_title(re.compile("Request"))
    await assert_harmless_and_narrow(page)
    assert "private words" not in await page.content()
    assert all(url.startswith(rig.url) for url in page.fetched)


async def test_the_keyboard_leads_from_a_figure_to_its_call_behind_a_prefix(page, viewed, stack, tmp_path):
    async def tab_to(selector):
        for _ in range(80):
            await page.keyboard.press("Tab")
            if await page.locator(selector).and_(page.locator(":focus-visible")).count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    port = free_port()
    block = f"server {{ listen 127.0.0.1:{port}; location /a/b/ {{ proxy_pass {viewed}/; }} }}"
    await stack.enter_async_context(nginx(tmp_path, block, port))
    await arrive(page, f"http://127.0.0.1:{port}/a/b/")
    await expect(page.get_by_role("status")).to_contain_text("As of")
    for control, key in (
        ("#filter-model summary", "Enter"),
        ("#filter-model input", "Escape"),
        ("#filter-release summary", "Enter"),
        ("[value=v2]", "Space"),
        ("#filter-release button", "Enter"),
    ):
        await tab_to(control)
        await page.keyboard.press(key)
    await expect(page.locator("#count-all")).to_have_text("2 turns")
    await tab_to("#p95")
    await page.keyboard.press("Enter")
    await expect(page.locator(".call b")).to_have_text(["+1555/0100", "broken"])
    await tab_to(".call")
    await page.keyboard.press("Enter")
    await expect(page.locator("main")).to_contain_text("find_slots")
    await assert_harmless_and_narrow(page)
    assert all(url.startswith(f"http://127.0.0.1:{port}/a/b/") for url in page.fetched)


async def test_updates_leave_alone_what_the_reader_has_opened_or_typed(page, start, provider, monkeypatch):
    monkeypatch.setattr(live, "AFTER_QUIET", 0)
    provider.always()
    rig = await start()
    await rig.ask(headers=named("first"))
    await arrive(page, f"{rig.url}/ui/models")
    await page.click("#filter-time summary")
    await page.fill("[name=from]", "yester")
    await page.locator(".fold summary").first.click()
    fold = page.locator(".fold").first
    place = (await fold.bounding_box())["y"]
    await rig.ask(chat(user("Hello"), model="another"), headers=named("second"))
    await update(page)
    await expect(page.locator("#by-model")).to_contain_text("another")
    await expect(fold).to_have_attribute("open", "")
    assert (await fold.bounding_box())["y"] == pytest.approx(place, abs=1)
    assert await page.input_value("[name=from]") == "yester"


async def test_the_reader_keeps_their_place_through_updates_and_an_outage(page, start, provider, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "AFTER_QUIET", 0)
    provider.always()
    rig = await start()
    for number in range(8):
        await rig.ask(headers=named(f"old-{number}"))
    await arrive(page, f"{rig.url}/ui/calls?order=newest")
    status, row = page.get_by_role("status"), page.locator('[id^="call old-1"]')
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
    await arrive(page, rig.url)
    with monkeypatch.context() as patch:
        patch.setattr(Store, "add", full)
        await rig.ask(headers=named("lost"))
        await update(page)
        await expect(page.get_by_role("status")).to_have_text("New calls are missing")
        await expect(page.locator(".alert")).to_contain_text("its disk is full")
    await rig.ask(headers=named("kept"))
    await update(page)
    await expect(page.get_by_role("status")).to_have_text("Live")


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_a_link_opens_after_a_restart_and_on_another_replica(page, provider, stack, tmp_path, database):
    place = stack.enter_context(PostgresServer()).new_database() if database == "postgres" else tmp_path / "history.db"
    settings = {"upstreams": {"main": {"base_url": provider.url}}, "history": setting(place)}
    first = settings | {"listen": f"127.0.0.1:{free_port()}"}
    provider.always()
    async with Process.serving(tmp_path, first) as proxy:
        await proxy.ask(headers=named("+15550100"))
        await arrive(page, proxy.url)
        await page.locator("#calls .call").click()
        await expect(page.get_by_role("status")).to_have_text("Live")
    await expect(page.get_by_role("status")).to_contain_text("not answering")
    await expect(page.get_by_text("Turn 1").first).to_be_visible()
    async with Process.serving(tmp_path, first) as proxy, Process.serving(tmp_path / "other", settings) as other:
        await expect(page.get_by_role("status")).to_have_text("Live")
        for url in (page.url, page.url.replace(proxy.url, other.url)):
            await page.goto(url)
            await expect(page.locator("main a[href*='ui/requests/']").first).to_be_visible()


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
        assert (await page.evaluate(POOR_CONTRAST))[0] == []
        backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (len(backgrounds), len(page.fetched)) == (2, 1)
    assert await page.locator("circle").count() > 50
    assert await page.locator("line.budget").count() == 2
    phases = (
        await page.locator("#calls details")
        .first.locator(".bar i")
        .evaluate_all("bars => bars.map(bar => bar.className)")
    )
    assert " ".join(phases) == "connecting model tool retries model reasoning first_sentence"
    assert await page.locator("a, script, form").count() == 0
    await expect(page.locator("#findings")).to_contain_text("A long prompt")
    await assert_harmless_and_narrow(page)


async def test_typing_in_the_search_box_leaves_a_long_call_where_it_was(page, stack):
    script = call("long", 0).reply()
    for number in range(15):
        script.caller(f"Question {number}").reply()
    await page.set_viewport_size(LAPTOP)
    await arrive(page, await served(stack, lines(script)) + "/ui/calls/long")
    await page.evaluate("scrollTo(0, 900)")
    await page.evaluate("document.querySelector('[name=q]').focus({ preventScroll: true })")
    await page.keyboard.type("98765")
    await expect(page.locator("[name=q]")).to_have_value("98765")
    assert await page.evaluate("scrollY") == 900
