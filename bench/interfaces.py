"""Time every command through the shell, MCP, HTTP and the Python client, on a new and a full host.

`./dev bench interfaces [new|full] [common|rare|registry]` runs one part. A full host has the maximum number
of executions, resources and downloads, and 2,000 operations.
"""

import http.client
import json
import os
import pty
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import termios
import time
import urllib.request
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import apsw
import msgspec
from msgspec.structs import replace

from bench import command_scenarios as scenarios
from bench.catalogue import install_many_plugins
from bench.harness import print_result, serve_benchmark_site, write_bench_plugin
from bench.mcp_clients import StdioMcpClient
from hostactors.commands.registry import COMMANDS, Role
from hostactors.limits.calls import CALL_LIMITS
from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors_store import downloads, executions, resources
from tests.support import bilibili
from tests.support.chromium import start_blocking_chromium
from tests.support.console_plugins import GALLERY, NOTES, write_gallery_plugin, write_notes_plugin
from tests.support.file_server import File, serve_files
from tests.support.hosts import HOSTACTORS, running_host
from tests.support.plugins import make_manifest, write_plugin
from tests.support.services import TELEGRAM_TOKEN, serve_fake_services
from tests.support.shell_commands import iter_shell_commands
from tests.support.waiting import wait_until

TERMINAL_SIZE = (40, 120)


class HostFixture:
    """A host with one record of each type, and a tab on a test site."""

    def __init__(self, stack):
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        services = stack.enter_context(serve_fake_services())
        file_server = stack.enter_context(serve_files())
        browser = stack.enter_context(start_blocking_chromium(self.directory))
        self.host = stack.enter_context(
            running_host(self.directory / "home", "--cdp", browser.cdp_url, env=services.env)
        )
        self.url = file_server.add("/", File(b"<!doctype html><title>Signed in</title>", "text/html"))
        with serve_benchmark_site() as origin:
            for path in ("/api/search", "/api/large"):
                request = urllib.request.Request(origin + path, headers={"Cookie": "login=yes"})
                file_server.add(path, urllib.request.urlopen(request).read())
        file_server.add("/endless.bin", File(bytes(200_000), stall_offset=100_000))
        file_server.add("/still.png", File(bytes(100_000), "image/png"))
        for path in ("/text.txt", "/small.bin"):
            file_server.add(path, b"words " * 10_000)

        self.host.install_plugin(write_bench_plugin(self.directory, scenarios.BENCH_PLUGIN_ID))
        self.host.install_plugin(write_gallery_plugin(self.directory / "gallery"))
        self.host.install_plugin(write_notes_plugin(self.directory / "notes"))
        self.host.install_plugin(bilibili.PLUGIN_ID)
        self.host.run("plugin", "config", NOTES, "token=the right token")
        self.host.run("plugin", "enable", NOTES)
        bot = bilibili.BotClient(self.host, **bilibili.ALL_FEATURES | {"asrAllowExport": True})
        self.job = bot.wait_for_job(
            bot.call_tool("transcribe_audio", sourceUrl=services.bilibili.add_video().bvid)
        )["id"]
        self.telegram_token = TELEGRAM_TOKEN

        self.tab = browser.open_tab(self.url)
        self.publish_resources()

    def publish_resources(self):
        # A plugin becomes ready only in a document that loads after the host has attached to its tab.
        wait_until(lambda: self.host.run_command("list_page_sessions"))
        self.tab.reload_page()
        self.host.wait_for_pages(2)
        [self.endless_resource] = self.resolve_file("endless.bin")["resourceIds"]
        [self.resource] = self.resolve_file("small.bin")["resourceIds"]
        text = self.resolve_file("text.txt")
        [self.artifact], [self.task] = text["artifactIds"], text["downloadTaskIds"]
        self.host.run_command("get_download", id=self.task, **scenarios.WAIT)

    def resolve_file(self, name):
        request = scenarios.make_request("resolve", GALLERY, id=name)
        return self.host.run_command("invoke_plugin_operation", **request, **scenarios.WAIT)

    def write_spare_plugin(self, version):
        settings = {"properties": {"size": {"type": "integer"}}}
        manifest = make_manifest("test.spare", version=f"{version}.0.0", settingsSchema=settings)
        return str(write_plugin(self.directory / f"spare{version}", manifest))

    def make_temporary_path(self):
        return str(self.directory / f"draft{secrets.token_hex(4)}")

    def fill_database(self):
        """Fill the stopped host's database with copied records. Creating them by calls would take minutes."""
        install_many_plugins(self)
        call = replace(self.host.client.call(scenarios.BENCH_PLUGIN_ID, "noop"), result=None)
        self.host.stop()
        with closing(apsw.Connection(str(self.host.home / "operations.db"))) as db, db:
            entry, task = resources.load_entry(db, self.resource), downloads.load_task(db, self.task)
            for _ in range(CALL_LIMITS.history_records_max):
                record_copy = replace(call, execution_id=secrets.token_hex(16))
                executions.insert_executions(db, [record_copy], None, [executions.Attempt()])
                executions.update_execution(db, record_copy, held=False)
            for _ in range(DOWNLOAD_LIMITS.resources_max):
                resources.save_entry(
                    db, replace(entry, resource=replace(entry.resource, id=secrets.token_hex(16)))
                )
            for _ in range(DOWNLOAD_LIMITS.finished_max):
                downloads.save_task(db, replace(task, id=secrets.token_hex(16)))
        self.host.start()
        self.publish_resources()


