import gc
from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict

from proxy.analysis.inventory import Inventory
from proxy.analysis.summary import summarise
from proxy.analysis.tally import GROUPINGS, Tally
from proxy.analysis.turn_totals import PeriodBefore, answers_for
from proxy.app.memory import return_free_memory
from proxy.cli.filters import filter_options, no_records, now
from proxy.cli.options import Parsed
from proxy.cli.results import (
    DURATION,
    PATH,
    SHARE,
    Output,
    check_output,
    enforce,
    even_if_unread,
    output_options,
    print_json,
    progress_bar,
    write_page,
)
from proxy.config import units
from proxy.model.enums import Stage
from proxy.model.stages import ALLOWANCES
from proxy.problems import BadInput
from proxy.report.answers import as_json
from proxy.report.load import Loader
from proxy.report.screen import draw_full_report, draw_screen
from proxy.report.tables import only
from proxy.report.terminal import new_console
from proxy.turns.filter import FILTERED_LABELS, Filter
from proxy.web.page import report_page
from proxy.web.weekly import weekly_page


def _allowance(text: str) -> tuple[Stage, float]:
    stage, _, duration = text.partition("=")
    if stage not in ALLOWANCES:
        raise ValueError(f"must be STAGE=DURATION, with one of: {', '.join(ALLOWANCES)}")
    return Stage(stage), 1000 * units.duration(duration)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@click.option("--by", type=click.Choice(list(GROUPINGS)), default="model", show_default=True, help="How to group.")
@click.option("--full", is_flag=True, help="Every cause and table, in the terminal and in --html.")
@filter_options()
@output_options
@click.option("--min-on-time", type=SHARE, help="Exit 1 if fewer turns are on time in any group, such as 90%.")
@click.option("--max-turn-p50", type=DURATION, help="Exit 1 if a median turn wait is longer, such as 800ms.")
@click.option("--max-turn-p95", type=DURATION, help="Likewise for p95. It needs 60 turns in each group.")
@click.option("--max-unanswered", type=SHARE, help="Exit 1 if more turns go unanswered, such as 1%.")
@click.option(
    "--allowance",
    "allowances",
    type=Parsed("STAGE=DURATION", _allowance),
    multiple=True,
    help="What a stage may take before it is a cause, such as endpointing=500ms.",
)
def report(
    paths: tuple[Path, ...],
    by: str,
    full: bool,
    allowances: tuple[tuple[Stage, float], ...],
    selection: Filter,
    min_on_time: float | None,
    max_turn_p50: float | None,
    max_turn_p95: float | None,
    max_unanswered: float | None,
    **shared: Any,
) -> None:
    """Say on one screen how long callers waited, where it is worst, and what to change.

    With --since, it compares with the period of the same length before. With --html, it writes a summary that names
    no call and could go to a client; add --full for the detailed page.

    Each PATH is a record file, a capture folder, a history file or URL, or - for standard input.
    """
    output, loader = Output(**shared), Loader(paths)
    inventory = Inventory(
        label for label in FILTERED_LABELS if label in ("agent", "model") or getattr(selection, label)
    )
    check_output(output.html, loader.files)
    gc.disable()  # nothing here makes a cycle, and looking for them would take a fifth of the time
    with progress_bar() as bar:
        task = bar.add_task("Reading", total=loader.total_bytes or None)
        loader.advance = lambda size: bar.advance(task, size)
        records = inventory.noting(loader.records()) if selection else loader.records()
        tally, before = Tally(by, selection), PeriodBefore(selection, round(now().timestamp() * 1000))
        loader.on_shadow = tally.add_shadow
        tally.add_entries(records, each_call=before.add)
        return_free_memory()
        summary = summarise(tally, loader.skipped, dict(allowances))
    if not (tally.count or len(tally.table)):
        if inventory.requests or inventory.timings:
            raise BadInput(f"no turn matches the filters. {only(summary.selection)} {inventory}")
        raise no_records(loader)
    answers = answers_for(tally.table, summary, before)
    with even_if_unread():
        if output.as_json:
            print_json(asdict(summary) | {"answers": as_json(answers)})
        elif full:
            draw_full_report(new_console(), summary, answers)
        else:
            draw_screen(new_console(), summary, answers, _to_type_again(paths))
    if output.html:
        write_page(output.html, report_page(tally, summary) if full else weekly_page(tally.table, summary, answers))
    gates = output.gates._replace(
        turn_p50=max_turn_p50, turn_p95=max_turn_p95, unanswered=max_unanswered, on_time=min_on_time
    )
    enforce(gates, summary.groups)


def _to_type_again(paths: tuple[Path, ...]) -> str:
    """A database's address may hold a password, and standard input is gone."""
    first = paths[0]
    return str(first) if len(paths) == 1 and isinstance(first, Path) and first.exists() else "PATH"
