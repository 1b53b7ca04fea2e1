"""Whether a shadow's model is faster, as reliable, calls the same tools, and is cheaper.

Every interval is paired, with the call as the unit. The four answers share one allowance for error, so that a candidate
that is the same as the original is called different, in any way, in at most one run in twenty.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum, auto
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from proxy.analysis import bootstrap, stats
from proxy.analysis.bootstrap import CLUSTERS, ENOUGH_CALLS, Change
from proxy.analysis.comparison import ENOUGH_CALLS_FOR_P95, SAME_WITHIN, Answer, Headline, Percentiles, verdict_of
from proxy.analysis.shadow_pairs import Pairs
from proxy.analysis.shadow_turns import PlayedTurn
from proxy.analysis.stats import Estimate
from proxy.analysis.turn_figures import time_of
from proxy.model.enums import Basis, ShadowResult, Verdict
from proxy.model.shadow import CANDIDATE, SIDES, Compared, Finished, ToolMatch
from proxy.turns.filter import EVERYTHING, UNKNOWN, Filter

AS_RELIABLE_WITHIN = 0.03  # more failures, as a share of requests
SAME_TOOLS_FROM = 0.8  # of the requests in which either called one. A model does not always agree with itself
SAME_COST_WITHIN = 0.05
_ERROR_OF_P50, _ERROR_OF_OTHERS = 0.01, 0.005  # the others: p95, on time, failures, tools, cost, and the languages
_ERROR_OF_ALIKE = 0.1  # half of it is at each end, and "no worse" reads only one
_NO_DIFFERENCE_MS = 10  # a shadow starts a moment later, so no number of calls could show less
_KNOWN_FOR = 0.95
_FIRST_LOOK = 50  # calls; fewer do not even show how many will be needed
_MOST_LANGUAGES = 12


class Reliability(StrEnum):
    SAME = auto()
    BETTER = auto()
    WORSE = auto()
    TOO_FEW = auto()
    NOT_KNOWN = auto()  # so many requests were held back from it that its failures would flatter it


class Tools(StrEnum):
    SAME = auto()
    DIFFERENT = auto()
    UNCLEAR = auto()  # they often differ, but as often one way as the other, as a model may with itself
    TOO_FEW = auto()
    NONE_CALLED = auto()


class Cost(StrEnum):
    SAME = auto()
    CHEAPER = auto()
    DEARER = auto()
    TOO_FEW = auto()
    NOT_KNOWN = auto()


class ShadowFigures(Struct, frozen=True, kw_only=True):
    """In each Change, `before` is the original and `after` is the candidate."""

    verdict: Answer
    reliability: Reliability
    tools: Tools
    cost: Cost
    more_calls_needed: int | None  # roughly, to settle each answer that is `too_few`
    calls: int
    turns: int
    requests: int
    headline: Headline | None  # the forecast. None: no turn had a shadow for each of its requests
    first_phrase_ms: Percentiles | None  # or else the whole tool call
    failed_requests: Change | None
    tool_calls: dict[ToolMatch, int]
    tools_called: dict[str, Change]  # the share of those that both finished which called each
    finished_requests: int
    input_tokens: Change | None  # these three are means, of the requests for which both sides have one
    output_tokens: Change | None
    cost_usd: Change | None

    @property
    def times(self) -> Percentiles | None:
        """Those that the verdict follows."""
        return self.headline.dead_air_ms if self.headline else self.first_phrase_ms

    @property
    def same_tool(self) -> int:
        return self.tool_calls[ToolMatch.SAME] + self.tool_calls[ToolMatch.OTHER_ARGUMENTS]

    @property
    def worse_in(self) -> set[str]:
        worse = {
            "speed": self.verdict is Answer.SLOWER,
            "reliability": self.reliability is Reliability.WORSE,
            "tools": self.tools is Tools.DIFFERENT,
        }
        return {name for name, is_worse in worse.items() if is_worse}


class ShadowComparison(ShadowFigures, frozen=True, kw_only=True):
    v: int = 1
    shadow: str
    original: str  # UPSTREAM:MODEL
    candidate: str
    other_originals: list[str]  # models whose requests it was also sent
    on_time_now: float | None  # the share of the same turns, as callers had them with retries and backups
    candidate_failures: dict[str, int]  # by status, outcome or flaw
    judged_on: Basis
    first_time: str | None
    last_time: str | None
    selection: dict[str, object]
    simulated: bool
    by_language: dict[str, ShadowFigures]
    not_compared: dict[str, int]  # requests that were chosen, by why
    originals_cut_off: int
    without_call_id: int
    price_sources: list[str]
    skipped: dict[str, int] = {}


class _Both(NamedTuple):
    """A figure of each request or turn on both sides, and its call."""

    values: np.ndarray  # a row for each side
    calls: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[tuple[int, Sequence[float]]]) -> "_Both | None":
        if not rows:
            return None
        calls, values = zip(*rows, strict=True)
        return cls(np.array(values, float).T, np.unique(calls, return_inverse=True)[1])

    @property
    def call_count(self) -> int:
        return int(self.calls.max()) + 1

    def percentile(self, q: float, error: float, enough: int = ENOUGH_CALLS) -> Change:
        """One seed draws the same calls for both sides, which is what pairs them."""
        original, candidate = (bootstrap.percentile(side, self.calls % CLUSTERS, q, seed=1) for side in self.values)
        change = bootstrap.change(original, candidate, error, enough)
        if not change.change or change.change.low is None or change.change.high is None:
            return change
        low, high = change.change.low - _NO_DIFFERENCE_MS, change.change.high + _NO_DIFFERENCE_MS
        return replace(change, change=replace(change.change, low=low, high=high))

    def percentiles(self, strictness: float) -> Percentiles:
        p95 = self.percentile(0.95, _ERROR_OF_OTHERS * strictness, ENOUGH_CALLS_FOR_P95)
        return Percentiles(self.percentile(0.5, _ERROR_OF_P50 * strictness), p95)

    def share(self, error: float) -> Change:
        """If the sides were alike, each call's difference could as well have had the other sign.

        At least two calls are supposed to differ, so that seeing none is not taken for certainty.
        """
        original, candidate = map(float, self.values.mean(axis=1))
        by_call = np.bincount(self.calls, self.values[1] - self.values[0])
        margin = _z(error) * math.sqrt(max(float(by_call @ by_call), 2)) / len(self.calls)
        difference = candidate - original
        ends = (difference - margin, difference + margin) if self.call_count >= ENOUGH_CALLS else (None, None)
        return Change(original, candidate, Estimate(difference, *ends))

    def mean(self, error: float) -> Change:
        clusters = self.calls % CLUSTERS
        counts = np.bincount(clusters).astype(float)
        totals = (np.bincount(clusters, side).astype(float) for side in self.values)
        original, candidate = (bootstrap.mean(each, counts, seed=1) for each in totals)
        assert original and candidate
        return bootstrap.change(original, candidate, error)


def _z(error: float) -> float:
    return -NormalDist().inv_cdf(error / 2)


def compare_shadow(name: str, pairs: Pairs, selection: Filter = EVERYTHING) -> ShadowComparison:
    languages = [language for language, _ in Counter(each.language for each in pairs.requests).most_common()]
    languages = [] if languages == [UNKNOWN] else languages[:_MOST_LANGUAGES]
    dropped = pairs.not_compared[ShadowResult.RATE_LIMITED] + pairs.not_compared[ShadowResult.TOO_MANY]
    was_spared = dropped > AS_RELIABLE_WITHIN * len(pairs.requests)
    whole = _figures(pairs.requests, pairs.turns, was_spared)
    by_language = {
        language: _figures(
            [each for each in pairs.requests if each.language == language],
            [each for each in pairs.turns if each.language == language],
            was_spared,
            strictness=1 / (4 * len(languages)),
        )
        for language in languages
    }
    verdicts = Counter(turn.verdict for turn in pairs.turns if turn.verdict)
    starts = [each.start for each in pairs.requests]
    with_timings = sum(turn.basis is Basis.VOICE for turn in pairs.turns)
    return ShadowComparison(
        **{field: getattr(whole, field) for field in whole.__struct_fields__},
        shadow=name,
        original=pairs.original,
        candidate=pairs.candidate,
        other_originals=sorted(pairs.other_originals),
        on_time_now=verdicts[Verdict.MET] / verdicts.total() if verdicts else None,
        candidate_failures=dict(Counter(filter(None, map(_candidates_fault, pairs.requests))).most_common()),
        judged_on=Basis.VOICE if 2 * with_timings > len(pairs.turns) else Basis.MODEL,
        first_time=time_of(min(starts)) if starts else None,
        last_time=time_of(max(starts)) if starts else None,
        selection=selection.described(),
        simulated=pairs.simulated,
        by_language=dict.fromkeys(languages, whole) if len(languages) == 1 else by_language,
        not_compared=dict(pairs.not_compared),
        originals_cut_off=sum(each.was_cut_off for each in pairs.requests),
        without_call_id=pairs.without_call_id,
        price_sources=sorted(pairs.price_sources),
    )


def _candidates_fault(request: Compared) -> str | None:
    return request.candidate_failure or (request.replies[CANDIDATE].flaw if request.replies else None)


def _figures(
    requests: Sequence[Compared], turns: Sequence[PlayedTurn], was_spared: bool, strictness: float = 1
) -> ShadowFigures:
    """`strictness` scales how often an interval may miss."""
    error, calls = _ERROR_OF_OTHERS * strictness, len({each.call for each in requests})
    waits = _Both.of([(each.call, [math.inf if w.has_failed else w.ms for w in each.waits]) for each in requests])
    first_phrase, headline = waits.percentiles(strictness) if waits else None, _headline(turns, strictness)
    times = headline.dead_air_ms if headline else first_phrase
    verdict, for_speed = _speed(times, headline.on_time if headline else None)
    failures = _Both.of([(each.call, [each.is_unreliable(side) for side in SIDES]) for each in requests])
    reliability, for_reliability = _reliability(failures, error)
    if was_spared and reliability is not Reliability.WORSE:
        reliability, for_reliability = Reliability.NOT_KNOWN, 0
    matches = Counter(each.tool_match for each in requests)
    tools_called = _tools_called(requests, error)
    tools, for_tools = _tools(requests, tools_called, error)
    cost_usd = _mean(requests, lambda reply: reply.cost_usd, error)
    cost, for_cost = _cost(cost_usd)
    growth = max(for_speed, for_reliability, for_tools, for_cost)
    return ShadowFigures(
        verdict=verdict,
        reliability=reliability,
        tools=tools,
        cost=cost,
        more_calls_needed=_more_calls(calls, growth) if growth else None,
        calls=calls,
        turns=len(turns),
        requests=len(requests),
        headline=headline,
        first_phrase_ms=first_phrase,
        failed_requests=failures.share(error) if failures else None,
        tool_calls={match: matches[match] for match in ToolMatch},
        tools_called=tools_called,
        finished_requests=sum(bool(each.replies) for each in requests),
        input_tokens=_mean(requests, lambda reply: reply.input_tokens, error),
        output_tokens=_mean(requests, lambda reply: reply.output_tokens, error),
        cost_usd=cost_usd,
    )


def _headline(turns: Sequence[PlayedTurn], strictness: float) -> Headline | None:
    dead_air = _Both.of([(turn.call, [side.dead_air_ms for side in turn.sides]) for turn in turns])
    on_time = _Both.of([(turn.call, [side.is_on_time for side in turn.sides]) for turn in turns])
    if not (dead_air and on_time):
        return None
    at_most = dead_air.percentile(0.5, _ERROR_OF_ALIKE).relative
    share = on_time.share(_ERROR_OF_OTHERS * strictness)
    return Headline(share, dead_air.percentiles(strictness), at_most.high if at_most else None, is_wait=False)


# Each of the next four gives an answer, and by how many times the calls must grow to settle it, which is 0 if it is.


def _speed(times: Percentiles | None, on_time: Change | None) -> tuple[Answer, float]:
    if times is None:
        return Answer.TOO_FEW, 1
    if (verdict := verdict_of(times, on_time)) is not Answer.TOO_FEW:
        return verdict, 0
    ms = times.p50.change
    if ms and all(end is not None and abs(end) <= 2 * _NO_DIFFERENCE_MS for end in (ms.low, ms.high)):
        return Answer.SAME, 0
    return verdict, _growth(times.p50.relative, SAME_WITHIN)


def _reliability(failures: _Both | None, error: float) -> tuple[Reliability, float]:
    if failures is None:
        return Reliability.TOO_FEW, 1
    if direction := (change := failures.share(error)).direction:
        return Reliability.WORSE if direction > 0 else Reliability.BETTER, 0
    rise = failures.share(_ERROR_OF_ALIKE).change
    if not (rise and change.change) or rise.high is None or change.change.high is None:
        return Reliability.TOO_FEW, 1
    if rise.high <= AS_RELIABLE_WITHIN:
        return Reliability.SAME, 0
    to_be_alike = _times_as_many(rise.high - rise.value, AS_RELIABLE_WITHIN - rise.value)
    if not (failures.values[0] != failures.values[1]).any():  # the margin is then only what was supposed
        return Reliability.TOO_FEW, math.sqrt(to_be_alike)
    return Reliability.TOO_FEW, min(to_be_alike, _times_as_many(change.change.high - rise.value, abs(rise.value)))


def _tools(requests: Sequence[Compared], called: dict[str, Change], error: float) -> tuple[Tools, float]:
    matches = [(each.call, each.tool_match) for each in requests if each.tool_match]
    if not matches:
        return Tools.NONE_CALLED, 0
    share = sum(match in (ToolMatch.SAME, ToolMatch.OTHER_ARGUMENTS) for _, match in matches) / len(matches)
    calls = len({call for call, _ in matches})
    strict, loose = (stats.proportion(share * calls, calls, _z(each)) for each in (error, _ERROR_OF_ALIKE))
    assert strict and loose and strict.high is not None and loose.low is not None
    if any(change.direction for change in called.values()):
        return Tools.DIFFERENT, 0
    if strict.high < SAME_TOOLS_FROM:
        return Tools.UNCLEAR, 0
    if lopsided_tools(called, sum(bool(each.replies) for each in requests)):
        return Tools.TOO_FEW, 1
    if loose.low >= SAME_TOOLS_FROM:
        return Tools.SAME, 0
    margin = share - loose.low if share > SAME_TOOLS_FROM else strict.high - share
    return Tools.TOO_FEW, _times_as_many(margin, abs(share - SAME_TOOLS_FROM))


def lopsided_tools(called: dict[str, Change], requests: int) -> dict[str, tuple[int, int]]:
    """Those that one side called under half as often, with each side's count. A rare tool may matter the most."""
    counts = {name: (round(each.before * requests), round(each.after * requests)) for name, each in called.items()}
    return {name: both for name, both in counts.items() if max(both) > 2 * min(both) + 2}


