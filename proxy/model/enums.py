"""The fixed words of records and metrics. Each one's value is public."""

from enum import StrEnum, auto


class Outcome(StrEnum):
    """How a request ended. docs/internals/rules.md defines each."""

    OK = auto()
    CANCELLED = auto()
    REJECTED = auto()
    HTTP_ERROR = auto()
    STREAM_ERROR = auto()
    EMPTY = auto()
    CONNECT_ERROR = auto()
    TIMEOUT = auto()
    STALLED = auto()
    TRUNCATED = auto()
    ABANDONED = auto()
    BEATEN = auto()  # only of an attempt, by the other one


REQUEST_OUTCOMES = tuple(outcome for outcome in Outcome if outcome is not Outcome.BEATEN)
FAILURES: tuple[Outcome, ...] = tuple(
    outcome for outcome in REQUEST_OUTCOMES if outcome not in (Outcome.OK, Outcome.CANCELLED)
)


class BudgetVerdict(StrEnum):
    """A request's first answer, against the budget."""

    MET = auto()
    LATE = auto()
    FAILED = auto()


class FindingCode(StrEnum):
    """What the audit finds in a single request."""

    ESCAPED_TEXT = auto()
    LATE_TOOL_RESULT = auto()
    UNANSWERED_TOOL_CALL = auto()
    CACHE_PREFIX_BROKEN = auto()
    REASONING_DELAY = auto()
    SILENT_TOOL_CALL = auto()
    COLD_CONNECTION = auto()
    NO_USAGE = auto()
    LEAKED_MARKUP = auto()
    UNKNOWN_FINISH = auto()


class Markup(StrEnum):
    """What a reply held as text, and should not have."""

    REASONING = auto()
    TOOL_CALL = auto()


class EscapePlace(StrEnum):
    TOOL_RESULT = auto()
    TOOL_ARGUMENTS = auto()
    LATE_RESULT = auto()


class PrefixChange(StrEnum):
    """The first part of a prompt that a provider's cache would find changed."""

    TOOLS = auto()
    TOOL_ORDER = auto()
    SYSTEM = auto()
    HISTORY = auto()


class AttemptRole(StrEnum):
    PRIMARY = auto()
    BACKUP = auto()


class BackupReason(StrEnum):
    SLOW = auto()
    FAILOVER = auto()


class BackupCause(StrEnum):
    """Why one attempt at the backup was made. All but the first are a failover."""

    SLOW = auto()  # `after` had passed
    HUNG = auto()
    DOWN = auto()
    FAILED = auto()
    REFUSED = auto()  # the primary failed over the account or the model

    @property
    def reason(self) -> BackupReason:
        return BackupReason.SLOW if self is BackupCause.SLOW else BackupReason.FAILOVER


class Verdict(StrEnum):
    """A turn, as the caller lived it. docs/internals/rules.md defines each."""

    MET = auto()
    LATE = auto()
    UNANSWERED = auto()
    FAILED = auto()
    UNKNOWN = auto()


class Opener(StrEnum):
    """What began a turn."""

    CALLER = auto()
    GREETING = auto()
    AGENT = auto()  # a re-prompt or a late result, which nobody was waiting for


class Why(StrEnum):
    """Why a turn is not counted, or is `unknown`."""

    SPOKE_ON = auto()  # or left, before the budget had passed
    CHOSE_SILENCE = auto()
    NOBODY_WAITING = auto()
    IN_PROGRESS = auto()
    NOTHING_FOLLOWED = auto()  # a tool call
    TWO_READINGS = auto()  # the caller was either waiting for a tool, or answering
    TWO_MODELS = auto()  # both carried the conversation on, and only one was on time


class NotKnown(StrEnum):
    """Why the records do not let a turn be judged."""

    NOT_STREAMED = auto()
    REQUESTS_MISSING = auto()
    UNWATCHED = auto()
    STRUCTURED = auto()  # the reply was JSON


class Stage(StrEnum):
    """Where a turn's time went."""

    ENDPOINTING = auto()
    TRANSCRIPTION = auto()
    AGENT_CODE = auto()
    SIDE_REQUEST = auto()
    PROXY = auto()
    CONNECTING = auto()
    MODEL = auto()
    REASONING = auto()
    FIRST_SENTENCE = auto()
    TOOL = auto()
    RETRIES = auto()
    SYNTHESIS = auto()
    PLAYBACK = auto()
    OTHER = auto()

    @property
    def label(self) -> str:
        return self.replace("_", " ")


class Basis(StrEnum):
    """What a turn was judged from."""

    VOICE = auto()  # the agent's timings as well
    MODEL = auto()  # the model's requests alone


class TimingResult(StrEnum):
    """What became of the timings that an agent posted."""

    ACCEPTED = auto()
    UNKNOWN_CALL = auto()
    REPEATED = auto()
    REFUSED = auto()


class ShadowResult(StrEnum):
    """What came of a request that was chosen for a shadow."""

    SENT = auto()
    # Skipped: it must not, or cannot, go to a second model.
    NOT_STREAMED = auto()
    SOCKET = auto()
    CANNOT_COPY = auto()  # it leans on something that its provider holds, or its body is signed
    PROVIDER_TOOLS = auto()
    TOO_LARGE = auto()
    # Dropped, to protect real calls.
    BUSY = auto()  # the proxy was
    TOO_MANY = auto()  # shadows were running
    RATE_LIMITED = auto()
