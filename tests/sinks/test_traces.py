import asyncio
import os
import re
import time

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from structlog.testing import capture_logs

from proxy.config.settings import Otlp
from proxy.model.trace_ids import request_id_of, trace_id_of
from proxy.sinks import background, traces
from proxy.sinks.traces import Traces
from tests.support.calls import Script
from tests.support.collector import Collector, said
from tests.support.outside import ROOT
from tests.support.rig import Process, free_port, until
from tests.support.streams import assistant, chat, user
from tests.turns.test_voice import ZERO, spoke, timing, turns_of

TRACE, PARENT = "ab" * 16, "cd" * 8
NAMED = {"x-firstword-call-id": "c1"}


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def collector(stack):
    return await stack.enter_async_context(Collector())


async def send(turns, **settings):
    """Returns how many were dropped."""
    sink = Traces(Otlp(**settings))
    for turn in turns:
        sink.put(turn)
    await asyncio.to_thread(sink.close)
    return sink.queue.dropped


def ms(ns):
    return (ns - int(ZERO) * 10**9) / 10**6


def times(spans):
    return [(span.name, ms(span.start_time_unix_nano), ms(span.end_time_unix_nano)) for span in spans]


def marks(span):
    return {event.name: ms(event.time_unix_nano) for event in span.events}


def failures(spans):
    return [(span.name, said(span)["error.type"]) for span in spans if span.status.code == Status.STATUS_CODE_ERROR]


async def test_a_turn_with_a_retry_a_tool_and_a_side_request(collector):
    usage = {"completion_tokens": 5, "reasoning_tokens": 7, "reasoning_counted_apart": True, "finish_reason": "stop"}
    call = Script().caller("A slot?", after=0).beside(spoken=False).error().tool(2000).reply(**usage)
    (turn,) = call.turns()
    assert await send([turn], endpoint=collector.url) == 0
    root, *others = spans = collector.spans()
    assert times(spans) == [
        ("turn", 0, 2900),
        ("stage retries", 0, 100),
        ("stage model", 100, 400),
        ("stage tool", 400, 2400),
        ("stage model", 2400, 2750),
        ("stage first_sentence", 2750, 2800),
        ("chat m", 0, 100),
        ("chat m", 100, 400),
        ("chat m", 2400, 2900),
        ("execute_tool find_slots", 400, 2400),
        ("chat tiny", 0, 243),
    ]
    assert {span.trace_id.hex() for span in spans} == {trace_id_of(turn.id)}
    assert (root.parent_span_id, {span.parent_span_id for span in others}) == (b"", {root.span_id})
    assert len({span.span_id for span in spans}) == len(spans)
    figures = {"verdict": "late", "basis": "model", "wait_ms": 2800, "dead_air_ms": 2800}
    assert {name: said(root)[f"firstword.{name}"] for name in figures} == figures
    assert (said(root)["gen_ai.conversation.id"], failures(spans)) == ("c", [("chat m", "http_error")])
    *_, reply, side = collector.spans("chat")
    assert marks(reply) == {"first_chunk": 2450, "first_content": 2750, "first_answer": 2750, "first_phrase": 2800}
    assert (reply.kind, said(reply)["gen_ai.response.finish_reasons"]) == (Span.SPAN_KIND_CLIENT, ["stop"])
    assert (said(reply)["gen_ai.usage.input_tokens"], said(reply)["gen_ai.usage.output_tokens"]) == (9, 12)
    assert (said(reply)["firstword.side_request"], said(side)["firstword.side_request"]) == (False, True)


async def test_with_timings_a_turn_runs_from_the_callers_last_word(collector):
    await send(turns_of(spoke().reply(), timing(0, [(1440, 3000)])), endpoint=collector.url)
    root = collector.spans()[0]
    assert times(collector.spans())[:2] == [("turn", 0, 1440), ("stage endpointing", 0, 500)]
    assert times(collector.spans("chat")) == [("chat m", 720, 1220)]
    assert marks(root) == {"speech_end": 0, "first_phrase": 1120, "first_audio": 1440}
    assert (said(root)["firstword.basis"], said(root)["firstword.voice_to_voice_ms"]) == ("voice", 1440)


async def test_turns_that_end_badly(collector):
    calls = [spoke().error(), spoke().hang(1800).caller("Hello?", after=0).reply(), spoke().tool(None)]
    await send([call.turns()[0] for call in calls], endpoint=collector.url)
    assert failures(collector.spans("turn")) == [("turn", "failed"), ("turn", "unanswered")]
    assert [said(span)["firstword.returned"] for span in collector.spans("execute_tool")] == [False]


