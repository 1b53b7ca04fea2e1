"""A shadow's result in words and tables, for the terminal and the page alike."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

from rich.console import Console

from proxy.analysis import zone
from proxy.analysis.bootstrap import Change
from proxy.analysis.cells import NONE, Table, duration, listed, number, plural, table, whole_percent
from proxy.analysis.comparison import Answer
from proxy.analysis.shadow_comparison import Cost, Reliability, ShadowComparison, ShadowFigures, Tools
from proxy.analysis.shadow_pairs import LOST, OTHER_MODEL
from proxy.model.enums import ShadowResult
from proxy.model.shadow import ToolMatch
from proxy.model.spend import NOT_KNOWN, dollars, sources_text
from proxy.model.text import printable
from proxy.report.comparison_view import FASTER, FEWER, change_row, headline_rows, share_cell, what_dead_air_is, with_ms
from proxy.report.tables import SIMULATED, only
from proxy.report.terminal import clipped, draw_tables, draw_text
from proxy.turns.filter import UNKNOWN

NOT_JUDGED = "The wording of its replies was not judged."
_LANGUAGES_SHOWN, _NAME_WIDTH = 4, 14
_WHY_NOT_COMPARED: dict[str, str] = {
    ShadowResult.NOT_STREAMED: "not streamed",
    ShadowResult.SOCKET: "on a WebSocket",
    ShadowResult.CANNOT_COPY: "signed, or tied to something that the provider stores",
    ShadowResult.PROVIDER_TOOLS: "with tools that the provider runs",
    ShadowResult.TOO_LARGE: "too large",
    ShadowResult.BUSY: "dropped while the proxy was busy",
    ShadowResult.TOO_MANY: "dropped while too many shadows were running",
    ShadowResult.RATE_LIMITED: "dropped in the minute after a 429",
    LOST: "whose shadow had not ended, or was lost",
    OTHER_MODEL: "sent to an earlier candidate of this name",
}
_RELIABILITY = {
    Reliability.SAME: "is as reliable",
    Reliability.BETTER: "fails less often",
    Reliability.WORSE: "fails more often",
}
_TOOLS = {Tools.SAME: "calls the same tools", Tools.DIFFERENT: "does not call the same tools"}


def answer(result: ShadowComparison) -> str:
    """One sentence: faster or not, as reliable or not, the same tools or not, and cheaper or dearer."""
    if not result.requests:
        return f"The shadow {result.shadow} has no request to compare yet."
    known = [clause for clause in _clauses(result).values() if clause]
    candidate, original = _names(result.candidate), _names(result.original)
    if not known:
        return printable(f"There are too few calls to compare {candidate} with {original}.")
    return printable(f"Compared with {original}, {candidate} {_and(known)}.")


def advice(result: ShadowComparison) -> str:
    """What is not known yet, and what to do."""
    if not result.requests:
        return _not_compared(result) or "It has a result once some of its calls have ended."
    sentences = [f"In {language} it {worse}." for language, worse in islice(_worse_languages(result), 3)]
    if _worse_in(result) or sentences:
        sentences.append("Do not move these calls to it as it is.")
    elif result.more_calls_needed:
        sentences.append(f"It needs about {result.more_calls_needed:,} more calls to judge {_and(_untold(result))}.")
    elif result.reliability is not Reliability.NOT_KNOWN:
        gains = result.verdict is Answer.FASTER or result.reliability is Reliability.BETTER
        is_worth_it = gains or result.cost is Cost.CHEAPER
        sentences.append("It is worth trying on real callers." if is_worth_it else "No gain from moving is shown.")
    if result.reliability is Reliability.NOT_KNOWN:
        sentences.append("Its reliability is not known, since too many requests were dropped; lower its `share`.")
    if result.cost is Cost.NOT_KNOWN:
        sentences.append("Its cost cannot be compared, since a price or the token counts are not known.")
    return printable(" ".join([*sentences, NOT_JUDGED]))


def forecast(result: ShadowComparison) -> str:
    if not result.headline:
        return ""
    was, then = map(whole_percent, (result.headline.on_time.before, result.headline.on_time.after))
    moves = f"stay at {was}" if was == then else f"go from {was} to {then}"
    noise = "" if was == then or result.headline.on_time.direction else ", which may be chance"
    return f"With it, turns on time would {moves}{noise}."


def _clauses(figures: ShadowFigures) -> dict[str, str]:
    return {
        "speed": _speed(figures),
        "reliability": _RELIABILITY.get(figures.reliability, ""),
        "tools": _tools(figures),
        "cost": _cost(figures),
    }


def _speed(figures: ShadowFigures) -> str:
    times = figures.times
    if figures.verdict is Answer.TOO_FEW or not times:
        return ""
    if figures.verdict is Answer.SAME:
        return "is about as fast"
    if math.isinf(times.p50.after):
        return "mostly gives no answer"
    if times.p50.direction < 0 and figures.verdict is Answer.SLOWER:
        return "is faster in most turns but slower in the worst"
    word = "faster" if figures.verdict is Answer.FASTER else "slower"
    if not times.p50.direction:
        return f"is {word} in the worst turns"
    by = abs(times.p50.after - times.p50.before)
    return f"is {duration(by)} {word}" if math.isfinite(by) else f"is {word}"


def _tools(figures: ShadowFigures) -> str:
    if figures.tools is Tools.SAME and 2 * figures.tool_calls[ToolMatch.OTHER_ARGUMENTS] > figures.same_tool:
        return "calls the same tools but mostly with other arguments"
    return _TOOLS.get(figures.tools, "")


def _cost(figures: ShadowFigures) -> str:
    usd = figures.cost_usd
    if figures.cost is Cost.SAME:
        return "costs about the same"
    if not usd or figures.cost not in (Cost.CHEAPER, Cost.DEARER):
        return ""
    if not usd.before:
        return "is dearer"
    ratio = usd.after / usd.before
    return f"costs {ratio:,.1f} times as much" if ratio >= 2 else f"is {whole_percent(abs(ratio - 1))} {figures.cost}"


def _untold(figures: ShadowFigures) -> list[str]:
    answers = {"speed": figures.verdict, "reliability": figures.reliability, "tools": figures.tools}
    return [f"its {name}" for name, each in (answers | {"cost": figures.cost}).items() if each == Answer.TOO_FEW]


def _worse_in(figures: ShadowFigures) -> set[str]:
    worse = {
        "speed": figures.verdict is Answer.SLOWER,
        "reliability": figures.reliability is Reliability.WORSE,
        "tools": figures.tools is Tools.DIFFERENT,
    }
    return {name for name, is_worse in worse.items() if is_worse}


def _worse_languages(result: ShadowComparison) -> Iterator[tuple[str, str]]:
    """What the whole would hide."""
    for language, figures in result.by_language.items():
        if hidden := _worse_in(figures) - _worse_in(result):
            name = "calls with no language" if language == UNKNOWN else f"the language {clipped(language, _NAME_WIDTH)}"
            yield name, _and([clause for of, clause in _clauses(figures).items() if of in hidden])


def _names(targets: list[str]) -> str:
    return _and(targets) if len(targets) <= 2 else f"{targets[0]} and {len(targets) - 1} other models"


def _and(parts: list[str]) -> str:
    return " and ".join(parts) if len(parts) <= 2 else f"{', '.join(parts[:-1])}, and {parts[-1]}"


def notes(result: ShadowComparison) -> list[str]:
    """What the figures rest on."""
    if not (result.first_time and result.last_time):
        return []
    extent = f"{plural(result.requests, 'request')} in {plural(result.calls, 'call')}"
    found = [f"This compares {extent}, {zone.between(result.first_time, result.last_time)}.", _not_compared(result)]
    if result.without_call_id:
        found.append("Requests with no call id were chosen one by one, so the candidate's prompt cache helped it less.")
    if result.originals_rescued:
        rescued = plural(result.originals_rescued, "request")
        found.append(f"Each model is judged alone, without the retry or the backup that saved {rescued}.")
    if result.skipped:
        found.append(f"Skipped in the files: {listed(result.skipped)}.")
    return list(filter(None, [*found, only(result.selection), sources_text(result.price_sources)]))


def _not_compared(result: ShadowComparison) -> str:
    reasons = [f"{count:,} {_WHY_NOT_COMPARED[why]}" for why, count in result.not_compared.items()]
    return f"Requests that are not compared: {'; '.join(reasons)}." if reasons else ""


def _per_thousand(usd: float) -> str:
    return dollars(1000 * usd)


def _both(change: Change | None, shown: Callable[[float], str]) -> str:
    return f"{shown(change.before)} → {shown(change.after)}" if change else NOT_KNOWN


def main_table(result: ShadowComparison) -> Table:
    rows = headline_rows(result.headline) if result.headline else []
    if phrase := result.first_phrase_ms:
        rows += [
            change_row("First phrase, typical (p50)", phrase.p50, with_ms, FASTER),
            change_row("First phrase, worst 5% (p95)", phrase.p95, with_ms, FASTER),
            change_row("Requests that failed or stalled", result.failed_requests, share_cell, FEWER),
            change_row("Tokens in, for each request", result.input_tokens, number, FEWER),
            change_row("Tokens out, for each request", result.output_tokens, number, FEWER),
            change_row("Cost of 1,000 requests", result.cost_usd, _per_thousand, ("cheaper", "dearer")),
        ]
    note = (
        f"{what_dead_air_is(result.judged_on)} It is a forecast: the recorded turns, with each model's times. "
        "First phrase runs from sending a request to its first phrase, or else its tool call."
    )
    return table("The same requests, at the same moments", ("", "Original", "Candidate", "Difference"), rows, note)


def tools_sentence(figures: ShadowFigures) -> str:
    calls = figures.tool_calls
    if not (total := sum(calls.values())):
        return "Neither model called a tool in the requests that both finished."
    others = {
        "another tool": calls[ToolMatch.OTHER_TOOL],
        "no tool": calls[ToolMatch.MISSING],
        "a tool where the original called none": calls[ToolMatch.EXTRA],
    }
    otherwise = [f"{what} in {count:,}" for what, count in others.items() if count]
    return (
        f"In {plural(total, 'request')} with a tool call, the candidate called the same tool in {figures.same_tool:,}, "
        f"with the same arguments in {calls[ToolMatch.SAME]:,}."
    ) + (f" It called {_and(otherwise)}." if otherwise else "")


def language_table(result: ShadowComparison, most: int | None = None) -> Table:
    rows = [
        (
            clipped(printable(language), _NAME_WIDTH),
            number(each.calls),
            _both(each.headline.on_time if each.headline else None, whole_percent),
            _both(each.first_phrase_ms.p50 if each.first_phrase_ms else None, number),
            _both(each.failed_requests, whole_percent),
            f"{each.same_tool:,} of {total:,}" if (total := sum(each.tool_calls.values())) else NONE,
            _both(each.cost_usd, _per_thousand),
        )
        for language, each in list(result.by_language.items())[:most]
    ]
    header = ("Language", "Calls", "On time", "First phrase, ms", "Failed", "Same tool", "1,000 requests")
    return table("By language, original → candidate", header, rows)


def detail_tables(result: ShadowComparison) -> list[Table]:
    tokens = [
        (
            language,
            _both(each.input_tokens, number),
            _both(each.output_tokens, number),
            f"{each.tool_calls[ToolMatch.SAME]:,} of {each.same_tool:,}" if each.same_tool else NONE,
        )
        for language, each in result.by_language.items()
    ]
    tools = [
        change_row(name, change, share_cell, ("less often", "more often"))
        for name, change in result.tools_called.items()
    ]
    made = (
        table("Tokens and arguments by language", ("Language", "Tokens in", "Tokens out", "Same arguments"), tokens),
        table("Requests that called each tool", ("Tool", "Original", "Candidate", "Difference"), tools),
    )
    return [each for each in made if each.rows]


def draw_shadow(console: Console, result: ShadowComparison, *, full: bool) -> None:
    draw_text(console, answer(result), style="bold")
    draw_text(console, " ".join(filter(None, (forecast(result), advice(result)))))
    if result.simulated:
        draw_text(console, SIMULATED, style="yellow")
    if not result.requests:
        return
    draw_tables(console, [main_table(result)])
    draw_text(console, tools_sentence(result))
    if len(result.by_language) > 1:
        draw_tables(console, [language_table(result, None if full else _LANGUAGES_SHOWN)])
    draw_tables(console, detail_tables(result) if full else ())
    console.print()
    draw_text(console, " ".join(notes(result)), style="dim")
    if not full:
        draw_text(console, "--full adds every language, their tokens, and each tool.", style="dim")
