"""Finds the call of a request that names none.

It is the call of the response that it continues, or of its socket, or else the call whose history it extends. A call is
filed under the last tokens of its latest requests. A request that carries a reply on takes the call over, and those
entries with it, so calls that opened with the same words come apart as they go on.
"""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from itertools import islice

from msgspec import Struct

from proxy.model.dialogue import AGENT, BY_THE_MODEL, CALLER, OPENING, TOKEN, Dialogue
from proxy.model.record import Record, call_named_after
from proxy.turns.change import overlap
from proxy.turns.request import Request
from proxy.turns.steps import RETRY_WITHIN

FORGET_AFTER = 1_800_000  # ms
_KEY = 2 * TOKEN
_LOOK_BACK = 8  # tokens
_NEW_AT_MOST = 4  # tokens: a reply, the caller's words, and retrieved text
_MAX_CANDIDATES = 64  # calls with the same last tokens to choose among
_KEPT = 6  # entries of each kind per call
_TELLING = 3  # a dialogue of so many parts is unlikely to be another call's too
_MAX_PROMPT_KINDS = 2000
_SEEN_ALONE = 3
_SLACK = 50  # ms by which two replicas' clocks, or an agent and a slow close, may disagree


def is_named(record: Record) -> bool:
    return bool(record.call_id) and not record.call_inferred and not record.socket_id


class _Awaits(Enum):
    """How the next request of its call would differ from it."""

    REPLY = auto()  # by having its reply
    RETRY = auto()  # not at all, or by more of the caller's words
    REWORDING = auto()  # by other last words


class _PromptKind(Struct, frozen=True, gc=False):
    """Enough to tell an agent's spoken prompt from its classifier's, in any call."""

    agent: str
    system_bytes: int | None  # and not its hash, which a clock in the prompt would change each time
    has_tools: bool


class _Entry(Struct, gc=False, eq=False):
    call_id: str
    key: str
    parts: str
    length: int
    reply: str
    prompt: _PromptKind
    start: float
    end: float
    awaits: _Awaits | None  # None once a later request has taken it up


class _Filed(Struct):
    names: list[str]  # of its responses, sockets and latest exchanges
    entries: list[_Entry]
    last_seen: float


