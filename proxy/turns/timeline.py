"""Lays a conversation's steps and the agent's timings on one line of time, and cuts it where the caller spoke.

Each body of timings covers a window, from the caller's last word to its `until`, or else to when it was sent. What
begins in a window is of that turn, whatever its prompt looks like. Outside the windows, `steps.cue_of` decides.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf

from proxy.model.dialogue import BY_THE_MODEL
from proxy.model.enums import Opener, Stage
from proxy.model.timing import TurnTiming
from proxy.turns.request import AT_ONCE, Request
from proxy.turns.sides import Roles
from proxy.turns.steps import Cue, Step, cue_of
from proxy.turns.turn import Span, Stretch

HEARD_WITHIN = 30_000  # ms from a caller's last word to its request
_SPECULATES_WITHIN = 3000  # before the caller's speech ends, where its start is not known
_PLAYED_WITHIN = 10_000  # after a reply's end
_SHORTEST_SPEECH = 700  # a shorter sound that gave no words may be a cough
_MAX_WINDOWS = 20  # of one turn. Of any more, only the end counts


class Window:
    """One body of timings, in ms since 1970."""

    __slots__ = ("audio", "end", "origin", "speech_start", "timing", "until")

    def __init__(self, timing: TurnTiming) -> None:
        self.timing = timing
        self.origin = origin = timing.origin
        self.speech_start = None if timing.speech_start_ms is None else origin + timing.speech_start_ms
        self.audio: list[Stretch] = [(origin + start, origin + end) for start, end in timing.audio_ms]
        self.until = None if timing.until_ms is None else origin + timing.until_ms
        self.end = origin + timing.sent_ms if self.until is None else self.until

    @property
    def stages(self) -> list[Span]:
        at = self.origin
        return [Span(each.stage, at + each.start_ms, at + each.end_ms, each.service) for each in self.timing.stages]

    @property
    def surely_lasts_until(self) -> float:
        """One that was sent some time after its turn may also cover the start of the caller's next words."""
        return self.audio[-1][1] if self.audio and self.until is None else self.end

    @property
    def is_speech(self) -> bool | None:
        return None if self.speech_start is None else self.origin - self.speech_start >= _SHORTEST_SPEECH

    @property
    def recogniser_failed(self) -> bool:
        return any(error.stage is Stage.TRANSCRIPTION for error in self.timing.errors)

    @property
    def tried_to_answer(self) -> bool:
        """By its own account, the agent asked a model, or was still at work when the caller gave up."""
        timing = self.timing
        if any(each.stage is Stage.MODEL for parts in (timing.stages, timing.errors) for each in parts):
            return True
        until = timing.until_ms
        return until is not None and any(
            each.stage is Stage.AGENT_CODE and each.end_ms >= until for each in timing.stages
        )


@dataclass(slots=True, eq=False)
class Events:
    """All that is known of one turn, before it is judged."""

    opener: Opener
    steps: list[Step] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list)
    fillers: list[Request] = field(default_factory=list)
    sides: list[Request] = field(default_factory=list)
    rivals: list[Request] = field(default_factory=list)  # those of its sides that may have been heard instead
    next_words: Step | None = None  # the step after its last, if that opened a turn of the caller's
    cut_offs: int = 0  # in the false starts that led up to it
    next_speech: float = inf  # when the caller began that turn, by the agent's timings

    @property
    def start(self) -> float:
        times = [each.start for each in self.steps[:1]] + [each.origin for each in self.windows[:1]]
        return min(times)

    @property
    def audio(self) -> list[Stretch]:
        return sorted(stretch for window in self.windows for stretch in window.audio if stretch[0] < self.next_speech)

    @property
    def is_waiting(self) -> bool:
        """Whether its timings end with the caller still owed an answer."""
        if not self.steps:
            return self.windows[-1].tried_to_answer and not self.audio
        last, audio = self.steps[-1].request, self.audio
        is_answered = last.ready is not None and bool(audio) and audio[-1][1] > last.ready
        return last.awaits_tool or not (is_answered or last.chose_silence)


def windows_of(timings: Iterable[TurnTiming]) -> list[Window]:
    """One that was posted again came later, which moved its times, so the earliest stands."""
    once = {timing.id: timing for timing in sorted(timings, key=lambda timing: timing.time, reverse=True)}
    return sorted(map(Window, once.values()), key=lambda window: (window.origin, window.timing.id))


