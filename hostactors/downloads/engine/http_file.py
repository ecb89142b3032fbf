"""Download one file, over several connections if its ranges provably belong to one version.

Each attempt starts with one request from the first missing byte. If the response is a range of a file
with a validator, more connections fetch other ranges, and each response is checked against that validator.
Otherwise the file is read as a single stream from offset 0.

A connection that receives nothing usable releases its range and stops, so a server that allows few
connections gets few. If ranges remain, the first request of the next attempt reports the cause.
"""

import enum
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path

from hostactors.downloads.engine import content_validation, file_names, work_files
from hostactors.downloads.engine.partial_file import FileVersion, Gap, PartialFile
from hostactors.downloads.engine.progress import ProgressCounter
from hostactors.downloads.engine.retries import TransientError, call_with_retries
from hostactors.downloads.engine.session import DownloadSession, HttpStatusError, Response
from hostactors.downloads.engine.spec import HttpFile
from hostactors.downloads.engine.targets import Target
from hostactors.downloads.engine.work_files import WorkFile
from hostactors.util.errors import RefusedError

_RANGES_PER_CONNECTION = 4
_HASH_POLL_SECONDS = 0.01
#: Statuses that the Range header cannot have caused.
_FINAL_STATUSES = (401, 404, 410)


class UnexpectedPlaylistError(Exception):
    """The URL serves an HLS playlist, and the source does not ask for the playlist file itself."""


class _RangeForm(enum.IntEnum):
    """The Range header of an attempt's first request, in the order tried."""

    OPEN_ENDED = enum.auto()
    BOUNDED = enum.auto()
    ABSENT = enum.auto()


def download_file(
    session: DownloadSession, source: HttpFile, path: Path, counter: ProgressCounter
) -> WorkFile:
    """Download `source` to `path`, resuming from its journal if there is one."""
    with closing(PartialFile(path, counter)) as file:
        download = _FileDownload(session, source, file)
        return call_with_retries(
            download.run_attempt, session.limits, lambda: counter.downloaded_bytes if counter.resumable else 0
        )


def _get_version(response: Response) -> FileVersion:
    size = response.parse_content_range()[2] if response.status == 206 else response.content_length
    if response.is_encoded or size is None:
        return FileVersion("", None)
    etag = response.headers.get("ETag", "")
    validator = etag if etag and not etag.startswith("W/") else response.headers.get("Last-Modified", "")
    return FileVersion(validator if response.status == 206 else "", size)


def _is_requested_range(response: Response, version: FileVersion | None, start: int) -> bool:
    is_same_version = response.status == 206 and _get_version(response) == version
    return is_same_version and response.parse_content_range()[0] == start


def _can_start_file(response: Response) -> bool:
    """Return True if `response` has the entire file, or a first range that others can be combined with."""
    if response.status == 200:
        # Some servers send a range with status 200.
        total, length = response.headers.get("Content-Range", "").rpartition("/")[2], response.content_length
        return not total.isdecimal() or length is None or length >= int(total)
    start, end, size = response.parse_content_range()
    return start == 0 and (end == size or bool(_get_version(response).validator))


