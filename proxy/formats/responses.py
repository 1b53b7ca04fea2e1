"""The Responses API, over HTTP or WebSocket."""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from proxy.formats.base import RequestSummary, WireFormat
from proxy.lenient import ANY, count, decode, dig, objects, text
from proxy.model.enums import EscapePlace
from proxy.prompt.composer import Body, Composer, is_system, message, plain_turn, prefix_field, with_leading_system
from proxy.prompt.conversation import Conversation, Part, conversation_of, said, tool_call, tool_result
from proxy.prompt.hazards import Hazard, setting
from proxy.prompt.repair import Fields, RepairMap, RepairSite
from proxy.prompt.spans import with_fields
from proxy.watch.billing import openai_billing
from proxy.watch.finishes import finishes, judge_finish
from proxy.watch.sockets import MAX_OPEN, ResponseKeeper
from proxy.watch.timeline import Ending, Timeline, Usage

# A response's status, or the reason why it is incomplete.
FINISHES = finishes(
    good="completed incomplete cancelled max_output_tokens max_tokens max_messages reasoning_deadline_exceeded",
    deferred="queued in_progress steered",
    failed="failed content_filter",
)
# Calls that the agent must run. The provider's own tools, such as web search, are no answer.
_TOOL_ITEMS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "mcp_approval_request",
)
_PROVIDER_TOOL_ITEMS = ("mcp_call", "web_search_call", "file_search_call", "code_interpreter_call")
_SIDES = ("input", "output")
_TEXT = ("response.output_text.delta", "response.refusal.delta")
_REASONING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class _Request(Struct, gc=False):
    type: Any = None  # this and the next two only on a socket
    stream_id: Any = None
    generate: Any = None
    model: Any = None
    stream: Any = None
    call: Any = None  # Vapi's
    previous_response_id: Any = None
    conversation: Any = None
    prompt: Any = None
    background: Any = None
    store: Any = None


class _Event(Struct, gc=False):
    type: Any = None
    stream_id: Any = None
    delta: Any = None
    item: Any = None
    response: Any = None
    error: Any = None
    code: Any = None
    message: Any = None


_REQUEST, _EVENT = msgspec.json.Decoder(_Request), msgspec.json.Decoder(_Event)


def _summarise(path: str, body: bytes) -> RequestSummary | None:
    if (request := decode(body, _REQUEST)) is None:
        return None
    stored = request.previous_response_id or request.conversation or request.prompt or request.background
    return RequestSummary(
        request.model,
        request.stream is True,
        dig(request.call, "id"),
        uses_stored_state=bool(stored),
        stores_reply=request.store is not False,
    )


def _conversation(request: dict[str, Any]) -> Conversation:
    given, held = request.get("input"), request.get("previous_response_id") or request.get("conversation")
    parts = said("user", given) if isinstance(given, str) else [p for item in objects(given) for p in _parts(item)]
    return conversation_of(request.get("tools"), request.get("instructions"), parts)._replace(
        continues=text(dig(held, "id") or held), can_be_continued=True, keeps_its_name=bool(request.get("conversation"))
    )


def _parts(item: dict[str, Any]) -> list[Part]:
    kind, for_agent = item.get("type"), item.get("execution") == "client"
    if kind in ("function_call", "custom_tool_call") or (for_agent and kind == "tool_search_call"):
        return [tool_call(item.get("name") or kind, item.get("arguments") or item.get("input"), item.get("call_id"))]
    if kind in ("function_call_output", "custom_tool_call_output") or (for_agent and kind == "tool_search_output"):
        return [tool_result(item.get("output"), item.get("call_id"))]
    return said(item.get("role"), item.get("content"))


def _sites(item: Fields) -> Iterator[RepairSite]:
    if item["role"].is_word(b"developer", b"system", b"user"):
        yield from item["content"].texts(EscapePlace.LATE_RESULT)
    elif item["type"].is_word(b"function_call_output", b"custom_tool_call_output"):
        yield from item["output"].texts(EscapePlace.TOOL_RESULT)
    elif item["type"].is_word(b"function_call"):
        yield from item["arguments"].texts(EscapePlace.TOOL_ARGUMENTS)


