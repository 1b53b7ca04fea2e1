"""The four answers must find what is there, and must not find what is only chance."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from proxy.analysis.answers import Period, trend_of, worst_of
from proxy.model.enums import Verdict
from proxy.model.totals import CallSums, Totals
from proxy.report.answers import say_waiting
from tests.report.weeks import BAD, LATE, QUICK, START, in_one_line, report, timed_call, week
from tests.support.records import record


def totals(calls):
    """Each call is its number of turns, and how many of them were late."""
    turns, late = sum(n for n, _ in calls), sum(k for _, k in calls)
    return Totals(
        verdicts={Verdict.MET: turns - late, Verdict.LATE: late},
        calls=len(calls),
        bad_calls=sum(k > 1 for _, k in calls),
        sums=CallSums(sum(n * n for n, _ in calls), sum(n * k for n, k in calls), sum(k * k for _, k in calls)),
    )


def drawn(draw, calls, late=0.15, together=0.5, length=8):
    """Calls differ in length, and in how likely their turns are to be late. `together` is the turns' correlation."""
    weight = 1 / together - 1
    shapes = [
        (1 + int(draw.expovariate(1 / length)), draw.betavariate(late * weight, (1 - late) * weight))
        for _ in range(calls)
    ]
    return totals([(n, sum(draw.random() < chance for _ in range(n))) for n, chance in shapes])


def direction(now, before):
    return trend_of(Period(1, 2, now), Period(0, 1, before)).direction


@pytest.mark.parametrize("together", [0.01, 0.5, 0.9])
@pytest.mark.parametrize(("now", "before"), [(10, 10), (12, 100), (60, 60)])
def test_two_periods_that_are_alike_are_seldom_called_changed(now, before, together):
    draw = random.Random(1)
    said = Counter(direction(*(drawn(draw, calls, together=together) for calls in (now, before))) for _ in range(300))
    assert said["better"] + said["worse"] + said["mixed"] <= 0.05 * said.total()


def test_a_real_change_is_found_either_way_and_no_change_is_called_the_same():
    draw, said = random.Random(1), Counter()
    for _ in range(40):
        good, also_good, poor = (drawn(draw, 300, late, together=0.2) for late in (0.1, 0.1, 0.2))
        said.update([direction(poor, good), direction(good, poor), direction(good, also_good)])
    assert min(said["worse"], said["better"], said["same"]) >= 35


def test_many_late_turns_in_one_call_are_not_a_change():
    assert direction(totals([(30, 30)] + 11 * [(8, 0)]), totals(12 * [(8, 0)])) == "too_few"
    assert direction(totals(12 * [(10, 2)]), totals(12 * [(8, 0)])) == "worse"


def test_a_change_too_small_to_matter_is_the_same_however_sure():
    now, before = (totals(late * [(1, 1)] + (200_000 - late) * [(1, 0)]) for late in (21_000, 20_000))
    assert direction(now, before) == "same"


def test_longer_silences_are_worse_though_as_many_turns_are_on_time():
    before = totals(50 * [(8, 1)] + 50 * [(8, 0)])
    assert direction(replace(before, bad_calls=40), before) == "worse"
    assert direction(replace(totals(40 * [(8, 1)] + 360 * [(8, 0)]), bad_calls=40), before) == "mixed"


def test_it_is_not_about_the_same_while_bad_silences_seem_to_have_fallen_by_far():
    alike = totals(10 * [(100, 1)])
    assert direction(replace(alike, bad_calls=1), replace(alike, bad_calls=4)) == "too_few"


def test_an_agent_that_began_to_send_timings_has_not_got_worse():
    now = totals(50 * [(8, 4)])
    assert direction(replace(now, with_timings=now.turns), totals(50 * [(8, 0)])) == "not_comparable"


@pytest.mark.parametrize("together", [0.01, 0.5, 0.9])
def test_among_groups_that_are_alike_one_seldom_stands_out(together):
    draw = random.Random(1)
    sizes = {"a": 60, "b": 30, "c": 12, "d": 6, "e": 3, "f": 1, "g": 1}
    runs = ({name: drawn(draw, calls, together=together) for name, calls in sizes.items()} for _ in range(300))
    assert sum(bool(worst_of({"model": groups}).places) for groups in runs) <= 0.05 * 300


def test_the_worst_is_not_three_unlucky_turns():
    models = {"usual": totals(200 * [(8, 0)]), "unlucky": totals([(3, 3)]), "slow": totals(40 * [(8, 3)])}
    agents = {"a": totals(100 * [(8, 0)]), "b": totals(40 * [(8, 3)] + 100 * [(8, 0)])}
    places = worst_of({"model": models, "agent": agents}).places
    assert [(place.label, place.name) for place in places] == [("model", "slow"), ("agent", "b")]


def test_turns_with_no_label_do_not_hide_a_slow_model():
    models = {"up:unknown": totals(20 * [(1, 1)]), "up:usual": totals(200 * [(8, 0)]), "up:slow": totals(40 * [(8, 3)])}
    assert [place.name for place in worst_of({"model": models}).places] == ["up:slow"]
    del models["up:slow"]
    assert [place.name for place in worst_of({"model": models}).places] == ["up:unknown"]


