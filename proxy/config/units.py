"""Quantities as people write them. Each parser raises a ValueError that gives the cure."""

import re
from typing import NamedTuple

_QUANTITY = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+) ?([a-z%]*)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """Where a client on this machine finds it."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{Address(host, self.port)}"


def _scaled(text: str, units: dict[str, float] | dict[str, int], cure: str) -> float:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"{text!r} is not {cure}")
    return round(float(match[1]) * units[match[2]], 9)


def delay(text: str) -> float:
    """Seconds, zero allowed."""
    return _scaled(text, _SECONDS, "a duration: write a number with a unit, such as 700ms, 2s, 5m, 1h or 7d")


def duration(text: str) -> float:
    """Seconds, more than zero."""
    if not (seconds := delay(text)):
        raise ValueError("must be longer than zero")
    return seconds


def size(text: str) -> int:
    if not (count := int(_scaled(text, _BYTES, "a size: write it like 512KiB, 32MiB or 1GiB"))):
        raise ValueError("must be at least one byte")
    return count


def share(text: str) -> float:
    value = _scaled(text, {"%": 0.01, "": 1}, "a share: write it like 20%")
    if value > 1:
        raise ValueError(f"{text!r} is more than 100%: write it like 20%")
    return value


def price(text: str) -> float:
    """US dollars for a million tokens, zero allowed."""
    return _scaled(text.strip().removeprefix("$"), {"": 1}, "a price: write US dollars for a million tokens, like 0.4")


def whole(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise ValueError(f"{text!r} is not a whole number such as 20")
    return int(text)


def count(text: str) -> int:
    if not (number := whole(text)):
        raise ValueError("must be at least 1")
    return number


def address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9_.-]+)):([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{text!r} is not an address: write HOST:PORT, such as 127.0.0.1:8080")
    return Address(match[1] or match[2], int(match[3]))
