"""The four answers in words. The terminal, the page and the weekly summary all say these."""

import math
from enum import StrEnum, auto
from typing import NamedTuple

from proxy.analysis import zone
from proxy.analysis.answers import (
    ENOUGH_CALLS,
    GOOD,
    Advice,
    Answers,
    Direction,
    FirstChange,
    Period,
    Place,
    Trend,
    Waiting,
    Worst,
    WorstVerdict,
    waiting_in,
)
from proxy.analysis.cells import VERDICT_WORDS, duration, model_name, plural, whole_percent
from proxy.analysis.diagnosis.findings import Finding
from proxy.analysis.stats import ENOUGH_FOR_P95
from proxy.analysis.turn_figures import time_of
from proxy.model.enums import Verdict
from proxy.model.totals import BAD_SILENCE_MS, Totals
from proxy.turns.filter import UNKNOWN

BAD_SILENCE = f"over {duration(BAD_SILENCE_MS)}, or no answer"
_UNITS = (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000))


class Tone(StrEnum):
    GOOD = auto()
    WARNING = auto()
    BAD = auto()
    NEUTRAL = auto()


class Said(NamedTuple):
    question: str
    answer: str  # a few words, which are enough alone
    tone: Tone
    details: list[str]  # sentences, the most needed first
    note: str = ""  # what the terms mean, or what was compared


def in_words(answers: Answers) -> list[Said]:
    return [
        say_waiting(answers.totals),
        say_trend(answers.trend),
        say_worst(answers.worst),
        say_first_change(answers.first_change),
    ]


def as_json(answers: Answers) -> dict[str, object]:
    """Each answer as a code, its figures, and its words."""
    trend, finding = answers.trend, answers.first_change.finding
    places = [
        {"label": place.label, "name": place.name, "others_on_time": place.others_on_time} | _figures(place.totals)
        for place in answers.worst.places
    ]
    parts: dict[str, dict[str, object]] = {
        "waiting": {
            "answer": answers.waiting,
            **_figures(answers.totals),
            "dead_air_p50_ms": answers.totals.dead_air_p50_ms,
            "dead_air_p95_ms": answers.totals.dead_air_p95_ms,
        },
        "trend": {"answer": trend.direction, "now": _period(trend.now), "before": _period(trend.before)},
        "worst": {"answer": answers.worst.standing, "places": places},
        "first_change": {
            "answer": answers.first_change.advice,
            "code": finding.code if finding else None,
            "on_time_after": finding.on_time_after if finding else None,
        },
    }
    texts = (" ".join([said.answer, *said.details, said.note]).strip() for said in in_words(answers))
    return {name: part | {"text": text} for (name, part), text in zip(parts.items(), texts, strict=True)}


def _figures(totals: Totals) -> dict[str, object]:
    return {
        "turns": totals.turns,
        "on_time": totals.on_time if totals.turns else None,
        "calls": totals.calls,
        "calls_with_bad_silence": totals.bad_calls,
    }


def _period(window: Period | None) -> dict[str, object] | None:
    if window is None:
        return None
    return {"since": time_of(window.since), "until": time_of(window.until), **_figures(window.totals)}


_WAITING = {
    Waiting.NO: ("No", Tone.GOOD),
    Waiting.SOMETIMES: ("Sometimes", Tone.WARNING),
    Waiting.YES: ("Yes", Tone.BAD),
}


def say_waiting(totals: Totals) -> Said:
    question, waiting = "Are callers waiting too long?", waiting_in(totals)
    if waiting is Waiting.NOT_KNOWN:
        return Said(question, "Not known: no turn could be judged.", Tone.NEUTRAL, [])
    word, tone = _WAITING[waiting]
    if waiting is Waiting.NO and totals.turns < ENOUGH_FOR_P95:
        word = "Not so far"
    elif waiting is Waiting.NO and not totals.with_timings:
        word = "No, for the model's part"
    details = [verdicts_in_words(totals), dead_air_in_words(totals), bad_calls_in_words(totals)]
    only = "only " if waiting is Waiting.YES and totals.on_time >= 0.01 else ""
    answer = f"{word}: {only}{whole_percent(totals.on_time)} of turns were on time"
    if waiting is Waiting.SOMETIMES and totals.on_time >= GOOD:
        answer += f", but {whole_percent(totals.bad_calls / totals.calls)} of calls had a bad silence"
    return Said(question, f"{answer}.", tone, list(filter(None, details)), what_dead_air_is(totals))


