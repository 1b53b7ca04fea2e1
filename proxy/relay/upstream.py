"""A request that is ready to go upstream, and the copy of it that a backup or a shadow sends."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from yarl import URL

from proxy.config.settings import Backup, Config, Shadow
from proxy.formats.base import WireFormat
from proxy.net.headers import Headers
from proxy.relay.headers import neutral, replace_key
from proxy.relay.routes import Route, own_route


@dataclass(frozen=True, slots=True)
class UpstreamRequest:
    route: Route
    url: URL
    method: str
    headers: Headers
    body: bytes | AsyncIterator[bytes]
    format: WireFormat | None  # None: it is not measured
    model: str | None
    stream: bool
    protocols: list[str] | None = None  # with these it is a WebSocket's handshake
    new_connection: bool = False  # a kept one may turn out to be closed, and then the request must be sent again


def copy_for(
    second: Backup | Shadow, primary: UpstreamRequest, config: Config, *, suspect_pool: bool = False
) -> UpstreamRequest | None:
    """None if the body cannot be changed as the second model needs."""
    assert primary.format and isinstance(primary.body, bytes)
    elsewhere = second.upstream if second.upstream != primary.route.upstream else None
    route, model = primary.route, second.model
    if elsewhere:
        route = own_route(config, elsewhere, primary.format)
        # Of the agent's query, only what shapes the reply: the rest may hold a key.
        route = route.keeping(lambda pair: pair in primary.route.query.split("&"))
        model = model or primary.model
    path, body = primary.format.retarget(route.path, primary.body, model, second.set)
    if body is None:
        return None
    route = route._replace(path=path)
    if elsewhere:
        headers = neutral(primary.headers)
        replace_key(headers, config.upstreams[elsewhere], primary.format)
    else:
        headers = primary.headers.copy()
        headers.popall("idempotency-key", None)  # the provider would take the two for one
    url = route.url(config.upstreams[route.upstream])
    return replace(
        primary,
        new_connection=suspect_pool and not elsewhere,
        route=route,
        url=url,
        headers=headers,
        body=body,
        model=second.model or primary.model,
    )
