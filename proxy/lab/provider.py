"""The demo's simulated provider. Its models, prices, latencies and faults are invented."""

import asyncio
import json
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from typing import Any, NamedTuple

from aiohttp import web

from proxy.config.settings import Backup, Config, Price, Shadow, Timeouts, Upstream
from proxy.config.units import Address
from proxy.lab.clinic import CLASSIFIER, LINES
from proxy.lenient import dig, objects, text


class Model(NamedTuple):
    baseline: float  # seconds to the first token
    per_thousand_tokens: float  # seconds more, for those not cached
    between_tokens: float
    thinks: int = 0  # tokens of reasoning
    speaks_first: bool = False  # before it calls a tool


MODELS = {
    "sim-fast": Model(0.22, 0.04, 0.012),
    "sim-large": Model(0.38, 0.09, 0.025, speaks_first=True),
    "sim-next": Model(0.2, 0.03, 0.012, speaks_first=True),
    "sim-tiny": Model(0.09, 0.01, 0.005),
    "sim-reasoning": Model(0.28, 0.05, 0.02, thinks=25),
}
_PRICES = {
    "sim-fast": Price(input=0.4, cached=0.1, output=1.6),
    "sim-large": Price(input=2.0, cached=0.5, output=8.0),
    "sim-next": Price(input=0.8, cached=0.2, output=3.2),
    "sim-tiny": Price(input=0.1, output=0.4),
    "sim-reasoning": Price(input=1.1, cached=0.3, output=4.4),
}
# Each fault strikes one reply in so many. They come by count and not by chance, so that a short demo shows them all.
_ERRORS, _CUTS, _STALLS, _SLOW, _HANGS = 83, 251, 101, 29, 61
_RATE_LIMIT, _SERVER_ERROR = (429, "rate_limit_exceeded", "slow down."), (500, "server_error", "oops.")


def demo_config(provider_url: str, listen: Address, admin_listen: Address | None) -> Config:
    shadow = Shadow("next", for_model="sim-large", upstream="candidate", model="sim-next", share=1.0)
    upstreams = {
        "simulated": Upstream(provider_url, shadow=shadow),
        "backed-up": Upstream(provider_url, backup=Backup(model="sim-fast", after=0.7), warm_connections=2),
        "candidate": Upstream(provider_url.replace("/v1", "/candidate/v1"), api_key="simulated"),
    }
    prices = {f"{upstream}:{model}": price for upstream in upstreams for model, price in _PRICES.items()}
    return Config(upstreams, listen=listen, admin_listen=admin_listen, timeouts=Timeouts(drain=2.0), prices=prices)


@asynccontextmanager
async def simulated_provider() -> AsyncIterator[str]:
    app = web.Application()
    app.router.add_post("/v1/chat/completions", _Provider(_RATE_LIMIT, _SERVER_ERROR).chat)
    app.router.add_post("/candidate/v1/chat/completions", _Provider(_SERVER_ERROR).chat)
    app.router.add_get("/v1/realtime", _realtime)
    app.router.add_get("/v1/models", _list_models)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


