"""What a request cost. The first of these that knows decides:

1. the config's `prices`;
2. the provider, if its reply states a cost;
3. the list that comes with the genai-prices library, if it is installed and knows the upstream's address.

The library's updater is never started, so nothing here uses the network.
"""

import re
from datetime import datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from msgspec.structs import replace
from yarl import URL

from proxy.config.settings import Config, Price
from proxy.model.record import AttemptRecord, Billing, Measurement
from proxy.model.spend import FROM_CONFIG, FROM_PROVIDER

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider

Measured = TypeVar("Measured", bound=Measurement)

_PLAIN = Billing()
_CACHE_WRITE, _CACHE_WRITE_1H = 1.25, 2.0  # times the input price, as Anthropic charges
_NAMES_IN_THE_LIST = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "audio_input": "input_audio_mtok",
    "audio_cached": "cache_audio_read_mtok",
    "audio_output": "output_audio_mtok",
}
_CHARGES_NOT_COUNTED = ("requests_kcount", "output_reasoning_mtok", "output_citation_mtok", "audio_hours")
_SHARED_WITH_OWN_SERVERS = ("modal",)  # anyone's server may have an address there


class Tokens(NamedTuple):
    prompt: int
    cached: int = 0
    output: int = 0
    billing: Billing = _PLAIN


class Priced(NamedTuple):
    usd: float | None = None
    source: str | None = None


def priced(record: Measured, config: Config) -> Measured:
    """The same record, with its cost and an estimate for each attempt that lost a race."""
    if record.prompt_tokens is None:
        return record
    cost = _cost_of_reply(record, config)
    lost = record.lost_attempts
    attempts = tuple(_estimated(each, record, config) if each in lost else each for each in record.attempts)
    return replace(record, cost_usd=cost.usd, price_source=cost.source, attempts=attempts)


def estimate(tokens: Tokens, config: Config, upstream: str, model: str | None, time: str) -> Priced:
    """Of one request that has no reply to go by."""
    return _configured(tokens, config, upstream, model) or _listed(tokens, config, upstream, model, time)


def how_to_price() -> str:
    if find_spec("genai_prices"):
        return "Add prices to the config."
    return "Add prices to the config, or install the extra `prices` for hosted providers' own."


def _cost_of_reply(record: Measurement, config: Config) -> Priced:
    billing = record.billing or _PLAIN
    stated = None if billing.stated_usd is None else Priced(billing.stated_usd, FROM_PROVIDER)
    hides_its_audio = record.first_audio_ms is not None and not billing.audio_completion_tokens
    if not record.has_usage or hides_its_audio:
        return stated or Priced()
    tokens = Tokens(record.prompt_tokens or 0, record.cached_tokens or 0, record.output_tokens, billing)
    asked = record.winning_backup or record
    return (
        _configured(tokens, config, asked.upstream, asked.model)
        or _configured(tokens, config, asked.upstream, record.served_model)
        or stated
        # The name that was asked for may be an alias, or the name of a deployment.
        or _listed(tokens, config, asked.upstream, record.served_model or asked.model, record.time)
    )


def _estimated(attempt: AttemptRecord, record: Measurement, config: Config) -> AttemptRecord:
    """It was stopped before it gave its usage, but it had been sent the same prompt as the winner."""
    cost = estimate(Tokens(record.prompt_tokens or 0), config, attempt.upstream, attempt.model, record.time)
    return replace(attempt, estimated_cost_usd=cost.usd, price_source=cost.source)


def _configured(tokens: Tokens, config: Config, upstream: str, model: str | None) -> Priced | None:
    price = config.prices.get(f"{upstream}:{model}") if model else None
    return _charge(tokens, price, FROM_CONFIG) if price else None