def verdicts_in_words(totals: Totals) -> str:
    judged = [verdict for verdict in Verdict if verdict is not Verdict.UNKNOWN and totals.verdicts.get(verdict)]
    counts = [f"{totals.verdicts[verdict]:,} {VERDICT_WORDS[verdict]}" for verdict in judged]
    text = f"{plural(totals.turns, 'turn')}: {', '.join(counts)}."
    if unknown := totals.verdicts.get(Verdict.UNKNOWN):
        text += f" Another {unknown:,} could not be judged."
    return text


def dead_air_in_words(totals: Totals) -> str:
    typical, slow = totals.dead_air_p50_ms, totals.dead_air_p95_ms
    if typical is None or slow is None:
        return ""
    if math.isinf(typical):
        return "Dead air has no p50 or p95, because most turns got no answer."
    start = f"Dead air was {duration(typical)} in a typical turn (p50)"
    if math.isinf(slow):
        return f"{start}. The slowest 5% (p95) got no answer."
    few = ", from few turns" if totals.turns < ENOUGH_FOR_P95 else ""
    return f"{start}, and {duration(slow)} in a slow one (p95{few})."


def bad_calls_in_words(totals: Totals) -> str:
    return f"{totals.bad_calls:,} of {plural(totals.calls, 'call')} had a bad silence ({BAD_SILENCE})."


def what_dead_air_is(totals: Totals) -> str:
    timed = "from the caller's last word to the agent's voice"
    untimed = "from the request to the model's first phrase"
    if totals.with_timings == totals.turns:
        return f"Dead air is a turn's longest silence, {timed}."
    if not totals.with_timings:
        return f"Dead air is a turn's longest silence, here only {untimed}. Callers wait longer than this."
    return (
        f"Dead air is a turn's longest silence, {timed}. In {whole_percent(1 - totals.with_timings / totals.turns)} "
        f"of turns it is only {untimed}, so callers waited longer."
    )


_DIRECTIONS = {
    Direction.BETTER: ("Better.", Tone.GOOD),
    Direction.WORSE: ("Worse.", Tone.BAD),
    Direction.MIXED: ("Better in one way, and worse in another.", Tone.WARNING),
    Direction.SAME: ("About the same.", Tone.NEUTRAL),
    Direction.TOO_FEW: ("Too few calls to say.", Tone.NEUTRAL),
    Direction.NOTHING_BEFORE: ("There are no earlier calls to compare with.", Tone.NEUTRAL),
    Direction.NOT_COMPARABLE: ("The two periods were not measured alike.", Tone.NEUTRAL),
}


def say_trend(trend: Trend) -> Said:
    question, (answer, tone) = "Is it better or worse than before?", _DIRECTIONS[trend.direction]
    if not (trend.now and trend.before):
        return Said(question, answer, tone, [])
    now, before = trend.now.totals, trend.before.totals
    if not before.turns:
        return Said(question, answer, tone, [], f"The period before is {_times(trend.before)}.")
    if trend.direction is Direction.NOT_COMPARABLE:
        shares = (whole_percent(each.with_timings / each.turns) for each in (before, now))
        details = ["Turns with the agent's timings, which show more of the silence: {} before, {} now.".format(*shares)]
    elif min(now.calls, before.calls) < ENOUGH_CALLS:
        details = [f"It takes {ENOUGH_CALLS} calls in each period. There were {before.calls:,}, then {now.calls:,}."]
    else:
        bad_before, bad_now = (whole_percent(each.bad_calls / each.calls) for each in (before, now))
        details = [
            f"Turns on time: {whole_percent(before.on_time)} before, {whole_percent(now.on_time)} now.",
            f"Calls with a bad silence: {bad_before} before, {bad_now} now.",
        ]
        if trend.direction is Direction.TOO_FEW:
            details.append("With so few calls, that could be chance.")
    return Said(question, answer, tone, details, _periods(trend.now, trend.before, trend.is_of_halves))


def _times(window: Period) -> str:
    return zone.between(window.since, window.until)


