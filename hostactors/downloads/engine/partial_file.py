"""A file that is written in ranges, in any order, with a journal of the missing ranges."""

import hashlib
import os
import threading
from pathlib import Path

from msgspec import Struct, field

from hostactors.downloads.engine import work_files
from hostactors.downloads.engine.progress import ProgressCounter

_UNKNOWN_END = 2**62


class FileVersion(Struct, frozen=True):
    """Identifies the content of a remote file. Ranges are combined only if their versions are equal."""

    #: A strong ETag, else Last-Modified. If it is empty, the download cannot be resumed.
    validator: str
    size: int | None


class Gap(Struct, eq=False):
    """A range of missing bytes. `end` is exclusive."""

    start: int
    end: int
    reserved: bool = False


class _Journal(Struct):
    version: FileVersion
    gaps: list[tuple[int, int]]
    #: The size on disk at the checkpoint, which reveals a later truncation.
    file_size: int = field(name="reach")


class PartialFile:
    """A partially downloaded file that supports concurrent gap writes, hashing and checkpoints."""

    def __init__(self, path: Path, counter: ProgressCounter) -> None:
        self.path = path
        self.version: FileVersion | None = None
        self._counter = counter
        self._lock = threading.Lock()
        self._descriptor: int | None = None
        self._digest, self._hashed_bytes = hashlib.sha256(), 0
        self._gaps: list[Gap] = []
        journal = work_files.read_journal(path, _Journal)
        if journal and journal.version.size is not None and journal.file_size <= path.stat().st_size:
            self._descriptor = os.open(path, os.O_RDWR)
            self.version = journal.version
            self._gaps = [Gap(start, end) for start, end in journal.gaps]
            counter.total_bytes, counter.resumable = journal.version.size, True
            counter.downloaded_bytes = journal.version.size - self.missing_bytes

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def discard_data(self) -> None:
        self.close()
        work_files.get_journal_path(self.path).unlink(missing_ok=True)
        self._digest, self._hashed_bytes = hashlib.sha256(), 0
        self._gaps, self.version = [], None
        self._counter.downloaded_bytes, self._counter.total_bytes, self._counter.resumable = 0, None, False

    def start_version(self, version: FileVersion) -> None:
        """Replace any existing data with an empty file for `version`."""
        self.discard_data()
        self._descriptor = work_files.create_file(self.path)
        self.version = version
        if version.size != 0:
            self._gaps = [Gap(0, version.size or _UNKNOWN_END)]
        self._counter.total_bytes, self._counter.resumable = version.size, bool(version.validator)
        self._counter.budget.check_counters()

    @property
    def missing_bytes(self) -> int:
        return sum(gap.end - gap.start for gap in self._gaps)

    @property
    def first_missing_offset(self) -> int:
        with self._lock:
            return self._gaps[0].start if self._gaps else self._counter.downloaded_bytes

    @property
    def sha256(self) -> str | None:
        """The hex digest, or None if fewer bytes could be read back than were written."""
        return self._digest.hexdigest() if self._hashed_bytes == self._counter.downloaded_bytes else None

    def reserve_gap(self, bytes_max: int = _UNKNOWN_END, *, start: int | None = None) -> Gap | None:
        """Reserve up to `bytes_max` of the first unreserved gap, or of the one at offset `start`."""
        with self._lock:
            for index, gap in enumerate(self._gaps):
                if not gap.reserved and start in (None, gap.start):
                    if gap.end - gap.start > bytes_max:
                        self._gaps.insert(index + 1, Gap(gap.start + bytes_max, gap.end))
                        gap.end = gap.start + bytes_max
                    gap.reserved = True
                    return gap
        return None

    def write_gap(self, gap: Gap, data: bytes) -> None:
        """Write `data` at the start of `gap`, and shrink the gap."""
        assert self._descriptor is not None and len(data) <= gap.end - gap.start
        remaining_data = memoryview(data)
        while remaining_data:
            written_bytes = os.pwrite(self._descriptor, remaining_data, gap.start)
            remaining_data = remaining_data[written_bytes:]
            with self._lock:
                gap.start += written_bytes
                self._counter.add_bytes(written_bytes)
                if gap.start == gap.end:
                    self._gaps.remove(gap)

    def hash_next_block(self, bytes_max: int) -> bool:
        """Read back and hash the next contiguous bytes. Return False if there are none."""
        assert self._descriptor is not None
        size = min(bytes_max, self.first_missing_offset - self._hashed_bytes)
        data = os.pread(self._descriptor, size, self._hashed_bytes)
        self._digest.update(data)
        self._hashed_bytes += len(data)
        return bool(data)

    def write_checkpoint(self) -> None:
        if self._descriptor is None or self.version is None or not self.version.validator:
            return
        with self._lock:
            gaps = [(gap.start, gap.end) for gap in self._gaps]
        journal = _Journal(self.version, gaps, os.fstat(self._descriptor).st_size)
        work_files.write_journal(self.path, self._descriptor, journal)
