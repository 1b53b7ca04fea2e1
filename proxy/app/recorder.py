"""The recorder: everything that happens to a request after its reply. It is plain code that may take its time."""

import pickle
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from proxy.app.lanes import Lanes
from proxy.app.memory import return_free_memory
from proxy.app.messages import (
    METRICS_PATH,
    Answer,
    Closed,
    Configure,
    Done,
    PageEnd,
    PageGivenUp,
    PagePiece,
    PageRequest,
    Pulse,
    Sync,
    Tick,
    framed,
)
from proxy.log import MeasuringFaults, describe, log
from proxy.model.enums import ShadowResult
from proxy.model.facts import Facts
from proxy.model.record import Record, call_named_after
from proxy.model.shadow import Pair, ShadowRecord
from proxy.model.timing import TurnTiming
from proxy.prices import Measured, priced
from proxy.sinks.background import Background
from proxy.sinks.capture import CaptureStore
from proxy.sinks.history import HistorySink
from proxy.sinks.metrics import Metrics
from proxy.sinks.record_log import RecordLog
from proxy.turns.auditor import Auditor
from proxy.web.answer import HttpAnswer, Live

if TYPE_CHECKING:
    from proxy.sinks.traces import Traces
    from proxy.web.site import Site

_MAX_SHADOWED = 1000
_TRIM_EVERY = 10_000  # ms
_PIECE = 64 * 1024  # so that the relay never handles much at once


class Recorder:
    def __init__(self, settings: Configure, is_crowded: Callable[[], bool] = lambda: False) -> None:
        self._is_crowded = is_crowded
        self._faults = MeasuringFaults()
        self._auditor = Auditor()
        self._shadowed: dict[str, Record] = {}  # those whose shadow's record is yet to come
        self._trim_at = 0.0
        self._judging = threading.Lock()  # a page's thread asks the auditor which turns are unsettled
        self._metrics = Metrics(settings.config, settings.relay_pid)
        self._log = RecordLog()
        self._capture = CaptureStore(settings.config.capture) if settings.config.capture else None
        self._queues: dict[str, Background[Any]] = {"log": self._log.lines.queue} | (
            {"capture": self._capture.queue} if self._capture else {}
        )
        self._traces: Traces | None = None
        if settings.config.otlp:
            from proxy.sinks import traces  # it needs an optional extra

            self._traces = traces.Traces(settings.config.otlp)
            self._queues["traces"] = self._traces.queue
        self._history = HistorySink(settings.config.history)
        self.configure(settings)

    def configure(self, settings: Configure) -> None:
        self._config = settings.config
        self._base_url, self._timings_only = settings.base_url, settings.config.timings_only
        self._metrics.configure(settings.config)
        self._log.reopen(settings.config.records)

    def take(self, facts: Facts) -> None:
        try:
            record = self._audited(facts._replace(measurement=self._priced(facts.measurement)))
            self._log.write(record)
            self._history.put(record)
            self._metrics.observe(record, facts.label_set)
            if record.shadow:
                self._await_shadow(record)
            if self._capture and facts.bodies:
                self._capture.put(record, facts.bodies)
        except Exception as error:
            self._faults.add("record", facts.measurement.id, error)

    def take_shadow(self, shadow: ShadowRecord) -> None:
        """It takes its call from its real request, since only the recorder can tell that of one that names none."""
        try:
            real = self._shadowed.pop(shadow.shadow_of, None)
            call_id = real.call_id if real else shadow.call_id
            shadow = replace(self._priced(shadow), call_id=call_id or call_named_after(shadow.shadow_of))
            self._log.write(shadow)
            self._history.put(shadow)
            self._metrics.costs.observe_shadow(shadow, real)
            if real:
                self._metrics.shadows.observe(Pair(real, shadow))
        except Exception as error:
            self._faults.add("shadow", shadow.id, error)

    def take_timing(self, timing: TurnTiming) -> None:
        try:
            self._log.write(timing)
            self._history.put(timing)
            with self._judging:
                self._auditor.calls.add_timing(timing)
        except Exception as error:
            self._faults.add("turns", timing.id, error)

    def tick(self, tick: Tick) -> None:
        if tick.now >= self._trim_at:
            self._trim_at = tick.now + _TRIM_EVERY
            return_free_memory()
        try:
            with self._judging:
                settled = self._auditor.calls.settle(*tick)
            for turn in settled:
                self._metrics.observe_turn(turn)
                if self._traces:
                    self._traces.put(turn)
        except Exception as error:
            self._faults.add("turns", "", error)

    def sync(self) -> Done:
        for sink, queue in self._queues.items():
            if sink != "traces":  # a collector may be far away, or dead
                queue.flush()
        self._history.queue.wake()  # and no waiting for it: its database may be far away
        faults, self._faults.count = self._faults.count, 0
        return Done(faults, max(self._log.lines.queue.unwritten, self._history.stranded))

    def scrape(self, request: PageRequest) -> HttpAnswer:
        dropped = {sink: queue.dropped for sink, queue in (self._queues | {"history": self._history.queue}).items()}
        body, content_type = self._metrics.scrape(request.health, dropped, request.accept)
        return HttpAnswer(200, {"Content-Type": content_type}, body)

    def page(self, request: PageRequest) -> HttpAnswer:
        live = Live(self._base_url, self._history.why_behind, self._unsettled, self._timings_only)
        return self._site.answer(request.target, live)

    def close(self) -> None:
        """All at once, so that each has time to say what it lost before the relay stops waiting."""
        closers = [self._close_log, self._history.close]
        if self._traces:
            for turn in self._auditor.calls.settle(float("inf"), ()):
                self._traces.put(turn)
            closers.append(self._traces.close)
        if self._capture:
            closers.append(self._capture.queue.close)
        with ThreadPoolExecutor(len(closers)) as threads:
            for closed in [threads.submit(close) for close in closers]:
                closed.result()

    def _close_log(self) -> None:
        self._log.lines.close()
        if lost := self._log.lines.queue.unwritten:
            log.error("the output is blocked, so the last records were not written", lost_at_most=lost)

    @cached_property
    def _site(self) -> "Site":
        # These load numpy, which a proxy that is only scraped never needs.
        from proxy.history.queries import Queries
        from proxy.web.site import Site

        return Site(lambda: Queries(self._history.reader()), self._is_crowded)

    def _unsettled(self) -> set[str]:
        with self._judging:
            return self._auditor.calls.unsettled()

    def _await_shadow(self, record: Record) -> None:
        self._metrics.shadows.observe_choice(record)
        if record.shadow_result is ShadowResult.SENT:
            self._shadowed[record.id] = record
        if len(self._shadowed) > _MAX_SHADOWED:  # the oldest one's shadow was lost on the way
            del self._shadowed[next(iter(self._shadowed))]

    def _priced(self, measurement: Measured) -> Measured:
        try:
            return priced(measurement, self._config)
        except Exception as error:
            self._faults.add("price", measurement.id, error)
            return measurement

    def _audited(self, facts: Facts) -> Record:
        try:
            with self._judging:
                return self._auditor.record(facts)
        except Exception as error:
            self._faults.add("audit", facts.measurement.id, error)
            return Record(**asdict(facts.measurement))


