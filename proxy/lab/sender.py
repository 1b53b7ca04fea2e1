"""Sends requests through the same life as an agent's, with no proxy running."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import NamedTuple

import aiohttp
from multidict import CIMultiDict

from proxy.config.settings import Config
from proxy.formats import FORMATS
from proxy.lab.targets import Target
from proxy.model.enums import Outcome
from proxy.model.facts import Facts
from proxy.model.record import Record
from proxy.model.text import printable
from proxy.prices import priced
from proxy.problems import BadInput
from proxy.relay.exchange import Exchange
from proxy.relay.headers import USER_AGENT, for_upstream, replace_key
from proxy.relay.life import Relay
from proxy.relay.routes import own_route
from proxy.turns.auditor import Auditor
from proxy.watch.timeline import ToolCall

_WRONG_SETUP = (401, 402, 403, 404)
_SHORTEST_QUOTE = 8  # characters; blanking a caller's "no" would spoil the message
_NEVER_THERE = ("dns", "connect", "tls", "tls_certificate", "egress_proxy")


class Sent(NamedTuple):
    record: Record
    words: str
    tool_calls: list[ToolCall]
    reply: bytes


class _Nobody:
    """The destination of a reply that only needs watching."""

    async def begin(self, upstream: aiohttp.ClientResponse) -> None:
        pass

    async def write(self, data: bytes) -> None:
        pass

    def write_chunks(self, chunks: bytes) -> bool:
        return True


class Sender:
    def __init__(self, config: Config, on_record: Callable[[Record], None], on_problem: Callable[[str], None]) -> None:
        self.config = config
        self._emitted: dict[str, Facts] = {}
        self._relay = Relay(config, lambda facts: self._emitted.update({facts.measurement.id: facts}))
        self.close = self._relay.pools.close
        self._on_record = on_record
        self._on_problem = on_problem
        self._auditors: defaultdict[str, Auditor] = defaultdict(Auditor)
        self._reached: set[str] = set()
        self._told: set[tuple[str, str, str | None]] = set()

    async def send(
        self,
        target: Target,
        body: bytes,
        labels: Mapping[str, str | None],
        *,
        headers: Mapping[str, str] | None = None,
        must_suit: bool = False,
    ) -> Sent:
        """`labels` are the x-firstword- headers. With `must_suit`, a request that the target calls bad ends the run."""
        given = CIMultiDict({"content-type": "application/json", "user-agent": USER_AGENT})
        wire_format = FORMATS[target.api]
        given.update(wire_format.required_headers)
        given.update(headers or {})
        given.update({f"x-firstword-{name}": value for name, value in labels.items() if value})
        route = own_route(self.config, target.upstream, wire_format)
        path, changed = wire_format.retarget(route.path, body, target.model, target.fields)
        exchange = Exchange(self.config, route._replace(path=path), wire_format, given, keep_words=True)
        with self._relay.life_of(exchange):
            outgoing = for_upstream(given, watched=True)
            replace_key(outgoing, exchange.upstream, wire_format)
            self._relay.receive(exchange, changed or body, perf_counter())
            await self._relay.repair(exchange)
            await self._relay.send(exchange, outgoing, _Nobody())
        await asyncio.sleep(0)  # the facts follow on the loop's next pass

        facts, timeline = self._emitted.pop(exchange.id), exchange.timeline
        record = priced(self._auditors[target.name].record(facts), self.config)
        self._on_record(record)
        if record.failed:
            self._explain(target, record, exchange, must_suit)
        else:
            self._reached.add(target.name)
        watcher = exchange.shown.watcher if exchange.shown else None
        reply = b"".join(data for _, data in (watcher and watcher.reads) or ())
        return Sent(record, "".join(timeline.words), timeline.tool_calls, reply)

    def _explain(self, target: Target, record: Record, exchange: Exchange, must_suit: bool) -> None:
        """Says each kind of failure once, as it happens, in the provider's words."""
        words = exchange.timeline.error_message or str(exchange.error or record.error or "")
        if record.outcome is Outcome.EMPTY and record.finish_reason in FORMATS[target.api].cap_finishes:
            words = "the output limit was reached before any answer; raise it, or turn reasoning down with --set"
        if key := self.config.upstreams[target.upstream].api_key:
            words = words.replace(key, "***")
        conversation = FORMATS[target.api].read_conversation(exchange.forwarded)
        for part in conversation.parts if conversation else ():  # some providers quote the request back
            words = words.replace(part.text, "…") if len(part.text) >= _SHORTEST_QUOTE else words
        status = f" {record.status}" if record.outcome is Outcome.HTTP_ERROR else ""
        message = printable(f"{target.name}: {record.outcome}{status}: {words[:500]}".removesuffix(": "))
        names_setup = "key" in words.lower() or target.model in words
        refused = record.status in (400, 422) and (must_suit or names_setup)
        wrong = refused or record.status in _WRONG_SETUP or record.error in _NEVER_THERE
        if wrong and target.name not in self._reached:
            hint = "" if key or record.status not in (401, 403) else " (no key was sent: use --api-key-env NAME)"
            raise BadInput(message + hint)
        if (kind := (target.name, record.outcome, record.error)) not in self._told:
            self._told.add(kind)
            self._on_problem(message)
