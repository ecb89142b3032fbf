"""HLS downloads, recordings and ffmpeg steps, on media that ffmpeg generates."""

import base64
import itertools
import json
import subprocess

import pytest

from hostactors.downloads.engine import ffmpeg
from hostactors.downloads.engine.spec import Hls, HttpFile, Recording, Step, TransferSpec
from tests.downloads.engine.helpers import (
    TEST_LIMITS,
    download_file,
    expect_failure,
    list_segments,
    make_playlist,
    run_pipeline,
)
from tests.support import media
from tests.support.file_server import File, respond_in_sequence, respond_with_status

STREAM_TYPES = ["audio", "video"]
COMPLETE_VIDEO = (STREAM_TYPES, media.SAMPLE_SECONDS)
FRAME_COUNT = 10 * media.SAMPLE_SECONDS
FMP4 = ("-hls_segment_type", "fmp4")
DRM_KEY = '#EXT-X-KEY:METHOD=SAMPLE-AES,URI="skd://key",KEYFORMAT="com.apple.streamingkeydelivery"'


def count_video_frames(path):
    command = "ffprobe -v error -count_frames -select_streams v -show_entries stream=nb_read_frames -of json"
    output = subprocess.run([*command.split(), str(path)], capture_output=True, check=True).stdout
    return int(json.loads(output)["streams"][0]["nb_read_frames"])


def serve_stream(server, directory, source_type=Hls, **fields):
    server.add_directory("/stream", directory)
    return source_type(id="stream", url=f"{server.url}/stream/index.m3u8", **fields)


def serve_playlist(server, *lines, has_ended=True, **fields):
    return Hls(id="stream", url=server.add("/index", make_playlist(*lines, has_ended=has_ended)), **fields)


def serve_periods(server, tmp_path, name, *period_options):
    """Serve one stream per tuple of ffmpeg options, and return a playlist's lines that join them."""
    lines = []
    for index, options in enumerate(period_options):
        directory, prefix = media.write_hls(tmp_path / f"{name}{index}", *options), f"/{name}{index}"
        server.add_directory(prefix, directory)
        lines += ["#EXT-X-DISCONTINUITY"] * bool(index)
        lines += [f'#EXT-X-MAP:URI="{prefix}/init.mp4"'] * (directory / "init.mp4").exists()
        lines += list_segments(*(f"{prefix}/{path.name}" for path in sorted(directory.glob("index?.*"))))
    return lines


def concatenate_segments(directory):
    return b"".join(path.read_bytes() for path in sorted(directory.glob("*.ts")))


@pytest.mark.parametrize(
    "key_info",
    [
        "key",
        f"key\n{'0123456789abcdef' * 2}",
        f"data:text/plain;base64,{base64.b64encode(media.HLS_KEY).decode()}",
    ],
)
def test_encrypted_stream_is_decrypted(server, tmp_path, key_info):
    path = download_file(serve_stream(server, media.write_hls(tmp_path / "hls", key_info=key_info)), tmp_path)
    assert path.read_bytes() == concatenate_segments(media.write_hls(tmp_path / "plain"))
    assert len(server.requests("/stream/key")) == key_info.startswith("key")


def test_sequence_number_is_the_default_iv(server, tmp_path):
    directory = media.write_hls(
        tmp_path / "hls", "-hls_flags", "periodic_rekey", "-start_number", 7, key_info="key"
    )
    lines = (directory / "index.m3u8").read_text().splitlines()
    (directory / "index.m3u8").write_text("\n".join(line.partition(",IV=")[0] for line in lines))
    assert media.probe_media(download_file(serve_stream(server, directory), tmp_path)) == COMPLETE_VIDEO


