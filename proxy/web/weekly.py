"""A summary of a period as one self-contained page, which could go to a client.

It holds only counts and shares of the selected turns. It names no call, since a call id is often a phone number, and
it gives no cost and no setting.
"""

from datetime import date, timedelta
from typing import NamedTuple

from proxy.analysis import zone
from proxy.analysis.answers import Answers, Period, Trend
from proxy.analysis.cells import NO_ANSWER, NONE, duration, whole_percent
from proxy.analysis.summary import Summary
from proxy.analysis.table import TurnTable
from proxy.analysis.turn_totals import totals_by_day
from proxy.model.text import printable
from proxy.model.totals import Totals
from proxy.report import answers as words
from proxy.report.caveats import short_caveats
from proxy.report.tables import SIMULATED, only
from proxy.report.turn_tables import what_is_on_time, why_withheld
from proxy.web.page import render

_HOUR = 3_600_000  # ms
_WEEK = 7 * 24 * _HOUR
_MOST_DAYS = 31  # the days of a longer period are listed only if they had calls


class Tile(NamedTuple):
    title: str
    figure: str
    aside: str
    before: str  # the same figure in the period before, if there is one


class Day(NamedTuple):
    name: str
    is_part: bool  # the period begins or ends within it
    totals: Totals


def weekly_page(table: TurnTable, summary: Summary, answers: Answers) -> str:
    totals, trend = answers.totals, answers.trend
    has_period = "since" in summary.selection and trend.now is not None
    now, before = (trend.now, trend.before) if has_period else (None, None)
    is_a_week = now is not None and abs(now.until - now.since - _WEEK) <= _HOUR  # the clocks may have changed
    first, last = (now.since, now.until) if now else (summary.first_time, summary.last_time)
    days = _days(table, trend if has_period else None) if totals.turns else []
    waiting, change = words.say_waiting(totals), words.say_first_change(answers.first_change)
    finding = answers.first_change.finding
    before_name = "The week before" if is_a_week else "The period before"
    labels = {name: value for name, value in summary.selection.items() if name not in ("since", "until", "agent")}
    return render(
        "weekly.html",
        title=_title(summary, is_a_week),
        period=zone.between(first, last) if first else "",
        selected=only(labels),
        warnings=[SIMULATED] if summary.simulated else [],
        tiles=_tiles(totals, before.totals if before and before.totals.turns else None) if totals.turns else [],
        before_name=before_name,
        answers=[
            waiting._replace(details=waiting.details[:2] or _why_nothing(summary), note=""),
            words.say_trend(trend),
            words.say_worst(answers.worst),
            change._replace(details=[words.gain_of(finding)] if finding else []),  # a cure is for an engineer
        ],
        days=days,
        most_calls=max((day.totals.calls for day in days), default=0),
        caveats=[*short_caveats(summary), *_late_start(before, before_name)],
        terms=_terms(summary, totals) if totals.turns else [],
        whole_percent=whole_percent,
        printable=printable,
    )


def _title(summary: Summary, is_a_week: bool) -> str:
    title = "Weekly call summary" if is_a_week else "Call summary"
    agent = summary.selection.get("agent")
    if agent is None:
        return title
    return printable(f"{title}: {', '.join(agent) if isinstance(agent, list | tuple) else agent}")


def _why_nothing(summary: Summary) -> list[str]:
    return [why_withheld(summary.turns)] if summary.turns.withheld else []


def _late_start(before: Period | None, name: str) -> list[str]:
    """The number of calls would seem to have grown."""
    if not (before and before.first_turn) or before.first_turn - before.since < (before.until - before.since) / 7:
        return []
    return [f"{name} had no calls until {zone.moment(before.first_turn)}, or they were not recorded."]


def _tiles(now: Totals, before: Totals | None) -> list[Tile]:
    earlier = _figures(before) if before else {}
    return [
        Tile(title, figure, aside, " ".join(earlier.get(title, ())).strip())
        for title, (figure, aside) in _figures(now).items()
    ]


def _figures(totals: Totals) -> dict[str, tuple[str, str]]:
    return {
        "Calls": (f"{totals.calls:,}", ""),
        "Calls with a bad silence": (f"{totals.bad_calls:,}", f"({whole_percent(totals.bad_calls / totals.calls)})"),
        "Turns on time": (whole_percent(totals.on_time), ""),
        "Typical dead air": (_time(totals.dead_air_p50_ms), ""),
    }


def _time(ms: float | None) -> str:
    if ms is None:
        return NONE
    return NO_ANSWER if ms == float("inf") else duration(ms)


def _days(table: TurnTable, trend: Trend | None) -> list[Day]:
    by_day = totals_by_day(table)
    first, last, parts = min(by_day), max(by_day), set[date]()
    if trend and trend.now:
        since, until = trend.now.since, trend.now.until
        first, last = zone.day_of(since), max(last, zone.day_of(until - 1))
        parts = {zone.day_of(end) for end in (since, until) if zone.day_of(end) == zone.day_of(end - 1)}
    count = (last - first).days + 1
    days = [first + timedelta(days=number) for number in range(count)] if count <= _MOST_DAYS else sorted(by_day)
    return [Day(f"{day:%a} {day.day} {day:%b}", day in parts, by_day.get(day, Totals())) for day in days]


def _terms(summary: Summary, totals: Totals) -> list[str]:
    return [
        f"A turn is the caller's words and the agent's answer. {what_is_on_time(summary)}",
        words.what_dead_air_is(totals),
        f"A bad silence is dead air of {words.BAD_SILENCE}.",
        "A call is counted if it had at least one turn that could be judged.",
        'This page says "better" or "worse" only if the change is too large to be chance.',
    ]
