"""The writing system of some words. It is not their language: Hindi is often typed in Latin letters."""

import unicodedata
from collections import Counter
from functools import lru_cache

_NAMED = """Latin Devanagari Bengali Gurmukhi Gujarati Oriya Tamil Telugu Kannada Malayalam Sinhala Arabic Hebrew
Cyrillic Greek Armenian Georgian Ethiopic Thai Lao Khmer Myanmar Tibetan Hangul"""
# By the first word of a character's Unicode name.
_SCRIPTS = {name.upper(): name for name in _NAMED.split()} | {"CJK": "Han", "HIRAGANA": "Kana", "KATAKANA": "Kana"}


@lru_cache(maxsize=4096)
def _script_of_character(character: str) -> str | None:
    script = _SCRIPTS.get(unicodedata.name(character, "").partition(" ")[0])
    return script or ("Other" if character.isalpha() else None)


def script_of(words: str) -> str | None:
    """The script of most of the letters."""
    if words.isascii():
        return "Latin" if words.lower() != words.upper() else None
    counts = Counter(filter(None, map(_script_of_character, words)))
    return counts.most_common(1)[0][0] if counts else None
