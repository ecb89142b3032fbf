"""The batch actor: admits one submission, of one call or many, completely or not at all.

It runs in its own task, so a client that disconnects cannot interrupt an admission. It holds its idempotency
key's lock from the lookup until the commit, so a key starts at most one execution at a time. Retries share
one lock in the same way, so a chain of retries cannot fork.
"""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

import trio
from msgspec.structs import replace

from hostactors.actors import messages as m
from hostactors.actors.cursors import digest_input, make_cursor_error
from hostactors.actors.execution import ExecutionActor
from hostactors.actors.executors import Executor, PageExecutor, ToolExecutor
from hostactors.actors.history import History
from hostactors.actors.idempotency import KeyIndex, ScopedKey
from hostactors.actors.mailbox import Mailbox
from hostactors.actors.ports import PagePorts
from hostactors.actors.retries import validate_retry
from hostactors.actors.scheduler import SchedulerActor
from hostactors.contract.requests import PageCall
from hostactors.util.errors import RefusedError
from hostactors.util.supervisor import Supervisor
from hostactors_store import Future
from hostactors_store.executions import Attempt, Key


@dataclass(slots=True, frozen=True)
class BatchDependencies:
    history: History
    scheduler: SchedulerActor
    ports: PagePorts
    keys: KeyIndex
    supervisor: Supervisor
    retry_lock: trio.Lock
    #: Acquired for each submission before its actor starts, and released after its admission.
    admission_slots: trio.Semaphore


