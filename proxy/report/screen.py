"""What `report` prints: one screen with the four answers, or with `--full`, every cause and table after them.

The screen is a list of pieces. Those that must be there each have a limit on their lines. The others are dropped, the
least needed first, until the rest fits. The table of groups gets whatever room is left.
"""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from proxy.analysis.answers import Answers
from proxy.analysis.cells import model_name, number, p50, p95, plural, whole_percent
from proxy.analysis.diagnosis.findings import Finding
from proxy.analysis.summary import Summary
from proxy.analysis.turn_figures import TurnFigures
from proxy.model.enums import Basis, Verdict
from proxy.model.text import printable
from proxy.report.answers import Said, Tone, gain_of, in_words
from proxy.report.caveats import caveats, short_caveats
from proxy.report.cost_tables import cost_line, cost_tables
from proxy.report.finding_lists import FindingList, causes_of, other_findings, reach_of
from proxy.report.tables import SIMULATED, headline, tables_of
from proxy.report.terminal import COLUMNS, clipped, draw_tables, draw_text, width_of, wrapped
from proxy.report.turn_tables import WORST_CALLS, what_is_on_time, why_withheld

LINES = 40
_INDENT = "  "
_COLORS = {Tone.GOOD: "green", Tone.WARNING: "yellow", Tone.BAD: "red", Tone.NEUTRAL: ""}
_MOST_GROUPS, _MOST_NEXT = 6, 2
_LEAST_FOR_GROUPS = 6  # lines, for which hints give way
_GROUP_HEADER = ("Turns", "On time", "Dead air p50, ms", "p95")


class _Need(IntEnum):
    HINT = auto()
    SPACE = auto()
    DETAIL = auto()
    ALWAYS = auto()


class _Piece(NamedTuple):
    lines: Sequence[Text]
    need: _Need = _Need.ALWAYS


_SPACE = _Piece([Text()], _Need.SPACE)


def draw_screen(console: Console, summary: Summary, answers: Answers, path: str = "PATH") -> None:
    screen = _Screen(summary, answers, min(COLUMNS, console.width))
    top = [*screen.four_answers(), *screen.next_causes()]
    bottom = [_SPACE, *screen.caveats(), *screen.where_to_go(path)]
    free = LINES - _height([*top, *bottom])
    hints = _height(piece for piece in (*top, *bottom) if piece.need is _Need.HINT)
    pieces = [*top, *screen.groups(room=max(free, min(free + hints, _LEAST_FOR_GROUPS))), *bottom]
    while _height(pieces) > LINES and (least := min(piece.need for piece in pieces)) < _Need.ALWAYS:
        del pieces[max(place for place, piece in enumerate(pieces) if piece.need is least)]
    _draw(console, pieces)


def draw_full_report(console: Console, summary: Summary, answers: Answers) -> None:
    _draw(console, _Screen(summary, answers, min(COLUMNS, console.width), may_cut=False).four_answers())
    if notes := caveats(summary):
        console.print("\nWhat these figures leave out", style="bold")
        for note in notes:
            draw_text(console, note)
    _draw_findings(console, causes_of(summary))
    tables = [*tables_of(summary), *cost_tables(summary)]
    draw_tables(console, (table for table in tables if table.title == WORST_CALLS))
    for findings in other_findings(summary):
        _draw_findings(console, findings)
    draw_tables(console, (table for table in tables if table.title != WORST_CALLS))


def _draw_findings(console: Console, listed: FindingList) -> None:
    console.print(f"\n{listed.title}", style="bold")
    for rank, finding in enumerate(listed.findings, 1):
        draw_text(console, f"{rank}. {finding.title}: {reach_of(finding)}.")
        for text in (finding.evidence, f"What to do: {finding.cure}", gain_of(finding)):
            draw_text(console, text, indent="   ")
        example = f"Example call: {finding.example_call_id} " if finding.example_call_id else ""
        draw_text(console, f"{example}(code in --json: {finding.code})", "dim", "   ")
    draw_text(console, listed.note)


def _height(pieces: Iterable[_Piece]) -> int:
    return sum(len(piece.lines) for piece in pieces)


def _draw(console: Console, pieces: Iterable[_Piece]) -> None:
    for piece in pieces:
        for line in piece.lines:
            console.print(line, soft_wrap=True)


