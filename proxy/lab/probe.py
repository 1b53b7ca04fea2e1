"""Times a short prompt and a long one on each target, interleaved so that a slow spell falls on all alike."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise, product
from statistics import median

from msgspec import Struct

from proxy.analysis import cells, stats
from proxy.analysis.cells import Table, counted, number, ranged, table
from proxy.analysis.stats import Estimate, Spread
from proxy.analysis.summary import Group
from proxy.config.settings import Config
from proxy.lab.experiment import (
    COST_HEADING,
    HEARD,
    SLOWER,
    TOO_FEW,
    WARM_UP,
    Plan,
    Results,
    by_heard,
    conditions,
    cost_of_a_thousand,
    difference_in_words,
    failures_of,
    group,
    heard_after,
    heard_of,
    judgement,
    other_order,
    side_by_side,
    wait_of,
)
from proxy.lab.prompts import LongPrompt, encoded
from proxy.lab.sender import Sender
from proxy.lab.targets import Target
from proxy.model.record import BYTES_PER_TOKEN, Record

SHORT, REPEATED, FRESH = CASES = ("short", "long, repeated", "long, fresh")
_WARMED = (SHORT, REPEATED)
_LEAST_TOKENS_APART = 100


class TargetResult(Struct):
    target: str
    api: str
    set: dict[str, object]
    label: str
    warm_up: list[Record]
    cases: dict[str, Group]
    prompt_tokens: dict[str, float | None]
    cached_tokens: dict[str, float | None]
    ms_per_thousand_tokens: Estimate | None
    tokens_are_estimated: bool
    cache_saves_ms: Estimate | None
    behind_previous_ms: Estimate | None = None


class Probe:
    title = "Probe"

    def __init__(
        self,
        targets: Sequence[Target],
        config: Config,
        long: LongPrompt,
        runs: int,
        max_tokens: int,
        concurrency: int | None,
    ) -> None:
        self._targets, self._config, self._long, self._runs, self._max_tokens = targets, config, long, runs, max_tokens
        self._concurrency = concurrency
        # So many at once open the connections that the rounds will need.
        self._openers = [SHORT] * concurrency if concurrency else []
        self._warm_up: dict[str, list[Record]] = {target.name: [] for target in targets}
        # By target and case, then by round, since replies may end in any order.
        self._rounds: defaultdict[tuple[str, str], dict[int, Record]] = defaultdict(dict)

    def plan(self) -> Plan:
        cases = [*_WARMED, *self._openers, *CASES * self._runs]
        sizes = []
        for target in self._targets:
            sizes.append((target, sum(cases.count(case) * len(self._body(target, case)) for case in CASES)))
        remark = f"Each reply is capped at {self._max_tokens} tokens. {conditions(self._targets, self._concurrency)}"
        return Plan(len(cases), sizes, remark, self._concurrency, reply_cap=self._max_tokens)

    async def run(self, sender: Sender) -> None:
        async def warm_up(target: Target, case: str) -> None:
            self._warm_up[target.name].append(await self._send(sender, target, case, WARM_UP))

        async def measure(target: Target, job: tuple[int, str]) -> None:
            run, case = job
            self._rounds[target.name, case][run] = await self._send(sender, target, case, case)

        for case, target in product(_WARMED, self._targets):
            await warm_up(target, case)
        if self._concurrency:
            jobs = [(run, case) for run in range(self._runs) for case in random.sample(CASES, len(CASES))]
            await side_by_side(self._targets, self._openers, self._concurrency, warm_up)
            await side_by_side(self._targets, jobs, self._concurrency, measure)
        else:
            one_round = list(product(self._targets, CASES))
            for run in range(self._runs):
                for target, case in random.sample(one_round, len(one_round)):
                    await measure(target, (run, case))

    def results(self) -> Results:
        ranking = sorted(map(self._standing, self._targets), key=lambda standing: by_heard(standing.cases[REPEATED]))
        for ahead, behind in pairwise(ranking):
            behind.behind_previous_ms = stats.middle(
                self._differences((behind.target, REPEATED), (ahead.target, REPEATED), heard_of)
            )
        remark = other_order([(standing.label, standing.cases[REPEATED]) for standing in ranking])
        note = f"{conditions(self._targets, self._concurrency)} {remark}".strip()
        return Results(
            _answer(ranking),
            [_ranking(ranking, note), _prompt_times(ranking)],
            [_marks(ranking), _prompts(ranking), _warm_up(ranking)],
            {"ranking": ranking, "first_answer_ranks_otherwise": bool(remark), "concurrency": self._concurrency},
            [each for standing in ranking for each in standing.cases.values()],
        )

    def _body(self, target: Target, case: str) -> bytes:
        make = {SHORT: self._long.shortened, REPEATED: self._long.request, FRESH: self._long.with_fresh_prefix}[case]
        return encoded(make(target.api), target, self._config, self._max_tokens)

    async def _send(self, sender: Sender, target: Target, case: str, counted_as: str) -> Record:
        body, labels = self._body(target, case), {"agent": counted_as}
        return (await sender.send(target, body, labels, headers=self._long.headers, must_suit=True)).record

    def _differences(
        self, first: tuple[str, str], second: tuple[str, str], of: Callable[[Record], float | None] = wait_of
    ) -> list[float]:
        """Round by round."""
        ones, others = self._rounds[first], self._rounds[second]
        pairs = ((of(ones[run]), of(others[run])) for run in sorted(ones.keys() & others.keys()))
        return [stats.difference(one, other) for one, other in pairs if one is not None and other is not None]

    def _standing(self, target: Target) -> TargetResult:
        name = target.name

        def typical(case: str, field: str) -> float | None:
            records = self._rounds[name, case].values()
            values = [value for record in records if (value := getattr(record, field)) is not None]
            return median(values) if values else None

        def answered(first: str, second: str) -> list[float]:
            return [ms for ms in self._differences((name, first), (name, second)) if 0 < abs(ms) < stats.FAILED]

        tokens = {case: typical(case, "prompt_tokens") for case in CASES}
        estimated = not (tokens[FRESH] and tokens[SHORT])
        sizes = {
            case: (typical(case, "request_bytes") or 0) / BYTES_PER_TOKEN if estimated else tokens[case] or 0
            for case in CASES
        }
        apart = sizes[FRESH] - sizes[SHORT]
        slopes = [ms * 1000 / apart for ms in answered(FRESH, SHORT)] if apart >= _LEAST_TOKENS_APART else []
        return TargetResult(
            target=name,
            api=target.api,
            set=target.fields,
            label=target.label,
            warm_up=self._warm_up[name],
            cases={case: group(f"{target.label}, {case}", self._rounds[name, case].values()) for case in CASES},
            prompt_tokens=tokens,
            cached_tokens={case: typical(case, "cached_tokens") for case in CASES},
            ms_per_thousand_tokens=stats.middle(slopes),
            tokens_are_estimated=estimated,
            cache_saves_ms=stats.middle(answered(FRESH, REPEATED)),
        )


def _answer(ranking: list[TargetResult]) -> list[str]:
    best, sentences = ranking[0], []
    if not (heard := heard_after(best.cases[REPEATED])):
        sentences.append("No target answered most of its requests.")
    elif len(ranking) == 1:
        sentences.append(f"{best.label} is heard {heard}.")
    else:
        sentences += [f"{best.label} is heard soonest, {heard}.", _about_the_second(ranking[1])]
    answering = [each for each in ranking if each.cases[REPEATED].spend.priced and heard_after(each.cases[REPEATED])]
    cheapest = min(answering, key=lambda each: each.cases[REPEATED].spend.usd_per_request or 0, default=best)
    if cheapest is not best and len(answering) > 1:
        among = "" if len(answering) == len(ranking) else " of those that could be priced"
        sentences.append(f"{cheapest.label} is the cheapest{among}, at {cost_of_a_thousand(cheapest.cases[REPEATED])}.")
    return sentences + failures_of((each.label, list(each.cases.values())) for each in ranking)


def _about_the_second(second: TargetResult) -> str:
    behind = second.behind_previous_ms
    if not heard_after(second.cases[REPEATED]):
        return "No other target answered most of its requests."
    if judgement(behind) == TOO_FEW:
        return f"It takes more --runs to tell it from {second.label}."
    if judgement(behind) != SLOWER:
        return f"Its lead over {second.label} may be chance."
    return f"{second.label} comes next, and is {difference_in_words(behind)}."


def _ranking(ranking: list[TargetResult], remark: str) -> Table:
    rows = []
    for place, standing in enumerate(ranking, 1):
        case, behind = standing.cases[REPEATED], standing.behind_previous_ms
        heard = case.first_heard_ms
        against = difference_in_words(behind) if place > 1 else cells.NONE
        figures = (ranged(heard.p50 if heard else None), cells.p95(heard), cost_of_a_thousand(case))
        rows.append((f"{place}. {standing.label}", against, *figures))
    note = (
        f"From sending the long prompt, repeated as in a call, to {HEARD}. Failures "
        f"count as infinitely slow. Brackets hold 95% confidence intervals. {remark}"
    )
    header = ("Target", "Against the one above", "p50", "p95", COST_HEADING)
    return table("Ranking by when the caller could hear something, ms", header, rows, note.strip(), 2)


def _three(spread: Spread | None) -> str:
    return f"{cells.p50(spread)} / {number(spread.p95.value)} / {number(spread.max)}" if spread else cells.NONE


def _marks(ranking: list[TargetResult]) -> Table:
    marks = ("chunk", "content", "answer", "phrase")
    rows = [
        (standing.label, name, *(_three(getattr(case, f"first_{mark}_ms")) for mark in marks))
        for standing in ranking
        for name, case in standing.cases.items()
    ]
    few = any(case.requests < stats.ENOUGH_FOR_P95 for standing in ranking for case in standing.cases.values())
    note = f"With fewer than {stats.ENOUGH_FOR_P95} runs, a slow tail is often missed altogether." if few else ""
    return table(
        "Median / p95 / maximum, ms",
        ("Target", "Prompt", *(f"First {mark}" for mark in marks)),
        rows,
        note,
        2,
    )


def _prompts(ranking: list[TargetResult]) -> Table:
    rows = [
        (
            standing.label,
            name,
            counted(case.failures),
            *map(number, (case.requests, case.stalls, standing.prompt_tokens[name], standing.cached_tokens[name])),
            cost_of_a_thousand(case),
        )
        for standing in ranking
        for name, case in standing.cases.items()
    ]
    header = ("Target", "Prompt", "Failures", "Requests", "Stalls", "Tokens", "Cached", COST_HEADING)
    return table("Failures, sizes and cost", header, rows, labels=3)


def _prompt_times(ranking: list[TargetResult]) -> Table:
    def cell(estimate: Estimate | None) -> str:
        return ranged(estimate) + (", within noise" if estimate and estimate.is_within_noise else "")

    rows = [(each.label, cell(each.ms_per_thousand_tokens), cell(each.cache_saves_ms)) for each in ranking]
    note = "A long prompt that is new each time, against a short one, and against a long one that is repeated."
    if any(each.tokens_are_estimated for each in ranking):
        note += " Where no usage came, four bytes count as a token."
    return table("The time that a prompt takes, ms", ("Target", "1,000 more tokens add", "Caching saves"), rows, note)


def _warm_up(ranking: list[TargetResult]) -> Table:
    rows = [
        (standing.label, case, record.outcome, number(record.connect_ms), number(record.first_answer_ms))
        for standing in ranking
        # Those that only open connections are left out.
        for case, record in zip(_WARMED, standing.warm_up, strict=False)
    ]
    return table(
        "Warm-up, ms (counted nowhere else)", ("Target", "Prompt", "Outcome", "Connect", "First answer"), rows, labels=3
    )