@pytest.mark.parametrize(
    ("late", "turns", "timed", "answer"),
    [
        (1, 10_000, True, "No: 99.9% of"),
        (5, 100, True, "No: 95% of"),
        (5, 100, False, "No, for the model's part: 95% of"),
        (0, 6, True, "Not so far: 100% of"),
        (8, 100, True, "Sometimes: 92% of"),
        (9999, 10_000, True, "Yes: under 0.1% of"),
    ],
)
def test_waiting_is_never_rounded_or_worded_to_flatter(late, turns, timed, answer):
    calls = late * [(1, 1)] + (turns - late) * [(1, 0)]
    assert say_waiting(replace(totals(calls), with_timings=turns * timed)).answer.startswith(answer)


def test_few_late_turns_do_not_hide_many_calls_with_a_bad_silence():
    said = say_waiting(totals(20 * [(10, 2)] + 80 * [(10, 0)]))
    assert said.answer == "Sometimes: 96% of turns were on time, but 20% of calls had a bad silence."


def answers(folder, entries, *flags):
    return json.loads(report(folder, entries, "--json", *flags))["answers"]


def test_a_filter_on_time_still_reads_the_period_before_with_the_other_filters(tmp_path):
    entries = [*week(0, 30, 30), *week(1, 100, 5), *week(2, 120, 48), *week(1, 50, 50, "other"), *week(3, 9, 0)]
    found = answers(tmp_path, entries, "--since", "2026-03-16", "--until", "2026-03-23", "--agent", "bookings")
    trend = found["trend"]
    assert trend["answer"] == "worse"
    assert trend["before"] == {
        "since": "2026-03-09T00:00:00.000Z",
        "until": "2026-03-16T00:00:00.000Z",
        "turns": 400,
        "on_time": 0.9875,
        "calls": 100,
        "calls_with_bad_silence": 5,
    }
    assert (found["waiting"]["calls"], found["waiting"]["calls_with_bad_silence"]) == (120, 48)
    assert '"Now" is the 7 days from 2026-03-16 00:00 UTC' in trend["text"]


def test_since_7d_is_set_against_exactly_the_week_before(tmp_path):
    start = datetime.now(UTC) - timedelta(days=14)
    trend = answers(tmp_path, [*week(0, 50, 30, start=start), *week(1, 40, 0, start=start)], "--since", "7d")["trend"]
    assert (trend["answer"], trend["before"]["calls"], trend["now"]["calls"]) == ("better", 50, 40)
    assert "is the 7 days before" in trend["text"]


def test_with_no_period_the_last_week_is_set_against_the_one_before(tmp_path):
    trend = answers(tmp_path, [*week(0, 50, 50), *week(1, 50, 0), *week(2, 50, 25)])["trend"]
    assert (trend["answer"], trend["before"]["calls_with_bad_silence"]) == ("worse", 0)


def test_a_short_run_is_split_into_halves_of_whole_calls(tmp_path):
    calls = [timed_call(f"c{n}", START + timedelta(seconds=n), 4 * [QUICK if n < 20 else LATE]) for n in range(40)]
    trend = answers(tmp_path, [turn for call in calls for turn in call])["trend"]
    assert (trend["answer"], trend["before"]["on_time"], trend["now"]["on_time"]) == ("worse", 1, 0)
    assert "later half of the calls" in trend["text"]


def test_a_period_with_nothing_before_it_says_where_it_looked(tmp_path):
    text = in_one_line(report(tmp_path, week(0, 20, 1), "--since", "2026-03-02", "--until", "2026-03-09"))
    assert "no earlier calls to compare with. The period before is 2026-02-23 00:00 to 2026-03-02 00:00 UTC" in text


def test_a_bad_silence_is_over_two_seconds_or_no_answer(tmp_path):
    times = {"late": [1500, LATE], "bad": [1501, BAD], "fine": [QUICK]}
    entries = [turn for name, own in times.items() for turn in timed_call(name, START, own)]
    waiting = answers(tmp_path, [*entries, record(0, None)])["waiting"]
    assert (waiting["calls"], waiting["calls_with_bad_silence"]) == (4, 2)


def test_the_slow_language_and_what_its_cure_would_gain_are_named(tmp_path):
    found = answers(tmp_path, [*week(0, 100, 0, language="en"), *week(0, 60, 60, language="hi")])
    assert found["worst"]["text"] == "Language hi. 75% of 240 turns were on time, against 100% for other languages."
    assert (found["first_change"]["code"], found["first_change"]["on_time_after"]) == ("slow_tail", 1)


def test_healthy_traffic_is_told_that_nothing_needs_changing(tmp_path):
    """Its endpointing is well over the allowance, and makes no turn late."""
    entries = [turn for n in range(30) for turn in timed_call(f"c{n}", START, 4 * [QUICK], endpointing=600)]
    text = report(tmp_path, entries, "--full")
    assert "What should be changed first? Nothing needs changing." in text
    assert "What to do" not in text
    findings = json.loads(report(tmp_path, entries, "--json"))["findings"]
    assert [(each["code"], each["minor"]) for each in findings] == [("slow_endpointing", True)]


def test_replies_that_are_not_streamed_are_never_taken_for_healthy_traffic(tmp_path):
    whole = [record(100 + n, stream=False, first_phrase_ms=None, first_answer_ms=None) for n in range(300)]
    text = in_one_line(report(tmp_path, [*(record(n) for n in range(100)), *whole]))
    assert "What should be changed first? Replies are not streamed." in text
    assert "The figures leave out 300 turns, because the reply was not streamed." in text
