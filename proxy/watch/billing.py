"""What a provider says, besides its plain token counts, that bears on a reply's price."""

import re
from typing import Any

from proxy.lenient import count, dig, text
from proxy.model.record import Billing

_PLAIN = Billing()
_STANDARD_TIERS = ("default", "auto", "standard", "on_demand", "unspecified")
_TIER = re.compile(r"[a-z_]{1,32}")
_TICKS_IN_A_DOLLAR = 10**10
_DEAREST = 10_000  # dollars for one reply; more is a mistake


def billing_of(tier: Any, stated_usd: float | None = None, **tokens: Any) -> Billing | None:
    """None if there is nothing to say, as for most replies."""
    is_special = tier not in _STANDARD_TIERS and _TIER.fullmatch(text(tier))
    counts = {name: count(value) or 0 for name, value in tokens.items() if value}
    billing = Billing(service_tier=tier if is_special else None, stated_usd=stated_usd, **counts)
    return None if billing == _PLAIN else billing


def openai_billing(usage: Any, given: Any, made: Any, tier: Any) -> Billing | None:
    """For OpenAI's three formats. `given` and `made` are the details of the prompt's and the reply's tokens."""
    return billing_of(
        tier,
        _stated_usd(usage),
        cache_write_tokens=dig(given, "cache_write_tokens") or dig(usage, "cache_creation_input_tokens"),
        audio_prompt_tokens=dig(given, "audio_tokens"),
        audio_cached_tokens=dig(given, "cached_tokens_details", "audio_tokens"),
        audio_completion_tokens=dig(made, "audio_tokens"),
    )


def _stated_usd(usage: Any) -> float | None:
    """Only in the shapes that are known to be dollars. Another gateway's `cost` may be in any currency."""
    if dig(usage, "is_byok") is False:  # OpenRouter
        return _amount(usage.get("cost"))
    if dig(usage, "is_byok") is True:  # with the user's own key, its `cost` is only its fee
        fee, models = _amount(usage.get("cost")), _amount(dig(usage, "cost_details", "upstream_inference_cost"))
        return None if fee is None or models is None else fee + models
    if (ticks := count(dig(usage, "cost_in_usd_ticks"))) is not None:  # xAI
        return ticks / _TICKS_IN_A_DOLLAR
    return _amount(dig(usage, "cost", "total_cost"))  # Perplexity


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < _DEAREST else None
