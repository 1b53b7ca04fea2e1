"""A report on a million records, beside parsing them."""

import os
import subprocess
import sys
import time

from tests.bench.results import show, target
from tests.support.records import planted, write
from tests.support.rig import FIRSTWORD

PARSE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def records():
    for seed in range(10):
        fields = {"model": f"m{seed % 3}", "language": ("en", "hi")[seed % 2], "turn": seed, "call_id": f"call-{seed}"}
        fields |= {"turn_wait_ms": 900.0, "completion_tokens": 30, "tools": {"find_slots": 240, "transfer_call": 250}}
        if seed < 3:
            fields |= {"findings": ("escaped_text",), "escapes": {"tool_result": 40}, "escapes_repaired": 40}
        yield from planted(100_000, seed=seed, **fields)


def timed(*command):
    began, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)


async def report(stack, provider, folder):
    path = write(folder / "records.jsonl", records())
    parsing, reporting = timed(sys.executable, "-c", PARSE, path), timed(*FIRSTWORD, "report", path)
    show(
        "A million records",
        ("", "Seconds", "Peak memory, MB"),
        [("json.loads", parsing[0], "-"), ("report", *reporting)],
    )
    target("report time over json.loads", reporting[0] / parsing[0], 2)
    target("report memory, MB", reporting[1], 500)
