import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click
from msgspec.structs import replace

from proxy.analysis import comparison
from proxy.analysis.comparison_gate import misses
from proxy.analysis.inventory import Inventory
from proxy.analysis.shadow_comparison import ShadowComparison, compare_shadow, shadow_misses
from proxy.analysis.shadow_pairs import pairs_of
from proxy.analysis.side import Side, at_time, by_label, named
from proxy.analysis.table import TurnTable, table_of
from proxy.cli.filters import TIME, filter_options, no_records
from proxy.cli.results import (
    PATH,
    SHARE,
    check_output,
    conclude,
    even_if_unread,
    format_options,
    print_json,
    progress_bar,
    write_page,
)
from proxy.model.shadow import ShadowRecord
from proxy.model.text import printable
from proxy.problems import BadInput
from proxy.report.comparison_view import draw_comparison
from proxy.report.load import Loader
from proxy.report.shadow_view import draw_shadow
from proxy.report.tables import only
from proxy.report.terminal import new_console
from proxy.turns.filter import Filter
from proxy.turns.grouping import Call, calls_of
from proxy.web.comparison_page import comparison_page
from proxy.web.shadow_page import shadow_file

Paths = tuple[Path, ...]
_LABELS = ("release", "prompt_version", "model", "agent")
_FLAGS = {"release": "--release", "prompt_version": "--prompt-version", "model": "--models"}  # that name two


@click.command()
@click.argument("paths", metavar="[BEFORE AFTER | PATH...]", nargs=-1, type=PATH)
@click.option("--before", multiple=True, type=PATH, help="A path on the first side. Repeat it for more.")
@click.option("--after", multiple=True, type=PATH, help="A path on the second side. Repeat it for more.")
@click.option("--at", type=TIME, help="Split the paths at this time: such as 09:30, yesterday, 2h or RFC 3339.")
@click.option("--release", nargs=2, metavar="A B", help="Split them into these two releases.")
@click.option("--prompt-version", nargs=2, metavar="A B", help="Split them into these two prompt versions.")
@click.option("--models", nargs=2, metavar="A B", help="Split them into these two models.")
@click.option("--by", type=click.Choice(_LABELS), help="Split them into the only two, in order of first appearance.")
@click.option("--shadow", metavar="NAME", help="Compare this shadow's replies with those that callers heard.")
@filter_options(without="release")
@click.option("--full", is_flag=True, help="Print every table.")
@format_options
@click.option(
    "--max-slower", type=SHARE, help="Exit 1 unless callers are shown to wait no longer than this, such as 10%."
)
def compare(
    paths: Paths,
    before: Paths,
    after: Paths,
    at: int | None,
    release: tuple[str, str] | None,
    prompt_version: tuple[str, str] | None,
    models: tuple[str, str] | None,
    by: str | None,
    shadow: str | None,
    selection: Filter,
    full: bool,
    as_json: bool,
    html: Path | None,
    max_slower: float | None,
) -> None:
    """Say whether a change made callers wait less, or a shadow's model would.

    Give two paths, or give any number and say how to split them. Each is a record file, a capture
    folder, or - for standard input.
    """
    ways: dict[str, object] = {"--before and --after": before or after, "--at": at, "--release": release}
    ways |= {"--prompt-version": prompt_version, "--models": models, "--by": by, "--shadow": shadow}
    if len(chosen := [flag for flag, given in ways.items() if given]) > 1:
        raise BadInput(f"choose one way to get the two sides, not both {chosen[0]} and {chosen[1]}")
    if shadow is not None:
        (own,) = _path_sets(paths, before, after, is_split=True)
        source = _Source(own, None)
        check_output(html, source.loader.files)
        _conclude_shadow(source.shadow(shadow, selection), full, as_json, html, max_slower)
        return
    pairs = {"release": release, "prompt_version": prompt_version, "model": models}
    label = by or next((name for name, pair in pairs.items() if pair), None)
    for name, way in (("model", "--models A B"), ("agent", "--by agent")):
        if len(getattr(selection, name)) > 1 and label != name:
            raise BadInput(f"--{name} narrows both sides, so give it once. To compare two, give the paths and {way}")
    sources = [
        _Source(each, label) for each in _path_sets(paths, before, after, is_split=at is not None or bool(label))
    ]
    check_output(html, [file for source in sources for file in source.loader.files])
    gc.disable()  # as in the report
    if at is not None:
        sides = at_time(sources[0].table(selection), at)
    elif label:
        sides = _by_label(sources[0], selection, label, pairs.get(label))
    else:
        sides = [Side(source.name, source.table(selection)) for source in sources]
    for side, source in zip(sides, (sources[0], sources[-1]), strict=True):
        if not len(side.table):
            raise BadInput(f"no turn is on the side '{printable(side.name)}'. {source.contents(selection)}")
    result = comparison.compare(sides[0], sides[1], selection)
    result = replace(
        result,
        before=replace(result.before, skipped=dict(sources[0].loader.skipped)),
        after=replace(result.after, skipped=dict(sources[1].loader.skipped) if sources[1:] else {}),
    )
    with even_if_unread():
        if as_json:
            print_json(result)
        else:
            draw_comparison(new_console(), result, full=full)
    if html:
        write_page(html, comparison_page(result))
    if max_slower is not None:
        conclude(list(misses(result, max_slower)))


