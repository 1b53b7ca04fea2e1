"""What one request came to. Metrics, the log, captures and reports all read this and nothing else.

The relay makes a `Measurement` of what it saw on the wire. The recorder adds what it reads in the prompt, and that is
the `Record`. Neither changes once it is made. docs/reference/records.md describes each field.
"""

from datetime import UTC, datetime

from msgspec import Struct

from proxy.model.dialogue import Dialogue
from proxy.model.enums import (
    FAILURES,
    AttemptRole,
    BackupCause,
    BackupReason,
    BudgetVerdict,
    EscapePlace,
    FindingCode,
    Markup,
    Outcome,
    PrefixChange,
    ShadowResult,
)

VERSION = 1
HELD_UP_MS = 100
OVERLOADED = "overloaded"  # the `error` of a request that the proxy refused for that reason
BYTES_PER_TOKEN = 4  # for estimates, where no usage was reported
DEFAULT_TURN_BUDGET, DEFAULT_STALL_AFTER = 1.0, 2.0  # seconds; they also judge records from before those fields

_FAILURES = frozenset(FAILURES)
_ENDED_BY_THE_MODEL = frozenset((Outcome.OK, Outcome.EMPTY))
_NOT_BILLED = frozenset((Outcome.REJECTED, Outcome.CONNECT_ERROR, Outcome.HTTP_ERROR))


def call_named_after(request_id: str) -> str:
    """An id for a call that was given none."""
    return f"call_{request_id.removeprefix('fw_')}"


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").removesuffix("+00:00") + "Z"


class AttemptRecord(Struct, frozen=True, kw_only=True):
    role: AttemptRole
    upstream: str
    model: str | None
    start_ms: float
    end_ms: float | None = None
    status: int | None
    first_answer_ms: float | None
    outcome: Outcome
    used: bool  # whether the agent got this one's reply
    cause: BackupCause | None = None  # of a backup
    estimated_cost_usd: float | None = None  # of one that lost
    price_source: str | None = None

    @property
    def target(self) -> str:
        return f"{self.upstream}:{self.model or 'unknown'}"


