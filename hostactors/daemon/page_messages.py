"""Passes page messages and results to a plugin's `onPageMessage`, and publishes its resources."""

import functools
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec import Raw, Struct

from hostactors.actors.ports import MappedResult
from hostactors.contract.plugins.catalogue import SETTINGS_REQUEST
from hostactors.contract.schema import is_too_deep
from hostactors.downloads.cookies import Page
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.page_plugins.hooks.api import PageContext
from hostactors.page_plugins.hooks.runner import RESULT_TYPE, HookError, HookRunner
from hostactors.util.errors import RefusedError
from hostactors_bridge import protocol
from hostactors_bridge.protocol import NULL

if TYPE_CHECKING:
    from hostactors.actors.messages import PageState
    from hostactors.actors.page_directory import PageDirectory
    from hostactors.contract.plugins.catalogue import Operation, Plugin
    from hostactors.downloads.service import ResourceService


class _PageResponse(Struct, omit_defaults=True):
    ok: bool
    data: Raw = NULL
    error: str | None = None


class PageMessageHandler:
    """The implementation of the actors' `PagePorts`."""

    def __init__(self, hooks: HookRunner, resource_service: ResourceService) -> None:
        self._hooks = hooks
        self._resource_service = resource_service

    async def map_result(
        self, operation: Operation, page: PageState, execution_id: str, data: Raw
    ) -> MappedResult:
        plugin = operation.plugin
        reply = await self._hooks.map_operation_result(
            plugin, operation.id, execution_id, data, _make_page_context(page)
        )
        if reply is None:
            return MappedResult(data)
        if not reply.ok:
            self._hooks.journal.add_entry(
                plugin.id, "hook", f"{operation.id}: ok is not true: {reply.error or ''}"
            )
            raise RefusedError("hook_failed", f"onPageMessage of {plugin.id} did not accept the result.")
        if reply.size > PLUGIN_LIMITS.mapped_bytes_max:
            message = f"onPageMessage of {plugin.id} returned {reply.size} bytes"
            raise RefusedError("hook_failed", f"{message}, over {PLUGIN_LIMITS.mapped_bytes_max} bytes.")
        if not reply.resources and not reply.auto_download:
            return MappedResult(reply.data)
        publish = functools.partial(
            self._resource_service.publish_result,
            plugin,
            Page(page.url, page.link),
            reply.resources,
            execution_id=execution_id,
            definition=operation.definition,
            auto_download=bool(reply.auto_download),
        )
        return MappedResult(reply.data, publish)

    async def handle_message(self, plugin: Plugin, page: PageState, message: Raw) -> bytes:
        if plugin.imported and bytes(message) == SETTINGS_REQUEST:
            # Any local process can open a page session through the proxy.
            if page.identity.route == "proxy":
                raise RefusedError("forbidden", "The proxy route does not serve secret settings.")
            return msgspec.json.encode(plugin.settings)
        return msgspec.json.encode(await self._run_message_hook(plugin, page, message))

    async def _run_message_hook(self, plugin: Plugin, page: PageState, message: Raw) -> _PageResponse:
        if _has_result_type(message):
            return _PageResponse(False, error=f'The type "{RESULT_TYPE}" is reserved for the host.')
        try:
            reply = await self._hooks.handle_page_message(plugin, message, _make_page_context(page))
        except HookError as error:
            return _PageResponse(False, error=error.message)
        if reply is None:
            return _PageResponse(False, error="The plugin has no onPageMessage.")
        auto_download = bool(reply.ok and reply.auto_download)
        if reply.resources or auto_download:
            try:
                await self._resource_service.publish_resources(
                    plugin, Page(page.url, page.link), reply.resources, auto_download=auto_download
                )
            except RefusedError as error:
                return _PageResponse(False, error=error.message)
        # msgspec omits a default value only if it is the identical object.
        return _PageResponse(bool(reply.ok), NULL if reply.data == NULL else reply.data, reply.error)

    async def handle_capture(self, plugin: Plugin, page: PageState, frame: protocol.Capture) -> object:
        if "capture-response-body" not in plugin.capabilities:
            raise RefusedError("forbidden", f"{plugin.id} lacks the capability capture-response-body.")
        return await self._resource_service.captures.handle_frame(plugin.id, page.session_id, frame)

    def end_session(self, session_id: str) -> None:
        self._resource_service.captures.end_session(session_id)

    async def get_action_input(
        self, plugin_id: str, operation_id: str, resource_id: str, action_id: str
    ) -> bytes:
        return await self._resource_service.get_action_input(plugin_id, operation_id, resource_id, action_id)


class HookPagePort:
    def __init__(self, pages: PageDirectory) -> None:
        self._pages = pages

    def list_contexts(self, plugin_id: str) -> list[PageContext]:
        return [_make_page_context(page) for page in self._pages.list_pages(plugin_id)]

    async def send(self, plugin_id: str, page_session_id: str, message: bytes) -> bool:
        page = self._pages.find_page(plugin_id, page_session_id)
        return page is not None and await page.send_frame(protocol.Message(Raw(message)))


def _make_page_context(page: PageState) -> PageContext:
    return PageContext(page.session_id, page.identity.script_id, page.url, page.identity.origin)


def _has_result_type(message: Raw) -> bool:
    """Return whether `message` has the reserved result type, which a hook trusts to start downloads."""
    with suppress(ValueError, RecursionError):
        if not is_too_deep(value := msgspec.json.decode(message)):
            return isinstance(value, dict) and value.get("type") == RESULT_TYPE
    raise RefusedError(
        "invalid_arguments",
        f"message is invalid JSON or is nested over {PLUGIN_LIMITS.value_depth_max} levels deep.",
    )
