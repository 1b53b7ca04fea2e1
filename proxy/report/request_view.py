"""One request as people read it. The terminal and the page both draw this, and add no words of their own about it."""

from typing import NamedTuple

from proxy.analysis import zone
from proxy.analysis.cells import counted, number
from proxy.analysis.diagnosis.causes import CAUSES
from proxy.model.enums import FAILURES, AttemptRole, BackupCause, BudgetVerdict, Outcome
from proxy.model.marks import FIRST_ANSWER, MARKS
from proxy.model.record import AttemptRecord, Measurement, Record
from proxy.model.spend import Spend, cost_sentence, sources_text

Sent = Measurement | AttemptRecord

_WHY_FAILED = {
    Outcome.REJECTED: "The proxy refused it, or shut down under it",
    Outcome.HTTP_ERROR: "The provider answered with an error",
    Outcome.STREAM_ERROR: "The provider sent an error within its reply",
    Outcome.EMPTY: "The reply finished with no answer",
    Outcome.CONNECT_ERROR: "The provider could not be reached",
    Outcome.TIMEOUT: "No answer came before the timeout",
    Outcome.STALLED: "The reply stopped, and the timeout passed",
    Outcome.TRUNCATED: "The provider broke off its reply",
    Outcome.ABANDONED: "The reply was silent for so long that the agent left",
}
_KEY = "Check the API key: the agent's own, or upstreams.{upstream}.api_key."
_CHECKS: dict[Outcome | int | None, str] = {
    Outcome.REJECTED: "Check the proxy's log, and its limits.",
    Outcome.CONNECT_ERROR: "Check upstreams.{upstream}.base_url, and DNS, TLS and outbound rules on the proxy's host.",
    400: "The provider refuses the request itself. Check the model's name and the agent's settings.",
    401: _KEY,
    402: "Check the account's credit.",
    403: _KEY,
    404: "Check the model's name, and the path in upstreams.{upstream}.base_url.",
    410: "The model has been retired. Choose another.",
    429: "Check the account's rate limit and its credit.",
}
_OTHERWISE = "Check the provider's status page. With upstreams.{upstream}.backup, another model can take over."
_WHY_A_BACKUP = {
    BackupCause.SLOW: "was slow",
    BackupCause.HUNG: "hung",
    BackupCause.DOWN: "was down",
    BackupCause.FAILED: "failed",
    BackupCause.REFUSED: "refused the account or the model",
}


class Moment(NamedTuple):
    name: str
    meaning: str
    ms: float  # from when the proxy had the whole request


class AttemptView(NamedTuple):
    attempt: AttemptRecord
    words: str


class Suggestion(NamedTuple):
    code: str
    title: str
    evidence: str
    cure: str


class RequestView(NamedTuple):
    record: Record
    story: list[str]  # sentences, the answer first
    check: str  # empty unless it failed
    moments: list[Moment]
    attempts: list[AttemptView]
    advice: list[Suggestion]
    facts: dict[str, dict[str, str]]  # under their headings


def request_view(record: Record) -> RequestView:
    return RequestView(
        record=record,
        story=[*what_it_did(record), *_against_its_budget(record)],
        check=what_to_check(record) if record.failed else "",
        moments=_moments(record),
        attempts=attempts_of(record),
        advice=[Suggestion(code, CAUSES[code].title, "", CAUSES[code].cure_for(record)) for code in record.findings],
        facts={"Request": _known(_identity(record)), "Size and cost": _known(_sizes(record))},
    )


def ms(value: float) -> str:
    return f"{number(value)} ms"


def what_it_did(record: Measurement) -> list[str]:
    """What came from the model, and how the request ended if that was not well."""
    winner = record.winning_backup
    model = f"{winner.upstream}:{winner.model}" if winner else record.target
    output, took = " and ".join(_output(record)), ms(record.duration_ms)
    if record.outcome in (Outcome.CANCELLED, Outcome.ABANDONED):
        return [f"The model {model} {output or 'sent no answer'}.", f"The request was given up after {took}."]
    if not record.failed:
        return [f"The model {model} {output or f'finished after {took}'}."]
    if output:
        return [f"The model {model} {output}, but the request failed after {took}.", why_failed(record)]
    return [f"The request to {model} failed after {took}.", why_failed(record)]


