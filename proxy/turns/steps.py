"""The dialogue as the records alone tell it: each thing that the model was asked, and why.

A message in the user's role is not always the caller. `cue_of` takes the first rule that fits:

    after a tool call, no message                         carries on
    after its final result, a message that is not speech  carries on
    new or changed words                                  the caller spoke
    a tool of this turn is still running                  carries on
    the last reply was never heard, or is still playing   carries on
    anything else                                         the agent speaks by itself
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

from proxy.model.dialogue import AGENT, BY_THE_MODEL, CALLER, LATE_RESULT, OPENING, RESULT, TOKEN, TOOL_CALL
from proxy.turns.change import HistoryChange, change_between, numbered_by_one_replica
from proxy.turns.request import Request

RETRY_WITHIN = 60_000  # ms after a failure or a cancellation; the same request after that is a fresh start
HAND_OFF_WITHIN = 10_000  # after an ending tool
_RESEND_WITHIN = 2000  # for a request that was given up, if the agent has spoken by itself since
_TOO_SOON_FOR_SPEECH = 1000  # after a tool call: nobody could have spoken, stopped and been transcribed
_MAX_RUNNING = 8  # tools


class Cue(Enum):
    CALLER = auto()
    AGENT = auto()
    CARRIES_ON = auto()


@dataclass(slots=True, eq=False)
class Step:
    """One question to the model. Probes and hedges may ask it several times at once."""

    request: Request  # the one that was used
    start: float  # of the earliest
    change: HistoryChange  # since the step before
    copies: list[Request] = field(default_factory=list)
    thrown_away: bool = False  # its words were never played, or its tool never run
    result: "Step | None" = None  # the first that holds its tools' final result

    @property
    def has_words(self) -> bool:
        return CALLER in self.change.added

    @property
    def was_heard(self) -> bool:
        return self.request.phrase is not None and not self.thrown_away

    @property
    def calls_tool(self) -> bool:
        return self.request.calls_tool and not self.thrown_away

    @property
    def follows_unseen_requests(self) -> bool:
        """It brings the result of a tool call that is in no record here."""
        added = self.change.added
        return self.has_words and added[-TOKEN:].startswith(RESULT) and TOOL_CALL in added.rpartition(CALLER)[2]

    @property
    def follows_agents_own_words(self) -> bool:
        """For the step after a tool call."""
        return AGENT in self.change.added.partition(RESULT)[2].rpartition(CALLER)[0]


def steps_of(dialogue: Sequence[Request]) -> tuple[list[Step], list[Request]]:
    """And the requests that only filled a wait, as Realtime's can while a tool runs."""
    trust_numbers = bool(dialogue[0].record.dialogue) or numbered_by_one_replica(dialogue)
    steps, fillers = [_first_step(dialogue[0])], []
    for request in dialogue[1:]:
        step = steps[-1]
        change = change_between(step.request, request, trust_numbers=trust_numbers)
        adds_nothing = change.shares_history and not (change.added or change.lost_reply)
        if adds_nothing and (step.request.awaits_tool or request.start < step.request.end):
            fillers.append(request)
        elif request.start < step.request.end and _is_a_copy(step, request, change):
            step.copies.append(request)
        else:
            if step.copies:
                _choose_a_copy(step, request)
                change = change_between(step.request, request, trust_numbers=trust_numbers)
            steps.append(Step(request, request.start, change))
    if steps[-1].copies:
        _choose_a_copy(steps[-1], None)
    for at in range(1, len(steps)):
        steps[at - 1].thrown_away = _was_thrown_away(steps[at - 1].request, steps[at : at + 3])
    _find_results(steps)
    return steps, fillers


def cue_of(turn: Sequence[Step], step: Step) -> Cue:
    """Why this step followed those of the open turn."""
    last = turn[-1]
    if last.calls_tool:
        return _cue_after_tool(turn, step)
    if step.has_words:
        return Cue.CALLER
    tool_runs_on = any(each.result and each.result.start >= step.start for each in turn)
    brings_result = RESULT in step.change.added and any(each.calls_tool for each in turn)
    return Cue.CARRIES_ON if tool_runs_on or brings_result or _is_unfinished(last, step) else Cue.AGENT


def _cue_after_tool(turn: Sequence[Step], step: Step) -> Cue:
    call = turn[-1].request
    pause = step.start - call.end
    if call.chose_silence and pause > HAND_OFF_WITHIN:
        return Cue.CALLER if step.has_words else Cue.AGENT
    if not step.has_words:
        return Cue.CARRIES_ON
    if turn[-1].result is not step:
        return Cue.CALLER
    if pause < _TOO_SOON_FOR_SPEECH or not step.request.has_prompt_of(call):  # a flow's next instructions
        return Cue.CARRIES_ON
    had_reason_to_speak = call.chose_silence or step.follows_agents_own_words or any(each.was_heard for each in turn)
    return Cue.CALLER if had_reason_to_speak or call.record.api == "realtime" else Cue.CARRIES_ON


def _is_unfinished(last: Step, step: Step) -> bool:
    request, pause = last.request, step.start - last.request.end
    if request.has_failed or last.thrown_away:
        return pause < RETRY_WITHIN
    if request.phrase is not None:
        return request.ok and step.start < request.phrase + (request.record.speech_ms or 0) / 2
    return request.was_left and pause < (_RESEND_WITHIN if step.change.added else RETRY_WITHIN)


