"""Tests range requests, resumption, retries and content encodings for a single file."""

import email.utils
import gzip
import itertools
import json
import os
import random
import threading
import time
import zlib
from compression import zstd

import brotli
import pytest

from hostactors.downloads.engine import work_files
from hostactors.downloads.engine.spec import HttpFile, TransferSpec
from tests.downloads.engine.helpers import (
    TEST_LIMITS,
    download_file,
    expect_failure,
    make_random_bytes,
    make_spec,
)
from tests.support.file_server import File, respond_in_sequence, respond_with_status

BODY = make_random_bytes(400_000)
LAST_MODIFIED = {"Last-Modified": "Sat, 02 Jan 2021 00:00:00 GMT"}


def is_open_ended(request):
    return request.headers.get("Range", "").endswith("-")


def close_connection(request):
    request.close_connection = True


def interrupt_download(server, tmp_path, **fields):
    """Download the first 300,000 bytes of BODY, and return its URL."""
    url = server.add("/file", File(BODY, disconnect_offset=300_000, **fields))
    assert expect_failure(url, tmp_path).code == "incomplete"
    server.seen.clear()
    return url


@pytest.mark.parametrize("size", [0, 1, 16383, 16384, 16385, 400_000])
def test_file_of_any_size_is_complete(server, tmp_path, size):
    assert download_file(server.add("/file", BODY[:size]), tmp_path).read_bytes() == BODY[:size]


def test_ranges_are_fetched_concurrently(server, tmp_path):
    file, request_counter = File(BODY, stall_offset=100), itertools.count()
    barrier = threading.Barrier(TEST_LIMITS.connections_max - 1, action=file.release)

    def wait_for_all_connections(request):
        if 0 < next(request_counter) <= barrier.parties:
            barrier.wait(30)
        file(request)

    assert download_file(server.add("/file", wait_for_all_connections), tmp_path).read_bytes() == BODY
    assert len(server.seen) > barrier.parties and not barrier.broken


@pytest.mark.parametrize("file", [File(BODY, ranges=False), File(BODY, etag=False), File(BODY, etag='W/"1"')])
def test_single_stream_is_used_without_ranges_or_a_strong_validator(server, tmp_path, file):
    assert download_file(server.add("/file", file), tmp_path).read_bytes() == BODY
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    "route",
    [respond_with_status(403), respond_with_status(503), File(BODY, ranges=False), File(BODY, etag='"b"')],
)
def test_first_connection_completes_the_file_if_the_others_fail(server, tmp_path, route):
    url = server.add("/file", lambda request: (File(BODY) if is_open_ended(request) else route)(request))
    assert download_file(url, tmp_path).read_bytes() == BODY


@pytest.mark.parametrize("has_etag", [True, False])
@pytest.mark.parametrize("rejects_all_ranges", [False, True])
@pytest.mark.parametrize(
    "reject",
    [
        respond_with_status(400),
        respond_with_status(403),
        respond_with_status(416),
        respond_with_status(500),
        close_connection,
    ],
)
def test_rejected_range_is_retried_in_another_form(server, tmp_path, reject, rejects_all_ranges, has_etag):
    def serve_file(request):
        is_rejected = "Range" in request.headers if rejects_all_ranges else is_open_ended(request)
        (reject if is_rejected else File(BODY, etag=has_etag))(request)

    assert download_file(server.add("/file", serve_file), tmp_path).read_bytes() == BODY
    assert ("Range" in server.seen[-1].headers) is (has_etag and not rejects_all_ranges)


@pytest.mark.parametrize("status_code", [403, 416])
def test_resume_uses_bounded_ranges_if_open_ended_ones_are_rejected(server, tmp_path, status_code):
    url = interrupt_download(server, tmp_path)
    server.add(
        "/file",
        lambda request: (respond_with_status(status_code) if is_open_ended(request) else File(BODY))(request),
    )
    assert download_file(url, tmp_path).read_bytes() == BODY
    assert min(server.list_range_starts("/file")) == 300_000


def test_server_may_shorten_each_range(server, tmp_path):
    def shorten_range(request):
        start = int(request.headers["Range"].removeprefix("bytes=").partition("-")[0])
        request.headers.replace_header("Range", f"bytes={start}-{start + 9999}")
        File(BODY)(request)

    assert download_file(server.add("/file", shorten_range), tmp_path).read_bytes() == BODY


def test_wrong_range_falls_back_to_a_request_without_range(server, tmp_path):
    def send_wrong_range(request):
        if "Range" in request.headers:
            request.headers.replace_header("Range", "bytes=7-")
        File(BODY)(request)

    assert download_file(server.add("/file", send_wrong_range), tmp_path).read_bytes() == BODY