class _FileDownload:
    def __init__(self, session: DownloadSession, source: HttpFile, file: PartialFile) -> None:
        self._session = session
        self._limits = session.limits
        self._source = source
        self._file = file
        self._range_form = _RangeForm.OPEN_ENDED
        self._range_bytes = self._limits.range_bytes_min
        self._initial_failure_count = 0
        #: Whether this run, as opposed to an earlier one, started the partial file.
        self._has_started_file = False
        self._stem = self._extension = ""
        self._stopped = threading.Event()

    def run_attempt(self) -> WorkFile:
        try:
            while not self._try_range_form():
                pass
        except TransientError as error:
            if self._file.version is None and error.code != "rate_limited":
                self._count_initial_failure()
            raise
        if (sha256 := self._file.sha256) is None:
            self._file.discard_data()
            raise TransientError("incomplete", "Another program truncated the partial file.")
        extension = self._source.extension or file_names.select_extension(self._extension, self._source.mime)
        return WorkFile(self._file.path, extension, sha256, self._stem and self._stem + self._extension)

    def _count_initial_failure(self) -> None:
        """Count a failed first request. Omitting the Range header prevents resuming, so it is tried last."""
        self._initial_failure_count += 1
        is_last_attempt = self._initial_failure_count + 1 >= self._limits.failures_max
        self._range_form = max(self._range_form, _RangeForm.ABSENT if is_last_attempt else _RangeForm.BOUNDED)

    def _try_range_form(self) -> bool:
        """Download the rest of the file. Return False if the first request must be made differently."""
        file = self._file
        version = file.version if file.version and file.version.validator else None
        # For a complete file, the last byte is requested to verify that its version is current.
        start = min(file.first_missing_offset, (version.size or 1) - 1) if version else 0
        try:
            with self._session.open_response(
                self._session.source_target, self._format_range(start)
            ) as response:
                if version and _is_requested_range(response, version, start):
                    self._receive_file(response, response.iter_chunks())
                    return True
                if _can_start_file(response):
                    self._receive_file(response, self._start_file(response))
                    return True
        except HttpStatusError as error:
            if error.status in _FINAL_STATUSES or self._range_form is _RangeForm.ABSENT:
                raise
            self._range_form = _RangeForm(self._range_form + 1)
            return False
        if self._range_form is _RangeForm.ABSENT:
            raise RefusedError("bad_response", f"{response.host} sent a range instead of the entire file.")
        # A file may change between runs. Within a run, a mismatch means that ranges are unreliable.
        if version is None or self._has_started_file:
            self._range_form = _RangeForm.ABSENT
        file.discard_data()
        return False

    def _format_range(self, start: int) -> str:
        if self._range_form is _RangeForm.BOUNDED:
            end = start + self._limits.range_bytes_min
            size = self._file.version and self._file.version.size
            return f"{start}-{min(end, size or end) - 1}"
        return f"{start}-" if self._range_form is _RangeForm.OPEN_ENDED else ""

    def _start_file(self, response: Response) -> Iterator[bytes]:
        """Validate the start of the body before it replaces the data of an earlier run."""
        source = self._source
        prefix, chunks = content_validation.peek_body(response.iter_chunks())
        expects_playlist = source.extension.lower() in (".m3u8", ".m3u")
        if content_validation.is_playlist(prefix) and b"#EXT-X-" in prefix and not expects_playlist:
            raise UnexpectedPlaylistError
        content_validation.validate_file(source, self._session.source_target, response, prefix)
        self._file.start_version(_get_version(response))
        self._has_started_file = True
        return chunks

    def _receive_file(self, response: Response, chunks: Iterator[bytes]) -> None:
        file, limits, version = self._file, self._limits, _get_version(response)
        self._stem, self._extension = file_names.derive_file_name(response, self._source.suggested_file_name)
        if version.size is not None:
            work_files.check_free_space(file.path.parent, file.missing_bytes)
        self._stopped.clear()
        with ThreadPoolExecutor(limits.connections_max + 1) as pool:
            if version.validator:
                range_bytes = file.missing_bytes // (limits.connections_max * _RANGES_PER_CONNECTION)
                self._range_bytes = min(max(range_bytes, limits.range_bytes_min), limits.range_bytes_max)
                first_gap = file.reserve_gap(self._range_bytes)
                connections = {pool.submit(self._run_first_connection, response, chunks, first_gap)}
                for _ in range(1, limits.connections_max):
                    connections.add(pool.submit(self._run_connection, response.target))
            else:
                connections = {pool.submit(self._receive_stream, response, chunks)}
            try:
                self._hash_until_done(connections, pool.submit(self._write_checkpoints))
            finally:
                self._stopped.set()
        file.write_checkpoint()
        if version.validator and file.missing_bytes:
            raise response.make_truncation_error()
        while file.hash_next_block(limits.buffer_bytes):
            pass

    def _hash_until_done(self, connections: set[Future[None]], checkpointer: Future[None]) -> None:
        pending_futures = connections | {checkpointer}
        while pending_futures & connections:
            timeout = 0 if self._file.hash_next_block(self._limits.buffer_bytes) else _HASH_POLL_SECONDS
            finished_futures, pending_futures = wait(pending_futures, timeout, FIRST_COMPLETED)
            for future in finished_futures:
                future.result()

    def _write_checkpoints(self) -> None:
        while not self._stopped.wait(self._limits.checkpoint_seconds):
            self._file.write_checkpoint()

    def _receive_stream(self, response: Response, chunks: Iterator[bytes]) -> None:
        self._write_chunks(chunks, self._file.reserve_gap())
        # A body that is delimited by closing the connection has no other sign of truncation.
        is_unframed = response.content_length is None and not response.is_chunked
        expected_bytes = _get_version(response).size or (self._source.size if is_unframed else 0)
        if self._file.first_missing_offset < expected_bytes:
            raise response.make_truncation_error()

    def _run_first_connection(self, response: Response, chunks: Iterator[bytes], gap: Gap | None) -> None:
        with suppress(TransientError):
            self._write_chunks(chunks, gap)
        response.close()
        self._run_connection(response.target)

    def _run_connection(self, target: Target) -> None:
        while not self._stopped.is_set() and (gap := self._file.reserve_gap(self._range_bytes)):
            start = gap.start
            self._write_chunks(self._fetch_range(target, gap), gap)
            if gap.start == start:
                return

    def _fetch_range(self, target: Target, gap: Gap) -> Iterator[bytes]:
        """Request the range `gap` and yield the body. It may cover only a prefix of the range, or nothing."""
        with (
            suppress(RefusedError),
            self._session.open_response(target, f"{gap.start}-{gap.end - 1}") as response,
        ):
            if _is_requested_range(response, self._file.version, gap.start):
                yield from response.iter_chunks()

    def _write_chunks(self, chunks: Iterator[bytes], gap: Gap | None) -> None:
        """Write into `gap`, then into each adjacent unreserved gap while the body continues."""
        try:
            for data in chunks:
                while data:
                    if gap and gap.start == gap.end:
                        gap = self._file.reserve_gap(self._range_bytes, start=gap.end)
                    if gap is None or self._stopped.is_set():
                        return
                    gap_bytes = gap.end - gap.start
                    self._file.write_gap(gap, data[:gap_bytes])
                    data = data[gap_bytes:]
        finally:
            if gap:
                gap.reserved = False
