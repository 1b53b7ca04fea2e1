"""The calls that a view reads whole. Counts come from history's totals, but causes and comparisons need the records."""

from collections import Counter
from functools import cached_property

from msgspec.structs import replace

from proxy.analysis.cells import plural
from proxy.analysis.diagnosis.findings import Diagnosis, Finding
from proxy.analysis.summary import Summary, summarise, tally_of
from proxy.analysis.table import NONE
from proxy.history.codec import Entry
from proxy.history.results import Figures
from proxy.model.totals import Totals
from proxy.turns.filter import Filter
from proxy.turns.turn import SLOWEST
from proxy.web.address import SampleSize
from proxy.web.visit import Visit

# With the small one, ten readers at once each wait under two seconds.
MAX_REQUESTS = {SampleSize.SMALL: 400, SampleSize.USUAL: 3000, SampleSize.LARGE: 20_000}


def most_requests(visit: Visit) -> int:
    return MAX_REQUESTS[visit.sample_size]


def most_on_a_side(visit: Visit) -> int:
    """A comparison costs less than a diagnosis."""
    return most_requests(visit) * 3 // 4


def entries_of(visit: Visit, where: Filter, most: int) -> tuple[list[Entry], bool] | None:
    """The same calls each time, and whether they are all that match. None if history cannot be read."""
    sampled = visit.ask(lambda queries: queries.sample(where, most))
    if sampled is None:
        return None
    if sampled.entries or sampled.is_whole:
        return sampled.entries, sampled.is_whole
    newest = visit.ask(lambda queries: queries.newest(where, most))  # as when all traffic has one call id
    return None if newest is None else (newest, False)


class CallsRead:
    """Every view that has the same filters and size of sample reads the same calls, and so finds the same causes."""

    def __init__(self, visit: Visit, whole: Figures | None) -> None:
        """Forecasts start from the share on time in `whole`, which is the one that the reader sees."""
        where = visit.address.where
        found = entries_of(visit, where, most_requests(visit))
        self.sample_size = visit.sample_size
        self.has_failed = found is None
        entries, self.is_whole = found or ([], True)
        self.tally = tally_of(entries, unsettled=visit.unsettled, selection=where)
        self._totals = whole.totals if whole else Totals()
        on_time = self._totals.on_time if self._totals.turns else None
        self.diagnosis = Diagnosis(self.tally.sample, self.tally.audit, on_time)

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.tally, diagnosis=self.diagnosis)

    def for_all_calls(self, finding: Finding) -> Finding:
        """With the turns that its cure would save among all the calls, and not only in the sample."""
        if self.is_whole:
            return finding
        lost = sum(self._totals.verdicts.get(verdict, 0) for verdict in SLOWEST)
        scale = lost / (sum(int(self.tally.table.has(verdict).sum()) for verdict in SLOWEST) or 1)
        return replace(finding, lost_turns=round(finding.lost_turns * scale))

    @property
    def is_simulated(self) -> bool:
        return bool(self.tally.simulated) or any(labels.simulated for labels in self.tally.table.labels)

    @property
    def has_unmeasured_turns(self) -> bool:
        """They have no verdict, not even `unknown`, and so they are in no total."""
        return bool((self.tally.table["not_known"] != NONE).any())

    @cached_property
    def budgets_ms(self) -> list[float]:
        """Of the judged turns, the commonest first. With the agent's timings a turn has another budget than without."""
        table = self.tally.table
        return [ms for ms, _ in Counter(table["budget"][table.is_timed].tolist()).most_common()]

    @property
    def size(self) -> str:
        """Counted as the headline counts calls: those with a judged turn, unless there are none."""
        table = self.tally.table
        return plural(len(table.where(table.is_timed).own_calls) or len(table.own_calls), "call")
