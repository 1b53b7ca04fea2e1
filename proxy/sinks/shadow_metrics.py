"""The metrics of shadows. Each pair counts once on each side, so the two sides are of the same requests."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram

from proxy.model.enums import ShadowResult
from proxy.model.record import Record
from proxy.model.shadow import End, Pair, ToolMatch

_SIDES = ("original", "candidate")


class ShadowMetrics:
    def __init__(self, registry: CollectorRegistry, buckets: Sequence[float]) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"firstword_shadow_{name}", text, ("shadow", *labels), registry=registry)

        self._requests = counter("requests_total", "Requests chosen for a shadow, by whether it was sent.", "result")
        self._failures = counter("failures_total", "Compared replies that failed or stalled.", "side")
        self._tools = counter("tool_calls_total", "Compared requests in which either side called a tool.", "match")
        self._first_phrase = Histogram(
            "firstword_shadow_first_phrase_seconds",
            "From sending a compared request to its first phrase, or else its tool call. No failures.",
            ("shadow", "side"),
            buckets=buckets,
            registry=registry,
        )

    def open(self, name: str) -> None:
        """Starts its series at zero, so that rate() sees their first rise."""
        for result in ShadowResult:
            self._requests.labels(name, result)
        for match in ToolMatch:
            self._tools.labels(name, match.name.lower())
        for side in _SIDES:
            self._failures.labels(name, side)
            self._first_phrase.labels(name, side)

    def observe_choice(self, record: Record) -> None:
        self._requests.labels(record.shadow, record.shadow_result).inc()

    def observe(self, pair: Pair) -> None:
        original, candidate = pair.original, pair.candidate
        if candidate.end is End.CUT_OFF:
            return
        if original.end is End.CUT_OFF and candidate.ms > original.ms:  # neither had answered, so it is a tie
            original = candidate
        exemplar = {"request_id": pair.real.id}
        for side, reply in zip(_SIDES, (original, candidate), strict=True):
            if reply.has_failed:
                self._failures.labels(pair.shadow.shadow, side).inc()
            else:
                self._first_phrase.labels(pair.shadow.shadow, side).observe(reply.ms / 1000, exemplar)
        if match := pair.tool_match:
            self._tools.labels(pair.shadow.shadow, match.name.lower()).inc()
