"""What every cause has: its code, its wording, the time that it claims, its evidence and its cure."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

from proxy.analysis.diagnosis.audited import Audited
from proxy.analysis.diagnosis.models import ModelTraffic
from proxy.analysis.diagnosis.parts import SilencePart
from proxy.analysis.diagnosis.regression import Vector
from proxy.analysis.diagnosis.traffic import Traffic
from proxy.model.record import Record
from proxy.turns.turn import Labels

BACKUP_ELSEWHERE = "Under upstreams.{upstream}, add backup: {{upstream: OTHER, model: MODEL}}"


class CauseKind(StrEnum):
    DELAY = auto()
    MEANING = auto()  # the model or the caller may be misled
    MEASURING = auto()  # something that firstword could not see


class Round(IntEnum):
    """Each round of claims shares out what the earlier ones left."""

    SEEN = auto()  # the records or the timings show it outright
    INFERRED = auto()  # from many requests, or from what the server says
    UNUSUAL = auto()  # replies that were far slower than their like
    USUAL = auto()  # what is always slow, where turns are late
    COVERED = auto()  # what words could be spoken over
    REST = auto()  # whatever else is over its allowance, in a silence that would still be too long


class Claim(NamedTuple):
    parts: tuple[SilencePart, ...]  # the time is taken from these, in order. The first is what the claim is about
    ms: float
    subject: str = ""  # the tool, the service or the error
    alone_ms: float | None = None  # what its cure alone takes out of the silence, if that is not its charge


class Charge(NamedTuple):
    """A claim, as far as it was granted."""

    part: SilencePart
    ms: float
    subject: str
    alone_ms: float
    of_the_end_ms: float | None  # what it has of the last part of a silence that never ended


class Case(NamedTuple):
    charges: Sequence[Charge]
    traffic: Traffic
    model: ModelTraffic | None  # the one that it costs the most


class Evidence(NamedTuple):
    words: str = ""
    blanks: Mapping[str, object] = {}  # for the cure
    rivals: Mapping[str, str] = {}  # causes that would explain it as well, each with a command that tells them apart
    cure: str | None = None  # one that fits this case better than the usual one


class Unsized(NamedTuple):
    """The records show the cause, and not what it costs."""

    words: str
    records: Sequence[Record]
    guess_ms: float  # only to rank it


@dataclass(frozen=True, eq=False)
class Cause:
    code: str
    title: str
    cure: str  # `{model}` is UPSTREAM:MODEL, and other blanks come from the evidence
    kind: CauseKind = CauseKind.DELAY
    claims: Mapping[Round, Callable[[Traffic], Iterable[Claim]]] = field(default_factory=dict)
    saves: Callable[[ModelTraffic], Vector] | None = None  # of each request's time to begin. It is claimed as inferred
    evidence: Callable[[Case], Evidence] = lambda case: Evidence()
    unsized: Callable[[Traffic], Unsized | None] = lambda traffic: None
    audited: Callable[[Audited], str] = lambda found: "It caused no delay that could be measured."
    is_seen: bool = False  # so it is reported however little it costs
    is_a_choice: bool = False  # of a service or a setting, so it matters only where turns are late
    is_last_resort: bool = False  # a cause of unknown size on the same requests ranks before it

    def cure_for(self, example: Record | Labels, evidence: Evidence | None = None) -> str:
        blanks = {"model": shlex.quote(example.target), "upstream": example.upstream}
        blanks["request"] = example.id if isinstance(example, Record) else "REQUEST_ID"
        evidence = evidence or Evidence()
        return (evidence.cure or self.cure).format(**{**blanks, **evidence.blanks})
