"""What happened to one attempt, and when.

Only the timeline's own methods change it. Whoever feeds a reader first says when the event arrived, and the reader
then says what was in it. Times are raw readings of a monotonic clock: durations are worked out afterwards, and a mark
that was never reached stays None.
"""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import msgspec

from proxy.lenient import decode, dig, text
from proxy.model.enums import Markup
from proxy.model.record import Billing
from proxy.watch.markup import MarkupFinder, ReasoningFilter, is_tool_call
from proxy.watch.phrase import PhraseFinder, is_question
from proxy.watch.refusals import is_about_the_account
from proxy.watch.speech import TURN_MARKERS, Playback

MAX_TOOL_CALLS = 32
_OPENING = 80  # characters
_ARGUMENTS = 2**16
_JSON = re.compile(r'\s*(```json|\[?\s*\{\s*")')
_CODE = re.compile(r"[A-Za-z0-9_.-]{1,48}")
_RATE_LIMIT = re.compile(r"\b429\b|rate_limit|RESOURCE_EXHAUSTED")
_WHOLE_NUMBERS: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
    float_hook=lambda number: int(value) if (value := float(number)).is_integer() else value
)


class Ending(Enum):
    COMPLETE = auto()  # the provider ended the body
    BROKEN = auto()  # the provider's connection broke
    UNREACHED = auto()
    TIMED_OUT = auto()
    LEFT = auto()  # the agent went away
    REJECTED = auto()  # by the proxy
    BEATEN = auto()  # by another attempt


class Usage(NamedTuple):
    """Tokens, as the provider counted them."""

    prompt: int | None = None  # with those that were cached
    cached: int | None = None
    completion: int | None = None
    reasoning: int | None = None


@dataclass(slots=True)
class ToolCall:
    name: str
    arguments: str = ""

    @property
    def is_json(self) -> bool:
        return self._parsed() is not None

    @property
    def meaning(self) -> bytes:
        """Its arguments, written alike whatever their spacing, escapes and order, and with 2.0 as 2."""
        parsed = self._parsed()
        return (
            self.arguments.encode(errors="replace") if parsed is None else msgspec.json.encode(parsed, order="sorted")
        )

    def _parsed(self) -> Any:
        return decode(self.arguments.encode(errors="replace").strip() or b"{}", _WHOLE_NUMBERS)


@dataclass(slots=True)
class ProviderToolCall:
    """One that the provider runs itself, such as a web search."""

    name: str
    began: float
    ended: float | None = None


