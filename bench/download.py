"""Measure download throughput against curl, memory use, and call latency during a download."""

import argparse
import json
import multiprocessing
import random
import re
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.harness import measure_latency, open_harness, print_result, read_memory_mib
from hostactors.limits import MIB
from hostactors_store.downloads import ACTIVE
from tests.support.file_server import FileServer, respond_with_status
from tests.support.plugins import make_manifest, write_plugin
from tests.support.waiting import wait_until

#: The file repeats a random block of this size. It is odd, so a wrong offset changes the hash.
BLOCK_BYTES = 64 * MIB + 4099
THROTTLE_BYTES_PER_SECOND = 4 * MIB
THROTTLED_BYTES = 48 * MIB

PAGE = "await pageApi.send({{resources: {}}});"
HOOKS = "function onPageMessage({resources}) { return {ok: true, resources}; }"


def make_range_route(block_path, size, rate=None):
    """Return a route that uses sendfile, so that the server's CPU use is negligible."""

    def route(request):
        range_match = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        start, end = (int(range_match[1]), int(range_match[2] or size - 1) + 1) if range_match else (0, size)
        range_headers = {"Content-Range": f"bytes {start}-{end - 1}/{size}"} if range_match else {}
        request.begin(
            206 if range_match else 200, range_headers | {"ETag": '"1"', "Content-Length": end - start}
        )
        with block_path.open("rb") as source:
            while start < end:
                chunk_bytes = min(
                    end - start, BLOCK_BYTES - start % BLOCK_BYTES, rate // 50 if rate else size
                )
                time.sleep(chunk_bytes / rate if rate else 0)
                start += request.connection.sendfile(source, start % BLOCK_BYTES, chunk_bytes)

    return route


def run_server(block_path, size, pipe):
    server = FileServer("127.0.0.1")
    server.add("/", respond_with_status(200, b"<!doctype html>", Content_Type="text/html"))
    server.add("/large", make_range_route(block_path, size))
    server.add("/throttled", make_range_route(block_path, THROTTLED_BYTES, THROTTLE_BYTES_PER_SECOND))
    pipe.send(server.url)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with suppress(EOFError):
        pipe.recv()


@contextmanager
def start_file_server(directory, size):
    block_path = directory / "block"
    block_path.write_bytes(random.Random(0).randbytes(BLOCK_BYTES))
    context = multiprocessing.get_context("spawn")
    parent_pipe, child_pipe = context.Pipe()
    context.Process(target=run_server, args=(block_path, size, child_pipe), daemon=True).start()
    with parent_pipe:
        yield parent_pipe.recv()


def publish_resources(harness, url):
    """Publish the server's files, and return their resource IDs by title."""
    files = [
        {"kind": "file", "title": name, "tracks": [{"id": "file", "url": f"{url}/{name}"}]}
        for name in ("large", "throttled")
    ]
    manifest = make_manifest("bench.files", host="127.0.0.1", capabilities=["emit-resource"])
    source = write_plugin(
        harness.directory / "files", manifest, main=HOOKS, page=PAGE.format(json.dumps(files))
    )
    harness.host.install_plugin(source)
    harness.browser.open_tab(url)
    resources = wait_until(lambda: harness.host.run_command("list_resources")["items"])
    return {resource["title"]: resource["id"] for resource in resources}


def time_curl(url):
    """Return the duration in seconds of `curl | sha256sum`, and the hash."""
    started_at = time.perf_counter()
    with subprocess.Popen(["curl", "-sS", "--fail", "--noproxy", "*", url], stdout=subprocess.PIPE) as curl:
        result = subprocess.run(["sha256sum"], stdin=curl.stdout, capture_output=True, text=True, check=True)
    return time.perf_counter() - started_at, result.stdout.split()[0]


def time_download(host, resource_id, sha256, on_started=lambda task: None):
    """Return the seconds from the request until the file is synced under its final name."""
    started_at = time.perf_counter()
    task = host.run_command("create_download", resourceId=resource_id)
    on_started(task)
    while task["state"] in ACTIVE:
        task = host.run_command("get_download", id=task["id"], waitSeconds=30)
    seconds = time.perf_counter() - started_at
    assert task.get("sha256") == sha256, task
    Path(task["outputPath"]).unlink()
    return seconds


def print_comparison(label, size, curl_seconds, seconds):
    speeds = f"{size / MIB / seconds:.0f} MiB/s against {size / MIB / curl_seconds:.0f} MiB/s"
    print_result(label, f"{speeds}   {curl_seconds / seconds:.2f} times")


def main(size):
    with open_harness() as harness, start_file_server(harness.directory, size) as url:
        host, mcp = harness.start_host(), harness.open_mcp_client()
        ids = publish_resources(harness, url)

        def is_running(task):
            return host.run_command("get_download", id=task["id"])["state"] in ACTIVE

        def watch_memory(task):
            while is_running(task):
                with suppress(OSError):  # The worker may end while it is measured.
                    memory.append(read_memory_mib(host.process.pid))
                time.sleep(0.05)

        def time_calls(task):
            while True:
                timing = measure_latency(lambda: harness.invoke_operation(mcp, "noop"), 100)
                if not is_running(task):
                    return
                busy_timings.append(timing)

        curl_seconds, sha256 = time_curl(f"{url}/large")
        memory, busy_timings = [read_memory_mib(host.process.pid)], []
        time_download(host, ids["large"], sha256, watch_memory)
        print_comparison(
            f"{size / MIB:.0f} MiB, against curl | sha256sum",
            size,
            curl_seconds,
            time_download(host, ids["large"], sha256),
        )
        print_result("Memory added, the worker included", f"{max(memory) - memory[0]:.0f} MiB")

        idle_timing = measure_latency(lambda: harness.invoke_operation(mcp, "noop"), 1000)
        time_download(host, ids["large"], sha256, time_calls)
        busy_timing = sorted(busy_timings)[len(busy_timings) // 2]
        print_result("MCP noop, idle", idle_timing)
        print_result(
            "MCP noop, beside the download", f"{busy_timing}   {busy_timing.p50 / idle_timing.p50:.2f} times"
        )

        curl_seconds, sha256 = time_curl(f"{url}/throttled")
        seconds = time_download(host, ids["throttled"], sha256)
        print_comparison("Throttled connections, against one stream", THROTTLED_BYTES, curl_seconds, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=2048, help="the size of the large file")
    main(parser.parse_args().mib * MIB)
