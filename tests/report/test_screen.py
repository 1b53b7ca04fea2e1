"""`report` fits one screen whatever it is given, and every word of it is plain."""

import json
import re
import shlex
from datetime import timedelta

import pytest
from msgspec.structs import replace
from rich.cells import cell_len

from proxy.analysis import cells, stats
from proxy.analysis.diagnosis.causes import CAUSES
from proxy.analysis.stats import FAILED, Estimate
from proxy.model.enums import Outcome
from proxy.report.load import Loader
from tests.field import runs
from tests.report import test_causes
from tests.report.weeks import BAD, QUICK, START, in_one_line, report, timed_call, week
from tests.support.calls import Script
from tests.support.records import planted, record
from tests.turns.test_turns import tool_turns

HINDI, CHINESE = "अपॉइंटमेंट-बुकिंग-सहायक-" * 8, "预约助理" * 30
QUESTIONS = ("waiting too long?", "better or worse than before?", "Where is it worst?", "be changed first?")


def field(*patterns):
    return list(Loader([runs.records_of(name) for name in runs.recorded(patterns)]).records())


def everything_at_once():
    """Every caveat, long names in every place, and 30 agents and models of which one stands out."""
    entries = []
    for number in range(600):
        group = 0 if number % 3 == 0 else number % 30
        names = {"agent": f"{HINDI}{group}", "model": f"{CHINESE}{group}", "language": f"{HINDI}{group % 2}"}
        ms = None if number % 50 == 1 else 3000.0 if group == 0 else 300.0
        entries.append(record(number, ms, call_id=f"{HINDI}{number}", upstream="u" * 60, simulated=True, **names))
    whole = {"stream": False, "first_phrase_ms": None, "first_answer_ms": None, "spoken": True}
    entries += [record(700 + n, **whole) for n in range(5)]
    entries += [record(800, structured=True, spoken=True), record(801, None, outcome="timeout"), record(802, v=2)]
    (stray,) = timed_call("stray", START, [QUICK])
    entries.append(replace(stray, direct=False, stages=(), audio_ms=(), until_ms=100))
    for number in range(200):
        entries += timed_call(f"t{number}", START - timedelta(days=59, seconds=number), [QUICK, BAD], agent="timed")
    return entries + field("pipecat-noises-*", "livekit-async-tool-openai")


def partial_calls():
    shares = (tool_turns(6, call_id=name).records(replicas=3)[1::3] for name in "abc")
    return [replace(each, id=f"{each.call_id}{each.id}") for share in shares for each in share]


TRAFFIC = {
    "one request": lambda: [record()],
    "46 requests": lambda: list(planted(46)),
    "all failed": lambda: [record(n, None) for n in range(30)],
    "nothing to judge": lambda: [record(n, stream=False, first_phrase_ms=None, first_answer_ms=None) for n in range(9)],
    "only side requests": lambda: [record(n, spoken=False) for n in range(9)],
    "partial calls": partial_calls,
    "timings only": lambda: [*week(0, 30, 9), *week(1, 30, 1)],
    "real calls": lambda: field("*-lookup-*", "*-server-errors-*", "*-deaf-*", "*-router-openai"),
    "everything at once": everything_at_once,
}


def assert_fits(text):
    lines = text.splitlines()
    assert len(lines) <= 40, text
    assert max(max(len(line), cell_len(line)) for line in lines) <= 100, text
    assert all(question in text for question in QUESTIONS), text


@pytest.mark.parametrize("name", TRAFFIC)
def test_it_fits_40_lines_of_100_columns(name, tmp_path):
    assert_fits(report(tmp_path, TRAFFIC[name]()))


def test_long_filters_fit_too(tmp_path):
    agents = [flag for group in range(30) for flag in ("--agent", f"{HINDI}{group}")]
    assert_fits(report(tmp_path, everything_at_once(), *agents, "--since", "2026-01-01T00:05", "--by", "agent"))


def test_no_failure_or_caveat_gives_way_on_a_crowded_screen(tmp_path):
    text = in_one_line(report(tmp_path, everything_at_once()))
    for words in (
        "Simulated traffic",
        "Skipped: from a newer firstword (1)",
        "requests to the model failed",
        "The figures leave out 6 turns, most often because the reply was not streamed",
        "a caller's sound got no reply",
        "with a call id that no request has",
        "so callers waited longer",
        "What to do:",
        "Cost: ",
        "--full",
    ):
        assert words in text


def test_background_requests_alone_say_why_nothing_is_judged(tmp_path):
    assert "9 background requests, which no caller heard" in report(tmp_path, TRAFFIC["only side requests"]())


def test_a_filter_that_matches_no_timing_says_what_there_is(tmp_path):
    with pytest.raises(AssertionError, match=r"hold 8 timings, from 2026-03-03.*\n.*agent: bookings \(8\)"):
        report(tmp_path, week(0, 2, 0), "--agent", "booking")


def test_calls_that_are_only_partly_here_get_no_figure(tmp_path):
    text = in_one_line(report(tmp_path, partial_calls()))
    assert "are only partly here" in text
    assert "were on time" not in text


def test_the_command_for_the_worst_call_can_be_run_as_it_is_printed(tmp_path):
    (tmp_path / "a b").mkdir()
    typed = re.search(r"worst call: firstword (.*) Add --full", in_one_line(report(tmp_path / "a b", week(0, 20, 3))))
    assert shlex.split(typed[1])[::2] == ["show", str(tmp_path / "a b/records.jsonl")]


