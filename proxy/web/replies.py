"""What the page of a replay shows when it is asked for the replies."""

from collections.abc import Sequence
from typing import NamedTuple


class ReplayedReply(NamedTuple):
    author: str
    remark: str
    failed: bool = False
    words: str = ""
    tool_calls: Sequence[str] = ()


class ReplayedRequest(NamedTuple):
    id: str
    caller: str  # the last words
    tool_results: list[str]  # those that came after them
    replies: list[ReplayedReply]


class Replies(NamedTuple):
    calls: dict[str, list[ReplayedRequest]]  # by call id
