"""A moment as people write it, on the command line and in the page's address alike."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo

from proxy.config import units

_LAST = 253_402_214_399_000  # near the end of the year 9999, in any zone
_DAYS_AGO = {"today": 0, "yesterday": 1}
_CLOCK = re.compile(r"(?:(today|yesterday) ?)?(?:(\d{1,2}):?(\d\d)(?::(\d\d))?)?", re.ASCII)
_TWELVE_HOURS = re.compile(r"(?<![\d:])(1[0-2]|0?[1-9])(:\d\d)? ?([ap])m$", re.ASCII)
_WRITTEN = re.compile(r"(\d\d? [a-z]{3} \d{4})(?:,? (.+))?", re.ASCII)  # as the page shows it
_EXAMPLES = "write one like 2026-03-14T09:30:00Z, 2026-03-14, 09:30, yesterday, or 2h for two hours ago"


def moment(text: str, now: datetime, zone: tzinfo = UTC) -> int:
    """In ms since 1970. A time with no offset is in that zone. It raises a ValueError that gives the cure."""
    try:
        ms = _read(text.strip().lower(), now.astimezone(zone))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time: {_EXAMPLES}") from None
    return round(min(max(ms, 0), _LAST))


def is_relative(text: str) -> bool:
    """Whether it is a time like `2h` or `now-1d`, which moves with the clock and is the same in every zone."""
    try:
        _seconds_ago(text.strip().lower())
    except ValueError:
        return False
    return not text.strip().isdecimal()


def _read(text: str, now: datetime) -> float:
    if text.isdecimal() and len(text) not in (3, 4, 8):  # those are a time of day and a date
        return float(text)
    if twelve := _TWELVE_HOURS.search(text):
        hour = int(twelve[1]) % 12 + (12 if twelve[3] == "p" else 0)
        text = f"{text[: twelve.start()]}{hour}{twelve[2] or ':00'}"
    if written := _WRITTEN.fullmatch(text):
        text = f"{datetime.strptime(written[1], '%d %b %Y'):%Y-%m-%d} {written[2] or '0:00'}"
    if text and (clock := _CLOCK.fullmatch(text)):
        day = now.date() - timedelta(days=_DAYS_AGO.get(clock[1], 0))
        hour, minute, second = (int(part or 0) for part in clock.groups()[1:])
        return 1000 * datetime.combine(day, time(hour, minute, second), now.tzinfo).timestamp()
    if re.match(r"\d{4}-|\d{8}(t|$)", text):
        text = re.sub(r"(:[\d.]+) (?=\d)", r"\1+", text)  # an address turns + into a space
        given = datetime.fromisoformat(re.sub(r"(?<=[ t])(?=\d:)", "0", text).upper())
        return 1000 * given.replace(tzinfo=given.tzinfo or now.tzinfo).timestamp()
    then = now.astimezone(UTC) - timedelta(seconds=_seconds_ago(text))  # in UTC, since a zone's clock may jump
    return 1000 * then.timestamp()


def _seconds_ago(text: str) -> float:
    return 0 if text == "now" else units.delay(text.removeprefix("now-").removesuffix(" ago"))
