"""Release gates: limits on turns, first answers and failures that every group must meet."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from proxy.analysis.cells import NO_ANSWER, point
from proxy.analysis.stats import ENOUGH_FOR_P95, Spread
from proxy.analysis.summary import Group
from proxy.analysis.turn_figures import TurnFigures


class Gates(NamedTuple):
    p50: float | None = None  # seconds
    p95: float | None = None
    failures: float | None = None  # a share
    turn_p50: float | None = None
    turn_p95: float | None = None
    unanswered: float | None = None
    on_time: float | None = None  # the least share

    @property
    def any(self) -> bool:
        return self != Gates()

    def misses(self, groups: Sequence[Group]) -> list[str]:
        misses = [f"{group.name}: {miss}" for group in groups for miss in self._of_requests(group)]
        if (self.turn_p50, self.turn_p95, self.unanswered, self.on_time) == (None, None, None, None):
            return misses
        # A group may hold only side requests, such as a classifier's.
        spoken = [(group.name, group.turns) for group in groups if group.turns]
        return misses + (
            [f"{name}: {miss}" for name, turns in spoken for miss in self._of_turns(turns)]
            if spoken
            else ["there is no turn to judge"]
        )

    def _of_requests(self, group: Group) -> Iterator[str]:
        failed = group.failure_share
        if self.failures is not None and failed and failed.value > self.failures:
            yield f"{failed.value:.1%} of requests failed, over {self.failures * 100:g}%"
        if group.first_answer_ms:
            yield from _too_slow("first answer", "requests", group.first_answer_ms, self.p50, self.p95)
        else:
            yield from (f"no streamed reply to take a {name} from" for name in ("p50", "p95") if getattr(self, name))

    def _of_turns(self, turns: TurnFigures) -> Iterator[str]:
        if not turns.unanswered_share:
            yield "too many calls are only partly here to judge turns" if turns.withheld else "no turn could be judged"
            return
        if self.unanswered is not None and turns.unanswered_share.value > self.unanswered:
            yield f"{turns.unanswered_share.value:.1%} of turns went unanswered, over {self.unanswered * 100:g}%"
        if self.on_time is not None and turns.met_share and turns.met_share.value < self.on_time:
            yield f"{turns.met_share.value:.1%} of turns were on time, under {self.on_time * 100:g}%"
        if turns.wait_ms:
            yield from _too_slow("turn wait", "turns", turns.wait_ms, self.turn_p50, self.turn_p95)
        elif (self.turn_p50, self.turn_p95) != (None, None):
            yield "no turn has a wait, which needs a streamed reply that passed the proxy"


def _too_slow(figure: str, unit: str, spread: Spread, p50: float | None, p95: float | None) -> Iterator[str]:
    for name, estimate, limit in (("p50", spread.p50, p50), ("p95", spread.p95, p95)):
        if limit is None:
            continue
        if name == "p95" and spread.too_few_for_p95:
            yield f"{spread.count} {unit} are too few for a p95 gate, which needs {ENOUGH_FOR_P95}"
        elif estimate.value > limit * 1000:
            shown = point(estimate)
            found = f"falls among the {unit} with no answer" if shown == NO_ANSWER else f"is {shown} ms"
            yield f"{figure} {name} {found}; the limit is {limit * 1000:g} ms"
