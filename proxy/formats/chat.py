"""Chat Completions, in every provider's dialect."""

import re
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

import msgspec
from msgspec import Struct

from proxy.formats import gemini, messages
from proxy.formats.base import RequestSummary, WireFormat
from proxy.lenient import ANY, count, decode, dig, objects, text
from proxy.model.enums import EscapePlace
from proxy.prompt.composer import Body, Composer, gathered, gathered_blocks, message, prefix_field, with_leading_system
from proxy.prompt.conversation import Conversation, Part, conversation_of, said, tool_call, tool_result
from proxy.prompt.hazards import Hazard, setting
from proxy.prompt.repair import Fields, RepairMap, RepairSite
from proxy.watch.billing import openai_billing
from proxy.watch.finishes import finishes, judge_finish
from proxy.watch.speech import seconds_of_audio
from proxy.watch.timeline import Timeline, Usage

_OWN_FINISHES = finishes(
    good="stop length tool_calls function_call eos eos_token model_length",
    failed="""error abort content_filter function_call_filter insufficient_system_resource network_error sensitive
    repetition guardrail_intervened content_filtered""",
)
FINISHES = messages.FINISHES | gemini.FINISHES | _OWN_FINISHES  # gateways pass on the reasons of the model behind them
# Where a usage object may hold each count. The first that is there stands.
_CACHED = (
    ("prompt_tokens_details", "cached_tokens"),
    ("prompt_token_details", "cached_tokens"),
    ("prompt_cache_hit_tokens",),
    ("num_cached_tokens",),
    ("cached_tokens",),
)
_OPENING = 1000  # characters
_REASONING = (("completion_tokens_details", "reasoning_tokens"), ("reasoning_tokens",))
_CAPS = ("max_tokens", "max_completion_tokens")
_GIVEN_BACK = ("content", "reasoning", "reasoning_content", "reasoning_details", "extra_content")


class _Request(Struct, gc=False):
    model: Any = None
    stream: Any = None
    call: Any = None  # Vapi's


class _Delta(Struct, gc=False):
    content: Any = None
    refusal: Any = None
    audio: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None
    extra_content: Any = None
    tool_calls: Any = None
    function_call: Any = None


class _Choice(Struct, gc=False):
    index: Any = 0
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: Any = None
    usage: Any = None  # Moonshot's


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    id: Any = None
    model: Any = None
    error: Any = None
    code: Any = None
    usage: Any = None
    service_tier: Any = None
    x_groq: Any = None
    time_info: Any = None
    timings: Any = None


_REQUEST, _CHUNK = msgspec.json.Decoder(_Request), msgspec.json.Decoder(_Chunk)


def _summarise(path: str, body: bytes) -> RequestSummary | None:
    request = decode(body, _REQUEST)
    return RequestSummary(request.model, request.stream is True, dig(request.call, "id")) if request else None


def _recognises(request: dict[str, Any]) -> bool:
    tools_fit = all("input_schema" not in tool for tool in objects(request.get("tools")))
    return bool(objects(request.get("messages"))) and tools_fit and not request.get("system")


def _conversation(request: dict[str, Any]) -> Conversation:
    parts = (part for message in objects(request.get("messages")) for part in _parts(message))
    return conversation_of(request.get("tools") or request.get("functions"), None, parts)


def _parts(message: dict[str, Any]) -> Iterator[Part]:
    if message.get("role") in ("tool", "function"):
        yield tool_result(message.get("content"), message.get("tool_call_id"))
        return
    yield from said(message.get("role"), message.get("content"))
    old_style = [{"function": message["function_call"]}] if message.get("function_call") else []
    for call in objects(message.get("tool_calls")) + old_style:
        function = call.get("function") or call.get("custom")
        yield tool_call(dig(function, "name"), dig(function, "arguments") or dig(function, "input"), call.get("id"))


def _sites(message: Fields) -> Iterator[RepairSite]:
    if message["role"].is_word(b"tool", b"function"):
        yield from message["content"].texts(EscapePlace.TOOL_RESULT)
    elif message["role"].is_word(b"developer", b"system", b"user"):
        yield from message["content"].texts(EscapePlace.LATE_RESULT)
    elif message["role"].is_word(b"assistant"):
        functions = [call.fields()["function"] for call in message["tool_calls"].items()]
        for function in (*functions, message["function_call"]):
            yield from function.fields()["arguments"].texts(EscapePlace.TOOL_ARGUMENTS)


