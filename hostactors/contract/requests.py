"""The requests that create executions."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from msgspec import Meta, Struct

from hostactors.contract.arguments import Arguments, Name
from hostactors.limits.calls import CALL_LIMITS

Token = Annotated[str, Meta(pattern=r"\S", max_length=CALL_LIMITS.key_bytes_max)]


class PageCall(Arguments, frozen=True, kw_only=True):
    plugin_id: Name
    operation_id: Name
    input: dict[str, Any]
    page_session_id: Name = ""
    profile: Name = ""
    cursor: Token = ""
    limit: Annotated[int, Meta(ge=1, le=CALL_LIMITS.items_max)] = 20
    idempotency_key: Token = ""
    retry_of: Annotated[str, Meta(pattern=r"\S", max_length=64)] = ""
    resource_id: Name = ""
    action_id: Name = ""


class ToolCall(Struct, frozen=True):
    """A call of a session plugin's tool. Neither its input nor its result is ever written to disk."""

    plugin_id: str
    plugin_version: str
    operation_id: str
    bot: str
    input: Any
    mutating: bool
    timeout_seconds: float
    #: Returns the result as JSON, or raises `ToolFailedError`. It is cancelled if the execution ends first.
    run_tool: Callable[[], Awaitable[bytes]]
    key: str = ""


class ErrorDetails(Struct, rename="camel", frozen=True):
    """The optional properties of a tool's error. They have the same meaning as in a page's `Report`."""

    no_effect: bool = False
    retry_after_seconds: float = 0
    site_message: str = ""


class ToolFailedError(Exception):
    """Ends a tool's execution with `code`: as `failed`, or as `timed_out` if it may still be running."""

    def __init__(
        self,
        code: str,
        *,
        stopped: bool = True,
        decline_message: str = "",
        details: ErrorDetails | None = None,
    ) -> None:
        super().__init__(code)
        self.details = details or ErrorDetails()
        self.code = code
        self.stopped = stopped
        self.decline_message = decline_message
