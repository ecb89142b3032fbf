"""`Session`: the tools of a Bot's plugins that one user may call during one reply."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from hostactors.actors.service import ExecutionService, OnProgress
from hostactors.contract.error_messages import explain_execution
from hostactors.contract.tools import SkippedPlugin, ToolOutcome
from hostactors.session_plugins import search
from hostactors.session_plugins.bots import BotRegistry
from hostactors.session_plugins.errors import DeclinedError
from hostactors.session_plugins.handle import PluginSessionHandle, find_earlier_execution
from hostactors.session_plugins.instance import BotPluginInstance
from hostactors.session_plugins.lifetime import Lifetime
from hostactors.session_plugins.references import ReadRequest, ReferenceStore, make_read_failure
from hostactors.session_plugins.runtime import ChatUser
from hostactors.session_plugins.search import READ_REFERENCE, SEARCH, RequestRejectedError
from hostactors.session_plugins.tools import OfferedTool, encode_result, parse_arguments, qualify_name
from hostactors.util.errors import RefusedError
from hostactors_store import StorageUnavailableError
from hostactors_store.records import Execution, Source

_STORAGE_ERROR_MESSAGE = (
    "The call cannot be recorded, so it was not started. Free space in the host's data directory, "
    "or make it writable."
)


class Session:
    def __init__(
        self,
        bots: BotRegistry,
        executions: ExecutionService,
        actor: ChatUser,
        source: Source,
        parent: Lifetime,
    ) -> None:
        self.actor = actor
        self.lifetime = Lifetime(parent)
        self._bots = bots
        self._executions = executions
        self._source: Source = source
        self._handles: dict[str, PluginSessionHandle] = {}
        #: By plugin ID, for each plugin that failed to start.
        self.start_errors: dict[str, RefusedError] = {}
        self._references = ReferenceStore()

    async def start_plugins(self, instances: Sequence[BotPluginInstance]) -> None:
        """Remove stopped plugin sessions, and start the missing ones for `instances` concurrently."""
        for plugin_id, handle in list(self._handles.items()):
            if not handle.is_alive:
                handle.lifetime.end()
                self._references.remove_by_provider(set(self._handles.pop(plugin_id).providers))
        self.start_errors.clear()
        async with trio.open_nursery() as nursery:
            for instance in instances:
                if instance.plugin_id not in self._handles:
                    nursery.start_soon(self._start_plugin, instance)

    async def _start_plugin(self, instance: BotPluginInstance) -> None:
        try:
            self._handles[instance.plugin_id] = await PluginSessionHandle.create(
                instance, self.actor, self.lifetime
            )
        except RefusedError as error:
            self.start_errors[instance.plugin_id] = error

    def close(self) -> None:
        self.lifetime.end()

    def list_skipped(self) -> list[SkippedPlugin]:
        return [
            SkippedPlugin(plugin_id, error.code, error.message)
            for plugin_id, error in sorted(self.start_errors.items())
        ]

    def list_tools(self, *, always_include_search: bool = False) -> list[OfferedTool]:
        """Return the tools in a stable order, which preserves a model's prompt cache."""
        tools = [tool for handle in self._list_live_handles() for tool in self._list_plugin_tools(handle)]
        providers = {
            name: provider
            for handle in self._list_searchable_handles()
            for name, provider in handle.describe_providers().items()
        }
        return [*tools, *search.make_host_tools(providers)] if providers or always_include_search else tools

    def list_single_call_tools(self) -> list[OfferedTool]:
        """Return the tools for single calls: one `search` for each plugin, and no `read_reference`."""
        tools = []
        for handle in self._list_live_handles():
            tools += self._list_plugin_tools(handle)
            if handle.providers and self._is_operation_allowed(handle, SEARCH):
                search_tool, _ = search.make_host_tools(handle.describe_providers())
                scopes = ", ".join(dict.fromkeys(provider.scope for provider in handle.providers.values()))
                plugin_id = handle.instance.plugin_id
                tools.append(
                    replace(search_tool, plugin_id=plugin_id, description=f"[{plugin_id}] Search: {scopes}.")
                )
        return tools

    def _list_plugin_tools(self, handle: PluginSessionHandle) -> list[OfferedTool]:
        return [tool for tool in handle.tools.values() if self._is_operation_allowed(handle, tool.name)]

    def _is_operation_allowed(self, handle: PluginSessionHandle, operation_id: str) -> bool:
        return self._executions.access.is_visible_to(
            self._source, handle.instance.plugin_id, operation_id, self._source
        )

    def find_start_error(self, name: str) -> RefusedError | None:
        """Return the error of the skipped plugin whose namespace contains the tool `name`, if any."""
        errors = self.start_errors.items()
        return next((error for owner, error in errors if name.startswith(qualify_name(owner, ""))), None)

    def has_live_tool(self, name: str) -> bool:
        return any(name in handle.tools and handle.is_alive for handle in self._handles.values())

    def has_stopped_plugin(self) -> bool:
        return not all(handle.is_alive for handle in self._handles.values())

    async def call_tool(
        self,
        name: str,
        arguments: object,
        *,
        key: str = "",
        resubmit: bool = False,
        on_progress: OnProgress | None = None,
    ) -> ToolOutcome:
        """Call a tool and wait for its outcome. Every failure is returned as an outcome for the model.

        Cancelling the caller cancels the call, unless `key` is set and can retrieve the outcome later.
        """
        if key:
            # Message IDs are common keys, and are unique only within a chat.
            user_scope = self.actor.chat_id, self.actor.thread_id or 0, self.actor.user_id or 0
            key = "\n".join([key, *map(str, user_scope)])
        declined_output: dict[str, str] = {}
        try:
            # Shielded: an admitted call can be cancelled only after its ID is returned.
            with trio.CancelScope(shield=True):
                execution = await self.submit_call(
                    name, arguments, key=key, resubmit=resubmit, on_declined=declined_output.update
                )
        except RequestRejectedError as error:
            return _make_error_outcome(error.output)
        except RefusedError as error:
            message = error.format_message("mcp")  # The reader is a model, which has no shell.
            return _make_error_outcome(_make_error_output(name, arguments, error.code, message))
        except StorageUnavailableError:
            return _make_error_outcome(
                _make_error_output(name, arguments, "storage_unavailable", _STORAGE_ERROR_MESSAGE)
            )
        try:
            execution = await self._executions.wait_for_execution(
                execution.execution_id, math.inf, on_progress
            )
        except trio.Cancelled:
            if not key:
                self._executions.cancel_nowait(execution.execution_id)
            raise
        if execution.result is None:
            return _make_error_outcome(
                declined_output or _make_error_output(name, arguments, *_describe_missing_result(execution)),
                execution,
            )
        return ToolOutcome(
            str(execution.result.data, "utf-8"), False, execution.certainty, execution.execution_id
        )

    async def submit_call(
        self,
        name: str,
        arguments: object,
        *,
        key: str = "",
        resubmit: bool = False,
        on_declined: Callable[[dict[str, str]], object] = lambda output: None,
    ) -> Execution:
        """Submit a call and return its execution.

        Raises `RefusedError`, or `RequestRejectedError` for an invalid search or reference read.
        """
        if name == SEARCH:
            return await self._submit_search(arguments, key, resubmit=resubmit)
        if name == READ_REFERENCE:
            return await self._submit_read(arguments, key, resubmit=resubmit)
        if (
            key
            and not self.has_live_tool(name)
            and (previous_execution := await self._find_repeat(name, arguments, key))
        ):
            return previous_execution
        handle = next((handle for handle in self._handles.values() if name in handle.tools), None)
        if handle is None:
            if start_error := self.find_start_error(name):
                raise RefusedError(start_error.code, start_error.cause, start_error.next_step)
            raise RefusedError("unknown_tool", "The session has no tool with this name. List its tools.")
        tool, parsed_arguments = handle.tools[name], parse_arguments(arguments)
        handle.validate_arguments(name, parsed_arguments)

        async def call_plugin() -> bytes:
            try:
                return encode_result(
                    await handle.session.execute(tool.name, parsed_arguments), handle.instance.masker
                )
            except DeclinedError as error:
                on_declined(error.output)
                raise

        mutating = tool.effect == "mutating"
        return await handle.submit_call(
            self._executions,
            self._source,
            tool.name,
            parsed_arguments,
            call_plugin,
            mutating=mutating,
            key=key,
            resubmit=resubmit,
        )

    async def _find_repeat(self, name: str, arguments: object, key: str) -> Execution | None:
        """Look up a repeated call to a stopped plugin. Refusing it would wrongly report `not_started`."""
        for plugin_id in self._bots.installed:
            if (operation_id := name.removeprefix(qualify_name(plugin_id, ""))) != name:
                instance = self._bots.get_instance(self.actor.bot_id, plugin_id)
                return await find_earlier_execution(
                    self._executions, self._source, instance, operation_id, parse_arguments(arguments), key
                )
        return None

    async def _submit_search(self, arguments: object, key: str, *, resubmit: bool) -> Execution:
        handles = self._get_handles_by_provider()
        providers = {name: handle.providers[name] for name, handle in handles.items()}
        name, request = search.select_provider(arguments, providers)
        handle, provider = handles[name], providers[name]

        async def call_plugin() -> bytes:
            result = await handle.session.search(provider.id, request)
            page = search.make_result_page(
                result, request, name, provider, self._references, handle.instance.masker
            )
            return msgspec.json.encode(page)

        recorded_input = msgspec.to_builtins(request)
        return await handle.submit_call(
            self._executions, self._source, SEARCH, recorded_input, call_plugin, key=key, resubmit=resubmit
        )

    async def _submit_read(self, arguments: object, key: str, *, resubmit: bool) -> Execution:
        try:
            request = search.convert_input(arguments, ReadRequest)
        except RefusedError as error:
            raise RequestRejectedError(make_read_failure("invalid_request", error.message)) from None
        entry = self._references.get_entry(request.reference)
        handle = self._get_handles_by_provider().get(entry.provider) if entry else None
        if entry is None or handle is None:
            raise RequestRejectedError(
                make_read_failure("forbidden", "reference is unknown in this session. Search again.")
            )
        page = entry.read_page(request)
        if page["status"] != "ok":
            raise RequestRejectedError(page)

        async def call_plugin() -> bytes:
            return msgspec.json.encode(page)

        recorded_input = msgspec.to_builtins(request)
        return await handle.submit_call(
            self._executions,
            self._source,
            READ_REFERENCE,
            recorded_input,
            call_plugin,
            key=key,
            resubmit=resubmit,
        )

    def _list_live_handles(self) -> list[PluginSessionHandle]:
        return [handle for _, handle in sorted(self._handles.items()) if handle.is_alive]

    def _list_searchable_handles(self) -> list[PluginSessionHandle]:
        return [handle for handle in self._list_live_handles() if self._is_operation_allowed(handle, SEARCH)]

    def _get_handles_by_provider(self) -> dict[str, PluginSessionHandle]:
        return {name: handle for handle in self._list_searchable_handles() for name in handle.providers}


def _make_error_outcome(output: Mapping[str, Any], execution: Execution | None = None) -> ToolOutcome:
    content = msgspec.json.encode(output).decode()
    if execution is None:
        return ToolOutcome(content, is_error=True)
    return ToolOutcome(content, True, execution.certainty, execution.execution_id)


def _describe_missing_result(execution: Execution) -> tuple[str, str]:
    """Return the error code and message for a finished execution that has no result."""
    if execution.state == "succeeded":
        return "result_unavailable", "The call succeeded earlier, but its result is no longer retained."
    return execution.error_code or execution.state, explain_execution(execution)


def _make_error_output(name: str, arguments: object, code: str, message: str) -> dict[str, Any]:
    """Return an error in the output format of the tool `name`."""
    if name == SEARCH:
        return search.make_error_page(code, message, arguments)
    if name == READ_REFERENCE:
        return make_read_failure("forbidden", message)
    return {"error": code, "message": message}
