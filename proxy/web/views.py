"""The views of a history, by address."""

from importlib.resources import files

from proxy.analysis.zone import ZONE
from proxy.web.answer import HttpAnswer, redirect
from proxy.web.call_lists import call_list, search
from proxy.web.call_page import call_page, request_page
from proxy.web.comparison_page import compare_view
from proxy.web.detail_views import causes_view, models_view
from proxy.web.overview import overview
from proxy.web.visit import Visit

_SCRIPT = files("proxy.web").joinpath("templates/live.js").read_bytes()


def view(visit: Visit) -> HttpAnswer:
    """Every time in it is in the reader's zone, even within a sentence."""
    before = ZONE.set(visit.address.zone)
    try:
        return _route(visit)
    finally:
        ZONE.reset(before)


def _route(visit: Visit) -> HttpAnswer:
    address = visit.address
    named = address.value("id")
    if pinned := address.pinned:
        return redirect(pinned)
    match address.path.split("/", 3)[1:]:
        case [""]:
            return overview(visit)
        case ["ui", "causes"]:
            return causes_view(visit)
        case ["ui", "models"]:
            return models_view(visit)
        case ["ui", "compare"]:
            return compare_view(visit)
        case ["ui", "calls", call_id] if call_id or named:
            return call_page(visit, call_id or named)
        case ["ui", "calls", *_]:
            return call_list(visit)
        case ["ui", "requests", request_id] if request_id or named:
            return request_page(visit, request_id or named)
        case ["ui", "search"]:
            return search(visit)
        case ["ui", "live.js"]:
            return HttpAnswer(200, {"Content-Type": "text/javascript; charset=utf-8"}, _SCRIPT)
    return visit.show("missing.html", 404, what=None)
