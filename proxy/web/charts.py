"""The page's two charts, as positions in percent, so that they fit any width with their text unscaled."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from proxy.analysis.fits import Fit, Sample, points_of, sample_of, unit_of
from proxy.analysis.table import TurnTable
from proxy.analysis.tally import Tally
from proxy.history.results import Bar, Figures
from proxy.model.enums import Verdict
from proxy.turns.turn import SLOWEST

_BARS = 50  # at most
_BAR_WIDTHS = (20, 100, 200)  # ms
_LONGEST_AXIS = 10_000  # ms
_MAX_DOTS = 200  # per model
_MAX_MODELS = 5


class Axis(NamedTuple):
    top: float
    ticks: list[float]

    def percent(self, value: float) -> float:
        return round(100 * value / self.top, 2)


def axis_for(largest: float, most_steps: int = 5) -> Axis:
    """From zero, in round steps."""
    largest = min(max(largest, 10), 1e12)
    unit = 10 ** math.floor(math.log10(largest / most_steps))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * most_steps >= largest)
    steps = math.ceil(largest / step)
    return Axis(step * steps, [step * n for n in range(steps + 1)])


def _latency_axis(ordered: Sequence[float], budget: float | None) -> Axis:
    return axis_for(max(ordered[int(0.96 * len(ordered))] if ordered else 0, 1.25 * (budget or 0)))


class Distribution(NamedTuple):
    """Of dead air."""

    axis: Axis
    budget_ms: float | None
    bars: list[Bar]
    beyond: Bar  # the axis
    got_no_answer: int

    @property
    def tallest(self) -> int:
        return max(1, self.got_no_answer, *(bar.turns for bar in (*self.bars, self.beyond)))


def distribution_of_totals(figures: Figures, budget_ms: float | None) -> Distribution:
    axis = _dead_air_axis(figures.dead_air.percentile(0.96) or 0, budget_ms)
    *bars, beyond = figures.dead_air.bars(_edges(axis))
    return Distribution(axis, budget_ms, bars, beyond, _without_answer(figures.totals.verdicts))


def distribution_of_turns(table: TurnTable, budget_ms: float) -> Distribution:
    met, late = (np.sort(table["dead_air"][table.has(verdict)]) for verdict in (Verdict.MET, Verdict.LATE))
    axis = _dead_air_axis(float(np.quantile([*met, *late], 0.96)) if len(met) or len(late) else 0, budget_ms)
    edges = _edges(axis)
    counts = (np.diff(np.searchsorted(each, edges[1:], "right"), prepend=0).tolist() for each in (met, late))
    *bars, beyond = map(Bar, edges, edges[1:], *counts)
    return Distribution(axis, budget_ms, bars, beyond, _without_answer(table.verdicts()))


def _dead_air_axis(most_turns_within: float, budget_ms: float | None) -> Axis:
    return axis_for(min(max(most_turns_within, 1.25 * (budget_ms or 0), 400), _LONGEST_AXIS))


def _edges(axis: Axis) -> list[float]:
    """Each is also the edge of one of history's bins, so a bar's count is exact."""
    width = next(width for width in _BAR_WIDTHS if axis.top <= width * _BARS)
    return [*range(0, round(axis.top) + 1, width), math.inf]


def _without_answer(verdicts: Mapping[Verdict, int]) -> int:
    return sum(verdicts.get(verdict, 0) for verdict in SLOWEST)


class Cloud(NamedTuple):
    model: str
    dots: list[tuple[float, float, bool]]  # size, ms and whether it was cached
    lines: list[tuple[float, float, float, float, bool]]


class Scatter(NamedTuple):
    unit: str
    x: Axis
    y: Axis
    clouds: list[Cloud]


def scatter(tally: Tally, fits: Sequence[Fit], budget: float | None) -> Scatter | None:
    answered: defaultdict[str, list[Sample]] = defaultdict(list)
    for record in (record for call in tally.sample.calls for record in call.records):
        if record.first_answer_ms and not (record.backup_won or record.failed or record.api == "realtime"):
            answered[record.target].append(sample_of(record, record.first_answer_ms))
    busiest = sorted(answered, key=lambda model: -len(answered[model]))[:_MAX_MODELS]
    shown = {model: answered[model][:: len(answered[model]) // _MAX_DOTS + 1] for model in sorted(busiest)}
    unit = unit_of([sample for samples in shown.values() for sample in samples])
    clouds = []
    for model, samples in shown.items():
        dots = [(x, y, sample.cached) for sample in samples for x, y in points_of([sample], unit)]
        lines = []
        for fit in (fit for fit in fits if fit.model == model and fit.unit == unit and fit.ms_per_thousand):
            if sizes := [x for x, _, cached in dots if cached == fit.cached]:
                lines.append((min(sizes), fit.at(min(sizes)) or 0, max(sizes), fit.at(max(sizes)) or 0, fit.cached))
        clouds.append(Cloud(model, dots, lines))
    every = [dot for cloud in clouds for dot in cloud.dots]
    if not every:
        return None
    return Scatter(
        unit, axis_for(max(dot[0] for dot in every)), _latency_axis(sorted(dot[1] for dot in every), budget), clouds
    )
