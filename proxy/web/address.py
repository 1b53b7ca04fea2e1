"""A view's address: what it asks for, and the links from it to other views.

Every link is relative, so that the page works behind a path prefix that it knows nothing of.

An address means the same moment to everyone. A time in it that has no offset is in the zone `typed_in`, or else `tz`,
or else UTC. The zone in which times are shown is `tz`, or else the reader's own, which comes from a cookie.
"""

import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, tzinfo
from enum import StrEnum, auto
from typing import TypeVar
from urllib.parse import parse_qs, quote, unquote, urlencode

from proxy.analysis.diagnosis.causes import CAUSES
from proxy.config.moments import is_relative, moment
from proxy.history.results import Order
from proxy.model.enums import FindingCode, Verdict
from proxy.model.text import printable
from proxy.model.totals import Totals
from proxy.turns.filter import FILTERED_LABELS, Filter
from proxy.web.times import zone_named

Value = TypeVar("Value")

FILTERS = ("from", "to", *FILTERED_LABELS, "turn", "verdict")
SHARED = (*FILTERS, "tz")  # these go along from view to view
OF_A_LIST = ("cause", "finding", "bad_silence", "dead_air", "wait", "voice", "call", "order")
PERIODS = ("before_from", "before_to", "after_from", "after_to")
OF_A_COMPARISON = ("by", "before", "after", *PERIODS, "shadow")
OF_A_VIEW = (*OF_A_LIST, *OF_A_COMPARISON, "sample")
JUDGED = (Verdict.MET, Verdict.LATE, Verdict.UNANSWERED, Verdict.FAILED)
ENDLESS = 1e15  # ms
MAX_PAGE = 40  # each page of a list costs more than the one before
_OF_THE_WAY_BACK = (*SHARED, *OF_A_LIST, "sample", "page")
_AUDITED = {code.value: code for code in FindingCode}
_NO_FILTER = ("", ".*", "All", "$__all")  # as Grafana writes it
_MAX_VALUES = 200
_MAX_TURN = 1_000_000


class Split(StrEnum):
    """How a comparison gets its two sides."""

    RELEASE = auto()
    PERIOD = auto()
    MODEL = auto()
    SHADOW = auto()


class SampleSize(StrEnum):
    SMALL = auto()
    USUAL = auto()
    LARGE = auto()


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
            since=self._time("from"),
            until=self._time("to"),
            agent=self.values("agent"),
            model=self.values("model"),
            language=self.values("language"),
            release=self.values("release"),
            turn=self._one("turn", _turn),
            verdict=self._read("verdict", Verdict),
        )
        self.cause = self._one("cause", CAUSES.__getitem__)
        self.finding = _AUDITED.get(cause.code) if (cause := self._one("finding", CAUSES.__getitem__)) else None
        self.at = self._one("at", int)
        self.bad_silence = bool(self.value("bad_silence"))
        self.wait_ms, self.voice_ms = self._one("wait", _range), self._one("voice", _range)
        self.dead_air_ms = self._one("dead_air", _range)
        self.order = self._one("order", Order) or Order.WORST
        self.page = min(max(self._one("page", int) or 1, 1), MAX_PAGE)
        self.sample_size = self._one("sample", SampleSize)
        self.wants_large_sample = self.sample_size is SampleSize.LARGE
        self.split = self._one("by", Split) or (Split.SHADOW if self.value("shadow") else None)
        self.before_period = self._time("before_from"), self._time("before_to")
        self.after_period = self._time("after_from"), self._time("after_to")

    @property
    def is_past(self) -> bool:
        """Whether its range has ended, so that nothing new can enter it."""
        return self.where.until is not None and self.where.until < self.now

    @property
    def stands_still(self) -> bool:
        """A verdict should not change as it is read, and a large sample is too much work to take again and again."""
        return self.path == "/ui/compare" or self.wants_large_sample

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
        return self.parts((*FILTERS, *OF_A_VIEW, "id", "q", "page"))

    def overview(self, **changes: object) -> str:
        return self._link("", SHARED, changes)

    def causes(self, **changes: object) -> str:
        return self._link("ui/causes", SHARED, changes)

    def models(self, **changes: object) -> str:
        return self._link("ui/models", SHARED, changes)

    def calls(self, **changes: object) -> str:
        return self._link("ui/calls", SHARED, changes)

    def judged_turns(self, totals: Totals, **changes: object) -> str:
        """The list of exactly the turns that those totals count."""
        if totals.verdicts.get(Verdict.UNKNOWN):
            changes["verdict"] = [verdict for verdict in JUDGED if verdict in (self.where.verdict or JUDGED)]
        return self.calls(**changes)

    def with_cause(self, code: str, sample: SampleSize) -> str:
        """The list reads the same sample as the view that leads to it, so that their counts agree."""
        return self.calls(cause=code, sample=sample)

    def compare(self, **changes: object) -> str:
        """Choosing turns by their verdict would decide the answer, so that filter is left behind."""
        return self._link("ui/compare", SHARED, changes | {"verdict": None})

    def same(self, **changes: object) -> str:
        """This view. None takes a part away."""
        return self._link(quote(self.path[1:]), (*SHARED, *OF_A_VIEW), changes)

    def unfiltered(self) -> str:
        return self.same(**dict.fromkeys(FILTERS))

    def back_to_list(self) -> str:
        """From a call or a request: the list of calls as the reader left it."""
        return self._link("ui/calls", _OF_THE_WAY_BACK, {})

    def call(self, call_id: str) -> str:
        return self._to("calls", call_id)

    def conversation(self, call_id: str, began: int) -> str:
        """One number may have rung more than once."""
        return f"{self._to('calls', call_id, at=began)}#chosen"

    def request(self, request_id: str) -> str:
        return self._to("requests", request_id)

    def _to(self, kind: str, name: str, **more: object) -> str:
        """It carries the filters along, though they narrow nothing there, so that the reader can return to them."""
        # Browsers and reverse proxies rewrite slashes and lone dots in a path, even when they are escaped.
        if "/" in name or "\\" in name or name in (".", ".."):
            return self._link(f"ui/{kind}/", _OF_THE_WAY_BACK, {"id": name} | more)
        return self._link(f"ui/{kind}/{quote(name, safe='')}", _OF_THE_WAY_BACK, more)

    def _link(self, path: str, kept: Iterable[str], changes: dict[str, object]) -> str:
        parts = {name: self.values(name) for name in kept} | changes
        query = urlencode({name: value for name, value in parts.items() if value is not None}, doseq=True)
        return f"{self.root}{path}?{query}" if query else f"{self.root}{path}"

    def _time(self, name: str) -> int | None:
        now = datetime.fromtimestamp(self.now // 1000, UTC)
        ms = self._one(name, lambda text: moment(text, now, self._typed_in))
        if ms is not None and not is_relative(self.value(name)):  # links give the moment, and not the words
            self._given[name] = [f"{ms:09}"]  # a shorter number may be a date or a time of day
        return ms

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
    between = float(low), float(high or ENDLESS)
    if not all(map(math.isfinite, between)):
        raise ValueError(text)
    return between
