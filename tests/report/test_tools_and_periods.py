import pytest

from proxy.analysis.summary import summarise, tally_of
from proxy.report.turn_tables import period_table
from tests.support.calls import Script
from tests.support.records import record


def test_each_tool_has_its_time_its_silence_and_the_calls_that_never_returned():
    call = Script().caller("A slot?").tool(2000).reply()
    call.caller("Book it").tool(3000, "One moment now.", name="book").reply("Booked for ten.")
    call.caller("And a taxi").tool(None, name="taxi").caller("Hello?", after=5000).reply("Sorry about that.")
    tools = {tool.name: tool for tool in summarise(tally_of(call.records())).tools}
    figures = {name: (tool.calls, tool.silence_ms, tool.never_returned) for name, tool in tools.items()}
    assert figures == {"taxi": (1, 5000, 1), "find_slots": (1, 2000, 0), "book": (1, 2000, 0)}
    assert (tools["book"].duration_ms.p50.value, tools["taxi"].duration_ms.p50.at_least) == (3000, 5000)


def test_a_slow_spell_at_the_end_is_plain_to_see():
    records = [record(n, 170.0 if n < 900 else 3000.0 if n < 939 else None) for n in range(940)]
    rows = period_table(summarise(tally_of(records)).periods).rows
    assert {row[2:] for row in rows[:-1]} == {("100.0%", "260", "260", "0", "")}
    assert rows[-1] == ("00:14", "100", "60.0%", "260", "3,090", "1", "████")


@pytest.mark.parametrize("seconds", [8, 13, 100, 700, 4000, 50_000, 10**6, 10**8])
def test_there_are_six_to_twelve_periods_at_any_scale(seconds):
    periods = summarise(tally_of(record(7 + seconds * n / 4, id=f"fw_{n}") for n in range(5))).periods
    assert 6 <= len(periods) <= 12
    assert sum(period.turns for period in periods) == 5
