"""When the release that serves an agent changed.

In a rolling deploy or a canary two releases take calls by turns, and that is one change and not many. So each release
has stints, in which it keeps taking calls, and the one that serves is the one whose stint began last. If that stint
ends while an older one goes on, the older release serves again.
"""

from dataclasses import dataclass
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from proxy.history.database import END_OF_TIME, Database, Row
from proxy.history.results import ReleaseChange

_GONE_AFTER = 600_000  # ms in which another release takes calls and this one takes none
_LONGEST_LOOK = 6 * 3_600_000
_MAX_AGENTS = 200
_MANY_CALLS, _REUSED_FOR = 5000, 30.0  # seconds

_recent: WeakKeyDictionary[Database, tuple[float, list[ReleaseChange]]] = WeakKeyDictionary()


@dataclass
class _Stint:
    release: str
    first: int  # when its first call began
    last: int


class _Calls:
    """Those of one agent that name a release."""

    def __init__(self, database: Database, agent: str) -> None:
        self._database, self._agent = database, agent

    def select(self, columns: str, condition: str, *values: object) -> list[Row]:
        sql = f"SELECT {columns} FROM conversations WHERE agent = ? AND release IS NOT NULL AND {condition}"
        return self._database.run(sql, [self._agent, *values])

    def time(self, condition: str, *values: object, order: str = "ASC") -> Any:
        """When the first such call began, or None."""
        rows = self.select("began", f"{condition} ORDER BY began {order} LIMIT 1", *values)
        return rows[0][0] if rows else None


def changes(database: Database) -> list[ReleaseChange]:
    """The earliest first. They are the same for every reader and seldom change, so a large history's are reused."""
    stale_at, found = _recent.get(database, (0.0, []))
    if monotonic() < stale_at:
        return found
    sql = "SELECT agent FROM labels GROUP BY 1 HAVING count(DISTINCT release) > 1 ORDER BY 1 LIMIT ?"
    found = [change for (agent,) in database.run(sql, [_MAX_AGENTS]) for change in _changes_of(database, agent)]
    found.sort(key=lambda change: change.time)
    if database.run("SELECT 1 FROM conversations LIMIT 1 OFFSET ?", [_MANY_CALLS]):
        _recent[database] = monotonic() + _REUSED_FOR, found
    return found


def _changes_of(database: Database, agent: str) -> list[ReleaseChange]:
    calls = _Calls(database, agent)
    stints = _stints(calls)
    first_seen = {stint.release: stint.first for stint in reversed(stints)}
    found: list[ReleaseChange] = []
    serving, waiting = stints[:1], stints[1:]  # the last of `serving` is the one that serves

    def note(time: int, new: _Stint, old: _Stint) -> None:
        if new.release != old.release:
            is_rollback = first_seen[new.release] < first_seen[old.release]
            found.append(ReleaseChange(time, agent, new.release, old.release, is_rollback))

    while serving:
        current = serving[-1]
        next_at = waiting[0].first if waiting else END_OF_TIME
        older = [stint for stint in serving[:-1] if stint.last > current.last]
        back_at = calls.time("began > ? AND release = ?", current.last, older[-1].release) if older else END_OF_TIME
        if back_at < next_at and _has_gone(calls, current, min(older[-1].last, next_at)):
            note(back_at, older[-1], current)
            serving = older
        elif waiting:
            note(next_at, waiting[0], current)
            serving = [*(stint for stint in serving if stint.last > next_at), waiting.pop(0)]
        else:
            break
    return found


def _has_gone(calls: _Calls, stint: _Stint, by: int) -> bool:
    """One that shared the calls may just be waiting for its next. One that had them all is gone at once."""
    shared = calls.time("began > ? AND began < ? AND release != ?", stint.first, stint.last, stint.release)
    return shared is None or by - stint.last >= _GONE_AFTER


def _stints(calls: _Calls) -> list[_Stint]:
    """In the order in which they began. It looks closely only where there is more than one release."""
    stints: list[_Stint] = []
    going_on: dict[str, _Stint] = {}
    at, look = calls.time("TRUE"), _GONE_AFTER
    while at is not None:
        seen = calls.select(
            "release, min(began), max(began)", "began >= ? AND began < ? GROUP BY 1 ORDER BY 2, 1", at, at + look
        )
        going_on = {release: going_on.get(release) or _Stint(release, first, last) for release, first, last in seen}
        for release, first, last in seen:
            going_on[release].last = last
            if going_on[release].first == first:
                stints.append(going_on[release])
        if len(seen) > 1:
            at, look = calls.time("began >= ?", at + look), min(2 * look, _LONGEST_LOOK)
        else:
            (only,) = going_on.values()
            at, look = calls.time("began > ? AND release != ?", only.last, only.release), _GONE_AFTER
            only.last = calls.time("began <= ? AND release = ?", at or END_OF_TIME, only.release, order="DESC")
    return stints
