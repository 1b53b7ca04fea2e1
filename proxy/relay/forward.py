"""One HTTP request, from the agent to the provider and back, in wire order."""

from collections.abc import Iterable
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from proxy.formats import KEY_PARAMETERS, format_at
from proxy.net.errors import shutting_down
from proxy.net.headers import Headers
from proxy.net.listener import arrival_of
from proxy.net.reply import REQUEST_ID, ReplyWriter, error_response
from proxy.relay import headers
from proxy.relay.exchange import Exchange
from proxy.relay.life import Relay
from proxy.relay.routes import Route
from proxy.watch.timeline import Ending

_LARGE = 64 * 1024  # bytes of a body that is not measured, from which it streams through


async def forward(relay: Relay, request: web.BaseRequest, route: Route) -> web.StreamResponse:
    wire_format = format_at(route.path) if request.method == "POST" else None
    exchange = Exchange(relay.config, route, wire_format, request.headers)
    reply = ReplyWriter(request, exchange.id, lambda: relay.draining)
    with relay.life_of(exchange):
        outgoing = authorise(exchange)
        upload = None
        if wire_format or not request.body_exists or (request.content_length or _LARGE) < _LARGE:
            relay.receive(exchange, await relay.admission.read_body(request, exchange), arrival_of(request))
        else:
            upload = relay.admission.stream_body(request, exchange)
            outgoing.update({} if request.content_length is None else {"Content-Length": str(request.content_length)})
        with relay.admission.place_for(request, exchange), relay.shadows.beside(exchange):
            await relay.repair(exchange)
            await relay.send(exchange, outgoing, reply, request.method, upload=upload)
    return conclude(relay, exchange, reply)


def authorise(exchange: Exchange, more_keys: Iterable[str] = ()) -> Headers:
    """The headers for the provider, once the agent's key has passed. That key then goes no further."""
    outgoing = headers.for_upstream(exchange.headers, watched=bool(exchange.format) and not exchange.over_socket)
    if client_keys := exchange.config.client_keys:
        route, offered = exchange.route, [*headers.presented_keys(exchange.headers), *more_keys]
        headers.check_key([*offered, *route.values_of(KEY_PARAMETERS)], client_keys)
        pairs = (*outgoing.items(), *parse_qsl(route.query))
        holders = {name for name, value in pairs if headers.holds_key(name, value, client_keys)}
        for name in holders:
            outgoing.popall(name, None)
        exchange.route = route.keeping(lambda pair: unquote(pair.partition("=")[0]) not in holders)
        headers.replace_key(outgoing, exchange.upstream, exchange.format, holders)
    return outgoing


def conclude(relay: Relay, exchange: Exchange, reply: ReplyWriter) -> web.StreamResponse:
    """The agent gets the whole reply, a broken connection, or an error that names the cause."""
    relay.warn_of_failures(exchange)
    if not exchange.reply_began:
        response = error_response(exchange.error or shutting_down())
        response.headers[REQUEST_ID] = exchange.id
        return response
    if exchange.timeline.ending is not Ending.COMPLETE:
        reply.break_off()
    return reply
