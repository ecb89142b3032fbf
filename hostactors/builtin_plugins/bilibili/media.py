"""Downloading, merging and converting streams, in the download engine's worker process."""

import struct
from pathlib import Path

import trio
from msgspec.structs import replace

from hostactors.builtin_plugins.bilibili.api import build_headers
from hostactors.builtin_plugins.bilibili.streams import DashStream
from hostactors.downloads.engine import ffmpeg
from hostactors.downloads.engine.runner import run_single_transfer
from hostactors.downloads.engine.spec import HttpFile, LocalFile, Step, TransferResult, TransferSpec
from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.limits.jobs import BILIBILI_LIMITS, JOB_LIMITS
from hostactors.util.errors import RefusedError

_WAV_BYTES_PER_SECOND = 16_000 * 2
#: Audio is truncated this long after its declared duration, which suffices to detect a longer stream.
_OVERRUN_SECONDS = BILIBILI_LIMITS.duration_tolerance_seconds + 1
WAV_SECONDS_MAX = JOB_LIMITS.wav_bytes_max // _WAV_BYTES_PER_SECOND - _OVERRUN_SECONDS

_TRANSFER_LIMITS = replace(DOWNLOAD_LIMITS.transfer, redirects_max=0, failures_max=3, connections_max=4)
#: These options change no stream. They make ffmpeg fail for codecs other than H.264 and AAC.
_CODEC_CHECK_OPTIONS = ("-tag:v", "avc1", "-bsf:a", "aac_adtstoasc")
_HEADER_BYTES = 256
#: Job error codes by engine error code. Any other becomes `download_failed`.
_JOB_ERROR_CODES = {
    "too_large": "file_too_large",
    "disk_full": "insufficient_disk_space",
    "ffmpeg_missing": "worker_unavailable",
}


def require_ffmpeg() -> None:
    try:
        ffmpeg.find_executable()
    except RefusedError as error:
        raise _convert_error(error) from None


async def download_stream(stream: DashStream, directory: Path, bytes_max: int) -> TransferResult:
    """Download `stream` into `directory`, trying its URLs in order, without cookies or redirects."""
    targets = stream.list_targets()
    for target in targets:
        source = HttpFile(
            id="stream", url=target.url, headers=build_headers(), public_only=True, extension=".m4s"
        )
        spec = TransferSpec(
            sources=(source,),
            output=source.id,
            hosts=(target.origin.host,),
            bytes_max=bytes_max,
            limits=_TRANSFER_LIMITS,
        )
        try:
            result = await _run_transfer(spec, directory, BILIBILI_LIMITS.download_timeout_seconds)
            break
        except RefusedError as error:
            if error.code != "download_failed" or target is targets[-1]:
                raise
    if (await _read_header(result))[4:8] != b"ftyp":
        raise RefusedError("invalid_video", "The downloaded stream is not MP4: it has no ftyp box.")
    return result


async def merge_streams(
    video: TransferResult, audio: TransferResult, directory: Path, bytes_max: int
) -> tuple[TransferResult, float]:
    """Mux `video` and `audio` into an MP4 file. Return it and its duration in seconds."""
    arguments = ffmpeg.build_copy_arguments(2, ".mp4", _CODEC_CHECK_OPTIONS)
    result = await _run_ffmpeg([video, audio], arguments, ".mp4", directory, bytes_max)
    # With faststart, the mvhd box is near the start. Its version byte selects 32-bit or 64-bit times.
    header = (await _read_header(result)).partition(b"mvhd")[2]
    timescale, duration = struct.unpack_from(">20xIQ" if header[0] else ">12xII", header)
    return result, duration / timescale


async def convert_to_wav(audio: TransferResult, directory: Path, duration_seconds: int) -> tuple[Path, float]:
    """Convert `audio` to mono 16-bit 16 kHz WAV. Return its path and its duration in seconds."""
    options = f"-vn -ac 1 -ar 16000 -c:a pcm_s16le -t {duration_seconds + _OVERRUN_SECONDS} -map_metadata -1"
    arguments = ("-i", "{{input.0}}", *options.split(), ffmpeg.OUTPUT)
    result = await _run_ffmpeg([audio], arguments, ".wav", directory, JOB_LIMITS.wav_bytes_max)
    return Path(result.path), result.size / _WAV_BYTES_PER_SECOND


async def _run_ffmpeg(
    inputs: list[TransferResult], arguments: tuple[str, ...], extension: str, directory: Path, bytes_max: int
) -> TransferResult:
    sources = tuple(LocalFile(id=str(index), path=file.path) for index, file in enumerate(inputs))
    input_ids = tuple(source.id for source in sources)
    step = Step(id="ffmpeg", inputs=input_ids, extension=extension, arguments=arguments)
    spec = TransferSpec(sources=sources, steps=(step,), output=step.id, hosts=(), bytes_max=bytes_max)
    return await _run_transfer(spec, directory, BILIBILI_LIMITS.ffmpeg_timeout_seconds)


async def _run_transfer(spec: TransferSpec, directory: Path, timeout_seconds: float) -> TransferResult:
    with trio.move_on_after(timeout_seconds):
        try:
            return await run_single_transfer(spec, directory)
        except RefusedError as error:
            raise _convert_error(error) from None
    raise RefusedError("download_failed", f"A download or ffmpeg step timed out after {timeout_seconds:g} s.")


async def _read_header(result: TransferResult) -> bytes:
    async with await trio.open_file(result.path, "rb") as file:
        return await file.read(_HEADER_BYTES)


def _convert_error(error: RefusedError) -> RefusedError:
    if error.code == "ffmpeg_failed":  # Its message may quote the file.
        return RefusedError("invalid_video", "ffmpeg cannot read the streams as H.264 and AAC.")
    return RefusedError(_JOB_ERROR_CODES.get(error.code, "download_failed"), error.cause)