async def test_a_turn_with_no_verdict_goes_out_once(collector):
    await send(spoke().reply(stream=False).turns() * 2, endpoint=collector.url)
    assert [said(span)["firstword.not_known"] for span in collector.spans("turn")] == ["not_streamed"]


def test_every_genai_name_is_in_the_conventions():
    used = set(re.findall(r'"(gen_ai\.[\w.]+)"', (ROOT / "proxy/sinks/trace_spans.py").read_text()))
    assert used and used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


def test_a_trace_id_gives_its_request_back():
    request_id = "fw_0123456789abcdef0123"
    assert re.fullmatch("[0-9a-f]{32}", trace_id_of(request_id))
    assert request_id_of(trace_id_of(request_id).upper()) == request_id
    assert request_id_of(TRACE) is request_id_of(trace_id_of(request_id)[:-1]) is None


async def test_whole_calls_are_sampled_and_the_agents_choice_comes_first(collector):
    calls = [Script(f"c{number}").caller("Hi").reply().caller("Bye").reply() for number in range(60)]
    await send([turn for call in calls for turn in call.turns()], endpoint=collector.url, sample=0.5)
    ids = [said(span)["gen_ai.conversation.id"] for span in collector.spans("turn")]
    assert 20 < len(set(ids)) == len(ids) / 2 < 40
    for sampled in (True, False):
        collector.requests.clear()
        call = spoke().reply(trace_id=TRACE, parent_span_id=PARENT, trace_sampled=sampled)
        await send(call.turns(), endpoint=collector.url, sample=float(not sampled))
        assert bool(collector.requests) == sampled


async def test_a_request_from_another_of_the_agents_spans_links_to_it(collector):
    traced = {"trace_id": TRACE, "trace_sampled": True}
    call = spoke().tool(50, parent_span_id=PARENT, **traced).reply(parent_span_id="ef" * 8, **traced)
    await send(call.turns(), endpoint=collector.url)
    assert [[link.span_id.hex() for link in span.links] for span in collector.spans("chat")] == [[], ["ef" * 8]]


async def test_only_a_valid_traceparent_is_recorded(rig, provider):
    provider.always()
    valid = {f"00-{TRACE}-{PARENT}-03": True, f"00-{TRACE}-{PARENT}-02": False, f"01-{TRACE}-{PARENT}-01-more": True}
    invalid = [f"ff-{TRACE}-{PARENT}-01", f"00-{TRACE}-{'0' * 16}-01", f"00-{'0' * 32}-{PARENT}-01"]
    invalid += [f"00-{TRACE}-{PARENT}-{end}" for end in ("", "zz", "011", "01-more")]
    for header in (*valid, *invalid):
        await rig.ask(headers={"traceparent": header})
    seen = [(each.trace_id, each.parent_span_id, each.trace_sampled) for each in await rig.records(10)]
    assert seen == [(TRACE, PARENT, sampled) for sampled in valid.values()] + [(None, None, None)] * len(invalid)


@pytest.mark.parametrize("path", ["/otlp", "/otlp/v1/traces"])
async def test_the_endpoint_may_have_a_prefix_and_a_query(collector, path):
    await send(spoke().reply().turns(), endpoint=f"{collector.url}{path}?a=1", headers={"x-team": "voice"})
    assert [(each.target, each.headers["x-team"]) for each in collector.requests] == [("/otlp/v1/traces?a=1", "voice")]
    assert said(collector.batches()[0].resource)["service.name"] == "firstword"


async def test_a_race_in_the_agents_trace_goes_out_at_shutdown_by_the_variables_alone(tmp_path, provider, collector):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20collector-key,secret-with-no-name",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_SERVICE_NAME": "front-desk",
        "OTEL_RESOURCE_ATTRIBUTES": "region=south",
    }
    upstreams = {"main": {"base_url": provider.url, "backup": {"model": "spare"}}}
    async with Process.serving(tmp_path, {"upstreams": upstreams, "otlp": {}}, env=variables) as proxy:
        headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "authorization": "Bearer sk-secret"}
        asked = asyncio.create_task(proxy.ask(chat(user("my secret PIN")), headers=headers | NAMED))
        (await provider.next()).reply_json({"error": {"message": "no secret for you"}}, 503)
        (await provider.next()).reply()
        await asked
        proxy.process.terminate()
        assert await proxy.exit_code() == 0
    (root,), (request,), (primary, backup) = (collector.spans(name) for name in ("turn", "chat", "attempt"))
    assert (root.trace_id.hex(), root.parent_span_id.hex()) == (TRACE, PARENT)
    assert primary.parent_span_id == backup.parent_span_id == request.span_id
    assert failures(collector.spans()) == [("attempt primary", "http_error")]
    assert primary.end_time_unix_nano <= backup.start_time_unix_nano < backup.end_time_unix_nano
    assert (said(backup)["firstword.model"], said(backup)["firstword.used"]) == ("spare", True)
    generations = [
        span for span in collector.spans() if {"gen_ai.request.model", "gen_ai.response.model"} & {*said(span)}
    ]
    assert generations == [request]  # as Langfuse tells them
    assert {"service.name": "front-desk", "region": "south"}.items() <= said(collector.batches()[0].resource).items()
    assert collector.requests[0].headers["authorization"] == "Bearer collector-key"
    assert not re.search("secret|collector-key|Welcome", str(collector.batches()) + proxy.stderr)


