"""The download queue: applies the state machine in `task_states` to each task, and stores the result.

Memory is authoritative for unfinished tasks. The store is updated at each state change, and periodically
for progress. A finished task is removed from memory, and its work directory deleted, only once its final
state is stored. Requests are serialized, so two of them cannot start the same task.

No task starts automatically: one that was active when the host stopped is `interrupted` until resumed.
"""

import logging
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import trio
from apsw import Connection
from msgspec.structs import replace

from hostactors.actors.changes import ChangeNotifier
from hostactors.actors.mailbox import Mailbox
from hostactors.downloads.completion import recover_file
from hostactors.downloads.destinations import Destination
from hostactors.downloads.engine import saving
from hostactors.downloads.planner import Planner
from hostactors.downloads.status_messages import record_error
from hostactors.downloads.task_states import Event, apply_event, can_apply
from hostactors.downloads.transfer import ProgressCallbacks, Transfer, get_work_directory
from hostactors.limits.downloads import DownloadLimits
from hostactors.resources import chunked_reads, resources
from hostactors.resources.catalogue import Catalogue
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import SEE_DOWNLOADS, NextStep
from hostactors_store import StorageUnavailableError, Store, downloads, retry_until_stored
from hostactors_store.downloads import ACTIVE, Plan, Task
from hostactors_store.resources import Resource

log = logging.getLogger(__name__)

_DOWNLOAD_AGAIN = NextStep(
    "For another copy, run `hostactors download {id}`.",
    "For another copy, call create_download.",
    "For another copy, download its resource again.",
)


class _Run:
    def __init__(self, task_id: str) -> None:
        self.task_id = task_id
        #: Cancelling this scope stops a recording and saves it.
        self.recording = trio.CancelScope()
        self.scope = trio.CancelScope()
        #: The event to apply if `scope` is cancelled.
        self.stop_event: Event = "interrupt"
        #: True while the final state is being stored, which no later write may overwrite.
        self.is_ending = False
        self.ended = trio.Event()
        self.saved_at = 0.0


