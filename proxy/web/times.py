"""Times as the page shows them. They are in ms since 1970, and are shown in the reader's zone."""

import math
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from proxy.analysis.zone import ZONE

HOUR, DAY = 3_600_000, 86_400_000
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, OSError) as error:  # a folder of zones, such as Asia, is an OSError
        raise ValueError(name) from error


def as_datetime(ms: float) -> datetime:
    return datetime.fromtimestamp(ms / 1000, ZONE.get())


def shown(ms: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return as_datetime(ms).strftime(form)


def brief(ms: float, *, seconds: bool = True) -> str:
    """Such as `29 Dec, 09:10:05`."""
    local = as_datetime(ms)
    return f"{local.day} {local:%b}, {_clock(local, seconds)}"


def between(since: float, until: float) -> str:
    """Such as `29 Dec 2026, 09:10 to 09:15`. Seconds are given only where they matter."""
    first, last = as_datetime(since), as_datetime(until)
    seconds = until - since < 600_000 and bool(first.second or last.second)
    start = f"{first.day} {first:%b %Y}, {_clock(first, seconds)}"
    day = "" if first.date() == last.date() else f"{last.day} {last:%b %Y}, "
    return f"{start} to {day}{_clock(last, seconds)}"


def range_in_words(since: int | None, until: int | None) -> str:
    if since is not None and until is not None:
        return between(since, until)
    if since is not None:
        return f"from {brief(since, seconds=bool(since % 60_000))}"
    return "all time" if until is None else f"until {brief(until, seconds=bool(until % 60_000))}"


def round_edges(since: int, until: int, steps: int) -> list[int]:
    """Round times on the reader's clock, such as each quarter of an hour, that cover a range in about so many steps."""
    least = (until - since) / steps
    step = next((1000 * each for each in _ROUND_SECONDS if 1000 * each >= least), math.ceil(least / DAY) * DAY)
    midnight = datetime.combine(as_datetime(since).date(), time(), ZONE.get())
    first = round(1000 * midnight.timestamp())
    if step <= HOUR:
        first += (since - first) // step * step
        return list(range(first, until + step, step))
    # Longer steps follow the clock as it is put forward or back, so one of them may be an hour longer or shorter.
    count = (until - first + HOUR) // step + 2
    edges = sorted({round(1000 * (midnight + timedelta(milliseconds=n * step)).timestamp()) for n in range(count)})
    first, last = max(edge for edge in edges if edge <= since), min(edge for edge in edges if edge >= until)
    return [edge for edge in edges if first <= edge <= last]


def editable(ms: float) -> str:
    """Text that `moment` reads back as the same moment."""
    local = as_datetime(ms)
    precision = "milliseconds" if local.microsecond else "seconds" if local.second else "minutes"
    return (local if _is_repeated(local) else local.replace(tzinfo=None)).isoformat(" ", precision)


def _clock(local: datetime, seconds: bool) -> str:
    clock = f"{local:%H:%M:%S}" if seconds else f"{local:%H:%M}"
    return f"{clock} {local:%Z}" if _is_repeated(local) else clock


def _is_repeated(local: datetime) -> bool:
    """When daylight saving ends, an hour comes twice."""
    return local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