def cut(steps: Sequence[Step], windows: Sequence[Window]) -> list[Events]:
    timeline = _Timeline(windows)
    if not windows:
        for step in steps:
            timeline.add_step(step)
        return timeline.turns
    within = timeline.share_out(steps)
    taken = {step for own in within.values() for step in own}
    moments: list[tuple[float, Step | Window]] = [(step.start, step) for step in steps if step not in taken]
    moments += [(min([window.origin, *(step.start for step in own)]), window) for window, own in within.items()]
    for _, moment in sorted(moments, key=lambda each: each[0]):
        if isinstance(moment, Step):
            timeline.add_step(moment)
        else:
            timeline.add_window(moment, within[moment])
    return _with_a_turn_in_them(timeline.turns)


def place_beside(turns: Sequence[Events], roles: Roles) -> None:
    """Each goes with the turn that it ran in, or else with the nearer one."""
    starts = [turn.start for turn in turns]

    def turn_of(request: Request) -> Events:
        at = max(0, bisect_right(starts, request.start) - 1)
        if at + 1 == len(turns):
            return turns[at]
        since = request.start - (turns[at].steps[-1].request.end if turns[at].steps else starts[at])
        return turns[at + 1] if since > 0 and (request.was_left or starts[at + 1] - request.end < since) else turns[at]

    for request in roles.fillers:
        turn_of(request).fillers.append(request)
    for request in roles.sides:
        turn_of(request).sides.append(request)
        if request in roles.rivals:
            turn_of(request).rivals.append(request)


class _Timeline:
    def __init__(self, windows: Sequence[Window]) -> None:
        self.turns: list[Events] = []
        self._windows = windows
        # An agent that cannot tell when speech ends posts every turn as its own, and that proves nothing.
        self._hears_caller = any(not window.timing.by_agent for window in windows)

    def share_out(self, steps: Sequence[Step]) -> dict[Window, list[Step]]:
        """The steps that each window covers."""
        windows, origins = self._windows, [window.origin for window in self._windows]
        within: dict[Window, list[Step]] = {window: [] for window in windows}
        for at, step in enumerate(steps):
            begun = bisect_right(origins, step.start + AT_ONCE)
            current = windows[begun - 1] if begun else None
            coming = windows[begun] if begun < len(windows) else None
            before = None
            if current and step.start >= current.end:
                before, current = current, None
            is_free = current is None or step.start >= current.surely_lasts_until
            if coming and (within[coming] or (is_free and _speculates(steps[at : at + 8], coming, before))):
                within[coming].append(step)
            elif current and (self._hears_caller or not step.has_words):
                within[current].append(step)
        return within

    def add_step(self, step: Step) -> None:
        """One that no window covers."""
        turn = self.turns[-1] if self.turns else None
        if turn and turn.steps:
            cue = cue_of(turn.steps, step)
        elif turn and _awaits_its_request(turn, step):
            cue = Cue.CARRIES_ON
        else:
            cue = Cue.CALLER if step.has_words else Cue.AGENT
        if cue is not Cue.CARRIES_ON:
            self._open(Opener.CALLER if cue is Cue.CALLER else self._own_opener([step]), [step])
        self.turns[-1].steps.append(step)

    def add_window(self, window: Window, steps: Sequence[Step]) -> None:
        turn = self.turns[-1] if self.turns else None
        if not window.timing.by_agent:
            if not (turn and _is_only_a_cough(window, steps, turn)):
                if turn and window.speech_start and _gave_words(window, steps):
                    turn.next_speech = window.speech_start
                turn = self._open(Opener.CALLER, steps)
        elif not (turn and _is_about(window, turn)):
            turn = self._open(self._own_opener(steps), steps)
        elif turn.opener is Opener.CALLER and not turn.windows:
            if not self._hears_caller and len(self.turns) > 1:
                turn.steps += steps
                return
            self.turns.pop()
            turn.opener = self._own_opener(turn.steps)  # what looked like the caller's words was an instruction
            if self.turns:
                self.turns[-1].next_words = None
            self.turns.append(turn)
        del turn.windows[_MAX_WINDOWS - 1 :]
        turn.windows.append(window)
        for step in steps:
            _take(turn, step)

    def _open(self, opener: Opener, steps: Sequence[Step]) -> Events:
        if self.turns and opener is Opener.CALLER and steps:
            self.turns[-1].next_words = steps[0]
        self.turns.append(Events(opener))
        return self.turns[-1]

    def _own_opener(self, steps: Sequence[Step]) -> Opener:
        dialogue = steps[0].request.record.dialogue if steps else None
        if dialogue is None or dialogue.continues:
            return Opener.AGENT if self.turns else Opener.GREETING
        has_spoken = any(map(dialogue.parts.count, BY_THE_MODEL)) or (self.turns and dialogue.length)
        return Opener.AGENT if has_spoken else Opener.GREETING


