"""The execution actor: passes one call's events to the state machine, and applies the effects.

The stored record always holds the outcome that applies after a host crash. For a call with an idempotency key
or an effect, that takes a synced write between the claim and the grant. A read without a key is stored as
`unknown` when it is offered, so its commit overlaps the round trip to the page.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import trio
from msgspec.structs import replace

from hostactors.actors import messages as m
from hostactors.actors.executors import Executor, PageExecutor
from hostactors.actors.history import History, Outcome
from hostactors.actors.mailbox import Mailbox
from hostactors.contract import events as e
from hostactors.contract.state_machine import Phase, apply_event, get_next_deadline
from hostactors.util.errors import RefusedError
from hostactors.util.supervisor import Supervisor
from hostactors_bridge.protocol import Report
from hostactors_store import Future, StorageUnavailableError, retry_until_stored
from hostactors_store.records import Execution


class ExecutionActor:
    def __init__(
        self,
        handle: m.ExecutionHandle,
        executor: Executor,
        initial_events: Sequence[e.Event],
        *,
        requires_fsync: bool,
        history: History,
        scheduler: Mailbox[m.SchedulerMessage],
        batch: Mailbox[m.BatchMessage],
        supervisor: Supervisor,
    ) -> None:
        self._handle = handle
        self._executor = executor
        self._requires_fsync = requires_fsync
        self._history = history
        self._scheduler = scheduler
        self._batch = batch
        self._supervisor = supervisor
        self._record = handle.record
        self._mapping_scope = trio.CancelScope()
        self._outcome: Outcome | None = None
        # The admission stores the record for these events, and `run` sends their offer.
        for event in initial_events:
            handle.state, _ = apply_event(handle.state, event, trio.current_time())
        handle.publish(self._update_record())
        self._start_is_stored = self._is_stored_as_started()
        #: The record for the batch actor to insert.
        self.admission_record = self._make_recovery_record(self._record)

    async def run(self, admission: Future[None]) -> None:
        """Run until the execution is settled. `admission` completes when `admission_record` is stored."""
        handle = self._handle
        try:
            if await self._wait_for_admission(admission):
                try:
                    while not handle.state.is_settled:
                        message = await handle.mailbox.receive_before(get_next_deadline(handle.state))
                        await self._handle_message(message or e.TimerExpired())
                except Exception:
                    await self._abort_after_crash()
                    raise
        finally:
            self._release_resources()

    async def _wait_for_admission(self, admission: Future[None]) -> bool:
        is_offered = self._handle.state.phase is Phase.OFFERED
        if is_offered:
            await self._apply_effect(e.SendOffer())
        # The batch actor passes the error to the caller.
        with suppress(Exception):
            await admission.wait()
            return True
        if is_offered:
            self._executor.send_abort()
        return False

    async def _abort_after_crash(self) -> None:
        """End the execution, so that a bug leaves no caller waiting and no record running."""
        state, effects = apply_event(self._handle.state, e.Revoked("operation_failed"), trio.current_time())
        self._handle.state = replace(state, handler_running=False)
        for effect in effects:
            await self._apply_effect(effect)

    def _release_resources(self) -> None:
        handle = self._handle
        self._scheduler.post(
            m.Release(handle.id, handle.state.blocking_reason, handle.state.retry_after_seconds)
        )
        self._batch.post(m.ExecutionExited(handle.id))
        if not handle.finished.is_set():
            handle.finished.set()
            self._history.publish(handle, handle.record)
        for message in handle.mailbox.close():
            if isinstance(message, m.FlushBarrier):
                message.reached.set()

    # Messages and effects.

    async def _handle_message(self, message: m.ExecutionMessage) -> None:
        match message:
            case m.FlushBarrier(reached):
                reached.set()
                return
            case m.ResumeOnPage(page):
                assert isinstance(self._executor, PageExecutor)
                self._executor.page, message = page, e.Resumed()
            case e.Reported(report, decline_message=decline_message):
                self._history.cache.add_report(self._record, report)
                if decline_message:
                    self._history.cache.add_error(self._record, "hook", decline_message)
        previous_state = self._handle.state
        state, effects = apply_event(previous_state, message, trio.current_time())
        self._handle.state = state
        for effect in effects:
            await self._apply_effect(effect)
        if state.phase is Phase.RUNNING and state is not previous_state:
            self._history.publish(self._handle, self._update_record())

    async def _apply_effect(self, effect: e.Effect) -> None:
        match effect:
            case e.StoreRecord() if self._handle.state.phase is Phase.ENDED:
                await self._store_final_record()
            case e.StoreRecord():
                await self._store_interim_record()
            case e.StoreStart():
                # Through the mailbox, so that a cancellation that arrived during the write comes first.
                self._handle.mailbox.post(await self._store_start())
            case e.SendOffer():
                if not await self._executor.send_offer():
                    self._handle.mailbox.post(e.OfferUndelivered())
            case e.SendGrant():
                self._executor.send_grant()
            case e.MapResult(report):
                self._supervisor.start_task(self._map_result, report)
            case e.CancelMapping():
                self._mapping_scope.cancel()
            case e.SendAbort():
                self._executor.send_abort()
            case e.SendPing():
                self._executor.send_ping()
            case e.AnswerReload(request_id, allowed):
                assert isinstance(self._executor, PageExecutor)
                self._executor.answer_reload(request_id, allowed=allowed)
            case e.ReleaseSlot():
                self._scheduler.post(m.ReleaseUnclaimedSlot(self._handle.id))

    async def _map_result(self, report: Report) -> None:
        """Map the reported result.

        This runs in its own task, so the actor can cancel it and a shielded publish can outlive the actor.
        """
        error_code = "result_processing_failed"
        with self._mapping_scope:
            try:
                self._outcome = await self._executor.map_result(report)
                error_code = ""
            except RefusedError as error:
                error_code = error.code
                self._history.cache.add_error(self._record, "hook", error.message)
            finally:
                self._handle.mailbox.post(e.ResultMapped(error_code))

    # The record.

    async def _store_start(self) -> e.Event:
        if not self._start_is_stored:
            record = self._update_record()
            record = replace(record, certainty="unknown", accepted_at=record.updated_at)
            try:
                await self._history.save_record(record, held=True, sync=self._requires_fsync)
            except StorageUnavailableError:
                return e.StartNotStored()
            self._start_is_stored = True
        return e.StartStored()

    async def _store_interim_record(self) -> None:
        """Store a non-terminal record. After a disk fault, the previous stored record remains in effect."""
        record = self._update_record()
        with suppress(StorageUnavailableError):
            await self._history.save_record(self._make_recovery_record(record), held=True, sync=False)
            self._start_is_stored |= self._is_stored_as_started()
        self._history.publish(self._handle, record)

    async def _store_final_record(self) -> None:
        """Retry until the terminal state is stored, and only then publish it."""
        handle, history, record = self._handle, self._history, self._update_record()
        outcome = self._outcome if record.state == "succeeded" else None
        if outcome:
            expires_at = history.retention.get_result_expiry(outcome.ttl_seconds, record.updated_at)
            record = replace(record, result_expires_at=expires_at)

        def publish_storage_wait() -> None:
            if not handle.finished.is_set() and handle.record.waiting_for != "storage":
                history.publish(handle, replace(handle.record, waiting_for="storage"))

        held = handle.state.handler_running
        await retry_until_stored(
            lambda: history.save_record(record, held=held, sync=self._requires_fsync, outcome=outcome),
            publish_storage_wait,
        )
        if held:
            self._scheduler.post(m.MarkLeaseStale(handle.id))
        if outcome:
            history.publish(handle, replace(record, result_status="available", result=outcome.result))
        else:
            history.publish(handle, history.cache.attach_errors(record))
        handle.finished.set()

    def _is_stored_as_started(self) -> bool:
        return not self._requires_fsync and self._handle.state.status == "running"

    def _make_recovery_record(self, record: Execution) -> Execution:
        """Return `record` as the next host must find it after a crash."""
        return replace(record, certainty="unknown") if self._is_stored_as_started() else record

    def _update_record(self) -> Execution:
        state, record = self._handle.state, self._record
        # A record's timestamps stay in order even if the system clock is set back.
        now = max(self._history.now_ms(), record.updated_at)
        started_at = record.started_at or (now if state.deadline < math.inf else 0)
        page_session_id, revision = self._executor.get_page_revision()
        self._record = replace(
            record,
            page_session_id=page_session_id,
            revision=revision,
            state=state.status,
            certainty=state.certainty,
            error_code=state.error_code,
            reason=state.reason,
            cause=state.cause,
            retry_after_seconds=state.retry_after_seconds,
            waiting_for=state.waiting_for,
            progress=state.progress,
            cancel_requested=state.cancel_requested,
            cancel_confirmed=state.cancel_confirmed,
            reload_count=state.reload_count,
            # A late confirmation from the page does not move the end time.
            updated_at=record.updated_at if record.finished else now,
            started_at=started_at,
            accepted_at=record.accepted_at or (now if state.certainty != "not_started" else 0),
            deadline=started_at and started_at + round(1000 * state.policy.timeout_seconds),
        )
        return self._record
