"""Recorded calls of real Pipecat and LiveKit agents, with shadows made from their own records."""

import pytest
from msgspec.structs import asdict, replace

from proxy.analysis.shadow_pairs import pairs_of
from proxy.model.enums import ShadowResult, Verdict
from proxy.model.record import Measurement, Record
from proxy.model.shadow import CANDIDATE, ORIGINAL, ShadowRecord
from proxy.report.load import Loader
from proxy.turns.grouping import calls_of
from tests.field import runs

_MARKS = ("first_answer_ms", "first_phrase_ms", "first_audio_ms", "tool_call_done_ms", "duration_ms")


def shadow_of(record, later_by):
    fields = {name: value for name, value in asdict(record).items() if name in Measurement.__struct_fields__}
    fields |= {name: fields[name] + later_by for name in _MARKS if fields[name] is not None}
    fields |= {"outcome": "ok" if record.outcome == "cancelled" else record.outcome}
    return ShadowRecord(**fields | {"event": "shadow"}, shadow_of=record.id)


def went_well(request):
    return request.ok and not request.record.stall


def played(later_by=0, *, with_timings):
    """Each answered turn whose requests all went well, and that turn as it is played again."""
    for name in runs.recorded():
        entries = [
            replace(each, shadow="s", shadow_result=ShadowResult.SENT) if isinstance(each, Record) else each
            for each in Loader([runs.records_of(name)]).records()
            if with_timings or isinstance(each, Record)
        ]
        for call in calls_of(entries):
            shadows = {record.id: shadow_of(record, later_by) for record in call.records}
            for turn in call.turns:
                if turn.verdict in (Verdict.MET, Verdict.LATE) and all(map(went_well, turn.requests)):
                    for again in pairs_of("s", [call._replace(turns=[turn])], shadows).turns:
                        yield name, turn, again.sides


@pytest.mark.slow
@pytest.mark.parametrize("with_timings", [True, False])
def test_a_turn_that_is_played_with_its_own_times_comes_out_as_it_was(with_timings):
    turns = list(played(with_timings=with_timings))
    wrong = [
        (name, turn.number, turn.dead_air_ms, sides[ORIGINAL])
        for name, turn, sides in turns
        if abs(sides[ORIGINAL].dead_air_ms - turn.dead_air_ms) > 5
        or sides[ORIGINAL].is_on_time != (turn.verdict is Verdict.MET)
    ]
    assert wrong == []
    assert len(turns) > 500


@pytest.mark.slow
def test_a_much_slower_model_makes_every_turn_late():
    flattered = [
        (name, turn.number) for name, turn, sides in played(9000, with_timings=True) if sides[CANDIDATE].is_on_time
    ]
    assert not flattered