class ResponsesReader:
    __slots__ = ("_timeline",)

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline

    def event(self, data: bytes) -> None:
        if event := decode(data, _EVENT):
            self.read(event)

    def whole(self, data: bytes) -> None:
        self._end(decode(data, ANY))

    def read(self, event: _Event) -> None:
        timeline, kind = self._timeline, event.type
        if kind in _TEXT:
            if words := text(event.delta):
                timeline.text(words)
        elif kind in _ARGUMENTS:
            timeline.tool_arguments(event.delta)
        elif kind in _REASONING:
            timeline.reasoning()
        elif kind == "response.output_item.added":
            self._item_began(event.item)
            if dig(event.item, "type") in _PROVIDER_TOOL_ITEMS:
                timeline.provider_tool_began(event.item.get("name") or event.item["type"])
        elif kind in ("response.function_call_arguments.done", "response.output_item.done"):
            timeline.tool_call_ended()
            if dig(event.item, "type") in _PROVIDER_TOOL_ITEMS:
                timeline.provider_tool_ended()
        elif kind in _ENDS:
            self._end(event.response)
        elif kind == "error" or event.error:
            timeline.fail(event.error or {"code": event.code, "message": event.message})
        elif event.response:
            timeline.identify(model=dig(event.response, "model"), response_id=dig(event.response, "id"))

    def _item_began(self, item: Any) -> None:
        if dig(item, "type") == "reasoning":
            self._timeline.reasoning()
        elif dig(item, "type") in _TOOL_ITEMS or dig(item, "execution") == "client":
            self._timeline.tool_call(item.get("name") or item["type"])
            self._timeline.tool_arguments(item.get("arguments"))

    def _end(self, response: Any) -> None:
        timeline, usage, status = self._timeline, dig(response, "usage"), dig(response, "status")
        if timeline.first_answer is None:  # nothing was streamed
            for item in objects(dig(response, "output")):
                self._item_began(item)
                for part in objects(item.get("content")) if item.get("type") == "message" else ():
                    timeline.text(text(part.get("text") or part.get("refusal")))
        if dig(response, "error") or status == "failed":
            timeline.fail(dig(response, "error"))
        timeline.identify(model=dig(response, "model"), response_id=dig(response, "id"))
        read_usage(timeline, usage, dig(response, "service_tier"))
        reason = dig(response, "incomplete_details", "reason") or status
        judge_finish(timeline, reason, FINISHES)
        timeline.mark_end(reason)


def read_usage(timeline: Timeline, usage: Any, tier: Any = None) -> None:
    """Realtime says "token" where Responses says "tokens"."""
    given, made = (dig(usage, f"{side}_tokens_details") or dig(usage, f"{side}_token_details") for side in _SIDES)
    prompt, completion = (count(dig(usage, f"{side}_tokens")) for side in _SIDES)
    reasoning = count(dig(made, "reasoning_tokens"))
    apart = bool(reasoning and prompt and completion and dig(usage, "total_tokens") == prompt + completion + reasoning)
    cached, billing = count(dig(given, "cached_tokens")), openai_billing(usage, given, made, tier)
    timeline.report(Usage(prompt, cached, completion, reasoning), billing, reasoning_apart=apart)


class _Open(NamedTuple):
    stream: str
    timeline: Timeline
    measured: bool  # a warm-up has no answer to wait for, and no record
    request: bytes


class ResponsesSocket:
    """The provider answers each `response.create` in turn, within each `stream_id`.

    A `response.steer` adds the caller's words to a response in progress. When that ends, the provider begins its
    successor unasked. The successor's clock starts at the steer.
    """

    def __init__(self, keeper: ResponseKeeper) -> None:
        self._keeper = keeper
        self._open: deque[_Open] = deque()
        self._trailing: set[str] = set()  # streams whose response ended on an error, and may send more
        self._steered: dict[
            str, list[tuple[float, bytes]]
        ] = {}  # by stream: when, and the request that each amounts to
        self._successors: dict[str, _Open] = {}  # by stream: those that are owed, and have not begun

    @property
    def timelines(self) -> list[Timeline]:
        return [each.timeline for each in self._open if each.measured]

    @property
    def can_reconnect(self) -> bool:
        return not self.timelines

    def from_agent(self, data: bytes, now: float) -> None:
        request = decode(data, _REQUEST) or _Request()
        stream = text(request.stream_id)
        if request.type == "response.create":
            self._steered.pop(stream, None)
            self._open.append(self._opened(stream, now, data, measured=request.generate is not False))
            if len(self._open) > MAX_OPEN:
                self._end(0, Ending.BROKEN, now, "unanswered")
        elif request.type == "response.steer":
            self._steer(request.previous_response_id, data, now)
        elif request.type == "response.cancel" and (at := self._first_of(stream)) is not None:
            self._open[at].timeline.close(Ending.LEFT, now)

    def from_provider(self, data: bytes, now: float) -> None:
        event = decode(data, _EVENT) or _Event()
        kind, stream = text(event.type), text(event.stream_id)
        if stream in self._trailing and kind not in ("response.created", "error"):
            return
        if kind.startswith("response.steer."):
            if kind == "response.steer.failed" and len(self._steered.get(stream, ())) > 1:
                self._steered[stream].pop()  # the earlier ones stand
            elif kind != "response.steer.accepted":
                self._give_up_successor(stream, event.error, now)
            return
        if kind == "response.created":
            self._successors.pop(stream, None)
            if self._first_of(stream) is None and len(self._open) < MAX_OPEN:  # nobody asked for it
                self._open.append(self._opened(stream, now, b""))
        at = self._first_of(stream)
        if at is None or not (kind.startswith("response.") or kind == "error"):
            return
        self._trailing.discard(stream)
        stream, timeline, measured, _ = self._open[at]
        begun = timeline.first_chunk is not None
        if timeline.ending is None:  # what follows a cancel was never heard
            timeline.event_arrived(now)
            ResponsesReader(timeline).read(event)
        if kind == "response.created" and measured:
            self._keeper.accept(timeline)
        if kind in (*_ENDS, "response.cancelled", "error"):
            if kind == "error" and (begun or timeline.ending) and len(self._trailing) < MAX_OPEN:
                self._trailing.add(stream)
            self._end(at, Ending.LEFT if kind == "response.cancelled" else Ending.COMPLETE, now)
            steered = self._steered.pop(stream, None)
            if steered and timeline.finished is not None and not (timeline.error or timeline.tool_calls):
                self._successors[stream] = successor = self._opened(stream, *steered[0])
                self._open.appendleft(successor)

    def close(self, ending: Ending, now: float, fault: str | None) -> None:
        while self._open:
            self._end(0, ending, now, fault)

    def _opened(self, stream: str, start: float, request: bytes, *, measured: bool = True) -> _Open:
        return _Open(stream, self._keeper.open(start, request) if measured else Timeline(start), measured, request)

    def _steer(self, response_id: Any, data: bytes, now: float) -> None:
        if parent := next((each for each in self._open if each.timeline.response_id == response_id), None):
            added = {"previous_response_id": response_id, "input": dig(decode(data, ANY), "input")}
            steers = self._steered.setdefault(parent.stream, [])
            steers[MAX_OPEN:] = [(now, b"" if steers else with_fields(parent.request, added) or data)]

    def _give_up_successor(self, stream: str, error: Any, now: float) -> None:
        self._steered.pop(stream, None)
        owed = self._successors.pop(stream, None)
        if (at := next((at for at, each in enumerate(self._open) if each is owed), None)) is not None:
            if dig(error, "code") == "successor_creation_failed":
                self._open[at].timeline.fail(error)
                self._end(at, Ending.COMPLETE, now)
            else:  # the agent is told to ask again
                self._keeper.discard(self._open[at].timeline)
                del self._open[at]

    def _first_of(self, stream: str) -> int | None:
        # A message that names no stream may still be about one: Pipecat takes it for the newest.
        newest = len(self._open) - 1 if self._open and not stream else None
        return next((at for at, each in enumerate(self._open) if each.stream == stream), newest)

    def _end(self, at: int, ending: Ending, now: float, fault: str | None = None) -> None:
        _, timeline, measured, _ = self._open[at]
        del self._open[at]
        timeline.close(ending, now, fault)
        if measured:
            self._keeper.close(timeline)


