"""Requests that failed or stalled, and the speech services that did."""

from collections import Counter
from collections.abc import Callable, Iterator
from statistics import median

from proxy.analysis.cells import FAILURE_WORDS, duration, listed, plural
from proxy.analysis.diagnosis.cause import BACKUP_ELSEWHERE, Case, Cause, Claim, Evidence, Round
from proxy.analysis.diagnosis.parts import SilencePart
from proxy.analysis.diagnosis.traffic import Traffic
from proxy.model.enums import Outcome, Stage, Verdict
from proxy.model.record import HELD_UP_MS, OVERLOADED, AttemptRecord, Record
from proxy.model.timing import TimedError
from proxy.turns.turn import Turn

_LIMITED, _ERRORS, _UNREACHABLE, _OVERLOADED = "rate_limited", "provider_errors", "unreachable", "proxy_overloaded"
_AGENTS_ERROR = "an error that the agent reported"
_SPEECH = (Stage.TRANSCRIPTION, Stage.SYNTHESIS)
_USUAL_LAG = 10  # ms

Failure = Record | AttemptRecord


def _failure_in(part: SilencePart) -> Failure | None:
    if not part.request:
        return None
    record = part.request.record
    if part.stage is Stage.RETRIES and record.failed_over:
        return record.attempts[0]
    return record if part.request.has_failed else None


def _code_of(failure: Failure) -> str | None:
    error = failure.error or "" if isinstance(failure, Record) else ""
    if failure.outcome is Outcome.REJECTED:
        return _OVERLOADED if error == OVERLOADED else None
    if failure.outcome is Outcome.CONNECT_ERROR:
        return _UNREACHABLE
    return _LIMITED if failure.status == 429 or "rate_limit" in error or "RESOURCE_EXHAUSTED" in error else _ERRORS


def _words_for(failure: Failure) -> str:
    status = failure.status if failure.outcome is Outcome.HTTP_ERROR else FAILURE_WORDS.get(failure.outcome, "too slow")
    error = failure.error if isinstance(failure, Record) else None
    return f'{status} "{error}"' if error and error != f"http_{status}" else str(status)


def _failed_with(code: str) -> Callable[[Traffic], Iterator[Claim]]:
    def claims(traffic: Traffic) -> Iterator[Claim]:
        for stage in (Stage.PROXY, Stage.CONNECTING, Stage.RETRIES, Stage.MODEL, Stage.REASONING, Stage.FIRST_SENTENCE):
            for part in traffic.parts[stage]:
                if (failure := _failure_in(part)) and _code_of(failure) == code:
                    yield Claim((part,), part.ms, _words_for(failure))

    return claims


def _provider_errors(traffic: Traffic) -> Iterator[Claim]:
    yield from _failed_with(_ERRORS)(traffic)
    for silence, parts in traffic.silences.items():
        if silence.never_ended and silence.turn.verdict is Verdict.FAILED and not silence.turn.requests:
            yield from _from_stage(parts, Stage.MODEL, _AGENTS_ERROR)


def _from_stage(parts: list[SilencePart], stage: Stage, subject: str) -> Iterator[Claim]:
    """The stage that failed, and the silence that nothing filled."""
    if own := tuple(part for part in parts if part.stage in (stage, Stage.OTHER)):
        yield Claim(own, sum(part.ms for part in own), subject)


def _failures(case: Case) -> Evidence:
    kinds = Counter({charge.part.id: charge.subject for charge in case.charges}.values())
    return Evidence(f"The errors were: {listed(kinds, 'time')}.")


def _errors(case: Case) -> Evidence:
    commonest, evidence = Counter(charge.subject for charge in case.charges).most_common(1)[0][0], _failures(case)
    if commonest == _AGENTS_ERROR:
        return evidence._replace(cure="Read the error in the agent's log, and give the agent a fallback model.")
    if commonest.startswith("4"):
        cure = "The provider refused the request or its key. Read its message in the agent's log, or in a capture."
        return evidence._replace(cure=cure)
    return evidence


def _own_lag(traffic: Traffic) -> Iterator[Claim]:
    yield from _failed_with(_OVERLOADED)(traffic)
    for part in traffic.parts[Stage.PROXY]:
        if part.ms >= HELD_UP_MS and not _failure_in(part):
            yield Claim((part,), part.ms)


def _lesser_lag(traffic: Traffic) -> Iterator[Claim]:
    return (Claim((part,), part.left - _USUAL_LAG) for part in traffic.still_late(Stage.PROXY))


def _overload(case: Case) -> Evidence:
    refused = {charge.part.id for charge in case.charges if charge.subject}
    lags = [charge.ms for charge in case.charges if not charge.subject]
    words = [f"It refused {plural(len(refused), 'request')}."] if refused else []
    if lags:
        words.append(f"It delayed {plural(len(lags), 'request')}, usually by {duration(median(lags))}.")
    return Evidence(" ".join(words))