async def test_the_loser_of_a_race_ends_when_it_is_beaten(start, provider):
    rig = await start(upstreams={"main": {"base_url": provider.url, "backup": {"model": "spare", "after": "20ms"}}})
    asked = asyncio.create_task(rig.ask())
    await provider.next()
    (await provider.next()).reply()
    await asked
    primary, backup = (await rig.record()).attempts
    assert (primary.outcome, primary.end_ms > backup.start_ms) == ("beaten", True)


async def test_a_refusal_is_said_once_and_so_is_the_recovery(collector):
    accept, sink = collector.answer, Traces(Otlp(collector.url, {"authorization": "secret"}))

    async def put():
        sink.put(spoke().reply().turns()[0])
        sink.queue.wake()
        await until(lambda: not sink.queue.unwritten)

    with capture_logs() as logs:
        collector.answer = lambda seen: seen.raw(b"HTTP/1.1 401 secret is wrong\r\ncontent-length: 0\r\n\r\n")
        await put()
        await put()
        collector.answer = accept
        await put()
    await asyncio.to_thread(sink.close)
    assert [each["event"] for each in logs] == ["traces are being dropped", "traces are being written again"]
    assert (sink.queue.dropped, "status 401" in logs[0]["why"], "secret" in str(logs)) == (2, True, False)


@pytest.mark.parametrize("fault", ["dead", "header", "variable"])
async def test_what_cannot_be_sent_is_counted_and_said_once(collector, monkeypatch, caplog, fault):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.2")
    if fault == "variable":
        monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", "secret")
    endpoint = f"http://127.0.0.1:{free_port()}" if fault == "dead" else collector.url
    headers = {"authorization": " secret" if fault == "header" else "secret"}
    with capture_logs() as logs:
        assert await send(spoke().reply().turns() * 120, endpoint=endpoint, headers=headers) == 120
    assert (len(logs), "secret" in str(logs), caplog.text) == (1, False, "")


@pytest.mark.parametrize(
    ("status", "cause"), [(301, "status 301"), (302, "status 302"), (307, "status 307"), (200, "a web page")]
)
async def test_an_answer_that_only_looks_like_success_is_counted_and_said(collector, status, cause):
    headers = [("location", f"{collector.url}/login?secret"), ("content-type", "text/html; charset=utf-8")]
    collector.always(b"<html>Sign in</html>", status=status, headers=headers)
    with capture_logs() as logs:
        assert await send(spoke().reply().turns() * 3, endpoint=collector.url) == 3
    (said_once,) = logs
    assert cause in said_once["why"] and "secret" not in said_once["why"]
    assert {seen.target for seen in collector.requests} == {"/v1/traces"}


async def test_a_hung_collector_holds_up_nothing(start, provider, collector, monkeypatch):
    monkeypatch.setattr(traces, "MAX_QUEUED", 10_000)  # one turn
    monkeypatch.setattr(background, "_CLOSE_WITHIN", 0.2)
    monkeypatch.setattr(background, "_IDLE_WORK_EVERY", 0.01)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "60")
    collector.answer = None
    provider.always()
    rig, history = await start(otlp={"endpoint": collector.url}), []
    for number in range(5):
        await rig.ask(chat(*history, words := user(f"Question {number}")), headers=NAMED)
        history += [words, assistant("Hello. Welcome.")]
    held = await collector.next()
    assert len(await rig.records(5)) == 5
    assert await rig.metric("records_dropped_total", sink="traces") == 3
    began = time.monotonic()
    with capture_logs() as logs:
        await rig.server.recorder.close()
    assert time.monotonic() - began < 4
    assert [each["event"] for each in logs] == ["traces are being dropped"]
    held.reply()
