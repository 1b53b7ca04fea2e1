"""A conversation reduced to short hashes, which is all that a record keeps of it.

They are the same in every process. They are keyed by a secret, so that a caller's words cannot be guessed from them,
and at 16 bits each they are too short to single out a phone number even for someone who has the secret.
"""

import re
from collections.abc import Callable
from hashlib import blake2b
from typing import TypeVar, TypeVarTuple

from proxy.model.dialogue import AGENT, CALLER, LATE_RESULT, OPENING, POINTS, RESULT, SYSTEM_STEPS, TOOL_CALL, Dialogue
from proxy.prompt.conversation import Conversation, Kind, Part

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_KEPT = 16  # tokens
_REMEMBERED = 20_000  # results of each function, which take about 3 MB
_IN_DIALOGUE = {
    Kind.USER: CALLER,
    Kind.ASSISTANT: AGENT,
    Kind.TOOL_CALL: TOOL_CALL,
    Kind.TOOL_RESULT: RESULT,
    Kind.LATE_RESULT: LATE_RESULT,
}
_OF_TOOLS = (Kind.TOOL_CALL, Kind.TOOL_RESULT, Kind.LATE_RESULT)
_UNFINISHED_KEPT = 4
# What Pipecat and LiveKit give as the result of a tool that is still running, or that was stopped.
_STILL_RUNNING = re.compile(r'async_tool\\?", ?\\?"status\\?": ?\\?"running|The task is still running')
_NO_RESULT = re.compile(r'(\{"\w+":)?"?(IN_PROGRESS|CANCELLED)"?\}?')
_CALL_ID = re.compile(r'tool_call_id\\?": ?\\?"([^"\\]+)')
_NOT_LETTERS = re.compile(r"[\W_]+")


def fingerprint(conversation: Conversation, secret: str, reply: Part | None = None, response_id: str = "") -> Dialogue:
    hashes = _Hashes(secret)
    parts, unfinished = _with_late_results(conversation.parts)
    dialogue, caller_turns = _dialogue(parts)
    schemas = [schema for _, schema in conversation.tools]
    system, system_steps = _system_hashes(secret, _system_prompt(conversation))
    reply_token = hashes.token(reply) if reply else ""
    response = conversation.continues if conversation.keeps_its_name else response_id
    return Dialogue(
        key=hashes.short(b""),
        parts="".join([_token(secret, part) for part in dialogue[-_KEPT:]]),
        length=len(dialogue),
        caller_turns=caller_turns,
        reply=reply_token[:OPENING] if reply_token.startswith(TOOL_CALL) else reply_token,  # its id is not watched
        unfinished="".join(map(hashes.token, unfinished[-_UNFINISHED_KEPT:])),
        continues=hashes.name(conversation.continues),
        response=hashes.name(response) if conversation.can_be_continued else "",
        tools=hashes.short(b"".join(schemas)) if schemas else "",
        tool_set=hashes.short(b"".join(sorted(schemas))) if schemas else "",
        system=system,
        system_steps=system_steps,
        history=hashes.history(conversation.parts),
    )


def prompt_version(conversation: Conversation) -> str:
    """The same for the same system prompt and tools, whatever the secret, so that it outlasts a change of key."""
    return _version(_system_prompt(conversation), tuple(schema for _, schema in conversation.tools))


def _system_prompt(conversation: Conversation) -> tuple[str, ...]:
    return tuple(part.text for part in conversation.parts if part.kind is Kind.SYSTEM)


