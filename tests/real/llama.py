"""Delays planted in calls to llama.cpp, whose cache, queue and cost for each token no simulator of ours has shaped."""

import asyncio
import json
import os
import random
from contextlib import asynccontextmanager
from typing import NamedTuple

from msgspec.structs import replace

from tests.support.outside import NO_SHARED, ROOT, SHARED, missing, running
from tests.support.records import write
from tests.support.rig import CHAT, Process, firstword, free_port, until
from tests.support.streams import assistant, chat, user

SERVER, MODEL = ROOT / ".tools/llama/bin/llama-server", ROOT / ".tools/llama/smol.gguf"
_TOKENS_IN_A_FACT, _OTHER_TOKENS = 18, 40
_JSON = {"content-type": "application/json"}


class Setup(NamedTuple):
    tokens: int  # in a prompt, roughly
    turns: int = 2  # in a call
    has_clock: bool = False
    uses_cache: bool = True
    has_own_facts: bool = False  # each call has others, in a message after the system prompt
    callers: int = 1  # at once
    slots: int = 1
    reply_tokens: int = 6


class Scenario(NamedTuple):
    cause: str
    setup: Setup
    cure: dict  # changes to the setup. A long prompt is cut to the size that the report names


SCENARIOS = {
    "clock": Scenario("cache_prefix_broken", Setup(800, has_clock=True), {"has_clock": False}),
    "cache off": Scenario("long_prompt", Setup(1000, turns=1, uses_cache=False), {}),
    "distinct calls": Scenario("long_prompt", Setup(1000, turns=1, has_own_facts=True), {}),
    "one slot": Scenario("slow_under_load", Setup(60, callers=4, reply_tokens=50), {"slots": 4}),
}


@asynccontextmanager
async def _server(slots):
    if not (SERVER.exists() and MODEL.exists()):
        missing("run make llama to install llama.cpp and its model" if SHARED.exists() else NO_SHARED)
    port = free_port()
    flags = f"--host 127.0.0.1 --port {port} -t 1 -tb 1 -np {slots} -c {2048 * slots} --no-webui -fa off"
    async with running(SERVER, "-m", MODEL, *flags.split(), port=port, env=os.environ | {"OMP_NUM_THREADS": "1"}):
        yield f"http://127.0.0.1:{port}"


def _request(setup, call, history):
    draw, system = random.Random(call if setup.has_own_facts else 0), "You answer the phone at a clinic."
    facts = "".join(
        f"Room {draw.randint(100, 999)} opens at {draw.randint(1, 9)} on weekdays and Saturdays.\n"
        for _ in range((setup.tokens - _OTHER_TOKENS) // _TOKENS_IN_A_FACT)
    )
    if setup.has_clock:
        system = f"The time is 10:{call:02}:{10 * len(history):02}. {system}"
    opening = [system, facts] if setup.has_own_facts else [f"{system}\n{facts}"]
    return chat(
        {"role": "system", "content": opening[0]},
        *map(user, opening[1:]),
        *history,
        stream_options={"include_usage": True},
        cache_prompt=setup.uses_cache,
        max_tokens=setup.reply_tokens,
        temperature=0,
        grammar=f'root ::= "Yes. {"We can see you on any day of the week. " * 9}"',  # the cut model talks nonsense
    )


async def _caller(proxy, setup, calls, after_each=None):
    for call in calls:
        history, draw = [], random.Random(call)
        for turn in range(setup.turns):
            await asyncio.sleep(draw.uniform(0.05, 0.15) * setup.callers)
            history.append(user(f"Is room {call}{turn} free?"))
            reply = await proxy.ask(
                _request(setup, call, history), headers=_JSON | {"x-firstword-call-id": f"call-{call}"}
            )
            assert reply.status == 200, reply.data
            history.append(assistant("Yes."))
            if after_each:
                await after_each()


async def _warm(proxy, url, setup):
    async def has_answered():
        async with proxy.http.post(url + CHAT, json=_request(setup, 99, [user("Hello?")])) as reply:
            return await reply.read() and reply.ok

    await until(has_answered, 120)


async def record(folder, setup, calls):
    """The records of these numbered calls through `firstword serve`, to a server that has already answered one."""
    async with (
        _server(setup.slots) as url,
        Process.serving(folder, {"upstreams": {"llama": {"base_url": f"{url}/v1"}}}) as proxy,
    ):
        await _warm(proxy, url, setup)
        waiting = iter(calls)
        await asyncio.gather(*(_caller(proxy, setup, waiting) for _ in range(setup.callers)))
        return await proxy.records(len(calls) * setup.turns)


async def shadowed(folder, calls, *, candidate_is_faster):
    """`compare --shadow` between two servers. The slower keeps no prompt cache, and so reads each prompt whole."""
    setup = Setup(200, turns=2, uses_cache=not candidate_is_faster)
    async with _server(1) as original, _server(1) as candidate:
        shadow = {"name": "other", "upstream": "b", "share": "100%", "set": {"cache_prompt": candidate_is_faster}}
        upstreams = {"a": {"base_url": f"{original}/v1", "shadow": shadow}, "b": {"base_url": f"{candidate}/v1"}}
        async with Process.serving(folder, {"upstreams": upstreams}) as proxy:

            async def is_done():
                sent = await proxy.metric("shadow_requests_total", result="sent")
                return proxy.records_file.read_text().count('"event":"shadow"') == sent

            for url in (original, candidate):
                await _warm(proxy, url, setup)
            await _caller(proxy, setup, calls, after_each=lambda: until(is_done, 60))
    _, out, _ = await firstword("compare", proxy.records_file, "--shadow", "other", "--json")
    return json.loads(out)


def without_server_times(records):
    return [replace(each, provider_prompt_ms=None) for each in records]


async def delays(path, records):
    """The causes that `firstword report` gives, in its order."""
    _, out, _ = await firstword("report", write(path, records), "--json")
    return [finding for finding in json.loads(out)["findings"] if finding["kind"] == "delay"]
