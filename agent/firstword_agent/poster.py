"""Posts timings, each from a thread of its own.

A thread keeps the call's loop free, and outlives it: Python waits for the last turn's post before it exits.
"""

import functools
import json
import ssl
import threading
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import quote

from firstword_agent.address import Origin, timings_path
from firstword_agent.log import never_raises, warn_once
from firstword_agent.parts import Body

PREFIX = "x-firstword-"
CALL_ID = PREFIX + "call-id"
TIMEOUT = 2.0  # seconds to connect, and again to be answered
MOST_AT_ONCE = 64
_LONGEST_ANSWER = 4096
_FIRST_STAGES = ("endpointing", "transcription", "synthesis", "playback")  # an older proxy refuses any other

_places = threading.BoundedSemaphore(MOST_AT_ONCE)
_tls = functools.cache(ssl.create_default_context)


class Poster:
    def __init__(self, url: str, api_key: str | None) -> None:
        self.url, self.origin, self._path = url, Origin.of(url), timings_path(url)
        self.api_key = api_key
        self._is_proxy = True  # until its answer shows otherwise

    def post(self, call_id: str, body: Body) -> None:
        if not self._is_proxy:
            return
        if not _places.acquire(blocking=False):
            self._warn("busy", f"{MOST_AT_ONCE} posts are still waiting")
            return
        try:
            threading.Thread(target=self._deliver, args=(call_id, body), name="firstword", daemon=False).start()
        except RuntimeError:
            _places.release()
            raise

    @never_raises
    def _deliver(self, call_id: str, body: Body) -> None:
        try:
            status, answer = self._exchange(call_id, body)
            if status == 400 and b"Invalid enum value" in answer and b"firstword: " in answer:
                stages = [stage for stage in body["stages"] if stage["stage"] in _FIRST_STAGES]
                status, answer = self._exchange(call_id, body | {"stages": stages})
            self._check(status, answer, was_heard=bool(body["audio"]))
        except (OSError, HTTPException) as error:
            self._warn("unreachable", type(error).__name__)
        finally:
            _places.release()

    def _exchange(self, call_id: str, body: Body) -> tuple[int, bytes]:
        headers = {"content-type": "application/json", CALL_ID: header_value(call_id)}
        if self.api_key:
            headers["authorization"] = f"Bearer {self.api_key}"
        with closing(self._connection()) as connection:
            connection.connect()  # first, as the proxy reads this clock's offset from sent_at
            data = json.dumps({"call_id": call_id, "sent_at": time.time()} | body).encode()
            connection.request("POST", self._path, data, headers)
            with connection.getresponse() as response:
                return response.status, response.read(_LONGEST_ANSWER)

    def _connection(self) -> HTTPConnection:
        secure, host, port = self.origin
        if secure:
            return HTTPSConnection(host, port, timeout=TIMEOUT, context=_tls())
        return HTTPConnection(host, port, timeout=TIMEOUT)

    def _check(self, status: int, answer: bytes, was_heard: bool) -> None:
        """No answer is quoted, as a server may repeat the key in it."""
        if status == 202 and b'"status"' in answer and b'"stages"' not in answer:
            lacks = "tools, errors, your own stages, lost speech, and a model that does not pass it"
            warn_once("old", f"the proxy at {self.origin} is too old for this package, and ignores {lacks}. Upgrade it")
        elif status == 202:
            # A turn with no audio may have made no request either.
            if was_heard and b'"unknown_call"' in answer:
                cure = "Attach before the call starts, and give the LLM the same address"
                self._warn("unknown", f"it saw no request with the call's id. {cure}")
        elif b'"firstword: ' in answer or status in (408, 429) or status >= 500:  # the proxy, or what stands before it
            advice = ". Check api_key" if status == 401 else ""
            self._warn(f"refused {status}", f"status {status}{advice}")
        else:
            self._is_proxy = False
            self._warn(
                "stranger",
                f"status {status}, and not from firstword. Give attach the proxy's base_url, or upgrade the proxy",
            )

    def _warn(self, topic: str, reason: str) -> None:
        warn_once(topic, f"calls go on, but their timings are not taken at {self.origin}: {reason}")


def header_value(call_id: str) -> str:
    """An id that no header could hold would fail the model's requests."""
    return quote(call_id, safe="".join(map(chr, range(0x21, 0x7F))))
