"""A view's address: what it asks for, and the links from it to other views.

Every link is relative, so that the page works behind a path prefix that it knows nothing of.

An address means the same moment to everyone. A time in it that has no offset is in the zone `typed_in`, or else `tz`,
or else UTC. The zone in which times are shown is `tz`, or else the reader's own, which comes from a cookie.
"""

import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, tzinfo
from typing import TypeVar
from urllib.parse import parse_qs, quote, unquote, urlencode

from proxy.analysis.diagnosis.causes import CAUSES
from proxy.analysis.diagnosis.findings import Finding
from proxy.config.moments import is_relative, moment
from proxy.history.results import Order
from proxy.model.enums import FindingCode, Verdict
from proxy.model.text import printable
from proxy.turns.filter import FILTERED_LABELS, Filter
from proxy.web.times import zone_named

Value = TypeVar("Value")

FILTERS = ("from", "to", *FILTERED_LABELS, "turn", "verdict")
SHARED = (*FILTERS, "tz")  # these go along from view to view
OF_A_LIST = ("finding", "wait", "voice", "dead_air", "call", "order")
OF_A_COMPARISON = ("by", "before", "after", "at", "shadow")
MAX_PAGE = 40  # each page of a list costs more than the one before
_AUDITED = {code.value: code for code in FindingCode}
_NO_FILTER = ("", ".*", "All", "$__all")  # as Grafana writes it
_MAX_VALUES = 200
_MAX_TURN = 1_000_000


