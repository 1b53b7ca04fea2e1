"""Small cases that a diagnosis can get wrong. tests/exam has the large ones."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from proxy.analysis.diagnosis import sample
from proxy.analysis.summary import summarise, tally_of
from proxy.model.enums import Stage
from proxy.model.record import timestamp
from proxy.model.timing import TimedError, TimedStage, TurnTiming
from proxy.report.answers import gain_of
from proxy.report.call_view import call_view
from proxy.report.finding_lists import causes_of, reach_of
from proxy.turns.grouping import calls_of
from tests.support.calls import SYSTEM, Script
from tests.support.records import planted, record

LONG = {"role": "system", "content": SYSTEM["content"] * 10}


def diagnose(records, **options):
    return summarise(tally_of(records), **options)


def major(summary):
    return [finding for finding in summary.findings if finding.kind == "delay" and not finding.minor]


def calls(play, count=30, apart=7000):
    sent = []
    for number in range(count):
        play(Script(f"c{number}", number * apart, LONG, sent), random.Random(number))
    return Script(sent=sent).records()


def reply(call, draw, tokens, cached=0, extra=0, per_thousand=60, **fields):
    ms = 250 + per_thousand * (tokens - cached) / 1000 + extra + draw.gauss(0, 15)
    words = f"{len(call.history)} {call.call_id}"
    call.caller(words).reply(words, phrase=ms + 50, prompt_tokens=tokens, cached_tokens=cached, **fields)


def test_the_slow_tool_is_named_and_no_time_is_counted_twice():
    def play(call, draw):
        call.caller("A slot?").tool(4000, name="find_slots").reply().caller("Price?").tool(100, name="price").reply()

    summary = diagnose(calls(play))
    slow, silent = major(summary)
    assert (slow.code, slow.estimated_saving_ms, "find_slots" in slow.cure, "price" in slow.evidence) == (
        "slow_tool",
        3850,
        True,
        False,
    )
    assert (silent.code, silent.estimated_saving_ms) == ("silent_tool_call", (550 + 500) / 2)
    assert summary.silence.unexplained_ms == 30 * 2 * 300
    assert "slow_tool" not in [each.code for each in major(diagnose(calls(play), allowances={"tool": 4000}))]


def test_a_slow_spell_in_calls_that_began_together_is_not_blamed_on_their_growing_prompts():
    def play(call, draw):
        for turn in range(10):
            reply(call, draw, 1000 + 100 * turn, extra=700 * (turn >= 5), per_thousand=0)

    summary = diagnose(calls(play, apart=20))
    (period,) = major(summary)
    assert (period.code, period.estimated_saving_ms) == ("slow_period", pytest.approx(700, abs=20))
    assert "from 2026-01-01 00:00:19 to" in period.evidence
    assert abs(summary.fits[0].ms_per_thousand.value) < 20


@pytest.mark.parametrize("spell", [40, 200])
def test_load_that_rises_only_in_slow_spells_may_be_their_effect(spell):
    slow = [number // spell % 2 for number in range(400)]
    (finding,) = major(
        diagnose([record(n, 300.0 + 500 * each + n % 7, in_flight=8 * each) for n, each in enumerate(slow)])
    )
    assert {finding.code, *finding.cannot_tell_from} == {"slow_under_load", "slow_period"}


def test_it_says_so_when_two_causes_move_as_one():
    def play(call, draw):
        for turn in range(8):
            reply(call, draw, 2000 + 1000 * turn, in_flight=turn)

    finding = major(diagnose(calls(play)))[0]
    assert {finding.code, *finding.cannot_tell_from} == {"long_prompt", "slow_under_load"}
    assert "firstword probe main:m --" in finding.evidence


@pytest.mark.parametrize("sizes_vary", [True, False])
def test_a_clock_at_the_head_of_the_prompt_outranks_a_connection_and_is_placed(sizes_vary):
    def play(call, draw):
        tokens = draw.randint(2000, 4200) if sizes_vary else 3100
        for turn in range(5):
            call.system = LONG | {"content": f"It is {call.now:09.0f}. {LONG['content']}"}
            reply(call, draw, tokens + turn, connect_ms=48.0 if not call.sent else None)

    summary = diagnose(calls(play))
    (cache,) = major(summary)
    assert (cache.code, "first 64 characters" in cache.evidence) == ("cache_prefix_broken", True)
    assert cache.estimated_saving_ms == (pytest.approx(186, rel=0.2) if sizes_vary else None)
    assert [each.minor for each in summary.findings if each.code == "cold_connection"] == [True]


def test_a_hand_off_and_a_tool_that_is_never_called_are_no_causes():
    def play(call, draw):
        for turn in range(6):
            call.system = SYSTEM if turn >= 3 else LONG
            reply(call, draw, 1400, cached=0 if turn == 3 else 1300)

    summary = diagnose(calls(play))
    assert [(each.code, each.minor, "hand-off" in each.evidence) for each in summary.findings] == [
        ("cache_prefix_broken", True, True)
    ]


def beaten_primary(backup_starts):
    sent = {"upstream": "main", "model": "m", "status": 200, "first_answer_ms": None}
    return [
        sent | {"role": "primary", "start_ms": 0.0, "outcome": "beaten", "used": False},
        sent | {"role": "backup", "start_ms": backup_starts, "outcome": "ok", "used": True},
    ]


def test_a_hang_that_the_backup_ended_is_the_models_time_and_no_provider_error():
    def play(call, draw):
        for _ in range(5):
            if draw.random() < 0.1:
                reply(call, draw, 1000, extra=2000, backup="failover", attempts=beaten_primary(2000.0))
            else:
                reply(call, draw, 1000)

    assert [each.code for each in major(diagnose(calls(play, count=60)))] == ["slow_tail"]


def test_requests_that_a_backup_beat_still_count_in_the_slope():
    attempts = beaten_primary(600.0)
    records = [
        each
        if each.first_answer_ms < 750
        else record(n + 900, 750.0, prompt_tokens=each.prompt_tokens, backup="slow", attempts=attempts)
        for n, each in enumerate(planted(900, slope=60, tokens=(500, 10_000)))
    ]
    assert diagnose(records).fits[0].ms_per_thousand.value == pytest.approx(60, abs=5)


@pytest.mark.parametrize("share", [0.1, 0.4, 1])
def test_hangs_are_found_however_common_they_are(share):
    def play(call, draw):
        for turn in range(5):
            call.caller(f"Hello {turn}").hang(5000) if draw.random() < share else reply(call, draw, 1000)

    assert [each.code for each in major(diagnose(calls(play)))] == ["slow_tail"]


def test_a_slower_language_is_no_tail_and_a_slower_agent_no_long_prompt():
    def play(call, draw):
        telugu, other = draw.random() < 0.2, draw.random() < 0.5
        for turn in range(8):
            labels = {"language": "te" if telugu else "en", "agent": "ab"[other]}
            reply(
                call, draw, 2000 + 3000 * other + 150 * turn, extra=900 * telugu + 400 * other, per_thousand=0, **labels
            )

    (finding,) = major(diagnose(calls(play, count=60, apart=2000)))
    assert (finding.code, " in te." in finding.evidence) == ("slow_model", True)


def test_a_late_spell_is_found_though_most_requests_were_quick():
    summary = diagnose([record(n, (170.0 if n < 900 else 3000.0) + n % 7) for n in range(940)])
    assert [(each.code, each.requests) for each in major(summary)] == [("slow_period", 40)]


def test_replies_that_are_not_streamed_and_failures_that_are_instant_are_not_folded_away():
    good = [record(n) for n in range(100)]
    assert major(diagnose(good + [record(100 + n, None) for n in range(9)]))[0].code == "provider_errors"
    whole = [record(100 + n, stream=False, first_phrase_ms=None, first_answer_ms=None) for n in range(30)]
    assert major(diagnose(good + whole))[0].code == "not_streamed"


@pytest.mark.slow
def test_a_sample_stands_for_the_whole_and_says_so(monkeypatch):
    records = list(planted(3000, slope=0))
    (whole,) = major(diagnose(records))
    monkeypatch.setattr(sample, "MAX_REQUESTS", 1500)
    summary = diagnose(records)
    assert major(summary)[0].explained_ms == pytest.approx(whole.explained_ms, rel=0.25)
    assert ("1,500 requests" in causes_of(summary).note, summary.findings) == (True, diagnose(records[::-1]).findings)


def timed(number, *stages, errors=(), **labels):
    """A turn with no records, from stages that follow one another. Each is a stage, its ms, and perhaps its service."""
    at, spans = 0, []
    for stage, ms, *service in stages:
        spans.append(TimedStage(Stage(stage), at, at := at + ms, *service))
    ending = {"audio_ms": (), "until_ms": at + 6000} if errors else {"audio_ms": ((at, at + 2000),)}
    time = timestamp(datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=20 * number))
    place = {"id": f"t{number}", "call_id": f"c{number}", "time": time, "upstream": "direct", "direct": True}
    return TurnTiming(**place, stages=tuple(spans), errors=errors, **ending, **labels)


ENDPOINTING, MODEL, VOICE = ("endpointing", 300), ("model", 450), ("synthesis", 200, "cartesia")


def slow_model():
    draw = random.Random(1)
    return [record(10 * n, draw.gauss(3680, 300)) for n in range(150)]


def slow_release():
    def play(call, draw):
        number = int(call.call_id[1:])
        is_new = number % 2 and number >= 40
        labels = {"agent": "billing", "release": "v2" if is_new else "v1"} if number % 2 else {"agent": "bookings"}
        for _ in range(4):
            reply(call, draw, 1000, extra=200 + 500 * is_new, **labels)

    return calls(play, count=80)


def slow_lookup():
    return [timed(n, ENDPOINTING, ("agent_code", 900, "crm"), MODEL, VOICE) for n in range(40)]


def failed_voice():
    errors = (TimedError(Stage.SYNTHESIS, 900, "cartesia"),)
    return [timed(n, ENDPOINTING, MODEL, VOICE, errors=errors if n < 10 else ()) for n in range(40)]


def slow_in_telugu():
    english = [timed(n, ("transcription", 250, "deepgram"), MODEL, VOICE, language="en") for n in range(85)]
    return english + [timed(100 + n, ("transcription", 1200, "sarvam"), MODEL, VOICE, language="te") for n in range(15)]


def refused():
    return [record(10 * n, None, status=429, duration_ms=80.0) if n % 15 > 1 else record(10 * n) for n in range(150)]


def one_hang():
    call = Script().caller("Hello").reply().caller("Open?").reply().caller("Where?").hang(6000)
    return call.caller("Hello?").reply().caller("Parking?").reply().caller("Thanks").reply().records()


def test_a_model_that_is_always_slow_is_the_cause():
    first = major(diagnose(slow_model()))[0]
    assert (first.code, first.on_time_now) == ("slow_model", 0)
    assert first.estimated_saving_ms == pytest.approx(3680 - 500, rel=0.05)
    assert first.on_time_after == 1


def test_a_slow_release_beside_an_unchanged_agent_is_not_blamed_on_the_provider():
    (finding,) = major(diagnose(slow_release()))
    assert (finding.code, finding.requests, finding.on_time_after) == ("slow_release", 80, 1)
    assert finding.estimated_saving_ms == pytest.approx(500, abs=20)
    assert "release v2 of agent billing" in finding.evidence


def test_the_agents_own_lookup_is_named():
    summary = diagnose(slow_lookup())
    (finding,) = major(summary)
    assert (finding.code, finding.estimated_saving_ms) == ("slow_agent_code", 850)
    assert (finding.on_time_now, finding.on_time_after, summary.silence.over_budget_unexplained_ms) == (0, 1, 0)
    assert "crm" in finding.cure


def test_a_voice_that_fails_is_named_with_the_turns_that_it_lost():
    (finding,) = major(diagnose(failed_voice()))
    assert (finding.code, finding.lost_turns, finding.on_time_after) == ("speech_service_failed", 10, 1)
    assert "cartesia" in finding.cure


def test_the_recogniser_that_is_named_is_the_slow_one_and_not_the_commonest():
    summary = diagnose(slow_in_telugu())
    (finding,) = major(summary)
    assert (finding.code, finding.requests, finding.estimated_saving_ms) == ("slow_transcription", 15, 900)
    assert "sarvam in te" in finding.evidence
    assert "deepgram" not in finding.evidence
    assert summary.turns.latency_budgets["voice"].services["transcription"] == "sarvam"


def test_refusals_lead_with_the_turns_that_failed():
    finding = major(diagnose(refused()))[0]
    assert (finding.code, reach_of(finding)) == ("rate_limited", "130 turns failed or went unanswered")
    assert gain_of(finding).endswith("would go from 13% to about 100%, and 130 more turns would get an answer.")


def test_one_hang_among_six_gets_a_backup_that_helps_and_its_cost():
    (finding,) = major(diagnose(one_hang()))
    assert (finding.code, finding.lost_turns, finding.on_time_after) == ("slow_tail", 1, pytest.approx(1))
    assert "17% more requests" in finding.evidence
    assert "max_share: 100%" not in finding.cure


def test_each_forecast_counts_only_the_turns_that_its_cure_alone_brings_within_the_budget():
    """Ten turns are on time, 20 late for the lookup, 5 for the voice, and 15 for either by itself."""
    lookup, slow_voice = ("agent_code", 900, "crm"), ("synthesis", 1100, "cartesia")
    kinds = 10 * [[VOICE]] + 20 * [[lookup, VOICE]] + 5 * [[slow_voice]] + 15 * [[lookup, slow_voice]]
    summary = diagnose([timed(n, ENDPOINTING, MODEL, *stages) for n, stages in enumerate(kinds)])
    forecasts = {finding.code: finding.on_time_after for finding in major(summary)}
    assert forecasts == pytest.approx({"slow_agent_code": 30 / 50, "slow_synthesis": 15 / 50})


def stalls():
    pause = {"longest_gap_ms": 5000.0, "longest_pause_ms": 5000.0, "longest_pause_start_ms": 400.0}

    def play(call, draw):
        call.caller("Open?").reply().caller("Where?").reply("Here. Come.", end=5500.0, stall=True, **pause)

    return calls(play, apart=20_000)


def test_a_reply_that_stops_midway_is_no_slow_model():
    (finding,) = major(diagnose(stalls()))
    assert (finding.code, finding.requests) == ("stalled_reply", 30)
    assert (finding.on_time_now, finding.on_time_after) == (0.5, 1)


def told(queue, outside):
    """By a server that gives its own times."""
    ms = queue + 100 + outside
    return [record(10 * n, ms + n % 7, provider_queue_ms=queue, provider_prompt_ms=100.0) for n in range(60)]


@pytest.mark.parametrize(
    ("queue", "outside", "code", "saving"), [(900.0, 60, "provider_queue", 850), (10.0, 900, "slow_network", 803)]
)
def test_a_servers_own_times_tell_its_queue_from_the_network(queue, outside, code, saving):
    (finding,) = major(diagnose(told(queue, outside)))
    assert (finding.code, finding.on_time_now, finding.on_time_after) == (code, 0, 1)
    assert finding.estimated_saving_ms == pytest.approx(saving, abs=5)


def test_a_near_server_with_no_queue_gets_no_cause():
    assert major(diagnose(told(10.0, 60))) == []


@pytest.mark.parametrize(
    ("is_slow", "gone_in"),
    [
        (lambda number: number < 20, "good"),
        (lambda number: 15 <= number < 30, "good"),  # rolled back
        (lambda number: number >= 20, None),
        (lambda number: number % 2 == 0, None),  # both are running
        (lambda number: number < 38, None),  # too few calls since
    ],
)
def test_a_cause_that_left_with_a_release_is_not_promised_a_gain(is_slow, gone_in):
    def play(call, draw):
        slow = is_slow(int(call.call_id[1:]))
        labels = {"release": "bad" if slow else "good"}
        call.caller("A slot?").tool(4000 if slow else 50, name="find_slots", **labels).reply(**labels)

    finding = major(diagnose(calls(play, count=40)))[0]
    assert (finding.code, finding.gone_in_release) == ("slow_tool", gone_in)
    assert ("may be cured already" in gain_of(finding)) == bool(gone_in)


@pytest.mark.parametrize(("model_ms", "after"), [(1500, 1), (2700, 0)])
def test_a_filler_is_promised_only_the_silences_that_it_can_cover(model_ms, after):
    def play(call, draw):
        call.caller("A slot?").tool(100).reply(phrase=model_ms)

    (silent,) = (each for each in diagnose(calls(play), allowances={"model": 5000}).findings if "silent" in each.code)
    assert (silent.on_time_now, silent.on_time_after) == (0, after)
    assert ("still leave too long a silence" in silent.evidence) == (not after)


@pytest.mark.parametrize(
    ("field", "cure"),
    [
        ("system_bytes", "Shorten the system prompt"),
        ("tool_result_bytes", "Have the tools return only"),
        ("tool_schema_bytes", "Shorten the tools' descriptions"),
        ("history_bytes", "summarise old messages"),
    ],
)
def test_the_cure_for_a_long_prompt_is_for_its_largest_part(field, cure):
    sizes = {"system_bytes": 900, "history_bytes": 100, "cached_tokens": 0, "prompt_version": "v"} | {field: 20_000}
    records = [replace(each, **sizes) for each in planted(300, slope=150, tokens=(500, 10_000))]
    (finding,) = (each for each in diagnose(records).findings if each.code == "long_prompt")
    assert cure in finding.cure


def test_one_call_does_not_choose_a_cure_for_a_slow_model():
    call = Script("c")
    for number, ms in enumerate((300, 320, 3000, 310)):
        call.caller(f"Hello {number}").reply(phrase=ms)
    (advice,) = call_view(list(calls_of(call.records()))).advice
    assert ("firstword report" in advice.cure, "backup" in advice.cure) == (True, False)
    assert "Neither the prompt" not in major(diagnose(call.records()))[0].evidence