class TimingRecorder:
    def __init__(self):
        self.times = defaultdict(lambda: defaultdict(list))

    @contextmanager
    def time_block(self, label, transport):
        started_at = time.perf_counter()
        yield
        self.times[label][transport].append(1000 * (time.perf_counter() - started_at))

    def get_medians(self, label):
        return {transport: statistics.median(times) for transport, times in self.times[label].items()}


def run_in_pipe(argv, env):
    return subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True)


def run_on_terminal(argv, env):
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, TERMINAL_SIZE)
    with subprocess.Popen(argv, env=env, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd) as process:
        os.close(slave_fd)
        output = b""
        with suppress(OSError):
            while chunk := os.read(master_fd, 2**16):
                output += chunk
    os.close(master_fd)
    # Discard the progress bar's output.
    return subprocess.CompletedProcess(argv, process.returncode, output.rpartition(b"\x1b[K")[2], b"")


def time_shell(fixture, scenario, transports, rounds):
    recorder, baseline_command = TimingRecorder(), f"call {scenarios.BENCH_PLUGIN_ID} noop"

    def run_cli(transport, *argv, exit_code=0):
        label = re.sub(r"\S*/\S*", "…", re.sub(r"\b[0-9a-f-]{32,}\b", "ID", " ".join(argv)))
        with recorder.time_block(label, transport):
            result = transports[transport]([HOSTACTORS, *argv], fixture.host.env)
        assert result.returncode == exit_code, result
        return result.stdout

    for _ in range(rounds):
        for transport in transports:
            # Repeat the baseline often, so that drift in machine speed affects it equally.
            for _ in range(3):
                run_cli(transport, *baseline_command.split())
            scenario(partial(run_cli, transport), fixture)
    print_result(
        "p50 in ms, and relative to a noop call", "".join(f"{transport:>16}" for transport in transports)
    )
    baseline_ms = recorder.get_medians(baseline_command)
    for label in recorder.times:
        print_result(
            label,
            "".join(
                f"{ms:9.1f} {ms / baseline_ms[transport]:5.1f}x"
                for transport, ms in recorder.get_medians(label).items()
            ),
        )
    return set(recorder.times)


