"""Every turn as one row of numbers. Each figure of the report, of `compare` and of the page is read from here.

A million turns take about 150 MB. Each has a row in `turns`, and its stages and its tools' runs have rows of their own.
"""

from collections.abc import Callable, Hashable, Iterable
from math import inf, nan
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.lib.recfunctions import repack_fields
from numpy.typing import NDArray

from proxy.analysis import stats
from proxy.analysis.stats import FAILED, Spread
from proxy.model.enums import Basis, NotKnown, Stage, Verdict
from proxy.turns.filter import Filter
from proxy.turns.grouping import Call
from proxy.turns.turn import Labels, Turn, totals

Name = TypeVar("Name", bound=Hashable)
Rows = NDArray[Any]
Mask = NDArray[np.bool_]

NONE = -1
VERDICTS = {verdict: code for code, verdict in enumerate(Verdict)}
REASONS = {reason: code for code, reason in enumerate(NotKnown)}
BASES = {basis: code for code, basis in enumerate(Basis)}
STAGE_CODES = {stage: code for code, stage in enumerate(Stage)}

_MODEL, _VOICE = BASES[Basis.MODEL], BASES[Basis.VOICE]
_LATER = len(BASES)  # in a basis's place, for the stages of the silences after a turn's first
_MAX_NAMES = 200  # of tools and services; the rest are "other"
_AT_ONCE = 4096  # rows

# A time that is missing is NaN. In a failed or unanswered turn, each is as much as was seen.
_TURN = [
    ("row", "i4"),
    ("call", "i4"),
    ("labels", "i4"),
    ("start", "f8"),
    ("verdict", "i1"),
    ("not_known", "i1"),
    ("basis", "i1"),
    ("budget", "f4"),
    ("turn_budget", "f4"),  # of its wait
    ("dead_air", "f8"),
    ("wait", "f8"),
    ("voice_to_voice", "f8"),
    ("requests", "i4"),
    ("failed_requests", "i4"),
    ("side_requests", "i4"),
    ("was_cut_off", "?"),
    ("has_retry", "?"),
    ("has_tool", "?"),
    ("unknown_tool", "i2"),
    ("tokens", "f4"),  # these three are of its first request
    ("bytes", "f4"),
    ("in_flight", "f4"),
]
_CALL = [("turns", "i4"), ("is_partial", "?")]
# The model's basis divides the wait, which a turn with timings has too. The voice's divides voice to voice.
_STAGE = [("row", "i4"), ("basis", "i1"), ("stage", "i1"), ("ms", "f4")]
_SERVICE = [("row", "i4"), ("stage", "i1"), ("name", "i2"), ("ms", "f4")]
_TOOL = [("row", "i4"), ("name", "i2"), ("ms", "f8"), ("returned", "?"), ("silent_ms", "f4")]


class _Growing:
    def __init__(self, columns: list[tuple[str, str]]) -> None:
        self.latest: list[tuple[object, ...]] = []
        self._type, self._packed = np.dtype(columns), bytearray()

    def pack(self) -> None:
        self._packed += np.array(self.latest, self._type).tobytes()
        self.latest.clear()

    def rows(self) -> Rows:
        self.pack()
        return np.frombuffer(self._packed, self._type)


class _Codes(dict[Name, int], Generic[Name]):
    def __missing__(self, name: Name) -> int:
        self[name] = len(self)
        return self[name]


