"""Which upstreams are failing now."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from proxy.history.codec import Entry
from proxy.model.enums import FAILURES, Outcome
from proxy.model.record import Record
from proxy.report.request_view import Sent, what_to_check, why_failed
from proxy.turns.request import Request

_IN_A_ROW = 3
_RECENT = 15 * 60_000  # ms


class Outage(NamedTuple):
    upstream: str
    failures: int  # in a row
    latest: Request
    why: str
    check: str


def outages(newest_first: Sequence[Entry], now: int) -> list[Outage]:
    """The upstreams whose last few requests, or all of them, have failed. A backup's success does not hide it."""
    by_upstream: defaultdict[str, list[tuple[Sent, Record]]] = defaultdict(list)
    for record in (entry for entry in newest_first if isinstance(entry, Record)):
        for sent in record.attempts if len(record.attempts) > 1 else [record]:
            if sent.outcome not in (Outcome.CANCELLED, Outcome.BEATEN, Outcome.REJECTED):  # these say nothing of it
                by_upstream[sent.upstream].append((sent, record))
    found = []
    for upstream, own in sorted(by_upstream.items()):
        failures = len(list(takewhile(lambda each: each[0].outcome in FAILURES, own)))
        newest, latest = own[0][0], Request(own[0][1])
        if failures >= min(_IN_A_ROW, len(own)) and now - latest.end < _RECENT:
            found.append(Outage(upstream, failures, latest, why_failed(newest), what_to_check(newest)))
    return found
