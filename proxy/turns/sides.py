"""Tells the dialogue from the requests that only run beside it, such as classifiers, guards, routers and summarisers.

Most calls have one prompt, which is a system prompt with its tools. Where there are more:

1. `x-firstword-spoken` settles whether a request is spoken.
2. Otherwise a prompt is spoken if one of its replies stands in a later history.
3. Of two requests about the same words, only one is the dialogue. The other is a filler if the header says
   that it is spoken, and a rival if nothing shows which of the two was.
4. A prompt that has not been heard is the dialogue only if it takes over from it, as after a hand-off.
"""

from collections.abc import Hashable, Sequence
from math import inf
from typing import NamedTuple

from proxy.model.dialogue import BY_THE_MODEL, CALLER, OPENING, TOKEN
from proxy.turns.change import change_between
from proxy.turns.request import Request

_NEAR = 6  # requests to look at on either side
_SAME_WORDS_WITHIN = 2000  # ms from one request's end to the next one's start


class Roles(NamedTuple):
    dialogue: list[Request]
    fillers: list[Request]  # heard, but no answer
    sides: list[Request]
    rivals: set[Request]  # those of the sides that may have been heard instead


def roles_of(requests: Sequence[Request]) -> Roles:
    """`requests` are in start order."""
    roles = Roles([], [], [], set())
    for request in requests:
        if _may_be_spoken(request):
            roles.dialogue.append(request)
        else:
            roles.sides.append(request)
    prompts = _prompts_of([request for request in roles.dialogue if request.record.system_bytes is not None])
    if len(set(prompts.values())) <= 1:
        return roles
    several = _SeveralPrompts(prompts)
    unspoken = {prompts[request] for at, request in enumerate(several.requests) if several.is_aside(at)}
    for at, request in enumerate(several.requests):
        if prompts[request] in unspoken:
            roles.sides.append(request)
        elif not request.record.tools_called and (winner := several.outdone_by(at)):
            if request.record.spoken:
                roles.fillers.append(request)
            else:
                roles.sides.append(request)
            if not winner.record.spoken and winner.record.tools.keys() == request.record.tools.keys():
                roles.rivals.add(request)
    apart = {*roles.fillers, *roles.sides}
    return roles._replace(dialogue=[request for request in roles.dialogue if request not in apart])


def _may_be_spoken(request: Request) -> bool:
    record = request.record
    is_a_stranger = record.status == 401 and not record.stream and (record.call_inferred or not record.call_id)
    return record.spoken is not False and not is_a_stranger  # anyone can knock with a wrong key


def _system_of(request: Request) -> Hashable:
    record = request.record
    return record.dialogue.system if record.dialogue else record.system_bytes


def _prompts_of(requests: Sequence[Request]) -> dict[Request, Hashable]:
    prompts: dict[Request, Hashable] = {}
    systems: dict[Hashable, Hashable] = {}  # the latest that was sent to each model with those tools
    for request in requests:
        tools = tuple(request.record.tools)
        if not request.inherits_its_prompt:
            systems[request.record.model, tools] = _system_of(request)
        prompts[request] = systems.get((request.record.model, tools), _system_of(request)), tools
    return prompts


class _SeveralPrompts:
    """The requests of a call that has several prompts."""

    def __init__(self, prompts: dict[Request, Hashable]) -> None:
        self.requests, self._prompts = list(prompts), prompts
        heard = _authors(self.requests) or [max(prompts, key=_likeness)]
        self._spoken = {prompts[request] for request in prompts if request.record.spoken}
        self._spoken |= {prompts[request] for request in heard}

    def is_aside(self, at: int) -> bool:
        return not self._is_spoken(self.requests[at]) and (bool(self.outdone_by(at)) or not self._takes_over(at))

    def outdone_by(self, at: int) -> Request | None:
        request = self.requests[at]
        for other in self.requests[max(0, at - _NEAR) : at + _NEAR + 1]:
            is_another = self._prompts[other] != self._prompts[request]
            if is_another and _are_about_the_same_words(request, other) and self._rank(other) > self._rank(request):
                return other
        return None

    def _is_spoken(self, request: Request) -> bool:
        return self._prompts[request] in self._spoken

    def _rank(self, request: Request) -> tuple[float, ...]:
        return self._is_spoken(request), *_likeness(request)

    def _takes_over(self, at: int) -> bool:
        request = self.requests[at]
        before = next(filter(self._is_spoken, reversed(self.requests[max(0, at - 4 * _NEAR) : at])), None)
        after = next(filter(self._is_spoken, self.requests[at + 1 : at + 4 * _NEAR]), None)
        neighbour = before or after
        if neighbour is None or (neighbour.record.stream and not request.record.stream):
            return False
        if request.record.tools and (request.calls_tool or request.record.tools == neighbour.record.tools):
            return True
        if before and before.calls_tool and not (after and after.has_prompt_of(before)):
            change = change_between(before, request)
            is_about_the_call = CALLER in change.added and not change.shares_history  # as a summary is
            return _system_of(request) == _system_of(before) or not is_about_the_call
        # What is left must look like the dialogue, ask for a reply, and not merely interrupt.
        dialogue = request.record.dialogue
        return not (
            (neighbour.record.tools and not request.record.tools and _system_of(neighbour) != _system_of(request))
            or (dialogue and dialogue.parts[-TOKEN:].startswith(BY_THE_MODEL))
            or (before and after and self._prompts[before] == self._prompts[after])
            or not (change_between(before, request) if before else change_between(request, neighbour)).shares_history
        )


def _likeness(request: Request) -> tuple[float, ...]:
    """How much it looks like something for the caller."""
    record = request.record
    history = record.dialogue.length if record.dialogue else 0
    speech = record.speech_ms or (0 if request.ok else inf)  # a reply that never came must not lose to a classifier's
    return record.stream, bool(record.tools), history, speech, record.system_bytes or 0, request.start


def _authors(requests: Sequence[Request]) -> list[Request]:
    """For each request, the earlier one that gave the latest reply in its history."""
    authors = []
    for at, later in enumerate(requests):
        claims = [(claim, each) for each in requests[max(0, at - _NEAR) : at] if (claim := _claim(each, later))]
        if claims:
            authors.append(max(claims, key=lambda each: each[0])[1])
    return authors


def _claim(earlier: Request, later: Request) -> tuple[float, ...] | None:
    before, after = earlier.record.dialogue, later.record.dialogue
    if not (before and after and before.reply):
        return None
    change = change_between(earlier, later)
    if change.reworded or not change.shares_history:
        return None
    if after.continues:
        return 0, True, True, *_likeness(earlier)
    if not change.added.startswith(BY_THE_MODEL):
        return None
    return -len(change.added), before.reply in change.added, before.reply[:OPENING] in change.added, *_likeness(earlier)


def _are_about_the_same_words(one: Request, other: Request) -> bool:
    """A second try after a failure is not, and nor is the request that brings a tool's result."""
    first, second = (one, other) if one.start <= other.start else (other, one)
    if first.runs_beside(second):
        return True
    if not first.ok or second.start - first.end > _SAME_WORDS_WITHIN:
        return False
    change = change_between(first, second)
    if change.shares_history and not change.reworded and CALLER in change.added:
        return False
    ours, theirs = first.record.dialogue, second.record.dialogue
    end_alike = bool(ours and theirs and ours.parts and ours.parts[-TOKEN:] == theirs.parts[-TOKEN:])
    if first.calls_tool:  # it may be a router's way of answering
        return end_alike and first.leads_to(second.start)
    return end_alike or first.leads_to(second.start)
