"""What one request costs. Replies pass through a real proxy. A hosted address is only used to look up prices."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from importlib.metadata import version

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from proxy.config.file import parse
from proxy.config.settings import Config, Price, Upstream
from proxy.model.record import Billing
from proxy.model.spend import Spend
from proxy.prices import priced
from proxy.problems import BadInput
from tests.support.outside import shared
from tests.support.provider import Provider
from tests.support.records import record
from tests.support.rig import CHAT, config_text, free_port, until
from tests.support.sockets import dial
from tests.support.streams import DONE, ROLE, STOP, chat, event, text, usage
from tests.support.wires import as_sse, message_events, pass_down, pass_up, realtime_events

LIBRARY = f"genai-prices {version('genai-prices')}"
OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com/v1"
GOOGLE, OPENROUTER = "https://generativelanguage.googleapis.com/v1beta", "https://openrouter.ai/api/v1"
RESPONSES, MESSAGES, GEMINI = "/v1/responses", "/v1/messages", "/v1/models/m:streamGenerateContent?alt=sse"
LATER = "2026-12-29T00:00:00.000Z"
PRICES = {"main:m": {"input": 2, "cached": 0.5, "output": 8}}


def millionths(usd):
    return None if usd is None else pytest.approx(usd * 1e6)


def as_if_from(base_url, seen):
    return priced(seen, Config({"main": Upstream(base_url)}))


def used(model, prompt=1000, completion=100, **fields):
    return record(model=model, prompt_tokens=prompt, completion_tokens=completion, **fields)


# Each sum is tokens times the provider's published price for a million.
@pytest.mark.parametrize(
    ("stream", "path", "base_url", "expected"),
    [
        ("openai-text", CHAT, OPENAI, 78 * 0.15 + 9 * 0.60),
        ("azure-text", CHAT, "https://mine.openai.azure.com/openai/v1", 15 * 0.05 + 78 * 0.40),
        ("responses-text", RESPONSES, OPENAI, 278 * 2.50 + 9 * 10),
        ("responses-reasoning-tool-call", RESPONSES, OPENAI, 53 * 0.625 + 469 * 5),  # on the flex tier
        ("anthropic-text", MESSAGES, ANTHROPIC, 20 * 3 + 5 * 15),
        ("anthropic-tool-use", MESSAGES, ANTHROPIC, 849 * 1 + 47 * 5),
        ("gemini-native-text", GEMINI, GOOGLE, 9 * 2 + (23 + 185) * 12),  # its thoughts are counted apart
    ],
)
async def test_recorded_replies_cost_what_was_published(rig, provider, stream, path, base_url, expected):
    provider.always(shared(f"streams/{stream}.sse"))
    await rig.ask(path=path)
    seen = await rig.record()
    assert (seen.cost_usd, seen.price_source) == (None, None)  # a server of one's own has no list price
    listed = as_if_from(base_url, seen)
    assert (millionths(listed.cost_usd), listed.price_source) == (expected, LIBRARY)


@pytest.mark.parametrize(
    ("stream", "path", "price", "expected"),
    [
        ("xai-reasoning-tool-call", CHAT, {"input": 0.3, "cached": 0.075, "output": 0.5}, 149.75),
        ("openrouter-comments-reasoning", CHAT, {"input": 3, "output": 15}, 669),
        ("openrouter-encrypted-reasoning", CHAT, {"input": 2, "output": 8}, 850),
        ("openrouter-responses-reasoning", RESPONSES, {"input": 0.05, "output": 0.2}, 11.3),
    ],
)
async def test_the_sum_agrees_with_the_providers_own_bill(start, provider, stream, path, price, expected):
    provider.always(shared(f"streams/{stream}.sse"))
    rig = await start(prices={"main:priced": price})
    for model in ("m", "priced"):
        await rig.ask(chat(model=model), path)
    costs = [(millionths(each.cost_usd), each.price_source) for each in await rig.records(2)]
    assert costs == [(expected, "provider"), (expected, "config")]


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, 0.021),
        ({"cost": 0.001, "is_byok": True}, None),  # only the gateway's fee
        ({"cost": {"total_cost": 0.005}}, 0.005),
        ({"cost": 0, "is_byok": False}, 0),
        ({"cost": 7}, None),  # in who knows what currency
        ({"cost": -1, "is_byok": False}, None),
        ({"cost": "free", "is_byok": False}, None),
    ],
)
async def test_a_stated_cost_is_taken_only_when_it_is_plainly_the_whole_bill(rig, provider, stated, expected):
    provider.always(text("Hi."), STOP, event({"usage": {"prompt_tokens": 9, "completion_tokens": 1} | stated}), DONE)
    await rig.ask()
    assert (await rig.record()).cost_usd == expected


async def test_anthropics_cache_reads_and_writes_have_their_own_rates(start, provider):
    events = message_events("Hi.")
    events[0]["message"]["model"] = "claude-haiku-4-5"
    events[0]["message"]["usage"]["cache_creation"] = {"ephemeral_5m_input_tokens": 3, "ephemeral_1h_input_tokens": 2}
    provider.always(*as_sse(events))
    rig = await start(prices={"main:m": {"input": 1, "cached": 0.1, "output": 5}})
    await rig.ask(path=MESSAGES)
    seen, expected = await rig.record(), 15 * 1 + 10 * 0.1 + 3 * 1.25 + 2 * 2 + 5 * 5
    assert (millionths(seen.cost_usd), millionths(as_if_from(ANTHROPIC, seen).cost_usd)) == (expected, expected)


async def test_audio_is_never_priced_as_text(start, sockets):
    rig = await start(upstreams={"main": {"base_url": sockets.url}}, prices={"main:gpt-realtime": PRICES["main:m"]})
    given = {"audio_tokens": 20, "cached_tokens": 10, "cached_tokens_details": {"audio_tokens": 6}}
    detailed = realtime_events("cancelled", reason="turn_detected")
    detailed[-1]["response"]["usage"] |= {"input_token_details": given, "output_token_details": {"audio_tokens": 4}}
    async with dial(rig, "/v1/realtime?model=gpt-realtime") as agent:
        far = await sockets.next()
        for events in (detailed, realtime_events(response_id="r2")):
            await pass_up(agent, far, {"type": "response.create"})
            await pass_down(far, agent, events)
        told, untold = await rig.records(2)
    assert (told.cost_usd, untold.cost_usd, as_if_from(OPENAI, untold).cost_usd) == (None, None, None)
    in_text, in_audio = 6 * 4 + 4 * 0.4 + 1 * 16, 14 * 32 + 6 * 0.4 + 4 * 64
    assert millionths(as_if_from(OPENAI, told).cost_usd) == in_text + in_audio


async def test_geminis_audio_prompt_needs_an_audio_price(start, provider):
    details = [{"modality": "TEXT", "tokenCount": 10}, {"modality": "AUDIO", "tokenCount": 90}]
    counts = {"promptTokenCount": 100, "candidatesTokenCount": 2, "promptTokensDetails": details}
    candidate = {"content": {"parts": [{"text": "Hi."}]}, "finishReason": "STOP"}
    provider.always(event({"candidates": [candidate], "usageMetadata": counts}))
    rig = await start(prices=PRICES | {"main:ears": {"input": 2, "output": 8, "audio_input": 5}})
    for path in (GEMINI, GEMINI.replace("/m:", "/ears:")):
        await rig.ask(path=path)
    assert [millionths(each.cost_usd) for each in await rig.records(2)] == [None, 10 * 2 + 90 * 5 + 2 * 8]


async def test_a_reply_that_was_cut_is_not_priced_by_its_running_counts(start, provider):
    rig = await start(prices=PRICES)
    asking = rig.send(path=MESSAGES)
    (await provider.next()).start(*as_sse(message_events("Well, ", "let me see")[:4]))
    response = await asking
    await response.content.readuntil(b"let me see")
    response.close()
    seen = await rig.record()
    assert (seen.outcome, seen.prompt_tokens, seen.cost_usd) == ("cancelled", 30, None)
    assert await rig.metric("unpriced_requests_total", reason="no_usage") == 1
    assert await rig.metric("cost_usd_total") is None


async def test_refusals_leave_the_total_whole(start, provider):
    upstreams = {"main": {"base_url": provider.url}, "dead": {"base_url": f"http://127.0.0.1:{free_port()}"}}
    rig = await start(upstreams=upstreams, prices=PRICES)
    provider.always()
    await rig.ask()
    provider.answer = lambda seen: seen.reply_json({}, 429)
    await rig.ask()
    await rig.ask(path=f"/dead{CHAT}")
    spend = Spend.of(await rig.records(3))
    assert (millionths(spend.cost_usd), spend.priced, spend.unpriced) == (20 * 2 + 5 * 8, 1, 0)
    assert await rig.metric("unpriced_requests_total") is None


@pytest.mark.parametrize("primary_refuses", [False, True])
async def test_a_backup_that_wins_is_priced_as_itself(start, provider, stack, primary_refuses):
    other = await stack.enter_async_context(Provider())
    other.always(text("Hi."), STOP, usage(1000, 10), DONE)
    provider.answer = lambda seen: seen.reply_json({}, 503) if primary_refuses else seen.start(ROLE)
    backup = {"upstream": "other", "model": "b", "max_share": "100%", "after": "20s" if primary_refuses else "10ms"}
    upstreams = {"main": {"base_url": provider.url, "backup": backup}, "other": {"base_url": other.url}}
    rig = await start(upstreams=upstreams, prices=PRICES | {"other:b": {"input": 0.1, "output": 1}})
    await rig.ask()
    seen, lost = await rig.record(), None if primary_refuses else 1000 * 2
    assert [millionths(usd) for usd in (seen.cost_usd, seen.attempts[0].estimated_cost_usd)] == [110, lost]
    assert millionths(await rig.metric("cost_usd_total", upstream="other", model="b", spent_on="reply")) == 110
    assert millionths(await rig.metric("cost_usd_total", upstream="main", model="m", spent_on="race")) == lost
    assert await rig.metric("unpriced_requests_total") is None


async def test_a_shadow_is_counted_apart_at_its_own_price(start, provider, stack):
    other = await stack.enter_async_context(Provider())
    provider.always()
    other.always()
    shadow = {"name": "try", "upstream": "other", "model": "b", "share": "100%"}
    upstreams = {"main": {"base_url": provider.url, "shadow": shadow}, "other": {"base_url": other.url}}
    rig = await start(upstreams=upstreams, prices=PRICES | {"other:b": {"input": 1, "output": 1}})
    await rig.ask(headers={"x-firstword-call-id": "c"})
    spent = await until(lambda: rig.metric("cost_usd_total", upstream="other", model="b", spent_on="shadow"))
    assert (millionths(spent), millionths(await rig.metric("cost_usd_total", spent_on="reply"))) == (25, 80)


async def test_a_reload_changes_the_price_and_zero_is_a_price(start, provider):
    provider.always()
    rig, model = await start(), "org/llama3:8b"
    for price in (None, {"input": 0, "output": 0}, {"input": "$1.50", "output": 2}):
        settings = {"upstreams": {"main": {"base_url": provider.url}}, "records": str(rig.records_file)}
        settings["prices"] = price and {f"main:{model}": price}
        rig.server.reload(lambda settings=settings: parse(config_text(settings).encode(), "c.yaml"))
        await rig.ask(chat(model=model))
        await rig.settled()
    assert [millionths(each.cost_usd) for each in await rig.records(3)] == [None, 0, 20 * 1.5 + 5 * 2]
    assert await rig.metric("unpriced_requests_total", reason="no_price") == 1


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("a:m: {input: -1, output: 1}", "c.yaml:3: prices.a:m.input: '-1' is not a price: write US dollars"),
        ("a:m: {input: .nan, output: 1}", "c.yaml:3: prices.a:m.input: '.nan' is not a price"),
        ("a:m: {input: '0,4', output: 1}", "c.yaml:3: prices.a:m.input: '0,4' is not a price"),
        ("a:m: {input: 0,4, output: 1}", "c.yaml:3: prices.a:m.4: unknown key"),
        ("a:m: {input: 1}", "c.yaml:3: prices.a:m.output: is missing"),
        ("a:m: {input: 1, output: 1, cache: 1}", "c.yaml:3: prices.a:m.cache: unknown key; did you mean cached?"),
        ("gpt-4.1: {input: 1, output: 1}", "c.yaml:3: prices.gpt-4.1: must be UPSTREAM:MODEL"),
    ],
)
def test_a_bad_price_is_refused_with_its_line(entry, message):
    with pytest.raises(BadInput) as refusal:
        parse(f"upstreams: {{a: {{base_url: 'http://127.0.0.1'}}}}\nprices:\n  {entry}\n".encode(), "c.yaml")
    assert str(refusal.value).startswith(message)


def test_a_price_for_no_upstream_gets_a_warning():
    config = Config({"main": Upstream("http://127.0.0.1")}, prices={"mian:m": Price(1, 1), "main:m": Price(1, 1)})
    assert config.warnings() == ["The price of mian:m will not be used: the upstreams are main."]


def test_the_config_wins_over_the_list():
    config = Config({"main": Upstream(OPENAI)}, prices={"main:gpt-4.1": Price(1, 1)})
    own = priced(used("gpt-4.1", served_model="gpt-4.1-2025-04-14"), config)
    assert (millionths(own.cost_usd), own.price_source) == (1100, "config")


@pytest.mark.parametrize(
    "base_url",
    [
        "http://127.0.0.1:8000/v1",
        "https://llm.example.com/v1",
        "https://api.openai.com.example.net/v1",
        "https://api.openai.company/v1",
        "https://gateway.example.com/api.openai.com/v1",
        "https://me--vllm.modal.run/v1",
    ],
)
def test_a_server_of_ones_own_never_gets_a_hosted_price(base_url):
    models = ("gpt-4.1", "claude-haiku-4-5", "zai-org/GLM-5.3")
    assert [as_if_from(base_url, used(model)).cost_usd for model in models] == [None] * 3


@pytest.mark.parametrize(
    ("base_url", "seen", "expected"),
    [
        (ANTHROPIC, used("claude-sonnet-4-5", 200_000), 200_000 * 3 + 100 * 15),
        (ANTHROPIC, used("claude-sonnet-4-5", 200_001), 200_001 * 6 + 100 * 22.5),
        (OPENAI, used("gpt-4.1", time=LATER, billing={"service_tier": "priority"}), 1000 * 3.5 + 100 * 14),
        (OPENAI, used("gpt-4.1", billing={"service_tier": "priority"}), None),  # before the list has that tier
        (OPENAI, used("gpt-4.1", billing={"service_tier": "scale"}), None),
        (OPENAI, used("gpt-4.1", cached_tokens=1001), None),
        (OPENAI, used("no-such-model"), None),
        (OPENAI, used("whisper-1"), None),  # it is listed, but not by the token
        ("https://mine.openai.azure.com/openai/v1", used("gpt-4.1", served_model="gpt-4.1-mini"), 400 + 160),
    ],
)
def test_the_list_follows_tiers_and_the_model_that_served(base_url, seen, expected):
    assert millionths(as_if_from(base_url, seen).cost_usd) == expected


@pytest.mark.parametrize(
    "base_url", [OPENAI, ANTHROPIC, GOOGLE, OPENROUTER, "https://api.groq.com/openai/v1", "https://api.moonshot.ai/v1"]
)
def test_the_sum_agrees_with_the_librarys_own_for_every_model(base_url):
    compared, when = 0, datetime(2026, 1, 1, tzinfo=UTC)
    for model in get_snapshot().find_provider(None, None, base_url).models[:150]:
        for prompt in (5000, 300_000):
            seen = used(model.id, prompt, cached_tokens=2000, billing=Billing(cache_write_tokens=700))
            if (ours := as_if_from(base_url, seen).cost_usd) is not None:
                counts = genai_prices.Usage(
                    input_tokens=prompt, cache_read_tokens=2000, cache_write_tokens=700, output_tokens=100
                )
                theirs = genai_prices.calc_price(
                    counts, model.id, provider_api_url=base_url, genai_request_timestamp=when
                )
                assert ours == pytest.approx(float(theirs.total_price)), model.id
                compared += 1
    assert compared > 15


@pytest.mark.parametrize(("installed", "expected"), [(True, 0.0028), (False, None)])
def test_the_list_is_optional_and_opens_no_socket(installed, expected):
    script = f"""
import json, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(event))
if not {installed}:
    sys.modules["genai_prices"] = None
from proxy.config.settings import Config, Upstream
from proxy.prices import Tokens, estimate
config = Config({{"a": Upstream("{OPENAI}")}})
print(json.dumps(estimate(Tokens(1000, 0, 100), config, "a", "gpt-4.1", "2026-01-01").usd))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == expected
