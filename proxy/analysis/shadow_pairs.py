"""Real requests beside their shadows, and each recorded turn played again with either model's times.

Both sides go through the same rules, so that a candidate that is the same as the original comes out the same.

1. Each model stands alone. Nobody retries a shadow or backs it up, so only the original's first try counts.
2. An original that was cut off, as by a barge-in, is known only to have been slower than that. It takes the time of a
   shadow that was also still silent then: its own, or else one from a pair in which it was the other way round.
3. Everything else in a turn takes as long as it did: the agent's stages, its tools and its own fillers.
4. If the original never finished and the shadow called a tool, the rest of the turn is taken from one that had a tool.
"""

import math
import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from proxy.model.enums import Basis, Outcome, ShadowResult, Stage, Why
from proxy.model.record import Measurement
from proxy.model.shadow import End, Pair, ShadowRecord, ToolMatch, Wait, ready_ms, set_up_ms
from proxy.turns.filter import LABELS
from proxy.turns.grouping import Call
from proxy.turns.request import Request
from proxy.turns.turn import EndedBy, Stretch, Turn

ORIGINAL, CANDIDATE = SIDES = 0, 1
LOST, OTHER_MODEL = "lost", "other_model"  # why a shadow that was sent is not compared
_TRIES = 20  # at drawing a pair in which it was the other way round


class Reply(NamedTuple):
    """What is kept of one side's record, once it has finished."""

    tools: tuple[str, ...]
    speech_ms: float | None  # None: it said nothing
    until_tool_ms: float  # from being ready to its whole tool call
    input_tokens: int | None
    output_tokens: int
    cost_usd: float | None


@dataclass(slots=True)
class Compared:
    """One real request and its shadow. What comes in twos is in the order of `SIDES`."""

    call: int
    language: str
    waits: list[Wait]
    replies: tuple[Reply, Reply] | None  # None unless both finished
    tool_match: ToolMatch | None
    only_shadow_reached_a_tool: bool


class Played(NamedTuple):
    dead_air_ms: float  # infinite if the turn failed
    is_on_time: bool


class PlayedTurn(NamedTuple):
    call: int
    language: str
    basis: Basis
    sides: tuple[Played, ...]


class _Step(NamedTuple):
    compared: Compared
    sent_after: float  # the step before it, or the turn's origin
    until_tool_ms: float
    speaks: bool
    speech: list[Stretch]  # what was heard from then until the next was ready, in ms from its being ready


class _Script(NamedTuple):
    """A turn, with its model's times taken out."""

    basis: Basis
    budget_ms: float
    stall_after_ms: float
    not_before: float  # a reply that is ready sooner still waits until the caller is taken to have finished
    opening: list[Stretch]  # what the agent said by itself, before any reply
    steps: list[_Step]
    is_lost: bool  # through no fault of the model's


@dataclass
class Pairs:
    requests: list[Compared] = field(default_factory=list)
    turns: list[PlayedTurn] = field(default_factory=list)
    not_compared: Counter[str] = field(default_factory=Counter)
    originals: Counter[str] = field(default_factory=Counter)
    candidates: Counter[str] = field(default_factory=Counter)
    price_sources: set[str] = field(default_factory=set)
    first_ms: float = math.inf
    last_ms: float = -math.inf
    cut_off: int = 0  # originals, under rule 2
    rescued: int = 0  # originals that a retry or a backup made good, under rule 1
    without_call_id: int = 0
    simulated: bool = False


def pairs_of(name: str, calls: Iterable[Call], shadows: Mapping[str, ShadowRecord]) -> Pairs:
    """`shadows` are that name's, by their real request's id. They need not be there until a call has been read."""
    pairs, scripts = Pairs(), list[_Script]()
    newest = None
    for number, call in enumerate(calls):
        newest = newest or max(shadows.values(), key=lambda shadow: shadow.time, default=None)
        languages = {each.record.id: LABELS["language"](turn.labels) for turn in call.turns for each in turn.requests}
        compared = {}
        for real in (record for record in call.records if record.shadow == name):
            shadow = shadows.get(real.id)
            if real.shadow_result is not ShadowResult.SENT:
                pairs.not_compared[real.shadow_result or LOST] += 1
            elif not shadow or (pair := Pair(real, shadow)).candidate.end is End.CUT_OFF:
                pairs.not_compared[LOST] += 1
            elif newest and not _asks_the_same(pair, newest):
                pairs.not_compared[OTHER_MODEL] += 1
            else:
                compared[real.id] = _add(pairs, pair, number, languages.get(real.id) or LABELS["language"](real))
        for turn in call.turns if compared else ():
            if script := _script_of(turn, compared):
                scripts.append(script)
                pairs.rescued += sum(first is not last for first, last in _tries(turn))
    _fill_in_cut_offs(pairs.requests)
    pairs.turns = list(_played(list(_with_their_tools(scripts))))
    return pairs


