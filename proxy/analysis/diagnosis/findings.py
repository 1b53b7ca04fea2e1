"""The causes of the callers' silence, ranked by their harm, and what else the audit found."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from msgspec import Struct

from proxy.analysis.cells import listed, model_name
from proxy.analysis.diagnosis.audited import Audit, Audited
from proxy.analysis.diagnosis.cause import Case, Cause, CauseKind, Charge, Evidence, Unsized
from proxy.analysis.diagnosis.causes import CAUSES
from proxy.analysis.diagnosis.charges import charges_of
from proxy.analysis.diagnosis.forecast import Forecast, forecasts
from proxy.analysis.diagnosis.parts import SilencePart
from proxy.analysis.diagnosis.sample import CallSample
from proxy.analysis.diagnosis.traffic import Traffic
from proxy.model.enums import Stage, Verdict
from proxy.model.record import Record
from proxy.model.timing import DIRECT
from proxy.turns.filter import UNKNOWN
from proxy.turns.turn import Labels, Turn

_MINOR_SHARE, _MINOR_LOST = 0.02, 0.005  # of the silence and of the turns on time, and of the turns
_LEAST_PER_TURN = 20  # ms, for a cause that is not seen outright, unless it makes turns late
_A_LATE_TURN, _A_LOST_TURN = 1000, 5000  # ms of silence that are as much harm
_GIVES_UP = 10_000  # ms. A caller waits no longer, so a longer silence does no more harm
_GONE = 0.1  # of what a cause used to cost each call
_WOULD_SHOW_IN = 5  # calls, at its earlier rate. Fewer could be missed by chance


class Finding(Struct, frozen=True, kw_only=True):
    code: str
    kind: CauseKind
    title: str
    requests: int
    evidence: str
    cure: str
    example_call_id: str | None
    estimated_saving_ms: float | None = None  # on each of those requests
    explained_ms: float | None = None  # on all of them
    share: float | None = None  # of the turns' silence
    turns: int | None = None  # in which it explains some silence
    on_time_now: float | None = None  # a share of all turns
    on_time_after: float | None = None  # this cure alone
    lost_turns: int = 0  # that failed or went unanswered
    size_unknown: bool = False
    minor: bool = False  # it makes next to no turn late, and is not known to cost much
    cannot_tell_from: tuple[str, ...] = ()
    backup_after_ms: int | None = None
    worst_call_ids: tuple[str, ...] = ()  # those in which it explains the most silence
    gone_in_release: str | None = None  # the one that is running, if the cause belongs to those before it


class Explained(Struct, frozen=True):
    """The silence of all the turns that have a verdict other than `unknown`."""

    total_ms: float
    unexplained_ms: float
    sampled_requests: int | None  # None: the diagnosis is of all the requests
    over_budget_ms: float
    over_budget_unexplained_ms: float
    unnamed_ms: float  # of that last, in the stage `other`


class _Ranked(NamedTuple):
    harm: float
    finding: Finding


class Diagnosis:
    def __init__(
        self, sample: CallSample, audit: Audit, on_time: float | None, allowances: Mapping[Stage, float] | None = None
    ) -> None:
        """`on_time` is the share of all turns, and not only of the sample's."""
        self._scale, self._audit, self._on_time = sample.scale, audit, on_time
        self.traffic = traffic = Traffic(sample.calls, allowances or {}, audit.unused_tools())
        self._total = sum(silence.ms for silence in traffic.silences)
        self._over = sum(silence.over_ms for silence in traffic.silences)
        self._charges = charges_of(CAUSES.values(), traffic)
        self._forecasts = forecasts(self._charges, traffic)
        self._reported = {cause: own for cause, own in self._charges.items() if self._is_worth_telling(cause)}
        ranked = sorted(self._delays(), key=lambda each: (each.finding.minor, -each.harm, each.finding.code))
        others = [
            _audited(CAUSES[code], found)
            for code, found in audit.found.items()
            if CAUSES[code].kind is not CauseKind.DELAY
        ]
        others.sort(key=lambda finding: (finding.kind, -finding.requests, finding.code))
        self.findings = [each.finding for each in ranked] + others

    @property
    def silence(self) -> Explained:
        over = {silence: silence.over_ms for silence in self.traffic.silences if silence.over_ms}
        for charge in (charge for own in self._reported.values() for charge in own if charge.part.silence in over):
            over[charge.part.silence] = max(0, over[charge.part.silence] - charge.ms)
        others = {silence: _left_in_other(self.traffic.silences[silence]) for silence in over}
        explained = sum(finding.explained_ms or 0 for finding in self.findings)
        return Explained(
            total_ms=round(self._total * self._scale),
            unexplained_ms=round(self._total * self._scale - explained),
            sampled_requests=sum(len(call.records) for call in self.traffic.calls) if self._scale > 1 else None,
            over_budget_ms=round(self._over * self._scale),
            over_budget_unexplained_ms=round(sum(over.values()) * self._scale),
            unnamed_ms=round(sum(min(ms, others[silence]) for silence, ms in over.items()) * self._scale),
        )

    @cached_property
    def turn_ids(self) -> dict[str, frozenset[str]]:
        """For each finding's code, the sample's turns that it is about."""
        return {finding.code: frozenset(self._turn_ids(CAUSES[finding.code])) for finding in self.findings}

    def _turn_ids(self, cause: Cause) -> Iterator[str]:
        if cause in self._reported:
            yield from (charge.part.turn.id for charge in self._reported[cause])
            return
        unsized = cause.unsized(self.traffic)
        ids = {record.id for record in unsized.records} if unsized else set()
        for turn in (turn for call in self.traffic.calls for turn in call.turns):
            records = (request.record for request in (*turn.requests, *turn.side_requests))
            if any(record.id in ids or cause.code in record.findings for record in records):
                yield turn.id

    def _is_worth_telling(self, cause: Cause) -> bool:
        charges = self._charges[cause]
        over = sum(min(charge.ms, charge.part.silence.over_ms) for charge in charges)
        return (
            cause.is_seen
            or self._forecasts[cause].lost_turns > 0
            or sum(charge.ms for charge in charges) >= _LEAST_PER_TURN * len(self.traffic.turns)
            or over > _MINOR_SHARE / 2 * self._over
        )

    def _delays(self) -> Iterator[_Ranked]:
        sized = {cause: self._sized(cause, own, self._forecasts[cause]) for cause, own in self._reported.items()}
        yield from sized.values()
        for cause in CAUSES.values():
            if cause.kind is not CauseKind.DELAY or cause in self._reported:
                continue
            if unsized := cause.unsized(self.traffic):
                yield self._unsized(cause, unsized, sized)
            elif cause not in self._charges and (found := self._audit.found.get(cause.code)):
                yield _Ranked(0, _audited(cause, found, minor=True))

    def _sized(self, cause: Cause, charges: Sequence[Charge], forecast: Forecast) -> _Ranked:
        costs, by_call, ms = Counter[str](), Counter[str](), sum(charge.ms for charge in charges)
        for charge in charges:
            costs[charge.part.target] += round(charge.ms)
            by_call[charge.part.turn.call_id] += round(charge.ms)
        model = costs.most_common(1)[0][0]
        own = sorted((charge for charge in charges if charge.part.target == model), key=lambda charge: charge.ms)
        example = own[len(own) * 9 // 10].part  # bad, but no freak
        evidence = cause.evidence(Case(charges, self.traffic, self.traffic.models.get(model)))
        touched = {charge.part.id for charge in charges}
        doubts = (
            f'The cause may instead be "{CAUSES[rival].title}". To find out, run {command}.'
            for rival, command in evidence.rivals.items()
        )
        words = " ".join(filter(None, [evidence.words, *doubts, self._models_in(charges)]))
        turns, gain, now = len(self.traffic.turns), forecast.gain, self._on_time
        finding = _finding(
            cause,
            example.record or example.turn.labels,
            evidence._replace(words=words),
            requests=round(len(touched) * self._scale),
            example_call_id=example.turn.call_id,
            estimated_saving_ms=round(ms / len(touched), 1),
            explained_ms=round(ms * self._scale),
            share=ms / (self._total or 1),
            turns=round(len({charge.part.turn for charge in charges}) * self._scale),
            on_time_now=now,
            on_time_after=None if now is None or gain is None else min(1.0, now + gain),
            lost_turns=round(forecast.lost_turns * self._scale),
            minor=_ms_that_matters(cause, charges) < _MINOR_SHARE * self._total
            and forecast.made_on_time < _MINOR_SHARE * turns
            and forecast.lost_turns <= _MINOR_LOST * turns,
            cannot_tell_from=tuple(evidence.rivals),
            backup_after_ms=evidence.blanks.get("backup_after"),
            worst_call_ids=tuple(call_id for call_id, _ in by_call.most_common(10)),
            gone_in_release=_gone_in_release(charges, self.traffic.turns),
        )
        endured = sum(min(charge.ms, _GIVES_UP) for charge in charges)
        return _Ranked(endured + _A_LATE_TURN * forecast.made_on_time + _A_LOST_TURN * forecast.lost_turns, finding)

    def _models_in(self, charges: Sequence[Charge]) -> str:
        """Nothing, for time in which no model had a part."""
        parts = (charge.part for charge in charges)
        turns = {(part.turn, part.target) for part in parts if part.request or part.stage is Stage.MODEL}
        counts = Counter(target for _, target in turns)
        return _seen_on({target: round(count * self._scale) for target, count in sorted(counts.items())}, "turn")

    def _unsized(self, cause: Cause, unsized: Unsized, sized: Mapping[Cause, _Ranked]) -> _Ranked:
        ids, harm = {record.id for record in unsized.records}, unsized.guess_ms
        for other in (other for other in sized if other.is_last_resort):
            charges = self._reported[other]
            if 2 * sum(each.ms for each in charges if each.part.id in ids) >= sum(each.ms for each in charges):
                harm = max(harm, sized[other].harm + 1)  # it may be all of that, and is the easier to cure
        late = (turn for turn in self.traffic.turns if turn.verdict is not Verdict.MET)
        in_late_turns = sum(any(each.record.id in ids for each in turn.requests) for turn in late)
        found = self._audit.found.get(cause.code)  # the page lists those that the audit found
        where = _seen_on(found.models if found else Counter(record.target for record in unsized.records), "request")
        finding = _finding(
            cause,
            unsized.records[0],
            Evidence(f"{unsized.words} {where}"),
            requests=found.models.total() if found else round(len(ids) * self._scale),
            example_call_id=unsized.records[0].call_id,
            on_time_now=self._on_time,
            size_unknown=True,
            minor=harm <= _MINOR_SHARE * self._total and in_late_turns < _MINOR_SHARE * len(self.traffic.turns),
        )
        return _Ranked(harm, finding)


def _gone_in_release(charges: Sequence[Charge], turns: Sequence[Turn]) -> str | None:
    """The latest calls, since any other release of their agents last ran, are set against all the earlier ones."""
    agents = {charge.part.turn.labels.agent for charge in charges}
    own = sorted((turn for turn in turns if turn.labels.agent in agents), key=lambda turn: turn.start)
    running = {turn.labels.agent: turn.labels.release for turn in own}
    latest = takewhile(lambda turn: turn.labels.release == running[turn.labels.agent], reversed(own))
    new = {turn.call_id for turn in latest}
    old, charged = {turn.call_id for turn in own} - new, {charge.part.turn.call_id for charge in charges}
    if not old or len(charged & old) / len(old) * len(new) < _WOULD_SHOW_IN:
        return None
    in_new, in_old = (sum(each.ms for each in charges if each.part.turn.call_id in ids) for ids in (new, old))
    names = sorted({release or UNKNOWN for release in running.values()})
    return " and ".join(names) if in_new / len(new) < _GONE * in_old / len(old) else None


def _ms_that_matters(cause: Cause, charges: Sequence[Charge]) -> float:
    return sum(charge.ms for charge in charges if charge.part.silence.is_too_long or not cause.is_a_choice)


def _seen_on(targets: Mapping[str, int], noun: str) -> str:
    named = {model_name(target): count for target, count in targets.items() if target != f"{DIRECT}:{UNKNOWN}"}
    if len(targets) > 1:
        return f"Seen on {listed(named, noun)}."
    return "".join(f"Seen on {name}." for name in named)


def _left_in_other(parts: Sequence[SilencePart]) -> float:
    return sum(part.left for part in parts if part.stage is Stage.OTHER)


def _audited(cause: Cause, found: Audited, *, minor: bool = False) -> Finding:
    evidence = Evidence(f"{cause.audited(found)} {_seen_on(found.models, 'request')}".strip())
    example = found.example
    return _finding(
        cause, example, evidence, requests=found.models.total(), example_call_id=example.call_id, minor=minor
    )


def _finding(cause: Cause, example: Record | Labels, evidence: Evidence, **figures: Any) -> Finding:
    cure = cause.cure_for(example, evidence)
    return Finding(code=cause.code, kind=cause.kind, title=cause.title, evidence=evidence.words, cure=cure, **figures)
