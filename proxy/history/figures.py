"""Reading the totals: the exact figures of any selection, whole, by label and in steps of time.

What the totals cannot tell is read from the turns, in the same form: the ends of a range, the calls that cross them,
turns that have not settled, and everything if the filter asks for more than they know.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from proxy.history import totals
from proxy.history.database import listed
from proxy.history.index import NO_TURN
from proxy.history.results import Breakdown, DeadAir, Figures, Spending, TimeStep
from proxy.history.selection import Selection, among
from proxy.history.totals import (
    ALL_LABELS,
    FIRST_BIN,
    JUDGED,
    MINUTE,
    SLOTS,
    TURNS,
    WITH_TIMINGS,
    Piece,
    Terms,
    TurnKind,
    cover,
)
from proxy.model.enums import Verdict
from proxy.model.totals import CallSums, Totals
from proxy.turns.filter import FILTERED_LABELS, LABELS
from proxy.turns.turn import SLOWEST

Counters = NDArray[np.int64]
Mask = NDArray[np.bool_]
Group = tuple[str, str]  # a label and its name

_WHOLE = ("", "")


def figures(selection: Selection) -> Figures:
    return _by_group(selection, lambda labels: [_WHOLE], by_labels=False)[_WHOLE]


def breakdown(selection: Selection, edges: Sequence[int]) -> Breakdown:
    groups = {
        key: [_WHOLE, *((label, LABELS[label](labels)) for label in FILTERED_LABELS)]
        for key, labels in selection.labels.items()
    }
    found = _by_group(selection, groups.__getitem__, by_labels=True)
    whole = found.pop(_WHOLE)
    by: dict[str, dict[str, Figures]] = {label: {} for label in FILTERED_LABELS}
    for label, name in sorted(found):
        by[label][name] = found[label, name]
    unsettled = _unsettled(selection)
    steps = [_step(selection, since, until, unsettled) for since, until in pairwise(edges)]
    return Breakdown(whole, by, steps)


class _Turns:
    """The counters of some turns, by verdict."""

    def __init__(self) -> None:
        self._counters = defaultdict[str, Counters](lambda: np.zeros(SLOTS, np.int64))

    def add(self, verdict: str, counters: Counters) -> None:
        self._counters[verdict] += counters

    def __bool__(self) -> bool:
        return any(each.any() for each in self._counters.values())

    def verdicts(self) -> dict[Verdict, int]:
        return {verdict: int(self._counters[verdict][TURNS]) for verdict in Verdict}

    def with_timings(self) -> int:
        return sum(int(self._counters[verdict][WITH_TIMINGS]) for verdict in JUDGED)

    def dead_air(self) -> DeadAir:
        met, late = (self._counters[verdict][FIRST_BIN:] for verdict in (Verdict.MET, Verdict.LATE))
        used = len(np.trim_zeros(met + late, "b"))
        return DeadAir(met[:used].tolist(), late[:used].tolist())

    def percentiles(self, dead_air: DeadAir) -> tuple[float | None, float | None]:
        unanswered = sum(int(self._counters[verdict][TURNS]) for verdict in SLOWEST)
        return dead_air.percentile(0.5, unanswered), dead_air.percentile(0.95, unanswered)

    def spending(self) -> Spending:
        summed = sum((each[:FIRST_BIN] for each in self._counters.values()), np.zeros(FIRST_BIN, np.int64))
        return totals.spending_in(dict(enumerate(summed.tolist())))


class _Calls(NamedTuple):
    every: int = 0
    partial: int = 0
    judged: int = 0
    bad: int = 0
    sums: CallSums = CallSums(0, 0, 0)


class _CallTerms:
    """There may be thousands of terms, and each group of labels takes its own from them, so they are held as arrays."""

    def __init__(self, terms: Terms) -> None:
        sets = {term: count for term, count in terms.items() if "*" not in term}
        pairs = {term: product for term, product in terms.items() if "*" in term}
        in_sets, in_pairs = " ".join(sets).split(), " ".join(pairs).replace("*", " ").split()
        numbers = {kind: number for number, kind in enumerate({*in_sets, *in_pairs})}
        self.kinds = [TurnKind.read(kind) for kind in numbers]
        self._is_partial = self.mask(lambda kind: kind.is_partial)
        self._is_judged = self.mask(lambda kind: kind.verdict in JUDGED)
        self._is_bad = self._is_judged & self.mask(lambda kind: kind.is_bad)

        self._counts = np.array([*sets.values()], np.int64)
        self._members = np.array([*map(numbers.get, in_sets)], np.intp)  # of one set after another
        self._owners = np.repeat(np.arange(len(sets)), [term.count(" ") + 1 for term in sets] or 0)

        # n and k are each a sum over kinds, so a product of them has a term for each order of two different kinds.
        products = np.array([*pairs.values()], np.int64)
        one, other = np.array([*map(numbers.get, in_pairs)], np.intp).reshape(-1, 2).T
        differ = one != other
        self._firsts, self._seconds = np.append(one, other[differ]), np.append(other, one[differ])
        self._products = np.append(products, products[differ])
        self._is_miss = self.mask(lambda kind: kind.verdict != Verdict.MET)

    def mask(self, test: Callable[[TurnKind], object]) -> Mask:
        return np.array([bool(test(kind)) for kind in self.kinds], bool)

    def calls(self, chosen: Mask) -> _Calls:
        """Counting only the turns of those kinds."""
        misses = chosen & self._is_miss
        return _Calls(
            every=self._with_any(chosen),
            partial=self._with_any(chosen & self._is_partial),
            judged=self._with_any(chosen & self._is_judged),
            bad=self._with_any(chosen & self._is_bad),
            sums=CallSums(self._product(chosen, chosen), self._product(chosen, misses), self._product(misses, misses)),
        )

    def _with_any(self, kinds: Mask) -> int:
        has_one = np.zeros(len(self._counts), bool)
        has_one[self._owners[kinds[self._members]]] = True
        return int(self._counts[has_one].sum())

    def _product(self, firsts: Mask, seconds: Mask) -> int:
        return int(self._products[firsts[self._firsts] & seconds[self._seconds]].sum())


def _by_group(
    selection: Selection, groups_of: Callable[[int], Sequence[Group]], *, by_labels: bool
) -> dict[Group, Figures]:
    turns = defaultdict[Group, _Turns](_Turns)
    for labels, verdict, counters in _turn_counters(selection, _unsettled(selection), by_labels=by_labels):
        for group in groups_of(labels):
            turns[group].add(verdict, counters)
    calls = _calls_by_group(selection, groups_of)
    found = {_WHOLE, *calls, *(group for group, own in turns.items() if own)}
    return {group: _figures(turns[group], calls.get(group, _Calls())) for group in found}


def _figures(turns: _Turns, calls: _Calls) -> Figures:
    dead_air = turns.dead_air()
    p50, p95 = turns.percentiles(dead_air)
    own = Totals(
        verdicts=turns.verdicts(),
        calls=calls.judged,
        bad_calls=calls.bad,
        dead_air_p50_ms=p50,
        dead_air_p95_ms=p95,
        with_timings=turns.with_timings(),
        sums=calls.sums,
    )
    return Figures(own, dead_air, turns.spending(), calls.every, calls.partial)


_Unsettled = list[tuple[int, int, str, str]]  # each turn's time, labels, stored verdict and counters


def _step(selection: Selection, since: int, until: int, unsettled: _Unsettled) -> TimeStep:
    turns = _Turns()
    for _, verdict, counters in _turn_counters(selection.between(since, until), unsettled, by_labels=False):
        turns.add(verdict, counters)
    return TimeStep(since, until, turns.verdicts(), *turns.percentiles(turns.dead_air()), turns.spending())


def _unsettled(selection: Selection) -> _Unsettled:
    if not selection.unsettled:
        return []
    rows = selection.database.run(
        f"""SELECT time, labels, verdict, counters FROM judged_turns
        WHERE {among(selection.unsettled)} AND {selection.condition(None, "conversation")}"""
    )
    return [row for row in rows if row[2] in selection.verdicts]


def _turn_counters(
    selection: Selection, unsettled: _Unsettled, *, by_labels: bool
) -> Iterator[tuple[int, str, Counters]]:
    """With their labels and verdict. They add up to those of the settled turns."""
    database, since, until = selection.database, selection.since, selection.until
    pieces = cover(since, until) if selection.is_in_totals else [Piece(None, since, until)]
    parts = [_rows_of(selection, piece, by_labels) for piece in pieces]
    if parts and selection.verdicts:
        gathered = f"{database.dialect['joined']}(counters, ' ')"
        sql = f"SELECT own, verdict, {gathered} FROM ({' UNION ALL '.join(parts)}) AS pieces GROUP BY 1, 2"
        for key, verdict, text in database.run(sql):
            yield key, verdict, _summed(text)
    for time, key, verdict, text in unsettled:
        if since <= time < until:
            yield key, verdict, -_summed(text)


def _rows_of(selection: Selection, piece: Piece, by_labels: bool) -> str:
    select = f"SELECT {'labels' if by_labels else ALL_LABELS} AS own, verdict, counters"
    has_verdict = f"verdict IN ({', '.join(map(repr, selection.verdicts_that_spend))})"
    if piece.span is None:
        condition = selection.between(piece.since, piece.until).condition(None)
        return f"{select} FROM judged_turns WHERE {has_verdict} AND {condition}"
    conditions = [_is_in(selection, piece), has_verdict] if selection.where.verdict else [_is_in(selection, piece)]
    if selection.has_labels:
        conditions.append(f"labels + 0 IN {listed(selection.labels)}")
    else:
        conditions.append(f"labels {'!=' if by_labels else '='} {ALL_LABELS}")
    return f"{select} FROM turn_totals WHERE {' AND '.join(conditions)}"


def _is_in(selection: Selection, piece: Piece) -> str:
    scope = totals.SCOPES[selection.where.turn]
    return f"scope = {scope} AND span = {piece.span} AND time >= {piece.since} AND time < {piece.until}"


def _summed(text: str) -> Counters:
    counters = np.zeros(SLOTS, np.int64)
    if text.strip():
        numbers = np.fromstring(text, np.int64, sep=" ")
        np.add.at(counters, numbers[::2], numbers[1::2])
    return counters


def _calls_by_group(selection: Selection, groups_of: Callable[[int], Sequence[Group]]) -> Mapping[Group, _Calls]:
    terms = _CallTerms(_call_terms(selection))
    chosen = defaultdict[Group, Mask](lambda: np.zeros(len(terms.kinds), bool))
    for number, kind in enumerate(terms.kinds):
        if kind.labels in selection.labels and kind.verdict in selection.verdicts:
            for group in groups_of(kind.labels):
                chosen[group][number] = True
    return {group: terms.calls(kinds) for group, kinds in chosen.items()}


def _call_terms(selection: Selection) -> Terms:
    """They still hold the kinds of turn that the filter's labels and verdicts leave out."""
    stored, settled = _kind_columns("verdict"), _kind_columns(selection.verdict)
    if not selection.is_in_totals:
        return _terms_in(selection, selection.rows(settled))
    terms: Terms = {}
    first, last = totals.whole_spans(selection.since, selection.until, MINUTE)
    if pieces := [f"SELECT counters FROM call_totals WHERE {_is_in(selection, piece)}" for piece in cover(first, last)]:
        for (text,) in selection.database.run(" UNION ALL ".join(pieces)):
            totals.add(terms, totals.read_terms(text))
    doubtful = _doubtful_calls(selection, first, last)
    summed = [key for key, began, is_summed in doubtful if is_summed and first <= began < last]
    totals.add(terms, _terms_in(selection, _turns_of(selection, summed, stored)), -1)
    in_range = f"time + 0 >= {selection.since} AND time + 0 < {selection.until}"
    totals.add(
        terms, _terms_in(selection, f"{_turns_of(selection, (key for key, *_ in doubtful), settled)} AND {in_range}")
    )
    return terms


