"""Tests file transfers that run in a worker process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from hostactors.downloads.engine import ffmpeg
from hostactors.downloads.engine.runner import Runner, run_single_transfer
from hostactors.downloads.engine.spec import HttpFile, Step, TransferSpec
from hostactors.util.errors import RefusedError
from tests.downloads.engine.helpers import compute_sha256, make_random_bytes, make_spec
from tests.support import media
from tests.support.file_server import File
from tests.support.sessions import is_running, wait_for_process_exit


def start_runner(nursery, **options):
    runner = Runner(**options)
    nursery.start_soon(runner.supervise_workers)
    return runner


def list_worker_pids():
    children_files = Path("/proc/self/task").glob("*/children")
    pids = [int(pid) for path in children_files for pid in path.read_text().split()]
    return [pid for pid in pids if b".worker" in Path(f"/proc/{pid}/cmdline").read_bytes()]


async def test_separate_audio_and_video_are_muxed(server, tmp_path):
    server.add("/v", (media.remux_sample(tmp_path / "v", "-an", "v.mp4") / "v.mp4").read_bytes())
    server.add("/a", (media.remux_sample(tmp_path / "a", "-vn", "a.m4a") / "a.m4a").read_bytes())
    step = Step(
        id="mux", inputs=("v", "a"), extension=".mp4", arguments=ffmpeg.build_copy_arguments(2, ".mp4")
    )
    sources = tuple(HttpFile(id=name, url=f"{server.url}/{name}") for name in "va")
    result = await run_single_transfer(
        TransferSpec(sources=sources, steps=(step,), output="mux"), tmp_path / "work"
    )
    assert media.probe_media(result.path) == (["audio", "video"], media.SAMPLE_SECONDS)
    assert result.sha256 == compute_sha256(Path(result.path).read_bytes())
    assert list_worker_pids() == []


async def test_worker_requests_cookies_from_the_host_and_reports_its_failure(server, tmp_path, nursery):
    async def get_cookies(url):
        return f"path={url.rpartition('/')[2]}"

    spec = make_spec(f"{server.url}/file")
    with pytest.raises(RefusedError, match="HTTP 404"):
        await start_runner(nursery).run_transfer(spec, tmp_path / "work", get_cookies=get_cookies)
    assert server.seen[0].headers["Cookie"] == "path=file"


async def test_cancellation_kills_a_worker_that_is_blocked_on_the_network(server, tmp_path, nursery):
    def cancel_at_half(progress):
        if progress.downloaded_bytes == 50_000:
            scope.cancel()

    file, runner = File(make_random_bytes(100_000), stall_offset=50_000), start_runner(nursery)
    spec = make_spec(server.add("/file", file))
    with trio.CancelScope() as scope:
        await runner.run_transfer(spec, tmp_path / "work", on_progress=cancel_at_half)
    assert scope.cancelled_caught and list_worker_pids() == []
    file.release()
    assert (await runner.run_transfer(spec, tmp_path / "work")).sha256 == compute_sha256(file.body)


async def test_worker_is_reused_only_after_a_success(server, tmp_path):
    async def download_and_get_pid(name):
        result = await runner.run_transfer(make_spec(server.add(f"/{name}", name.encode())), tmp_path / name)
        assert Path(result.path).read_bytes() == name.encode()
        [pid] = list_worker_pids()
        return pid

    async with trio.open_nursery() as nursery:
        runner = start_runner(nursery)
        first_pid = await download_and_get_pid("a")
        assert await download_and_get_pid("b") == first_pid
        with pytest.raises(RefusedError, match="HTTP 404"):
            await runner.run_transfer(make_spec(f"{server.url}/missing"), tmp_path / "missing")
        assert not is_running(first_pid)

        os.kill(idle_pid := await download_and_get_pid("c"), signal.SIGKILL)
        await wait_for_process_exit(idle_pid)
        await download_and_get_pid("d")
        nursery.cancel_scope.cancel()
    assert list_worker_pids() == []


async def test_idle_worker_exits_after_the_timeout(server, tmp_path, nursery):
    runner = start_runner(nursery, idle_timeout_seconds=0.5)
    await runner.run_transfer(make_spec(server.add("/file", b"data")), tmp_path / "work")
    [pid] = list_worker_pids()
    await wait_for_process_exit(pid)


def test_worker_does_not_import_optional_libraries_at_startup():
    script = "import sys, hostactors.downloads.engine.worker; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"trio", "apsw", "m3u8", "cryptography", "wasmtime"} & set(modules.split())
