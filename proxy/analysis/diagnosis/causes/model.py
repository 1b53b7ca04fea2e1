"""The model's time that nothing more specific explains: a few replies that are slow, or all of them."""

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median

from proxy.analysis.cells import duration, model_name, plural
from proxy.analysis.diagnosis.cause import Case, Cause, Claim, Evidence, Round
from proxy.analysis.diagnosis.model_time import ENOUGH
from proxy.analysis.diagnosis.models import Race
from proxy.analysis.diagnosis.parts import SilencePart
from proxy.analysis.diagnosis.prompt_cost import SHORT_PROMPT
from proxy.analysis.diagnosis.traffic import Traffic
from proxy.model.enums import Stage
from proxy.model.timing import DIRECT

_FEWEST_IN_A_TAIL = 4  # requests. Fewer are charged only where they made a turn late
_A_HANG = 1000  # ms after which a request that the agent sent again was given up for being slow
_FASTER = 0.75  # of the usual time


def _waiting(traffic: Traffic, parts: Iterable[SilencePart]) -> Iterator[SilencePart]:
    return filter(traffic.is_waiting_for_a_model, parts)


def _allowance(traffic: Traffic, part: SilencePart) -> float:
    """A framework's own time for the model ends with its first sentence."""
    return traffic.allowance_of(part) + (0 if part.request else traffic.allowance_of(part, Stage.FIRST_SENTENCE))


def _is_usually_slow(traffic: Traffic, part: SilencePart) -> bool:
    return (traffic.usual_ms(part) or 0) > _allowance(traffic, part)


def _slow_replies(traffic: Traffic) -> Iterator[Claim]:
    """What a backup would save."""
    saved, is_a_tail = dict[str, float](), {}
    for name, model in traffic.models.items():
        saved |= {row.record.id: ms for row, ms in zip(model.rows, model.race.saved.tolist(), strict=True) if ms > 0}
        is_a_tail[name] = model.race.is_slow.sum() >= _FEWEST_IN_A_TAIL
    for part in _waiting(traffic, traffic.parts[Stage.MODEL]):
        usual, is_late = traffic.usual_ms(part), part.silence.is_too_long
        if part.request and part.id in saved and (is_late or is_a_tail[part.target]):
            yield Claim((part,), min(saved[part.id], traffic.model_ms(part) - (usual or 0)))
        elif part.is_hung and is_late and usual and traffic.model_ms(part) > usual:  # a fit may have too few to show it
            yield Claim((part,), traffic.model_ms(part) - usual)
        elif not part.request and is_late and part.ms > 2 * (usual or 0):
            yield Claim((part,), part.ms - 2 * usual if usual else part.ms - _allowance(traffic, part))
    for part in traffic.parts[Stage.RETRIES]:
        if part.request and part.request.was_left and part.request.record.duration_ms > _A_HANG:
            yield Claim((part,), part.left)


def _somewhat_slow_replies(traffic: Traffic) -> Iterator[Claim]:
    for part in _waiting(traffic, traffic.still_late(Stage.MODEL)):
        if not _is_usually_slow(traffic, part):
            yield Claim((part,), part.left - _allowance(traffic, part))
    yield from (Claim((part,), part.left) for part in traffic.still_late(Stage.RETRIES))


def _tail(case: Case) -> Evidence:
    parts = {charge.part.id: charge.part for charge in case.charges}.values()
    hung = sum(part.is_hung for part in parts)
    words = "Neither the prompt nor the load explains them. " if _can_explain(case) else ""
    if hung:
        words = f"The agent gave up on the model {plural(hung, 'time')} before it answered. "
    if not case.model:
        cure = "Give the agent a fallback model with a short timeout, or point its LLM at firstword and add a backup."
        return Evidence(words.strip(), cure=cure)
    race, has_backup = case.model.race, any(part.record and part.record.attempts for part in parts)
    blanks = {"backup_after": race.after_ms, "share": f"{min(100, max(5, 5 * math.ceil(race.extra_requests * 25)))}%"}
    blanks["do"] = "set" if has_backup else "add"
    cost = case.model.cost_of_racing(race.extra_requests)
    if 2 * race.is_slow.sum() >= len(race.is_slow):
        cure = "Ask another model when a reply is slow. Under upstreams.{upstream}, {do} backup: "
        cure += "{{upstream: OTHER, model: MODEL, after: {backup_after}ms, max_share: {share}}}"
        words += f"So many are slow that the backup should be another model. It would add {_extra(race)}."
        return Evidence(f"{words} {cost}", blanks, cure=cure)
    return Evidence(f"{words}{_what_a_backup_does(race)} {cost}", blanks)