def _cost(usd: Change | None) -> tuple[Cost, float]:
    if usd is None or usd.relative is None:
        return Cost.NOT_KNOWN, 0
    share = usd.relative
    if share.low is None or share.high is None:
        return Cost.TOO_FEW, 1
    if usd.direction and abs(share.value) > SAME_COST_WITHIN:
        return Cost.DEARER if usd.direction > 0 else Cost.CHEAPER, 0
    if max(abs(share.low), abs(share.high)) <= 2 * SAME_COST_WITHIN:
        return Cost.SAME, 0
    return Cost.TOO_FEW, _growth(share, 2 * SAME_COST_WITHIN)


def _growth(share: Estimate | None, alike_within: float) -> float:
    """Until the interval either leaves zero out, or lies within what counts as alike."""
    if share is None or share.low is None or share.high is None or not math.isfinite(share.high - share.low):
        return 1
    margin, size = (share.high - share.low) / 2, abs(share.value)
    room = max(size, alike_within - size) - margin / 2  # what was seen may be luck
    return _times_as_many(margin, max(room, alike_within / 2))


def _times_as_many(margin: float, wanted: float) -> float:
    """A margin shrinks with the square root of the calls."""
    return (margin / wanted) ** 2 if wanted > 0 else math.inf


def _more_calls(calls: int, growth: float) -> int:
    """Rounded up to one figure. `growth` would settle it only about half of the time, so it is taken larger."""
    more = max(_FIRST_LOOK - calls, calls * (min(max(1.5 * growth, 2), 30) - 1))
    step: int = 10 ** math.floor(math.log10(more))
    return math.ceil(more / step) * step


