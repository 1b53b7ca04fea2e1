"""Latency taken apart: the baseline, what prompt size adds, and what language adds beyond size."""

from collections import Counter, defaultdict
from statistics import median
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from proxy.analysis import stats
from proxy.analysis.diagnosis.model_time import ModelTime
from proxy.analysis.diagnosis.terms import Factor
from proxy.analysis.stats import Estimate, Point
from proxy.model.record import Record

_LEAST_STEP = {"tokens": 100, "bytes": 400}
_MAX_LANGUAGES = 8


class Sample(NamedTuple):
    """A request, for relating latency to prompt size."""

    ms: float
    tokens: int | None
    size: int
    cached: bool
    language: str | None
    script: str | None


def samples_of(model: ModelTime, *, as_seen: bool = False) -> list[Sample]:
    """Their first answers. Unless `as_seen`, that is without what time, load and the served model added."""
    added = sum(model.effect_of(factor) for factor in (Factor.PERIOD, Factor.LOAD, Factor.SERVED))
    own = model.fit.completed if as_seen else model.fit.completed - (added - np.quantile(added, 0.1))
    return [
        sample_of(row.record, float(ms) + (row.record.first_answer_ms or row.ms or 0) - row.untold_ms)
        for row, ms in zip(model.rows, own, strict=True)
        if row.record.api != "realtime"
    ]


def sample_of(record: Record, ms: float) -> Sample:
    tokens = record.prompt_tokens
    cached = bool(tokens and 2 * (record.cached_tokens or 0) >= tokens)
    return Sample(ms, tokens, record.request_bytes, cached, record.language, record.script)


class Fit(Struct, frozen=True):
    model: str
    cached: bool
    unit: str  # tokens, or bytes where usage is missing
    requests: int
    median_size: float
    baseline_ms: float | None  # None when the sizes cannot tell
    ms_per_thousand: Estimate | None

    def at(self, size: float) -> float | None:
        if self.baseline_ms is None or self.ms_per_thousand is None:
            return None
        return self.baseline_ms + self.ms_per_thousand.value * size / 1000


class LanguageGap(Struct, frozen=True):
    model: str
    language: str
    against: str
    unit: str
    median_sizes: tuple[float, float]
    raw_ms: float
    sizes_overlap: bool
    pairs: int
    at_equal_size_ms: Estimate | None  # None with too few pairs


def points_of(samples: list[Sample], unit: str) -> list[Point]:
    if unit == "bytes":
        return [(sample.size, sample.ms) for sample in samples]
    return [(sample.tokens, sample.ms) for sample in samples if sample.tokens is not None]


def unit_of(samples: list[Sample]) -> str:
    return "tokens" if 2 * sum(sample.tokens is not None for sample in samples) >= len(samples) else "bytes"


def fit_of(model: str, samples: list[Sample], *, cached: bool) -> Fit | None:
    unit = unit_of(samples)
    points = points_of([sample for sample in samples if sample.cached == cached], unit)
    if len(points) < stats.ENOUGH_TO_COMPARE:
        return None
    line, size = stats.fit(points, _LEAST_STEP[unit]), median(x for x, _ in points)
    if line and (line.baseline < 0 or (line.slope.high or 0) < 0):  # something else must have moved with size
        line = None
    return Fit(model, cached, unit, len(points), size, line.baseline if line else None, line.slope if line else None)


def language_gaps(model: str, samples: list[Sample], fits: list[Fit]) -> list[LanguageGap]:
    """Each language against the commonest. Scripts stand in when agents name no languages."""
    named = any(sample.language for sample in samples)
    spoken: defaultdict[str, list[Sample]] = defaultdict(list)
    unit = unit_of(samples)
    for sample in samples:
        name = sample.language if named else sample.script and f"{sample.script} script"
        if name and (unit == "bytes" or sample.tokens is not None):
            spoken[name].append(sample)
    counts = Counter({name: len(each) for name, each in spoken.items() if len(each) >= stats.ENOUGH_TO_COMPARE})
    names = [name for name, _ in counts.most_common(_MAX_LANGUAGES)]
    slopes = {fit.cached: fit.ms_per_thousand.value for fit in fits if fit.ms_per_thousand}
    gaps = []
    for name in names[1:]:
        sides = spoken[name], spoken[names[0]]
        differences: list[float] = []
        for cached in (False, True):
            first, second = (points_of([s for s in side if s.cached == cached], unit) for side in sides)
            differences += stats.matched_differences(first, second, slopes.get(cached, 0))
        size, other_size = (median(x for x, _ in points_of(side, unit)) for side in sides)
        raw = median(sample.ms for sample in sides[0]) - median(sample.ms for sample in sides[1])
        adjusted = stats.middle(differences) if len(differences) >= stats.ENOUGH_TO_COMPARE else None
        overlap = bool(stats.matched_differences(points_of(sides[0], unit), points_of(sides[1], unit), 0))
        gaps.append(
            LanguageGap(model, name, names[0], unit, (size, other_size), raw, overlap, len(differences), adjusted)
        )
    return gaps
