"""Sends recorded calls to other models, and compares each reply with the original."""

import asyncio
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from msgspec import Struct

from proxy.analysis import cells, stats
from proxy.analysis.cells import NONE, Table, counted, number, ranged, table
from proxy.analysis.stats import Estimate
from proxy.analysis.summary import Group
from proxy.lab.experiment import (
    COST_HEADING,
    HEARD,
    TOO_FEW,
    Plan,
    Results,
    by_heard,
    cost_of_a_thousand,
    difference_in_words,
    failures_of,
    group,
    heard_after,
    heard_of,
    judgement,
    other_order,
    side_by_side,
    wait_of,
)
from proxy.lab.recordings import RecordedCall, Recording
from proxy.lab.replies import replies_of
from proxy.lab.sender import Sender, Sent
from proxy.lab.targets import Target
from proxy.model.record import Record
from proxy.model.shadow import ToolMatch, tool_match
from proxy.model.spend import NOT_KNOWN, cost_text
from proxy.watch.timeline import ToolCall

_ROWS_SHOWN = 20
_NAMED = 2  # targets that are not recommended, in the answer
_MAY_MISS = 0.2  # of the original's tool calls


class ReplayPair(Struct):
    """One request, as recorded and as replayed."""

    id: str
    original: Record | None
    replayed: Record
    difference_ms: float | None  # in first answer
    heard_difference_ms: float | None
    tool_call: ToolMatch | None


class TargetComparison(Struct):
    target: str
    set: dict[str, Any]
    replies: Group
    difference_ms: Estimate | None
    heard_difference_ms: Estimate | None
    cost_ratio: float | None  # to the original's, over the requests that are priced on both sides
    tool_calls: dict[str, int]
    requests: list[ReplayPair]
    recommended: bool = True  # it did not miss many of the original's tool calls


def _missed_tools(tool_calls: dict[str, int]) -> tuple[int, int]:
    """Of the original's tool calls: those that were not made, and all."""
    return tool_calls["missing"] + tool_calls["other tool"], sum(tool_calls.values()) - tool_calls["extra"]


class Replay:
    title = "Replay"

    def __init__(
        self,
        targets: Sequence[Target],
        calls: list[RecordedCall],
        *,
        speed: float,
        concurrency: int | None,
        repair: bool,
        new_system: bool,
        show_replies: bool,
        warnings: Sequence[str],
    ) -> None:
        self._targets = targets
        self._calls = calls
        self._speed = speed
        self._concurrency = concurrency
        self._repair = repair
        self._new_system = new_system
        self._show_replies = show_replies
        self._warnings = warnings
        self._recordings = [recording for call in calls for recording in call]
        self._sent: dict[str, dict[str, Sent]] = {target.name: {} for target in targets}

    def plan(self) -> Plan:
        seconds = max(recording.at for recording in self._recordings) / self._speed
        pace = f"{self._concurrency} at a time" if self._concurrency else f"over about {seconds:,.0f} s"
        size = sum(len(recording.body) for recording in self._recordings)
        calls = cells.plural(len(self._calls), "call")
        remark = f"Each target gets {calls}, {pace}, with repair {'on' if self._repair else 'off'}."
        if self._new_system:
            remark += " The system prompt is replaced."
        sizes = [(target, size) for target in self._targets]
        return Plan(len(self._recordings), sizes, remark, self._concurrency, self._warnings)

    async def run(self, sender: Sender) -> None:
        began = perf_counter()

        async def replay(target: Target, call: RecordedCall) -> None:
            for recording in call:
                if not self._concurrency:
                    await asyncio.sleep(began + recording.at / self._speed - perf_counter())
                self._sent[target.name][recording.id] = await self._send(sender, target, recording)

        await side_by_side(self._targets, self._calls, self._concurrency or len(self._calls), replay)

    def results(self) -> Results:
        compared = [self._compare(target) for target in self._targets]
        replayed = {pair.id: pair.original for each in compared for pair in each.requests}
        original = group("original", filter(None, replayed.values()))
        groups = [each.replies for each in compared]
        ranking = sorted(compared, key=lambda each: (not each.recommended, by_heard(each.replies)))
        remark = other_order([(each.replies.name, each.replies) for each in ranking if each.recommended])
        places = [(f"{place}. {each.replies.name}", each.replies) for place, each in enumerate(ranking, 1)]
        named = [(original.name, original), *places] if original.requests else places
        tables, more_tables = [_latency(named, remark)], [_requests(named)]
        if original.requests:
            tables.append(_differences(ranking))
            more_tables += [_differences_in_full(ranking), _tool_calls(ranking), *map(_request_by_request, ranking)]
        data: dict[str, Any] = {
            "repair": self._repair,
            "system_replaced": self._new_system,
            "warnings": self._warnings,
            "original": original if original.requests else None,
            "targets": compared,
        }
        data |= {"ranking": [each.target for each in ranking], "first_answer_ranks_otherwise": bool(remark)}
        replies = replies_of(self._calls, self._targets, self._sent) if self._show_replies else None
        return Results(_answer(ranking), tables, [each for each in more_tables if each.rows], data, groups, replies)

    async def _send(self, sender: Sender, target: Target, recording: Recording) -> Sent:
        original = recording.original
        labels = {"call-id": recording.call_id} | (
            {"agent": original.agent, "language": original.language} if original else {}
        )
        sent = await sender.send(target._replace(api=recording.api), recording.body, labels, headers=recording.headers)
        return sent._replace(reply=b"")  # a long run would hold every stream

    def _compare(self, target: Target) -> TargetComparison:
        sent = self._sent[target.name]
        pairs = [_pair(recording, sent[recording.id]) for recording in self._recordings if recording.id in sent]
        matches = [pair.tool_call for pair in pairs]
        kinds = {kind.value: matches.count(kind) for kind in ToolMatch}
        missed, called = _missed_tools(kinds)
        return TargetComparison(
            target=target.name,
            set=target.fields,
            replies=group(target.label, (pair.replayed for pair in pairs)),
            difference_ms=stats.middle([pair.difference_ms for pair in pairs if pair.difference_ms is not None]),
            heard_difference_ms=stats.middle(_heard_differences(pairs)),
            cost_ratio=_cost_ratio(pairs),
            tool_calls=kinds,
            requests=pairs,
            recommended=missed <= _MAY_MISS * called,
        )


