"""The report's figures. The terminal, the JSON and the page all show this one structure."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from proxy.analysis import stats
from proxy.analysis.costs import Costs
from proxy.analysis.diagnosis.findings import Diagnosis, Explained, Finding
from proxy.analysis.diagnosis.model_time import ENOUGH
from proxy.analysis.fits import Fit, LanguageGap, fit_of, language_gaps, samples_of
from proxy.analysis.periods import Period, periods_of
from proxy.analysis.stats import Estimate, Spread
from proxy.analysis.table import TurnTable
from proxy.analysis.tally import LAST_TURN, MAX_GROUPS, Columns, Tally, Unmatched
from proxy.analysis.tool_figures import ToolFigures, tool_figures
from proxy.analysis.turn_figures import TurnFigures, WorstCall, time_of, turn_figures
from proxy.model.enums import FAILURES, Basis, BudgetVerdict, Outcome, Stage
from proxy.model.marks import FIRST_ANSWER, SUMMARISED_MARKS
from proxy.model.record import DEFAULT_TURN_BUDGET, Record
from proxy.model.spend import Spend
from proxy.model.timing import DEFAULT_VOICE_BUDGET, TurnTiming
from proxy.turns.filter import EVERYTHING, LABELS, Filter


class Group(Struct, frozen=True):
    name: str
    requests: int
    failures: dict[Outcome, int]
    failure_share: Estimate | None
    cancelled: int
    stalls: int
    within_budget: Estimate | None
    first_heard_ms: Spread | None  # in these six, streams that failed or were given up late count as the slowest
    first_chunk_ms: Spread | None
    first_content_ms: Spread | None
    first_answer_ms: Spread | None
    first_phrase_ms: Spread | None
    first_audio_ms: Spread | None
    duration_ms: Spread | None  # of replies that ended well
    tokens_per_second: Estimate | None
    turns: TurnFigures | None
    cost_usd: float | None  # of the requests that were priced; None if none was
    spend: Spend


class Summary(Struct, frozen=True):
    v: int
    by: str
    selection: dict[str, object]
    first_time: str
    last_time: str
    simulated: bool
    skipped: dict[str, int]
    budget_ms: float | None  # the commonest
    turn_budget_ms: float
    voice_budget_ms: float
    turns: TurnFigures
    unmatched_timings: dict[Unmatched, int]
    worst_calls: list[WorstCall]
    tools: list[ToolFigures]
    periods: list[Period]
    overall: Group
    groups: list[Group]
    fits: list[Fit]
    languages: list[LanguageGap]
    first_answer_by_turn: dict[str, Spread]
    turn_wait_ms: dict[str, Spread]
    backups: dict[str, int]
    cost: Costs
    silence: Explained
    findings: list[Finding]


def tally_of(
    records: Iterable[Record | TurnTiming],
    by: str = "model",
    unsettled: Container[str] = (),
    selection: Filter = EVERYTHING,
) -> Tally:
    tally = Tally(by, selection)
    tally.add_entries(records, unsettled)
    return tally


def group_of(name: str, columns: Columns, turns: TurnFigures | None = None) -> Group:
    spreads = {}
    for mark in SUMMARISED_MARKS:
        reached = columns.marks[mark] or mark is FIRST_ANSWER
        spreads[mark.field] = columns.with_failures(columns.marks[mark], mark) if reached else None
    requests, verdicts = sum(columns.outcomes.values()), columns.verdicts
    failures = {outcome: columns.outcomes[outcome] for outcome in FAILURES if columns.outcomes.get(outcome)}
    return Group(
        name=name,
        requests=requests,
        failures=failures,
        failure_share=stats.proportion(sum(failures.values()), requests),
        cancelled=columns.outcomes[Outcome.CANCELLED],
        stalls=columns.stalls,
        within_budget=stats.proportion(verdicts[BudgetVerdict.MET], verdicts.total() - verdicts[None]),
        duration_ms=stats.spread(columns.durations),
        tokens_per_second=stats.middle(columns.speeds),
        first_heard_ms=columns.with_failures(columns.heard, FIRST_ANSWER),
        turns=turns,
        cost_usd=columns.spend.cost_usd,
        spend=columns.spend,
        **spreads,
    )


def _commonest(budgets: Mapping[float | None, int]) -> float | None:
    return next((budget for budget, _ in Counter(budgets).most_common() if budget), None)


def _voice_budget(table: TurnTable) -> float | None:
    """The commonest."""
    budgets, counts = np.unique(table["budget"][table.on(Basis.VOICE)], return_counts=True)
    return round(float(budgets[counts.argmax()]), 2) if len(budgets) else None


def _groups(tally: Tally, overall: Group) -> list[Group]:
    """A group may have only requests, as a classifier's does, or only turns, if its model does not pass the proxy."""
    names = list(tally.groups)
    names += [name for name in tally.table.named(LABELS[tally.by])[0] if name not in tally.groups]
    if len(names) == 1:
        return [replace(overall, name=names[0])]
    shown = {*tally.groups, *names[:MAX_GROUPS]}
    with_turns, places = tally.table.named(lambda each: name if (name := LABELS[tally.by](each)) in shown else "other")
    turns = {name: turn_figures(tally.table.where(places == place)) for place, name in enumerate(with_turns)}
    return [group_of(name, tally.groups.get(name, Columns()), turns.get(name)) for name in {*tally.groups, *turns}]


