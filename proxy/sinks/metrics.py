"""All the metrics, and a scrape of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from time import sleep, thread_time

import prometheus_client
from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.samples import Sample

from proxy.config.settings import DEFAULT_BUCKETS, Config
from proxy.model.facts import LabelSet
from proxy.model.health import Health
from proxy.model.record import Record
from proxy.sinks.cost_metrics import CostMetrics
from proxy.sinks.health_metrics import Family, health_metrics
from proxy.sinks.request_metrics import RequestMetrics
from proxy.sinks.shadow_metrics import ShadowMetrics
from proxy.sinks.turn_metrics import TurnMetrics
from proxy.turns.turn import Turn

_WORK_FOR = 0.0005  # seconds between rests


class _Gently:
    """A collector that makes its reader rest for as long as it works.

    A large scrape would otherwise take a whole core for half a second. Where cores are few, the relay would wait.
    """

    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families
        self._rested_at = thread_time()

    def collect(self) -> Iterator[Metric]:
        for family in self._families:
            family.samples = _Samples(family.samples, self._rest)
            yield family

    def _rest(self) -> None:
        if (worked := thread_time() - self._rested_at) > _WORK_FOR:
            sleep(worked)
            self._rested_at = thread_time()


class _Samples(list[Sample]):
    def __init__(self, samples: list[Sample], rest: Callable[[], None]) -> None:
        super().__init__(samples)
        self._rest = rest

    def __iter__(self) -> Iterator[Sample]:
        for at in range(0, len(self), 16):
            self._rest()
            yield from self[at : at + 16]


def _as_metric(family: Family) -> Metric:
    metric = Metric(family.name.removesuffix("_total"), family.text, family.kind)
    metric.samples = [Sample(*sample) for sample in family.samples]
    return metric


class Metrics:
    def __init__(self, config: Config, relay_pid: int) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        ProcessCollector("firstword", lambda: relay_pid, registry=self._registry)
        ProcessCollector("firstword_recorder", registry=self._registry)
        self._requests = RequestMetrics(self._registry, config.buckets or DEFAULT_BUCKETS)
        self._turns = TurnMetrics(self._registry, config.buckets or DEFAULT_BUCKETS)
        self.shadows = ShadowMetrics(self._registry, config.buckets or DEFAULT_BUCKETS)
        self._opened: set[LabelSet] = set()
        self.costs = CostMetrics(self._registry, self._opened)
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        for upstream in config.upstreams:
            self._open(None, upstream)
        for shadow in config.shadows.values():
            self.shadows.open(shadow.name)

    def observe(self, record: Record, labels: LabelSet | None) -> None:
        labels = self._open(labels, record.upstream)
        self._requests.observe(record, labels)
        self.costs.observe(record, labels)

    def observe_turn(self, turn: Turn) -> None:
        own = turn.labels
        labels = (own.upstream, own.model or "unknown", own.agent)
        # The relay admits the labels of requests. Those that only timings give are admitted here.
        is_the_agents = bool(turn.timings) and (turn.last is None or turn.last.ok)
        has_own = labels in self._opened or (is_the_agents and len(self._opened) < self._config.limits.label_sets)
        self._turns.observe(turn, self._open(labels if has_own else None, own.upstream))
        self.costs.observe_turn(turn)

    def scrape(self, health: Health, dropped: Mapping[str, int], accept: str) -> tuple[bytes, str]:
        """The body and its content type."""
        for labels in health.label_sets:
            self._open(labels, labels[0])
        encode, content_type = choose_encoder(accept)
        own = health_metrics(health, self._config, dropped, recorder_up=True)
        families = chain(map(_as_metric, own), self._registry.collect())
        return encode(_Gently(families)), content_type

    def _open(self, labels: LabelSet | None, upstream: str) -> LabelSet:
        labels = labels or (upstream, "other", "other")
        if labels not in self._opened:
            self._requests.open(labels, self._config)
            self._turns.open(labels)
            self._opened.add(labels)
        return labels
