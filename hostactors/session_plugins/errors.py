"""Errors from calls into a plugin. Messages come from the host, never from a plugin's exception."""

from typing import Literal

from hostactors.contract.requests import ErrorDetails
from hostactors.contract.tools import TOOL_ERROR_MESSAGES
from hostactors.util.errors import RefusedError

#: The failure statuses that a search provider can return.
SourceFailure = Literal["unavailable", "forbidden", "rate_limited", "upstream_error", "invalid_request"]
ErrorCode = (
    SourceFailure
    | Literal[
        "plugin_failed",
        "plugin_crashed",
        "plugin_stopped",
        "plugin_timeout",
        "invalid_plugin",
        "invalid_arguments",
        "invalid_result",
        "result_too_large",
        "node_unavailable",
        "worker_limit",
    ]
)


class PluginError(RefusedError):
    def __init__(self, code: ErrorCode, message: str = "") -> None:
        super().__init__(code, message or TOOL_ERROR_MESSAGES[code])


class ToolThrewError(PluginError):
    """An exception from a tool or search provider. `details` has the properties that the plugin set on it."""

    def __init__(self, details: ErrorDetails) -> None:
        super().__init__("plugin_failed")
        self.details = details


class DeclinedError(PluginError):
    """A built-in tool refused a call before it had any effect. `output` is returned to the model."""

    def __init__(self, error: RefusedError, output: dict[str, str]) -> None:
        RefusedError.__init__(self, error.code, error.message)
        self.output = output


def make_invalid_plugin_error(reason: str) -> PluginError:
    return PluginError(
        "invalid_plugin", f"The plugin violates the plugin API: {reason}. Report this to its author."
    )
