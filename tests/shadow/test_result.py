"""What is planted in a simulated candidate is recovered, and nothing is found in one that is the same."""

import random
import re
from statistics import mean

import pytest
from msgspec.structs import replace

from proxy.analysis.shadow_comparison import shadow_misses
from proxy.model.enums import ShadowResult, Verdict
from proxy.report.shadow_view import advice, answer, forecast, notes, tools_sentence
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
    assert shadow_misses(result, 0.1) == ["in the language hi, the candidate is worse in speed"]


@pytest.mark.parametrize("candidate", [Model(ms=250), Model(ms=900), Model(speaks_first=True), Model(hanging=0.1)])
def test_the_forecast_is_what_callers_then_get(candidate):
    calls = Calls(300, tools=0.4, tool_ms=300)
    records, shadows = traffic(Model(), candidate, calls)
    share, (moved, _) = result_of(records, shadows).headline.on_time, traffic(candidate, Model(), calls, seed=1)
    assert share.before == pytest.approx(on_time(records), abs=0.001)
    assert share.after == pytest.approx(on_time(moved), abs=0.04)
    assert abs(share.after - share.before) > 0.05


def test_a_filler_that_the_candidate_leaves_out_is_missed():
    calls = Calls(200, tools=0.5)
    share = compared(Model(speaks_first=True), Model(), calls).headline.on_time
    assert share.after == pytest.approx(on_time(traffic(Model(), Model(), calls, seed=1)[0]), abs=0.04)
    assert share.direction < 0


@pytest.mark.slow
@pytest.mark.parametrize("candidate", [Model(), Model(ms=520), Model(ms=680)])
def test_too_few_calls_say_how_many_more_and_those_are_about_enough(candidate):
    settled = []
    for seed in range(12):
        few = compared(Model(), candidate, Calls(8 + 2 * seed), seed)
        if few.more_calls_needed and not few.worse_in:
            assert f"about {few.more_calls_needed} more shadowed calls" in advice(few) and few.more_calls_needed <= 900
            more = compared(Model(), candidate, Calls(few.calls + few.more_calls_needed), seed)
            settled.append(more.verdict != "too_few")
    assert len(settled) >= 6 and mean(settled) >= 0.7


def test_requests_that_are_chosen_one_by_one_forecast_turns_with_tools_too():
    calls, draw = Calls(600, tools=0.5), random.Random(1)
    records, shadows = traffic(Model(speaks_first=True), Model(ms=400), calls)
    chosen = {each.id for each in records if draw.random() < 0.15}
    records = [each if each.id in chosen else replace(each, shadow=None, shadow_result=None) for each in records]
    share = result_of(records, shadows).headline.on_time
    assert share.after == pytest.approx(on_time(traffic(Model(ms=400), Model(), calls, seed=1)[0]), abs=0.06)
    assert share.direction < 0


def test_a_classifier_on_another_model_is_left_out():
    records, shadows = traffic(Model(), Model(ms=350, usd=0.0004))
    sides = [
        replace(each, id=f"{each.id}{n}", model="mini", spoken=False, cost_usd=0) for each in records for n in "ab"
    ]
    copies = [replace(each, shadow_of=f"{each.shadow_of}{n}") for each in shadows for n in "ab"]
    alone, beside = result_of(records, shadows), result_of(records + sides, shadows + copies)
    assert answer(beside) == answer(alone)
    assert (beside.other_originals, beside.not_compared) == (["main:mini"], {"other_original": len(sides)})


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"finish_reason": "length"}, "were cut at the token limit"),
        ({"leaked_markup": "tool_call"}, "had markup"),
        ({"tool_arguments_invalid": True}, "arguments that were not JSON"),
    ],
)
def test_a_quick_reply_that_is_broken_is_not_reliable_unless_the_original_is_broken_too(flaw, words):
    records, shadows = traffic(Model(), Model(ms=300))
    shadows = [replace(each, **flaw) for each in shadows]
    result = result_of(records, shadows)
    assert result.reliability == "worse" and words in advice(result) and shadow_misses(result, 0.1)
    assert result_of([replace(each, **flaw) for each in records], shadows).reliability == "same"


def test_a_wrong_key_is_not_held_against_the_model():
    records, shadows = traffic(Model(), Model(failing=1))
    said = advice(result_of(records, [replace(each, status=401) for each in shadows]))
    assert "got the status 401" in said and "Check the shadow's address, key" in said and "Do not move" not in said


def test_a_model_that_disagrees_with_itself_is_neither_the_same_nor_different():
    unsure = Model(wrong_tool=0.4)
    result = compared(unsure, unsure, Calls(150, tools=0.5))
    assert result.tools == "unclear" and "Do not move" not in advice(result) and shadow_misses(result, 0.5)


def test_a_rare_tool_that_it_never_calls_is_named():
    records, shadows = traffic(Model(), Model(), Calls(150))
    rare = [each.id for each in records if each.tools_called][:5]
    result = result_of(
        [replace(each, tools_called=("page",)) if each.id in rare else each for each in records], shadows
    )
    assert result.tools != "same" and "It called page 0 times, and the original 5." in tools_sentence(result)


def test_the_forecast_says_what_callers_get_now_from_a_backup():
    result = compared(Model(hanging=0.2), Model(), Calls(tools=0, backup_after=500))
    assert re.fullmatch(
        r"With no retry or backup, .* an estimated .* With yours, 100% are on time now\.", forecast(result)
    )


def test_a_cost_is_not_given_from_only_the_replies_that_have_one():
    records, shadows = traffic(Model(), Model())
    short = [each if each.completion_tokens < 50 else replace(each, cost_usd=None) for each in shadows]
    assert result_of(records, short).cost == "not_known"


def test_shadows_that_are_still_running_do_not_leave_only_the_quick_ones():
    records, shadows = traffic(Model(), Model(), Calls(400))
    last = sorted(shadows, key=lambda each: each.time)[-2:]
    result = result_of(records, [each for each in shadows if each is not last[0]])
    assert result.not_compared == {"lost": 2}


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
    assert (result.candidate, result.not_compared) == ("other:n", {"other_candidate": 40})


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, (_, calls) in ALIKE.items() if calls.count < 100])
def test_the_same_model_is_called_different_in_at_most_one_run_in_twenty(name):
    model, calls = ALIKE[name]
    results = [compared(model, model, calls, seed) for seed in range(60)]
    assert sum(bool(differences(each)) for each in results) <= 3
    assert mean(each.headline.on_time.change.value for each in results) == pytest.approx(0, abs=0.02)
