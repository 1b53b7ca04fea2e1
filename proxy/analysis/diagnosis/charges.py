"""Gives each millisecond of each silence to at most one cause."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from proxy.analysis.diagnosis.cause import Cause, Charge, Claim, Round
from proxy.analysis.diagnosis.parts import SilencePart
from proxy.analysis.diagnosis.traffic import Traffic
from proxy.model.enums import Stage


def charges_of(causes: Iterable[Cause], traffic: Traffic) -> dict[Cause, list[Charge]]:
    charges: defaultdict[Cause, list[Charge]] = defaultdict(list)
    for each in Round:
        claims = [(cause, claim) for cause in causes for claim in _claims(cause, each, traffic)]
        asked: defaultdict[tuple[SilencePart, ...], float] = defaultdict(float)
        for _, claim in claims:
            asked[claim.parts] += claim.ms
        # No saving is larger than the wait that it comes out of.
        granted = {parts: min(1, sum(part.left for part in parts) / (ms or 1)) for parts, ms in asked.items()}
        for cause, claim in claims:
            charge = _charge(claim, claim.ms * granted[claim.parts])
            if charge.ms > 0 or (charge.of_the_end_ms is not None and not claim.parts[0].ms):
                charges[cause].append(charge)
    return charges


def _claims(cause: Cause, each: Round, traffic: Traffic) -> Iterator[Claim]:
    if each in cause.claims:
        yield from (claim for claim in cause.claims[each](traffic) if claim.ms >= 0)
    if each is Round.INFERRED and cause.saves:
        saved: dict[str, float] = {}
        for model in traffic.models.values():
            if (own := cause.saves(model)).any():
                saved |= {row.record.id: ms for row, ms in zip(model.rows, own.tolist(), strict=True) if ms > 0}
        for request_id, ms in saved.items():
            traffic.saved[request_id] += ms
        for part in traffic.parts[Stage.MODEL] if saved else ():
            if part.request and part.id in saved and traffic.is_waiting_for_a_model(part):
                yield Claim((part,), saved[part.id])


def _charge(claim: Claim, ms: float) -> Charge:
    silence, taken, of_the_end = claim.parts[0].silence, 0.0, None
    for part in claim.parts:
        own = min(part.left, ms - taken)
        part.left -= own
        taken += own
        if part.is_last and silence.never_ended and (own or not part.ms):
            of_the_end = own
    silence.charged += taken
    return Charge(claim.parts[0], taken, claim.subject, taken if claim.alone_ms is None else claim.alone_ms, of_the_end)