def _has_detail(delta: _Delta) -> bool:
    return any(item.get("text") or item.get("summary") or item.get("data") for item in objects(delta.reasoning_details))


class ChatReader:
    __slots__ = ("_call", "_call_is_closed", "_flagged", "_timeline")

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._call: dict[str, Any] = {}
        self._call_is_closed = False  # its arguments may be whole
        self._flagged = ""  # the opening of text that Gemini flagged as thought

    def event(self, data: bytes) -> None:
        timeline = self._timeline
        if data[:6] == b"[DONE]":
            timeline.mark_end()
            return
        chunk = decode(data, _CHUNK)
        if chunk is None:
            for item in objects(decode(data, ANY)):  # Gemini wraps errors in a list
                if item.get("error"):
                    timeline.fail(item["error"])
            return
        if chunk.model != timeline.served_model or not timeline.response_id:
            timeline.identify(model=chunk.model, response_id=chunk.id)
        if error := chunk.error:
            timeline.fail({"code": chunk.code, "message": error} if isinstance(error, str) else error)
        for choice in chunk.choices or ():
            if choice.index:  # the caller hears one choice
                continue
            if delta := choice.delta or choice.message:
                self._delta(delta)
            if choice.finish_reason:
                self._finish(choice.finish_reason)
            if choice.usage:
                self._usage(choice.usage, chunk.service_tier)
        if chunk.usage or chunk.x_groq or chunk.time_info or chunk.timings:
            self._figures(chunk)

    whole = event

    def _finish(self, reason: Any) -> None:
        timeline = self._timeline
        if self._flagged and reason == "stop" and timeline.first_answer is None:
            timeline.text(self._flagged)  # it was the answer after all, which could not be known until now
        judge_finish(timeline, reason, FINISHES)
        timeline.finish(reason)

    def _delta(self, delta: _Delta) -> None:
        timeline, content = self._timeline, delta.content
        if delta.reasoning or delta.reasoning_content or (delta.reasoning_details and _has_detail(delta)):
            timeline.reasoning()
        if content:
            if delta.extra_content and dig(delta.extra_content, "google", "thought"):
                timeline.reasoning()
                self._flagged = (self._flagged + text(content).removeprefix("<thought>"))[:_OPENING]
            elif type(content) is str:
                timeline.text(content)
            else:
                self._parts(content)
        if (delta.refusal or delta.audio) and (words := text(delta.refusal or dig(delta.audio, "transcript"))):
            timeline.text(words)
        if delta.audio and (audio := dig(delta.audio, "data")):
            timeline.audio(seconds_of_audio(len(text(audio))))
        if delta.tool_calls or delta.function_call:
            for piece in objects(delta.tool_calls or [{"function": delta.function_call}]):
                self._tool_piece(piece)

    def _parts(self, content: Any) -> None:
        for part in objects(content):
            if part.get("thinking"):
                self._timeline.reasoning()
            elif words := text(part.get("text")):
                self._timeline.text(words)

    def _tool_piece(self, piece: dict[str, Any]) -> None:
        marks = {key: piece[key] for key in ("index", "id") if piece.get(key) not in (None, "")}
        body = piece.get("function") or piece.get("custom")
        name, arguments = dig(body, "name"), dig(body, "arguments") or dig(body, "input")
        if not self._timeline.tool_calls or (name and self._is_another_call(marks | {"name": name}, text(arguments))):
            self._call, self._call_is_closed = marks | {"name": name}, False
            self._timeline.tool_call(name)
        self._timeline.tool_arguments(arguments)
        if written := text(arguments).rstrip():
            self._call_is_closed = written.endswith("}")

    def _is_another_call(self, marks: dict[str, Any], arguments: str) -> bool:
        """Providers tell calls apart by index, by id, by both or by neither. Some repeat the name in every piece."""
        if any(self._call.get(key) not in (None, "", value) for key, value in marks.items() if key != "name"):
            return True
        if "id" in marks:
            return False
        starts_again = self._call_is_closed and (arguments.startswith("{") or not (arguments or "index" in marks))
        return starts_again or ("index" not in marks and marks["name"] != self._call["name"])

    def _usage(self, usage: Any, tier: Any) -> None:
        prompt, completion, total = (count(dig(usage, f"{kind}_tokens")) for kind in ("prompt", "completion", "total"))
        # Gemini gives its reasoning only in the total. xAI names it, and leaves it out of the completion too.
        apart = total - prompt - completion if total and prompt and completion is not None else 0
        cached, reasoning = (count(*(dig(usage, *place) for place in places)) for places in (_CACHED, _REASONING))
        reasoning = apart if reasoning is None and apart > 0 else reasoning
        given, made = dig(usage, "prompt_tokens_details"), dig(usage, "completion_tokens_details")
        billing = openai_billing(usage, given, made, tier)
        self._timeline.report(
            Usage(prompt, cached, completion, reasoning), billing, reasoning_apart=0 < apart == reasoning
        )

    def _figures(self, chunk: _Chunk) -> None:
        timeline = self._timeline
        if error := dig(chunk.x_groq, "error"):
            timeline.fail(error)
        timeline.identify(request_id=dig(chunk.x_groq, "id"))
        usage = chunk.usage or dig(chunk.x_groq, "usage")
        self._usage(usage, chunk.service_tier)
        if timeline.usage.cached is None:
            timeline.report(Usage(cached=count(dig(chunk.timings, "cache_n"))))
        queue = dig(chunk.time_info or usage, "queue_time")
        if count(queue) is not None:
            timeline.queued_for(queue)
        if count(seconds := dig(chunk.time_info or usage, "prompt_time")) is not None:  # Cerebras and Groq
            timeline.read_prompt_in(seconds)
        elif count(ms := dig(chunk.timings, "prompt_ms")) is not None:  # llama.cpp
            timeline.read_prompt_in(ms / 1000)


