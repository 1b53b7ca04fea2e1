"""When the agent was heard in one turn, and so its silences. Most times are in ms since 1970.

The agent's timings give its audio. Without them, and after their end, a reply is taken to be heard from its first
phrase for as long as its text takes to say. Silence after the agent's last words counts only if something was owed.
"""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import pairwise
from math import inf

from msgspec import Struct

from proxy.model.enums import Opener, Stage
from proxy.turns.request import AT_ONCE, Request
from proxy.turns.steps import HAND_OFF_WITHIN, Step
from proxy.turns.timeline import Events
from proxy.turns.turn import Span, Stretch

_SYNTHESIS_WITHIN = 1000  # ms; audio that ends so soon after a phrase was written may not have held that phrase


class Owed(Enum):
    """What the caller was still waiting for when the turn ended."""

    NOTHING = auto()
    REPLY = auto()
    REST_OF_REPLY = auto()
    TOOL = auto()
    PERHAPS_TOOL = auto()  # or the tool was done, and the caller had the floor


class Hearing(Struct, frozen=True, gc=False):
    origin: float
    speech: Sequence[Stretch]
    owed: Owed
    until: float  # when the caller spoke again or left, or else the last that was seen of the turn
    saw_the_end: bool
    measured_until: float = -inf  # speech that ends later is estimated

    @property
    def ends_in_silence(self) -> bool:
        return not self.speech or (self.owed is not Owed.NOTHING and self.until > self.speech[-1][1])

    @property
    def silences(self) -> list[Stretch]:
        """In ms from `origin`. The first is the wait for anything at all."""
        origin, speech = self.origin, self.speech
        if not speech:
            return [(0.0, max(0.0, self.until - origin))]
        silences = [(0.0, speech[0][0] - origin)]
        for (_, end), (start, _) in pairwise(speech):
            if start > end:
                silences.append((end - origin, start - origin))
        if self.ends_in_silence:
            silences.append((speech[-1][1] - origin, self.until - origin))
        return silences


def by_records(turn: Events, asked: float) -> Hearing:
    """`asked` is when the first request that the reply waited for began."""
    heard = [step.request for step in turn.steps if step.was_heard]
    speech = _estimated(heard + [each for each in turn.fillers if each.phrase], -inf)
    last = turn.steps[-1]
    request, spoke_at = last.request, turn.next_words.start if turn.next_words else None
    if call := _unreturned(turn):
        assert turn.next_words or call is last
        if turn.next_words and call is last and turn.next_words.follows_agents_own_words:
            spoke_at = None  # the turn ended out of sight
        may_be_done = call is not last or call.result is turn.next_words
        owed = Owed.PERHAPS_TOOL if speech and spoke_at and may_be_done else Owed.TOOL
    elif request.has_failed:
        owed = Owed.REPLY
    else:
        owed = Owed.NOTHING if last.was_heard or request.chose_silence else Owed.REPLY
        return Hearing(asked, speech, owed, min(request.end, spoke_at or inf), True)
    return Hearing(asked, speech, owed, max(request.end, spoke_at or 0), spoke_at is not None)


def by_timings(turn: Events, records: Hearing | None) -> Hearing:
    first, latest, audio = turn.windows[0], turn.windows[-1], turn.audio
    if turn.opener is Opener.CALLER:
        origin: float = first.origin
    else:
        starts = [records.origin] if records else [span.start for span in _work(turn)]
        origin = min(starts + [start for start, _ in audio[:1]], default=first.origin)
    audio = _of_this_turn(turn, audio, origin)
    if records is None:
        if answer := _answer_before_more(turn, audio):
            return Hearing(origin, answer, Owed.NOTHING, latest.end, True, inf)
        return Hearing(origin, audio, _owed_by_stages(turn, audio), latest.end, True, inf)

    audio = _until_answered(turn, audio)
    later = _estimated(_heard_later(turn, audio), audio[-1][1] if audio else origin)
    speech = [*audio, *later]
    owed = _owed(turn, speech, records)
    measured_until = later[0][0] if later else inf
    if latest.until is not None and not later:
        # The next turn's timings tell of the same moment. They overrule these only where they clearly differ.
        until = turn.next_speech if turn.next_speech < latest.until - AT_ONCE else latest.until
        return Hearing(origin, speech, owed, until, True, measured_until)
    never_played = turn.steps[-1].request.ok and owed is Owed.REPLY
    until = min(latest.end, turn.next_words.start if turn.next_words else inf) if never_played else records.until
    return Hearing(origin, speech, owed, min(until, turn.next_speech), records.saw_the_end, measured_until)


def agents_tools(turn: Events) -> list[Span]:
    return [span for span in _work(turn) if span.stage is Stage.TOOL]


def _work(turn: Events) -> list[Span]:
    """What the agent says that it did towards a reply."""
    kinds = (Stage.MODEL, Stage.TOOL, Stage.AGENT_CODE)
    return [span for window in turn.windows for span in window.stages if span.stage in kinds]


def _unreturned(turn: Events) -> Step | None:
    """The step whose tool had given no final result when the turn ended."""
    last = turn.steps[-1]
    if last.calls_tool:
        return None if last.request.chose_silence else last
    if last.was_heard and turn.next_words:  # the model may have spoken of a placeholder
        return next((step for step in turn.steps if step.result and step.result.start > last.start), None)
    return None