def _conclude_shadow(
    result: ShadowComparison, full: bool, as_json: bool, html: Path | None, max_slower: float | None
) -> None:
    with even_if_unread():
        if as_json:
            print_json(result)
        else:
            draw_shadow(new_console(), result, full=full)
    if html:
        write_page(html, shadow_file(result))
    if max_slower is not None:
        conclude(shadow_misses(result, max_slower))


class _Source:
    """Paths that are read together."""

    def __init__(self, paths: Paths, label: str | None) -> None:
        self.name, self.loader = ", ".join(map(str, paths)), Loader(paths)
        self._inventory = Inventory(filter(None, (label, "agent", "model")))

    def table(self, selection: Filter) -> TurnTable:
        with self._reading() as calls:
            table = table_of(calls, selection)
        if not (self._inventory.requests or len(table)):
            raise no_records(self.loader, f" in {printable(self.name)}")
        return table

    def shadow(self, name: str, selection: Filter) -> ShadowComparison:
        own: dict[str, ShadowRecord] = {}
        names = set[str]()

        def keep(record: ShadowRecord) -> None:
            names.add(record.shadow or "")
            if record.shadow == name:
                own[record.shadow_of] = record

        self.loader.on_shadow = keep
        with self._reading() as calls:
            pairs = pairs_of(name, filter(None, map(selection.narrow, calls)), own)
        if not (self._inventory.requests or names):
            raise no_records(self.loader, f" in {printable(self.name)}")
        if not (pairs.requests or pairs.not_compared):
            raise BadInput(printable(self._why_no_pairs(name, names, selection)))
        return replace(compare_shadow(name, pairs, selection), skipped=dict(self.loader.skipped))

    def _why_no_pairs(self, name: str, names: set[str], selection: Filter) -> str:
        if name in names:
            return f"none of the real requests that {name} shadowed is here. {self.contents(selection)}"
        if names:
            return f"no shadow is named '{name}' here; the shadows are {', '.join(sorted(names))}"
        return f"{self.name} holds no shadow. Set `shadow` on an upstream, and give its records or its history"

    @contextmanager
    def _reading(self) -> Iterator[Iterator[Call]]:
        with progress_bar() as bar:
            task = bar.add_task("Reading", total=self.loader.total_bytes or None)
            self.loader.advance = lambda size: bar.advance(task, size)
            yield calls_of(self._inventory.noting(self.loader.records()))

    def contents(self, selection: Filter) -> str:
        return f"{only(selection.described())} {self._inventory}".lstrip()


def _path_sets(paths: Paths, before: Paths, after: Paths, *, is_split: bool) -> list[Paths]:
    if is_split:
        if not paths:
            raise BadInput("give the record files or capture folders to split")
        return [paths]
    if before or after:
        if paths:
            raise BadInput(f"{paths[0]} is on neither side; put --before or --after in front of each path")
        if not (before and after):
            raise BadInput(f"{'--after' if before else '--before'} is missing; each side needs a path")
    elif len(paths) == 2:
        before, after = paths[:1], paths[1:]
    else:
        raise BadInput(
            f"give two paths, BEFORE and AFTER, not {len(paths)}. For several on a side, repeat --before and --after. "
            "To split one set, use --at, --release, --prompt-version, --models or --by"
        )
    if Path("-") in before and Path("-") in after:
        raise BadInput("standard input can be on only one side")
    return [before, after]


def _by_label(source: _Source, selection: Filter, label: str, names: Sequence[str] | None) -> list[Side]:
    flag = _FLAGS.get(label)
    if names:
        if names[0] == names[1]:
            raise BadInput(f"{flag} needs two different names")
        table = source.table(selection)
        sides = [named(table, label, name) for name in names]
        if set(sides[0].table["row"]) & set(sides[1].table["row"]):
            raise BadInput(f"{flag} names the same turns twice; write each as UPSTREAM:MODEL")
        return sides
    sides = by_label(source.table(selection), label)
    if len(sides) != 2:
        found = ("none", "only one", "", "more")[len(sides)]
        way = f"{flag} A B" if flag else f"--{label} A --{label} B"
        raise BadInput(
            f"--by {label} needs exactly two, and the turns have {found}; name two with {way}. "
            + source.contents(selection)
        )
    return sides
