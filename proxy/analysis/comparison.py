"""What changed between two sides. The terminal, the JSON, the page and the gate all use this one structure."""

from collections import Counter
from enum import StrEnum, auto

import numpy as np
from msgspec import Struct

from proxy.analysis import bootstrap
from proxy.analysis.bootstrap import Change
from proxy.analysis.headline import Yardstick, yardstick_for
from proxy.analysis.mix import MixChange, ModelChange, mix_changes, model_change
from proxy.analysis.side import AFTER, BEFORE, Column, Side, Times, counted, means
from proxy.analysis.table import NONE, REASONS, TurnTable
from proxy.analysis.turn_figures import too_many_partial
from proxy.model.enums import Basis, NotKnown, Stage, Verdict
from proxy.turns.filter import EVERYTHING, Filter

SAME_WITHIN, SAME_SHARE_WITHIN = 0.15, 0.1
ENOUGH_CALLS_FOR_P95 = 40  # a slow call is slow throughout, so the slowest 5% of fewer may be one call
# The verdict looks at three intervals, which share the 5%. A tenth is spare, since a bootstrap is not exact.
_ERROR_OF_P50, _ERROR_OF_P95, _ERROR_OF_ON_TIME = 0.03, 0.01, 0.005
_NEARLY, _SURELY_ALIKE = 0.75, 0.03  # of an interval's margin, and as a share of turns
_ERROR_OF_GATE = 0.1  # half of it is at each end, and the gate reads only one
_ERROR_OF_STAGES = 0.05  # all of them together
_LEAST_MOVE_MS = 10
_MOST_TOOLS = 8
_LONG_SILENCE_MS = 2000


class Answer(StrEnum):
    FASTER = auto()
    SLOWER = auto()
    SAME = auto()
    TOO_FEW = auto()


class SideFacts(Struct, frozen=True):
    name: str
    first_time: str
    last_time: str
    calls: int
    turns: int
    partial_calls: int
    not_judged: dict[NotKnown, int]
    skipped: dict[str, int] = {}


class Percentiles(Struct, frozen=True):
    """Failed and unanswered turns are the slowest of all. The two intervals hold together 95% of the time."""

    p50: Change
    p95: Change


class Shares(Struct, frozen=True):
    unanswered: Change | None = None
    failed: Change | None = None
    unknown: Change | None = None
    failed_requests: Change | None = None
    not_judged: Change | None = None
    long_silence: Change | None = None  # dead air of over 2 s, and over twice the median before
    cut_off: Change | None = None  # of the callers' turns that have timings


class Headline(Struct, frozen=True):
    """What the verdict follows."""

    on_time: Change
    dead_air_ms: Percentiles
    slower_by_at_most: float | None  # its median, as a share, with 95% confidence
    is_wait: bool  # only some turns have timings, so turn wait stands for dead air on both sides


class Comparison(Struct, frozen=True, kw_only=True):
    v: int = 1
    verdict: Answer
    judged_on: Basis = Basis.MODEL
    headline: Headline | None = None
    before: SideFacts
    after: SideFacts
    selection: dict[str, object]
    simulated: bool
    withheld: bool = False  # so many calls are partial that the figures would flatter
    wait_ms: Percentiles | None = None
    slower_by_at_most: float | None = None  # the median wait, as a share, with 95% confidence
    voice_to_voice_ms: Percentiles | None = None
    dead_air_ms: dict[Basis, Percentiles] = {}
    shares: Shares = Shares()
    stages_ms: dict[Basis, dict[Stage, Change]] = {}  # means over the met and late turns
    moved: dict[Basis, list[Stage]] = {}  # the largest move first
    later_stages_ms: dict[Stage, Change] = {}  # likewise, in the silences after each turn's first
    later_moved: list[Stage] = []
    tools_ms: dict[str, Change] = {}  # the mean run, of those that made the most silence
    model_change: ModelChange | None = None
    mix_changes: list[MixChange] = []