def _cost_ratio(pairs: list[ReplayPair]) -> float | None:
    then = now = 0.0
    for pair in pairs:
        if pair.original and pair.original.cost_usd is not None and pair.replayed.cost_usd is not None:
            then += pair.original.cost_usd
            now += pair.replayed.cost_usd
    return now / then if then else None


def _cost_in_words(ratio: float | None) -> str:
    if ratio is None:
        return NOT_KNOWN
    if ratio >= 2:
        return f"{ratio:,.1f} times as much"
    if abs(ratio - 1) < 0.01:
        return "the same"
    return f"{cells.whole_percent(abs(ratio - 1))} {'more' if ratio > 1 else 'less'}"


def _answer(ranking: list[TargetComparison]) -> list[str]:
    best, sentences = ranking[0], []
    passed_over = [each for each in ranking if not each.recommended]
    for each in passed_over[:_NAMED]:
        missed, called = _missed_tools(each.tool_calls)
        sentences.append(f"{each.replies.name} is not recommended: it missed {missed:,} of {called:,} tool calls.")
    if len(passed_over) > _NAMED:
        sentences.append(f"The same goes for {cells.plural(len(passed_over) - _NAMED, 'more target')}.")
    if best.recommended and (heard := heard_after(best.replies)):
        soonest = "soonest of the others, " if passed_over else "soonest, "
        sentences.append(f"{best.replies.name} is heard {soonest if len(ranking) > 1 else ''}{heard}.")
        if best.heard_difference_ms:
            sentences.append(_against_the_original(best.heard_difference_ms, best.cost_ratio))
    elif best.recommended:
        sentences.append(f"No {'other ' if passed_over else ''}target answered most of its requests.")
    return sentences + failures_of((each.replies.name, [each.replies]) for each in ranking)


def _against_the_original(difference: Estimate, cost_ratio: float | None) -> str:
    if judgement(difference) == TOO_FEW:
        speed = "there are too few replies to compare its speed"
    elif difference.is_within_noise:
        speed = "any difference in speed may be chance"
    else:
        speed = f"it is {difference_in_words(difference)}"
    cost = "" if cost_ratio is None else f", and it costs {_cost_in_words(cost_ratio)}"
    return f"Against the original, {speed}{cost}."


def _pair(recording: Recording, sent: Sent) -> ReplayPair:
    def difference(of: Callable[[Record], float | None]) -> float | None:
        now, then = of(sent.record), of(recording.original) if recording.original else None
        return None if now is None or then is None else stats.difference(now, then)

    match = None if recording.tool_calls is None else _match(recording.tool_calls, sent.tool_calls)
    return ReplayPair(recording.id, recording.original, sent.record, difference(wait_of), difference(heard_of), match)


