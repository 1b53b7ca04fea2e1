"""A shadow's forecast: each recorded turn, played again with the original's times and with the candidate's.

A turn is a row of steps, each of which is one question to a model.

1. All but the model takes as long as it did: the agent's stages, its tools, its own fillers, and any other model.
2. A step whose first try failed fails its turn.
3. A turn is played if its first step had a shadow. A later step that had none takes the times of another later step.
4. If the original never finished and the shadow called a tool, the rest is taken from a turn that had a tool.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, pairwise
from statistics import median
from typing import NamedTuple

from proxy.model.enums import Basis, Stage, Verdict, Why
from proxy.model.shadow import SIDES, Compared, End, Wait, ready_ms, set_up_ms, until_tool_ms
from proxy.turns.request import Request
from proxy.turns.turn import EndedBy, Stretch, Turn


class Played(NamedTuple):
    dead_air_ms: float  # infinite if the turn failed
    is_on_time: bool


class PlayedTurn(NamedTuple):
    call: int
    language: str
    basis: Basis
    verdict: Verdict | None  # as callers had it, with retries and backups
    sides: tuple[Played, ...]


class _Step(NamedTuple):
    compared: Compared | None
    fixed: Wait | None  # for a step on another model
    sent_after: float  # the step before it, or the turn's origin
    until_next_ms: float  # from being ready to letting the turn go on
    speaks: bool
    speech: list[Stretch]  # what was heard from then until the next was ready, in ms from its being ready


class Script(NamedTuple):
    """A turn, with its model's times taken out."""

    first: Compared
    basis: Basis
    verdict: Verdict | None
    budget_ms: float
    stall_after_ms: float
    not_before: float  # a reply that is ready sooner still waits until the caller is taken to have finished
    opening: list[Stretch]  # what the agent said by itself, before any reply
    steps: list[_Step]
    is_lost: bool  # through no fault of the model's


def script_of(turn: Turn, original: str, compared: Mapping[str, Compared]) -> Script | None:
    """A turn that the caller spoke over in time has one too.

    That happened because the original had not yet answered, so leaving it out would leave out its slower replies.
    """
    tries = list(_tries(turn))
    own = [compared.get(first.record.id) for first, _ in tries if first.record.target == original]
    for later in filter(None, own[1:]):
        later.is_later_step = True
    if not (turn.is_timed or turn.why is Why.SPOKE_ON) or not own or not own[0]:
        return None
    not_before = max((span.end for span in turn.spans if span.stage is Stage.ENDPOINTING), default=0)
    steps, done = list[_Step](), 0.0
    for first, last in tries:
        record, is_side = last.record, last not in turn.requests
        ready = ready_ms(record) or record.duration_ms
        until_next_ms = record.duration_ms - ready if is_side else until_tool_ms(record)
        sent = first.start + set_up_ms(first.record) - turn.origin
        as_it_was = Wait(last.start + ready - turn.origin - sent, End.FAILED if last.has_failed else End.READY)
        steps.append(
            _Step(
                compared.get(first.record.id),
                fixed=None if first.record.target == original else as_it_was,
                sent_after=sent - done,
                until_next_ms=until_next_ms,
                speaks=last is tries[-1][1] or (last.phrase is not None and not is_side),
                speech=[],
            )
        )
        done = last.start + ready + until_next_ms - turn.origin
    unplaced = _speech_in(turn, tries[-1][1])
    for step, (_, last) in zip(reversed(steps), reversed(tries), strict=True):
        if (phrase := ready_ms(last.record)) is not None:
            start = last.start - turn.origin
            zero, began = max(start + phrase, not_before), start + (last.record.first_answer_ms or phrase) - 1
            step.speech.extend((at - zero, until - zero) for at, until in unplaced if at >= began)
            unplaced = [stretch for stretch in unplaced if stretch[0] < began]
    return Script(
        first=own[0],
        basis=turn.basis,
        verdict=turn.verdict,
        budget_ms=turn.budget_ms,
        stall_after_ms=turn.stall_after_ms,
        not_before=not_before,
        opening=unplaced,
        steps=steps,
        is_lost=turn.is_slowest and tries[-1][1].ok,
    )


