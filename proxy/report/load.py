"""Reading record files, capture folders and histories, as they are found in the wild."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, TypeVar

import msgspec
from msgspec.structs import replace

from proxy.config.settings import DatabaseUrl
from proxy.history.codec import RECORD, TIMING, Entry, read_line
from proxy.history.database import Access, HistoryError
from proxy.history.sqlite import is_sqlite
from proxy.history.store import Store
from proxy.lenient import UNREADABLE, UTF16_BOMS, decode
from proxy.model.record import VERSION, Measurement, timestamp
from proxy.model.shadow import EVENT as SHADOW_EVENT
from proxy.model.shadow import ShadowRecord
from proxy.model.timing import EVENT
from proxy.problems import BadInput
from proxy.report.finder import RecordFinder
from proxy.sinks.capture import SUFFIX, Captured

Timed = TypeVar("Timed", bound=Entry | ShadowRecord)

MAX_LINE = 64 * 2**20
_BUFFER = 2**18  # the default holds only four records
_CAPTURED = msgspec.json.Decoder(Captured)
_A_YEAR = 365 * 86_400_000  # ms
_NEWER, _OTHER = "from a newer firstword", "other or cut lines"
_OPENING = re.compile(rb'event\\*"\s*:\s*\\*"(?:request|%s|%s)' % (EVENT.encode(), SHADOW_EVENT.encode()))
_ONLY_FRAMING = b" \t\r\n[]," + codecs.BOM_UTF8


class _Piece:
    """One line of a file, or JSON that spans several."""

    def __init__(self) -> None:
        self._begun = self._found = 0
        self._has_text = False

    def add(self, line: bytes, found: int) -> None:
        self._begun += len(_OPENING.findall(line))
        self._found += found
        self._has_text = self._has_text or bool(line.strip(_ONLY_FRAMING))

    def close(self) -> int:
        """The records that were cut, or else 1 if it was something other than records."""
        skipped = max(self._begun - self._found, self._has_text and not self._found)
        self._begun = self._found = 0
        self._has_text = False
        return int(skipped)


class Loader:
    def __init__(self, paths: Iterable[Path | DatabaseUrl]) -> None:
        self.skipped: Counter[str] = Counter()
        self.advance: Callable[[int], None] = lambda size: None
        self.on_shadow: Callable[[ShadowRecord], None] = lambda shadow: None  # `records` gives them only to this
        places = list(paths)
        self.files = [file for path in places if isinstance(path, Path) for file in _files(path)]
        self.urls = [url for url in places if isinstance(url, DatabaseUrl)]

    @property
    def total_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files if file.is_file())

    def records(self, about: str | None = None) -> Iterator[Entry]:
        """And timings. Each request once, even if it is in both a log and a capture.

        Given the id of a call or a request, a history gives only that call. Other files still give all that they hold.
        """
        seen: set[int] = set()
        places: list[Path | DatabaseUrl] = [*self.files, *self.urls]
        for place in places:
            for record in self._entries_in(place, about):
                if (key := hash((record.id, record.time))) in seen:
                    self.skipped["repeated"] += 1
                    continue
                seen.add(key)
                if isinstance(record, ShadowRecord):
                    self.on_shadow(record)
                else:
                    yield record

    def captured(self, file: Path) -> Iterator[Captured]:
        try:
            data = file.read_bytes()
        except FileNotFoundError:  # a running proxy dropped it
            return
        except OSError as error:
            raise BadInput(f"cannot read {file}: {error.strerror}") from None
        self.advance(len(data))
        captured = decode(data, _CAPTURED)
        if captured and captured.capture == 1 and (record := _in_utc(captured.record)):
            yield replace(captured, record=record)
        else:
            self.skipped[_NEWER if captured and captured.capture > 1 else "damaged captures"] += 1

    def lines(self, file: Path) -> Iterator[bytes]:
        """Plain, gzipped or UTF-16, from a file or from `-`."""
        try:
            with ExitStack() as stack:
                raw = sys.stdin.buffer if str(file) == "-" else stack.enter_context(file.open("rb", _BUFFER))
                assert isinstance(raw, io.BufferedReader)
                stream: IO[bytes] | gzip.GzipFile = (
                    gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
                )
                if raw.peek(2)[:2] in UTF16_BOMS:
                    yield from (line.encode() for line in io.TextIOWrapper(raw, "utf-16", "replace"))
                    return
                count = told = 0
                while line := stream.readline(MAX_LINE):
                    if b"\r" in line and b"}\r{" in line:  # the first test is far quicker
                        yield from line.split(b"\r")
                    else:
                        yield line
                    if not (count := count + 1) % 4096 and raw.seekable():
                        self.advance(raw.tell() - told)
                        told = raw.tell()
        except (EOFError, zlib.error):
            self.skipped["cut gzip files"] += 1
        except OSError as error:
            raise BadInput(f"cannot read {file}: {error.strerror or error}") from None

    def _entries_in(self, place: Path | DatabaseUrl, about: str | None) -> Iterator[Entry | ShadowRecord]:
        if isinstance(place, Path) and is_capture(place):
            return (each.record for each in self.captured(place))
        if isinstance(place, DatabaseUrl) or is_sqlite(place):
            return self._records_in(_history_lines(place, about))
        return self._records_in(self.lines(place))

    def _records_in(self, lines: Iterable[bytes]) -> Iterator[Entry | ShadowRecord]:
        finder, piece = RecordFinder(), _Piece()
        for line in lines:
            try:
                record = RECORD.decode(line)
                records = [read_line(line) if record.event == SHADOW_EVENT else record]
            except UNREADABLE:
                records = [timing] if EVENT.encode() in line and (timing := decode(line, TIMING)) else []
            if finder.is_within_object and (records or line.startswith(b"{")):
                finder.give_up()
                self._skip(_OTHER, piece.close())
            if not records:
                records = list(map(read_line, finder.feed(line)))
                piece.add(line, len(records))
                if not finder.is_within_object:
                    self._skip(_OTHER, piece.close())
            yield from self._known(records)
        self._skip(_OTHER, piece.close())

    def _known(self, records: Iterable[Entry | ShadowRecord | None]) -> Iterator[Entry | ShadowRecord]:
        for record in records:
            if (
                record
                and record.event in ("request", EVENT, SHADOW_EVENT)
                and record.v == VERSION
                and _is_possible(record)
                and (timed := _in_utc(record))
            ):
                yield timed
            else:
                self._skip(_NEWER if record and record.v > VERSION else _OTHER, 1)

    def _skip(self, kind: str, count: int) -> None:
        if count > 0:
            self.skipped[kind] += count


def is_capture(file: Path) -> bool:
    return file.name.endswith(SUFFIX)


def _history_lines(place: Path | DatabaseUrl, about: str | None) -> Iterator[bytes]:
    try:
        with closing(Store(place, Access.READ)) as store:
            yield from store.lines(about)
    except HistoryError as error:
        raise BadInput(str(error)) from None  # exit code 1 would pass for a gate that failed


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for pattern in (f"*{SUFFIX}", "*.jsonl*") for file in path.rglob(pattern) if file.is_file())
    if str(path) != "-" and not path.exists():
        raise BadInput(f"cannot read {path}: no such file or folder")
    return [path]


def _is_possible(entry: Entry | ShadowRecord) -> bool:
    if isinstance(entry, Measurement):
        return abs(entry.duration_ms) + abs(entry.first_heard_ms or 0) + abs(entry.first_answer_ms or 0) < _A_YEAR
    return abs(entry.over_ms) < _A_YEAR


def _in_utc(record: Timed) -> Timed | None:
    """None if it has no time. One with another offset is rewritten, since times are compared as text."""
    try:
        moment = datetime.fromisoformat(record.time)
        if moment.tzinfo is UTC:
            return record
        return replace(record, time=timestamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC)))
    except (ValueError, OverflowError):
        return None
