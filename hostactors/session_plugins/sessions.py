"""`SessionManager`: opens sessions for a bot's reply, a single call or a configuration check."""

import math
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import trio
from msgspec import Struct

from hostactors.actors.service import ExecutionService
from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.bots import BotRegistry
from hostactors.session_plugins.handle import PluginSessionHandle, find_earlier_execution
from hostactors.session_plugins.instance import BotPluginInstance, ErrorInfo
from hostactors.session_plugins.lifetime import Lifetime
from hostactors.session_plugins.runtime import ChatUser
from hostactors.session_plugins.search import RequestRejectedError
from hostactors.session_plugins.session import Session
from hostactors.session_plugins.tools import OfferedTool, qualify_name
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import ALLOW_AUTOMATION
from hostactors.util.supervisor import Supervisor
from hostactors_store.bots import Bot
from hostactors_store.records import Execution, Source


class CheckResult(Struct, frozen=True):
    success: bool
    #: `session` means that the plugin has no `check` hook, so no service or login was tested.
    method: Literal["check", "session"]
    error: ErrorInfo | None = None


class _Lease:
    """A session that a client accesses by ID, with an idle timeout in case it is never closed."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.user_count = 0
        self.idle_scope = trio.CancelScope(deadline=trio.current_time() + SESSION_LIMITS.session_idle_seconds)


def make_local_user(bot: Bot, *, admin: bool = True, read_only: bool = False) -> ChatUser:
    """Return the `ChatUser` for shell and MCP calls, which have no chat."""
    return ChatUser(bot.id, chat_id=0, user_id=0, is_admin=admin, is_private=True, read_only=read_only)


class SessionManager:
    def __init__(self, bots: BotRegistry, executions: ExecutionService) -> None:
        self.bots = bots
        self._executions = executions
        self._lifetime = Lifetime()
        self._supervisor = Supervisor()
        self._leases: dict[str, _Lease] = {}
        self._open_count = 0

    async def run(self) -> None:
        await self._supervisor.run(self._lifetime.end)

    def create_session(self, actor: ChatUser, source: Source) -> Session:
        """Return a session with no plugins, which the caller must close."""
        if self._open_count >= SESSION_LIMITS.sessions_max:
            raise RefusedError(
                "session_limit",
                f"{SESSION_LIMITS.sessions_max} sessions are open, which is the limit. Close unused ones.",
            )
        session = Session(self.bots, self._executions, actor, source, self._lifetime)
        self._open_count += 1
        session.lifetime.on_end(self._decrement_open_count)
        return session

    async def open_session(
        self, actor: ChatUser, source: Source, only: BotPluginInstance | None = None
    ) -> Session:
        """Open a session with every enabled plugin, or with `only`, whose start error is then raised."""
        session = self.create_session(actor, source)
        try:
            await session.start_plugins(
                [only] if only else self.bots.list_enabled_instances(self.bots.get_bot(actor.bot_id))
            )
            if only and session.start_errors:
                raise session.start_errors[only.plugin_id]
        except BaseException:
            session.close()
            raise
        return session

    def register_session(self, session: Session) -> str:
        """Return an ID that `use_session` accepts until `session` is closed or its idle timeout expires."""
        session_id = str(uuid.uuid4())
        lease = self._leases[session_id] = _Lease(session)
        session.lifetime.on_end(lambda: self._leases.pop(session_id))
        self._supervisor.start_task(self._close_when_idle, lease)
        return session_id

    @contextmanager
    def use_session(self, session_id: str) -> Iterator[Session]:
        lease = self._leases.get(session_id)
        if lease is None:
            raise RefusedError("not_found", "This session was closed or has expired. Open a new one.")
        lease.user_count += 1
        lease.idle_scope.deadline = math.inf
        try:
            yield lease.session
        finally:
            lease.user_count -= 1
            if not lease.user_count:
                lease.idle_scope.deadline = trio.current_time() + SESSION_LIMITS.session_idle_seconds

    def close_session(self, session_id: str) -> None:
        if lease := self._leases.get(session_id):
            lease.session.close()

    async def invoke_tool(
        self,
        instance: BotPluginInstance,
        source: Source,
        name: str,
        arguments: dict[str, Any],
        key: str,
        *,
        resubmit: bool = False,
    ) -> Execution:
        """Submit one call in a temporary session. `name` is the tool's unqualified name."""
        earlier_execution = await find_earlier_execution(
            self._executions, source, instance, name, arguments, key
        )
        if earlier_execution and not (resubmit and earlier_execution.can_resubmit):
            return earlier_execution
        session = await self.open_session(make_local_user(instance.bot), source, only=instance)
        try:
            tool = self.select_tool(session.list_single_call_tools(), instance, source, name)
            with trio.CancelScope(shield=True):
                execution = await session.submit_call(
                    tool.qualified_name, arguments, key=key, resubmit=resubmit
                )
        except RequestRejectedError as error:
            session.close()
            raise RefusedError("invalid_arguments", error.output["message"]) from None
        except BaseException:
            session.close()
            raise
        self._supervisor.start_task(self._close_after_execution, session, execution)
        return execution

    def select_tool(
        self, tools: Sequence[OfferedTool], instance: BotPluginInstance, source: Source, name: str
    ) -> OfferedTool:
        """Return the tool `name` of `instance` for `source`, or raise `RefusedError`."""
        plugin_id = instance.plugin_id
        name = name.removeprefix(qualify_name(plugin_id, ""))
        if not self._executions.access.is_visible_to(source, plugin_id, name, source):
            message = f"Automation is off for {plugin_id} {name}."
            raise RefusedError("automation_disabled", message, ALLOW_AUTOMATION)
        for tool in tools:
            if tool.name == name:
                return tool
        raise RefusedError(
            "operation_unavailable",
            f"{plugin_id} has no tool {name}. "
            f"Available tools: {', '.join(tool.name for tool in tools) or 'none'}.",
            instance.make_next_step("Check whether its settings enable more", "config"),
        )

    async def check_configuration(self, instance: BotPluginInstance) -> CheckResult:
        actor = ChatUser(instance.bot.id, chat_id=0, is_admin=True, is_private=True, read_only=True)
        method: Literal["check", "session"] = "check"
        try:
            with instance.record_errors():
                success = await instance.run_check(actor)
            if success is None:
                method = "session"
                handle = await PluginSessionHandle.create(instance, actor, self._lifetime)
                handle.lifetime.end()
        except RefusedError as error:
            return CheckResult(False, method, ErrorInfo(error.code, error.message))
        return CheckResult(success is not False, method)

    async def _close_when_idle(self, lease: _Lease) -> None:
        with lease.idle_scope:
            await lease.session.lifetime.wait_ended()
        lease.session.close()

    async def _close_after_execution(self, session: Session, execution: Execution) -> None:
        try:
            await self._executions.wait_for_execution(execution.execution_id, math.inf)
        finally:
            session.close()

    def _decrement_open_count(self) -> None:
        self._open_count -= 1
