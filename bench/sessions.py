"""Measure a warm tool call against a bare MCP SDK server, and the time to open a session."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from bench.harness import measure_latency, print_result, read_memory_mib
from bench.mcp_clients import StdioMcpClient
from hostactors.client import ToolSession
from hostactors.session_plugins.tools import qualify_name
from tests.support.hosts import HOSTACTORS, running_host
from tests.support.sessions import write_probe

SCHEMA = '{"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}'
GREETER_SESSION = """{ tools: ["read_only", "mutating"].map((effect) => tool(effect, {
  effect, inputSchema: SCHEMA, execute: ({ name }) => ({ greeting: `Hello, ${name}` }),
})) }""".replace("SCHEMA", SCHEMA)
SLOW_SESSION = "(await new Promise((done) => setTimeout(done, 200)), { tools: [tool('t')] })"

# The tool is async, because the SDK runs a plain function in a thread, which would slow the baseline.
BARE_SERVER = """
from mcp.server import MCPServer

server = MCPServer("bare")

@server.tool(structured_output=False)
async def greet(name: str) -> str:
    return f'{{"greeting":"Hello, {name}"}}'

server.run()
"""
ROUND_COUNT = 5


def install_probe(host, bot, plugin_id, session):
    host.install_plugin(write_probe(host.home.with_name(plugin_id), plugin_id, session=session))
    host.run("plugin", "enable", plugin_id, "--bot", bot)


def measure_tool_calls(host):
    install_probe(host, "default", "bench.greeter", GREETER_SESSION)
    host.run("plugin", "config", "greeter", "token=a-secret-to-look-for")

    def call_greeter(mcp, tool):
        assert "Hello, Ada" in mcp.call_tool(tool, {"name": "Ada"})

    with (
        StdioMcpClient([sys.executable, "-c", BARE_SERVER], os.environ) as bare_mcp,
        StdioMcpClient([HOSTACTORS, "mcp", "--stdio", "--bot", "default"], host.env) as host_mcp,
    ):
        scenarios = {
            "A bare MCP SDK tool": lambda: call_greeter(bare_mcp, "greet"),
            "A read-only tool by MCP": lambda: call_greeter(
                host_mcp, qualify_name("bench.greeter", "read_only")
            ),
            "A mutating tool by MCP": lambda: call_greeter(
                host_mcp, qualify_name("bench.greeter", "mutating")
            ),
        }
        # Interleave the scenarios, so that system noise affects them equally.
        rounds = [
            [measure_latency(action, 200).p50 for action in scenarios.values()] for _ in range(ROUND_COUNT)
        ]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    for label, median in zip(scenarios, medians, strict=True):
        print_result(label, f"p50 {median:7.2f} ms   {median / medians[0]:.2f} times")
    print_result("Allowed: 1.5 times the bare tool plus 1 ms", f"    {1.5 * medians[0] + 1:7.2f} ms")


def measure_session_open(host):
    host.run("bot", "add", "ten")
    for index in range(10):
        install_probe(host, "ten", f"bench.slow{index}", SLOW_SESSION)

    def open_session():
        with ToolSession(host.client, "ten", chat_id=1) as session:
            assert len(session.tools) == 10, session.skipped

    memory_mib_before = read_memory_mib(host.process.pid)
    print_result("A session of ten warm plugins, 200 ms each", measure_latency(open_session, 20))
    print_result(
        "Memory for each worker", f"{(read_memory_mib(host.process.pid) - memory_mib_before) / 10:.0f} MiB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, running_host(Path(directory, "home")) as host:
        measure_tool_calls(host)
        measure_session_open(host)