def compare(before: Side, after: Side, selection: Filter = EVERYTHING) -> Comparison:
    old, new, simulated = _facts(before), _facts(after), before.simulated or after.simulated
    if any(too_many_partial(side.partial_calls, side.calls) for side in (old, new)):
        return Comparison(
            verdict=Answer.TOO_FEW,
            before=old,
            after=new,
            selection=selection.described(),
            simulated=simulated,
            withheld=True,
        )
    waits = before.times("wait"), after.times("wait")
    wait = _percentiles(*waits)
    shares = Shares(
        unanswered=_share_of_turns(before, after, Verdict.UNANSWERED),
        failed=_share_of_turns(before, after, Verdict.FAILED),
        unknown=_share(before, after, lambda table: table.has(Verdict.UNKNOWN), counted),
        failed_requests=_share(
            before, after, lambda table: table["failed_requests"] * counted(table), _requests_of_counted_turns
        ),
        not_judged=_share(before, after, _not_judged, lambda table: counted(table) | _not_judged(table)),
        long_silence=_long_silences(before, after),
        cut_off=_share(before, after, lambda table: table["was_cut_off"] & _spoken(table), _spoken),
    )
    dead_air = {basis: _percentiles(before.times("dead_air", basis), after.times("dead_air", basis)) for basis in Basis}
    stages = {basis: found for basis in Basis if (found := _stages(before, after, basis))}
    yardstick = yardstick_for(before, after)
    headline, later = _headline(before, after, yardstick), _later_stages(before, after, yardstick)
    return Comparison(
        verdict=verdict_of(headline.dead_air_ms, headline.on_time) if headline else Answer.TOO_FEW,
        judged_on=yardstick.basis,
        headline=headline,
        before=old,
        after=new,
        selection=selection.described(),
        simulated=simulated,
        wait_ms=wait,
        slower_by_at_most=_slower_by_at_most(*waits) if wait else None,
        voice_to_voice_ms=_percentiles(before.times("voice_to_voice"), after.times("voice_to_voice")),
        dead_air_ms={basis: found for basis, found in dead_air.items() if found},
        shares=shares,
        stages_ms=stages,
        moved={basis: _moved(each, shares) for basis, each in stages.items()},
        later_stages_ms=later,
        later_moved=_moved(later, shares),
        tools_ms=_tools(before, after),
        model_change=model_change(before, after),
        mix_changes=mix_changes(before, after),
    )


def _requests_of_counted_turns(table: TurnTable) -> np.ndarray:
    return np.where(counted(table), table["requests"], 0)


def _spoken(table: TurnTable) -> np.ndarray:
    return table.in_figure("voice_to_voice")


def _not_judged(table: TurnTable) -> np.ndarray:
    return np.not_equal(table["not_known"], NONE)


def _facts(side: Side) -> SideFacts:
    table, calls = side.table, side.table.own_calls
    not_judged = {reason: int((table["not_known"] == code).sum()) for reason, code in REASONS.items()}
    return SideFacts(
        name=side.name,
        first_time=side.first_time,
        last_time=side.last_time,
        calls=len(calls),
        turns=int(counted(table).sum()),
        partial_calls=int(calls["is_partial"].sum()),
        not_judged={reason: turns for reason, turns in not_judged.items() if turns},
    )


def _headline(before: Side, after: Side, yardstick: Yardstick) -> Headline | None:
    times = yardstick.dead_air(before), yardstick.dead_air(after)
    dead_air, shares = _percentiles(*times), means(before, after, yardstick.on_time, yardstick.turns)
    if not (dead_air and shares):
        return None
    on_time = bootstrap.change_of_share(*shares, _ERROR_OF_ON_TIME)
    return Headline(on_time, dead_air, _slower_by_at_most(*times), yardstick.is_wait)


def verdict_of(times: Percentiles, on_time: Change | None = None) -> Answer:
    directions = (times.p50.direction, times.p95.direction, -on_time.direction if on_time else 0)
    if any(directions):  # if they disagree, some callers are worse off
        return Answer.SLOWER if 1 in directions else Answer.FASTER
    middle = times.p50.relative
    close = middle and all(end is not None and abs(end) <= SAME_WITHIN for end in (middle.low, middle.high))
    return Answer.SAME if close and (on_time is None or _is_alike(on_time)) else Answer.TOO_FEW


def _is_alike(share: Change) -> bool:
    """A change that is nearly beyond chance is not yet shown, but neither is it "the same"."""
    change = share.change
    if not change or change.low is None or change.high is None:
        return abs(share.after - share.before) <= SAME_SHARE_WITHIN
    margin = change.high - change.value if change.value < 0 else change.value - change.low
    return abs(change.value) <= min(SAME_SHARE_WITHIN, max(_NEARLY * margin, _SURELY_ALIKE))