@pytest.mark.parametrize("seed", range(8))
def test_truncations_and_a_new_version_never_mix_versions(server, tmp_path, seed):
    generator, versions = random.Random(seed), [BODY, make_random_bytes(len(BODY), seed=1)]
    change_index, request_counter = generator.randrange(1, 30), itertools.count()

    def serve_unreliably(request):
        index = next(request_counter)
        disconnect_offset = (
            generator.randrange(len(BODY)) if index < 30 and generator.random() < 0.5 else None
        )
        File(versions[index >= change_index], disconnect_offset=disconnect_offset)(request)

    spec = make_spec(server.add("/file", serve_unreliably), limits={"failures_max": 40})
    assert download_file(spec, tmp_path).read_bytes() in versions


@pytest.mark.parametrize("ranges", [True, False])
def test_body_that_is_always_truncated_fails(server, tmp_path, ranges):
    failure = expect_failure(
        server.add("/file", File(BODY, disconnect_offset=100_000, ranges=ranges)), tmp_path
    )
    assert failure.code == "incomplete" and "127.0.0.1 stopped sending" in failure.message


def test_chunked_body_requires_the_last_chunk(server, tmp_path):
    def add_chunked_route(last_chunk):
        def send_chunks(request):
            request.begin(200, {"Transfer-Encoding": "chunked", "Connection": "close"})
            request.send(b"5\r\nhello\r\n" + last_chunk)

        return server.add("/file", send_chunks)

    assert expect_failure(add_chunked_route(b""), tmp_path).code == "incomplete"
    assert download_file(add_chunked_route(b"0\r\n\r\n"), tmp_path).read_bytes() == b"hello"


def test_unframed_body_must_have_the_declared_size(server, tmp_path):
    def send_unframed(request):
        request.begin(200, {"Connection": "close"})
        request.send(BODY)

    url = server.add("/file", send_unframed)
    assert expect_failure(HttpFile(id="file", url=url, size=len(BODY) + 1), tmp_path).code == "incomplete"
    assert download_file(HttpFile(id="file", url=url, size=len(BODY)), tmp_path).read_bytes() == BODY


@pytest.mark.parametrize("validator", [{}, {"etag": False, "headers": LAST_MODIFIED}])
def test_resume_requests_only_missing_bytes(server, tmp_path, validator):
    url = interrupt_download(server, tmp_path, **validator)
    server.add("/file", File(BODY, **validator))
    assert download_file(url, tmp_path).read_bytes() == BODY
    assert min(server.list_range_starts("/file")) == 300_000


def test_partial_file_written_by_version_0_1_0_is_resumed(server, tmp_path):
    journal = {
        "version": {"validator": '"1"', "size": 400_000},
        "gaps": [[300_000, 400_000]],
        "extension": "",
    }
    (tmp_path / "work").mkdir()
    (tmp_path / "work/4a21b8de66c27a04").write_bytes(BODY[:300_000])
    (tmp_path / "work/4a21b8de66c27a04.journal").write_text(json.dumps(journal | {"reach": 300_000}))
    assert download_file(server.add("/file", File(BODY, etag='"1"')), tmp_path).read_bytes() == BODY
    assert min(server.list_range_starts("/file")) == 300_000


@pytest.mark.parametrize(("size", "ranges"), [(400_000, True), (1000, True), (400_000, False)])
def test_resume_restarts_if_the_file_changed(server, tmp_path, size, ranges):
    url, new_body = interrupt_download(server, tmp_path), make_random_bytes(size, seed=2)
    server.add("/file", File(new_body, ranges=ranges))
    assert download_file(url, tmp_path).read_bytes() == new_body


@pytest.mark.parametrize(
    "route",
    [File(b"<!DOCTYPE html><title>Log in</title>", "text/html", ranges=False), respond_with_status(403)],
)
def test_login_failure_on_resume_retains_the_partial_file(server, tmp_path, route):
    url = interrupt_download(server, tmp_path)
    server.add("/file", route)
    assert expect_failure(url, tmp_path).code == "login_required"
    server.seen.clear()
    server.add("/file", BODY)
    assert download_file(url, tmp_path).read_bytes() == BODY
    assert min(server.list_range_starts("/file")) == 300_000


def test_truncated_partial_file_is_downloaded_again(server, tmp_path):
    url = interrupt_download(server, tmp_path)
    [partial_path] = (path for path in (tmp_path / "work").iterdir() if not path.suffix)
    os.truncate(partial_path, 1000)
    server.add("/file", BODY)
    assert download_file(url, tmp_path).read_bytes() == BODY


