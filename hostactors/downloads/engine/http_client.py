"""The HTTP client of downloads and service calls: httpx2 transports behind the local-address guard.

A direct request is sent to the IP address that was checked, with the host name in Host and SNI, so DNS
rebinding has no effect. A proxy resolves names itself. For HTTPS, certificate verification then protects
local services. For plain HTTP, the proxy is used only if local DNS does not return a local address.

Requests bypass `httpx2.Client`, which logs each URL: some contain tokens. Error messages name only the host.
"""

import functools
import ipaddress
import itertools
import socket
import ssl
import threading
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import httpx2
from msgspec import Struct

from hostactors import __version__
from hostactors.downloads.engine.retries import TransientError
from hostactors.downloads.engine.targets import Origin, Target, is_local_address, is_localhost_name
from hostactors.util.errors import RefusedError

#: Many servers reject a User-Agent that does not start like a browser's.
USER_AGENT = f"Mozilla/5.0 (compatible; hostactors/{__version__})"
#: Proxies such as Clash answer DNS queries for public names with addresses from this range.
_FAKE_IP_NETWORK = ipaddress.ip_network("198.18.0.0/15")
#: If a name has several addresses, each is first tried for this long, so that none delays the others.
_FIRST_CONNECT_TIMEOUT_SECONDS = 1.0


class _Route(Struct, frozen=True):
    """The connection endpoint for an origin: an IP address or a proxy."""

    address: str = ""
    proxy_url: str = ""
    is_local: bool = False


class HttpClient:
    """Send single requests over pooled connections. Thread-safe. It never follows a redirect."""

    def __init__(
        self,
        connect_timeout_seconds: float,
        read_timeout_seconds: float | None,
        is_local: Callable[[str], bool] = is_local_address,
    ) -> None:
        self._connect_timeout_seconds = connect_timeout_seconds
        self._read_timeout_seconds = read_timeout_seconds
        self._is_local = is_local
        self._lock = threading.Lock()
        #: One pool per origin: a connection to a shared IP address is verified for one host name only.
        self._transports: dict[tuple[Origin, str], httpx2.HTTPTransport] = {}
        self._last_routes: dict[Origin, _Route] = {}

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    def send_request(self, target: Target, request: httpx2.Request) -> tuple[httpx2.Response, bool]:
        """Send `request`, which `build_request` made for `target`.

        Return the streaming response, which the caller must close, and whether it came from a local
        address. Another route is tried only if the connection failed, so nothing is sent twice.
        Raise `TransientError` for a network failure, and `RefusedError` if a retry cannot help.
        """
        host, reason = target.origin.host, "DNS resolution failed"
        for route, connect_timeout_seconds in self._iter_attempts(target):
            try:
                response = self._send_on_route(target.origin, request, route, connect_timeout_seconds)
            except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
                _raise_for_certificate_error(error, host)
                reason = "the connection through the proxy failed" if route.proxy_url else str(error)
            except httpx2.LocalProtocolError:
                raise RefusedError("invalid_plan", f"A request header for {host} is invalid.") from None
            except httpx2.TransportError:
                raise TransientError("unreachable", f"{host} did not send a valid HTTP response.") from None
            else:
                self._last_routes[target.origin] = route
                return response, route.is_local
        raise TransientError("unreachable", f"Cannot connect to {host}: {reason}.")

    def _iter_attempts(self, target: Target) -> Iterator[tuple[_Route, float]]:
        """Yield routes with their connect timeouts, starting with the route that last succeeded."""
        timeout_seconds = self._connect_timeout_seconds
        last_route = self._last_routes.get(target.origin)
        if last_route and not (last_route.is_local and target.public_only):
            yield last_route, timeout_seconds
            self._last_routes.pop(target.origin, None)
        routes = [route for route in self._find_routes(target) if route != last_route]
        if len(routes) > 1:
            yield from ((route, _FIRST_CONNECT_TIMEOUT_SECONDS) for route in routes)
        yield from ((route, timeout_seconds / len(routes)) for route in routes)

    def _find_routes(self, target: Target) -> list[_Route]:
        origin = target.origin
        is_name = not _resolve_addresses(origin, socket.AI_NUMERICHOST)
        proxy_url = "" if is_localhost_name(origin.host) else _get_proxy_url(origin)
        if proxy_url and is_name and origin.scheme == "https":
            return [_Route(proxy_url=proxy_url)]
        routes = [
            _Route(address, is_local=self._is_local(address) and not (is_name and _is_fake_ip(address)))
            for address in _resolve_addresses(origin)
        ]
        if proxy_url and not any(route.is_local for route in routes):
            return [_Route(proxy_url=proxy_url)]
        allowed_routes = [route for route in routes if not (route.is_local and target.public_only)]
        if routes and not allowed_routes:
            message = f"{origin.host} resolves to a local address, which a public site may not refer to."
            raise RefusedError("local_address", f"{message} It was not contacted.")
        return allowed_routes

    def _send_on_route(
        self, origin: Origin, request: httpx2.Request, route: _Route, connect_timeout_seconds: float
    ) -> httpx2.Response:
        timeout = httpx2.Timeout(self._read_timeout_seconds, connect=connect_timeout_seconds)
        extensions = {**request.extensions, "timeout": timeout.as_dict()}
        url = request.url
        if route.address:
            url, extensions["sni_hostname"] = url.copy_with(host=route.address), origin.host
        routed_request = httpx2.Request(
            request.method, url, headers=request.headers, stream=request.stream, extensions=extensions
        )
        response = self._get_transport(origin, route.proxy_url).handle_request(routed_request)
        response.request = request
        return response

    def _get_transport(self, origin: Origin, proxy_url: str) -> httpx2.HTTPTransport:
        with self._lock:
            if (origin, proxy_url) not in self._transports:
                self._transports[origin, proxy_url] = _create_transport(origin, proxy_url)
            return self._transports[origin, proxy_url]


