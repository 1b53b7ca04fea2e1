"""What is particular to PostgreSQL: poolers, and saying why it cannot be reached."""

from contextlib import ExitStack, closing

import psycopg
import pytest

from proxy.config.settings import DatabaseUrl
from proxy.history.database import HistoryError, Unavailable
from proxy.history.queries import Queries
from proxy.history.store import Store
from tests.support.history import call, lines
from tests.support.postgres import PASSWORD, POOL_SIZE

SESSION = """SELECT name, setting FROM pg_settings WHERE source = 'session' AND name != 'application_name'
    UNION ALL SELECT name, statement FROM pg_prepared_statements
    UNION ALL SELECT locktype, mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""


def on_every_connection(url, sql):
    """Each client holds a transaction open, so that between them they have the whole pool."""
    with ExitStack() as stack:
        cursors = [stack.enter_context(psycopg.connect(url.secret)).execute(sql) for _ in range(POOL_SIZE)]
        return [cursor.fetchall() if cursor.description else None for cursor in cursors]


def use_everything(url):
    with closing(Store(url, max_size=2**30)) as store:
        for number in range(8):  # more often than a driver runs a statement before it prepares it
            store.add(lines(call(f"call-{number}").reply()))
        assert Queries(store).figures().totals.verdicts["met"] == 8
        assert store.forget("call-0") == 1


def test_nothing_is_left_on_a_poolers_connections(pooled):
    with psycopg.connect(pooled.secret) as other:
        other.execute("CREATE TABLE orders AS SELECT 'theirs' AS id")
    before = on_every_connection(pooled, SESSION)
    use_everything(pooled)
    assert on_every_connection(pooled, "SELECT * FROM orders") == [[("theirs",)]] * POOL_SIZE
    assert on_every_connection(pooled, SESSION) == before


def test_what_another_program_leaves_on_them_does_no_harm(pooled):
    with closing(Store(pooled)) as store:
        store.add(lines(call("a").reply()))
        on_every_connection(pooled, "SET search_path = theirs")
        assert Queries(store).figures().totals.verdicts["met"] == 1
        assert store.forget("a") == 1


def refusal(url):
    with pytest.raises(HistoryError) as raised:
        Store(DatabaseUrl(url)).refresh()
    return raised.value


def test_a_pooler_that_allows_no_transactions_is_named(postgres):
    with postgres.pooled(postgres.new_database(), "statement") as url:
        assert "statement pooling mode" in str(refusal(url.secret))


def test_a_wrong_password_is_named_but_not_shown(postgres):
    url = DatabaseUrl(postgres.new_database().secret.replace(PASSWORD, "hunter2"))
    with pytest.raises(Unavailable, match=r"^postgresql://127[^@]+ \(password authentication failed\)$"):
        Store(url).refresh()


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("?sslmode=require", "server does not support SSL"),
        (f"?sslmode=require&password={PASSWORD}", "server does not support SSL"),
        ("?sslmode=no-verify", "invalid sslmode value"),
        ("?pgbouncer=true", "the option pgbouncer"),
        ("?sslmode=disable&schema=public", "the option schema"),
        ("_typo", "does not exist"),
    ],
)
def test_the_real_cause_is_given(postgres, ending, cause):
    message = str(refusal(postgres.new_database().secret + ending))
    assert cause in message and "password" not in message and PASSWORD not in message


@pytest.mark.parametrize(
    "url",
    [
        "me:hunter2@127.0.0.1:1/db?password=hunter2",
        "me:hunter2%zz@127.0.0.1:1/db",
        "me:hunter2 x@127.0.0.1:1/db",
        "me:x@127.0.0.1:1?hunter2@127.0.0.1:1/db",
        "me:x@127.0.0.1:1?hunter2=x@127.0.0.1:1/db",
        "me:x@127.0.0.1:hunter2@127.0.0.1:1/db",
        "127.0.0.1:hunter2/x@127.0.0.1:1/db",
        "me@127.0.0.1:1/db?password=x&hunter2=x",
        "me@127.0.0.1:1/db?password=x&hunter2",
    ],
)
def test_a_password_is_in_no_error(url):
    url = f"postgresql://{url}"
    assert "hunter2" not in f"{refusal(url)} {DatabaseUrl(url)} {DatabaseUrl(url)!r}"
