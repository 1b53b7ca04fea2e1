"""Drawing in a terminal. Text is only ever text: no markup, and no control characters."""

from collections.abc import Iterable

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from proxy.analysis.cells import Table
from proxy.model.text import printable

COLUMNS = 100  # of running text


def new_console(*, stderr: bool = False) -> Console:
    console = Console(markup=False, highlight=False, emoji=False, stderr=stderr)
    if not console.is_terminal:
        console.width = max(console.width, 140)
    return console


def width_of(text: str) -> int:
    """The most that any terminal gives it. Some give a column to a Hindi vowel sign, and some do not."""
    return len(text) if text.isascii() else sum(max(1, cell_len(character)) for character in text)


def clipped(text: str, width: int) -> str:
    """Its middle is left out, since long names often differ only at their ends."""
    if width_of(text) <= width:
        return text
    head = _fitting(text, width // 2)
    tail = _fitting(text[::-1], width - 1 - width_of(head))[::-1]
    return f"{head}…{tail}"


def _fitting(text: str, width: int) -> str:
    """As much of its start as fits, and at least one character."""
    text = text[:width]
    while len(text) > 1 and width_of(text) > width:
        text = text[:-1]
    return text


def wrapped(text: str, width: int = COLUMNS, indent: str = "") -> list[str]:
    room, lines = max(1, width - len(indent)), [""]
    for word in printable(text).split():
        if lines[-1] and width_of(f"{lines[-1]} {word}") <= room:
            lines[-1] += f" {word}"
            continue
        while word:
            lines.append(_fitting(word, room))
            word = word[len(lines[-1]) :]
    return [indent + line for line in lines if line]


def draw_text(console: Console, text: str, style: str = "", indent: str = "") -> None:
    for line in wrapped(text, min(COLUMNS, console.width), indent):
        console.print(line, style=style, soft_wrap=True)


def _header_within(table: Table, width: int) -> list[str]:
    """Where the table is too wide, its headings are folded before any name or figure is."""
    header = [printable(name) for name in table.header]
    cells = [max((cell_len(row[column]) for row in table.rows), default=0) for column in range(len(header))]
    if sum(map(max, cells, map(cell_len, header))) + 2 * (len(header) - 1) <= width:
        return header
    return [
        "\n".join(wrapped(name, max([least, *map(width_of, name.split())])))
        for name, least in zip(header, cells, strict=True)
    ]


def draw_tables(console: Console, tables: Iterable[Table]) -> None:
    for table in tables:
        drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for column, name in enumerate(_header_within(table, console.width)):
            drawn.add_column(Text(name), justify="left" if column < table.labels else "right", overflow="fold")
        for row in table.rows:
            drawn.add_row(*(Text(printable(cell)) for cell in row))
        console.print(f"\n{printable(table.title)}", style="bold")
        console.print(drawn)
        draw_text(console, table.note, "dim")
