"""Turns from scripted calls, whose times are exact."""

import json
import math
import random

import pytest
from msgspec.structs import replace

from proxy.analysis.gates import Gates
from proxy.analysis.summary import summarise, tally_of
from proxy.report.tables import tables_of
from proxy.report.turn_tables import how_callers_fared
from proxy.turns.grouping import calls_of
from tests.support.calls import SYSTEM, Script, tools_of
from tests.support.streams import assistant, chat, tool_result, user


def summary_of(records):
    return summarise(tally_of(records))


def tool_turns(count, classifier=None, **options):
    call = Script(**options)
    for number in range(count):
        call.caller(f"A slot on day {number}, for {call.now}?")
        if classifier:
            classifier(call)
        call.tool(1585).reply(f"Day {number} is free. Shall I book it?")
    return call


@pytest.mark.parametrize("later", [90_000, 86_400_000])
def test_a_caller_who_rings_again_under_the_same_id_changes_no_verdict_of_the_first_call(later):
    call = Script().caller("Hi").reply().caller("A slot?").reply(phrase=1500.0)
    call.history.clear()
    call.caller("Hello again", after=later).reply()
    first, second = calls_of(call.records())
    assert [(turn.number, turn.verdict) for turn in first.turns] == [(1, "met"), (2, "late")]
    assert [(turn.number, turn.verdict) for turn in second.turns] == [(1, "met")]
    assert [(each.id, each.conversation, len(each.records)) for each in (first, second)] == [("c", 1, 2), ("c", 2, 1)]


def test_a_hang_that_ends_in_hello_is_unanswered_in_every_percentile_and_gate():
    call = Script()
    for number in range(25):
        call.caller(f"One {number}").reply().caller(f"Two {number}").reply()
        call.caller(f"Three {number}").hang(1800).caller("Hello?", after=900).reply()
    summary = summary_of(call.records())
    assert summary.turns.verdicts == {"met": 75, "late": 0, "unanswered": 25, "failed": 0, "unknown": 0}
    for spread in (summary.turns.wait_ms, summary.turns.dead_air_ms, summary.overall.first_answer_ms):
        assert (spread.count, spread.p95.value, spread.p95.at_least, spread.max) == (100, math.inf, 1800, math.inf)
    assert "over 1,800" in str(tables_of(summary))
    assert len(Gates(p95=9, turn_p95=9, unanswered=0.2).misses(summary.groups)) == 3
    assert (summary.worst_calls[0].call_id, summary.worst_calls[0].verdict) == ("c", "unanswered")


@pytest.mark.parametrize("ms", [1800, 3000])
@pytest.mark.parametrize("then", ["merged words", "hangs up"])
def test_however_the_caller_gives_up_it_is_unanswered(ms, then):
    call = Script().caller("Hi").reply().caller("A slot?").hang(ms)
    if then == "merged words":
        call.history[-1] = user("A slot? Hello?")
        call.wait(900).reply()
    assert call.verdicts()[:2] == ["met", "unanswered"]


def test_a_silent_tool_call_and_a_slow_tool_are_late():
    (turn,) = Script().caller("A slot?").tool(4000).reply().turns()
    assert (turn.verdict, turn.wait_ms, turn.dead_air_ms, turn.dead_air.accuracy) == ("late", 4700, 4700, "exact")
    assert (turn.stages, tools_of(turn)) == ({"model": 650, "tool": 4000, "first_sentence": 50}, [("find_slots", 4000)])


@pytest.mark.parametrize(
    ("takes", "verdict", "dead_air"), [(4000, "late", 3667), (1500, "met", 1167), (200, "met", 548)]
)
def test_one_moment_covers_only_as_long_as_it_takes_to_say(takes, verdict, dead_air):
    (turn,) = Script().caller("A slot?").tool(takes, "One moment.", at=548.0).reply().turns()
    assert (turn.verdict, turn.wait_ms, turn.dead_air_ms, tools_of(turn)) == (
        verdict,
        548,
        dead_air,
        [("find_slots", takes)],
    )