class TableMaker:
    def __init__(self) -> None:
        self._parts = [_Growing(columns) for columns in (_TURN, _CALL, _STAGE, _SERVICE, _TOOL)]
        self._turns, self._calls, self._stages, self._services, self._tools = (part.latest for part in self._parts)
        self._labels, self._names = _Codes[Labels](), _Codes[str]()
        self._turn_count = self._call_count = 0

    def add(self, call: Call, turns: Iterable[Turn]) -> None:
        """`turns` are those of the call that were selected."""
        for turn in turns:
            self._add(turn)
        self._calls.append((len(call.turns), call.is_partial))
        self._call_count += 1
        if len(self._turns) + len(self._calls) > _AT_ONCE:
            for part in self._parts:
                part.pack()

    def table(self) -> "TurnTable":
        """Nothing can be added afterwards."""
        turns, calls, stages, services, tools = (part.rows() for part in self._parts)
        return TurnTable(turns, calls, stages, services, tools, list(self._labels), list(self._names))

    def _add(self, turn: Turn) -> None:
        row, verdict, requests, wait, voice = (
            self._turn_count,
            turn.verdict,
            turn.requests,
            turn.wait,
            turn.voice_to_voice,
        )
        first = requests[0].record if requests else None
        not_ok = [request for request in requests if not request.ok]
        self._turn_count += 1
        self._turns.append(
            (
                row,
                self._call_count,
                self._labels[turn.labels],
                turn.start,
                VERDICTS[verdict] if verdict else NONE,
                REASONS[turn.not_known] if turn.not_known else NONE,
                BASES[turn.basis],
                turn.budget_ms,
                requests[0].budget_ms if requests else nan,
                turn.dead_air.ms,
                wait.ms if wait else nan,
                voice.ms if voice else nan,
                len(requests),
                sum(request.record.failed for request in not_ok) if not_ok else 0,
                len(turn.side_requests),
                turn.cut_offs > 0,
                bool(not_ok) and not_ok[0] is not turn.last,
                bool(turn.tools),
                self._code(_latest_tools(turn)) if verdict is Verdict.UNKNOWN else NONE,
                nan if first is None or first.prompt_tokens is None else first.prompt_tokens,
                first.request_bytes if first else nan,
                nan if first is None or first.in_flight is None else first.in_flight,
            )
        )
        for run in turn.tools:
            self._tools.append(
                (row, self._code(run.name), run.took.ms if run.took else nan, run.returned, run.silent_ms)
            )
        if turn.is_timed:
            self._add_stages(row, turn)

    def _add_stages(self, row: int, turn: Turn) -> None:
        if turn.wait:
            for stage, ms in turn.wait_stages.items():
                self._stages.append((row, _MODEL, STAGE_CODES[stage], ms))
        if turn.voice_to_voice:
            self._stages += [(row, _VOICE, STAGE_CODES[stage], ms) for stage, ms in turn.stages.items()]
            named = (span for span in turn.spans if span.name and span.start < turn.silences[0][1] and not span.request)
            self._services += [(row, STAGE_CODES[s.stage], self._code(s.name), s.end - s.start) for s in named]
        if len(turn.silences) > 1:
            later = totals((span for span in turn.spans if span.start >= turn.silences[1][0]), inf)
            self._stages += [(row, _LATER, STAGE_CODES[stage], ms) for stage, ms in later.items()]

    def _code(self, name: str) -> int:
        return self._names[name if len(self._names) < _MAX_NAMES or name in self._names else "other"]


def _latest_tools(turn: Turn) -> str:
    return ", ".join(dict.fromkeys(run.name for run in turn.tools if run.request is turn.tools[-1].request))