class Billing(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Whatever else the provider said that bears on the price. Each count is part of the record's own."""

    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0  # those of them that are kept for an hour
    audio_prompt_tokens: int = 0
    audio_cached_tokens: int = 0
    audio_completion_tokens: int = 0
    service_tier: str | None = None  # unless it is the standard one
    stated_usd: float | None = None


class ProviderTool(Struct, frozen=True, gc=False):
    """A tool that the provider ran itself."""

    name: str
    start_ms: float
    end_ms: float | None  # None: it outlasted the reply


class Measurement(Struct, frozen=True, kw_only=True, gc=False):
    event: str = "request"
    v: int = VERSION
    id: str
    time: str
    upstream: str
    api: str = "chat"
    model: str | None = None
    served_model: str | None = None
    agent: str = "default"
    call_id: str | None = None
    socket_id: str | None = None
    trace_id: str | None = None
    parent_span_id: str | None = None
    trace_sampled: bool | None = None
    instance: str | None = None
    release: str | None = None
    spoken: bool | None = None
    language: str | None = None
    stream: bool = False
    status: int | None = None
    outcome: Outcome
    error: str | None = None
    budget: BudgetVerdict | None = None
    budget_ms: float | None = None
    turn_budget_ms: float | None = None
    stall_after_ms: float | None = None
    finish_reason: str | None = None
    unknown_finish: bool = False
    leaked_markup: Markup | None = None
    chose_silence: bool | None = None
    structured: bool = False
    ends_in_question: bool | None = None
    response_id: str | None = None
    provider_request_id: str | None = None
    connection_reused: bool | None = None
    resent: bool = False
    in_flight: int | None = None
    proxy_lag_ms: float | None = None
    overhead_ms: float | None = None
    connect_ms: float | None = None
    headers_ms: float | None = None
    first_chunk_ms: float | None = None
    first_reasoning_ms: float | None = None
    first_content_ms: float | None = None
    first_tool_call_ms: float | None = None
    tool_call_done_ms: float | None = None
    first_audio_ms: float | None = None
    first_answer_ms: float | None = None
    first_phrase_ms: float | None = None
    longest_gap_ms: float | None = None
    gap_lag_ms: float | None = None
    speech_ms: float | None = None
    longest_pause_ms: float | None = None
    longest_pause_start_ms: float | None = None
    stall: bool = False
    duration_ms: float = 0.0
    provider_queue_ms: float | None = None
    provider_prompt_ms: float | None = None
    provider_processing_ms: float | None = None
    request_bytes: int = 0
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    reasoning_counted_apart: bool = False
    billing: Billing | None = None
    cost_usd: float | None = None  # the recorder fills in these two
    price_source: str | None = None
    escapes_repaired: int = 0
    escapes: dict[EscapePlace, int] = {}
    escapes_unsafe: dict[EscapePlace, int] = {}
    tools_called: tuple[str, ...] = ()
    provider_tools: tuple[ProviderTool, ...] = ()
    backup: BackupReason | None = None
    attempts: tuple[AttemptRecord, ...] = ()
    shadow: str | None = None  # its name, if the request was chosen for one
    shadow_result: ShadowResult | None = None
    tool_argument_hashes: tuple[str, ...] = ()  # only with a shadow, and under a key that only the two shared
    tool_arguments_invalid: bool | None = None  # likewise only with a shadow: some were not JSON
    simulated: bool = False

    @property
    def target(self) -> str:
        return f"{self.upstream}:{self.model or 'unknown'}"

    @property
    def failed(self) -> bool:
        return self.outcome in _FAILURES

    @property
    def first_heard_ms(self) -> float | None:
        """When there was first something for the caller to hear."""
        return self.first_phrase_ms if self.first_audio_ms is None else self.first_audio_ms

    @property
    def streamed_tokens(self) -> int:
        """Those that were written from the first mark on. Reasoning that was not streamed came before it."""
        completion, reasoning = self.completion_tokens or 0, self.reasoning_tokens or 0
        apart = self.reasoning_counted_apart or reasoning > completion  # older records do not say
        answer = completion if apart else completion - reasoning
        return answer + reasoning if self.first_reasoning_ms else answer

    @property
    def output_tokens(self) -> int:
        """All that the model wrote, with its reasoning."""
        completion = self.completion_tokens or 0
        return completion + (self.reasoning_tokens or 0) if self.reasoning_counted_apart else completion

    @property
    def has_usage(self) -> bool:
        """Whether its token counts are final. Some providers give running counts, which a cut reply leaves short."""
        if self.prompt_tokens is None or (self.completion_tokens is None and self.reasoning_tokens is None):
            return False
        return self.finish_reason is not None or self.outcome in _ENDED_BY_THE_MODEL

    @property
    def may_be_billed(self) -> bool:
        """A request that never reached the provider is free, and so is one that got an HTTP error."""
        return self.outcome not in _NOT_BILLED or self.first_answer_ms is not None

    @property
    def lost_attempts(self) -> list[AttemptRecord]:
        """Those that may be billed, besides the one that this record describes."""
        billed = [attempt for attempt in self.attempts if attempt.outcome not in _NOT_BILLED]
        if any(attempt.used for attempt in self.attempts):
            return [attempt for attempt in billed if not attempt.used]
        return billed[1:]  # the agent left during the race

    @property
    def held_up_ms(self) -> float:
        return (self.proxy_lag_ms or 0) + (self.gap_lag_ms or 0)

    @property
    def gave_up_late(self) -> bool:
        """It was cancelled with no answer, after its budget had passed."""
        return self.budget is BudgetVerdict.LATE and self.first_answer_ms is None

    @property
    def winning_backup(self) -> AttemptRecord | None:
        return next((attempt for attempt in self.attempts[1:] if attempt.used), None)

    @property
    def backup_won(self) -> bool:
        return len(self.attempts) > 1 and self.winning_backup is not None

    @property
    def failed_over(self) -> bool:
        """The backup answered after the primary had failed, and not while it was still running."""
        return self.backup_won and self.attempts[0].outcome is not Outcome.BEATEN


class Record(Measurement, frozen=True, kw_only=True, gc=False):
    prompt_version: str | None = None
    script: str | None = None
    system_bytes: int | None = None
    tool_schema_bytes: int | None = None
    history_bytes: int | None = None
    tool_result_bytes: int | None = None
    tools: dict[str, int] = {}
    dialogue: Dialogue | None = None
    call_inferred: bool = False
    turn: int | None = None
    turn_wait_ms: float | None = None
    turn_tool_ms: float | None = None
    turn_retry_ms: float | None = None
    findings: tuple[FindingCode, ...] = ()
    prefix_change: PrefixChange | None = None
