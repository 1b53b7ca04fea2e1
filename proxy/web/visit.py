"""One reader's look at one view."""

from collections.abc import Callable
from functools import cached_property
from threading import Lock
from time import monotonic
from typing import Any, TypeVar

from proxy.history.database import HistoryError, Unavailable
from proxy.history.queries import Queries
from proxy.web.address import PageAddress, SampleSize
from proxy.web.answer import HttpAnswer, Live
from proxy.web.page import HEADERS, render

Result = TypeVar("Result")

_KEPT_FOR = 30  # times as long as it took to make
_KEPT_AT_MOST = 60  # seconds


class SharedText:
    """Text that is the same for every reader, and too slow to make for each of them."""

    def __init__(self) -> None:
        self._texts: dict[str, tuple[float, str]] = {}  # each with when it goes stale
        self._making = Lock()

    def get(self, key: str, make: Callable[[], str | None]) -> str | None:
        """While one reader makes it anew, the others get the last."""
        stale_at, text = self._texts.get(key, (0, None))
        if monotonic() < stale_at or not self._making.acquire(blocking=text is None):
            return text
        try:
            stale_at, text = self._texts.get(key, (0, None))
            began = monotonic()
            if began >= stale_at and (text := make()) is not None:
                took = monotonic() - began
                self._texts[key] = monotonic() + min(_KEPT_FOR * took, _KEPT_AT_MOST), text
            return text
        finally:
            self._making.release()


class Visit:
    def __init__(
        self,
        address: PageAddress,
        queries: Queries,
        live: Live | None,
        shared: SharedText | None = None,
        is_crowded: Callable[[], bool] = lambda: False,
    ) -> None:
        self.address, self.live = address, live
        self._queries, self._shared = queries, shared or SharedText()
        self._is_crowded = is_crowded
        self._error: HistoryError | None = None

    def ask(self, question: Callable[[Queries], Result]) -> Result | None:
        """None if history cannot answer. The page then says so, and shows the rest."""
        if not isinstance(self._error, Unavailable):  # each further try would wait as long
            try:
                return question(self._queries)
            except HistoryError as error:
                self._error = error
        return None

    def shared(self, key: str, make: Callable[["Visit"], str]) -> str | None:
        """What `make` says of all history, whatever this reader's filters. None if history cannot answer."""

        def made() -> str | None:
            unfiltered = Visit(PageAddress("/", self.address.now), self._queries, self.live, None, self._is_crowded)
            text = make(unfiltered)
            self._error = self._error or unfiltered._error
            return None if self._error else text

        return self._shared.get(key, made)

    @cached_property
    def sample_size(self) -> SampleSize:
        """A reader who is alone gets a better answer, since nobody waits behind it."""
        return self.address.sample_size or (SampleSize.SMALL if self._is_crowded() else SampleSize.USUAL)

    @cached_property
    def unsettled(self) -> set[str]:
        """Read this after the entries, so that it covers every turn among them."""
        return self.live.unsettled() if self.live else set()

    def count_only_settled(self) -> None:
        self.ask(Queries.span)  # this brings the index up to date, which must come first
        self.ask(lambda queries: queries.leave_uncounted(self.unsettled))

    def show(self, template: str, status: int = 200, **values: Any) -> HttpAnswer:
        page = render(template, address=self.address, live=self.live, problem=self._error, **values)
        return HttpAnswer(503 if self._error else status, HEADERS, page.encode())

    def not_found(self, what: str) -> HttpAnswer:
        return self.show("missing.html", 404, what=what)
