"""Turns with the agent's timings, on exact times."""

import json
import pickle
import random
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.analysis.summary import summarise, tally_of
from proxy.relay.posted_timing import read_posted, timing_of
from proxy.report.caveats import caveats
from proxy.turns import live
from proxy.turns.grouping import calls_of
from tests.support.calls import Script, tools_of
from tests.support.records import record
from tests.turns.test_live import Line

ZERO = datetime.fromisoformat(record().time).timestamp()
HEARING = (("endpointing", 0, 500), ("transcription", 500, 700))


def timing(
    speech_end,
    audio=(),
    stages=HEARING,
    until=None,
    *,
    call_id="c",
    wrong_by=0,
    by_agent=False,
    sent=60_000,
    began=None,
    errors=(),
    **more,
):
    """`speech_end` is on the script's clock, and the other times run from it."""

    def at(ms):
        return ZERO + wrong_by + (speech_end + ms) / 1000

    body = {
        "call_id": call_id,
        "sent_at": at(sent),
        "speech_end": None if by_agent else at(0),
        "audio": [[at(start), at(end)] for start, end in audio],
        "stages": [{"stage": stage, "start": at(start), "end": at(end)} for stage, start, end in stages],
        "until": until and at(until),
        "speech_start": began and at(began),
        "errors": [{"stage": stage, "at": at(ms)} for stage, ms in errors],
        **more,
    }
    return timing_of(read_posted(json.dumps(body).encode()), at(sent) - wrong_by, upstream="main")


def turns_of(call, *timings):
    (found,) = calls_of([*call.records(), *timings])
    return found.turns


def spoke():
    """The caller's speech ends at 0, and the request follows at 720."""
    return Script().caller("Hi", after=720)


@pytest.mark.parametrize("wrong_by", [0, -86_400 * 400, 3 * 3600])
def test_the_stages_cover_the_wait_once_whatever_the_agents_clock_says(wrong_by):
    stages = (*HEARING, ("transcription", 0, 700), ("synthesis", 1080, 1400), ("playback", 1400, 1440))
    (turn,) = turns_of(spoke().reply(), timing(0, [(1450, 3000)], stages, wrong_by=wrong_by))
    assert (turn.basis, turn.verdict, turn.wait_ms, turn.voice_to_voice_ms, turn.dead_air_ms) == (
        "voice",
        "met",
        400,
        1450,
        1450,
    )
    ours = {"model": 350, "first_sentence": 50, "other": 30}
    assert turn.stages == {"endpointing": 500, "transcription": 200, "synthesis": 280, "playback": 40} | ours


@pytest.mark.parametrize(("phrase", "audio", "verdict"), [(400.0, 1501, "late"), (1100.0, 1499, "met")])
def test_the_voice_budget_replaces_the_turn_budget(phrase, audio, verdict):
    (turn,) = turns_of(Script().caller("Hi", after=300).reply(phrase=phrase), timing(0, [(audio, 3000)]))
    assert turn.verdict == verdict


def test_the_agents_own_filler_counts_as_speech():
    call = spoke().tool(2000).reply()
    (silent,) = turns_of(call, timing(0, [(3600, 5000)]))
    stages = (*HEARING, ("synthesis", 1030, 1200), ("synthesis", 3420, 3600))
    (filled,) = turns_of(call, timing(0, [(1200, 2400), (3600, 5000)], stages))
    assert [(each.verdict, each.voice_to_voice_ms, each.dead_air_ms) for each in (silent, filled)] == [
        ("late", 3600, 3600),
        ("met", 1200, 1200),
    ]
    assert (silent.stages["tool"], filled.stages["tool"], filled.stages["synthesis"]) == (2000, 10, 170)
    assert (filled.silences[1], tools_of(filled), filled.wait_ms) == ((2400, 3600), [("find_slots", 2000)], 2700)


