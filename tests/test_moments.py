from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from proxy.analysis.zone import ZONE
from proxy.config.moments import moment
from proxy.web import times

NOW, INDIA = datetime(2026, 12, 29, 20, 0, tzinfo=UTC), ZoneInfo("Asia/Kolkata")  # where it is already the 30th
NEW_YORK = ZoneInfo("America/New_York")


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2026-03-14T09:30:00Z", "2026-03-14T09:30Z"),
        ("2026-03-14t09:30:00 02:00", "2026-03-14T09:30+02:00"),
        ("2026-03-14 9:00", "2026-03-14T09:00+05:30"),
        ("2026-03-14", "2026-03-14T00:00+05:30"),
        ("20260314", "2026-03-14T00:00+05:30"),
        ("01:10", "2026-12-30T01:10+05:30"),
        ("0110", "2026-12-30T01:10+05:30"),
        (" Yesterday ", "2026-12-29T00:00+05:30"),
        ("yesterday 9:10", "2026-12-29T09:10+05:30"),
        ("today", "2026-12-30T00:00+05:30"),
        ("now", "2026-12-29T20:00Z"),
        ("now-2h", "2026-12-29T18:00Z"),
        ("2h ago", "2026-12-29T18:00Z"),
        ("1767225600000", "2026-01-01T00:00Z"),
    ],
)
def test_a_time_is_read_in_the_readers_zone(text, meant):
    assert moment(text, NOW, INDIA) == 1000 * datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize("text", ["", "soon", "25:00", "2026-13-01", "999999999999d", "२०२६"])
def test_anything_else_gets_examples(text):
    with pytest.raises(ValueError, match="is not a time: write one like"):
        moment(text, NOW)


def test_an_hour_ago_is_an_hour_ago_when_the_clocks_change():
    just_after = datetime(2026, 3, 8, 7, 30, tzinfo=UTC)  # 03:30 in New York, where there was no 02:30
    assert moment("1h", just_after, NEW_YORK) == 1000 * (just_after.timestamp() - 3600)


@pytest.fixture(params=["America/New_York", "Australia/Lord_Howe", "America/Santiago", "Asia/Kathmandu"])
def zone(request):
    before = ZONE.set(ZoneInfo(request.param))
    yield ZONE.get()
    ZONE.reset(before)


def hours_of_clock_changes():
    for first in ("2026-03-07", "2026-04-03", "2026-09-05", "2026-10-02", "2026-10-31"):
        start = round(1000 * datetime.fromisoformat(f"{first}T00:10Z").timestamp())
        yield from range(start, start + 3 * times.DAY, times.HOUR)


def test_a_time_in_a_form_is_read_back_as_the_same_moment(zone):
    assert [ms for ms in hours_of_clock_changes() if moment(times.editable(ms), NOW, zone) != ms] == []
    shown = [times.brief(ms) for ms in hours_of_clock_changes()]
    assert len(set(shown)) == len(shown), "the hour that comes twice is told apart"


@pytest.mark.parametrize("hours", [1, 20, 70, 24 * 20])
def test_a_charts_steps_cover_its_range_and_are_round_on_the_readers_clock(zone, hours):
    for since in list(hours_of_clock_changes())[::7]:
        edges = times.round_edges(since, since + hours * times.HOUR, 30)
        assert edges[0] <= since < edges[1] and edges[-2] < since + hours * times.HOUR <= edges[-1]
        assert edges == sorted(set(edges)) and len(edges) <= 33
        if hours > 30:
            assert {times.shown(edge, "%M:%S") for edge in edges} == {"00:00"}
        if hours > 24 * 15:  # in Santiago, one day of the year has no midnight
            assert {times.shown(edge, "%H") for edge in edges} <= {"00", "01"}


@pytest.mark.parametrize(
    ("text", "same_as"),
    [
        ("9:10 am", "09:10"),
        ("12am", "00:00"),
        ("yesterday 12:30 PM", "yesterday 12:30"),
        ("2026-03-14 9pm", "2026-03-14 21:00"),
        ("28 Dec 2025, 12:00", "2025-12-28 12:00"),
        ("8 Dec 2025", "2025-12-08"),
    ],
)
def test_a_twelve_hour_clock_and_the_pages_own_dates_are_read(text, same_as):
    now = datetime(2026, 3, 15, 18, tzinfo=UTC)
    assert moment(text, now) == moment(same_as, now)
