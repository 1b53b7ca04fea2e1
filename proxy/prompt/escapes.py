r"""Makes \uXXXX escapes readable inside one JSON string literal, touching no other byte.

Each layer of JSON doubles the backslashes: in the request body, `\u0915` is the body's own business,
`\\u0915` is an escape in the message (depth 1), and `\\\\u0915` is one in a JSON string within it
(depth 2). A literal cannot hold control bytes, so pairs of backslashes are folded into them: \1 is a
backslash at depth 1, \2 at depth 2, and so on. An escape of any depth is then one plain pattern, with
no backslashes to count.
"""

import json
import re
from itertools import pairwise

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


def readable(literal: bytes, *, only_json: bool = False) -> Steps[tuple[bytes, int]]:
    """The literal repaired, and the number of characters restored.

    With `only_json`, it is left alone unless it holds, whole, a JSON object or array.
    """
    if only_json and not (_OPENS_CONTAINER.match(literal) and (yield from _holds_json(literal, 1))):
        return literal, 0
    folded = literal
    for single, double in pairwise(_BACKSLASH):
        folded = folded.replace(single * 2, double)
        yield
    folded, count = yield from _repair(folded, 1, known_json=only_json)
    return (_unfolded(folded) if count else literal), count


def _unfolded(folded: bytes) -> bytes:
    for depth, mark in enumerate(_BACKSLASH[1:], 1):
        folded = folded.replace(mark, b"\\" * 2**depth)
    return folded


def _holds_json(literal: bytes, depth: int) -> Steps[bool]:
    # The standard library, because it takes lone surrogates and NaN, as the tools that wrote this do.
    try:
        text = literal.decode(errors="replace")
        for _ in range(depth - 1):  # its quotes are still escaped
            text = json.loads(f'"{text}"')
            yield
        text = json.loads(text)
        yield
        json.loads(text, parse_int=len)
    except (ValueError, TypeError, RecursionError):
        return False
    yield
    return True


def _repair(folded: bytes, depth: int, *, known_json: bool) -> Steps[tuple[bytes, int]]:
    if _spells_backslash(folded, depth - 1):
        return folded, 0
    folded, count = yield from _decode_runs(folded, depth)
    if not _has_deeper(folded, depth) or _spells_backslash(folded, depth):
        return folded, count
    if not (known_json or (yield from _holds_json(_unfolded(folded), depth))):
        return folded, count
    pieces, at = [], 0
    # At depth 2 the text's own quotes are of depth 1, and so are not matched here.
    for string in _STRING[depth].finditer(folded):
        inner = string[0]
        is_value = not _COLON_NEXT.match(folded, string.end())
        if is_value and _has_deeper(inner, depth) and (yield from _holds_json(_unfolded(inner), depth + 1)):
            inner, restored = yield from _repair(inner, depth + 1, known_json=True)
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
