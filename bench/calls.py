"""Measure call latency, batches, a full history, memory, idle CPU and throughput."""

import time
from functools import partial

from bench.harness import (
    WORKLOADS,
    measure_interleaved,
    measure_latency,
    measure_throughput,
    open_harness,
    print_result,
    read_cpu_seconds,
    read_memory_mib,
)
from bench.timing import compare_paired, run_parts, time_action
from hostactors.limits.calls import CALL_LIMITS


def run_batch(harness, mcp):
    items = [harness.make_request("noop")] * CALL_LIMITS.batch_items_max
    reply = mcp.call_tool("invoke_plugin_batch", {"items": items, "waitSeconds": 30})
    assert f'"counts":{{"succeeded":{len(items)}}}' in reply, reply


def benchmark_latency():
    with open_harness() as harness:
        host, mcp = harness.start_host(), harness.open_mcp_client()
        actions = {
            f"MCP {name}": partial(harness.invoke_operation, mcp, name)
            for name in (*WORKLOADS, "rewritten", "write")
        }
        for name, workload in WORKLOADS.items():
            expression = f"Promise.resolve(({workload.function})()).then(JSON.stringify)"
            actions[f"DevTools alone, {name}"] = partial(harness.tabs[0].evaluate_js, expression)
        for label, timing in measure_interleaved(
            lambda label: actions[label](), actions, round_count=12, calls_per_round=25
        ).items():
            print_result(label, timing)
        for name in ("noop", "write"):
            status_before = host.run_command("get_status")
            for _ in range(100):
                harness.invoke_operation(mcp, name)
            status_after = host.run_command("get_status")
            commits, syncs = (
                (status_after[kind] - status_before[kind]) / 100 for kind in ("commits", "syncs")
            )
            print_result(f"Each {name}", f"{commits:.1f} commits, {syncs:.1f} syncs")


def benchmark_batch():
    with open_harness() as harness:
        harness.start_host()
        print_result(
            "A batch of 32 noops",
            measure_latency(partial(run_batch, harness, harness.open_mcp_client()), 100),
        )


def benchmark_history():
    with open_harness() as empty_harness, open_harness() as full_harness:
        empty_harness.start_host()
        host = full_harness.start_host()
        clients = {harness: harness.open_mcp_client() for harness in (empty_harness, full_harness)}
        while host.run_command("list_plugin_executions", limit=1)["total"] < CALL_LIMITS.history_records_max:
            run_batch(full_harness, clients[full_harness])
        comparison = compare_paired(
            lambda harness: time_action(partial(harness.invoke_operation, clients[harness], "noop")),
            empty_harness,
            full_harness,
            300,
        )
        print_result("MCP noop with history empty, then full", comparison.format_ratio())
        print_result("Memory of the host and its workers", f"{read_memory_mib(host.process.pid):.0f} MiB")

        cpu_seconds_before = read_cpu_seconds(host.process.pid)
        time.sleep(5)
        print_result(
            "CPU in 5 idle seconds",
            f"{1000 * (read_cpu_seconds(host.process.pid) - cpu_seconds_before):.1f} ms",
        )


def benchmark_tabs():
    with open_harness() as harness:
        harness.start_host(tabs=8)
        mcp = harness.open_mcp_client()
        measure_throughput(harness, mcp, seconds=1)
        print_result("MCP search in 8 tabs", f"{measure_throughput(harness, mcp):.0f} calls/s")


if __name__ == "__main__":
    run_parts(
        latency=benchmark_latency, batch=benchmark_batch, history=benchmark_history, tabs=benchmark_tabs
    )
