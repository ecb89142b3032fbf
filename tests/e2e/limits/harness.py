"""A real host whose peak memory is monitored, and a well-behaved control page."""

from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import trio
from msgspec import Raw

from hostactors_bridge.server.client import PageClient
from tests.support import transports
from tests.support.plugins import make_manifest, make_object_schema, make_operation, write_plugin

PLUGIN_ID = "test.site"
ORIGIN = "https://site.test"
_TEXT_SCHEMA = make_object_schema(text={"type": "string"})
_HOOK = """function onPageMessage(message) {
  for (const deadline = Date.now() + (message.busyMs ?? 0); Date.now() < deadline; );
  return {ok: true, data: message.data};
}"""


class MonitoredHost:
    """A host with one plugin, whose `echo` returns its input through a hook."""

    def __init__(self, host, directory):
        self.host = host
        echo_operation = make_operation(inputSchema=_TEXT_SCHEMA, outputSchema=_TEXT_SCHEMA, cancellable=True)
        host.install_plugin(
            write_plugin(directory, make_manifest(PLUGIN_ID, operations={"echo": echo_operation}), main=_HOOK)
        )
        socket_info = host.run_command("get_page_socket", origin=ORIGIN)
        self.socket_url, (self.script,) = socket_info["url"], socket_info["scripts"]
        trio.run(self._warm_up_transports)

    async def _warm_up_transports(self):
        """Load lazy imports and grow the stack now, so that no test counts them as a request's cost."""
        async with transports.connect_http(self.host) as send_command:
            await send_command(
                "invoke_plugin_operation", make_echo_call(input={"text": Raw(make_nested_json(100_000))})
            )
        for connect_transport in (transports.connect_mcp_stdio, transports.connect_mcp_http):
            async with connect_transport(self.host) as send_command:
                await send_command("list_page_sessions", {})

    @contextmanager
    def assert_memory_growth(self, mib_max):
        """Assert that the block raises the host's peak memory by at most `mib_max`, and that it survives."""
        pid = self.host.process.pid
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak resident size.
        initial_peak_mib, initial_cpu_ms = _read_peak_mib(pid), _read_cpu_ms(pid)
        yield
        growth_mib = _read_peak_mib(pid) - initial_peak_mib
        print(f"peak +{growth_mib:.0f} MiB, CPU {_read_cpu_ms(pid) - initial_cpu_ms} ms")
        assert growth_mib <= mib_max
        assert self.host.run_command("get_status")["pid"] == pid

    @asynccontextmanager
    async def open_control_page(self):
        """Yield a function that calls a well-behaved page and asserts that the call succeeds."""
        page = PageClient(self.script, ORIGIN, {"echo": lambda invoke: bytes(invoke.input)})

        async def call_page():
            execution = await self.invoke_echo(page.session_id, waitSeconds=50)
            assert execution["state"] == "succeeded", execution

        async with trio.open_nursery() as nursery:
            nursery.start_soon(page.run, self.socket_url)
            await self.wait_until_ready(page.session_id)
            yield call_page
            nursery.cancel_scope.cancel()

    async def wait_until_ready(self, session_id):
        await trio.to_thread.run_sync(lambda: self.host.wait_for_pages(pageSessionId=session_id))

    async def invoke_echo(self, session_id, **options):
        return await self.run_command(
            "invoke_plugin_operation", **make_echo_call(pageSessionId=session_id), **options
        )

    async def run_command(self, command, **arguments):
        return await trio.to_thread.run_sync(lambda: self.host.run_command(command, **arguments))


def make_echo_call(**fields):
    return {"pluginId": PLUGIN_ID, "operationId": "echo", "input": {"text": "hello"}} | fields


def make_nested_json(depth):
    return "[" * depth + "]" * depth


def _read_cpu_ms(pid):
    """Return the CPU time of `pid`, including exited threads, with a resolution of 10 ms."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return 10 * (int(fields[11]) + int(fields[12]))


def _read_peak_mib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
