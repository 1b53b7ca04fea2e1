"""Times as the page shows them. They are in ms since 1970, and are shown in the reader's zone."""

from datetime import datetime
from zoneinfo import ZoneInfo

from proxy.analysis.zone import ZONE

DAY = 86_400_000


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
    time = as_datetime(ms)
    return f"{time.day} {time:%b}, {_clock(time, seconds)}"


def between(since: float, until: float) -> str:
    """Such as `29 Dec 2026, 09:10 to 09:15`. Seconds are given only where they matter."""
    first, last = as_datetime(since), as_datetime(until)
    seconds = until - since < 600_000 and bool(first.second or last.second)
    start = f"{first.day} {first:%b %Y}, {_clock(first, seconds)}"
    day = "" if first.date() == last.date() else f"{last.day} {last:%b %Y}, "
    return f"{start} to {day}{_clock(last, seconds)}"


def editable(ms: float) -> str:
    """Text that `moment` reads back as the same moment."""
    time = as_datetime(ms)
    precision = "milliseconds" if time.microsecond else "seconds" if time.second else "minutes"
    return (time if _is_repeated(time) else time.replace(tzinfo=None)).isoformat(" ", precision)


def _clock(time: datetime, seconds: bool) -> str:
    clock = f"{time:%H:%M:%S}" if seconds else f"{time:%H:%M}"
    return f"{clock} {time:%Z}" if _is_repeated(time) else clock


def _is_repeated(time: datetime) -> bool:
    """When daylight saving ends, an hour comes twice."""
    return time.replace(fold=0).utcoffset() != time.replace(fold=1).utcoffset()
