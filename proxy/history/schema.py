"""The tables, and their version.

`entries` holds the facts: each record, timing and shadow's record, whole. `calls` sums them up by call id. The other
tables are the index, which holds judgements, and can be made again from the entries. Times are in ms since 1970.
"""

from collections.abc import Iterable

from proxy.history.codec import new_dictionary
from proxy.history.database import END_OF_TIME, Database, HistoryError

VERSION = 1
INDEX_VERSION = 3  # raise it when turns are judged or counted differently, and each history is indexed again
OTHER_IDS = ("provider_request_id", "response_id", "trace_id")

_OWN_TABLE = "firstword_history"
_FACTS = (
    "CREATE TABLE firstword_history (version INTEGER NOT NULL, index_version INTEGER NOT NULL, dictionary {bytes})",
    """CREATE TABLE entries (id {text} NOT NULL, time BIGINT NOT NULL, call_id {text} NOT NULL,
        is_request INTEGER NOT NULL, provider_request_id {text}, response_id {text}, trace_id {text},
        body {bytes} NOT NULL, PRIMARY KEY (id, time))""",
    "CREATE INDEX entries_by_call ON entries (call_id, time)",
    "CREATE INDEX entries_by_time ON entries (time)",
    *(f"CREATE INDEX entries_by_{name} ON entries ({name}) WHERE {name} IS NOT NULL" for name in OTHER_IDS),
    # `changed` is when it last gained an entry, until the index has caught up. Only earlier releases read `lot`.
    """CREATE TABLE calls (id {text} PRIMARY KEY, began BIGINT NOT NULL, ended BIGINT NOT NULL,
        requests BIGINT NOT NULL, bytes BIGINT NOT NULL, lot BIGINT NOT NULL, changed BIGINT) {clustered}""",
    "CREATE INDEX calls_by_age ON calls (began)",
    "CREATE INDEX calls_to_index ON calls (changed) WHERE changed IS NOT NULL",
)
_INDEX = {
    "labels": (
        """CREATE TABLE labels (id BIGINT PRIMARY KEY, agent {text}, model {text}, upstream {text}, language {text},
            release {text})""",
    ),
    "conversations": (
        """CREATE TABLE conversations (id BIGINT PRIMARY KEY, call_id {text} NOT NULL, began BIGINT NOT NULL,
            ended BIGINT NOT NULL, requests INTEGER NOT NULL, size INTEGER NOT NULL, counters {text} NOT NULL,
            usd DOUBLE PRECISION NOT NULL, agent {text}, release {text}, last_digits INTEGER,
            is_summed INTEGER NOT NULL) {clustered}""",
        "CREATE INDEX conversations_by_call ON conversations (call_id)",
        "CREATE INDEX conversations_by_time ON conversations (began, ended)",
        "CREATE INDEX conversations_by_length ON conversations ((ended - began))",
        "CREATE INDEX conversations_by_cost ON conversations (usd, began, id, ended)",
        "CREATE INDEX conversations_by_agent ON conversations (agent, began, release) WHERE release IS NOT NULL",
        "CREATE INDEX conversations_by_number ON conversations (last_digits) WHERE last_digits IS NOT NULL",
        "CREATE INDEX conversations_not_summed ON conversations (ended) WHERE is_summed = 0",
    ),
    "judged_turns": (
        """CREATE TABLE judged_turns (verdict {text} NOT NULL, time BIGINT NOT NULL, conversation BIGINT NOT NULL,
            place INTEGER NOT NULL, labels BIGINT NOT NULL, counters {text} NOT NULL, id BIGINT NOT NULL,
            number INTEGER NOT NULL, is_bad INTEGER NOT NULL, is_partial INTEGER NOT NULL, wait_ms DOUBLE PRECISION,
            voice_ms DOUBLE PRECISION, dead_air_ms DOUBLE PRECISION NOT NULL,
            findings {text} NOT NULL, PRIMARY KEY (verdict, time, conversation, place)) {clustered}""",
        "CREATE INDEX judged_turns_by_conversation ON judged_turns (conversation, labels)",
        "CREATE INDEX judged_turns_by_labels ON judged_turns (labels, verdict, time)",
        """CREATE INDEX judged_turns_by_dead_air
            ON judged_turns (verdict, dead_air_ms, time, conversation, place, labels)""",
        "CREATE INDEX judged_turns_by_number ON judged_turns (number, verdict, time, conversation, place, labels)",
        """CREATE INDEX judged_turns_with_findings
            ON judged_turns (verdict, time, conversation, place, labels, findings) WHERE findings > '' """,
    ),
    # The shadows and the price sources of each conversation, and from when to when it had them.
    "tags": (
        """CREATE TABLE tags (conversation BIGINT NOT NULL, kind {text} NOT NULL, name {text} NOT NULL,
            began BIGINT NOT NULL, ended BIGINT NOT NULL, PRIMARY KEY (conversation, kind, name)) {clustered}""",
        "CREATE INDEX tags_by_name ON tags (kind, name, ended, began)",
    ),
    "turn_totals": (
        """CREATE TABLE turn_totals (scope INTEGER NOT NULL, span BIGINT NOT NULL, time BIGINT NOT NULL,
            labels BIGINT NOT NULL, verdict {text} NOT NULL, counters {text} NOT NULL,
            PRIMARY KEY (scope, span, time, labels, verdict))""",
    ),
    "call_totals": (
        """CREATE TABLE call_totals (scope INTEGER NOT NULL, span BIGINT NOT NULL, time BIGINT NOT NULL,
            counters {text} NOT NULL, PRIMARY KEY (scope, span, time))""",
    ),
    # While the index is being made again, its one row says which calls are still to do.
    "reindexing": ("CREATE TABLE reindexing (began_before BIGINT NOT NULL)",),
}
# The index had this table until it kept totals. Without it, a replica of such a release can still add entries, but
# cannot change the index and leave the totals behind.
EARLIER_TURNS = "turns"


def exists(database: Database) -> bool:
    """False if the database is empty. One that holds anything but a history of this version is refused."""
    tables = database.tables()
    if tables and _OWN_TABLE not in tables:
        raise HistoryError(f"{database.name} is not a firstword history, and was left as it is; name another")
    if tables:
        check_version(database)
    return bool(tables)


def check_version(database: Database) -> None:
    if database.run("SELECT version FROM firstword_history") != [(VERSION,)]:
        raise HistoryError(
            f"{database.name} is from a newer firstword, and was left as it is; upgrade, or name another"
        )


def create(database: Database) -> None:
    _run(database, _FACTS)
    _create_index(database)
    database.run("INSERT INTO firstword_history VALUES (?, ?, ?)", (VERSION, INDEX_VERSION, new_dictionary()))


def index_version(database: Database) -> int:
    version: int = database.run("SELECT index_version FROM firstword_history")[0][0]
    return version


def upgrade(database: Database) -> None:
    """It empties the index and notes that each call is to be judged again, so old and new rules are never mixed."""
    if index_version(database) >= INDEX_VERSION:
        return
    _run(database, [f"DROP TABLE IF EXISTS {table}" for table in (EARLIER_TURNS, *_INDEX)])
    _create_index(database)
    database.run("INSERT INTO reindexing VALUES (?)", [END_OF_TIME])
    database.run("UPDATE firstword_history SET index_version = ?", [INDEX_VERSION])


def _create_index(database: Database) -> None:
    for statements in _INDEX.values():
        _run(database, statements)


def _run(database: Database, statements: Iterable[str]) -> None:
    for statement in statements:
        database.run(statement.format_map(database.dialect))
