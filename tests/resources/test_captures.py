import os
import random
import re

import pytest
import trio
from msgspec.structs import replace

from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.resources.captures import CaptureStore
from hostactors.util.errors import RefusedError
from hostactors_bridge.protocol import Capture

LIMITS = replace(DOWNLOAD_LIMITS, capture_bytes_max=100, capture_bytes_per_session_max=150)
BODY = bytes(range(100))


@pytest.fixture
def captures(tmp_path):
    return CaptureStore(tmp_path, LIMITS)


def read_capture(captures, key="k", plugin_id="p"):
    stored_capture = captures.find_by_key(plugin_id, key)
    return stored_capture and stored_capture.path.read_bytes()


async def send_page_frames(captures, *steps, key="k", session="s"):
    """Send a frame for each step, which is an action or bytes to write. Return the last reply."""
    for step in steps:
        frame = Capture(0, "write", key, step) if isinstance(step, bytes) else Capture(0, step, key)
        reply = await captures.handle_frame("p", session, frame)
    return reply


async def write_range(captures, start, end, total=100, **arguments):
    headers = {"Content-Range": [f"bytes {start}-{end - 1}/{total}"]}
    request_arguments = {
        "url": "http://site.test/",
        "request_headers": {},
        "response_headers": headers,
        "status": 206,
    }
    await captures.write_range("p", "k", body=BODY[start:end], **request_arguments | arguments)


async def test_only_a_complete_object_can_be_read_and_only_by_its_plugin(captures):
    assert await send_page_frames(captures, "start", b"ab", b"c") == {"bytes": 3}
    assert read_capture(captures) is None
    await send_page_frames(captures, "complete", key=" k ")
    assert read_capture(captures) == b"abc" and read_capture(captures, plugin_id="other") is None


async def test_start_resets_and_abort_deletes_the_draft(captures, tmp_path):
    await send_page_frames(captures, "start", b"old", "start", b"new", "complete")
    assert read_capture(captures) == b"new"
    await send_page_frames(captures, "start", b"x", "abort", "abort")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("steps", [(b"x",), ("complete",), ("start", "complete"), ("start", b"")])
async def test_steps_out_of_order_are_refused(captures, steps):
    with pytest.raises(RefusedError):
        await send_page_frames(captures, *steps)
    assert read_capture(captures) is None


@pytest.mark.parametrize("key", ["", " ", "a\0b", "é" * 257])
async def test_key_has_1_to_512_bytes_and_no_nul(captures, key):
    with pytest.raises(RefusedError, match="key"):
        await send_page_frames(captures, "start", key=key)


async def test_key_is_never_a_path(captures, tmp_path):
    await send_page_frames(captures, "start", b"x", "complete", key="../../x")
    assert captures.find_by_key("p", "../../x").path.parent == tmp_path


async def test_session_has_four_open_keys_and_its_own_drafts(captures):
    for key in "abck":
        await send_page_frames(captures, "start", b"mine", key=key)
    with pytest.raises(RefusedError, match="limit is 4 open"):
        await send_page_frames(captures, "start", key="e")
    await send_page_frames(captures, "start", b"theirs", session="other")
    await send_page_frames(captures, "complete")
    assert read_capture(captures) == b"mine"


async def test_object_cannot_be_completed_after_a_failed_write(captures):
    await send_page_frames(captures, "start", BODY, "complete", key="first")
    with pytest.raises(RefusedError, match="limit"):
        await send_page_frames(captures, "start", BODY[:50], b"x")
    with pytest.raises(RefusedError):
        await send_page_frames(captures, "complete")


async def test_drafts_are_deleted_when_the_session_or_host_ends(captures, tmp_path):
    await send_page_frames(captures, "start", b"x", session="ended")
    captures.end_session("ended")
    assert not os.listdir(tmp_path)
    await send_page_frames(captures, "start", b"x")
    key = await captures.save_bytes("p", b"kept")
    assert re.fullmatch("saved:[0-9a-f]{32}", key)
    assert read_capture(CaptureStore(tmp_path), key) == b"kept" and len(os.listdir(tmp_path)) == 1


async def test_object_expires_after_a_day(captures, tmp_path):
    old_capture, new_capture = [await captures.save_bytes("p", data) for data in (b"old", b"new")]
    path = captures.find_by_key("p", old_capture).path
    os.utime(path, (0, path.stat().st_mtime - 24 * 3600 - 1))
    assert read_capture(captures, old_capture) is None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(captures.run)
        while path.exists():
            await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()
    assert read_capture(captures, new_capture) == b"new"


@pytest.mark.parametrize("seed", range(5))
async def test_ranges_complete_in_any_order_exactly_when_all_is_covered(captures, seed):
    rng, missing_indexes = random.Random(seed), set(range(100))
    while missing_indexes:
        assert read_capture(captures) is None
        start = rng.choice([*missing_indexes, rng.randrange(100)])
        end = min(start + rng.randint(1, 30), 100)
        await write_range(captures, start, end)
        missing_indexes -= set(range(start, end))
    await write_range(captures, 0, 10)
    assert read_capture(captures) == BODY


async def test_changed_total_restarts_a_range_capture(captures):
    await write_range(captures, 0, 50)
    await write_range(captures, 50, 80, total=80)
    assert read_capture(captures) is None
    await write_range(captures, 0, 50, total=80)
    assert read_capture(captures) == BODY[:80]


async def test_range_may_come_from_the_request(captures):
    await write_range(
        captures, 50, 100, url="http://site.test/?range=50-99&clen=100", response_headers={}, status=200
    )
    request_arguments = {"Range": ["bytes=0-49"]}
    await write_range(
        captures,
        0,
        50,
        url="http://site.test/?clen=100",
        request_headers=request_arguments,
        response_headers={},
    )
    assert read_capture(captures) == BODY


async def test_full_response_must_match_its_content_length(captures):
    await write_range(captures, 0, 60, response_headers={"Content-Length": ["100"]}, status=200)
    assert read_capture(captures) is None
    await write_range(captures, 0, 100, response_headers={"Content-Length": ["100"]}, status=200)
    assert read_capture(captures) == BODY