def build_request(method: str, target: Target, headers: Mapping[str, str], **options: Any) -> httpx2.Request:
    """Build a request with the default headers. `options` are passed to `httpx2.Request`."""
    defaults = {"User-Agent": USER_AGENT, "Accept": "*/*", "Accept-Encoding": "identity"}
    encoded_headers = {
        name.encode(): value.strip().encode() for name, value in (defaults | {**headers}).items()
    }
    try:
        return httpx2.Request(method, target.url, headers=encoded_headers, **options)
    except httpx2.InvalidURL, UnicodeError:
        raise RefusedError("invalid_url", f"A URL on {target.origin.host} is invalid or too long.") from None


def get_mime(headers: Mapping[str, str]) -> str:
    """Return the media type in Content-Type, in lower case and without parameters."""
    return headers.get("Content-Type", "").partition(";")[0].strip().lower()


@functools.cache
def get_ssl_context() -> ssl.SSLContext:
    """Return a context that trusts the system's store, or `SSL_CERT_FILE` if that is set."""
    context = httpx2.create_ssl_context()
    # Browsers accept a CA certificate without keyUsage, and many private CAs lack it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _create_transport(origin: Origin, proxy_url: str) -> httpx2.HTTPTransport:
    # A plain HTTP origin never starts TLS, so its transport need not load the trust store.
    context = get_ssl_context() if origin.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return httpx2.HTTPTransport(verify=context, proxy=proxy_url or None)
    except ValueError, httpx2.InvalidURL:
        message = f"{origin.scheme}_proxy must be an http, https or socks5 URL. Fix it and restart the host."
        raise RefusedError("unreachable", message) from None


def _get_proxy_url(origin: Origin) -> str:
    proxies = urllib.request.getproxies()
    url = proxies.get(origin.scheme) or proxies.get("all")
    if not url or urllib.request.proxy_bypass(origin.authority):
        return ""
    return url if "://" in url else f"http://{url}"


def _resolve_addresses(origin: Origin, flags: int = 0) -> list[str]:
    """Return the IP addresses of `origin`, alternating between address families (RFC 8305)."""
    try:
        records = socket.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM, flags=flags)
    except OSError:
        return []
    addresses_by_family: dict[int, list[str]] = {}
    for family, *_, socket_address in records:
        addresses_by_family.setdefault(family, []).append(str(socket_address[0]))
    return [
        address
        for pair in itertools.zip_longest(*addresses_by_family.values())
        for address in pair
        if address
    ]


def _is_fake_ip(address: str) -> bool:
    return ipaddress.ip_address(address) in _FAKE_IP_NETWORK


def _raise_for_certificate_error(error: BaseException | None, host: str) -> None:
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            message = f"The TLS certificate of {host} is not trusted: {error.verify_message}."
            raise RefusedError("untrusted_certificate", message) from error
        error = error.__cause__ or error.__context__
