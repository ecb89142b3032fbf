"""Registers a set of tools with the SDK's server."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from hostactors import __version__
from hostactors.contract.numbers import parse_exact_float
from hostactors.mcp_server.call_runner import ToolCallRunner, ToolProvider
from hostactors.mcp_server.tools import INSTRUCTIONS, HostToolList

Context = ServerRequestContext[Any]

#: Claude Code withholds a result of over 25,000 tokens from the model unless its tool declares a size in
#: characters. A result within our own size limit can exceed that, for example in Chinese.
_LARGE_RESULT_META = {"_meta": {"anthropic/maxResultSizeChars": 100_000}}


def create_listing_server(provider: ToolProvider | HostToolList) -> Server[Any]:
    """Return a server that lists the tools of `provider`, without a handler for `tools/call`."""

    async def list_tools(context: Context, params: object) -> types.ListToolsResult:
        tools = [tool | _LARGE_RESULT_META for tool in await provider.list_tools()]
        return types.ListToolsResult.model_validate({"tools": tools})

    instructions = INSTRUCTIONS if isinstance(provider, HostToolList) else None
    return Server("hostactors", version=__version__, instructions=instructions, on_list_tools=list_tools)


def create_server(calls: ToolCallRunner) -> Server[Any]:
    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        has_progress_token = context.meta is not None and "progress_token" in context.meta
        send_progress = context.session.report_progress if has_progress_token else None
        arguments = params.arguments or {}
        if arguments and context.request is not None:
            # The SDK has rounded any inexact decimal in the HTTP body, so the body is decoded again.
            body = await context.request.body()
            arguments = json.loads(body, parse_float=parse_exact_float)["params"]["arguments"]
        result = await calls.call_tool(params.name, arguments, send_progress)
        return types.CallToolResult.model_validate(result)

    server = create_listing_server(calls.tools)
    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    return server


class ToolListNotifier:
    """Notifies one client that the tool list changed, in the way that its protocol revision specifies.

    Since revision 2026-07-28 only a `subscriptions/listen` stream carries the notification. In earlier
    revisions it is sent to any initialized client.
    """

    def __init__(self, server: Server[Any]) -> None:
        self._bus = InMemorySubscriptionBus()
        self._legacy_session: ServerSession | None = None
        listen_params = types.SubscriptionsListenRequestParams
        server.add_request_handler("subscriptions/listen", listen_params, ListenHandler(self._bus))
        server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._store_session
        )

    async def run(self, wait_changed: Callable[[], Awaitable[None]]) -> None:
        while True:
            await wait_changed()
            await self._bus.publish(ToolsListChanged())
            if self._legacy_session is not None:
                await self._legacy_session.send_tool_list_changed()

    async def _store_session(self, context: Context, params: object) -> None:
        self._legacy_session = context.session
