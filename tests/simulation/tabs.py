"""A tab that follows the page protocol, with handlers that are slow, ignore aborts, fail or reload."""

import itertools
import math
from dataclasses import dataclass, field

import msgspec
import trio
from msgspec import Raw

from hostactors_bridge import protocol
from hostactors_bridge.link import Link
from tests.support.actors import OPERATIONS, URL

_HANDLERS = protocol.Handlers(frozenset(OPERATIONS))
_DURATIONS = (0, 0, 0, 0.001, 0.002, 0.3, 0.3, 2, 2, 8, 130)
_REASONS = (None, None, "not_found", "rate_limited", "challenge", "login_required")
_LOST = object()


@dataclass(eq=False)
class Invocation:
    invoke: protocol.Invoke
    context: str
    phase: str = "claimed"
    aborted: trio.Event = field(default_factory=trio.Event)
    #: The link that carried its grant, and whether the host may have released its lease since.
    granted_on: Link | None = None
    lease_released: bool = False

    @property
    def frame_ids(self):
        return self.invoke.execution_id, self.invoke.revision


class Tab:
    def __init__(self, scenario, plugin_id, context="", ticket=""):
        self.scenario, self.plugin_id, self.context, self.ticket = scenario, plugin_id, context, ticket
        self.identity = scenario.host.create_identity(plugin_id)
        self.runs = {}
        self.cancel_scope = trio.CancelScope()
        self._random = scenario.random
        self._send, self._frames = trio.open_memory_channel(math.inf)
        self._numbers = itertools.count(1)
        self._reload_requests, self._reports, self._unsent = {}, [], []
        self._revision, self._state_id, self._pending_invokes = "", 0, []
        self._frozen_until = 0
        scenario.tabs.append(self)
        self._connect()
        scenario.nursery.start_soon(self._run)

    # Actions of the scenario.

    def navigate_in_place(self):
        self.context = f"item {next(self._numbers)}"
        self._send_state()

    def freeze(self, seconds):
        self._frozen_until = trio.current_time() + seconds

    def lose_link(self, *, with_frames):
        self.link.disconnect(session_ended=False)
        while with_frames and self._frames.statistics().current_buffer_used:
            self._frames.receive_nowait()
        self._send.send_nowait(_LOST)

    def close(self, *, detected=True):
        """Close the tab. If `detected` is false, the route cannot confirm that the document was unloaded."""
        if self in self.scenario.tabs:
            self.scenario.tabs.remove(self)
            self.link.disconnect(session_ended=detected)
            self.cancel_scope.cancel()

    def repeat_report(self):
        if self._reports:
            self.link.send_to_host(self._random.choice(self._reports))

    def mark_leases_released(self):
        for invocation in self.runs.values():
            invocation.lease_released = True

    # The page SDK.

    def _connect(self):
        self.link = self.scenario.host.open_link(self.identity, self._on_sent, self.close)
        self.link.send_to_host(_HANDLERS)
        self._send_state()
        for report in self._unsent:
            self.link.send_to_host(report)
        self._unsent = []

    def _send_state(self):
        self._state_id = next(self._numbers)
        self.link.send_to_host(
            protocol.State(self._state_id, URL, "", True, "unknown", self.context, self.ticket)
        )

    def _on_sent(self, frame):
        self._send.send_nowait(frame)
        if isinstance(frame, protocol.Grant) and (invocation := self.runs.get(frame.execution_id)):
            invocation.granted_on = self.link
            self.scenario.on_grant(self, frame.execution_id)

    async def _wait_until_unfrozen(self):
        if trio.current_time() < self._frozen_until:
            await trio.sleep_until(self._frozen_until)

    async def _run(self):
        with self.cancel_scope:
            async with trio.open_nursery() as self._handlers:
                async for frame in self._frames:
                    await self.scenario.simulate_latency()
                    await self._wait_until_unfrozen()
                    if frame is not _LOST:
                        self._handle_frame(frame)
                    elif not self.link.is_open:
                        await self._reconnect()

    async def _reconnect(self):
        self._reload_requests.clear()
        self._pending_invokes.clear()
        for invocation in list(self.runs.values()):
            if invocation.phase != "reloading":
                self._abort(invocation)
        offline_seconds = self._random.choice((0, 0.001, 0.3, 5))
        await trio.sleep(offline_seconds)
        await self.scenario.wait_for_host()
        await trio.lowlevel.checkpoint_if_cancelled()  # The tab may have been closed in this round.
        self._connect()

    def _handle_frame(self, frame):
        match frame:
            case protocol.Invoke() if self._state_id:
                self._pending_invokes.append(frame)
            case protocol.Invoke():
                self._handle_invoke(frame)
            case protocol.Grant(execution_id) if (
                invocation := self.runs.get(execution_id)
            ) and invocation.phase == "claimed":
                invocation.phase = "running"
                self.scenario.oracle.check_start(
                    execution_id, self._get_token(invocation), invocation.invoke.reload_count
                )
                self._handlers.start_soon(self._run_handler, invocation)
            case protocol.Abort(execution_id) if execution_id in self.runs:
                self._abort(self.runs[execution_id])
            case protocol.Abort(execution_id, revision):
                self._pending_invokes = [
                    invoke for invoke in self._pending_invokes if invoke.execution_id != execution_id
                ]
                self.link.send_to_host(protocol.Report(execution_id, revision, "cancelled"))
            case protocol.Ping():
                for invocation in self.runs.values():
                    self.link.send_to_host(protocol.Progress(*invocation.frame_ids))
            case protocol.Reply(self._state_id):
                self._apply_revision(msgspec.json.decode(frame.data)["revision"])
            case protocol.Reply(number) if number in self._reload_requests:
                self._handle_reload_reply(self._reload_requests.pop(number), frame)

    def _apply_revision(self, revision):
        self._revision, self._state_id = revision, 0
        for invocation in list(self.runs.values()):
            if invocation.invoke.revision != revision:
                self._abort(invocation)
        while self._pending_invokes:
            self._handle_invoke(self._pending_invokes.pop(0))

    def _handle_invoke(self, invoke):
        invocation = self.runs[invoke.execution_id] = Invocation(invoke, self.context)
        if invoke.revision == self._revision:
            self.link.send_to_host(protocol.Claim(*invocation.frame_ids))
        else:
            self._abort(invocation)

    def _abort(self, run):
        run.aborted.set()
        if run.phase != "running":
            self._send_report(run, "cancelled")

    def _send_report(self, run, outcome, **fields):
        if self.runs.get(run.invoke.execution_id) is not run:
            return
        del self.runs[run.invoke.execution_id]
        if run.context != self.context:
            self.scenario.oracle.stale.add(run.invoke.execution_id)
        report = protocol.Report(*run.frame_ids, "cancelled" if run.aborted.is_set() else outcome, **fields)
        self._reports.append(report)
        if not self.link.send_to_host(report):
            self._unsent.append(report)

    # The plugin's handlers.

    @staticmethod
    def _get_token(run):
        return msgspec.json.decode(run.invoke.input)["q"]

    async def _run_handler(self, run):
        random = self._random
        if random.random() < 0.2:
            self.link.send_to_host(protocol.Progress(*run.frame_ids, 50))
        if seconds := random.choice(_DURATIONS):
            with trio.move_on_after(seconds):
                ignores_abort = random.random() < 0.3
                await (trio.Event() if ignores_abort else run.aborted).wait()
        await self._wait_until_unfrozen()

        sample = random.random()
        requests_reload = sample < (0.7 if run.invoke.operation_id == "reloading" else 0.02)
        if requests_reload and not run.aborted.is_set():
            run.phase, request_number = "requesting_reload", next(self._numbers)
            self._reload_requests[request_number] = run
            self.link.send_to_host(protocol.Reload(request_number, *run.frame_ids))
        elif sample > (0.5 if run.invoke.operation_id == "read" else 0.8):
            self._send_report(
                run, "failed", reason=random.choice(_REASONS), retry_after_seconds=random.choice((0, 0, 0, 2))
            )
        else:
            data = {"title": self._get_token(run)} if sample < 0.76 else {"title": 0}
            self._send_report(run, "succeeded", data=Raw(msgspec.json.encode(data)))

    def _handle_reload_reply(self, run, reply):
        if reply.error or run.aborted.is_set():
            self._send_report(run, "failed")
            return
        run.phase, run.granted_on = "reloading", None
        self.scenario.nursery.start_soon(self._open_reloaded_tabs, msgspec.json.decode(reply.data)["ticket"])

    async def _open_reloaded_tabs(self, ticket):
        """Open up to two tabs with the reload ticket, to simulate tab duplication. Some show another item."""
        await self.scenario.simulate_latency()
        self.close(detected=self._random.random() < 0.8)
        for _ in range(self._random.choice((0, 1, 1, 1, 2))):
            await self.scenario.simulate_latency()
            await self.scenario.wait_for_host()
            Tab(
                self.scenario,
                self.plugin_id,
                self.context if self._random.random() < 0.85 else "other",
                ticket,
            )
