"""The questions that a page asks of history. Each is answered in one transaction, so its numbers agree."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from proxy.history import figures, lists, releases
from proxy.history.codec import Entry
from proxy.history.database import Access, Database, Row, listed, marks
from proxy.history.index import HASHES, PRICE_SOURCE, SHADOW, Stored
from proxy.history.results import (
    ANY_TURN,
    Breakdown,
    CallPage,
    CallSummary,
    Figures,
    Match,
    Only,
    Order,
    ReleaseChange,
    SampledCalls,
    ShadowedCalls,
)
from proxy.history.selection import Selection, label_condition, range_of
from proxy.history.store import MAX_JUDGED, Store
from proxy.model.shadow import ShadowRecord
from proxy.model.text import clean, printable
from proxy.turns.filter import EVERYTHING, FILTERED_LABELS, Filter

MAX_CHOICES = 200  # for each label
_CALLS_AT_ONCE = 30


class Queries:
    """Make one for each view, since its first question brings the index up to date. Any may raise HistoryError."""

    def __init__(self, store: Store, catch_up: Callable[[], None] | None = None) -> None:
        self._store = store
        self._catch_up = catch_up or (None if store.access is Access.READ else store.catch_up)
        self._unsettled: Collection[str] = ()

    def leave_uncounted(self, turn_ids: Collection[str]) -> None:
        """These turns have not settled. They are in no count from now on, though their calls are."""
        self._unsettled = turn_ids

    def pending(self) -> int:
        """Calls whose latest entries the index lacks. `call` has them all."""
        return int(self._run("SELECT count(*) FROM calls WHERE changed IS NOT NULL")[0][0])

    def outdated(self) -> int:
        """Calls that an earlier release stored, and that are in no figure or list until they are judged again."""
        return int(self._run("SELECT count(*) FROM calls WHERE began < (SELECT began_before FROM reindexing)")[0][0])

    def span(self) -> tuple[int, int] | None:
        """A `since` and an `until` that take in every entry, or None if there is none."""
        ((first, last),) = self._run("SELECT (SELECT min(time) FROM entries), (SELECT max(time) FROM entries)")
        return None if first is None else (first, last + 1)

    def figures(self, where: Filter = EVERYTHING) -> Figures:
        with self._selecting(where) as selection:
            return figures.figures(selection)

    def breakdown(self, where: Filter = EVERYTHING, edges: Sequence[int] = ()) -> Breakdown:
        """The steps lie between the edges. Any edges give exact figures, and round ones give them fastest."""
        with self._selecting(where) as selection:
            return figures.breakdown(selection, edges)

    def calls(
        self,
        where: Filter = EVERYTHING,
        order: Order = Order.WORST,
        limit: int = 50,
        offset: int = 0,
        only: Only = ANY_TURN,
    ) -> CallPage:
        with self._selecting(where, only) as selection:
            return lists.calls(selection, order, limit, offset)

    def leading_calls(self, where: Filter, order: Order, limit: int) -> list[CallSummary]:
        """The first rows of `calls`, without the work of counting them all."""
        with self._selecting(where) as selection:
            return lists.summaries(selection, lists.conversations(selection, order, limit), order)

    def find(self, text: str, limit: int = 20) -> list[Match]:
        """By an id of any kind, the start of a call's, or a phone number however it is written."""
        if not (text := clean(text.strip()) or ""):
            return []
        with self._selecting(EVERYTHING) as everything:
            return lists.find(everything, text, limit)

    def release_changes(self, where: Filter = EVERYTHING) -> list[ReleaseChange]:
        """Within the filter's range, and for its agents. The earliest is first."""
        with self._reading() as database:
            changes = releases.changes(database)
        since, until = range_of(where)
        return [
            each for each in changes if since <= each.time < until and (not where.agent or each.agent in where.agent)
        ]

    def choices(self, where: Filter = EVERYTHING) -> dict[str, list[str]]:
        """For agent, model, language and release: the values that have turns, given the range, verdict and the rest."""
        choices = {}
        with self._selecting(Filter(since=where.since, until=where.until, verdict=where.verdict)) as selection:
            database, verdicts = selection.database, selection.verdicts
            has_turns = f"""SELECT 1 FROM judged_turns WHERE labels = own.id AND verdict IN {marks(verdicts)}
                AND {selection.condition(None)} ORDER BY verdict, time LIMIT 1"""
            used = listed(
                key for (key,) in database.run(f"SELECT id FROM labels AS own WHERE ({has_turns}) = 1", verdicts)
            )
            for name in FILTERED_LABELS:
                labels, values = label_condition(replace(where, **{name: ()}))
                sql = f"SELECT DISTINCT {name} FROM labels WHERE id IN {used} AND {name} IS NOT NULL AND {labels}"
                choices[name] = [value for (value,) in database.run(f"{sql} ORDER BY 1 LIMIT {MAX_CHOICES}", values)]
        return choices

    def call(self, call_id: str, with_request: str | None = None) -> list[Entry]:
        """Its records and timings from every replica, the oldest first, ready for `calls_of`.

        Of a very long call it gives the newest, or else that request alone if it is not among them.
        """
        with self._store.transaction():
            entries = _entries_in(self._store.stored_under(clean(call_id) or ""))
            if with_request and all(entry.id != with_request for entry in entries):
                return _entries_in(self._store.stored("WHERE id = ?", [printable(with_request)]))
            return entries

    def call_of(self, request_id: str) -> str | None:
        rows = self._run("SELECT call_id FROM entries WHERE id = ? AND is_request = 1", [printable(request_id)])
        return rows[0][0] if rows else None

    def newest(self, where: Filter = EVERYTHING, limit: int = 100) -> list[Entry]:
        """The latest entries within the range, of the calls that match. The newest is first."""
        with self._selecting(where) as selection:
            clauses = f"WHERE time >= {selection.since} AND time < {selection.until}"
            if not where.is_only_a_time:
                ids = listed(lists.conversations(selection, Order.NEWEST, limit))
                clauses += f" AND call_id IN (SELECT call_id FROM conversations WHERE id IN {ids})"
            return _entries_in(self._store.stored(f"{clauses} ORDER BY time DESC LIMIT ?", [limit]))

    def sample(self, where: Filter = EVERYTHING, max_requests: int = 10_000) -> SampledCalls:
        """Whole calls that match, each as likely as any other, and the same ones each time.

        A call that alone has more than `max_requests` is left out.
        """
        with self._selecting(where) as selection:
            stored, share, is_whole = self._sampled(selection, selection.conversations(), [], max_requests)
        return SampledCalls(_entries_in(stored), share, is_whole)

    def shadows(self, where: Filter = EVERYTHING) -> list[str]:
        """The names of those that ran within the filter's range. The latest is first."""
        return self._tags(SHADOW, where)

    def price_sources(self, where: Filter = EVERYTHING) -> list[str]:
        """Those of the calls within the filter's range."""
        return self._tags(PRICE_SOURCE, where)

    def shadowed(self, name: str, where: Filter = EVERYTHING, max_requests: int = 10_000) -> ShadowedCalls:
        """A sample, like any other, of the calls that had this shadow."""
        with self._selecting(where) as selection:
            had_it = "EXISTS (SELECT 1 FROM tags WHERE conversation = conversations.id AND kind = ? AND name = ?)"
            condition = f"{had_it} AND {selection.conversations()}"
            stored, _, is_whole = self._sampled(selection, condition, [SHADOW, printable(name)], max_requests)
        shadows = [each for each in stored if isinstance(each, ShadowRecord) and each.shadow == name]
        return ShadowedCalls(_entries_in(stored), shadows, is_whole)

    def shadows_of(self, call_id: str) -> list[ShadowRecord]:
        with self._store.transaction():
            return [each for each in self._store.stored_under(clean(call_id) or "") if isinstance(each, ShadowRecord)]

    def _tags(self, kind: str, where: Filter) -> list[str]:
        """There are few names and many rows, so it steps from one name to the next."""
        next_name = "SELECT min(name) FROM tags WHERE kind = ? AND name > ?"
        named = "FROM tags WHERE kind = ? AND name = ?"
        latest, name = {}, ""
        with self._reading() as database:
            while name := database.run(next_name, [kind, name])[0][0]:
                in_range = f"SELECT 1 {named} AND ended >= ? AND began < ? ORDER BY ended LIMIT 1"
                if database.run(in_range, [kind, name, *range_of(where)]):
                    latest[name] = database.run(f"SELECT max(ended) {named}", [kind, name])[0][0]
        return sorted(latest, key=latest.__getitem__, reverse=True)

    def _sampled(
        self, selection: Selection, condition: str, values: list[str], max_requests: int
    ) -> tuple[list[Stored], float, bool]:
        """The entries of such conversations, the share of them that fitted, and whether that is all."""
        sql = f"""SELECT id, size, call_id, began, ended FROM conversations WHERE {condition} AND id > ?
            ORDER BY id LIMIT {_CALLS_AT_ONCE}"""
        stored: dict[tuple[str, str], Stored] = {}  # two conversations under one id may overlap
        key, room, is_whole = -1, max_requests, True
        while room >= 0 and (rows := selection.database.run(sql, [*values, key])):
            stretches = []
            for key, size, *stretch in rows:  # noqa: B007 (the next rows come after the last key)
                if size > min(max_requests, MAX_JUDGED):
                    is_whole = False
                elif (room := room - size) >= 0:
                    stretches.append(stretch)
                else:
                    break
            stored |= {(each.id, each.time): each for each in self._stored_in(stretches)}
        if room < 0:
            return list(stored.values()), key / HASHES, False
        return list(stored.values()), 1.0, is_whole

    def _stored_in(self, stretches: Sequence[Sequence[object]]) -> list[Stored]:
        """Each is a call's id, and its first and last times."""
        condition = " OR ".join(["(call_id = ? AND time + 0 BETWEEN ? AND ?)"] * len(stretches)) or "FALSE"
        calls = [call_id for call_id, *_ in stretches]
        values = [value for stretch in stretches for value in stretch]
        return self._store.stored(f"WHERE call_id IN {marks(calls)} AND ({condition})", [*calls, *values])

    @contextmanager
    def _reading(self) -> Iterator[Database]:
        if catch_up := self._catch_up:
            self._catch_up = None
            catch_up()
        with self._store.transaction() as database:
            yield database

    @contextmanager
    def _selecting(self, where: Filter, only: Only = ANY_TURN) -> Iterator[Selection]:
        with self._reading() as database:
            yield Selection(database, where, self._unsettled, only)

    def _run(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        with self._reading() as database:
            return database.run(sql, values)


def _entries_in(stored: Sequence[Stored]) -> list[Entry]:
    return [each for each in stored if not isinstance(each, ShadowRecord)]