def test_a_greeting_a_reprompt_a_barge_in_and_a_hang_up_during_a_tool():
    call = Script().reply("Welcome.").wait(10_000).reply("Are you there?")
    call.caller("Yes").reply(end=450, outcome="cancelled").caller("Wait, a slot?", after=1500).tool(None)
    turns = call.turns()
    assert [(turn.number, turn.by_agent, turn.verdict) for turn in turns] == [
        (0, True, "met"),
        (0, True, None),
        (1, False, "met"),
        (2, False, "unknown"),
    ]
    assert turns[1].dead_air_ms == 400
    figures = summary_of(call.records()).turns
    assert (figures.unknown_by_tool, figures.wait_ms.count, figures.met_share.value) == ({"find_slots": 1}, 2, 1)


def test_words_that_never_end_a_sentence_are_no_answer():
    call = (
        Script()
        .caller("Hi")
        .hang(3500, outcome="cancelled", budget="met", first_content_ms=500.0, first_answer_ms=500.0)
    )
    (turn,) = call.turns()
    assert (turn.verdict, turn.stages) == ("unanswered", {"model": 500, "first_sentence": 3000})


CLASSIFIERS = {
    "the last words": lambda call: call.beside(),
    "the whole dialogue": lambda call: call.beside(list(call.history)),
    "a transcript": lambda call: call.beside([user(json.dumps(call.history) + ".")]),
    "first, as a guard": lambda call: call.beside().wait(250),
    "not streamed": lambda call: call.beside(stream=False),
    "failing": lambda call: call.beside(outcome="http_error"),
    "declared": lambda call: call.beside(spoken=False),
}


@pytest.mark.parametrize("turns", [1, 5])
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_classifier_beside_each_turn_is_no_part_of_it(kind, turns):
    records = tool_turns(turns, CLASSIFIERS[kind]).records()
    summary, wait = summary_of(records), 2285 + (250 if kind == "first, as a guard" else 0)
    assert (summary.turns.count, summary.turns.wait_ms.p50.value, summary.turns.side_requests) == (turns, wait, turns)
    waited_for = {"slow_side_request"} if kind == "first, as a guard" else set()
    assert {finding.code for finding in summary.findings} == {"slow_tool", "silent_tool_call", *waited_for}
    assert [len(turn.side_requests) for turn in next(calls_of(records)).turns] == [1] * turns


def test_a_classifier_with_no_call_id_is_known_by_never_having_a_second_turn():
    sent = []
    for number in range(3):
        tool_turns(3, CLASSIFIERS["a transcript"], call_id=None, now=number * 700, sent=sent)
    figures = summary_of(Script(sent=sent).records()).turns
    assert (figures.count, figures.wait_ms.p50.value, figures.side_requests) == (9, 2285, 9)


def test_a_summary_after_the_call_is_a_side_request_and_a_hand_off_is_not():
    call = Script().caller("Hi").reply().caller("Billing, please").tool(50, name="to_billing")
    call.system = {"role": "system", "content": "You work in billing."}
    call.reply("Billing here.", model="other").wait(5000).beside([*call.history, user("Sum it up.")])
    turns = call.turns()
    assert [(turn.wait_ms, len(turn.requests), len(turn.side_requests)) for turn in turns] == [(400, 1, 0), (750, 2, 1)]


def test_a_clock_in_the_prompt_makes_no_side_requests():
    call = Script()
    for number, step in enumerate([Script.reply, lambda call: call.hang(1500), Script.reply, Script.error]):
        call.system = {"role": "system", "content": f"It is 10:0{number}."}
        step(call.caller(f"Words {number}"))
    assert call.verdicts() == ["met", "unanswered", "met", "failed"]


@pytest.mark.parametrize("call_id", ["c", None])
def test_three_replicas_give_the_same_turns_in_any_order(call_id):
    records = tool_turns(6, call_id=call_id).records(replicas=3)
    random.Random(1).shuffle(records)
    summary = summary_of(records)
    assert (summary.turns.calls, summary.turns.count, summary.turns.wait_ms.p50.value) == (1, 6, 2285)
    assert list(summary.first_answer_by_turn) == list("123456")