def _remembered(work: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Most of a request repeats the one before. Unlike `lru_cache`, this keeps no arguments, which hold words."""
    results: dict[int, T] = {}

    def remembering(*arguments: *Arguments) -> T:
        key = hash(arguments)
        result = results.get(key)
        if result is None:
            if len(results) >= _REMEMBERED:
                results.clear()
            result = results[key] = work(*arguments)
        return result

    return remembering


@_remembered
def _version(system: tuple[str, ...], schemas: tuple[bytes, ...]) -> str:
    # Short, since a system prompt may hold the caller's name or number.
    return blake2b(b"\0".join([*map(str.encode, system), *schemas]), digest_size=2).hexdigest()


@_remembered
def _system_hashes(secret: str, pieces: tuple[str, ...]) -> tuple[str, str]:
    """Of all of it, and of each step."""
    hashes, system = _Hashes(secret), "\0".join(pieces)
    steps = [hashes.short(system[:size].encode(), 3) for size in SYSTEM_STEPS if size < len(system)]
    return hashes.short(system.encode()), " ".join(steps)


@_remembered
def _token(secret: str, part: Part) -> str:
    return _Hashes(secret).token(part)


def _with_late_results(parts: list[Part]) -> tuple[list[Part], list[Part]]:
    """And the placeholders that no final result has followed.

    LiveKit sends a late result as a made-up call, whose id begins with that of the real one.
    """
    kept, placeholders = [], dict[str, Part]()
    for part in parts:
        if part.kind in _OF_TOOLS:
            running = _follows_up(part, placeholders) if placeholders else None
            if running is not None and part.kind is Kind.TOOL_CALL:
                continue
            if running is not None:
                part = part._replace(kind=Kind.LATE_RESULT)
                if not _is_running(part):
                    del placeholders[running]
            elif part.kind is Kind.TOOL_RESULT and (_is_running(part) or _NO_RESULT.fullmatch(part.text)):
                placeholders[part.call_id] = part
        kept.append(part)
    return kept, list(placeholders.values())


def _follows_up(part: Part, placeholders: dict[str, Part]) -> str | None:
    """The id of the unfinished call that this part is about. On Gemini, a tool's name stands for its id."""
    if part.kind is Kind.LATE_RESULT:
        named = _CALL_ID.search(part.text)
        return next((key for key, each in placeholders.items() if not named or named[1] in key + each.text), None)
    still_running = (key for key, each in placeholders.items() if _is_running(each))
    return next((key for key in still_running if part.call_id == key or part.call_id.startswith(f"{key}_")), None)


def _is_running(result: Part) -> bool:
    return "running" in result.text and bool(_STILL_RUNNING.search(result.text))


def _dialogue(parts: list[Part]) -> tuple[list[Part], int]:
    """Without instructions, which come and go, and with one part for several parallel tools. And the caller's turns."""
    kept: list[Part] = []
    caller_turns, before = 0, None
    for part in parts:
        if part.kind in _IN_DIALOGUE:
            if part.kind is not before or part.kind not in (Kind.TOOL_CALL, Kind.TOOL_RESULT):
                kept.append(part)
            if part.kind is Kind.USER and before is not Kind.USER:
                caller_turns += 1
            before = part.kind
    return kept, caller_turns


class _Hashes:
    def __init__(self, secret: str) -> None:
        self._keyed = blake2b(key=blake2b(secret.encode(errors="replace")).digest(), digest_size=8)

    def short(self, data: bytes, digits: int = 4) -> str:
        hashing = self._keyed.copy()
        hashing.update(data)
        return hashing.hexdigest()[:digits]

    def name(self, provider_id: str) -> str:
        return self.short(provider_id.encode(), 12) if provider_id else ""

    def token(self, part: Part) -> str:
        """It leaves out what agents rewrite: the end of a reply that was interrupted, and the text of a result."""
        kind = _IN_DIALOGUE[part.kind]
        if kind == AGENT:
            letters = _NOT_LETTERS.sub("", part.text[:80]).casefold()
            return kind + self.short(letters[:4].encode(), 2) + self.short(letters[:24].encode(), 2)
        if kind == TOOL_CALL:
            return kind + self.short(part.name.encode(), 2) + self.short(part.call_id.encode(), 2)
        return kind + self.short((part.call_id if kind == RESULT else part.text).encode())

    def history(self, parts: list[Part]) -> str:
        hashing = self._keyed.copy()
        points = [hashing.hexdigest()[:4]]
        for kind, words, call_id, name in parts:
            if kind is not Kind.SYSTEM:
                hashing.update(f"{kind}\0{name}\0{call_id}\0{words}\0".encode())
                if kind is Kind.ASSISTANT or kind is Kind.TOOL_CALL:
                    points.append(hashing.hexdigest()[:4])
        return " ".join(points[-POINTS:])
