"""The templates, and the pages that are files. The views of a history are drawn with the same templates."""

from collections.abc import Sequence
from typing import Any

import jinja2

from proxy.analysis import cells, zone
from proxy.analysis.answers import GOOD
from proxy.analysis.cells import VERDICT_WORDS, Table
from proxy.analysis.stats import ENOUGH_FOR_P95
from proxy.analysis.summary import Summary
from proxy.analysis.tally import Tally
from proxy.analysis.turn_figures import too_many_partial
from proxy.model import spend
from proxy.model.enums import Basis, Verdict
from proxy.model.stages import STAGES, stages_seen_by
from proxy.model.timing import DIRECT
from proxy.report.answers import BAD_SILENCE, Tone, gain_of
from proxy.report.caveats import caveats
from proxy.report.cost_tables import cost_tables
from proxy.report.finding_lists import causes_of, other_findings, reach_of
from proxy.report.tables import SIMULATED, headline, tables_of
from proxy.report.turn_tables import BUDGET_TITLES, WORST_CALLS, cut_offs, how_callers_fared, what_is_on_time
from proxy.web import charts, times
from proxy.web.address import ENDLESS, FILTERS, JUDGED, OF_A_VIEW, SHARED, PageAddress
from proxy.web.answer import HttpAnswer
from proxy.web.replies import Replies
from proxy.web.time_chart import told_apart
from proxy.web.waterfall import chart_of

HEADERS = {"Content-Type": "text/html; charset=utf-8", "Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
_TONES = {Verdict.LATE: "fair", Verdict.UNANSWERED: "bad", Verdict.FAILED: "bad", Verdict.UNKNOWN: "quiet"}
_ANSWER_TONES = {Tone.GOOD: "good", Tone.WARNING: "fair", Tone.BAD: "bad", Tone.NEUTRAL: ""}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("proxy.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(
    cells=cells,
    times=times,
    zone=zone,
    axis_for=charts.axis_for,
    cost_gaps=spend.cost_gaps,
    cost_text=spend.cost_text,
    dollars=spend.dollars,
    gain_of=gain_of,
    reach_of=reach_of,
    told_apart=told_apart,
    too_many_partial=too_many_partial,
    ANSWER_TONES=_ANSWER_TONES,
    BAD_SILENCE=BAD_SILENCE,
    BUDGET_TITLES=BUDGET_TITLES,
    ENDLESS=ENDLESS,
    ENOUGH_FOR_P95=ENOUGH_FOR_P95,
    FILTERS=FILTERS,
    GOOD=GOOD,
    JUDGED=JUDGED,
    OF_A_VIEW=OF_A_VIEW,
    SHARED=SHARED,
    SIMULATED=SIMULATED,
    STAGES=STAGES,
    TONES=_TONES,
    VERDICT_WORDS=VERDICT_WORDS,
)
_TEMPLATES.filters.update(
    total=lambda stages: sum(stages.values()),
    of_side=lambda changes, side: {stage: getattr(change, side) for stage, change in changes.items()},
    name_of=lambda name, label: name.removeprefix(f"{DIRECT}:") if label == "model" else name,  # that is no upstream
)


def render(name: str, **values: Any) -> str:
    """Without an `address` it is a file, which has no links and no script."""
    return _TEMPLATES.get_template(name).render({"address": None, "tables": ()} | values)


def error_page(address: PageAddress, status: int, title: str, advice: str) -> HttpAnswer:
    """For a view that could not be made. It asks nothing of history."""
    page = render("error.html", address=address, live=None, problem=None, title=title, advice=advice)
    return HttpAnswer(status, HEADERS, page.encode())


def report_page(tally: Tally, summary: Summary) -> str:
    has_timings = bool(summary.turns.bases[Basis.VOICE])
    budget_ms = summary.voice_budget_ms if has_timings else summary.turn_budget_ms
    return render(
        "report.html",
        summary=summary,
        lead=headline(summary),
        fared=how_callers_fared(summary.turns),
        what_is_on_time=what_is_on_time(summary),
        cut_offs=cut_offs(summary.turns.cut_off_share),
        caveats=caveats(summary),
        causes=causes_of(summary),
        other_findings=other_findings(summary),
        distribution=None if summary.turns.withheld else charts.distribution_of_turns(tally.table, budget_ms),
        scatter=charts.scatter(tally, summary.fits, summary.budget_ms),
        tables=[table for table in (*tables_of(summary), *cost_tables(summary)) if table.title != WORST_CALLS],
        stages=stages_seen_by(Basis.VOICE if has_timings else Basis.MODEL),
        worst_calls=[chart_of(call) for call in tally.worst.calls if summary.worst_calls],
        recent_calls=[chart_of(call) for *_, call in sorted(tally.recent, reverse=True)],
    )


def tables_page(title: str, notes: Sequence[str], tables: Sequence[Table], replies: Replies | None = None) -> str:
    template = "replies.html" if replies else "tables.html"
    return render(template, title=title, notes=notes, tables=tables, replies=replies)
