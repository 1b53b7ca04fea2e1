"""Lists of calls: those that have a selected turn, and those that an id or a phone number finds."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from proxy.history import figures, totals
from proxy.history.database import Database, Row, listed, marks
from proxy.history.index import LAST_DIGITS, NO_TURN, NO_VERDICT, phone_number_in
from proxy.history.results import CallPage, CallSummary, Match, MatchedTurn, Order
from proxy.history.schema import OTHER_IDS
from proxy.history.selection import TURN_KEY, Selection
from proxy.model.enums import Verdict
from proxy.turns.filter import FILTERED_LABELS
from proxy.turns.turn import SLOWEST

_LAST_CHARACTER = "\U0010ffff"
_ONLY_A_PHONE_NUMBER = re.compile(r"\+?[0-9 ().-]+")


class _Turn(NamedTuple):
    turn: MatchedTurn
    matches: bool
    is_settled: bool


def calls(selection: Selection, order: Order, limit: int, offset: int) -> CallPage:
    turn_count, call_count = _counts(selection)
    ids = conversations(selection, order, offset + limit)[offset:] if call_count > offset else []
    return CallPage(summaries(selection, ids, order), call_count > offset + limit, turn_count, call_count)


def conversations(selection: Selection, order: Order, count: int) -> list[int]:
    """Each is placed by the first of its matching turns in that order."""
    if order is Order.COST:
        by = "usd + 0" if selection.is_few else "usd"
        sql = f"SELECT id FROM conversations WHERE {selection.conversations()} ORDER BY {by} DESC, began DESC, id DESC"
        return [key for (key,) in selection.database.run(f"{sql} LIMIT {count}")]
    tiers = defaultdict[int, list[str]](list)
    for verdict in selection.verdicts:
        tiers[_tier(verdict, order)].append(verdict)
    ids: dict[int, None] = {}
    for tier in sorted(tiers, reverse=True):
        if len(ids) < count:
            column = "time" if order is Order.NEWEST else "dead_air_ms"
            ids |= dict.fromkeys(_leading(selection, tiers[tier], column, count))
    return list(ids)[:count]


def find(everything: Selection, text: str, limit: int) -> list[Match]:
    """What has exactly this id of any kind, then the calls from this phone number, then those whose ids begin so."""
    database = everything.database
    found: list[Row] = [("call_id", text, None, None)]  # each with its call, and any request and its time
    for field in ("id", *OTHER_IDS):
        sql = f"SELECT call_id, id, time FROM entries WHERE {field} = ? AND is_request = 1 LIMIT ?"
        found += [(field, *row) for row in database.run(sql, [text, limit])]
    sql = "SELECT id FROM calls WHERE id > ? AND id < ? ORDER BY id LIMIT ?"
    begin_so = [call_id for (call_id,) in database.run(sql, [text, text + _LAST_CHARACTER, limit])]
    found += [("call_id", call_id, None, None) for call_id in _from_number(database, text)[:limit] + begin_so]
    found = list(dict.fromkeys(found))[: limit + 1]

    by_id = _under_ids(everything, list({call_id for _, call_id, _, _ in found}), limit)
    matches = []
    for field, call_id, request_id, time in found:
        own = by_id[call_id]
        if request_id:
            own = [next((call for call in own if call.began <= time), own[-1])]
        matches += [Match(field, call, request_id) for call in own]
    return matches[:limit]


def _under_ids(everything: Selection, call_ids: Sequence[str], limit: int) -> dict[str, list[CallSummary]]:
    """The latest conversations of each, newest first. A call that the index lacks is found too, with no turns."""
    database = everything.database
    keys = defaultdict[str, list[int]](list)
    sql = f"SELECT call_id, id FROM conversations WHERE call_id IN {marks(call_ids)} ORDER BY began DESC"
    for call_id, key in database.run(sql, call_ids):
        keys[call_id].append(key)
    by_id = defaultdict[str, list[CallSummary]](list)
    for call in summaries(everything, [key for own in keys.values() for key in own[:limit]], None):
        by_id[call.id].append(call)
    sql = f"SELECT id, began, ended, requests FROM calls WHERE id IN {marks(call_ids)}"
    for call_id, began, ended, requests in database.run(sql, call_ids):
        by_id.setdefault(call_id, [CallSummary(call_id, began, ended, requests, {}, 0, False, False)])
    return by_id


def _from_number(database: Database, text: str) -> list[str]:
    """Either of the two numbers may lack its country's code, and the one that is typed may be only the end of one."""
    digits = re.sub(r"\D", "", text)
    if len(digits) < LAST_DIGITS or not _ONLY_A_PHONE_NUMBER.fullmatch(text):
        return []
    sql = "SELECT call_id FROM conversations WHERE last_digits = ? GROUP BY 1 ORDER BY max(began) DESC"
    numbers = {call_id: phone_number_in(call_id) for (call_id,) in database.run(sql, [int(digits[-LAST_DIGITS:])])}
    typed = phone_number_in(digits)
    return [call_id for call_id, number in numbers.items() if number.endswith(typed) or typed.endswith(number)]


