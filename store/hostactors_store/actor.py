"""The store actor: runs jobs in order on the one connection, and replies only after COMMIT.

All requests that are queued when the actor wakes run as one group in one transaction, so load reduces the
number of commits and an idle store waits for no timer. A job that raises is rolled back alone. A disk fault
fails its whole group, because SQLite then drops the transaction; the next group tries the disk again.
"""

import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import apsw
import trio

from hostactors_store.database import DataMigration, open_database
from hostactors_store.future import Future

log = logging.getLogger(__name__)

type Job[T] = Callable[[apsw.Connection], T]
#: Calls a blocking function on the connection's thread, and waits until it returns.
type RunBlocking = Callable[[Callable[[], None]], Awaitable[None]]

_DISK_FAULTS = (
    apsw.FullError,
    apsw.IOError,
    apsw.ReadOnlyError,
    apsw.CantOpenError,
    apsw.BusyError,
    apsw.CorruptError,
    apsw.NotADBError,
)


class StorageUnavailableError(Exception):
    """A disk I/O error failed the job, and its writes were rolled back. A later job may succeed."""


@dataclass(slots=True)
class StoreRequest[T]:
    """The store actor's message. The connection's thread sets `result` or `error`."""

    job: Job[T]
    writes: bool
    sync: bool
    reply: Future[T] = field(default_factory=Future)
    result: Any = None
    error: Exception | None = None


@dataclass(slots=True)
class StoreStatistics:
    commit_count: int = 0
    sync_count: int = 0
    #: SQLite's error message if the most recent write failed with a disk fault.
    fault: str | None = None


class StoreActor:
    def __init__(self, db: apsw.Connection, run_blocking: RunBlocking) -> None:
        self.statistics = StoreStatistics()
        # Bounded by the host's tasks: each waits for its reply, or writes once per state change.
        self.requests, self._inbox = trio.open_memory_channel[StoreRequest[Any]](math.inf)
        self._db = db
        self._run_blocking = run_blocking
        self._sync_enabled: bool | None = None

    async def run(self) -> None:
        """Serve requests until `requests` is closed and empty."""
        async for first_request in self._inbox:
            request_group = [first_request]
            with suppress(trio.WouldBlock, trio.EndOfChannel):
                while True:
                    request_group.append(self._inbox.receive_nowait())
            await self._run_blocking(partial(self._run_group, request_group))
            for request in request_group:
                if request.error is None:
                    request.reply.set_result(request.result)
                else:
                    request.reply.set_exception(request.error)

    def _run_group(self, request_group: list[StoreRequest[Any]]) -> None:
        if any(request.writes for request in request_group):
            change_count = self._db.total_changes()
            try:
                self._commit_group(request_group)
            except apsw.Error as error:
                fault = _get_root_cause(error)
                self._set_fault(fault)
                for request in request_group:
                    request.error = StorageUnavailableError(fault) if request.writes else None
            else:
                # A transaction that changed no row has not tested the disk.
                if self._db.total_changes() != change_count:
                    self._set_fault(None)
                return
        # Reads still work during a write fault.
        for request in request_group:
            if not request.writes:
                try:
                    request.result = request.job(self._db)
                except _DISK_FAULTS as error:
                    request.error = StorageUnavailableError(str(error))
                except Exception as error:
                    request.error = error

    def _commit_group(self, request_group: list[StoreRequest[Any]]) -> None:
        db = self._db
        sync = any(request.sync for request in request_group)
        if sync != self._sync_enabled:
            db.pragma("synchronous", "full" if sync else "normal")
            self._sync_enabled = sync
        with db:
            for request in request_group:
                try:
                    with db:
                        request.result = request.job(db)
                except _DISK_FAULTS:
                    raise
                except Exception as error:
                    if not db.in_transaction:
                        raise apsw.IOError(str(error)) from error
                    request.error = error
        self.statistics.commit_count += 1
        self.statistics.sync_count += sync

    def _set_fault(self, fault: str | None) -> None:
        if fault != self.statistics.fault:
            log.warning("storage %s", f"refuses writes: {fault}" if fault else "accepts writes again")
        self.statistics.fault = fault


class Store:
    """The interface to a `StoreActor`. Its methods send requests; jobs run in the order sent."""

    def __init__(self, actor: StoreActor) -> None:
        self.statistics = actor.statistics
        self._requests = actor.requests

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path | None, migrate_data: DataMigration | None = None) -> AsyncIterator[Self]:
        """Run a store actor on the database at `path`, or in memory. On exit, commit all queued writes.

        Raises:
            UnusableDatabaseError: The file is damaged, too new, or cannot be opened.
        """
        with closing(open_database(path, migrate_data)) as db, ThreadPoolExecutor(1, "store") as thread:
            actor = StoreActor(db, partial(_run_in_thread, thread))

            async def run_shielded() -> None:
                with trio.CancelScope(shield=True):
                    await actor.run()

            async with trio.open_nursery() as nursery:
                nursery.start_soon(run_shielded, name="StoreActor.run")
                with actor.requests:
                    yield cls(actor)

    async def read[T](self, job: Job[T]) -> T:
        """Run `job` after every write that is already queued. It must not return a live cursor."""
        return await self._send(StoreRequest(job, writes=False, sync=False)).wait()

    async def write[T](self, job: Job[T], *, sync: bool = True) -> T:
        """Run `job` atomically. Cancelling the wait does not cancel the write.

        After this returns, the write survives a process crash; with `sync`, also a power failure.

        Raises:
            StorageUnavailableError: A disk fault prevented the write.
        """
        return await self.write_nowait(job, sync=sync).wait()

    def write_nowait[T](self, job: Job[T], *, sync: bool = True) -> Future[T]:
        """Queue a `write`. It runs even if no task waits for the returned future."""
        return self._send(StoreRequest(job, writes=True, sync=sync))

    def _send[T](self, request: StoreRequest[T]) -> Future[T]:
        self._requests.send_nowait(request)
        return request.reply


async def _run_in_thread(thread: ThreadPoolExecutor, function: Callable[[], None]) -> None:
    """Run `function` on the connection's thread. `trio.to_thread` could use a different one each time."""
    token, completion_event = trio.lowlevel.current_trio_token(), trio.Event()
    future = thread.submit(function)
    future.add_done_callback(lambda _: token.run_sync_soon(completion_event.set))
    await completion_event.wait()
    future.result()


def _get_root_cause(error: BaseException) -> str:
    """Return the first exception in the chain of `error`. After a disk fault, the rollback fails too."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(error)
