"""Narrowing calls to a time, an agent, a model and so on. The commands, the page and history all use this one filter.

It works on turns that have been judged, and never on loose records, so a cut cannot make a turn look partial or short.
A turn belongs where its first request does, with all its requests. A side request is in no turn, and so it belongs
where it does itself.
"""

from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from proxy.model.enums import FindingCode, Verdict
from proxy.model.record import Record
from proxy.turns.grouping import Call
from proxy.turns.request import Request
from proxy.turns.turn import ANSWERED, Labels, Turn

UNKNOWN = "unknown"  # stands for a label that is missing

LABELS: dict[str, Callable[[Record | Labels], str]] = {
    "agent": lambda labels: labels.agent,
    "model": lambda labels: labels.target,
    "language": lambda labels: labels.language or UNKNOWN,
    "release": lambda labels: labels.release or UNKNOWN,
    "prompt_version": lambda labels: labels.prompt_version or UNKNOWN,
    "script": lambda labels: labels.script or UNKNOWN,
}
FILTERED_LABELS = ("agent", "model", "language", "release")

Between = tuple[float, float]  # over, and at most


class Filter(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Several values mean any of them, and no value lets everything through."""

    since: int | None = None  # ms since 1970
    until: int | None = None  # not included
    agent: tuple[str, ...] = ()
    model: tuple[str, ...] = ()  # MODEL or UPSTREAM:MODEL
    language: tuple[str, ...] = ()
    release: tuple[str, ...] = ()
    turn: int | None = None  # its number in its call
    verdict: tuple[Verdict, ...] = ()
    finding: FindingCode | None = None  # one of the audit's, on any of a turn's requests or side requests
    wait_ms: Between | None = None  # only turns that were on time or late are in such a range
    voice_ms: Between | None = None  # likewise, for voice to voice

    def __bool__(self) -> bool:
        """Whether it leaves anything out."""
        return self != EVERYTHING

    @property
    def is_only_a_time(self) -> bool:
        return self == Filter(since=self.since, until=self.until)

    def described(self) -> dict[str, object]:
        """As `--json` gives it."""
        given = {name: value[0] if len(value) == 1 else value for name, value in self._lists()}
        times = {name: datetime.fromtimestamp(ms / 1000, UTC) for name, ms in self._times()}
        described: dict[str, object] = msgspec.to_builtins(self) | msgspec.to_builtins(given | times)
        return described

    def has_turn(self, turn: Turn) -> bool:
        return (
            self._has(turn.labels, turn.start)
            and self.turn in (None, turn.number)
            and (not self.verdict or turn.verdict in self.verdict)
            and (not self.finding or self.finding in findings_in(turn))
            and _is_between(turn, turn.wait_ms, self.wait_ms)
            and _is_between(turn, turn.voice_to_voice_ms, self.voice_ms)
        )

    def narrow(self, call: Call) -> Call | None:
        """None if nothing of the call is selected. The call itself is not changed."""
        if not self:
            return call
        turns = [self._with_its_sides(turn) for turn in call.turns if self.has_turn(turn)]
        kept = {request.record.id for turn in turns for request in (*turn.requests, *turn.side_requests)}
        if not (self.turn or self.verdict or self.finding or self.wait_ms or self.voice_ms):
            spoken = {request.record.id for turn in call.turns for request in turn.requests}
            sides = (Request(record) for record in call.records if record.id not in spoken)
            kept |= {request.record.id for request in sides if self._has(request.record, request.start)}
        records = [record for record in call.records if record.id in kept]
        timings = [timing for timing in call.unmatched if self._is_in_time(timing.origin)]
        if not (records or turns or (timings and self.is_only_a_time)):
            return None
        return call._replace(records=records, turns=turns, unmatched=timings, was_partial=call.is_partial)

    def _with_its_sides(self, turn: Turn) -> Turn:
        sides = [request for request in turn.side_requests if self._has(request.record, request.start)]
        return turn if len(sides) == len(turn.side_requests) else replace(turn, side_requests=sides)

    def _has(self, labels: Record | Labels, time: float) -> bool:
        return (
            self._is_in_time(time)
            and (not self.agent or labels.agent in self.agent)
            and (not self.model or labels.target in self.model or (labels.model or UNKNOWN) in self.model)
            and (not self.language or (labels.language or UNKNOWN) in self.language)
            and (not self.release or (labels.release or UNKNOWN) in self.release)
        )

    def _is_in_time(self, time: float) -> bool:
        return (self.since is None or self.since <= time) and (self.until is None or time < self.until)

    def _lists(self) -> list[tuple[str, tuple[str, ...]]]:
        return [(name, values) for name in (*FILTERED_LABELS, "verdict") if (values := getattr(self, name))]

    def _times(self) -> list[tuple[str, int]]:
        return [(name, ms) for name in ("since", "until") if (ms := getattr(self, name)) is not None]


EVERYTHING = Filter()


def findings_in(turn: Turn) -> set[FindingCode]:
    return {code for request in (*turn.requests, *turn.side_requests) for code in request.record.findings}


def _is_between(turn: Turn, ms: float | None, between: Between | None) -> bool:
    return between is None or (turn.verdict in ANSWERED and ms is not None and between[0] < ms <= between[1])
