"""One reader's look at one view."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from proxy.history.database import HistoryError, Unavailable
from proxy.history.queries import Queries
from proxy.web.address import PageAddress
from proxy.web.answer import HttpAnswer
from proxy.web.live import Live
from proxy.web.page import HEADERS, render

Result = TypeVar("Result")


class Visit:
    def __init__(self, address: PageAddress, queries: Queries, live: Live | None) -> None:
        self.address, self.live = address, live
        self._queries = queries
        self._error: HistoryError | None = None

    def ask(self, question: Callable[[Queries], Result]) -> Result | None:
        """None if history cannot answer. The page then says so, and shows the rest."""
        if not isinstance(self._error, Unavailable):  # each further try would wait as long
            try:
                return question(self._queries)
            except HistoryError as error:
                self._error = error
        return None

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
