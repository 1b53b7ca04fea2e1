"""All that the causes may ask about a sample of calls."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from statistics import median

from proxy.analysis.diagnosis.models import ModelTraffic
from proxy.analysis.diagnosis.parts import SilencePart, split
from proxy.analysis.diagnosis.rows import Row, rows_of
from proxy.analysis.diagnosis.server_times import add_server_times
from proxy.model.enums import Basis, Stage
from proxy.model.record import DEFAULT_TURN_BUDGET
from proxy.model.stages import ALLOWANCES
from proxy.model.timing import DEFAULT_VOICE_BUDGET
from proxy.turns.grouping import Call

_BUDGETS = {Basis.MODEL: 1000 * DEFAULT_TURN_BUDGET, Basis.VOICE: 1000 * DEFAULT_VOICE_BUDGET}
_ENOUGH_ALIKE = 5  # requests, for an agent and a language to have a usual time of their own

Like = tuple[str, str | None, str | None]  # a model, and perhaps an agent and a language


class Traffic:
    def __init__(
        self, calls: Sequence[Call], allowances: Mapping[Stage, float], unused_tools: Sequence[tuple[str, str]]
    ) -> None:
        self.calls, self.unused_tools = calls, unused_tools
        self.allowances = ALLOWANCES | dict(allowances)
        self.turns = [turn for call in calls for turn in call.turns if turn.is_timed]
        self.silences = {silence: parts for turn in self.turns for silence, parts in split(turn)}
        self.parts: defaultdict[Stage, list[SilencePart]] = defaultdict(list)
        for parts in self.silences.values():
            for part in parts:
                self.parts[part.stage].append(part)
        self.rows = rows_of(calls)
        self.models = {name: ModelTraffic(name, rows, set(unused_tools)) for name, rows in self._by_model()}
        self.saved: defaultdict[str, float] = defaultdict(float)  # by request: what inferred causes have of its time

    def late(self, stage: Stage) -> Iterator[SilencePart]:
        """The parts of silences that were too long."""
        return (part for part in self.parts[stage] if part.silence.is_too_long)

    def still_late(self, stage: Stage) -> Iterator[SilencePart]:
        """Those that would be, even after the cures of the causes that have been charged so far."""
        return (part for part in self.parts[stage] if part.silence.unexplained_over_ms)

    def allowance_of(self, part: SilencePart, stage: Stage | None = None) -> float:
        """It shrinks with a budget that is tighter than the default."""
        turn = part.turn
        return self.allowances.get(stage or part.stage, 0) * min(1, turn.budget_ms / _BUDGETS[turn.basis])

    def row_of(self, part: SilencePart) -> Row | None:
        return self.rows.get(part.request.record.id) if part.request else None

    def is_waiting_for_a_model(self, part: SilencePart) -> bool:
        """For it to begin. Beside a request, the agent's own time for the model is its SDK's."""
        return not part.is_writing and (not part.request.has_failed if part.request else not part.turn.requests)

    def model_ms(self, part: SilencePart) -> float:
        """All of the model's time to begin, heard as silence or not, less what inferred causes have of it."""
        row = self.row_of(part)
        return part.ms if row is None or row.ms is None else row.ms - self.saved[row.record.id]

    def usual_ms(self, part: SilencePart) -> float | None:
        """The median of that in requests like this one. None if none was answered."""
        labels = part.turn.labels
        return self.usual.get((part.target, labels.agent, labels.language)) or self.usual.get((part.target, None, None))

    @cached_property
    def usual(self) -> dict[Like, float]:
        """Once the inferred causes have been charged."""
        times: defaultdict[Like, list[float]] = defaultdict(list)
        for part in filter(self.is_waiting_for_a_model, self.parts[Stage.MODEL]):
            if not part.is_hung:
                times[part.target, None, None].append(self.model_ms(part))
                times[part.target, part.turn.labels.agent, part.turn.labels.language].append(self.model_ms(part))
        return {like: median(ms) for like, ms in times.items() if like[1] is None or len(ms) >= _ENOUGH_ALIKE}

    def _by_model(self) -> Iterator[tuple[str, list[Row]]]:
        by_model: defaultdict[str, list[Row]] = defaultdict(list)
        for row in sorted(self.rows.values(), key=lambda row: (row.start, row.record.id)):
            if row.ms is not None:
                by_model[row.record.target].append(row)
        for name, rows in sorted(by_model.items()):
            add_server_times(rows)
            yield name, rows
