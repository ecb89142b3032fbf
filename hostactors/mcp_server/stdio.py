"""The host's side of `mcp --stdio`. The relay's module documents the line format."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any, Self

import msgspec
import trio
from mcp.server.lowlevel import NotificationOptions
from mcp.server.stdio import stdio_server
from msgspec import Struct

from hostactors.commands.registry import Caller
from hostactors.commands.services import Services
from hostactors.contract.numbers import mark_inexact_floats
from hostactors.mcp_server import McpRequest
from hostactors.mcp_server.call_runner import ToolCallRunner, ToolProvider
from hostactors.mcp_server.server import ToolListNotifier, create_server
from hostactors.mcp_server.tools import HostTools, ToolResponse
from hostactors.util.errors import RefusedError
from hostactors_bridge.streams import LineStream, LineTooLongError
lazy from hostactors.session_plugins.connection import ToolConnection


class _MessageHeader(Struct):
    id: int | str | None = None
    method: str = ""


class StdioAdapter:
    """Presents a relay's stream as the two text files that the SDK's stdio transport uses."""

    def __init__(self, lines: LineStream, bytes_max: int, calls: ToolCallRunner | None = None) -> None:
        self._lines = lines
        self._bytes_max = bytes_max
        self._calls = calls

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        try:
            line = await self._lines.receive_line(self._bytes_max)
            return mark_inexact_floats(line.decode(errors="replace"))
        except trio.EndOfChannel, LineTooLongError:
            if self._calls is not None:
                self._calls.is_connected = False
            raise StopAsyncIteration from None

    async def write(self, text: str) -> None:
        message = text.rstrip("\n").encode()
        header = msgspec.json.decode(message, type=_MessageHeader)
        response_id = b"" if header.method or header.id is None else msgspec.json.encode(header.id)
        with suppress(trio.BrokenResourceError):
            await self._lines.send_line(b"%b\t%b" % (response_id, message))

    async def flush(self) -> None:
        pass


class _BotTools:
    def __init__(self, connection: ToolConnection) -> None:
        self._connection = connection

    async def list_tools(self) -> list[dict[str, Any]]:
        return await self._connection.list_tools()

    async def call_tool(self, caller: Caller, name: str, arguments: Mapping[str, Any]) -> ToolResponse:
        outcome = await self._connection.call(name, dict(arguments), caller.on_progress)
        return ToolResponse(outcome.content.encode(), outcome.is_error)


async def serve_connection(
    services: Services, lines: LineStream, request: McpRequest, authenticate: Callable[[], Caller]
) -> None:
    """Serve one relay until it disconnects."""
    async with AsyncExitStack() as stack:
        tools: ToolProvider = HostTools(services, read_only=request.read_only)
        bot = None
        try:
            caller = authenticate()
            if request.bot:
                bot = await stack.enter_async_context(
                    ToolConnection(
                        services.sessions, request.bot, admin=request.admin, read_only=request.read_only
                    )
                )
                tools = _BotTools(bot)
        except RefusedError as error:
            await lines.send_line(msgspec.json.encode(error.message))
            return
        bytes_max = services.limits.request_bytes_max
        await lines.send_line(b"%d" % bytes_max)

        calls = ToolCallRunner(services, tools, caller.session, request.timeout_seconds)
        server = create_server(calls)
        options = server.create_initialization_options(NotificationOptions(tools_changed=bot is not None))
        adapter: Any = StdioAdapter(lines, bytes_max, calls)
        async with trio.open_nursery() as nursery:
            if bot is not None:
                nursery.start_soon(ToolListNotifier(server).run, bot.wait_changed)
            async with stdio_server(adapter, adapter) as (read_stream, write_stream):
                await server.run(read_stream, write_stream, options)
            nursery.cancel_scope.cancel()