def _speculates(steps: Sequence[Step], window: Window, before: Window | None) -> bool:
    """Whether the first of these was asked while the caller was still saying that window's words."""
    step = steps[0]
    if window.timing.by_agent or not step.has_words:
        return False
    began = window.speech_start or (before and before.until) or window.origin - _SPECULATES_WITHIN
    if step.start < max(began, window.origin - HEARD_WITHIN):
        return False
    if not step.was_heard:
        return True
    # A reply that was heard is another turn's, if these words have a request of their own or came much later.
    has_its_own = any(each.has_words and each.start < window.surely_lasts_until for each in steps[1:])
    return not has_its_own and window.origin - step.start < _SPECULATES_WITHIN


def _awaits_its_request(turn: Events, step: Step) -> bool:
    """The agent said a filler, posted its timings, and only then asked the model."""
    window = turn.windows[-1]
    was_posted_early = turn.opener is Opener.CALLER and window.until is None and bool(window.audio)
    return was_posted_early and step.has_words and step.start - window.origin < HEARD_WITHIN


def _gave_words(window: Window, steps: Sequence[Step]) -> bool:
    return window.tried_to_answer or any(step.has_words for step in steps)


def _is_only_a_cough(window: Window, steps: Sequence[Step], turn: Events) -> bool:
    return bool(turn.windows) and turn.is_waiting and not (window.is_speech or _gave_words(window, steps))


def _is_about(window: Window, turn: Events) -> bool:
    """For a window in which the agent spoke with no speech before it."""
    if turn.windows:
        return turn.is_waiting
    last = turn.steps[-1].request
    return last.awaits_tool or not window.audio or window.origin - last.end < _PLAYED_WITHIN


def _take(turn: Events, step: Step) -> None:
    """A step that the turn's timings cover. It cannot begin another turn, but it may be no part of this one."""
    if turn.steps and _comes_after_the_answer(turn, step):
        turn.sides += [step.request, *step.copies]
        return
    if turn.steps and step.has_words and _was_a_false_start(turn, step):
        turn.sides += [request for each in turn.steps for request in (each.request, *each.copies)]
        turn.steps.clear()
    turn.steps.append(step)


def _comes_after_the_answer(turn: Events, step: Step) -> bool:
    last = turn.steps[-1]
    ready = last.request.ready
    if last.calls_tool or cue_of(turn.steps, step) is Cue.CARRIES_ON:
        return False
    if ready is None:
        return last.request.chose_silence and last.start >= turn.windows[0].origin - AT_ONCE
    return any(ready < end and start < step.start for start, end in turn.audio)


def _was_a_false_start(turn: Events, step: Step) -> bool:
    first = turn.steps[0]
    if any(each.was_heard or each.calls_tool or each.request.has_failed for each in turn.steps):
        return False
    return first.start < turn.windows[0].origin or step.start - first.start <= first.request.budget_ms


def _with_a_turn_in_them(turns: list[Events]) -> list[Events]:
    """Timings with no request are a turn if the agent answered, or tried to, or was deaf to real speech."""
    sounds = [stretch for turn in turns for stretch in turn.audio]
    starts = sorted(start for start, _ in sounds)
    ends = sorted(end for _, end in sounds)

    def is_ignored_speech(turn: Events) -> bool:
        if turn.steps or not (window := turn.windows[0]).is_speech:
            return False
        assert window.speech_start is not None
        agent_was_speaking = bisect_right(starts, window.origin) > bisect_right(ends, window.speech_start)
        waited = (window.audio[0][0] if window.audio else window.end) - window.origin
        return not agent_was_speaking and waited > window.timing.voice_budget_ms

    callers = [turn for turn in turns if turn.opener is Opener.CALLER]
    ignored = [False, *map(is_ignored_speech, callers), False]
    lost = {
        turn
        for at, turn in enumerate(callers, 1)
        if ignored[at] and (ignored[at - 1] or ignored[at + 1] or turn.windows[0].recogniser_failed)
    }
    return [turn for turn in turns if turn.steps or turn in lost or _was_taken_up(turn)]


def _was_taken_up(turn: Events) -> bool:
    window = turn.windows[0]
    if any(each.tried_to_answer for each in turn.windows):
        return True
    may_be_speech = turn.opener is Opener.CALLER and window.is_speech is not False
    return may_be_speech and any(start >= window.origin for start, _ in turn.audio)
