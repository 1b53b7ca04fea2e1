"""The time zone in which the reader sees times. What is stored, and `--json`, are always in UTC."""

from contextvars import ContextVar
from datetime import UTC, date, datetime, tzinfo

ZONE: ContextVar[tzinfo] = ContextVar("zone", default=UTC)


def name() -> str:
    return str(ZONE.get())


def shown(time: str | float) -> str:
    """To the second, from a record's time or from ms since 1970."""
    moment = datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time / 1000, UTC)
    try:
        return f"{moment.astimezone(ZONE.get()):%Y-%m-%d %H:%M:%S}"
    except OverflowError:  # the first or the last day of the calendar
        return f"{moment:%Y-%m-%d %H:%M:%S}"


def day_of(time: str | float) -> date:
    return date.fromisoformat(shown(time)[:10])


def moment(time: str | float) -> str:
    """For a sentence: to the minute, with the zone."""
    return f"{shown(time)[:-3]} {name()}"


def between(first: str | float, last: str | float) -> str:
    """To the minute, unless that is the same at both ends. The date is said once if it can be."""
    start, end = shown(first), shown(last)
    if start[:-3] != end[:-3]:
        start, end = start[:-3], end[:-3]
    return f"{start} to {end.removeprefix(start[:11])} {name()}"
