"""Each deployment's files pass its own tool, and its config and command line start a working proxy."""

import asyncio
import json
import os
import re
import shlex
import string
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path
from urllib.parse import quote, quote_plus

import aiohttp
import pytest
import yaml
from firstword_agent.poster import CALL_ID, header_value
from websockets.asyncio.client import connect
from yarl import URL

from proxy import __version__
from proxy.config import units
from tests.deploy.monitoring import deployment, prometheus_with
from tests.support.outside import ROOT, program
from tests.support.provider import Provider
from tests.support.rig import FIRSTWORD, Process, config_text, until
from tests.support.streams import REPLY
from tests.support.tls_front import tls_front

DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
HEALTH_CHECK, IMAGE_COMMAND = map(json.loads, re.findall(r"CMD (\[.*\])", DOCKERFILE))


def output(name, *arguments):
    return subprocess.run([program(name), *arguments], check=True, capture_output=True, text=True).stdout


def compose(*files):
    return yaml.safe_load(output("docker-compose", *(f"--file={DEPLOY / name}" for name in files), "config"))


def built(overlay):
    return list(yaml.safe_load_all(output("kustomize", "build", overlay)))


def time_to_drain(config):
    timeouts = {"drain_delay": "0s", "drain": "30s"} | yaml.safe_load(config).get("timeouts", {})
    return units.delay(timeouts["drain_delay"]) + units.delay(timeouts["drain"])


@pytest.fixture
def launch(stack, provider, tmp_path):
    """Runs a command line with a config, their addresses alone moved to free ports on loopback."""

    def local(text):
        text = re.sub(r"(0\.0\.0\.0|127\.0\.0\.1):(8080|9464)", "127.0.0.1:0", text)
        text = text.replace("/var/lib/firstword", str(tmp_path))
        return re.sub(r"https://\S+", provider.url, text).replace("/etc/firstword", str(tmp_path))

    async def launch(arguments, config=""):
        (tmp_path / "config.yaml").write_text(local(config))
        env = {"FIRSTWORD_CLIENT_KEY": "client", "OPENAI_API_KEY": "real", "LOGS_DIRECTORY": str(tmp_path)}
        env["STATE_DIRECTORY"] = str(tmp_path)
        proxy = await stack.enter_async_context(Process(*FIRSTWORD, *map(local, arguments), env=env))
        assert (await proxy.http.get(proxy.url + "/metrics")).status == 404
        assert await proxy.metric("build_info", version=__version__) == 1
        if config:
            provider.always()
            assert yaml.safe_load(config)["admin_listen"].endswith(":9464")
            assert units.duration(yaml.safe_load(config)["timeouts"]["first_answer"]) < 10, "LiveKit's patience"
            assert (await proxy.ask(headers={"authorization": "Bearer client"})).data == b"".join(REPLY)
        await until((tmp_path / "history.db").exists)
        return proxy

    return launch


async def test_the_images_command_and_health_check(launch):
    proxy = await launch(IMAGE_COMMAND, (DEPLOY / "config.yaml").read_text())
    script = HEALTH_CHECK[-1].replace("127.0.0.1:9464", proxy.admin_url.removeprefix("http://"))
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    proxy.process.terminate()
    await proxy.exit_code()
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 1
    assert re.search(r"^USER [1-9]", DOCKERFILE, re.MULTILINE)


