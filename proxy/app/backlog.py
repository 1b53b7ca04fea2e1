"""Facts that the recorder has not yet confirmed. It is bounded, and gives up bodies before it gives up records."""

import pickle
from collections import deque
from itertools import islice

from proxy.model.facts import Facts
from proxy.model.shadow import ShadowRecord
from proxy.model.timing import TurnTiming

MAX_BODY_BYTES = 96 * 2**20
MAX_RECORD_BYTES = 32 * 2**20
_NO_BODIES = pickle.dumps(None)


class Backlog:
    def __init__(self) -> None:
        self.records_dropped = self.bodies_dropped = 0
        self._entries: deque[tuple[bytes, bytes]] = deque()  # pickled facts and bodies, the oldest first
        self._record_bytes = self._body_bytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def size(self) -> int:
        return self._record_bytes + self._body_bytes

    def add(self, facts: Facts | TurnTiming | ShadowRecord) -> None:
        room = MAX_RECORD_BYTES if isinstance(facts, Facts) else MAX_RECORD_BYTES / 2  # real requests come first
        if self._record_bytes >= room:
            self.records_dropped += 1
            return
        record, bodies = pickle.dumps(facts._replace(bodies=None) if isinstance(facts, Facts) else facts), b""
        if isinstance(facts, Facts) and facts.bodies:
            if self._body_bytes < MAX_BODY_BYTES:
                bodies = pickle.dumps(facts.bodies)
            else:
                self.bodies_dropped += 1
        self._entries.append((record, bodies))
        self._record_bytes += len(record)
        self._body_bytes += len(bodies)

    def oldest(self, count: int) -> list[bytes]:
        """As they go on the wire. They stay here until they are confirmed."""
        return [part for record, bodies in islice(self._entries, count) for part in (record, bodies or _NO_BODIES)]

    def confirm(self, count: int) -> None:
        for _ in range(count):
            record, bodies = self._entries.popleft()
            self._record_bytes -= len(record)
            self._body_bytes -= len(bodies)

    def drop_bodies(self, count: int) -> None:
        """Of the oldest."""
        for at, (record, bodies) in enumerate(list(islice(self._entries, count))):
            self._entries[at] = (record, b"")
            self._body_bytes -= len(bodies)
            self.bodies_dropped += bool(bodies)