@pytest.mark.parametrize("template", ["{key}\n{drm}", "{drm}\n{key}"])
def test_identity_key_is_used_beside_another_key_format(server, tmp_path, template):
    directory = media.write_hls(tmp_path / "hls", key_info="key")
    lines = (directory / "index.m3u8").read_text().splitlines()
    lines = [template.format(key=line, drm=DRM_KEY) if "X-KEY" in line else line for line in lines]
    (directory / "index.m3u8").write_text("\n".join(lines))
    assert count_video_frames(download_file(serve_stream(server, directory), tmp_path)) == FRAME_COUNT


@pytest.mark.parametrize("ranges", [True, False])
def test_init_section_and_byte_ranges_are_joined_in_order(server, tmp_path, ranges):
    source = serve_stream(
        server, media.write_hls(tmp_path / "hls", *FMP4, "-hls_flags", "single_file"), extension=".m3u8"
    )
    server.routes["/stream/index.m4s"].ranges = ranges
    result = run_pipeline(source, tmp_path)
    assert result.extension == ".mp4" and media.probe_media(result.path) == COMPLETE_VIDEO


def test_byte_range_without_an_offset_follows_the_previous_one(server, tmp_path):
    server.add("/all", bytes([0, 1, 2, 3, 4, 5, 6, 7]))
    lines = [
        line for text in ("2@1", "3", "1@7") for line in ("#EXTINF:1,", f"#EXT-X-BYTERANGE:{text}", "all")
    ]
    assert download_file(serve_playlist(server, *lines), tmp_path).read_bytes() == bytes([1, 2, 3, 4, 5, 7])


@pytest.mark.parametrize(
    ("bandwidth_max", "audio_attributes", "expected"),
    [
        *(
            (limit, ',CODECS="mp4a.40.2"', expected)
            for limit, expected in [(None, 300), (250, 200), (200, 200)]
        ),
        (-1, ',CODECS="mp4a.40.2"', 100),
        (60, ',CODECS="mp4a.40.2, wvtt"', 100),
        (-1, "", 100),
    ],
)
def test_best_video_variant_within_the_bandwidth_is_selected(
    server, tmp_path, bandwidth_max, audio_attributes, expected
):
    variants = {200: ",RESOLUTION=4x4", 300: "", 50: audio_attributes, 100: ',CODECS="mp4a.40.2,avc1.42"'}
    lines = []
    for bandwidth, attributes in variants.items():
        server.add(f"/{bandwidth}/segment", bytes(bandwidth))
        server.add(f"/{bandwidth}/index", make_playlist(*list_segments("segment")))
        lines += [f"#EXT-X-STREAM-INF:BANDWIDTH={bandwidth}{attributes}", f"{bandwidth}/index"]
    source = serve_playlist(server, *lines, has_ended=False, bandwidth_max=bandwidth_max)
    assert download_file(source, tmp_path).stat().st_size == expected


@pytest.mark.parametrize("period_count", [1, 2])
def test_separate_audio_rendition_is_muxed(server, tmp_path, period_count):
    for name, option in (("video", "-an"), ("audio", "-vn")):
        lines = serve_periods(server, tmp_path, name, *[(option, "-t", "3.9", *FMP4)] * period_count)
        server.add(f"/{name}", make_playlist(*lines))
    source = serve_playlist(
        server,
        '#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="other",URI="missing"',
        '#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="main",DEFAULT=YES,URI="audio"',
        '#EXT-X-STREAM-INF:BANDWIDTH=1,AUDIO="a"',
        "video",
        has_ended=False,
    )
    assert media.probe_media(download_file(source, tmp_path)) == (
        STREAM_TYPES,
        period_count * media.SAMPLE_SECONDS,
    )


@pytest.mark.parametrize(("source_type", "container"), [(Hls, FMP4), (Hls, ()), (Recording, FMP4)])
def test_discontinuity_preserves_every_frame_and_the_duration(server, tmp_path, source_type, container):
    other_encoding = [
        "-c:v",
        "libx264",
        "-s",
        "160x120",
        "-profile:v",
        "high",
        "-g",
        "10",
        "-c:a",
        "aac",
        "-ar",
        "48000",
    ]
    lines = serve_periods(server, tmp_path, "period", container, (*other_encoding, *container))
    path = download_file(source_type(id="stream", url=server.add("/index", make_playlist(*lines))), tmp_path)
    assert (count_video_frames(path), media.probe_media(path)) == (
        2 * FRAME_COUNT,
        (STREAM_TYPES, 2 * media.SAMPLE_SECONDS),
    )


