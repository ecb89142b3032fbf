"""Send one request to an outside service, on a connection of its own.

Nothing is retried, redirected, cached or logged, because a URL or a header may contain a secret and a
request may have an effect. The download engine's client applies the address, proxy and certificate rules.
It blocks, so the request runs in a thread, which is cancelled by shutting down its socket.
"""

import socket
import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import httpx2
import msgspec
import trio
from msgspec import Raw, Struct

from hostactors.downloads.engine.http_client import HttpClient, build_request, get_mime
from hostactors.downloads.engine.targets import Target
from hostactors.limits.jobs import JOB_LIMITS
from hostactors.media_jobs.errors import NotDeliveredError
from hostactors.session_plugins.text import is_web_url
from hostactors.util.errors import RefusedError

#: Separate from trio's default limiter, so that a slow service cannot starve the rest of the host.
_THREAD_LIMITER = trio.CapacityLimiter(JOB_LIMITS.concurrent_requests_max)


class Reply(Struct, frozen=True):
    status: int
    headers: httpx2.Headers
    body: bytes
    #: The Location header, if the status is a redirect.
    redirect_location: str | None

    @property
    def mime(self) -> str:
        return get_mime(self.headers)


class Attachment(Struct, frozen=True):
    field: str
    name: str
    mime: str
    path: Path


class Form(Struct, frozen=True):
    """A multipart/form-data body. The file is streamed from disk."""

    fields: Mapping[str, str]
    file: Attachment | None = None


def parse_strict_url(url: str, *schemes: str, public_only: bool) -> Target | None:
    """Parse `url`. Return None unless it has one of `schemes` and is unambiguous between URL parsers."""
    with suppress(RefusedError):
        return Target.parse(url, public_only=public_only) if is_web_url(url, *schemes) else None
    return None


def decode_json[T](json: bytes | Raw, expected_type: type[T]) -> T | None:
    """Decode `json` as `expected_type`, or return None. The error would leak the response body."""
    try:
        return msgspec.json.decode(json, type=expected_type)
    except ValueError, RecursionError:
        return None


async def send_request(
    target: Target, timeout_seconds: float, headers: Mapping[str, str] = {}, form: Form | None = None
) -> Reply:
    """Send a GET, or a POST if `form` is given.

    Raise `NotDeliveredError` if no part of the request was sent, and `RefusedError` for any other failure.
    """
    request, host = _CancellableRequest(), target.origin.host
    error = RefusedError("timeout", f"The request to {host} timed out after {timeout_seconds:g} s.")
    try:
        with trio.move_on_after(timeout_seconds):
            return await trio.to_thread.run_sync(
                request.send_blocking, target, headers, form, abandon_on_cancel=True, limiter=_THREAD_LIMITER
            )
    except RefusedError as request_error:
        error = request_error
    finally:
        request.abort_connection()
    if not request.is_sent:
        raise NotDeliveredError(error.code, error.message)
    if error.code == "unreachable":
        raise RefusedError("connection_lost", f"The connection to {host} was lost during the request.")
    raise error


class _CancellableRequest:
    """Tracks whether a request was sent. `is_sent` is final after `abort_connection` returns."""

    def __init__(self) -> None:
        self.is_sent = False
        self._is_aborted = False
        self._lock = threading.Lock()
        #: Duplicated descriptors, which remain valid after the thread closes its own.
        self._sockets: list[socket.socket] = []

    def send_blocking(self, target: Target, headers: Mapping[str, str], form: Form | None) -> Reply:
        host = target.origin.host
        with ExitStack() as stack:
            client = stack.enter_context(closing(HttpClient(JOB_LIMITS.connect_timeout_seconds, None)))
            parts: list[tuple[str, Any]] = (
                [(name, (None, value)) for name, value in form.fields.items()] if form else []
            )
            if form and (file := form.file):
                parts.append((file.field, (file.name, stack.enter_context(file.path.open("rb")), file.mime)))
            method, extensions = "POST" if form else "GET", {"trace": self._handle_trace_event}
            request = build_request(method, target, headers, files=parts, extensions=extensions)
            response = stack.enter_context(closing(client.send_request(target, request)[0]))
            body = bytearray()
            try:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > JOB_LIMITS.response_bytes_max:
                        message = f"The response from {host} exceeds {JOB_LIMITS.response_bytes_max:,} bytes."
                        raise RefusedError("invalid_response", message)
            except httpx2.RequestError:
                raise RefusedError("connection_lost", f"The response from {host} is incomplete.") from None
        location = response.headers["Location"] if response.has_redirect_location else None
        return Reply(response.status_code, response.headers, bytes(body), location)

    def abort_connection(self) -> None:
        with self._lock:
            self._is_aborted = True
            for duplicate in self._sockets:
                with duplicate, suppress(OSError):
                    duplicate.shutdown(socket.SHUT_RDWR)

    def _handle_trace_event(self, event: str, info: Mapping[str, Any]) -> None:
        with self._lock:
            if event.endswith("send_request_headers.started"):
                if self._is_aborted:
                    raise RefusedError("timeout", "The request was cancelled before it was sent.")
                self.is_sent |= info["request"].method != b"CONNECT"
            elif event.endswith("connect_tcp.complete") and not self._is_aborted:
                self._sockets.append(info["return_value"].get_extra_info("socket").dup())
