"""What `report`, `probe` and `replay` share: their outputs, progress and gates."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec
from rich.progress import Progress

from proxy.analysis.gates import Gates
from proxy.analysis.summary import Group
from proxy.cli.options import FILE, HISTORY, Parsed
from proxy.config import units
from proxy.config.settings import is_database_url
from proxy.model.text import printable
from proxy.problems import BadInput
from proxy.report.terminal import new_console

Command = TypeVar("Command", bound=Callable[..., Any])


class _PathOrUrl(click.Path):
    """A Path would fold a URL's // into one, and show its password in errors."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and is_database_url(value):
            return HISTORY.convert(value, param, ctx)
        return super().convert(value, param, ctx)


PATH = _PathOrUrl(path_type=Path, allow_dash=True)
DURATION, SHARE = Parsed("DURATION", units.duration), Parsed("SHARE", units.share)


def with_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


format_options = with_options(
    click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables."),
    click.option("--html", type=FILE, help="Also write one self-contained page."),
)
output_options = with_options(
    format_options,
    click.option("--max-p50", type=DURATION, help="Exit 1 if a median first answer is later, such as 500ms."),
    click.option("--max-p95", type=DURATION, help="Likewise for p95. It needs 60 requests a group."),
    click.option("--max-failures", type=SHARE, help="Exit 1 if more fail, such as 1%."),
)


@dataclass(frozen=True)
class Output:
    as_json: bool
    html: Path | None
    max_p50: float | None
    max_p95: float | None
    max_failures: float | None

    @property
    def gates(self) -> Gates:
        return Gates(self.max_p50, self.max_p95, self.max_failures)


def progress_bar() -> Progress:
    console = new_console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def print_json(result: object) -> None:
    def plain(value: Any, places: int = 4) -> Any:
        if isinstance(value, dict):  # a request may cost a millionth of a dollar
            return {key: plain(item, 12 if "usd" in str(key) else places) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, places) for item in value]
        if isinstance(value, float):  # JSON has no infinity
            return round(value, places) if math.isfinite(value) else "Infinity" if value > 0 else "-Infinity"
        return printable(value) if isinstance(value, str) else value

    click.echo(json.dumps(plain(msgspec.to_builtins(result)), indent=1, ensure_ascii=False))


@contextmanager
def even_if_unread() -> Iterator[None]:
    """For printing. A reader that leaves early, as `head` does, must not cost the files or the gates."""
    try:
        yield
        sys.stdout.flush()
    except (BrokenPipeError, SystemExit):  # rich exits on a broken pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def check_output(path: Path | None, inputs: Iterable[Path | None] = ()) -> None:
    """Before the work, so that none of it is lost."""
    if path and not path.parent.is_dir():
        raise BadInput(f"cannot write {path}: there is no folder {path.parent}")
    if path and not os.access(path if path.exists() else path.parent, os.W_OK):
        raise BadInput(f"cannot write {path}: permission denied")
    if path and any(other and other.resolve() == path.resolve() for other in inputs):
        raise BadInput(f"{path} is already in use by this command; choose another name to write to")


def write_page(path: Path, page: str, *, private: bool = False) -> None:
    try:
        if private and (path.is_file() or not path.exists()):  # before anything is in it
            path.touch(0o600)
            path.chmod(0o600)
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    click.echo(f"Wrote {path}", err=True)


def enforce(gates: Gates, groups: Sequence[Group]) -> None:
    if gates.any:
        conclude(gates.misses(groups))


def conclude(misses: Sequence[str]) -> None:
    for miss in misses:
        click.echo(f"Gate missed: {printable(miss)}", err=True)
    if misses:
        raise SystemExit(1)
    click.echo("Every gate is met.", err=True)