def _tools_called(requests: Sequence[Compared], error: float) -> dict[str, Change]:
    finished = [(each.call, each.replies) for each in requests if each.replies]
    names = Counter(name for _, replies in finished for reply in replies for name in set(reply.tools))

    def shares() -> Iterator[tuple[str, Change]]:
        for name, _ in names.most_common(32):
            both = _Both.of([(call, [name in replies[side].tools for side in SIDES]) for call, replies in finished])
            assert both
            yield name, both.share(error / len(names))

    return dict(shares())


def _mean(requests: Sequence[Compared], figure: Callable[[Finished], float | None], error: float) -> Change | None:
    """None unless nearly all of the replies that both finished have it. Those that lack it may be the long ones."""
    finished = [(each.call, [figure(reply) for reply in each.replies]) for each in requests if each.replies]
    known = [(call, [value or 0 for value in values]) for call, values in finished if None not in values]
    both = _Both.of(known) if len(known) >= _KNOWN_FOR * len(finished) else None
    return both.mean(error) if both else None


def shadow_misses(comparison: ShadowComparison, max_slower: float) -> list[str]:
    """The gate. The candidate must show that it is harmless: too little evidence is a miss."""
    found = []
    headline, limit = comparison.headline, f"{max_slower * 100:g}%"
    at_most = headline.slower_by_at_most if headline else None
    if comparison.verdict is Answer.TOO_FEW or not headline or at_most is None:
        found.append("too few calls could be judged to tell")
    else:
        share, tail = headline.on_time, headline.dead_air_ms.p95
        if at_most > max_slower:
            found.append(f"the candidate's median dead air is not shown to be within {limit} of the original's")
        if tail.direction > 0 and tail.after > tail.before * (1 + max_slower):
            found.append(f"in the slowest turns the candidate is over {limit} slower")
        if share.direction < 0 and share.after < share.before * (1 - max_slower):
            found.append(f"turns on time would fall from {share.before:.1%} to {share.after:.1%}")
    if comparison.reliability not in (Reliability.SAME, Reliability.BETTER):
        found.append("the candidate is not shown to be as reliable")
    if comparison.tools not in (Tools.SAME, Tools.NONE_CALLED):
        found.append("the candidate is not shown to call the same tools")
    for language, figures in comparison.by_language.items():
        if hidden := figures.worse_in - comparison.worse_in:
            found.append(f"in the language {language}, the candidate is worse in {' and '.join(sorted(hidden))}")
    return found
