"""The production actors and SQLite on a mock clock, with fake pages whose frames a test writes.

Nothing here uses a thread, so trio's `MockClock` may advance whenever all tasks are blocked. Each method of
`ActorHarness` and `FakePage` returns after the host has handled all of its consequences.
"""

import functools
import itertools
import math
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
import trio
from msgspec import Raw
from trio.testing import wait_all_tasks_blocked

from hostactors.actors.access import AccessPolicy
from hostactors.actors.changes import ChangeNotifier
from hostactors.actors.history import History
from hostactors.actors.page_directory import PageDirectory
from hostactors.actors.page_registry import PageRegistry
from hostactors.actors.ports import MappedResult
from hostactors.actors.scheduler import SchedulerActor
from hostactors.actors.service import ExecutionService
from hostactors.commands.dispatch import dispatch_command
from hostactors.commands.registry import Caller, Role
from hostactors.contract.plugins.catalogue import Catalogue
from hostactors.installations.registry import InstallationRegistry
from hostactors.limits.calls import CALL_LIMITS
from hostactors.util.errors import RefusedError
from hostactors_bridge import protocol
from hostactors_bridge.link import Identity, LinkClosedError
from hostactors_store.actor import Store, StoreActor
from hostactors_store.database import open_database
from tests.support.plugins import make_manifest, make_object_schema, make_operation, make_plugin

PLUGIN, ORIGIN = "test.site", "https://site.test"
URL = f"{ORIGIN}/home"
HOUR, DAY = 3600, 86400
EPOCH_MS = 1_800_000_000_000

_TEXT, _PERSISTED_TEXT = {"type": "string"}, {"type": "string", "x-persist": True}
_SCHEMAS = {
    "inputSchema": make_object_schema(q=_TEXT, topic=_PERSISTED_TEXT),
    "outputSchema": make_object_schema(
        text=_TEXT,
        title=_PERSISTED_TEXT,
        items={"type": "array", "items": _TEXT},
        tags={"type": "array", "items": _TEXT},
    ),
}
OPERATIONS = {
    name: make_operation(**_SCHEMAS, **fields)
    for name, fields in {
        "read": {"safeRetry": True, "cancellable": True},
        "write": {"effects": ["page"], "cancellable": True},
        "uncancellable": {"effects": ["page"]},
        "reloading": {"effects": ["read", "page"], "allowReload": True, "cancellable": True},
        "short-timeout": {"timeoutSeconds": 5},
        "long-timeout": {"timeoutSeconds": 1800, "cancellable": True},
        "persisted": {"persistResult": True},
        "short-ttl": {"persistResult": True, "resultTTLSeconds": 60},
        "private": {"requiresLogin": True},
        "article": {"pageMatch": [{"host": "site.test", "path": "/articles/*"}]},
        "manual": {"automation": False},
    }.items()
}


@functools.cache
def get_plugin(plugin_id=PLUGIN, **preferences):
    return make_plugin(make_manifest(plugin_id, operations=OPERATIONS), **preferences)


async def get_error_code(request):
    with pytest.raises(RefusedError) as error:
        await request
    return error.value.code


class FakeDatabaseThread:
    """Runs the store actor's groups on the event loop, with optional delays before and after each."""

    def __init__(self):
        self.before_commit = self.after_commit = None
        self.is_killed = False
        self._delay_scope = trio.CancelScope()

    async def run_blocking(self, function):
        await self._wait_for_hook(self.before_commit)
        function()
        await self._wait_for_hook(self.after_commit)

    def kill(self):
        self.is_killed = True
        self._delay_scope.cancel()

    async def _wait_for_hook(self, hook):
        if hook and not self.is_killed:
            with trio.CancelScope() as self._delay_scope:
                await hook()


class FakeLink:
    def __init__(self, identity, on_frame, on_close):
        self.identity = identity
        self.is_open, self.delivers_frames = True, True
        self._on_frame, self._on_close = on_frame, on_close
        self._send_channel, self._receive_channel = trio.open_memory_channel(math.inf)
        self._session_ended = False

    def send_to_host(self, frame):
        if self.is_open:
            self._send_channel.send_nowait(frame)
        return self.is_open

    def disconnect(self, *, session_ended):
        if self.is_open:
            self.is_open, self._session_ended = False, session_ended
            self._send_channel.close()

    async def receive_frame(self):
        try:
            return await self._receive_channel.receive()
        except trio.EndOfChannel:
            raise LinkClosedError(session_ended=self._session_ended) from None

    def send_nowait(self, frame):
        if self.is_open and self.delivers_frames:
            self._on_frame(frame)
        return self.is_open and self.delivers_frames

    def close(self):
        if self.is_open:
            self.disconnect(session_ended=True)
            self._on_close()


