"""One self-contained page: the report as a file. The views of a history are drawn with the same templates."""

from collections.abc import Sequence
from typing import Any

import jinja2

from proxy.analysis import cells, zone
from proxy.analysis.cells import Table
from proxy.analysis.summary import Summary
from proxy.analysis.tally import Tally
from proxy.model.enums import Basis, Verdict
from proxy.model.stages import STAGES, stages_seen_by
from proxy.report.finding_lists import causes_of, forecast_of, other_findings, reach_of
from proxy.report.tables import SIMULATED, extent, headline, tables_of
from proxy.report.turn_tables import BUDGET_TITLES, WORST_CALLS, caveats, cut_offs, how_callers_fared
from proxy.web import charts, times
from proxy.web.address import PageAddress
from proxy.web.answer import HttpAnswer
from proxy.web.replies import Replies
from proxy.web.waterfall import chart_of

HEADERS = {"Content-Type": "text/html; charset=utf-8", "Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
_TONES = {Verdict.LATE: "fair", Verdict.UNANSWERED: "bad", Verdict.FAILED: "bad", Verdict.UNKNOWN: "quiet"}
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
    reach_of=reach_of,
    forecast_of=forecast_of,
    axis_for=charts.axis_for,
    BUDGET_TITLES=BUDGET_TITLES,
    TONES=_TONES,
    SIMULATED=SIMULATED,
    STAGES=STAGES,
)


def render(name: str, **values: Any) -> str:
    """Without an `address` it is a file, which has no links and no script."""
    return _TEMPLATES.get_template(name).render({"address": None, "tables": ()} | values)


def error_page(address: PageAddress, status: int, title: str, advice: str) -> HttpAnswer:
    """For a view that could not be made. It asks nothing of history."""
    page = render("error.html", address=address, live=None, problem=None, title=title, advice=advice)
    return HttpAnswer(status, HEADERS, page.encode())


def report_figures(tally: Tally, summary: Summary) -> dict[str, Any]:
    """What report.html shows both in a file and in the overview."""
    return {
        "summary": summary,
        "counted": summary.turns,
        "extent": extent(summary),
        "fared": how_callers_fared(summary.turns),
        "cut_offs": cut_offs(summary.turns.cut_off_share),
        "caveats": caveats(summary),
        "causes": causes_of(summary),
        "other_findings": other_findings(summary),
        "distribution": charts.distribution(tally, summary),
        "scatter": charts.scatter(tally, summary.fits, summary.budget_ms),
        "tables": [table for table in tables_of(summary) if table.title != WORST_CALLS],
    }


def report_page(tally: Tally, summary: Summary) -> str:
    return render(
        "report.html",
        **report_figures(tally, summary),
        lead=headline(summary),
        stages=stages_seen_by(Basis.VOICE if summary.turns.bases[Basis.VOICE] else Basis.MODEL),
        worst_calls=[chart_of(call) for call in tally.worst.calls if summary.worst_calls],
        recent_calls=[chart_of(call) for *_, call in sorted(tally.recent, reverse=True)],
    )


def tables_page(title: str, notes: Sequence[str], tables: Sequence[Table], replies: Replies | None = None) -> str:
    template = "replies.html" if replies else "tables.html"
    return render(template, title=title, notes=notes, tables=tables, replies=replies)
