"""The interface to the actors: validates and submits calls, waits for them, and cancels them."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec
import trio

from hostactors.actors import messages as m
from hostactors.actors.access import AccessPolicy, Mode
from hostactors.actors.batch import BatchActor, BatchDependencies
from hostactors.actors.changes import ChangeNotifier
from hostactors.actors.executors import get_projection_plans
from hostactors.actors.history import History
from hostactors.actors.idempotency import KeyIndex, ScopedKey, scope_batch_key, scope_call_key
from hostactors.actors.ports import PagePorts
from hostactors.actors.scheduler import SchedulerActor, add_item_index
from hostactors.contract import events, projection
from hostactors.contract.plugins.catalogue import Catalogue
from hostactors.contract.requests import PageCall, ToolCall
from hostactors.contract.state_machine import Phase, Policy, create_state
from hostactors.limits.calls import CallLimits
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import SEE_HISTORY, SEE_INPUT_SCHEMA
from hostactors.util.supervisor import Supervisor
from hostactors_store import Future
from hostactors_store.records import Execution, Source

#: Receives the progress, its maximum and a status message.
OnProgress = Callable[[float, float | None, str], Awaitable[None]]

_WAITING_MESSAGES = {
    "approval": "waiting for approval in the hostactors console",
    "retry_after": "waiting for the delay that the site requested",
    "storage": "waiting for disk space",
}


class ExecutionService:
    """The actors' facade. A method that rejects a request raises `RefusedError` and creates no execution."""

    def __init__(
        self,
        history: History,
        access: AccessPolicy,
        scheduler: SchedulerActor,
        ports: PagePorts,
        changes: ChangeNotifier,
        limits: CallLimits,
        secret: bytes,
    ) -> None:
        """Initialize the service. `secret` is the HMAC key for idempotency keys and request fingerprints."""
        self.access = access
        self._history = history
        self._scheduler = scheduler
        self._ports = ports
        self._changes = changes
        self._limits = limits
        self._keys = KeyIndex(history, secret)
        self._supervisor = Supervisor()
        self._admission_slots = trio.Semaphore(limits.submissions_pending_max)
        self._batch_dependencies = BatchDependencies(
            history, scheduler, ports, self._keys, self._supervisor, trio.Lock(), self._admission_slots
        )

    async def run(self) -> None:
        """Run the batch and execution actors. Cancelling this without `stop` acts like a crash."""
        await self._supervisor.run()

    async def stop(self) -> None:
        """Reject new calls, interrupt active ones, and wait up to `stop_seconds` for their final records."""
        interrupted_future = Future[list[m.ExecutionHandle]]()
        self._scheduler.mailbox.post(m.Shutdown(interrupted_future))
        with trio.move_on_after(self._limits.stop_seconds):
            for execution in await interrupted_future.wait():
                await execution.finished.wait()

    # Submission. `resubmit` is the command argument `resubmitIfNotStarted`.

    async def submit_call(self, source: Source, request: PageCall, *, resubmit: bool = False) -> Execution:
        """Return the new execution once it is stored, or the earlier one of its idempotency key."""
        key, bytes_max = request.idempotency_key, self._limits.key_bytes_max
        if (byte_count := len(key.encode())) > bytes_max:
            message = f"idempotencyKey must be at most {bytes_max} bytes, got {byte_count}."
            raise RefusedError("invalid_input", message)
        execution = await self._validate_page_call(source, request)
        scoped_key = scope_call_key(source, "", request.plugin_id, request.operation_id, key)
        return await self._submit_single(execution, scoped_key, resubmit=resubmit)

    async def submit_batch(
        self, source: Source, requests: Sequence[PageCall], key: str, *, resubmit: bool = False
    ) -> str:
        """Admit all `requests` or none. Return the ID of the new batch, or of the earlier one of `key`."""
        limits = self._limits
        if not 1 <= len(requests) <= limits.batch_items_max:
            message = f"items must contain 1 to {limits.batch_items_max} calls, got {len(requests)}."
            raise RefusedError("invalid_batch", message)
        if len(key.encode()) > limits.batch_key_bytes_max or any(item.idempotency_key for item in requests):
            message = (
                f"Set one idempotencyKey of at most {limits.batch_key_bytes_max} bytes on the batch, "
                "and none on its items."
            )
            raise RefusedError("invalid_batch", message)
        batch_id, executions = secrets.token_hex(16), []
        for index, request in enumerate(requests):
            try:
                executions.append(await self._validate_page_call(source, request, batch_id, index))
            except RefusedError as error:
                raise add_item_index(index, error) from None
        return await self._start_batch(executions, scope_batch_key(source, key), resubmit=resubmit)

    async def submit_tool_call(self, source: Source, call: ToolCall, *, resubmit: bool = False) -> Execution:
        """Submit a call of a session plugin's tool, with the semantics of `submit_call`."""
        self.access.require_access(source, call.plugin_id, call.operation_id)
        policy = Policy(
            call.timeout_seconds,
            cancellable=True,
            safe_retry=not call.mutating,
            allow_reload=False,
            limits=self._limits,
        )
        record = self._create_record(
            source,
            call,
            index=0,
            plugin_version=call.plugin_version,
            bot=call.bot,
            read_only=not call.mutating,
        )
        state = create_state(policy, trio.current_time())
        execution = m.ExecutionHandle(call, None, _encode_input(call.input), record, state)
        scoped_key = scope_call_key(source, call.bot, call.plugin_id, call.operation_id, call.key)
        return await self._submit_single(execution, scoped_key, resubmit=resubmit)

    async def _validate_page_call(
        self, source: Source, request: PageCall, batch_id: str = "", index: int = 0
    ) -> m.ExecutionHandle:
        plugin_id, operation_id, limits = request.plugin_id, request.operation_id, self._limits
        value: Any = request.input
        if request.resource_id or request.action_id:
            _encode_input(request.input)  # The handler never receives it, but a key's fingerprint does.
            action = request.resource_id, request.action_id
            value = msgspec.json.decode(await self._ports.get_action_input(plugin_id, operation_id, *action))
        operation = self.access.require_operation(source, plugin_id, operation_id)
        input_json = _encode_input(value)
        if len(input_json) > limits.input_bytes_max:
            message = (
                f"input must be at most {limits.input_bytes_max} bytes, got {len(input_json)}. Send less."
            )
            raise RefusedError("input_too_large", message)
        if (problem := operation.check_input(value)) is not None:
            next_step = SEE_INPUT_SCHEMA.format(plugin_id=plugin_id, operation_id=operation_id)
            raise RefusedError("invalid_input", f"{problem}.", next_step)
        definition = operation.definition
        policy = Policy(
            definition.deadline_seconds,
            definition.cancellable,
            definition.safe_retry,
            definition.allow_reload,
            limits,
        )
        record = self._create_record(
            source,
            request,
            batch_id=batch_id,
            index=index,
            plugin_version=operation.plugin.version,
            read_only=definition.only_reads,
            input_summary=projection.project_value(get_projection_plans(operation)[0], value),
            retry_of=request.retry_of,
            resource_id=request.resource_id,
        )
        state = create_state(policy, trio.current_time())
        return m.ExecutionHandle(request, operation, input_json, record, state)

    def _create_record(self, source: Source, request: PageCall | ToolCall, **fields: Any) -> Execution:
        now = self._history.now_ms()
        return Execution(
            execution_id=secrets.token_hex(16),
            plugin_id=request.plugin_id,
            operation_id=request.operation_id,
            source=source,
            page_session_id="",
            revision="",
            state="queued",
            certainty="not_started",
            cancel_requested=False,
            cancel_confirmed=False,
            result_status="never_persisted",
            result_projection=False,
            created_at=now,
            updated_at=now,
            resource_ids=(),
            download_task_ids=(),
            artifact_ids=(),
            **fields,
        )

    async def _submit_single(
        self, execution: m.ExecutionHandle, key: ScopedKey, *, resubmit: bool
    ) -> Execution:
        execution_id = await self._start_batch([execution], key, resubmit=resubmit)
        return execution.record if execution_id == execution.id else await self.get_execution(execution_id)

    async def _start_batch(
        self, executions: Sequence[m.ExecutionHandle], key: ScopedKey, *, resubmit: bool
    ) -> str:
        try:
            self._admission_slots.acquire_nowait()
        except trio.WouldBlock:
            message = f"{self._limits.submissions_pending_max} submissions are pending. Send fewer at a time."
            raise RefusedError("queue_full", message) from None
        batch = BatchActor(self._batch_dependencies, executions, key, resubmit=resubmit)
        self._supervisor.start_task(batch.run)
        return await batch.admitted.wait()

    # Reading.

    async def get_execution(self, execution_id: str, viewer: Source = "desktop") -> Execution:
        """Return the execution, or raise `not_found` if it does not exist or is hidden from `viewer`."""
        record = await self._history.get_execution(execution_id)
        if record and self.access.is_visible_to(viewer, record.plugin_id, record.operation_id, record.source):
            return record
        raise RefusedError("not_found", f"There is no execution {execution_id}.", SEE_HISTORY)

    async def find_by_key(self, key: ScopedKey) -> Execution | None:
        """Return the execution of `key`, after any admission with that key that is in progress."""
        # A batch actor that has just been scheduled acquires the lock in this round.
        await trio.lowlevel.checkpoint()
        async with self._keys.get_lock(key):
            entry = await self._keys.find_entry(key)
        return await self._history.get_execution(entry.target_id) if entry else None

    async def wait_for_execution(
        self, execution_id: str, timeout_seconds: float, on_progress: OnProgress | None = None
    ) -> Execution:
        """Return the execution once it finishes, or in its current state after `timeout_seconds`."""
        execution = self._history.active.get(execution_id)
        if execution is None:
            return await self.get_execution(execution_id)
        with trio.move_on_after(timeout_seconds):
            if on_progress is None:
                await execution.finished.wait()
            else:
                await _report_progress(execution, on_progress)
        return execution.record

    # Control.

    async def cancel_executions(self, execution_ids: Sequence[str]) -> None:
        """Cancel `execution_ids` and wait for the commit. If any is not cancellable, cancel none."""
        executions = [
            self._history.active[execution_id]
            for execution_id in execution_ids
            if execution_id in self._history.active
        ]
        for execution in executions:
            if not execution.state.accepts_cancel:
                message = f"{execution.id} has started, and its operation is not cancellable. Wait for it."
                raise RefusedError("not_cancellable", message)
        # No checkpoint lies between the check and these messages, so no execution can start in between.
        self.cancel_nowait(*execution_ids)
        barriers = [m.FlushBarrier(trio.Event()) for _ in executions]
        for execution, barrier in zip(executions, barriers, strict=True):
            if execution.finished.is_set() or not execution.mailbox.post(barrier):
                barrier.reached.set()
        with trio.move_on_after(self._limits.stop_seconds):
            for barrier in barriers:
                await barrier.reached.wait()
            return
        message = (
            "The cancellation was sent but not stored, because the disk is slow or full. Free some space."
        )
        raise RefusedError("storage_unavailable", message)

    def cancel_nowait(self, *execution_ids: str) -> None:
        """Request the cancellation of each execution. One that is not cancellable ignores it."""
        for execution_id in execution_ids:
            if execution := self._history.active.get(execution_id):
                execution.mailbox.post(events.CancelRequested())

    def decide_approval(self, execution_id: str, *, approved: bool) -> None:
        execution = self._history.active.get(execution_id)
        if execution is None or execution.state.phase is not Phase.AWAITING_APPROVAL:
            raise RefusedError("not_found", f"Execution {execution_id} is not waiting for approval.")
        if approved:
            self._scheduler.mailbox.post(m.Approve(execution_id))
        else:
            execution.mailbox.post(events.Declined())

    def release_stale_lease(self, session_id: str) -> None:
        """Release the page's stale lease without its confirmation that the handler has stopped."""
        execution = self._history.active.get(self._scheduler.find_stale_lease(session_id) or "")
        if execution is None:
            raise RefusedError("not_found", f"No finished execution holds the lease of page {session_id}.")
        execution.mailbox.post(events.PageDisconnected(permanent=True))

    async def set_automation(self, plugin_id: str, operation_id: str, mode: Mode | None) -> None:
        """Store a switch as `AccessPolicy.set_switch` does, and apply it to the active executions."""
        with trio.CancelScope(shield=True):
            await self.access.set_switch(plugin_id, operation_id, mode)
        self._scheduler.mailbox.post(m.AccessChanged())
        self._changes.notify("settings")

    def set_catalogue(self, catalogue: Catalogue) -> None:
        """Replace the catalogue, and interrupt the executions of the plugins that changed."""
        self.access.catalogue = catalogue
        self._scheduler.mailbox.post(m.AccessChanged())


def _encode_input(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeError, RecursionError:
        message = (
            "input is nested too deeply for the JSON encoder, or has a lone surrogate character. "
            "Send well-formed Unicode."
        )
        raise RefusedError("invalid_input", message) from None


async def _report_progress(execution: m.ExecutionHandle, on_progress: OnProgress) -> None:
    reported_progress = None
    while not execution.finished.is_set():
        record = execution.record
        status = _WAITING_MESSAGES.get(record.waiting_for, record.state)
        if reported_progress == (record.progress, status):
            await execution.wait_for_change()
        else:
            reported_progress = record.progress, status
            await on_progress(record.progress, 100, status)