def test_one_replicas_share_of_spread_calls_gives_no_figure():
    records = [each for name in "abc" for each in tool_turns(6, call_id=name).records(replicas=3)[1::3]]
    summary = summary_of(records)
    assert (summary.turns.wait_ms, summary.turns.met_share, summary.turn_wait_ms) == (None, None, {})
    assert "cannot be known" in how_callers_fared(summary.turns)
    assert Gates(turn_p50=9).misses(summary.groups) == ["main:m: too many calls are only partly here to judge turns"]


def test_replies_that_are_not_streamed_give_no_figure():
    summary = summary_of(Script().caller("Hi").hang(300, outcome="ok", stream=False).records())
    assert (summary.turns.count, summary.turns.not_known) == (0, {"not_streamed": 1})
    assert Gates(turn_p50=9).misses(summary.groups) == ["main:m: no turn could be judged"]


@pytest.mark.parametrize("call_id", ["c", None])
def test_a_record_that_comes_after_the_next_one_changes_nothing(call_id):
    call = Script(call_id).caller("Hi").reply().caller("A slot?").tool(7).reply(phrase=64.0)
    ended, tool_call = call.sent[1]
    call.sent[1] = (ended + 800, tool_call)  # the provider keeps the body open after [DONE]
    (whole,) = calls_of(call.records())
    assert [turn.wait_ms for turn in whole.turns] == [400, 371]
    assert not any(record.prefix_change for record in whole.records)


def test_a_false_start_is_not_counted_and_its_time_is_in_no_turn():
    call = Script().caller("I would like").hang(150)
    call.history[-1] = user("I would like a slot")
    (turn,) = call.wait(3000).reply(phrase=259.0).turns()
    assert (turn.number, turn.wait_ms, turn.spans[-1].end, len(turn.side_requests)) == (1, 259, 259, 1)


def test_a_speculative_reply_that_was_never_played_was_not_heard():
    call = Script().caller("Hi").reply().caller("I would like").reply("Yes?", phrase=100.0, heard=False)
    call.history[-1] = user("I would like a slot")
    turns = call.wait(2000).reply(phrase=1200.0).caller("Thanks").reply().turns()
    assert [(turn.number, turn.verdict, turn.wait_ms) for turn in turns] == [
        (1, "met", 400),
        (2, "late", 1200),
        (3, "met", 400),
    ]


def test_a_retry_is_in_the_turn_and_a_failure_with_none_ends_it():
    turns = Script().caller("Hi").error().wait(500).reply().caller("A slot?").error().wait(500).error().turns()
    assert [(turn.verdict, turn.wait_ms, turn.stages["retries"]) for turn in turns] == [
        ("met", 1000, 600),
        ("failed", None, 600),
    ]


def test_new_words_during_a_tool_end_its_turn_and_the_late_result_opens_one_of_the_agents():
    call = Script().caller("A slot?").tool(None)
    call.history.append(tool_result("running", call.tool_id))
    call.caller("Hello?").reply("Still looking.").wait(4000)
    call.history.append({"role": "developer", "content": json.dumps({"result": "10 am"})})
    turns = call.reply().turns()
    assert [(turn.verdict, turn.by_agent, turn.dead_air_ms) for turn in turns] == [
        ("unanswered", False, 3300),
        ("met", False, 400),
        (None, True, 400),
    ]


@pytest.mark.parametrize(
    ("name", "verdict"), [("hangUp", None), ("transfer_to_human", None), ("transfer_money", "unknown")]
)
def test_a_tool_that_ends_the_call_needs_no_words(name, verdict):
    assert Script().caller("Bye").tool(None, name=name).verdicts() == [verdict]


@pytest.mark.parametrize(("pause", "verdict"), [(2550.0, "late"), (550.0, "met")])
def test_a_pause_between_sentences_is_dead_air(pause, verdict):
    gap = {"longest_pause_ms": pause, "longest_pause_start_ms": 900.0}
    (turn,) = Script().caller("Hi").reply(end=3600, **gap).turns()
    assert (turn.verdict, turn.dead_air_ms) == (verdict, pause)


def test_a_trimmed_history_and_the_same_words_again_are_still_new_turns():
    call = Script()
    for _ in range(12):
        call.caller("Yes").reply()
        del call.history[:-4]
    assert call.verdicts() == ["met"] * 12


def test_a_hand_off_to_a_provider_with_another_key_stays_in_its_turn():
    (turn,) = Script().caller("Billing").tool(100, name="to_billing").reply(secret="sk-other").turns()
    assert turn.wait_ms == 800