def _estimated(requests: Iterable[Request], quiet_from: float) -> list[Stretch]:
    speech: list[Stretch] = []
    for request in sorted(requests, key=lambda each: each.phrase or 0):
        record, phrase = request.record, request.phrase or request.end
        start = max(quiet_from, phrase)
        quiet_from = start + (record.speech_ms or 0)
        # A record with no estimate of speech shows only that the reply broke off at some point.
        if pause := record.longest_pause_ms or (record.stall and record.speech_ms is None and record.longest_gap_ms):
            written = request.start + record.longest_pause_start_ms if record.longest_pause_start_ms else phrase
            paused, resumed = start + written - phrase, written + pause
            if resumed > paused:
                speech.append((start, paused))
                start, quiet_from = resumed, quiet_from + resumed - paused
        speech.append((start, quiet_from))
    return speech


def _of_this_turn(turn: Events, audio: list[Stretch], origin: float) -> list[Stretch]:
    """Audio that began earlier is the last reply's, unless the agent cut in with this one."""
    if own := [stretch for stretch in audio if stretch[0] >= origin]:
        return own
    ready = [step.request.ready or inf for step in turn.steps] or [span.end for span in _work(turn)]
    cut_in = audio and audio[-1][1] > origin and audio[-1][1] > min(ready, default=inf)
    return [(origin, audio[-1][1])] if cut_in else []


def _until_answered(turn: Events, audio: list[Stretch]) -> list[Stretch]:
    """What the agent says by itself once it has answered, such as "Are you there?", ends no silence of this turn."""
    last = turn.steps[-1].request
    if last.chose_silence and not last.calls_tool:
        return []
    busy_until, ready, played = last.end, last.ready, 0.0
    if last.calls_tool:
        ends = [span.end for span in agents_tools(turn)]
        busy_until = max([last.end + HAND_OFF_WITHIN] if last.chose_silence else ends or [inf])
    for at, ((start, end), (resumed, _)) in enumerate(pairwise(audio), 1):
        if ready is None:
            is_said = True
        else:
            played += max(0, end - max(start, ready))
            has_begun = start >= ready or end > ready + _SYNTHESIS_WITHIN
            asked_again = any(end < request.start < resumed for request in turn.sides)
            is_said = has_begun and (asked_again or played >= (last.record.speech_ms or 0) / 2)
        if is_said and end >= busy_until:
            return audio[:at]
    return audio


def _answer_before_more(turn: Events, audio: list[Stretch]) -> list[Stretch]:
    """The same with no records, if the agent had spoken the model's reply, gone idle, and then begun something new."""
    work = _work(turn)
    begun = [span.start for window in turn.windows for span in window.stages if span.stage is not Stage.PLAYBACK]
    for at, ((_, end), (resumed, _)) in enumerate(pairwise([*audio, (inf, inf)]), 1):
        last = max((span for span in work if span.start <= end + AT_ONCE), key=lambda span: span.end, default=None)
        is_said = last is not None and last.stage is Stage.MODEL and last.end < end
        if is_said and any(end + AT_ONCE < start < resumed for start in begun):
            return audio[:at]
    return []


def _heard_later(turn: Events, audio: Sequence[Stretch]) -> list[Request]:
    """The replies that came too late for the timings to hold them."""
    window = turn.windows[-1]
    heard = [step.request for step in turn.steps if step.was_heard]
    if window.until is not None:
        return [request for request in heard if request.start > window.until + AT_ONCE]
    since = max(window.end - _SYNTHESIS_WITHIN, audio[-1][1] if audio else -inf)
    return [request for request in heard if (request.phrase or 0) > since]


def _owed(turn: Events, speech: Sequence[Stretch], records: Hearing) -> Owed:
    last = turn.steps[-1].request
    if records.owed in (Owed.TOOL, Owed.PERHAPS_TOOL):
        return _owed_after_tool(turn, speech)
    another_answered = last.ok and any(rival.ok and was_played(rival, speech) for rival in turn.rivals)
    if last.chose_silence or another_answered:
        return Owed.NOTHING
    if last.has_failed or not was_played(last, speech):
        return Owed.REPLY
    return Owed.NOTHING if last.ok else Owed.REST_OF_REPLY


def was_played(request: Request, speech: Sequence[Stretch]) -> bool:
    if not speech:
        return False
    if request.ready is not None:
        return speech[-1][1] >= request.ready
    text = request.record.first_content_ms  # some agents begin to speak before a sentence is whole
    return text is not None and speech[-1][0] >= request.start + text


def _owed_after_tool(turn: Events, speech: Sequence[Stretch]) -> Owed:
    last = turn.steps[-1]
    if not speech:
        return Owed.TOOL
    model_spoke_last = was_played(last.request, speech)
    if model_spoke_last and last.request.record.ends_in_question:
        return Owed.NOTHING
    if tools := agents_tools(turn):
        return Owed.TOOL if max(span.end for span in tools) > speech[-1][1] else Owed.NOTHING
    if last.result is None or last.result is not turn.next_words:
        return Owed.TOOL
    if turn.windows[-1].until is None:  # the agent took its turn to be over, and the tool did finish
        return Owed.NOTHING
    return Owed.PERHAPS_TOOL if model_spoke_last else Owed.TOOL


def _owed_by_stages(turn: Events, audio: Sequence[Stretch]) -> Owed:
    if not audio:
        return Owed.REPLY
    pending = {span.stage for span in _work(turn) if span.end > max(span.start, audio[-1][1]) + AT_ONCE}
    if Stage.MODEL in pending:
        return Owed.REPLY
    return Owed.TOOL if Stage.TOOL in pending else Owed.NOTHING