class _Screen:
    def __init__(self, summary: Summary, answers: Answers, width: int, *, may_cut: bool = True) -> None:
        self._summary, self._answers, self._width, self._may_cut = summary, answers, width, may_cut

    def four_answers(self) -> Iterator[_Piece]:
        summary = self._summary
        yield self._text(headline(summary), most=2)
        if summary.simulated:
            yield self._text(SIMULATED, most=1, style="yellow")
        waiting, trend, worst, change = in_words(self._answers)
        yield from self._answer(waiting, limits=(2, 1, 1))
        if summary.turns.withheld:
            yield self._text(why_withheld(summary.turns), most=4, indent=_INDENT)
        elif self._answers.totals.turns:
            yield self._text(f"{what_is_on_time(summary)} {waiting.note}", most=4, indent=_INDENT, style="dim")
        yield from self._answer(trend._replace(details=[" ".join(trend.details)]), limits=(2,))
        yield self._text(trend.note, most=2, indent=_INDENT, style="dim")
        yield from self._answer(worst, limits=(1,))
        yield from self._answer(change, limits=(2, 4))

    def next_causes(self) -> Iterator[_Piece]:
        first = self._answers.first_change.finding
        others = [finding for finding in causes_of(self._summary).findings if first and finding is not first]
        for finding in others[:_MOST_NEXT]:
            yield self._text(f"Next: {finding.title}{_gain_alone(finding)}.", 2, _Need.HINT, _INDENT)

    def groups(self, room: int) -> list[_Piece]:
        """The slowest first. Nothing, if there is only one group, or no room for two."""
        summary = self._summary
        judged = [(each.name, each.turns) for each in summary.groups if each.turns and each.turns.met_share]
        judged.sort(key=lambda group: _most_on_time(group[1]))
        shown = min(len(judged), _MOST_GROUPS, room - 2)
        if shown < len(judged):
            shown = min(shown, room - 3)
        if shown < 2 or summary.turns.withheld:
            return []
        worst = sorted(judged[:shown], key=lambda group: _on_time(group[1]))
        rows = [(summary.by.title(), *_GROUP_HEADER), *(self._row(name, turns) for name, turns in worst)]
        header, *lines = _aligned(rows, self._width)
        notes = [f"{len(judged) - shown:,} more in --full."] if shown < len(judged) else []
        return [_SPACE, _Piece([Text(header, "bold"), *map(Text, lines), *(Text(note, "dim") for note in notes)])]

    def caveats(self) -> Iterator[_Piece]:
        for caveat in short_caveats(self._summary):
            yield self._text(caveat, most=2, style="yellow")
        if self._summary.turns.bases[Basis.MODEL]:
            advice = "To measure all of the silence, add firstword_agent.attach(...) to the agent."
            yield self._text(advice, 1, _Need.HINT)
        yield self._text(cost_line(self._summary), most=2)

    def where_to_go(self, path: str) -> Iterator[_Piece]:
        summary = self._summary
        for listed in other_findings(summary)[:1]:
            titles = "; ".join(finding.title for finding in listed.findings)
            yield self._text(f"{listed.title}: {titles}.", 2, _Need.HINT)
        if summary.worst_calls:
            command = shlex.join(["firstword", "show", summary.worst_calls[0].call_id, path])
            yield self._text(f"To see the worst call: {command}", 4, _Need.DETAIL)
        yield self._text("Add --full for every cause and table.", most=1, style="dim")

    def _answer(self, said: Said, limits: Sequence[int]) -> Iterator[_Piece]:
        """The first details, which must be there, each have a limit on their lines."""
        yield _SPACE
        heading = self._text(f"{said.question} {said.answer}", most=2, style=f"bold {_COLORS[said.tone]}")
        heading.lines[0].stylize("default", 0, len(said.question))
        yield heading
        for place, detail in enumerate(said.details):
            if place < len(limits):
                yield self._text(detail, limits[place], indent=_INDENT)
            else:
                yield self._text(detail, 2, _Need.DETAIL, _INDENT)

    def _text(self, text: str, most: int, need: _Need = _Need.ALWAYS, indent: str = "", style: str = "") -> _Piece:
        """A text that would take more than `most` lines of a full-width screen loses its middle."""
        text = printable(text)
        room = most * COLUMNS
        while self._may_cut and len(wrapped(text, COLUMNS, indent)) > most:
            room -= 10
            text = clipped(text, room)
        return _Piece([Text(line, style) for line in wrapped(text, self._width, indent)], need)

    def _row(self, name: str, turns: TurnFigures) -> tuple[str, ...]:
        return (
            printable(model_name(name) if self._summary.by == "model" else name),
            number(turns.count - turns.verdicts[Verdict.UNKNOWN]),
            whole_percent(_on_time(turns)),
            p50(turns.dead_air_ms),
            p95(turns.dead_air_ms).rstrip("*"),
        )


def _on_time(turns: TurnFigures) -> float:
    return turns.met_share.value if turns.met_share else 0


def _most_on_time(turns: TurnFigures) -> float:
    """The best that its share may truly be, so that a few unlucky turns do not push out a slow group."""
    return (turns.met_share and turns.met_share.high) or 1


def _gain_alone(finding: Finding) -> str:
    if finding.gone_in_release:
        return " (it may be cured already)"
    now, after = finding.on_time_now, finding.on_time_after
    if now is not None and after is not None and whole_percent(after) != whole_percent(now):
        return f" (about {whole_percent(after)} on time if only this is fixed)"
    return f" ({plural(finding.lost_turns, 'turn')} got no answer)" if finding.lost_turns else ""


def _aligned(rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """A name, which is clipped to fit, and then figures."""
    longest, *widths = (max(map(width_of, column)) for column in zip(*rows, strict=True))
    room = min(longest, max(12, width - sum(widths) - 2 * len(widths)))
    lines = []
    for name, *figures in rows:
        shown = clipped(name, room)
        cells = [shown + " " * (room - width_of(shown)), *map(str.rjust, figures, widths)]
        lines.append("  ".join(cells))
    return lines
