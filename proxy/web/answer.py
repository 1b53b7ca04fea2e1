"""What is sent back for an address."""

from typing import NamedTuple


class HttpAnswer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def redirect(address: str) -> HttpAnswer:
    return HttpAnswer(303, {"Location": address}, b"")