def _charge(tokens: Tokens, price: Price, source: str) -> Priced:
    """Each count includes the narrower ones, so those are taken out of it first."""
    billing = tokens.billing
    fresh_audio = billing.audio_prompt_tokens - billing.audio_cached_tokens
    charges = [
        (tokens.prompt - tokens.cached - billing.cache_write_tokens - fresh_audio, price.input),
        (tokens.cached - billing.audio_cached_tokens, _or(price.cached, price.input)),
        (
            billing.cache_write_tokens - billing.cache_write_1h_tokens,
            _or(price.cache_write, price.input * _CACHE_WRITE),
        ),
        (billing.cache_write_1h_tokens, _or(price.cache_write_1h, price.input * _CACHE_WRITE_1H)),
        (tokens.output - billing.audio_completion_tokens, price.output),
        (fresh_audio, price.audio_input),
        (billing.audio_cached_tokens, _or(price.audio_cached, price.audio_input)),
        (billing.audio_completion_tokens, price.audio_output),
    ]
    total = 0.0
    for count, rate in charges:
        if count < 0 or (count and rate is None):  # the counts contradict each other, or audio has no price
            return Priced()
        total += count * (rate or 0)
    return Priced(round(total / 1e6, 12), source)


def _or(rate: float | None, otherwise: float | None) -> float | None:
    return otherwise if rate is None else rate


def _listed(tokens: Tokens, config: Config, upstream: str, model: str | None, time: str) -> Priced:
    """The library gives the rates. Its own arithmetic is not used, since it would slow the recorder."""
    known = config.upstreams.get(upstream)
    listed = _listed_model(known.shown_url, model) if known and model else None
    if listed is None:
        return Priced()
    when, tier = datetime.fromisoformat(time), tokens.billing.service_tier
    context = {"service_tier": tier, "speed": tier} if tier else None  # the list has two names for it
    if context and not _has_variant(listed, context, when):  # the library would give the standard rates
        return Priced()
    own = {name: rate for name, rate in vars(listed.get_prices(when, context)).items() if rate is not None}
    rates = {ours: _rate(own[theirs], tokens.prompt) for ours, theirs in _NAMES_IN_THE_LIST.items() if theirs in own}
    if not {"input", "output"} <= rates.keys() or any(map(own.get, _CHARGES_NOT_COUNTED)):
        return Priced()
    for write in ("cache_write", "cache_write_1h"):  # in the list, a rate that is missing is not charged apart
        rates.setdefault(write, rates.get("cache_write", rates["input"]))
    return _charge(tokens, Price(**rates), _library_name())


def _has_variant(model: "ModelInfo", context: dict[str, str], when: datetime) -> bool:
    matching = (each for each in model.price_variants or () if each.when.items() <= context.items())
    return any(each.constraint is None or each.constraint.active(when) for each in matching)


def _rate(listed: Any, prompt_tokens: int) -> float:
    """Some rates rise with the prompt's length, and then apply to every token."""
    passed = [tier.price for tier in getattr(listed, "tiers", ()) if prompt_tokens > tier.start]
    return float(passed[-1] if passed else getattr(listed, "base", listed))


@lru_cache(maxsize=1024)  # agents choose the models' names
def _listed_model(base_url: str, model: str) -> "ModelInfo | None":
    # The list takes 30 MB, and no provider in it speaks plain HTTP.
    library = _library() if base_url.startswith("https://") else None
    if library is None:
        return None
    provider = next((each for each in library.providers if _is_at(each, URL(base_url))), None)
    return provider.find_model(model.removeprefix("models/"), all_providers=library.providers) if provider else None


def _is_at(provider: "Provider", url: URL) -> bool:
    """The library's own test would take api.openai.com.example.net for OpenAI."""
    match = re.match(provider.api_pattern, str(url))
    if not match or provider.id in _SHARED_WITH_OWN_SERVERS:
        return False
    rest_of_host = f"https://{url.raw_host}"[match.end() :]
    return not rest_of_host or (match[0].endswith(".") and "." not in rest_of_host)  # some leave the ending open


@cache
def _library() -> "DataSnapshot | None":
    try:
        from genai_prices.data_snapshot import get_snapshot
    except ImportError:
        return None
    return get_snapshot()


@cache
def _library_name() -> str:
    from genai_prices import __version__

    return f"genai-prices {__version__}"
