"""Compare hostactors with other tools on one site and browser. `--chart FILE` also plots the ratios.

The peers are installed from npm into `.tools/peers`, without their install scripts. Each tool has its own
browser, and short rounds are interleaved, so that drift in machine speed affects all tools equally.
"""

import argparse
import json
import os
import re
import socket
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from operator import truediv
from pathlib import Path
from typing import NamedTuple

import httpx2

from bench import chart
from bench.harness import (
    WORKLOADS,
    check_reply,
    get_plugin_id,
    measure_interleaved,
    measure_throughput,
    open_harness,
    print_result,
    read_memory_mib,
)
from bench.mcp_clients import HttpMcpClient, StdioMcpClient
from tests.support.hosts import HOSTACTORS
from tests.support.waiting import wait_until

PINNED_VERSIONS = {
    "@playwright/mcp": "0.0.88",
    "chrome-devtools-mcp": "1.17.0",
    "@jackwener/opencli": "1.1.1",
}
PEERS_DIRECTORY = Path(__file__).parent.parent / ".tools" / "peers"
MODULES = PEERS_DIRECTORY / "node_modules"
OPENCLI = MODULES / "@jackwener" / "opencli"
OPENCLI_PORT = 19825  # Hard-coded in its extension.

OURS, PLAYWRIGHT, DEVTOOLS, OPENCLI_NAME = "hostactors", "Playwright MCP", "chrome-devtools-mcp", "OpenCLI"
TAB_COUNT = 8

#: `(label, metric, peer)`. Every metric is a cost, so the ratio is the peer's value divided by ours.
REPORT_ROWS = [
    ("MCP noop, p50", "noop", PLAYWRIGHT),
    ("MCP search, p50", "search", PLAYWRIGHT),
    ("MCP large, p50", "large", PLAYWRIGHT),
    ("MCP search, p99", "search p99", PLAYWRIGHT),
    ("MCP search, p50", "search", DEVTOOLS),
    ("MCP large, p50", "large", DEVTOOLS),
    ("8 tabs, ms for each search", "tabs", PLAYWRIGHT),
    ("One shell call, p50", "shell", OPENCLI_NAME),
    ("MCP start, p50", "start", DEVTOOLS),
    ("tools/list, KB", "listing", PLAYWRIGHT),
    ("Memory after load, MiB", "memory", PLAYWRIGHT),
]


