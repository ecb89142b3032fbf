"""The tool lists, outcomes and error messages of session plugins, shared by the host and its clients."""

from typing import Any, Literal

from msgspec import Struct

from hostactors_store.records import Certainty

#: The model API whose tool definition format a list uses.
ToolFormat = Literal["mcp", "anthropic", "openai", "openai_responses"]


#: By error code. The text of a plugin's exception never reaches a caller.
TOOL_ERROR_MESSAGES: dict[str, str] = {
    "plugin_failed": "The plugin threw an error.",
    "plugin_crashed": "The plugin's process exited, or hung and was killed. A new session restarts it.",
    "plugin_stopped": "The session was closed, or the plugin or its configuration changed.",
    "plugin_timeout": "The call to the plugin timed out.",
    "invalid_result": "The plugin's result is not JSON, or does not match the expected schema.",
    "result_too_large": "The plugin's result exceeds the size limit. Request less data.",
    "worker_limit": "The plugin process limit is reached. Close sessions, or enable fewer plugins.",
    "unavailable": "The search source is unavailable.",
    "forbidden": "The search source denied access.",
    "rate_limited": "The search source's rate limit is exceeded. Try again later.",
    "upstream_error": "The search source failed, or returned an invalid response.",
    "invalid_request": "The search source does not support this request. See its description.",
}


class SkippedPlugin(Struct, frozen=True, rename="camel"):
    """An enabled plugin that failed to start in a session, with the error code and message."""

    plugin_id: str
    code: str
    message: str


class SessionTools(Struct, frozen=True, rename="camel"):
    session_id: str
    tools: list[dict[str, Any]]
    skipped: list[SkippedPlugin]


class ToolOutcome(Struct, frozen=True, rename="camel"):
    """The result or error of one tool call."""

    #: JSON text to pass to the model unchanged.
    content: str
    is_error: bool
    certainty: Certainty = "not_started"
    #: None if the call was refused, or handled without calling a plugin.
    execution_id: str | None = None