def test_discontinuity_that_changes_the_set_of_streams_fails(server, tmp_path):
    source = serve_playlist(server, *serve_periods(server, tmp_path, "period", ("-an",), ()))
    assert "codecs change at a discontinuity (h264 and h264+aac)" in expect_failure(source, tmp_path).message


@pytest.mark.parametrize("container", [(), FMP4])
@pytest.mark.parametrize("image_name", ["image.png", "image.gif", "image.jpg"])
def test_image_prefix_is_removed_from_segments(server, tmp_path, image_name, container):
    media.run_ffmpeg("-f", "lavfi", "-i", "testsrc=s=32x32", "-frames:v", 1, tmp_path / image_name)
    source = serve_stream(server, media.write_hls(tmp_path / "hls", *container))
    expected = download_file(source, tmp_path / "hls").read_bytes()
    for path, file in server.routes.items():
        if path.endswith((".ts", ".m4s")):
            file.body = (tmp_path / image_name).read_bytes() + file.body
    path = download_file(source, tmp_path)
    assert path.read_bytes() == expected and count_video_frames(path) == FRAME_COUNT


def test_playlist_at_a_url_without_extension_is_downloaded_as_a_stream(server, tmp_path):
    server.add_directory("", media.write_hls(tmp_path / "hls"))
    url = server.add("/manifest", server.routes["/index.m3u8"])
    result = run_pipeline(url, tmp_path)
    assert (result.server_file_name, count_video_frames(result.path)) == ("manifest.ts", FRAME_COUNT)
    playlist_source = HttpFile(id="playlist", url=url, extension=".m3u8")
    assert download_file(playlist_source, tmp_path).read_bytes() == server.routes["/manifest"].body


def test_playlist_may_have_a_bom_and_crlf(server, tmp_path):
    server.add("/a", b"\1")
    body = b"\xef\xbb\xbf" + make_playlist(*list_segments(" a ")).replace(b"\n", b"\r\n")
    assert download_file(Hls(id="stream", url=server.add("/index", body)), tmp_path).read_bytes() == b"\1"


def test_gaps_and_trailing_parts_are_skipped(server, tmp_path):
    server.add("/a", b"\1")
    lines = [
        *list_segments("a"),
        "#EXT-X-GAP",
        *list_segments("missing", "a"),
        '#EXT-X-PART:DURATION=1,URI="p"',
    ]
    source = serve_playlist(server, *lines, has_ended=False, require_end_list=False)
    assert download_file(source, tmp_path).read_bytes() == b"\1\1"


def test_vod_playlist_needs_no_end_list(server, tmp_path):
    server.add("/a", b"\1")
    source = serve_playlist(server, "#EXT-X-PLAYLIST-TYPE:VOD", *list_segments("a"), has_ended=False)
    assert download_file(source, tmp_path).read_bytes() == b"\1"


def test_download_resumes_at_the_failed_segment(server, tmp_path):
    bodies = [bytes([0, index]) for index in range(30)]
    for index, body in enumerate(bodies):
        server.add(
            f"/{index}", respond_in_sequence(respond_with_status(404), File(body)) if index == 20 else body
        )
    source = serve_playlist(server, *list_segments(*map(str, range(30))))
    assert expect_failure(source, tmp_path).code == "gone"
    assert download_file(source, tmp_path).read_bytes() == b"".join(bodies)
    assert [len(server.requests(f"/{index}")) for index in range(21)] == [1] * 20 + [2]


