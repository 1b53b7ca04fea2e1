"""What a running proxy shows: metrics, records, captures, traces, routes and headers."""

import json
from base64 import b64encode
from urllib.parse import urlencode

import pytest
import uvloop

from tests.released.surface import (
    assert_kept,
    json_output,
    keys,
    label_values,
    metrics,
    promised,
    read_lines,
    read_records,
    read_timings,
    spans,
    types,
    walk,
)
from tests.released.traffic import POSTS, TRACEPARENT, serve_traffic
from tests.support.provider import Provider
from tests.support.rig import CHAT
from tests.support.streams import chat

pytestmark = pytest.mark.slow

PAGES = {
    "/": "text/html",
    "/ui/live.js": "text/javascript",
    "/metrics": "text/plain",
    "/healthz": "text/plain",
    "/readyz": "text/plain",
}
LABELS = {
    "x-firstword-agent": "clinic",
    "x-firstword-call-id": "c1",
    "x-firstword-language": "hi",
    "x-firstword-release": "1.0",
    "x-firstword-spoken": "false",
}
LABELLED = {"agent": "clinic", "call_id": "c1", "language": "hi", "release": "1.0", "spoken": False}
KINDS = [("record", read_records), ("timing", read_timings)]
TURNS = "/v1/firstword/turns"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    return uvloop.run(serve_traffic(tmp_path_factory.mktemp("served")))


def test_metrics_keep_their_names_types_and_labels(served):
    assert_kept("metrics", metrics(served.scrape))


def test_labels_keep_their_values_and_histograms_their_edges(served):
    assert_kept("label-values", label_values(served.scrape))


@pytest.mark.parametrize(("kind", "read"), KINDS)
def test_record_fields_keep_their_one_type(served, kind, read):
    current = types(*read(served.records_file))
    assert_kept(f"{kind}-types", current)
    assert not {path: current[path] for path in promised(f"{kind}-types") if len(current[path]) > 1}


@pytest.mark.parametrize(("kind", "read"), KINDS)
def test_every_record_has_every_field_even_if_null(served, kind, read):
    released, records = promised(f"{kind}-keys"), read(served.records_file)
    assert_kept(f"{kind}-keys", keys(*records))
    found = ((path, value) for record in records for path, value in walk(record) if path in released)
    missing = {f"{path}.{key}" for path, value in found for key in released[path] if key not in value}
    assert not missing, f"released, and now missing from some records: {sorted(missing)}"


def test_captures_keep_their_keys(served):
    assert_kept("capture-keys", keys(*served.captures))


def test_spans_keep_their_names_attributes_and_events(served):
    current = spans(served.spans)
    # The one exception. Under its released name, receivers counted each attempt as one more generation.
    if "firstword.model string" in current["attempt attributes"]:
        current["attempt attributes"].add("gen_ai.request.model string")
    assert_kept("spans", current)


def test_what_the_released_agent_package_posts_is_accepted_and_used(served):
    for post, (status, answer) in zip(read_lines(POSTS), served.answers, strict=True):
        assert (status, answer["status"]) == (202, "accepted")
        body = json.loads(post["body"])
        (turn,) = json_output("show", body["call_id"], served.records_file)["turns"]
        assert turn["basis"] == "voice"
        if body["speech_end"] and body["audio"]:
            assert turn["voice_to_voice_ms"] == pytest.approx(1000 * (body["audio"][0][0] - body["speech_end"]), abs=1)

        (timing,) = (each for each in read_timings(served.records_file) if each["call_id"] == body["call_id"])
        assert (timing["until_ms"] is not None) == ("until" in body)
        assert [(each["stage"], each.get("service") or None) for each in timing["stages"]] == [
            (each["stage"], each.get("service")) for each in body["stages"]
        ]


def refusal(reply):
    error = json.loads(reply.data)["error"]
    assert {"message", "type"} <= error.keys()
    return reply.status, error["code"]


async def test_headers(rig, provider):
    provider.always()
    reply = await rig.ask(headers=LABELS | {"authorization": "Bearer simulated", "traceparent": TRACEPARENT})
    await rig.ask(path=f"{CHAT}?{urlencode(LABELS)}")
    await rig.ask(headers={"x-livekit-job-id": "job"})
    await rig.ask(chat(call={"id": "in-body"}))
    await rig.records(4)

    by_header, by_query, *others = read_records(rig.records_file)
    assert reply.headers.get("x-firstword-request-id") == by_header["id"]
    assert reply.headers.get("x-accel-buffering") == "no"
    assert LABELLED.items() <= by_header.items() and LABELLED.items() <= by_query.items()
    assert f"00-{by_header['trace_id']}-{by_header['parent_span_id']}-01" == TRACEPARENT
    assert [record["call_id"] for record in others] == ["job", "in-body"]
    assert [name for name in (*LABELS, "authorization") if name in provider.requests[0].headers] == ["authorization"]
    assert provider.requests[1].target == CHAT


