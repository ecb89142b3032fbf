"""Commands that call operations, and get, list and cancel their executions."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

import trio
from msgspec import Meta
from msgspec.structs import replace

from hostactors.actors.access import AccessPolicy
from hostactors.actors.history import History
from hostactors.actors.idempotency import scope_call_key
from hostactors.actors.service import ExecutionService
from hostactors.commands.registry import Arguments, Caller, Name, Role, command
from hostactors.contract.field_selection import select_result_fields
from hostactors.contract.requests import PageCall, Token
from hostactors.contract.views import Batch, HistoryPage
from hostactors.limits.calls import CALL_LIMITS
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import SEE_HISTORY
from hostactors_store.executions import ExecutionCount
from hostactors_store.records import Execution

WaitSeconds = Annotated[float, Meta(ge=0, le=CALL_LIMITS.wait_seconds_max)]
Fields = Annotated[tuple[Name, ...], Meta(max_length=64)]
StateFilter = Literal["", "queued", "running", "succeeded", "failed", "cancelled", "timed_out", "interrupted"]


class InvokeOperation(PageCall, frozen=True, kw_only=True):
    #: The idempotency key if none is given and the operation has effects. A read needs none, and no fsync.
    recovery_key: Token = ""
    resubmit_if_not_started: bool = False
    wait_seconds: WaitSeconds = 0
    fields: Fields = ()


class InvokeBatch(Arguments, frozen=True, kw_only=True):
    items: list[PageCall]
    idempotency_key: Annotated[str, Meta(pattern=r"\S", max_length=CALL_LIMITS.batch_key_bytes_max)] = ""
    recovery_key: Token = ""
    resubmit_if_not_started: bool = False
    wait_seconds: WaitSeconds = 0
    fields: Fields = ()


class ById(Arguments, frozen=True, kw_only=True):
    id: Name


class GetExecution(ById, frozen=True, kw_only=True):
    wait_seconds: WaitSeconds = 0
    fields: Fields = ()


class GetBatch(GetExecution, frozen=True, kw_only=True):
    offset: Annotated[int, Meta(ge=0, le=CALL_LIMITS.batch_items_max)] = 0
    limit: Annotated[int, Meta(ge=1, le=CALL_LIMITS.batch_items_max)] = CALL_LIMITS.batch_items_max


class ListExecutions(Arguments, frozen=True, kw_only=True):
    plugin_id: Name = ""
    operation_id: Name = ""
    state: StateFilter = ""
    offset: Annotated[int, Meta(ge=0, le=CALL_LIMITS.history_records_max)] = 0
    limit: Annotated[int, Meta(ge=1, le=100)] = 50


class ByKey(Arguments, frozen=True, kw_only=True):
    plugin_id: Name
    operation_id: Name
    idempotency_key: Token
    bot: Name = ""


@command(Role.AUTOMATION, "destroys", tool=True, cli="operations invoke")
async def invoke_plugin_operation(
    access: AccessPolicy, executions: ExecutionService, caller: Caller, arguments: InvokeOperation
) -> Execution:
    """Run an operation in the user's tab.

    Set waitSeconds to get the result in this reply, and fields to trim it. Pass pagination.cursor as
    cursor for the next page. Give writes an idempotencyKey: repeating it never runs twice.
    """
    arguments = replace(arguments, idempotency_key=_select_key(access, arguments, [arguments]))
    with trio.CancelScope(shield=caller.on_submitted is not None):
        execution = await executions.submit_call(
            caller.source, arguments, resubmit=arguments.resubmit_if_not_started
        )
        if caller.on_submitted:
            caller.on_submitted(execution.execution_id)
    return select_result_fields(
        await _wait_for_execution(executions, caller, execution, arguments.wait_seconds), arguments.fields
    )


@command(Role.AUTOMATION, "destroys", tool=True, cli="operations batch")
async def invoke_plugin_batch(
    access: AccessPolicy,
    executions: ExecutionService,
    history: History,
    caller: Caller,
    arguments: InvokeBatch,
) -> Batch:
    """Submit 1 to 32 calls, all or none. Each then succeeds or fails alone."""
    arguments = replace(arguments, idempotency_key=_select_key(access, arguments, arguments.items))
    with trio.CancelScope(shield=caller.on_submitted is not None):
        batch_id = await executions.submit_batch(
            caller.source,
            arguments.items,
            arguments.idempotency_key,
            resubmit=arguments.resubmit_if_not_started,
        )
        items = await _load_batch_items(access, history, caller, batch_id)
        if caller.on_submitted:
            for item in items:
                caller.on_submitted(item.execution_id)
    page = GetBatch(id=batch_id, wait_seconds=arguments.wait_seconds, fields=arguments.fields)
    return await _build_batch_view(executions, caller, items, page)


@command(Role.AUTOMATION, "reads", tool=True, cli="operations execution")
async def get_plugin_execution(
    executions: ExecutionService, caller: Caller, arguments: GetExecution
) -> Execution:
    """Get an execution's state and result.

    Its certainty is not_started, confirmed, or unknown (it may have had an effect: do not repeat it
    blindly).
    """
    execution = await executions.get_execution(arguments.id, caller.source)
    return select_result_fields(
        await _wait_for_execution(executions, caller, execution, arguments.wait_seconds), arguments.fields
    )


@command(Role.AUTOMATION, "reads", tool=True, cli="operations batch-get")
async def get_plugin_batch(
    access: AccessPolicy, executions: ExecutionService, history: History, caller: Caller, arguments: GetBatch
) -> Batch:
    """Get a batch's executions in order, and their counts by state."""
    return await _build_batch_view(
        executions, caller, await _load_batch_items(access, history, caller, arguments.id), arguments
    )