def test_segments_written_by_version_0_1_0_are_resumed(server, tmp_path):
    journal = {
        "fingerprint": "803dfcc7d6ea3fbe77b76597dc706c37763796262481c39531fd865182669f39",
        "segments": 1,
        "size": 1,
    }
    (tmp_path / "work").mkdir()
    (tmp_path / "work/40af2b4b1710887a-0").write_bytes(b"\1")
    (tmp_path / "work/40af2b4b1710887a-0.journal").write_text(json.dumps(journal))
    server.add("/b", b"\2")
    assert download_file(serve_playlist(server, *list_segments("a", "b")), tmp_path).read_bytes() == b"\1\2"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"<html>Log in</html>", "login_required"),
        (b"not a playlist", "invalid_playlist"),
        (make_playlist(), "invalid_playlist"),
        (make_playlist(*list_segments("a"), has_ended=False), "invalid_playlist"),
        (make_playlist("#EXTINF:soon,", "a"), "invalid_playlist"),
        (make_playlist(*list_segments("a"), "#EXTINF:1,"), "invalid_playlist"),
        (make_playlist("#EXTINF:1,", "#EXT-X-BYTERANGE:many", "a"), "invalid_playlist"),
        (make_playlist("#EXT-X-STREAM-INF:BANDWIDTH=1", "index"), "invalid_playlist"),
        (make_playlist("#EXT-X-STREAM-INF", *list_segments("a")), "invalid_playlist"),
        (make_playlist("#EXT-X-STREAM-INF:BANDWIDTH=inf", "index"), "invalid_playlist"),
        (make_playlist(*list_segments("file:///nowhere")), "invalid_url"),
        (make_playlist(*list_segments("truncated")), "incomplete"),
        (make_playlist(*list_segments("page")), "login_required"),
        (make_playlist(*list_segments("a", "json")), "bad_response"),
        (make_playlist(*list_segments("a", "image")), "bad_response"),
        (make_playlist(DRM_KEY, *list_segments("a")), "protected"),
        (make_playlist('#EXT-X-KEY:METHOD=SAMPLE-AES,URI="key"', *list_segments("a")), "protected"),
        (make_playlist('#EXT-X-KEY:METHOD=AES-128,URI="page"', *list_segments("a")), "login_required"),
        (
            make_playlist('#EXT-X-KEY:METHOD=AES-128,URI="data:,short"', *list_segments("a")),
            "invalid_playlist",
        ),
        (make_playlist('#EXT-X-KEY:METHOD=AES-128,URI="key"', *list_segments("a")), "bad_response"),
    ],
)
def test_unusable_stream_fails_with_its_cause(server, tmp_path, body, code):
    server.add("/a", bytes(32))
    server.add("/key", media.HLS_KEY)
    server.add("/truncated", File(bytes(32), disconnect_offset=9))
    server.add("/page", b"<html>Log in</html>")
    server.add("/json", b'{"error": "expired"}')
    server.add("/image", b"\x89PNG\r\n\x1a\n" + bytes(2000))
    assert expect_failure(Hls(id="stream", url=server.add("/index", body)), tmp_path).code == code


def test_recording_follows_a_live_playlist_until_its_duration_limit(server, tmp_path):
    def serve_sliding_window(request):
        end = min(next(request_counter) or 1, len(uris))
        start = max(end - 2, 0)
        lines = [f"#EXT-X-MEDIA-SEQUENCE:{start}", *list_segments(*uris[start:end])]
        request.reply(200, make_playlist(*lines, '#EXT-X-PART:DURATION=0.2,URI="part"', has_ended=False))

    server.add_directory("", media.write_hls(tmp_path / "hls"))
    uris, request_counter = [f"/index{index}.ts" for index in range(4)], itertools.count()
    source = Recording(id="stream", url=server.add("/live", serve_sliding_window), seconds_max=3)
    assert media.probe_media(download_file(source, tmp_path)) == (STREAM_TYPES, 3)
    assert [len(server.requests(uri)) for uri in uris] == [1, 1, 1, 0]