def _waits(table: TurnTable, figures: TurnFigures) -> dict[str, Spread]:
    waits = {
        "all": figures.wait_ms,
        "with a tool": table.spread("wait", table.stage(Stage.TOOL, Basis.MODEL) > 0),
        "with a retry": table.spread("wait", table["has_retry"]),
    }
    return {name: spread for name, spread in waits.items() if spread}


def _first_answers(tally: Tally) -> dict[str, Spread]:
    numbers = sorted({*tally.first_answers, *tally.first_answers_given_up})
    spreads = {turn: stats.spread(tally.first_answers[turn], tally.first_answers_given_up[turn]) for turn in numbers}
    return {f"{turn}+" if turn == LAST_TURN else str(turn): spread for turn, spread in spreads.items() if spread}


def summarise(
    tally: Tally,
    skipped: Mapping[str, int] | None = None,
    allowances: Mapping[Stage, float] | None = None,
    diagnosis: Diagnosis | None = None,
) -> Summary:
    """A caller that already has a `diagnosis` of these calls may give it."""
    table = tally.table
    figures = replace(turn_figures(table), side_requests=tally.side_requests)
    if diagnosis is None:
        on_time = figures.met_share.value if figures.met_share else None
        diagnosis = Diagnosis(tally.sample, tally.audit, on_time, allowances)
    fits, languages = [], []
    for model in (model for model in diagnosis.traffic.models.values() if len(model.rows) >= ENOUGH):
        samples, own = samples_of(model.time), list[Fit]()
        for cached in (False, True):
            own += filter(None, [fit_of(model.name, samples, cached=cached)])
        fits += own
        languages += language_gaps(model.name, samples_of(model.time, as_seen=True), own)
    overall = group_of("all", tally.overall(), figures if len(table) else None)
    times = [time for time in (tally.first_time, tally.last_time) if time]
    times += [time_of(table["start"].min()), time_of(table["start"].max())] if len(table) else []
    return Summary(
        v=1,
        by=tally.by,
        selection=tally.selection.described(),
        first_time=min(times, default=""),
        last_time=max(times, default=""),
        simulated=bool(tally.simulated) or any(labels.simulated for labels in table.labels),
        skipped=dict(skipped or {}),
        budget_ms=_commonest(tally.budgets),
        turn_budget_ms=_commonest(tally.turn_budgets) or DEFAULT_TURN_BUDGET * 1000,
        voice_budget_ms=_voice_budget(table) or DEFAULT_VOICE_BUDGET * 1000,
        turns=figures,
        unmatched_timings=dict(tally.unmatched),
        worst_calls=[] if figures.withheld else tally.worst.figures(),
        tools=[] if figures.withheld else tool_figures(table),
        periods=[] if figures.withheld else periods_of(table),
        overall=overall,
        groups=sorted(_groups(tally, overall), key=lambda group: (-group.requests, group.name)),
        fits=fits,
        languages=languages,
        first_answer_by_turn=_first_answers(tally),
        turn_wait_ms={} if figures.withheld else _waits(table, figures),
        backups=dict(+tally.backups),
        cost=tally.costs.figures(),
        silence=diagnosis.silence,
        findings=diagnosis.findings,
    )