def _output(record: Measurement) -> list[str]:
    done = []
    if record.first_audio_ms is not None:
        done.append(f"sent its first audio after {ms(record.first_audio_ms)}")
    elif record.first_phrase_ms is not None:
        done.append(f"had a first phrase ready after {ms(record.first_phrase_ms)}")
    elif record.first_content_ms is not None and not record.chose_silence:
        done.append(f"began to write after {ms(record.first_content_ms)}, but finished no sentence")
    if record.tools_called:
        when = "" if record.first_tool_call_ms is None else f" after {ms(record.first_tool_call_ms)}"
        done.append(f"called {', '.join(record.tools_called)}{when}")
    elif record.chose_silence:
        done.append("chose to say nothing")
    return done


def _against_its_budget(record: Record) -> list[str]:
    if record.budget is BudgetVerdict.LATE and record.budget_ms:
        return [f"That is late: a first answer is due within {ms(record.budget_ms)}."]
    return []


def why_failed(sent: Sent) -> str:
    """Empty if it did not."""
    if sent.outcome not in FAILURES:
        return ""
    status = f"HTTP {sent.status}" if sent.outcome is Outcome.HTTP_ERROR else None
    details = ", ".join(filter(None, [status, sent.error if isinstance(sent, Measurement) else None]))
    return _WHY_FAILED[sent.outcome] + (f" ({details})." if details else ".")


def what_to_check(sent: Sent) -> str:
    return (_CHECKS.get(sent.outcome) or _CHECKS.get(sent.status, _OTHERWISE)).format(upstream=sent.upstream)


def attempts_of(record: Record) -> list[AttemptView]:
    """Empty unless a backup was asked."""
    if all(attempt.role is AttemptRole.PRIMARY for attempt in record.attempts):
        return []
    return [AttemptView(attempt, _attempt_in_words(attempt)) for attempt in record.attempts]


def _attempt_in_words(attempt: AttemptRecord) -> str:
    words = f"{attempt.role.title()} {attempt.upstream}:{attempt.model} was asked at {ms(attempt.start_ms)}"
    if attempt.cause:
        words += f", because the primary {_WHY_A_BACKUP[attempt.cause]}"
    if attempt.outcome is Outcome.BEATEN:
        return f"{words}. It lost the race."
    return f"{words}. {why_failed(attempt) or ('Its reply was used.' if attempt.used else 'It was not used.')}"


def _moments(record: Record) -> list[Moment]:
    times = [
        ("connect", "the time taken to open a connection", record.connect_ms),
        *((mark.label, mark.stops_on, getattr(record, mark.field)) for mark in MARKS if mark is not FIRST_ANSWER),
        ("end", "when the reply was whole, failed or was given up", record.duration_ms),
    ]
    reached = [Moment(name, meaning, at) for name, meaning, at in times if at is not None]
    return sorted(reached, key=lambda moment: moment.ms)


def _identity(record: Record) -> dict[str, object]:
    return {
        "Began": f"{zone.shown(record.time)}{record.time[19:23]} {zone.name()}",
        "Model": record.target,
        "Served by": record.served_model,
        "API": f"{record.api}, {'streamed' if record.stream else 'not streamed'}",
        "Outcome": record.outcome,
        "HTTP status": record.status,
        "Finish reason": record.finish_reason,
        "Agent": record.agent,
        "Language": record.language,
        "Release": record.release,
        "Prompt version": record.prompt_version,
        "Prompt changed in": record.prefix_change,
        "Longest gap in the reply": record.longest_gap_ms and ms(record.longest_gap_ms),
        "Held up by the proxy": ms(record.held_up_ms) if record.held_up_ms >= 1 else None,
        "Requests in flight": record.in_flight,
        "Replica": record.instance,
        "Provider's id": record.provider_request_id,
        "Response id": record.response_id,
        "Trace id": record.trace_id,
    }


def _sizes(record: Record) -> dict[str, object]:
    repaired = f"{counted(record.escapes)}; {record.escapes_repaired:,} repaired"
    return {
        "Cost": cost_sentence(Spend.of([record])),
        "Price": sources_text([record.price_source]),
        "Prompt tokens": "not reported" if record.prompt_tokens is None else record.prompt_tokens,
        "Cached tokens": record.cached_tokens,
        "Completion tokens": record.completion_tokens,
        "Reasoning tokens": record.reasoning_tokens,
        "Request, bytes": record.request_bytes,
        "System prompt, bytes": record.system_bytes,
        "Tool schemas, bytes": record.tool_schema_bytes,
        "History, bytes": record.history_bytes,
        "Tool results, bytes": record.tool_result_bytes,
        "Escaped characters": repaired if record.escapes else None,
    }


def _known(facts: dict[str, object]) -> dict[str, str]:
    given = {name: value for name, value in facts.items() if value not in (None, "")}
    return {name: number(value) if isinstance(value, int | float) else str(value) for name, value in given.items()}
