"""What makes one model slow to begin.

Prompt size, time, load and the served model rise together in real traffic, so no one of them is judged alone. Terms
enter one fit, the most telling first, and a term leaves again once the others explain what it seemed to.
"""

from collections.abc import Iterator, Sequence
from math import log

import numpy as np

from proxy.analysis.diagnosis import terms
from proxy.analysis.diagnosis.regression import Observations, Regression, Vector
from proxy.analysis.diagnosis.rows import Row
from proxy.analysis.diagnosis.terms import Factor, Term

ENOUGH = 20  # requests. With fewer, the fit is only their usual time
_STAYS, _LIKELY = 3.0, 2.0  # z-scores
_PERIOD_STAYS = 4.5  # it was picked out of many, and a run of slow calls can look like one
_MOST_STEPS = 30
_FEW_SPELLS = 12
_ONLY_SLOWS = (Factor.SIZE, Factor.REASONING, Factor.LOAD)
_RIVALS = (Factor.SIZE, Factor.LOAD, Factor.PERIOD)


class ModelTime:
    def __init__(self, rows: Sequence[Row]) -> None:
        """The rows are in time order, and the fit is of what the server's own times leave of each one's `ms`."""
        self.rows = rows
        calls = np.unique([row.call_id for row in rows], return_inverse=True)[1]
        times = np.array([row.untold_ms for row in rows])
        self._times = Observations(times, np.array([row.is_cut_short for row in rows]), calls)
        makers = (terms.size_terms, terms.reasoning_terms, terms.served_terms, terms.release_terms, terms.load_terms)
        self._fixed = [term for make in makers for term in make(rows)] if len(rows) >= ENOUGH else []
        self.terms: list[Term] = []
        self.fit = self._fit_of([])
        if len(rows) >= ENOUGH:
            self._select()  # causes have the first claim
            if kinds := [term for term in terms.kind_terms(rows) if self._score_of(term) > 0]:
                self._fixed += kinds
                self._select()

    @property
    def shows_size(self) -> bool:
        """Whether the prompts differ enough to show what a token costs."""
        return any(term.factor is Factor.SIZE for term in self._fixed)

    def effect_of(self, factor: Factor) -> Vector:
        """What it adds to each request, in ms."""
        pairs = zip(self.terms, self.fit.slopes, strict=True)
        return sum((slope * term.column for term, slope in pairs if term.factor is factor), np.zeros(len(self.rows)))

    def slope_of(self, name: str) -> float | None:
        """None if the records cannot show it."""
        slopes = {term.name: float(slope) for term, slope in zip(self.terms, self.fit.slopes, strict=True)}
        return slopes.get(name, 0.0 if any(term.name == name for term in self._fixed) else None)

    def likely_slope_of(self, name: str) -> float:
        """For a term that is known to be at work, less evidence will do."""
        if (slope := self.slope_of(name)) != 0:
            return slope or 0.0
        fit = self._fit_of([*self.terms, *(term for term in self._fixed if term.name == name)])
        return float(fit.slopes[-1]) if fit.z_scores()[-1] >= _LIKELY else 0.0

    def rivals_of(self, factor: Factor) -> list[Factor]:
        """Those that would explain its effect just as well."""
        others = [term for term in self.terms if term.factor is not factor]
        without, own = self._fit_of(others), Term(factor, "", self.effect_of(factor))
        candidates, found = list(self._candidates(without, others)), []
        for rival in _RIVALS:
            theirs = [term for term in candidates if term.factor is rival is not factor]
            z_scores = [(self._z_score_of(term, without), term) for term in theirs]
            z_score, best = max(z_scores, key=lambda each: each[0], default=(0, None))
            if best and z_score > _STAYS and self._fit_of([*others, best]).z_score_of(own.column) < _STAYS:
                found.append(rival)
        # Slow spells raise the load by themselves. If it was high in only a few spells, either may be the cause.
        spells = np.count_nonzero(np.diff(own.column > own.column.max() / 2)) / 2
        if factor is Factor.LOAD and Factor.PERIOD not in found and spells <= min(_FEW_SPELLS, len(self.rows) / 30):
            found.append(Factor.PERIOD)
        return found

    def _select(self) -> None:
        tried: set[str] = set()
        for _ in range(_MOST_STEPS):
            fresh = (term for term in self._candidates(self.fit, self.terms) if term.name not in tried)
            score, best = max(
                ((self._score_of(term), term) for term in fresh), key=lambda each: each[0], default=(0, None)
            )
            if not best or score <= 0:
                return
            kept, fit = self._pruned([*self.terms, best])
            if best.factor is Factor.PERIOD or not any(term is best for term in kept):
                tried.add(best.name)
            self.terms, self.fit = kept, fit

    def _candidates(self, fit: Regression, chosen: Sequence[Term]) -> Iterator[Term]:
        yield from self._fixed
        # A term that only moves with time may have taken up a part of a step, so the step is also sought without it.
        pairs = zip(chosen, fit.slopes, strict=True)
        taken_up = [slope * term.column for term, slope in pairs if term.factor in _ONLY_SLOWS]
        for excess in [fit.residuals, *(fit.residuals + each for each in taken_up)]:
            yield from terms.period_terms(excess, fit.scale)
            yield from terms.daily_terms(self.rows, excess, fit.scale)

    def _z_score_of(self, term: Term, fit: Regression) -> float:
        z_score = fit.z_score_of(term.column)
        return max(0, z_score) if term.factor in _ONLY_SLOWS else abs(z_score)

    def _score_of(self, term: Term) -> float:
        """The more that a term was picked out of many, the better it must fit."""
        bars = {Factor.LOAD: 13, Factor.KIND: 20, Factor.PERIOD: 16 if term.hours else 8 + 2 * log(len(self.rows))}
        return self._z_score_of(term, self.fit) ** 2 - bars.get(term.factor, 9)

    def _pruned(self, chosen: list[Term]) -> tuple[list[Term], Regression]:
        while True:
            fit = self._fit_of(chosen)
            scores = [
                z if term.factor in _ONLY_SLOWS else abs(z) for term, z in zip(chosen, fit.z_scores(), strict=True)
            ]
            scores = [
                z - (_PERIOD_STAYS if term.factor is Factor.PERIOD else _STAYS)
                for term, z in zip(chosen, scores, strict=True)
            ]
            if min(scores, default=0) >= 0:
                return chosen, fit
            del chosen[int(np.argmin(scores))]

    def _fit_of(self, chosen: Sequence[Term]) -> Regression:
        return Regression(self._times, [term.column for term in chosen])