def _counts(selection: Selection) -> tuple[int, int]:
    if selection.is_in_totals:
        counted = figures.figures(selection)
        return sum(counted.totals.verdicts.values()), counted.all_calls
    verdict = selection.verdict if NO_VERDICT in selection.verdicts else "verdict"
    ((turn_count, call_count),) = selection.database.run(
        f"""SELECT count(nullif(verdict, '{NO_VERDICT}')), count(DISTINCT conversation)
        FROM ({selection.rows(f"conversation, {verdict} AS verdict")}) AS turns"""
    )
    return turn_count, call_count


def _tier(verdict: str | None, order: Order | None) -> int:
    """Turns in a higher one come first, whatever their dead air."""
    if order is Order.NEWEST or not verdict:
        return 0
    return 2 if verdict in SLOWEST and order is not Order.DEAD_AIR else 1


def _leading(selection: Selection, verdicts: Sequence[str], column: str, count: int) -> list[int]:
    """Grouping every turn by call is slow, so it reads the leading turns until they show enough calls."""
    limit = 4 * count
    while True:
        rows = [row for verdict in verdicts for row in selection.leading(verdict, column, limit)]
        ids = list(dict.fromkeys(key for *_, key in sorted(rows, reverse=True)[:limit]))
        if len(ids) >= count or len(rows) < limit:
            return ids[:count]
        limit *= 4


def summaries(selection: Selection, ids: Sequence[int], order: Order | None) -> list[CallSummary]:
    """With no order, they are listed for no turn."""
    database = selection.database
    rows = database.run(
        f"""SELECT turns.*, agent, model, upstream, language, release FROM (
            SELECT conversation, {TURN_KEY}, {selection.matches()} AS matches,
                number, time, verdict, dead_air_ms, place, labels
            FROM judged_turns WHERE conversation IN {listed(ids)} AND verdict != '{NO_TURN}'
        ) AS turns JOIN labels ON labels.id = turns.labels ORDER BY place"""
    )
    turns = defaultdict[int, list[_Turn]](list)
    for key, turn_key, matches, number, time, stored, dead_air_ms, _, _, *labels in rows:
        is_settled = turn_key not in selection.unsettled
        verdict = Verdict(stored) if stored and is_settled else None
        turn = MatchedTurn(number, time, verdict, dead_air_ms, verdict in SLOWEST, *labels)
        turns[key].append(_Turn(turn, matches, is_settled))
    sql = f"SELECT id, call_id, began, ended, requests, counters FROM conversations WHERE id IN {listed(ids)}"
    by_key = {key: _summary(call, turns[key], order) for key, *call in database.run(sql)}
    return [by_key[key] for key in ids]


def _summary(call: Sequence[Any], turns: Sequence[_Turn], order: Order | None) -> CallSummary:
    def rank(turn: MatchedTurn) -> tuple[float, ...]:
        return (turn.time,) if order is Order.NEWEST else (_tier(turn.verdict, order), turn.dead_air_ms, turn.time)

    call_id, began, ended, requests, counters = call
    counted = [each.turn for each in turns if each.turn.verdict]
    counts = Counter(turn.verdict for turn in counted)
    dead_air_ms, went_on = max(((turn.dead_air_ms, turn.went_on) for turn in counted), default=(0.0, False))
    return CallSummary(
        id=call_id,
        began=began,
        ended=ended,
        requests=requests,
        verdicts={verdict: counts[verdict] for verdict in Verdict if counts[verdict]},
        dead_air_ms=dead_air_ms,
        went_on=went_on,
        in_progress=not all(each.is_settled for each in turns),
        spend=totals.spending_in(totals.read(counters)).requests,
        turn=max((each.turn for each in turns if each.matches), key=rank) if order else None,
        **({name: getattr(turns[0].turn, name) for name in FILTERED_LABELS} if turns else {}),
    )
