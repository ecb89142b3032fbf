"""Pauses requests with the Fetch domain, for traffic hooks.

While Fetch is enabled, every request of a tab passes through the browser's main thread. So it is enabled only
while a filter exists, and then in every tab, since any page may request a filtered host.
"""

import base64
import ipaddress
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import field

from hostactors_bridge.devtools.connection import DevToolsError, DevToolsStruct, Session
from hostactors_bridge.inspection import Inspector
from hostactors_bridge.link import UrlRule
from hostactors_bridge.matching import ParsedUrl, format_url_host, get_host_patterns, get_origin
from hostactors_bridge.traffic import Headers, Request, Response, TrafficFilter, group_headers


class _Header(DevToolsStruct):
    name: str
    value: str


class _PostDataEntry(DevToolsStruct):
    #: Absent for a file or a blob.
    data: bytes | None = field(name="bytes", default=None)


class _Request(DevToolsStruct):
    url: str
    method: str
    headers: dict[str, str]
    post_data_entries: tuple[_PostDataEntry, ...] = ()


class RequestPausedEvent(DevToolsStruct):
    request_id: str
    request: _Request
    resource_type: str = ""
    response_error_reason: str = ""
    response_status_code: int = 0
    response_headers: tuple[_Header, ...] = ()


class _ResponseBody(DevToolsStruct):
    body: str
    base64_encoded: bool


def build_fetch_patterns(filters: Sequence[TrafficFilter]) -> list[dict[str, str]]:
    pattern_stage_pairs = (
        (pattern, traffic_filter.stage.title())
        for traffic_filter in filters
        for pattern in _generate_url_patterns(traffic_filter.domains, traffic_filter.rule)
    )
    return [
        {"urlPattern": pattern, "requestStage": stage}
        for pattern, stage in dict.fromkeys(pattern_stage_pairs)
    ]


def _generate_url_patterns(domains: Iterable[str], rule: UrlRule) -> Iterator[str]:
    """Yield Fetch URL patterns that together match a small superset of the URLs that `rule` matches.

    The browser's patterns are case-sensitive and see the percent-encoded path. So a letter becomes `?`, and a
    character that may be encoded becomes `*`.
    """
    path = re.sub(r"[^\w/.~-]+", "*", rule.path or "/*", flags=re.ASCII)
    path = re.sub(r"[A-Za-z]", "?", path)
    for host in get_host_patterns(domains, rule):
        for port in ("", ":*"):
            for query in ("",) if path.endswith("*") else ("", r"\?*"):
                yield f"http*://{format_url_host(host)}{port}{path}{query}"


async def handle_paused_request(session: Session, event: RequestPausedEvent, inspector: Inspector) -> None:
    """Pass a paused request to the inspector, then continue it or replace its response."""
    paused_request = event.request
    request = Request(
        paused_request.method, paused_request.url, group_headers(paused_request.headers.items())
    )

    async def read_request_body() -> bytes | None:
        body_parts = [entry.data for entry in paused_request.post_data_entries if entry.data is not None]
        return (
            b"".join(body_parts)
            if body_parts and len(body_parts) == len(paused_request.post_data_entries)
            else None
        )

    async def read_response_body() -> bytes | None:
        try:
            body: _ResponseBody = await session.call_command(
                "Fetch.getResponseBody", _ResponseBody, requestId=event.request_id
            )
        except DevToolsError:
            return None  # A redirect has no body.
        return base64.b64decode(body.body) if body.base64_encoded else body.body.encode()

    replacement = None
    if event.response_status_code:
        headers = group_headers((header.name, header.value) for header in event.response_headers)
        response = Response(event.response_status_code, headers)
        replacement = await inspector.inspect_response(
            request, response, read_request_body, read_response_body
        )
    elif not event.response_error_reason:
        replacement = await inspector.inspect_request(request, read_request_body)
    if replacement is not None:
        if event.resource_type == "Document":
            await _restore_local_network_access(session.connection.browser, request.url)
        with suppress(DevToolsError):
            await _replace_response(session, event.request_id, replacement)
            return
    session.send_command("Fetch.continueRequest", requestId=event.request_id)


async def _restore_local_network_access(browser: Session, url: str) -> None:
    """Grant the origin of `url` the network access that its document would have without interception.

    A replaced response has no remote address, so Chromium classifies the document as public and blocks its
    requests to local addresses.
    """
    for name in get_local_network_permissions(url):
        # A browser rejects the permission names that its version does not have.
        with suppress(DevToolsError):
            await browser.call_command(
                "Browser.setPermission", permission={"name": name}, setting="granted", origin=get_origin(url)
            )


def get_local_network_permissions(url: str) -> tuple[str, ...]:
    """Return the permissions equivalent to the address space of `url`.

    A DNS name gets none, because a public site can make its name resolve to a local address.
    """
    host = address.host if (address := ParsedUrl.parse(url)) else ""
    try:
        ip_address = ipaddress.ip_address("127.0.0.1" if f".{host}".endswith(".localhost") else host)
    except ValueError:
        return ()
    if ip_address.is_loopback:
        return ("loopback-network", "local-network", "local-network-access")
    return ("local-network",) if ip_address.is_private else ()


async def _replace_response(session: Session, request_id: str, response: Response) -> None:
    parameters = {
        "requestId": request_id,
        "responseCode": response.status,
        "responseHeaders": _flatten_headers(response.headers),
    }
    if response.body is None:
        await session.call_command("Fetch.continueResponse", **parameters)
    else:
        await session.call_command("Fetch.fulfillRequest", **parameters, body=response.body)


def _flatten_headers(headers: Headers) -> list[_Header]:
    return [_Header(name, value) for name, values in headers.items() for value in values]
