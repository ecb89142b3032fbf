"""Deletes history by age and on request.

Retention uses the wall clock, and every read sweeps first if a sweep is due. So nothing outlives its expiry
time because the computer was suspended while a timer was running.
"""

import math
from collections.abc import Callable
from contextlib import suppress

import trio
from apsw import Connection
from msgspec import Struct

from hostactors.actors.cache import ExecutionCache
from hostactors.actors.changes import ChangeNotifier
from hostactors.limits.calls import CallLimits
from hostactors_store import StorageUnavailableError, Store, retention, settings

_HOUR_MS = 3_600_000
#: Between sweeps, `History` hides expired results when it reads them.
_SWEEP_INTERVAL_MS_MIN = 60_000


class RetentionSettings(Struct, rename="camel", frozen=True):
    history_days: int = 7
    result_hours: int = 2


class RetentionManager:
    def __init__(
        self,
        store: Store,
        cache: ExecutionCache,
        changes: ChangeNotifier,
        limits: CallLimits,
        now_ms: Callable[[], int],
        stored_settings: RetentionSettings,
    ) -> None:
        self._store = store
        self._cache = cache
        self._changes = changes
        self._limits = limits
        self._now_ms = now_ms
        self._next_sweep_at: float = 0
        self._sleep_scope = trio.CancelScope()
        self._apply_settings(stored_settings)

    async def run(self) -> None:
        """Delete expired data even if nothing reads the history."""
        while True:
            await self.sweep_if_due()
            with trio.CancelScope() as self._sleep_scope:
                await trio.sleep(max(self._next_sweep_at - self._now_ms(), 1000) / 1000)

    def get_result_expiry(self, ttl_seconds: int, now: int) -> int:
        """Return when a result stored at `now` expires. A nonzero `ttl_seconds` can shorten its retention."""
        return now + min(self.bounds.result_ms, 1000 * ttl_seconds or self.bounds.result_ms)

    async def get_usage(self) -> retention.Usage:
        await self.sweep_if_due()
        return await self._store.read(retention.get_usage)

    async def save_settings(self, new_settings: RetentionSettings) -> None:
        await self._store.write(lambda db: settings.save_setting(db, "retention", new_settings))
        self._apply_settings(new_settings)
        self.schedule_sweep(0)
        await self.sweep_if_due()
        self._changes.notify("settings")

    async def clean_history(self, *, results_only: bool) -> int:
        """Delete all results, or all finished records too. Return the number deleted."""
        bounds, now = self.bounds, self._now_ms()
        deleted_ids = await self._store.write(
            retention.clean_results if results_only else lambda db: retention.clean_history(db, bounds, now)
        )
        self._cache.discard_entries(deleted_ids)
        self._changes.notify("executions")
        return len(deleted_ids)

    def schedule_sweep(self, deadline_ms: int) -> None:
        """Ensure that the next sweep is no later than `deadline_ms`."""
        if deadline_ms < self._next_sweep_at:
            self._next_sweep_at = deadline_ms
            self._sleep_scope.cancel()

    async def sweep_if_due(self) -> None:
        bounds, now = self.bounds, self._now_ms()
        if now < self._next_sweep_at:
            return
        self._next_sweep_at = math.inf
        next_expiry: int | None = now

        def delete_expired(db: Connection) -> tuple[list[str], int | None]:
            return retention.delete_expired(db, bounds, now), retention.get_next_expiry(db, bounds)

        with trio.CancelScope(shield=True), suppress(StorageUnavailableError):
            deleted_ids, next_expiry = await self._store.write(delete_expired, sync=False)
            self._cache.discard_entries(deleted_ids)
            if deleted_ids:
                self._changes.notify("executions")
        if next_expiry is not None:
            self.schedule_sweep(max(next_expiry, now + _SWEEP_INTERVAL_MS_MIN))

    def _apply_settings(self, new_settings: RetentionSettings) -> None:
        self.settings = new_settings
        self.bounds = retention.Bounds(
            records_max=self._limits.history_records_max,
            records_bytes_max=self._limits.history_bytes_max,
            record_ms=new_settings.history_days * 24 * _HOUR_MS,
            results_max=self._limits.results_max,
            results_bytes_max=self._limits.results_bytes_max,
            result_ms=new_settings.result_hours * _HOUR_MS,
            key_ms=self._limits.key_seconds * 1000,
        )
