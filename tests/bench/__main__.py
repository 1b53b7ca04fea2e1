"""python -m tests.bench [PART ...]. Exits 1 if a target is missed."""

import gc
import os
import platform
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

from proxy.net.listener import raise_descriptor_limit
from tests.bench import results
from tests.bench.capacity import capacity
from tests.bench.causes import causes
from tests.bench.history import history
from tests.bench.outage import outage
from tests.bench.overload import overload
from tests.bench.promise import promise
from tests.bench.report import report
from tests.bench.scaling import scaling
from tests.bench.shadow import shadow
from tests.bench.speed import compare, disturb, start_up
from tests.bench.tail import backup, warm
from tests.support.provider import Provider

_PARTS = (compare, disturb, start_up, capacity, overload, scaling, report, history, backup, outage, promise, warm)
PARTS = {part.__name__: part for part in (*_PARTS, shadow, causes)}


async def main(names):
    for name in names:
        async with AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            await PARTS[name](stack, await stack.enter_async_context(Provider(remembers=False)), folder)
        gc.collect()


if set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"The parts are: {' '.join(PARTS)}")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}.")
print("The provider is simulated, but for the part `causes`.")
raise_descriptor_limit()
gc.disable()  # a pause here would be charged to the proxy
uvloop.run(main(sys.argv[1:] or PARTS))
sys.exit(bool(results.missed))