class TurnTable:
    def __init__(
        self,
        turns: Rows,
        calls: Rows,
        stages: Rows,
        services: Rows,
        tools: Rows,
        labels: list[Labels],
        names: list[str],
    ) -> None:
        self.turns, self.stages, self.services, self.tools = turns, stages, services, tools
        self.calls, self.labels, self.names = calls, labels, names  # these are whole, whatever is selected

    def __len__(self) -> int:
        return len(self.turns)

    def __getitem__(self, column: str) -> Rows:
        return self.turns[column]

    def where(self, mask: Mask) -> "TurnTable":
        if mask.all():
            return self
        is_kept = np.zeros(self["row"][-1] + 1, bool)
        is_kept[self["row"][mask]] = True
        stages, services, tools = (rows[is_kept[rows["row"]]] for rows in (self.stages, self.services, self.tools))
        return TurnTable(self.turns[mask], self.calls, stages, services, tools, self.labels, self.names)

    def with_only(self, *columns: str) -> "TurnTable":
        """A small copy, with no stages or tools, from which parts can be taken cheaply."""
        turns = repack_fields(self.turns[["row", *columns]])
        return TurnTable(turns, self.calls, self.stages[:0], self.services[:0], self.tools[:0], self.labels, self.names)

    def has(self, *verdicts: Verdict) -> Mask:
        return np.isin(self["verdict"], [VERDICTS[verdict] for verdict in verdicts])

    def on(self, basis: Basis) -> Mask:
        mask: Mask = self["basis"] == BASES[basis]
        return mask

    @property
    def is_timed(self) -> Mask:
        """The turns that are in the shares and percentiles."""
        return self.has(Verdict.MET, Verdict.LATE, Verdict.UNANSWERED, Verdict.FAILED)

    @property
    def is_answered(self) -> Mask:
        return self.has(Verdict.MET, Verdict.LATE)

    @property
    def own_calls(self) -> Rows:
        return np.take(self.calls, np.unique(self["call"]))

    def verdicts(self) -> dict[Verdict, int]:
        counts = np.bincount(self["verdict"] + 1, minlength=len(Verdict) + 1)
        return dict(zip(Verdict, counts[1:].tolist(), strict=True))

    def named(self, name_of: Callable[[Labels], str]) -> tuple[list[str], Rows]:
        """The names that its turns have, in order of first appearance, and each turn's place among them."""
        codes = _Codes[str]()
        places = np.zeros(len(self.labels), "i4")
        for number in np.unique(self["labels"]).tolist():
            places[number] = codes[name_of(self.labels[number])]
        return list(codes), places[self["labels"]]

    def in_figure(self, figure: str) -> Mask:
        """The turns that count in `dead_air`, `wait` or `voice_to_voice`."""
        mask: Mask = self.is_timed & ~np.isnan(self[figure])
        if figure == "wait" and (mask & self.is_answered).any():  # speech that led to no request has waited for ever
            mask |= self.is_timed & ~self.is_answered
        return mask

    def ranked(self, figure: str) -> Rows:
        """That figure of each turn. Failed and unanswered turns are the slowest of all."""
        return np.where(self.is_answered, self[figure], FAILED)

    def spread(self, figure: str, among: Mask | None = None) -> Spread | None:
        counted = self.in_figure(figure) if among is None else self.in_figure(figure) & among
        given_up = counted & self.has(Verdict.UNANSWERED)
        seen = np.where(np.isnan(self[figure][given_up]), self["dead_air"][given_up], self[figure][given_up])
        return stats.spread(self.ranked(figure)[counted & ~given_up], seen)

    def stage(self, stage: Stage, basis: Basis | None) -> Rows:
        """Each turn's time in it, within the wait or within voice to voice. With no basis, in its later silences."""
        place = BASES[basis] if basis else _LATER
        own = self.stages[(self.stages["stage"] == STAGE_CODES[stage]) & (self.stages["basis"] == place)]
        times = np.zeros(len(self))
        times[np.searchsorted(self["row"], own["row"])] = own["ms"]
        return times.round(2)

    def of_tool(self, name: str, column: str) -> Rows:
        """For each turn, that column's sum over the tool's runs that returned."""
        own = self.tools[self.tools["returned"] & (self.tools["name"] == self.names.index(name))]
        return np.bincount(np.searchsorted(self["row"], own["row"]), own[column], len(self))

    def with_stages(self, basis: Basis) -> Mask:
        """The answered turns whose wait, or voice to voice, is divided into stages."""
        mask: Mask = self.is_answered & ~np.isnan(self["wait" if basis is Basis.MODEL else "voice_to_voice"])
        return mask


def table_of(calls: Iterable[Call], selection: Filter) -> TurnTable:
    maker = TableMaker()
    for call in calls:
        maker.add(call, filter(selection.has_turn, call.turns))
    return maker.table()
