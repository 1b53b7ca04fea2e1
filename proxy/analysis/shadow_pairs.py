"""Real requests beside their shadows.

Both sides go through the same rules, so that a candidate that is the same as the original comes out the same.

1. There is one original: the model that answered the most turns. A classifier beside it is another question.
2. Each model stands alone. Nobody retries a shadow or backs it up, so only the original's own try counts.
3. An original that was cut off, as by a barge-in, is known only to have been slower than that. It takes the time of a
   shadow that was also still silent then: its own, or else one from a pair in which it was the other way round.
4. While a shadow may still be running, later requests are left out, since only their quicker shadows have ended.
"""

import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from proxy.analysis.shadow_turns import PlayedTurn, Script, played, script_of
from proxy.formats import FORMATS
from proxy.model.enums import Outcome, ShadowResult
from proxy.model.record import Measurement, Record
from proxy.model.shadow import (
    CANDIDATE,
    GIVE_UP_AFTER,
    ORIGINAL,
    Compared,
    End,
    Finished,
    Flaw,
    Pair,
    ShadowRecord,
    until_tool_ms,
)
from proxy.turns.filter import LABELS
from proxy.turns.grouping import Call
from proxy.turns.request import Request

LOST, OTHER_ORIGINAL, OTHER_CANDIDATE = "lost", "other_original", "other_candidate"  # beside a ShadowResult
_TRIES = 20  # at drawing a pair in which it was the other way round


@dataclass
class Pairs:
    """Those of one original model."""

    original: str = ""  # UPSTREAM:MODEL
    candidate: str = ""
    requests: list[Compared] = field(default_factory=list)
    turns: list[PlayedTurn] = field(default_factory=list)
    not_compared: Counter[str] = field(default_factory=Counter)
    other_originals: list[str] = field(default_factory=list)
    price_sources: set[str] = field(default_factory=set)
    without_call_id: int = 0
    simulated: bool = False

    answers: int = 0  # turns that ended on it
    scripts: list[Script] = field(default_factory=list)
    lost_at: list[float] = field(default_factory=list)


def pairs_of(name: str, calls: Iterable[Call], shadows: Mapping[str, ShadowRecord]) -> Pairs:
    """`shadows` are that name's, by their real request's id. They need not be there until a call has been read."""
    by_original: defaultdict[str, Pairs] = defaultdict(Pairs)
    newest = None
    for number, call in enumerate(calls):
        newest = newest or max(shadows.values(), key=lambda shadow: shadow.time, default=None)
        chosen: defaultdict[str, list[Record]] = defaultdict(list)
        for record in call.records:
            if record.shadow == name:
                chosen[record.target].append(record)
        for original, records in chosen.items():
            by_original[original].original = original
            _add_call(by_original[original], call, number, records, shadows, newest)
    pairs = max(by_original.values(), key=lambda each: (each.answers, len(each.requests)), default=Pairs())
    for other in by_original.values():
        if other is not pairs:
            pairs.other_originals.append(other.original)
            pairs.not_compared[OTHER_ORIGINAL] += len(other.requests) + other.not_compared.total()
    _leave_out_the_unsettled(pairs)
    _fill_in_cut_offs(pairs.requests)
    pairs.turns = played(pairs.scripts, pairs.requests)
    return pairs


def _add_call(
    pairs: Pairs,
    call: Call,
    number: int,
    records: Sequence[Record],
    shadows: Mapping[str, ShadowRecord],
    newest: ShadowRecord | None,
) -> None:
    labels = {request.record.id: turn.labels for turn in call.turns for request in turn.requests}
    compared = {}
    for real in records:
        shadow = shadows.get(real.id)
        if real.shadow_result is not ShadowResult.SENT:
            pairs.not_compared[real.shadow_result or LOST] += 1
        elif not shadow or Pair(real, shadow).candidate.end is End.CUT_OFF:
            pairs.not_compared[LOST] += 1
            pairs.lost_at.append(Request(real).start)
        elif newest and not _asks_the_same(real, shadow, newest):
            pairs.not_compared[OTHER_CANDIDATE] += 1
        else:
            compared[real.id] = _compared(Pair(real, shadow), number, LABELS["language"](labels.get(real.id, real)))
            pairs.candidate = shadow.target
            pairs.price_sources.update(filter(None, (real.price_source, shadow.price_source)))
            pairs.without_call_id += real.call_inferred
            pairs.simulated |= real.simulated
    pairs.requests += compared.values()
    pairs.answers += sum(turn.last.record.target == pairs.original for turn in call.turns if turn.last)
    pairs.scripts += filter(None, (script_of(turn, pairs.original, compared) for turn in call.turns))