def _settings(cap: int, host: str, fields: Mapping[str, Any]) -> Body:
    # OpenAI's newer models refuse the old name, and several other providers know only that one.
    name = _CAPS[host.endswith((".openai.com", ".azure.com")) or fields.get("max_tokens", 1) is None]
    capped = {} if any(fields.get(each) for each in _CAPS) else {name: cap}
    return {"stream": True, "stream_options": {"include_usage": True}, **dict.fromkeys(_CAPS), **capped}


def _own_messages(events: list[Body]) -> list[Body]:
    choices = (choice for event in events for choice in objects(event.get("choices")) if not choice.get("index"))
    deltas = objects([choice.get("delta") for choice in choices])
    deltas = [delta for delta in deltas if not dig(delta, "extra_content", "google", "thought")]
    if any(isinstance(delta.get("content"), list) for delta in deltas):  # Mistral's thinking, then plain strings
        for delta in (delta for delta in deltas if text(delta.get("content"))):
            delta["content"] = [{"type": "text", "text": delta["content"]}]
    whole = gathered(deltas, (*_GIVEN_BACK, "tool_calls"))
    own = {name: whole[name] for name in _GIVEN_BACK if whole.get(name)}
    for name in (name for name in own if isinstance(own[name], list)):
        own[name] = gathered_blocks(objects(own[name]), ("text", "summary", "thinking"))
    if "reasoning_content" in whole:  # DeepSeek wants it even when it is empty
        own["reasoning_content"] = whole["reasoning_content"]
    return [{"role": "assistant", **own, "tool_calls": _whole_calls(objects(whole.get("tool_calls")))}]


def _whole_calls(pieces: list[Body]) -> list[Body]:
    """The reader knows where one call ends and the next begins."""
    timeline, calls = Timeline(0, keep_words=True), list[Body]()
    reader = ChatReader(timeline)
    for piece in pieces:
        reader.event(msgspec.json.encode({"choices": [{"delta": {"tool_calls": [piece]}}]}))
        if len(calls) < len(timeline.tool_calls):
            calls.append({"id": f"call{len(calls):05}", "type": "function"})  # some servers give no id
        calls[-1] |= {name: piece[name] for name in ("id", "extra_content") if piece.get(name)}
    return [
        call | {"function": {"name": read.name, "arguments": read.arguments or "{}"}}
        for call, read in zip(calls, timeline.tool_calls, strict=True)
    ]


