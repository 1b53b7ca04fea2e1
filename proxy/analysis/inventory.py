"""What a set of records holds, to tell someone whose filter matched none of them."""

from collections import Counter
from collections.abc import Iterable, Iterator

from proxy.analysis.cells import plural
from proxy.model.record import Record
from proxy.model.text import printable
from proxy.model.timing import TurnTiming
from proxy.turns.filter import LABELS
from proxy.turns.turn import Labels, labels_of

_MAX_NAMES, _SHOWN = 1000, 8


class Inventory:
    def __init__(self, labels: Iterable[str] = ("agent", "model")) -> None:
        self.requests = self.timings = 0
        self._first = self._last = ""
        self._names: dict[str, Counter[str]] = {label: Counter() for label in labels}

    def noting(self, entries: Iterable[Record | TurnTiming]) -> Iterator[Record | TurnTiming]:
        """Passes them all on."""
        for entry in entries:
            if isinstance(entry, Record):
                self.requests += 1
                self._note(entry.time, entry)
            else:
                self.timings += 1
                if entry.direct:  # no request tells of its turn
                    self._note(entry.time, labels_of(None, entry))
            yield entry

    def _note(self, time: str, labels: Record | Labels) -> None:
        self._first, self._last = min(self._first or time, time), max(self._last, time)
        for label, names in self._names.items():
            if (name := LABELS[label](labels)) in names or len(names) < _MAX_NAMES:
                names[name] += 1

    def __str__(self) -> str:
        held = plural(self.requests, "request") if self.requests else plural(self.timings, "timing")
        when = f", from {self._first} to {self._last}" if self._first else ""
        lines = [f"The records hold {held}{when}."]
        for label, names in self._names.items():
            shown = ", ".join(f"{name} ({count:,})" for name, count in names.most_common(_SHOWN))
            more = ", and more" if len(names) > _SHOWN else ""
            lines.append(f"  {label}: {shown}{more}")
        return "\n".join(map(printable, lines))
