"""Figures as people read them, and the table that both the terminal and the page can draw."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from proxy.analysis.stats import ENOUGH_FOR_P95, Estimate, Spread

NONE = "-"
FEW_NOTE = f"* Too few for a p95: it takes {ENOUGH_FOR_P95}."


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    labels: int = 1  # how many of the first columns are words, and not figures


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return NONE
    if math.isinf(value):
        return "failed" if not sign else f"{'+' if value > 0 else '-'}∞"
    return f"{round(value):{sign},}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(ms: float) -> str:
    """For a sentence. A table has its unit in its heading."""
    return f"{ms:.0f} ms" if round(ms) < 1000 else f"{ms / 1000:,.1f} s".replace(".0 s", " s")


def whole_percent(share: float) -> str:
    """Never 100% unless it is all, nor 0% unless it is none."""
    if 0.99 < share < 1:
        return f"{min(share, 0.999):.1%}"
    if 0 < share < 0.01:
        return f"{share:.1%}" if share >= 0.001 else "under 0.1%"
    return f"{share:.0%}"


def point(estimate: Estimate) -> str:
    return number(estimate.value) if estimate.at_least is None else f"over {number(estimate.at_least)}"


def percent(share: Estimate | None) -> str:
    return f"{share.value:.1%}" if share else NONE


def percent_range(share: Estimate | None) -> str:
    return f"{percent(share)} ({(share.low or 0) * 100:.0f}–{(share.high or 0) * 100:.0f})" if share else NONE


def ranged(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return NONE
    if estimate.at_least is not None:
        return point(estimate)
    low, high = (
        "?" if end is None or (math.isinf(end) and not sign) else number(end, sign)
        for end in (estimate.low, estimate.high)
    )
    return f"{number(estimate.value, sign)} ({low}{' to ' if sign or low.startswith('-') else '–'}{high})"


def p50(spread: Spread | None) -> str:
    return point(spread.p50) if spread else NONE


def p95(spread: Spread | None, *, with_range: bool = False) -> str:
    if spread is None:
        return NONE
    return (ranged(spread.p95) if with_range else point(spread.p95)) + "*" * spread.too_few_for_p95


def longest(spread: Spread) -> str:
    return point(Estimate(spread.max, None, None, spread.max_at_least))


def percentiles(spread: Spread | None) -> list[str]:
    """p50, p95, p99 and the maximum."""
    if spread is None:
        return [NONE] * 4
    return [ranged(spread.p50), p95(spread, with_range=True), point(spread.p99), longest(spread)]


def listed(counts: Mapping[Any, int]) -> str:
    """The commonest few, each with its count."""
    return ", ".join(f"{name} ({count:,})" for name, count in Counter(counts).most_common(4))


def counted(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or NONE


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], note: str = "", labels: int = 1) -> Table:
    starred = any(cell.endswith("*") for row in rows for cell in row[labels:])
    return Table(title, header, rows, f"{note} {FEW_NOTE}".strip() if starred else note, labels)
