"""What is in the request: a prompt that is long or cannot be cached, and settings that delay the first word."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import mean, median

import numpy as np

from proxy.analysis.cells import duration, listed, number
from proxy.analysis.diagnosis.cause import Case, Cause, Claim, Evidence, Round, Unsized
from proxy.analysis.diagnosis.causes.provider import rivals_of
from proxy.analysis.diagnosis.models import ModelTraffic
from proxy.analysis.diagnosis.prompt_cost import CACHE_SAVES
from proxy.analysis.diagnosis.regression import Vector
from proxy.analysis.diagnosis.rows import Fault, Row
from proxy.analysis.diagnosis.terms import Factor
from proxy.analysis.diagnosis.traffic import Traffic
from proxy.model.enums import FindingCode, NotKnown, Stage
from proxy.model.record import Record

_A_READ_TOKEN, _A_WRITTEN_TOKEN = 0.06, 5  # ms. They only rank a cause whose cost the records cannot show
_AS_TOLD = " The delay is worked out from times that the server reports."
_TO_SHORTEN = {
    "the system prompt": "Shorten the system prompt, and let a tool look up reference text. With a capture, try the "
    "shorter one first: firstword replay CAPTURES --to {model} --system short.txt.",
    "the list of tools": "Shorten the tools' descriptions, and send each tool only when it may be needed.",
    "the tools' results": "Have the tools return only what the answer needs, and drop old results from the history.",
    "the history": "Drop or summarise old messages, and put less retrieved text in each.",
}


def _rows(case: Case) -> list[Row]:
    return [row for charge in case.charges if (row := case.traffic.row_of(charge.part))]


def _places(rows: Sequence[Row]) -> str:
    return f"What changed: {listed(Counter(row.change for row in rows), 'time')}."


def _cache(fault: Fault, case: Case) -> Evidence:
    assert case.model
    rows = [row for row in _rows(case) if row.cache_fault is fault] or [r for r in case.model.rows if r.cache_fault]
    lost = mean(row.cacheable - row.cached for row in rows)
    words = f"{_places(rows)} Each time, the model had to read about {lost:,.0f} tokens again."
    if case.model.prompt.assumes_cache:
        words += f" No request was cached, so the gain assumes that a cache saves {CACHE_SAVES:.0%} of that time."
    if fault is Fault.ITS_OWN:
        words += " Records hold no text, so the gain assumes that the prompts differ in only a few words."
    broken = next((row for row in rows if FindingCode.CACHE_PREFIX_BROKEN in row.record.findings), rows[0])
    if case.model.prompt.is_told:
        words += _AS_TOLD
    return Evidence(words, {"request": broken.record.id})


def _cache_of_unknown_cost(traffic: Traffic) -> Unsized | None:
    unknown = (model for model in traffic.models.values() if model.prompt.assumes_cache)
    rows = [row for model in unknown for row in model.rows if row.cache_fault is Fault.CHANGED]
    if not rows:
        return None
    rows.sort(key=lambda row: FindingCode.CACHE_PREFIX_BROKEN not in row.record.findings)  # `show` marks one of these
    probe = f"firstword probe {shlex.quote(rows[0].record.target)} --system FILE"
    guess = sum(min((row.cacheable - row.cached) * _A_READ_TOKEN, (row.ms or 0) / 2) for row in rows)
    words = f"{_places(rows)} To measure the delay, run {probe}."
    return Unsized(words, [row.record for row in rows], guess)


def _length(case: Case) -> Evidence:
    assert case.model
    rows, prompt = _rows(case), case.model.prompt
    guessed = " (counting four bytes to a token)" if rows[0].record.prompt_tokens is None else ""
    words = (
        f"A typical prompt has {number(median(row.tokens for row in rows))} tokens{guessed}. Each 1,000 that are not "
        f"cached take about {number(1000 * prompt.ms_per_token)} ms. The gain assumes that the prompt is cut to "
        f"{prompt.short:,.0f} tokens."
    )
    if prompt.is_told:
        words += _AS_TOLD
    if 2 * sum(map(_was_not_cached, rows)) > len(rows):
        words += " Most of it repeats and was still not cached, so first check that the server's prompt cache is on."
    rivals, sizes = rivals_of(Factor.SIZE, case.model), sum((_sizes(row.record) for row in rows), Counter[str]())
    if not sizes:
        return Evidence(words, rivals=rivals)
    part, size = sizes.most_common(1)[0]
    words += f" By bytes, its largest part is {part} ({size / sizes.total():.0%})."
    return Evidence(words, rivals=rivals, cure=_TO_SHORTEN[part])


def _sizes(record: Record) -> Counter[str]:
    sizes = record.system_bytes, record.tool_schema_bytes, record.tool_result_bytes, record.history_bytes
    return Counter({part: size or 0 for part, size in zip(_TO_SHORTEN, sizes, strict=True)})


def _was_not_cached(row: Row) -> bool:
    return not row.change and row.cacheable - row.cached > row.tokens / 2


def _unused_tools(case: Case) -> Evidence:
    agents = {charge.part.turn.labels.agent for charge in case.charges}
    names = dict.fromkeys(name for agent, name in case.traffic.unused_tools if agent in agents)
    return Evidence(f"Never called: {', '.join(names)}.")


def _streamed_reasoning(traffic: Traffic) -> Iterator[Claim]:
    for part in traffic.parts[Stage.REASONING]:
        if part.request and FindingCode.REASONING_DELAY in part.request.record.findings and not part.request.has_failed:
            yield Claim((part,), part.ms)


def _other_reasoning(traffic: Traffic) -> Iterator[Claim]:
    return (Claim((part,), part.left) for part in traffic.still_late(Stage.REASONING))


def _hidden_reasoning(model: ModelTraffic) -> Vector:
    if (fitted := model.time.effect_of(Factor.REASONING)).any():
        return fitted
    # The counts are too alike to fit, so take the pace of the tokens that were streamed.
    records = [row.record for row in model.rows if row.record.streamed_tokens > 2 and row.record.first_answer_ms]
    paces = [(each.duration_ms - (each.first_answer_ms or 0)) / each.streamed_tokens for each in records]
    tokens = np.array([row.hidden_reasoning * _reasoned(row) for row in model.rows])
    saved: Vector = np.minimum(tokens * median(paces or [0]), 0.8 * model.time.fit.predicted)
    return saved


def _reasoned(row: Row) -> bool:
    return FindingCode.REASONING_DELAY in row.record.findings


def _reasoning(case: Case) -> Evidence:
    hidden = [row.hidden_reasoning for row in _rows(case) if row.hidden_reasoning]
    return Evidence(
        f"The model usually wrote {median(hidden):,.0f} tokens of reasoning before it answered." if hidden else ""
    )


def _reasoning_of_unknown_cost(traffic: Traffic) -> Unsized | None:
    rows = [row for row in traffic.rows.values() if _reasoned(row) and row.hidden_reasoning]
    if not rows:
        return None
    probe = f"firstword probe {shlex.quote(rows[0].record.target)} --set reasoning_effort=none"
    words = f"The model reasons out of sight before it answers. To measure the delay, run {probe}."
    guess = sum(min(row.hidden_reasoning * _A_WRITTEN_TOKEN, (row.ms or 0) / 2) for row in rows)
    return Unsized(words, [row.record for row in rows], guess)


def _not_streamed(traffic: Traffic) -> Unsized | None:
    turns = (turn for call in traffic.calls for turn in call.turns)
    judged = (turn.last for turn in turns if turn.verdict or turn.not_known is NotKnown.NOT_STREAMED)
    records = [last.record for last in judged if last and last.ok and not last.record.stream]
    if not records:
        return None
    took, probe = mean(each.duration_ms for each in records), f"firstword probe {shlex.quote(records[0].target)}"
    words = f"Callers waited for the whole reply, {duration(took)} on average. To time a stream, run {probe}."
    return Unsized(words, records, took / 2 * len(records))


CAUSES = [
    Cause(
        FindingCode.CACHE_PREFIX_BROKEN,
        "The start of the prompt changes within a call",
        "Keep the tools and the system prompt fixed, so that the provider can cache them. Put facts that change, such "
        "as the time, last. If you capture requests, firstword show {request} PATH marks what changed.",
        saves=lambda model: model.prompt.of_cache[Fault.CHANGED],
        evidence=partial(_cache, Fault.CHANGED),
        unsized=_cache_of_unknown_cost,
        audited=lambda found: "It caused no delay that could be measured. After a hand-off, a change is normal.",
    ),
    Cause(
        "cold_first_turn",
        "First turns miss the cache, as each call has a prompt of its own",
        "Put what differs between calls, such as a name or the time, in a message after the system prompt. If most "
        "of it differs, shorten it instead.",
        saves=lambda model: model.prompt.of_cache[Fault.ITS_OWN],
        evidence=partial(_cache, Fault.ITS_OWN),
    ),
    Cause(
        "long_prompt",
        "A long prompt",
        "Let a tool look up reference text, and shorten the history.",
        saves=lambda model: model.prompt.of_length,
        evidence=_length,
    ),
    Cause(
        "unused_tools",
        "Tools that are never called",
        "Send these tools only when they may be needed. Keep any that are there for safety.",
        saves=lambda model: model.prompt.of_unused_tools,
        evidence=_unused_tools,
    ),
    Cause(
        FindingCode.REASONING_DELAY,
        "Reasoning before the answer",
        'Set reasoning_effort="none", or the lowest that {model} takes, or use a model that does not reason.',
        claims={Round.SEEN: _streamed_reasoning, Round.REST: _other_reasoning},
        saves=_hidden_reasoning,
        evidence=_reasoning,
        unsized=_reasoning_of_unknown_cost,
        is_seen=True,
    ),
    Cause(
        "not_streamed",
        "Replies are not streamed",
        "Send stream=True, so that speech can begin with the first sentence.",
        unsized=_not_streamed,
    ),
]
