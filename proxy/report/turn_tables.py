"""How callers fared, in sentences and tables."""

import math
from collections.abc import Sequence

from proxy.analysis import zone
from proxy.analysis.cells import (
    BRACKETS,
    VERDICT_WORDS,
    Table,
    counted,
    duration,
    model_name,
    number,
    p50,
    p95,
    percent,
    percent_range,
    percentiles,
    plural,
    table,
    time_in_words,
)
from proxy.analysis.latency_budget import LatencyBudget
from proxy.analysis.periods import DAY, HOUR, MINUTE, Period
from proxy.analysis.stats import Estimate
from proxy.analysis.summary import Summary
from proxy.analysis.tool_figures import ToolFigures
from proxy.analysis.turn_figures import TurnFigures
from proxy.model.enums import Basis, NotKnown, Stage, Verdict, Why

WORST_CALLS = "Worst calls"
WHY_NOT_KNOWN = {
    NotKnown.NOT_STREAMED: "the reply was not streamed",
    NotKnown.REQUESTS_MISSING: "its first request is not among these records",
    NotKnown.UNWATCHED: "firstword could not read the reply",
    NotKnown.STRUCTURED: "the reply was JSON, and only the agent's timings show when it was spoken",
}
WOULD_SETTLE = {
    Why.NOTHING_FOLLOWED: "If nothing is meant to follow a tool, add it to ending_tools.",
    Why.TWO_READINGS: "The agent's timings would show whether the caller was waiting, if they include its tools.",
    Why.TWO_MODELS: "Send x-firstword-spoken: false on the requests that nobody hears.",
}
BUDGET_TITLES = {
    Basis.VOICE: "From the caller's last word to the agent's first",
    Basis.MODEL: "From the first request to the first phrase, without the agent's timings",
}


_MOST_TOOLS, _MOST_CALLS = 20, 5
_BLOCKS = 10  # in a full bar
# Each unit's seconds, its name, and how much of a timestamp shows it.
_UNITS = ((DAY, "day", 10), (HOUR, "hour", 16), (MINUTE, "minute", 16), (1, "second", 19))


def why_withheld(turns: TurnFigures) -> str:
    return (
        f"Turn figures cannot be known: {turns.partial_calls:,} of {turns.calls:,} calls are only partly here, and "
        "the rest would look better than it was. Their requests probably went to several replicas. Report on the "
        "records of all replicas together, and have agents send x-firstword-call-id."
    )


def how_callers_fared(turns: TurnFigures) -> str:
    if turns.withheld:
        return why_withheld(turns)
    if not (turns.met_share and turns.dead_air_ms):
        return "No turn could be judged."
    text = f"{turns.verdicts[Verdict.MET]:,} of {turns.count:,} turns were on time"
    if others := {verdict: count for verdict, count in turns.verdicts.items() if count and verdict is not Verdict.MET}:
        text += f"; {counted(others)}"
    typical, slow = time_in_words(turns.dead_air_ms.p50), time_in_words(turns.dead_air_ms.p95)
    return f"{text}. Dead air, a turn's longest silence: {typical} at p50, and {slow} at p95."


def turn_tables(summary: Summary) -> list[Table]:
    turns = summary.turns
    if turns.withheld:
        return []
    budgets = [_stages(basis, each, turns.cut_off_share) for basis, each in turns.latency_budgets.items()]
    return [
        _verdicts(summary),
        wait_table(summary),
        *budgets,
        _worst(summary),
        tool_table(summary.tools),
        period_table(summary.periods),
    ]


def what_is_on_time(summary: Summary) -> str:
    voice, model = duration(summary.voice_budget_ms), duration(summary.turn_budget_ms)
    bases = summary.turns.bases
    if not bases[Basis.VOICE]:
        return f"A turn is on time if the model's first phrase comes within {model}, with no long silence later."
    without = f" ({model} for the model alone, without timings)" if bases[Basis.MODEL] else ""
    return f"A turn is on time if the agent speaks within {voice}{without}, with no long silence later."


def _verdicts(summary: Summary) -> Table:
    groups = [(group.name, group.turns) for group in summary.groups if group.turns and group.turns.count]
    missed = [Verdict.LATE, Verdict.UNANSWERED, Verdict.FAILED]
    if summary.turns.verdicts[Verdict.UNKNOWN]:
        missed.append(Verdict.UNKNOWN)
    figures = {}
    if summary.turns.bases[Basis.VOICE]:
        figures["Voice p50"] = "voice_to_voice_ms"
    if summary.overall.requests:
        figures["Wait p50"] = "wait_ms"
    return table(
        "Turns",
        (
            summary.by.title(),
            "Turns",
            "On time",
            *(VERDICT_WORDS[verdict].capitalize() for verdict in missed),
            "Dead air p50, ms",
            "Dead air p95",
            *figures,
        ),
        [
            (
                model_name(name) if summary.by == "model" else name,
                number(turns.count),
                percent_range(turns.met_share),
                *(number(turns.verdicts[verdict]) for verdict in missed),
                p50(turns.dead_air_ms),
                p95(turns.dead_air_ms),
                *(p50(getattr(turns, field)) for field in figures.values()),
            )
            for name, turns in groups
        ],
        f"A turn is the caller's words and the agent's answer, with any tools and retries. {what_is_on_time(summary)} "
        "In an unanswered turn the caller stopped waiting, and in a failed turn the model gave an error. "
        f"Half of the turns are quicker than p50, and 95% are quicker than p95. {BRACKETS}",
    )


