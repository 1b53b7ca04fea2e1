"""Figures as people read them, and the table that both the terminal and the page can draw."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from proxy.analysis.stats import ENOUGH_FOR_P95, Estimate, Spread
from proxy.model.enums import Outcome, Verdict
from proxy.model.timing import DIRECT

NONE = "-"
NO_ANSWER = "no answer"  # in place of a time that never ended
BRACKETS = "The true figure is very likely (95%) within the brackets."
VERDICT_WORDS = {
    Verdict.MET: "on time",
    Verdict.LATE: "late",
    Verdict.UNANSWERED: "unanswered",
    Verdict.FAILED: "failed",
    Verdict.UNKNOWN: "not judged",
}
FAILURE_WORDS = {
    Outcome.REJECTED: "refused by firstword",
    Outcome.HTTP_ERROR: "HTTP error",
    Outcome.STREAM_ERROR: "error in the reply",
    Outcome.EMPTY: "empty reply",
    Outcome.CONNECT_ERROR: "could not connect",
    Outcome.TIMEOUT: "timed out",
    Outcome.STALLED: "stopped midway",
    Outcome.TRUNCATED: "cut short",
    Outcome.ABANDONED: "given up by the agent",
}
_MOST_LISTED = 4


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
        return _endless_change(value) if sign else NO_ANSWER
    return f"{round(value):{sign},}"


def _endless_change(value: float) -> str:
    return f"slower: {NO_ANSWER}" if value > 0 else f"faster: had {NO_ANSWER}"


def model_name(target: str) -> str:
    """Without the stand-in for an upstream that a model has if its requests do not pass the proxy."""
    return target.removeprefix(f"{DIRECT}:")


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


def time_in_words(estimate: Estimate) -> str:
    """For a sentence."""
    if estimate.at_least is not None:
        return f"over {duration(estimate.at_least)}"
    return NO_ANSWER if math.isinf(estimate.value) else duration(estimate.value)


def percent(share: Estimate | None) -> str:
    if share is None:
        return NONE
    is_nearly_all_or_none = 0 < share.value < 0.001 or 0.999 < share.value < 1
    return whole_percent(share.value) if is_nearly_all_or_none else f"{share.value:.1%}"


def percent_range(share: Estimate | None) -> str:
    if share is None:
        return NONE
    low, high = math.floor(100 * (share.low or 0)), math.ceil(round(100 * (share.high or 0), 6))
    return f"{percent(share)} ({low} to {high}%)"


def ranged(estimate: Estimate | None, sign: str = "", of: str = "samples") -> str:
    """A figure, and in brackets how well it is known."""
    if estimate is None:
        return NONE
    if estimate.at_least is not None:
        return point(estimate)
    value = number(estimate.value, sign)
    return value if math.isinf(estimate.value) else f"{value} ({_interval(estimate, sign, of)})"


def _interval(estimate: Estimate, sign: str, of: str) -> str:
    low, high = estimate.low, estimate.high
    if low is None or high is None or (math.isinf(low) and math.isinf(high)):
        return f"from few {of}"
    if math.isinf(high):
        return f"{number(low, sign)} or more"
    if math.isinf(low):
        return f"{number(high, sign)} or less"
    return f"{number(low, sign)} to {number(high, sign)}"


def p50(spread: Spread | None) -> str:
    return point(spread.p50) if spread else NONE


def p95(spread: Spread | None) -> str:
    if spread is None:
        return NONE
    text = point(spread.p95)
    return f"{text}*" if spread.too_few_for_p95 and text != NO_ANSWER else text


def longest(spread: Spread) -> str:
    return point(Estimate(spread.max, None, None, spread.max_at_least))


def percentiles(spread: Spread | None, of: str = "requests") -> list[str]:
    """p50, p95, p99 and the maximum."""
    if spread is None:
        return [NONE] * 4
    return [ranged(spread.p50, of=of), ranged(spread.p95, of=of), point(spread.p99), longest(spread)]


def listed(counts: Mapping[Any, int], noun: str = "") -> str:
    """The commonest few, each with its count. The first says what is counted."""
    commonest = Counter(counts).most_common(_MOST_LISTED)
    parts = [
        f"{name} ({plural(count, noun)})" if noun and not place else f"{name} ({count:,})"
        for place, (name, count) in enumerate(commonest)
    ]
    if len(counts) > len(commonest):
        parts.append(f"and {len(counts) - len(commonest):,} more")
    return ", ".join(parts)


def counted(counts: Mapping[Any, int]) -> str:
    """Verdicts and failures are put in words."""
    return ", ".join(f"{count:,} {_word_for(name)}" for name, count in counts.items()) or NONE


def _word_for(name: object) -> object:
    if isinstance(name, Verdict):
        return VERDICT_WORDS[name]
    return FAILURE_WORDS.get(name, name) if isinstance(name, Outcome) else name


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], note: str = "", labels: int = 1) -> Table:
    """Its note explains each sign that its figures use."""
    figures = [cell for row in rows for cell in row[labels:]]
    notes = [note]
    if any(cell.startswith("over ") for cell in figures):
        notes.append('"Over" means that the wait was given up before it ended.')
    if any(cell.endswith("*") for cell in figures):
        notes.append(f"* A rough figure, from fewer than {ENOUGH_FOR_P95} samples.")
    return Table(title, header, rows, " ".join(notes).strip(), labels)
