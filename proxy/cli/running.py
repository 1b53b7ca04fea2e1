"""What `serve` and `demo` share: the loop, signals and the opening lines."""

import asyncio
import gc
import signal
from collections.abc import Coroutine
from typing import Any

import click
import uvloop

from proxy import __version__
from proxy.app.server import Server
from proxy.net.listener import raise_descriptor_limit
from proxy.relay.routes import base_urls
from proxy.sinks.stderr import messages_to_stderr


def run(main: Coroutine[Any, Any, None]) -> None:
    raise_descriptor_limit()
    # Fewer and shorter collections: each one pauses every stream.
    gc.freeze()
    gc.set_threshold(2_000, 5, 5)  # rarer than this, and closed connections keep megabytes of buffers waiting
    with messages_to_stderr():
        uvloop.run(main)


def stop_signal(server: Server) -> asyncio.Event:
    """Set by SIGTERM or Ctrl-C. A second Ctrl-C cuts draining short."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, lambda: (server.hurry if stop.is_set() else stop).set())
    return stop


def _how_to_connect(server: Server) -> list[str]:
    if server.relay.config.timings_only:
        return [
            f"firstword {__version__} is ready, for timings only. Leave the LLM as it is, and add to your agent:",
            f'  firstword_agent.attach(task_or_session, base_url="{server.address.url}/v1")',
        ]
    routes = base_urls(server.relay.config, server.address.url)
    width = max(len(url) for url, _ in routes)
    return [
        f"firstword {__version__} is ready. Set your agent's base_url to:",
        *(f"  {url:<{width}}  ->  {target}" for url, target in routes),
    ]


def announce(server: Server) -> None:
    config, admin = server.relay.config, server.admin_address.url
    lines = [
        *_how_to_connect(server),
        f"Live page:  {admin}/",
        f"Metrics:    {admin}/metrics",
        f"History:    {config.history.place or 'in memory, and not kept after exit; --history FILE keeps it'}",
        f"Records:    {config.records or 'standard output'}",
        *([f"Capture:    {config.capture.dir} (it holds callers' words)"] if config.capture else []),
        *(f"Shadow:     {notice}" for notice in config.shadow_notices()),
        *(f"Warning: {warning}" for warning in config.warnings()),
    ]
    click.echo("\n".join(lines), err=True)
