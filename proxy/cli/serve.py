import asyncio
import os
import signal
from collections.abc import Callable
from pathlib import Path

import click
from msgspec.structs import replace

from proxy.app.server import Server
from proxy.cli.options import ADDRESS, Parsed, config_option, history_option, load_config, upstream_option, with_history
from proxy.cli.running import announce, run, stop_signal
from proxy.config.settings import Capture, Config, DatabaseUrl, path, secret
from proxy.config.units import Address
from proxy.log import log
from proxy.problems import BadInput

FOLDER = Parsed("DIR", path)


@click.command()
@config_option
@upstream_option
@click.option("--listen", type=ADDRESS, help="Where agents connect.  [default: 127.0.0.1:8080]")
@history_option
@click.option("--capture", type=FOLDER, help="Keep requests and replies here, with callers' words, for replay.")
@click.option("--page-password-env", metavar="NAME", help="Ask the page's readers for the password in this variable.")
@click.option("--timings-only", is_flag=True, help="Relay nothing, and take only the timings that agents post.")
def serve(
    file: Path | None,
    upstream: str | None,
    listen: Address | None,
    history: Path | DatabaseUrl | None,
    capture: Path | None,
    page_password_env: str | None,
    timings_only: bool,
) -> None:
    """Run the proxy.

    Flags win over the file. With --upstream or --timings-only alone, no file is read.
    SIGHUP reloads the config; SIGTERM and Ctrl-C let streams finish first.
    """
    password = _password_in(page_password_env) if page_password_env is not None else None

    def load() -> Config:
        config = with_history(load_config(file, upstream, listen, timings_only=timings_only), history)
        if capture:  # the flag says where; the file still says how much
            config = replace(
                config, capture=replace(config.capture, dir=capture) if config.capture else Capture(capture)
            )
        return replace(config, page_password=password or config.page_password)

    run(_serve(load(), load))


def _password_in(variable: str) -> str:
    """The name is never quoted back, since it may be the password itself."""
    if not (password := os.environ.get(variable, "").strip()):
        raise BadInput("the variable that --page-password-env names is empty, or is not set")
    try:
        return secret(password)
    except ValueError:
        raise BadInput("the page's password must be in ASCII, without spaces") from None


async def _serve(config: Config, load: Callable[[], Config]) -> None:
    server = Server(config)
    stop = stop_signal(server)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, server.reload, load)
    async with server:
        announce(server)
        await stop.wait()
        log.info("draining", in_flight=server.relay.admission.in_flight)
