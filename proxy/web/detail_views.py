"""The two views that lie one step behind the overview: why callers waited, and how each model did and what it cost."""

from typing import NamedTuple

from proxy.analysis.answers import PLACES, worst_of
from proxy.history.results import Figures, Order
from proxy.model.spend import Spend, sources_text
from proxy.report.caveats import caveats
from proxy.report.finding_lists import causes_of, other_findings
from proxy.report.tables import request_tables
from proxy.report.turn_tables import cut_offs, tool_table, wait_table
from proxy.web import charts
from proxy.web.answer import HttpAnswer
from proxy.web.filter_bar import filter_bar
from proxy.web.sample import CallsRead
from proxy.web.visit import Visit

_MAX_ROWS = 30
_DEAREST = 5


class GroupTable(NamedTuple):
    label: str
    rows: list[tuple[str, Figures]]  # the busiest first
    left_out: int
    worst: str | None


def causes_view(visit: Visit) -> HttpAnswer:
    visit.count_only_settled()
    bar = filter_bar(visit)
    whole = visit.ask(lambda queries: queries.figures(visit.address.where))
    if whole is None:
        return visit.show("causes.html", bar=bar, whole=None)
    read = CallsRead(visit, whole)
    summary = read.summary
    return visit.show(
        "causes.html",
        bar=bar,
        whole=whole,
        read=read,
        summary=summary,
        causes=causes_of(summary),
        other_findings=other_findings(summary),
        turn_ids=read.diagnosis.turn_ids,
        distribution=charts.distribution_of_totals(whole, next(iter(read.budgets_ms), None)),
        cut_offs=cut_offs(summary.turns.cut_off_share),
        caveats=caveats(summary),
        details=[table for table in (wait_table(summary), tool_table(summary.tools)) if table.rows],
    )


def models_view(visit: Visit) -> HttpAnswer:
    where = visit.address.where
    visit.count_only_settled()
    bar = filter_bar(visit)
    breakdown = visit.ask(lambda queries: queries.breakdown(where))
    if breakdown is None:
        return visit.show("models.html", bar=bar, whole=None)
    whole = breakdown.whole
    read = CallsRead(visit, whole)
    summary = read.summary
    totals = {label: {name: each.totals for name, each in breakdown.by[label].items()} for label in PLACES}
    worst = {place.label: place.name for place in worst_of(totals).places}
    groups = [_group_table(label, breakdown.by[label], worst.get(label)) for label in (*PLACES, "release")]
    dearest = visit.ask(lambda queries: queries.leading_calls(where, Order.COST, _DEAREST)) or []
    return visit.show(
        "models.html",
        bar=bar,
        whole=whole,
        read=read,
        groups=[each for each in groups if each.label in ("model", "agent") or len(each.rows) > 1],
        has_requests=whole.spending.requests != Spend(),
        prices=sources_text(visit.ask(lambda queries: queries.price_sources(where)) or []),
        dearest=[call for call in dearest if call.spend.priced],
        scatter=charts.scatter(read.tally, summary.fits, summary.budget_ms),
        summary=summary,
        details=request_tables(summary),
    )


def _group_table(label: str, named: dict[str, Figures], worst: str | None) -> GroupTable:
    rows = sorted(named.items(), key=lambda row: (row[0] != worst, -row[1].totals.turns, row[0]))
    return GroupTable(label, rows[:_MAX_ROWS], len(rows[_MAX_ROWS:]), worst)
