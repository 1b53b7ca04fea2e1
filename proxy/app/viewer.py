"""The page with no proxy, on a history or on files."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

import msgspec
from aiohttp import web
from msgspec.structs import replace

from proxy.app.access import target_of, turn_away
from proxy.app.lanes import Lanes
from proxy.config.settings import DatabaseUrl
from proxy.config.units import Address
from proxy.history.codec import Entry
from proxy.history.database import Access
from proxy.history.index import Stored
from proxy.history.queries import Queries
from proxy.history.sqlite import is_sqlite
from proxy.history.store import Store
from proxy.model.record import Record
from proxy.model.shadow import ShadowRecord
from proxy.net.listener import Listener
from proxy.report.load import Loader
from proxy.turns.grouping import calls_of
from proxy.web.site import Site


def store_of(loader: Loader) -> Store:
    """A history alone is read where it is. Anything else, or one that older rules judged, is copied into memory."""
    histories: list[Path | DatabaseUrl] = [*filter(is_sqlite, loader.files), *loader.urls]
    if len(histories) == len(loader.files) + len(loader.urls) == 1:
        store = Store(histories[0], Access.READ)
        if not store.has_older_index:
            return store
        store.close()
    store = Store(None)
    store.add(map(msgspec.json.encode, _with_call_ids(loader)))
    while store.refresh():
        pass
    return store


def _with_call_ids(loader: Loader) -> Iterator[Stored]:
    """History files a record under its call id, so calls that have none are first joined as the report joins them."""
    timings: list[Entry] = []
    shadows: dict[str, ShadowRecord] = {}  # by the real request's id
    loader.on_shadow = lambda shadow: shadows.update({shadow.shadow_of: shadow})

    def records() -> Iterator[Record]:
        for entry in loader.records():
            if isinstance(entry, Record):
                yield entry
            else:
                timings.append(entry)

    for call in calls_of(records()):
        for record in call.records:
            yield record
            if shadow := shadows.get(record.id):
                yield replace(shadow, call_id=record.call_id)
    yield from timings


def _queries(store: Store) -> Queries:
    """A proxy indexes a call once it has gone quiet. One that was killed has left its last calls for us to index."""
    reader = store.for_this_thread()

    def catch_up() -> None:
        if Queries(reader).pending():
            with closing(store.writable()) as writer:
                writer.catch_up()

    return Queries(reader, catch_up if store.access is Access.READ else None)


@asynccontextmanager
async def viewing(
    store: Store, listen: Address, allowed_hosts: Sequence[str] = (), password: str | None = None
) -> AsyncIterator[Address]:
    lanes = Lanes(history_on_server=store.is_on_server)
    site = Site(partial(_queries, store), lanes.is_crowded)

    async def respond(request: web.BaseRequest) -> web.StreamResponse:
        if (refusal := turn_away(request, listen, allowed_hosts, password)) is not None:
            return refusal
        target = target_of(request)
        status, headers, body = await asyncio.wrap_future(lanes.submit(target, partial(site.answer, target)))
        return web.Response(status=status, headers=headers, body=body)

    listener = Listener(respond, lambda transport, filled_buffer: 0.0)
    try:
        yield await listener.open(listen, "--listen")
    finally:
        await listener.close()
        lanes.close()
