"""Calls as they go on. A counter cannot be taken back, so a turn is handed over only once it has settled."""

from bisect import insort
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from proxy.model.enums import Opener
from proxy.model.facts import OpenRequest
from proxy.model.record import Record
from proxy.model.timing import TurnTiming
from proxy.turns.calls import CallFinder, is_named
from proxy.turns.hindsight import rejudge
from proxy.turns.judge import turns_of
from proxy.turns.request import AT_ONCE, Request, in_start_order
from proxy.turns.turn import Turn

MAX_CALLS = 4_000  # several times what one core carries
FORGET_AFTER = 1_800_000  # ms
AFTER_FAILURE, AFTER_QUIET = 2_500, 30_000  # LiveKit tries again 2 s after a failure
TIMINGS_WITHIN = 5_000  # more, for a turn of a call that has been sending them
_MAX_TIMINGS = 12  # per call
_MAX_REQUESTS = 40  # per call
_TURNS_KEPT = 2  # that have settled, to tell side requests by
_TURNS_KEPT_AFTER_HAND_OFF = 6  # the call may return to a prompt that only those show to be spoken
_UNNAMED_HOLDS_FOR = 60_000  # a request with no call id could belong to any call, so it cannot hold them all for ever


@dataclass(slots=True)
class _Call:
    named: bool
    requests: list[Request] = field(default_factory=list)
    waiting: list[Turn] = field(default_factory=list)  # those that have not settled, as they stand
    settled: set[str] = field(default_factory=set)  # the ids of the others' requests and timings
    timings: list[TurnTiming] = field(default_factory=list)  # the latest
    last_end: float = 0.0
    is_at_rest: bool = False  # only quiet can settle anything, unless more comes


class LiveCalls:
    def __init__(self) -> None:
        self._finder = CallFinder(MAX_CALLS)
        self._calls: OrderedDict[str, _Call] = OrderedDict()  # the longest silent first
        self._early: OrderedDict[str, list[TurnTiming]] = OrderedDict()  # of calls that have no record yet
        self._forced: list[Turn] = []  # settled early, to stay within the bounds

    def __len__(self) -> int:
        return len(self._calls)

    def add(self, record: Record) -> Record:
        """Returns it with its call and turn, as far as they are known now."""
        request, named = Request(record), is_named(record)
        call_id = record.call_id if named and record.call_id else self._finder.call_of(request)
        if named:
            self._finder.note_named_calls()
        elif not record.call_id and record.dialogue:
            request.record = replace(record, call_id=call_id, call_inferred=True)
        elif record.socket_id:
            request.record = replace(record, call_id=call_id)
        call = self._call_named(call_id, named=named)
        insort(call.requests, request, key=in_start_order)
        call.last_end = max(call.last_end, request.end)
        turns = turns_of(call.requests, call.timings)
        rejudge(turns, only=request)
        self._keep(call, turns)
        return request.record

    def add_timing(self, timing: TurnTiming) -> None:
        call_id = timing.call_id
        if call_id not in self._calls and not timing.direct:
            self._early[call_id] = [*self._early.get(call_id, ()), timing][-_MAX_TIMINGS:]
            if len(self._early) > MAX_CALLS // 4:
                self._early.popitem(last=False)
            return
        call = self._call_named(call_id, named=True)
        call.timings = [*call.timings, timing][-_MAX_TIMINGS:]
        if timing.direct:
            call.last_end = max(call.last_end, timing.origin + timing.sent_ms)
        self._keep(call, turns_of(call.requests, call.timings))

    def settle(self, now: float, still_open: Iterable[OpenRequest]) -> list[Turn]:
        """The turns that nothing can change any more. A request that is still open may be the retry that one awaits."""
        earliest: dict[str | None, float] = {}
        for call_id, start in still_open:
            if call_id or now - start < _UNNAMED_HOLDS_FOR:
                earliest[call_id] = min(start, earliest.get(call_id, start))
        settled, self._forced = self._forced, []
        for call_id, call in list(self._calls.items()):
            if call.waiting and not (call.is_at_rest and now < call.last_end + AFTER_QUIET):
                known_until = min(now, earliest.get(call_id if call.named else None, now))
                count = min(_settled_by(call, known_until), _before_a_running_tool(call, now))
                settled += self._take(call, count)
                call.is_at_rest = _is_at_rest(call)
            elif not call.waiting and now - call.last_end > FORGET_AFTER:
                del self._calls[call_id]
        return settled

    def unsettled(self) -> set[str]:
        """The ids of those turns."""
        return {turn.id for call in self._calls.values() for turn in call.waiting}

    def _call_named(self, call_id: str, *, named: bool) -> _Call:
        if call_id not in self._calls:
            self._calls[call_id] = _Call(named, timings=self._early.pop(call_id, []))
        self._calls.move_to_end(call_id)
        if len(self._calls) > MAX_CALLS:
            oldest = self._calls.popitem(last=False)[1]
            self._forced += self._take(oldest, len(oldest.waiting))
        return self._calls[call_id]

    def _keep(self, call: _Call, turns: list[Turn]) -> None:
        done = [turn for turn in turns if not call.settled.isdisjoint(turn.entry_ids)]
        call.waiting = [turn for turn in turns if turn not in done and _is_of_this_replica(turn)]
        toolsets = {tuple(request.record.tools) for turn in done for request in turn.requests}
        kept = _TURNS_KEPT_AFTER_HAND_OFF if len(toolsets) > 1 else _TURNS_KEPT
        if len(done) > kept:
            oldest = min(done[-kept].start, done[-kept].origin)
            call.requests = [request for request in call.requests if request.start >= oldest]
            call.timings = [timing for timing in call.timings if timing.origin >= oldest]
        if len(call.requests) > _MAX_REQUESTS:
            first = call.requests[0]
            if call.waiting and first in call.waiting[0].requests:
                self._forced += self._take(call, 1)
            call.requests.remove(first)
        if len(call.timings) == _MAX_TIMINGS and call.waiting and call.timings[0] in call.waiting[0].timings:
            self._forced += self._take(call, 1)
        call.is_at_rest = False
        call.settled &= {each.record.id for each in call.requests} | {each.id for each in call.timings}
        call.settled.update(entry_id for turn in done for entry_id in turn.entry_ids)

    def _take(self, call: _Call, count: int) -> list[Turn]:
        turns, call.waiting = call.waiting[:count], call.waiting[count:]
        call.settled.update(each for turn in turns if turn.verdict or turn.not_known for each in turn.entry_ids)
        if turns and not call.named and self._finder.is_lone(call.requests):
            return []
        return turns