class FakePorts:
    """Replaces hooks and resources. A test may replace `hook` and add to `action_inputs`."""

    def __init__(self):
        self.action_inputs = {}

    async def hook(self, execution_id, data):
        return MappedResult(data)

    async def map_result(self, operation, page, execution_id, data):
        return await self.hook(execution_id, data)

    async def handle_message(self, plugin, page, message):
        return bytes(message)

    def end_session(self, session_id):
        pass

    async def get_action_input(self, plugin_id, operation_id, resource_id, action_id):
        if (resource_id, action_id) not in self.action_inputs:
            raise RefusedError("invalid_resource", "No such action.")
        return self.action_inputs[resource_id, action_id]


class ActorHost:
    """The actors of a host. They can be killed, and started again on the same database."""

    def __init__(self, nursery, db, plugins, limits=CALL_LIMITS):
        self.nursery, self.db, self.limits = nursery, db, limits
        self.catalogue = Catalogue(plugins)
        self.ports = FakePorts()
        self.data_directory = SimpleNamespace(location="HOME", log_file="LOG")
        self.installations = InstallationRegistry(Path(), [], [])
        #: How far the wall clock is ahead of the monotonic clock, as after a suspend.
        self.skew_seconds = 0
        self.log_error = lambda plugin_id, source, message: None
        self._links, self._session_numbers = [], itertools.count(1)

    def now_ms(self):
        return EPOCH_MS + round(1000 * (trio.current_time() + self.skew_seconds))

    async def start(self):
        await self.nursery.start(self._run)

    async def _run(self, task_status):
        self._stopped, self.disk = trio.Event(), FakeDatabaseThread()
        store_actor = StoreActor(self.db, self.disk.run_blocking)
        self.store = Store(store_actor)
        async with trio.open_nursery() as store_nursery:
            store_nursery.start_soon(store_actor.run)
            with store_actor.requests:
                await self._run_actors(task_status)
        self._stopped.set()

    async def _run_actors(self, task_status):
        changes, limits, ports, now_ms = ChangeNotifier(), self.limits, self.ports, self.now_ms
        self.history = await History.load(self.store, changes, limits, now_ms, self.log_error)
        self.access = access = await AccessPolicy.load(self.store, self.catalogue)
        self.pages = PageDirectory()
        self.scheduler = scheduler = SchedulerActor(self.pages, access, changes, limits, now_ms)
        self.executions = ExecutionService(self.history, access, scheduler, ports, changes, limits, b"secret")
        self.page_registry = PageRegistry(access, scheduler, ports, limits)
        async with trio.open_nursery() as self.tasks:
            for component in (self.history.retention, scheduler, self.executions, self.page_registry):
                self.tasks.start_soon(component.run)
            task_status.started()

    async def kill(self):
        """Simulate SIGKILL: block all further database writes and frames to pages."""
        for link in self._links:
            link.disconnect(session_ended=False)
        self._links.clear()
        self.db.set_commit_hook(lambda: True)
        self.disk.kill()
        self.tasks.cancel_scope.cancel()
        await self._stopped.wait()
        self.db.set_commit_hook(None)

    def install_plugins(self, *plugins):
        self.catalogue = Catalogue(
            [*(self.catalogue.installed | {new_plugin.id: new_plugin for new_plugin in plugins}).values()]
        )
        self.executions.set_catalogue(self.catalogue)
        self.page_registry.end_outdated_sessions()

    def create_identity(self, plugin_id, url=URL, profile=""):
        generation = self.catalogue.installed[plugin_id].generation
        session_id = f"{next(self._session_numbers):032x}"
        return Identity(session_id, plugin_id, "page", generation, ORIGIN, url, "devtools", profile)

    def open_link(self, identity, on_frame, on_close):
        link = FakeLink(identity, on_frame, on_close)
        self._links.append(link)
        self.page_registry.accept_link(link)
        return link

    def refuse_writes(self, enabled=True):
        self.db.pragma("query_only", enabled)


class ActorHarness(ActorHost):
    """Sends requests through the command registry, as every interface does."""

    async def restart(self, **limits):
        await self.kill()
        self.limits = msgspec.structs.replace(self.limits, **limits)
        await self.start()
        await wait_all_tasks_blocked()

    async def advance_clock(self, seconds):
        await trio.sleep(seconds)
        await wait_all_tasks_blocked()

    def stall_disk(self):
        """Block the store until the returned event is set."""
        resumed_event = trio.Event()
        self.disk.before_commit = resumed_event.wait
        return resumed_event

    async def open_page(self, plugin_id=PLUGIN, *, url=URL, profile="", handlers=OPERATIONS, **state):
        page = FakePage(self, self.create_identity(plugin_id, url, profile))
        page.connect()
        await page.send_frames(protocol.Handlers(frozenset(handlers)))
        await page.set_state(**{"url": url, "ready": True} | state)
        return page

    async def run_command(self, name, /, role=Role.AUTOMATION, **arguments):
        try:
            return await dispatch_command(self, Caller(role), name, arguments)
        finally:
            await wait_all_tasks_blocked()

    async def run_console_command(self, name, /, **arguments):
        return await self.run_command(name, Role.CONSOLE, **arguments)

    @staticmethod
    def make_item(operation_id="read", page=None, **fields):
        item = {"pluginId": PLUGIN, "operationId": operation_id, "input": {}}
        if page is not None:
            item |= {"pluginId": page.identity.plugin_id, "pageSessionId": page.id}
        return item | fields

    async def submit_call(self, operation_id="read", page=None, **fields):
        """Submit a call and return its execution ID."""
        item = self.make_item(operation_id, page, **fields)
        return (await self.run_command("invoke_plugin_operation", **item)).execution_id

    async def submit_batch(self, items, **fields):
        return await self.run_command("invoke_plugin_batch", items=items, **fields)

    async def get_execution(self, execution_id):
        return await self.run_command("get_plugin_execution", id=execution_id)

    async def get_outcome(self, execution_id):
        execution = await self.get_execution(execution_id)
        return execution.state, execution.certainty, execution.error_code

    async def cancel_execution(self, execution_id):
        await self.run_command("cancel_plugin_execution", id=execution_id)

    async def list_execution_ids(self, **filters):
        history_page = await self.run_command("list_plugin_executions", **filters)
        return [item.execution_id for item in history_page.items]


