"""`ToolConnection`: the session of one MCP connection.

The session lasts as long as the connection, so it is refreshed: a plugin that was changed, enabled or
killed gets a new plugin session, and the other plugins keep theirs.
"""

from typing import Any, Self

import trio

from hostactors.actors.service import OnProgress
from hostactors.contract.tools import ToolOutcome
from hostactors.session_plugins.instance import BotPluginInstance
from hostactors.session_plugins.sessions import SessionManager, make_local_user
from hostactors.session_plugins.tool_formats import format_tool


class ToolConnection:
    def __init__(
        self, sessions: SessionManager, bot: str, *, admin: bool = False, read_only: bool = False
    ) -> None:
        self._sessions = sessions
        self._bots = sessions.bots
        self._bot = self._bots.get_bot(bot)
        self._actor = make_local_user(self._bot, admin=admin, read_only=read_only)
        self._started_instances: list[BotPluginInstance] | None = None
        self._notified_instances = self._list_instances()
        self._refresh_lock = trio.Lock()

    async def __aenter__(self) -> Self:
        self._session = self._sessions.create_session(self._actor, "automation")
        return self

    async def __aexit__(self, *_: object) -> None:
        self._session.close()

    async def list_tools(self) -> list[dict[str, Any]]:
        """Return the tools in MCP format, after retrying the plugins that failed to start."""
        await self._refresh_session()
        return [format_tool(tool, "mcp") for tool in self._session.list_tools(always_include_search=True)]

    async def call(self, name: str, arguments: object, on_progress: OnProgress | None = None) -> ToolOutcome:
        session = self._session
        # Skip the refresh for a running plugin, so that another plugin's slow start cannot delay it.
        if not session.has_live_tool(name):
            is_outdated = self._started_instances != self._list_instances() or session.has_stopped_plugin()
            if is_outdated or session.find_start_error(name):
                await self._refresh_session()
        return await session.call_tool(name, arguments, on_progress=on_progress)

    async def wait_changed(self) -> None:
        """Wait until the tool list may have changed since this method last returned."""
        changes = self._bots.changes
        while (instances := self._list_instances()) == self._notified_instances:
            await changes.wait_for_change(changes.get_counts("bots"))
        self._notified_instances = instances

    def _list_instances(self) -> list[BotPluginInstance]:
        return self._bots.list_enabled_instances(self._bot)

    async def _refresh_session(self) -> None:
        async with self._refresh_lock:
            instances, self._started_instances = self._list_instances(), None
            await self._session.start_plugins(instances)
            self._started_instances = instances
