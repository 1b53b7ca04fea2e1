"""The views of a call and of a request, drawn in a terminal."""

from collections.abc import Iterable
from textwrap import wrap

from rich.console import Console
from rich.text import Text

from proxy.analysis.cells import number, table
from proxy.model.text import printable
from proxy.report.call_view import CallView, ConversationView, RequestLine, RequestPlace, TurnView
from proxy.report.request_view import RequestView, Suggestion
from proxy.report.tables import SIMULATED
from proxy.report.terminal import draw_tables

_COLOURS = {"good": "green", "fair": "yellow", "bad": "red", "quiet": "default"}
_WIDTH, _BAR = 100, 16  # characters
_NO_TIMINGS = "This is only the model's part of the silence: these files hold none of the agent's timings for the turn."


def draw_call(console: Console, view: CallView) -> None:
    _say(console, f"Call {view.id}", "bold")
    for remark in view.remarks:
        _say(console, remark, "dim")
    for conversation in view.conversations:
        _draw_conversation(console, conversation, is_alone=len(view.conversations) == 1)
    _draw_advice(console, view.advice)
    if any(conversation.turns for conversation in view.conversations):
        console.print()
        stages = {stage.label: meaning for stage, meaning in view.stages.items()}
        for term, meaning in (view.terms | stages).items():
            _say(console, f"{term.capitalize()}: {meaning}.", "dim")


def _draw_conversation(console: Console, conversation: ConversationView, *, is_alone: bool) -> None:
    if not is_alone:
        console.print(f"\nConversation {conversation.call.conversation}", style="bold underline")
    _say(console, ", ".join([conversation.began, *(f"{name} {value}" for name, value in conversation.labels.items())]))
    if conversation.is_simulated:
        console.print(SIMULATED, style="yellow")
    console.print()
    _say(console, conversation.answer, f"bold {_COLOURS[conversation.tone]}")
    if worst := conversation.worst:
        _say(console, " ".join([f"{conversation.worst_title}.", *worst.story]))
    _say(console, conversation.cost)
    for turn in conversation.turns:
        console.print()
        _draw_turn(console, turn)
        _draw_lines(console, turn.requests)
    if conversation.loose:
        console.print("\nRequests in no turn", style="bold")
        _draw_lines(console, conversation.loose)


def _draw_turn(console: Console, view: TurnView) -> None:
    figures = ", ".join(f"{name} {figure}" for name, figure in view.figures.items())
    verdict = (view.verdict, _COLOURS[view.tone])
    console.print(Text.assemble((view.title, "bold"), "  ", verdict, f"  {view.time}  {figures}".rstrip()))
    _say(console, " ".join(view.story), indent=2)
    if totals := ", ".join(f"{part.label} {number(ms)}" for part, ms in view.totals):
        _say(console, f"Silence, in ms: {totals}", "dim", indent=2)


def _draw_lines(console: Console, lines: Iterable[RequestLine]) -> None:
    for line in lines:
        _say(console, f"{line.kind} {line.request.record.id}: {line.words}", "dim", indent=2)
        for words in filter(None, [*(attempt.words for attempt in line.attempts), line.shadow]):
            _say(console, words, "dim", indent=4)


def draw_request(console: Console, view: RequestView, place: RequestPlace) -> None:
    _say(console, f"{place.line.kind} {view.record.id}", "bold")
    if view.record.simulated:
        console.print(SIMULATED, style="yellow")
    _say(console, " ".join(view.story), "bold")
    for words in filter(None, [view.check, *(attempt.words for attempt in view.attempts), place.line.shadow]):
        _say(console, words)
    console.print()
    _say(
        console, f"It is in call {place.call_id}:" if place.turn else f"It is in call {place.call_id}, and in no turn."
    )
    if place.turn:
        _draw_turn(console, place.turn)
        if not place.turn.turn.timings:
            _say(console, _NO_TIMINGS, "dim", indent=2)
    _draw_advice(console, view.advice)
    longest = max(view.moments[-1].ms, 1)
    rows = [
        (each.name, each.meaning, "█" * max(1, round(_BAR * each.ms / longest)), number(each.ms))
        for each in view.moments
    ]
    draw_tables(console, [table("Timeline", ("Moment", "Meaning", "From the request", "ms"), rows, labels=3)])
    for heading, facts in view.facts.items():
        console.print(f"\n{heading}", style="bold")
        width = max(map(len, facts))
        for name, value in facts.items():
            _say(console, f"{name:<{width}}  {value}", indent=2)


def _draw_advice(console: Console, advice: list[Suggestion]) -> None:
    if advice:
        console.print("\nWhat to change", style="bold")
    for rank, each in enumerate(advice, 1):
        _say(console, f"{rank}. {each.title} ({each.code})")
        _say(console, f"{each.evidence} {each.cure}".strip(), indent=3)


def _say(console: Console, words: str, style: str = "", *, indent: int = 0) -> None:
    """An id is never broken, so that it can be copied."""
    for line in wrap(
        printable(words), min(console.width, _WIDTH) - indent, break_long_words=False, break_on_hyphens=False
    ):
        console.print(" " * indent + line, style=style, soft_wrap=True)
