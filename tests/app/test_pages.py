"""Serving the page: to many readers, to readers who leave, and when a view goes wrong."""

import asyncio
import threading
from contextlib import closing, suppress

import aiohttp
import psutil
import pytest
from structlog.testing import capture_logs

from proxy.app import server
from proxy.app.viewer import store_of, viewing
from proxy.config.units import Address
from proxy.history.database import Access, HistoryError
from proxy.history.queries import Queries
from proxy.history.store import Store
from proxy.report.load import Loader
from proxy.web import site
from tests.support.history import setting
from tests.support.rig import PATIENCE, Process, until


class HeldViews:
    """Each view whose address has `held` waits until it is let go."""

    def __init__(self):
        self.begun, self.released, self._view = [], threading.Event(), site.view

    def __call__(self, visit):
        if name := visit.address.value("held"):
            self.begun.append(name)
            self.released.wait(3 * PATIENCE)
        return self._view(visit)


@pytest.fixture
async def rig(start, provider, tmp_path):
    provider.always()
    return await start(history=setting(tmp_path / "history.db"))


@pytest.fixture
def held(rig, monkeypatch):
    monkeypatch.setattr(site, "view", views := HeldViews())
    yield views
    views.released.set()


async def get(rig, target, **options):
    async with rig.http.get(rig.admin_url + target, **options) as response:
        return response.status, response.content_type, await response.text()


def readers(rig, count):
    return [asyncio.create_task(get(rig, f"/?from={number + 1}h&held={number}")) for number in range(count)]


async def test_ten_readers_are_all_served_and_hold_up_no_scrape_record_or_call(rig, held):
    waiting = readers(rig, 10)
    await until(lambda: held.begun)
    await rig.ask(headers={"x-firstword-call-id": "meanwhile"})
    assert (await rig.record()).call_id == "meanwhile"
    assert (await rig.metric("recorder_up"), await rig.metric("requests_total")) == (1, 1)
    await until(lambda: is_found(rig, "/ui/calls/meanwhile"))
    assert not any(reader.done() for reader in waiting)
    held.released.set()
    assert [status for status, *_ in await asyncio.gather(*waiting)] == [200] * 10


async def is_found(rig, target):
    return (await get(rig, target))[0] == 200


async def test_a_view_whose_reader_has_left_is_not_drawn(rig, held):
    first = readers(rig, 1)
    await until(lambda: held.begun)
    leaving, pages = asyncio.create_task(get(rig, "/?held=left")), rig.server.recorder._pages
    await until(lambda: sum(page.asked for page in pages.values()) == 2)
    leaving.cancel()
    await until(lambda: len(pages) == 1)
    await rig.settled()
    held.released.set()
    await asyncio.gather(*first, get(rig, "/?held=later"))
    assert held.begun == ["0", "later"]


async def test_a_view_that_takes_too_long_is_a_page_and_its_late_answer_does_no_harm(rig, held, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(server, "PAGE_WITHIN", 0.2)
        while not held.begun:
            status, kind, text = await get(rig, "/?held=slow")
    assert (status, kind, "Calls are not affected" in text) == (503, "text/html", True)
    held.released.set()
    assert await is_found(rig, "/")
    assert await rig.metric("recorder_restarts_total") == 0


async def test_a_view_that_fails_is_a_page_and_its_id_is_not_logged(rig, monkeypatch):
    monkeypatch.setattr(site, "view", lambda visit: 1 / 0)
    with capture_logs() as logs:
        assert (await get(rig, "/ui/calls/+15550100"))[:2] == (500, "text/html")
    assert [each["path"] for each in logs if "could not be made" in each["event"]] == ["/ui/calls/"]


async def test_the_readers_zone_comes_from_a_cookie(rig):
    await rig.ask()
    for target in ("/ui/calls", "/ui/calls?order=newest"):
        plain = await get(rig, target)
        zoned = await get(rig, target, headers={"Cookie": "firstword_zone=Asia/Kathmandu"})
        assert zoned[2].count("Kathmandu") > plain[2].count("Kathmandu")


def pending(file):
    with suppress(HistoryError), closing(Store(file, Access.READ)) as store:
        return Queries(store).pending()


async def test_view_lists_the_last_calls_of_a_proxy_that_was_killed(provider, tmp_path):
    provider.always()
    file = tmp_path / "history.db"
    settings = {"upstreams": {"main": {"base_url": provider.url}}, "history": setting(file)}
    async with Process.serving(tmp_path, settings) as proxy:
        await proxy.ask(headers={"x-firstword-call-id": "the-last-call"})
        await until(lambda: pending(file))
        (recorder,) = psutil.Process(proxy.process.pid).children()
        recorder.suspend()  # so that it has no time to tidy up
        proxy.process.kill()
        with suppress(psutil.NoSuchProcess):
            recorder.kill()
    assert pending(file) == 1
    with closing(store_of(Loader([file]))) as store:
        async with viewing(store, Address("127.0.0.1", 0)) as address, aiohttp.ClientSession() as http:
            assert "the-last-call" in await (await http.get(f"{address.url}/ui/calls")).text()
