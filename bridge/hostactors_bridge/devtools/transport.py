"""The DevTools transport of a document: a relay function in an isolated world, called by object ID."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
import trio
from msgspec import Raw

from hostactors_bridge.cookies import StoredCookie, filter_by_same_site
from hostactors_bridge.devtools.connection import DevToolsError, DevToolsStruct, Session
from hostactors_bridge.documents import Document, DocumentLocation, LinkRegistry
from hostactors_bridge.link import Cookie


class _IsolatedWorld(DevToolsStruct):
    execution_context_id: int


class _RemoteObject(DevToolsStruct):
    object_id: str = ""
    value: str | None = None


class _EvaluationResult(DevToolsStruct):
    result: _RemoteObject


class _CookieList(DevToolsStruct):
    cookies: list[StoredCookie]


_decode_evaluation = msgspec.json.Decoder(_EvaluationResult).decode


class FrameTransport:
    """Exchanges lines with the relay of one frame's document.

    DevTools orders replies and navigation events. So while `document` is connected, every reply comes from
    that document and not from its successor.
    """

    def __init__(
        self,
        session: Session,
        frame_id: str,
        location: DocumentLocation,
        link_registry: LinkRegistry,
        get_site: Callable[[], str],
    ) -> None:
        self.document = Document(link_registry, location, self)
        self._session = session
        self._origin = location.origin
        self._get_site = get_site
        self._relay_object_id = ""
        world_name = link_registry.script_builder.channel
        session.send_command(
            "Page.createIsolatedWorld", self._install_relay, frameId=frame_id, worldName=world_name
        )

    def send_line(self, line: str, *, credit: bool) -> None:
        # Use the object ID, since a later document in another process can reuse the context ID.
        self._session.send_command(
            "Runtime.callFunctionOn",
            self._receive_batch if credit else None,
            objectId=self._relay_object_id,
            functionDeclaration="function(line,credit){return this(line,credit)}",
            arguments=({"value": line}, {"value": credit}),
            awaitPromise=credit,
        )

    async def get_cookies(self, url: str) -> Sequence[Cookie]:
        limits = self.document.link_registry.limits
        with trio.move_on_after(limits.browser_reply_timeout_seconds), suppress(DevToolsError):
            cookie_list = await self._session.call_command("Network.getCookies", _CookieList, urls=[url])
            return filter_by_same_site(url, cookie_list.cookies, self._get_site())
        return ()

    def _install_relay(self, result: Raw | None) -> None:
        if result is not None and self.document.is_connected:
            self._session.send_command(
                "Runtime.evaluate",
                self._store_relay,
                contextId=msgspec.json.decode(result, type=_IsolatedWorld).execution_context_id,
                expression=self.document.link_registry.script_builder.build_relay("devtools", self._origin),
            )

    def _store_relay(self, result: Raw | None) -> None:
        # The relay returns null if the document's origin differs from its URL's, as in a sandbox.
        if result is not None and (object_id := _decode_evaluation(result).result.object_id):
            self._relay_object_id = object_id
            self.document.offer_credit()

    def _receive_batch(self, result: Raw | None) -> None:
        if result is None:
            self.document.mark_disconnected()
        else:
            self.document.receive_batch(_decode_evaluation(result).result.value or "")
