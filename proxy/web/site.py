"""The page, for any number of readers. The proxy and `firstword view` both serve it."""

import re
from collections.abc import Callable
from time import monotonic

from proxy.history.queries import Queries
from proxy.history.store import now_ms
from proxy.log import describe, log
from proxy.web.address import PageAddress
from proxy.web.answer import HttpAnswer, Live
from proxy.web.page import error_page
from proxy.web.views import view
from proxy.web.visit import SharedText, Visit

_SLOW = 0.5  # seconds
_ID = re.compile(r"(?<=^/ui/)(\w+/).*", re.DOTALL)


class Site:
    """It may be asked from several threads."""

    def __init__(self, queries: Callable[[], Queries], is_crowded: Callable[[], bool] = lambda: False) -> None:
        self._queries = queries
        self._is_crowded = is_crowded
        self._shared = SharedText()
        self._kept: dict[str, tuple[float, HttpAnswer]] = {}

    def answer(self, target: str, live: Live | None = None) -> HttpAnswer:
        """A slow view is kept for twice as long as it took, so that many readers cost little more than one."""
        began = monotonic()
        kept = self._kept = {key: each for key, each in self._kept.items() if each[0] > began}
        if target in kept:
            return kept[target][1]
        answer = self._draw(PageAddress(target, now_ms()), live)
        if (took := monotonic() - began) > _SLOW and answer.status == 200:
            self._kept = self._kept | {target: (monotonic() + 2 * took, answer)}
        return answer

    def _draw(self, address: PageAddress, live: Live | None) -> HttpAnswer:
        try:
            return view(Visit(address, self._queries(), live, self._shared, self._is_crowded))
        except Exception as error:  # the rest of the address may hold a phone number
            log.error("a page could not be made", path=_ID.sub(r"\1", address.path), error=describe(error))
            advice = "This is a fault in firstword, and its log has the details. Calls are not affected."
            return error_page(address, 500, "This page could not be made", advice)
