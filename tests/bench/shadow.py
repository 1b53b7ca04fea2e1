"""What a shadow adds to the real request beside it, and how often one that is the same is called different."""

import asyncio
import random
from statistics import median

from yarl import URL

from tests.bench.contenders import Contender
from tests.bench.results import show, target
from tests.bench.traffic import Caller, on_the_wire, pace, usual_prompt
from tests.shadow.traffic import ALIKE, compared, differences
from tests.support.provider import Provider
from tests.support.rig import Process, free_port

REQUESTS, RUNS = 400, 200
WAITS = (0.002, 0.02)  # seconds to the first text. At the shorter, the reply comes while the shadow is being sent


async def shadow(stack, provider, folder):
    await _delay(stack, provider, folder)
    _false_alarms()


async def _delay(stack, provider, folder):
    answers = {"quick": pace(0.01, 20, 0.001), "slow": pace(0.3, 20, 0.01), "hung": lambda seen: None}
    urls = {"dead": f"http://127.0.0.1:{free_port()}/v1"}
    for name, answer in answers.items():
        candidate = await stack.enter_async_context(Provider(remembers=False))
        candidate.answer, urls[name] = answer, candidate.url
    proxies = {}
    for name, url in {"no shadow": None, **urls}.items():
        settings = {"name": "s", "upstream": "other", "model": "n", "share": "100%"} if url else None
        upstreams = {"sim": {"base_url": provider.url, "shadow": settings}, "other": {"base_url": url or provider.url}}
        # Hung shadows must keep ending, or they would fill their places and no more would be sent.
        config = {"upstreams": upstreams, "timeouts": {"first_answer": "2s"}}
        proxies[name] = await stack.enter_async_context(Process.serving(folder / name, config))
        await proxies[name].settled()
    rows = []
    for wait in WAITS:
        provider.answer = pace(wait, 1, 0.002)
        first_text = await _one_at_a_time({name: Contender(URL(each.url).port) for name, each in proxies.items()})
        for name in urls:
            added = first_text[name] - first_text["no shadow"]
            rows.append((name, f"{1000 * wait:g}", first_text[name], added))
    show(
        "One call at a time, each with a shadow",
        ("The shadow", "Provider, ms", "First text p50, ms", "Added, ms"),
        rows,
    )
    for name in urls:
        sent = await proxies[name].metric("shadow_requests_total", result="sent")
        target(f"requests whose {name} shadow was not sent, share", 1 - sent / (REQUESTS * len(WAITS)), 0.1)
    target("the most that a shadow adds at p50, ms", max(row[-1] for row in rows), 1)


async def _one_at_a_time(contenders):
    callers = {name: await Caller.dial(each.port) for name, each in contenders.items()}
    times = {name: [] for name in callers}
    for turn in range(REQUESTS):
        request = on_the_wire(usual_prompt(turn % 2, caller=turn // 2))
        for name in random.Random(turn).sample(list(callers), len(callers)):  # noise falls on all alike
            reply = await callers[name].ask(request)
            assert reply.status == 200
            times[name].append(1000 * reply.first_text)
            await asyncio.sleep(0.006)
    for caller in callers.values():
        caller.transport.close()
    return {name: median(each) for name, each in times.items()}


def _false_alarms():
    rows = []
    for name, (model, calls) in ALIKE.items():
        runs = RUNS if calls.count < 100 else RUNS // 2
        wrong = sum(bool(differences(compared(model, model, calls, seed))) for seed in range(1000, 1000 + runs))
        rows.append((name, calls.count, runs, wrong))
    show("A simulated candidate that is the same", ("Traffic", "Calls", "Runs", "Called different"), rows)
    target("the most often that it is called different, share", max(wrong / runs for *_, runs, wrong in rows), 0.05)