class PageAddress:
    def __init__(self, target: str, now: int) -> None:
        raw_path, _, query = target.partition("?")
        self.now = now
        self.path = printable(unquote(raw_path))
        self.root = "../" * (raw_path.count("/") - 1) or "./"
        self.ignored: list[str] = []  # the parts that could not be read
        self._given = {name: [*map(printable, values[:_MAX_VALUES])] for name, values in parse_qs(query).items()}
        for name in FILTERS:
            self._given[name] = [value for value in self.values(name) if value not in _NO_FILTER]
        named_zone = self._one("tz", zone_named)
        self.zone = named_zone or _zone_or_none(self.value("reader_zone")) or UTC
        self._typed_in = self._one("typed_in", zone_named) or named_zone or UTC
        self.where = Filter(
            since=self._one("from", self._moment),
            until=self._one("to", self._moment),
            agent=self.values("agent"),
            model=self.values("model"),
            language=self.values("language"),
            release=self.values("release"),
            turn=self._one("turn", _turn),
            verdict=self._read("verdict", Verdict),
        )
        self.at = self._one("at", self._moment)
        for name, ms in (("from", self.where.since), ("to", self.where.until), ("at", self.at)):
            if ms is not None and not is_relative(self.value(name)):  # links give the moment, and not the words
                self._given[name] = [f"{ms:09}"]  # a shorter number may be a date or a time of day
        self.cause = self._one("finding", CAUSES.__getitem__)
        self.finding = _AUDITED.get(self.cause.code) if self.cause else None
        self.wait_ms, self.voice_ms = self._one("wait", _range), self._one("voice", _range)
        self.dead_air_ms = self._one("dead_air", _range)
        self.order = self._one("order", Order) or Order.WORST
        self.page = min(max(self._one("page", int) or 1, 1), MAX_PAGE)

    @property
    def is_past(self) -> bool:
        """Whether its range has ended, so that nothing new can enter it."""
        return self.where.until is not None and self.where.until < self.now

    @property
    def is_filtered(self) -> bool:
        return bool(self.parts(FILTERS))

    @property
    def pinned(self) -> str | None:
        """Where a form leads: this view, with `09:00` or `yesterday` made into the moment that it means now."""
        return self.same() if self.value("typed_in") and not self.ignored else None

    def values(self, name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._given.get(name, ())))

    def value(self, name: str) -> str:
        return next(iter(self.values(name)), "")

    def parts(self, names: Iterable[str]) -> list[tuple[str, str]]:
        return [(name, value) for name in names for value in self.values(name)]

    def beside_the_zone(self) -> list[tuple[str, str]]:
        """What the zone's form must send again, so that it changes only how times are shown."""
        return self.parts((*FILTERS, *OF_A_LIST, *OF_A_COMPARISON, "id", "q", "page"))

    def overview(self, **changes: object) -> str:
        return self._link("", SHARED, changes)

    def causes(self, **changes: object) -> str:
        return self._link("ui/causes", SHARED, changes)

    def models(self, **changes: object) -> str:
        return self._link("ui/models", SHARED, changes)

    def calls(self, **changes: object) -> str:
        return self._link("ui/calls", SHARED, changes)

    def compare(self, **changes: object) -> str:
        return self._link("ui/compare", SHARED, changes)

    def same(self, **changes: object) -> str:
        """This view. None takes a part away."""
        return self._link(quote(self.path[1:]), (*SHARED, *OF_A_LIST, *OF_A_COMPARISON), changes)

    def unfiltered(self) -> str:
        return self.same(**dict.fromkeys(FILTERS))

    def back_to_list(self) -> str:
        """From a call or a request: the list of calls as the reader left it."""
        return self._link("ui/calls", (*SHARED, *OF_A_LIST, "page"), {})

    def call(self, call_id: str) -> str:
        return self._to("calls", call_id)

    def request(self, request_id: str) -> str:
        return self._to("requests", request_id)

    def calls_with(self, finding: Finding) -> str | None:
        """The index knows only the audit's findings. For other causes, the link names the calls that they cost most."""
        if finding.code in _AUDITED:
            return self.calls(finding=finding.code)
        ids = finding.worst_call_ids or finding.example_call_id
        return self.calls(finding=finding.code, call=ids) if ids else None

    def _to(self, kind: str, name: str) -> str:
        """It carries the filters along, though they narrow nothing there, so that the reader can return to them."""
        kept = (*SHARED, *OF_A_LIST, "page")
        # Browsers and reverse proxies rewrite slashes and lone dots in a path, even when they are escaped.
        if "/" in name or "\\" in name or name in (".", ".."):
            return self._link(f"ui/{kind}/", kept, {"id": name})
        return self._link(f"ui/{kind}/{quote(name, safe='')}", kept, {})

    def _link(self, path: str, kept: Iterable[str], changes: dict[str, object]) -> str:
        parts = {name: self.values(name) for name in kept} | changes
        query = urlencode({name: value for name, value in parts.items() if value is not None}, doseq=True)
        return f"{self.root}{path}?{query}" if query else f"{self.root}{path}"

    def _moment(self, text: str) -> int:
        return moment(text, datetime.fromtimestamp(self.now / 1000, UTC), self._typed_in)

    def _one(self, name: str, parse: Callable[[str], Value]) -> Value | None:
        return next(iter(self._read(name, parse)), None)

    def _read(self, name: str, parse: Callable[[str], Value]) -> tuple[Value, ...]:
        read = {}
        for text in self.values(name):
            try:
                read[text] = parse(text.strip())
            except (ValueError, OverflowError, KeyError):
                self.ignored.append(f"{name}={text}")
        self._given[name] = list(read)
        return tuple(read.values())


def _zone_or_none(name: str) -> tzinfo | None:
    """A browser may know a zone that this machine does not. That is no mistake of the reader's."""
    try:
        return zone_named(name)
    except ValueError:
        return None


def _turn(text: str) -> int:
    if not 0 <= int(text) <= _MAX_TURN:
        raise ValueError(text)
    return int(text)


def _range(text: str) -> tuple[float, float]:
    """Such as `500-600`, or `4000-` for all that is over."""
    low, high = text.split("-")
    between = float(low), float(high or 1e15)
    if not all(map(math.isfinite, between)):
        raise ValueError(text)
    return between
