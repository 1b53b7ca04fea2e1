"""Exact requests and replies on disk: one folder per call, and one file per request, each whole or absent."""

import hashlib
import os
import re
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from proxy.config.settings import Capture
from proxy.model.facts import Bodies
from proxy.model.record import Record
from proxy.model.sampling import is_sampled
from proxy.model.text import SHORTEST_KEY
from proxy.problems import Problem
from proxy.sinks.background import Background, Trouble

SUFFIX = ".capture.json"
_UNFINISHED = ".capture.tmp"
_MAX_QUEUED = 96 * 2**20
_RESCAN_EVERY = 60.0  # seconds; other replicas and people change the folder too


class Captured(msgspec.Struct, frozen=True, kw_only=True):
    """The file's format, described in docs/reference/records.md. JSON holds bytes as base64."""

    capture: int = 1  # the format's version
    record: Record
    path: str
    headers: dict[str, str]
    received: bytes
    forwarded: bytes | None = None  # when it differs
    reply: bytes = b""
    reads: list[tuple[float, int]] = []  # each read's time in ms, and its size
    reply_cut: bool = False


def folder_name(call_id: str) -> str:
    """The id itself when it is a safe file name."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", call_id):
        return call_id
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', call_id)[:40]}-{hashlib.sha256(call_id.encode()).hexdigest()[:12]}"


def without_keys(data: bytes, keys: Iterable[str]) -> bytes:
    """Providers quote a wrong key back, and their JSON may spell any of its punctuation as an escape."""
    for key in keys:
        if len(key) >= SHORTEST_KEY:
            spellings = (c if c.isalnum() else rf"(?:\\?{re.escape(c)}|\\u(?i:{ord(c):04x}))" for c in key)
            data = re.sub("".join(spellings).encode(errors="replace"), lambda found: b"*" * len(found[0]), data)
    return data


def prepare_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Problem(f"cannot make the capture folder {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise Problem(f"cannot write to the capture folder {folder}")


def erase_call(folder: Path, call_id: str) -> int:
    """Returns how many captures it had."""
    own = folder / folder_name(call_id)
    try:
        files = [file for file in own.iterdir() if file.name.endswith((SUFFIX, _UNFINISHED))] if own.is_dir() else []
        for file in files:
            file.unlink(missing_ok=True)
    except OSError as error:
        raise Problem(f"cannot erase the captures in {own}: {error.strerror}") from None
    with suppress(OSError):
        own.rmdir()
    return len(files)


class CaptureStore:
    def __init__(self, settings: Capture) -> None:
        self._settings = settings
        self._files: deque[tuple[float, int, Path]] = deque()  # time, size and path, the oldest first
        self._size = 0
        self._rescan_at = 0.0
        self._trouble = Trouble("captures")
        self.queue = Background(self._work, _MAX_QUEUED)

    def put(self, record: Record, bodies: Bodies) -> None:
        if not (bodies.transcript and is_sampled(record.call_id or record.id, self._settings.sample)):
            return
        path, headers, reads, reply_cut, keys = bodies.transcript
        captured = Captured(
            record=record,
            path=path,
            headers=headers,
            received=bodies.received,
            forwarded=None if bodies.forwarded == bodies.received else bodies.forwarded,
            reply=without_keys(b"".join(data for _, data in reads), keys),
            reads=[(ms, len(data)) for ms, data in reads],
            reply_cut=reply_cut,
        )
        self.queue.put(captured, len(captured.received) + len(captured.forwarded or b"") + len(captured.reply) + 2048)

    def _work(self, batch: list[Captured]) -> int:
        if time.monotonic() >= self._rescan_at:
            self._rescan()
        dropped = 0
        for captured in batch:
            try:
                self._write(captured)
            except OSError as error:
                self._trouble.report(error)
                dropped += 1
            else:
                self._trouble.clear()
            self._trim()
        self._trim()
        return dropped

    def _write(self, captured: Captured) -> None:
        record, data = captured.record, msgspec.json.encode(captured)
        if len(data) > self._settings.max_size:  # it would push out everything else, then itself
            raise OSError("one is larger than capture.max_size")
        folder = self._settings.dir / folder_name(record.call_id or record.id)
        for level in (folder.parent, folder):
            level.mkdir(mode=0o700, exist_ok=True)
        stem = f"{re.sub(r'[-:.]', '', record.time)}-{record.id}"
        unfinished, path = folder / (stem + _UNFINISHED), folder / (stem + SUFFIX)
        try:
            with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "wb") as file:
                file.write(data)
            unfinished.rename(path)
        except OSError:
            unfinished.unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()  # unless the call has other requests
            raise
        self._files.append((time.time(), len(data), path))
        self._size += len(data)

    def _trim(self) -> None:
        oldest_kept = time.time() - self._settings.max_age
        while self._files and (self._size > self._settings.max_size or self._files[0][0] < oldest_kept):
            _, size, path = self._files.popleft()
            self._size -= size
            with suppress(OSError):
                path.unlink()
                path.parent.rmdir()  # fails, rightly, while the call has other requests

    def _rescan(self) -> None:
        found = []
        with suppress(OSError):
            for path in self._settings.dir.glob("*/*.capture.*"):
                with suppress(OSError):
                    if path.name.endswith((SUFFIX, _UNFINISHED)):
                        status = path.stat()
                        found.append((status.st_mtime, status.st_size, path))
        self._files, self._size = deque(sorted(found)), sum(size for _, size, _ in found)
        self._rescan_at = time.monotonic() + _RESCAN_EVERY
