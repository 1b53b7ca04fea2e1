"""What the caller went through in one turn, in sentences. It only reads the judged turn, and decides nothing again.

A story has the same order every time: what the caller heard, what was running during each silence that was too long,
and what became of the last request and of each tool.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from proxy.analysis.cells import number
from proxy.model.enums import Basis, Opener, Stage, Verdict, Why
from proxy.report.request_view import ms, what_it_did
from proxy.report.turn_tables import WHY_NOT_KNOWN, WOULD_SETTLE
from proxy.turns.turn import ANSWERED, Accuracy, Duration, EndedBy, Span, ToolRun, Turn

# Each follows "time spent".
STAGE_MEANINGS = {
    Stage.ENDPOINTING: "deciding that the caller had finished",
    Stage.TRANSCRIPTION: "turning the caller's speech into text",
    Stage.AGENT_CODE: "in the agent's own code",
    Stage.SIDE_REQUEST: "waiting for a router or guard",
    Stage.PROXY: "passing through firstword",
    Stage.CONNECTING: "connecting to the provider",
    Stage.RETRIES: "on tries that gave no answer",
    Stage.MODEL: "waiting for the model",
    Stage.REASONING: "on the model's reasoning",
    Stage.TOOL: "waiting for a tool",
    Stage.FIRST_SENTENCE: "waiting for the model to finish its first sentence",
    Stage.SYNTHESIS: "turning the reply into speech",
    Stage.PLAYBACK: "getting the audio to the caller",
    Stage.OTHER: "with no request or service seen running",
}
_NAMED_STAGES = (Stage.TOOL, Stage.AGENT_CODE, Stage.SIDE_REQUEST)
_SERVICES = {Stage.TRANSCRIPTION: "speech recognition", Stage.MODEL: "the model", Stage.SYNTHESIS: "speech synthesis"}
_HEDGES = {Accuracy.EXACT: "", Accuracy.ESTIMATED: "about ", Accuracy.AT_LEAST: "over "}
_ENDINGS = {
    EndedBy.AGENT: "",
    EndedBy.CALLER: ", until the caller spoke again",
    EndedBy.CLOSING: ", and no answer came",
    EndedBy.NOT_SEEN: ", and nothing more of this turn was seen",
}
_NOT_COUNTED = {
    Why.SPOKE_ON: "The caller spoke on, or left, before a reply was due. So this turn is not counted.",
    Why.CHOSE_SILENCE: "The model chose to say nothing, or ended the call. So this turn is not counted.",
    Why.NOBODY_WAITING: "The agent began this by itself. Nobody was waiting, so it is not counted.",
    Why.IN_PROGRESS: "This turn may still be going on, so it is not counted yet.",
}
_UNCLEAR = {
    Why.NOTHING_FOLLOWED: "Nothing was seen after a tool call, so whether the caller was kept waiting is not known.",
    Why.TWO_READINGS: "The caller was either waiting for a tool or answering, and the records do not show which.",
    Why.TWO_MODELS: "Two models answered, only one was on time, and the records do not show which was heard.",
}
_WORTH_NAMING = 0.2  # of a silence
NOTICEABLE, _QUICK_TOOL = 5, 100  # ms


class SilencePart(NamedTuple):
    """A piece of a silence. Its times are in ms from the turn's origin."""

    stage: Stage
    label: str  # such as "tool find_slots"
    meaning: str  # such as "waiting for the tool find_slots"
    start: float
    end: float
    is_idle: bool = False  # its request was over, and no other was made


class _ToldSilence(NamedTuple):
    start: float
    end: float
    length: Duration
    limit_ms: float
    ended_by: EndedBy

    @property
    def is_over_its_limit(self) -> bool:
        return self.end - self.start > self.limit_ms


def hedged(duration: Duration) -> str:
    """Such as "about 2,738 ms"."""
    return _HEDGES[duration.accuracy] + ms(duration.ms)