def _first_step(request: Request) -> Step:
    """With nothing before it, all that it adds is what follows the model's last words."""
    record = request.record
    if record.dialogue:
        parts = record.dialogue.parts
        added = parts[max(0, parts.rfind(CALLER)) :]
        if added[-TOKEN:].startswith(RESULT) and not added.startswith(CALLER):  # the caller's words are out of sight
            added = CALLER.ljust(TOKEN) + added
    elif record.tool_result_bytes and record.turn == 1:
        added = "".join(kind.ljust(TOKEN) for kind in (CALLER, TOOL_CALL, RESULT))
    else:
        added = "" if record.turn == 0 else CALLER.ljust(TOKEN)
    return Step(request, request.start, HistoryChange(added))


def _is_a_copy(step: Step, request: Request, change: HistoryChange) -> bool:
    brings_news = CALLER in change.added or RESULT in change.added or LATE_RESULT in change.added
    ours, theirs = step.request.record.dialogue, request.record.dialogue
    if ours and theirs and ours.parts and (ours.length, ours.parts[-TOKEN:]) == (theirs.length, theirs.parts[-TOKEN:]):
        brings_news = False  # each model may have a history of its own
    return not brings_news and request.runs_beside(step.request) and request.has_prompt_of(step.request)


def _choose_a_copy(step: Step, following: Request | None) -> None:
    """The one that the next history holds, or else the first to answer, or else the last to be given up."""
    history = following.record.dialogue.parts if following and following.record.dialogue else ""

    def rank(request: Request) -> tuple[bool, bool, bool, float]:
        reply, answer = request.record.dialogue.reply if request.record.dialogue else "", request.record.first_answer_ms
        is_kept = bool(reply) and reply in history[-4 * TOKEN :]
        return is_kept, request.ok, answer is not None, request.end if answer is None else -request.start - answer

    *step.copies, step.request = sorted([step.request, *step.copies], key=rank)


def _was_thrown_away(request: Request, later: Sequence[Step]) -> bool:
    following = later[0]
    change, dialogue = following.change, request.record.dialogue
    reply = dialogue.reply if dialogue else ""
    if not change.lost_reply and following.has_words:
        return False
    if not following.request.has_prompt_of(request):  # the next agent may have been given a history of its own
        return False
    if request.calls_tool and request.phrase is None:  # one that the caller interrupted is dropped too, but it ran
        return change.lost_reply and change.shares_history and (change.reworded or not following.has_words)
    if request.phrase is None:
        return False
    could_be_heard = following.start > request.phrase + (request.record.speech_ms or 0)
    if not change.lost_reply:  # what stands in its place may be retrieved text
        is_another = bool(reply) and change.added.startswith(AGENT) and reply[:OPENING] not in change.added
        return is_another and not (could_be_heard or request.calls_tool or LATE_RESULT in change.added)
    if _turns_up_later(request, later):
        return False
    if could_be_heard and dialogue and dialogue.parts[-TOKEN:].startswith(AGENT):
        return False  # some adapters join it to the agent's words that went before
    # Some clients keep no replies at all. Then only the time can tell.
    dialogues = [each.record.dialogue for each in (request, *(step.request for step in later))]
    keeps_replies = any(each and (each.continues or any(map(each.parts.count, BY_THE_MODEL))) for each in dialogues)
    return keeps_replies or not (request.ok and could_be_heard)


def _turns_up_later(request: Request, later: Sequence[Step]) -> bool:
    """The next history may be a speculative one, made while the agent was still speaking."""
    ours, theirs = request.record.dialogue, later[0].request.record.dialogue
    if not (ours and ours.reply) or (theirs and theirs.reply == ours.reply and not later[0].has_words):
        return False  # a reply that was given twice stands only once
    changes = (change_between(request, step.request) for step in later[1:])
    return any(not change.reworded and change.added.startswith(ours.reply) for change in changes)


def _find_results(steps: Sequence[Step]) -> None:
    running: dict[Step, list[str]] = {}  # each with its placeholders, if any were seen
    returned: list[Step] = []
    for before, step in pairwise(steps):
        if running or (returned and LATE_RESULT in step.change.added):
            _take_late_results(running, returned, step)
        if not before.calls_tool:
            continue
        placeholders = _new_placeholders(before, step)
        if placeholders or not _brings_result(before, step):
            running = dict([*running.items(), (before, placeholders)][-_MAX_RUNNING:])
        else:
            before.result = step
            returned = [*returned[-1:], before]


def _take_late_results(running: dict[Step, list[str]], returned: list[Step], step: Step) -> None:
    added, dialogue = step.change.added, step.request.record.dialogue
    unfinished = dialogue.unfinished if dialogue else ""
    for call, placeholders in list(running.items()):
        if placeholders:
            is_done = (LATE_RESULT in added or not added) and not any(each in unfinished for each in placeholders)
        else:
            is_done = RESULT in added and call.request.record.api == "realtime"
        if is_done:
            call.result = step
            del running[call]
            return
    if LATE_RESULT in added and returned and not unfinished:
        # So an earlier result was only a placeholder. If the caller spoke over a tool, it was that one's.
        call = next((each for each in returned if each.result and each.result.has_words), returned[-1])
        if step.start - call.request.end < RETRY_WITHIN:
            call.result = step
        returned.remove(call)


def _new_placeholders(call: Step, step: Step) -> list[str]:
    before, after = call.request.record.dialogue, step.request.record.dialogue
    if not (before and after and after.unfinished):
        return []
    tokens = (after.unfinished[at : at + TOKEN] for at in range(0, len(after.unfinished), TOKEN))
    return [token for token in tokens if token not in before.unfinished or token in step.change.added]


def _brings_result(call: Step, step: Step) -> bool:
    """A hand-off and a history that was reset both show that the tool is done."""
    if not (step.has_words and step.change.shares_history and step.request.has_prompt_of(call.request)):
        return True
    return RESULT in step.change.added.partition(CALLER)[0]
