"""What a prompt is made of, and what about a request kept the caller waiting."""

import unicodedata
from collections import Counter
from functools import lru_cache
from typing import Any

from proxy.model.enums import FindingCode, Outcome
from proxy.model.record import Measurement
from proxy.model.text import clean
from proxy.prompt.conversation import Conversation, Kind, Part
from proxy.prompt.fingerprint import prompt_version

MAX_TOOLS = 64
_NOTICEABLE_CONNECT_MS = 10
_NOTICEABLE_REASONING_MS = 50  # some models open and close an empty <think> block
_NOTICEABLE_REASONING_TOKENS = 4  # which is counted as up to this many
_NAMED_SCRIPTS = """Latin Devanagari Bengali Gurmukhi Gujarati Oriya Tamil Telugu Kannada Malayalam Sinhala Arabic
Hebrew Cyrillic Greek Armenian Georgian Ethiopic Thai Lao Khmer Myanmar Tibetan Hangul"""
# By the first word of a character's Unicode name.
_SCRIPTS = {name.upper(): name for name in _NAMED_SCRIPTS.split()}
_SCRIPTS |= {"CJK": "Han", "HIRAGANA": "Kana", "KATAKANA": "Kana"}


def prompt_fields(conversation: Conversation) -> dict[str, Any]:
    """A record's fields about its prompt."""
    sizes = dict.fromkeys(Kind, 0)
    for kind, words, _, _ in conversation.parts:
        sizes[kind] += len(words) if words.isascii() else len(words.encode())
    said = [part.text for part in conversation.parts if part.kind is Kind.USER]
    return {
        "system_bytes": sizes[Kind.SYSTEM] + sizes[Kind.NOTE],
        "history_bytes": sizes[Kind.USER] + sizes[Kind.ASSISTANT] + sizes[Kind.TOOL_CALL],
        "tool_result_bytes": sizes[Kind.TOOL_RESULT] + sizes[Kind.LATE_RESULT],
        "tool_schema_bytes": sum(len(schema) for _, schema in conversation.tools),
        "tools": {clean(name) or "": len(schema) for name, schema in conversation.tools[:MAX_TOOLS]},
        "prompt_version": prompt_version(conversation),
        "script": script_of(" ".join(words[-100:] for words in said[-3:])),
    }


@lru_cache(maxsize=4096)
def _script_of_character(character: str) -> str | None:
    script = _SCRIPTS.get(unicodedata.name(character, "").partition(" ")[0])
    return script or ("Other" if character.isalpha() else None)


def script_of(words: str) -> str | None:
    """The writing system of most of the letters. It is not their language: Hindi is often typed in Latin letters."""
    if words.isascii():
        return "Latin" if words.lower() != words.upper() else None
    counts = Counter(filter(None, map(_script_of_character, words)))
    return counts.most_common(1)[0][0] if counts else None


def findings(request: Measurement, conversation: Conversation | None, *, escaped: bool) -> tuple[FindingCode, ...]:
    """Those that one request shows by itself. turns/hindsight.py adds the two that depend on its call."""
    late, unanswered = _tool_faults(conversation.parts) if conversation else (False, False)
    answer = request.first_answer_ms
    reasoned_ms = answer - request.first_reasoning_ms if answer and request.first_reasoning_ms else 0
    reasoned = reasoned_ms > _NOTICEABLE_REASONING_MS or (request.reasoning_tokens or 0) > _NOTICEABLE_REASONING_TOKENS
    found = {
        FindingCode.ESCAPED_TEXT: escaped,
        FindingCode.LATE_TOOL_RESULT: late,
        FindingCode.UNANSWERED_TOOL_CALL: unanswered,
        FindingCode.REASONING_DELAY: reasoned,
        FindingCode.COLD_CONNECTION: (request.connect_ms or 0) >= _NOTICEABLE_CONNECT_MS,
        FindingCode.NO_USAGE: request.outcome is Outcome.OK and request.prompt_tokens is None and not request.error,
        FindingCode.LEAKED_MARKUP: request.leaked_markup,
        FindingCode.UNKNOWN_FINISH: request.unknown_finish,
    }
    return tuple(code for code, applies in found.items() if applies)


def _tool_faults(parts: list[Part]) -> tuple[bool, bool]:
    """Whether a result came late, and whether a call has none."""
    waiting: dict[str, int] = {}  # each open call, and how often the caller had spoken before it
    spoke, late = 0, False
    for kind, _, call_id, _ in parts:
        if kind is Kind.USER:
            spoke += 1
        elif kind is Kind.TOOL_CALL:
            waiting[call_id] = spoke
        elif kind is Kind.LATE_RESULT or (kind is Kind.TOOL_RESULT and waiting.pop(call_id, spoke) != spoke):
            late = True
    return late, bool(waiting)
