"""Media files that ffmpeg generates and ffprobe validates."""

import functools
import json
import subprocess
import tempfile
from pathlib import Path

SAMPLE_SECONDS = 4
HLS_KEY = bytes(range(16))


def run_ffmpeg(*arguments, cwd=None):
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *map(str, arguments)], cwd=cwd, check=True)


@functools.cache
def _encode_sample():
    with tempfile.TemporaryDirectory() as directory:
        video_input = f"-f lavfi -i testsrc=d={SAMPLE_SECONDS}:s=96x64:r=10"
        audio_input = f"-f lavfi -i sine=d={SAMPLE_SECONDS}"
        codecs = "-c:v libx264 -preset ultrafast -pix_fmt yuv420p -g 10 -c:a aac"
        run_ffmpeg(*f"{video_input} {audio_input} {codecs} sample.mp4".split(), cwd=directory)
        return Path(directory, "sample.mp4").read_bytes()


def remux_sample(directory, *arguments):
    """Write a short H.264 and AAC film.mp4 to `directory`, remux it with `arguments`, return `directory`."""
    directory.mkdir(exist_ok=True)
    (directory / "film.mp4").write_bytes(_encode_sample())
    run_ffmpeg("-i", "film.mp4", "-c", "copy", *arguments, cwd=directory)
    return directory


def write_hls(directory, *options, key_info=None):
    """Write index.m3u8 and its segments. `key_info` is the key's URI, and optionally a line with an IV."""
    if key_info is not None:
        directory.mkdir(exist_ok=True)
        uri, _, iv = key_info.partition("\n")
        (directory / "key").write_bytes(HLS_KEY)
        (directory / "key.info").write_text(f"{uri}\nkey\n{iv}")
        options = (*options, "-hls_key_info_file", "key.info")
    muxer_options = ("-f", "hls", "-hls_time", 1, "-hls_playlist_type", "vod")
    return remux_sample(directory, *muxer_options, *options, "index.m3u8")


def probe_media(path):
    """Assert that `path` decodes without errors. Return its sorted stream types and rounded duration."""
    command = "ffprobe -v error -count_frames -show_entries stream=codec_type,nb_read_frames:format=duration"
    process = subprocess.run([*command.split(), "-of", "json", str(path)], capture_output=True, check=True)
    assert not process.stderr, process.stderr
    report = json.loads(process.stdout)
    assert all(int(stream["nb_read_frames"]) for stream in report["streams"])
    stream_types = sorted(stream["codec_type"] for stream in report["streams"])
    return stream_types, round(float(report["format"]["duration"]))
