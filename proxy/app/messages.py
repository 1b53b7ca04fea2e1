"""What the two processes say to each other, over a socket that only they hold.

Each message is a pickle. To the recorder go `Configure`, `Facts`, a `TurnTiming` or a `ShadowRecord` followed by
`Bodies` or None, `Sync`, `Tick`, `PageRequest` and `PageGivenUp`. It answers `Sync` with `Done`, and `PageRequest`
with `PagePiece`s and then a `PageEnd`. It says `Working` during long work, and `Closed` last.
"""

import asyncio
import pickle
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from proxy.config.settings import Config
from proxy.model.facts import OpenRequest
from proxy.model.health import Health

METRICS_PATH = "/metrics"
_PULSE_EVERY = 1.0  # seconds


class Configure(NamedTuple):
    config: Config
    base_url: str
    relay_pid: int


class Sync(NamedTuple):
    """Asks the recorder to write out all that came before."""


class Tick(NamedTuple):
    """Every request that began before `now` has been sent, or is in `still_open`."""

    now: float  # ms since 1970
    still_open: list[OpenRequest]


class PageRequest(NamedTuple):
    number: int
    target: str  # the path and the query, as they were sent
    accept: str
    health: Health


class PageGivenUp(NamedTuple):
    """Its reader has left, or has been told to try again, so it need not be made."""

    number: int


class Done(NamedTuple):
    faults: int  # failures in measuring, since the last one
    unwritten: int  # records that are stuck behind a blocked output, and would be lost with the recorder


class Working(NamedTuple):
    """The recorder has got further, though it has nothing to confirm yet."""


class Closed(NamedTuple):
    """The recorder has written all that it could, and has logged what it could not."""


class PagePiece(NamedTuple):
    number: int
    data: bytes


class PageEnd(NamedTuple):
    number: int
    status: int
    headers: dict[str, str]


Answer = Done | Working | Closed | PagePiece | PageEnd


class Pulse:
    """Lets the relay tell a slow recorder from a hung one. Only a step of real work may make it beat."""

    def __init__(self, send: Callable[[Answer], None]) -> None:
        self._send = send
        self._due = 0.0

    def beat(self) -> None:
        if (now := monotonic()) >= self._due:
            self._due = now + _PULSE_EVERY
            self._send(Working())

    def find_spec(self, *arguments: object) -> None:
        """In `sys.meta_path` it finds no module, but makes each import a step."""
        self.beat()


def framed(answer: Answer) -> bytes:
    """With its length first, since the relay must not block to find where a pickle ends."""
    data = pickle.dumps(answer)
    return len(data).to_bytes(4) + data


async def read_answer(reader: asyncio.StreamReader) -> Answer:
    answer: Answer = pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))
    return answer
