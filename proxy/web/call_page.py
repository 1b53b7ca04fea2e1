"""The pages of one call and of one request. They read the entries alone, so they never wait for the index."""

from itertools import groupby
from operator import attrgetter

from proxy.history.codec import Entry
from proxy.history.store import MAX_JUDGED
from proxy.model.shadow import ShadowRecord
from proxy.report.call_view import call_view, place_of
from proxy.report.request_view import request_view
from proxy.turns.grouping import Call, calls_of
from proxy.turns.request import Request
from proxy.web.answer import HttpAnswer
from proxy.web.charts import axis_for
from proxy.web.visit import Visit
from proxy.web.waterfall import Scale


def call_page(visit: Visit, call_id: str) -> HttpAnswer:
    entries = visit.ask(lambda queries: queries.call(call_id)) or []
    calls = _conversations(visit, call_id, entries)
    if not calls:
        return visit.not_found(f"call {call_id}")
    view = call_view(calls, _shadows(visit, call_id))
    at = visit.address.at
    chosen = min(calls, key=lambda call: abs(_began(call) - at)).conversation if at and calls[1:] else None
    return visit.show("call.html", view=view, chosen=chosen, scale_of=Scale.of_turns, is_cut=len(entries) == MAX_JUDGED)


def request_page(visit: Visit, request_id: str) -> HttpAnswer:
    if call_id := visit.ask(lambda queries: queries.call_of(request_id)):
        entries = visit.ask(lambda queries: queries.call(call_id, request_id)) or []
        for call in _conversations(visit, call_id, entries):
            if record := next((each for each in call.records if each.id == request_id), None):
                view, place = request_view(record), place_of(record, call, _shadows(visit, call_id))
                return visit.show("request.html", view=view, place=place, scale=Scale(axis_for(view.moments[-1].ms)))
    return visit.not_found(f"request {request_id}")


def _conversations(visit: Visit, call_id: str, entries: list[Entry]) -> list[Call]:
    """With their unsettled turns unjudged. What was filed under an inferred id may come apart, and is joined again."""
    calls = []
    by_number = attrgetter("conversation")
    for number, group in groupby(sorted(calls_of(entries), key=by_number), by_number):
        parts = list(group)
        records = sorted((record for part in parts for record in part.records), key=attrgetter("time"))
        turns = sorted((turn for part in parts for turn in part.turns), key=attrgetter("start"))
        if records or turns:
            calls.append(Call(call_id, number, records, turns).without_judging(visit.unsettled))
    return calls


def _began(call: Call) -> float:
    return call.turns[0].start if call.turns else Request(call.records[0]).start


def _shadows(visit: Visit, call_id: str) -> list[ShadowRecord]:
    return visit.ask(lambda queries: queries.shadows_of(call_id)) or []
