"""A report on a million records, beside parsing them."""

import itertools
import os
import random
import subprocess
import sys
import time
from datetime import datetime, timedelta

from msgspec.structs import replace

from proxy.model.record import timestamp
from tests.bench.results import show, target
from tests.support.calls import Script
from tests.support.records import write
from tests.support.rig import FIRSTWORD

PARSE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def one_call(draw):
    """About ten turns, with tools, retries, hangs and a classifier, and every field that the proxy would fill."""
    call = Script()
    for number in range(draw.randint(4, 16)):
        call.caller(f"Words {draw.random()}")
        if draw.random() < 0.05:
            call.hang(1800).caller("Hello?")
        if draw.random() < 0.03:
            call.error().wait(500)
        if draw.random() < 0.2:
            call.tool(draw.uniform(50, 2500))
        size = 2000 + 150 * number
        usual = {
            "prompt_tokens": size,
            "completion_tokens": 30,
            "cost_usd": size * 2e-6,
            "price_source": "config",
            "overhead_ms": 0.312,
            "headers_ms": 48.113,
            "in_flight": 41,
        }
        usual |= {"response_id": f"chatcmpl-{draw.getrandbits(116):x}", "instance": "replica-1:8080", "language": "hi"}
        call.reply(f"Reply {draw.random()}.", round(draw.gauss(400, 40) + size / 25, 3), **usual)
    return call.records()


def records(total, named):
    """Twenty calls begin each second."""
    draw = random.Random(1)
    calls, count = [one_call(draw) for _ in range(200)], 0
    for number in itertools.count():
        for record in calls[number % len(calls)]:
            began = timestamp(datetime.fromisoformat(record.time) + timedelta(seconds=number / 20))
            dialogue = replace(record.dialogue, key=f"{number // len(calls):04x}")  # so that no two calls are alike
            own = {"id": f"fw_{draw.getrandbits(80):020x}", "call_id": f"call-{number}", "call_inferred": not named}
            yield replace(record, time=began, dialogue=dialogue, model=f"m{number % 3}", chose_silence=False, **own)
            if (count := count + 1) == total:
                return


def timed(*command):
    began, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)


async def report(stack, provider, folder):
    rows = []
    for name, named in (("with call ids", True), ("without", False)):
        path = write(folder / "records.jsonl", records(1_000_000, named))
        (parsing, _), (reporting, megabytes) = (
            timed(sys.executable, "-c", PARSE, path),
            timed(*FIRSTWORD, "report", path),
        )
        rows.append((name, parsing, reporting, megabytes))
    show("A million records", ("", "json.loads, s", "report, s", "Its peak memory, MB"), rows)
    for name, parsing, reporting, megabytes in rows:
        target(f"report time over json.loads, {name}", reporting / parsing, 3)
        target(f"report memory {name}, MB", megabytes, 500)
