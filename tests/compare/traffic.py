"""Simulated calls whose turns are slow together, as real ones are."""

import random
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from proxy.analysis.comparison import compare
from proxy.analysis.side import Side
from proxy.analysis.table import table_of
from proxy.model.enums import Outcome
from proxy.model.record import Record, timestamp
from proxy.turns.filter import EVERYTHING
from proxy.turns.grouping import calls_of

START = datetime(2026, 1, 1, tzinfo=UTC)


class Shape(NamedTuple):
    calls: int = 100
    slower: float = 1.0  # a factor on the model and the tools
    between_calls: float = 0.15  # the spread of the logarithm of a call's own speed
    within_call: float = 0.25
    tools: float = 0.15
    tool_ms: float = 400
    failing: float = 0.005  # of turns; they come in a tenth of the calls
    unanswered: float = 0.005
    hindi: float = 0.3
    turns: int = 14  # at most
    tokens: int = 1500
    load: int = 6


def records_of(shape, seed, start=0, **labels):
    draw = random.Random(seed)
    for number in range(shape.calls):
        speed, troubled = draw.lognormvariate(0, shape.between_calls) * shape.slower, 10 * (draw.random() < 0.1)
        call = {"call_id": f"c{seed}-{number}", "language": "hi" if draw.random() < shape.hindi else "en"}
        call |= {"upstream": "main", "model": "m", "stream": True, "simulated": True} | labels
        now, tokens = (start + 20 * number) * 1000, round(shape.tokens * draw.uniform(0.7, 1.3))
        for turn in range(1, draw.randint(2, shape.turns) + 1):
            fields = call | {"turn": turn, "prompt_tokens": tokens + 60 * turn, "history_bytes": 240 * turn}
            fields["in_flight"] = round(draw.expovariate(1 / shape.load))
            ms = 450 * speed * draw.lognormvariate(0, shape.within_call) * (4 if draw.random() < 0.02 else 1)
            luck = draw.random()
            if luck < troubled * shape.failing:
                yield _request(now, fields, Outcome.HTTP_ERROR, duration_ms=40.0)
            elif luck < troubled * (shape.failing + shape.unanswered):
                yield _request(now, fields, Outcome.CANCELLED, duration_ms=1800.0)
            else:
                if draw.random() < shape.tools:
                    yield _request(now, fields, tools_called=("find_slots",), first_answer_ms=ms, duration_ms=ms)
                    now += ms + shape.tool_ms * speed * draw.lognormvariate(0, 0.5)
                    fields["tool_result_bytes"] = 90
                marks = {"first_content_ms": ms, "first_answer_ms": ms, "first_phrase_ms": 1.2 * ms}
                yield _request(now, fields, **marks, duration_ms=1.2 * ms + 300)
            now += 12_000


def time_at(ms):
    return timestamp(START + timedelta(milliseconds=ms))


def _request(now, fields, outcome=Outcome.OK, **marks):
    return Record(id=f"fw_{fields['call_id']}_{now:.0f}", time=time_at(now), outcome=outcome, **fields, **marks)


def side_of(records):
    return Side("simulated", table_of(calls_of(records), EVERYTHING))


def compared(before, after, seed=0):
    return compare(side_of(records_of(before, 2 * seed)), side_of(records_of(after, 2 * seed + 1)))
