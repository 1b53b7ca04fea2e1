"""The headline over time, with releases marked. Like the other charts, it is laid out in percent."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from proxy.history.results import ReleaseChange, TimeStep
from proxy.turns.filter import Filter
from proxy.web import times
from proxy.web.address import PageAddress
from proxy.web.charts import Axis, axis_for

_STEPS, _FEWEST_STEPS = 30, 10
_TICKS = 5
_MAX_MARKS = 12  # the latest
_BADGE_WIDTH = 5  # percent
_NAME_LENGTH = 20


class ReleaseMark(NamedTuple):
    time: int
    release: str
    short_name: str
    is_rollback: bool
    agents: list[str]
    link: str  # to its comparison


class Point(NamedTuple):
    x: float
    y: float
    got_no_answer: bool  # the percentile falls on such a turn


class TimeChart(NamedTuple):
    steps: Sequence[TimeStep]
    axis: Axis  # of dead air
    marks: list[ReleaseMark]
    earlier_marks: int  # for which there is no room

    @property
    def badges(self) -> list[float]:
        """Where each mark's number stands: over its line, unless the one before is in the way."""
        places = accumulate((self.x(mark.time) for mark in self.marks), lambda last, x: max(x, last + _BADGE_WIDTH))
        return [round(min(x, 100 - _BADGE_WIDTH * (len(self.marks) - number)), 2) for number, x in enumerate(places, 1)]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        since, until = self.steps[0].since, self.steps[-1].until
        edges = times.round_edges(since, until, _TICKS)
        return [(self.x(tick), _tick_label(tick, edges[1] - edges[0])) for tick in edges if since <= tick <= until]

    def x(self, time: float) -> float:
        since, until = self.steps[0].since, self.steps[-1].until
        return round(100 * (time - since) / (until - since), 2)

    def points(self, figure: str) -> list[Point | None]:
        """None breaks the line."""
        return [self._point(step, getattr(step, figure)) for step in self.steps]

    def _point(self, step: TimeStep, ms: float | None) -> Point | None:
        if ms is None:
            return None
        y = round(100 - self.axis.percent(min(ms, self.axis.top)), 2)
        return Point(self.x((step.since + step.until) / 2), y, math.isinf(ms))


def step_edges(where: Filter, span: tuple[int, int] | None) -> list[int]:
    """Round times that cover the part of the range in which history has calls."""
    if span is None:
        return []
    since = max(span[0] - 10_000, where.since or 0)  # a turn begins a little before its first record does
    until = span[1] if where.until is None else min(span[1], where.until)
    if since >= until:
        return []
    steps = min(max((until - since) // 30_000, _FEWEST_STEPS), _STEPS)  # a few seconds hold too few turns
    edges = times.round_edges(since, until, steps)
    edges[0] = max(edges[0], where.since or 0)
    edges[-1] = edges[-1] if where.until is None else min(edges[-1], where.until)
    return edges


def halves_of(steps: Sequence[TimeStep]) -> list[tuple[int, int]]:
    """Two periods with about as many turns in each, or none if all the turns are in one step."""
    steps = _from_first_turn_to_last(steps)
    if len(steps) < 2:
        return []
    so_far = list(accumulate(step.turns for step in steps))
    last_before = min(range(len(steps) - 1), key=lambda number: abs(2 * so_far[number] - so_far[-1]))
    middle = steps[last_before].until
    return [(steps[0].since, middle), (middle, steps[-1].until)]


def time_chart(address: PageAddress, steps: Sequence[TimeStep], changes: Sequence[ReleaseChange]) -> TimeChart | None:
    if not (steps := _from_first_turn_to_last(steps)):
        return None
    percentiles = [ms for step in steps for ms in (step.dead_air_p50_ms, step.dead_air_p95_ms)]
    longest = max((ms for ms in percentiles if ms is not None and math.isfinite(ms)), default=1000)
    marks = [mark for mark in release_marks(address, changes) if steps[0].since <= mark.time < steps[-1].until]
    return TimeChart(steps, axis_for(longest, most_steps=3), marks[-_MAX_MARKS:], max(0, len(marks) - _MAX_MARKS))


def _from_first_turn_to_last(steps: Sequence[TimeStep]) -> Sequence[TimeStep]:
    busy = [number for number, step in enumerate(steps) if step.turns]
    return steps[busy[0] : busy[-1] + 1] if busy else []


def release_marks(address: PageAddress, changes: Sequence[ReleaseChange]) -> list[ReleaseMark]:
    """Agents that made the same change within a quarter of an hour share a mark."""
    together: list[list[ReleaseChange]] = []
    latest: defaultdict[tuple[str, str], list[ReleaseChange]] = defaultdict(list)
    for change in changes:
        group = latest[change.before, change.release]
        if (
            not group
            or change.time - group[0].time > times.HOUR / 4
            or any(each.agent == change.agent for each in group)
        ):
            group = latest[change.before, change.release] = []
            together.append(group)
        group.append(change)
    names = {name for change in changes for name in (change.before, change.release)}
    return [
        ReleaseMark(
            group[0].time,
            group[0].release,
            told_apart(group[0].release, names),
            group[0].is_rollback,
            [change.agent for change in group],
            _comparison_of(address, group, changes),
        )
        for group in together
    ]


def _comparison_of(address: PageAddress, group: Sequence[ReleaseChange], changes: Sequence[ReleaseChange]) -> str:
    """From the change before it to the change after, so that a rollback is not mixed with that release's first run."""
    agents = [change.agent for change in group]
    others = [change.time for change in changes if change.agent in agents and change not in group]
    since = max((time for time in others if time < group[0].time), default=None)
    until = min((time for time in others if time > group[-1].time), default=None)
    narrowed = {name: time for name, time in (("from", since), ("to", until)) if time is not None}
    return address.compare(
        by="release", before=group[0].before, after=group[0].release, agent=agents, release=None, **narrowed
    )


def told_apart(name: str, names: Iterable[str]) -> str:
    """A long name is cut down to the part in which it differs from the one most like it."""
    if len(name) <= _NAME_LENGTH:
        return name
    shared = max((_alike_for(name, other) for other in names if other != name), default=0)
    start = max(0, min(shared - _NAME_LENGTH // 2, len(name) - _NAME_LENGTH))
    end = start + _NAME_LENGTH
    return f"{'…' if start else ''}{name[start:end]}{'…' if end < len(name) else ''}"


def _alike_for(one: str, other: str) -> int:
    """How many characters, from their starts."""
    differences = (place for place, (own, others) in enumerate(zip(one, other, strict=False)) if own != others)
    return next(differences, min(len(one), len(other)))


def _tick_label(ms: int, apart: int) -> str:
    time = times.as_datetime(ms)
    if apart >= times.DAY - times.HOUR or f"{time:%H%M%S}" == "000000":
        return f"{time.day} {time:%b}"
    return f"{time:%H:%M:%S}" if apart < 60_000 else f"{time:%H:%M}"
