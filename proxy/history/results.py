"""What a query asks and gives back. Times are in ms since 1970."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from enum import StrEnum, auto
from itertools import accumulate, pairwise

from msgspec import Struct, field

from proxy.history.codec import Entry
from proxy.model.enums import Verdict
from proxy.model.shadow import ShadowRecord
from proxy.model.spend import Spend
from proxy.model.totals import Totals
from proxy.turns.filter import Between

# Dead air is counted in bins, each of which ends at one of these. From 400 ms to 100 s, none is over 2.5% wide.
BIN_EDGES: tuple[int, ...] = (
    *range(10, 1000, 10),
    *range(1000, 2000, 20),
    *range(2000, 5000, 50),
    *range(5000, 10_000, 100),
    *range(10_000, 20_000, 200),
    *range(20_000, 50_000, 500),
    *range(50_000, 100_000, 1000),
    *(100_000 * 2**doubling for doubling in range(33)),
)


def bin_of(ms: float) -> int:
    return min(bisect_left(BIN_EDGES, ms), len(BIN_EDGES) - 1)


def bin_edge(ms: float) -> int:
    """The first edge that is no less."""
    return BIN_EDGES[bin_of(ms)]


class Bar(Struct, frozen=True):
    start: float  # not included, unless it is zero
    end: float
    met: int
    late: int

    @property
    def turns(self) -> int:
        return self.met + self.late


class DeadAir(Struct, frozen=True):
    """How many turns are in each bin."""

    met: Sequence[int] = ()
    late: Sequence[int] = ()

    def bars(self, edges: Sequence[float]) -> list[Bar]:
        """Each edge must be zero, one of BIN_EDGES, or infinite."""
        bars = []
        for start, end in pairwise(edges):
            bins = slice(_bins_up_to(start), _bins_up_to(end))
            bars.append(Bar(start, end, sum(self.met[bins]), sum(self.late[bins])))
        return bars

    def percentile(self, share: float, unanswered: int = 0) -> float | None:
        """Rounded up to a bin's edge. So many more turns rank after all of these, and among them it is infinite."""
        up_to = list(accumulate(map(sum, zip(self.met, self.late, strict=True))))
        count = unanswered + (up_to[-1] if up_to else 0)
        if not count:
            return None
        found = bisect_left(up_to, math.ceil(round(share * count, 9)))
        return BIN_EDGES[found] if found < len(up_to) else math.inf


def _bins_up_to(edge: float) -> int:
    if edge == math.inf:
        return len(BIN_EDGES)
    return BIN_EDGES.index(edge) + 1 if edge else 0


class Spending(Struct, frozen=True):
    requests: Spend = field(default_factory=Spend)  # every real one, with side requests
    unheard: Spend = field(default_factory=Spend)  # those of them whose words were never played
    shadows: Spend = field(default_factory=Spend)  # of those requests, and on top of them


class Figures(Struct, frozen=True):
    totals: Totals = Totals()
    dead_air: DeadAir = DeadAir()
    spending: Spending = field(default_factory=Spending)
    all_calls: int = 0  # with those that have no judged turn
    partial_calls: int = 0


class TimeStep(Struct, frozen=True):
    """A percentile is None if no turn was judged, and infinite if it falls among the failed and unanswered."""

    since: int
    until: int
    verdicts: dict[Verdict, int]
    dead_air_p50_ms: float | None
    dead_air_p95_ms: float | None
    spending: Spending

    @property
    def turns(self) -> int:
        return sum(self.verdicts.values())


class Breakdown(Struct, frozen=True):
    whole: Figures
    by: dict[str, dict[str, Figures]]  # under agent, model, language and release, the figures for each name
    steps: list[TimeStep]


class Order(StrEnum):
    WORST = auto()  # calls with a failed or unanswered turn first, and then by the longest dead air
    DEAD_AIR = auto()  # by the longest dead air alone
    NEWEST = auto()  # by the latest turn
    COST = auto()  # by what is known of the whole call's cost


class Only(Struct, frozen=True, kw_only=True):
    """What a list can ask of a turn, beyond a Filter."""

    dead_air_ms: Between | None = None  # as in a Bar, so only met and late turns
    bad_silence: bool = False
    turn_ids: frozenset[str] | None = None


ANY_TURN = Only()


class MatchedTurn(Struct, frozen=True):
    number: int
    time: int
    verdict: Verdict | None  # None if it is not counted, or not yet
    dead_air_ms: float
    went_on: bool  # it failed or was unanswered, so the caller's silence was longer than was seen
    agent: str
    model: str | None
    upstream: str
    language: str | None
    release: str | None


class CallSummary(Struct, frozen=True):
    """Of one whole conversation, whichever of its turns matched. A number that rings twice has two."""

    id: str
    began: int
    ended: int  # when its last entry began
    requests: int
    verdicts: dict[Verdict, int]
    dead_air_ms: float  # the longest, in a turn that has a verdict
    went_on: bool  # that turn failed or was unanswered
    in_progress: bool  # it has a turn that has not settled, which is not in `verdicts`
    spend: Spend = field(default_factory=Spend)
    turn: MatchedTurn | None = None  # for which it is listed
    agent: str | None = None  # these four are its first turn's
    model: str | None = None
    language: str | None = None
    release: str | None = None


class CallPage(Struct, frozen=True):
    calls: list[CallSummary]
    has_more: bool
    turn_count: int = 0  # these two are of all the pages. A turn with no verdict is not counted, but its call is
    call_count: int = 0


class Match(Struct, frozen=True):
    field: str  # call_id, id, provider_request_id, response_id or trace_id
    call: CallSummary
    request_id: str | None = None


class ReleaseChange(Struct, frozen=True):
    time: int
    agent: str
    release: str
    before: str
    is_rollback: bool  # it was first seen earlier than the one that it replaces


class SampledCalls(Struct, frozen=True):
    entries: list[Entry]  # of whole calls, so with their turns that do not match too
    share: float  # the chance that each matching call had to be in it; 1 if all are
    is_whole: bool  # no matching call is left out


class ShadowedCalls(Struct, frozen=True):
    entries: list[Entry]
    shadows: list[ShadowRecord]
    is_whole: bool
