"""The record of an execution. Its JSON form is both the stored format and the API format."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

State = Literal["queued", "running", "succeeded", "failed", "cancelled", "timed_out", "interrupted"]
Certainty = Literal["not_started", "confirmed", "unknown"]
ResultStatus = Literal["available", "expired", "cleaned", "never_persisted"]
Source = Literal["desktop", "automation"]
#: What interrupted an execution whose `error_code` is `page_or_plugin_changed`.
Cause = Literal[
    "",
    "page_closed",
    "page_disconnected",
    "url_changed",
    "login_changed",
    "context_changed",
    "readiness_changed",
    "earlier_call_blocked",
    "plugin_changed",
    "plugin_disabled",
    "plugin_removed",
    "automation_disabled",
]


class Pagination(Struct, rename="camel", frozen=True):
    cursor: str
    has_more: bool
    count: int
    truncated: bool


class Result(Struct, rename="camel", omit_defaults=True, frozen=True):
    data: Raw
    #: Absent from a tool's result, and from a saved projection.
    pagination: Pagination | None = None
    #: The names in the request's `fields` that select nothing in `data`. Never stored.
    unmatched_fields: tuple[str, ...] = ()


class Execution(Struct, rename="camel", omit_defaults=True, kw_only=True, frozen=True):
    """One call of an operation. Times are Unix milliseconds. The JSON omits fields with default values."""

    execution_id: str
    batch_id: str = ""
    index: int
    plugin_id: str
    plugin_version: str
    operation_id: str
    #: The Bot that a session plugin's tool ran for.
    bot: str = ""
    #: Whether the operation declares no effect but `read`.
    read_only: bool = False
    page_session_id: str
    revision: str
    reload_count: int = 0
    source: Source
    state: State
    certainty: Certainty
    error_code: str = ""
    #: The site's reason for a failure, such as `login_required`.
    reason: str = ""
    cause: Cause = ""
    #: The delay that the site requested before the next call.
    retry_after_seconds: float = 0
    #: The site's own error text, which is untrusted. It may echo the input, so it is never stored.
    site_message: str = ""
    #: The host's message about a rejected result. Never stored, so only recent failures have it.
    detail: str = ""
    #: What an unfinished execution is waiting for: `approval`, `retry_after` or `storage`.
    waiting_for: str = ""
    progress: float = 0
    cancel_requested: bool
    cancel_confirmed: bool
    input_summary: Any = None
    result_status: ResultStatus
    result: Result | None = None
    result_projection: bool
    result_expires_at: int = 0
    created_at: int
    updated_at: int
    started_at: int = 0
    accepted_at: int = 0
    deadline: int = 0
    retry_of: str = ""
    resource_id: str = ""
    resource_ids: tuple[str, ...]
    download_task_ids: tuple[str, ...]
    artifact_ids: tuple[str, ...]

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def may_have_effect(self) -> bool:
        """True if the call had a side effect, may have had one, or may still have one."""
        if self.read_only:
            return False
        return not self.finished or self.state == "succeeded" or self.certainty == "unknown"

    @property
    def has_whole_result(self) -> bool:
        return self.result is not None and not self.result_projection

    @property
    def can_resubmit(self) -> bool:
        """Whether `resubmitIfNotStarted` binds this execution's idempotency key to a new execution."""
        return self.finished and self.certainty == "not_started" and self.state != "cancelled"

    @property
    def data(self) -> Any:
        """The decoded JSON of `result.data`.

        Raises `LookupError` if there is no result, so that missing output never looks like empty data.
        """
        if self.result is None:
            raise LookupError(
                f"the execution has no result: state is {self.state}, result_status is {self.result_status}"
            )
        return msgspec.json.decode(self.result.data)

    @property
    def cursor(self) -> str | None:
        """The pagination cursor of the next page, if the result has one."""
        return (self.result and self.result.pagination and self.result.pagination.cursor) or None


class Links(Struct, frozen=True):
    """The IDs of the resources, download tasks and artifacts that an execution created."""

    resource_ids: tuple[str, ...] = ()
    download_task_ids: tuple[str, ...] = ()
    artifact_ids: tuple[str, ...] = ()
