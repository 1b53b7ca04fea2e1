"""Which views share a thread, and which of them count as crowded."""

import threading
from contextlib import closing

from proxy.app.lanes import Lanes
from tests.support.rig import PATIENCE


def test_the_last_of_a_queue_is_crowded_too_and_the_next_reader_is_not():
    with closing(Lanes(history_on_server=False)) as lanes:
        gate, forgotten = threading.Event(), threading.Event()
        lanes.submit("/", lambda: gate.wait(PATIENCE))
        last = lanes.submit("/ui/causes", lanes.is_crowded)
        last.add_done_callback(lambda _: forgotten.set())
        gate.set()
        assert last.result(PATIENCE) and forgotten.wait(PATIENCE)
        assert not lanes.submit("/", lanes.is_crowded).result(PATIENCE)


def test_a_scrape_is_no_crowd():
    with closing(Lanes(history_on_server=False)) as lanes:
        gate = threading.Event()
        lanes.submit("/metrics", lambda: gate.wait(PATIENCE))
        assert not lanes.submit("/", lanes.is_crowded).result(PATIENCE)
        gate.set()


def test_a_view_is_drawn_while_another_waits_for_the_server():
    with closing(Lanes(history_on_server=True)) as lanes:
        drawn = threading.Event()
        waiting = lanes.submit("/", lambda: drawn.wait(PATIENCE))
        lanes.submit("/ui/models", drawn.set)
        assert waiting.result()
