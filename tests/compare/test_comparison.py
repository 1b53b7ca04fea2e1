import math
import re

import numpy as np
import pytest
from msgspec.structs import replace

from proxy.analysis import bootstrap
from proxy.analysis.comparison import compare
from proxy.analysis.comparison_gate import misses
from proxy.model.enums import Outcome, Stage
from proxy.model.timing import TimedStage, TurnTiming
from proxy.report.comparison_text import answer, which_stage
from proxy.report.comparison_view import comparison_tables
from tests.compare.exam import ALIKE, USUAL, rates
from tests.compare.traffic import Shape, compared, records_of, side_of
from tests.support.calls import Script


@pytest.mark.slow
def test_identical_traffic_is_seldom_called_changed_even_if_whole_calls_are_slow():
    found = rates(ALIKE._replace(calls=40, turns=5), 1, range(100))
    assert found["faster"] + found["slower"] <= 0.05
    assert found["mix warning"] <= 0.05


@pytest.mark.parametrize(("slower", "verdict"), [(1.15, "slower"), (0.85, "faster")])
def test_a_change_of_15_percent_is_found_with_100_calls(slower, verdict):
    assert rates(USUAL, slower, range(5))[verdict] == 1


def test_the_quick_percentile_is_that_of_each_draw():
    values, clusters = np.random.default_rng(0).lognormal(size=3000), np.arange(3000) % 50
    drawn = bootstrap.percentile(values, clusters, 0.95, seed=1)
    for quick, weights in zip(drawn.draws[:20], bootstrap._weights(50, 1), strict=False):
        exact = np.quantile(values.repeat(weights[clusters].astype(int)), 0.95, method="inverted_cdf")
        assert quick == pytest.approx(exact, rel=0.01)


def test_identical_traffic_is_the_same_and_passes_but_a_few_calls_cannot():
    many, few = compared(USUAL, USUAL), compared(Shape(calls=9), Shape(calls=9, slower=0.5))
    assert (many.verdict, list(misses(many, 0.1)), many.mix_changes, many.moved) == ("same", [], [], {"model": []})
    assert (few.verdict, list(misses(few, 1))) == ("too_few", ["too few calls could be judged to tell"])
    assert "more calls would tell" in misses(many, 0)[0]


@pytest.mark.parametrize("loss", ["failing", "unanswered"])
def test_turns_with_no_reply_are_the_slowest_and_miss_the_gate(loss):
    before, after = (list(records_of(shape, 1)) for shape in (USUAL, Shape(slower=0.5)))
    lost = {
        "failing": {"outcome": Outcome.HTTP_ERROR},
        "unanswered": {"outcome": Outcome.CANCELLED, "duration_ms": 1500},
    }[loss]
    silent = dict.fromkeys(("first_content_ms", "first_answer_ms", "first_phrase_ms"))
    after = [replace(each, **silent, **lost) if each.turn == 1 and each.first_phrase_ms else each for each in after]
    result = compare(side_of(before), side_of(after))
    assert (result.verdict, result.wait_ms.p95.after, result.moved["model"]) == ("slower", math.inf, [])
    assert "turns rose from" in answer(result)
    assert len(list(misses(result, 0.1))) == 2


def test_two_sides_that_mostly_fail_give_no_verdict_and_no_nan():
    everything = [replace(each, outcome=Outcome.HTTP_ERROR) for each in records_of(Shape(calls=20), 1)]
    result = compare(side_of(everything), side_of(everything))
    assert (result.verdict, result.wait_ms.p50.change, any(misses(result, 1))) == ("too_few", None, True)
    assert not re.search(r"\bnan\b", f"{result} {answer(result)} {comparison_tables(result)}")


def test_the_stage_that_moved_is_named_and_no_other():
    assert compared(Shape(tools=0.5, tool_ms=1200), Shape(tools=0.5)).moved == {"model": ["tool"]}


def timed(records, endpointing):
    """Each turn's first request begins when endpointing ends."""
    for each in records:
        yield each
        start = TimedStage(Stage.ENDPOINTING, 0, endpointing)
        heard = endpointing + each.first_phrase_ms + 100
        time = str(np.datetime64(each.time[:-1]) - np.timedelta64(endpointing, "ms")) + "Z"
        audio = ((heard, heard + 2000),)
        yield TurnTiming(id=each.id, time=time, upstream="main", call_id=each.call_id, audio_ms=audio, stages=(start,))


def test_the_voice_and_model_bases_are_never_mixed():
    records = list(records_of(Shape(calls=30, tools=0, failing=0, unanswered=0), 1))
    plain, slow, quick = (side_of(each) for each in (records, timed(records, 800), timed(records, 300)))
    one_side, both = compare(plain, slow), compare(slow, quick)
    assert (one_side.voice_to_voice_ms, one_side.dead_air_ms, one_side.moved) == (None, {}, {"model": []})
    assert [each.what for each in one_side.mix_changes] == ["timings"]
    assert both.moved == {"voice": ["endpointing"], "model": []}
    assert both.voice_to_voice_ms.p50.change.value == pytest.approx(-500)
    assert (one_side.judged_on, one_side.headline.on_time.change.value) == ("model", 0)
    assert (both.judged_on, both.verdict) == ("voice", "faster")


