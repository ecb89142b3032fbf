"""Previews for the console, which receives a file's bytes but never its URL, headers or cookies.

A preview runs the resource's download plan into a cache directory. Its media type is always one that
cannot run scripts in the console's origin: all text, including HTML and SVG source, is `text/plain`.
"""

import mimetypes
import os
import re
import shutil
from pathlib import Path
from weakref import WeakValueDictionary

import trio
from msgspec import Struct
from msgspec.structs import replace

from hostactors.downloads.artifacts import open_regular_file
from hostactors.downloads.engine import saving
from hostactors.downloads.engine.spec import Recording
from hostactors.downloads.manager import DownloadManager
from hostactors.downloads.planner import Planner
from hostactors.limits import MIB
from hostactors.limits.downloads import DownloadLimits
from hostactors.resources import resources
from hostactors.util.errors import RefusedError
from hostactors_store.downloads import Task
from hostactors_store.resources import Preview, Resource

#: Excludes SVG and other XML, which can contain scripts, and playlists, which refer to other URLs.
_BINARY_MIME = re.compile(r"(image|audio|video)/(?!.*(svg|xml|mpegurl))[a-z0-9.+-]+|application/pdf")
_TEXT_MIME = re.compile(r"text/(?!html)[a-z0-9.+-]+|application/([a-z0-9.-]+\+)?json")
_CHARSET_PARAMETER = re.compile(r';\s*charset="?([a-z0-9_-]+)')
_UNSUPPORTED_TYPE = "the file is not an image, audio, video, text or a PDF"


class PreviewChunk(Struct, rename="camel", frozen=True):
    mime: str
    #: The size of the whole file.
    size: int
    data: bytes
    #: 0 in the last chunk.
    next_offset: int


class _PreviewFile(Struct, frozen=True):
    path: Path
    mime: str
    size: int = 0


class PreviewService:
    def __init__(
        self, cache_directory: Path, planner: Planner, tasks: DownloadManager, limits: DownloadLimits
    ) -> None:
        self._cache_directory = cache_directory
        self._planner = planner
        self._tasks = tasks
        self._limits = limits
        #: By cache key, least recently used first.
        self._cache: dict[str, _PreviewFile] = {}
        self._fetch_locks = WeakValueDictionary[str, trio.Lock]()
        self._slots = trio.CapacityLimiter(limits.previews_running_max)
        shutil.rmtree(cache_directory, ignore_errors=True)

    async def read_task_chunk(self, task: Task, offset: int) -> PreviewChunk:
        """Read the output file of `task` from `offset`. Raise `RefusedError` if it has no preview."""
        if task.state != "completed" or task.items:
            raise _make_no_preview_error("the download is not a single completed file")
        if (file := _find_output_file(task)) is None:
            raise _make_no_preview_error(_UNSUPPORTED_TYPE)
        return await self._read_chunk(file, offset)

    async def read_resource_chunk(self, resource: Resource, offset: int) -> PreviewChunk:
        """Read the completed download of `resource` if it still exists, otherwise a cached copy."""
        task = await self._tasks.find_latest_task(resource.id)
        file = _find_output_file(task) if task and task.state == "completed" else None
        if file and await trio.Path(file.path).is_file():
            return await self._read_chunk(file, offset)
        key = resources.compute_digest(resource.id, repr(resource.tracks), str(resource.lifecycle.updated_at))
        async with self._fetch_locks.setdefault(key, trio.Lock()):
            file = self._cache.pop(key, None) or await self._fetch_file(resource, self._cache_directory / key)
            self._cache[key] = file
        while (
            sum(cache_entry.size for cache_entry in self._cache.values())
            > self._limits.preview_cache_bytes_max
        ):
            await saving.remove_directory(self._cache.pop(next(iter(self._cache))).path.parent)
        return await self._read_chunk(file, offset)

    async def _read_chunk(self, file: _PreviewFile, offset: int) -> PreviewChunk:
        return await trio.to_thread.run_sync(_read_file, file, offset, self._limits.preview_read_bytes_max)

    async def _fetch_file(self, resource: Resource, work_directory: Path) -> _PreviewFile:
        tracks, preview = resources.list_preview_tracks(resource), resource.preview or Preview()
        if not tracks or not all(track.url or track.capture_key for track in tracks):
            raise _make_no_preview_error("the resource has no track with a source")
        declared_types = (preview.mime, tracks[0].mime, _guess_mime(tracks[0].extension))
        is_media = resource.primary_type in ("image", "audio", "video")
        if not is_media and not _select_mime(preview.renderer, *declared_types):
            raise _make_no_preview_error(_UNSUPPORTED_TYPE)
        bytes_max = self._limits.preview_bytes_max
        try:
            async with self._slots:
                download = await self._planner.prepare_download(resource.id, is_preview=True)
                if any(isinstance(source, Recording) for source in download.spec.sources):
                    raise _make_no_preview_error("a live stream must be recorded first")
                download = replace(download, spec=replace(download.spec, bytes_max=bytes_max))
                result = await self._planner.run_download(download, work_directory)
            output_types = (download.plan.output.mime, _guess_mime(result.extension))
            # The steps of a plan can convert a track to another format.
            types = (
                (*output_types, *declared_types) if download.spec.steps else (*declared_types, *output_types)
            )
            if not (mime := _select_mime(preview.renderer, *types)):
                raise _make_no_preview_error(_UNSUPPORTED_TYPE)
            return _PreviewFile(Path(result.path), mime, result.size)
        except BaseException as error:
            await saving.remove_directory(work_directory)
            if isinstance(error, RefusedError) and error.code == "too_large":
                reason = f"the file exceeds the limit of {bytes_max / MIB:g} MiB. Download it first"
                raise _make_no_preview_error(reason) from None
            raise


