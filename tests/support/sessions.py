"""`SessionHarness`, an in-process host, and a probe plugin that evaluates JavaScript sent by a test."""

import json
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import pytest
import trio

from hostactors.browsers import RouteOptions
from hostactors.commands.dispatch import dispatch_command
from hostactors.commands.registry import Caller, Role
from hostactors.daemon.host import create_services, run_services
from hostactors.session_plugins.tools import qualify_name
from hostactors.util.data_directory import DataDirectory
from hostactors.util.errors import RefusedError
from hostactors_store import Store
from tests.support.waiting import WAIT_TIMEOUT_SECONDS, wait_until_async

EXAMPLE = Path(__file__).parents[2] / "examples" / "session-plugin"
PROBE = "test.probe"
ADMIN = Caller(Role.ADMIN, session="the admin")
FIELDS = [
    {"key": "greeting", "label": "Greeting", "type": "string", "default": "Hello", "max": 20},
    {"key": "count", "label": "Count", "type": "integer", "min": 1},
    {"key": "token", "label": "Token", "type": "string", "secret": True},
]

# The `run` and `write` tools evaluate their `code` argument. `emit` sends an event to the test, and `waitFor`
# waits for one. The socket is opened at import, so an event is sent before a later kill.
PRELUDE = """
import { once } from "node:events";
import { connect } from "node:net";
import { createInterface } from "node:readline";
const resolvers = [];
const socket = PORT && connect({ host: "127.0.0.1", port: PORT, noDelay: true });
if (socket) {
  await once(socket, "connect");
  createInterface(socket).on("line", (number) => resolvers[Number(number)]());
}
const sendRequest = (line) =>
  new Promise((resolve) => socket.write(`${resolvers.push(resolve) - 1} ${line}\\n`));
const emit = (event) => sendRequest(`emit ${event}`);
const waitFor = (event) => sendRequest(`wait ${event}`);
const shared = {};
const tool = (name, overrides) => ({
  name, description: "A probe.", inputSchema: { type: "object" }, effect: "read_only", access: "all",
  execute: () => name, ...overrides,
});
const provider = (id, overrides) => ({
  id, scope: id, description: "A probe.", pagination: "native",
  search: (request) => ({
    status: "ok", items: [{ id, title: "", summary: JSON.stringify(request) }], hasMore: true,
  }),
  ...overrides,
});
function probes(context) {
  const state = {};
  const execute = (input, signal) => eval(`(async () => { ${input.code} })()`);
  return [tool("run", { execute }), tool("write", { execute, effect: "mutating", access: "admin" })];
}
"""


def make_manifest(plugin_id=PROBE, **overrides):
    document = {"apiVersion": 1, "id": plugin_id, "name": "Probe", "version": "1.0.0"}
    return document | {"description": "For tests.", "author": "Tests", "config": FIELDS} | overrides


def write_probe(
    directory, plugin_id=PROBE, *, session="{ tools: probes(context) }", hooks="", port=0, **overrides
):
    """Write a probe plugin. `session` is a JavaScript expression, `hooks` extra export members."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "hanori.plugin.json").write_text(json.dumps(make_manifest(plugin_id, **overrides)))
    export = (
        f"export default {{ apiVersion: 1, async createSession(context) {{ return {session}; }}, {hooks} }};"
    )
    (directory / "index.mjs").write_text(PRELUDE.replace("PORT", str(port)) + export)
    return directory


def is_running(pid):
    """Return whether `pid` is alive. A zombie counts until its other threads exit and it can be reaped."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except FileNotFoundError, ProcessLookupError:
        return False
    return not ("\nState:\tZ" in status and "\nThreads:\t1\n" in status)


async def wait_for_process_exit(pid):
    await wait_until_async(lambda: not is_running(pid), f"the end of process {pid}")


def assert_refused(code, expected_text=""):
    return pytest.raises(
        RefusedError, check=lambda error: error.code == code and expected_text in error.message
    )


class EventChannel:
    """Named events exchanged between a test and its plugins over loopback."""

    def __init__(self):
        self.received = []
        self._events = defaultdict(trio.Event)

    def emit(self, event):
        self.received.append(event)
        self._events[event].set()

    def count_event(self, event):
        return Counter(self.received)[event]

    async def wait_until(self, event):
        with trio.fail_after(WAIT_TIMEOUT_SECONDS):
            await self._events[event].wait()

    async def serve_connection(self, stream):
        send_lock, buffer = trio.Lock(), b""

        async def send_reply(request_id, event):
            await self._events[event].wait()
            async with send_lock:
                with suppress(trio.BrokenResourceError):
                    await stream.send_all(f"{request_id}\n".encode())

        async with trio.open_nursery() as nursery:
            with suppress(trio.BrokenResourceError):
                async for chunk in stream:
                    *lines, buffer = (buffer + chunk).split(b"\n")
                    for line in lines:
                        request_id, action, event = line.decode().split(" ", 2)
                        self.emit(event if action == "emit" else f"waiting for {event}")
                        nursery.start_soon(send_reply, request_id, event)
            nursery.cancel_scope.cancel()


