"""A straight-line fit that a slow tail does not move (Huber's), with errors that treat a call as the unit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

_BEND = 1.345  # residuals beyond so many scales count no more than this
_LEAST_SCALE = 3.0  # ms
_ROUNDS = 30
_NOTICEABLE = 50  # ms


class Observations(NamedTuple):
    ms: Vector
    is_cut_short: NDArray[np.bool_]  # these would have been longer
    calls: NDArray[np.intp]  # a number for each one's call


class Regression:
    def __init__(self, times: Observations, columns: Sequence[Vector]) -> None:
        self._times = times
        self._x = x = np.column_stack([np.ones(len(times.ms)), *columns])
        self.completed = times.ms  # with a likely time for each that was cut short
        self.predicted = np.full(len(x), np.median(times.ms))
        for _ in range(_ROUNDS):
            self._complete()
            weighted = x.T * np.minimum(1, _BEND * self.scale / np.maximum(np.abs(self.residuals), 1e-9))
            self._coefficients = np.linalg.lstsq(weighted @ x, weighted @ self.completed, rcond=1e-12)[0]
            before, self.predicted = self.predicted, x @ self._coefficients
            if np.abs(before - self.predicted).max() < 0.01 * self.scale:
                break
        self._complete()
        self._pulls = np.clip(self.residuals / self.scale, -_BEND, _BEND)
        self._inverse = np.linalg.pinv(x.T @ x, rcond=1e-12)

    @property
    def slopes(self) -> Vector:
        slopes: Vector = self._coefficients[1:]
        return slopes

    @property
    def residuals(self) -> Vector:
        residuals: Vector = self.completed - self.predicted
        return residuals

    def z_scores(self) -> Vector:
        """Each slope over its standard error. Requests of one call may be alike, and then they count for less."""
        x, pulls, calls = self._x, self._pulls, self._times.calls
        variance, sizes = max(float(np.mean(pulls**2)), 0.1), np.bincount(calls)
        pairs = float(np.sum(sizes * (sizes - 1)))
        alike = np.clip((np.sum(np.bincount(calls, pulls) ** 2) - np.sum(pulls**2)) / max(pairs, 1) / variance, 0, 1)
        by_call = np.column_stack([np.bincount(calls, column) for column in x.T])
        spread = self._inverse @ ((1 - alike) * x.T @ x + alike * by_call.T @ by_call) @ self._inverse
        unbent = max(float(np.mean(np.abs(pulls) < _BEND)), 0.1)
        errors = self.scale / unbent * np.sqrt(variance * np.maximum(np.diag(spread), 1e-18))
        scores: Vector = (self._coefficients / errors)[1:]
        return scores

    def z_score_of(self, column: Vector) -> float:
        """About the z-score that another column would get. A few wild times cannot make it large."""
        new = column - self._x @ (self._inverse @ (self._x.T @ column))
        if new @ new < 1e-6 * max(float(column @ column), 1e-9):
            return 0.0
        return float(self._pulls @ new / np.sqrt(new @ new * max(float(np.mean(self._pulls**2)), 0.1)))

    def _complete(self) -> None:
        seen, is_cut_short, _ = self._times
        self.scale = max(1.4826 * float(np.median(np.abs(self.residuals))), _LEAST_SCALE)
        over = (seen - self.predicted) / self.scale
        beyond = (over + np.sqrt(over**2 + 8 / np.pi)) / 2  # near enough a normal tail's mean
        self.completed = np.where(is_cut_short, self.predicted + self.scale * beyond, seen)


def noticeable(saved: Vector, least: float = _NOTICEABLE) -> Vector:
    """Nothing, unless the requests that an effect slows lose that much on average."""
    slowed = saved[saved > 0]
    return np.maximum(saved, 0) if len(slowed) and slowed.mean() >= least else np.zeros(len(saved))
