"""From one call's records and timings to its frozen turns. Every output reads these, and so they all agree."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, zip_longest
from math import inf

from proxy.model.dialogue import RESULT
from proxy.model.enums import Basis, Opener, Verdict, Why
from proxy.model.record import Record
from proxy.model.timing import TurnTiming
from proxy.turns import spans
from proxy.turns.hearing import Hearing, Owed, by_records, by_timings, was_played
from proxy.turns.request import Request, in_start_order
from proxy.turns.sides import roles_of
from proxy.turns.steps import RETRY_WITHIN, steps_of
from proxy.turns.timeline import HEARD_WITHIN, Events, Window, cut, place_beside, windows_of
from proxy.turns.turn import SLOWEST, Accuracy, Duration, EndedBy, Span, Stretch, Turn, labels_of, totals
from proxy.turns.verdict import stall_after_of, verdict_of, was_cut_off, why_not_known

_ANOTHER_CALL = 1_800_000  # ms of quiet


def turns_of(requests: Sequence[Request], timings: Iterable[TurnTiming] = ()) -> list[Turn]:
    """`requests` are in start order. It does not matter when each arrived, or which replica made it."""
    roles = roles_of(requests)
    windows = windows_of(timings)
    conversations: list[list[Events]] = []
    for own, following in pairwise([*_conversations(roles.dialogue), []]):
        until = following[0].start - HEARD_WITHIN if following else inf
        steps, fillers = steps_of(own) if own else ([], [])
        roles.fillers.extend(fillers)
        timed = [window for window in windows if window.origin < until]
        windows = windows[len(timed) :]
        if steps:
            conversations.append(cut(steps, timed))
        else:
            conversations += [cut([], each) for each in _timed_conversations(timed)]
    conversations = [conversation for conversation in conversations if conversation]
    if conversations and (roles.fillers or roles.sides):
        place_beside([events for conversation in conversations for events in conversation], roles)
    return [turn for place, conversation in enumerate(conversations, 1) for turn in _numbered(conversation, place)]


def _conversations(dialogue: Sequence[Request]) -> Iterator[Sequence[Request]]:
    """An id may be used again, as a phone number is. The second call says nothing of how the first one ended."""
    first = 0
    for at, (earlier, request) in enumerate(pairwise(dialogue), 1):
        pause, history = request.start - earlier.end, request.record.dialogue
        if pause > RETRY_WITHIN and (
            pause > _ANOTHER_CALL or (history and history.length <= 2 and not history.continues)
        ):
            yield dialogue[first:at]
            first = at
    yield dialogue[first:]


def _timed_conversations(windows: Sequence[Window]) -> Iterator[Sequence[Window]]:
    """With no requests, only a long quiet shows that the id was used again."""
    first = 0
    for at, (earlier, window) in enumerate(pairwise(windows), 1):
        if window.origin - earlier.end > _ANOTHER_CALL:
            yield windows[first:at]
            first = at
    yield windows[first:]


def _numbered(conversation: Sequence[Events], place: int) -> Iterator[Turn]:
    """A false start, which the caller spoke through, is no turn: its request becomes a side request of the next."""
    record = next((events.steps[0].request.record for events in conversation if events.steps), None)
    number = None
    for events, following in zip_longest(conversation, conversation[1:]):
        record = events.steps[0].request.record if events.steps else record
        if number is None:
            own_number = _first_number(events)
        else:
            own_number = number + 1 if events.opener is Opener.CALLER else number
        turn = (
            _judge_plain(events, place, own_number) if _is_plain(events) else judge(events, place, own_number, record)
        )
        if following and turn.why is Why.SPOKE_ON and len(events.steps) <= 1:
            following.cut_offs = turn.cut_offs
            following.sides += [*turn.requests, *turn.side_requests]
            if following.opener is Opener.AGENT:
                following.opener = events.opener
        else:
            number = own_number
            yield turn


def _first_number(events: Events) -> int:
    if events.opener is Opener.GREETING:
        return 0
    record = events.steps[0].request.record if events.steps else None
    if record and record.turn is not None:
        return record.turn
    return record.dialogue.caller_turns if record and record.dialogue else 1


def judge(events: Events, conversation: int, number: int, record: Record | None) -> Turn:
    """`record` is its first, or else the nearest in its call."""
    steps, timings = events.steps, [window.timing for window in events.windows]
    lead_in = spans.lead_in(events) if steps and (events.sides or events.fillers) else []
    by_model = by_records(events, _asked_at(events, lead_in)) if steps else None
    hearing = by_timings(events, by_model) if timings else by_model
    assert hearing
    origin, silences = hearing.origin, hearing.silences

    budget = timings[0].voice_budget_ms if timings else steps[0].request.budget_ms
    stall_after = stall_after_of(record)
    not_known = None if timings else why_not_known(events)
    verdict, why = (None, None) if not_known else verdict_of(events, hearing, silences, budget, stall_after)
    wait = _wait(events, by_model, hearing, verdict) if by_model else None

    until = max(by_model.until if by_model else origin, origin + silences[-1][1])
    running = spans.of_requests(events, lead_in, origin, until) if steps else []
    if timings:
        covering = spans.with_agents_stages(events, running, origin, silences)
        stages = totals(covering, silences[0][1])
        wait_stages = totals(running, by_model.origin - origin + wait.ms) if by_model and wait else {}
    else:
        covering = spans.within(silences, running)
        stages = wait_stages = totals(covering, silences[0][1])

    requests, sides = _requests_of(events)
    last = steps[-1].request if steps else None
    is_unheard = last and last.phrase and steps[-1].thrown_away and hearing.owed is Owed.REPLY
    return Turn(
        id=requests[0].record.id if requests else timings[0].id,
        call_id=timings[0].call_id if timings else requests[0].record.call_id or "",
        conversation=conversation,
        number=number,
        opener=events.opener,
        labels=labels_of(record, timings[0] if timings else None),
        start=requests[0].start if requests else origin,
        origin=origin,
        basis=Basis.VOICE if timings else Basis.MODEL,
        budget_ms=budget,
        stall_after_ms=stall_after,
        verdict=verdict,
        why=why,
        not_known=not_known,
        cut_offs=_cut_offs(events, hearing),
        dead_air=_dead_air(events, hearing, silences, verdict),
        wait=wait,
        voice_to_voice=_voice_to_voice(hearing, silences) if timings and events.opener is Opener.CALLER else None,
        silences=silences,
        ended_by=_ended_by(events, hearing),
        spans=covering,
        stages=stages,
        wait_stages=wait_stages,
        tools=spans.tool_runs(events, hearing, covering),
        requests=requests,
        last=last,
        unheard=[last] if last and is_unheard else (),
        side_requests=sides,
        timings=timings,
    )


def _is_plain(events: Events) -> bool:
    """One request that was answered and heard, with nothing beside it. Most turns without timings are."""
    if len(events.steps) != 1 or events.windows or events.sides or events.fillers or events.opener is Opener.AGENT:
        return False
    step = events.steps[0]
    request, record = step.request, step.request.record
    is_whole = request.ok and record.stream and not (record.stall or record.longest_pause_ms or record.structured)
    has_more = step.copies or record.tools_called or record.provider_tools or record.error
    return is_whole and step.was_heard and not has_more and RESULT not in step.change.added


def _judge_plain(events: Events, conversation: int, number: int) -> Turn:
    """What `judge` gives for such a turn, in a third of the time. A test holds the two together."""
    request = events.steps[0].request
    assert request.phrase is not None
    record, budget, silence = request.record, request.budget_ms, request.phrase - request.start
    wait, covering = Duration(round(silence, 3)), spans.of_one_request(events.steps[0], silence)
    stages = totals(covering, silence)
    return Turn(
        id=record.id,
        call_id=record.call_id or "",
        conversation=conversation,
        number=number,
        opener=events.opener,
        labels=labels_of(record, None),
        start=request.start,
        origin=request.start,
        basis=Basis.MODEL,
        budget_ms=budget,
        stall_after_ms=stall_after_of(record),
        verdict=Verdict.LATE if silence > budget else Verdict.MET,
        dead_air=wait,
        wait=wait,
        silences=[(0.0, silence)],
        spans=covering,
        stages=stages,
        wait_stages=stages,
        requests=[request],
        last=request,
    )


def _requests_of(events: Events) -> tuple[list[Request], list[Request]]:
    """Its own, and its side requests. Losing copies are among those, and so is a reply that another replaced."""
    requests, sides = list[Request](), list(events.sides)
    for step in events.steps:
        if step.thrown_away and step is not events.steps[-1]:
            sides.append(step.request)
        else:
            requests.append(step.request)
        sides += step.copies
    if events.fillers:
        requests = sorted(requests + events.fillers, key=in_start_order)
    return requests, sides


def _asked_at(events: Events, lead_in: Sequence[Span]) -> float:
    start = lead_in[0].start if lead_in else events.steps[0].start
    return min(start, *(each.start for each in events.fillers)) if events.fillers else start


def _wait(events: Events, records: Hearing, hearing: Hearing, verdict: Verdict | None) -> Duration | None:
    last = events.steps[-1].request
    record = last.record
    if (not record.stream or record.structured or record.error == "unwatched") and verdict not in SLOWEST:
        return None
    if records.speech and hearing.speech:
        return Duration(round(records.speech[0][0] - records.origin, 3))
    if events.windows and was_played(last, hearing.speech):  # whatever the next history says
        return Duration(round(max(0, (last.phrase or hearing.speech[-1][0]) - records.origin), 3))
    return Duration(round(max(0, records.until - records.origin), 3), Accuracy.AT_LEAST)


def _cut_offs(events: Events, hearing: Hearing) -> int:
    if not events.windows:
        return 0
    return events.cut_offs + 1 if was_cut_off(events, hearing) else events.cut_offs


def _ended_by(events: Events, hearing: Hearing) -> EndedBy:
    if not hearing.ends_in_silence:
        return EndedBy.AGENT
    told_the_end = bool(events.windows) and events.windows[-1].until is not None
    if (events.next_words or events.next_speech < inf) and (told_the_end or hearing.saw_the_end):
        return EndedBy.CALLER
    return EndedBy.CLOSING if told_the_end else EndedBy.NOT_SEEN


def _voice_to_voice(hearing: Hearing, silences: Sequence[Stretch]) -> Duration:
    if not hearing.speech:
        return Duration(round(silences[0][1], 3), Accuracy.AT_LEAST)
    is_measured = hearing.speech[0][0] < hearing.measured_until
    return Duration(round(silences[0][1], 3), Accuracy.EXACT if is_measured else Accuracy.ESTIMATED)


def _dead_air(events: Events, hearing: Hearing, silences: Sequence[Stretch], verdict: Verdict | None) -> Duration:
    start, end = longest = max(silences, key=lambda silence: silence[1] - silence[0])
    if not events.windows and events.next_words and verdict is Verdict.FAILED:
        accuracy = Accuracy.ESTIMATED  # it runs to the next request, so it takes in the caller's next words
    elif verdict in SLOWEST or not hearing.speech:
        accuracy = Accuracy.AT_LEAST
    elif events.windows:
        accuracy = Accuracy.EXACT if hearing.origin + end < hearing.measured_until - 1 else Accuracy.ESTIMATED
    else:
        accuracy = Accuracy.EXACT if longest is silences[0] else Accuracy.ESTIMATED
    return Duration(round(end - start, 3), accuracy)
