"""`Lifetime`: the cancellation token of an instance, a session or a login attempt."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from hostactors.session_plugins.errors import PluginError


class Lifetime:
    """A token that ends once and runs its callbacks synchronously, so no task sees a partial change."""

    def __init__(self, *parents: Lifetime) -> None:
        """Create a lifetime that also ends when any of `parents` ends."""
        self._ended = trio.Event()
        self._callbacks: dict[object, Callable[[], object]] = {}
        for parent in parents:
            self.on_end(parent.on_end(self.end))

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    async def wait_ended(self) -> None:
        await self._ended.wait()

    def end(self) -> None:
        self._ended.set()
        # Reverse order cancels the calls in flight before their session is disposed.
        while self._callbacks:
            self._callbacks.popitem()[1]()

    def on_end(self, callback: Callable[[], object]) -> Callable[[], object]:
        """Call `callback` when the lifetime ends, or now if it has. Return a function that unregisters it."""
        key = object()
        self._callbacks[key] = callback
        if self.has_ended:
            self.end()
        return lambda: self._callbacks.pop(key, None)

    @contextmanager
    def open_scope(self, timeout_seconds: float = math.inf) -> Iterator[None]:
        """Cancel the block when the lifetime ends or after `timeout_seconds`.

        Raises `PluginError` with `plugin_stopped` if the lifetime has ended by the time the block exits,
        and otherwise with `plugin_timeout` after a timeout.
        """
        if self.has_ended:
            raise PluginError("plugin_stopped")
        with trio.CancelScope(relative_deadline=timeout_seconds) as scope:
            unregister = self.on_end(scope.cancel)
            try:
                yield
            finally:
                unregister()
        if self._ended.is_set():
            raise PluginError("plugin_stopped")
        if scope.cancelled_caught:
            raise PluginError("plugin_timeout")