def _tries(turn: Turn) -> Iterator[tuple[Request, Request]]:
    """The first and last try at each step. A reply that the agent asked for too early, and threw away, is no step."""
    if not turn.requests:
        return
    waited_for = dict.fromkeys(span.request for span in turn.spans if span.stage is Stage.SIDE_REQUEST)
    for request in waited_for:  # a router or a guard
        if request and request.start < turn.requests[0].start:
            yield request, request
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
    elif last.ok and turn.silences:  # the caller was waiting for something else, such as a tool
        speech.append((turn.silences[-1][1], turn.silences[-1][1]))
    return speech


def played(scripts: Sequence[Script], requests: Sequence[Compared]) -> list[PlayedTurn]:
    delays: defaultdict[Basis, list[float]] = defaultdict(list)  # from a phrase to its sound
    for script in scripts:
        delays[script.basis] += [at for at, _ in script.steps[-1].speech[:1]]
    usual = {basis: median(each or [0]) for basis, each in delays.items()}
    return [
        PlayedTurn(
            script.first.call,
            script.first.language,
            script.basis,
            script.verdict,
            tuple(_play(script, side, usual[script.basis]) for side in SIDES),
        )
        for script in _with_their_tools(list(_with_every_step(scripts, requests)))
    ]


def _with_every_step(scripts: Sequence[Script], requests: Sequence[Compared]) -> Iterator[Script]:
    """Rule 3. Without call ids, requests are chosen one by one, and few turns with a tool would be whole."""
    others = cycle([each for each in requests if each.is_later_step] or requests)
    for script in scripts:
        steps = [step if step.compared or step.fixed else step._replace(compared=next(others)) for step in script.steps]
        yield script._replace(steps=steps)


def _with_their_tools(scripts: Sequence[Script]) -> Iterator[Script]:
    """Rule 4. With no turn to take from, it cannot be played."""
    with_tools: defaultdict[Basis, list[list[_Step]]] = defaultdict(list)
    for script in scripts:
        tool = script.steps[-2].compared if script.steps[1:] else None
        if tool and tool.replies and any(reply.tools for reply in tool.replies):
            with_tools[script.basis].append(script.steps[-2:])
    draw = random.Random(0)
    for script in scripts:
        *before, last = script.steps
        if not (last.compared and last.compared.only_shadow_reached_a_tool):
            yield script
        elif with_tools[script.basis]:
            other, answer = draw.choice(with_tools[script.basis])
            own = other._replace(compared=last.compared, sent_after=last.sent_after)
            yield script._replace(steps=[*before, own, answer])


def _play(script: Script, side: int, usual_delay: float) -> Played:
    speech, done = list(script.opening), 0.0
    for step in script.steps:
        wait = step.compared.waits[side] if step.compared else step.fixed
        if not wait or wait.has_failed or script.is_lost:
            return Played(math.inf, False)
        ready = done + step.sent_after + wait.ms
        said, until_next_ms = _said_in(step, side, usual_delay, is_last=step is script.steps[-1])
        zero = max(ready, script.not_before)
        speech += [(zero + at, zero + until) for at, until in said]
        done = ready + until_next_ms
    silences, heard_until = [], 0.0
    for at, until in sorted(speech):
        silences.append(max(0, at - heard_until))
        heard_until = max(heard_until, until)
    is_on_time = silences[0] <= script.budget_ms and max(silences[1:], default=0) <= script.stall_after_ms
    return Played(max(silences), is_on_time)


def _said_in(step: _Step, side: int, usual_delay: float, *, is_last: bool) -> tuple[list[Stretch], float]:
    """What is heard once that side's reply is ready, and how much longer the turn waits for the rest of it.

    Where both call a tool, one may speak first and the other not. Otherwise the turn keeps the shape that it had.
    """
    recorded = [(usual_delay, usual_delay)] if step.speaks and not step.speech else step.speech
    replies = step.compared.replies if step.compared else None
    if is_last or not (replies and all(reply.tools for reply in replies)):
        return recorded, step.until_next_ms
    own = replies[side]
    if own.speech_ms is None:
        return recorded[1:] if step.speaks else recorded, own.until_tool_ms
    if not step.speaks:
        return [(usual_delay, usual_delay + own.speech_ms), *recorded], own.until_tool_ms
    return recorded, own.until_tool_ms