class BatchActor:
    def __init__(
        self,
        dependencies: BatchDependencies,
        executions: Sequence[m.ExecutionHandle],
        key: ScopedKey,
        *,
        resubmit: bool,
    ) -> None:
        #: The ID of the batch or the single execution once it is stored, or the ID that `key` already had.
        self.admitted = Future[str]()
        self._dependencies = dependencies
        self._executions = executions
        self._key = key
        self._resubmit = resubmit
        self._is_batch = bool(executions[0].record.batch_id)
        #: Receives one reply from the scheduler, then one message from each execution.
        self._mailbox = Mailbox[m.BatchMessage]()
        self._child_ids: set[str] = set()

    async def run(self) -> None:
        try:
            self.admitted.set_result(await self._admit_submission())
        except Exception as error:
            self.admitted.set_exception(error)
        finally:
            self._dependencies.admission_slots.release()
        while self._child_ids:
            message = await self._mailbox.receive()
            assert isinstance(message, m.ExecutionExited)
            self._child_ids.remove(message.execution_id)
            del self._dependencies.history.active[message.execution_id]

    async def _admit_submission(self) -> str:
        executions, keys = self._executions, self._dependencies.keys
        target_id, writes_key = executions[0].record.batch_id or executions[0].id, bool(self._key)
        async with AsyncExitStack() as locks:
            if self._key:
                await locks.enter_async_context(keys.get_lock(self._key))
                if existing_key := await keys.find_entry(self._key):
                    executions = await self._select_resubmitted(existing_key)
                    if not executions:
                        return existing_key.target_id
                    if self._is_batch:
                        # The other items remain, so the batch keeps its ID and its key's expiry time.
                        target_id, writes_key = existing_key.target_id, False
                        for execution in executions:
                            execution.publish(replace(execution.record, batch_id=target_id))
            if any(execution.record.retry_of for execution in executions):
                await locks.enter_async_context(self._dependencies.retry_lock)
            await self._start_executions(executions, writes_key=writes_key)
        return target_id

    async def _select_resubmitted(self, existing_key: Key) -> list[m.ExecutionHandle]:
        """Return the executions that replace those of `existing_key`, or raise `idempotency_conflict`."""
        history, scheduler = self._dependencies.history, self._dependencies.scheduler
        records = []
        if self._resubmit and self._is_batch:
            records = await history.get_batch(existing_key.target_id)
        elif self._resubmit and (record := await history.get_execution(existing_key.target_id)):
            records = [record]
        indexes = [record.index for record in records if record.can_resubmit]

        pages = [
            scheduler.pages.find_page(request.plugin_id, request.page_session_id)
            if isinstance(request := execution.request, PageCall)
            else None
            for execution in self._executions
        ]
        current_key = self._dependencies.keys.create_entry(self._key, self._executions, pages)
        matches = current_key.fingerprint == existing_key.fingerprint
        if current_key.account_fingerprint and existing_key.account_fingerprint:
            # A page that has switched accounts may read the earlier execution, but may not run it again.
            matches = current_key.account_fingerprint == existing_key.account_fingerprint or (
                matches and not indexes
            )
        elif existing_key.account_fingerprint and any(pages[index] for index in indexes):
            # Another item's page has closed, so the accounts of the remaining pages cannot be compared.
            matches = False
        if not matches:
            target = f"{'batch' if self._is_batch else 'execution'} {existing_key.target_id}"
            raise RefusedError(
                "idempotency_conflict",
                f"idempotencyKey belongs to {target}, which was submitted with other parameters or for "
                f"another page or account. Read {target} to learn its outcome: a new key would run the "
                "call again.",
            )
        return [self._executions[index] for index in indexes]

    async def _start_executions(self, executions: Sequence[m.ExecutionHandle], *, writes_key: bool) -> None:
        """Reserve capacity, start the actors, and wait until their records are stored."""
        dependencies, history = self._dependencies, self._dependencies.history
        items, attempts = [], list[Attempt]()
        for execution in executions:
            attempt, retry_error = Attempt(), None
            if execution.record.retry_of:
                attempt, retry_error = await validate_retry(history, execution, attempts)
            items.append(self._create_reserve_item(execution, retry_error))
            attempts.append(attempt)

        dependencies.scheduler.mailbox.post(m.Reserve(items, self._mailbox))
        reply = await self._mailbox.receive()
        if isinstance(reply, m.ReservationFailed):
            raise reply.error
        assert isinstance(reply, m.Reserved)

        actors = list(map(self._create_actor, items, reply.assignments, strict=True))
        pages = [assignment.page for assignment in reply.assignments]
        entry = dependencies.keys.create_entry(self._key, executions, pages) if writes_key else None
        admission = history.insert_records([actor.admission_record for actor in actors], entry, attempts)
        for execution, actor in zip(executions, actors, strict=True):
            self._child_ids.add(execution.id)
            history.active[execution.id] = execution
            dependencies.supervisor.start_task(actor.run, admission)
        await admission.wait()

    def _create_reserve_item(self, execution: m.ExecutionHandle, error: RefusedError | None) -> m.ReserveItem:
        request, cursor = execution.request, None
        if isinstance(request, PageCall) and request.cursor:
            cursor = self._dependencies.scheduler.cursors.resolve(request.cursor)
            expected_request = request.operation_id, digest_input(execution.input_json)
            if cursor is None or (cursor.operation_id, cursor.input_digest) != expected_request:
                error = error or make_cursor_error(read_only=execution.record.read_only)
        return m.ReserveItem(execution, cursor, error)

    def _create_actor(self, item: m.ReserveItem, assignment: m.Assignment) -> ExecutionActor:
        dependencies, execution = self._dependencies, item.execution
        executor: Executor
        if assignment.page:
            executor = PageExecutor(
                execution, assignment.page, item.cursor, dependencies.scheduler, dependencies.ports
            )
        else:
            executor = ToolExecutor(execution, dependencies.supervisor)
        return ExecutionActor(
            execution,
            executor,
            assignment.initial_events,
            requires_fsync=bool(self._key) or not execution.record.read_only,
            history=dependencies.history,
            scheduler=dependencies.scheduler.mailbox,
            batch=self._mailbox,
            supervisor=dependencies.supervisor,
        )