def _change_at(before: Times, after: Times, q: float, error: float, enough: int = bootstrap.ENOUGH_CALLS) -> Change:
    return bootstrap.change(before.percentile(q, BEFORE), after.percentile(q, AFTER), error, enough)


def _percentiles(before: Times, after: Times) -> Percentiles | None:
    if not (len(before.values) and len(after.values)):
        return None
    return Percentiles(
        _change_at(before, after, 0.5, _ERROR_OF_P50),
        _change_at(before, after, 0.95, _ERROR_OF_P95, ENOUGH_CALLS_FOR_P95),
    )


def _slower_by_at_most(before: Times, after: Times) -> float | None:
    relative = _change_at(before, after, 0.5, _ERROR_OF_GATE).relative
    return relative.high if relative else None


def _share(before: Side, after: Side, part: Column, whole: Column) -> Change | None:
    sides = means(before, after, part, whole)
    return bootstrap.change_of_share(*sides) if sides else None


def _share_of_turns(before: Side, after: Side, verdict: Verdict) -> Change | None:
    return _share(before, after, lambda table: table.has(verdict), lambda table: table.is_timed)


def _long_silences(before: Side, after: Side) -> Change | None:
    """It shows a worse tail where the p95 cannot: with few calls, or when that falls on failures on both sides."""
    old, new = max(
        ((before.times("dead_air", basis), after.times("dead_air", basis)) for basis in Basis),
        key=lambda pair: min(len(times.values) for times in pair),
    )
    if not (len(old.values) and len(new.values)):
        return None
    limit = max(_LONG_SILENCE_MS, 2 * float(np.median(old.values)))
    was, now = old.share_over(limit, BEFORE), new.share_over(limit, AFTER)
    return bootstrap.change_of_share(was, now) if was and now else None


def _stages(before: Side, after: Side, basis: Basis) -> dict[Stage, Change]:
    return _stage_means(before, after, basis, lambda table: table.with_stages(basis))


def _later_stages(before: Side, after: Side, yardstick: Yardstick) -> dict[Stage, Change]:
    if yardstick.is_wait:
        return {}
    return _stage_means(before, after, None, lambda table: table.is_answered & yardstick.turns(table))


def _tools(before: Side, after: Side) -> dict[str, Change]:
    def mean_run(name: str) -> tuple[bootstrap.Drawn, bootstrap.Drawn] | None:
        return means(
            before, after, lambda table: table.of_tool(name, "ms"), lambda table: table.of_tool(name, "returned")
        )

    silence = Counter[str]()
    for table in (before.table, after.table):
        silence.update(dict(zip(table.names, np.bincount(table.tools["name"], table.tools["silent_ms"]), strict=False)))
    names = [name for name, _ in silence.most_common() if name in before.table.names and name in after.table.names]
    found = {name: sides for name in names[:_MOST_TOOLS] if (sides := mean_run(name))}
    return {name: bootstrap.change(*sides, _ERROR_OF_STAGES / len(found)) for name, sides in found.items()}


def _stage_means(before: Side, after: Side, basis: Basis | None, among: Column) -> dict[Stage, Change]:
    def mean_of(stage: Stage) -> tuple[bootstrap.Drawn, bootstrap.Drawn] | None:
        return means(before, after, lambda table: np.where(among(table), table.stage(stage, basis), 0), among)

    found = {stage: mean_of(stage) for stage in Stage}
    used = {stage: sides for stage, sides in found.items() if sides and any(side.value for side in sides)}
    return {stage: bootstrap.change(*sides, _ERROR_OF_STAGES / len(used)) for stage, sides in used.items()}


def _moved(stages: dict[Stage, Change], shares: Shares) -> list[Stage]:
    """A stage also looks shorter when its slowest turns go unanswered, and so leave the mean. That is no move."""
    explained = {-share.direction for share in (shares.unanswered, shares.failed, shares.unknown) if share}
    sizes = {stage: abs(each.after - each.before) for stage, each in stages.items()}
    moved = [stage for stage, each in stages.items() if each.direction not in (0, *explained)]
    return sorted((stage for stage in moved if sizes[stage] >= _LEAST_MOVE_MS), key=lambda stage: -sizes[stage])
