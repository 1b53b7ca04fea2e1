"""The threads that answer scrapes and draw views. Each kind has its own, so a quick one never waits for a slow one."""

import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from proxy.app.messages import METRICS_PATH

Result = TypeVar("Result")

# The first pattern that an address matches, and how many threads such addresses have.
_QUICK = {
    f"{METRICS_PATH}$": 1,
    r"/ui/(calls/|requests/|search|live\.js)": 1,  # a call, a request or a search takes no time
}
_LANES = _QUICK | {
    r".*[?&]sample=large": 1,  # takes seconds
    r"/ui/calls(?!.*[?&]cause=)": 2,  # most of a list's work is the database's, which can use another core
}
_THE_REST = r""


class Lanes:
    def __init__(self, *, history_on_server: bool) -> None:
        # The rest is mostly Python's work, so a second thread helps only while the first waits for a server.
        lanes = _LANES | {_THE_REST: 2 if history_on_server else 1}
        self._lanes = {pattern: ThreadPoolExecutor(threads) for pattern, threads in lanes.items()}
        self._views: set[Future[Any]] = set()  # that are waiting, or being drawn
        self._is_crowded = False

    def submit(self, target: str, work: Callable[[], Result]) -> Future[Result]:
        """Cancel it if nobody awaits it any more, and it is never begun."""
        pattern = next(pattern for pattern in self._lanes if re.match(pattern, target))
        if pattern in _QUICK:
            return self._lanes[pattern].submit(work)
        self._is_crowded = bool(self._views)
        future = self._lanes[pattern].submit(work)
        self._views.add(future)
        future.add_done_callback(self._views.discard)
        return future

    def is_crowded(self) -> bool:
        """For a view that is being drawn: whether it is one of a queue. The last counts, having waited longest."""
        return self._is_crowded

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown(wait=False, cancel_futures=True)