def test_the_image_installs_every_extra_that_users_are_offered():
    offered = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"].keys() - {"dev"}
    assert set(re.search(r"/src\[(.*)\]", DOCKERFILE)[1].split(",")) == offered


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_what_the_image_installs_can_send_traces_and_load_postgresqls_driver(stack, provider, tmp_path):
    """The build stage's own COPY and RUN lines, with its folders moved under tmp_path."""
    stage = DOCKERFILE.split("\nFROM ")[1].replace("\\\n", "")
    stage = re.sub(r"(?<=[ '])/(src|opt)\b", rf"{tmp_path}/\1", stage)
    (tmp_path / "src").mkdir()
    script = "\n".join(stage.splitlines()[1:]).replace("COPY ", "cp -r ").replace("RUN ", "")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", script], cwd=ROOT, env=os.environ | {"PATH": path}, check=True)
    installed = tmp_path / "opt/firstword/bin"
    subprocess.run([installed / "python", "-c", "import psycopg"], check=True)

    collector = await stack.enter_async_context(Provider())
    provider.answer = lambda seen: seen.reply_json({}, 500)  # a failed turn settles soonest
    settings = {"upstreams": {"main": {"base_url": provider.url}}, "otlp": {"endpoint": collector.url + "/traces"}}
    (tmp_path / "config.yaml").write_text(config_text(settings))
    async with Process(installed / "firstword", "serve", "--config", "config.yaml", cwd=tmp_path) as proxy:
        await proxy.ask(headers={"x-firstword-call-id": "one"})
        assert (await collector.next()).headers["content-type"] == "application/x-protobuf"


def test_compose_is_pinned_and_published_on_loopback_only():
    services = compose("compose.yaml")["services"]
    assert services["proxy"]["image"] == f"firstword:{__version__}"
    assert units.delay(services["proxy"]["stop_grace_period"]) > time_to_drain((DEPLOY / "config.yaml").read_text())
    for service in services.values():
        assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert all(Path(volume["source"]).exists() for volume in service["volumes"] if volume["type"] == "bind")
    (provider,) = yaml.safe_load((ROOT / "grafana/provisioning/dashboards/firstword.yaml").read_text())["providers"]
    assert provider["options"]["path"] in [volume["target"] for volume in services["grafana"]["volumes"]]


@pytest.mark.slow
async def test_the_compose_demo(launch):
    demo = await launch(compose("compose.yaml", "compose.demo.yaml")["services"]["proxy"]["command"])
    assert "SIMULATED" in demo.stderr


@pytest.mark.parametrize("overlay", ["base", pytest.param("monitored", marks=pytest.mark.slow)])
async def test_kubernetes(launch, overlay):
    objects = {item["kind"]: item for item in built(DEPLOY / "kubernetes" / overlay)}
    assert ("ServiceMonitor" in objects) == (overlay == "monitored")
    template, config = objects["Deployment"]["spec"]["template"], objects["ConfigMap"]["data"]["config.yaml"]
    (container,) = template["spec"]["containers"]
    assert container["image"] == f"firstword:{__version__}"
    assert template["spec"]["terminationGracePeriodSeconds"] > time_to_drain(config) > 3600, "a Realtime call's length"
    assert container["livenessProbe"]["terminationGracePeriodSeconds"] < 60
    assert objects["Service"]["spec"]["selector"] == template["metadata"]["labels"]
    assert objects["Service"]["spec"]["sessionAffinity"] == "ClientIP"
    needed = 3 * units.size(yaml.safe_load(config)["limits"]["buffered_bytes"]) + 350e6  # as the docs' limits say
    assert units.size(container["resources"]["limits"]["memory"] + "B") > needed
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == template["metadata"]["labels"]
    proxy = await launch(container["args"], config)
    for probe in ("readinessProbe", "livenessProbe"):
        assert (await proxy.http.get(proxy.admin_url + container[probe]["httpGet"]["path"])).status == 200


def test_the_postgres_overlay_changes_only_where_history_is_kept():
    def config(overlay):
        (config_map,) = (item for item in built(DEPLOY / "kubernetes" / overlay) if item["kind"] == "ConfigMap")
        return yaml.safe_load(config_map["data"]["config.yaml"])

    assert config("postgres") == config("base") | {"history": {"url": "${FIRSTWORD_HISTORY_URL}"}}


def test_the_monitored_overlay_has_the_same_rules_as_compose_and_the_label_that_the_chart_selects():
    objects = built(DEPLOY / "kubernetes/monitored")
    rules = {item["metadata"]["name"]: item["spec"] for item in objects if item["kind"] == "PrometheusRule"}
    files = {f"firstword-{name}": DEPLOY / f"prometheus/{name}.yml" for name in ("recording", "alerts")}
    originals = {name: yaml.safe_load(file.read_text()) for name, file in files.items()}
    assert rules == originals, "run deploy/kubernetes/monitored/write-rules.sh"
    labels = [item["metadata"]["labels"] for item in objects if item["apiVersion"].startswith("monitoring.coreos.com")]
    assert labels == [{"release": "kube-prometheus-stack"}] * 3


