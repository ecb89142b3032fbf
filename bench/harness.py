"""Shared benchmark set-up (a site, a browser, a host with a plugin) and measurement functions."""

import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.mcp_clients import StdioMcpClient, get_result_text
from bench.timing import time_action
from tests.support.chromium import start_blocking_chromium
from tests.support.hosts import HOSTACTORS, running_host
from tests.support.plugins import make_manifest, make_object_schema, make_operation, write_plugin


class Workload(NamedTuple):
    function: str
    #: A substring that every reply must contain.
    expected: str


WORKLOADS = {
    "noop": Workload("() => ({title: document.title})", "Signed in"),
    "search": Workload("() => fetch('/api/search').then((reply) => reply.json())", "result-20"),
    "large": Workload("() => fetch('/api/large').then((reply) => reply.json())", "result-100"),
}
#: The same page functions, as an operation with an effect and as one whose hook rewrites the result.
_VARIANTS = {"write": WORKLOADS["noop"], "rewritten": WORKLOADS["large"]}
_HOOK = """function onPageMessage({operationId, data}) {
  return {ok: true, data: operationId === "rewritten" ? {items: data.items.toReversed()} : data};
}"""

_TEXT = {"type": "string"}
_ITEM = make_object_schema(
    id=_TEXT | {"x-persist": True}, title=_TEXT, url=_TEXT, rank={"type": "integer"}, summary=_TEXT
)
_OUTPUT = make_object_schema(title=_TEXT, items={"type": "array", "items": _ITEM})


def get_plugin_id(tab_index):
    """Return the plugin ID for a tab index. A plugin runs two calls at once, so two tabs share one."""
    return f"bench.site{tab_index // 2}"


def write_bench_plugin(directory, plugin_id):
    """Write a plugin that uses a mapping hook, output validation and a persisted projection."""
    operations = {name: make_operation(outputSchema=_OUTPUT, persistResult=True) for name in WORKLOADS}
    operations["rewritten"] = operations["large"]
    operations["write"] = make_operation(outputSchema=_OUTPUT, effects=["page"])
    functions = {name: workload.function for name, workload in (WORKLOADS | _VARIANTS).items()}
    page = "".join(
        f"pageApi.operations.handle('{name}', async () => ({{data: await ({function})()}}));\n"
        for name, function in functions.items()
    )
    return write_plugin(
        directory / plugin_id,
        make_manifest(plugin_id, host="127.0.0.1", operations=operations),
        main=_HOOK,
        page=page + "addEventListener('DOMContentLoaded', () => pageApi.operations.setState({ready: true}));",
    )


@contextmanager
def serve_benchmark_site():
    argv = ["node", Path(__file__).with_name("site.mjs")]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


class BenchmarkHarness:
    def __init__(self, stack, *browser_flags):
        self.stack = stack
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.site = stack.enter_context(serve_benchmark_site())
        self.browser = stack.enter_context(start_blocking_chromium(self.directory, *browser_flags))

    def open_tabs(self, count):
        self.tabs = [self.browser.open_tab(f"{self.site}/?tab={tab_index}") for tab_index in range(count)]

    def open_only_tab(self):
        """Load the site in the browser's only tab, for tools that cannot select a tab."""
        (tab,) = self.tabs = self.browser.list_tabs()
        tab.navigate_to(self.site)

    def start_host(self, tabs=1):
        self.host = self.stack.enter_context(
            running_host(self.directory / "home", "--cdp", self.browser.cdp_url)
        )
        for plugin_id in {get_plugin_id(tab_index) for tab_index in range(tabs)}:
            self.host.install_plugin(write_bench_plugin(self.directory, plugin_id))
        self.open_tabs(tabs)
        self.refresh_session_ids()
        return self.host

    def refresh_session_ids(self):
        self.session_ids = [
            self.host.wait_for_pages(
                pluginId=get_plugin_id(tab_index), pageUrl=f"{self.site}/?tab={tab_index}"
            )[0]["pageSessionId"]
            for tab_index in range(len(self.tabs))
        ]

    def make_request(self, name, tab_index=0):
        page = {"pluginId": get_plugin_id(tab_index), "pageSessionId": self.session_ids[tab_index]}
        return page | {"operationId": name, "input": {}, "limit": 100}

    def open_mcp_client(self):
        return self.stack.enter_context(StdioMcpClient([HOSTACTORS, "mcp", "--stdio"], self.host.env))

    def invoke_operation(self, mcp, name, tab_index=0):
        reply = mcp.call_tool(
            "invoke_plugin_operation", self.make_request(name, tab_index) | {"waitSeconds": 30}
        )
        return check_reply(reply, name)


@contextmanager
def open_harness(*browser_flags):
    with ExitStack() as stack:
        yield BenchmarkHarness(stack, *browser_flags)


def check_reply(reply, name):
    assert (WORKLOADS.get(name) or _VARIANTS[name]).expected in reply, reply[:500]
    return reply


class Timing(NamedTuple):
    p50: float
    p99: float

    def __str__(self):
        return f"p50 {self.p50:7.2f} ms   p99 {self.p99:7.2f} ms"

    @classmethod
    def from_durations(cls, times):
        return cls(statistics.median(times), sorted(times)[int(0.99 * (len(times) - 1))])


def measure_latency(action, count=300):
    for _ in range(max(1, count // 10)):
        action()
    return Timing.from_durations([time_action(action) for _ in range(count)])


def measure_interleaved(action, subjects, round_count, calls_per_round):
    """Return a `Timing` of `action(subject)` for each subject.

    Each round calls it `calls_per_round` times for one subject after another. An extra first round is
    warm-up.
    """
    times = {subject: [] for subject in subjects}
    for _ in range(1 + round_count):
        for subject in subjects:
            times[subject] += [time_action(partial(action, subject)) for _ in range(calls_per_round)]
    return {
        subject: Timing.from_durations(durations[calls_per_round:]) for subject, durations in times.items()
    }


def measure_throughput(harness, mcp, seconds=4):
    """Return the searches per second, with one call in flight per tab."""

    def send_search(tab_index):
        arguments = harness.make_request("search", tab_index) | {"waitSeconds": 30}
        tabs_by_request_id[
            mcp.send_request("tools/call", {"name": "invoke_plugin_operation", "arguments": arguments})
        ] = tab_index

    tabs_by_request_id, completed_count, started_at = {}, 0, time.perf_counter()
    for tab_index in range(len(harness.tabs)):
        send_search(tab_index)
    while tabs_by_request_id:
        request_id, result = mcp.receive_response()
        check_reply(get_result_text(result), "search")
        tab_index, completed_count = tabs_by_request_id.pop(request_id), completed_count + 1
        if time.perf_counter() < started_at + seconds:
            send_search(tab_index)
    return completed_count / (time.perf_counter() - started_at)


def read_memory_mib(pid):
    """Return the resident memory of `pid` and its descendants."""
    directory = Path(f"/proc/{pid}")
    process_mib = int((directory / "statm").read_text().split()[1]) * 4096 / 2**20
    children = (child for task in directory.glob("task/*/children") for child in task.read_text().split())
    return process_mib + sum(map(read_memory_mib, children))


def read_cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def print_result(label, value):
    print(f"{label:<52}{value}", flush=True)