@command(Role.AUTOMATION, "reads", tool=True, cli="operations history")
async def list_plugin_executions(
    access: AccessPolicy, history: History, caller: Caller, arguments: ListExecutions
) -> HistoryPage:
    """List executions, newest first, without results."""

    def matches_filter(group: ExecutionCount) -> bool:
        return (
            arguments.plugin_id in ("", group.plugin_id)
            and arguments.operation_id in ("", group.operation_id)
            and arguments.state in ("", group.state)
            and access.is_visible_to(caller.source, group.plugin_id, group.operation_id, group.source)
        )

    items, total = await history.list_executions(matches_filter, arguments.offset, arguments.limit)
    return HistoryPage(items, total, arguments.offset, arguments.offset + len(items) < total)


@command(Role.AUTOMATION, "writes", tool=True, cli="operations cancel")
async def cancel_plugin_execution(executions: ExecutionService, caller: Caller, arguments: ById) -> None:
    """Request cancellation of an execution. Its effects are not undone."""
    await executions.get_execution(arguments.id, caller.source)
    await executions.cancel_executions([arguments.id])


@command(Role.AUTOMATION, "writes", tool=True, cli="operations batch-cancel")
async def cancel_plugin_batch(
    access: AccessPolicy, executions: ExecutionService, history: History, caller: Caller, arguments: ById
) -> None:
    """Request cancellation of a batch's unfinished executions."""
    await executions.cancel_executions(
        [item.execution_id for item in await _load_batch_items(access, history, caller, arguments.id)]
    )


@command(Role.AUTOMATION, "reads")
async def find_plugin_execution(
    executions: ExecutionService, caller: Caller, arguments: ByKey
) -> Execution | None:
    """Find the execution of an idempotency key, or null.

    Unlike repeating the call, this never runs it.
    """
    scope = (arguments.bot, arguments.plugin_id, arguments.operation_id, arguments.idempotency_key)
    found_execution = await executions.find_by_key(scope_call_key(caller.source, *scope))
    return found_execution and await executions.get_execution(found_execution.execution_id, caller.source)


@command(Role.AUTOMATION, "reads")
async def recover_plugin_execution(
    executions: ExecutionService, caller: Caller, arguments: ByKey
) -> Execution:
    """Get the execution of a key after a host crash. Fails with not_started if there is none."""
    try:
        execution = await find_plugin_execution(executions, caller, arguments)
    except RefusedError as error:
        raise RefusedError(
            "outcome_unknown", f"The host process exited during the call. {error.cause}"
        ) from None
    if execution is None:
        raise RefusedError("not_started", "The host process exited before this call had any effect.")
    return execution


def _select_key(
    access: AccessPolicy, arguments: InvokeOperation | InvokeBatch, calls: Sequence[PageCall]
) -> str:
    if arguments.idempotency_key or not arguments.recovery_key:
        return arguments.idempotency_key
    operations = (access.catalogue.get_operation(call.plugin_id, call.operation_id) for call in calls)
    is_read_only = all(operation and operation.definition.only_reads for operation in operations)
    return "" if is_read_only else arguments.recovery_key


async def _wait_for_execution(
    executions: ExecutionService, caller: Caller, execution: Execution, seconds: float
) -> Execution:
    if execution.finished or not seconds:
        return execution
    return await executions.wait_for_execution(execution.execution_id, seconds, caller.on_progress)


async def _load_batch_items(
    access: AccessPolicy, history: History, caller: Caller, batch_id: str
) -> list[Execution]:
    items = await history.get_batch(batch_id)
    if not items or not all(
        access.is_visible_to(caller.source, item.plugin_id, item.operation_id, item.source) for item in items
    ):
        raise RefusedError("not_found", f"There is no batch {batch_id}.", SEE_HISTORY)
    return items


async def _build_batch_view(
    executions: ExecutionService, caller: Caller, items: list[Execution], page: GetBatch
) -> Batch:
    if page.wait_seconds:
        deadline = trio.current_time() + page.wait_seconds
        for index, item in enumerate(items):
            if not item.finished:
                items[index] = await executions.wait_for_execution(
                    item.execution_id, max(0, deadline - trio.current_time())
                )
            if caller.on_progress and items[index].finished:
                await caller.on_progress(index + 1, len(items), "calls finished")
    end = page.offset + page.limit
    page_items = [select_result_fields(item, page.fields) for item in items[page.offset : end]]
    return Batch(
        page.id, page_items, Counter(item.state for item in items), len(items), page.offset, end < len(items)
    )
