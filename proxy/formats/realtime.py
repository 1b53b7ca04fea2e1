"""The Realtime API. Audio is its answer; a transcript, which comes sooner, is not."""

import re
from collections import deque
from typing import Any

import msgspec

from proxy.formats import responses
from proxy.formats.base import WireFormat
from proxy.lenient import ANY, decode, dig, text
from proxy.prompt.conversation import Kind
from proxy.prompt.repair import Fields, RepairMap, Value
from proxy.watch.finishes import judge_finish
from proxy.watch.sockets import MAX_OPEN, ResponseKeeper
from proxy.watch.speech import seconds_of_audio, seconds_to_say
from proxy.watch.timeline import Ending, Timeline

_AUDIO = ("response.output_audio.delta", "response.audio.delta")
_AUDIO_ELSEWHERE = "output_audio_buffer.started"  # on a socket beside a WebRTC or SIP call, which carries the audio
_TRANSCRIPT = ("response.output_audio_transcript.delta", "response.audio_transcript.delta")
_MCP_ENDS = ("response.mcp_call.completed", "response.mcp_call.failed")
_TEXT = ("response.output_text.delta", "response.text.delta")


class _Envelope(msgspec.Struct, gc=False):
    """What says where a message belongs. Audio is measured, and never decoded."""

    type: Any = None
    event_id: Any = None
    response_id: Any = None
    response: Any = None
    session: Any = None
    error: Any = None
    item: Any = None
    usage: Any = None  # xAI puts it beside the response
    delta: msgspec.Raw = msgspec.Raw()


_ENVELOPE = msgspec.json.Decoder(_Envelope)


def _messages(event: Fields) -> list[Value]:
    """Of conversation.item.create, or of response.create."""
    return [event["item"], *event["response"].fields()["input"].items()]


def _read_event(timeline: Timeline, kind: str, data: bytes) -> None:
    if kind in _TRANSCRIPT:
        timeline.transcript(piece := text(dig(decode(data, ANY), "delta")))
        timeline.transcript_lasts(seconds_to_say(piece))
    elif kind in _TEXT:
        if said := text(dig(decode(data, ANY), "delta")):
            timeline.text(said)
    elif kind == "response.output_item.added":
        item = dig(decode(data, ANY), "item")
        if dig(item, "type") == "function_call":
            timeline.tool_call(item.get("name"))
        elif dig(item, "type") == "mcp_call":
            timeline.provider_tool_began(item.get("name"))
    elif kind in _MCP_ENDS:
        timeline.provider_tool_ended()
    elif kind == "response.function_call_arguments.delta":
        timeline.tool_arguments(dig(decode(data, ANY), "delta"))
    elif kind == "response.function_call_arguments.done":
        timeline.tool_call_ended()


def _read_end(timeline: Timeline, done: _Envelope) -> None:
    status, details = dig(done.response, "status"), dig(done.response, "status_details")
    reason = dig(details, "reason") or status
    responses.read_usage(timeline, done.usage or dig(done.response, "usage"))
    if status == "cancelled":
        timeline.interrupt(reason)
        return
    if status == "failed":
        timeline.fail(dig(details, "error") or {"code": dig(details, "reason")})
    timeline.leave_provider_tools_to_the_agent()
    judge_finish(timeline, reason, responses.FINISHES)
    timeline.mark_end(reason)


def _has_only_a_transcript(timeline: Timeline, response: Any) -> bool:
    heard = timeline.first_audio or timeline.first_content
    return bool(timeline.opening and not heard and dig(response, "status") == "completed")


def _is_heard_elsewhere(timeline: Timeline) -> bool:
    return timeline.first_audio is not None and not timeline.playback.seconds


def _encoding_in(settings: Any) -> str:
    """Of a session or a response."""
    return text(dig(settings, "audio", "output", "format", "type") or dig(settings, "output_audio_format"))


def _answers_by_itself(kind: str, session: Any) -> bool:
    """Whether the provider begins a response when it hears the caller stop."""
    detection = dig(session, "audio", "input", "turn_detection") or dig(session, "turn_detection")
    only_transcribes = kind.startswith("transcription_session") or dig(session, "type") == "transcription"
    return not only_transcribes and dig(detection, "create_response") is not False