def test_a_silence_after_the_filler_is_dead_air_but_waiting_for_the_caller_is_not():
    (slow,) = turns_of(spoke().tool(4000).reply(), timing(0, [(1200, 2000), (5600, 7000), (17_000, 18_000)]))
    assert (slow.verdict, slow.dead_air_ms, slow.dead_air.accuracy) == ("late", 3600, "exact")


@pytest.mark.parametrize(
    ("call", "audio", "until", "verdict", "dead_air"),
    [
        (spoke().hang(900), [], 1620, "unanswered", 1620),
        (spoke().hang(1800), [], None, "unanswered", 2520),
        (spoke().reply(), [], 4000, "unanswered", 4000),  # synthesis failed
        (spoke().reply(), [], 1200, None, 1200),
        (spoke().error(), [(1000, 2000)], 5000, "failed", 3000),
        (spoke().tool(None), [], 6000, "unanswered", 6000),
        (spoke().tool(None), [(1200, 2000)], 9000, "late", 7000),
        (spoke().tool(None), [(1200, 2000)], None, "unknown", 1200),
        (spoke().tool(None, name="hang_up"), [], 6000, None, 6000),
        (spoke().reply(), [(-900, 200), (1400, 1500)], 1500, "met", 1400),  # the last reply's tail, and a barge-in
    ],
)
def test_verdicts(call, audio, until, verdict, dead_air):
    (turn,) = turns_of(call, timing(0, audio, until=until))
    assert (turn.basis, turn.verdict, turn.dead_air_ms) == ("voice", verdict, dead_air)


def test_a_cough_does_not_end_the_wait():
    coughed = [timing(0, until=900), timing(1050, until=5400), timing(7000, [(0, 2000)], (), by_agent=True)]
    for call in (spoke().hang(200).wait(5500).reply(), spoke().reply(phrase=6000.0)):
        (found,) = calls_of([*call.records(), *coughed])
        assert [(turn.verdict, turn.voice_to_voice_ms) for turn in found.turns] == [("late", 7000)]
        assert found.unmatched == []
    (turn,) = turns_of(spoke().hang(200), timing(0, until=900), timing(1050, until=5950))
    assert (turn.verdict, turn.dead_air_ms) == ("unanswered", 7000)


def test_timings_that_were_posted_early_hide_no_later_silence():
    (turn,) = turns_of(spoke().tool(5000).reply(), timing(0, [(1100, 2000)], sent=2000))
    assert (turn.verdict, turn.dead_air_ms) == ("late", 4420)


def test_a_greeting_that_was_never_heard_is_unanswered():
    (turn,) = turns_of(Script().reply(), timing(0, stages=(), until=6000, by_agent=True))
    assert (turn.verdict, turn.dead_air_ms) == ("unanswered", 6000)


def test_a_speculative_request_is_hidden_behind_endpointing():
    (turn,) = turns_of(Script().caller("Hi", after=-300).reply(phrase=1200.0), timing(0, [(1000, 2000)]))
    assert turn.stages == {"endpointing": 500, "transcription": 200, "model": 150, "first_sentence": 50, "other": 100}


def test_a_false_start_does_not_take_the_timings_of_the_real_turn():
    call = Script().caller("I would", after=200).hang(150)
    call.history.clear()
    (turn,) = turns_of(call.caller("I would like a slot", after=370).reply(), timing(0, [(1300, 2000)]))
    assert (turn.voice_to_voice_ms, turn.start - turn.origin, len(turn.side_requests)) == (1300, 720, 1)


def test_a_greeting_has_dead_air_and_no_voice_to_voice_and_an_unstreamed_reply_can_be_judged():
    call = (
        Script().reply().caller("Hi", after=4220).send("Yes", 600, stream=False, first_phrase_ms=None, duration_ms=600)
    )
    greeting, reply = turns_of(call, timing(0, [(600, 2000)], (), by_agent=True), timing(4000, [(1600, 2000)]))
    assert (greeting.basis, greeting.voice_to_voice_ms, greeting.dead_air_ms) == ("voice", None, 600)
    assert (reply.verdict, reply.not_known, reply.stages["model"]) == ("late", None, 600)