def install_peers():
    manifest, expected_manifest = (
        PEERS_DIRECTORY / "package.json",
        json.dumps({"private": True, "dependencies": PINNED_VERSIONS}),
    )
    if not MODULES.exists() or manifest.read_text() != expected_manifest:
        PEERS_DIRECTORY.mkdir(parents=True, exist_ok=True)
        manifest.write_text(expected_manifest)
        options = ["--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run(["npm", "install", *options], cwd=PEERS_DIRECTORY, check=True)


def make_peer_environment(harness):
    """Return an environment with a private HOME, and with update checks and telemetry disabled."""
    opt_out_variables = (
        "CI",
        "CHROME_DEVTOOLS_MCP_NO_USAGE_STATISTICS",
        "CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS",
    )
    return {"PATH": os.environ["PATH"], "HOME": str(harness.directory)} | dict.fromkeys(
        opt_out_variables, "1"
    )


class Server(NamedTuple):
    """An MCP server that is attached to its own browser."""

    argv: list
    env: dict
    #: Takes a client and a workload name, and runs that workload.
    call: Callable
    #: The process whose memory is measured. Defaults to the server process.
    pid: int | None = None


def set_up_hostactors(harness):
    host = harness.start_host()
    # The harness's HTTP requests loaded the web server. Restart, to measure a host that serves only MCP.
    host.stop()
    host.start()
    wait_until(lambda: any(page["ready"] for page in host.run_json("pages")))
    harness.session_ids = [host.run_json("pages")[0]["pageSessionId"]]
    return Server([HOSTACTORS, "mcp", "--stdio"], host.env, harness.invoke_operation, host.process.pid)


def set_up_playwright(harness):
    harness.open_only_tab()
    return Server(make_playwright_argv(harness), make_peer_environment(harness), evaluate_by_playwright)


def make_playwright_argv(harness):
    argv = ["node", MODULES / "@playwright/mcp/cli.js", "--cdp-endpoint", harness.browser.cdp_url]
    return [*argv, "--timeout-settle", "0", "--snapshot-mode", "none", "--codegen", "none", "--no-webmcp"]


def evaluate_by_playwright(mcp, name):
    return mcp.call_tool("browser_evaluate", {"function": WORKLOADS[name].function})


def set_up_devtools(harness):
    harness.open_only_tab()
    argv = ["node", MODULES / ".bin/chrome-devtools-mcp", "--slim", "--browserUrl", harness.browser.cdp_url]
    return Server(
        [*argv, "--no-usage-statistics", "--no-performance-crux"],
        make_peer_environment(harness),
        lambda mcp, name: mcp.call_tool("evaluate", {"script": f"({WORKLOADS[name].function})()"}),
    )


def benchmark_one_tab(stack):
    factories = {OURS: set_up_hostactors, PLAYWRIGHT: set_up_playwright, DEVTOOLS: set_up_devtools}
    servers = {tool: factory(stack.enter_context(open_harness())) for tool, factory in factories.items()}
    clients = {
        tool: stack.enter_context(StdioMcpClient(server.argv, server.env)) for tool, server in servers.items()
    }

    def call_tool(name, tool):
        check_reply(servers[tool].call(clients[tool], name), name)

    def start_and_list_tools(tool):
        with StdioMcpClient(servers[tool].argv, servers[tool].env) as mcp:
            return mcp.run_request("tools/list", {})

    for name in WORKLOADS:
        for tool, timing in measure_interleaved(
            partial(call_tool, name), servers, round_count=12, calls_per_round=25
        ).items():
            yield from ((tool, name, timing.p50), (tool, f"{name} p99", timing.p99))
    for tool, server in servers.items():
        yield tool, "memory", read_memory_mib(server.pid or clients[tool].process.pid)
        yield tool, "listing", len(json.dumps(start_and_list_tools(tool), separators=(",", ":"))) / 1000
    for tool, timing in measure_interleaved(
        start_and_list_tools, (OURS, DEVTOOLS), round_count=7, calls_per_round=1
    ).items():
        yield tool, "start", timing.p50


def benchmark_eight_tabs(stack):
    hostactors_harness, peer_harness = (
        stack.enter_context(open_harness()),
        stack.enter_context(open_harness()),
    )
    hostactors_harness.start_host(tabs=TAB_COUNT)
    rates = {
        OURS: partial(measure_throughput, hostactors_harness, hostactors_harness.open_mcp_client()),
        PLAYWRIGHT: set_up_playwright_tabs(peer_harness),
    }
    rounds = [{tool: measure_rate(seconds=1) for tool, measure_rate in rates.items()} for _ in range(7)]
    for tool in rates:
        yield tool, "tabs", 1000 / statistics.median(rates[tool] for rates in rounds[1:])


def set_up_playwright_tabs(harness):
    """Open one HTTP session per tab, and return a function that measures calls per second.

    A Playwright session has only one current tab.
    """
    harness.open_tabs(TAB_COUNT)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    argv = [
        *make_playwright_argv(harness),
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--shared-browser-context",
    ]
    server = subprocess.Popen(
        argv, env=make_peer_environment(harness), cwd=harness.directory, stderr=subprocess.PIPE
    )
    harness.stack.callback(server.kill)
    next(line for line in server.stderr if b"Listening" in line)
    sessions = [HttpMcpClient(port) for _ in range(TAB_COUNT)]
    for tab, mcp in enumerate(sessions):
        index = re.search(rf"(\d+).*tab={tab}", mcp.call_tool("browser_tabs", {"action": "list"}))[1]
        mcp.call_tool("browser_tabs", {"action": "select", "index": int(index)})

    def search_until(deadline, mcp):
        completed_count = 0
        while time.perf_counter() < deadline:
            check_reply(evaluate_by_playwright(mcp, "search"), "search")
            completed_count += 1
        return completed_count

    def measure_rate(seconds):
        started_at = time.perf_counter()
        with ThreadPoolExecutor(TAB_COUNT) as threads:
            completed_count = sum(threads.map(partial(search_until, started_at + seconds), sessions))
        return completed_count / (time.perf_counter() - started_at)

    return measure_rate


def benchmark_shell(stack):
    hostactors_harness = stack.enter_context(open_harness())
    argv = [HOSTACTORS, "call", get_plugin_id(0), "search", "--limit", "100", "--json"]
    commands = {OURS: (argv, hostactors_harness.start_host().env), OPENCLI_NAME: set_up_opencli(stack)}

    def run_search(tool):
        argv, env = commands[tool]
        check_reply(subprocess.check_output(argv, env=env, text=True), "search")

    for tool, timing in measure_interleaved(run_search, commands, round_count=10, calls_per_round=3).items():
        yield tool, "shell", timing.p50


def set_up_opencli(stack):
    """Start OpenCLI, and return the argv and the environment of its search command."""
    socket.create_server(("127.0.0.1", OPENCLI_PORT)).close()  # Fails if the user's daemon is running.
    harness = stack.enter_context(open_harness(f"--load-extension={OPENCLI / 'extension'}"))
    env = make_peer_environment(harness)
    daemon = subprocess.Popen(["node", OPENCLI / "dist/daemon.js"], env=env, stderr=subprocess.DEVNULL)
    harness.stack.callback(daemon.kill)
    http = httpx2.Client(base_url=f"http://127.0.0.1:{OPENCLI_PORT}", trust_env=False, timeout=60)

    def is_connected():
        try:
            return http.get("/status").json()["extensionConnected"]
        except httpx2.ConnectError:
            time.sleep(0.1)

    wait_until(is_connected, "OpenCLI's extension")
    http.post(
        "/command", json={"id": "1", "workspace": "site:bench", "action": "navigate", "url": harness.site}
    )
    adapters = harness.directory / ".opencli/clis/bench"
    adapters.mkdir(parents=True)
    (adapters / "package.json").write_text('{"type": "module"}')
    expression = json.dumps(f"({WORKLOADS['search'].function})()")
    (adapters / "search.js").write_text(
        f"import {{ cli }} from '{(OPENCLI / 'dist/registry.js').as_uri()}';\n"
        "cli({site: 'bench', name: 'search', strategy: 'cookie', browser: true, navigateBefore: false, "
        f"args: [], func: (page) => page.evaluate({expression})}});"
    )
    return ["node", OPENCLI / "dist/main.js", "bench", "search", "-f", "json"], env


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="./dev bench peers", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    install_peers()

    samples = defaultdict(list)
    for part in (benchmark_one_tab, benchmark_eight_tabs, benchmark_shell) * options.rounds:
        with ExitStack() as stack:
            for tool, metric, value in part(stack):
                samples[tool, metric].append(value)
    bars = []
    for label, metric, peer in REPORT_ROWS:
        ours, theirs = (statistics.median(samples[tool, metric]) for tool in (OURS, peer))
        # Machine speed drifts between rounds, so compute each ratio within one round.
        ratios = list(map(truediv, samples[peer, metric], samples[OURS, metric], strict=True))
        ratio, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
        print_result(
            f"{label}, against {peer}", f"{ours:7.2f} against {theirs:7.2f}: {ratio:.2f} times ({spread})"
        )
        bars.append((label, peer, ratio))
    if options.chart:
        options.chart.write_text(chart.render_ratios(bars))
