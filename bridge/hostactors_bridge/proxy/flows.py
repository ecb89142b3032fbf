"""Handles the addon's requests: which hosts to intercept, and how to modify each request and response.

An exchange is a sequence of JSON lines with one ID, which ends with an `AddonResponse`. Before that the host
may request the body once, which makes the proxy buffer it instead of streaming it.
"""

import logging
from collections.abc import Callable
from typing import Literal

import msgspec
import trio
from cachetools import FIFOCache
from msgspec import Struct

from hostactors_bridge.documents import DocumentLocation, LinkRegistry
from hostactors_bridge.inspection import Inspector, ReadBody, apply_patch
from hostactors_bridge.link import Script
from hostactors_bridge.matching import ParsedUrl, get_origin, matches_any_pattern, select_scripts
from hostactors_bridge.proxy.pages import HtmlInjector
from hostactors_bridge.proxy.policy import ForbiddenError, get_injection_policy
from hostactors_bridge.streams import LineStream
from hostactors_bridge.traffic import Request, Response, ResponsePatch, TrafficFilter, group_headers

log = logging.getLogger(__name__)

_INJECTION_ERRORS_MAX = 50


class AddonRequest(Struct):
    id: int
    kind: Literal[
        "ready", "changes", "host", "request", "response", "body", "client_tls_error", "server_tls_error"
    ]
    host: str = ""
    method: str = ""
    url: str = ""
    request_headers: tuple[tuple[str, str], ...] = ()
    status: int = 0
    headers: tuple[tuple[str, str], ...] = ()
    #: The request body if `kind` is "response", or else the body that the host requested.
    body: bytes | None = None


class AddonResponse(Struct, omit_defaults=True):
    needs_body: bool = False
    intercept: bool = False
    #: The addon must also report the response.
    inspects_response: bool = False
    #: Scripts will be injected, so conditional request headers must be removed to get a full body.
    unconditional: bool = False
    response: Response | None = None