def wait_table(summary: Summary) -> Table:
    turns = summary.turns
    rows = {"Dead air": turns.dead_air_ms, "Voice to voice": turns.voice_to_voice_ms}
    rows |= {"Wait" if name == "all" else f"Wait, {name}": spread for name, spread in summary.turn_wait_ms.items()}
    notes = ["Dead air is a turn's longest silence."]
    if turns.voice_to_voice_ms:
        notes.append("Voice to voice runs from the caller's last word to the agent's first sound.")
    if summary.overall.requests:
        notes.append("The wait runs from a turn's first request to the model's first phrase.")
    if turns.bases[Basis.MODEL]:
        notes.append(
            "Without the agent's timings, dead air starts at that request, and later silences are estimated from the "
            "length of the text."
        )
    notes.append(f"Failed and unanswered turns count as the slowest. {BRACKETS}")
    return table(
        "Turn wait and dead air, ms" if summary.overall.requests else "Dead air, ms",
        ("", "Turns", "p50", "p95", "p99", "Max"),
        [(name, number(spread.count), *percentiles(spread, "turns")) for name, spread in rows.items() if spread],
        " ".join(notes),
    )


def cut_offs(share: Estimate | None) -> str:
    """The price of quick endpointing."""
    if share is None:
        return ""
    if not share.value:
        return "The agent never cut a caller off by answering when they had only paused."
    return f"The agent cut the caller off in {percent(share)} of turns: it answered when they had only paused."


def _stages(basis: Basis, budget: LatencyBudget, cut_off: Estimate | None) -> Table:
    rows = [
        (
            stage.label + (f" ({budget.services[stage]})" if stage in budget.services else ""),
            number(budget.typical_ms[stage]),
            number(budget.slow_ms[stage]),
            f"{share:.1%}",
        )
        for stage, share in budget.shares.items()
    ]
    notes = [f"Average times for typical turns, and for the slowest 10%, from {plural(budget.turns, 'answered turn')}."]
    if budget.services:
        notes.append("The name in brackets is the slowest service in that stage.")
    if basis is Basis.VOICE:
        notes.append("Endpointing is the wait to be sure that the caller has finished. Synthesis is text-to-speech.")
        notes.append(cut_offs(cut_off))
    if Stage.OTHER in budget.shares:
        notes.append('In "other", nothing that firstword knows of was running.')
    return table(
        f"{BUDGET_TITLES[basis]}, ms",
        ("Stage", "Typical turn", "Slow turns", "Share of all waiting"),
        [*rows, ("total", number(sum(budget.typical_ms.values())), number(sum(budget.slow_ms.values())), "100.0%")],
        " ".join(notes),
    )


def _worst(summary: Summary) -> Table:
    return table(
        WORST_CALLS,
        ("Call", f"Began, {zone.name()}", "Turns", "Worst turn", "Longest silence, ms"),
        [
            (
                call.call_id,
                zone.shown(call.time),
                counted(call.verdicts),
                f"turn {call.turn}, {VERDICT_WORDS[call.verdict]}",
                f"over {number(call.dead_air_ms)}" if call.went_on else number(call.dead_air_ms),
            )
            for call in summary.worst_calls[:_MOST_CALLS]
        ],
        "To see what happened in a call, run firstword show CALL_ID PATH.",
        labels=4,
    )


def tool_table(tools: Sequence[ToolFigures]) -> Table:
    note = (
        "How long each tool ran, and how much of that time callers heard as silence. A run has no result if its turn "
        "ended first, as when the caller spoke again or left."
    )
    if len(tools) > _MOST_TOOLS:
        note += f" These are {_MOST_TOOLS} of {len(tools):,} tools; --json has them all."
    return table(
        "Tools",
        ("Tool", "Runs", "p50, ms", "p95", "Total silence, s", "No result"),
        [
            (
                tool.name,
                number(tool.calls),
                p50(tool.duration_ms),
                p95(tool.duration_ms),
                f"{tool.silence_ms / 1000:,.1f}",
                number(tool.never_returned),
            )
            for tool in tools[:_MOST_TOOLS]
        ],
        note,
    )


def period_table(periods: Sequence[Period]) -> Table:
    if len(periods) < 2:
        return Table("Over time", (), [])
    seconds, unit, shown_to = next(each for each in _UNITS if periods[0].seconds >= each[0])
    first, last = zone.shown(periods[0].start), zone.shown(periods[-1].start)
    if not first.endswith("00:00:00"):  # days begin at midnight only in UTC
        shown_to = max(shown_to, 16)
    shown_from = 11 if first[:10] == last[:10] else 0  # the headline has the date
    units = periods[0].seconds // seconds
    return table(
        f"Over time, each {unit if units == 1 else plural(units, unit)}",
        (
            f"From, {zone.name()}",
            "Turns",
            "On time",
            "Dead air p50, ms",
            "Dead air p95",
            "Unanswered or failed",
            "Not on time",
        ),
        [
            (
                zone.shown(period.start)[shown_from:shown_to],
                number(period.turns),
                percent(period.met_share),
                p50(period.dead_air_ms),
                p95(period.dead_air_ms),
                number(period.unanswered + period.failed),
                "█" * math.floor(_BLOCKS * (1 - period.met_share.value) + 0.5) if period.met_share else "",
            )
            for period in periods
        ],
        "Each █ stands for 10% of the turns in its row.",
    )
