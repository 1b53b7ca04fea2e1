"""What `probe` and `replay` share: their targets, and running to the end or to Ctrl-C."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import click
import msgspec
import uvloop
from msgspec.structs import replace
from rich.console import Console

from proxy.analysis.cells import Table
from proxy.cli.options import FILE, Parsed, config_option, load_config, upstream_option
from proxy.cli.results import (
    Output,
    check_output,
    enforce,
    even_if_unread,
    output_options,
    print_json,
    progress_bar,
    with_options,
    write_page,
)
from proxy.config import units
from proxy.config.settings import Config
from proxy.lab.experiment import WARM_UP, Experiment, Plan, Results
from proxy.lab.sender import Sender
from proxy.lab.targets import Target, parse_targets, with_keys
from proxy.model.record import Record
from proxy.model.spend import Spend, cost_sentence, sources_text
from proxy.model.text import printable
from proxy.net.listener import raise_descriptor_limit
from proxy.prices import how_to_price
from proxy.report.terminal import draw_tables, new_console
from proxy.sinks.capture import without_keys
from proxy.sinks.lines import open_for_append
from proxy.sinks.stderr import messages_to_stderr
from proxy.web.page import tables_page

_COLUMNS, _LINES = 100, 40  # of one screen
_FEWEST_ROWS = 3

experiment_options = with_options(
    config_option,
    upstream_option,
    click.option("--api-key-env", multiple=True, metavar="[UPSTREAM=]NAME", help="The variable that holds a key."),
    click.option(
        "--set", "settings", multiple=True, metavar="[TARGET:]FIELD=VALUE", help="Set a body field; null drops it."
    ),
    click.option(
        "--timeout",
        type=Parsed("DURATION", units.duration),
        help="For a first answer, and for a silence.  [default: 30s]",
    ),
    click.option("--dry-run", is_flag=True, help="Say what would be sent and its cost, and stop."),
    click.option("--records", type=FILE, help="Append each request's record here, for firstword report."),
    click.option("--full", is_flag=True, help="Print every table."),
    output_options,
)


@dataclass(frozen=True)
class Setup(Output):
    file: Path | None
    upstream: str | None
    api_key_env: tuple[str, ...]
    settings: tuple[str, ...]
    timeout: float | None
    dry_run: bool
    full: bool
    records: Path | None

    def resolve(
        self, names: Sequence[str], inputs: Sequence[Path | None], *, repair: bool, apis: Sequence[str] = ()
    ) -> tuple[Config, list[Target]]:
        check_output(self.html, [*inputs, self.file, self.records])
        check_output(self.records, [*inputs, self.file])
        config = load_config(self.file, self.upstream, serving=False)
        targets = parse_targets(names, config, self.settings, apis, models_only=bool(self.upstream))
        timeouts = config.timeouts
        limits = {name: self.timeout or getattr(timeouts, name) or 30.0 for name in ("first_answer", "stall")}
        timeouts = replace(timeouts, **limits, idle=min(timeouts.idle, max(limits.values())))
        return replace(with_keys(config, targets, self.api_key_env), timeouts=timeouts, repair=repair), targets


@dataclass
class _Sent:
    """Every request that has ended, with the warm-ups."""

    count: int = 0
    spend: Spend = field(default_factory=Spend)
    price_sources: set[str] = field(default_factory=set)
    interrupted: bool = False

    def add(self, record: Record) -> None:
        self.count += 1
        self.spend.add(record)
        if record.price_source:
            self.price_sources.add(record.price_source)

    @property
    def cost(self) -> str:
        advice = how_to_price() if self.spend.no_price else ""
        sentences = (f"Cost of this run: {cost_sentence(self.spend)}.", sources_text(self.price_sources), advice)
        return " ".join(filter(None, sentences))


def run_experiment(experiment: Experiment, config: Config, setup: Setup) -> None:
    plan = experiment.plan()
    _announce(plan, config, setup)
    if setup.dry_run:
        return
    raise_descriptor_limit()
    with messages_to_stderr():
        sent = uvloop.run(_run(experiment, config, setup.records, plan.requests))
    results = experiment.results()
    stopped = f"Stopped after {sent.count:,} of {plan.requests:,} requests." if sent.interrupted else ""
    with even_if_unread():
        if setup.as_json:
            cost = {"cost_usd": sent.spend.cost_usd, "spend": sent.spend, "price_sources": sorted(sent.price_sources)}
            print_json({"v": 1, "interrupted": sent.interrupted, **results.data, **cost})
        else:
            _print(results, sent.cost, full=setup.full)
    if setup.html:
        lines = list(filter(None, [" ".join(results.answer), str(plan), sent.cost, *plan.warnings, stopped]))
        page = tables_page(experiment.title, lines, results.tables + results.more_tables, results.replies)
        keys = [upstream.api_key for upstream in config.upstreams.values() if upstream.api_key]
        page = without_keys(page.encode(errors="replace"), keys).decode()
        write_page(setup.html, page, private=results.replies is not None)
    if sent.interrupted:
        click.echo(stopped, err=True)
        raise SystemExit(130)
    enforce(setup.gates, results.groups)


def _announce(plan: Plan, config: Config, setup: Setup) -> None:
    forecast = plan.forecast(config)
    for line in (str(plan), str(forecast)):
        click.echo(printable(line), err=not setup.dry_run or setup.as_json)
    for warning in plan.warnings:
        click.echo(f"Warning: {warning}", err=True)
    if setup.dry_run and setup.as_json:
        size = {"requests": plan.requests, "estimated_prompt_tokens": plan.prompt_tokens}
        rest = {"concurrency": plan.concurrency, "warnings": plan.warnings, "estimated_cost": forecast._asdict()}
        print_json({"v": 1, **size, **rest})


def _print(results: Results, cost: str, *, full: bool) -> None:
    console = new_console()
    if full:
        _draw(console, results.answer, results.tables + results.more_tables, [cost])
        return
    console.width = min(console.width, _COLUMNS)
    footer = [cost, "Add --full or --html FILE for every table."] if results.more_tables else [cost]
    # The last targets are left out until it fits.
    for rows in range(max(_FEWEST_ROWS, *(len(each.rows) for each in results.tables)), _FEWEST_ROWS - 1, -1):
        tables = [_shortened(each, rows) for each in results.tables]
        with console.capture() as trial:
            _draw(console, results.answer, tables, footer)
        if trial.get().count("\n") <= _LINES:
            break
    _draw(console, results.answer, tables, footer)


def _draw(console: Console, answer: list[str], tables: list[Table], footer: list[str]) -> None:
    for sentence in answer:
        console.print(printable(sentence), style="bold")
    draw_tables(console, tables)
    console.print("", *footer, sep="\n")


def _shortened(table: Table, rows: int) -> Table:
    if len(table.rows) <= rows:
        return table
    return table._replace(rows=table.rows[:rows], title=f"{table.title} (the first {rows} of {len(table.rows)})")


async def _run(experiment: Experiment, config: Config, records: Path | None, total: int) -> _Sent:
    with ExitStack() as stack:
        file = stack.enter_context(os.fdopen(open_for_append(records), "ab", buffering=0)) if records else None
        bar = stack.enter_context(progress_bar())
        progress, sent = bar.add_task(experiment.title, total=total), _Sent()

        def keep(record: Record) -> None:
            nonlocal file
            sent.add(record)
            bar.advance(progress)
            if bar.disable and sent.count * 10 // total > (sent.count - 1) * 10 // total:
                click.echo(f"{sent.count:,} of {total:,}", err=True)
            try:
                if file and record.agent != WARM_UP:
                    file.write(msgspec.json.encode(record) + b"\n")
            except OSError as error:  # the results are still worth having
                bar.console.print(f"Cannot write any more to {records}: {error.strerror}")
                file = None

        sender = Sender(config, keep, bar.console.print)
        running = asyncio.create_task(experiment.run(sender))
        for stop in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop, running.cancel)
        await asyncio.wait([running])
        await sender.close()
    if not running.cancelled() and (error := running.exception()):
        raise error.exceptions[0] if isinstance(error, ExceptionGroup) else error
    sent.interrupted = running.cancelled()
    return sent
