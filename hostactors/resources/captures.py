"""The Capture Store, which retains the bytes that a page or a hook captures on disk for one day.

A capture is written to a partial file and renamed when complete, so a file with its final name is always
readable. Its expiry is computed from the file's modification time. Partial files are deleted at startup.
"""

import math
import os
import re
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import trio
from msgspec import Struct

from hostactors.limits.downloads import DOWNLOAD_LIMITS, DownloadLimits
from hostactors.resources.resources import compute_digest
from hostactors.util import disk
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors_bridge.protocol import Capture

Headers = Mapping[str, Sequence[str]]

_PARTIAL_SUFFIX = ".draft"


class StoredCapture(Struct, frozen=True):
    path: Path
    size: int
    expires_at: int


class _PartialCapture(Struct):
    path: Path
    size: int = 0
    is_on_disk: bool = False
    #: For a range capture: the sorted and disjoint byte ranges received.
    ranges: list[tuple[int, int]] = []


class _Session(Struct):
    partials: dict[Path, _PartialCapture] = {}
    completed_bytes: int = 0


def _make_capture_error(message: str) -> RefusedError:
    return RefusedError("capture_refused", message)


def make_capture_id(plugin_id: str, key: str) -> str:
    """Return the name of the capture's file."""
    return compute_digest(plugin_id, key.strip())


