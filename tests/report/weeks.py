"""Calls over days, as an agent's timings and as records, and `report` run on them."""

import random
from datetime import UTC, datetime, timedelta

from click.testing import CliRunner

from proxy.cli import main
from proxy.model.enums import Stage
from proxy.model.record import timestamp
from proxy.model.timing import TimedStage, TurnTiming
from tests.support.records import write

START = datetime(2026, 3, 2, tzinfo=UTC)  # a Monday
QUICK, LATE, BAD = 500, 1300, 3500  # the model's ms. The rest of a turn takes 500


def timed_call(call_id, began, model_ms, endpointing=300, **labels):
    """A turn for each of the model's times."""
    for number, ms in enumerate(model_ms):
        asked, spoken = endpointing + ms, endpointing + ms + 200
        stages = (
            TimedStage(Stage.ENDPOINTING, 0, endpointing),
            TimedStage(Stage.MODEL, endpointing, asked),
            TimedStage(Stage.SYNTHESIS, asked, spoken),
        )
        time = timestamp(began + timedelta(seconds=15 * number))
        place = {"id": f"{call_id}-{number}", "call_id": call_id, "time": time, "upstream": "direct", "direct": True}
        yield TurnTiming(**place, stages=stages, audio_ms=((spoken, spoken + 2000),), **labels)


def week(number, calls, bad, agent="bookings", start=START, **labels):
    """Evenly spread calls of four turns, of which `bad` have one bad silence. Their ids are phone numbers."""
    draw = random.Random(f"{agent}{number}{labels}")
    unlucky, line = set(draw.sample(range(calls), bad)), draw.randrange(10**4)
    for call in range(calls):
        began = start + timedelta(days=7 * (number + (call + 0.5) / calls))
        times = [QUICK, BAD if call in unlucky else QUICK, QUICK, QUICK]
        yield from timed_call(f"+9198{line:04}{call:04}", began, times, agent=agent, **labels)


def report(folder, entries, *flags):
    result = CliRunner().invoke(main, ["report", str(write(folder / "records.jsonl", entries)), *map(str, flags)])
    assert result.exit_code == 0, result.output or result.exception
    return result.stdout


def in_one_line(text):
    return " ".join(text.split())