def _next_turn(own: list[Body], assistant: str, user: str) -> list[Body]:
    # DeepSeek wants this field in every message of a turn that called a tool.
    thought = {"reasoning_content": ""} if "reasoning_content" in own[0] else {}
    return [message("assistant", assistant) | thought, message("user", user)]


def _add_prefix(request: Body, prefix: str) -> None:
    for first in objects(request.get("messages"))[:1]:
        prefix_field(first, "content", prefix)
    for function in objects([tool.get("function") for tool in objects(request.get("tools"))])[:1]:
        prefix_field(function, "description", prefix)


_COMPOSER = Composer(
    opening=lambda system, words: {"messages": [message("system", system), message("user", words)]},
    tool=lambda tool: {"type": "function", "function": tool._asdict()},
    settings=_settings,
    history="messages",
    own_messages=_own_messages,
    tool_results=lambda own, result: [message("tool", result) | {"tool_call_id": call["id"]} for call in _calls(own)],
    next_turn=_next_turn,
    add_prefix=_add_prefix,
    with_system=lambda body, prompt: with_leading_system(body, "messages", prompt),
)


def _calls(history: Any) -> list[Body]:
    return [call for each in objects(history) for call in objects(each.get("tool_calls"))]


def _holds(request: Body, name: str) -> bool:
    history = objects(request.get("messages"))
    return any(each.get(name) is not None for each in history + _calls(history))


def _has_id_unlike(request: Body, pattern: str) -> bool:
    return any(not re.fullmatch(pattern, text(call.get("id"))) for call in _calls(request.get("messages")))


def _has_unsigned_call(request: Body) -> bool:
    """Only the turn since the caller last spoke is checked, and of parallel calls only the first."""
    turn = takewhile(lambda each: each.get("role") != "user", reversed(objects(request.get("messages"))))
    firsts = (call for each in turn for call in _calls([each])[:1])
    return any(not dig(call, "extra_content", "google", "thought_signature") for call in firsts)


def _has_call_without_reasoning(request: Body) -> bool:
    thinks = dig(request, "thinking", "type") != "disabled"
    return thinks and any(
        _calls([each]) and "reasoning_content" not in each for each in objects(request.get("messages"))
    )


_HAZARDS = (
    setting("reasoning_effort"),
    setting("thinking"),
    Hazard(
        "Gemini's thought signatures (`extra_content`)",
        lambda request: _holds(request, "extra_content"),
        except_at="gemini",
    ),
    Hazard(
        "`reasoning_content` in the history",
        lambda request: _holds(request, "reasoning_content"),
        except_at=r"deepseek\.com",
    ),
    Hazard(gemini.UNSIGNED_CALLS, _has_unsigned_call, only_at=gemini.WANTS_SIGNATURES),
    Hazard(
        "tool calls without the `reasoning_content` that DeepSeek wants",
        _has_call_without_reasoning,
        {"thinking": {"type": "disabled"}},
        only_at=r"deepseek\.com",
    ),
    Hazard(
        "tool-call ids that are not the nine letters or digits that Mistral wants",
        lambda request: _has_id_unlike(request, "[A-Za-z0-9]{9}"),
        only_at="(?:mi|magi|mini|code|dev)stral",
    ),
    Hazard(
        "tool-call ids longer than the 40 characters that OpenAI takes",
        lambda request: _has_id_unlike(request, ".{0,40}"),
        only_at=r"openai\.(?:azure\.)?com",
    ),
)

FORMAT = WireFormat(
    name="chat",
    path=re.compile(r"/chat/completions\Z"),
    endpoint="/chat/completions",
    other_key_headers=("api-subscription-key",),  # Sarvam's
    feature_headers=("openai-beta",),
    summarise=_summarise,
    repair_sites=RepairMap(lambda request: request["messages"].items(), _sites),
    conversation=_conversation,
    prompt_fields=("tools", "functions", "messages"),
    provider_tool_fields=("web_search_options", "search_parameters", "plugins", "data_sources", "compound_custom"),
    names_stored_things=re.compile(rb'"(?:file_id|vector_store_ids|encrypted_content|cached_content)"'),
    recognises=_recognises,
    composer=_COMPOSER,
    hazards=_HAZARDS,
    reader=ChatReader,
    cap_finishes=("length",),
)
