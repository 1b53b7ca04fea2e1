"""Running totals, which change in the same transaction as the turns that they sum up.

They are kept for each minute, quarter of an hour, hour, four hours and day, in UTC. Any range is covered by a few of
those spans, and by the turns themselves for less than a minute at each end. There are two tables:

`turn_totals` has counters for each set of labels and each verdict. A turn's own row holds its counters in the same
form, so taking a turn out subtracts exactly what it once added.

`call_totals` counts calls, which do not simply add up: one call may have turns of two models and three verdicts. So a
call is counted once, under its start and under the kinds of turn that it had. Any filter on labels and verdicts then
takes or leaves each such count whole.

Both are kept twice: for all turns, and for first turns, which are often slow for reasons of their own.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations_with_replacement
from typing import Generic, NamedTuple, TypeVar

import msgspec
from msgspec.structs import astuple

from proxy.history.database import Database, Row, listed, marks
from proxy.history.results import BIN_EDGES, Spending, bin_of
from proxy.model.enums import Verdict
from proxy.model.spend import Spend

Key = TypeVar("Key")
Counters = dict[int, int]  # by slot
Terms = dict[str, int]  # of calls: see `terms_of`

MINUTE = 60_000
SPANS = (MINUTE, 15 * MINUTE, 60 * MINUTE, 240 * MINUTE, 1440 * MINUTE)  # each divides the next
JUDGED = (Verdict.MET, Verdict.LATE, Verdict.FAILED, Verdict.UNANSWERED)
SCOPES = {None: 0, 1: 1}  # by the number of the turns that are summed, if they have just one
ALL_LABELS = -1  # in the place of a set of labels: the sum over them all, which most views ask for
MAX_KINDS = 24  # a call's terms grow as the square of its kinds, so one that has more is counted from its turns

# The slots of the counters.
TURNS, WITH_TIMINGS, _FIRST_SPEND, FIRST_BIN = 0, 1, 2, 50
SLOTS = FIRST_BIN + len(BIN_EDGES)
# Dollars are counted in billionths, so that no rounding is left behind when they are taken out again.
_SCALES = [10**9 if each.type is float else 1 for each in msgspec.structs.fields(Spend)]
_LARGEST = 10**13  # for one turn, whatever a provider claims, so that no sum overflows


class TurnKind(NamedTuple):
    """All that matters of a turn when calls are counted."""

    labels: int
    verdict: str
    is_bad: int = 0  # it makes its call one with a bad silence
    is_partial: int = 0  # its call is

    def __str__(self) -> str:
        return ":".join(map(str, self))

    @classmethod
    def read(cls, text: str) -> "TurnKind":
        labels, verdict, is_bad, is_partial = text.split(":")
        return cls(int(labels), verdict, int(is_bad), int(is_partial))


class Piece(NamedTuple):
    span: int | None  # None if it is too short for any
    since: int
    until: int


def cover(since: int, until: int, spans: tuple[int, ...] = SPANS) -> Iterator[Piece]:
    """The range, in the longest spans that fit."""
    if since >= until:
        return
    if not spans:
        yield Piece(None, since, until)
        return
    span = spans[-1]
    first, last = whole_spans(since, until, span)
    yield from cover(since, first, spans[:-1])
    if first < last:
        yield Piece(span, first, last)
    yield from cover(last, until, spans[:-1])


def whole_spans(since: int, until: int, span: int) -> tuple[int, int]:
    """The part of a range that is made of whole spans. If there is none, it is empty and at the range's end."""
    first, last = since + -since % span, until - until % span
    return (first, last) if first < last else (until, until)


def spending_counters(spending: Spending) -> Counters:
    values = [value for spend in astuple(spending) for value in astuple(spend)]
    return {
        slot: round(max(0, min(value * _SCALES[(slot - _FIRST_SPEND) % len(_SCALES)], _LARGEST)))
        for slot, value in enumerate(values, _FIRST_SPEND)
        if value
    }


def turn_counters(dead_air_ms: float | None, *, with_timings: bool) -> Counters:
    """Only an answered turn has its dead air counted."""
    counters = {TURNS: 1, WITH_TIMINGS: int(with_timings)}
    if dead_air_ms is not None:
        counters[FIRST_BIN + bin_of(dead_air_ms)] = 1
    return counters


def spending_in(counters: Mapping[int, int]) -> Spending:
    def spend(first: int) -> Spend:
        values = [(counters.get(slot, 0), scale) for slot, scale in enumerate(_SCALES, first)]
        return Spend(*(value if scale == 1 else value / scale for value, scale in values))  # type: ignore[arg-type]

    return Spending(*(spend(_FIRST_SPEND + place * len(_SCALES)) for place in range(len(Spending.__struct_fields__))))