def time_registry_commands(fixture, rounds):
    host, recorder = fixture.host, TimingRecorder()
    connection = http.client.HTTPConnection(urlsplit(host.session["url"]).netloc)

    def post_request(path, body, token=""):
        connection.request("POST", path, body, {"Authorization": f"Bearer {token}"})
        return connection.getresponse().read()

    def send_by_http(name, arguments):
        return post_request(f"/api/{name}", msgspec.json.encode(arguments), tokens[COMMANDS[name].role])

    def send_by_mcp(name, arguments):
        return mcp.run_request("tools/call", {"name": name, "arguments": arguments})["content"][0]["text"]

    def send_by_python(name, arguments):
        return {"code": 1, "data": host.client.command(name, Any, **arguments)}

    def send_by_cli(name, arguments):
        argv = [HOSTACTORS, "cli", *COMMANDS[name].cli.split(), "--args", json.dumps(arguments)]
        result = run_in_pipe(argv, host.env)
        return result.stdout or result.stderr

    transports = {"HTTP": send_by_http, "Python": send_by_python, "MCP": send_by_mcp, "cli": send_by_cli}

    def send_command(transport, name, label_suffix="", /, **arguments):
        with recorder.time_block(f"{name} {label_suffix}", transport):
            reply = transports[transport](name, arguments)
        envelope = reply if isinstance(reply, dict) else json.loads(reply)
        assert envelope["code"] == 1, (name, transport, envelope)
        return envelope["data"]

    code = host.run_command("create_console_link").partition("=")[2]
    tokens = {
        Role.AUTOMATION: host.session["token"],
        Role.ADMIN: (host.home / "admin.token").read_text().strip(),
        Role.CONSOLE: json.loads(post_request("/console/unlock", code))["data"],
    }
    with StdioMcpClient([HOSTACTORS, "mcp", "--stdio"], host.env) as mcp:
        for scenario, transport_names in (
            (scenarios.run_tool_commands, list(transports)),
            (scenarios.run_automation_commands, ["HTTP", "Python"]),
            (scenarios.run_admin_commands, ["HTTP"]),
            (scenarios.run_console_commands, ["HTTP"]),
        ):
            for transport in transport_names * rounds:
                scenario(partial(send_command, transport), fixture)
    scenarios.run_final_console_commands(partial(send_command, "HTTP"), fixture)
    print_result("p50 in ms", "".join(f"{transport:>9}" for transport in transports))
    for label in recorder.times:
        print_result(label, "".join(f"{ms:9.1f}" for ms in recorder.get_medians(label).values()))
    return set(recorder.times)


def time_stop(fixture):
    started_at = time.perf_counter()
    fixture.host.run("stop")
    print_result("stop", f"{1000 * (time.perf_counter() - started_at):9.1f}")
    return {"stop"}


def assert_all_commands_timed(timed_labels):
    for name in [*COMMANDS, *(" ".join(argv) for argv, _ in iter_shell_commands())]:
        if name in scenarios.NOT_TIMED:
            print_result(name, f"not timed: it {scenarios.NOT_TIMED[name]}")
        else:
            assert any(f"{label} ".startswith(f"{name} ") for label in timed_labels), (
                f"no scenario times {name}"
            )


PARTS = {
    "common": lambda fixture: time_shell(
        fixture,
        scenarios.run_common_shell_commands,
        {"pipe": run_in_pipe, "terminal": run_on_terminal},
        rounds=7,
    ),
    "rare": lambda fixture: time_shell(
        fixture, scenarios.run_rare_shell_commands, {"pipe": run_in_pipe}, rounds=3
    ),
    "registry": lambda fixture: time_registry_commands(fixture, rounds=5),
}
SIZES = ("new", "full")

if __name__ == "__main__":
    selected = sys.argv[1:]
    if not set(selected) <= {*SIZES, *PARTS}:
        sys.exit(__doc__)
    parts = [name for name in PARTS if name in selected] or list(PARTS)
    for size in [name for name in SIZES if name in selected] or SIZES:
        with ExitStack() as stack:
            fixture, timed_labels = HostFixture(stack), set()
            if size == "full":
                fixture.fill_database()
            for part in parts:
                print(f"\nA {size} host: {part}")
                timed_labels |= PARTS[part](fixture)
            timed_labels |= time_stop(fixture)
    if parts == list(PARTS):
        assert_all_commands_timed(timed_labels)
