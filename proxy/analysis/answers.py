"""The four answers that the report and the page lead with, worked out from totals alone.

1. Are callers waiting too long?   By the share of turns on time, and the share of calls with a bad silence.
2. Better or worse than before?    By the same two shares.
3. Where is it worst?              The agent, model or language that is behind all the others of its kind.
4. What should be changed first?   The first cause that matters.

A difference counts only if it is beyond chance and large enough to matter. The turns of one call go together, since
they share a caller, a prompt and a moment, so chance is always judged by calls.
"""

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum, auto
from statistics import NormalDist
from typing import NamedTuple

from msgspec import Struct

from proxy.analysis.diagnosis.cause import CauseKind
from proxy.analysis.diagnosis.findings import Finding
from proxy.model.totals import Totals
from proxy.turns.filter import UNKNOWN

PLACES = ("model", "agent", "language")
GOOD, POOR = 0.95, 0.90  # shares of turns on time
ENOUGH_CALLS = 10  # in each period

_FEW_BAD_CALLS = 0.10
_FALSE_ALARMS = 0.05  # for each answer, shared between all the tests behind it
_LEAST_CHANGE, _LEAST_GAP = 0.01, 0.03  # in a share: between two periods, and between a place and the rest
_ALIKE, _WIDEST_GAP = 0.05, 0.10  # two shares are about the same if they are so close, and cannot be further apart
_FEWEST_GAINED = 2.5  # turns; one or two late ones may be only a cold start
_OTHER_MEASURE = 0.25  # a change in the share of turns that have timings


class Waiting(StrEnum):
    NO = auto()
    SOMETIMES = auto()
    YES = auto()
    NOT_KNOWN = auto()  # no turn was judged


class Direction(StrEnum):
    BETTER = auto()
    WORSE = auto()
    MIXED = auto()  # one of the two shares is better, and the other worse
    SAME = auto()
    TOO_FEW = auto()
    NOTHING_BEFORE = auto()
    NOT_COMPARABLE = auto()  # one period has the agent's timings, and the other has not


class WorstVerdict(StrEnum):
    STANDS_OUT = auto()
    NOWHERE = auto()
    TOO_FEW = auto()
    ONLY_ONE = auto()  # agent, model and language


class Advice(StrEnum):
    CHANGE = auto()
    NOTHING_NEEDED = auto()
    NO_CAUSE_FOUND = auto()
    NOT_KNOWN = auto()


class Period(Struct, frozen=True):
    since: int  # ms since 1970
    until: int  # not included
    totals: Totals
    first_turn: int | None = None  # when it began, if that is known


class Trend(Struct, frozen=True):
    direction: Direction
    now: Period | None = None
    before: Period | None = None
    is_of_halves: bool = False  # no period was asked for, so the later half of the calls is set against the earlier


class Place(Struct, frozen=True):
    label: str  # one of PLACES
    name: str
    totals: Totals
    others_on_time: float


class Worst(Struct, frozen=True):
    standing: WorstVerdict
    places: list[Place] = []  # the worst first, and at most one for each label


class FirstChange(Struct, frozen=True):
    advice: Advice
    finding: Finding | None = None
    optional: Finding | None = None  # where nothing is needed: what would still shorten the wait


class Answers(Struct, frozen=True):
    totals: Totals
    waiting: Waiting
    trend: Trend
    worst: Worst
    first_change: FirstChange


def answers_of(
    totals: Totals, trend: Trend, groups: Mapping[str, Mapping[str, Totals]], findings: Sequence[Finding]
) -> Answers:
    """`groups` has each of PLACES, and under it the totals of each name."""
    return Answers(totals, waiting_in(totals), trend, worst_of(groups), first_change(totals, findings))


def waiting_in(totals: Totals) -> Waiting:
    if not totals.turns:
        return Waiting.NOT_KNOWN
    if totals.on_time >= GOOD and totals.bad_calls <= _FEW_BAD_CALLS * totals.calls:
        return Waiting.NO
    return Waiting.SOMETIMES if totals.on_time >= POOR else Waiting.YES


def trend_of(now: Period, before: Period) -> Trend:
    return Trend(_direction(now.totals, before.totals), now, before)


def _direction(now: Totals, before: Totals) -> Direction:
    if not before.turns:
        return Direction.NOTHING_BEFORE
    if min(now.calls, before.calls) < ENOUGH_CALLS:
        return Direction.TOO_FEW
    if abs(now.with_timings / now.turns - before.with_timings / before.turns) > _OTHER_MEASURE:
        return Direction.NOT_COMPARABLE
    z = _z_for(tests=4)  # two shares, each up or down
    turns, calls = _gap(_by_turn(now), _by_turn(before)), _gap(_by_call(now), _by_call(before))
    changes = [gap.size for gap in (turns, calls) if abs(gap.size) > max(z * gap.error, _LEAST_CHANGE)]
    if not changes:
        is_alike = abs(turns.size) < _ALIKE and abs(turns.size) + z * turns.error <= _WIDEST_GAP
        return Direction.SAME if is_alike and abs(calls.size) <= _WIDEST_GAP else Direction.TOO_FEW
    if min(changes) > 0:
        return Direction.WORSE
    return Direction.BETTER if max(changes) < 0 else Direction.MIXED


