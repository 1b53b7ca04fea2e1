"""All that is known of one request while it lives."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from urllib.parse import parse_qsl

from multidict import MultiDict, MultiMapping

from proxy.config.settings import Backup, Config, Shadow, Upstream
from proxy.formats.base import RequestSummary, WireFormat
from proxy.model.enums import BackupReason, ShadowResult
from proxy.model.facts import LabelSet
from proxy.model.record import Measurement
from proxy.model.text import SHORTEST_KEY, clean
from proxy.net.errors import RelayError, without_frames
from proxy.net.pool import Pools
from proxy.prompt.repair import EscapeCounts
from proxy.relay.attempt import Attempt
from proxy.relay.headers import OWN_PREFIX, keys_in_protocols, presented_keys, seals_body, secrets_in
from proxy.relay.routes import Route
from proxy.relay.upstream import UpstreamRequest
from proxy.watch.timeline import Timeline

_KEY_END = 12  # characters
_ids = random.Random()  # seeded by the system, and apart from anyone who seeds the shared one


def new_id() -> str:
    return f"fw_{_ids.getrandbits(80):020x}"


@dataclass(slots=True)
class Exchange:
    config: Config
    route: Route
    format: WireFormat | None  # None: it is forwarded, but not measured
    headers: MultiMapping[str]
    id: str = field(default_factory=new_id)
    model: str | None = None
    stream: bool = False
    call_id: str | None = field(init=False)  # as the agent named it
    over_socket: bool = False
    connection: str = ""  # the id of the handshake, for a response on a socket
    added: tuple[str, ...] | None = None  # on a socket that holds the conversation, what is new in it
    lay_unread: float = 0.0  # on a socket, the seconds for which the message that began it waited for the relay
    keep_words: bool = False

    summary: RequestSummary | None = None  # None: the body could not be read
    received: bytes = b""
    forwarded: bytes = b""
    request_bytes: int = 0
    in_flight: int | None = None  # other requests that were open to its model
    held_bytes: int = 0  # its share of limits.buffered_bytes
    escapes: EscapeCounts = field(default_factory=EscapeCounts)

    attempts: list[Attempt] = field(default_factory=list)
    shown: Attempt | None = None  # the one whose reply the agent gets, or waits for
    decided: bool = True  # false while a race has no winner
    backup: BackupReason | None = None
    reply_began: bool = False

    shadow: Shadow | None = None
    shadow_result: ShadowResult | None = None
    tool_key: bytes = b""  # with which it and its shadow hash their tools' arguments
    on_connected: Callable[[], object] | None = None
    measurement: Measurement | None = None  # kept for its shadow, once it has been emitted

    timeline: Timeline = field(init=False)
    _error: RelayError | None = None
    _key_ends: list[str] | None = None

    def __post_init__(self) -> None:
        self.call_id = self.label("call-id") or clean(self.headers.get("x-livekit-job-id"))
        self.timeline = self._timeline_from(perf_counter())

    @property
    def upstream(self) -> Upstream:
        return self.config.upstreams[self.route.upstream]

    @property
    def agent(self) -> str:
        return self.label("agent") or self.upstream.agent or "default"

    @property
    def label_set(self) -> LabelSet:
        return self.route.upstream, self.model or "unknown", self.agent

    @property
    def may_be_repaired(self) -> bool:
        return self.config.repair and not seals_body(self.headers)

    @property
    def allowed_backup(self) -> Backup | None:
        backup = self.upstream.backup
        return backup if backup and self.may_also_go_to(backup.upstream) else None

    @property
    def error(self) -> RelayError | None:
        """What ended it early."""
        return self._error or (self.shown.error if self.shown else None)

    @property
    def status(self) -> int | None:
        """What the agent was sent."""
        error = self.error
        return error.status if error and error.status_is_sent and not self.reply_began else self.timeline.status

    def may_also_go_to(self, upstream: str | None) -> bool:
        """Whether a backup or a shadow there may be sent a copy. None is its own upstream."""
        summary = self.summary
        if not (self.format and summary and self.stream) or summary.uses_stored_state or seals_body(self.headers):
            return False
        if upstream in (None, self.route.upstream):
            return True
        # Within a message's text the quotes would be escaped, so the pattern finds only the request's own structure.
        stored = self.format.names_stored_things
        return not (summary.stores_reply or (stored and stored.search(self.forwarded)))

    def shadow_with(self, shadow: Shadow, key: bytes) -> None:
        self.shadow, self.tool_key = shadow, key
        self.timeline.keep_arguments = True

    def label(self, name: str) -> str | None:
        """An x-firstword- header, or the same in the query."""
        name = OWN_PREFIX + name
        return clean(self.headers.get(name) or next((v for key, v in self.route.labels if key.lower() == name), None))

    def quoted(self, said: object) -> str | None:
        """What the provider said, made fit for a record or a log. It may have echoed a key, or one end of it."""
        if not isinstance(said, str):
            return None
        if self._key_ends is None:
            keys = (key for key in self._keys() if len(key) >= SHORTEST_KEY)
            self._key_ends = [end for key in keys for end in (key[:_KEY_END], key[-_KEY_END:])]
        for end in self._key_ends:
            if end in said:
                said = re.sub(rf"[^:\s]*{re.escape(end)}[^:\s]*", "***", said)
        return clean(said)

    def receive(self, body: bytes, at: float) -> None:
        """The clock starts here, when the request is whole."""
        self.timeline = self._timeline_from(at)
        self.received = self.forwarded = body
        self.request_bytes = len(body)
        self.summary = summary = self.format.summarise(self.route.path, body) if self.format else None
        if summary:
            self.model = clean(summary.model) or self.model or clean(self.route.deployment)
            self.stream = self.stream or summary.stream
            self.call_id = self.call_id or clean(summary.call_id)

    def attempt(self, request: UpstreamRequest, pools: Pools) -> Attempt:
        """A new trip upstream, timed from the agent's request."""
        timeline = self._timeline_from(self.timeline.start) if self.attempts else self.timeline
        pool = pools.of(self.config.upstreams[request.route.upstream].base_url)
        self.attempts.append(Attempt(request, pool, timeline, self.config, self.on_connected))
        self.shown = self.shown or self.attempts[0]
        return self.attempts[-1]

    def show(self, attempt: Attempt, *, decided: bool = True) -> None:
        self.shown, self.timeline, self.decided = attempt, attempt.timeline, decided

    def end(self, error: RelayError, at: float | None = None) -> None:
        """Only the first ending counts."""
        without_frames(error)
        self._error = self._error or error
        for attempt in self.attempts:
            attempt.cut_short(error)
        if not self.attempts:
            self.timeline.close(error.ending, at or perf_counter(), error.code)

    def _keys(self) -> list[str]:
        """Any that a provider may have been sent."""
        keys = [*presented_keys(self.headers), *keys_in_protocols(self.headers), *_keys_in_query(self.route.query)]
        for upstream in self.config.upstreams.values():
            keys += [upstream.api_key or "", *_keys_in_query(upstream.base_url.partition("?")[2])]
        return keys

    def _timeline_from(self, start: float) -> Timeline:
        return Timeline(start, self.config.phrase_min_chars, self.keep_words, keep_arguments=bool(self.shadow))


def _keys_in_query(query: str) -> list[str]:
    return secrets_in(MultiDict(parse_qsl(query))) if query else []
