"""The threads that answer scrapes and draw views. Each kind has its own, so a quick one never waits for a slow one."""

import re
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from proxy.app.messages import METRICS_PATH

Result = TypeVar("Result")

_QUICK = re.compile(r"/ui/(calls/|requests/|search|live\.js)")
# A database's driver gives up the interpreter for each row. By default it would then wait 5 ms for a view to give it
# back, and history could write only a few dozen records a second while anyone was reading.
_SWITCH_EVERY = 0.0002  # seconds


class Lanes:
    def __init__(self) -> None:
        self._scrapes, self._quick = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._views = ThreadPoolExecutor(2)  # one may wait for the database, or draw a large sample

    def submit(self, target: str, work: Callable[[], Result]) -> Future[Result]:
        """Cancel it if nobody awaits it any more, and it is never begun."""
        if target == METRICS_PATH:
            return self._scrapes.submit(work)
        sys.setswitchinterval(_SWITCH_EVERY)
        return (self._quick if _QUICK.match(target) else self._views).submit(work)

    def close(self) -> None:
        for lane in (self._scrapes, self._quick, self._views):
            lane.shutdown(wait=False, cancel_futures=True)
