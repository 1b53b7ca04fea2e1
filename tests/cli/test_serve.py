import asyncio
import json
import signal
from base64 import b64encode

import pytest

from proxy import __version__
from tests.support.outside import ROOT
from tests.support.rig import FIRSTWORD, Process, config_text, firstword, free_port, until

LOCAL = ("--upstream", "http://127.0.0.1:1/v1")


async def test_upstream_alone_serves_and_prints_records(provider):
    provider.always()
    command = (*FIRSTWORD, "serve", "--upstream", provider.url, "--listen", "127.0.0.1:0")
    async with Process(*command, stdout=asyncio.subprocess.PIPE, cwd=ROOT) as proxy:
        assert f"{proxy.url}/default/v1  ->  {provider.url}" in proxy.stderr
        await proxy.ask()
        assert json.loads(await proxy.process.stdout.readline())["upstream"] == "default"
        proxy.process.send_signal(signal.SIGINT)
        assert await proxy.exit_code() == 0


async def test_capture_and_a_page_password_need_no_config_file(provider, tmp_path):
    provider.always()
    flags = ("--upstream", provider.url, "--listen", "127.0.0.1:0", "--capture", "calls", "--page-password-env", "WORD")
    async with Process(*FIRSTWORD, "serve", *flags, env={"WORD": "open-sesame"}, cwd=tmp_path) as proxy:
        assert (await proxy.ask()).status == 200
        await until(lambda: list(tmp_path.glob("calls/*/*.capture.json")))
        for password, status in (("wrong", 401), ("open-sesame", 200)):
            basic = {"authorization": f"Basic {b64encode(f'me:{password}'.encode()).decode()}"}
            async with proxy.http.get(f"{proxy.admin_url}/", headers=basic) as page:
                assert page.status == status
    assert "open-sesame" not in proxy.stderr


async def test_a_password_variable_that_is_not_set_is_refused_and_not_quoted():
    code, _, said = await firstword("serve", *LOCAL, "--page-password-env", "hunter2")
    assert (code, "is not set" in said, "hunter2" in said) == (2, True, False)


async def test_flags_win_over_the_shipped_file(provider):
    provider.always()
    flags = ("--config", ROOT / "config.yaml", "--upstream", provider.url, "--listen", f"127.0.0.1:{free_port()}")
    async with Process(*FIRSTWORD, "serve", *flags) as proxy:
        assert (proxy.url, "openai" in proxy.stderr) == (f"http://{flags[-1]}", False)
        assert (await proxy.ask()).status == 200


async def test_with_no_flags_it_reads_config_yaml_and_says_once_what_it_cannot_reach(tmp_path):
    (tmp_path / "config.yaml").write_text(
        config_text({"upstreams": {"a": {"base_url": f"http://127.0.0.1:{free_port()}"}}})
    )
    async with Process(*FIRSTWORD, "serve", cwd=tmp_path) as proxy:
        for _ in range(3):
            await proxy.ask()
        reader, writer = await proxy.connect()
        writer.write(b"POST /v1/x HTTP/1.1\r\nauthorization: sk-secret\x01\r\n\r\n")
        assert b" 400 " in await reader.read()
        proxy.process.terminate()
        await proxy.exit_code()
    assert proxy.stderr.count("connection refused") == 1
    assert "sk-secret" not in proxy.stderr
    assert "Traceback" not in proxy.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["serve"], 2, "there is no ./config.yaml"),
        (["serve", "--upstream", "127.0.0.1"], 2, "must be a URL"),
        (["serve", *LOCAL, "--listen", "80"], 2, "write HOST:PORT"),
        (["serve", *LOCAL, "--listen", "127.0.0.1:{busy}"], 1, "the port is in use"),
        (["demo", "--listen", "127.0.0.1:{busy}"], 1, "the port is in use"),
        (["serve", *LOCAL, "--config", "records.yaml"], 1, "cannot write to nowhere/r.jsonl"),
        (["check"], 2, "cannot read config.yaml"),
        (["check", "--config", "bad.yaml"], 2, "bad.yaml:1: upstream: unknown key; did you mean upstreams?"),
        (["check", "--config", str(ROOT / "config.yaml")], 0, "is valid"),
        (["--version"], 0, f"firstword {__version__}"),
        (["--help"], 0, "firstword demo"),
    ],
)
async def test_one_clear_message(provider, tmp_path, arguments, code, message):
    (tmp_path / "bad.yaml").write_text("upstream: x")
    (tmp_path / "records.yaml").write_text("records: nowhere/r.jsonl")
    exited, out, err = await firstword(*(part.format(busy=provider.port) for part in arguments), cwd=tmp_path)
    assert exited == code
    assert message in out + err


@pytest.mark.slow
async def test_the_demo_says_it_is_simulated_and_repairs_real_traffic(tmp_path):
    records = tmp_path / "out.jsonl"
    with records.open("w") as out:
        options = {"stdout": out, "records_file": records, "env": {"HTTP_PROXY": f"127.0.0.1:{free_port()}"}}
        async with Process(*FIRSTWORD, "demo", "--listen", "127.0.0.1:0", **options) as demo:
            await until(lambda: any(record.escapes_repaired for record in demo.written()), 60)
            await until(lambda: any(record.first_reasoning_ms for record in demo.written()), 60)
            await until(lambda: {record.language for record in demo.written()} >= {"en", "hi"}, 60)
            demo.process.send_signal(signal.SIGINT)
            assert await demo.exit_code() == 0
    assert "SIMULATED" in demo.stderr
    assert "error" not in demo.stderr
    assert {record.simulated for record in demo.written()} == {True}
