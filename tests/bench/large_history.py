"""Two weeks of simulated calls as a history, in SQLite, and a copy of that in PostgreSQL."""

import itertools
import random
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timedelta

import msgspec
import psycopg
from msgspec.structs import replace

from proxy.history.store import Store
from proxy.model.record import timestamp
from tests.bench.report import one_call

DAYS, RELEASES = 14, 7
AGENTS, MODELS, LANGUAGES = ("clinic", "sales", "support"), ("m0", "m1", "m2"), ("hi", "en", "ta")
_ORDERS = {"judged_turns": "time", "conversations": "began", "calls": "began", "turn_totals": "time"}


def number_of(call):
    return f"+9198{call * 7919 % 10**8:08}"


def lines(total):
    """Every agent has every model and language, one call in ten changes language, and releases overlap for a while."""
    draw = random.Random(1)
    calls, count = [one_call(draw) for _ in range(500)], 0
    for number in itertools.count():
        agent, model, language = map(draw.choice, (AGENTS, MODELS, LANGUAGES))
        release = f"v{int(RELEASES * count / total + draw.random() / 100)}"
        later = timedelta(days=DAYS * count / total)
        changes_at = 3 if draw.random() < 0.1 else None
        for place, record in enumerate(draw.choice(calls)):
            language = draw.choice(LANGUAGES) if place == changes_at else language
            key = f"{draw.getrandbits(80):020x}"
            yield msgspec.json.encode(
                replace(
                    record,
                    time=timestamp(datetime.fromisoformat(record.time) + later),
                    id=f"fw_{key}",
                    call_id=number_of(number),
                    response_id=f"chatcmpl-{key[::-1]}",
                    provider_request_id=f"req_{key}",
                    agent=agent,
                    model=model,
                    language=language,
                    release=release,
                    cost_usd=record.prompt_tokens and record.prompt_tokens * 4e-7,
                    price_source="config",
                    chose_silence=False,
                )
            )
            if (count := count + 1) == total:
                return


def build(place, total):
    """The CPU for each request, in µs, to add it and to index it."""
    adding = indexing = 0
    remaining = lines(total)
    with closing(Store(place, max_size=8 * 2**30)) as store:
        while batch := list(itertools.islice(remaining, 5000)):
            began = time.process_time()
            store.add(batch)
            added = time.process_time()
            while store.refresh():
                pass
            adding += added - began
            indexing += time.process_time() - added
    return 1e6 * adding / total, 1e6 * indexing / total


def copy(file, url):
    """Far quicker than indexing it all again. The rows lie in the order in which a proxy would have written them."""
    with closing(Store(url)) as store:
        store.refresh()
    with closing(sqlite3.connect(file)) as source, psycopg.connect(url.secret, autocommit=True) as target:
        target.execute("SET search_path = firstword; SET maintenance_work_mem = '256MB'; DELETE FROM firstword_history")
        indexes = target.execute(
            "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'firstword' AND indexname !~ '_pkey$'"
        ).fetchall()
        for name, _ in indexes:
            target.execute(f"DROP INDEX {name}")
        for (table,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            with target.cursor().copy(f"COPY {table} FROM STDIN") as copying:
                for row in source.execute(f"SELECT * FROM {table} ORDER BY {_ORDERS.get(table, 'NULL')}"):
                    copying.write_row(row)
        for _, definition in indexes:
            target.execute(definition)
        target.execute("VACUUM ANALYZE")  # as autovacuum would have, in the days that this takes to gather
        return target.execute("SELECT pg_database_size(current_database())").fetchone()[0]
