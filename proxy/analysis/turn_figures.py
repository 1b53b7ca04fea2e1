"""How callers fared: the figures of a table of turns, and the worst calls."""

import heapq
from collections import Counter
from datetime import UTC, datetime

import numpy as np
from msgspec import Struct

from proxy.analysis import stats
from proxy.analysis.latency_budget import LatencyBudget, latency_budget, stage_times
from proxy.analysis.stats import Estimate, Spread
from proxy.analysis.table import NONE, REASONS, TurnTable
from proxy.model.enums import Basis, NotKnown, Stage, Verdict
from proxy.model.record import timestamp
from proxy.turns.grouping import Call
from proxy.turns.turn import Turn

_WORST = 10
_TOO_MANY_PARTIAL = 0.25  # of calls


class TurnFigures(Struct, frozen=True):
    count: int
    verdicts: dict[Verdict, int]
    met_share: Estimate | None  # this and the next are of the turns that are not `unknown`
    unanswered_share: Estimate | None
    wait_ms: Spread | None  # in these two, failed and unanswered turns are the slowest of all
    dead_air_ms: Spread | None
    voice_to_voice_ms: Spread | None  # likewise, of the turns that have the agent's timings
    cut_off_share: Estimate | None  # of those: the agent took its turn, and the caller went straight on
    stages_ms: dict[Stage, Spread]  # of the wait, in the met and late turns that had that stage
    bases: dict[Basis, int]
    latency_budgets: dict[Basis, LatencyBudget]  # of the met and late turns
    unknown_by_tool: dict[str, int]
    not_known: dict[NotKnown, int]
    without_requests: int  # answered turns that only the agent's timings tell of
    side_requests: int
    calls: int
    partial_calls: int
    withheld: bool  # so many calls are partial that the percentiles and shares would flatter


class WorstCall(Struct, frozen=True):
    call_id: str
    time: str
    agent: str
    verdicts: dict[Verdict, int]
    dead_air_ms: float  # the longest that was seen
    went_on: bool  # that turn failed or was unanswered, so the caller's silence was longer still
    turn: int  # the worst one
    verdict: Verdict


def turn_figures(table: TurnTable) -> TurnFigures:
    verdicts, calls = table.verdicts(), table.own_calls
    count, partial_calls = sum(verdicts.values()), int(calls["is_partial"].sum())
    withheld = too_many_partial(partial_calls, len(calls))
    shown = table.where(np.zeros(len(table), bool)) if withheld else table
    timed = int(shown.is_timed.sum())
    spoken = shown.in_figure("voice_to_voice")
    times = {basis: found for basis in Basis if (found := stage_times(shown, basis))}
    stages = {stage: np.concatenate([own.get(stage, []) for own in times.values()]) for stage in Stage if times}
    unknown_tools = Counter(table.names[code] for code in table["unknown_tool"][table["unknown_tool"] != NONE])
    not_known = {reason: int((table["not_known"] == code).sum()) for reason, code in REASONS.items()}
    return TurnFigures(
        count=count,
        verdicts=verdicts,
        met_share=stats.proportion(verdicts[Verdict.MET], timed),
        unanswered_share=stats.proportion(verdicts[Verdict.UNANSWERED], timed),
        wait_ms=shown.spread("wait"),
        dead_air_ms=shown.spread("dead_air"),
        voice_to_voice_ms=shown.spread("voice_to_voice"),
        cut_off_share=stats.proportion(int(shown["was_cut_off"][spoken].sum()), int(spoken.sum())),
        stages_ms={stage: spread for stage, ms in stages.items() if (spread := stats.spread(_rounded(ms[ms > 0])))},
        bases={basis: int((table.on(basis) & (table["verdict"] != NONE)).sum()) for basis in Basis},
        latency_budgets={basis: latency_budget(shown, own, basis) for basis, own in times.items()},
        unknown_by_tool={name: turns for name, turns in unknown_tools.most_common() if name},
        not_known={reason: turns for reason, turns in not_known.items() if turns},
        without_requests=int((table.is_answered & (table["requests"] == 0)).sum()),
        side_requests=int(table["side_requests"].sum()),
        calls=len(calls),
        partial_calls=partial_calls,
        withheld=withheld,
    )


def _rounded(times: np.ndarray) -> np.ndarray:
    return times.astype(float).round(2)


def time_of(ms: float) -> str:
    return timestamp(datetime.fromtimestamp(ms / 1000, UTC))


def too_many_partial(partial_calls: int, calls: int) -> bool:
    return partial_calls >= 2 and partial_calls > _TOO_MANY_PARTIAL * calls


def severity(turn: Turn) -> tuple[bool, float]:
    return turn.is_slowest, turn.dead_air_ms


def _bad_turns(call: Call) -> list[Turn]:
    return [turn for turn in call.turns if turn.verdict is Verdict.LATE or turn.is_slowest]


class WorstCalls:
    """As on the page: those with a failed or unanswered turn first, and then by the longest silence."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, float, str, Call]] = []

    def add(self, call: Call) -> None:
        if bad := _bad_turns(call):
            entry = (any(turn.is_slowest for turn in bad), max(turn.dead_air_ms for turn in bad), call.id, call)
            (heapq.heappush if len(self._heap) < _WORST else heapq.heappushpop)(self._heap, entry)

    @property
    def calls(self) -> list[Call]:
        return [call for *_, call in sorted(self._heap, reverse=True)]

    def figures(self) -> list[WorstCall]:
        return [_worst_call(call) for call in self.calls]


def verdicts_of(call: Call) -> dict[Verdict, int]:
    counts = Counter(turn.verdict for turn in call.turns)
    return {verdict: counts[verdict] for verdict in Verdict if counts[verdict]}


def _worst_call(call: Call) -> WorstCall:
    bad = _bad_turns(call)
    worst, first = max(bad, key=severity), call.turns[0]
    longest = max((turn.dead_air_ms, turn.is_slowest) for turn in bad)
    began, verdict = time_of(first.start), worst.verdict or Verdict.LATE
    return WorstCall(call.id, began, first.labels.agent, verdicts_of(call), *longest, worst.number, verdict)