def as_first_release(record):
    return replace(record, dialogue=None, speech_ms=None, chose_silence=None)


def test_records_with_no_dialogue_give_the_turns_that_their_sizes_allow():
    call = tool_turns(3, CLASSIFIERS["the last words"]).caller("And Monday?").hang(1800).caller("Hello?").reply()
    (old,) = calls_of(map(as_first_release, call.records()))
    assert [(turn.verdict, turn.wait_ms) for turn in old.turns] == [("late", 2285)] * 3 + [
        ("unanswered", None),
        ("met", 400),
    ]


def test_a_client_that_keeps_no_replies_still_has_turns():
    call = Script()
    for words in ("Hi", "A slot?", "Thanks"):
        call.wait(5000).reply(body=chat(SYSTEM, user(words)))
    assert call.verdicts() == ["met"] * 3


def test_a_filler_that_the_agent_adds_to_the_history_does_not_split_the_turn():
    call = Script().caller("A slot?").tool(3000)
    call.history.insert(-1, assistant("Let me look."))
    assert [turn.wait_ms for turn in call.reply().turns()] == [3700]


@pytest.mark.parametrize(("left_running", "verdicts"), [(True, ["unanswered", "met", None]), (False, ["late"])])
def test_a_late_result_is_not_of_this_turns_tool_if_an_earlier_one_was_left_running(left_running, verdicts):
    call = Script().caller("A slot?")
    if left_running:
        call.tool(0).caller("Hello?")
    call.tool(50).reply("Still looking.").wait(6000)
    call.history.append({"role": "developer", "content": json.dumps({"result": "10 am"})})
    assert call.reply().verdicts() == verdicts


@pytest.mark.parametrize("has_clock", [False, True])
def test_a_reprompt_with_instructions_of_its_own_that_hangs_is_no_side_request(has_clock):
    call = Script().caller("Hi").reply().wait(10_000)
    call.system = {"role": "system", "content": "Ask if the caller is still there."}
    call.hang(1800)
    call.system = {"role": "system", "content": "It is later."} if has_clock else SYSTEM
    assert call.caller("Hello?").reply().caller("Bye").reply().verdicts() == ["met", None, "met", "met"]


def test_a_classifier_with_no_call_id_that_is_shown_the_dialogue_neither_splits_calls_nor_makes_them():
    sent = []
    for number in range(5):
        call = Script(None, now=number * 20_000, sent=sent)
        for words in ("Hi", "A slot?", "Thanks"):
            call.caller(f"{words} {number}").beside(list(call.history)).wait(5).reply()
    calls = [call.turns for call in calls_of(Script(sent=sent).records()) if call.turns]
    start = min(turns[0].start for turns in calls)
    once_known = [turns for turns in calls if turns[0].start - start > 19_000]  # that takes three of its requests
    assert [[turn.wait_ms for turn in turns] for turns in once_known] == [[400] * 3] * 4


def test_a_classifier_does_not_stand_in_for_replies_that_never_came():
    script = Script().caller("Hi")
    script.beside(script.history)
    script.send("", None, body=chat(SYSTEM, *script.history), duration_ms=100.0)
    assert script.verdicts() == ["failed"]


def test_a_request_sent_again_seconds_after_it_was_given_up_is_the_same_wait():
    (turn,) = Script().caller("Hi").hang(3000).wait(2100).reply().turns()
    assert (turn.verdict, turn.wait_ms) == ("late", 5500)


def test_a_false_start_that_ran_to_its_end_stands_beside_the_turn_that_replaced_it():
    script = Script().caller("Hi").reply().caller("I would", after=0).reply(phrase=100.0, heard=False)
    script.history.pop()
    first, second = script.caller("I would like a slot", after=600).reply().turns()
    assert (len(first.side_requests), len(second.side_requests)) == (0, 1)


def test_the_proxys_lag_is_not_charged_to_the_model():
    (turn,) = Script().caller("Hi").reply(phrase=1050.0, overhead_ms=20.0, proxy_lag_ms=700.0).turns()
    assert turn.stages == {"proxy": 700, "model": 300, "first_sentence": 50}