def story_of(turn: Turn) -> list[str]:
    if turn.not_known:
        return [f"This turn cannot be judged, because {WHY_NOT_KNOWN[turn.not_known]}."]
    story = [_NOT_COUNTED[turn.why]] if turn.why in _NOT_COUNTED else list(_what_the_caller_heard(turn))
    if turn.why in _UNCLEAR:
        story += [_UNCLEAR[turn.why], WOULD_SETTLE[turn.why]]
    if turn.is_slowest:
        story += _why_no_answer(turn)
    story += _reported_errors(turn)
    story += [_tool_sentence(run) for run in turn.tools if not _was_quick(run)]
    if turn.cut_offs:
        story.append("The agent mistook a pause for the end of the caller's words.")
    return story


def _what_the_caller_heard(turn: Turn) -> Iterator[str]:
    """Its first silence, and each later one that matters. A pause between two sentences does not."""
    first, *later = _silences(turn)
    longest = max([first, *later], key=lambda silence: silence.end - silence.start)
    for silence in (first, *later):
        is_lost = turn.is_slowest and silence.ended_by is not EndedBy.AGENT
        is_late = silence.is_over_its_limit and turn.verdict is not Verdict.UNKNOWN
        if silence is first:
            yield _first_silence(turn, first, is_the_answer=not later and turn.verdict in ANSWERED)
        elif silence is longest or silence.is_over_its_limit or is_lost:
            what = "it was silent" if turn.basis is Basis.VOICE else "nothing came from the model"
            yield f"Then {what} for {hedged(silence.length)}{_ENDINGS[silence.ended_by]}."
        if is_late and not is_lost:
            limit = "the budget" if silence is first else "the limit for a later silence"
            yield f"That is over {limit}, which is {ms(silence.limit_ms)}."
        if is_late or (is_lost and silence.ended_by is not EndedBy.NOT_SEEN):
            yield from _what_filled(turn, silence)


def _silences(turn: Turn) -> Iterator[_ToldSilence]:
    for place, (start, end) in enumerate(turn.silences):
        ended_by = turn.ended_by if place == len(turn.silences) - 1 else EndedBy.AGENT
        length = Duration(round(end - start, 3), _accuracy(turn, place, ended_by))
        yield _ToldSilence(start, end, length, turn.stall_after_ms if place else turn.budget_ms, ended_by)


def _accuracy(turn: Turn, place: int, ended_by: EndedBy) -> Accuracy:
    start, end = turn.silences[place]
    is_the_dead_air = round(end - start, 3) == turn.dead_air.ms
    if ended_by is not EndedBy.AGENT:
        return turn.dead_air.accuracy if is_the_dead_air or turn.is_slowest else Accuracy.ESTIMATED
    if place == 0:
        return turn.voice_to_voice.accuracy if turn.voice_to_voice else Accuracy.EXACT
    if turn.basis is Basis.MODEL or (is_the_dead_air and turn.dead_air.accuracy is Accuracy.ESTIMATED):
        return Accuracy.ESTIMATED
    return Accuracy.EXACT


def _first_silence(turn: Turn, silence: _ToldSilence, *, is_the_answer: bool) -> str:
    """Without timings it claims nothing of what was heard, since the agent may have spoken by itself."""
    length, is_timed = hedged(silence.length), turn.basis is Basis.VOICE
    if silence.ended_by is EndedBy.NOT_SEEN and not silence.is_over_its_limit:  # so short a time would only mislead
        return "No reply was seen, and the records do not show how long the caller waited."
    if silence.ended_by is not EndedBy.AGENT:
        what = "The agent said nothing for" if is_timed else "The wait for a reply lasted"
        return f"{what} {length}{_ENDINGS[silence.ended_by]}."
    if turn.opener is Opener.GREETING:
        return f"The greeting {'began' if is_timed else 'was ready'} after {length}."
    if not is_timed:
        return f"The agent had {'its reply' if is_the_answer else 'its first words'} ready after {length}."
    if is_the_answer:
        return f"The caller waited {length} to hear the agent."
    return f"The agent first spoke after {length}."