def _heard_differences(pairs: list[ReplayPair]) -> list[float]:
    return [pair.heard_difference_ms for pair in pairs if pair.heard_difference_ms is not None]


def _match(original: list[ToolCall], replayed: list[ToolCall]) -> ToolMatch | None:
    before, after = ([(call.name, call.meaning) for call in calls] for calls in (original, replayed))
    return tool_match(before, after)


def _latency(named: list[tuple[str, Group]], remark: str) -> Table:
    rows = [
        (
            name,
            ranged(each.first_heard_ms.p50 if each.first_heard_ms else None),
            cells.p95(each.first_heard_ms),
            cells.percent(each.failure_share),
            cost_of_a_thousand(each),
        )
        for name, each in named
    ]
    note = (
        f"From sending the request to {HEARD}. Failures count as infinitely slow. "
        f"A target that missed over {_MAY_MISS:.0%} of tool calls ranks last. "
        f"Brackets hold 95% confidence intervals. {remark}"
    )
    header = ("Target", "p50", "p95", "Failed", COST_HEADING)
    return table("Latency, ranked by when the caller could hear something, ms", header, rows, note.strip())


def _requests(named: list[tuple[str, Group]]) -> Table:
    rows = [
        (
            name,
            counted(each.failures),
            number(each.requests),
            number(each.stalls),
            cells.p50(each.first_answer_ms),
            cells.p50(each.duration_ms),
            cost_text(each.spend),
        )
        for name, each in named
    ]
    header = ("Target", "Failures", "Requests", "Stalls", "First answer, ms", "Total, ms", "Cost")
    return table("All requests", header, rows, "Times are medians. Total time is of replies that ended well.", 2)


def _differences(ranking: list[TargetComparison]) -> Table:
    rows = []
    for each in ranking:
        heard = difference_in_words(each.heard_difference_ms)
        _, called = _missed_tools(each.tool_calls)
        same = f"{each.tool_calls['same']:,} of {called:,}" if called else NONE
        rows.append((each.replies.name, heard, same, _cost_in_words(each.cost_ratio)))
    note = (
        "The original ran at another time, with another cache, and perhaps from another place. "
        "Replay to its model too for a fair race."
    )
    return table("Against the original", ("Target", "It is heard", "Same tool call", "Cost"), rows, note, labels=2)


def _differences_in_full(ranking: list[TargetComparison]) -> Table:
    rows = []
    for each in ranking:
        known = _heard_differences(each.requests)
        tokens = [
            pair.replayed.prompt_tokens - pair.original.prompt_tokens
            for pair in each.requests
            if pair.original and pair.original.prompt_tokens and pair.replayed.prompt_tokens
        ]
        faster = f"{sum(ms < 0 for ms in known):,} of {len(known):,}"
        more_tokens = number(sum(tokens) / len(tokens) if tokens else None, "+")
        rows.append((each.replies.name, ranged(each.heard_difference_ms, "+"), faster, more_tokens))
    header = ("Target", "Median difference, ms", "Faster on", "Prompt tokens, mean difference")
    return table("Differences from the original", header, rows)


def _tool_calls(compared: list[TargetComparison]) -> Table:
    rows = [
        (each.replies.name, *map(number, each.tool_calls.values()))
        for each in compared
        if any(each.tool_calls.values())
    ]
    note = "Missing: only the original called a tool. Extra: only the target did."
    return table("Tool calls", ("Target", *(kind.capitalize() for kind in compared[0].tool_calls)), rows, note)


def _request_by_request(comparison: TargetComparison) -> Table:
    def cell(record: Record | None) -> str:
        if record is None:
            return NONE
        waited = record.outcome if record.failed or heard_of(record) is None else number(heard_of(record))
        return f"{waited}, stall" if record.stall else waited

    pairs, note = comparison.requests, ""
    if len(pairs) > _ROWS_SHOWN:
        pairs = sorted(pairs, key=lambda pair: -abs(pair.heard_difference_ms or 0))[:_ROWS_SHOWN]
        note = f"The {_ROWS_SHOWN} largest differences. --json has every request."
    rows = [
        (
            pair.id,
            pair.tool_call or NONE,
            cell(pair.original),
            cell(pair.replayed),
            number(pair.heard_difference_ms, "+"),
        )
        for pair in pairs
    ]
    header = ("Request", "Tool call", "Original", "Replayed", "Difference")
    return table(f"When each request could be heard, ms: {comparison.replies.name}", header, rows, note, labels=2)
