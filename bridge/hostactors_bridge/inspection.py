"""Passes paused traffic to the host's observer, for both the DevTools and proxy routes.

On any exception or timeout in the observer, the request continues unmodified.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

import trio
from msgspec.structs import replace

from hostactors_bridge.limits import Limits
from hostactors_bridge.matching import ParsedUrl, get_origin
from hostactors_bridge.traffic import (
    Observer,
    Request,
    Response,
    ResponsePatch,
    Stage,
    TrafficFilter,
    canonicalize_header_name,
)

log = logging.getLogger(__name__)

#: Returns the complete decoded body, or None if it is unavailable.
ReadBody = Callable[[], Awaitable[bytes | None]]

#: These headers describe the original body, so they are invalid for a replacement.
_BODY_HEADERS = ("Content-Length", "Content-Encoding", "Transfer-Encoding", "Content-Md5", "Etag")
_STREAMING_TYPES = ("text/event-stream", "multipart/x-mixed-replace")
_MEDIA_TYPES = ("video/", "audio/")


class Inspector:
    def __init__(self, observer: Observer | None, limits: Limits, own_origins: Sequence[str] = ()) -> None:
        """Traffic to `own_origins` contains the host's credentials and is never passed to `observer`."""
        self._own_origins = own_origins
        self._observer = observer
        self._limits = limits

    def get_filters(self) -> Sequence[TrafficFilter]:
        return self._observer.get_filters() if self._observer else ()

    def matches_filter(self, url: str, stage: Stage) -> bool:
        address = ParsedUrl.parse(url)
        if address is None or get_origin(url) in self._own_origins:
            return False
        return any(
            traffic_filter.stage == stage
            and address.matches_scope(traffic_filter.domains, [traffic_filter.rule])
            for traffic_filter in self.get_filters()
        )

    async def inspect_request(self, request: Request, read_body: ReadBody) -> Response | None:
        """Return a synthetic response for `request`, or None to send it to the server."""
        if self._observer is None or not self.matches_filter(request.url, "request"):
            return None
        with self._suppress_observer_errors():
            if body_limits := self._observer.get_body_limits(request, None):
                request = await _attach_body(request, read_body, body_limits.request_bytes_max)
                with trio.move_on_after(self._limits.observer_timeout_seconds):
                    if synthetic := await self._observer.observe_request(request):
                        return apply_patch(
                            Response(200, {}),
                            ResponsePatch(synthetic.status, synthetic.headers, synthetic.body),
                        )
        return None

    async def inspect_response(
        self, request: Request, response: Response, read_request_body: ReadBody, read_body: ReadBody
    ) -> Response | None:
        """Return the patched response, or None if unmodified. Its `body` is None if the body is unchanged."""
        if self._observer is None or not self.matches_filter(request.url, "response"):
            return None
        with self._suppress_observer_errors():
            body_limits = self._observer.get_body_limits(request, response)
            if body_limits is None:
                return None
            request = await _attach_body(request, read_request_body, body_limits.request_bytes_max)
            observed_response, body, patch = response, None, None
            if body_limits.response_bytes_max:
                body = await read_body() if self._is_body_bufferable(response) else None
                observed_response = replace(response, **_truncate_body(body, body_limits.response_bytes_max))
            with trio.move_on_after(self._limits.observer_timeout_seconds):
                patch = await self._observer.observe_response(request, observed_response)
            if patch is None:
                return None
            if patch.capture and self._is_body_bufferable(response):
                body = body or await read_body()
                with (
                    self._suppress_observer_errors(),
                    trio.move_on_after(self._limits.observer_timeout_seconds),
                ):
                    if body and len(body) <= self._limits.body_bytes_max:
                        await patch.capture(body)
            return apply_patch(response, patch)
        return None

    def _is_body_bufferable(self, response: Response) -> bool:
        """Return False for a stream or an oversized body. Reading a body delays the page until it ends."""
        content_length = response.headers.get("Content-Length", [""])[0]
        content_type = response.content_type.lower()
        if content_length.isdecimal():
            return int(content_length) <= self._limits.body_bytes_max
        return not content_type.startswith(_STREAMING_TYPES + _MEDIA_TYPES)

    @contextmanager
    def _suppress_observer_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Log only the type, because the message may quote the traffic.
            log.warning("a traffic observer raised %s; the request continues", type(error).__name__)


async def _attach_body(request: Request, read_body: ReadBody, bytes_max: int) -> Request:
    return replace(request, **_truncate_body(await read_body(), bytes_max)) if bytes_max else request


def _truncate_body(body: bytes | None, bytes_max: int) -> dict[str, object]:
    return {} if body is None else {"body": body[:bytes_max], "truncated": len(body) > bytes_max}


def apply_patch(response: Response, patch: ResponsePatch) -> Response | None:
    if patch.status is None and not patch.headers and patch.body is None:
        return None
    new_headers = {canonicalize_header_name(name): [value] for name, value in patch.headers.items()}
    headers = response.headers | {
        name: new_headers[name] for name in new_headers if name not in _BODY_HEADERS
    }
    if patch.body is not None:
        headers = {name: values for name, values in headers.items() if name not in _BODY_HEADERS}
    return Response(patch.status or response.status, headers, patch.body)
