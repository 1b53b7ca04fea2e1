"""Settled turns, sent as traces from a thread of their own. What cannot be sent is dropped and counted."""

from collections import deque
from functools import cached_property

from proxy.config.settings import Otlp
from proxy.log import describe
from proxy.model.sampling import is_sampled
from proxy.sinks.background import Background, Trouble
from proxy.sinks.traces_exporter import Exporter, NotTaken
from proxy.sinks.traces_spans import spans_of
from proxy.turns.turn import Turn

MAX_QUEUED = 32 * 2**20
_BYTES_PER_REQUEST = 6 * 1024  # as measured on the demo, with its share of the turn
_TURNS_PER_EXPORT = 50  # about 500 spans
_UNJUDGED_REMEMBERED = 4096


class Traces:
    def __init__(self, settings: Otlp) -> None:
        self._settings = settings
        self._trouble = Trouble("traces")
        self._unjudged: deque[str] = deque(maxlen=_UNJUDGED_REMEMBERED)
        self.queue = Background(self._work, MAX_QUEUED)

    def put(self, turn: Turn) -> None:
        if not self._is_sampled(turn):
            return
        if turn.verdict is None:  # such a turn settles again if its call goes on
            if turn.id in self._unjudged:
                return
            self._unjudged.append(turn.id)
        self.queue.put(turn, _BYTES_PER_REQUEST * max(1, len(turn.requests) + len(turn.side_requests)))

    def close(self) -> None:
        self.queue.close()
        if self.queue.unwritten:
            self._trouble.report(NotTaken("the collector did not take the last ones before shutdown"))

    def _is_sampled(self, turn: Turn) -> bool:
        """The agent's choice comes first, so that its traces are whole or absent."""
        chosen = turn.requests[0].record.trace_sampled if turn.requests else None
        return is_sampled(turn.call_id or turn.id, self._settings.sample) if chosen is None else chosen

    @cached_property
    def _exporter(self) -> Exporter:
        """Made at first use, so that a wrong OTEL_* variable costs only traces."""
        return Exporter(self._settings)

    def _work(self, turns: list[Turn]) -> int:
        for sent in range(0, len(turns), _TURNS_PER_EXPORT):
            try:
                exporter, batch = self._exporter, turns[sent : sent + _TURNS_PER_EXPORT]
                exporter.export([span for turn in batch for span in spans_of(turn, exporter.resource)])
            except Exception as error:
                self._trouble.report(error if isinstance(error, NotTaken) else NotTaken(describe(error)))
                return len(turns) - sent  # each further batch would wait out the same timeout
            self._trouble.clear()
        return 0
