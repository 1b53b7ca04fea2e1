"""Records to standard output or a file: JSON lines, or readable ones for a terminal."""

import os
from pathlib import Path

import msgspec

from proxy.model.enums import BudgetVerdict
from proxy.model.marks import MARKS
from proxy.model.record import Measurement, Record
from proxy.model.shadow import ShadowRecord
from proxy.model.timing import TurnTiming
from proxy.sinks.lines import LineWriter

_STDOUT = 1


class RecordLog:
    def __init__(self) -> None:
        self.lines = LineWriter(_STDOUT, "records")
        self._readable = False

    def reopen(self, path: Path | None) -> None:
        self.lines.use(path or _STDOUT)
        self._readable = path is None and os.isatty(_STDOUT)

    def write(self, entry: Record | TurnTiming | ShadowRecord) -> None:
        if not self._readable:
            self.lines.put(msgspec.json.encode(entry))
        elif isinstance(entry, TurnTiming):
            self.lines.put(_readable_timing(entry).encode())
        else:
            self.lines.put(readable_line(entry).encode())


def _readable_timing(timing: TurnTiming) -> str:
    first = f"voice to voice {timing.audio_ms[0][0]:.0f} ms" if timing.audio_ms else "the agent was not heard"
    heard = "the agent began" if timing.by_agent else first
    return f"{timing.time[11:19]} {timing.id} timings   {timing.call_id}  {heard}"


def readable_line(record: Measurement) -> str:
    marks = {mark.short: getattr(record, mark.field) for mark in MARKS if mark.short} | {"total": record.duration_ms}
    times = ", ".join(f"{name} {ms:.0f}" for name, ms in marks.items() if ms is not None)
    notes = (
        f"shadow {record.shadow}, unheard" if isinstance(record, ShadowRecord) else None,
        "LATE" if record.budget is BudgetVerdict.LATE else None,
        record.error,
        "stall" if record.stall else None,
        f"{record.escapes_repaired} escapes repaired" if record.escapes_repaired else None,
    )
    head = f"{record.time[11:19]} {record.id} {record.outcome:<9} {record.upstream}:{record.model or '?'}"
    return "  ".join([head, f"{times} ms", *filter(None, notes)])
