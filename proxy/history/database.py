"""What history needs of a database. SQLite and PostgreSQL each give it, and run the same SQL."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import Any, Protocol

from proxy.problems import Problem

Row = tuple[Any, ...]
END_OF_TIME = 2**62


class HistoryError(Problem):
    """The database cannot be used. The message never holds a password."""


class Unavailable(HistoryError):
    """It is locked or out of reach, which may soon pass."""


class Access(Enum):
    READ = auto()
    WRITE = auto()  # to a history that exists
    CREATE = auto()


class Database(Protocol):
    """It connects when it is first used, and again after an error. Threads take turns, one transaction each."""

    name: str  # safe to show
    dialect: dict[str, str]  # the few words in which their SQL differs

    def transaction(self, *, write: bool = False) -> AbstractContextManager[None]:
        """It sees one state of the database. Of those that write, one runs at a time, across all processes."""

    def run(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        """Within a transaction. Each `?` stands for a value."""

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    def tables(self) -> set[str]: ...

    def excess(self, max_size: int) -> int:
        """The bytes that must go before more is written."""

    def cap(self, max_size: int) -> None:
        """Outside a transaction: gives back the space beyond that size, and keeps it from growing past it."""

    def scrub(self, text: str) -> None:
        """Outside a transaction: clears away what deleted rows that held this text have left behind."""

    def close(self) -> None: ...


def marks(values: Collection[object]) -> str:
    """The placeholders for `IN`."""
    return f"({', '.join('?' * len(values)) or 'NULL'})"


def listed(numbers: Iterable[int]) -> str:
    """Numbers for `IN`, written out, since there may be more of them than a statement can have values."""
    return f"({', '.join(f'{number:d}' for number in numbers) or 'NULL'})"
