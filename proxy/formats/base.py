"""What the rest of the proxy needs to know of a wire format."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from proxy.lenient import ANY, decode, objects
from proxy.prompt.composer import Composer
from proxy.prompt.conversation import Conversation
from proxy.prompt.hazards import Hazard
from proxy.prompt.repair import RepairMap
from proxy.prompt.spans import with_fields
from proxy.watch.sockets import ResponseKeeper, SocketReader
from proxy.watch.timeline import Timeline
from proxy.watch.watcher import JsonBody, Reader, Watcher

MAX_AUDITED = 4 * 2**20  # bytes of a request
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class RequestSummary(NamedTuple):
    """The little that must be read of a request before it goes upstream. Values are as they came."""

    model: Any
    stream: bool
    call_id: Any = None
    uses_stored_state: bool = False  # it reads or changes something that the provider holds, so it is sent only once
    stores_reply: bool = False  # the next request may name this reply, so no other provider can give it


def model_in_body(path: str, body: bytes, model: str | None, fields: Mapping[str, Any]) -> tuple[str, bytes | None]:
    changes = ({"model": model} if model else {}) | dict(fields)
    return path, with_fields(body, changes) if changes else body


@dataclass(frozen=True, kw_only=True)
class WireFormat:
    name: str  # a record's `api`

    # Where it is spoken.
    path: re.Pattern[str]  # finds its requests, in what follows the base URL
    endpoint: str  # the path for requests of the proxy's own, before `retarget` names the model
    endpoint_query: str = ""
    version: str = ""  # what its clients put before the path, for an upstream whose base URL is only a host
    key_header: str = "authorization"
    other_key_headers: tuple[str, ...] = ()  # that some providers of this format want instead
    key_in_query: str = ""  # the name of a parameter that may hold the key
    required_headers: Mapping[str, str] = field(default_factory=dict)
    known_by: tuple[str, ...] = ()  # headers or parameters that show that an unmeasured request is for this API
    feature_headers: tuple[str, ...] = ()  # they say how to read the body, and nothing of who sent it

    # Requests.
    summarise: Callable[[str, bytes], RequestSummary | None]  # a path and a body; None if it cannot be read
    repair_sites: RepairMap
    conversation: Callable[[dict[str, Any]], Conversation] | None = None
    prompt_fields: tuple[str, ...] = ()  # the top-level fields that `conversation` reads
    names_stored_things: re.Pattern[bytes] | None = None  # finds files and the like, which only one provider has
    provider_tool_fields: tuple[str, ...] = ()  # top-level fields that have the provider search, or run something
    is_agents_tool: Callable[[dict[str, Any]], bool] = lambda tool: tool.get("type") in (None, "function", "custom")
    recognises: Callable[[dict[str, Any]], bool] = lambda request: False  # for a body that comes without its path
    # A path and a body for another model, with some fields set. The body is None if it cannot be changed.
    retarget: Callable[[str, bytes, str | None, Mapping[str, Any]], tuple[str, bytes | None]] = model_in_body
    composer: Composer | None = None  # without one, it cannot be probed or given another system prompt
    hazards: tuple[Hazard, ...] = ()

    # Replies.
    reader: Callable[[Timeline], Reader] | None = None  # over HTTP
    cap_finishes: tuple[str, ...] = ()  # the finish reasons that say that the output limit was reached
    streams_json: bool = False  # its streams may be bare JSON objects, and not only server-sent events
    socket_reader: Callable[[ResponseKeeper], SocketReader] | None = None

    def read_conversation(self, body: bytes) -> Conversation | None:
        if not self.conversation or len(body) > MAX_AUDITED:
            return None
        request = decode(body, ANY)
        return self.conversation(request) if isinstance(request, dict) else None

    def has_provider_tools(self, body: bytes) -> bool:
        """Whether it offers a tool that the provider would run itself. A kind that is not known counts as one."""
        fields = decode(body, _FIELDS) or {}
        if any(bytes(fields.get(name, b"null")) != b"null" for name in self.provider_tool_fields):
            return True
        tools = decode(bytes(fields.get("tools", b"[]")), ANY)
        return not all(map(self.is_agents_tool, objects(tools if isinstance(tools, list) else [tools])))

    def hazards_in(self, body: bytes, host: str, model: str | None, fields: Mapping[str, Any]) -> list[Hazard]:
        """What that model is likely to refuse in a request that was written for another, even with `fields` set."""
        possible = [each for each in self.hazards if each.threatens(f"{host} {model or ''}", fields)]
        request = decode(body, ANY) if possible and len(body) <= MAX_AUDITED else None
        return [each for each in possible if isinstance(request, dict) and each.is_in(request)]

    def watcher(self, timeline: Timeline, coding: str = "", *, stream: bool, keep: bool = False) -> Watcher:
        in_a_stream = JsonBody.STREAM if self.streams_json else JsonBody.FAILURE
        return Watcher(
            self.reader, timeline, coding, json_is=in_a_stream if stream else JsonBody.WHOLE_REPLY, keep=keep
        )

    def read_reply(self, reply: bytes) -> Timeline:
        """What a stored reply said. Its times mean nothing."""
        timeline = Timeline(0, keep_words=True)
        _read_stored(self.watcher(timeline, stream=False), reply)
        return timeline


class _Collector:
    def __init__(self) -> None:
        self.events: list[Any] = []

    def event(self, data: bytes) -> None:
        self.events.append(decode(data, ANY))

    whole = event


def events_of(stream: bytes) -> list[dict[str, Any]]:
    collector = _Collector()
    _read_stored(Watcher(lambda timeline: collector, Timeline(0), json_is=JsonBody.STREAM), stream)
    return objects(collector.events)


def _read_stored(watcher: Watcher, reply: bytes) -> None:
    for at in range(0, len(reply), 65536):
        watcher.feed(reply[at : at + 65536], 1)
    watcher.end(1)
