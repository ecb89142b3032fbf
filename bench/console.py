"""Measure the console's load time with a full history, and its effect on call throughput."""

import statistics
import time

from bench.harness import open_harness, print_result, read_cpu_seconds
from hostactors.limits.calls import CALL_LIMITS

ROUND_COUNT = 7
ROUND_SECONDS = 4

# Resolves to the ms from a change of `location.hash` until `expected_text` is painted.
TIME_NAVIGATION_JS = """new Promise((resolve) => {{
    const startedAt = performance.now();
    location.hash = "{fragment}";
    const checkText = () => document.querySelector("main").textContent.includes("{expected_text}")
        ? setTimeout(() => resolve(performance.now() - startedAt)) : requestAnimationFrame(checkText);
    requestAnimationFrame(checkText);
}})"""


def open_console(harness, fragment):
    tab = harness.browser.open_tab(harness.host.run_command("create_console_link"))
    tab.wait_for("Boolean(document.querySelector('.card'))")
    tab.evaluate_js(f"location.hash = '{fragment}'")
    return tab


def benchmark_full_history(harness):
    tab = open_console(harness, "#/")
    steps = {
        "Open": ("#/history", "1–50 of 10,000"),
        "Filter, matching none": ("#/history?state=failed", "Nothing matches"),
        "Filter, matching all": ("#/history?state=succeeded", "1–50 of 10,000"),
        "Last page": ("#/history?offset=9950", "9,951–10,000"),
        "": ("#/bots", "No jobs yet"),
    }
    times = {name: [] for name in steps}
    for _ in range(ROUND_COUNT):
        for name, (fragment, expected_text) in steps.items():
            times[name].append(
                tab.evaluate_js(TIME_NAVIGATION_JS.format(fragment=fragment, expected_text=expected_text))
            )
    for name in filter(None, steps):
        print_result(f"History of 10,000: {name}", f"{statistics.median(times[name]):.0f} ms")

    tab.evaluate_js("location.hash = '#/'")
    time.sleep(1)
    cpu_seconds_before = read_cpu_seconds(harness.host.process.pid)
    time.sleep(5)
    print_result(
        "Host CPU in 5 idle seconds",
        f"{1000 * (read_cpu_seconds(harness.host.process.pid) - cpu_seconds_before):.1f} ms",
    )
    tab.close()


def measure_call_rate(harness, mcp):
    completed_count, started_at = 0, time.perf_counter()
    while time.perf_counter() < started_at + ROUND_SECONDS:
        harness.invoke_operation(mcp, "search")
        completed_count += 1
    return completed_count / (time.perf_counter() - started_at)


def benchmark_console_overhead(harness, mcp, view, fragment):
    """Print the ratio of call throughput with the console open and closed, in alternating rounds."""
    ratios = []
    for _ in range(ROUND_COUNT):
        # A blank tab puts the site's tab in the background, as the console does.
        tab = harness.browser.open_tab("about:blank")
        closed_rate = measure_call_rate(harness, mcp)
        tab.close()
        tab = open_console(harness, fragment)
        time.sleep(1)
        ratios.append(measure_call_rate(harness, mcp) / closed_rate)
        tab.close()
    ratio_range = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print_result(
        f"Calls per second, {view} open against closed",
        f"{statistics.median(ratios):.2f} times ({ratio_range})",
    )


if __name__ == "__main__":
    with open_harness("--lang=en-US") as harness:
        host, mcp = harness.start_host(), harness.open_mcp_client()
        items = [harness.make_request("noop")] * CALL_LIMITS.batch_items_max
        while host.run_command("list_plugin_executions", limit=1)["total"] < CALL_LIMITS.history_records_max:
            mcp.call_tool("invoke_plugin_batch", {"items": items, "waitSeconds": 30})
        benchmark_full_history(harness)
        benchmark_console_overhead(harness, mcp, "Home", "#/")
        benchmark_console_overhead(harness, mcp, "History", "#/history")
