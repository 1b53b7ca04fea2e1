"""`firstword serve --timings-only`, as users start it, for an agent whose model does not pass the proxy."""

import json
import re
from time import time

import pytest

from tests.support.rig import FIRSTWORD, Process, firstword, until

pytestmark = pytest.mark.slow

LABELS = {"agent": "bookings", "release": "v42", "language": "hi"}


def turn(ended, *, model_took, until):
    """The caller speaks for a second. Endpointing and synthesis add 0.6 s to the model's time."""
    asked, written = ended + 0.4, ended + 0.4 + model_took
    heard, until = written + 0.2, ended + until
    stages = [("endpointing", ended, asked), ("model", asked, written), ("synthesis", written, heard)]
    return LABELS | {
        "call_id": "c1",
        "model": "nova",
        "speech_start": ended - 1,
        "speech_end": ended,
        "audio": [[heard, heard + 1]] if heard < until else [],
        "stages": [
            {"stage": name, "start": start, "end": min(end, until)} for name, start, end in stages if start < until
        ],
        "until": until,
        "sent_at": time(),
    }


async def test_turns_reach_the_metrics_the_page_the_report_and_show(tmp_path):
    history, began = tmp_path / "calls.db", time() - 25
    command = ("serve", "--timings-only", "--listen", "127.0.0.1:0", "--history", history)
    async with Process(*FIRSTWORD, *command) as proxy:
        assert "firstword_agent.attach" in await proxy.page("/")
        assert (await proxy.ask()).status == 404, "it relays nothing"
        for ended, model_took, spoke_again in ((0, 0.4, 0.6), (1.6, 0.4, 4), (7, 1.4, 5), (13, 9, 6)):
            body = turn(began + ended, model_took=model_took, until=spoke_again)  # the first is cut off
            assert (await proxy.ask(body, "/v1/firstword/turns")).status == 202

        async def all_are_shown():
            return await proxy.metric("turns_total") == 3 and "33% of turns were on time" in await proxy.page("/")

        await until(all_are_shown)
        series = {"upstream": "direct", "model": "nova", "agent": "bookings"}
        for verdict in ("met", "late", "unanswered"):
            assert await proxy.metric("turns_total", verdict=verdict, basis="voice", **series) == 1
        assert await proxy.metric("labelled_turns_total", verdict="late", release="v42", language="hi") == 1
        assert await proxy.metric("turns_cut_off_total", **series) == 1
        assert await proxy.metric("stage_seconds_sum", stage="model") == pytest.approx(1.8, abs=0.001)

        overview = await proxy.page("/?agent=bookings&release=v42&language=hi")
        assert "of 1 call had a bad silence" in overview
        assert "cut the caller off in 33.3% of turns" in await proxy.page("/ui/causes")
        assert "do not pass through firstword" in await proxy.page("/ui/models")
        assert "Nothing matches" in await proxy.page("/?release=v41")
        call = await proxy.page("/ui/calls/c1")
        assert re.findall(r'<span class="tag \w+">([\w ]+)<', call) == ["on time", "late", "unanswered"]
        assert all(f">{label}</a>" in call for label in LABELS.values())
        assert not re.search(r"\b0 requests", overview + call)

        _, report, _ = await firstword("report", history, "--by", "release", "--full")
        _, shown, _ = await firstword("show", "c1", history, "--json")

    assert report.startswith("The agent's timings of 1 call, ")
    assert "33% of turns were on time" in report
    assert "did not pass through firstword." in report
    assert re.search(r"^v42 +3 +33\.3%", report, re.MULTILINE)
    assert "First answer" not in report
    turns = [(each["verdict"], round(each["dead_air_ms"]), each["cut_offs"]) for each in json.loads(shown)["turns"]]
    assert turns == [("met", 1000, 1), ("late", 2000, 0), ("unanswered", 6000, 0)]
