"""Download the segments of an HLS playlist into one file. A download resumes at a segment boundary."""

import hashlib
import os
import time
from pathlib import Path, PurePosixPath

from msgspec import Struct, field

from hostactors.downloads.engine import ffmpeg, periods, playlists, work_files
from hostactors.downloads.engine.playlists import Playlist, Segment
from hostactors.downloads.engine.progress import ByteBudget, ProgressCounter
from hostactors.downloads.engine.segments import SegmentDownloader, prepend_init_section, starts_with_image
from hostactors.downloads.engine.session import DownloadSession
from hostactors.downloads.engine.spec import Hls
from hostactors.downloads.engine.work_files import WorkFile

_PACKED_EXTENSIONS = (".aac", ".mp3", ".ac3", ".vtt")


class _Journal(Struct):
    fingerprint: str
    segment_count: int = field(name="segments")
    size: int


def download_stream(session: DownloadSession, source: Hls, path: Path, budget: ByteBudget) -> WorkFile:
    renditions = playlists.load_renditions(session, source.bandwidth_max)
    if source.require_end_list and not all(playlist.has_ended for playlist in renditions):
        raise playlists.make_playlist_error(
            "it has no EXT-X-ENDLIST, so the stream is live and can only be recorded, or downloaded "
            "after it ends"
        )
    if not all(playlist.segments for playlist in renditions):
        raise playlists.make_playlist_error("it lists no segments")
    extension = get_media_extension(source.extension, renditions[0].segments[0])
    if len(renditions) > 1 or len(periods.split_periods(renditions[0].segments)) > 1:
        ffmpeg.find_executable()
    rendition_paths = []
    for index, playlist in enumerate(renditions):
        period_paths = _RenditionDownload(session, playlist, path.parent, budget).download_periods(
            path, index
        )
        # Separate audio and video stay synchronized only if both follow the playlists' timeline.
        durations = _get_period_durations(playlist) if len(renditions) > 1 else []
        rendition_paths.append(periods.join_periods(period_paths, extension, durations))
    if len(rendition_paths) == 1:
        return WorkFile(rendition_paths[0], extension)
    muxed_path = path.with_suffix(extension)
    ffmpeg.run_ffmpeg(ffmpeg.build_copy_arguments(len(renditions), extension), rendition_paths, muxed_path)
    return WorkFile(muxed_path, extension)


def get_media_extension(declared_extension: str, segment: Segment | None = None) -> str:
    """Return `declared_extension`, or infer one from `segment` if it is empty or a playlist extension."""
    if declared_extension.lower() not in ("", ".m3u8", ".m3u"):
        return declared_extension
    if segment is None or segment.init_section:
        return ".mp4"
    extension = PurePosixPath(segment.target.path_without_query).suffix
    return extension if extension in _PACKED_EXTENSIONS else ".ts"


def _get_period_durations(playlist: Playlist) -> list[float]:
    return [
        sum(period_segment.duration_seconds for period_segment in period)
        for period in periods.split_periods(playlist.segments)
    ]


class _RenditionDownload:
    def __init__(
        self, session: DownloadSession, playlist: Playlist, work_directory: Path, budget: ByteBudget
    ) -> None:
        self._checkpoint_seconds = session.limits.checkpoint_seconds
        self._periods = [prepend_init_section(period) for period in periods.split_periods(playlist.segments)]
        self._total_segment_count = sum(map(len, self._periods))
        self._finished_segment_count = self._finished_bytes = 0
        self._counter = ProgressCounter(budget)
        self._counter.resumable = playlist.has_ended
        self._downloader = SegmentDownloader(session, work_directory, self._counter)

    def download_periods(self, source_path: Path, rendition_index: int) -> list[Path]:
        paths = [
            periods.get_period_path(source_path, rendition_index, index)
            for index in range(len(self._periods))
        ]
        for segments, path in zip(self._periods, paths, strict=True):
            self._download_period(segments, path)
        self._counter.total_bytes = self._counter.downloaded_bytes
        return paths

    def _download_period(self, segments: list[Segment], path: Path) -> None:
        journal, descriptor = _open_period_file(path, _compute_fingerprint(segments))
        self._counter.add_bytes(journal.size)
        with open(descriptor, "r+b") as output:
            output.truncate(journal.size)
            output.seek(journal.size)
            next_checkpoint_at = 0.0
            try:
                for _ in self._downloader.append_segments(segments[journal.segment_count :], output):
                    journal.segment_count, journal.size = journal.segment_count + 1, output.tell()
                    self._update_estimate(journal)
                    if time.monotonic() >= next_checkpoint_at:
                        work_files.write_journal(path, descriptor, journal)
                        next_checkpoint_at = time.monotonic() + self._checkpoint_seconds
            finally:
                work_files.write_journal(path, descriptor, journal)
        self._finished_segment_count += journal.segment_count
        self._finished_bytes += journal.size

    def _update_estimate(self, journal: _Journal) -> None:
        size, segment_count = (
            self._finished_bytes + journal.size,
            self._finished_segment_count + journal.segment_count,
        )
        self._counter.estimated_bytes = size * self._total_segment_count // segment_count


def _open_period_file(path: Path, fingerprint: str) -> tuple[_Journal, int]:
    """Return the journal and a descriptor: of the existing file if it can be resumed, else of a new one."""
    journal = work_files.read_journal(path, _Journal)
    if journal and journal.fingerprint == fingerprint and journal.size <= path.stat().st_size:
        with path.open("rb") as file:
            if not starts_with_image(file):
                return journal, os.open(path, os.O_RDWR)
    return _Journal(fingerprint, 0, 0), work_files.create_file(path)


def _compute_fingerprint(segments: list[Segment]) -> str:
    """Hash the segment list without URL hosts and queries, which change between runs."""
    digest = hashlib.sha256()
    for segment in segments:
        path = segment.target.path_without_query
        digest.update(repr((path, segment.byte_range, segment.sequence, segment.duration_seconds)).encode())
    return digest.hexdigest()