class CaptureStore:
    def __init__(self, directory: Path, limits: DownloadLimits = DOWNLOAD_LIMITS) -> None:
        self._directory = directory
        self._limits = limits
        self._sessions: dict[str, _Session] = {}
        self._range_captures: dict[Path, _PartialCapture] = {}
        self._range_lock = trio.Lock()
        self._written = trio.Event()
        for partial_capture in directory.glob(f"*{_PARTIAL_SUFFIX}"):
            partial_capture.unlink()

    async def run(self) -> None:
        """Delete each capture when it expires."""
        while True:
            self._written = trio.Event()
            next_expiry = await trio.to_thread.run_sync(self._delete_expired)
            if next_expiry == math.inf:
                await self._written.wait()
            else:
                await trio.sleep(max(next_expiry - now_ms(), 1000) / 1000)

    def _delete_expired(self) -> float:
        next_expiry = math.inf
        for path in self._directory.glob("*"):
            with suppress(OSError):
                if (expires_at := self._get_expiry(path.stat())) <= now_ms():
                    path.unlink()
                else:
                    next_expiry = min(next_expiry, expires_at)
        return next_expiry

    def _get_expiry(self, status: os.stat_result) -> int:
        return status.st_mtime_ns // 1_000_000 + 1000 * self._limits.capture_seconds

    def find_by_key(self, plugin_id: str, key: str) -> StoredCapture | None:
        """Return the capture, or None if it is missing, incomplete or expired."""
        return self.find_by_id(make_capture_id(plugin_id, key))

    def find_by_id(self, capture_id: str) -> StoredCapture | None:
        path = self._directory / capture_id
        try:
            status = path.stat()
        except OSError:
            return None
        stored_capture = StoredCapture(path, status.st_size, self._get_expiry(status))
        return stored_capture if stored_capture.expires_at > now_ms() else None

    def get_path(self, plugin_id: str, key: str) -> Path:
        if (stored_capture := self.find_by_key(plugin_id, key)) is None:
            raise RefusedError("capture_missing", "The captured data is incomplete or has expired.")
        return stored_capture.path

    def _resolve_key(self, plugin_id: str, key: str) -> Path:
        key = key.strip()
        size, size_max = len(key.encode()), self._limits.capture_key_bytes_max
        if not 0 < size <= size_max or "\0" in key:
            raise _make_capture_error(f"A capture key must be 1 to {size_max} bytes without NUL, got {size}.")
        return self._directory / make_capture_id(plugin_id, key)

    # From a hook.

    async def save_bytes(self, plugin_id: str, data: bytes, key: str = "") -> str:
        key = key or f"saved:{secrets.token_hex(16)}"
        path = self._resolve_key(plugin_id, key)
        self._check_write(data)
        partial_capture = self._create_partial()
        async with self._discard_on_error(partial_capture):
            await trio.to_thread.run_sync(_write_bytes, partial_capture, data, 0)
            await trio.to_thread.run_sync(_commit_file, partial_capture.path, path)
        return key

    # From a page.

    async def handle_frame(self, plugin_id: str, session_id: str, frame: Capture) -> dict[str, int] | None:
        """Apply a page's `start`, `write`, `complete` or `abort` frame, and return the reply data."""
        path = self._resolve_key(plugin_id, frame.key)
        session = self._sessions.setdefault(session_id, _Session())
        if frame.action in ("start", "abort") and (discarded_partial := session.partials.pop(path, None)):
            await trio.Path(discarded_partial.path).unlink(missing_ok=True)
        if frame.action == "abort":
            return None
        if frame.action == "start":
            if len(session.partials) >= (count_max := self._limits.captures_open_per_session_max):
                raise _make_capture_error(f"The limit is {count_max} open captures. Complete or abort one.")
            session.partials[path] = self._create_partial()
            await trio.Path(path).unlink(missing_ok=True)
            return None
        partial_capture = session.partials.get(path)
        if partial_capture is None or (frame.action == "complete" and not partial_capture.size):
            raise _make_capture_error("The capture was not started, or is empty.")
        if frame.action == "complete":
            del session.partials[path]
            session.completed_bytes += partial_capture.size
            async with self._discard_on_error(partial_capture):
                await trio.to_thread.run_sync(_commit_file, partial_capture.path, path)
            return None
        return {"bytes": await self._append_bytes(session, path, frame.data)}

    async def _append_bytes(self, session: _Session, path: Path, data: bytes) -> int:
        if not data:
            raise _make_capture_error("The data of a capture write must not be empty.")
        # Removed from the session during the write, so that it cannot be completed if the write fails.
        partial_capture, limits = session.partials.pop(path), self._limits
        size = partial_capture.size + len(data)
        session_bytes = (
            size
            + session.completed_bytes
            + sum(open_partial.size for open_partial in session.partials.values())
        )
        async with self._discard_on_error(partial_capture):
            self._check_write(data)
            for actual_bytes, limit in (
                (size, limits.capture_bytes_max),
                (session_bytes, limits.capture_bytes_per_session_max),
            ):
                if actual_bytes > limit:
                    raise _make_capture_error(
                        f"The capture was deleted: {actual_bytes:,} bytes exceed the limit of {limit:,}."
                    )
            await trio.to_thread.run_sync(_write_bytes, partial_capture, data, partial_capture.size)
        partial_capture.size, session.partials[path] = size, partial_capture
        return size

    def end_session(self, session_id: str) -> None:
        for partial_capture in self._sessions.pop(session_id, _Session()).partials.values():
            with suppress(OSError):
                partial_capture.path.unlink()

    # From observed traffic.

    async def write_range(
        self,
        plugin_id: str,
        key: str,
        *,
        url: str,
        request_headers: Headers,
        response_headers: Headers,
        status: int,
        body: bytes,
    ) -> None:
        """Write a response `body` at its offset in a capture, and complete it once all ranges exist."""
        path = self._resolve_key(plugin_id, key)
        if status not in (200, 206) or not body:
            return
        start, total_bytes = _parse_byte_range(url, request_headers, response_headers, status, len(body))
        if not start + len(body) <= total_bytes <= self._limits.capture_bytes_max:
            raise _make_capture_error(
                f"The range must end within a file of at most {self._limits.capture_bytes_max:,} bytes, "
                f"got offset {start + len(body):,} of {total_bytes:,}."
            )
        async with self._range_lock:
            partial_capture = self._range_captures.pop(path, None)
            if partial_capture is None or partial_capture.size != total_bytes:
                if partial_capture is not None:
                    await trio.Path(partial_capture.path).unlink(missing_ok=True)
                if (
                    stored_capture := self.find_by_key(plugin_id, key)
                ) and stored_capture.size == total_bytes:
                    return
                await trio.Path(path).unlink(missing_ok=True)
                partial_capture = self._create_partial(total_bytes)
            async with self._discard_on_error(partial_capture):
                await trio.to_thread.run_sync(_write_bytes, partial_capture, body, start)
                partial_capture.ranges = list(
                    _merge_ranges([*partial_capture.ranges, (start, start + len(body))])
                )
                if len(partial_capture.ranges) > self._limits.capture_ranges_max:
                    raise _make_capture_error(
                        f"The capture exceeds {self._limits.capture_ranges_max} disjoint byte ranges."
                    )
                if partial_capture.ranges == [(0, total_bytes)]:
                    await trio.to_thread.run_sync(_commit_file, partial_capture.path, path)
                    return
            self._range_captures[path] = partial_capture
            if len(self._range_captures) > self._limits.range_captures_open_max:
                oldest_capture = self._range_captures.pop(next(iter(self._range_captures)))
                await trio.Path(oldest_capture.path).unlink(missing_ok=True)

    # Shared helpers.

    def _create_partial(self, size: int = 0) -> _PartialCapture:
        return _PartialCapture(self._directory / f"{secrets.token_hex(16)}{_PARTIAL_SUFFIX}", size)

    def _check_write(self, data: bytes) -> None:
        if not 0 < len(data) <= (bytes_max := self._limits.capture_write_bytes_max):
            raise _make_capture_error(f"A capture write must be 1 to {bytes_max:,} bytes, got {len(data):,}.")

    @asynccontextmanager
    async def _discard_on_error(self, partial_capture: _PartialCapture) -> AsyncIterator[None]:
        """Delete the file of `partial_capture` if the block raises an exception."""
        try:
            yield
        except BaseException as error:
            with suppress(OSError):
                partial_capture.path.unlink()
            if isinstance(error, OSError):
                raise RefusedError(
                    "storage_unavailable", f"Cannot store a capture: {error.strerror}."
                ) from error
            raise
        self._written.set()


