"""Compare a host that has 100 plugins of 20 operations with a host that has one plugin."""

from bench.harness import measure_latency, open_harness, print_result
from bench.timing import compare_paired, time_action
from tests.support.plugins import make_manifest, make_object_schema, make_operation, write_plugin

PLUGIN_COUNT, OPERATION_COUNT, SCRIPT_BYTES = 100, 20, 200_000
VERBS = ("search", "list", "read", "post", "follow")


def install_many_plugins(harness):
    schema = make_object_schema(
        query={"type": "string", "description": "What to look for."}, page={"type": "integer"}
    )
    for site_index in range(PLUGIN_COUNT):
        operations = {
            f"{VERBS[index % len(VERBS)]}-{index}": make_operation(
                name=f"{VERBS[index % len(VERBS)]} on site {site_index}",
                description=f"Works with topic{index} of the site, and returns one page of what it finds.",
                inputSchema=schema,
                outputSchema=make_object_schema(items={"type": "array", "items": schema}),
            )
            for index in range(OPERATION_COUNT)
        }
        manifest = make_manifest(
            f"many.site{site_index}", host=f"site{site_index}.test", operations=operations
        )
        page = f"const table = '{'x' * SCRIPT_BYTES}';"
        harness.host.install_plugin(
            write_plugin(harness.directory / f"site{site_index}", manifest, page=page)
        )


def time_host_start(harness):
    harness.host.stop()
    duration_ms = time_action(harness.host.start)
    harness.refresh_session_ids()
    return duration_ms


def time_page_load(harness):
    harness.tabs[0].reload_page()
    return harness.tabs[0].wait_for("performance.getEntriesByType('navigation')[0].loadEventEnd")


if __name__ == "__main__":
    with open_harness() as small_harness, open_harness() as large_harness:
        small_harness.start_host()
        large_harness.start_host()
        install_many_plugins(large_harness)
        print_result(
            "Host start-up",
            compare_paired(time_host_start, small_harness, large_harness, rounds=10).format_ratio(),
        )
        print_result(
            "Page load",
            compare_paired(time_page_load, small_harness, large_harness, rounds=80).format_ratio(),
        )

        clients = {harness: harness.open_mcp_client() for harness in (small_harness, large_harness)}
        for harness in clients:
            harness.refresh_session_ids()
        comparison = compare_paired(
            lambda harness: time_action(lambda: harness.invoke_operation(clients[harness], "search")),
            small_harness,
            large_harness,
            rounds=300,
        )
        print_result("MCP search", comparison.format_ratio())
        query = {"query": "search topic5"}
        print_result(
            "Catalogue search",
            measure_latency(lambda: clients[large_harness].call_tool("list_plugin_operations", query)),
        )
        sizes = [len(str(mcp.run_request("tools/list", {}))) for mcp in clients.values()]
        print_result("tools/list", "{} characters, then {}".format(*sizes))
