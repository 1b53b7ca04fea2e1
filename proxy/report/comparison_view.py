"""A comparison as tables, and in the terminal."""

import math
from collections.abc import Callable

from rich.console import Console

from proxy.analysis.bootstrap import Change
from proxy.analysis.cells import NONE, Table, number, ranged, table
from proxy.analysis.comparison import Comparison, Headline, Percentiles
from proxy.analysis.stats import Estimate
from proxy.model.enums import Basis
from proxy.model.spend import NOT_KNOWN
from proxy.report.comparison_text import MIX_CHANGED, answer, sides, which_stage
from proxy.report.tables import SIMULATED, only
from proxy.report.terminal import draw_tables, draw_text
from proxy.report.turn_tables import BUDGET_TITLES

Row = tuple[str, ...]

FASTER, FEWER = ("faster", "slower"), ("fewer", "more")
_MIX_CHANGES_SHOWN = 4
_FROM = {Basis.VOICE: "with timings", Basis.MODEL: "without timings"}
_STAGE_TITLES = BUDGET_TITLES | {Basis.MODEL: "From the first request to the first phrase"}


def draw_comparison(console: Console, comparison: Comparison, *, full: bool) -> None:
    draw_text(console, answer(comparison), style="bold")
    if stage := which_stage(comparison):
        draw_text(console, stage)
    if comparison.mix_changes:
        console.print()
        draw_text(console, f"Warning: {MIX_CHANGED}", style="yellow")
        for each in comparison.mix_changes[: None if full else _MIX_CHANGES_SHOWN]:
            draw_text(console, each.text, indent="  ")
    if comparison.simulated:
        draw_text(console, SIMULATED, style="yellow")
    if full:
        draw_tables(console, comparison_tables(comparison))
    elif comparison.headline:
        draw_tables(console, [_headline_table(comparison, comparison.headline)])
    console.print()
    for line in filter(None, [*sides(comparison), only(comparison.selection)]):
        draw_text(console, line)
    if not full:
        draw_text(console, "--full adds each stage, and how sure each figure is.", style="dim")


def change_row(name: str, change: Change | None, shown: Callable[[float], str], words: tuple[str, str]) -> Row:
    """`words` are for a fall and for a rise."""
    if change is None:
        return name, NOT_KNOWN, NOT_KNOWN, NONE
    before, after = shown(change.before), shown(change.after)
    if change.direction:
        return name, before, after, words[change.direction > 0]
    if before == after:
        return name, before, after, "none"
    return name, before, after, "too few calls" if change.change and change.change.low is None else "may be chance"


def headline_rows(headline: Headline) -> list[Row]:
    name = "Turn wait" if headline.is_wait else "Dead air"
    return [
        change_row("Turns on time", headline.on_time, share_cell, FEWER),
        change_row(f"{name}, typical (p50)", headline.dead_air_ms.p50, with_ms, FASTER),
        change_row(f"{name}, worst 5% (p95)", headline.dead_air_ms.p95, with_ms, FASTER),
    ]


def what_dead_air_is(basis: Basis) -> str:
    start = "the caller's last word" if basis is Basis.VOICE else "the turn's first request"
    return f"Dead air is a turn's longest silence, counted from {start}."


def _headline_table(comparison: Comparison, headline: Headline) -> Table:
    shares = comparison.shares
    lost = {"Unanswered turns": shares.unanswered, "Failed turns": shares.failed}
    rows = headline_rows(headline) + [change_row(name, each, share_cell, FEWER) for name, each in lost.items()]
    turn_wait = "Turn wait runs from a turn's first request to its first phrase."
    note = turn_wait if headline.is_wait else what_dead_air_is(comparison.judged_on)
    return table("What callers went through", ("", "Before", "After", "Difference"), rows, note)


def comparison_tables(comparison: Comparison) -> list[Table]:
    stages = (_stages(comparison, basis) for basis in comparison.stages_ms)
    return [made for made in (_shares(comparison), _times(comparison), *stages) if made.rows]


def share_cell(share: float) -> str:
    return f"{share:.1%}"


def with_ms(ms: float) -> str:
    return number(ms) if math.isinf(ms) else f"{number(ms)} ms"


def ms_cell(ms: float) -> str:
    return number(ms)


def percent_change(estimate: Estimate | None, digits: int = 0) -> str:
    if estimate is None or math.isinf(estimate.value):
        return NONE
    value, low, high = (
        f"{100 * share:+z,.{digits}f}" if share is not None and math.isfinite(share) else ""
        for share in (estimate.value, estimate.low, estimate.high)
    )
    if low and high:
        return f"{value} ({low} to {high})"
    return f"{value} ({low} or more)" if low else f"{value} (from few calls)"


def _word(change: Change, fell: str, rose: str) -> str:
    return {-1: fell, 0: NONE, 1: rose}[change.direction]


def _times(comparison: Comparison) -> Table:
    several = len(comparison.dead_air_ms) > 1
    figures: dict[str, Percentiles | None] = {
        f"Dead air {_FROM[basis]}" if several else "Dead air": each for basis, each in comparison.dead_air_ms.items()
    }
    figures |= {"Voice to voice": comparison.voice_to_voice_ms, "Turn wait": comparison.wait_ms}
    note = "Failed and unanswered turns count as the slowest. The true change is very likely within the brackets."
    if not comparison.dead_air_ms:
        note += " Dead air is left out, since only one side has the agent's timings."
    return table(
        "Waits, ms",
        ("", "Before", "After", "Change", "Change, %", "Difference"),
        [
            (
                f"{name} {at}",
                ms_cell(each.before),
                ms_cell(each.after),
                ranged(each.change, "+"),
                percent_change(each.relative) if each.before else NONE,
                _word(each, "faster", "slower"),
            )
            for name, found in figures.items()
            if found
            for at, each in (("p50", found.p50), ("p95", found.p95))
        ],
        note,
    )


def _shares(comparison: Comparison) -> Table:
    shares, unknown = comparison.shares, comparison.shares.unknown
    named = {
        "Turns on time": comparison.headline.on_time if comparison.headline else None,
        "Unanswered turns": shares.unanswered,
        "Failed turns": shares.failed,
        "Turns that ended on a tool call": unknown if unknown and (unknown.before or unknown.after) else None,
        "Turns in which the caller was cut off": shares.cut_off,
        "Turns with a silence far longer than usual": shares.long_silence,
        "Turns that could not be judged": shares.not_judged
        if comparison.before.not_judged or comparison.after.not_judged
        else None,
        "Failed requests": shares.failed_requests,
    }
    return table(
        "Shares of turns",
        ("", "Before", "After", "Change, points", "Difference"),
        [
            (
                name,
                f"{each.before:.1%}",
                f"{each.after:.1%}",
                percent_change(each.change, 1),
                _word(each, "fewer", "more"),
            )
            for name, each in named.items()
            if each
        ],
        "Far longer means over 2 s, and over twice the typical dead air before. Failed requests include those that "
        "a retry made good.",
    )


def _stages(comparison: Comparison, basis: Basis) -> Table:
    return table(
        f"{_STAGE_TITLES[basis]}, ms",
        ("Stage", "Before", "After", "Change", "Moved"),
        [
            (
                stage.label,
                number(each.before),
                number(each.after),
                ranged(each.change, "+"),
                _word(each, "shorter", "longer") if stage in comparison.moved[basis] else NONE,
            )
            for stage, each in comparison.stages_ms[basis].items()
        ],
        "Average times for the turns that were answered, so the stages add up.",
    )
