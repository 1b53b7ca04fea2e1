"""What the bar of filters offers, and the warnings that go with it."""

from typing import NamedTuple

from proxy.config.moments import moment
from proxy.history.queries import Queries
from proxy.model.enums import Verdict
from proxy.turns.filter import FILTERED_LABELS
from proxy.web import times
from proxy.web.address import PageAddress
from proxy.web.failures import Outage, outages
from proxy.web.visit import Visit

_RANGES = {
    "15m": "Last 15 minutes",
    "1h": "Last hour",
    "6h": "Last 6 hours",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
}
_LATEST = 200  # entries in which to look for an outage


class FilterBar(NamedTuple):
    range: str
    ranges: dict[str, str]  # those that hold something
    choices: dict[str, list[str]]
    span: tuple[int, int] | None  # of the whole history
    outages: list[Outage]
    pending: int  # calls that the index lacks
    outdated: int  # calls that it holds as an earlier release judged them


def filter_bar(visit: Visit) -> FilterBar:
    address = visit.address
    span = visit.ask(Queries.span)
    found = visit.ask(lambda queries: queries.choices(address.where)) or {}
    choices = {name: sorted({*found.get(name, ()), *address.values(name)}) for name in FILTERED_LABELS}
    now = times.as_datetime(address.now)
    ranges = {ago: name for ago, name in _RANGES.items() if visit.live or (span and span[1] > moment(ago, now))}
    latest = visit.ask(lambda queries: queries.newest(limit=_LATEST)) if visit.live else None
    pending = 0 if visit.live else visit.ask(Queries.pending) or 0
    return FilterBar(
        _range(address),
        ranges,
        choices | {"verdict": list(Verdict)},
        span,
        outages(latest or [], address.now),
        pending,
        visit.ask(Queries.outdated) or 0,
    )


def _range(address: PageAddress) -> str:
    since, until = address.where.since, address.where.until
    if until is None and address.value("from") in _RANGES:
        return _RANGES[address.value("from")]
    words = times.range_in_words(since, until)
    return words[0].upper() + words[1:]
