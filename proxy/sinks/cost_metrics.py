"""The metrics of cost. Their labels name the model that was billed, which may be a backup's or a shadow's.

No series starts at zero, since that would show a cost that is not known as nothing.
"""

from collections.abc import Container
from functools import cache

from prometheus_client import CollectorRegistry, Counter

from proxy.model.facts import LabelSet
from proxy.model.record import AttemptRecord, Measurement
from proxy.sinks.request_metrics import LABELS
from proxy.turns.turn import Turn, unheard_in

REPLY, RACE, SHADOW = "reply", "race", "shadow"


class CostMetrics:
    def __init__(self, registry: CollectorRegistry, admitted: Container[LabelSet]) -> None:
        self._admitted = admitted
        self._cost = Counter(
            "firstword_cost_usd_total",
            "US dollars, where the price and the usage are known. What went on races is an estimate.",
            (*LABELS, "spent_on"),
            registry=registry,
        )
        self._unpriced = Counter(
            "firstword_unpriced_requests_total",
            "Requests that may be billed, and whose cost is not known.",
            (*LABELS, "spent_on", "reason"),
            registry=registry,
        )
        self._unheard = Counter(
            "firstword_unheard_cost_usd_total",
            "The part of the replies' cost that went on those that nobody heard.",
            LABELS,
            registry=registry,
        )
        # Finding a series by its labels would take longer than adding to it.
        self._series = cache(lambda metric, *labels: metric.labels(*labels))

    def observe(self, record: Measurement, labels: LabelSet, spent_on: str = REPLY) -> None:
        billed = _labels_of(record.winning_backup, record, labels)
        if record.cost_usd is not None:
            self._series(self._cost, *billed, spent_on).inc(record.cost_usd)
        elif record.has_usage or record.may_be_billed:
            self._series(self._unpriced, *billed, spent_on, "no_price" if record.has_usage else "no_usage").inc()
        for attempt in record.lost_attempts:
            billed = _labels_of(attempt, record, labels)
            if attempt.estimated_cost_usd is not None:
                self._series(self._cost, *billed, RACE).inc(attempt.estimated_cost_usd)
            else:
                self._series(self._unpriced, *billed, RACE, "no_price" if record.prompt_tokens else "no_usage").inc()

    def observe_shadow(self, shadow: Measurement, real: Measurement | None) -> None:
        labels = (shadow.upstream, "other", "other")
        if real and self._own_labels(real)[1:] != labels[1:]:
            labels = (shadow.upstream, shadow.model or "unknown", shadow.agent)
        self.observe(shadow, labels, SHADOW)

    def observe_turn(self, turn: Turn) -> None:
        for record in (request.record for request in unheard_in(turn)):
            if record.cost_usd is not None:
                labels = _labels_of(record.winning_backup, record, self._own_labels(record))
                self._series(self._unheard, *labels).inc(record.cost_usd)

    def _own_labels(self, record: Measurement) -> LabelSet:
        own = (record.upstream, record.model or "unknown", record.agent)
        return own if own in self._admitted else (record.upstream, "other", "other")


def _labels_of(attempt: AttemptRecord | None, record: Measurement, labels: LabelSet) -> LabelSet:
    """A model that the agent named keeps its admitted label. Any other comes from the config, so there are few."""
    if attempt is None:
        return labels
    return attempt.upstream, labels[1] if attempt.model == record.model else attempt.model or "unknown", labels[2]
