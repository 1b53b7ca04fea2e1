"""What the recorder gives the page and gets from it. It loads nothing, unlike the views."""

from collections.abc import Callable
from typing import NamedTuple


class Live(NamedTuple):
    """What a running proxy knows, and its history does not."""

    base_url: str
    unwritten: str | None  # why history is not being written, if it is not
    unsettled: Callable[[], set[str]]  # the ids of the turns that may yet change
    timings_only: bool = False


class HttpAnswer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def redirect(address: str) -> HttpAnswer:
    return HttpAnswer(303, {"Location": address}, b"")