@dataclass(slots=True)
class Timeline:
    start: float
    phrase_min_chars: int = 0
    keep_words: bool = False
    keep_arguments: bool = False  # those of its tool calls, even without its other words

    status: int | None = None
    connection_reused: bool | None = None
    connect_seconds: float | None = None
    provider_request_id: Any = None
    response_id: Any = None  # by which a later request may continue this one
    served_model: Any = None
    finish_reason: Any = None
    unknown_finish: bool = False
    error: str | None = None  # the provider's
    refused: bool = False  # over the account or the model, and not the request
    fault: str | None = None  # as the proxy saw it
    ending: Ending | None = None
    partly_unread: bool = False
    aside: bool = False  # the request itself says that it is no part of the conversation

    headers: float | None = None
    first_chunk: float | None = None
    first_reasoning: float | None = None
    last_reasoning: float | None = None
    first_content: float | None = None
    first_tool_call: float | None = None
    tool_call_done: float | None = None
    first_audio: float | None = None
    first_answer: float | None = None
    first_phrase: float | None = None
    turn_marker: float | None = None
    finished: float | None = None
    end_marker: float | None = None
    ended: float | None = None
    longest_gap: float = 0.0
    longest_gap_began: float | None = None
    playback: Playback = field(default_factory=Playback)
    opening: str = ""
    quiet_since: float = field(init=False)

    usage: Usage = field(default_factory=Usage)
    billing: Billing | None = None
    reasoning_apart: bool = False  # its tokens are not among the completion's
    queue_seconds: float | None = None  # these three are the provider's own account
    prompt_seconds: float | None = None
    processing_seconds: float | None = None

    tool_calls: list[ToolCall] = field(default_factory=list)
    provider_tools: list[ProviderToolCall] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # these two only with keep_words
    error_message: str = ""

    _now: float = field(init=False)
    _transcript_seconds: float = 0.0
    _last_words: str = ""
    _owes_answer: bool = True
    _think: ReasoningFilter = field(default_factory=ReasoningFilter)
    _markup: MarkupFinder = field(default_factory=MarkupFinder)
    _undecided_since: float | None = None
    _phrase: PhraseFinder = field(init=False)

    def __post_init__(self) -> None:
        self.quiet_since = self._now = self.start
        self._phrase = PhraseFinder(self.phrase_min_chars)

    @property
    def chose_silence(self) -> bool:
        """It finished with a turn marker and nothing else."""
        return self.turn_marker is not None and self.first_answer is None and self.finished is not None

    @property
    def needs_no_answer(self) -> bool:
        """It finished without one, and that is as it should be."""
        excused = self.turn_marker is not None or not self._owes_answer
        return excused and self.first_answer is None and self.finished is not None

    @property
    def is_rate_limited(self) -> bool:
        """Some providers say so within a stream."""
        return self.status == 429 or bool(self.error and _RATE_LIMIT.search(self.error))

    @property
    def leaked_markup(self) -> Markup | None:
        if is_tool_call(self.opening):
            return Markup.TOOL_CALL
        return self._markup.found or (Markup.REASONING if self._think.thought_aloud else None)

    @property
    def is_structured(self) -> bool:
        """Its text is JSON, so nothing on the wire shows which part of it is spoken."""
        return bool(_JSON.match(self.opening)) and not is_tool_call(self.opening)

    @property
    def ends_in_question(self) -> bool:
        return is_question(self._last_words)

    @property
    def speech_seconds(self) -> float:
        """Of audio that went some other way, there is only the transcript to tell by."""
        return self.playback.seconds or (self._transcript_seconds if self.first_audio else 0.0)

    @property
    def last_event(self) -> float:
        return self._now

    def owes_no_answer(self) -> None:
        self._owes_answer = False

    def finish_is_unknown(self) -> None:
        self.unknown_finish = True

    def set_aside(self) -> None:
        self.aside = True

    def connected(self, reused: bool | None, seconds: float | None) -> None:
        self.connection_reused, self.connect_seconds = reused, seconds

    def head_arrived(self, now: float | None, status: int, request_id: str | None) -> None:
        """`now` is None for a response on a socket, whose head came with the handshake."""
        self.headers, self.status, self.provider_request_id = now, status, request_id
        self.refused = status >= 400 and is_about_the_account(status)

    def event_arrived(self, now: float) -> None:
        self._now = now
        if self.first_chunk is None:
            self.first_chunk = now

    def body_arrived(self, now: float) -> None:
        """The whole of a reply that was not streamed."""
        self._now = now

    def identify(self, *, model: Any = None, response_id: Any = None, request_id: Any = None) -> None:
        self.served_model = model or self.served_model
        self.response_id = response_id or self.response_id
        self.provider_request_id = self.provider_request_id or request_id

    def report(self, usage: Usage, billing: Billing | None = None, *, reasoning_apart: bool = False) -> None:
        """Providers repeat their counts, or give a few at a time. The last of each stands."""
        self.usage = Usage(*(old if new is None else new for old, new in zip(self.usage, usage, strict=True)))
        self.billing = billing or self.billing
        self.reasoning_apart |= reasoning_apart

    def queued_for(self, seconds: float) -> None:
        self.queue_seconds = seconds

    def read_prompt_in(self, seconds: float) -> None:
        self.prompt_seconds = seconds

    def reasoning(self) -> None:
        if self.first_reasoning is None:
            self.first_reasoning = self._now
        self.last_reasoning = self._now
        if self.first_answer is not None:
            self._output()

    def text(self, piece: str) -> None:
        if self.first_content is None:
            is_padding, piece = piece.isspace(), self._think.feed(piece)
            if self._think.thought and not is_padding:
                self.reasoning()
            if piece and piece[0] in TURN_MARKERS:
                self.turn_marker, piece = self._now, piece.lstrip(TURN_MARKERS + " \n\ufe0f")
            if not piece:
                self._undecided_since = (self._undecided_since or self._now) if self._think.undecided else None
                return
            self._content_began()
        self._output()
        self.transcript(piece)
        self._markup.feed(piece)
        self.playback.write(piece, self._now)
        if self.first_phrase is None and self._phrase.feed(piece):
            self.first_phrase = self._now
            self.playback.begin(self._now)
        if self.keep_words:
            self.words.append(piece)

    def transcript(self, piece: str) -> None:
        """Words that the caller will hear, as text or as the reply's own audio."""
        if len(self.opening) < _OPENING:
            self.opening += piece[:_OPENING]
        self._last_words = self._last_words[-8:] + piece

    def transcript_lasts(self, seconds: float) -> None:
        self._transcript_seconds += seconds

    def audio(self, seconds: float | None) -> None:
        """None for audio that reaches the caller some other way, so that only its progress can be seen."""
        if self.first_audio is None:
            self.first_audio = self._now
        if seconds is not None:
            self.playback.play(seconds, self._now)
        self._output()

    def tool_call(self, name: Any) -> None:
        """A new call begins, which also shows that the one before it is whole."""
        self.tool_call_ended()
        if self.first_tool_call is None:
            self.first_tool_call = self._now
        if len(self.tool_calls) < MAX_TOOL_CALLS:
            self.tool_calls.append(ToolCall(text(name)[:128]))
        self._output()

    def tool_arguments(self, piece: Any) -> None:
        if piece and self.tool_calls:
            self._output()
            call = self.tool_calls[-1]
            if self.keep_words or (self.keep_arguments and len(call.arguments) < _ARGUMENTS):
                call.arguments += text(piece)

    def tool_call_ended(self) -> None:
        if self.first_tool_call is not None and self.tool_call_done is None:
            self.tool_call_done = self._now

    def provider_tool_began(self, name: Any) -> None:
        if len(self.provider_tools) < MAX_TOOL_CALLS:
            self.provider_tools.append(ProviderToolCall(text(name)[:128], self._now))

    def provider_tool_ended(self) -> None:
        if running := next((call for call in self.provider_tools if call.ended is None), None):
            running.ended = self._now

    def leave_provider_tools_to_the_agent(self) -> None:
        """Those that no words followed are the reply's tool calls: the agent must ask for another to speak of them."""
        last_output = self.quiet_since
        for call in self.provider_tools:
            if call.ended is None or call.ended > last_output:
                self.tool_call(call.name)

    def _output(self) -> None:
        """Part of the answer arrived."""
        now = self._now
        if self.first_answer is None:
            self.first_answer = now
        elif now - self.quiet_since > self.longest_gap:
            self._gap_until(now)
        self.quiet_since = now

    def finish(self, reason: Any = None) -> None:
        self.finish_reason = reason or self.finish_reason
        if self.finished is not None:
            return
        if self.first_content is None and self._think.undecided:
            self._content_began()
            self._phrase.feed(self._think.undecided)
        if self.first_answer is not None:
            self._output()  # silence before the finish is a gap too
        if self._phrase.has_words and self.first_phrase is None and not self.error:
            self.first_phrase = self._now
        if not self.error:
            self.tool_call_ended()
        self.playback.flush(self._now)
        self.finished = self._now

    def mark_end(self, reason: Any = None) -> None:
        self.finish(reason)
        if self.end_marker is None:
            self.end_marker = self._now

    def fail(self, error: Any) -> None:
        """Keeps the type and code alone: messages quote prompts and keys."""
        if self.error is None:
            parts = (str(dig(error, key) or "") for key in ("type", "status", "code"))
            codes = dict.fromkeys(part for part in parts if _CODE.fullmatch(part) and part != "error")
            self.error = ":".join(codes) or "error"
            self.refused = is_about_the_account(self.status, error)
            if self.keep_words:
                self.error_message = text(dig(error, "message") or dig(error, "detail") or error)

    def lost_whole(self, reply: "Timeline") -> None:
        """That reply came as one body where a stream was asked for. It is billed, but the agent gets nothing of it."""
        self.error, self.error_message = reply.error or "not_streamed", reply.error_message
        self.usage, self.served_model, self.response_id = reply.usage, reply.served_model, reply.response_id
        self.billing, self.reasoning_apart = reply.billing, reply.reasoning_apart

    def missed(self) -> None:
        """Part of the reply could not be read."""
        self.partly_unread, self.fault = True, "unwatched"

    def interrupt(self, reason: Any) -> None:
        """The provider says that the caller cut in."""
        self.finish_reason = reason
        self.close(Ending.LEFT, self._now)

    def beaten(self, now: float) -> None:
        """Another attempt won, even if this one ended well a moment too late."""
        self.ending = None
        self.close(Ending.BEATEN, now)

    def discount(self, seconds: float) -> None:
        """Time spent waiting for the agent to read is not the provider's silence."""
        self.quiet_since += seconds
        self.playback.postpone(seconds)

    def close(self, ending: Ending, now: float, fault: str | None = None) -> None:
        if self.ending is None:
            self.ending, self.ended, self.fault = ending, now, fault or self.fault
            if self.finished is None:
                self.playback.flush(now)
            if self.first_answer is not None and now - self.quiet_since > self.longest_gap:
                self._gap_until(now)

    def _gap_until(self, now: float) -> None:
        if self.finished is None:
            self.longest_gap, self.longest_gap_began = now - self.quiet_since, self.quiet_since

    def _content_began(self) -> None:
        self.first_content = self._undecided_since or self._now
        if self.first_answer is None:
            self.first_answer = self.quiet_since = self.first_content
