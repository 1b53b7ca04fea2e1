"""One model's requests, and what can be learned from them together."""

import math
import shlex
from collections.abc import Container, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from proxy.analysis.diagnosis.model_time import ModelTime
from proxy.analysis.diagnosis.prompt_cost import PromptCost
from proxy.analysis.diagnosis.regression import Vector
from proxy.analysis.diagnosis.rows import Row
from proxy.model.spend import Spend, dollars, price_lists_text

_HUNG_AFTER, _HUNG_USUAL = 700, 500  # ms, for a model that has never answered
_FAR, _FAR_SHARE, _FAR_SCALES = 300, 0.75, 4  # ms, a share of the usual time, and spreads beyond it
_QUANTILES = (np.arange(40) + 0.5) / 40


class Race(NamedTuple):
    """What a backup on the same model would do, if slow replies do not come together."""

    after_ms: int
    extra_requests: float  # a share
    is_slow: Vector  # far beyond what the fit expects, or given up
    saved: Vector
    now_ms: Vector  # first answer's p95 and p99
    then_ms: Vector


class ModelTraffic:
    def __init__(self, name: str, rows: Sequence[Row], unused_tools: Container[tuple[str, str]]) -> None:
        """The rows are in time order, and each has its `ms`."""
        self.name, self.quoted, self.rows = name, shlex.quote(name), rows
        self.time = ModelTime(rows)
        self.prompt = PromptCost(self.time, unused_tools)

    def cost_of_racing(self, share: float) -> str:
        """A sentence, for a backup that is sent this share of the requests. Each is taken to cost as much again."""
        records = [row.record for row in self.rows]
        each = Spend.of(records).usd_per_request
        if each is None:
            return "What that would cost is not known."
        listed = price_lists_text(record.price_source for record in records)
        added, now = dollars(1000 * each * share), dollars(1000 * each)
        return f"At this model's price, that adds about {added} to the {now} that 1,000 requests cost. {listed}".strip()

    @cached_property
    def race(self) -> Race:
        fit, rows = self.time.fit, self.rows
        answers = np.array([row.record.first_answer_ms or row.record.duration_ms for row in rows])
        hung = np.array([row.record.first_answer_ms is None and row.is_cut_short for row in rows])
        if 2 * np.count_nonzero(hung) >= len(rows):  # so many would pull the fit with them
            usual = np.full(len(rows), _HUNG_USUAL if hung.all() else np.median(answers[~hung]))
            is_slow, tries = hung & (answers > usual * (1 + _FAR_SHARE) + _FAR), usual[:, None]
        else:
            # Many may be slow and pull the fit, so the usual reply and its spread come from the quicker half.
            low, middle = np.quantile(fit.residuals, [0.16, 0.5])
            spread = _FAR_SCALES * min(fit.scale, 1.5 * (middle - low))
            is_slow = fit.residuals - middle > np.maximum(max(_FAR, spread), _FAR_SHARE * (fit.predicted + middle))
            others = fit.residuals[~(hung & is_slow)]  # a second try that hangs too is tried again
            tries = np.maximum((answers - fit.completed + fit.predicted)[:, None] + np.quantile(others, _QUANTILES), 0)
        quick = answers[~is_slow & ~hung]
        after = 50 * math.ceil(np.quantile(quick, 0.93) / 50) if len(quick) else _HUNG_AFTER
        raced = np.minimum(answers[:, None], after + tries)
        now, then = (np.quantile(each, [0.95, 0.99], method="inverted_cdf") for each in (answers, raced))
        saved = np.where(is_slow, answers - raced.mean(axis=1), 0)
        return Race(after, float(np.mean(answers > after)), is_slow, saved, now, then)