def test_the_screen_shows_the_groups_that_were_asked_for_with_the_slowest_first(tmp_path):
    entries = [*week(0, 40, 0, release="v1"), *week(1, 40, 40, release="v2")]
    rows = re.findall(r"^(v\d) +160 +(\d+%)", report(tmp_path, entries, "--by", "release"), re.MULTILINE)
    assert rows == [("v2", "75%"), ("v1", "100%")]


def test_full_has_the_same_answers_and_then_the_rest(tmp_path):
    entries = list(planted(100))
    short, full = report(tmp_path, entries), report(tmp_path, entries, "--full")
    assert full.startswith(short[: short.index("What to do")])
    assert all(f"\n{title}" in full and f"\n{title}" not in short for title in ("Worst calls", "Cost by model"))


OLD_WORDS = re.compile(
    r"\?[–)]|∞|\binf\b|\bnan\b|None|failed\*|\bmet\b|Met\b|Faults of meaning|middle fifth|each of 1 |\b1 \w+s\b(?<!has)"
    r"|Side requests|direct:unknown|next to nothing|\w_error \(|\ba median\b|[{]\w+[}]| \.(?!\.)|(?<!\.)\.\.(?!\.)"
)


def assert_plain(text):
    text = re.sub(r"\(code in --json: \w+\)", "", in_one_line(text))
    sentences = re.sub(r"(?<![\w,.])1 (?!turns|calls|requests|times|timings)", "", text)
    found = OLD_WORDS.search(sentences) or re.search(rf"\b({'|'.join(c for c in CAUSES if '_' in c)})\b", text)
    assert not found, found.string[max(0, found.start() - 80) : found.end() + 80]


@pytest.mark.parametrize("name", TRAFFIC)
def test_the_full_report_has_no_code_or_sign_that_needs_the_docs(name, tmp_path):
    assert_plain(report(tmp_path, TRAFFIC[name](), "--full"))


@pytest.mark.slow
def test_every_recorded_run_fits_and_is_plain(tmp_path):
    for name in runs.recorded():
        entries = field(name)
        assert_fits(report(tmp_path, entries))
        assert_plain(report(tmp_path, entries, "--full"))


@pytest.mark.parametrize(
    ("estimate", "sign", "words"),
    [
        (Estimate(5291, 3550, None), "", "5,291 (from few turns)"),
        (Estimate(5291, 3550, FAILED), "", "5,291 (3,550 or more)"),
        (Estimate(370, 363, 372), "", "370 (363 to 372)"),
        (Estimate(FAILED, None, None), "", "no answer"),
        (Estimate(FAILED, FAILED, FAILED), "+", "slower: no answer"),
        (Estimate(-FAILED, -FAILED, 20), "+", "faster: had no answer"),
        (Estimate(-40, -FAILED, 20), "+", "-40 (+20 or less)"),
    ],
)
def test_a_figure_says_in_words_how_well_it_is_known(estimate, sign, words):
    assert cells.ranged(estimate, sign, of="turns") == words


def test_a_table_explains_the_signs_that_it_uses():
    spreads = stats.spread([100, FAILED]), stats.spread([100, 200]), stats.spread([100] * 60, [4000] * 9)
    notes = {cells.p95(each): cells.table("", ("", ""), [("", cells.p95(each))]).note for each in spreads}
    assert notes == {
        "no answer": "",
        "200*": "* A rough figure, from fewer than 60 samples.",
        "over 4,000": '"Over" means that the wait was given up before it ended.',
    }


def test_every_kind_of_failure_has_words():
    assert set(Outcome) - set(cells.FAILURE_WORDS) == {Outcome.OK, Outcome.CANCELLED, Outcome.BEATEN}


def test_the_sentences_that_needed_the_docs_are_plain(tmp_path):
    call = Script().caller("One").beside().reply().caller("Two").beside().reply("Two it is.")
    records = call.caller("A slot?").tool(4000).reply("At ten.").records()
    text = in_one_line(report(tmp_path, [*records, record(99, findings=["late_tool_result"])], "--full"))
    for words in (
        "A slow tool: about 3.9 s in 1 turn,",
        "Problems in prompts and replies 1. Tool results that arrive late: in 1 request.",
        "Average times for typical turns, and for the slowest 10%",
        "2 background requests, such as classifiers, are not counted",
        "3 on time, 1 late",
    ):
        assert words in text


def test_with_timings_alone_a_finding_speaks_of_turns_and_of_no_model(tmp_path):
    text = in_one_line(report(tmp_path, test_causes.slow_lookup(), "--full"))
    finding = text[text.index("Why callers waited") : text.index("Worst calls")]
    assert "about 850 ms in each of 40 turns" in finding
    assert not re.search("request|direct|unknown", finding)


def test_a_rival_cause_is_named_in_words(tmp_path):
    entries = [record(n, 300.0 + 500 * (n >= 200) + n % 7, in_flight=8 * (n >= 200)) for n in range(400)]
    finding = json.loads(report(tmp_path, entries, "--json"))["findings"][0]
    assert f'The cause may instead be "{CAUSES[finding["cannot_tell_from"][0]].title}"' in finding["evidence"]
