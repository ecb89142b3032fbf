"""Deletion of expired job files and records. No timer runs while there are no jobs."""

import math
from pathlib import Path

import trio
from apsw import Connection

from hostactors.actors.changes import ChangeNotifier
from hostactors.downloads.engine.saving import remove_directory
from hostactors.limits.jobs import JOB_LIMITS
from hostactors.util.clock import now_ms
from hostactors_store import StorageUnavailableError, Store
from hostactors_store import jobs as records


async def run_cleanup_loop(store: Store, jobs_directory: Path, changes: ChangeNotifier) -> None:
    while True:
        change_counts = changes.get_counts("jobs", "bots")
        try:
            next_expiry = await _delete_expired_jobs(store, jobs_directory, changes)
        except StorageUnavailableError:
            next_expiry = now_ms() + 1000 * JOB_LIMITS.storage_retry_seconds
        # Removing a Bot orphans the files of its jobs, so Bot changes matter only while jobs exist.
        if next_expiry == math.inf:
            del change_counts["bots"]
        with trio.move_on_after(max(next_expiry - now_ms(), 0) / 1000):
            await changes.wait_for_change(change_counts)


async def _delete_expired_jobs(store: Store, jobs_directory: Path, changes: ChangeNotifier) -> float:
    """Delete expired records and orphaned directories. Return the next expiry in Unix milliseconds."""
    now, retention_ms = now_ms(), 1000 * JOB_LIMITS.record_retention_seconds

    def expire_records(db: Connection) -> tuple[bool, set[str], int | None]:
        has_changed = records.expire_jobs(db, now, retention_ms)
        return has_changed, records.list_ids_with_files(db), records.get_next_expiry(db, retention_ms)

    # List before querying: a record is inserted before its directory, so a new one cannot appear orphaned.
    directories = list(await trio.Path(jobs_directory).glob("*"))
    has_changed, retained_ids, next_expiry = await store.write(expire_records, sync=False)
    for directory in directories:
        if directory.name not in retained_ids:
            await remove_directory(Path(directory))
    if has_changed:
        changes.notify("jobs")
    return math.inf if next_expiry is None else next_expiry