def _asks_the_same(pair: Pair, newest: ShadowRecord) -> bool:
    """A name may have been used for another candidate before. A shadow with no `model` asks for each request's own."""
    return pair.shadow.upstream == newest.upstream and pair.shadow.model in (newest.model, pair.real.model)


def _add(pairs: Pairs, pair: Pair, call: int, language: str) -> Compared:
    real, shadow = pair
    replies = (_reply(real), _reply(shadow)) if pair.both_finished else None
    reached_a_tool = (
        not replies and shadow.outcome is Outcome.OK and bool(shadow.tools_called) and not shadow.chose_silence
    )
    compared = Compared(call, language, [pair.original, pair.candidate], replies, pair.tool_match, reached_a_tool)
    pairs.requests.append(compared)
    pairs.originals[real.target] += 1
    pairs.candidates[shadow.target] += 1
    pairs.price_sources.update(filter(None, (real.price_source, shadow.price_source)))
    start = Request(real).start
    pairs.first_ms, pairs.last_ms = min(pairs.first_ms, start), max(pairs.last_ms, start)
    pairs.cut_off += pair.original.end is End.CUT_OFF
    pairs.rescued += real.backup_won
    pairs.without_call_id += real.call_inferred
    pairs.simulated |= real.simulated
    return compared


def _reply(record: Measurement) -> Reply:
    return Reply(
        tools=record.tools_called,
        speech_ms=None if record.first_heard_ms is None else record.speech_ms or 0,
        until_tool_ms=_until_tool_ms(record),
        input_tokens=record.prompt_tokens,
        output_tokens=record.output_tokens,
        cost_usd=record.cost_usd,
    )


def _until_tool_ms(record: Measurement) -> float:
    ready = ready_ms(record)
    return max(0, record.tool_call_done_ms - ready) if record.tool_call_done_ms and ready else 0


def _fill_in_cut_offs(requests: Sequence[Compared]) -> None:
    known = [each for each in requests if each.waits[ORIGINAL].end is not End.CUT_OFF]
    known.sort(key=lambda each: each.waits[CANDIDATE].ms)
    times, draw = [each.waits[CANDIDATE].ms for each in known], random.Random(0)
    for each in requests:
        original, candidate = each.waits
        if original.end is not End.CUT_OFF:
            continue
        slower = range(bisect_right(times, original.ms), len(known))
        drawn = (known[draw.choice(slower)].waits for _ in range(_TRIES if slower else 0))
        other_way_round = (waits[CANDIDATE] for waits in drawn if waits[ORIGINAL].ms <= original.ms)
        each.waits[ORIGINAL] = candidate if candidate.ms > original.ms else next(other_way_round, original)


def _script_of(turn: Turn, compared: Mapping[str, Compared]) -> _Script | None:
    """None unless each of its steps had a shadow.

    A turn that the caller spoke over in time is played too: it is there because the original had not yet answered, and
    leaving it out would leave out the original's slower replies.
    """
    tries = list(_tries(turn))
    if not (turn.is_timed or turn.why is Why.SPOKE_ON) or not tries:
        return None
    if any(first.record.id not in compared for first, _ in tries):
        return None
    not_before = max((span.end for span in turn.spans if span.stage is Stage.ENDPOINTING), default=0)
    unplaced, steps, done = _speech_in(turn, tries[-1][1]), list[_Step](), 0.0
    for first, last in tries:
        record, start = last.record, last.start - turn.origin
        ready = start + (ready_ms(record) or record.duration_ms)
        steps.append(
            _Step(
                compared[first.record.id],
                sent_after=first.start + set_up_ms(first.record) - turn.origin - done,
                until_tool_ms=_until_tool_ms(record),
                speaks=last.phrase is not None or last is tries[-1][1],
                speech=[],
            )
        )
        done = ready + _until_tool_ms(record)
    for step, (_, last) in zip(reversed(steps), reversed(tries), strict=True):
        record, start = last.record, last.start - turn.origin
        if (phrase := ready_ms(record)) is not None:
            zero, began = max(start + phrase, not_before), start + (record.first_answer_ms or phrase) - 1
            step.speech.extend((at - zero, until - zero) for at, until in unplaced if at >= began)
            unplaced = [stretch for stretch in unplaced if stretch[0] < began]
    is_lost = turn.is_slowest and tries[-1][1].ok
    return _Script(turn.basis, turn.budget_ms, turn.stall_after_ms, not_before, unplaced, steps, is_lost)