def test_the_monitored_overlay_takes_the_changes_that_the_docs_describe(tmp_path):
    overlay = deployment(tmp_path) / "kubernetes/monitored"
    for file, old, new in [
        (overlay / "kustomization.yaml", "- ../base", "- ../postgres"),
        (overlay / "kustomization.yaml", "http://127.0.0.1:9464", "https://page.example"),
        (tmp_path / "deploy/prometheus/alerts.yml", "ratio1h > 0.3", "ratio1h > 0.4"),
    ]:
        file.write_text(file.read_text().replace(old, new))
    subprocess.run([overlay / "write-rules.sh"], check=True)
    objects = json.dumps(built(overlay))
    for change in ("FIRSTWORD_HISTORY_URL", '"address": "https://page.example"', "ratio1h > 0.4"):
        assert change in objects


@pytest.mark.slow
async def test_the_operators_labels_displace_none_of_the_proxys(rig, provider, tmp_path):
    """A real Prometheus, given the target labels that the Operator's source sets, and then the monitor's own rules."""
    objects = {item["kind"]: item for item in built(DEPLOY / "kubernetes/monitored")}
    monitor = objects["ServiceMonitor"]["spec"]
    (endpoint,) = monitor["endpoints"]
    added = dict.fromkeys(("namespace", "service", "pod", "container", "node"), "x") | {"endpoint": endpoint["port"]}
    added["job"] = objects["Service"]["metadata"]["labels"].get(monitor.get("jobLabel"), "the-services-name")
    relabelings = [{"target_label": name, "replacement": value} for name, value in added.items()]
    job = {"job_name": "monitor", "static_configs": [{"targets": [rig.admin_url.removeprefix("http://")]}]}
    job["relabel_configs"] = relabelings + endpoint.get("relabelings", [])
    provider.always()
    for path in ("/v1/chat/completions", "/v1/embeddings", "/v1/audio/speech"):
        await rig.ask(path=path)
    async with prometheus_with(tmp_path, {"scrape_configs": [job]}) as server:
        rows = await until(lambda: server.query('firstword_unmeasured_requests_total{job="firstword"}'), 60)
        assert {row["metric"]["endpoint"] for row in rows} == {"embeddings", "audio/speech"}
        assert [name for name in await server.api("labels") if name.startswith("exported_")] == []


@pytest.mark.slow
async def test_systemd(launch, provider, tmp_path):
    unit, config = ((DEPLOY / "systemd" / name).read_text() for name in ("firstword.service", "config.yaml"))
    (tmp_path / "firstword.service").write_text(unit.replace("/opt/firstword", sys.prefix))
    verify = [program("systemd-analyze"), "verify", tmp_path / "firstword.service"]
    verified = subprocess.run(verify, capture_output=True, text=True)
    assert (verified.returncode, "firstword.service" in verified.stderr) == (0, False), verified.stderr
    assert int(re.search(r"TimeoutStopSec=(\d+)", unit)[1]) > time_to_drain(config)
    await launch(shlex.split(re.search(r"ExecStart=(.*)", unit)[1])[1:], config)
    assert provider.requests[0].headers["authorization"] == "Bearer real"


async def test_nginx_serves_tls_and_hides_the_metrics(start, provider, tmp_path):
    provider.always()
    rig = await start(admin_listen="127.0.0.1:0")
    async with tls_front(tmp_path, rig.url, rig.url) as (rig.url, trust):
        assert (await rig.ask(ssl=trust)).data == b"".join(REPLY)
        assert (await rig.http.get(rig.url + "/metrics", ssl=trust)).status == 404


