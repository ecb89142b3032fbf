"""Supervised tasks: an unhandled exception is logged and does not cancel sibling tasks."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from hostactors_bridge.backoff import ExponentialBackoff

log = logging.getLogger(__name__)

_RESTART_DELAY_SECONDS_MIN = 0.1
_RESTART_DELAY_SECONDS_MAX = 10.0


async def supervise(name: str, task: Callable[[], Awaitable[object]], *, restart: bool = False) -> None:
    """Run `task` and log an exception that it raises under `name`.

    With `restart`, run it again after each exception, with exponential back-off.
    """
    backoff = ExponentialBackoff(_RESTART_DELAY_SECONDS_MIN, _RESTART_DELAY_SECONDS_MAX)
    while True:
        started_at = trio.current_time()
        try:
            await task()
        except Exception:
            log.exception("%s crashed", name)
        else:
            return
        if not restart:
            return
        if trio.current_time() - started_at > _RESTART_DELAY_SECONDS_MAX:
            backoff.reset()
        await trio.sleep(backoff.next_delay())


class Supervisor:
    """A nursery of supervised tasks that outlive the caller that starts them."""

    def __init__(self) -> None:
        self._nursery: trio.Nursery | None = None
        self._pending_tasks: list[Callable[[], Awaitable[object]]] = []

    def start_task[*Arguments](
        self, task: Callable[[*Arguments], Awaitable[object]], *arguments: *Arguments
    ) -> None:
        """Schedule `task(*arguments)`. A task scheduled before `run` starts when `run` does."""
        supervised_task = partial(supervise, task.__qualname__, partial(task, *arguments))
        if self._nursery is None:
            self._pending_tasks.append(supervised_task)
        else:
            self._nursery.start_soon(supervised_task, name=task.__qualname__)

    async def run(self, on_shutdown: Callable[[], None] = lambda: None, grace_seconds: float = 0) -> None:
        """Run the tasks until cancelled. Then call `on_shutdown`, and cancel them after `grace_seconds`."""
        task_scope = trio.CancelScope(shield=True)
        shutdown_started = trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run_tasks, task_scope, shutdown_started)
            try:
                await trio.sleep_forever()
            finally:
                on_shutdown()
                task_scope.deadline = trio.current_time() + grace_seconds
                shutdown_started.set()

    async def _run_tasks(self, task_scope: trio.CancelScope, shutdown_started: trio.Event) -> None:
        try:
            with task_scope:
                async with trio.open_nursery() as self._nursery:
                    while self._pending_tasks:
                        self._nursery.start_soon(self._pending_tasks.pop(0))
                    await shutdown_started.wait()
        finally:
            self._nursery = None
