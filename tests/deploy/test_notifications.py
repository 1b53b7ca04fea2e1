"""An alert's whole way: from a proxy, through Prometheus and Alertmanager, to a message and back to the page."""

import asyncio
import html
import itertools
import re
import subprocess
import time

import pytest
import yaml
from yarl import URL

from proxy.web.address import PageAddress
from tests.deploy.monitoring import (
    alertmanager,
    alertmanager_command,
    alertmanager_service,
    deployment,
    prometheus_with,
)
from tests.support.outside import ROOT, program
from tests.support.provider import Provider
from tests.support.rig import Process, until
from tests.support.streams import chat, user

SUFFERING, HEALTHY = 'बुकिंग & <!channel> "desk" *1*+', "support"
EXPECTED = {"FirstwordFailures", "FirstwordFastBurn", "FirstwordUnansweredTurns"}


async def receiver(stack):
    server = await stack.enter_async_context(Provider())
    server.always(b"ok", headers=[("content-type", "text/plain")])
    return server


def from_slack(server):
    """Each alert's words and its link, as Slack reads them. Whatever else is in angle brackets would be a command."""
    messages = {}
    for request in server.requests:
        (attachment,) = request.json["attachments"]
        (link,) = re.findall(r"<([^|>]*)\|Open their calls>", attachment["text"])
        assert re.findall("[<>]", attachment["title"] + attachment["fallback"] + attachment["text"]) == ["<", ">"]
        assert "text" not in attachment["mrkdwn_in"]
        name, agents = html.unescape(attachment["title"]).split(", for ")
        assert f"Agents whose callers are affected: {agents}\n" in html.unescape(attachment["text"])
        messages[name] = agents, html.unescape(link)
    return messages


def from_webhook(server):
    alerts = [alert for request in server.requests for alert in request.json["alerts"]]
    return {
        each["labels"]["alertname"]: (each["annotations"]["agents"], each["annotations"]["calls"]) for each in alerts
    }


@pytest.mark.slow
@pytest.mark.timeout(420)  # the rules are the shipped ones, and they wait two minutes
async def test_a_message_names_the_agent_that_suffers_and_its_link_finds_those_calls(stack, provider, tmp_path):
    slack, webhook = await receiver(stack), await receiver(stack)
    deploy = deployment(tmp_path, FIRSTWORD_SLACK_URL=slack.url, FIRSTWORD_WEBHOOK_URL=webhook.url)
    provider.answer = lambda seen: seen.reply_json({}, 500) if b"Fail" in seen.body else seen.reply()
    settings = {"upstreams": {"main": {"base_url": provider.url}}, "history": {"path": str(tmp_path / "history.db")}}
    settings |= {"admin_listen": "127.0.0.1:0", "budget": "10s", "turn_budget": "10s"}  # a busy machine is not late
    proxy = await stack.enter_async_context(Process.serving(tmp_path, settings))
    numbers = itertools.count()

    async def call(kind, agent, words):
        call_id = f"{kind}-{next(numbers)}"
        await proxy.ask(chat(user(words)), headers={"x-firstword-agent": agent, "x-firstword-call-id": call_id})
        return call_id

    async def listed(link):
        async with proxy.http.get(URL(link, encoded=True)) as response:
            assert response.status == 200
            return set(re.findall(r'ui/calls/([a-z]+-\d+)["?#]', await response.text()))

    recording = deploy / "prometheus/recording.yml"
    recording.write_text(recording.read_text().replace("http://127.0.0.1:9464", proxy.admin_url))
    config = (deploy / "prometheus/prometheus.yml").read_text()
    config = config.replace("proxy:9464", proxy.admin_url.removeprefix("http://"))
    config = config.replace("alertmanager:9093", await stack.enter_async_context(alertmanager(deploy)))
    server = await stack.enter_async_context(prometheus_with(deploy / "prometheus", yaml.safe_load(config)))

    await call("good", SUFFERING, "Hello")
    await call("healthy", HEALTHY, "Hello")
    await until(lambda: server.query('count(count by (agent) (firstword_turns_total{agent!="other"})) == 2'), 60)
    await call("stray", HEALTHY, "Fail")
    for _ in range(120):
        await call("bad", SUFFERING, "Fail")
        await call("healthy", HEALTHY, "Hello")
    async with asyncio.timeout(300):
        while not from_slack(slack).keys() & from_webhook(webhook).keys() >= EXPECTED:
            await asyncio.sleep(1)

    later = await call("bad", SUFFERING, "Fail")
    async with asyncio.timeout(60):
        while later not in await listed(f"{proxy.admin_url}/ui/calls?order=newest&verdict=failed"):
            await asyncio.sleep(0.5)
    for messages in (from_slack(slack), from_webhook(webhook)):
        assert messages.keys() == EXPECTED
        for agents, link in messages.values():
            assert agents == SUFFERING
            assert link.startswith(f"{proxy.admin_url}/ui/calls?")
            newest = await listed(link + "&order=newest")
            assert {each.split("-")[0] for each in await listed(link) | newest} == {"bad"}
            assert later not in newest
            now, hours_later = (PageAddress(link, round(1000 * time.time() + ms)) for ms in (0, 9 * 3600_000))
            assert (hours_later.where, hours_later.ignored) == (now.where, [])


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["FIRSTWORD_SLACK_URL", "FIRSTWORD_WEBHOOK_URL"])
async def test_either_address_alone_gets_the_trial_alert_of_the_docs(variable, stack, tmp_path):
    server = await receiver(stack)
    deploy = deployment(tmp_path, **{variable: server.url + "/hook?key=it's&b=1"})
    (trial,) = re.findall(r"exec alertmanager (amtool .*)", (ROOT / "docs/guide/production.md").read_text())
    async with alertmanager(deploy) as address:
        command = trial.replace("amtool", program("amtool")).replace("127.0.0.1:9093", address)
        subprocess.run(command, shell=True, check=True)
        (request,) = await until(lambda: server.requests, 60)
    assert request.target == "/v1/hook?key=it's&b=1"
    assert b"Trial" in request.body
    assert b"no value" not in request.body


async def test_with_no_address_alertmanager_starts_and_says_that_nobody_is_told(tmp_path):
    deploy = deployment(tmp_path)
    async with alertmanager(deploy):
        assert "Alerts are sent to nobody" in (deploy / "alertmanager.log").read_text()


@pytest.mark.parametrize("address", ["127.0.0.1/SECRET", "http://127.0.0.1/SECRET more"])
def test_a_bad_address_is_refused_by_name_and_not_shown(address, tmp_path):
    command, env = alertmanager_command(deployment(tmp_path, FIRSTWORD_SLACK_URL=address), port=0)
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=20)
    assert (run.returncode, run.stderr.split()[0]) == (2, "FIRSTWORD_SLACK_URL")
    assert "SECRET" not in run.stderr


def test_the_demo_tells_nobody(tmp_path):
    deploy = deployment(tmp_path, FIRSTWORD_SLACK_URL="http://127.0.0.1/a", FIRSTWORD_WEBHOOK_URL="http://127.0.0.1/b")
    assert set(alertmanager_service(deploy, "compose.demo.yaml")["environment"].values()) == {""}


def test_git_ignores_the_file_of_addresses():
    assert subprocess.run([program("git"), "check-ignore", "--quiet", "deploy/.env"], cwd=ROOT).returncode == 0