def _is_of_this_replica(turn: Turn) -> bool:
    """Timings with no request here may be of a turn that another replica has the requests of, and will count."""
    return bool(turn.requests) or turn.timings[0].direct or turn.speech_was_lost


def _settled_by(call: _Call, known_until: float) -> int:
    """How many of the waiting turns have settled, if all that began before that time has been recorded."""
    timed = max((at for at, turn in enumerate(call.waiting, 1) if _is_timed_to_its_end(turn, known_until)), default=0)
    last = call.waiting[-1].last
    if call.timings:
        known_until -= TIMINGS_WITHIN
    if known_until > (last.end + AFTER_FAILURE if last and not last.ok else call.last_end + AFTER_QUIET):
        return len(call.waiting)
    if call.timings:  # the next ones are held back while the agent re-prompts, which looks like more turns until then
        known_until -= AFTER_QUIET
    elif call.named and call.waiting[0].opener is Opener.GREETING:  # the call's first timings may be on their way
        known_until -= TIMINGS_WITHIN
    return max([timed, *(at for at, turn in enumerate(call.waiting) if turn.verdict and turn.start < known_until)])


def _is_at_rest(call: _Call) -> bool:
    """Most calls have one turn waiting, which was answered, and need not be looked at on every tick."""
    turn = call.waiting[0] if len(call.waiting) == 1 else None
    return bool(turn and turn.last and turn.last.ok and not turn.timings)


def _before_a_running_tool(call: _Call, now: float) -> int:
    """How many of the waiting turns come before one whose tool has so far given only a placeholder."""
    dialogue = call.requests[-1].record.dialogue if call.requests else None
    if dialogue and dialogue.unfinished:
        for at, turn in enumerate(call.waiting):
            if any(not run.returned and now - (turn.origin + run.start) < AFTER_QUIET for run in turn.tools):
                return at
    return len(call.waiting)


def _is_timed_to_its_end(turn: Turn, known_until: float) -> bool:
    if not (turn.timings and turn.verdict):
        return False
    timing, last = turn.timings[-1], turn.last
    if timing.origin + min(timing.over_ms, timing.sent_ms) > known_until:
        return False
    if last and timing.until_ms is not None and last.start > timing.origin + timing.until_ms + AT_ONCE:
        return False  # it was asked after the caller spoke again, so the next timings may claim it
    # Timings that were sent early, after a filler, may be followed by a tool's result or a retry.
    return not (last and (last.awaits_tool or (last.has_failed and timing.until_ms is None)))