async def test_routes(start, stack, provider):
    other = await stack.enter_async_context(Provider())
    provider.always()
    other.always()
    prefixed = other.url.replace("/v1", "/openai/v1")
    proxy = await start(
        upstreams={"main": {"base_url": provider.url}, "other": {"base_url": other.url}, "sdk": {"base_url": prefixed}}
    )

    routes = {
        "/v1": (provider, "/v1"),
        "/main/v1": (provider, "/v1"),
        "/other/v1": (other, "/v1"),
        "/other": (other, "/v1"),
        "/sdk/openai/v1": (other, "/openai/v1"),
    }
    for base, (upstream, prefix) in routes.items():
        reply = await proxy.ask(b"", f"{base}/models?via={base}", method="GET")
        assert reply.status == 200, base
        assert upstream.requests[-1].target == f"{prefix}/models?via={base}"
    await proxy.ask(b"", "/v1beta/models", method="GET")
    assert provider.requests[-1].target.endswith("/v1beta/models")

    for path, content_type in PAGES.items():
        reply = await proxy.ask(b"", path, method="GET")
        assert (path, reply.status, reply.content_type) == (path, 200, content_type)
    reply = await proxy.ask(b"", "/metrics", method="GET", headers={"accept": "application/openmetrics-text"})
    assert reply.content_type == "application/openmetrics-text"

    assert refusal(await proxy.ask(path="/nowhere")) == (404, "unknown_route")
    assert refusal(await proxy.ask(path="/v1/../models")) == (400, "bad_path")
    assert refusal(await proxy.ask(b"", "/", method="GET", headers={"host": "a.test"})) == (403, "host_not_allowed")


async def test_the_timings_endpoint_keeps_its_addresses_and_answers(rig, provider):
    async def answer(body, path=TURNS):
        reply = await rig.ask(body, path)
        assert "message" in json.loads(reply.data)
        return reply.status, json.loads(reply.data)["status"]

    least = {"call_id": "c1", "sent_at": 105, "speech_end": 101.5, "audio": [[103, 105]]}
    for base in ("", "/v1", "/main", "/main/v1"):
        assert await answer(least | {"call_id": f"at{base}"}, f"{base}/firstword/turns") == (202, "unknown_call")
    assert refusal(await rig.ask(least | {"audio": None}, TURNS)) == (400, "bad_timing")
    assert (await rig.ask(least | {"more": "x" * 70_000}, TURNS)).status == 413
    assert refusal(await rig.ask(b"", TURNS, method="GET")) == (405, "method_not_allowed")
    assert provider.requests == []

    provider.always()
    await rig.ask(headers={"x-firstword-call-id": "c1"})
    await rig.record()
    assert await answer(least | {"more": "is passed over"}) == (202, "accepted")
    assert await answer(least) == (202, "repeated")


async def test_keys_and_the_password_are_taken_where_they_were(start, provider):
    provider.always()
    proxy = await start(client_keys=["simulated"], page_password="simulated-password", admin_listen="127.0.0.1:0")
    for name in ("x-api-key", "api-key", "x-goog-api-key", "api-subscription-key"):
        assert (await proxy.ask(headers={name: "simulated"})).status == 200, name
    assert (await proxy.ask(path=f"{CHAT}?key=simulated")).status == 200

    post = read_lines(POSTS)[0]
    for headers, status in [({}, 401), ({"authorization": "Bearer simulated"}, 202)]:
        reply = await proxy.ask(post["body"].encode(), post["path"], headers=post["headers"] | headers)
        assert reply.status == status
        # By these bytes the released agent package tells the proxy's refusal from a stranger's, and goes on posting.
        assert status == 202 or b'"firstword: ' in reply.data

    password = {"authorization": f"Basic {b64encode(b'anyone:simulated-password').decode()}"}
    for path, headers, status in [("/", {}, 401), ("/", password, 200), ("/metrics", {}, 200), ("/readyz", {}, 200)]:
        async with proxy.http.get(proxy.admin_url + path, headers=headers) as response:
            assert response.status == status, path
