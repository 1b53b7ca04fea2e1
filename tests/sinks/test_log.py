import asyncio
import os
import pty
import resource

import psutil
import pytest

from tests.support.rig import FIRSTWORD, Process, until
from tests.support.streams import chat


async def test_a_terminal_gets_a_readable_line_that_outside_text_cannot_drive(provider):
    provider.always()
    screen, terminal = pty.openpty()
    async with Process(
        *FIRSTWORD, "serve", "--upstream", provider.url, "--listen", "127.0.0.1:0", stdout=terminal
    ) as proxy:
        await proxy.ask(chat(model="m\x1b[2J"))
        line = (await asyncio.to_thread(os.read, screen, 4096)).decode()
    os.close(screen)
    os.close(terminal)
    assert "ok        default:m\ufffd[2J  chunk " in line


async def test_a_cut_last_line_does_not_spoil_the_next_record(start, provider, tmp_path):
    (tmp_path / "records.jsonl").write_text('{"event": "req')
    rig = await start()
    provider.always()
    await rig.ask()
    await rig.settled()
    cut, whole = rig.records_file.read_text().splitlines()
    assert (cut, whole[:25]) == ('{"event": "req', '{"event":"request","v":1,')


async def test_a_record_file_that_was_deleted_is_made_again(rig, provider):
    provider.always()
    await rig.ask()
    await rig.record()
    rig.records_file.unlink()
    await rig.ask(chat(model="second"))
    await until(rig.records_file.exists)
    assert ((await rig.record()).model, await rig.metric("records_dropped_total")) == ("second", 0)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
async def test_a_full_disk_is_said_once_and_counted_and_leaves_no_empty_folders(provider, tmp_path):
    def limit_files(size):
        for child in psutil.Process(proxy.process.pid).children():
            resource.prlimit(child.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    async def dropped(count):
        return await proxy.metric("records_dropped_total") == count

    provider.always()
    folder = tmp_path / "captures"
    settings = {"upstreams": {"main": {"base_url": provider.url}}, "capture": {"dir": str(folder)}}
    async with Process.serving(tmp_path, settings) as proxy:
        await proxy.settled()
        limit_files(0)
        for number in range(1, 4):
            assert (await proxy.ask()).status == 200
            await until(lambda count=2 * number: dropped(count))  # a record and a capture
        assert list(folder.iterdir()) == []
        limit_files(resource.RLIM_INFINITY)
        await proxy.ask()
        await proxy.record()
        await until(lambda: proxy.stderr.count("are being written again") == 2)
    assert [proxy.stderr.count(f"{what} are being dropped") for what in ("records", "captures")] == [1, 1]