class RealtimeSocket:
    """A response's clock starts at the agent's `response.create`, or else when the caller's speech stopped."""

    can_reconnect = False  # the socket is the call

    def __init__(self, keeper: ResponseKeeper) -> None:
        self._keeper = keeper
        self._asked: deque[tuple[Any, Timeline]] = deque()  # by event_id, until the provider takes them up
        self._open: dict[str, Timeline] = {}
        self._due: Timeline | None = None  # the response that the provider owes, now that the caller has stopped
        self._speech_stopped: float | None = None
        self._answers_by_itself = True
        self._is_sideband = True  # until it carries audio
        self._model: Any = None
        self._encoding = ""  # of the audio that comes down
        self._added: dict[Kind, None] = {}  # to the conversation, since the last response began

    @property
    def timelines(self) -> list[Timeline]:
        return [*self._open.values(), *(timeline for _, timeline in self._asked), *filter(None, [self._due])]

    def from_agent(self, data: bytes, now: float) -> None:
        message = decode(data, _ENVELOPE) or _Envelope()
        if message.type == "input_audio_buffer.commit" or dig(message.item, "role") == "user":
            self._added[Kind.USER] = None
        elif dig(message.item, "type") == "function_call_output":
            self._added[Kind.TOOL_RESULT] = None
        elif message.type == "response.create":
            if self._due and dig(message.response, "conversation") != "none":  # the agent asks for its own responses
                self._keeper.discard(self._due)
                self._due, self._added = None, {Kind.USER: None} | self._added
            self._asked.append((message.event_id, self._open_response(now, data, message.response)))
            if len(self._asked) > MAX_OPEN:
                self._end(self._asked.popleft()[1], Ending.BROKEN, now, "unanswered")

    def from_provider(self, data: bytes, now: float) -> None:
        message = decode(data, _ENVELOPE) or _Envelope()
        kind, response_id = text(message.type), text(message.response_id or dig(message.response, "id"))
        if settings := message.session or message.response:
            self._encoding = _encoding_in(settings) or self._encoding
        if kind in _MCP_ENDS:  # this may come after its response is done
            self._added[Kind.TOOL_RESULT] = None
        if kind == "response.created":
            self._begin(response_id, now)
        elif kind.startswith("response.") or kind == _AUDIO_ELSEWHERE:
            response_id = response_id or next(reversed(self._open), "")
            if timeline := self._open.get(response_id):
                timeline.event_arrived(now)
                if kind in _AUDIO:
                    self._is_sideband = False
                    timeline.audio(seconds_of_audio(len(message.delta), self._encoding))
                else:
                    if kind == _AUDIO_ELSEWHERE or (kind in _TRANSCRIPT and _is_heard_elsewhere(timeline)):
                        timeline.audio(None)
                    _read_event(timeline, kind, data)
                if kind == "response.done":
                    if self._is_sideband and _has_only_a_transcript(timeline, message.response):
                        timeline.audio(None)  # it is queued behind other audio, or is about to start
                    _read_end(timeline, message)
                    self._end(self._open.pop(response_id), Ending.COMPLETE, now)
        elif kind == "input_audio_buffer.speech_started":
            self._give_up_due(Ending.LEFT, now)
            self._speech_stopped, self._added[Kind.USER] = None, None
        elif kind == "input_audio_buffer.speech_stopped":
            self._give_up_due(Ending.LEFT, now)
            self._speech_stopped, self._added[Kind.USER] = now, None
            if self._answers_by_itself and not (self._open or self._asked):
                self._due, self._speech_stopped = self._open_response(now, b""), None
        elif kind == "error":
            self._refused(message.error, now)
        elif message.session:
            self._model = dig(message.session, "model") or self._model
            self._answers_by_itself = _answers_by_itself(kind, message.session)

    def close(self, ending: Ending, now: float, fault: str | None) -> None:
        for timeline in self.timelines:
            self._end(timeline, ending, now, fault)
        self._open.clear()
        self._asked.clear()
        self._due = None

    def _open_response(self, start: float, request: bytes, settings: Any = None) -> Timeline:
        if dig(settings, "conversation") == "none":  # out of band, as classifiers are
            timeline = self._keeper.open(start, request, ())
            timeline.set_aside()
            return timeline
        added, self._added = tuple(self._added), {}
        return self._keeper.open(start, request, added)

    def _begin(self, response_id: str, now: float) -> None:
        if len(self._open) >= MAX_OPEN or response_id in self._open:
            oldest = response_id if response_id in self._open else next(iter(self._open))
            self._end(self._open.pop(oldest), Ending.BROKEN, now, "unanswered")
        timeline = (
            self._asked.popleft()[1]
            if self._asked
            else self._due or self._open_response(self._speech_stopped or now, b"")
        )
        self._due = None if timeline is self._due else self._due
        self._open[response_id], self._speech_stopped = timeline, None
        timeline.event_arrived(now)
        timeline.identify(model=self._model)
        self._keeper.accept(timeline)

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
        if self._due and not about and may_be_a_create:
            self._due.fail(error)
            self._give_up_due(Ending.COMPLETE, now)

    def _give_up_due(self, ending: Ending, now: float) -> None:
        if due := self._due:
            self._due = None
            self._end(due, ending, now)

    def _end(self, timeline: Timeline, ending: Ending, now: float, fault: str | None = None) -> None:
        timeline.close(ending, now, fault)
        self._keeper.close(timeline)


# Its items have the shapes of the Responses API's.
FORMAT = WireFormat(
    name="realtime",
    path=re.compile(r"/realtime\Z"),
    endpoint="/realtime",
    feature_headers=("openai-beta",),
    summarise=responses.FORMAT.summarise,
    repair_sites=RepairMap(_messages, responses.FORMAT.repair_sites.sites),
    socket_reader=RealtimeSocket,
)
