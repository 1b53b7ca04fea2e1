import math
import random

import pytest

from proxy.analysis import stats
from proxy.analysis.summary import summarise, tally_of
from proxy.report.tables import request_tables, tables_of
from tests.support.records import planted, record


def summary_of(*sources, by="model"):
    return summarise(tally_of((each for source in sources for each in source), by))


def text_of(summary):
    return str(tables_of(summary))


def test_failures_are_the_slowest_and_barge_ins_are_not_failures():
    replies = [record(n, n + 1.0) for n in range(96)] + [record(n, None) for n in range(4)]
    left = record(outcome="cancelled", first_answer_ms=None, budget=None)
    group = summary_of(replies, [left]).groups[0]
    answers = group.first_answer_ms
    assert (answers.p50.value, answers.p95.value, answers.p99.value, answers.max) == (50, 95, math.inf, math.inf)
    assert (answers.p50.low, answers.p50.high) == (40, 61)
    assert (group.failures, group.cancelled, group.within_budget.value) == ({"http_error": 4}, 1, 0.96)


@pytest.mark.parametrize(("count", "few"), [(59, True), (60, False)])
def test_it_says_when_there_are_too_few_for_a_p95(count, few):
    assert ("A rough figure" in str(request_tables(summary_of(planted(count))))) == few


@pytest.mark.parametrize(("count", "q"), [(30, 0.5), (200, 0.95), (1000, 0.95)])
def test_intervals_hold_the_true_quantile_19_times_in_20(count, q):
    draw = random.Random(1)
    estimates = [stats.quantile(sorted(draw.random() for _ in range(count)), q) for _ in range(600)]
    assert 0.935 <= sum(each.low <= q <= each.high for each in estimates) / 600 <= 0.99


def test_total_time_and_speed_stand_apart_from_the_wait():
    group = summary_of([record(completion_tokens=85, reasoning_tokens=64)]).groups[0]
    assert (group.duration_ms.p50.value, group.tokens_per_second.value) == (700, 50)


@pytest.mark.parametrize("seed", range(1, 4))
def test_a_planted_baseline_and_slope_are_recovered_with_cached_apart(seed):
    summary = summary_of(planted(1500, seed=seed), planted(1500, 300, 8, seed=seed + 10, cached_tokens=8000))
    fresh, cached = summary.fits
    assert (fresh.baseline_ms, fresh.ms_per_thousand.value) == (pytest.approx(310, abs=10), pytest.approx(42, abs=2))
    assert (cached.baseline_ms, cached.ms_per_thousand.value) == (pytest.approx(300, abs=10), pytest.approx(8, abs=2))
    assert " ms per 1,000 tokens" in text_of(summary)


def test_bytes_stand_in_for_missing_usage():
    (fit,) = summary_of(planted(1500, prompt_tokens=None)).fits
    assert (fit.unit, fit.ms_per_thousand.value) == ("bytes", pytest.approx(10.5, abs=0.5))


def test_no_slope_is_made_up_from_prompts_of_one_size():
    assert summary_of(planted(500, tokens=(1000, 1040))).fits[0].ms_per_thousand is None


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 4))
@pytest.mark.parametrize(("extra", "verdict"), [(0, "no clear difference"), (40, "slower")])
def test_a_longer_prompt_is_not_taken_for_a_slower_language(extra, verdict, seed):
    english = planted(1200, tokens=(500, 5000), seed=seed, language="en")
    summary = summary_of(english, planted(1000, 310 + extra, tokens=(3000, 9000), seed=seed + 10, language="hi"))
    (gap,) = summary.languages
    assert (gap.raw_ms > 100, gap.at_equal_size_ms.value) == (True, pytest.approx(extra, abs=10))
    assert f"'{verdict}'" in text_of(summary)


def test_it_says_when_sizes_do_not_overlap():
    summary = summary_of(
        planted(99, tokens=(500, 900), script="Latin"), planted(90, tokens=(3000, 4000), seed=5, script="Telugu")
    )
    assert "'Telugu script against Latin script', 'no prompts of the same size'" in text_of(summary)


def test_groups_and_turns():
    summary = summary_of(
        [record(n, 100.0 * n, turn=n, language="hi" if n < 9 else None) for n in range(1, 13)], by="language"
    )
    assert [(group.name, group.requests) for group in summary.groups] == [("hi", 8), ("unknown", 4)]
    assert (summary.first_answer_by_turn["2"].p50.value, summary.first_answer_by_turn["10+"].count) == (200, 3)
