"""Record a live stream. The session makes every request and ffmpeg only copies, so the network rules apply.

Data is appended to files in formats that tolerate truncation. A recording is therefore stopped like any
transfer, by killing the worker, and a second run with `stop_recording` muxes those files into the result.
"""

import itertools
import math
import subprocess
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

from hostactors.downloads.engine import content_validation, ffmpeg, periods, playlists
from hostactors.downloads.engine.hls import get_media_extension
from hostactors.downloads.engine.playlists import Playlist, Segment
from hostactors.downloads.engine.progress import ByteBudget, ProgressCounter
from hostactors.downloads.engine.retries import TransientError, call_with_retries
from hostactors.downloads.engine.segments import SegmentDownloader, prepend_init_section
from hostactors.downloads.engine.session import DownloadSession
from hostactors.downloads.engine.spec import Recording
from hostactors.downloads.engine.work_files import WorkFile
from hostactors.util.errors import RefusedError

#: Players join a live stream this many segments before its end (RFC 8216, 6.3.3).
_LIVE_EDGE_SEGMENTS = 3
_RELOAD_SECONDS_MIN = 0.1
_INIT_SECTION_BYTES_MAX = 64 * 1024
_POLICY_ERROR_CODES = ("too_large", "local_address", "forbidden_host")


def record_stream(
    session: DownloadSession, source: Recording, path: Path, budget: ByteBudget, *, finalize_only: bool
) -> WorkFile:
    # A new run never appends to an earlier recording, because that would conceal the interruption.
    if not finalize_only and not _list_recorded_renditions(path):
        _delete_recording(path)
        try:
            _Recorder(session, source, path, ProgressCounter(budget)).record_source()
        except RefusedError as error:
            # Most broadcasts end with an error, because the server removes the stream.
            if not _list_recorded_renditions(path) or error.code in _POLICY_ERROR_CODES:
                raise
    extension = get_media_extension(source.extension)
    inputs = [periods.join_periods(paths, extension) for paths in _list_recorded_renditions(path)]
    if not inputs:
        raise RefusedError("nothing_recorded", "The stream sent no media data.")
    options = ("-t", str(source.seconds_max)) if source.seconds_max else ()
    output = path.with_suffix(extension)
    ffmpeg.run_ffmpeg(ffmpeg.build_copy_arguments(len(inputs), extension, options), inputs, output)
    return WorkFile(output, extension)


def _list_recorded_renditions(source_path: Path) -> list[list[Path]]:
    """Return the period files that contain media, for the main rendition and for separate audio."""
    renditions = []
    for rendition_index in range(2):
        paths = (periods.get_period_path(source_path, rendition_index, index) for index in itertools.count())
        renditions.append([path for path in itertools.takewhile(Path.exists, paths) if _contains_media(path)])
    return [paths for paths in renditions if paths]


def _contains_media(path: Path) -> bool:
    if path.stat().st_size > _INIT_SECTION_BYTES_MAX:
        return True
    data = path.read_bytes()
    return b"mdat" in data if data[4:8] == b"ftyp" else bool(data)


def _delete_recording(source_path: Path) -> None:
    for path in source_path.parent.glob(f"{source_path.name}-*"):
        path.unlink()


def _needs_new_file(previous_segment: Segment, segment: Segment) -> bool:
    """Return True if `segment` starts a fragmented MP4 period. MPEG-TS periods can share a file."""
    previous_path, path = (
        compared_segment.init_section and compared_segment.init_section.target.path_without_query
        for compared_segment in (previous_segment, segment)
    )
    return previous_path != path or (segment.starts_period and segment.init_section is not None)


def _append_available_segments(
    downloader: SegmentDownloader, segments: Iterable[Segment], output: IO[bytes]
) -> Iterator[Segment]:
    """Skip media segments that have expired, as a player does. An initialization section is required."""
    remaining_segments = deque(segments)
    while remaining_segments:
        try:
            for _ in downloader.append_segments(list(remaining_segments), output):
                yield remaining_segments.popleft()
        except RefusedError as error:
            if error.code != "gone" or not remaining_segments.popleft().duration_seconds:
                raise


