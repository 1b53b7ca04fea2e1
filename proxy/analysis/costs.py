"""What calls cost: by call, agent and model, and what the money went on."""

import heapq
from collections import Counter, defaultdict

from msgspec import Struct

from proxy.model.record import Measurement
from proxy.model.spend import FROM_PROVIDER, Spend
from proxy.turns.grouping import Call
from proxy.turns.turn import unheard_in

DEAREST = 10  # calls
_MAX_NAMES = 200  # of each kind; the rest count as "other"


class CostLine(Struct, frozen=True):
    name: str
    calls: int
    cost_usd: float | None
    usd_per_call: float | None  # a lower bound, if the spend has gaps
    spend: Spend


class Costs(Struct, frozen=True):
    """Shadows are in `shadows` alone."""

    total: CostLine
    models: list[CostLine]  # by the model that was billed, which may be a backup's
    agents: list[CostLine]
    dearest_calls: list[CostLine]
    unheard: Spend  # part of the total
    shadows: dict[str, Spend]
    price_sources: list[str]
    requests_with_provider_tools: int  # whose fees are in no figure, unless the provider stated the cost


class _Ledger:
    """A spend and a count of calls for each name."""

    def __init__(self) -> None:
        self._spends: defaultdict[str, Spend] = defaultdict(Spend)
        self._calls: Counter[str] = Counter()
        self._in_this_call: set[str] = set()

    def __getitem__(self, name: str) -> Spend:
        if name not in self._spends and len(self._spends) >= _MAX_NAMES:
            name = "other"
        self._in_this_call.add(name)
        return self._spends[name]

    def end_call(self, counts: bool) -> None:
        for name in self._in_this_call if counts else ():
            self._calls[name] += 1
        self._in_this_call.clear()

    def lines(self) -> list[CostLine]:
        lines = [_line(name, self._calls[name], spend) for name, spend in self._spends.items()]
        return sorted(lines, key=lambda line: (-line.spend.usd, -line.spend.input_tokens, line.name))


class CostTally:
    def __init__(self) -> None:
        self._models, self._agents = _Ledger(), _Ledger()
        self._shadows: defaultdict[str, Spend] = defaultdict(Spend)
        self._unheard = Spend()
        self._dearest: list[tuple[float, str, int, Spend]] = []
        self._sources: set[str | None] = set()
        self._calls = self._with_provider_tools = 0

    def add_call(self, call: Call) -> None:
        usd = 0.0
        for record in call.records:
            self._agents[record.agent].add(record)
            self._add_to_models(record)
            if record.cost_usd is not None:
                usd += record.cost_usd
                self._sources.add(record.price_source)
                self._with_provider_tools += bool(record.provider_tools) and record.price_source != FROM_PROVIDER
        for turn in call.turns:
            for request in unheard_in(turn):
                self._unheard.add_reply(request.record)
        is_a_call = bool(call.turns and call.records)  # a lone request, such as a summary's, is not
        self._calls += is_a_call
        self._models.end_call(is_a_call)
        self._agents.end_call(is_a_call)
        has_room = len(self._dearest) < DEAREST
        if is_a_call and usd and (has_room or (usd, call.id) > self._dearest[0][:2]):
            keep = heapq.heappush if has_room else heapq.heappushpop
            keep(self._dearest, (usd, call.id, call.conversation, Spend.of(call.records)))

    def add_shadow(self, record: Measurement) -> None:
        self._shadows[record.shadow or "unknown"].add(record)
        self._sources.add(record.price_source)

    def figures(self) -> Costs:
        agents = self._agents.lines()
        return Costs(
            total=_line("all", self._calls, sum((line.spend for line in agents), Spend())),
            models=self._models.lines(),
            agents=agents,
            dearest_calls=[_line(call_id, 1, spend) for _, call_id, _, spend in sorted(self._dearest, reverse=True)],
            unheard=self._unheard,
            shadows=dict(self._shadows),
            price_sources=sorted(filter(None, self._sources)),
            requests_with_provider_tools=self._with_provider_tools,
        )

    def _add_to_models(self, record: Measurement) -> None:
        if len(record.attempts) < 2:
            self._models[record.target].add_reply(record)
            return
        self._models[(record.winning_backup or record).target].add_reply(record)
        for attempt in record.lost_attempts:
            self._models[attempt.target].add_lost(attempt)
            self._sources.add(attempt.price_source)


def _line(name: str, calls: int, spend: Spend) -> CostLine:
    per_call = spend.usd / calls if calls and spend.priced else None
    return CostLine(name, calls, spend.cost_usd, per_call, spend)