def _kind_columns(verdict: str) -> str:
    """A turn's conversation, and its Kind as text."""
    return f"conversation, labels || ':' || {verdict} || ':' || is_bad || ':' || is_partial AS kind"


def _doubtful_calls(selection: Selection, first: int, last: int) -> list[tuple[int, int, int]]:
    """Those that the totals from `first` to `last` may miss, or may count with turns that are not selected."""
    database, since, until = selection.database, selection.since, selection.until
    longest = database.run("SELECT max(ended - began) FROM conversations")[0][0] or 0
    conditions = [
        f"began >= {since - longest} AND began < {first} AND ended >= {since}",
        f"began >= {last - longest} AND began < {until} AND ended >= {last}",
        f"is_summed = 0 AND began + 0 < {until} AND ended >= {since}",
        f"id IN {listed(set(selection.unsettled.values()))}",
    ]
    return database.run(
        " UNION ".join(f"SELECT id, began, is_summed FROM conversations WHERE {each}" for each in conditions)
    )


def _turns_of(selection: Selection, conversations: Iterable[int], columns: str) -> str:
    """A query for all their turns that the totals' scope takes in."""
    turn = selection.where.turn
    in_scope = f"verdict != '{NO_TURN}'" if turn is None else f"number + 0 = {turn:d}"
    return f"SELECT {columns} FROM judged_turns WHERE conversation IN {listed(conversations)} AND {in_scope}"


def _terms_in(selection: Selection, turns: str) -> Terms:
    """`turns` is a query for their conversations and kinds. Many calls are alike, and the database counts those."""
    joined = selection.database.dialect["joined"]
    calls = f"SELECT {joined}(kind, ' ') AS kinds FROM ({turns}) AS turns GROUP BY conversation"
    terms: Terms = {}
    for kinds, count in selection.database.run(f"SELECT kinds, count(*) FROM ({calls}) AS calls GROUP BY 1"):
        turns_by_kind = {TurnKind.read(kind): times for kind, times in Counter(kinds.split()).items()}
        totals.add(terms, totals.terms_of(turns_by_kind), count)
    return terms