def test_a_release_that_only_waits_longer_for_the_caller_is_slower_and_misses_the_gate():
    records = list(records_of(Shape(calls=30, tools=0, failing=0, unanswered=0, slower=0.5, within_call=0.1), 1))
    records = [each for each in records if each.first_phrase_ms < 500]
    result = compare(side_of(timed(records, 800)), side_of(timed(records, 1400)))
    assert (result.verdict, result.wait_ms.p50.direction) == ("slower", 0)
    assert answer(result).startswith("Callers wait longer than before: turns on time went from 100% to 0%")
    assert answer(result).endswith("mostly in the endpointing stage.")
    assert "turns on time fell from 100.0% to 0.0%" in misses(result, 0.1)


def test_timings_alone_are_judged_and_can_pass_the_gate():
    records = list(records_of(Shape(calls=60, tools=0, failing=0, unanswered=0), 1))
    model = (TimedStage(Stage.MODEL, 300, 600),)
    before, after = (
        side_of(replace(each, direct=True, stages=model) for each in timed(records, ms) if isinstance(each, TurnTiming))
        for ms in (800, 300)
    )
    result = compare(before, after)
    assert (result.verdict, result.wait_ms, misses(result, 0.1)) == ("faster", None, [])


def test_a_tool_that_got_quicker_behind_a_filler_is_named():
    def side(takes):
        sent = []
        for number in range(15):
            call = Script(f"c{number}", 60_000 * number, sent=sent).caller("Hello").reply().caller("Thanks").reply()
            call.caller("A slot?").tool(takes + number, "One moment.").reply("Ten is free.")
            call.caller("A price?").tool(100 + number, "Let me see.", name="price").reply("It is free.")
        return side_of(Script(sent=sent).records())

    result = compare(side(7000), side(300))
    assert (result.verdict, result.wait_ms.p50.direction, result.later_moved[0]) == ("faster", 0, "tool")
    assert answer(result).endswith("mostly for the tool find_slots.")
    assert "The tool find_slots went from 7,007 ms to 307 ms" in which_stage(result)


def test_a_new_model_is_the_change_itself_but_a_shift_between_two_is_traffic():
    old = list(records_of(USUAL, 1))
    new = [replace(each, model="other", id=f"{each.id}b", call_id=f"{each.call_id}b") for each in old]
    swapped, shifted = compare(side_of(old), side_of(new)), compare(side_of(old), side_of(old + new))
    assert (swapped.mix_changes, "The model changed from main:m to main:other." in answer(swapped)) == ([], True)
    assert (shifted.model_change, {each.what for each in shifted.mix_changes}) == (None, {"model"})


def test_a_better_median_does_not_speak_for_the_callers_who_are_worse_off():
    before = list(records_of(Shape(tools=0), 1))
    after = [
        replace(each, first_phrase_ms=1900, duration_ms=2000) if each.turn % 4 == 0 and each.first_phrase_ms else each
        for each in records_of(Shape(tools=0, slower=0.5), 2)
    ]
    result = compare(side_of(before), side_of(after))
    assert (result.verdict, answer(result).split(":")[0]) == (
        "slower",
        "Some callers wait longer than before, and others less",
    )


def test_when_only_the_share_on_time_moved_the_dead_air_is_not_offered_as_proof():
    def side(seed, slow_ms):
        def timed(each):
            ms = (500, 500, 500, slow_ms, 3000)[(each.turn + int(each.call_id.rpartition("-")[2])) % 5]
            return replace(each, first_phrase_ms=ms, duration_ms=ms + 100)

        return side_of(map(timed, records_of(Shape(tools=0), seed)))

    said = answer(compare(side(1, 900), side(1, 1100)))
    assert said.startswith("Callers wait longer") and "which is no clear change" in said


@pytest.mark.parametrize(
    ("shape", "labels", "what"),
    [
        (Shape(hindi=0.8), {}, "language"),
        (Shape(tools=0.4), {}, "tool_turns"),
        (Shape(turns=6), {}, "turns_per_call"),
        (Shape(tokens=3000), {}, "prompt_size"),
        (Shape(load=20), {}, "load"),
        (USUAL, {"agent": "sales"}, "agent"),
    ],
)
def test_a_change_in_the_mix_is_named(shape, labels, what):
    result = compare(side_of(records_of(USUAL, 1)), side_of(records_of(shape, 1, **labels)))
    assert {each.what for each in result.mix_changes} == {what}


def test_a_fall_that_rounds_to_nothing_has_no_minus_sign():
    shape = Shape(calls=40, turns=4)
    before, after = (side_of(records_of(each, 1)) for each in (shape, shape._replace(slower=0.998)))
    assert "(+0%)" in answer(compare(before, after))