def _own_messages(events: list[Body]) -> list[Body]:
    """An item's encrypted reasoning is whole only when the item is done."""
    done = objects([event.get("item") for event in events if event.get("type") == "response.output_item.done"])
    output = done or [item for event in events for item in objects(dig(event, "response", "output"))]
    return [{name: value for name, value in item.items() if value is not None} for item in output]


def _tool_results(own: list[Body], result: str) -> list[Body]:
    calls = (item for item in own if item.get("type") == "function_call")
    return [{"type": "function_call_output", "call_id": call.get("call_id"), "output": result} for call in calls]


def _add_prefix(request: Body, prefix: str) -> None:
    prefix_field(request, "instructions", prefix)
    for tool in [tool for tool in objects(request.get("tools")) if tool.get("type") == "function"][:1]:
        prefix_field(tool, "description", prefix)


def _with_system(body: bytes, prompt: str) -> bytes | None:
    request = decode(body, ANY)
    if not dig(request, "instructions") and any(map(is_system, objects(dig(request, "input"))[:1])):
        return with_leading_system(body, "input", prompt)
    return with_fields(body, {"instructions": prompt})


_COMPOSER = Composer(
    opening=lambda system, words: {"instructions": system, "input": [message("user", words)]},
    tool=lambda tool: {"type": "function", **tool._asdict(), "strict": False},
    settings=lambda cap, host, fields: {"stream": True, "store": False, "max_output_tokens": cap},
    history="input",
    own_messages=_own_messages,
    tool_results=_tool_results,
    next_turn=plain_turn,
    add_prefix=_add_prefix,
    with_system=_with_system,
)
_HAZARDS = (
    setting("reasoning"),
    Hazard(
        "encrypted reasoning, which only its maker can read",
        lambda request: any(item.get("encrypted_content") for item in objects(request.get("input"))),
    ),
)

FORMAT = WireFormat(
    name="responses",
    path=re.compile(r"/responses\Z"),
    endpoint="/responses",
    feature_headers=("openai-beta",),
    summarise=_summarise,
    repair_sites=RepairMap(lambda request: request["input"].items(), _sites),
    conversation=_conversation,
    prompt_fields=("tools", "instructions", "input"),
    names_stored_things=re.compile(rb'"(?:item_reference|file_id|vector_store_ids|encrypted_content)"'),
    recognises=lambda request: bool(request.get("input")),
    composer=_COMPOSER,
    hazards=_HAZARDS,
    reader=ResponsesReader,
    cap_finishes=("max_output_tokens", "max_tokens"),
    socket_reader=ResponsesSocket,
)