def _make_no_preview_error(reason: str) -> RefusedError:
    return RefusedError("no_preview", f"There is no preview: {reason}.")


def _find_output_file(task: Task) -> _PreviewFile | None:
    """Return the output file of a completed `task`, or None if its type has no preview."""
    path, resource = Path(task.output_path), task.resource
    # With several tracks, the declared preview may be of a track other than the downloaded one.
    preview = (resource.preview if len(resource.tracks) == 1 else None) or Preview()
    track_types = [track.mime for track in resource.tracks if len(resource.tracks) == 1]
    types = (_guess_mime(path.suffix), task.plan.output.mime, preview.mime, *track_types)
    return _PreviewFile(path, mime) if (mime := _select_mime(preview.renderer, *types)) else None


def _guess_mime(extension: str) -> str:
    return mimetypes.guess_file_type(f"file{extension}")[0] or ""


def _select_mime(renderer: str, *candidates: str) -> str:
    """Return the media type for `renderer`, or the first safe one of `candidates`, or an empty string."""
    charset = _CHARSET_PARAMETER.search(" ".join(candidates).lower())
    text_mime = f"text/plain; charset={charset[1]}" if charset else "text/plain"
    if renderer in ("text", "pdf"):
        return text_mime if renderer == "text" else "application/pdf"
    for candidate in candidates:
        mime = candidate.partition(";")[0].strip().lower()
        if _BINARY_MIME.fullmatch(mime):
            return mime
        if _TEXT_MIME.fullmatch(mime) and renderer not in ("image", "audio", "video"):
            return text_mime
    return ""


def _read_file(file: _PreviewFile, offset: int, bytes_max: int) -> PreviewChunk:
    try:
        with open(open_regular_file(file.path), "rb") as stream:
            size, data = os.fstat(stream.fileno()).st_size, os.pread(stream.fileno(), bytes_max, offset)
    except OSError:
        raise _make_no_preview_error("the file was moved or deleted") from None
    end = offset + len(data)
    return PreviewChunk(file.mime, size, data, end if end < size else 0)
