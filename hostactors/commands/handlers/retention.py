"""Console commands for the retention and cleanup of history."""

from typing import Literal

from hostactors.actors.history import History
from hostactors.actors.retention import RetentionSettings
from hostactors.commands.registry import Arguments, Role, command
from hostactors.contract.views import View
from hostactors.limits.calls import CallLimits
from hostactors.util.errors import RefusedError
from hostactors_store.retention import Usage


class SetRetention(Arguments, frozen=True, kw_only=True):
    history_days: int
    result_hours: int


class CleanHistory(Arguments, frozen=True, kw_only=True):
    what: Literal["results", "history"]


class Storage(View, frozen=True):
    retention: RetentionSettings
    usage: Usage


@command(Role.CONSOLE, "reads")
async def get_retention(history: History) -> Storage:
    """Get the retention periods and the sizes of history and results."""
    return Storage(history.retention.settings, await history.retention.get_usage())


@command(Role.CONSOLE, "destroys")
async def set_retention(history: History, limits: CallLimits, arguments: SetRetention) -> None:
    """Retain history for 1 to 30 days and results for 1 to 24 hours. Older records are deleted."""
    days_max, hours_max = limits.history_days_max, limits.result_hours_max
    if not (1 <= arguments.history_days <= days_max and 1 <= arguments.result_hours <= hours_max):
        message = f"historyDays must be 1 to {days_max} days, and resultHours 1 to {hours_max} hours."
        raise RefusedError("invalid_settings", message)
    await history.retention.save_settings(RetentionSettings(arguments.history_days, arguments.result_hours))


@command(Role.CONSOLE, "destroys")
async def clean_history(history: History, arguments: CleanHistory) -> int:
    """Delete all results, or all finished records, and return the count. Resources and files remain."""
    return await history.retention.clean_history(results_only=arguments.what == "results")