class SessionHarness:
    """An in-process host that is called through its command registry, with JSON arguments."""

    def __init__(self, directory, events, port):
        self.directory = directory
        self.home = DataDirectory(directory / "home")
        self.events = events
        self.port = port

    @asynccontextmanager
    async def run_host(self):
        self.home.create()
        async with Store.open(Path(self.home.database_file)) as store:
            self.host = await create_services(self.home, store, RouteOptions(), "http://127.0.0.1:1")
            async with run_services(self.host):
                yield self

    async def __call__(self, command, /, caller=ADMIN, **arguments):
        data = await dispatch_command(self.host, caller, command, json.dumps(arguments).encode())
        return json.loads(msgspec.json.encode(data))

    def write_plugin(self, plugin_id=PROBE, **options):
        return write_probe(self.directory / plugin_id, plugin_id, port=self.port, **options)

    async def approve_review(self, review):
        await self("apply_plugin_review", reviewId=review["reviewId"], trustHostAccess=True)

    async def install_plugin(self, plugin_id=PROBE, *, enabled=True, **options):
        await self.approve_review(
            await self("review_plugin_install", source=str(self.write_plugin(plugin_id, **options)))
        )
        if enabled:
            await self.save_configuration(plugin_id, enabled=True)

    async def update_plugin(self, plugin_id=PROBE, **options):
        self.write_plugin(plugin_id, **options)
        await self.approve_review(await self("review_plugin_update", pluginId=plugin_id))

    async def get_state(self, plugin_id=PROBE, bot="default"):
        return await self("get_bot_plugin", bot=bot, pluginId=plugin_id)

    async def get_revisions(self, plugin_id=PROBE, bot="default"):
        state = await self.get_state(plugin_id, bot)
        current_revisions = {"expectedRevision": state["revision"], "manifestHash": state["manifestHash"]}
        return {"bot": bot, "pluginId": plugin_id, **current_revisions}

    async def save_configuration(self, plugin_id=PROBE, bot="default", *, enabled=None, **configuration):
        overrides = {"configuration": configuration} if configuration else {}
        overrides |= {} if enabled is None else {"enabled": enabled}
        return await self("save_bot_plugin", **await self.get_revisions(plugin_id, bot), **overrides)

    async def open_session(self, bot="default", format="mcp", **actor):
        actor = {"chatId": 7, "isAdmin": True} | actor
        return SessionClient(self, await self("open_session", bot=bot, actor=actor, format=format))

    async def get_output(self, plugin_id=PROBE):
        return (await self("get_plugin_output", pluginId=plugin_id))["output"]


class SessionClient:
    def __init__(self, harness, response):
        self.harness = harness
        self.id = response["sessionId"]
        self.tools = response["tools"]
        self.skipped = {plugin["pluginId"]: plugin for plugin in response["skipped"]}

    @property
    def names(self):
        return [
            tool["name"].split("_", 2)[-1] if tool["name"].startswith("plg_") else tool["name"]
            for tool in self.tools
        ]

    async def call_tool_raw(self, name, arguments, **options):
        return await self.harness(
            "call_session_tool", sessionId=self.id, name=name, arguments=arguments, **options
        )

    async def call_tool(self, name, arguments):
        return json.loads((await self.call_tool_raw(name, arguments))["content"])

    async def run_code(self, code, plugin_id=PROBE, tool="run"):
        return await self.call_tool(qualify_name(plugin_id, tool), {"code": code})

    async def run_and_get_execution(self, code, tool="run"):
        outcome = await self.call_tool_raw(qualify_name(PROBE, tool), {"code": code})
        return await self.harness("get_plugin_execution", id=outcome["executionId"])

    async def search(self, **request):
        return await self.call_tool("search", request)

    async def close(self):
        await self.harness("close_session", sessionId=self.id)


async def gather_results(*coroutines):
    """Run `coroutines` concurrently and return their results in order."""
    results = [None] * len(coroutines)

    async def store_result(index):
        results[index] = await coroutines[index]

    async with trio.open_nursery() as nursery:
        for index in range(len(coroutines)):
            nursery.start_soon(store_result, index)
    return results
