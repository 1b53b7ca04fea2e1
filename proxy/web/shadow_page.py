"""A shadow's result: as a view of history, as a line on the overview, and as a file."""

from proxy.analysis.shadow_comparison import ShadowComparison, compare_shadow
from proxy.analysis.shadow_pairs import pairs_of
from proxy.report import shadow_view
from proxy.turns.grouping import calls_of
from proxy.web.answer import HttpAnswer
from proxy.web.page import render
from proxy.web.sample import most_on_a_side
from proxy.web.visit import Visit


def shadow_file(result: ShadowComparison) -> str:
    return render("shadow.html", result=result, words=shadow_view, is_sample=False)


def shadow_page(visit: Visit, name: str) -> HttpAnswer:
    result, is_whole = _result(visit, name)
    return visit.show("shadow.html", result=result, words=shadow_view, is_sample=not is_whole)


def shadow_sentence(visit: Visit, name: str) -> str:
    result, _ = _result(visit, name)
    if not result.requests:
        return shadow_view.answer(result)
    more = f"It needs about {result.more_calls_needed:,} more shadowed calls." if result.more_calls_needed else ""
    return " ".join(filter(None, (shadow_view.answer(result), more or shadow_view.forecast(result))))


def _result(visit: Visit, name: str) -> tuple[ShadowComparison, bool]:
    where = visit.address.where
    found = visit.ask(lambda queries: queries.shadowed(name, where, most_on_a_side(visit)))
    entries, shadows, is_whole = (found.entries, found.shadows, found.is_whole) if found else ([], [], True)
    own = {shadow.shadow_of: shadow for shadow in shadows if shadow.shadow == name}
    pairs = pairs_of(name, filter(None, map(where.narrow, calls_of(entries))), own)
    return compare_shadow(name, pairs), is_whole
