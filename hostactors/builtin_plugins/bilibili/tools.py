"""Tool declarations, and conversion of errors to the session plugin contract."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, get_type_hints

import msgspec
from msgspec import Meta

from hostactors.limits.jobs import BILIBILI_LIMITS
from hostactors.session_plugins.errors import DeclinedError, PluginError
from hostactors.session_plugins.runtime import Tool
from hostactors.session_plugins.tools import build_input_schema
from hostactors.util.errors import RefusedError

LinkText = Annotated[
    str,
    Meta(
        min_length=1,
        max_length=BILIBILI_LIMITS.link_chars_max,
        description="A BV or av ID, a bilibili.com/video URL (?p=N selects a part) or a b23.tv link.",
    ),
]
Reference = Annotated[str, Meta(min_length=1, max_length=100)]

_INVALID_REQUEST_CODES = ("invalid_arguments", "invalid_media_link", "invalid_reference", "reference_limit")


class ToolHandler:
    """Declares a tool from a function's name, docstring and `arguments` type, and calls that function."""

    def __init__(
        self,
        function: Callable[[Any], Awaitable[object]],
        access: Literal["all", "admin"] = "all",
        effect: Literal["read_only", "mutating"] = "read_only",
    ) -> None:
        self._function = function
        self._arguments_type = get_type_hints(function)["arguments"]
        description = " ".join((inspect.getdoc(function) or "").split())
        self.tool = Tool(
            function.__name__, description, build_input_schema(self._arguments_type), effect, access
        )

    async def __call__(self, arguments: dict[str, Any]) -> object:
        try:
            # The host has validated them against the JSON Schema, in which 2.0 is an integer.
            return await self._function(msgspec.convert(arguments, self._arguments_type, strict=False))
        except RefusedError as error:
            # For job tools, `status` is reserved for the job's status.
            status = {} if self.tool.access == "admin" else {"status": get_failure_status(error)}
            result = {**status, "error": error.code, "message": error.format_message("mcp")}
            raise DeclinedError(error, result) from None


def get_failure_status(error: RefusedError) -> str:
    if error.code in _INVALID_REQUEST_CODES:
        return "invalid_request"
    if error.code == "login_required":
        return "forbidden"
    return error.code if error.code in ("forbidden", "rate_limited", "unavailable") else "upstream_error"


@contextmanager
def expose_errors() -> Iterator[None]:
    """Re-raise a `RefusedError` as a `PluginError`, the only exception whose message reaches the caller."""
    try:
        yield
    except RefusedError as error:
        raise PluginError("plugin_failed", error.message) from None
