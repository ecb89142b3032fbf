"""Stores and reads execution records. An active execution's record comes from its actor instead.

The database decides which results are available; the cache only adds what is never stored.
"""

from collections.abc import Callable, Sequence
from typing import Self

from apsw import Connection
from msgspec import Struct
from msgspec.structs import replace

from hostactors.actors.cache import ExecutionCache, LogError
from hostactors.actors.changes import ChangeNotifier
from hostactors.actors.messages import ExecutionHandle
from hostactors.actors.retention import RetentionManager, RetentionSettings
from hostactors.limits.calls import CallLimits
from hostactors.util.errors import RefusedError
from hostactors_store import Future, Store, executions, retention, settings
from hostactors_store.executions import Attempt, ExecutionCount, Key, StoredResult
from hostactors_store.records import Execution, Links, Result


class Outcome(Struct, frozen=True):
    """A validated result."""

    result: Result
    #: The JSON of its `x-persist` leaves, if the operation declares `persistResult`.
    projection: bytes | None = None
    #: Shortens the host's retention, unless zero.
    ttl_seconds: int = 0


class History:
    def __init__(
        self,
        store: Store,
        changes: ChangeNotifier,
        limits: CallLimits,
        now_ms: Callable[[], int],
        log_error: LogError,
        retention_settings: RetentionSettings,
    ) -> None:
        self.now_ms = now_ms
        #: The executions that have an actor, by ID. Their batch actors add and remove them.
        self.active: dict[str, ExecutionHandle] = {}
        self.cache = ExecutionCache(limits, log_error)
        self.retention = RetentionManager(store, self.cache, changes, limits, now_ms, retention_settings)
        self._store = store
        self._changes = changes
        self._limits = limits

    @classmethod
    async def load(
        cls,
        store: Store,
        changes: ChangeNotifier,
        limits: CallLimits,
        now_ms: Callable[[], int],
        log_error: LogError,
    ) -> Self:
        """Mark the previous host's unfinished executions as interrupted, and return the history."""

        def recover_records(db: Connection) -> RetentionSettings:
            executions.interrupt_unfinished(db, now_ms())
            retention.delete_unstored_results(db)
            return settings.load_setting(db, "retention", RetentionSettings) or RetentionSettings()

        return cls(store, changes, limits, now_ms, log_error, await store.write(recover_records))

    # Writing.

    def insert_records(
        self, records: Sequence[Execution], key: Key | None, attempts: Sequence[Attempt]
    ) -> Future[None]:
        """Queue one transaction that inserts `records` and `key`."""
        self._changes.notify("executions")
        return self._store.write_nowait(
            lambda db: executions.insert_executions(db, records, key, attempts), sync=False
        )

    async def save_record(
        self, record: Execution, *, held: bool, sync: bool, outcome: Outcome | None = None
    ) -> None:
        """Update the stored record. A `held` one is unfinished or has a lease, and is never deleted."""
        stored_result = StoredResult(len(outcome.result.data), outcome.projection) if outcome else None
        bounds = self.retention.bounds

        def update_and_evict(db: Connection) -> list[str]:
            executions.update_execution(db, record, held=held, result=stored_result)
            return [] if held else retention.evict_oldest(db, bounds, record.updated_at)

        if outcome:
            self.cache.results[record.execution_id] = outcome.result
        self.cache.discard_entries(await self._store.write(update_and_evict, sync=sync))
        if not held:
            self.retention.schedule_sweep(record.result_expires_at or record.created_at + bounds.key_ms)

    def publish(self, execution: ExecutionHandle, record: Execution) -> None:
        """Set `record` as the caller-visible record of an active execution."""
        execution.publish(record)
        self._changes.notify("executions")

    async def add_links(
        self,
        execution_id: str,
        *,
        resource_ids: Sequence[str] = (),
        task_ids: Sequence[str] = (),
        artifact_ids: Sequence[str] = (),
    ) -> None:
        """Associate effects with an execution in any state. Do nothing if its record has been deleted."""
        links = Links(tuple(resource_ids), tuple(task_ids), tuple(artifact_ids))
        now, links_max = self.now_ms(), self._limits.links_max
        try:
            all_links = await self._store.write(
                lambda db: executions.add_links(db, execution_id, links, now, links_max)
            )
        except executions.TooManyLinksError:
            message = f"An execution can be linked to at most {links_max} items of each kind."
            raise RefusedError("association_limit", message) from None
        if all_links and (execution := self.active.get(execution_id)):
            execution.publish(execution.record, all_links)
        self._changes.notify("executions")

    # Reading.

    async def get_execution(self, execution_id: str) -> Execution | None:
        if execution := self.active.get(execution_id):
            return execution.record
        await self.retention.sweep_if_due()
        record = await self._store.read(lambda db: executions.get_execution(db, execution_id))
        return record and self._resolve_with_result(record)

    async def get_batch(self, batch_id: str) -> list[Execution]:
        await self.retention.sweep_if_due()
        records = await self._store.read(lambda db: executions.get_batch(db, batch_id))
        return list(map(self._resolve_with_result, records))

    async def list_executions(
        self, is_included: Callable[[ExecutionCount], bool], offset: int, limit: int
    ) -> tuple[list[Execution], int]:
        """Return a page of the included executions, newest first and without results, and their total."""
        await self.retention.sweep_if_due()

        # One job, so that no execution changes its state between the count and the listing.
        def read_page(db: Connection) -> tuple[list[Execution], int]:
            groups = executions.count_executions(db)
            included_groups = list(filter(is_included, groups))
            total_count = sum(group.record_count for group in included_groups)
            row_count = max(0, min(limit, total_count - offset))
            return executions.list_newest(
                db, None if included_groups == groups else included_groups, offset, row_count
            ), total_count

        records, total_count = await self._store.read(read_page)
        return [replace(self._resolve_record(record), result=None) for record in records], total_count

    async def list_publishers(self, resource_id: str) -> list[Execution]:
        """Return the executions that published the resource."""
        await self.retention.sweep_if_due()
        records = await self._store.read(lambda db: executions.list_publishers(db, resource_id))
        return list(map(self._resolve_record, records))

    async def find_key(self, digest: bytes) -> Key | None:
        now = self.now_ms()
        return await self._store.read(lambda db: executions.find_key(db, digest, now))

    async def get_next_attempt(self, execution_id: str) -> tuple[Attempt, Execution | None]:
        return await self._store.read(lambda db: executions.get_next_attempt(db, execution_id))

    def _resolve_record(self, record: Execution) -> Execution:
        """Combine a stored record with the active executions, the cache and the current time."""
        if execution := self.active.get(record.execution_id):
            return execution.record
        if record.result_status != "available":
            return self.cache.attach_errors(record)
        if record.result_expires_at <= self.now_ms():
            return replace(
                record, result_status="expired", result=None, result_projection=False, artifact_ids=()
            )
        if (result := self.cache.results.get(record.execution_id)) is not None:
            return replace(record, result=result, result_projection=False)
        return record

    def _resolve_with_result(self, record: Execution) -> Execution:
        record = self._resolve_record(record)
        if record.result_status == "available" and record.result is None:
            # The result was evicted after its row was read. A missing result must not look like an empty one.
            return replace(record, result_status="cleaned", artifact_ids=())
        return record
