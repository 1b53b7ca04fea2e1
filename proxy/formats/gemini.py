"""Gemini's own API: generateContent and streamGenerateContent. The model, and whether it streams, are in the path."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby, takewhile
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from proxy.formats.base import RequestSummary, WireFormat
from proxy.lenient import ANY, count, decode, dig, objects, text
from proxy.model.enums import EscapePlace
from proxy.prompt.composer import Body, Composer, Tool, prefix_field
from proxy.prompt.conversation import Conversation, Kind, Part, conversation_of, tool_call, tool_result
from proxy.prompt.hazards import Hazard
from proxy.prompt.repair import Fields, RepairMap, RepairSite
from proxy.prompt.spans import with_fields
from proxy.watch.billing import billing_of
from proxy.watch.finishes import finishes, judge_finish
from proxy.watch.speech import seconds_of_audio
from proxy.watch.timeline import Timeline, Usage

FINISHES = finishes(
    good="STOP MAX_TOKENS",
    deferred="CONTINUATION",
    failed="""SAFETY RECITATION LANGUAGE OTHER BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION
    PUP_LIMITED_DISABLED MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS
    MISSING_THOUGHT_SIGNATURE NO_IMAGE IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION IMAGE_OTHER""",
)
WANTS_SIGNATURES = r"gemini-(?:[3-9]|[a-z-]+-latest)"
UNSIGNED_CALLS = "tool calls in the current turn without the thought signature that Gemini 3 wants"
_PATH = re.compile(r"/(?P<model>[^/]+?)(?::|%3[Aa])(?P<stream>streamG|g)enerateContent\Z")
_MEDIA = ("inlineData", "fileData")


class _Request(msgspec.Struct, gc=False):
    cached_content: Any = None
    cached: Any = msgspec.field(default=None, name="cachedContent")


_REQUEST = msgspec.json.Decoder(_Request)


def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def _field(holder: Any, name: str) -> Any:
    """A request may spell each name in either of two ways."""
    return dig(holder, name) or dig(holder, _snake_case(name))


def _listed(value: Any) -> list[dict[str, Any]]:
    """It may also give one object where a list is meant."""
    return [value] if isinstance(value, dict) else objects(value)


def _summarise(path: str, body: bytes) -> RequestSummary | None:
    found, request = _PATH.search(path.rstrip("/")), decode(body, _REQUEST)
    if not (found and request):
        return None
    cached = bool(request.cached or request.cached_content)  # a cache belongs to one model
    return RequestSummary(unquote(found["model"]), found["stream"] != "g", uses_stored_state=cached)


def _retarget(path: str, body: bytes, model: str | None, fields: Mapping[str, Any]) -> tuple[str, bytes | None]:
    if model and (found := _PATH.search(path.rstrip("/"))):
        path = (
            path[: found.start("model")] + quote(model.removeprefix("models/"), safe="@") + path[found.end("model") :]
        )
    changes = dict(fields)
    if isinstance(settings := changes.get("generationConfig"), dict):  # it holds every setting, so the others are kept
        before = _field(decode(body, ANY), "generationConfig")
        merged = (before if isinstance(before, dict) else {}) | dict.fromkeys(map(_snake_case, settings)) | settings
        kept = {name: value for name, value in merged.items() if value is not None}
        changes |= {"generationConfig": kept, "generation_config": None}
    return path, with_fields(body, changes) if changes else body


def _conversation(request: dict[str, Any]) -> Conversation:
    tools = [
        each
        for tool in _listed(request.get("tools"))
        for each in _listed(_field(tool, "functionDeclarations")) or [{"type": next(iter(tool), "")} | tool]
    ]
    instructions = _listed(dig(_field(request, "systemInstruction"), "parts"))
    # Clients keep a streamed reply as it came, in many pieces.
    parts: list[Part] = []
    pieces = (part for content in _listed(request.get("contents")) for part in _parts(content))
    for is_reply, run in groupby(pieces, key=lambda part: part.kind is Kind.ASSISTANT):
        said = list(run)
        parts += [Part(Kind.ASSISTANT, "".join(part.text for part in said))] if is_reply else said
    return conversation_of(tools, instructions, parts)


def _parts(content: dict[str, Any]) -> Iterator[Part]:
    kind = Kind.ASSISTANT if content.get("role") == "model" else Kind.USER
    for part in _listed(content.get("parts")):
        # Ids are optional, and clients often drop them, so a result is matched to its call by the tool's name.
        if words := text(part.get("text")):
            yield from [] if part.get("thought") else [Part(kind, words)]
        elif call := _field(part, "functionCall"):
            yield tool_call(dig(call, "name"), dig(call, "args"), dig(call, "name"))
        elif result := _field(part, "functionResponse"):
            yield tool_result(msgspec.json.encode(dig(result, "response")).decode(), dig(result, "name"))
        elif kind is Kind.USER and any(_field(part, name) for name in _MEDIA):
            yield Part(kind, "")


def _sites(content: Fields) -> Iterator[RepairSite]:
    for part in (each.fields() for each in content["parts"].items()):
        if not content["role"].is_word(b"model"):
            yield from part["text"].texts(EscapePlace.LATE_RESULT)
        for name in ("functionResponse", "function_response"):
            yield from part[name].fields()["response"].strings_within(EscapePlace.TOOL_RESULT)
        for name in ("functionCall", "function_call"):
            yield from part[name].fields()["args"].strings_within(EscapePlace.TOOL_ARGUMENTS)


def _read_usage(timeline: Timeline, usage: Any) -> None:
    def audio(details: str) -> Any:
        parts = objects(dig(usage, f"{details}TokensDetails"))
        return next((part.get("tokenCount") for part in parts if part.get("modality") == "AUDIO"), None)

    names = ("prompt", "cachedContent", "candidates", "thoughts")
    billing = billing_of(
        dig(usage, "serviceTier"),
        audio_prompt_tokens=audio("prompt"),
        audio_cached_tokens=audio("cache"),
        audio_completion_tokens=audio("candidates"),
    )
    timeline.report(Usage(*(count(dig(usage, f"{name}TokenCount")) for name in names)), billing, reasoning_apart=True)


class GeminiReader:
    __slots__ = ("_timeline",)

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline

    def event(self, data: bytes) -> None:
        for chunk in _listed(decode(data, ANY)):
            self._chunk(chunk)

    whole = event

    def _chunk(self, chunk: dict[str, Any]) -> None:
        timeline = self._timeline
        timeline.identify(model=chunk.get("modelVersion"), response_id=chunk.get("responseId"))
        if usage := chunk.get("usageMetadata"):
            _read_usage(timeline, usage)
        if error := chunk.get("error"):
            timeline.fail(error)
        if blocked := dig(chunk, "promptFeedback", "blockReason"):
            timeline.fail({"code": blocked})
            timeline.mark_end(blocked)
        for candidate in objects(chunk.get("candidates")):
            if not candidate.get("index"):  # the caller hears one candidate
                for part in objects(dig(candidate, "content", "parts")):
                    self._part(part)
                self._finish(candidate.get("finishReason"))

    def _part(self, part: dict[str, Any]) -> None:
        timeline = self._timeline
        if words := text(part.get("text")):
            if part.get("thought"):
                timeline.reasoning()
            else:
                timeline.text(words)
        elif isinstance(call := part.get("functionCall"), dict):
            if call.get("name"):  # on Vertex, its arguments may follow in later pieces
                timeline.tool_call(call["name"])
            timeline.tool_arguments(
                msgspec.json.encode(call["args"]).decode() if "args" in call else call.get("partialArgs")
            )
            if not call.get("willContinue"):
                timeline.tool_call_ended()
        elif media := part.get("inlineData"):
            if text(dig(media, "mimeType")).startswith("audio/"):
                timeline.audio(seconds_of_audio(len(text(dig(media, "data")))))
            else:  # a picture is what was asked for, and nothing is to be said
                timeline.owes_no_answer()

    def _finish(self, reason: Any) -> None:
        timeline = self._timeline
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            if reason == "STOP" and timeline.first_reasoning is not None:  # a whole answer may be flagged so
                timeline.owes_no_answer()
            judge_finish(timeline, reason, FINISHES)
            timeline.mark_end(reason)


def _content(role: str, words: str) -> Body:
    return {"role": role, "parts": [{"text": words}]}


def _tool(tool: Tool) -> Body:
    declared = {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
    return {"functionDeclarations": [declared]}


def _own_messages(events: list[Body]) -> list[Body]:
    """The parts stay as they came, since a signature belongs to its own part."""
    candidates = (each for event in events for each in objects(event.get("candidates")) if not each.get("index"))
    parts = (part for each in candidates for part in objects(dig(each, "content", "parts")))
    return [{"role": "model", "parts": [part for part in parts if any(part.values())]}]


def _parts_with(content: Body, name: str) -> list[Body]:
    return [part for part in _listed(content.get("parts")) if _field(part, name)]


def _tool_results(own: list[Body], result: str) -> list[Body]:
    calls = objects([_field(part, "functionCall") for part in _parts_with(own[0], "functionCall")])
    names = ({name: call[name] for name in ("id", "name") if name in call} for call in calls)
    return [
        {"role": "user", "parts": [{"functionResponse": each | {"response": {"output": result}}} for each in names]}
    ]


def _system_field(request: Any) -> str:
    return "system_instruction" if dig(request, "system_instruction") else "systemInstruction"


def _add_prefix(request: Body, prefix: str) -> None:
    name = _system_field(request)
    request[name] = {"parts": [{"text": prefix}, *_listed(dig(request, name, "parts"))]}
    declared = [
        each for tool in _listed(request.get("tools")) for each in _listed(_field(tool, "functionDeclarations"))
    ]
    for function in declared[:1]:
        prefix_field(function, "description", prefix)


def _with_system(body: bytes, prompt: str) -> bytes | None:
    return with_fields(body, {_system_field(decode(body, ANY)): {"parts": [{"text": prompt}]}})


_COMPOSER = Composer(
    opening=lambda system, words: {
        "systemInstruction": {"parts": [{"text": system}]},
        "contents": [_content("user", words)],
    },
    tool=_tool,
    settings=lambda cap, host, fields: {"generationConfig": {"maxOutputTokens": cap}},
    history="contents",
    own_messages=_own_messages,
    tool_results=_tool_results,
    next_turn=lambda own, assistant, user: [_content("model", assistant), _content("user", user)],
    add_prefix=_add_prefix,
    with_system=_with_system,
)


def _has_unsigned_call(request: Body) -> bool:
    """Only the turn since the caller last spoke is checked, and of parallel calls only the first."""
    latest_first = reversed(_listed(request.get("contents")))
    turn = takewhile(lambda each: each.get("role") == "model" or _parts_with(each, "functionResponse"), latest_first)
    return any(not _field(part, "thoughtSignature") for each in turn for part in _parts_with(each, "functionCall")[:1])


_HAZARDS = (
    Hazard(
        "`thinkingConfig`, whose values differ by model",
        lambda request: bool(_field(_field(request, "generationConfig"), "thinkingConfig")),
        {"generationConfig": {"thinkingConfig": None}},
    ),
    Hazard(
        "thought signatures, which only their maker can check",
        lambda request: any(_parts_with(each, "thoughtSignature") for each in _listed(request.get("contents"))),
    ),
    Hazard(UNSIGNED_CALLS, _has_unsigned_call, only_at=WANTS_SIGNATURES),
)

FORMAT = WireFormat(
    name="gemini",
    path=_PATH,
    endpoint="/models/MODEL:streamGenerateContent",
    endpoint_query="alt=sse",
    version="/v1beta",
    key_header="x-goog-api-key",
    key_in_query="key",
    known_by=("x-goog-api-key", "key"),
    summarise=_summarise,
    repair_sites=RepairMap(lambda request: request["contents"].items(), _sites),
    conversation=_conversation,
    prompt_fields=("tools", "systemInstruction", "system_instruction", "contents"),
    is_agents_tool=lambda tool: all(
        _snake_case(kind) == "function_declarations" for kind in tool if tool[kind] is not None
    ),
    names_stored_things=re.compile(rb'"(?:fileData|file_data|fileSearch|file_search)"'),
    recognises=lambda request: bool(request.get("contents")),
    retarget=_retarget,
    composer=_COMPOSER,
    hazards=_HAZARDS,
    reader=GeminiReader,
    cap_finishes=("MAX_TOKENS",),
    streams_json=True,
)