def written(counters: Counters) -> str:
    """Each slot and its value. Joining two such texts adds them up, so the database can gather them."""
    return " ".join(f"{slot} {value}" for slot, value in counters.items() if value)


def read(text: str) -> Counters:
    numbers = map(int, text.split())
    return dict(zip(numbers, numbers, strict=True))


def terms_of(kinds: Mapping[TurnKind, int]) -> Terms:
    """What one call adds, given how many turns it had of each kind.

    The set of its kinds counts 1. Each pair of kinds, written "a*b", counts the product of their turns: any CallSums
    is a sum of those.
    """
    if not kinds:
        return {}
    terms = {" ".join(sorted(map(str, kinds))): 1}
    judged = Counter[str]()
    for kind, turns in kinds.items():
        if kind.verdict in JUDGED:
            judged[str(TurnKind(kind.labels, kind.verdict))] += turns
    for one, other in combinations_with_replacement(sorted(judged), 2):
        terms[f"{one}*{other}"] = judged[one] * judged[other]
    return terms


def add(into: dict[Key, int], more: Mapping[Key, int], times: int = 1) -> None:
    for key, value in more.items():
        if total := into.get(key, 0) + times * value:
            into[key] = total
        else:
            into.pop(key, None)


class TotalsUpdate:
    """What some calls add to the totals, or take from them. What is taken out and put back is never written."""

    def __init__(self, scope: int) -> None:
        self._scope = scope
        self._turns: defaultdict[Row, Counters] = defaultdict(dict)
        self._calls: defaultdict[Row, Terms] = defaultdict(dict)

    def add_turn(self, time: int, labels: int, verdict: str, counters: str, sign: int) -> None:
        add(self._turns[time - time % MINUTE, labels, verdict], read(counters), sign)

    def add_call(self, began: int, kinds: Mapping[TurnKind, int], sign: int) -> None:
        add(self._calls[(began - began % MINUTE,)], terms_of(kinds), sign)

    def write(self, database: Database) -> None:
        for span, changes in _by_span(self._turns):
            _update(database, _TURN_TOTALS, self._scope, span, _with_all_labels(changes))
        for span, terms in _by_span(self._calls):
            _update(database, _CALL_TOTALS, self._scope, span, terms)


class _Table(NamedTuple, Generic[Key]):
    name: str
    keys: tuple[str, ...]  # after the scope and the span
    read: Callable[[str], dict[Key, int]]
    written: Callable[[dict[Key, int]], str]


read_terms = msgspec.json.Decoder(Terms).decode
_TURN_TOTALS = _Table("turn_totals", ("time", "labels", "verdict"), read, written)
_CALL_TOTALS = _Table("call_totals", ("time",), read_terms, lambda terms: msgspec.json.encode(terms).decode())


def _by_span(changes: Mapping[Row, dict[Key, int]]) -> Iterator[tuple[int, Mapping[Row, dict[Key, int]]]]:
    """Each key begins with a time."""
    for span in SPANS:
        longer: defaultdict[Row, dict[Key, int]] = defaultdict(dict)
        for (time, *rest), change in changes.items():
            add(longer[(time - time % span, *rest)], change)
        changes = {key: change for key, change in longer.items() if change}
        if changes:
            yield span, changes


def _with_all_labels(changes: Mapping[Row, Counters]) -> Mapping[Row, Counters]:
    together: defaultdict[Row, Counters] = defaultdict(dict)
    for (time, _, verdict), change in changes.items():
        add(together[time, ALL_LABELS, verdict], change)
    return {**changes, **together}


def _update(
    database: Database, table: _Table[Key], scope: int, span: int, changes: Mapping[Row, dict[Key, int]]
) -> None:
    keys, times = ", ".join(table.keys), listed({time for time, *_ in changes})
    these = f"scope = {scope} AND span = {span}"
    rows = database.run(f"SELECT {keys}, counters FROM {table.name} WHERE {these} AND time IN {times}")
    stored = {row[:-1]: row[-1] for row in rows}
    kept, emptied = [], []
    for key, change in changes.items():
        total = table.read(stored[key]) if key in stored else {}
        add(total, change)
        if total:
            kept.append((*key, table.written(total)))
        else:
            emptied.append(key)
    database.run_many(
        f"""INSERT INTO {table.name} VALUES ({scope}, {span}, {"?, " * len(table.keys)}?)
        ON CONFLICT (scope, span, {keys}) DO UPDATE SET counters = excluded.counters""",
        kept,
    )
    database.run_many(f"DELETE FROM {table.name} WHERE {these} AND ({keys}) = {marks(table.keys)}", emptied)
