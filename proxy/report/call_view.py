"""One call as people read it, and as data. The terminal and the page both draw this, so they cannot disagree."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from proxy.analysis import zone
from proxy.analysis.cells import plural
from proxy.analysis.summary import summarise
from proxy.analysis.tally import Tally
from proxy.analysis.turn_figures import severity, time_of, verdicts_of
from proxy.model.enums import Basis, Opener, Stage, Verdict, Why
from proxy.model.record import Record
from proxy.model.shadow import ShadowRecord
from proxy.model.spend import Spend, cost_sentence, price_lists_text
from proxy.model.stages import STAGES
from proxy.report.request_view import AttemptView, Suggestion, attempts_of, what_it_did
from proxy.report.turn_story import NOTICEABLE, STAGE_MEANINGS, SilencePart, hedged, parts_of, story_of
from proxy.turns.grouping import Call
from proxy.turns.request import Request
from proxy.turns.turn import Accuracy, Duration, EndedBy, ToolRun, Turn

Shadows = Mapping[str, ShadowRecord]  # by the id of the real request

_VERDICTS = {  # each with its tone
    Verdict.MET: ("on time", "good"),
    Verdict.LATE: ("late", "fair"),
    Verdict.UNANSWERED: ("unanswered", "bad"),
    Verdict.FAILED: ("failed", "bad"),
    Verdict.UNKNOWN: ("unknown", "quiet"),
}
_FARED = {
    Verdict.MET: "{was} on time",
    Verdict.LATE: "{was} late",
    Verdict.UNANSWERED: "went unanswered",
    Verdict.FAILED: "failed",
}
_WITHOUT_TIMINGS = (
    "Without them, the figures leave out hearing the caller, making speech, and whatever the agent said by itself."
)
_MAX_DIAGNOSED = 500  # requests
_NEED_MANY_CALLS = ("slow_model", "slow_tail")  # each is what is left once many requests have ruled out the others
_SLOW_MODEL = Suggestion(
    "slow_model",
    "The model was slow in this call",
    "One call cannot show whether the prompt, the load or the model itself is to blame.",
    "For the cause and its cure, run firstword report on all your calls, or open Causes on the page.",
)


class RequestLine(NamedTuple):
    request: Request
    is_side: bool
    words: str
    attempts: list[AttemptView]
    shadow: str  # what another model made of it, if one was asked

    @property
    def kind(self) -> str:
        return "Background request" if self.is_side else "Request"


class TurnView(NamedTuple):
    turn: Turn
    title: str
    verdict: str
    tone: str
    dead_air: str  # empty where there is none to give
    figures: dict[str, str]  # dead air, and then those that differ from it
    story: list[str]  # sentences
    parts: list[SilencePart]
    requests: list[RequestLine]

    @property
    def anchor(self) -> str:
        return f"turn-{int(self.turn.start)}"

    @property
    def time(self) -> str:
        return zone.shown(self.turn.start)[11:]

    @property
    def totals(self) -> list[tuple[SilencePart, int]]:
        """The first part with each label, and the ms of them all."""
        first: dict[str, SilencePart] = {}
        took: dict[str, float] = {}
        for part in self.parts:
            first.setdefault(part.label, part)
            took[part.label] = took.get(part.label, 0) + part.end - part.start
        return [(part, round(took[label])) for label, part in first.items() if took[label] >= NOTICEABLE]


class ConversationView(NamedTuple):
    call: Call
    labels: dict[str, str]  # by the names that filters have
    is_simulated: bool
    began: str  # with the zone
    answer: str
    worst: TurnView | None  # of those that were not on time
    cost: str
    turns: list[TurnView]
    loose: list[RequestLine]  # in no turn

    @property
    def anchor(self) -> str:
        return f"conversation-{self.call.conversation}"

    @property
    def worst_title(self) -> str:
        if self.worst and self.worst.turn.opener is Opener.CALLER:
            return f"The worst was turn {self.worst.turn.number}"
        return "The worst was the greeting"

    @property
    def times_from(self) -> str:
        if not any(turn.timings for turn in self.call.turns):
            return "In ms from each turn's first request"
        if all(turn.timings for turn in self.call.turns):
            return "In ms from the caller's last word"
        return "In ms from the caller's last word, or without timings from the first request"

    @property
    def tone(self) -> str:
        if self.worst:
            return self.worst.tone
        return "good" if any(turn.is_timed for turn in self.call.turns) else "quiet"


class CallView(NamedTuple):
    """All that is under one id."""

    id: str
    conversations: list[ConversationView]  # the earliest first
    remarks: list[str]
    advice: list[Suggestion]
    terms: dict[str, str]  # the words that it uses, with their meanings
    stages: dict[Stage, str]  # likewise


class RequestPlace(NamedTuple):
    """Of a request in its call."""

    call_id: str
    turn: TurnView | None
    line: RequestLine


def place_of(record: Record, call: Call, shadows: Iterable[ShadowRecord] = ()) -> RequestPlace:
    by_request = {shadow.shadow_of: shadow for shadow in shadows}
    for turn in call.turns:
        for request in turn.all_requests:
            if request.record.id == record.id:
                return RequestPlace(call.id, turn_view(turn, by_request), _line(request, turn, by_request))
    return RequestPlace(call.id, None, _line(Request(record), None, by_request))


def call_view(calls: Sequence[Call], shadows: Iterable[ShadowRecord] = ()) -> CallView:
    """`calls` are the conversations of one id, the earliest first."""
    by_request = {shadow.shadow_of: shadow for shadow in shadows}
    conversations = [conversation_of(call, by_request) for call in calls]
    turns = [view for conversation in conversations for view in conversation.turns]
    seen = {part.stage for view in turns for part, _ in view.totals if not part.is_idle}
    return CallView(
        id=calls[0].id,
        conversations=conversations,
        remarks=_remarks(calls),
        advice=_advice(calls),
        terms=_terms(turns),
        stages={stage: f"time spent {STAGE_MEANINGS[stage]}" for stage in STAGES if stage in seen},
    )


def conversation_of(call: Call, shadows: Shadows) -> ConversationView:
    turns = [turn_view(turn, shadows) for turn in call.turns]
    bad = [view for view in turns if view.turn.verdict is Verdict.LATE or view.turn.is_slowest]
    in_turns = {line.request.record.id for view in turns for line in view.requests}
    began = call.turns[0].start if call.turns else call.records[0].time
    first = call.turns[0].labels if call.turns else call.records[0]
    labels = {"agent": first.agent, "model": first.target, "language": first.language, "release": first.release}
    return ConversationView(
        call=call,
        labels={name: value for name, value in labels.items() if value},
        is_simulated=first.simulated,
        began=f"{zone.shown(began)} {zone.name()}",
        answer=_answer(call, turns),
        worst=max(bad, key=lambda view: severity(view.turn), default=None),
        cost=_cost(call, shadows),
        turns=turns,
        loose=[_line(Request(record), None, shadows) for record in call.records if record.id not in in_turns],
    )


def _answer(call: Call, turns: Sequence[TurnView]) -> str:
    counts = Counter(verdicts_of(call))
    timed = [view for view in turns if view.turn.is_timed]
    unjudged = counts[Verdict.UNKNOWN] + sum(turn.not_known is not None for turn in call.turns)
    if not timed:
        is_going_on = any(turn.why is Why.IN_PROGRESS for turn in call.turns)
        return "No turn has been judged yet." if is_going_on else "No turn of this call could be judged."
    on_time = counts[Verdict.MET]
    others = [verdict for verdict in _FARED if counts[verdict] and verdict is not Verdict.MET]
    if len(timed) == 1:
        answer = f"The one turn {_fared(others[0] if others else Verdict.MET, 1)}."
    elif not others:
        longest = max(timed, key=lambda view: view.turn.dead_air_ms)
        answer = f"All {on_time:,} turns were on time. The longest silence was {longest.dead_air}."
    else:
        rest = ", ".join(f"{counts[verdict]:,} {_fared(verdict, counts[verdict])}" for verdict in others)
        answer = f"{on_time:,} of {len(timed):,} turns {_fared(Verdict.MET, on_time)}; {rest}."
    return f"{answer} {unjudged:,} more could not be judged." if unjudged else answer


def _fared(verdict: Verdict, turns: int) -> str:
    return _FARED[verdict].format(was="was" if turns == 1 else "were")


def _cost(call: Call, shadows: Shadows) -> str:
    if not call.records:
        return "Tokens and cost are not known, because the model's requests did not pass through firstword."
    spend = Spend.of(call.records)
    sentences = [f"Cost of {plural(len(call.records), 'request')}: {cost_sentence(spend)}."]
    if spend.input_tokens:
        at_least = "at least " if spend.no_usage else ""
        cached = f" ({spend.cached_tokens:,} cached)" if spend.cached_tokens else ""
        out = f" and {spend.output_tokens:,} out" if spend.output_tokens else ""
        sentences.append(f"Tokens: {at_least}{spend.input_tokens:,} in{cached}{out}.")
    if own := [shadows[record.id] for record in call.records if record.id in shadows]:
        sentences.append(f"Cost of {plural(len(own), 'shadow')}, on top of that: {cost_sentence(Spend.of(own))}.")
    sentences.append(price_lists_text(record.price_source for record in call.records))
    return " ".join(filter(None, sentences))


def _remarks(calls: Sequence[Call]) -> list[str]:
    remarks = []
    if len(calls) > 1:
        remarks.append(f"This id was used for {len(calls):,} conversations, as when one number rings again.")
    if any(record.call_inferred for record in calls[0].records[:1]):
        remarks.append("The agent sent no call id, so this call was inferred from its requests' histories.")
    if any(turn.basis is Basis.MODEL for call in calls for turn in call.turns):
        has_some = any(turn.timings for call in calls for turn in call.turns)
        which = "Some turns have" if has_some else "This call has"
        remarks.append(f"{which} none of the agent's timings. {_WITHOUT_TIMINGS}")
    return remarks


def _advice(calls: Sequence[Call]) -> list[Suggestion]:
    if sum(len(call.records) for call in calls) > _MAX_DIAGNOSED:
        return []
    tally = Tally()
    for call in calls:
        tally.add_call(call)
    advice = (
        _SLOW_MODEL if each.code in _NEED_MANY_CALLS else Suggestion(each.code, each.title, each.evidence, each.cure)
        for each in summarise(tally).findings
        if not each.minor
    )
    return list(dict.fromkeys(advice))


def _terms(turns: Sequence[TurnView]) -> dict[str, str]:
    terms = {
        "turn": "from the caller's words until they have been answered",
        "dead air": "a turn's longest silence",
        "on time": "the first silence was within the budget, and no later one was over its limit",
    }
    figures = {name for view in turns for name in view.figures}
    words = " ".join(word for view in turns for word in (view.dead_air, *view.story))
    if "voice to voice" in figures:
        terms["voice to voice"] = "from the caller's last word to the agent's first audio"
    if "turn wait" in figures:
        terms["turn wait"] = "from a turn's first request to the model's first phrase"
    if any(view.requests for view in turns):
        terms["first phrase"] = "the first sentence of a reply that can be spoken"
    if any(line.is_side for view in turns for line in view.requests):
        terms["background request"] = "one that the caller does not hear, such as a classifier's"
    if "about " in words:
        terms["about"] = "one end of the silence is an estimate, as from how long a text takes to say"
    if any(view.dead_air.startswith("over ") for view in turns):
        terms["over"] = "the silence had lasted so long with no answer"
    return terms


def turn_view(turn: Turn, shadows: Shadows) -> TurnView:
    verdict, tone = _VERDICTS[turn.verdict] if turn.verdict else (_why_no_verdict(turn), "quiet")
    dead_air = _dead_air(turn)
    figures = {"dead air": dead_air} if dead_air else {}
    for name, duration in (("voice to voice", turn.voice_to_voice), ("turn wait", turn.wait)):
        if (figure := _figure(turn, duration)) not in ("", dead_air):
            figures[name] = figure
    return TurnView(
        turn=turn,
        title=_title(turn),
        verdict=verdict,
        tone=tone,
        dead_air=dead_air,
        figures=figures,
        story=story_of(turn),
        parts=parts_of(turn),
        requests=[_line(request, turn, shadows) for request in turn.all_requests],
    )


def _title(turn: Turn) -> str:
    if turn.opener is Opener.GREETING:
        return "Greeting"
    if turn.opener is Opener.AGENT:
        return f"After turn {turn.number}" if turn.number else "After the greeting"
    return f"Turn {turn.number}"


def _why_no_verdict(turn: Turn) -> str:
    if turn.not_known:
        return "not judged"
    return "in progress" if turn.why is Why.IN_PROGRESS else "not counted"


def _dead_air(turn: Turn) -> str:
    """A failure that came at once and was followed by nothing does not show how long the silence was."""
    if turn.opener is Opener.AGENT:
        return ""
    if turn.verdict and turn.dead_air.accuracy is Accuracy.AT_LEAST:
        is_unseen = turn.ended_by is EndedBy.NOT_SEEN and turn.dead_air_ms <= turn.budget_ms
        return "not known" if is_unseen else hedged(turn.dead_air)
    return _figure(turn, turn.dead_air)


def _figure(turn: Turn, duration: Duration | None) -> str:
    if duration is None or turn.not_known or duration.accuracy is Accuracy.AT_LEAST:
        return ""
    return hedged(duration)


def _line(request: Request, turn: Turn | None, shadows: Shadows) -> RequestLine:
    record, shadow = request.record, shadows.get(request.record.id)
    sentences = what_it_did(record)
    if turn and request in turn.unheard:
        sentences.append("Its words were never played.")
    return RequestLine(
        request=request,
        is_side=not turn or request in turn.side_requests,
        words=" ".join(sentences),
        attempts=attempts_of(record),
        shadow=" ".join([f"Shadow {shadow.shadow}, which nobody heard:", *what_it_did(shadow)]) if shadow else "",
    )


def call_as_data(calls: Sequence[Call]) -> dict[str, Any]:
    """`calls` are the conversations of one id."""
    spend = Spend.of(record for call in calls for record in call.records)
    return {
        "call_id": calls[0].id,
        "conversations": len(calls),
        "cost_usd": spend.cost_usd,
        "spend": msgspec.to_builtins(spend),
        "turns": [_turn_as_data(turn) for call in calls for turn in call.turns],
    }


def _turn_as_data(turn: Turn) -> dict[str, Any]:
    return {
        "conversation": turn.conversation,
        "turn": turn.number,
        "by_agent": turn.by_agent,
        "time": time_of(turn.start),
        "verdict": turn.verdict,
        "why": turn.why,
        "not_known": turn.not_known,
        "story": story_of(turn),
        "cut_offs": turn.cut_offs,
        "basis": turn.basis,
        "voice_to_voice_ms": turn.voice_to_voice_ms,
        "wait_ms": turn.wait_ms,
        "dead_air_ms": turn.dead_air_ms,
        "dead_air_is_estimated": turn.dead_air.accuracy is Accuracy.ESTIMATED,
        "accuracy": {
            "dead_air": turn.dead_air.accuracy,
            "voice_to_voice": turn.voice_to_voice and turn.voice_to_voice.accuracy,
            "wait": turn.wait and turn.wait.accuracy,
        },
        "silences_ms": turn.silences,
        "ended_by": turn.ended_by,
        "stages_ms": turn.stages,
        "tools": [_tool_as_data(run, "ms") for run in turn.tools if run.returned],
        "unfinished_tools": [_tool_as_data(run, "at_least_ms") for run in turn.tools if not run.returned],
        "errors": [{"stage": each.stage, "service": each.service} for each in turn.errors],
        "requests": [request.record.id for request in turn.requests],
        "side_requests": [request.record.id for request in turn.side_requests],
    }


def _tool_as_data(run: ToolRun, time: str) -> dict[str, Any]:
    return {"tool": run.name, time: run.took and run.took.ms, "silent_ms": run.silent_ms}