class CallFinder:
    def __init__(self, max_calls: int) -> None:
        self._max_calls = max_calls
        self._calls: OrderedDict[str, _Filed] = OrderedDict()  # the longest silent first
        self._by_name: dict[str, str] = {}
        self._by_tokens: dict[str, list[_Entry]] = {}
        self._answered: Counter[Hashable] = Counter()  # requests, by kind of prompt
        self._heard: set[Hashable] = set()  # the agents and kinds of prompt whose replies have been seen in a history

    def call_of(self, request: Request) -> str:
        """Requests should come roughly in the order in which they began."""
        record, dialogue = request.record, request.record.dialogue
        names = [name for name in (dialogue.continues if dialogue else None, record.socket_id) if name]
        call_id = next(filter(None, map(self._by_name.get, names)), None)
        taken_up = False
        if not call_id and dialogue and not dialogue.continues:
            call_id, taken_up = self._by_history(request, dialogue)
            call_id = call_id or self._by_last_exchange(dialogue)
        self._note_prompt(request, is_heard=bool(names) or (dialogue is None and (record.turn or 0) > 1))
        if not call_id:  # one replica's guess stands, unless it names a call that this request has not been found in
            is_taken = dialogue and not names and record.call_id in self._calls
            call_id = record.call_id if record.call_id and not is_taken else call_named_after(record.id)
        if dialogue:
            names += _names_for_later(dialogue)
        if taken_up and self._is_unheard(_prompt_kind(record)):  # the spoken request is still to find its call
            taken_up = False
        self._file(call_id, request, names, taken_up=taken_up)
        while len(self._calls) > self._max_calls or request.start - self._oldest.last_seen > FORGET_AFTER:
            self._forget_the_oldest()
        return call_id

    def note_named_calls(self) -> None:
        """An agent that names its calls may send a helper's requests with no labels at all."""
        self._heard.add("default")

    def is_lone(self, requests: Sequence[Request]) -> bool:
        """Whether these make no call at all: their prompt's replies are in no history, where the agent's others are."""
        return all(each.record.spoken is None and self._is_unheard(_prompt_kind(each.record)) for each in requests)

    @property
    def _oldest(self) -> _Filed:
        return next(iter(self._calls.values()))

    def _is_unheard(self, prompt: _PromptKind) -> bool:
        return (
            not prompt.has_tools
            and prompt.agent in self._heard
            and prompt not in self._heard
            and self._answered[prompt] >= _SEEN_ALONE
        )

    def _note_prompt(self, request: Request, *, is_heard: bool) -> None:
        prompt = _prompt_kind(request.record)
        if request.ok and (len(self._answered) < _MAX_PROMPT_KINDS or prompt in self._answered):
            self._answered[prompt] += 1
        if is_heard:
            self._note_heard(prompt)

    def _note_heard(self, prompt: _PromptKind) -> None:
        if len(self._heard) < 2 * _MAX_PROMPT_KINDS or prompt in self._answered:
            self._heard |= {prompt, prompt.agent}

    def _by_history(self, request: Request, dialogue: Dialogue) -> tuple[str | None, bool]:
        """The call, and whether this request is what it was waiting for."""
        parts, reworded, alike = dialogue.parts, None, None
        for end in range(len(parts), max(-1, len(parts) - _LOOK_BACK * TOKEN), -TOKEN):
            history, added = parts[:end], parts[end:]
            out_of_sight = not history and dialogue.length * TOKEN > len(parts)
            if out_of_sight or ((reworded or alike) and added.count(CALLER) > 1):  # further back, all calls look alike
                break
            candidates = self._by_tokens.get(dialogue.key + history[-_KEY:])
            if not candidates:
                continue
            latest = islice(reversed(candidates), _MAX_CANDIDATES)
            agreeing = [entry for entry in latest if overlap(history, entry.parts)]
            if len(agreeing) > 1:
                agreeing.sort(key=partial(_closeness, history, added), reverse=True)
            for entry in agreeing:
                heard = added.startswith(entry.reply or BY_THE_MODEL)
                if not heard and self._is_unheard(entry.prompt):
                    continue  # a classifier was shown this history, and has no call to offer
                if not _leads_to(entry, request, added):
                    if not alike and (entry.length >= _TELLING or _was_cut_off(entry, added)):
                        alike = entry
                elif entry.awaits is _Awaits.REWORDING:
                    reworded = reworded or entry
                else:
                    if heard:
                        self._note_heard(entry.prompt)
                    return entry.call_id, True
        if reworded:
            return reworded.call_id, True
        return (alike.call_id if alike else None), False

    def _by_last_exchange(self, dialogue: Dialogue) -> str | None:
        """For a history that was rearranged, as when retrieved text has gone from it, or its start was summed up."""
        for name in _exchanges_in(dialogue):
            if (call_id := self._by_name.get(name)) and name in self._calls[call_id].names[-2:]:
                return call_id
        return None

    def _file(self, call_id: str, request: Request, names: list[str], *, taken_up: bool) -> None:
        filed = self._calls.setdefault(call_id, _Filed([], [], 0))
        self._calls.move_to_end(call_id)
        filed.last_seen = request.start
        for name in names:
            self._by_name[name] = call_id
        names = [name for name in filed.names if name not in names] + names
        filed.names = names[-_KEPT:]
        self._drop_names(call_id, names[:-_KEPT])

        entries = filed.entries
        if taken_up:  # what is telling may stay, for a request whose record comes late
            for entry in entries:
                entry.awaits = None
            self._drop_entries([entry for entry in entries if entry.length < _TELLING])
            entries = [entry for entry in entries if entry.length >= _TELLING]
        for entry in _entries(call_id, request):
            self._by_tokens.setdefault(entry.key, []).append(entry)
            entries.append(entry)
        filed.entries = entries[-_KEPT:]
        self._drop_entries(entries[:-_KEPT])

    def _forget_the_oldest(self) -> None:
        call_id, filed = self._calls.popitem(last=False)
        self._drop_names(call_id, filed.names)
        self._drop_entries(filed.entries)

    def _drop_names(self, call_id: str, names: list[str]) -> None:
        for name in names:
            if self._by_name.get(name) == call_id:
                del self._by_name[name]

    def _drop_entries(self, entries: list[_Entry]) -> None:
        for entry in entries:
            candidates = self._by_tokens[entry.key]
            candidates.remove(entry)
            if not candidates:
                del self._by_tokens[entry.key]