class FlowHandler:
    def __init__(
        self, link_registry: LinkRegistry, inspector: Inspector, injector: HtmlInjector, *, websocket: bool
    ) -> None:
        #: The reason why the latest page of each host received no scripts.
        self.injection_errors = FIFOCache[str, str](_INJECTION_ERRORS_MAX)
        self._link_registry = link_registry
        self._inspector = inspector
        self._injector = injector
        self._websocket = websocket
        self._scripts_changed_event = trio.Event()

    def on_scripts_changed(self) -> None:
        for host in [host for host in self.injection_errors if not self._is_intercepted(host)]:
            del self.injection_errors[host]
        self._scripts_changed_event.set()

    async def serve_addon(self, stream: trio.SocketStream, on_ready: Callable[[], None]) -> None:
        """Handle the addon's requests until it disconnects."""
        body_senders: dict[int, trio.MemorySendChannel[bytes | None]] = {}
        lines = LineStream(stream)

        async def send_response(message: AddonRequest, addon_response: AddonResponse) -> None:
            await lines.send_line(msgspec.json.encode((message.id, addon_response)))

        async def run_exchange(message: AddonRequest) -> None:
            cached_body: list[bytes | None] = []

            async def read_body() -> bytes | None:
                if not cached_body:
                    body_senders[message.id], body_receiver = trio.open_memory_channel[bytes | None](1)
                    await send_response(message, AddonResponse(needs_body=True))
                    cached_body.append(await body_receiver.receive())
                return cached_body[0]

            try:
                addon_response = await self._handle_message(message, read_body)
            except Exception:
                log.exception("cannot handle a proxied request; forwarding it unmodified")
                addon_response = AddonResponse()
            await send_response(message, addon_response)

        async with trio.open_nursery() as nursery:
            async for line in lines:
                message = msgspec.json.decode(line, type=AddonRequest)
                if message.kind == "ready":
                    on_ready()
                elif message.kind == "body":
                    body_senders.pop(message.id).send_nowait(message.body)
                else:
                    nursery.start_soon(run_exchange, message)
            nursery.cancel_scope.cancel()

    async def _handle_message(self, message: AddonRequest, read_body: ReadBody) -> AddonResponse:
        request = Request(message.method, message.url, group_headers(message.request_headers))
        match message.kind:
            case "changes":
                await self._scripts_changed_event.wait()
                self._scripts_changed_event = trio.Event()
            case "host":
                return AddonResponse(intercept=self._is_intercepted(message.host))
            case "request":
                return await self._handle_request(request, read_body)
            case "response":
                return AddonResponse(response=await self._handle_response(request, message, read_body))
            case "client_tls_error":
                self._record_error(
                    message.host, "The browser does not trust the proxy's certificate authority."
                )
            case "server_tls_error":
                self._record_error(message.host, "The site's certificate could not be verified.")
        return AddonResponse()

    def _is_intercepted(self, host: str) -> bool:
        consumers: list[Script | TrafficFilter] = [
            *self._link_registry.host.get_scripts(),
            *self._inspector.get_filters(),
        ]
        return any(matches_any_pattern(consumer.domains, host) for consumer in consumers)

    async def _handle_request(self, request: Request, read_body: ReadBody) -> AddonResponse:
        has_scripts = bool(self._select_scripts(request))
        return AddonResponse(
            inspects_response=has_scripts or self._inspector.matches_filter(request.url, "response"),
            unconditional=has_scripts,
            response=await self._inspector.inspect_request(request, read_body),
        )

    async def _handle_response(
        self, request: Request, message: AddonRequest, read_body: ReadBody
    ) -> Response | None:
        async def read_request_body() -> bytes | None:
            return message.body

        original_response = Response(message.status, group_headers(message.headers))
        patched_response = await self._inspector.inspect_response(
            request, original_response, read_request_body, read_body
        )
        return (
            await self._inject_scripts(request, patched_response or original_response, read_body)
            or patched_response
        )

    async def _inject_scripts(
        self, request: Request, response: Response, read_body: ReadBody
    ) -> Response | None:
        scripts, address = self._select_scripts(request), ParsedUrl.parse(request.url)
        if not scripts or address is None or not _is_html_document(response):
            return None
        location = DocumentLocation(get_origin(request.url), _is_top_frame(request), "proxy")
        try:
            policies = response.headers.get("Content-Security-Policy", [])
            policy = get_injection_policy(
                policies, location.origin, needs_link=any(script.bridge for script in scripts)
            )
        except ForbiddenError as error:
            self._record_error(address.host, f"The page's Content Security Policy {error}.")
            return None
        if not self._websocket:
            policy = msgspec.structs.replace(policy, transports=("events",))
        body = await read_body() if response.body is None else response.body
        if body is None:
            self._record_error(address.host, "The page is too large, or its content encoding is unknown.")
            return None
        self.injection_errors.pop(address.host, None)
        if plugin_id := next((script.plugin_id for script in scripts if script.requests_secrets), None):
            self._record_error(
                address.host, f"{plugin_id} has secret settings, which the proxy does not serve."
            )
        # A cached copy would continue to run outdated scripts.
        cache_control = ", ".join(["no-cache", *response.headers.get("Cache-Control", [])])
        body = self._injector.inject_scripts(body, location, scripts, policy)
        return apply_patch(response, ResponsePatch(headers={"Cache-Control": cache_control}, body=body))

    def _select_scripts(self, request: Request) -> list[Script]:
        if not _is_navigation(request) or get_origin(request.url) in self._link_registry.own_origins:
            return []
        return select_scripts(self._link_registry.host.get_scripts(), request.url, top=_is_top_frame(request))

    def _record_error(self, host: str, error_message: str) -> None:
        if self._is_intercepted(host):
            self.injection_errors[host] = error_message


def _is_navigation(request: Request) -> bool:
    """Return whether `request` is a navigation.

    `Sec-Fetch-Mode` is absent on insecure origins, and differs when a service worker forwards the request.
    """
    if request.headers.get("Sec-Fetch-Mode") == ["navigate"]:
        return True
    return request.headers.get("Accept", [""])[0].startswith("text/html,application/xhtml+xml")


def _is_top_frame(request: Request) -> bool:
    """Return True unless `request` is known to be for a subframe. The SDK repeats the check in the page."""
    return request.headers.get("Sec-Fetch-Dest") not in (["iframe"], ["frame"])


def _is_html_document(response: Response) -> bool:
    is_download = response.headers.get("Content-Disposition", [""])[0].lower().startswith("attachment")
    has_document = response.status == 200 or response.status >= 400
    return has_document and response.content_type.lower().startswith("text/html") and not is_download