def _periods(now: Period, before: Period, is_of_halves: bool) -> str:
    if is_of_halves:
        return f'"Now" is the later half of the calls, from {zone.moment(now.since)}. "Before" is the earlier half.'
    length = now.until - now.since
    if before.until - before.since == length and (round_length := length_in_words(length)):
        return f'"Now" is the {round_length} from {zone.moment(now.since)}, and "before" is the {round_length} before.'
    return f'"Now" is {_times(now)}, and "before" is from {zone.moment(before.since)} until then.'


def length_in_words(ms: int) -> str:
    """Nothing, unless it is a round length."""
    for unit, size in _UNITS:
        if ms >= size and not ms % size:
            return unit if ms == size else plural(ms // size, unit)
    return ""


_STANDINGS = {
    WorstVerdict.NOWHERE: ("Nowhere stands out.", "No agent, model or language is clearly behind the others."),
    WorstVerdict.TOO_FEW: ("Too few calls to say.", ""),
    WorstVerdict.ONLY_ONE: ("Nowhere stands out.", "These calls all have the same agent, model and language."),
}


def say_worst(worst: Worst) -> Said:
    question = "Where is it worst?"
    if not worst.places:
        answer, detail = _STANDINGS[worst.standing]
        return Said(question, answer, Tone.NEUTRAL, [detail] if detail else [])
    first, *others = worst.places
    name = place_in_words(first.label, first.name)
    alike = [place for place in others if place.totals.verdicts == first.totals.verdicts]
    details = [f"{_behind(first)}."]
    if alike:  # the same turns, so either may be to blame
        details[0] += (
            f" The figures of {' and '.join(place_in_words(each.label, each.name) for each in alike)} are the same."
        )
    details += [
        f"Also {place_in_words(each.label, each.name)}: {_behind(each)}." for each in others if each not in alike
    ]
    return Said(question, f"{name[0].upper()}{name[1:]}.", Tone.BAD, details)


def _behind(place: Place) -> str:
    own, others = whole_percent(place.totals.on_time), whole_percent(place.others_on_time)
    return f"{own} of {plural(place.totals.turns, 'turn')} were on time, against {others} for other {place.label}s"


def place_in_words(label: str, name: str) -> str:
    if label == "model":
        name = model_name(name)
    return f"turns that name no {label}" if name == UNKNOWN else f"{label} {name}"


_ADVICE = {
    Advice.NOTHING_NEEDED: ("Nothing needs changing.", Tone.GOOD),
    Advice.NO_CAUSE_FOUND: ("No one cause stands out. Look at the worst calls.", Tone.WARNING),
    Advice.NOT_KNOWN: ("Not known, until some turns can be judged.", Tone.NEUTRAL),
}


def say_first_change(change: FirstChange) -> Said:
    question, finding = "What should be changed first?", change.finding
    if not finding:
        optional = [f'Replies could be quicker still: see "{change.optional.title}".'] if change.optional else []
        return Said(question, *_ADVICE[change.advice], optional)
    details = [gain_of(finding), f"What to do: {finding.cure}"]
    return Said(question, f"{finding.title}.", Tone.WARNING, list(filter(None, details)))


def gain_of(finding: Finding) -> str:
    """What its cure is worth."""
    if finding.gone_in_release:
        return f"It may be cured already: it is all but gone in the latest calls, on release {finding.gone_in_release}."
    now, after = finding.on_time_now, finding.on_time_after
    if finding.size_unknown:
        return "These records cannot show what fixing it would gain."
    if now is None:
        return ""
    answered = f"{plural(finding.lost_turns, 'more turn')} would get an answer" if finding.lost_turns else ""
    if after is None:
        return f"If this is fixed, {answered}."
    if whole_percent(after) != whole_percent(now):
        on_time = f"turns on time would go from {whole_percent(now)} to about {whole_percent(after)}"
        return f"If this is fixed, {on_time}, and {answered}." if answered else f"If this is fixed, {on_time}."
    gain = answered or f"those waits would be about {duration(finding.estimated_saving_ms or 0)} shorter"
    if now == 1:
        return f"If this is fixed, {gain}."
    return f"If only this is fixed, {gain}, but turns on time would stay at {whole_percent(now)}."
