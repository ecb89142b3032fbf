"""Split a stream into periods, and join the downloaded periods into one timeline.

A period is a run of segments between discontinuities. Timestamps and codec parameters may change between
periods, so their bytes cannot simply be concatenated.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from hostactors.downloads.engine import ffmpeg
from hostactors.downloads.engine.playlists import Segment, make_playlist_error

#: Video first, then audio, so that stream indexes agree between periods.
_COPY_STREAMS = ("-i", "{{input.0}}", "-map", "0:v?", "-map", "0:a?", "-c", "copy")
_MPEGTS_CODECS = {"h264", "hevc", "mpeg2video", "aac", "mp2", "mp3", "ac3", "eac3"}


def split_periods(segments: Iterable[Segment]) -> list[list[Segment]]:
    periods: list[list[Segment]] = []
    for segment in segments:
        if segment.starts_period or not periods:
            periods.append([])
        periods[-1].append(segment)
    return periods


def get_period_path(source_path: Path, rendition_index: int, period_index: int) -> Path:
    suffix = f"-{period_index}" if period_index else ""
    return source_path.with_name(f"{source_path.name}-{rendition_index}{suffix}")


def join_periods(paths: Sequence[Path], extension: str, durations_seconds: Sequence[float] = ()) -> Path:
    """Return a file that plays `paths` in sequence. `durations_seconds` overrides their own durations."""
    if len(paths) == 1:
        return paths[0]
    descriptions = [_describe_streams(path) for path in paths]
    codec_lists = {tuple(re.findall(r"^#codec_id \d+: (\w+)", text, re.M)) for text in descriptions}
    if len(codec_lists) > 1:
        codecs = " and ".join(sorted("+".join(codec_list) for codec_list in codec_lists))
        raise make_playlist_error(
            f"its codecs change at a discontinuity ({codecs}), which one file cannot hold"
        )
    # MPEG-TS repeats the video parameter sets in band, so the resolution may change between periods.
    container = ".ts" if _MPEGTS_CODECS.issuperset(codec_lists.pop()) else ".mp4"
    remuxed_paths = [path.with_name(f"{path.name}-remuxed{container}") for path in paths]
    for path, remuxed_path in zip(paths, remuxed_paths, strict=True):
        ffmpeg.run_ffmpeg((*_COPY_STREAMS, "-strict", "experimental", ffmpeg.OUTPUT), [path], remuxed_path)
    # Other containers store a single audio format per track.
    audio_formats = {
        tuple(re.findall(r"^#(?:sample_rate|channel_layout).*", text, re.M)) for text in descriptions
    }
    options = ("-c:a", "aac") if len(audio_formats) > 1 and extension != ".ts" else ()
    output = paths[0].with_name(f"{paths[0].name}-joined{extension}")
    ffmpeg.concatenate_media(remuxed_paths, durations_seconds, options, output)
    for remuxed_path in remuxed_paths:
        remuxed_path.unlink()
    return output


def _describe_streams(path: Path) -> str:
    """Return the header of ffmpeg's framecrc format, which lists the codec parameters of each stream."""
    output = path.with_name(f"{path.name}.streams")
    ffmpeg.run_ffmpeg((*_COPY_STREAMS, "-t", "0", "-f", "framecrc", ffmpeg.OUTPUT), [path], output)
    return output.read_text()
