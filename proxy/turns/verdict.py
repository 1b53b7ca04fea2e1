"""A turn's verdict, which is the first of these that fits:

nobody was waiting                                    not counted
its last request failed                               failed
a tool was called, and nothing more was seen          unknown
nothing was said, and the budget passed               unanswered
nothing was said                                      not counted
only a filler was said, and the model ran past it     unanswered
the first silence was over budget                     late
a later one was over `stall_after`                    late, or unknown if it may have been the caller's
otherwise                                             met
"""

from collections.abc import Sequence
from itertools import takewhile
from math import inf

from proxy.model.enums import NotKnown, Opener, Outcome, Stage, Verdict, Why
from proxy.model.record import DEFAULT_STALL_AFTER, DEFAULT_TURN_BUDGET, Record
from proxy.model.tools import DEFAULT_ENDING_TOOLS, ends_call
from proxy.turns.hearing import Hearing, Owed, agents_tools
from proxy.turns.request import AT_ONCE
from proxy.turns.timeline import Events
from proxy.turns.turn import Stretch

Judgement = tuple[Verdict | None, Why | None]

_TIME_TO_REACT, _TIME_TO_SPEAK = 300, 1000  # ms


def why_not_known(events: Events) -> NotKnown | None:
    record = events.steps[-1].request.record
    if events.steps[0].follows_unseen_requests:
        return NotKnown.REQUESTS_MISSING
    unread = record.outcome is Outcome.REJECTED and record.model is None  # refused before it could say
    if not record.stream and not unread:
        return NotKnown.NOT_STREAMED
    if record.error == "unwatched" and record.first_heard_ms is None:
        return NotKnown.UNWATCHED
    if record.structured and events.steps[-1].was_heard and not events.steps[-1].request.has_failed:
        return NotKnown.STRUCTURED
    return None


def stall_after_of(record: Record | None) -> float:
    return (record and record.stall_after_ms) or DEFAULT_STALL_AFTER * 1000


def verdict_of(
    events: Events, hearing: Hearing, silences: Sequence[Stretch], budget: float, stall_after: float
) -> Judgement:
    verdict, why = _by_silences(events, hearing, silences, budget, stall_after)
    if verdict and events.rivals and not events.windows and _rival_disagrees(events, verdict, budget):
        return Verdict.UNKNOWN, Why.TWO_MODELS
    return verdict, why


def _by_silences(
    events: Events, hearing: Hearing, silences: Sequence[Stretch], budget: float, stall_after: float
) -> Judgement:
    last = events.steps[-1].request if events.steps else None
    if events.opener is Opener.AGENT:
        return None, Why.NOBODY_WAITING
    has_failed = last.has_failed if last else _model_failed(events)
    if has_failed:
        return Verdict.FAILED, None
    if hearing.owed is Owed.TOOL and not hearing.saw_the_end:
        return Verdict.UNKNOWN, Why.NOTHING_FOLLOWED
    if not hearing.speech:
        chose_silence = last.chose_silence if last else _ended_the_call(events)
        if chose_silence:
            return None, Why.CHOSE_SILENCE
        if _waited(events, hearing) <= budget:
            return None, Why.SPOKE_ON
        return Verdict.LATE if _may_have_been_interrupted(events) else Verdict.UNANSWERED, None
    if hearing.owed is Owed.REPLY and hearing.until > hearing.speech[-1][1] + AT_ONCE and _model_ran_past(events):
        return Verdict.UNANSWERED, None
    if silences[0][1] > budget:
        return Verdict.LATE, None
    stalls = [silence for silence in silences[1:] if silence[1] - silence[0] > stall_after]
    if not stalls:
        return Verdict.MET, None
    if all(_may_be_the_callers(events, hearing, hearing.origin + end) for _, end in stalls):
        return Verdict.UNKNOWN, Why.TWO_READINGS
    return Verdict.LATE, None


def _rival_disagrees(events: Events, verdict: Verdict, budget: float) -> bool:
    in_time = ((each.record.first_heard_ms or inf) <= budget for each in events.rivals)
    return any(each != (verdict is Verdict.MET) for each in in_time)


def _model_failed(events: Events) -> bool:
    """By the agent's own account, with no later try. A framework may also retry within one, and then be heard."""
    failures = [w.origin + each.at_ms for w in events.windows for each in w.timing.errors if each.stage is Stage.MODEL]
    if not failures:
        return False
    failed_at = max(failures)
    tries = [span for window in events.windows for span in window.stages if span.stage is Stage.MODEL]
    was_heard_later = any(start > failed_at for start, _ in events.audio)
    return not any(span.start >= failed_at or (was_heard_later and span.end > failed_at + AT_ONCE) for span in tries)


def _ended_the_call(events: Events) -> bool:
    return ends_call((span.name for span in agents_tools(events)[-1:]), DEFAULT_ENDING_TOOLS)


def _waited(events: Events, hearing: Hearing) -> float:
    """A reply that was ready in time and thrown away shows that the caller spoke on, not that the model was slow."""
    if not events.windows and events.steps[-1].thrown_away:
        request = events.steps[-1].request
        return min(request.phrase or request.end, hearing.until) - hearing.origin
    return hearing.until - hearing.origin


def _may_have_been_interrupted(events: Events) -> bool:
    """A reply that the caller spoke over in its first sentence may be left out of the history altogether."""
    if events.windows or not (following := events.next_words):
        return False
    phrase = events.steps[-1].request.phrase
    return phrase is not None and not following.change.reworded and following.start - phrase > _TIME_TO_SPEAK


def was_cut_off(events: Events, hearing: Hearing) -> bool:
    """The agent took its turn, and the caller went on before they could have heard it. That is no barge-in."""
    if events.opener is not Opener.CALLER or not events.windows or events.windows[-1].until is None:
        return False
    went_on = events.next_words is not None or events.next_speech < inf
    too_soon = hearing.speech[0][0] + _TIME_TO_REACT if hearing.speech else inf
    return went_on and hearing.until < min(too_soon, hearing.origin + events.windows[0].timing.voice_budget_ms)


def _model_ran_past(events: Events) -> bool:
    """Whether it was asked for longer than the turn's budget, over all its tries, and gave no phrase."""
    if not events.steps:
        since = max((span.end for span in agents_tools(events)), default=-inf)
        tries = [span for window in events.windows for span in window.stages if span.stage is Stage.MODEL]
        tries = [span for span in tries if span.end > since]
        return bool(tries) and tries[-1].end - tries[0].start > DEFAULT_TURN_BUDGET * 1000
    silent = list(takewhile(lambda step: not step.request.ok and not step.was_heard, reversed(events.steps)))
    return bool(silent) and silent[0].request.end - silent[-1].start > silent[0].request.budget_ms


def _may_be_the_callers(events: Events, hearing: Hearing, end: float) -> bool:
    """For a later silence that ends then. A tool's result came with new words, after something had been spoken."""
    if hearing.owed is Owed.PERHAPS_TOOL and end >= hearing.until - 1:
        return True
    return not events.windows and any(
        step.has_words and abs((step.request.phrase or inf) - end) < 1 for step in events.steps[1:]
    )
