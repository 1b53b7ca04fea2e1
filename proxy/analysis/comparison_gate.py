"""The gate of `compare`. The change must show that it is harmless: too little evidence is a miss."""

import math
from collections.abc import Iterator

from proxy.analysis.cells import number
from proxy.analysis.comparison import Answer, Comparison, Percentiles, verdict_of
from proxy.model.enums import Basis

_TOO_FEW = "too few calls could be judged to tell"


def misses(comparison: Comparison, max_slower: float) -> list[str]:
    headline, wait = comparison.headline, comparison.wait_ms
    found = [_TOO_FEW] if comparison.verdict is Answer.TOO_FEW else []
    if wait or comparison.judged_on is Basis.MODEL:  # a model that does not pass the proxy has no turn wait
        found += _too_slow("turn wait", wait, comparison.slower_by_at_most, max_slower)
    if headline and headline.dead_air_ms != wait:
        found += _too_slow("dead air", headline.dead_air_ms, headline.slower_by_at_most, max_slower)
    if headline and (share := headline.on_time).direction < 0 and share.after < share.before * (1 - max_slower):
        found.append(f"turns on time fell from {share.before:.1%} to {share.after:.1%}")
    return list(dict.fromkeys([*found, *rises(comparison)]))


def _too_slow(figure: str, times: Percentiles | None, bound: float | None, max_slower: float) -> Iterator[str]:
    limit = f"{max_slower * 100:g}%"
    for name, each in (("p50", times.p50), ("p95", times.p95)) if times else ():
        if each.direction > 0 and each.relative and each.relative.value > max_slower:
            yield (
                f"{figure} {name} now falls on a turn that failed or went unanswered"
                if math.isinf(each.after)
                else f"{figure} {name} went from {number(each.before)} to {number(each.after)} ms, "
                f"which is {each.relative.value:.1%} slower; the limit is {limit}"
            )
            return
    if times is None or verdict_of(times) is Answer.TOO_FEW or bound is None or math.isinf(bound):
        yield _TOO_FEW
    elif bound > max_slower:
        yield f"{figure} p50 may be up to {bound:.1%} slower, and the limit is {limit}; more calls would tell"


def rises(comparison: Comparison) -> Iterator[str]:
    """Those beyond noise, in the turns that left a caller with no reply or a long silence, or that may have."""
    shares = comparison.shares
    named = {"unanswered turns": shares.unanswered, "failed turns": shares.failed}
    named |= {"turns that ended on a tool call": shares.unknown}
    named |= {"turns with a silence far longer than usual": shares.long_silence}
    for name, share in (named | {"turns that could not be judged": shares.not_judged}).items():
        if share and share.direction > 0:
            yield f"{name} rose from {share.before:.1%} to {share.after:.1%}"
