"""The host-side implementation of a hook's `api` object."""

from collections.abc import Sequence
from typing import Any, Protocol

import msgspec
from msgspec import Raw, Struct

from hostactors.contract.plugins.catalogue import Plugin
from hostactors.limits.calls import CALL_LIMITS
from hostactors.limits.plugins import PluginLimits
from hostactors.page_plugins.hooks.correlations import Correlations, Reference
from hostactors.page_plugins.journal import Journal
from hostactors.util.errors import RefusedError
from hostactors_bridge.matching import ParsedUrl, matches_pattern
from hostactors_bridge.protocol import NULL


class PageContext(Struct, rename="camel", frozen=True, omit_defaults=True):
    page_session_id: str
    script_id: str
    page_url: str
    origin: str
    settings: dict[str, Any] | None = None


class PagePort(Protocol):
    def list_contexts(self, plugin_id: str) -> Sequence[PageContext]:
        """Return the page sessions of `plugin_id`."""

    async def send(self, plugin_id: str, page_session_id: str, message: bytes) -> bool:
        """Queue the JSON `message`. Return False if the session does not exist or is another plugin's."""


class CapturePort(Protocol):
    async def save_bytes(self, plugin_id: str, data: bytes) -> str:
        """Store `data` and return the new capture's key, or raise `RefusedError`."""


class HookServices(Struct, frozen=True):
    """The state that all hook calls share. If a port is None, its part of `api` is unavailable."""

    limits: PluginLimits
    journal: Journal
    correlations: Correlations
    pages: PagePort | None
    captures: CapturePort | None


class _Request(Struct, tag=lambda name: name[1:].removesuffix("Request").lower()):
    pass


class _PageFilter(Struct, rename="camel"):
    page_session_id: str | None = None
    script_id: str | None = None
    page_url: str | None = None
    host: str | None = None

    def matches_context(self, context: PageContext) -> bool:
        address = ParsedUrl.parse(context.page_url)
        return (
            self.page_session_id in (None, "", context.page_session_id)
            and self.script_id in (None, "", context.script_id)
            and matches_pattern(self.page_url or "*", context.page_url)
            and matches_pattern(self.host or "*", address.host if address else "")
        )


class _Registration(Struct, rename="camel"):
    group_key: str | None = None
    track_id: str | None = None
    role: str | None = None
    #: A site's IDs are often numbers.
    aliases: list[str | int | None] | None = None


class _LogRequest(_Request):
    text: str


class _RegisterRequest(_Request):
    reference: _Registration | None = None


class _FindRequest(_Request):
    alias: str


class _SaveRequest(_Request):
    text: str = ""
    data: bytes = b""


class _SendRequest(_Request):
    id: str
    message: Raw = NULL


class _BroadcastRequest(_Request):
    filter: _PageFilter
    message: Raw = NULL


class _SessionsRequest(_Request):
    filter: _PageFilter


_AnyRequest = (
    _LogRequest
    | _RegisterRequest
    | _FindRequest
    | _SaveRequest
    | _SendRequest
    | _BroadcastRequest
    | _SessionsRequest
)
_decode_request = msgspec.json.Decoder(_AnyRequest).decode


class HookApi:
    """The `api` of one hook call. It enforces capabilities, in addition to the prelude hiding members."""

    def __init__(self, services: HookServices, plugin: Plugin, *, can_publish: bool) -> None:
        self._services = services
        self._plugin = plugin
        self._saved_file_count = 0
        self._saved_bytes = 0
        self.grants = {
            "version": plugin.version,
            "logs": plugin.settings.get("enableLog") is True
            or services.journal.is_logging_enabled(plugin.id),
            "publishes": can_publish,
            "captures": can_publish and "capture-response-body" in plugin.capabilities,
            "pages": can_publish and "page-bridge" in plugin.capabilities,
        }

    async def handle_request(self, request: bytes) -> bytes:
        """Return the JSON reply to `request`. An `error` in the reply is thrown inside the hook."""
        try:
            return msgspec.json.encode({"value": await self._dispatch_request(_decode_request(request))})
        except (msgspec.MsgspecError, RecursionError, RefusedError) as error:
            return msgspec.json.encode({"error": f"api: {error}"})

    async def _dispatch_request(self, request: _AnyRequest) -> object:
        services, plugin_id = self._services, self._plugin.id
        match request:
            case _LogRequest(text):
                services.journal.add_entry(plugin_id, "log", text)
            case _RegisterRequest(registration) if registration is not None:
                reference = Reference(
                    registration.group_key or "", registration.track_id or "", registration.role or ""
                )
                aliases = [str(alias) for alias in registration.aliases or () if alias is not None]
                services.correlations.register_aliases(plugin_id, reference, aliases)
            case _FindRequest(alias):
                return services.correlations.find_references(plugin_id, alias)
            case _SaveRequest(text, data):
                return await self._save_capture(text.encode() or data)
            case _SendRequest(session_id, message):
                return await self._send_message(session_id, message)
            case _BroadcastRequest(page_filter, message):
                contexts = self._list_contexts(page_filter)
                return sum(
                    [await self._send_message(context.page_session_id, message) for context in contexts]
                )
            case _SessionsRequest(page_filter):
                return self._list_contexts(page_filter)
        return None

    async def _save_capture(self, data: bytes) -> dict[str, object]:
        limits, captures = self._services.limits, self._services.captures
        if captures is None or not self.grants["captures"]:
            raise RefusedError("forbidden", "api.capture.save is not granted to this hook")
        if not data:
            raise RefusedError("invalid_arguments", "the data passed to api.capture.save cannot be empty")
        file_count, size = self._saved_file_count + 1, self._saved_bytes + len(data)
        if file_count > limits.saved_files_max or size > limits.saved_bytes_max:
            limit = f"{limits.saved_files_max} files and {limits.saved_bytes_max} bytes"
            raise RefusedError("limit_exceeded", f"one hook call may save at most {limit}")
        key = await captures.save_bytes(self._plugin.id, data)
        self._saved_file_count, self._saved_bytes = file_count, size
        return {"captureKey": key, "size": len(data)}

    def _list_contexts(self, page_filter: _PageFilter) -> list[PageContext]:
        pages = self._services.pages
        if pages is None or not self.grants["pages"]:
            return []
        return [
            context
            for context in pages.list_contexts(self._plugin.id)
            if page_filter.matches_context(context)
        ]

    async def _send_message(self, session_id: str, message: Raw) -> bool:
        pages = self._services.pages
        if pages is None or not self.grants["pages"] or len(message) > CALL_LIMITS.message_bytes_max:
            return False
        return await pages.send(self._plugin.id, session_id, bytes(message))
