"""Sorts a WebSocket's messages into responses, each with a timeline of its own."""

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from proxy.lenient import decode, dig, text
from proxy.watch import realtime
from proxy.watch.responses import ENDS, ResponsesReader
from proxy.watch.timeline import Ending, Timeline

MAX_OPEN = 64  # responses on one socket; past it the oldest is given up


class Ledger(Protocol):
    """Whoever makes the records."""

    def open(self, start: float, request: bytes) -> Timeline: ...

    def accept(self, timeline: Timeline) -> None: ...

    def close(self, timeline: Timeline) -> None: ...


class _Envelope(msgspec.Struct, gc=False):
    """What says where a message belongs. Audio is skipped over."""

    type: Any = None
    event_id: Any = None
    response_id: Any = None
    stream_id: Any = None
    response: Any = None
    session: Any = None
    error: Any = None
    generate: Any = None


_ENVELOPE = msgspec.json.Decoder(_Envelope)


def _advance(timeline: Timeline, now: float) -> None:
    timeline.now = now
    if timeline.first_chunk is None:
        timeline.first_chunk = now


class ResponsesSocket:
    """The provider answers each `response.create` in turn, within each `stream_id`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._open: deque[tuple[str, Timeline, bool]] = deque()  # each one's stream, and whether it gets a record
        self._trailing: set[str] = set()  # streams whose response ended on an error, and may send more

    @property
    def timelines(self) -> list[Timeline]:
        return [timeline for _, timeline, _ in self._open]

    def from_agent(self, data: bytes, now: float) -> None:
        message = decode(data, _ENVELOPE) or _Envelope()
        stream = text(message.stream_id)
        if message.type == "response.create":
            measured = message.generate is not False  # a warm-up has no answer to wait for
            self._open.append((stream, self._ledger.open(now, data) if measured else Timeline(now), measured))
            if len(self._open) > MAX_OPEN:
                self._end(0, Ending.BROKEN, now, "unanswered")
        elif message.type == "response.cancel" and (at := self._first_of(stream)) is not None:
            self._open[at][1].close(Ending.LEFT, now)

    def from_provider(self, data: bytes, now: float) -> None:
        message = decode(data, _ENVELOPE) or _Envelope()
        kind, stream = text(message.type), text(message.stream_id)
        if stream in self._trailing and kind not in ("response.created", "error"):
            return
        at = self._first_of(stream)
        if at is None or not (kind.startswith("response.") or kind == "error"):
            return
        self._trailing.discard(stream)
        _, timeline, measured = self._open[at]
        begun = timeline.first_chunk is not None
        if timeline.ending is None:  # what follows a cancel was never heard
            _advance(timeline, now)
            ResponsesReader(timeline).event(data)
        if kind == "response.created" and measured:
            self._ledger.accept(timeline)
        if kind in (*ENDS, "response.cancelled", "error"):
            if kind == "error" and (begun or timeline.ending) and len(self._trailing) < MAX_OPEN:
                self._trailing.add(stream)
            self._end(at, Ending.LEFT if kind == "response.cancelled" else Ending.COMPLETE, now)

    def close(self, ending: Ending, now: float, fault: str | None) -> None:
        while self._open:
            self._end(0, ending, now, fault)

    def _first_of(self, stream: str) -> int | None:
        # A message that names no stream may still be about one: Pipecat takes it for the newest.
        newest = len(self._open) - 1 if self._open and not stream else None
        return next((at for at, (own, _, _) in enumerate(self._open) if own == stream), newest)

    def _end(self, at: int, ending: Ending, now: float, fault: str | None = None) -> None:
        _, timeline, measured = self._open[at]
        del self._open[at]
        timeline.close(ending, now, fault)
        if measured:
            self._ledger.close(timeline)


class RealtimeSocket:
    """A response's clock starts at the agent's `response.create`, or else when the caller's speech stopped."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._asked: deque[tuple[Any, Timeline]] = deque()  # by event_id, until the provider takes them up
        self._open: dict[str, Timeline] = {}
        self._speech_stopped: float | None = None
        self._model: Any = None

    @property
    def timelines(self) -> list[Timeline]:
        return [*self._open.values(), *(timeline for _, timeline in self._asked)]

    def from_agent(self, data: bytes, now: float) -> None:
        message = decode(data, _ENVELOPE)
        if message and message.type == "response.create":
            self._asked.append((message.event_id, self._ledger.open(now, data)))
            if len(self._asked) > MAX_OPEN:
                self._end(self._asked.popleft()[1], Ending.BROKEN, now, "unanswered")

    def from_provider(self, data: bytes, now: float) -> None:
        message = decode(data, _ENVELOPE) or _Envelope()
        kind, response_id = text(message.type), text(message.response_id or dig(message.response, "id"))
        if kind == "response.created":
            self._begin(response_id, now)
        elif kind.startswith("response."):
            response_id = response_id or next(reversed(self._open), "")
            if timeline := self._open.get(response_id):
                timeline.now = now
                realtime.read_event(timeline, kind, data)
                if kind == "response.done":
                    self._end(self._open.pop(response_id), Ending.COMPLETE, now)
        elif kind in ("input_audio_buffer.speech_stopped", "input_audio_buffer.speech_started"):
            self._speech_stopped = now if kind.endswith("stopped") else None
        elif kind == "error":
            self._refused(message.error, now)
        elif message.session:
            self._model = dig(message.session, "model") or self._model

    def close(self, ending: Ending, now: float, fault: str | None) -> None:
        for timeline in self.timelines:
            self._end(timeline, ending, now, fault)
        self._open.clear()
        self._asked.clear()

    def _begin(self, response_id: str, now: float) -> None:
        if len(self._open) >= MAX_OPEN or response_id in self._open:
            oldest = response_id if response_id in self._open else next(iter(self._open))
            self._end(self._open.pop(oldest), Ending.BROKEN, now, "unanswered")
        timeline = self._asked.popleft()[1] if self._asked else self._ledger.open(self._speech_stopped or now, b"")
        self._open[response_id], self._speech_stopped, timeline.served_model = timeline, None, self._model
        _advance(timeline, now)
        self._ledger.accept(timeline)

    def _refused(self, error: Any, now: float) -> None:
        """Most errors are about some other message, and leave the responses alone."""
        about, code = dig(error, "event_id"), text(dig(error, "code"))
        may_be_a_create = about or not any(word in code for word in ("cancel", "audio_buffer", "item"))
        for at, (event_id, timeline) in enumerate(self._asked):
            if event_id == about and may_be_a_create:
                del self._asked[at]
                timeline.fail(error)
                self._end(timeline, Ending.COMPLETE, now)
                return

    def _end(self, timeline: Timeline, ending: Ending, now: float, fault: str | None = None) -> None:
        timeline.close(ending, now, fault)
        self._ledger.close(timeline)


SOCKET_WATCHERS: dict[str, Callable[[Ledger], ResponsesSocket | RealtimeSocket]] = {
    "responses": ResponsesSocket,
    "realtime": RealtimeSocket,
}
