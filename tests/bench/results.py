from rich.console import Console
from rich.table import Table

missed = []


def percentile_ms(seconds, q):
    return sorted(seconds)[min(len(seconds) - 1, int(q * len(seconds)))] * 1000


def show(title, header, rows):
    table = Table(*header, title=title, title_justify="left")
    for row in rows:
        table.add_row(*(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row))
    Console(width=120).print(table)


def target(name, value, at_most):
    print(f"{'met   ' if value <= at_most else 'MISSED'} {name}: {value:.3f} (at most {at_most:.3g})", flush=True)
    if value > at_most:
        missed.append(name)
