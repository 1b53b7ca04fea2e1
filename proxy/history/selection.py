"""A filter, put into SQL. Only numbers and our own words are written into a statement: labels are looked up first."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from msgspec.structs import replace

from proxy.history.database import END_OF_TIME, Database, Row, listed, marks
from proxy.history.index import LABELS, NO_TURN, NO_VERDICT, hash_of
from proxy.history.results import ANY_TURN, Only
from proxy.history.totals import JUDGED, SCOPES
from proxy.model.enums import FindingCode, Verdict
from proxy.model.text import printable
from proxy.model.totals import BAD_SILENCE_MS
from proxy.turns.filter import FILTERED_LABELS, Between, Filter
from proxy.turns.turn import ANSWERED, Labels

FEW_TURNS = 5000  # so many are best fetched and sorted. Among more, it is quicker to read in order and stop early
TURN_KEY = "conversation + place"  # tells turns apart, since the first is a hash. Every index holds both
_LARGEST = 1e300


class Selection:
    """The turns that a filter picks, within one transaction. A turn that has not settled has no verdict here."""

    def __init__(self, database: Database, where: Filter, unsettled: Collection[str], only: Only = ANY_TURN) -> None:
        self.database, self.where, self._only = database, where, only
        self._unsettled_ids = unsettled
        self.since, self.until = range_of(where)

    @cached_property
    def labels(self) -> dict[int, Labels]:
        """The sets of labels that match."""
        return _labels_in(self.database, *label_condition(self.where))

    @cached_property
    def verdicts(self) -> list[str]:
        """Those that a matching turn may have."""
        where, only = self.where, self._only
        verdicts = [Verdict(each).value for each in dict.fromkeys(where.verdict or Verdict)]
        if where.wait_ms or where.voice_ms or only.dead_air_ms:
            return [each for each in verdicts if each in ANSWERED]
        if only.bad_silence:
            return [each for each in verdicts if each in JUDGED]
        return verdicts if where.verdict else [*verdicts, NO_VERDICT]

    @property
    def is_in_totals(self) -> bool:
        """Totals know a turn's time, its labels and its verdict, and whether it is its call's first."""
        where = self.where
        asks_more = where.turn not in SCOPES or where.finding or where.wait_ms or where.voice_ms
        return not asks_more and self._only == ANY_TURN

    @property
    def verdicts_that_spend(self) -> list[str]:
        """A request that is in no turn counts unless the filter is about turns."""
        is_about_turns = self.where.verdict or self.where.turn is not None or not self.is_in_totals
        return self.verdicts if is_about_turns else [*self.verdicts, NO_TURN]

    @cached_property
    def unsettled(self) -> dict[int, int]:
        """The keys of the unsettled turns, each with its conversation."""
        return self._look_up(self._unsettled_ids)

    @cached_property
    def is_few(self) -> bool:
        return self._are_few(self.verdicts)

    @property
    def verdict(self) -> str:
        """An expression for a turn's verdict."""
        return f"CASE WHEN {TURN_KEY} IN {listed(self.unsettled)} THEN '{NO_VERDICT}' ELSE verdict END"

    def rows(self, columns: str, verdicts: Iterable[str] | None = None) -> str:
        """A query for those columns of every matching turn. Each verdict has a part, as it has in every index."""
        conditions = self.conditions(self.verdicts if verdicts is None else verdicts)
        parts = [f"SELECT {columns} FROM judged_turns WHERE {each}" for each in conditions]
        return " UNION ALL ".join(parts) or f"SELECT {columns} FROM judged_turns WHERE FALSE"

    def leading(self, verdict: str, order: str, limit: int) -> list[Row]:
        """Of the turns with that verdict that are highest in `order`: that value, the time, and the conversation."""
        by, first = (None, f"{order} + 0") if self._are_few([verdict]) else (order, order)
        rows = []
        for condition in self.conditions([verdict], by):
            rows += self.database.run(
                f"""SELECT {order}, time, conversation FROM judged_turns WHERE {condition}
                ORDER BY {first} DESC, {"" if order == "time" else "time DESC,"} conversation DESC LIMIT {limit}"""
            )
        return rows

    def matches(self) -> str:
        """One condition on `judged_turns`, for rows that are found by their conversation."""
        return " OR ".join(f"({each})" for each in self.conditions(self.verdicts, by="conversation")) or "FALSE"

    def conditions(self, verdicts: Iterable[str], by: str | None = None) -> Iterator[str]:
        """For the turns that have each verdict, and no turn is in two. `by` is the column whose index is to be read."""
        settled = f" AND {TURN_KEY} NOT IN {listed(self.unsettled)}" if self.unsettled else ""
        for verdict in verdicts:
            yield self.condition(verdict, by) + settled
            if verdict == NO_VERDICT and self.unsettled:
                yield f"{among(self.unsettled)} AND {self.condition(None, 'conversation')}"

    def condition(self, verdict: str | None, by: str | None = None) -> str:
        """For turns that are stored with that verdict, or with any, settled or not."""
        where, only = self.where, self._only
        if only.turn_ids is not None:
            by = "conversation"
        elif only.dead_air_ms or only.bad_silence:
            by = by or "dead_air_ms"

        def column(name: str) -> str:
            return name if by in (None, name) else f"{name} + 0"  # a sum is in no index

        parts = [f"{column('time')} >= {self.since}", f"{column('time')} < {self.until}"]
        if verdict is not None:
            parts.append(f"verdict || '' = '{verdict}'" if by == "conversation" else f"verdict = '{verdict}'")
        if self.has_labels:
            parts.append(f"{column('labels')} IN {listed(self.labels)}")
        if where.turn is not None:
            parts.append(f"{column('number')} = {where.turn:d}")
        if where.finding:
            parts.append(f"findings > '' AND replace(findings, ',{FindingCode(where.finding)},', '') != findings")
        if where.wait_ms:
            parts.append(_between("wait_ms", where.wait_ms))
        if where.voice_ms:
            parts.append(_between("voice_ms", where.voice_ms))
        if only.dead_air_ms:
            over, at_most = only.dead_air_ms
            parts.append(_between(column("dead_air_ms"), (over or -_LARGEST, at_most)))
        if only.bad_silence and verdict in ANSWERED:
            parts.append(f"{column('dead_air_ms')} > {BAD_SILENCE_MS}")
        if only.turn_ids is not None:
            parts.append(among(self._named))
        return " AND ".join(parts)

    @property
    def has_labels(self) -> bool:
        return any(getattr(self.where, name) for name in FILTERED_LABELS)

    def conversations(self) -> str:
        """A condition on `conversations`, for those that have a matching turn."""
        if self.is_few:
            return f"conversations.id IN ({self.rows('conversation')})"
        has_one = f"SELECT 1 FROM judged_turns WHERE conversation = conversations.id AND ({self.matches()}) LIMIT 1"
        return f"ended + 0 >= {self.since} AND began + 0 < {self.until} AND ({has_one}) = 1"

    def between(self, since: int, until: int) -> "Selection":
        """The same turns, within a part of the range."""
        where = replace(self.where, since=max(since, self.since), until=min(until, self.until))
        part = Selection(self.database, where, self._unsettled_ids, self._only)
        part.labels, part.unsettled = self.labels, self.unsettled
        return part

    def _are_few(self, verdicts: Iterable[str]) -> bool:
        sql = f"SELECT count(*) FROM ({self.rows('1', verdicts)} LIMIT {FEW_TURNS}) AS few"
        return bool(self.database.run(sql)[0][0] < FEW_TURNS)

    @cached_property
    def _named(self) -> dict[int, int]:
        return self._look_up(self._only.turn_ids or ())

    def _look_up(self, turn_ids: Collection[str]) -> dict[int, int]:
        """A turn has the id of its first entry, which leads to its call."""
        if not turn_ids:
            return {}
        sql = f"""SELECT {TURN_KEY}, conversation FROM judged_turns WHERE id IN {listed(map(hash_of, turn_ids))}
            AND conversation IN (SELECT id FROM conversations WHERE call_id IN (
                SELECT call_id FROM entries WHERE id IN {marks(turn_ids)}))"""
        return dict(self.database.run(sql, [*map(printable, turn_ids)]))