async def _list_models(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": name, "object": "model"} for name in MODELS]})


async def _realtime(request: web.Request) -> web.WebSocketResponse:
    """Takes each piece of audio for a caller's whole turn, and answers with silence."""
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for _ in socket:
        response = {"id": f"resp_{random.getrandbits(48):x}"}
        await socket.send_json({"type": "input_audio_buffer.speech_stopped"})
        await asyncio.sleep(0.03)
        await socket.send_json({"type": "response.created", "response": response})
        await asyncio.sleep(0.42 * random.lognormvariate(0, 0.2))
        for _ in range(8):
            await socket.send_json(
                {"type": "response.output_audio.delta", "response_id": response["id"], "delta": "AAAA"}
            )
            await asyncio.sleep(0.04)
        usage = {"input_tokens": random.randint(900, 1500), "output_tokens": 40}
        await socket.send_json(
            {"type": "response.done", "response": response | {"status": "completed", "usage": usage}}
        )
    return socket


def _error(status: int, code: str, message: str) -> web.Response:
    return web.json_response({"error": {"message": f"Simulated: {message}", "code": code}}, status=status)


def _deltas(body: dict[str, Any]) -> list[dict[str, Any]]:
    messages = objects(body.get("messages"))
    said = [text(message.get("content")) for message in messages if message.get("role") == "user"] or [""]
    lines = LINES["en" if said[-1].isascii() else "hi"]
    if messages and messages[0].get("content") == CLASSIFIER:
        return [{"content": "NO"}]
    if body.get("tools") and lines.wants_slot in said[-1] and messages[-1].get("role") == "user":
        opening = {"id": f"call_{random.getrandbits(48):x}", "type": "function"}
        pieces = [opening | {"function": {"name": "find_slots", "arguments": ""}}]
        pieces += [{"function": {"arguments": piece}} for piece in ('{"day"', ': "tomorrow', '"}')]
        warning = [{"content": lines.one_moment}] if MODELS[body["model"]].speaks_first else []
        return warning + [{"tool_calls": [{"index": 0, **piece}]} for piece in pieces]
    first, *rest = random.choice(lines.answers).split()
    return [{"content": word} for word in (first, *(f" {word}" for word in rest))]


class _Provider:
    def __init__(self, *errors: tuple[int, str, str]) -> None:
        self._errors = errors
        self._cached: dict[int, None] = {}
        self._numbers = count(50)

    def _usage(self, body: dict[str, Any], completion: int, model: Model) -> dict[str, Any]:
        messages = objects(body.get("messages"))
        tokens = len(json.dumps(messages, ensure_ascii=False)) // 4
        prefix = hash((body["model"], str(messages[:1])))
        cached = len(str(messages[:1])) // 4 // 128 * 128 if prefix in self._cached else 0
        self._cached = {} if len(self._cached) > 10_000 else self._cached
        self._cached[prefix] = None
        return {
            "prompt_tokens": tokens,
            "completion_tokens": completion + model.thinks,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": model.thinks},
        }

    async def chat(self, request: web.Request) -> web.StreamResponse:
        try:
            body = await request.json()
        except ValueError:
            return _error(400, "invalid_json", "the body is not JSON.")
        model = MODELS.get(text(dig(body, "model")))
        if not model:
            return _error(404, "model_not_found", f"the models are {', '.join(MODELS)}.")
        number = next(self._numbers)
        if not number % _ERRORS:
            await asyncio.sleep(0.05)
            return _error(*self._errors[number % len(self._errors)])
        deltas = _deltas(body)
        usage = self._usage(body, len(deltas), model)
        uncached = usage["prompt_tokens"] - 0.8 * usage["prompt_tokens_details"]["cached_tokens"]
        wait = (model.baseline + model.per_thousand_tokens * uncached / 1000) * random.lognormvariate(0, 0.15)
        wait += random.uniform(1, 3) if not number % _SLOW else 0
        wait += 30 if not number % _HANGS and body.get("tools") else 0
        if body.get("stream"):
            return await self._stream(request, body, deltas, usage, wait, number)
        await asyncio.sleep(wait + model.between_tokens * usage["completion_tokens"])
        message = {"role": "assistant", "content": "".join(delta.get("content", "") for delta in deltas)}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return web.json_response({"model": body["model"], "choices": [choice], "usage": usage})

    async def _stream(
        self,
        request: web.Request,
        body: dict[str, Any],
        deltas: list[dict[str, Any]],
        usage: Any,
        wait: float,
        number: int,
    ) -> web.StreamResponse:
        model = MODELS[body["model"]]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

        async def send(**fields: Any) -> None:
            chunk = {"id": "simulated", "object": "chat.completion.chunk", "model": body["model"], **fields}
            await response.write(f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode())

        await asyncio.sleep(random.uniform(0.04, 0.09))
        await response.prepare(request)
        await send(choices=[{"index": 0, "delta": {"role": "assistant", "content": ""}}])
        await asyncio.sleep(wait - 0.065)
        for position, delta in enumerate([{"reasoning": " hmm"}] * model.thinks + deltas):
            await send(choices=[{"index": 0, "delta": delta}])
            midway = position == model.thinks + 2
            if midway and not number % _CUTS:
                return response
            await asyncio.sleep(2.5 if midway and not number % _STALLS else model.between_tokens)
        reason = "tool_calls" if "tool_calls" in deltas[-1] else "stop"
        await send(choices=[{"index": 0, "delta": {}, "finish_reason": reason}])
        if dig(body, "stream_options", "include_usage"):
            await send(choices=[], usage=usage)
        await response.write(b"data: [DONE]\n\n")
        return response
