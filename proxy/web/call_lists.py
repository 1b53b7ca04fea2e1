"""The views that list calls: those behind a figure, and those that an id finds."""

from collections.abc import Iterator

from msgspec.structs import replace

from proxy.analysis.cells import VERDICT_WORDS, duration, number
from proxy.analysis.diagnosis.causes import CAUSES
from proxy.history.queries import Queries
from proxy.history.results import Match, Only
from proxy.model.enums import Verdict
from proxy.model.trace_ids import request_id_of
from proxy.report.answers import BAD_SILENCE
from proxy.turns.filter import FILTERED_LABELS, Between
from proxy.turns.grouping import calls_of
from proxy.web.address import ENDLESS, JUDGED, MAX_PAGE, PageAddress
from proxy.web.answer import HttpAnswer, redirect
from proxy.web.filter_bar import filter_bar
from proxy.web.sample import CallsRead
from proxy.web.visit import Visit

PER_PAGE = 50
_MAX_NAMED = 20  # calls in an address


def call_list(visit: Visit) -> HttpAnswer:
    address = visit.address
    visit.count_only_settled()
    read = CallsRead(visit, None) if address.cause else None
    only = Only(dead_air_ms=address.dead_air_ms, bad_silence=address.bad_silence, turn_ids=_turn_ids(visit, read))
    where = replace(address.where, finding=address.finding, wait_ms=address.wait_ms, voice_ms=address.voice_ms)
    offset = (address.page - 1) * PER_PAGE
    return visit.show(
        "call_list.html",
        page=visit.ask(lambda queries: queries.calls(where, address.order, PER_PAGE, offset, only=only)),
        chosen=list(_chosen(address)),
        read=read,
        MAX_PAGE=MAX_PAGE,
        bar=filter_bar(visit),
    )


def _turn_ids(visit: Visit, read: CallsRead | None) -> frozenset[str] | None:
    """History's index knows nothing of causes, so the diagnosis names their turns."""
    address = visit.address
    if read and address.cause:
        return read.diagnosis.turn_ids.get(address.cause.code, frozenset())
    if named := address.values("call")[:_MAX_NAMED]:
        entries = visit.ask(lambda queries: [entry for call_id in named for entry in queries.call(call_id)]) or []
        return frozenset(turn.id for call in calls_of(entries) for turn in call.turns)
    return None


def _chosen(address: PageAddress) -> Iterator[tuple[str, str]]:
    """In words, each with the part of the address that chose it."""
    where = address.where
    if address.cause:
        yield "cause", f"Cause: {address.cause.title}"
    if address.finding:
        yield "finding", f"Finding: {CAUSES[address.finding].title}"
    if address.bad_silence:
        yield "bad_silence", f"A bad silence ({BAD_SILENCE})"
    for part, name, between in (
        ("dead_air", "Dead air", address.dead_air_ms),
        ("wait", "Turn wait", address.wait_ms),
        ("voice", "Voice to voice", address.voice_ms),
    ):
        if between:
            yield part, f"{name} {_range_in_words(between)}"
    if where.verdict:
        yield "verdict", _verdicts_in_words(where.verdict)
    for label in FILTERED_LABELS:
        if names := address.values(label):
            yield label, f"{label.title()} {' or '.join(names)}"
    if where.turn is not None:
        yield "turn", f"Turn {where.turn} of its call"
    if named := address.values("call")[:_MAX_NAMED]:
        yield "call", f"Call {' or '.join(named)}"


def _range_in_words(between: Between) -> str:
    over, at_most = between
    return f"over {duration(over)}" if at_most >= ENDLESS else f"of {number(over)} to {number(at_most)} ms"


def _verdicts_in_words(verdicts: tuple[Verdict, ...]) -> str:
    if set(verdicts) == set(JUDGED):
        return "Turns that could be judged"
    return " or ".join(VERDICT_WORDS[verdict] for verdict in verdicts).capitalize()


def search(visit: Visit) -> HttpAnswer:
    """It looks through all of history, whatever the filters. One exact match is opened at once."""
    address, text = visit.address, visit.address.value("q").strip()
    visit.count_only_settled()
    matches = visit.ask(lambda queries: _find(queries, text)) or []
    match matches:
        case [Match(request_id=str(request_id))]:
            return redirect(address.request(request_id))
        case [only] if only.call.id.removeprefix("+") == text.removeprefix("+"):
            return redirect(address.call(only.call.id))
    return visit.show("search.html", text=text, matches=matches, is_cut=len(matches) == PER_PAGE)


def _find(queries: Queries, text: str) -> list[Match]:
    """Failing the text itself, it tries it as a trace id of our own kind."""
    return queries.find(text, limit=PER_PAGE) or queries.find(request_id_of(text) or "", limit=PER_PAGE)