def worst_of(groups: Mapping[str, Mapping[str, Totals]]) -> Worst:
    judged = {label: {name: each for name, each in groups.get(label, {}).items() if each.turns} for label in PLACES}
    compared = [each for label in PLACES if len(judged[label]) > 1 for each in _against_the_rest(label, judged[label])]
    if not compared:
        return Worst(WorstVerdict.ONLY_ONE if any(judged.values()) else WorstVerdict.TOO_FEW)
    z = _z_for(tests=len(compared))
    behind = [place for place, gap in compared if gap.size > max(z * gap.error, _LEAST_GAP)]
    worst: dict[str, Place] = {}
    for place in sorted(behind, key=lambda place: (_is_unnamed(place), place.totals.on_time)):
        worst.setdefault(place.label, place)
    if worst:
        return Worst(WorstVerdict.STANDS_OUT, list(worst.values()))
    has_enough = any(sum(each.calls >= ENOUGH_CALLS for each in named.values()) > 1 for named in judged.values())
    return Worst(WorstVerdict.NOWHERE if has_enough else WorstVerdict.TOO_FEW)


def _is_unnamed(place: Place) -> bool:
    """Such a place comes last. A label is often missing because the turn failed, and not the other way round."""
    return place.name.rpartition(":")[2] == UNKNOWN


def first_change(totals: Totals, findings: Sequence[Finding]) -> FirstChange:
    """The findings are ranked already."""
    causes = [finding for finding in findings if finding.kind is CauseKind.DELAY and not finding.minor]
    is_healthy = waiting_in(totals) is Waiting.NO or totals.on_time == 1
    if needed := [finding for finding in causes if not is_healthy or _helps_healthy_traffic(finding, totals)]:
        return FirstChange(Advice.CHANGE, needed[0])
    if is_healthy:
        return FirstChange(Advice.NOTHING_NEEDED, optional=next(iter(causes), None))
    return FirstChange(Advice.NO_CAUSE_FOUND if totals.turns else Advice.NOT_KNOWN)


def _helps_healthy_traffic(finding: Finding, totals: Totals) -> bool:
    if finding.code == "not_streamed":  # its turns are not judged, so they may all be late
        return True
    gain = finding.on_time_after - (finding.on_time_now or 0) if finding.on_time_after else 0
    return finding.lost_turns > 0 or gain >= max(_LEAST_CHANGE, _FEWEST_GAINED / totals.turns)


class _Misses(NamedTuple):
    """In each of some calls, k things out of n went badly. These are the sums over the calls."""

    calls: float
    n: float
    k: float
    nn: float
    nk: float
    kk: float

    def scatter(self, share: float) -> float:
        """The sum of squares of how far each call is from that share."""
        return max(0, self.kk - 2 * share * self.nk + share**2 * self.nn)


class _Gap(NamedTuple):
    size: float  # how much greater the first share of misses is
    error: float  # its standard error, if the two were really alike


def _by_turn(totals: Totals) -> _Misses:
    n, k = totals.turns, totals.not_on_time
    if totals.sums:
        return _Misses(totals.calls, n, k, totals.sums.nn, totals.sums.nk, totals.sums.kk)
    length = n / max(totals.calls, 1)
    return _Misses(max(totals.calls, 1), n, k, length * n, length * k, length * k)


def _by_call(totals: Totals) -> _Misses:
    calls, bad = totals.calls, totals.bad_calls
    return _Misses(calls, calls, bad, calls, bad, bad)


def _gap(one: _Misses, other: _Misses) -> _Gap:
    """The error is the larger of two. Each side's own scatter is too small where a few calls were lucky, and the
    scatter of both together is too small where one side has the longer calls."""
    share = (one.k + other.k) / (one.n + other.n)
    together = (one.scatter(share) + other.scatter(share)) / (one.calls + other.calls - 1)
    shared = sum(together * side.calls / side.n**2 for side in (one, other))
    own = sum(side.scatter(share) / side.n**2 for side in (one, other))
    return _Gap(one.k / one.n - other.k / other.n, math.sqrt(max(shared, own)))


def _against_the_rest(label: str, named: Mapping[str, Totals]) -> list[tuple[Place, _Gap]]:
    misses = {name: _by_turn(totals) for name, totals in named.items()}
    everything = [sum(column) for column in zip(*misses.values(), strict=True)]
    compared = []
    for name, own in misses.items():
        rest = _Misses(*(whole - part for whole, part in zip(everything, own, strict=True)))
        compared.append((Place(label, name, named[name], 1 - rest.k / rest.n), _gap(own, rest)))
    return compared


def _z_for(tests: int) -> float:
    return NormalDist().inv_cdf(1 - _FALSE_ALARMS / tests)