def _asks_the_same(real: Record, shadow: ShadowRecord, newest: ShadowRecord) -> bool:
    """A name may have been used for another candidate before. A shadow with no `model` asks for each request's own."""
    return shadow.upstream == newest.upstream and shadow.model in (newest.model, real.model)


def _compared(pair: Pair, call: int, language: str) -> Compared:
    real, shadow = pair
    awaits_tool = shadow.outcome is Outcome.OK and bool(shadow.tools_called) and not shadow.chose_silence
    return Compared(
        call=call,
        language=language,
        start=Request(real).start,
        waits=[pair.original, pair.candidate],
        replies=(_finished(real, shadow), _finished(shadow, real)) if pair.both_finished else None,
        tool_match=pair.tool_match,
        was_cut_off=pair.original.end is End.CUT_OFF,
        only_shadow_reached_a_tool=awaits_tool and not pair.both_finished,
        candidate_failure=_failure(shadow) if pair.candidate.has_failed else None,
    )


def _failure(shadow: ShadowRecord) -> str:
    if shadow.outcome is Outcome.HTTP_ERROR:
        return str(shadow.status)
    return Outcome.STALLED if shadow.outcome is Outcome.OK else shadow.outcome


def _finished(record: Measurement, other: Measurement) -> Finished:
    return Finished(
        tools=record.tools_called,
        speech_ms=None if record.first_heard_ms is None else record.speech_ms or 0,
        until_tool_ms=until_tool_ms(record),
        flaw=next((flaw for flaw in _flaws(record) if flaw not in _flaws(other)), None),
        input_tokens=record.prompt_tokens,
        output_tokens=record.output_tokens if record.has_usage else None,
        cost_usd=record.cost_usd,
    )


def _flaws(record: Measurement) -> list[Flaw]:
    caps = FORMATS[record.api].cap_finishes if record.api in FORMATS else ()
    found = {
        Flaw.BAD_ARGUMENTS: record.tool_arguments_invalid,
        Flaw.MARKUP: record.leaked_markup,
        Flaw.TOKEN_LIMIT: record.finish_reason in caps,
    }
    return [flaw for flaw, is_there in found.items() if is_there]


def _leave_out_the_unsettled(pairs: Pairs) -> None:
    """Rule 4."""
    latest = max((each.start for each in pairs.requests), default=0)
    running = [start for start in pairs.lost_at if start > latest - 1000 * GIVE_UP_AFTER]
    if running and (later := sum(each.start > min(running) for each in pairs.requests)):
        pairs.not_compared[LOST] += later
        pairs.requests = [each for each in pairs.requests if each.start <= min(running)]
        pairs.scripts = [script for script in pairs.scripts if script.first.start <= min(running)]


def _fill_in_cut_offs(requests: Sequence[Compared]) -> None:
    """Rule 3."""
    known = sorted((each for each in requests if not each.was_cut_off), key=lambda each: each.waits[CANDIDATE].ms)
    times, draw = [each.waits[CANDIDATE].ms for each in known], random.Random(0)
    for each in requests:
        if not each.was_cut_off:
            continue
        original, candidate = each.waits
        slower = range(bisect_right(times, original.ms), len(known))
        drawn = (known[draw.choice(slower)].waits for _ in range(_TRIES if slower else 0))
        other_way_round = (waits[CANDIDATE] for waits in drawn if waits[ORIGINAL].ms <= original.ms)
        each.waits[ORIGINAL] = candidate if candidate.ms > original.ms else next(other_way_round, original)
