"""The parts of executions that are never stored: whole results, and the text of errors."""

from collections.abc import Callable, Iterable
from typing import Literal

from cachetools import FIFOCache
from msgspec.structs import replace

from hostactors.limits.calls import CallLimits
from hostactors_bridge.protocol import Report
from hostactors_store.records import Execution, Result

#: `page` for text that a handler threw, `hook` for the host's message about a rejected result.
ErrorSource = Literal["page", "hook"]
#: Receives the plugin ID, the source and the text of each error, for the plugin's author.
LogError = Callable[[str, ErrorSource, str], None]


class ExecutionCache:
    def __init__(self, limits: CallLimits, log_error: LogError) -> None:
        #: By execution ID. Each has a row in the `results` table, whose limits bound this.
        self.results: dict[str, Result] = {}
        self._limits = limits
        self._log_error = log_error
        self._errors = FIFOCache[str, tuple[ErrorSource, str]](limits.raw_errors_max)
        self._site_messages = FIFOCache[str, str](limits.raw_errors_max)

    def add_error(self, record: Execution, source: ErrorSource, message: str) -> None:
        self._log_error(record.plugin_id, source, f"{record.operation_id}: {message}")
        self._errors[record.execution_id] = source, message[: self._limits.raw_error_chars_max]

    def add_report(self, record: Execution, report: Report) -> None:
        if report.message:
            self.add_error(record, "page", report.message)
        if report.site_message:
            self._site_messages[record.execution_id] = report.site_message[
                : self._limits.site_message_chars_max
            ]

    def get_raw_error(self, execution_id: str) -> str:
        """Return a recent failure's error text, which is untrusted and for admins only."""
        return self._errors.get(execution_id, ("page", ""))[1]

    def attach_errors(self, record: Execution) -> Execution:
        """Set `detail` and `site_message` on a failed record. Text that a handler threw is never set."""
        if record.state != "failed":
            return record
        source, message = self._errors.get(record.execution_id, ("page", ""))
        site_message = self._site_messages.get(record.execution_id, "")
        return replace(record, detail=message if source == "hook" else "", site_message=site_message)

    def discard_entries(self, execution_ids: Iterable[str]) -> None:
        for execution_id in execution_ids:
            for entries in (self.results, self._errors, self._site_messages):
                entries.pop(execution_id, None)
