"""A comparison in sentences: the answer, and what to bear in mind."""

import math
from collections.abc import Iterable
from typing import TypeVar

from proxy.analysis.bootstrap import ENOUGH_CALLS, Change
from proxy.analysis.cells import listed, number
from proxy.analysis.comparison import SAME_WITHIN, Answer, Comparison, Headline, SideFacts
from proxy.analysis.comparison_gate import rises
from proxy.model.enums import Basis, Stage
from proxy.model.text import printable
from proxy.report.tables import time_range
from proxy.report.turn_tables import WHY_NOT_KNOWN

Name = TypeVar("Name", bound=str)

_A_TOOL_MOVED = 50  # ms
MIX_CHANGED = "The traffic changed too, which may explain a change in the wait, or hide one."


def answer(comparison: Comparison) -> str:
    sentences = [_first_sentence(comparison)]
    if change := comparison.model_change:
        sentences.append(printable(f"The model changed from {change.before} to {change.after}."))
    if (cut_off := comparison.shares.cut_off) and cut_off.direction:
        sentences.append(f"Callers were cut off in {cut_off.after:.1%} of turns, against {cut_off.before:.1%} before.")
    if comparison.headline and comparison.headline.is_wait:
        sentences.append("Only the model's part is judged, since only some of the turns have the agent's timings.")
    return " ".join(sentences)


def _first_sentence(comparison: Comparison) -> str:
    headline, verdict = comparison.headline, comparison.verdict
    if comparison.withheld:
        return "It cannot be told: too many calls are only partly here. Give the records of all replicas."
    if headline is None:
        return "It cannot be told: one side has no turn that can be compared with the other's."
    risen = " and ".join(rises(comparison))
    joint = "also," if verdict is Answer.SLOWER else "but"
    also = f"; {joint} {risen}" if risen else ""
    if verdict is Answer.TOO_FEW:
        return f"{_why_too_few(headline)}{also}."
    if verdict is Answer.SAME:
        who = "Most callers" if risen else "Callers"
        return f"{who} wait about as long as before: {_figures(headline)}, which may be chance{also}."
    who, figures = _who_waits(headline, is_worse_too=bool(risen)), _figures(headline)
    if not (headline.dead_air_ms.p50.direction or headline.dead_air_ms.p95.direction):
        return f"{who}{_because(comparison)}: {figures}, which is no clear change{also}."
    return f"{who}: {figures}{_because(comparison)}{also}."


def _who_waits(headline: Headline, *, is_worse_too: bool) -> str:
    middle, tail, late = (
        headline.dead_air_ms.p50.direction,
        headline.dead_air_ms.p95.direction,
        -headline.on_time.direction,
    )
    if {1, -1} <= {middle, tail, late}:
        return "Some callers wait longer than before, and others less"
    how = "longer" if 1 in (middle, tail, late) else "less"
    who = "Most callers" if is_worse_too and how == "less" else "Callers"
    return f"{who if middle or late else 'In the slowest turns, callers'} wait {how} than before"


def _figures(headline: Headline) -> str:
    share, times, name = headline.on_time, headline.dead_air_ms, "turn wait" if headline.is_wait else "dead air"
    was, now = (f"{each:.0%}" for each in (share.before, share.after))
    on_time = f"turns on time stayed at {now}" if was == now else f"turns on time went from {was} to {now}"
    typical = f"the typical {name} {_went(times.p50)}"
    if times.p95.direction:
        return f"{on_time}, {typical}, and in the worst 5% of turns it {_went(times.p95)}"
    return f"{on_time}, and {typical}"


def _because(comparison: Comparison) -> str:
    """The stage that moved the most in the verdict's direction."""
    direction, basis = 1 if comparison.verdict is Answer.SLOWER else -1, comparison.judged_on
    moves = [(stage, comparison.stages_ms[basis][stage]) for stage in comparison.moved.get(basis, ())]
    moves += [(stage, comparison.later_stages_ms[stage]) for stage in comparison.later_moved]
    stage = _largest(moves, direction)
    if stage is Stage.TOOL and (tool := _largest(comparison.tools_ms.items(), direction)):
        return printable(f", mostly for the tool {tool}")
    return f", mostly in the {stage.label} stage" if stage else ""


def _largest(moves: Iterable[tuple[Name, Change]], direction: int) -> Name | None:
    sizes = [(abs(each.after - each.before), name) for name, each in moves if each.direction == direction]
    return max(sizes)[1] if sizes else None


def _why_too_few(headline: Headline) -> str:
    median = headline.dead_air_ms.p50.relative
    if median is None:
        return "It cannot be told: on both sides, most turns failed or went unanswered"
    why = (
        f"it takes {ENOUGH_CALLS} calls on each side"
        if median.low is None
        else f"these calls show neither a change nor that it is within {SAME_WITHIN:.0%}"
    )
    return f"There are too few calls to tell: {_figures(headline)}, but {why}"


def _went(change: Change) -> str:
    old, new = (number(ms) if math.isinf(ms) else f"{number(ms)} ms" for ms in (change.before, change.after))
    share = change.relative and change.before and math.isfinite(change.before + change.after)
    return f"went from {old} to {new}" + (f" ({change.relative.value:+z.0%})" if share and change.relative else "")


def which_stage(comparison: Comparison) -> str:
    """From the voice basis if a stage moved there, since it has more of them."""
    moved = [
        ("voice to voice" if basis is Basis.VOICE else "the turn wait", _moves(stages, comparison.stages_ms[basis]))
        for basis, stages in comparison.moved.items()
        if stages
    ][:1]
    if comparison.later_moved:
        moved.append(("the silence after the first words", _moves(comparison.later_moved, comparison.later_stages_ms)))
    sentences = [f"On average, these parts of {of} changed: {moves}." for of, moves in moved]
    for name, each in comparison.tools_ms.items():
        if sentences and each.direction and abs(each.after - each.before) >= _A_TOOL_MOVED:
            sentences.append(printable(f"The tool {name} {_went(each)}."))
    if not sentences and comparison.verdict in (Answer.FASTER, Answer.SLOWER):
        return "No single stage is shown to have moved."
    return " ".join(sentences)


def _moves(stages: list[Stage], changes: dict[Stage, Change]) -> str:
    return ", ".join(f"{each.label} ({number(changes[each].after - changes[each].before, '+')} ms)" for each in stages)


def sides(comparison: Comparison) -> list[str]:
    return [f"Before: {_side(comparison.before)}", f"After: {_side(comparison.after)}"]


def _side(side: SideFacts) -> str:
    when = time_range(side.first_time, side.last_time)
    text = f"{side.name}, with {side.turns:,} turns in {side.calls:,} calls, {when}."
    for why, count in side.not_judged.items():
        text += f" Not judged, because {WHY_NOT_KNOWN[why]}: {count:,} more."
    return text + (f" Skipped: {listed(side.skipped)}." if side.skipped else "")