def _prompt_kind(record: Record) -> _PromptKind:
    return _PromptKind(record.agent, record.system_bytes, bool(record.tools))


def _names_for_later(dialogue: Dialogue) -> list[str]:
    """Its response, and its reply with each part that may be left beside it once retrieved text is gone."""
    names, parts = [dialogue.response] if dialogue.response else [], dialogue.parts
    if dialogue.reply.startswith(AGENT) and (words := parts.rfind(CALLER)) >= 0:
        before = parts[max(0, words - TOKEN) : words]
        beside = parts[words : words + TOKEN], before if before.startswith(CALLER) else f"{before}?"
        names += [dialogue.key + each + dialogue.reply for each in beside]
    return names


def _exchanges_in(dialogue: Dialogue) -> Iterator[str]:
    """What `_names_for_later` would have made of the latest replies in its history."""
    parts = dialogue.parts
    for at in range(len(parts) - TOKEN, max(0, len(parts) - _NEW_AT_MOST * TOKEN), -TOKEN):
        if parts[at] == AGENT and parts[at - TOKEN] == CALLER:
            yield dialogue.key + parts[at - TOKEN : at + TOKEN]
            yield dialogue.key + parts[max(0, at - 2 * TOKEN) : at - TOKEN] + "?" + parts[at : at + TOKEN]


def _entries(call_id: str, request: Request) -> Iterator[_Entry]:
    """For its whole history, and for that without the caller's last words, which may yet be reworded."""
    dialogue = request.record.dialogue
    if dialogue is None:
        return
    parts, length, reply = dialogue.parts, dialogue.length, dialogue.reply
    prompt = _prompt_kind(request.record)
    times, awaits = (request.start, request.end), _Awaits.REPLY if request.ok else _Awaits.RETRY
    if dialogue.continues:  # on a new socket, the agent will send the whole history again
        if parts and reply:
            parts += reply
            yield _Entry(call_id, dialogue.key + parts[-_KEY:], parts, length + 1, "", prompt, *times, _Awaits.RETRY)
        return
    yield _Entry(call_id, dialogue.key + parts[-_KEY:], parts, length, reply, prompt, *times, awaits)
    stem = parts[:-TOKEN]
    if parts[-TOKEN:].startswith(CALLER) and CALLER in stem:  # a greeting alone is every call's stem
        yield _Entry(call_id, dialogue.key + stem[-_KEY:], stem, length - 1, "", prompt, *times, _Awaits.REWORDING)


def _leads_to(entry: _Entry, request: Request, added: str) -> bool:
    """Whether the request is what the entry was waiting for, given that their histories agree."""
    if entry.awaits is None or request.start < entry.start:
        return False
    if entry.awaits is _Awaits.REWORDING:
        return added.startswith(CALLER) and request.start - entry.end < RETRY_WITHIN
    if added.startswith(BY_THE_MODEL):  # a reply that was cut short is in the history too
        if not entry.parts:  # every call's history begins so, and a fixed greeting needs no request
            return bool(entry.reply) and entry.reply[:OPENING] in added and request.start > entry.end
        return entry.awaits is _Awaits.REPLY or bool(entry.reply)
    # With no reply since, it may as well be another caller who began with the same words.
    return (
        entry.awaits is _Awaits.RETRY
        and -_SLACK < request.start - entry.end < RETRY_WITHIN
        and bool(entry.parts or not added)
    )


def _was_cut_off(entry: _Entry, added: str) -> bool:
    """The caller spoke over its reply, and the agent kept none of it."""
    return entry.awaits is _Awaits.REPLY and CALLER in entry.parts and added.startswith(CALLER)


def _closeness(history: str, added: str, entry: _Entry) -> tuple[float, ...]:
    reply = entry.reply or "?"
    return reply in added, reply[:OPENING] in added, min(len(history), len(entry.parts)), entry.end
