"""Runs a `tools/call` request from either transport: its progress, cancellation and result format."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

import msgspec
import trio

from hostactors.commands.dispatch import encode_failure
from hostactors.commands.registry import Caller, Role
from hostactors.commands.services import Services
from hostactors.mcp_server.tools import UNTRUSTED_NOTICE, HostTools, ToolResponse
from hostactors.util.errors import RefusedError

SendProgress = Callable[[float, float | None, str], Awaitable[None]]

#: MCP requires `progress` to increase with each notification, even if only the message changed.
_PROGRESS_STEP = 0.001


class ToolProvider(Protocol):
    async def list_tools(self) -> list[dict[str, Any]]: ...

    async def call_tool(self, caller: Caller, name: str, arguments: Mapping[str, Any]) -> ToolResponse: ...


class ToolCallRunner:
    def __init__(
        self, services: Services, tools: ToolProvider, session: str = "", timeout_seconds: float | None = None
    ) -> None:
        self.tools = tools
        #: False once the stdio connection has closed. Only a connected client's cancellation cancels an
        #: execution.
        self.is_connected = True
        self._services = services
        self._session = session
        self._timeout_seconds = timeout_seconds or float("inf")

    async def call_tool(
        self, name: str, arguments: Mapping[str, Any], send_progress: SendProgress | None
    ) -> dict[str, Any]:
        """Run the tool `name`, and return the fields of its `CallToolResult`."""
        execution_ids: list[str] = []
        caller = Caller(
            Role.AUTOMATION,
            self._session,
            send_progress and _make_progress_monotonic(send_progress),
            execution_ids.append,
            is_agent=True,
        )
        try:
            with trio.fail_after(self._timeout_seconds):
                response = await self.tools.call_tool(caller, name, arguments)
        except trio.TooSlowError:
            message = (
                f"The request exceeded --timeout ({self._timeout_seconds:g} s). A call may have run or still "
                "be running: look it up with list_plugin_executions, or repeat it with its idempotencyKey."
            )
            response = ToolResponse(
                encode_failure(RefusedError("outcome_unknown", message), "mcp"), is_error=True
            )
        except trio.Cancelled:
            if self.is_connected and not self._services.stop_requested.is_set():
                self._services.executions.cancel_nowait(*execution_ids)
            raise
        return self._format_result(response)

    def _format_result(self, response: ToolResponse) -> dict[str, Any]:
        """Add the untrusted notice to `content` and `structuredContent`; a client may show only one."""
        text, result = response.json, dict[str, Any](isError=response.is_error)
        if text.startswith(b"{"):
            result["structuredContent"] = {"notice": UNTRUSTED_NOTICE} | msgspec.json.decode(text)
            if isinstance(self.tools, HostTools):
                text = msgspec.json.encode(result["structuredContent"])
        texts = [text.decode()] if response.is_error else [text.decode(), UNTRUSTED_NOTICE]
        return result | {"content": [{"type": "text", "text": block} for block in texts]}


def _make_progress_monotonic(send: SendProgress) -> SendProgress:
    latest_progress = -1.0

    async def send_monotonic_progress(progress: float, total: float | None, label: str) -> None:
        nonlocal latest_progress
        latest_progress = max(progress, latest_progress + _PROGRESS_STEP)
        await send(latest_progress, total, label)

    return send_monotonic_progress
