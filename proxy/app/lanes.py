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
    r"": 1,  # the rest is Python's, so a second thread would only slow both
}


class Lanes:
    def __init__(self) -> None:
        self._lanes = {pattern: ThreadPoolExecutor(threads) for pattern, threads in _LANES.items()}
        self._views: set[Future[Any]] = set()  # that are waiting, or being drawn

    def submit(self, target: str, work: Callable[[], Result]) -> Future[Result]:
        """Cancel it if nobody awaits it any more, and it is never begun."""
        pattern = next(pattern for pattern in _LANES if re.match(pattern, target))
        future = self._lanes[pattern].submit(work)
        if pattern not in _QUICK:
            self._views.add(future)
            future.add_done_callback(self._views.discard)
        return future

    def is_crowded(self) -> bool:
        """For a view that is being drawn: whether another reader waits too."""
        return len(self._views) > 1

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown(wait=False, cancel_futures=True)
