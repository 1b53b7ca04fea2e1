r"""Makes \uXXXX escapes readable inside one JSON string literal, touching no other byte.

Each layer of JSON doubles the backslashes: in the request body, `\u0915` is the body's own business,
`\\u0915` is an escape in the message (depth 1), and `\\\\u0915` is one in a JSON string within it
(depth 2). A literal cannot hold control bytes, so pairs of backslashes are folded into them: \1 is a
backslash at depth 1, \2 at depth 2, and so on. An escape of any depth is then one plain pattern, with
no backslashes to count.
"""

import ast
import json
import re
import warnings
from contextlib import suppress
from enum import Enum, auto
from itertools import islice, pairwise

import msgspec

from proxy.steps import Steps

MAX_DEPTH = 3
_PIECE = 16 * 1024
_BACKSLASH = (b"\\", b"\1", b"\2", b"\3", b"\4")  # by depth


def _run_pattern(mark: bytes) -> re.Pattern[bytes]:
    pair = rb"d[89ab][0-9a-f]{2}%s(?-i:u)d[c-f][0-9a-f]{2}" % mark
    # Not ASCII, control characters, lone surrogates or the line and paragraph separators.
    single = rb"(?!00[0-9]|d[89a-f]|202[89])[0-9a-f]{4}"
    escape = rb"%su(?i:%s|%s)" % (mark, single, pair)
    return re.compile(rb"(%s(?: ?%s)*+)" % (escape, escape))


def _string_pattern(depth: int) -> re.Pattern[bytes]:
    quote = b'"'
    for mark in _BACKSLASH[:depth]:
        quote = rb"%s(?:%s|u0022)" % (re.escape(mark), quote)
    return re.compile(rb"%s(?:[^\\\1-\3]++|%s(?:%s|.)|(?!%s).)*+%s" % (quote, _BACKSLASH[depth], quote, quote, quote))


_DEPTHS = range(1, MAX_DEPTH + 1)
_RUN = {depth: _run_pattern(_BACKSLASH[depth]) for depth in _DEPTHS}
_SAFE_CUT = {depth: re.compile(_BACKSLASH[depth] + rb"(?!u[dD][c-fC-F])") for depth in _DEPTHS}
_STRING = {depth: _string_pattern(depth) for depth in _DEPTHS[:-1]}
_COLON_NEXT = re.compile(rb"(?: |[\\\1][nrt])*:")
_OPENS_CONTAINER = re.compile(rb'"(?: |\\[nrt])*[{\[]')
_OPENS_REPR = re.compile(rb"""\"(?:[\[({]*'|\[?\w+\(\w+=)""")
_PYTHON_STRING = re.compile(rb"""(?<=[ (\[{="])'(?:[^'\1]++|[\1].)*+'""")  # an apostrophe has a letter before it
_ESCAPES_IN_A_ROW = re.compile(rb"(?:[\1-\4]u(?!00[0-9]|202[89])[0-9a-fA-F]{4} ?){2,}+")
_LOW_SURROGATE = re.compile(rb"u[dD][c-fC-F]")
_CONTAINER = re.compile(r"[{\[]")
_JSON = json.JSONDecoder(parse_int=len)  # the standard library's takes lone surrogates and NaN, as tools write them
_MOST_TRIES = 8  # at finding where JSON begins within a text


class Holds(Enum):
    ANYTHING = auto()
    DATA = auto()  # a Python repr, or JSON, perhaps with words around it that have no escape
    ONLY_JSON = auto()  # an object or an array, and nothing else


def readable(literal: bytes, must_hold: Holds = Holds.ANYTHING) -> Steps[tuple[bytes, int, int]]:
    """The literal repaired, the number of characters restored, and the number that it was not safe to restore."""
    whole = must_hold is Holds.ONLY_JSON
    if whole and not (_OPENS_CONTAINER.match(literal) and (yield from _holds_json(literal, 1))):
        return literal, 0, 0
    folded, count = literal, 0
    for single, double in pairwise(_BACKSLASH):
        folded = folded.replace(single * 2, double)
        yield
    if (
        must_hold is not Holds.DATA
        or _OPENS_REPR.match(literal)
        or (yield from _holds_json(literal, 1, among_words=True))
    ):
        folded, count = yield from _repair(folded, 1, known_json=whole)
    return (_unfolded(folded) if count else literal), count, _left_in(folded)


