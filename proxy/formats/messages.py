"""Anthropic's Messages API."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from proxy.formats.base import RequestSummary, WireFormat
from proxy.lenient import ANY, count, decode, dig, objects, text
from proxy.model.enums import EscapePlace
from proxy.prompt.composer import Body, Composer, gathered, message, plain_turn, prefix_field, reworded
from proxy.prompt.conversation import Conversation, Part, conversation_of, said, tool_call, tool_result
from proxy.prompt.hazards import Hazard, setting
from proxy.prompt.repair import Fields, RepairMap, RepairSite
from proxy.prompt.spans import with_fields
from proxy.watch.billing import billing_of
from proxy.watch.finishes import finishes, judge_finish
from proxy.watch.timeline import Timeline, Usage

FINISHES = finishes(
    good="end_turn max_tokens stop_sequence tool_use model_context_window_exceeded",
    deferred="pause_turn compaction",
    failed="refusal server_timeout schema_enforcement_failed",
)
_STREAMED = ("text", "thinking", "signature", "partial_json")
_PROMPT_PARTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class _Request(msgspec.Struct, gc=False):
    model: Any = None
    stream: Any = None
    call: Any = None  # Vapi's
    container: Any = None


_REQUEST = msgspec.json.Decoder(_Request)


def _summarise(path: str, body: bytes) -> RequestSummary | None:
    if (request := decode(body, _REQUEST)) is None:
        return None
    return RequestSummary(request.model, request.stream is True, dig(request.call, "id"), bool(request.container))


def _recognises(request: dict[str, Any]) -> bool:
    own_shapes = request.get("system") or any("input_schema" in tool for tool in objects(request.get("tools")))
    return bool(own_shapes and objects(request.get("messages")))


def _conversation(request: dict[str, Any]) -> Conversation:
    parts = (part for message in objects(request.get("messages")) for part in _parts(message))
    return conversation_of(request.get("tools"), request.get("system"), parts)


def _parts(message: dict[str, Any]) -> Iterator[Part]:
    blocks = objects(message.get("content"))
    results = [block for block in blocks if block.get("type") == "tool_result"]
    yield from (tool_result(block.get("content"), block.get("tool_use_id")) for block in results)
    # Roles must take turns here, so frameworks merge a run of messages into one, with a block for each.
    if texts := [block for block in blocks if block.get("type") == "text"]:
        yield from (part for block in texts for part in said(message.get("role"), [block]))
    elif not results or len(results) < len(blocks):
        yield from said(message.get("role"), message.get("content"))
    for block in blocks:
        if block.get("type") == "tool_use":
            yield tool_call(block.get("name"), block.get("input"), block.get("id"))


def _sites(message: Fields) -> Iterator[RepairSite]:
    if message["role"].is_word(b"user", b"system"):
        yield from message["content"].texts(EscapePlace.LATE_RESULT)
    for block in (each.fields() for each in message["content"].items()):
        if block["type"].is_word(b"tool_result"):
            yield from block["content"].texts(EscapePlace.TOOL_RESULT)
        elif block["type"].is_word(b"tool_use"):
            yield from block["input"].strings_within(EscapePlace.TOOL_ARGUMENTS)


class MessagesReader:
    __slots__ = ("_in_tool_use", "_timeline", "_usage")

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._in_tool_use = False
        self._usage: dict[str, Any] = {}

    def event(self, data: bytes) -> None:
        timeline, event = self._timeline, decode(data, ANY)
        kind = dig(event, "type")
        if kind == "content_block_delta":
            self._piece(dig(event, "delta"))
        elif kind == "content_block_start":
            self._block(dig(event, "content_block"))
        elif kind == "content_block_stop":
            timeline.tool_call_ended()
        elif kind == "message_start":
            self._figures(dig(event, "message"))
        elif kind == "message_delta":
            self._figures(event)
            if reason := dig(event, "delta", "stop_reason"):
                judge_finish(timeline, reason, FINISHES)
                timeline.finish(reason)
        elif kind == "message_stop":
            timeline.mark_end()
        elif dig(event, "error"):
            timeline.fail(dig(event, "error"))

    def whole(self, data: bytes) -> None:
        message = decode(data, ANY)
        if dig(message, "error"):
            self._timeline.fail(dig(message, "error"))
        for block in objects(dig(message, "content")):
            self._block(block)
        self._figures(message)
        judge_finish(self._timeline, reason := dig(message, "stop_reason"), FINISHES)
        self._timeline.mark_end(reason)

    def _block(self, block: Any) -> None:
        kind = dig(block, "type")
        self._in_tool_use = kind == "tool_use"
        if self._in_tool_use:
            self._timeline.tool_call(block.get("name"))
            if block.get("input"):
                self._timeline.tool_arguments(msgspec.json.encode(block["input"]).decode())
        elif kind in ("thinking", "redacted_thinking"):
            self._timeline.reasoning()
        elif kind in ("server_tool_use", "mcp_tool_use"):
            self._timeline.provider_tool_began(block.get("name"))
        elif text(kind).endswith("_tool_result"):
            self._timeline.provider_tool_ended()
        else:
            self._piece(block)

    def _piece(self, delta: Any) -> None:
        if words := text(dig(delta, "text")):
            self._timeline.text(words)
        elif dig(delta, "thinking"):
            self._timeline.reasoning()
        elif self._in_tool_use:
            self._timeline.tool_arguments(dig(delta, "partial_json"))

    def _figures(self, holder: Any) -> None:
        timeline, usage = self._timeline, dig(holder, "usage")
        timeline.identify(model=dig(holder, "model"), response_id=dig(holder, "id"))
        if isinstance(usage, dict):  # the last event repeats only some of what the first gave
            self._usage |= {key: value for key, value in usage.items() if value is not None}
            _read_usage(timeline, self._usage)


def _read_usage(timeline: Timeline, usage: dict[str, Any]) -> None:
    # Anthropic counts cached tokens apart. Here they are part of the prompt, as everywhere else.
    parts = [tokens for part in _PROMPT_PARTS if (tokens := count(usage.get(part))) is not None]
    billing = billing_of(
        "fast" if usage.get("speed") == "fast" else usage.get("service_tier"),
        cache_write_tokens=usage.get("cache_creation_input_tokens"),
        cache_write_1h_tokens=dig(usage, "cache_creation", "ephemeral_1h_input_tokens"),
    )
    counts = Usage(
        prompt=sum(parts) if parts else None,
        cached=count(usage.get("cache_read_input_tokens")),
        completion=count(usage.get("output_tokens")),
        reasoning=count(dig(usage, "output_tokens_details", "thinking_tokens")),
    )
    timeline.report(counts, billing)


def _opening(system: str, words: str) -> Body:
    cached = {"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}  # nothing is cached unasked
    return {"system": [cached], "messages": [message("user", words)]}


def _own_messages(events: list[Body]) -> list[Body]:
    pieces: list[list[Body]] = []
    for event in events:
        if event.get("type") == "content_block_start":
            pieces.append(objects([event.get("content_block")]))
        elif event.get("type") == "content_block_delta" and pieces:
            pieces[-1].append({name: dig(event, "delta", name) for name in _STREAMED})
    blocks = [gathered(each, _STREAMED) for each in pieces]
    for block in blocks:
        if written := text(block.pop("partial_json", "")):
            block["input"] = decode(written.encode(), ANY) or {}
    # A blank text block may be sent, but is not taken back.
    return [
        message("assistant", [each for each in blocks if each.get("type") != "text" or text(each.get("text")).strip()])
    ]


def _blocks(history: Any, *kinds: str) -> list[Body]:
    return [block for each in objects(history) for block in objects(each.get("content")) if block.get("type") in kinds]


def _tool_results(own: list[Body], result: str) -> list[Body]:
    ids = [call.get("id") for call in _blocks(own, "tool_use")]
    return [message("user", [{"type": "tool_result", "tool_use_id": each, "content": result} for each in ids])]


def _add_prefix(request: Body, prefix: str) -> None:
    prefix_field(request, "system", prefix)
    for tool in [tool for tool in objects(request.get("tools")) if "input_schema" in tool][:1]:
        prefix_field(tool, "description", prefix)


def _also_fits(request: Body) -> bool:
    """With no system prompt and no tools, it looks like Chat Completions."""
    history = objects(request.get("messages"))
    return (
        bool(history)
        and not request.get("tools")
        and all(each.get("role") in ("user", "assistant") for each in history)
    )


_COMPOSER = Composer(
    opening=_opening,
    tool=lambda tool: {"name": tool.name, "description": tool.description, "input_schema": tool.parameters},
    settings=lambda cap, host, fields: {"stream": True, "max_tokens": cap},
    history="messages",
    own_messages=_own_messages,
    tool_results=_tool_results,
    next_turn=plain_turn,
    add_prefix=_add_prefix,
    with_system=lambda body, prompt: with_fields(body, {"system": reworded(dig(decode(body, ANY), "system"), prompt)}),
    also_fits=_also_fits,
)
_HAZARDS = (
    setting("thinking"),
    Hazard(
        "thinking blocks, whose signatures only their maker can check",
        lambda request: bool(_blocks(request.get("messages"), "thinking", "redacted_thinking")),
    ),
)

FORMAT = WireFormat(
    name="messages",
    path=re.compile(r"\A(?!.*/threads/).*/messages\Z"),  # the messages of OpenAI's threads are only stored
    endpoint="/messages",
    key_header="x-api-key",
    required_headers={"anthropic-version": "2023-06-01"},
    known_by=("anthropic-version",),
    feature_headers=("anthropic-beta", "anthropic-version"),
    summarise=_summarise,
    repair_sites=RepairMap(lambda request: request["messages"].items(), _sites),
    conversation=_conversation,
    prompt_fields=("tools", "system", "messages"),
    provider_tool_fields=("mcp_servers",),
    names_stored_things=re.compile(rb'"(?:file_id|encrypted_content)"'),
    recognises=_recognises,
    composer=_COMPOSER,
    hazards=_HAZARDS,
    reader=MessagesReader,
    cap_finishes=("max_tokens",),
)
