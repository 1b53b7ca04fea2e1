import asyncio
import math
import re
import subprocess
from bisect import bisect_left
from statistics import NormalDist

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from proxy.config.settings import DEFAULT_BUCKETS
from tests.support.outside import program, prometheus
from tests.support.rig import until
from tests.support.streams import REPLY, ROLE, chat


@pytest.mark.slow
async def test_a_real_prometheus_answers_a_p95_query(rig, provider, tmp_path):
    async def slowly(seen):
        seen.start(ROLE)
        await asyncio.sleep(0.3)
        seen.end(*REPLY)

    provider.answer = slowly
    await asyncio.gather(*(rig.ask(chat(model=model)) for model in ["a", 'b"\\ हिंदी'] * 10))
    records = await rig.records(20)
    async with prometheus(tmp_path, rig.url) as server:
        p95 = await server.value(
            "histogram_quantile(0.95, sum by (le) (firstword_time_to_first_answer_seconds_bucket))"
        )
        exemplars = await until(lambda: server.api("query_exemplars", query="firstword_prompt_tokens_bucket"))
    assert 0.275 <= p95 <= 1.25 * max(record.first_answer_ms for record in records) / 1000
    assert exemplars[0]["exemplars"][0]["labels"]["request_id"] in {record.id for record in records}


async def test_both_formats_are_valid_with_several_label_sets(rig, provider):
    provider.always()
    for model in "abc":
        await rig.ask(chat(model=model))
    await rig.records(3)
    async with rig.http.get(rig.url + "/metrics", headers={"accept": "application/openmetrics-text"}) as response:
        families = list(text_string_to_metric_families(await response.text()))
    assert all(family.name.startswith("firstword_") for family in families)
    text = await rig.page("/metrics")
    assert "_created" not in text
    checked = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


async def test_a_label_set_starts_at_zero_on_its_first_2xx(rig, provider):
    assert await rig.metric("requests_total", model="other", outcome="http_error") == 0
    provider.answer = lambda seen: seen.reply_json({}, 404) if seen.json["model"] == "typo" else seen.start(ROLE)
    await rig.ask(chat(model="typo"))
    response = await rig.send()
    await response.content.readany()
    await rig.record()
    assert await rig.metric("requests_total", model="m", outcome="truncated") == 0
    assert await rig.metric("requests_total", model="typo") is None
    assert await rig.metric("upstream_responses_total", model="other", status="404") == 1


@pytest.mark.slow
async def test_a_thousand_models_and_paths_leave_the_series_bounded(start, provider):
    rig = await start(limits={"label_sets": 5})
    provider.always()
    for number in range(1000):
        await rig.ask(chat(model=f"m{number}"), f"/v1/{number}/chat/completions")
    await rig.records(1000)
    assert set(re.findall(r'model="(\w+)"', await rig.page("/metrics"))) == {"m0", "m1", "m2", "m3", "m4", "other"}
    assert await rig.metric("requests_total", model="other", outcome="ok") == 995


async def test_configured_buckets_are_used(start, provider):
    rig = await start(buckets=["1ms", "100s"])
    provider.always()
    await rig.ask()
    await rig.record()
    assert await rig.metric("time_to_first_answer_seconds_bucket", le="100.0") == 1
    assert await rig.metric("time_to_first_answer_seconds_bucket", le="0.5") is None


@pytest.mark.parametrize("sigma", [0.2, 0.3, 0.4, 0.5, 0.6])
def test_the_default_buckets_keep_p95_true(sigma):
    for median_ms in range(80, 1501, 10):
        latency = NormalDist(math.log(median_ms / 1000), sigma)
        shares = [latency.cdf(math.log(edge)) for edge in DEFAULT_BUCKETS]
        above = bisect_left(shares, 0.95)
        low, high = DEFAULT_BUCKETS[above - 1 : above + 1]
        interpolated = low + (high - low) * (0.95 - shares[above - 1]) / (shares[above] - shares[above - 1])
        assert interpolated == pytest.approx(math.exp(latency.inv_cdf(0.95)), rel=0.035)