class FakePage:
    def __init__(self, harness, identity):
        self.harness, self.identity, self.id = harness, identity, identity.session_id
        self.state, self.revision, self.closed_by_host = {}, "", False
        self._received_frames, self._invoke_revisions = [], {}

    def connect(self):
        self.link = self.harness.open_link(
            self.identity, self._on_frame, lambda: setattr(self, "closed_by_host", True)
        )

    def _on_frame(self, frame):
        self._received_frames.append(frame)
        if isinstance(frame, protocol.Invoke):
            self._invoke_revisions[frame.execution_id] = frame.revision

    def assert_received(self, *frame_types):
        """Assert that exactly these frames arrived since the last check, and return the last one."""
        frames = self.take_frames()
        assert [type(frame) for frame in frames] == list(frame_types)
        return frames[-1] if frames else None

    def take_frames(self):
        frames, self._received_frames = self._received_frames, []
        return frames

    async def send_frames(self, *frames):
        for frame in frames:
            self.link.send_to_host(frame)
        await wait_all_tasks_blocked()

    async def set_state(self, **changes):
        """Send the page's state and return the host's reply, which `assert_received` ignores."""
        self.state |= changes
        await self.send_frames(protocol.State(0, **self.state))
        replies = [
            received_frame
            for received_frame in self._received_frames
            if isinstance(received_frame, protocol.Reply) and not received_frame.id
        ]
        for reply in replies:
            self._received_frames.remove(reply)
            if not reply.error:
                self.revision = msgspec.json.decode(reply.data)["revision"]
        return replies[0] if replies else None

    def get_frame_ids(self, execution_id):
        """Return the execution ID and the revision for a frame about that execution."""
        return execution_id, self._invoke_revisions.get(execution_id, self.revision)

    async def send_claim(self, execution_id):
        await self.send_frames(protocol.Claim(*self.get_frame_ids(execution_id)))

    async def accept_offer(self, execution_id):
        """Expect the execution's `Invoke`, claim it, expect its `Grant`, and return the `Invoke`."""
        invoke = self.assert_received(protocol.Invoke)
        assert invoke.execution_id == execution_id
        await self.send_claim(execution_id)
        self.assert_received(protocol.Grant)
        return invoke

    async def start_call(self, operation_id="read", **fields):
        execution_id = await self.harness.submit_call(operation_id, self, **fields)
        await self.accept_offer(execution_id)
        return execution_id

    async def send_progress(self, execution_id, progress=None):
        await self.send_frames(protocol.Progress(*self.get_frame_ids(execution_id), progress))

    async def send_report(self, execution_id, outcome="succeeded", data=None, **fields):
        data = Raw(msgspec.json.encode({} if data is None else data))
        await self.send_frames(protocol.Report(*self.get_frame_ids(execution_id), outcome, data, **fields))

    async def complete_call(self, operation_id="read", data=None, outcome="succeeded", **fields):
        execution_id = await self.start_call(operation_id, **fields)
        await self.send_report(execution_id, outcome, data)
        return execution_id

    async def request_reload(self, execution_id):
        """Return the ticket, or None if the host refuses."""
        await self.send_frames(protocol.Reload(1, *self.get_frame_ids(execution_id)))
        reply = self.assert_received(protocol.Reply)
        return None if reply.error else msgspec.json.decode(reply.data)["ticket"]

    async def disconnect(self):
        self.link.disconnect(session_ended=False)
        await wait_all_tasks_blocked()

    async def reconnect(self):
        self.connect()
        await wait_all_tasks_blocked()

    async def close(self):
        self.link.disconnect(session_ended=True)
        await wait_all_tasks_blocked()


@asynccontextmanager
async def open_harness(path=None):
    db = open_database(path)
    async with trio.open_nursery() as nursery:
        harness = ActorHarness(nursery, db, [get_plugin()])
        await harness.start()
        await wait_all_tasks_blocked()
        yield harness
        await harness.kill()
    db.close()