def _can_explain(case: Case) -> bool:
    return case.model is not None and len(case.model.rows) >= ENOUGH


def _extra(race: Race) -> str:
    return f"{max(race.extra_requests, 0.01):.0%} more requests"


def _what_a_backup_does(race: Race) -> str:
    words = f"A backup after {race.after_ms:,} ms would answer these sooner, for {_extra(race)}."
    moves = [
        f"from {duration(now)} to {duration(then)} at {name}"
        for name, now, then in zip(("p95", "p99"), race.now_ms, race.then_ms, strict=True)
        if then < 0.95 * now
    ]
    if moves:
        words += f" The time to the first answer would go {', and '.join(moves)}."
    return f"{words} This assumes that the second try is usually not slow too."


def _usual_time(traffic: Traffic) -> Iterator[Claim]:
    for part in _waiting(traffic, traffic.late(Stage.MODEL)):
        if _is_usually_slow(traffic, part):
            unheard = max(0, traffic.model_ms(part) - part.ms)  # it passed during speech, or during another stage
            yield Claim((part,), part.left + unheard - _allowance(traffic, part))


def _slow_writing(traffic: Traffic) -> Iterator[Claim]:
    for part in traffic.still_late(Stage.MODEL):
        if part.is_writing:
            yield Claim((part,), part.left - traffic.allowance_of(part, Stage.FIRST_SENTENCE), "writing")


def _slow_model(case: Case) -> Evidence:
    traffic, costs = case.traffic, Counter[tuple[str, str, str | None]]()
    for charge in case.charges:
        costs[charge.part.target, charge.part.turn.labels.agent, charge.part.turn.labels.language] += round(charge.ms)
    target, agent, language = worst = costs.most_common(1)[0][0]
    overall = traffic.usual.get((target, None, None), 0)
    usual = traffic.usual.get(worst, overall)
    whose = ""
    if usual * _FASTER > overall:
        whose = f" for agent {agent} in {language}" if language else f" for agent {agent}"
    words = (
        f"Apart from other causes, the model usually takes {duration(usual)} to begin{whose}. The gain assumes a "
        f"model that takes {duration(traffic.allowances[Stage.MODEL])}."
    )
    if writing := [charge.part.ms for charge in case.charges if charge.subject]:
        if len(writing) == len(case.charges):
            words = "The model begins in time."
        words += (
            f" It was slow to finish a tool call or a reply {plural(len(writing), 'time')}, and that usually took "
            f"{duration(median(writing))}."
        )
    others = {name: ms for (name, agent, _), ms in traffic.usual.items() if agent is None and ms < _FASTER * usual}
    faster = sorted((name for name in others if name != target), key=others.__getitem__)[:2]
    named = " and ".join(f"{model_name(name)} usually takes {duration(others[name])}" for name in faster)
    blanks = {
        "faster": f" In these records, {named}." if faster else "",
        "other": " ".join(map(shlex.quote, faster)) or "UPSTREAM:OTHER_MODEL",
    }
    if target.startswith(f"{DIRECT}:"):  # that is no upstream, so it cannot be probed
        cure = "Move to a faster model or provider.{faster} Try it on some calls, and run firstword compare --by model."
        return Evidence(words, blanks, cure=cure)
    return Evidence(words, blanks, _unpriced_prompts(case))


def _unpriced_prompts(case: Case) -> dict[str, str]:
    """The causes that may be a part of it, where the records cannot show what a token costs."""
    model = case.model
    if not model or model.prompt.is_told or model.time.shows_size:
        return {}
    probe = f"firstword probe {model.quoted} --system FILE"
    if any(row.cache_fault for row in model.rows):
        return {"cache_prefix_broken": probe}
    return {"long_prompt": probe} if median(row.tokens - row.cached for row in model.rows) > SHORT_PROMPT else {}


CAUSES = [
    Cause(
        "slow_tail",
        "Some replies are far slower than the rest",
        "Send a slow request a second time. You pay for both, and the agent gets one reply. "
        "In firstword's config, under upstreams.{upstream}, {do} "
        "backup: {{after: {backup_after}ms, max_share: {share}}}",
        claims={Round.UNUSUAL: _slow_replies, Round.REST: _somewhat_slow_replies},
        evidence=_tail,
    ),
    Cause(
        "slow_model",
        "The model is too slow for a call",
        "Move to a faster model or provider.{faster} To compare them, run firstword probe {model} {other}.",
        claims={Round.USUAL: _usual_time, Round.REST: _slow_writing},
        evidence=_slow_model,
        is_last_resort=True,
    ),
]