class _Recorder:
    def __init__(
        self, session: DownloadSession, source: Recording, path: Path, counter: ProgressCounter
    ) -> None:
        self._session = session
        self._source = source
        self._path = path
        self._counter = counter
        self._remaining_seconds = source.seconds_max or math.inf
        #: When a segment was last written, by rendition index.
        self._last_segment_times: dict[int, float] = {}

    def record_source(self) -> None:
        if call_with_retries(self._record_body, self._session.limits, lambda: self._counter.downloaded_bytes):
            return
        renditions = playlists.load_renditions(self._session, None)
        try:
            with ThreadPoolExecutor(len(renditions)) as pool:
                list(pool.map(self._record_playlist, renditions, itertools.count()))
        except RefusedError:
            # An ended stream can be downloaded again, so a part of it must not be reported as complete.
            if renditions[0].has_ended:
                _delete_recording(self._path)
            raise

    def _record_body(self) -> bool:
        """Record the response body. Return False instead if it is a playlist."""
        with self._session.open_response(self._session.source_target) as response:
            prefix, chunks = content_validation.peek_body(response.iter_chunks())
            if content_validation.is_playlist(prefix):
                return False
            content_validation.reject_html(prefix, response.host)
            started_at = time.monotonic()
            try:
                self._remux_chunks(chunks)
            except TransientError:
                self._remaining_seconds -= time.monotonic() - started_at
                if self._source.reconnect and self._remaining_seconds > 0:
                    raise
        return True

    def _remux_chunks(self, chunks: Iterable[bytes]) -> None:
        """Remux one response body to MPEG-TS, which, unlike FLV, a later connection can append to."""
        options = ("-t", str(self._remaining_seconds)) if self._source.seconds_max else ()
        # Data that ffmpeg buffers for probing or writing is lost when the recording is stopped.
        arguments = ["-analyzeduration", "2M", "-i", "pipe:0", *options, "-c", "copy"]
        arguments += ["-f", "mpegts", "-flush_packets", "1", "pipe:1"]
        command = ffmpeg.build_command(arguments)
        with (
            periods.get_period_path(self._path, 0, 0).open("ab") as output,
            subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=output) as process,
            suppress(BrokenPipeError),  # ffmpeg reached the duration limit, or cannot parse the stream.
        ):
            assert process.stdin is not None
            for chunk in chunks:
                process.stdin.write(chunk)
                self._counter.add_bytes(len(chunk))

    def _record_playlist(self, playlist: Playlist, rendition_index: int) -> None:
        downloader = SegmentDownloader(self._session, self._path.parent, self._counter)
        remaining_seconds, period_index = self._remaining_seconds, -1
        previous_segment: Segment | None = None
        for batch in self._poll_segments(playlist, rendition_index):
            segments = batch
            if previous_segment is None or _needs_new_file(previous_segment, batch[0]):
                period_index, segments = period_index + 1, prepend_init_section(batch)
            previous_segment = batch[-1]
            with periods.get_period_path(self._path, rendition_index, period_index).open("ab") as output:
                appended_segments = (
                    downloader.append_segments(segments, output)
                    if playlist.has_ended
                    else _append_available_segments(downloader, segments, output)
                )
                for segment in appended_segments:
                    remaining_seconds -= segment.duration_seconds
                    self._last_segment_times[rendition_index] = time.monotonic()
                    if remaining_seconds <= 0:
                        return

    def _poll_segments(self, playlist: Playlist, rendition_index: int) -> Iterator[list[Segment]]:
        """Reload `playlist` until it ends or stalls, and yield new segments in batches of one period each."""
        new_segments = playlist.segments if playlist.has_ended else playlist.segments[-_LIVE_EDGE_SEGMENTS:]
        last_sequence = -math.inf
        self._last_segment_times[rendition_index] = time.monotonic()
        while True:
            yield from periods.split_periods(new_segments)
            if new_segments:
                last_sequence = new_segments[-1].sequence
            idle_seconds = time.monotonic() - self._last_segment_times[rendition_index]
            if playlist.has_ended or idle_seconds > self._session.limits.live_idle_timeout_seconds:
                return
            time.sleep(max(playlist.target_duration_seconds / 2, _RELOAD_SECONDS_MIN))
            try:
                playlist = playlists.load_playlist(self._session, playlist.target)
            except TransientError:
                if not self._source.reconnect:
                    raise
            new_segments = [segment for segment in playlist.segments if segment.sequence > last_sequence]