def _left_in(folded: bytes) -> int:
    """One escape alone may be meant as it stands. Several in a row are somebody's words."""
    runs = b"".join(_ESCAPES_IN_A_ROW.findall(folded))
    return runs.count(b"u") - len(_LOW_SURROGATE.findall(runs))


def _unfolded(folded: bytes) -> bytes:
    for depth, mark in enumerate(_BACKSLASH[1:], 1):
        folded = folded.replace(mark, b"\\" * 2**depth)
    return folded


def _holds_json(literal: bytes, depth: int, *, among_words: bool = False) -> Steps[bool]:
    try:
        text = literal.decode(errors="replace")
        for _ in range(depth - 1):  # its quotes are still escaped
            text = json.loads(f'"{text}"')
            yield
        text = json.loads(text)
    except ValueError:
        return False
    yield
    return isinstance(text, str) and _is_json(text, among_words=among_words)


def _is_json(text: str, *, among_words: bool) -> bool:
    starts = [len(text) - len(text.lstrip())]
    if among_words:
        starts += [found.start() for found in islice(_CONTAINER.finditer(text), _MOST_TRIES)]
    for start in dict.fromkeys(starts):
        with suppress(ValueError, RecursionError):
            around = text[:start] + text[_JSON.raw_decode(text, start)[1] :]
            is_harmless = ("\\" not in around) if among_words else not around.strip()
            if is_harmless:
                return True
    return False


def _is_json_in_a_repr(string: bytes) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes that Python would not have written
            text = ast.literal_eval(json.loads(b'"%s"' % _unfolded(string)))
    except (ValueError, SyntaxError):
        return False
    return isinstance(text, str) and _is_json(text, among_words=True)


def _repair(folded: bytes, depth: int, *, known_json: bool) -> Steps[tuple[bytes, int]]:
    if _spells_backslash(folded, depth - 1):
        return folded, 0
    folded, count = yield from _decode_runs(folded, depth)
    if not _has_deeper(folded, depth) or _spells_backslash(folded, depth):
        return folded, count
    in_json = known_json or not _OPENS_REPR.match(folded)
    if in_json and not (known_json or (yield from _holds_json(_unfolded(folded), depth, among_words=True))):
        return folded, count
    pieces, at = [], 0
    # At depth 2 the text's own quotes are of depth 1, and so are not matched here.
    for string in (_STRING[depth] if in_json else _PYTHON_STRING).finditer(folded):
        inner = string[0]
        if not _COLON_NEXT.match(folded, string.end()) and _has_deeper(inner, depth):
            if in_json and (yield from _holds_json(_unfolded(inner), depth + 1, among_words=True)):
                inner, restored = yield from _repair(inner, depth + 1, known_json=True)
            elif not in_json and _is_json_in_a_repr(inner):
                inner, restored = yield from _decode_runs(inner, depth + 1)
            else:
                restored = 0
            pieces += [folded[at : string.start()], inner]
            at, count = string.end(), count + restored
        yield
    return b"".join([*pieces, folded[at:]]), count


def _has_deeper(folded: bytes, depth: int) -> bool:
    return any(mark + b"u" in folded for mark in _BACKSLASH[depth + 1 : MAX_DEPTH + 1])


def _spells_backslash(folded: bytes, depth: int) -> bool:
    """A backslash written as an escape is not folded, so nothing beneath it can be trusted."""
    return _BACKSLASH[depth] + b"u005c" in folded or _BACKSLASH[depth] + b"u005C" in folded


def _decode_runs(folded: bytes, depth: int) -> Steps[tuple[bytes, int]]:
    pieces, count, at = [], 0, 0
    while at < len(folded):
        cut = _SAFE_CUT[depth].search(folded, at + _PIECE)
        end = cut.start() if cut else len(folded)
        parts = _RUN[depth].split(folded[at:end])
        if len(parts) > 1:  # one decoding for all the runs: a call for each is ten times slower
            runs = b"|".join(parts[1::2]).replace(_BACKSLASH[depth], b"\\")
            text: str = msgspec.json.decode(b'"%s"' % runs)
            parts[1::2] = text.encode().split(b"|")
            count += len(text) - text.count("|") - text.count(" ")
        pieces.append(b"".join(parts))
        at = end
        yield
    return b"".join(pieces), count
