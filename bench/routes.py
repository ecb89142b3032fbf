"""Measure route overhead: calls through the extension, unmatched traffic, and many large plugins.

Arguments select parts by the names at the end of this file.
"""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from bench.harness import (
    StdioMcpClient,
    check_reply,
    get_plugin_id,
    open_harness,
    print_result,
    write_bench_plugin,
)
from bench.timing import compare_paired, run_parts, time_action
from hostactors_bridge.limits import LIMITS
from tests.support.bridge import HARNESS_CLASSES, PROXY_BYPASS_FLAG, make_script
from tests.support.bridge_site import serve_site
from tests.support.chromium import run_in_background, start_blocking_chromium
from tests.support.hosts import HOSTACTORS, running_host
from tests.support.plugins import make_manifest, write_plugin
from tests.support.ports import reserve_port
from tests.support.waiting import wait_until

TIME_REQUESTS_JS = """(async () => {
  const startedAt = performance.now();
  await Promise.all(Array.from({length: 200}, async (_, n) => (await fetch(`/asset/${n}`)).text()));
  return performance.now() - startedAt;
})()"""
LOAD_MS_JS = "performance.getEntriesByType('navigation')[0].loadEventEnd"


def generate_script(kilobytes):
    return "".join(
        f"function work{index}(x) {{ return [x, {index}].map(String).join(); }}\n"
        for index in range(17 * kilobytes)
    )


def wait_for_content_scripts():
    """Wait until the tabs no longer have the per-tab script copies that are injected after an install."""
    time.sleep(2 * LIMITS.content_script_overlap_seconds + 1)


@contextmanager
def start_paired_host():
    """Yield a harness, and a host that is connected to its browser only through the extension."""
    with tempfile.TemporaryDirectory() as directory, running_host(Path(directory) / "home") as host:
        pairing = host.run_json("extension")
        with open_harness(f"--load-extension={pairing['folder']}") as harness:
            host.install_plugin(write_bench_plugin(harness.directory, get_plugin_id(0)))
            harness.browser.pair_extension(pairing["code"])
            yield harness, host


def benchmark_calls():
    def time_search(mcp):
        call = {"pluginId": get_plugin_id(0), "operationId": "search", "input": {}, "waitSeconds": 30}
        return time_action(lambda: check_reply(mcp.call_tool("invoke_plugin_operation", call), "search"))

    with (
        start_paired_host() as (harness, host),
        StdioMcpClient([HOSTACTORS, "mcp", "--stdio"], host.env) as by_extension,
    ):
        harness.start_host()
        host.wait_for_pages()
        comparison = compare_paired(time_search, harness.open_mcp_client(), by_extension, rounds=1000)
    print_result("MCP search by DevTools, then by the extension", comparison.format_difference())


def compare_requests(label, harness, rounds):
    """Compare the harness's tab, which runs a plugin, with the same page in a browser without a host."""

    def time_page_load(tab):
        tab.reload_page()
        return tab.evaluate_js(f"{TIME_REQUESTS_JS}.then((ms) => ms + {LOAD_MS_JS})")

    with start_blocking_chromium(harness.directory / "alone") as plain_browser:
        comparison = compare_paired(
            time_page_load, plain_browser.open_tab(harness.site), *harness.tabs, rounds
        )
    print_result(f"200 unmatched requests, {label}", comparison.format_ratio())


def benchmark_requests():
    with open_harness() as harness:
        host = harness.start_host()
        for site_index in range(5):
            other_manifest = make_manifest(f"bench.other{site_index}", host=f"site{site_index}.test")
            host.install_plugin(
                write_plugin(
                    harness.directory / other_manifest["id"], other_manifest, page=generate_script(200)
                )
            )
        wait_for_content_scripts()
        compare_requests("1 MB of page scripts", harness, rounds=80)


def write_observer_plugin(directory):
    manifest = make_manifest("bench.watcher", host="127.0.0.1", capabilities=["observe-response"])
    manifest["match"] = [{"path": "/api/*"}]
    return write_plugin(directory / "watcher", manifest, main="function onObservation() {}")


def benchmark_hook():
    with open_harness() as harness:
        harness.start_host().install_plugin(write_observer_plugin(harness.directory))
        compare_requests("a hook on /api/*", harness, rounds=20)


def benchmark_hook_by_extension():
    with start_paired_host() as (harness, host):
        host.install_plugin(write_observer_plugin(harness.directory))
        harness.open_tabs(1)
        host.wait_for_pages(pluginId=get_plugin_id(0))
        compare_requests("a hook, by the extension", harness, rounds=80)


def benchmark_hook_by_proxy():
    port = reserve_port()
    with open_harness(f"--proxy-server=127.0.0.1:{port}", f"{PROXY_BYPASS_FLAG};<-loopback>") as harness:
        host = harness.stack.enter_context(
            running_host(harness.directory / "home", "--headless", "--proxy", port)
        )
        host.install_plugin(write_observer_plugin(harness.directory))
        wait_until(lambda: host.run_command("route_status")["proxy"]["state"] == "listening")
        harness.open_tabs(1)
        compare_requests("a hook, by the proxy", harness, rounds=20)


def benchmark_page_loads(route):
    """Compare page loads with one script registered, and with scripts for 99 other sites as well."""
    comparisons = {
        "100 plugins of 200 KB": make_scripts(100, 200),
        "100 imports of 1 MB": make_scripts(100, 1000, may_start_late=True),
    }
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name,
        serve_site(Path(name)) as site,
        run_in_background(HARNESS_CLASSES[route].start_harness(Path(name) / "one", site)) as small_harness,
        run_in_background(HARNESS_CLASSES[route].start_harness(Path(name) / "many", site)) as large_harness,
    ):

        def time_page_load(tab):
            tab.reload_page()
            assert tab.wait_for("window.ran") == ["probe"]
            return tab.wait_for(LOAD_MS_JS)

        tabs = [
            harness.browser.open_tab(site.url(scheme="http")) for harness in (small_harness, large_harness)
        ]
        for label, (matching_script, *other_scripts) in comparisons.items():
            small_harness.set_scripts(matching_script)
            large_harness.set_scripts(matching_script, *other_scripts)
            if route == "devtools":
                wait_for_content_scripts()
            print_result(
                f"Page load, {label}, {route.partition('-')[0]}",
                compare_paired(time_page_load, *tabs, rounds=100).format_ratio(),
            )


def make_scripts(count, kilobytes, **fields):
    """Return `count` scripts. Only the first matches the loaded page."""
    matching_script = make_script(source=generate_script(kilobytes), **fields)
    return [
        matching_script,
        *(
            make_script(f"other{index}", f"site{index}.test", source=matching_script.source, **fields)
            for index in range(1, count)
        ),
    ]


if __name__ == "__main__":
    run_parts(
        calls=benchmark_calls,
        requests=benchmark_requests,
        hook=benchmark_hook,
        hook_by_extension=benchmark_hook_by_extension,
        hook_by_proxy=benchmark_hook_by_proxy,
        loads=lambda: benchmark_page_loads("devtools"),
        loads_by_extension=lambda: benchmark_page_loads("extension"),
        loads_by_proxy=lambda: benchmark_page_loads("proxy-websocket"),
    )
