"""A shadow's result in words and tables, for the terminal and the page alike."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

from rich.console import Console

from proxy.analysis import zone
from proxy.analysis.bootstrap import Change
from proxy.analysis.cells import NONE, Table, duration, listed, number, plural, table, whole_percent
from proxy.analysis.comparison import Answer
from proxy.analysis.shadow_comparison import Cost, Reliability, ShadowComparison, ShadowFigures, Tools, lopsided_tools
from proxy.analysis.shadow_pairs import LOST, OTHER_CANDIDATE, OTHER_ORIGINAL
from proxy.model.enums import Outcome, ShadowResult
from proxy.model.shadow import Flaw, ToolMatch
from proxy.model.spend import NOT_KNOWN, dollars, sources_text
from proxy.model.text import printable
from proxy.report.comparison_view import FASTER, FEWER, change_row, headline_rows, share_cell, what_dead_air_is, with_ms
from proxy.report.tables import SIMULATED, only
from proxy.report.terminal import clipped, draw_tables, draw_text
from proxy.turns.filter import UNKNOWN

NOT_JUDGED = "The wording of its replies was not judged."
_NOTICEABLE = 0.03  # as a share of turns or of requests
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
    LOST: "whose shadow was lost, or too recent for every shadow to have ended",
    OTHER_ORIGINAL: "for another model, which `for_model` would leave out",
    OTHER_CANDIDATE: "sent to an earlier candidate of this name",
}
_RELIABILITY = {
    Reliability.SAME: "is as reliable",
    Reliability.BETTER: "fails less often",
    Reliability.WORSE: "fails more often",
}
_TOOLS = {
    Tools.SAME: "calls the same tools",
    Tools.DIFFERENT: "does not call the same tools",
    Tools.UNCLEAR: "often differs in its tools",
}
_FAILURES: dict[str, str] = {
    Flaw.BAD_ARGUMENTS: "had a tool's arguments that were not JSON",
    Flaw.MARKUP: "had markup in the words to be spoken",
    Flaw.TOKEN_LIMIT: "were cut at the token limit",
    Outcome.CONNECT_ERROR: "could not connect",
    Outcome.TIMEOUT: "timed out",
    Outcome.ABANDONED: "timed out",
    Outcome.STALLED: "stalled",
    Outcome.TRUNCATED: "broke off",
    Outcome.EMPTY: "were empty",
    Outcome.STREAM_ERROR: "ended in an error",
}
_SET_UP_WRONGLY = ("400", "401", "402", "403", "404", "422", Outcome.CONNECT_ERROR)


def answer(result: ShadowComparison) -> str:
    """One sentence: faster or not, as reliable or not, the same tools or not, and cheaper or dearer."""
    if not result.requests:
        return f"The shadow {result.shadow} has no request to compare yet."
    known = [clause for clause in _clauses(result).values() if clause]
    candidate, original = result.candidate, result.original
    if not known:
        return printable(f"There are too few calls to compare {candidate} with {original}.")
    return printable(f"Compared with {original}, {candidate} {_and(known)}.")


def advice(result: ShadowComparison) -> str:
    """What is not known yet, and what to do."""
    if not result.requests:
        return _not_compared(result) or "It has a result once some of its calls have ended."
    sentences = [_failures(result)] if result.reliability is Reliability.WORSE else []
    sentences += [f"In {language} it {worse}." for language, worse in islice(_worse_languages(result), 3)]
    sentences.append(_what_to_do(result))
    if result.verdict is Answer.SLOWER and _upstream(result.original) == _upstream(result.candidate):
        sentences.append("But the two share an upstream, where the shadow is second and may have queued.")
    if result.cost is Cost.NOT_KNOWN and result.finished_requests:
        sentences.append("Its cost cannot be compared, since a price or some token counts are not known.")
    return printable(" ".join([*sentences, NOT_JUDGED]))


def _what_to_do(result: ShadowComparison) -> str:
    if 2 * sum(result.candidate_failures.get(kind, 0) for kind in _SET_UP_WRONGLY) > result.requests:
        return "Check the shadow's address, key, model and `set` before you judge the model."
    if result.worse_in or any(_worse_languages(result)):
        return "Do not move these calls to it as it is."
    if result.reliability is Reliability.NOT_KNOWN:
        return "Its reliability is not known, since too many requests were dropped; lower its `share`."
    if result.tools is Tools.UNCLEAR:
        return "A model may disagree with itself as often, which a shadow on the original would show."
    if result.more_calls_needed:
        return f"It needs about {result.more_calls_needed:,} more shadowed calls to judge {_and(_untold(result))}."
    if _has_other_arguments(result):
        return "Read its tools' arguments with `firstword replay` before you move."
    gains = result.verdict is Answer.FASTER or result.reliability is Reliability.BETTER or result.cost is Cost.CHEAPER
    return "It is worth trying on real callers." if gains else "No gain from moving is shown."


def _failures(result: ShadowComparison) -> str:
    kinds = list(result.candidate_failures.items())[:2]
    failed = [f"{count:,} {_FAILURES.get(kind, f'got the status {kind}')}" for kind, count in kinds]
    return f"Of its {plural(result.requests, 'request')}, {_and(failed)}."


def _upstream(target: str) -> str:
    return target.partition(":")[0]


def forecast(result: ShadowComparison) -> str:
    if not result.headline:
        return ""
    share, now = result.headline.on_time, result.on_time_now
    was, then = whole_percent(share.before), whole_percent(share.after)
    start = f"an estimated {was}" if result.originals_cut_off > _NOTICEABLE * result.requests else was
    moves = f"stay at {was}" if was == then else f"go from {start} to {then}"
    if was != then and not share.direction:
        moves += ", which may be chance"
    if now is not None and now > share.before + _NOTICEABLE:
        return (
            f"With no retry or backup, turns on time would {moves}. With yours, {whole_percent(now)} are on time now."
        )
    return f"With it, turns on time would {moves}."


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
    if figures.tools is Tools.SAME and _has_other_arguments(figures):
        return "calls the same tools but mostly with other arguments"
    return _TOOLS.get(figures.tools, "")


def _has_other_arguments(figures: ShadowFigures) -> bool:
    return 2 * figures.tool_calls[ToolMatch.OTHER_ARGUMENTS] > figures.same_tool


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


def _worse_languages(result: ShadowComparison) -> Iterator[tuple[str, str]]:
    """What the whole would hide."""
    for language, figures in result.by_language.items():
        if hidden := figures.worse_in - result.worse_in:
            name = "calls with no language" if language == UNKNOWN else f"the language {clipped(language, _NAME_WIDTH)}"
            yield name, _and([clause for of, clause in _clauses(figures).items() if of in hidden])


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
    if result.originals_cut_off:
        cut_off = plural(result.originals_cut_off, "request")
        found.append(f"The original's time is estimated for {cut_off} that a caller or a backup cut short.")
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
            change_row("Failed, stalled or broken replies", result.failed_requests, share_cell, FEWER),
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
    sentences = [
        f"In {plural(total, 'request')} with a tool call, the candidate called the same tool in {figures.same_tool:,}, "
        f"with the same arguments in {calls[ToolMatch.SAME]:,}."
    ]
    if otherwise := [f"{what} in {count:,}" for what, count in others.items() if count]:
        sentences.append(f"It called {_and(otherwise)}.")
    for name, (original, candidate) in islice(
        lopsided_tools(figures.tools_called, figures.finished_requests).items(), 2
    ):
        sentences.append(f"It called {clipped(name, 30)} {plural(candidate, 'time')}, and the original {original:,}.")
    return printable(" ".join(sentences))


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
