"""Settled turns, sent as traces from a thread of their own. What cannot be sent is dropped and counted."""

import logging
import os
from collections import deque
from collections.abc import Sequence
from functools import cached_property

import requests
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from yarl import URL

from proxy import __version__
from proxy.config.settings import Otlp
from proxy.log import describe
from proxy.model.sampling import is_sampled
from proxy.sinks.background import Background, Trouble
from proxy.sinks.trace_spans import spans_of
from proxy.turns.turn import Turn

MAX_QUEUED = 32 * 2**20
_BYTES_PER_REQUEST = 6 * 1024  # as measured on the demo, with its share of the turn
_TURNS_PER_EXPORT = 50  # about 500 spans
_UNJUDGED_REMEMBERED = 4096
_PATH = "/v1/traces"
_CREDENTIAL_PROVIDERS = [f"OTEL_PYTHON_EXPORTER_OTLP_HTTP_{scope}CREDENTIAL_PROVIDER" for scope in ("", "TRACES_")]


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
    def _exporter(self) -> "Exporter":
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


class NotTaken(Exception):
    """Its message is safe to log."""


class _NotACollector(requests.RequestException):
    """An answer that the exporter would take for success."""


class _Complaints(logging.Handler):
    """The exporter says why it failed only in its log, which may quote a header. This keeps a status or a type."""

    why: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        for value in record.args or ():
            if isinstance(value, int):
                self.why = f"status {value}"
            elif isinstance(value, _NotACollector):
                self.why = str(value)
            elif isinstance(value, Exception):
                self.why = type(value).__name__


class Exporter:
    """OpenTelemetry's OTLP/HTTP exporter, set up from `otlp` and OTEL_* variables, with its failures made plain."""

    def __init__(self, settings: Otlp) -> None:
        self._complaints = _Complaints()
        logger = logging.getLogger("opentelemetry.exporter")
        logger.handlers, logger.propagate = [self._complaints], False  # it would complain of every batch
        defaults = {"service.name": "firstword", "service.version": __version__}
        self.resource = Resource.create({**defaults, **OTELResourceDetector().detect().attributes})
        endpoint = _traces_url(settings.endpoint) if settings.endpoint else None
        self._exporter = OTLPSpanExporter(endpoint, headers=settings.headers or None, session=_session())

    def export(self, spans: Sequence[ReadableSpan]) -> None:
        self._complaints.why = None
        if self._exporter.export(spans) is not SpanExportResult.SUCCESS:
            why = self._complaints.why or "it is busy"
            raise NotTaken(f"the collector did not take them ({why}): check it, otlp.endpoint and otlp.headers")


def _session() -> requests.Session | None:
    """None leaves it to the credential provider that the variables name."""
    if any(os.environ.get(name) for name in _CREDENTIAL_PROVIDERS):
        return None
    session = requests.Session()
    session.hooks["response"].append(_check_answer)
    return session


def _check_answer(response: requests.Response, **options: object) -> None:
    if 300 <= response.status_code < 400:
        raise _NotACollector(f"status {response.status_code}, a redirect, which is not followed")
    if response.ok and response.content and "text/html" in response.headers.get("content-type", ""):
        raise _NotACollector("it answered with a web page")


def _traces_url(endpoint: str) -> str:
    url = URL(endpoint)
    return str(url.with_path(url.path.rstrip("/").removesuffix(_PATH) + _PATH).with_query(url.query))
