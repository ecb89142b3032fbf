"""`PluginSessionHandle`: one plugin's state in a session, and the submission of its calls as executions."""

from collections.abc import Awaitable, Callable
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from hostactors.actors.idempotency import scope_call_key
from hostactors.actors.service import ExecutionService
from hostactors.contract.requests import ToolCall, ToolFailedError
from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.errors import DeclinedError, PluginError, ToolThrewError
from hostactors.session_plugins.instance import BotPluginInstance
from hostactors.session_plugins.lifetime import Lifetime
from hostactors.session_plugins.runtime import ChatUser, PluginSession, Provider
from hostactors.session_plugins.tools import (
    InputValidator,
    make_input_validator,
    qualify_name,
    select_tools,
    validate_definitions,
)
from hostactors.util.clock import now_ms
from hostactors_store.records import Execution, Source

# The scheduler's timeout starts before the call is synced to disk. This margin lets `guard_call`, which
# starts later and reports `plugin_timeout`, expire first.
_TIMEOUT_MARGIN_SECONDS = 5


class PluginSessionHandle:
    def __init__(
        self, instance: BotPluginInstance, actor: ChatUser, session: PluginSession, lifetime: Lifetime
    ) -> None:
        validate_definitions(session)
        self.instance = instance
        self.session = session
        self.lifetime = lifetime
        offered_tools = select_tools(instance.plugin_id, session.tools, actor, instance.masker)
        #: `tools` and `providers` are keyed by qualified name.
        self.tools = {tool.qualified_name: tool for tool in offered_tools}
        self.providers: dict[str, Provider] = {
            qualify_name(instance.plugin_id, provider.id): provider for provider in session.providers
        }
        self._input_validators: dict[str, InputValidator] = {}

    @classmethod
    async def create(cls, instance: BotPluginInstance, actor: ChatUser, parent: Lifetime) -> Self:
        """Create a plugin session that ends with `parent` or `instance`, or raise `RefusedError`."""
        lifetime = Lifetime(parent, instance.lifetime)
        try:
            with instance.record_errors():
                return cls(instance, actor, await instance.create_session(actor, lifetime), lifetime)
        except BaseException:
            lifetime.end()
            raise

    @property
    def is_alive(self) -> bool:
        return not self.lifetime.has_ended and self.session.is_alive

    def describe_providers(self) -> dict[str, dict[str, object]]:
        return {
            name: self.instance.masker.mask_value(msgspec.to_builtins(provider))
            for name, provider in self.providers.items()
        }

    def validate_arguments(self, name: str, arguments: dict[str, Any]) -> None:
        if name not in self._input_validators:
            self._input_validators[name] = make_input_validator(self.tools[name])
        self._input_validators[name](arguments)

    def require_alive(self) -> None:
        if not self.is_alive:
            raise PluginError("plugin_stopped" if self.lifetime.has_ended else "plugin_crashed")

    async def submit_call(
        self,
        executions: ExecutionService,
        source: Source,
        operation_id: str,
        arguments: object,
        call_plugin: Callable[[], Awaitable[bytes]],
        *,
        mutating: bool = False,
        key: str = "",
        resubmit: bool = False,
    ) -> Execution:
        """Submit `call_plugin` as an execution, and return its record at admission."""
        queue_lifetime = Lifetime()

        async def run_tool() -> bytes:
            queue_lifetime.end()
            try:
                with self.instance.guard_call(SESSION_LIMITS.call_timeout_seconds, self.lifetime):
                    return await call_plugin()
            except DeclinedError as error:
                raise ToolFailedError(error.code, decline_message=error.message) from None
            except ToolThrewError as error:
                site_message = self.instance.masker.mask_text(error.details.site_message)
                details = replace(error.details, site_message=site_message)
                raise ToolFailedError(error.code, details=details) from None
            except PluginError as error:
                is_stopped = error.code != "plugin_timeout"
                detail = error.message if error.code == "invalid_result" else ""
                raise ToolFailedError(error.code, stopped=is_stopped, decline_message=detail) from None

        self.require_alive()
        call = _make_tool_call(self.instance, operation_id, arguments, run_tool, mutating=mutating, key=key)
        submitted_at = now_ms()
        execution = await executions.submit_tool_call(source, call, resubmit=resubmit)
        # Cancel a call that is still queued when the session ends, so that it is reported as not started. An
        # earlier execution found by `key` belongs to the session that submitted it.
        if execution.created_at >= submitted_at and not queue_lifetime.has_ended:
            queue_lifetime.on_end(
                self.lifetime.on_end(lambda: executions.cancel_nowait(execution.execution_id))
            )
        return execution


async def find_earlier_execution(
    executions: ExecutionService,
    source: Source,
    instance: BotPluginInstance,
    operation_id: str,
    arguments: object,
    key: str,
) -> Execution | None:
    """Return the execution submitted earlier with `key`, if any, even if the plugin can no longer run."""
    scope = scope_call_key(source, instance.bot.name, instance.plugin_id, operation_id, key)
    if not key or await executions.find_by_key(scope) is None:
        return None
    # Resubmit the call, so that different arguments with the same key are refused.
    call = _make_tool_call(instance, operation_id, arguments, _refuse_rerun, mutating=False, key=key)
    return await executions.submit_tool_call(source, call)


async def _refuse_rerun() -> bytes:
    raise ToolFailedError("plugin_stopped")


def _make_tool_call(
    instance: BotPluginInstance,
    operation_id: str,
    arguments: object,
    run_tool: Callable[[], Awaitable[bytes]],
    *,
    mutating: bool,
    key: str,
) -> ToolCall:
    return ToolCall(
        plugin_id=instance.plugin_id,
        plugin_version=instance.plugin.manifest.version,
        operation_id=operation_id,
        bot=instance.bot.name,
        input=arguments,
        mutating=mutating,
        timeout_seconds=SESSION_LIMITS.call_timeout_seconds + _TIMEOUT_MARGIN_SECONDS,
        run_tool=run_tool,
        key=key,
    )
