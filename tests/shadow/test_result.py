"""What is planted in a simulated candidate is recovered, and nothing is found in one that is the same."""

import re
from statistics import mean

import pytest
from msgspec.structs import replace

from proxy.model.enums import ShadowResult, Verdict
from proxy.report.shadow_view import advice, answer, notes
from proxy.turns.grouping import calls_of
from tests.shadow.traffic import ALIKE, Calls, Model, compared, differences, result_of, traffic


def on_time(records):
    """By the report."""
    turns = [turn for call in calls_of(records) for turn in call.turns if turn.is_timed]
    return mean(turn.verdict is Verdict.MET for turn in turns)


def test_the_first_sentence_gives_all_four_answers():
    result = compared(Model(), Model(ms=350, usd=0.0004))
    four = r"is \d+ ms faster, is as reliable, calls the same tools, and is 60% cheaper"
    assert re.fullmatch(f"Compared with main:m, other:n {four}.", answer(result))
    assert advice(result) == "It is worth trying on real callers. The wording of its replies was not judged."
    assert result.first_phrase_ms.p50.change.value == pytest.approx(-250, abs=30)


@pytest.mark.parametrize(
    ("candidate", "found", "words"),
    [
        (Model(ms=800), {"slower"}, "ms slower"),
        (Model(ms=300, hanging=0.1), {"worse", "slower"}, "faster in most turns but slower in the worst"),
        (Model(ms=450, slow=0.25), {"slower"}, "slower in the worst turns"),
        (Model(failing=0.1), {"worse", "slower"}, "fails more often"),
        (Model(hanging=0.1), {"worse", "slower"}, "fails more often"),
        (Model(failing=1), {"worse", "slower"}, "mostly gives no answer"),
        (Model(wrong_tool=0.15), {"different"}, "does not call the same tools"),
        (Model(no_tool=0.15), {"different"}, "does not call the same tools"),
    ],
)
def test_a_worse_candidate_is_advised_against(candidate, found, words):
    result = compared(Model(), candidate, Calls(150))
    assert differences(result) == found
    assert words in answer(result)
    assert "Do not move" in advice(result)


def test_planted_shares_are_recovered():
    result = compared(Model(), Model(failing=0.1, wrong_tool=0.2, other_arguments=0.6, usd=0.003), Calls(300, 0.5))
    assert result.failed_requests.after == pytest.approx(0.1, abs=0.02)
    assert result.tool_calls["other tool"] / sum(result.tool_calls.values()) == pytest.approx(0.2, abs=0.04)
    assert result.tool_calls["other arguments"] / result.same_tool == pytest.approx(0.6, abs=0.05)
    assert "costs 3.0 times as much" in answer(result)


def test_a_language_that_the_whole_would_hide_is_named():
    result = compared(Model(), Model(ms=400, hindi_ms=500), Calls(150, tools=0, hindi=0.15))
    assert (result.by_language["en"].verdict, result.by_language["hi"].verdict) == ("faster", "slower")
    assert "In the language hi it is" in advice(result) and "Do not move" in advice(result)


@pytest.mark.parametrize("candidate", [Model(ms=250), Model(ms=900), Model(speaks_first=True), Model(hanging=0.1)])
def test_the_forecast_is_what_callers_then_get(candidate):
    calls = Calls(300, tools=0.4, tool_ms=300)
    records, shadows = traffic(Model(), candidate, calls)
    forecast, (moved, _) = result_of(records, shadows).headline.on_time, traffic(candidate, Model(), calls, seed=1)
    assert forecast.before == pytest.approx(on_time(records), abs=0.001)
    assert forecast.after == pytest.approx(on_time(moved), abs=0.04)
    assert abs(forecast.after - forecast.before) > 0.05


def test_a_filler_that_the_candidate_leaves_out_is_missed():
    calls = Calls(200, tools=0.5)
    forecast = compared(Model(speaks_first=True), Model(), calls).headline.on_time
    assert forecast.after == pytest.approx(on_time(traffic(Model(), Model(), calls, seed=1)[0]), abs=0.04)
    assert forecast.direction < 0


def test_too_few_calls_say_how_many_more_and_those_are_about_enough():
    settled = []
    for seed in range(10):
        few = compared(Model(), Model(ms=520), Calls(12, tools=0), seed)
        assert f"about {few.more_calls_needed} more calls" in advice(few)
        assert few.more_calls_needed <= 200
        more = compared(Model(), Model(ms=520), Calls(12 + few.more_calls_needed, tools=0), seed)
        settled.append(more.verdict == "faster")
    assert sum(settled) >= 7


def test_a_price_that_is_not_known_is_not_zero():
    result = compared(Model(), Model(usd=None))
    assert (result.cost, result.cost_usd) == ("not_known", None)
    assert "cost cannot be compared" in advice(result) and "cheaper" not in answer(result)


def test_a_candidate_that_was_spared_requests_is_not_called_reliable():
    records, shadows = traffic(Model(), Model(ms=300))
    paused = [replace(each, shadow_result=ShadowResult.RATE_LIMITED) for each in records[-50:]]
    result = result_of(records[:-50] + paused, shadows[:-50])
    assert (result.reliability, result.not_compared) == ("not_known", {"rate_limited": 50})
    assert "worth" not in advice(result) and "50 dropped in the minute after a 429" in " ".join(notes(result))


def test_a_name_that_is_used_again_is_judged_on_its_newest_candidate():
    records, shadows = traffic(Model(), Model())
    result = result_of(records, [replace(each, model="earlier") for each in shadows[:40]] + shadows[40:])
    assert (result.candidate, result.not_compared) == (["other:n"], {"other_model": 40})


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, (_, calls) in ALIKE.items() if calls.count < 100])
def test_the_same_model_is_called_different_in_at_most_one_run_in_twenty(name):
    model, calls = ALIKE[name]
    results = [compared(model, model, calls, seed) for seed in range(60)]
    assert sum(bool(differences(each)) for each in results) <= 3
    assert mean(each.headline.on_time.change.value for each in results) == pytest.approx(0, abs=0.02)