class DownloadManager:
    def __init__(
        self,
        store: Store,
        changes: ChangeNotifier,
        catalogue: Catalogue,
        planner: Planner,
        limits: DownloadLimits,
    ) -> None:
        self._store = store
        self._changes = changes
        self._catalogue = catalogue
        self._planner = planner
        self._limits = limits
        self._tasks: dict[str, Task] = {}
        self._runs: dict[str, _Run] = {}
        self._inbox = Mailbox[_Run]()
        #: The IDs of stopped tasks whose state could not be stored.
        self._unstored_ids: set[str] = set()
        self._store_failed = trio.Event()
        self._request_lock = trio.Lock()
        self._stopping = False
        self._slots = trio.CapacityLimiter(limits.running_max)
        self._recording_slots = trio.CapacityLimiter(limits.recordings_max)

    async def recover_tasks(self) -> None:
        """Load the unfinished tasks, and stop those that were active when the previous host exited."""
        tasks = await self._store.read(downloads.list_unfinished_tasks)
        self._tasks = {task.id: task for task in tasks}
        async with trio.open_nursery() as nursery:
            for task in tasks:
                if task.state in ACTIVE:
                    nursery.start_soon(self._recover_task, task)

    async def _recover_task(self, task: Task) -> None:
        event: Event = "interrupt"
        with suppress(RefusedError):
            if completion := await trio.to_thread.run_sync(recover_file, get_work_directory(task)):
                task, event = replace(task, **completion.task_fields), "complete"
        await self._stop_task(apply_event(task, event, now_ms()))

    async def run(self) -> None:
        self._stopping = False
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._retry_failed_writes)
                while True:
                    nursery.start_soon(self._run_task, await self._inbox.receive())
        finally:
            self._stopping = True
            # Unblock requests that wait for a run which never started. The next host interrupts it.
            for run in self._runs.values():
                run.ended.set()

    # Reading.

    async def find_task(self, task_id: str) -> Task | None:
        if task := self._tasks.get(task_id):
            return task
        stored_task = await self._store.read(lambda db: downloads.load_task(db, task_id))
        return self._tasks.get(task_id, stored_task)

    async def get_task(self, task_id: str) -> Task:
        if (task := await self.find_task(task_id)) is None:
            raise make_unknown_task_error()
        return task

    async def list_tasks(self, offset: int, limit: int, hidden_plugin_ids: Sequence[str] = ()) -> list[Task]:
        ids = await self._store.read(
            lambda db: downloads.list_newest_ids(db, offset, limit, hidden_plugin_ids)
        )
        stored_tasks = await chunked_reads.read_records(self._store, ids, downloads.load_task)
        return [self._tasks.get(task.id, task) for task in stored_tasks]

    async def find_latest_task(self, resource_id: str) -> Task | None:
        stored_task = await self._store.read(lambda db: downloads.find_latest_task(db, resource_id))
        return stored_task and self._tasks.get(stored_task.id, stored_task)

    async def wait_for_change(self, task: Task) -> Task:
        while True:
            counts = self._changes.get_counts("downloads")
            if (current_task := await self.get_task(task.id)) != task:
                return current_task
            await self._changes.wait_for_change(counts)

    # Requests.

    def check_downloadable(self, requested_resources: Sequence[Resource]) -> None:
        """Raise the `RefusedError` that `create_task` would raise for any of `requested_resources`."""
        for resource in requested_resources:
            if reason := resources.get_not_downloadable_reason(resource):
                raise RefusedError("not_downloadable", f"The resource cannot be downloaded: {reason}.")
            self._planner.get_plugin(resource)
        self._check_capacity(len(requested_resources))

    async def create_task(
        self,
        resource: Resource,
        output_directory: Path,
        on_write: Callable[[Connection, Task], object] | None = None,
        *,
        destination: Destination | None = None,
    ) -> Task:
        """Start downloading `resource`, or continue its unfinished task.

        Args:
            output_directory: Where to save the file if there is no `destination`.
            on_write: Called in the transaction that stores the task.
            destination: The path that the user chose.

        Raises:
            RefusedError: The resource is not downloadable, the queue is full, or the path is in use.
        """
        async with self._serialize_request():
            latest_task = await self.find_latest_task(resource.id)
            if destination:
                await destination.check_available(latest_task)
            if latest_task and latest_task.state in (*ACTIVE, "paused"):
                return latest_task
            self.check_downloadable([resource])
            if (
                latest_task
                and latest_task.state != "completed"
                and (latest_task.state == "interrupted" or latest_task.temp_path)
            ):
                return await self._start_task(_requeue_task(latest_task), on_write)
            now, source = now_ms(), resource.source
            task = Task(
                id=secrets.token_hex(16),
                resource_id=resource.id,
                parent_id=resource.parent_id,
                resource=resources.redact_resource(resource, now),
                plugin_id=source.plugin_id,
                plugin_version=source.plugin_version,
                plugin_digest=source.plugin_digest,
                plan=Plan(),
                state="pending",
                attempts=1,
                created_at=now,
                updated_at=now,
                save_directory=str(destination.directory if destination else output_directory),
                output_name=destination.name if destination else "",
            )
            return await self._start_task(task, on_write)

    async def restart_task(self, task_id: str) -> Task:
        """Resume or retry a task, reusing the downloaded data that is still valid."""
        async with self._serialize_request():
            task = await self.get_task(task_id)
            if task.state in ACTIVE:
                return task
            if task.state == "completed":
                raise RefusedError(
                    "invalid_state", "The download is complete.", _DOWNLOAD_AGAIN.format(id=task.resource_id)
                )
            self._check_capacity(1)
            return await self._start_task(_requeue_task(task))

    async def pause_task(self, task_id: str) -> Task:
        async with self._serialize_request():
            task = await self.get_task(task_id)
            if task.state not in (*ACTIVE, "paused", "interrupted"):
                raise RefusedError("invalid_state", f"The download is {task.state}, so it cannot be paused.")
            if task.recording:
                raise RefusedError(
                    "invalid_state", "A recording cannot be paused. Cancel it to stop and save it."
                )
            if run := self._runs.get(task_id):
                if not run.is_ending:
                    self._update_task(run, "request_pause")
                await self._stop_run(run, "pause")
        return await self.get_task(task_id)

    async def cancel_task(self, task_id: str) -> None:
        """Cancel a task and delete its partial data. A recording is stopped and saved instead."""
        async with self._serialize_request():
            task, run = await self.get_task(task_id), self._runs.get(task_id)
            has_recorded = task.recording and task.downloaded
            if run and has_recorded:
                run.recording.cancel()
            elif run:
                await self._stop_run(run, "cancel")
            elif has_recorded and task.state == "interrupted":
                await self._start_task(_requeue_task(task))
            elif can_apply(task, "cancel"):
                await self._stop_task(apply_event(task, "cancel", now_ms()))

    async def remove_task(self, task_id: str) -> None:
        """Delete the record of a stopped task, but not its output file."""
        async with self._serialize_request():
            task = await self.get_task(task_id)
            if task.state in ACTIVE:
                raise RefusedError("invalid_state", "The download is running. Cancel it first.")
            await self._delete_task(task)
            self._changes.notify("downloads")

    def record_link_error(self, task: Task, message: str) -> Task:
        if task.id in self._tasks:
            task = self._tasks[task.id] = replace(self._tasks[task.id], operation_link_error=message)
        self._store.write_nowait(lambda db: downloads.record_link_error(db, task.id, message))
        return replace(task, operation_link_error=message)

    @asynccontextmanager
    async def _serialize_request(self) -> AsyncIterator[None]:
        """Serialize a request, and shield it so that a cancelled caller cannot leave it incomplete."""
        async with self._request_lock:
            if self._stopping:
                raise RefusedError("service_stopping", "The host is stopping. Retry after it restarts.")
            with trio.CancelScope(shield=True):
                yield

    def _check_capacity(self, count: int) -> None:
        if len(self._runs) + count > self._limits.queued_max:
            message = f"The download queue is at its limit of {self._limits.queued_max} tasks."
            raise RefusedError("queue_full", f"{message} Wait for some to finish, or cancel some.")

    async def _start_task(
        self, task: Task, on_write: Callable[[Connection, Task], object] | None = None
    ) -> Task:
        def write_task(db: Connection) -> None:
            downloads.save_task(db, task)
            if on_write is not None:
                on_write(db, task)

        await self._store.write(write_task)
        self._unstored_ids.discard(task.id)
        self._tasks[task.id] = task
        self._runs[task.id] = run = _Run(task.id)
        self._inbox.post(run)
        self._changes.notify("downloads")
        return task

    @staticmethod
    async def _stop_run(run: _Run, event: Event) -> None:
        run.stop_event = event
        run.scope.cancel()
        await run.ended.wait()

    # Running.

    async def _run_task(self, run: _Run) -> None:
        task = self._tasks[run.task_id]
        callbacks = ProgressCallbacks(partial(self._update_task, run), partial(self._save_items, run))
        transfer = Transfer(self._planner, self._catalogue, task, callbacks, run.recording)
        # A recording can last for hours, so it must neither wait for downloads nor block them.
        slots = self._recording_slots if "live" in task.resource.traits else self._slots
        is_complete, failure = False, None
        try:
            with run.scope:
                async with slots:
                    await transfer.run_download()
                    is_complete = True
        except RefusedError as error:
            failure = error
        except StorageUnavailableError as error:
            failure = RefusedError("storage_unavailable", f"Cannot write to the database: {error}.")
        except Exception:
            log.exception("download %s crashed", task.id)
            failure = RefusedError("download_failed", "Internal error. The host's log has the traceback.")
        finally:
            run.is_ending, task = True, self._tasks[run.task_id]
            event: Event = "complete" if is_complete else run.stop_event
            if failure:
                task, event = record_error(task, failure), "fail"
            with trio.CancelScope(shield=True):
                await self._stop_task(apply_event(task, event, now_ms()))
            run.ended.set()

    def _update_task(self, run: _Run, state: Event | None = None, **fields: Any) -> Task:
        """Set `fields` of the running task, and apply the event `state` if there is one."""
        previous_task, now = self._tasks[run.task_id], now_ms()
        task = replace(previous_task, updated_at=now, **fields)
        task = self._tasks[run.task_id] = apply_event(task, state, now) if state else task
        is_due = trio.current_time() > run.saved_at + self._limits.progress_save_interval_seconds
        if is_due or (task.state, task.resumable) != (previous_task.state, previous_task.resumable):
            run.saved_at = trio.current_time()
            self._store.write_nowait(lambda db: downloads.save_task(db, task), sync=False)
        self._changes.notify("downloads")
        return task

    async def _save_items(self, run: _Run, indexes: Sequence[int]) -> None:
        task = self._tasks[run.task_id]
        await self._store.write(lambda db: downloads.save_task(db, task, indexes))

    async def _stop_task(self, task: Task) -> None:
        """Apply and store the stopped `task`. If the write fails, it is retried in the background."""
        try:
            await self._store_stopped_task(task)
        except StorageUnavailableError:
            self._cache_stopped_task(task)
            self._unstored_ids.add(task.id)
            self._store_failed.set()
        self._runs.pop(task.id, None)
        self._changes.notify("downloads")

    async def _store_stopped_task(self, task: Task) -> None:
        await self._store.write(lambda db: downloads.save_task(db, task, range(len(task.items))))
        self._unstored_ids.discard(task.id)
        with suppress(StorageUnavailableError):
            await self._evict_finished_tasks()
        if not task.temp_path:
            await saving.remove_directory(get_work_directory(task))
        if task.finished_at:
            self._tasks.pop(task.id, None)
        else:
            self._cache_stopped_task(task)

    def _cache_stopped_task(self, task: Task) -> None:
        """Preserve an `operation_link_error` that was set while the task was being written."""
        link_error = self._tasks.get(task.id, task).operation_link_error
        self._tasks[task.id] = replace(task, operation_link_error=link_error)

    async def _retry_failed_writes(self) -> None:
        async def store_tasks() -> None:
            async with self._request_lock:
                while self._unstored_ids:
                    with trio.CancelScope(shield=True):
                        await self._store_stopped_task(self._tasks[next(iter(self._unstored_ids))])

        while True:
            await self._store_failed.wait()
            self._store_failed = trio.Event()
            await retry_until_stored(store_tasks)

    async def _evict_finished_tasks(self) -> None:
        for task in await self._store.read(
            lambda db: downloads.list_excess_tasks(db, self._limits.finished_max)
        ):
            if task.id not in self._runs:
                await self._delete_task(task)

    async def _delete_task(self, task: Task) -> None:
        await self._store.write(lambda db: downloads.delete_task(db, task.id))
        self._unstored_ids.discard(task.id)
        self._tasks.pop(task.id, None)
        await saving.remove_directory(get_work_directory(task))


def make_unknown_task_error() -> RefusedError:
    return RefusedError("not_found", "The download ID matches no download task.", SEE_DOWNLOADS)


def _requeue_task(task: Task) -> Task:
    return apply_event(task, "resume" if can_apply(task, "resume") else "retry", now_ms())
