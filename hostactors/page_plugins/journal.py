"""Recent logs and raw errors of plugins, for their authors. They may contain secrets, so are never stored."""

import itertools
from collections import deque
from typing import Literal

import trio
from msgspec import Struct

from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.util.clock import now_ms

#: `log` is a call of `api.log`, `hook` a hook's error or diagnostic, and `page` a handler's error.
EntrySource = Literal["log", "hook", "page"]

_LOGGING_SECONDS = 60


class JournalEntry(Struct, rename="camel", frozen=True):
    number: int
    at: int
    plugin_id: str
    source: EntrySource
    text: str


class Journal:
    def __init__(self) -> None:
        self._entries = deque[JournalEntry](maxlen=PLUGIN_LIMITS.log_lines_max)
        self._numbers = itertools.count(1)
        self._waiters = trio.lowlevel.ParkingLot()
        self._logging_deadlines: dict[str, float] = {}

    def add_entry(self, plugin_id: str, source: EntrySource, text: str) -> None:
        text = text[: PLUGIN_LIMITS.log_chars_max].rstrip()
        self._entries.append(JournalEntry(next(self._numbers), now_ms(), plugin_id, source, text))
        self._waiters.unpark_all()

    def list_entries(self, plugin_id: str, after_number: int = 0) -> list[JournalEntry]:
        return [
            entry for entry in self._entries if entry.number > after_number and entry.plugin_id == plugin_id
        ]

    def enable_logging(self, plugin_id: str) -> None:
        """Enable the plugin's `api.log` for `_LOGGING_SECONDS`, regardless of its `enableLog` setting."""
        self._logging_deadlines[plugin_id] = trio.current_time() + _LOGGING_SECONDS

    async def wait_entries(
        self, plugin_id: str, after_number: int, timeout_seconds: float
    ) -> list[JournalEntry]:
        self.enable_logging(plugin_id)
        with trio.move_on_after(timeout_seconds):
            while not self.list_entries(plugin_id, after_number):
                await self._waiters.park()
        return self.list_entries(plugin_id, after_number)

    def is_logging_enabled(self, plugin_id: str) -> bool:
        return (
            plugin_id in self._logging_deadlines and trio.current_time() < self._logging_deadlines[plugin_id]
        )