def _write_bytes(partial_capture: _PartialCapture, data: bytes, offset: int) -> None:
    # Only the first write creates the file. Recreating a deleted one would leave a zero-filled gap.
    if not partial_capture.is_on_disk:
        partial_capture.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial_capture.path.touch(mode=0o600)
        partial_capture.is_on_disk = True
    with partial_capture.path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def _commit_file(partial_capture: Path, path: Path) -> None:
    disk.sync_path(partial_capture)
    partial_capture.replace(path)


def _parse_byte_range(
    url: str, request: Headers, response: Headers, status: int, size: int
) -> tuple[int, int]:
    """Return the offset of the response body in its file, and the file's total size."""

    def get_first_value(values: Headers, name: str) -> str:
        return next(iter(values.get(name, ())), "").strip()

    if match := re.fullmatch(r"bytes (\d{1,18})-\d+/(\d{1,18})", get_first_value(response, "Content-Range")):
        return int(match[1]), int(match[2])
    query = parse_qs(urlsplit(url).query)
    # Status 200 means that the server ignored the Range header and sent the file from offset 0.
    requested_range = get_first_value(query, "range") or (
        get_first_value(request, "Range") if status == 206 else ""
    )
    start, total_bytes = (
        re.match(r"(?:bytes=)?(\d{1,18})-", requested_range),
        re.fullmatch(r"\d{1,18}", get_first_value(query, "clen")),
    )
    if start and total_bytes:
        return int(start[1]), int(total_bytes[0])
    if start or status == 206:
        raise _make_capture_error("The response is partial, and has neither a Content-Range total nor clen.")
    content_length = get_first_value(response, "Content-Length")
    is_unencoded = content_length.isdecimal() and get_first_value(response, "Content-Encoding") in (
        "",
        "identity",
    )
    return 0, int(content_length) if is_unencoded else size


def _merge_ranges(ranges: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    (start, end), *remaining_ranges = sorted(ranges)
    for next_start, next_end in remaining_ranges:
        if next_start > end:
            yield start, end
            start = next_start
        end = max(end, next_end)
    yield start, end
