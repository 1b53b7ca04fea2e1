"""A summary as tables: those of its turns, and then those of its requests, which are made here."""

from collections.abc import Mapping

from proxy.analysis import zone
from proxy.analysis.cells import (
    BRACKETS,
    FAILURE_WORDS,
    NONE,
    Table,
    listed,
    number,
    p50,
    p95,
    percent,
    percent_range,
    percentiles,
    plural,
    ranged,
    table,
)
from proxy.analysis.fits import Fit, LanguageGap
from proxy.analysis.summary import Group, Summary
from proxy.model.text import printable
from proxy.report.turn_tables import turn_tables

SIMULATED = "Simulated traffic: these figures describe no real provider."


def tables_of(summary: Summary) -> list[Table]:
    return [each for each in turn_tables(summary) if each.rows] + request_tables(summary)


def request_tables(summary: Summary) -> list[Table]:
    made = (make(summary) for make in (_first_answer, _phases, _failures, _fits, _languages, _by_turn, _backups))
    return [each for each in made if each.rows]


def time_range(first: str, last: str) -> str:
    start, end = (zone.shown(time) if time else "" for time in (first, last))
    return f"{start} to {end.removeprefix(start[:11])} {zone.name()}"


def only(selection: Mapping[str, object]) -> str:
    chosen = ", ".join(f"{name} {_chosen(name, value)}" for name, value in selection.items())
    return printable(f"Selected: {chosen}.") if chosen else ""


def _chosen(name: str, value: object) -> str:
    if name in ("since", "until"):
        return f"{zone.shown(str(value)).removesuffix(':00')} {zone.name()}"
    return " or ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def extent(summary: Summary) -> str:
    """How much traffic it rests on."""
    requests, calls = summary.overall.requests, summary.turns.calls
    if calls and not requests:
        return f"The agent's timings of {plural(calls, 'call')}"
    return plural(requests, "request")


def headline(summary: Summary) -> str:
    when = time_range(summary.first_time, summary.last_time)
    text = f"{extent(summary)}, {when}. {only(summary.selection)}".rstrip()
    return f"{text} Skipped: {listed(summary.skipped)}." if summary.skipped else text


def _with_requests(summary: Summary) -> list[Group]:
    return [group for group in summary.groups if group.requests]


def _first_answer(summary: Summary) -> Table:
    budget = f" The budget for it is {number(summary.budget_ms)} ms." if summary.budget_ms else ""
    return table(
        "First answer, ms",
        (summary.by.title(), "Requests", "p50", "p95", "p99", "Max", "Within budget"),
        [
            (
                group.name,
                number(group.requests),
                *percentiles(group.first_answer_ms),
                percent_range(group.within_budget),
            )
            for group in _with_requests(summary)
        ],
        f"The time from the agent's request to the model's first text, audio or tool call.{budget} Requests that "
        f"failed, or that the agent gave up after the budget, count as the slowest. {BRACKETS}",
    )


def _phases(summary: Summary) -> Table:
    marks = ["chunk", "content", "phrase"]
    if summary.overall.first_audio_ms:
        marks.append("audio")
    return table(
        "The rest of a reply, ms",
        (summary.by.title(), *(f"First {mark}" for mark in marks), "Total p50", "Total p95", "Tokens a second"),
        [
            (
                group.name,
                *(p50(getattr(group, f"first_{mark}_ms")) for mark in marks),
                p50(group.duration_ms),
                p95(group.duration_ms),
                number(group.tokens_per_second.value if group.tokens_per_second else None),
            )
            for group in _with_requests(summary)
        ],
        "Typical times (p50) from the agent's request. The first chunk is any data, the first content is any text, "
        "and the first phrase is enough text to speak. Totals and speeds leave out failed and cancelled replies.",
    )


def _failures(summary: Summary) -> Table:
    return table(
        "Failures",
        (summary.by.title(), "What went wrong", "Failed", "Long pauses", "Cancelled"),
        [
            (
                group.name,
                ", ".join(f"{FAILURE_WORDS[kind]} ({count:,})" for kind, count in group.failures.items()) or NONE,
                percent(group.failure_share),
                number(group.stalls),
                number(group.cancelled),
            )
            for group in _with_requests(summary)
        ],
        "Long pauses are replies that began and then fell silent for a time. A cancelled request is not a failure: "
        "the agent dropped it, usually because the caller spoke again.",
        labels=2,
    )


def formula(fit: Fit) -> str:
    if fit.ms_per_thousand is None:
        return "the prompts are too alike in size to say"
    slope = fit.ms_per_thousand.value
    return f"{number(fit.baseline_ms)} ms {'-' if slope < 0 else '+'} {number(abs(slope))} ms per 1,000 {fit.unit}"


def _fits(summary: Summary) -> Table:
    return table(
        "How the size of the prompt slows the first answer",
        ("Model", "Prompt", "First answer", "ms per 1,000", "Typical size", "Requests"),
        [
            (
                fit.model,
                "cached" if fit.cached else "not cached",
                formula(fit),
                ranged(fit.ms_per_thousand, of="requests"),
                number(fit.median_size),
                number(fit.requests),
            )
            for fit in summary.fits
            if fit.ms_per_thousand
        ],
        "Delays from other causes, such as a busy hour, are left out. A prompt counts as cached if the provider had "
        f"at least half of it in its cache. {BRACKETS}",
        labels=3,
    )


def _judgement(gap: LanguageGap) -> str:
    if gap.at_equal_size_ms is None:
        return "too few requests to say" if gap.sizes_overlap else "no prompts of the same size"
    if gap.at_equal_size_ms.is_within_noise:
        return "no clear difference"
    return "slower" if gap.at_equal_size_ms.value > 0 else "faster"


def _languages(summary: Summary) -> Table:
    return table(
        "Languages at equal prompt size, ms",
        ("Model", "Compared", "At equal size", "Difference", "At any size", "Typical sizes"),
        [
            (
                gap.model,
                f"{gap.language} against {gap.against}",
                _judgement(gap),
                ranged(gap.at_equal_size_ms, "+", of="requests"),
                number(gap.raw_ms, "+"),
                " and ".join(map(number, gap.median_sizes)) + f" {gap.unit}",
            )
            for gap in summary.languages
        ],
        "How much later the first answer comes in one language than in another. Some languages need more tokens, so "
        f"each request is compared with one whose prompt is as long (within 5%) and cached alike. {BRACKETS}",
        labels=3,
    )


def _by_turn(summary: Summary) -> Table:
    greeting = " Turn 0 is a greeting, before the caller has spoken." if "0" in summary.first_answer_by_turn else ""
    return table(
        "First answer by turn, ms",
        ("Turn", "Requests", "p50", "p95"),
        [(turn, number(found.count), p50(found), p95(found)) for turn, found in summary.first_answer_by_turn.items()],
        f"This shows whether the model slows down as a call goes on.{greeting}",
    )


def _backups(summary: Summary) -> Table:
    reasons = {"slow": "The first model was slow", "failover": "The first model failed"}
    rows = []
    for key, reason in reasons.items():
        won, lost = summary.backups.get(f"{key}_won", 0), summary.backups.get(f"{key}_lost", 0)
        if won or lost:
            rows.append((reason, number(won + lost), number(won)))
    return table("Backup", ("Why the backup was asked", "Requests", "Its answer was used"), rows)