def test_restart_does_not_modify_a_saved_hard_link(server, tmp_path):
    url = server.add("/file", BODY)
    os.link(download_file(url, tmp_path), tmp_path / "saved")
    server.add("/file", b"new")
    assert download_file(url, tmp_path).read_bytes() == b"new"
    assert (tmp_path / "saved").read_bytes() == BODY


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_delays_the_next_request(server, tmp_path, monkeypatch, as_date):
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    value = email.utils.formatdate(time.time() + 200, usegmt=True) if as_date else "200"
    url = server.add("/file", respond_in_sequence(respond_with_status(429, Retry_After=value), File(b"data")))
    assert download_file(url, tmp_path).read_bytes() == b"data"
    assert 100 < max(delays) <= 200


def test_retry_after_above_the_limit_fails_immediately(server, tmp_path):
    failure = expect_failure(server.add("/file", respond_with_status(429, Retry_After=3600)), tmp_path)
    assert (failure.code, len(server.seen)) == ("rate_limited", 1) and "3600 seconds" in failure.message


@pytest.mark.parametrize(
    ("status_code", "error_code", "request_count"),
    [(401, "login_required", 1), (404, "gone", 1), (400, "bad_response", 3), (500, "server_error", 3)],
)
def test_error_status_is_reported_without_the_url(server, tmp_path, status_code, error_code, request_count):
    failure = expect_failure(
        server.add("/file", respond_with_status(status_code)) + "?token=secret", tmp_path
    )
    assert (failure.code, len(server.seen)) == (error_code, request_count) and "secret" not in failure.message


def test_full_disk_is_reported_with_the_directory(server, tmp_path, monkeypatch):
    monkeypatch.setattr(work_files, "create_file", lambda path: os.open("/dev/full", os.O_RDWR))
    failure = expect_failure(server.add("/file", File(BODY, etag=False)), tmp_path)
    assert failure.code == "disk_full" and str(tmp_path) in failure.message


def test_file_larger_than_the_free_space_fails_before_the_transfer(server, tmp_path):
    def declare_one_exbibyte(request):
        request.begin(200, {"Content-Length": 2**60})
        request.send(BODY[:100])

    assert expect_failure(server.add("/file", declare_one_exbibyte), tmp_path).code == "disk_full"


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [
        ("gzip", gzip.compress),
        ("X-Gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("br", lambda data: brotli.compress(data, quality=1)),
        ("zstd", zstd.compress),
        ("x-gzip, zstd", lambda data: zstd.compress(gzip.compress(data))),
        ("UTF-8", bytes),
    ],
)
def test_content_encoding_is_decoded_within_the_size_limit(server, tmp_path, encoding, encode):
    body = bytes(500_000)
    url = server.add("/file", File(encode(body), headers={"Content-Encoding": encoding}))
    assert expect_failure(make_spec(url, bytes_max=100_000), tmp_path).code == "too_large"
    assert download_file(url, tmp_path).read_bytes() == body


@pytest.mark.parametrize("body", [b"not gzip data", gzip.compress(BODY)[:-100]], ids=["corrupt", "truncated"])
def test_undecodable_body_fails(server, tmp_path, body):
    failure = expect_failure(server.add("/file", File(body, headers={"Content-Encoding": "gzip"})), tmp_path)
    assert failure.code == "incomplete" and "not valid gzip" in failure.message


@pytest.mark.parametrize(
    ("encoding", "encoded_body"),
    [
        ("deflate", zlib.compress(BODY)),
        ("deflate", zlib.compress(BODY, wbits=-15)),
        ("br", brotli.compress(BODY, quality=1)),
        ("zstd", zstd.compress(BODY)),
    ],
    ids=["zlib", "raw-deflate", "br", "zstd"],
)
def test_truncated_encoded_body_without_a_length_fails(server, tmp_path, encoding, encoded_body):
    def respond(request):
        request.begin(200, {"Content-Encoding": encoding, "Connection": "close"})
        request.send(encoded_body[:-1000])

    assert expect_failure(server.add("/file", respond), tmp_path).code == "incomplete"


def test_range_with_status_200_is_not_saved_as_the_entire_file(server, tmp_path):
    def respond(request):
        body = BODY[:1000] if "Range" in request.headers else BODY
        request.reply(200, body, {"Content-Range": f"bytes 0-{len(body) - 1}/{len(BODY)}"})

    assert download_file(server.add("/file", respond), tmp_path).read_bytes() == BODY


def test_size_limit_applies_to_the_sum_of_all_sources(server, tmp_path):
    sources = tuple(HttpFile(id=name, url=server.add(f"/{name}", BODY)) for name in "ab")
    spec = TransferSpec(sources=sources, output="a", bytes_max=len(BODY) + 1000, limits=TEST_LIMITS)
    assert expect_failure(spec, tmp_path).code == "too_large"