def serve(link: socket.socket) -> None:
    """Returns when the relay closes the link."""
    sending = threading.Lock()

    def send(answer: Answer) -> None:
        with sending, suppress(OSError):
            link.sendall(framed(answer))

    def answer_page(request: PageRequest) -> None:
        try:
            status, headers, body = (recorder.scrape if request.target == METRICS_PATH else recorder.page)(request)
        except Exception as error:
            log.error("a page could not be made", error=describe(error))
            status, headers, body = 500, {"Content-Type": "text/plain"}, b"firstword could not make this page\n"
        for at in range(0, len(body), _PIECE):
            send(PagePiece(request.number, body[at : at + _PIECE]))
        send(PageEnd(request.number, status, headers))

    def begin_page(request: PageRequest) -> None:
        pages[request.number] = page = lanes.submit(request.target, partial(answer_page, request))
        page.add_done_callback(lambda _: pages.pop(request.number))

    pulse = Pulse(send)
    pages: dict[int, Future[None]] = {}  # that are waiting, or being made
    with link, link.makefile("rb") as incoming, suppress(EOFError, OSError, pickle.UnpicklingError):
        first: Configure = pickle.load(incoming)
        lanes = Lanes(history_on_server=first.config.history.url is not None)
        recorder = Recorder(first, lanes.is_crowded)
        try:
            while True:
                match pickle.load(incoming):
                    case Facts() as facts:
                        recorder.take(facts._replace(bodies=pickle.load(incoming)))
                    case TurnTiming() as timing:
                        recorder.take_timing(timing)
                    case ShadowRecord() as shadow:
                        recorder.take_shadow(shadow)
                    case Sync():
                        send(recorder.sync())
                    case Tick() as tick:
                        recorder.tick(tick)
                    case Configure() as settings:
                        recorder.configure(settings)
                    case PageRequest() as request:
                        begin_page(request)
                    case PageGivenUp(number) if page := pages.get(number):
                        page.cancel()
                pulse.beat()
        finally:
            recorder.close()
            send(Closed())
            lanes.close()