def serve_stream_with_missing_segment(server, tmp_path):
    source = serve_stream(server, media.write_hls(tmp_path / "hls"), Recording)
    del server.routes["/stream/index2.ts"]
    return source


def test_live_recording_skips_a_missing_segment(server, tmp_path):
    source = serve_stream_with_missing_segment(server, tmp_path)
    lines = list_segments("index1.ts", "index2.ts", "index3.ts")
    live_playlist = File(make_playlist(*lines, has_ended=False))
    server.add(
        "/stream/index.m3u8", respond_in_sequence(live_playlist, live_playlist, File(make_playlist(*lines)))
    )
    assert media.probe_media(download_file(source, tmp_path)) == (STREAM_TYPES, 3)


def test_recording_of_an_ended_stream_fails_on_a_missing_segment(server, tmp_path):
    source = serve_stream_with_missing_segment(server, tmp_path)
    assert [expect_failure(source, tmp_path).code for _ in range(2)] == ["gone", "gone"]


def convert_video(tmp_path, file_name):
    return (media.remux_sample(tmp_path / "media", file_name) / file_name).read_bytes()


@pytest.mark.parametrize(("seconds_max", "expected_seconds"), [(None, media.SAMPLE_SECONDS), (2, 2)])
def test_recording_copies_an_flv_stream(server, tmp_path, seconds_max, expected_seconds):
    url = server.add("/live.flv", convert_video(tmp_path, "video.flv"))
    path = download_file(Recording(id="stream", url=url, seconds_max=seconds_max), tmp_path)
    assert media.probe_media(path) == (STREAM_TYPES, expected_seconds)


@pytest.mark.parametrize(("reconnect", "request_count"), [(False, 1), (True, 2)])
def test_disconnected_recording_is_saved_and_reconnects_if_enabled(
    server, tmp_path, reconnect, request_count
):
    flv = convert_video(tmp_path, "video.flv")
    url = server.add(
        "/live.flv", respond_in_sequence(File(flv + b"more", disconnect_offset=len(flv)), File(flv))
    )
    path = download_file(Recording(id="stream", url=url, reconnect=reconnect), tmp_path)
    assert len(server.seen) == request_count
    assert media.probe_media(path) == (STREAM_TYPES, request_count * media.SAMPLE_SECONDS)


def make_remux_spec(url, extension=".ts", **fields):
    step = Step(id="out", inputs=("in",), extension=".mp4", arguments=ffmpeg.build_copy_arguments(1, ".mp4"))
    source = HttpFile(id="in", url=url, extension=extension)
    return TransferSpec(sources=(source,), steps=(step,), output="out", limits=TEST_LIMITS, **fields)


def test_downloaded_playlist_cannot_make_ffmpeg_open_a_file_or_url(server, tmp_path):
    directory = media.write_hls(tmp_path / "private")
    server.add_directory("/stream", directory)
    for uri in (str(directory / "index0.ts"), f"{server.url}/stream/index0.ts"):
        url = server.add("/file", make_playlist("#EXT-X-MEDIA-SEQUENCE:0", *list_segments(uri)))
        assert expect_failure(make_remux_spec(url, ".m3u8"), tmp_path).code == "ffmpeg_failed"
    assert not server.requests("/stream/index0.ts")


def test_missing_ffmpeg_is_reported_before_any_request(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    failure = expect_failure(make_remux_spec(server.add("/file", b"x")), tmp_path)
    assert failure.code == "ffmpeg_missing" and "install ffmpeg" in failure.message and not server.seen


def test_minimum_ffmpeg_version_is_enforced(server, tmp_path):
    url = server.add("/file", convert_video(tmp_path, "video.ts"))
    assert (
        "999.1 or newer"
        in expect_failure(make_remux_spec(url, ffmpeg_version_min=(999, 1)), tmp_path).message
    )
    assert (
        media.probe_media(download_file(make_remux_spec(url, ffmpeg_version_min=(4,)), tmp_path))
        == COMPLETE_VIDEO
    )
