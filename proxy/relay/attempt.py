"""One trip upstream. It hands on each read at once, watches it afterwards, and always closes its timeline."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter

import aiohttp

from proxy.config.settings import Config
from proxy.model.enums import BackupCause
from proxy.net.errors import AgentError, RelayError, UpstreamError, without_frames
from proxy.net.failures import NETWORK_ERRORS, StaleConnection, broke_off, will_never_end
from proxy.net.pool import ConnectionRequest, Pool
from proxy.net.reply import Destination
from proxy.net.shortcut import shortcut
from proxy.net.sockets import ProviderSocket
from proxy.net.tcp import abort, is_blackholed
from proxy.relay.deadlines import next_deadline
from proxy.relay.headers import processing_seconds, provider_request_id
from proxy.relay.upstream import UpstreamRequest
from proxy.watch.timeline import Ending, Timeline
from proxy.watch.watcher import Watcher

_READ_ON = 1.0  # seconds to wait for usage and the body's end, once the agent has left a finished reply
_CHECK_EVERY = 1.0
_SUSPECT_AFTER = 5.0  # with not even a head on a kept connection
_SECOND_LOOK = 0.02
_CLOSE_TAKES = 0.25  # for an honest close to end the body
_BATCH, _LARGE_READ = 64, 4096
BLOCKED = 0.001  # a write that took longer waited for the agent


async def _read(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readany()
    except NETWORK_ERRORS:
        raise broke_off() from None


class Attempt:
    def __init__(
        self,
        request: UpstreamRequest,
        pool: Pool,
        timeline: Timeline,
        config: Config,
        on_connected: Callable[[], object] | None = None,
    ) -> None:
        self.request = request
        self.timeline = timeline
        self.began = self._heard = perf_counter()
        self.timed_from = self.began  # for timeouts.first_answer
        self.response: aiohttp.ClientResponse | None = None
        self.socket: ProviderSocket | None = None  # after a handshake that succeeded
        self.watcher: Watcher | None = None
        self.cause: BackupCause | None = None  # of a backup
        self.resent = False
        self.error: RelayError | None = None
        self.on_progress: Callable[[], None] | None = None  # with this set, each read is watched at once
        self._on_connected = on_connected
        self._pool = pool
        self._config = config
        timeouts = config.timeouts
        self._period = min(filter(None, (_CHECK_EVERY, timeouts.idle, timeouts.first_answer, timeouts.stall)))
        self._waits_for_agent = False
        self._closed_at = 0.0
        self._connection: ConnectionRequest | None = None
        self._overdue = False
        self._unwatched: list[tuple[bytes, float]] = []

    @property
    def may_be_on_dead_connection(self) -> bool:
        return bool(self._connection and self._connection.reused and not self.response)

    def keep_waiting(self) -> None:
        """The request is still being sent, so the provider is not yet late."""
        self._heard = perf_counter()

    async def run(self, agent: Destination) -> None:
        """Keeps what went wrong in `error`. Being cancelled means that the agent left."""
        try:
            async with asyncio.timeout(None) as self._scope:
                self._watchdog = asyncio.get_running_loop().call_later(self._period, self._check)
                try:
                    response = await self._send()
                    if not self.socket:
                        await self._relay(response, agent)
                finally:
                    self._watchdog.cancel()
        except TimeoutError:
            pass  # the watchdog has said which
        except AgentError:
            await self._agent_left()
        except asyncio.CancelledError:
            await self._agent_left()
            raise
        except RelayError as error:
            self.end(error)
        finally:
            # These lead back here. A cycle would keep the body in memory until the next full collection.
            self.on_progress = self._on_connected = None
            del self._scope
            if self.timeline.is_rate_limited:
                self._pool.rate_limited_at = perf_counter()
            if self.may_be_on_dead_connection and perf_counter() - self.began > _SUSPECT_AFTER:
                self._pool.drop_idle()
            if self.response and not self.socket:
                self.response.close()  # a connection whose reply ended is in the pool already

    def end(self, error: RelayError) -> None:
        """Only the first ending counts."""
        without_frames(error)
        now = self._catch_up()
        if self.timeline.ending is None:
            self.error = error
            self.timeline.close(error.ending, now, error.code)

    def lose(self) -> None:
        self.timeline.beaten(self._catch_up())

    def cut_short(self, error: RelayError) -> None:
        """A reply that has finished is not spoilt by it."""
        self._watch()
        if self.timeline.finished is None:
            self.end(error)

    async def _send(self) -> aiohttp.ClientResponse:
        try:
            response = await self._send_once(must_be_new=self.request.new_connection)
        except StaleConnection:
            self.resent = True
            response = await self._send_once(must_be_new=True)
        self.response, self._heard = response, perf_counter()
        self.timeline.head_arrived(self._heard, response.status, provider_request_id(response.headers))
        self.timeline.processing_seconds = processing_seconds(response.headers)
        return response

    async def _send_once(self, *, must_be_new: bool) -> aiohttp.ClientResponse:
        request, config = self.request, self._config
        connection = self._connection = ConnectionRequest(config.timeouts.connect, must_be_new, self._on_connected)
        try:
            if request.protocols is None:
                return await self._pool.send(request.method, request.url, request.headers, request.body, connection)
            response, self.socket = await self._pool.open_socket(
                request.url, request.headers, request.protocols, config.limits.request_bytes, connection
            )
            return response
        finally:
            connection.on_connected = None
            self.timeline.connected(connection.reused, connection.seconds)

    async def _relay(self, response: aiohttp.ClientResponse, agent: Destination) -> None:
        self._waits_for_agent = True
        await agent.begin(response)
        self._waits_for_agent = False
        if self.request.format:
            coding = response.headers.get("content-encoding", "").lower()
            keep = self._config.capture is not None or self.timeline.keep_words
            streams = self.request.stream and response.status < 300
            self.watcher = self.request.format.watcher(self.timeline, coding, stream=streams, keep=keep)
        with shortcut(response, partial(self._pass_chunks, agent)):
            # Only back-pressure may suspend this between reads: a broken connection's error would overtake its data.
            while data := await _read(response):
                now, self._waits_for_agent = perf_counter(), True
                self._note(data, now)
                await agent.write(data)
                if perf_counter() - now > BLOCKED:
                    self._catch_up()
                self._waits_for_agent = False
                self._watch_if_due()
        now = self._catch_up()
        if self.watcher:
            self.watcher.end(self._heard)
        self.timeline.close(Ending.COMPLETE, now)

    def _pass_chunks(self, agent: Destination, chunks: bytes, data: bytes) -> bool:
        now = perf_counter()
        if not agent.write_chunks(chunks):
            return False
        self._note(data, now)
        self._watch_if_due()
        return True

    def _note(self, data: bytes, now: float) -> None:
        self._heard = now
        self._unwatched.append((data, now))

    def _watch_if_due(self) -> None:
        unwatched = self._unwatched
        if unwatched and (self.on_progress or len(unwatched) >= _BATCH or len(unwatched[-1][0]) > _LARGE_READ):
            self._watch()

    def _watch(self) -> None:
        """Reads keep their times, so they can be watched in batches, which takes far less CPU."""
        if watcher := self.watcher:
            for data, now in self._unwatched:
                watcher.feed(data, now)
        self._unwatched.clear()
        if self.on_progress:
            self.on_progress()

    def _catch_up(self) -> float:
        """Brings the timeline up to now, which it returns."""
        now = perf_counter()
        self._watch()
        if self._waits_for_agent:
            self.timeline.discount(now - self._heard)
            self._heard = now
        return now

    async def _agent_left(self) -> None:
        timeline, was_open = self.timeline, not self.timeline.ending
        self.end(AgentError())
        if was_open and timeline.finished is not None and self.response and self.watcher:
            with suppress(UpstreamError, TimeoutError):
                async with asyncio.timeout(_READ_ON):
                    while data := await _read(self.response):
                        self.watcher.feed(data, perf_counter())

    def _check(self) -> None:
        """The watchdog: one timer for all the timeouts, so that a read costs no timer of its own."""
        now = perf_counter()
        self._watch()
        if (
            self._connection
            and self.may_be_on_dead_connection
            and is_blackholed(self._connection.transport, now - self.began)
        ):
            self._pool.drop_idle()
            abort(self._connection.transport)  # it is then sent again, like any request on a stale connection
        due, make_error = min(self._deadlines(now), key=lambda deadline: deadline[0])
        if due <= now and self._overdue:
            self.end(make_error())
            self._scope.reschedule(0)
            return
        # If the relay has been paused, the reply may be waiting unread. So a deadline gets a second look.
        self._overdue = due <= now
        wait = _SECOND_LOOK if self._overdue else min(due - now, self._period)
        self._watchdog = asyncio.get_running_loop().call_later(wait, self._check)

    def _deadlines(self, now: float) -> list[tuple[float, Callable[[], RelayError]]]:
        timeouts, url = self._config.timeouts, self.request.url
        if self._waits_for_agent:
            return [(self._heard + timeouts.idle, partial(AgentError, "agent_not_reading"))]
        if self.request.protocols is not None:
            message = f"{url.origin()} did not finish the WebSocket handshake within timeouts.request"
            error = partial(UpstreamError, 504, "handshake_timeout", message, Ending.UNREACHED)
            return [(self.began + timeouts.request, error)]
        deadline = next_deadline(
            self.timeline, timeouts, began=self.timed_from, heard=self._heard, stream=self.request.stream
        )
        late = (deadline.due, lambda: deadline.error(str(url.origin())))
        if not (self.response and will_never_end(self.response)):
            return [late]
        self._closed_at = self._closed_at or now
        return [late, (max(self._closed_at, self._heard) + _CLOSE_TAKES, partial(broke_off, "bad_response"))]
