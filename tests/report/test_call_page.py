"""A call's page in Chromium. test_call_view.py has its words."""

from contextlib import closing

import msgspec
import pytest
from playwright.async_api import async_playwright, expect

from proxy.app.viewer import viewing
from proxy.config.units import Address
from proxy.history.store import Store
from proxy.report.load import Loader
from proxy.turns import live
from tests.field import runs
from tests.support.outside import program
from tests.support.streams import assistant, chat, user

pytestmark = pytest.mark.slow

# The lowest contrast of any text with what lies behind it, and how much text stands on a bar.
CONTRAST = """() => {
  const paint = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (paint.fillStyle of colours) paint.fillRect(0, 0, 1, 1);
    const linear = (value) => ((value /= 255) <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...paint.getImageData(0, 0, 1, 1).data].map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = (each) => (each ? [...behind(each.parentElement), getComputedStyle(each).backgroundColor] : []);
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  const texts = [...document.querySelectorAll("main *")].filter(hasText);
  const ratios = texts.map((element) => {
    const ratio = luminance([getComputedStyle(element).color]) / luminance(behind(element));
    return Math.max(ratio, 1 / ratio);
  });
  return [Math.min(...ratios), texts.filter((element) => element.closest(".bar")).length];
}"""


@pytest.fixture
async def page(stack):
    playwright = await stack.enter_async_context(async_playwright())
    browser = await playwright.chromium.launch(executable_path=program("chromium"))
    yield await browser.new_page(viewport={"width": 390, "height": 700}, timezone_id="Asia/Kolkata")
    await browser.close()


async def test_a_call_and_a_request_fit_a_phone_and_can_be_read_in_both_themes(page, stack):
    entries = list(Loader([runs.records_of("pipecat-filler-hung-model-openai")]).records())
    store = stack.enter_context(closing(Store(None)))
    store.add(map(msgspec.json.encode, entries))
    url = (await stack.enter_async_context(viewing(store, Address("127.0.0.1", 0)))).url
    await page.goto(f"{url}/ui/calls/{entries[0].call_id}")
    await expect(page.locator(".summary")).to_contain_text("Asia/")
    for link in (".terms summary", ".sent a >> nth=-2", "#back"):
        await page.click(link)
        await page.wait_for_load_state()
        assert await page.evaluate("document.documentElement.scrollWidth") <= 390
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            lowest, on_bars = await page.evaluate(CONTRAST)
            assert lowest >= 4.5 and on_bars == 0
    await expect(page.locator("article:target h3")).to_contain_text("Turn 5")
    await expect(page.locator("article:target h3")).to_be_in_viewport()


async def test_the_reader_keeps_their_place_while_the_call_goes_on(page, rig, provider, monkeypatch):
    monkeypatch.setattr(live, "AFTER_QUIET", 0)
    provider.always()
    history = []

    async def speak():
        history.append(user(f"Question {len(history)}"))
        await rig.ask(chat(*history), headers={"x-firstword-call-id": "c"})
        history.append(assistant("Hello. Welcome."))

    async def assert_stays(locator):
        """As three more turns come, one of which fails, and so lengthens what stands above."""
        place, turns = await locator.bounding_box(), await page.locator("article").count()
        await speak()
        provider.answer = lambda seen: seen.reply_json({"error": {"code": "invalid_api_key"}}, 401)
        await speak()
        provider.always()
        await speak()
        await expect(page.locator("article")).to_have_count(turns + 3, timeout=20_000)
        assert (await locator.bounding_box())["y"] == pytest.approx(place["y"], abs=1)
        await expect(page.locator(".terms")).to_have_attribute("open", "")

    for _ in range(6):
        await speak()
    await rig.page("/ui/calls/c")
    await page.goto(f"{rig.url}/ui/calls/c?tz=Asia/Kolkata")
    await page.click(".terms summary")
    await page.mouse.move(0, 0)
    await page.evaluate("document.activeElement.blur(); document.querySelectorAll('article')[2].scrollIntoView()")
    await assert_stays(page.locator("article").nth(2))
    await page.evaluate("scrollTo(0, document.body.scrollHeight)")
    cause = page.locator("#findings li").first
    await cause.hover()
    await assert_stays(cause)
    await page.set_viewport_size({"width": 1280, "height": 700})
    await page.evaluate("document.querySelectorAll('article')[4].scrollIntoView()")
    await page.mouse.move(0, 0)
    await page.fill("[name=q]", "half an i")
    await assert_stays(page.locator("article").nth(4))
    await expect(page.locator("[name=q]:focus")).to_have_value("half an i")
