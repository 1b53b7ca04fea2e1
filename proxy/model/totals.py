"""How callers fared in some turns, in the few numbers that both a report and a history can give."""

from msgspec import Struct

from proxy.model.enums import Verdict

# A call has a bad silence if a turn of it got no answer, or had more dead air than this.
BAD_SILENCE_MS = 2000


class CallSums(Struct, frozen=True):
    """They show how far the turns of one call go together. A call has n judged turns, and k were not on time."""

    nn: int  # the sum of n * n over the calls
    nk: int
    kk: int


class Totals(Struct, frozen=True, kw_only=True):
    """Apart from `verdicts`, these are of the judged turns: those with a verdict other than `unknown`."""

    verdicts: dict[Verdict, int] = {}
    calls: int = 0
    bad_calls: int = 0  # with a bad silence
    dead_air_p50_ms: float | None = None  # infinite if it falls among the turns that got no answer
    dead_air_p95_ms: float | None = None
    with_timings: int = 0  # turns that were judged on the agent's timings
    sums: CallSums | None = None  # without them, all the turns of a call are taken to go together

    @property
    def turns(self) -> int:
        return sum(self.verdicts.values()) - self.verdicts.get(Verdict.UNKNOWN, 0)

    @property
    def not_on_time(self) -> int:
        return self.turns - self.verdicts.get(Verdict.MET, 0)

    @property
    def on_time(self) -> float:
        """A share of the turns, and 0 if there are none."""
        return self.verdicts.get(Verdict.MET, 0) / (self.turns or 1)
