"""Stages that are over their allowance: the agent's services, its own code, its tools and the first sentence."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from proxy.analysis import stats
from proxy.analysis.cells import duration, listed
from proxy.analysis.diagnosis.cause import Case, Cause, Claim, Evidence, Round
from proxy.analysis.diagnosis.parts import Silence, SilencePart
from proxy.analysis.diagnosis.traffic import Traffic
from proxy.model.enums import FindingCode, Stage
from proxy.turns.turn import Stretch, Turn

# By how much a stage must be over its allowance, even in turns that are on time: as a rule, or else on one occasion.
_USUALLY_OVER = {Stage.TOOL: 300, Stage.FIRST_SENTENCE: 200}
_USUALLY_OVER_OTHERWISE, _ONCE_OVER = 50, 4
_COVERED_BY_A_FILLER = (Stage.PROXY, Stage.CONNECTING, Stage.MODEL, Stage.REASONING, Stage.FIRST_SENTENCE, Stage.TOOL)
_A_FILLER = 500  # ms. Few take less time to say, so the forecast errs low
_OF_SPEAKING = (Stage.SYNTHESIS, Stage.PLAYBACK)  # a filler waits for these too


def _times(traffic: Traffic, stage: Stage) -> dict[str, list[float]]:
    """By subject."""
    times = defaultdict(list)
    if stage is Stage.TOOL:  # all of each run, whether or not it was heard as silence
        for name, _, ms in (run for turn in traffic.turns for run in _tool_runs(turn)):
            times[name].append(ms)
    else:
        for part in traffic.parts[stage]:
            times[part.subject].append(part.ms)
    return times


def _limits(traffic: Traffic, stage: Stage) -> dict[str, float]:
    """For each subject, the time past which it is charged."""
    allowance, margin = traffic.allowances[stage], _USUALLY_OVER.get(stage, _USUALLY_OVER_OTHERWISE)
    usual = {subject: sorted(times)[len(times) * 7 // 10] for subject, times in _times(traffic, stage).items()}
    return {
        subject: allowance + (0 if ms > allowance + margin else _ONCE_OVER * margin) for subject, ms in usual.items()
    }


def _well_over(stage: Stage, traffic: Traffic) -> Iterator[Claim]:
    limits = _limits(traffic, stage)
    for part in traffic.parts[stage]:
        if part.ms > limits[part.subject]:
            yield Claim((part,), _worth_cutting(part, traffic.allowances[stage]), part.subject)


def _over(
    stage: Stage, parts_of: Callable[[Traffic, Stage], Iterable[SilencePart]], traffic: Traffic
) -> Iterator[Claim]:
    for part in parts_of(traffic, stage):
        subject = part.name or part.subject if stage is Stage.TOOL else part.subject
        yield Claim((part,), _worth_cutting(part, traffic.allowance_of(part)) - (part.ms - part.left), subject)


def _worth_cutting(part: SilencePart, allowance: float) -> float:
    """Work on the reply that ran during this stage would have to be waited for, if the stage were shorter."""
    if part.stage not in (Stage.ENDPOINTING, Stage.TRANSCRIPTION):
        return part.ms - allowance
    spans = [span for span in part.turn.spans if span.stage is part.stage and span.start < part.silence.end]
    end = spans[-1].end
    at, idle = end - part.ms + allowance, 0.0
    for began, ended in sorted(_work_on_the_reply(part.turn, part.stage)):
        idle += max(0, min(began, end) - at)
        at = max(at, ended)
    return idle + max(0, end - at)


def _work_on_the_reply(turn: Turn, apart_from: Stage) -> Iterator[Stretch]:
    for request in turn.requests:
        if request not in turn.unheard:
            yield request.start - turn.origin, (request.phrase or request.end) - turn.origin
    for timing in turn.timings:
        offset = timing.origin - turn.origin
        for each in timing.stages:
            if each.stage in (Stage.TRANSCRIPTION, Stage.MODEL, Stage.SYNTHESIS) and each.stage is not apart_from:
                yield offset + each.start_ms, offset + each.end_ms


def _spreads(stage: Stage, case: Case) -> Evidence:
    costs, times = Counter[str](), _times(case.traffic, stage)
    for charge in case.charges:
        costs[charge.subject] += round(charge.ms)
    names = [name for name, _ in costs.most_common(3)]
    took = " ".join(_took(name, times.get(name) or _charged_parts(case, name)) for name in names)
    words = f"{took} The gain assumes that it comes down to {duration(case.traffic.allowances[stage])}."
    if stage is Stage.ENDPOINTING:
        spoken = [turn for turn in case.traffic.turns if turn.voice_to_voice]
        cut_off = sum(turn.cut_offs > 0 for turn in spoken) / (len(spoken) or 1)
        words += f" Callers are cut off in {cut_off:.1%} of turns now, and a shorter wait may raise that."
    name = next(charge.part.name for charge in case.charges if charge.subject == names[0])
    return Evidence(words, {"subject": names[0] if stage is Stage.TOOL else name or names[0]})


def _took(subject: str, times: list[float]) -> str:
    usual, slow = (duration(stats.quantile(sorted(times), share).value) for share in (0.5, 0.95))
    if usual == slow:
        return f"For {subject}, it took {usual}."
    return f"For {subject}, it usually took {usual}, and {slow} when slow (p95)."


def _charged_parts(case: Case, subject: str) -> list[float]:
    return [charge.part.ms for charge in case.charges if charge.subject == subject]


def _tool_runs(turn: Turn) -> Iterator[tuple[str, float, float]]:
    """For tools that were called together: their names, when they began, and their time."""
    together: defaultdict[object, dict[str, tuple[float, float]]] = defaultdict(dict)
    for run in turn.tools:
        if run.took:
            together[run.request or round(run.start, -2)][run.name] = run.took.ms, run.start
    for runs in together.values():
        ms, start = max(runs.values())
        yield ", ".join(runs), start, ms


def _slow_tools(traffic: Traffic) -> Iterator[Claim]:
    """A quicker tool would also move the next request back under the words that were being spoken."""
    limits = _limits(traffic, Stage.TOOL)
    waiting = {turn: list(_tool_runs(turn)) for turn in traffic.turns if turn.tools}
    for silence, parts in traffic.silences.items():
        if not (silence.turn.tools and parts):
            continue
        runs = waiting[silence.turn]
        for name, start, ms in [run for run in runs if run[1] + run[2] <= silence.end + 1 or silence.never_ended]:
            runs.remove((name, start, ms))
            if ms > limits[name]:
                yield Claim(_from_the_tool(parts, name), ms - traffic.allowances[Stage.TOOL], name)


def _from_the_tool(parts: list[SilencePart], names: str) -> tuple[SilencePart, ...]:
    own = (at for at, part in enumerate(parts) if part.stage is Stage.TOOL and part.name.split(", ")[0] in names)
    return tuple(parts[next(own, 0) :])


def _silent_tool_calls(traffic: Traffic) -> Iterator[Claim]:
    """A line spoken at the tool call would cover whatever is left from then on."""
    for silence in dict.fromkeys(part.silence for part in traffic.parts[Stage.TOOL] if not part.silence.start):
        parts = traffic.silences[silence]
        called = next(at for at, part in enumerate(parts) if part.stage is Stage.TOOL)
        after = tuple(part for part in parts[called:] if part.stage in _COVERED_BY_A_FILLER)
        if silence.turn.is_slowest or any(part.stage is Stage.MODEL for part in after):
            yield Claim(after, sum(part.left for part in after), after[0].name, _covered(silence, parts[called:]))


def _covered(silence: Silence, parts: list[SilencePart]) -> float:
    """Nothing, if the pause after the line would still be too long."""
    pause = sum(part.ms for part in parts if part.stage not in _OF_SPEAKING) - _A_FILLER
    if pause > silence.turn.stall_after_ms or silence.never_ended:
        return 0
    return sum(part.ms for part in parts if part.stage in _COVERED_BY_A_FILLER)


def _silent_tools(case: Case) -> Evidence:
    tools = Counter(charge.subject for charge in case.charges)
    words = f"The agent said nothing while it waited for a tool, and then for the model: {listed(tools, 'time')}."
    if too_long := sum(not charge.alone_ms for charge in case.charges):
        words += f" In {too_long:,} of these, one short line would still leave too long a silence."
    return Evidence(words)


def _always(stage: Stage, code: str, title: str, cure: str) -> Cause:
    """It is charged in turns that are on time too, if it is well over its allowance."""
    claims = {Round.INFERRED: partial(_well_over, stage), Round.REST: partial(_over, stage, Traffic.still_late)}
    return Cause(code, title, cure, claims=claims, evidence=partial(_spreads, stage), is_a_choice=True)


def _where_late(stage: Stage, code: str, title: str, cure: str) -> Cause:
    claims = {Round.USUAL: partial(_over, stage, Traffic.late)}
    return Cause(code, title, cure, claims=claims, evidence=partial(_spreads, stage))


CAUSES = [
    _always(
        Stage.ENDPOINTING,
        "slow_endpointing",
        "The agent is slow to decide that the caller has finished",
        "Lower VADParams(stop_secs=…) or user_speech_timeout in Pipecat, or "
        'turn_handling={{"endpointing": {{"min_delay": …}}}} in LiveKit. Too low a value cuts callers off.',
    ),
    _always(
        Stage.TRANSCRIPTION,
        "slow_transcription",
        "Slow transcription",
        "Use a speech-to-text service that streams, in the agent's region. Lower its own wait for the end of speech, "
        "such as Deepgram's endpointing. In LiveKit, preemptive_generation hides a part of it.",
    ),
    _always(
        Stage.SYNTHESIS,
        "slow_synthesis",
        "Slow speech synthesis",
        "Use a text-to-speech service that streams over a WebSocket, in the agent's region, and its fastest model.",
    ),
    _always(
        Stage.FIRST_SENTENCE,
        "long_first_sentence",
        "A long first sentence",
        'Add to the system prompt: "Begin each reply with a sentence of at most five words."',
    ),
    _where_late(
        Stage.PLAYBACK,
        "slow_playback",
        "Speech is ready, and is slow to be played",
        "Look for what holds audio between the voice and the caller: an avatar, a filter, or a busy event loop.",
    ),
    _where_late(
        Stage.AGENT_CODE,
        "slow_agent_code",
        "The agent's own code is slow",
        "Speed up {subject}, start it while the caller is still speaking, or run it at the same time as the model.",
    ),
    _where_late(
        Stage.SIDE_REQUEST,
        "slow_side_request",
        "The reply waits for another model, such as a router or a safety check",
        "Ask {subject} at the same time as the main model, and not before it, or give that job to a faster model.",
    ),
    Cause(
        "slow_tool",
        "A slow tool",
        "Speed up {subject}, or have the agent keep talking while it runs.",
        claims={Round.SEEN: _slow_tools, Round.REST: partial(_over, Stage.TOOL, Traffic.still_late)},
        evidence=partial(_spreads, Stage.TOOL),
        is_seen=True,
    ),
    Cause(
        FindingCode.SILENT_TOOL_CALL,
        "Silence while a tool runs",
        'Say a line as the tool begins: session.say("One moment.") in LiveKit, or a TTSSpeakFrame from '
        "on_function_calls_started in Pipecat.",
        claims={Round.COVERED: _silent_tool_calls},
        evidence=_silent_tools,
        is_seen=True,
    ),
]
