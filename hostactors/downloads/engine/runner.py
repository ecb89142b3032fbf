"""Run transfers in worker processes.

Starting a worker takes longer than a small download, so one that succeeded is retained briefly for the next
transfer. One that failed or was cancelled is killed, because its threads may still be running.
"""

import socket
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

import msgspec
import trio

from hostactors.downloads.engine.spec import (
    CookieRequest,
    Progress,
    TransferFailure,
    TransferResult,
    TransferSpec,
    WorkerMessage,
)
from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.util import disk
from hostactors.util.errors import RefusedError
from hostactors.util.processes import PYTHON_MODULE_COMMAND, open_child_process
from hostactors.util.supervisor import Supervisor
from hostactors.util.workers import ExclusiveWorkerPool, Worker
from hostactors_bridge.streams import BufferedReader

AsyncCookieGetter = Callable[[str], Awaitable[str | None]]
ProgressCallback = Callable[[Progress], None]

_decode_message = msgspec.json.Decoder(WorkerMessage).decode


async def _get_no_cookies(url: str) -> None:
    return None


class Runner:
    """A pool of transfer workers. `supervise_workers` must be running while it is used."""

    def __init__(self, idle_timeout_seconds: float = DOWNLOAD_LIMITS.worker_idle_timeout_seconds) -> None:
        self._supervisor = Supervisor()
        self._pool = ExclusiveWorkerPool(
            self._supervisor,
            _TransferWorker,
            workers_max=DOWNLOAD_LIMITS.running_max
            + DOWNLOAD_LIMITS.recordings_max
            + DOWNLOAD_LIMITS.previews_running_max,
            idle_timeout_seconds=idle_timeout_seconds,
        )

    async def supervise_workers(self) -> None:
        await self._supervisor.run()

    async def run_transfer(
        self,
        spec: TransferSpec,
        work_directory: Path,
        *,
        get_cookies: AsyncCookieGetter = _get_no_cookies,
        on_progress: ProgressCallback = lambda progress: None,
    ) -> TransferResult:
        """Run `spec` and return the finished file, or raise `RefusedError`.

        `work_directory` is created if necessary, and the caller must remove it. Cancellation kills the
        worker immediately, and a later run in the same directory resumes the transfer. `get_cookies`
        answers each `CookieRequest`.
        """
        with disk.translate_disk_errors(work_directory.parent):
            await trio.Path(work_directory.parent).mkdir(parents=True, exist_ok=True)
            await trio.Path(work_directory).mkdir(mode=0o700, exist_ok=True)
        async with self._pool.lease_worker() as worker:
            return await worker.run_transfer(spec, work_directory, get_cookies, on_progress)


async def run_single_transfer(spec: TransferSpec, work_directory: Path) -> TransferResult:
    """Like `Runner.run_transfer`, in a new worker that exits afterwards."""
    runner = Runner()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(runner.supervise_workers)
        try:
            return await runner.run_transfer(spec, work_directory)
        except RefusedError as error:
            # Raised outside the nursery, which would wrap it in an ExceptionGroup.
            failure = error
        finally:
            nursery.cancel_scope.cancel()
    raise failure


class _TransferWorker(Worker):
    def open_process(self, child_socket: socket.socket) -> AbstractAsyncContextManager[trio.Process]:
        argv = [*PYTHON_MODULE_COMMAND, "hostactors.downloads.engine.worker"]
        return open_child_process(argv, stdin=child_socket, stdout=child_socket, stderr=subprocess.DEVNULL)

    async def run_transfer(
        self,
        spec: TransferSpec,
        work_directory: Path,
        get_cookies: AsyncCookieGetter,
        on_progress: ProgressCallback,
    ) -> TransferResult:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            # The spec is not passed in argv, where other users could read its URLs and headers.
            await self._send_message((str(work_directory), spec))
            async for line in BufferedReader(self.stream):
                match _decode_message(line):
                    case Progress() as progress:
                        on_progress(progress)
                    case CookieRequest(url):
                        await self._send_message(await get_cookies(url))
                    case TransferResult() as result:
                        return result
                    case TransferFailure(code, message):
                        raise RefusedError(code, message)
        raise RefusedError("download_failed", "The download worker exited before it reported a result.")

    async def _send_message(self, message: object) -> None:
        await self.stream.send_all(msgspec.json.encode(message) + b"\n")
