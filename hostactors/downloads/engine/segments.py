"""Download and decrypt HLS segments concurrently, and append them to a file in order."""

import functools
import itertools
import re
import shutil
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

lazy from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
lazy from cryptography.hazmat.primitives.padding import PKCS7

from hostactors.downloads.engine import content_validation
from hostactors.downloads.engine.playlists import Key, Segment
from hostactors.downloads.engine.progress import ProgressCounter
from hostactors.downloads.engine.retries import call_with_retries
from hostactors.downloads.engine.session import DownloadSession, Response
from hostactors.util.errors import RefusedError

_KEY_BYTES = 16
_IMAGE_SIGNATURE = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff[\xc0-\xfe]|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0{4}", re.S
)
_IMAGE_PREFIX_BYTES_MAX = 1024 * 1024
#: Consecutive 188-byte MPEG-TS packets, or the first box of a fragmented MP4 segment.
_MEDIA_START = re.compile(rb"(?:G.{187}){5}|(?:G.{187}){2,4}\Z|\0\0..(?:ftyp|styp|sidx|moof)", re.S)


def starts_with_image(file: IO[bytes]) -> bool:
    file.seek(0)
    return _IMAGE_SIGNATURE.match(file.read(16)) is not None


def prepend_init_section(segments: list[Segment]) -> list[Segment]:
    """Return the segments of one period, preceded by their initialization section if they have one."""
    init_section = segments[0].init_section
    return [init_section, *segments] if init_section else segments


class SegmentDownloader:
    def __init__(self, session: DownloadSession, work_directory: Path, counter: ProgressCounter) -> None:
        self._session = session
        self._work_directory = work_directory
        self._counter = counter
        self._read_key_body = functools.lru_cache(2 * session.limits.connections_max)(session.read_body)
        self._key_lock = threading.Lock()

    def append_segments(self, segments: Iterable[Segment], output: IO[bytes]) -> Iterator[Segment]:
        """Yield each segment after it is written to `output`. Prefetched ones wait in temporary files."""
        connections_max, remaining_segments = self._session.limits.connections_max, iter(segments)
        with ThreadPoolExecutor(connections_max) as pool:
            prefetch_queue = deque(
                (segment, pool.submit(self._download_segment, segment))
                for segment in itertools.islice(remaining_segments, 2 * connections_max)
            )
            try:
                while prefetch_queue:
                    segment, future = prefetch_queue[0]
                    shutil.copyfileobj(future.result(), output)
                    output.flush()
                    prefetch_queue.popleft()[1].result().close()
                    if (next_segment := next(remaining_segments, None)) is not None:
                        prefetch_queue.append(
                            (next_segment, pool.submit(self._download_segment, next_segment))
                        )
                    yield segment
            finally:
                pool.shutdown(cancel_futures=True)
                for _, future in prefetch_queue:
                    if not future.cancelled() and future.exception() is None:
                        future.result().close()

    def _download_segment(self, segment: Segment) -> IO[bytes]:
        """Return a temporary file, positioned at the start of the segment's media data."""
        key = self._load_key(segment.key) if segment.key else None
        spool = tempfile.TemporaryFile(dir=self._work_directory)  # noqa: SIM115 - append_segments closes it
        try:
            call_with_retries(lambda: self._write_segment(segment, key, spool), self._session.limits)
            spool.seek(_find_media_offset(spool, segment.target.origin.host))
        except BaseException:
            spool.close()
            raise
        return spool

    def _write_segment(self, segment: Segment, key: bytes | None, spool: IO[bytes]) -> None:
        self._counter.add_bytes(-spool.tell())
        spool.seek(0)
        spool.truncate()
        byte_range = f"{segment.byte_range[0]}-{segment.byte_range[1] - 1}" if segment.byte_range else ""
        with self._session.open_response(segment.target, byte_range) as response:
            prefix, chunks = content_validation.peek_body(_iter_byte_range(response, segment.byte_range))
            content_validation.reject_text(prefix, response)
            is_unencrypted_init_section = not segment.duration_seconds and prefix[4:8] == b"ftyp"
            if key and segment.key and not is_unencrypted_init_section:
                if prefix.startswith((b"\x89PNG\r\n", b"GIF87a", b"GIF89a")):
                    raise _make_image_error(response.host)
                chunks = _decrypt_chunks(chunks, key, segment.key.iv)
            for chunk in chunks:
                spool.write(chunk)
                self._counter.add_bytes(len(chunk))

    def _load_key(self, key: Key) -> bytes:
        if isinstance(key.source, bytes):
            value, code = key.source, "invalid_playlist"
        else:
            with self._key_lock:
                value, code = self._read_key_body(key.source)[1], "login_required"
        if len(value) != _KEY_BYTES:
            raise RefusedError(code, f"The stream's key must have {_KEY_BYTES} bytes, got {len(value)}.")
        return value


def _find_media_offset(spool: IO[bytes], host: str) -> int:
    """Skip the image that some sites prepend to each segment in order to store it on an image CDN."""
    if not starts_with_image(spool):
        return 0
    spool.seek(0)
    if match := _MEDIA_START.search(spool.read(_IMAGE_PREFIX_BYTES_MAX), 1):
        return match.start()
    raise _make_image_error(host)


def _make_image_error(host: str) -> RefusedError:
    return RefusedError("bad_response", f"{host} sent an image instead of a media segment.")


def _iter_byte_range(response: Response, byte_range: tuple[int, int] | None) -> Iterator[bytes]:
    """Yield exactly the bytes of `byte_range`, even if the server ignored the Range header."""
    if byte_range is None and response.status == 200:
        yield from response.iter_chunks()
        return
    offset = response.parse_content_range()[0] if response.status == 206 else 0
    if byte_range is None or offset > byte_range[0]:
        raise RefusedError("bad_response", f"{response.host} sent the wrong byte range of a segment.")
    start, end = byte_range
    for chunk in response.iter_chunks():
        if offset >= end:
            return
        if selected_bytes := chunk[max(start - offset, 0) : end - offset]:
            yield selected_bytes
        offset += len(chunk)
    if offset < end:
        raise response.make_truncation_error()


def _decrypt_chunks(chunks: Iterable[bytes], key: bytes, iv: bytes) -> Iterator[bytes]:
    decryptor = Cipher(algorithms.AES(key), modes.CBC(iv)).decryptor()
    unpadder = PKCS7(algorithms.AES.block_size).unpadder()
    for chunk in chunks:
        yield unpadder.update(decryptor.update(chunk))
    try:
        yield unpadder.update(decryptor.finalize()) + unpadder.finalize()
    except ValueError as error:
        raise RefusedError(
            "bad_response", "A segment cannot be decrypted with the playlist's key."
        ) from error