def _what_filled(turn: Turn, silence: _ToldSilence) -> Iterator[str]:
    totals: defaultdict[str, float] = defaultdict(float)
    for part in parts_of(turn):
        if silence.start <= part.start < silence.end:
            totals[part.meaning] += part.end - part.start
    ranked = sorted(totals.items(), key=lambda total: -total[1])
    whole = silence.end - silence.start
    if not ranked:
        return
    (meaning, largest), rest = ranked[0], ranked[1:3]
    if whole - largest < 1:
        yield f"All of it was spent {meaning}."
        return
    others = [f"{ms(took)} {words}" for words, took in rest if took >= _WORTH_NAMING * whole]
    yield f"Of that silence, {_and([f'{ms(largest)} were spent {meaning}', *others])}."


def _and(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])}, and {items[-1]}"


def parts_of(turn: Turn) -> list[SilencePart]:
    """Its spans, with words. They cover its silences."""
    return [part for span in turn.spans for part in _parts(span, turn)]


def _parts(span: Span, turn: Turn) -> list[SilencePart]:
    """A stage may run on until the turn ends, but once the last request is over, nothing is being waited for."""
    name = span.name if span.stage in _NAMED_STAGES else ""
    whole = SilencePart(span.stage, f"{span.stage.label} {name}".strip(), _meaning(span, turn), span.start, span.end)
    is_in_a_lost_silence = turn.is_slowest and turn.ended_by is not EndedBy.AGENT and span.start >= turn.silences[-1][0]
    if span.stage is Stage.MODEL and span.request:
        request = span.request
    elif span.stage is Stage.OTHER and is_in_a_lost_silence and turn.last:
        request = turn.last
    else:
        return [whole]
    over_at = max(span.start, request.end - turn.origin)
    if span.end - over_at < NOTICEABLE:
        return [whole]
    if request.has_failed:
        label, meaning = "after the failure", "after the request had failed"
    elif request.ok:
        label, meaning = "after the reply", "after the model had finished its reply"
    else:
        label, meaning = "after giving up", "after the request was given up"
    idle = SilencePart(span.stage, label, meaning, over_at, span.end, is_idle=True)
    return [whole._replace(end=over_at), idle] if over_at > span.start else [idle]


def _meaning(span: Span, turn: Turn) -> str:
    if span.stage is Stage.TOOL and span.name:
        return f"waiting for the {'tools' if ', ' in span.name else 'tool'} {span.name}"
    if span.stage is Stage.OTHER and span.request in (*turn.unheard, *turn.side_requests):
        return "on a reply that was not used"
    meaning = STAGE_MEANINGS[span.stage]
    return f"{meaning} ({span.name})" if span.name and span.stage in _NAMED_STAGES else meaning


def _why_no_answer(turn: Turn) -> list[str]:
    last = turn.last
    if turn.speech_was_lost:
        return ["The model was never asked."]
    if last is None or last.awaits_tool:
        return []
    story = what_it_did(last.record)
    if last.phrase is not None and (last in turn.unheard or len(turn.silences) == 1):
        story.append("Its words were never played.")
    if (tries := sum(not request.ok for request in turn.requests)) > 1:
        story.append(f"That was the last of {tries} tries.")
    return story


def _reported_errors(turn: Turn) -> list[str]:
    """A request of which there is a record tells its own story."""
    errors = [error for error in turn.errors if not (error.stage is Stage.MODEL and turn.requests)]
    services = (
        _SERVICES.get(each.stage, each.stage.label) + (f" ({each.service})" if each.service else "") for each in errors
    )
    return [f"The agent reported that {service} failed." for service in dict.fromkeys(services)]


def _was_quick(run: ToolRun) -> bool:
    return run.returned and run.took is not None and run.took.ms < _QUICK_TOOL


def _tool_sentence(run: ToolRun) -> str:
    if run.took is None:
        return f"The tool {run.name} was called, and its end was not seen."
    ran = "ran" if run.returned else "was still running after"
    if run.took.ms - run.silent_ms < NOTICEABLE:
        silent = ", all of it in silence"
    elif run.silent_ms < NOTICEABLE:
        silent = ""
    else:
        silent = f", of which {number(run.silent_ms)} were silent"
    return f"The tool {run.name} {ran} {ms(run.took.ms)}{silent}."
