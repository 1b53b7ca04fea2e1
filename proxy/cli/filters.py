"""The flags that narrow `report`, `compare` and `replay` to some of the traffic."""

from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from functools import partial, wraps
from typing import Any
from zoneinfo import ZoneInfo

import click

from proxy.analysis.cells import listed
from proxy.analysis.turn_figures import time_of
from proxy.analysis.zone import ZONE
from proxy.cli.options import Parsed
from proxy.cli.results import with_options
from proxy.config.moments import moment
from proxy.problems import BadInput
from proxy.report.load import Loader
from proxy.turns.filter import Filter

Command = Callable[..., None]


def now() -> datetime:
    """One moment for the whole command, so that `--since 7d` is exactly seven days long."""
    context = click.get_current_context()
    moment: datetime = context.meta.setdefault("now", datetime.now(UTC).replace(microsecond=0))
    return moment


TIME = Parsed("TIME", lambda text: moment(text, now(), ZONE.get()))
_LABELS = {
    "agent": click.option("--agent", metavar="NAME", multiple=True, help="Only this agent's turns."),
    "model": click.option("--model", metavar="[UPSTREAM:]MODEL", multiple=True, help="Only turns that began on it."),
    "language": click.option("--language", metavar="NAME", multiple=True, help="Only turns in this language."),
    "release": click.option("--release", metavar="NAME", multiple=True, help="Only this release's turns."),
}


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone: write one like Asia/Kolkata or America/New_York") from None


def _use_zone(context: click.Context, _: click.Parameter, zone: tzinfo | None) -> None:
    if zone:
        context.call_on_close(partial(ZONE.reset, ZONE.set(zone)))


timezone_option = click.option(
    "--timezone",
    type=Parsed("ZONE", _zone),
    is_eager=True,
    expose_value=False,
    callback=_use_zone,
    help="For times that are given and shown, such as Asia/Kolkata.  [default: UTC]",
)


def filter_options(*, without: str = "") -> Callable[[Command], Command]:
    """The command gets them as one `selection`. It keeps the flag of the label `without` for itself."""
    labels = {name: option for name, option in _LABELS.items() if name != without}

    def with_filters(command: Command) -> Command:
        @with_options(
            click.option("--since", type=TIME, help="Only turns from then on, such as 2h, yesterday or 2026-03-14."),
            click.option("--until", type=TIME, help="Only turns before then."),
            timezone_option,
            *labels.values(),
            click.option("--turn", type=click.IntRange(1), metavar="N", help="Only each call's Nth turn."),
        )
        @wraps(command)
        def narrowed(since: int | None, until: int | None, turn: int | None, **others: Any) -> None:
            if since is not None and until is not None and since >= until:
                raise BadInput(f"--since {time_of(since)} is not before --until {time_of(until)}")
            chosen: dict[str, Any] = {name: tuple(dict.fromkeys(others.pop(name))) for name in labels}
            command(selection=Filter(since=since, until=until, turn=turn, **chosen), **others)

        return narrowed

    return with_filters


def no_records(loader: Loader, where: str = "") -> BadInput:
    skipped = f", only {listed(loader.skipped)}" if loader.skipped else ""
    return BadInput(f"no records found{where}{skipped}; give the JSON records that firstword serve writes")
