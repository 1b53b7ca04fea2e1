"""Histories that earlier releases wrote, with the tables that they had."""

import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from proxy.history.codec import read_entry
from proxy.history.database import Access
from proxy.history.queries import Queries
from proxy.history.store import Store
from proxy.turns.grouping import calls_of
from tests.support.outside import ROOT

TO_INDEX_2 = """
    ALTER TABLE labels ADD COLUMN upstream TEXT;
    CREATE TABLE reindexing (began_before BIGINT NOT NULL);
    UPDATE firstword_history SET index_version = 2;
"""


@pytest.fixture(params=["", TO_INDEX_2], ids=["index 1", "index 2"])
def file(request, tmp_path):
    file = shutil.copy(ROOT / "tests/released/e8b921a/history.db", tmp_path)
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(request.param)
    return tmp_path / "history.db"


def test_every_turn_is_in_the_totals_once_the_index_is_made_again(file):
    with closing(Store(file)) as store:
        assert Queries(store).outdated() > 0
        while store.refresh() or store.reindex():
            pass
        turns = [turn for call in calls_of(map(read_entry, store.lines())) for turn in call.turns if turn.verdict]
        assert +Counter(Queries(store).figures().totals.verdicts) == Counter(turn.verdict for turn in turns)
        assert turns and Queries(store).outdated() == 0


def test_an_earlier_release_cannot_change_the_new_index(file):
    with closing(Store(file)) as store:
        store.refresh()
    with closing(sqlite3.connect(file)) as connection, pytest.raises(sqlite3.OperationalError, match="no such table"):
        connection.execute("DELETE FROM turns WHERE call_id = 'plain-slow'")


def test_forgetting_leaves_the_index_to_the_release_that_is_running(file):
    with closing(Store(file, Access.WRITE)) as store:
        assert store.forget("plain-slow") and store.has_older_index
    assert b"plain-slow" not in file.read_bytes()