def among(turns: dict[int, int]) -> str:
    """A condition for just those turns, given their conversations."""
    return f"conversation IN {listed(set(turns.values()))} AND {TURN_KEY} IN {listed(turns)}"


def range_of(where: Filter) -> tuple[int, int]:
    since = -END_OF_TIME if where.since is None else int(where.since)
    until = END_OF_TIME if where.until is None else int(where.until)
    return max(since, -END_OF_TIME), min(until, END_OF_TIME)


def _labels_in(database: Database, condition: str, values: list[str]) -> dict[int, Labels]:
    rows = database.run(f"SELECT id, {', '.join(LABELS)} FROM labels WHERE {condition}", values)
    return {key: Labels(**dict(zip(LABELS, row, strict=True))) for key, *row in rows}


def label_condition(where: Filter) -> tuple[str, list[str]]:
    """A condition on `labels`, and its values."""
    conditions, values = [], []
    for name in FILTERED_LABELS:
        if given := [printable(value) for value in getattr(where, name)]:
            column = f"coalesce({name}, 'unknown')"
            spellings = [column, f"upstream || ':' || {column}"] if name == "model" else [column]
            conditions.append(f"({' OR '.join(f'{each} IN {marks(given)}' for each in spellings)})")
            values += given * len(spellings)
    return " AND ".join(conditions) or "TRUE", values


def _between(column: str, between: Between) -> str:
    over, at_most = (max(-_LARGEST, min(float(each), _LARGEST)) for each in between)
    return f"{column} > {over!r} AND {column} <= {at_most!r}"