async def test_nginx_keeps_each_call_on_one_replica_and_uses_both(start, stack, provider, tmp_path):
    """A call's requests agree only in the key that should win. The keys below it differ, and those above are absent."""
    keys, calls, each = ("header", "query", "job", "address"), 24, 2

    @cache
    def client_at(address):
        http = aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(local_addr=(address, 0), ssl=trust))
        stack.push_async_callback(http.close)
        return http

    async def hold(key, call):
        for request in range(each):
            ids = dict.fromkeys(keys[keys.index(key) :], (call + request) % calls) | {key: call}
            names = {"header": "x-firstword-call-id", "job": "x-livekit-job-id"}
            headers = {name: f"call-{ids[kind]}" for kind, name in names.items() if kind in ids}
            headers["x-firstword-release"] = f"{key}-{call}"  # to find the call in the records
            query = {"not-x-firstword-call-id": call} if request else {}
            query |= {"x-firstword-call-id": f"call-{ids['query']}", "after": request} if "query" in ids else {}
            http = client_at(f"127.0.0.{1 + ids['address']}")
            async with http.post("/v1/chat/completions", json={"stream": True}, headers=headers, params=query) as reply:
                assert await reply.read() == b"".join(REPLY)

    provider.always()
    replicas = [await start(records=str(tmp_path / f"{number}.jsonl")) for number in (0, 1)]
    async with tls_front(tmp_path, *(replica.url for replica in replicas)) as (url, trust):
        for key in keys:
            await asyncio.gather(*(hold(key, call) for call in range(calls)))
    await until(lambda: sum(len(replica.written()) for replica in replicas) == len(keys) * calls * each)
    one, other = ({record.release for record in replica.written()} for replica in replicas)
    assert not one & other
    assert {call.split("-")[0] for call in one} == {call.split("-")[0] for call in other} == set(keys)


def spellings(call_id):
    """The headers and the query with which clients send one id."""
    in_header = quote(call_id, safe=string.punctuation)  # as firstword-agent e8b921a posts its timings
    headers = [call_id, in_header, header_value(call_id)]
    queries = [
        quote_plus(call_id),  # Python's urlencode, and Go
        quote(call_id, safe="!'()*"),  # JavaScript's encodeURIComponent
        quote_plus(call_id, safe="*").replace("~", "%7E"),  # URLSearchParams, and Java
        re.sub("%..", lambda escape: escape[0].lower(), quote_plus(call_id)),  # .NET
        URL.build(query={"id": call_id}).raw_query_string.removeprefix("id="),  # aiohttp
        quote_plus(in_header),  # firstword-agent e8b921a, on a socket
    ]
    return [({CALL_ID: each}, "") for each in headers] + [({}, f"?model=m&{CALL_ID}={each}") for each in queries]


async def test_nginx_sends_every_spelling_of_a_call_id_to_one_replica(stack, tmp_path):
    kinds = [
        "+155501{}",
        "+1 (415) 555-01{}",
        "sip:+{}@pbx.example;a=b&c",
        "कॉल {}",
        "é{}~*'",
        "{}% of 100%25",
        "a/{}%ab",
    ]
    long_and_wordless = ["a b c d e f g h i j {}", "कॉल"]
    replicas = [await stack.enter_async_context(Provider()) for _ in range(2)]
    for number, replica in enumerate(replicas):
        replica.always(b"%d" % number)
    async with (
        tls_front(tmp_path, *(replica.url.removesuffix("/v1") for replica in replicas)) as (url, trust),
        aiohttp.ClientSession() as http,
    ):

        async def replica_for(headers, query):
            async with http.get(URL(f"{url}/v1/realtime{query}", encoded=True), headers=headers, ssl=trust) as reply:
                return await reply.read()

        for kind in kinds + long_and_wordless:
            used = set()
            for call_id in {kind.format(number) for number in range(24)}:
                chosen = {await replica_for(*spelling) for spelling in spellings(call_id)}
                assert len(chosen) == 1, call_id
                used |= chosen
            assert used == {b"0", b"1"} or kind in long_and_wordless, kind


async def test_nginx_passes_websockets(start, sockets, tmp_path):
    rig = await start(upstreams={"main": {"base_url": sockets.url}})
    async with (
        tls_front(tmp_path, rig.url, rig.url) as (url, trust),
        connect(url.replace("https", "wss") + "/v1/realtime", ssl=trust) as agent,
    ):
        await agent.send("Hello")
        assert await (await sockets.next()).recv() == "Hello"
