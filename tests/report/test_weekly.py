"""The summary that could go to a client."""

import html
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.report.weeks import QUICK, START, in_one_line, report, timed_call, week
from tests.support.records import record

LAST_WEEK = ("--since", "2026-03-09", "--until", "2026-03-16")


def page_of(folder, entries, *flags):
    report(folder, entries, "--html", folder / "week.html", *flags)
    return (folder / "week.html").read_text()


def text_of(page):
    return in_one_line(html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", " ", page, flags=re.DOTALL)))


def days_of(page):
    return re.findall(r"(\w{3} \d+ \w{3}(?: \(part\))?) (\d+) (\d+|-)", text_of(page))


def two_clients():
    rival = {"agent": "rival-bank", "model": "rival-model", "language": "ta", "release": "rival-v1"}
    return [*week(0, 140, 14), *week(1, 210, 84), *week(0, 77, 77, **rival), *week(1, 77, 77, **rival)]


def test_it_gives_calls_bad_silences_and_the_change_from_the_week_before(tmp_path):
    page = page_of(tmp_path, two_clients(), *LAST_WEEK, "--agent", "bookings")
    for words in (
        "Weekly call summary: bookings 2026-03-09 00:00 to 2026-03-16 00:00 UTC",
        "Calls 210 The week before: 140",
        "Calls with a bad silence 84 (40%) The week before: 14 (10%)",
        "than before? Worse.",
    ):
        assert words in text_of(page)
    days = days_of(page)
    assert [(day, calls) for day, calls, _ in days[::6]] == [("Mon 9 Mar", "30"), ("Sun 15 Mar", "30")]
    assert (len(days), sum(int(bad) for *_, bad in days)) == (7, 84)


def test_another_agents_calls_change_no_byte_of_it(tmp_path):
    rivals = [record(86_400 * 68 + n, None, agent="rival-bank", call_id="r", simulated=True) for n in range(9)]
    own = [entry for entry in two_clients() if entry.agent == "bookings"]
    flags = (*LAST_WEEK, "--agent", "bookings")
    assert page_of(tmp_path, [*two_clients(), *rivals], *flags) == page_of(tmp_path, own, *flags)


def test_it_names_no_call_without_full(tmp_path):
    entries = list(week(1, 30, 20))
    assert "9198" not in page_of(tmp_path, entries, *LAST_WEEK)
    assert "9198" in page_of(tmp_path, entries, *LAST_WEEK, "--full")


def test_it_loads_nothing_and_names_stay_text(tmp_path):
    name = "<script src=//x>"
    page = page_of(tmp_path, [*week(1, 40, 40, name, model=name), *week(1, 40, 0, name)], "--agent", name)
    assert f"Model {name}." in text_of(page)
    assert not re.search(r"<script|<link|<img|url\(|href", page)


def test_days_are_the_readers_and_a_call_past_midnight_counts_once(tmp_path):
    before_midnight_in_india = START + timedelta(days=8, hours=18, minutes=29, seconds=40)
    entries = timed_call("c", before_midnight_in_india, 4 * [QUICK])
    days = days_of(page_of(tmp_path, entries, *LAST_WEEK, "--timezone", "Asia/Kolkata"))
    assert [(day, calls) for day, calls, _ in days if calls != "0"] == [("Tue 10 Mar", "1")]
    assert len(days) == 7


def test_the_last_seven_days_mark_the_days_that_are_cut(tmp_path):
    start = datetime.now(UTC) - timedelta(days=14)
    page = page_of(tmp_path, [*week(0, 20, 0, start=start), *week(1, 21, 0, start=start)], "--since", "7d")
    days = days_of(page)
    assert ["part" in day for day, *_ in days] == [True, *6 * [False], True]
    assert (sum(int(calls) for _, calls, _ in days), "Weekly call summary" in page) == (21, True)


def test_a_week_before_that_the_records_only_partly_cover_is_not_passed_off_as_whole(tmp_path):
    kept = [entry for entry in week(0, 70, 0) if entry.time >= "2026-03-07"]
    text = text_of(page_of(tmp_path, [*kept, *week(1, 70, 0)], *LAST_WEEK))
    assert "The week before had no calls until 2026-03-07" in text


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([record(stream=False, first_phrase_ms=None, first_answer_ms=None)], "no turn could be judged"),
        ([record(n, None) for n in range(3)], "3 of 3 requests to the model failed"),
        ([record()], "Callers wait longer than this."),
    ],
)
def test_it_keeps_the_caveats(entries, words, tmp_path):
    assert words in text_of(page_of(tmp_path, entries))