def talk(draw, turns):
    call, timings, truth = Script(), [], []
    for number in range(turns):
        call.wait(draw.uniform(1500, 4000) // 1)
        speech_end, lead = call.now, draw.choice([-200, 150, 700, 1600])
        call.caller(f"Words {number}", after=lead)
        if draw.random() < 0.3:
            call.tool(draw.choice([200, 3000]))
        call.reply(f"{number} Reply. More", phrase=draw.choice([300.0, 900.0]))
        first = call.now - speech_end + 100
        call.wait(1000)
        truth.append(first if draw.random() < 0.7 else None)
        stages = [
            (draw.choice(HEARING)[0], start := draw.randint(-50, 2000), start + draw.randint(0, 900)) for _ in "abc"
        ]
        timings += (
            [timing(speech_end, [(first, first + 900)], stages, sent=first + 1000)]
            * bool(truth[-1])
            * draw.randint(1, 2)
        )
    return call, timings, truth


@given(st.randoms(use_true_random=False))
def test_each_turn_finds_its_own_timings_in_any_order_and_its_stages_add_up(draw):
    call, timings, truth = talk(random.Random(draw.random()), 6)
    entries = [*call.records(replicas=2), *timings]
    (found,) = calls_of(draw.sample(entries, len(entries)))
    assert [turn.voice_to_voice_ms for turn in found.turns] == truth
    for turn in found.turns:
        assert sum(turn.stages.values()) == pytest.approx(turn.voice_to_voice_ms or turn.wait_ms)


def test_the_report_tells_the_bases_apart_and_says_what_it_could_not_use():
    call, timings = Script(), []
    for number in range(20):
        speech_end, slow = call.wait(5000).now, 900 * (number < 2)
        call.caller(f"Words {number}", after=700 + slow).reply(f"{number} Reply. More")
        stages = (("endpointing", 0, 500), ("transcription", 500, 700 + slow))
        timings.append(timing(speech_end, [(1100 + slow, 3000)], stages))
    timings += [timing(call.now + 4000, until=3000), timing(0, call_id="stranger")]
    summary = summarise(tally_of([*call.caller("Bye", after=20_000).reply().records(), *timings]))
    turns, budget = summary.turns, summary.turns.latency_budgets["voice"]
    assert (turns.bases, turns.voice_to_voice_ms.count, turns.voice_to_voice_ms.p50.value) == (
        {"voice": 20, "model": 1},
        20,
        1100,
    )
    assert (budget.typical_ms["transcription"], budget.slow_ms["transcription"], sum(budget.slow_ms.values())) == (
        200,
        1100,
        2000,
    )
    assert summary.unmatched_timings == {"silent": 1, "unknown_call": 1}
    assert sum("For 1 of the 21 turns" in note for note in caveats(summary)) == 1


def test_a_live_turn_settles_on_its_timings_and_one_that_sends_them_waits_for_them():
    line = Line().caller("Hi", after=3720).reply()
    line.auditor.calls.add_timing(timing(0, [(1600, 2000)], sent=2100))  # before its record
    assert (line.settled(2200, open_since=900), line.settled(2300)) == ([], ["late"])
    line.caller("More", after=4500).hang(900)
    assert line.settled(9500) == []
    line.auditor.calls.add_timing(timing(5000, until=1620, sent=4600))
    assert line.settled(9700) == ["unanswered"]


def test_timings_of_unknown_calls_take_bounded_memory_and_push_out_no_call(monkeypatch):
    monkeypatch.setattr(live, "MAX_CALLS", 40)
    line = Line().caller("Hi").reply()
    line.settled(0)
    for number in range(2000):
        line.auditor.calls.add_timing(timing(10_000 + number, call_id="c" if number % 2 else f"stranger {number}"))
    assert len(pickle.dumps(line.auditor)) < 20_000
    assert line.settled(99_000) == ["met"]
