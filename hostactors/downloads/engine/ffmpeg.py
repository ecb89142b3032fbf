"""Run ffmpeg on files in the work directory, without network access.

Downloaded files are untrusted, and a playlist or a concat script would make ffmpeg open other files.
Inputs are therefore limited to self-contained formats, and to the file and pipe protocols.
"""

import itertools
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hostactors.util.errors import RefusedError

#: Placeholders in an argument list.
OUTPUT = "{{output}}"
INPUT = re.compile(r"\{\{input\.([0-9]{1,4})\}\}")

_INPUT_FORMATS = (
    "mov,matroska,mpegts,mpeg,flv,live_flv,avi,asf,ogg,wav,flac,aac,mp3,ac3,eac3,aiff,amr,ape,caf,"
    "h264,hevc,ivf,gif,apng,image2,jpeg_pipe,png_pipe,webp_pipe,bmp_pipe,webvtt,srt,ass,lrc,ffmetadata"
)
_MP4_EXTENSIONS = (".mp4", ".m4a", ".m4v", ".mov")
_LOG_TAIL_BYTES = 2000
_ERROR_DETAIL_CHARS = 200


def build_copy_arguments(input_count: int, extension: str, options: Sequence[str] = ()) -> tuple[str, ...]:
    """Return arguments to stream-copy one input, or the video of the first and the audio of the second."""
    arguments = ["-i", "{{input.0}}"]
    if input_count > 1:
        arguments += ["-i", "{{input.1}}", "-map", "0:v:0", "-map", "1:a:0"]
    if extension.lower() in _MP4_EXTENSIONS:
        arguments += ["-movflags", "+faststart"]
    return (*arguments, "-c", "copy", *options, OUTPUT)


def find_executable(version_min: tuple[int, ...] = ()) -> str:
    """Return the path of ffmpeg. Raise `RefusedError` if it is missing or older than `version_min`."""
    executable = shutil.which("ffmpeg")
    if executable is None:
        raise RefusedError(
            "ffmpeg_missing",
            "This download needs ffmpeg, which is not on the host's PATH. Install it "
            "(`sudo apt-get install ffmpeg`, or `brew install ffmpeg`).",
        )
    if version_min:
        banner = subprocess.run(
            [executable, "-version"], stdin=subprocess.DEVNULL, capture_output=True
        ).stdout
        # A development build has no release number, and is assumed to be recent.
        match = re.match(rb"ffmpeg version n?(\d+)\.(\d+)(?:\.(\d+))?", banner)
        if match and tuple(int(version_part or 0) for version_part in match.groups()) < version_min:
            version = ".".join(map(str, version_min))
            raise RefusedError(
                "ffmpeg_missing", f"This download needs ffmpeg {version} or newer. Upgrade it."
            )
    return executable


def build_command(arguments: Sequence[str], input_formats: str = _INPUT_FORMATS) -> list[str]:
    """Return the command line for `arguments`, with the restrictions inserted before each input."""
    restrictions = ("-protocol_whitelist", "file,pipe", "-format_whitelist", input_formats)
    command = [find_executable(), "-nostdin", "-hide_banner", "-loglevel", "error"]
    for argument in arguments:
        command += [*restrictions, argument] if argument == "-i" else [argument]
    return command


def run_ffmpeg(
    arguments: Sequence[str], inputs: Sequence[Path], output: Path, input_formats: str = _INPUT_FORMATS
) -> None:
    """Substitute the placeholders in `arguments` and run ffmpeg. Raise `RefusedError` if it fails."""

    def substitute_placeholder(argument: str) -> str:
        if match := INPUT.fullmatch(argument):
            return f"file:{inputs[int(match[1])]}"
        return f"file:{output}" if argument == OUTPUT else argument

    output.unlink(missing_ok=True)
    command = build_command([substitute_placeholder(argument) for argument in arguments], input_formats)
    with tempfile.TemporaryFile(dir=output.parent) as log:
        process = subprocess.run(command, cwd=output.parent, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        log.seek(max(log.seek(0, 2) - _LOG_TAIL_BYTES, 0))
        log_tail = log.read().decode(errors="replace").replace(f"file:{output.parent}/", "")
    # Some releases exit with 0 after failing to write the trailer.
    if "No space left on device" in log_tail:
        raise RefusedError("disk_full", "The disk became full while ffmpeg was writing.")
    if process.returncode or not output.is_file() or not output.stat().st_size:
        reason = " ".join(log_tail.split())[-_ERROR_DETAIL_CHARS:] or "the output is empty"
        raise RefusedError("ffmpeg_failed", f"ffmpeg could not process the download: {reason}")


def concatenate_media(
    inputs: Sequence[Path], durations_seconds: Sequence[float], options: Sequence[str], output: Path
) -> None:
    """Join `inputs`, which must be MPEG-TS or MP4 files that ffmpeg wrote to the directory of `output`."""
    script = output.with_name(f"{output.name}.ffconcat")
    entries = (
        f"file {path.name}\n" + (f"duration {duration:f}\n" if duration else "")
        for path, duration in itertools.zip_longest(inputs, durations_seconds)
    )
    script.write_text("ffconcat version 1.0\n" + "".join(entries))
    arguments = build_copy_arguments(1, output.suffix, ("-map", "0", *options))
    run_ffmpeg(arguments, [script], output, "concat,mpegts,mov")