def _stalls(traffic: Traffic) -> Iterator[Claim]:
    for stage in (Stage.MODEL, Stage.FIRST_SENTENCE):
        for part in traffic.parts[stage]:
            had_begun = part.is_writing or stage is Stage.FIRST_SENTENCE
            if had_begun and part.request and part.request.record.stall and not part.request.has_failed:
                yield Claim((part,), part.ms)


def _longest_gaps(case: Case) -> Evidence:
    gaps = {charge.part.id: charge.part.record.longest_gap_ms or 0 for charge in case.charges if charge.part.record}
    return Evidence(f"These replies began, and then stopped, usually for {duration(median(gaps.values()))}.")


def _speech_errors(turn: Turn) -> list[TimedError]:
    return [error for error in turn.errors if error.stage in _SPEECH]


def _failed_services(traffic: Traffic) -> Iterator[Claim]:
    for silence, parts in traffic.silences.items():
        if silence.is_too_long and (errors := _speech_errors(silence.turn)):
            error = errors[-1]
            subject = error.service or f"the agent's {error.stage}"
            if silence.turn.speech_was_lost:
                yield Claim(tuple(parts), silence.ms, subject)
            else:
                yield from _from_stage(parts, error.stage, subject)


def _services(case: Case) -> Evidence:
    turns = Counter({charge.part.turn: charge.subject for charge in case.charges}.values())
    return Evidence(f"The agent reported errors from {listed(turns, 'turn')}.", {"subject": turns.most_common(1)[0][0]})


def _lost_speech(traffic: Traffic) -> Iterator[Claim]:
    for silence, parts in traffic.silences.items():
        has_cause = _speech_errors(silence.turn) or any(
            part.stage is Stage.AGENT_CODE for part in parts if part.is_last
        )
        if silence.turn.speech_was_lost and parts and not has_cause:
            yield Claim(tuple(parts), silence.ms, silence.turn.labels.language or "")


def _languages(case: Case) -> Evidence:
    languages = Counter(charge.subject for charge in case.charges if charge.subject)
    by_language = f" By language: {listed(languages, 'turn')}." if languages else ""
    return Evidence(f"The caller spoke and then waited, and the model was never asked.{by_language}")


CAUSES = [
    Cause(
        _LIMITED,
        "Requests hit the provider's rate limit",
        f"Raise the rate limit of {{model}}, or send fewer tokens. {BACKUP_ELSEWHERE}",
        claims={Round.SEEN: _failed_with(_LIMITED)},
        evidence=_failures,
        is_seen=True,
    ),
    Cause(
        _ERRORS,
        "The provider is failing requests",
        "Send a failed request again at once. Under upstreams.{upstream}, add backup: {{}}",
        claims={Round.SEEN: _provider_errors},
        evidence=_errors,
        is_seen=True,
    ),
    Cause(
        _UNREACHABLE,
        "The provider could not be reached",
        f"Check upstreams.{{upstream}}.base_url, DNS and outbound rules on the proxy's host. {BACKUP_ELSEWHERE}",
        claims={Round.SEEN: _failed_with(_UNREACHABLE)},
        evidence=_failures,
        is_seen=True,
    ),
    Cause(
        _OVERLOADED,
        "The proxy itself held requests up",
        "Give firstword a CPU core of its own, or add a replica.",
        claims={Round.SEEN: _own_lag, Round.REST: _lesser_lag},
        evidence=_overload,
        is_seen=True,
    ),
    Cause(
        "stalled_reply",
        "Replies stop midway",
        "Set timeouts.stall, so that the agent gets an error and can ask again. A backup cannot help once a reply has "
        "begun. Send the provider the records' provider_request_id.",
        claims={Round.SEEN: _stalls},
        evidence=_longest_gaps,
        is_seen=True,
    ),
    Cause(
        "speech_service_failed",
        "The speech-to-text or text-to-speech service failed",
        "Read the errors of {subject} in the agent's log, and check its key and quota. Add a fallback: a "
        "FallbackAdapter in LiveKit, or a ServiceSwitcher in Pipecat.",
        claims={Round.SEEN: _failed_services},
        evidence=_services,
        is_seen=True,
    ),
    Cause(
        "speech_not_heard",
        "The agent did not hear the caller",
        "Check that speech-to-text is set to the caller's language and gets their audio, and that your code does not "
        "drop the turn. Have the agent ask again when it hears speech but no words.",
        claims={Round.SEEN: _lost_speech},
        evidence=_languages,
        is_seen=True,
    ),
]