def _tries(turn: Turn) -> Iterator[tuple[Request, Request]]:
    """The first and last try at each step. A reply that the agent asked for too early, and threw away, is no step."""
    first = None
    for request in turn.requests:
        record, is_last = request.record, request is turn.requests[-1]
        if not is_last and (record.failed or record.gave_up_late):
            first = first or request
        elif is_last or request.calls_tool or (request.phrase is not None and request not in turn.unheard):
            yield first or request, request
            first = None


def _speech_in(turn: Turn, last: Request) -> list[Stretch]:
    speech = [(before[1], after[0]) for before, after in pairwise(turn.silences)]
    if turn.ended_by is EndedBy.AGENT and turn.silences:  # its words went on at least until the answer
        began = turn.silences[-1][1]
        speech.append((began, max(began, (last.ready or last.end) - turn.origin)))
    return speech


def _with_their_tools(scripts: Sequence[_Script]) -> Iterator[_Script]:
    """Rule 4. With no turn to take from, it cannot be played."""
    with_tools = {basis: [each for each in scripts if each.basis is basis and each.steps[1:]] for basis in Basis}
    draw = random.Random(0)
    for script in scripts:
        *before, last = script.steps
        if not last.compared.only_shadow_reached_a_tool:
            yield script
        elif others := with_tools[script.basis]:
            tool, *rest = draw.choice(others).steps
            own = tool._replace(compared=last.compared, sent_after=last.sent_after)
            yield script._replace(steps=[*before, own, *rest])


def _played(scripts: Sequence[_Script]) -> Iterator[PlayedTurn]:
    delays: defaultdict[Basis, list[float]] = defaultdict(list)  # from a phrase to its sound
    for script in scripts:
        delays[script.basis] += [at for at, _ in script.steps[-1].speech[:1]]
    usual = {basis: median(each or [0]) for basis, each in delays.items()}
    for script in scripts:
        first = script.steps[0].compared
        sides = tuple(_play(script, side, usual[script.basis]) for side in SIDES)
        yield PlayedTurn(first.call, first.language, script.basis, sides)


def _play(script: _Script, side: int, usual_delay: float) -> Played:
    speech, done = list(script.opening), 0.0
    for step in script.steps:
        wait = step.compared.waits[side]
        if wait.has_failed or script.is_lost:
            return Played(math.inf, False)
        ready = done + step.sent_after + wait.ms
        said, until_tool_ms = _said_in(step, side, usual_delay, is_last=step is script.steps[-1])
        zero = max(ready, script.not_before)
        speech += [(zero + at, zero + until) for at, until in said]
        done = ready + until_tool_ms
    silences, heard_until = [], 0.0
    for at, until in sorted(speech):
        silences.append(max(0, at - heard_until))
        heard_until = max(heard_until, until)
    is_on_time = silences[0] <= script.budget_ms and max(silences[1:], default=0) <= script.stall_after_ms
    return Played(max(silences), is_on_time)


def _said_in(step: _Step, side: int, usual_delay: float, *, is_last: bool) -> tuple[list[Stretch], float]:
    """What is heard once that side's reply is ready, and how much longer its tool call takes.

    Where both call a tool, one may speak first and the other not. Otherwise the turn keeps the shape that it had.
    """
    recorded = [(usual_delay, usual_delay)] if step.speaks and not step.speech else step.speech
    replies = step.compared.replies
    if is_last or not (replies and all(reply.tools for reply in replies)):
        return recorded, step.until_tool_ms
    own = replies[side]
    if own.speech_ms is None:
        return recorded[1:] if step.speaks else recorded, own.until_tool_ms
    if not step.speaks:
        return [(usual_delay, usual_delay + own.speech_ms), *recorded], own.until_tool_ms
    return recorded, own.until_tool_ms
