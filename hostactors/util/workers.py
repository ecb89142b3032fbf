"""Worker processes, which run hooks, session plugins and downloads outside the host process.

A `Worker` is a child process with a socket to the host. A `WorkerPool` runs a bounded number of them.
An `ExclusiveWorkerPool` also leases each to one caller at a time, for protocols that cannot multiplex.
"""

import math
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import trio

from hostactors.util.supervisor import Supervisor


class WorkerLimitError(Exception):
    """The pool has `workers_max` workers, and none is idle."""


class Worker(ABC):
    """A child process. It is killed when `cancel_scope` is cancelled or reaches its deadline."""

    def __init__(self) -> None:
        parent_socket, self._child_socket = socket.socketpair()
        self.stream = trio.SocketStream(trio.socket.from_stdlib_socket(parent_socket))
        self.cancel_scope = trio.CancelScope()
        self.exited = trio.Event()
        self.is_idle = False

    @property
    def is_alive(self) -> bool:
        return not self.cancel_scope.cancel_called

    @abstractmethod
    def open_process(self, child_socket: socket.socket) -> AbstractAsyncContextManager[trio.Process]:
        """Start the process, passing it `child_socket`, the peer of `stream`."""

    async def serve_process(self, process: trio.Process) -> None:
        """Run for the lifetime of `process`, which is killed when this method returns."""
        await process.wait()

    async def wait_ready(self) -> None:
        """Wait until the process accepts requests. By default the socket buffers them until it does."""
        await trio.lowlevel.checkpoint()

    async def run(self) -> None:
        """Run the process until it exits or is killed. Raise `OSError` if it cannot be started."""
        try:
            with self.cancel_scope, self.stream.socket, self._child_socket:
                async with self.open_process(self._child_socket) as process:
                    self._child_socket.close()
                    await self.serve_process(process)
                    self.cancel_scope.cancel()
        finally:
            self.cancel_scope.cancel()
            self.exited.set()


class WorkerPool[W: Worker]:
    def __init__(self, supervisor: Supervisor, workers_max: int) -> None:
        self._supervisor = supervisor
        self.workers_max = workers_max
        self._workers: list[W] = []

    def __len__(self) -> int:
        return sum(worker.is_alive for worker in self._workers)

    def start_worker(self, create_worker: Callable[[], W]) -> W:
        """Start a worker, evicting an idle one if the pool is full. Raise `WorkerLimitError` if none is."""
        if len(self) >= self.workers_max:
            if not (idle_workers := self._list_idle_workers()):
                raise WorkerLimitError
            idle_workers[0].cancel_scope.cancel()
        worker = create_worker()
        self._workers.append(worker)
        self._supervisor.start_task(self._run_worker, worker)
        return worker

    def _list_idle_workers(self) -> list[W]:
        """Return the idle workers, least recently used first."""
        idle_workers = (worker for worker in self._workers if worker.is_idle and worker.is_alive)
        return sorted(idle_workers, key=lambda worker: worker.cancel_scope.deadline)

    async def _run_worker(self, worker: W) -> None:
        try:
            await worker.run()
        finally:
            self._workers.remove(worker)


class ExclusiveWorkerPool[W: Worker](WorkerPool[W]):
    """Starts workers on demand, one at a time, and kills those idle for `idle_timeout_seconds`.

    While all workers are leased, a caller waits `spawn_delay_seconds` for one before it starts another.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        create_worker: Callable[[], W],
        *,
        workers_max: int,
        idle_timeout_seconds: float,
        spawn_delay_seconds: float = 0,
    ) -> None:
        super().__init__(supervisor, workers_max)
        self._create_worker = create_worker
        self._idle_timeout_seconds = idle_timeout_seconds
        self._spawn_delay_seconds = spawn_delay_seconds
        self._waiters = trio.lowlevel.ParkingLot()
        #: Infinite while a worker is starting.
        self._last_spawn_at = -math.inf

    @asynccontextmanager
    async def lease_worker(self) -> AsyncIterator[W]:
        """Lease a worker. If the block raises or is cancelled, kill the process and wait for it to exit."""
        worker = await self._acquire_worker()
        try:
            yield worker
        except BaseException:
            worker.cancel_scope.cancel()
            with trio.CancelScope(shield=True):
                await worker.exited.wait()
            raise
        else:
            worker.is_idle = True
            worker.cancel_scope.deadline = trio.current_time() + self._idle_timeout_seconds
        finally:
            self._waiters.unpark()

    async def _acquire_worker(self) -> W:
        requested_at = trio.current_time()
        while not (idle_workers := self._list_idle_workers()):
            spawn_at = max(requested_at, self._last_spawn_at) + self._spawn_delay_seconds
            if len(self) >= self.workers_max:
                spawn_at = math.inf
            if not len(self) or trio.current_time() >= spawn_at:
                return await self._spawn_worker()
            with trio.move_on_at(spawn_at):
                await self._waiters.park()
        worker = idle_workers[-1]  # The most recently used, so that the others time out.
        worker.is_idle = False
        worker.cancel_scope.deadline = math.inf
        return worker

    async def _spawn_worker(self) -> W:
        worker = self.start_worker(self._create_worker)
        self._last_spawn_at = math.inf
        try:
            await worker.wait_ready()
        except BaseException:
            worker.cancel_scope.cancel()
            raise
        finally:
            self._last_spawn_at = trio.current_time()
            self._waiters.unpark_all()
        return worker
