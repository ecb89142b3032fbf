"""The HTTP session of one source: redirects, cookies and status codes.

The browser's cookies are requested for each hop's URL, so one site's never reach another. A response from
a public host sets `public_only` on its `Target`, and every target derived from it inherits the flag.
"""

import email.utils
import http.cookiejar
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from urllib.parse import quote

import httpx2
from msgspec.structs import replace

from hostactors.downloads.engine.http_client import HttpClient, build_request, get_mime
from hostactors.downloads.engine.request_headers import is_same_or_upgraded_origin, select_headers
from hostactors.downloads.engine.retries import TransientError, call_with_retries
from hostactors.downloads.engine.spec import RemoteSource, TransferSpec
from hostactors.downloads.engine.targets import URL_SAFE_CHARACTERS, Target
from hostactors.util.errors import RefusedError
from hostactors_bridge.matching import matches_any_pattern
lazy from hostactors.downloads.engine import content_codings

#: Returns the browser's Cookie header for a URL, or None if the URL is outside the plugin's domains.
CookieGetter = Callable[[str], str | None]
_CONTENT_CODINGS = {"gzip", "deflate", "br", "zstd"}


class HttpStatusError(RefusedError):
    """The response has an error status for which a retry of the same request cannot help."""

    def __init__(self, code: str, message: str, status: int) -> None:
        super().__init__(code, f"{message} (HTTP {status}).")
        self.status = status


class Response:
    """A streaming response, whose network and decoding errors are raised as `RefusedError`."""

    def __init__(self, raw: httpx2.Response, target: Target) -> None:
        self._raw = raw
        self.status = raw.status_code
        self.headers = raw.headers
        #: The target that responded, after redirects.
        self.target = target
        self.host = target.origin.host
        self.is_chunked = "Transfer-Encoding" in raw.headers
        length = raw.headers.get("Content-Length", "")
        #: The length of the body before decoding, if declared.
        self.content_length = int(length) if length.isdecimal() and not self.is_chunked else None
        self.mime = get_mime(raw.headers)
        self._codings = _parse_content_codings(raw.headers)
        self.is_encoded = bool(self._codings)

    def close(self) -> None:
        self._raw.close()

    def get_raw_header(self, name: str) -> bytes:
        return next((value for key, value in self.headers.raw if key.lower() == name.lower().encode()), b"")

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield the decoded body. Object stores apply a stored encoding although none is requested."""
        try:
            chunks = self._raw.iter_raw()
            yield from content_codings.decode_chunks(chunks, self._codings) if self.is_encoded else chunks
        except httpx2.TransportError as error:
            raise self.make_truncation_error() from error
        except httpx2.DecodingError as error:
            message = f"The body from {self.host} is not valid {', '.join(self._codings)} data."
            raise TransientError("incomplete", message) from error

    def make_truncation_error(self) -> TransientError:
        return TransientError("incomplete", f"{self.host} stopped sending before the end of the file.")

    def parse_content_range(self) -> tuple[int, int, int | None]:
        """Return the start, the exclusive end and the total size (if known) of a 206 response."""
        match = re.fullmatch(r"bytes[ =](\d+)-(\d+)/(\d+|\*)", self.headers.get("Content-Range", ""))
        if not match or int(match[1]) > int(match[2]):
            raise RefusedError("bad_response", f"{self.host} sent HTTP 206 without a valid Content-Range.")
        return int(match[1]), int(match[2]) + 1, None if match[3] == "*" else int(match[3])


class DownloadSession:
    """Make the requests of one source. Thread-safe."""

    def __init__(
        self, spec: TransferSpec, source: RemoteSource, client: HttpClient, get_browser_cookies: CookieGetter
    ) -> None:
        self.limits = spec.limits
        self.source_target = Target.parse(source.url, public_only=source.public_only)
        self._allowed_hosts = spec.hosts
        self._source = source
        self._client = client
        self._get_browser_cookies = get_browser_cookies
        #: Cookies set by any response of this session.
        self._cookie_jar = _create_cookie_jar()
        #: Only those set in response to requests without the user's login, for anonymous targets.
        self._anonymous_cookie_jar = _create_cookie_jar()
        self._retry_at = 0.0

    @contextmanager
    def open_response(self, target: Target, byte_range: str = "") -> Iterator[Response]:
        """GET `target`, following redirects. Yield a response with status 200 or 206, or raise."""
        for _ in range(self.limits.redirects_max + 1):
            if not matches_any_pattern(self._allowed_hosts, target.origin.host):
                raise RefusedError("forbidden_host", f"{target.origin.host} is not an allowed host.")
            time.sleep(max(0, self._retry_at - time.monotonic()))
            browser_cookies = None if target.anonymous else self._get_browser_cookies(target.url)
            is_third_party = target.anonymous or (
                browser_cookies is None
                and not is_same_or_upgraded_origin(self.source_target.origin, target.origin)
            )
            request = self._build_request(target, browser_cookies or "", byte_range)
            raw, is_local = self._client.send_request(target, request)
            with closing(Response(raw, replace(target, public_only=not is_local))) as response:
                self._cookie_jar.extract_cookies(raw)
                if is_third_party:
                    self._anonymous_cookie_jar.extract_cookies(raw)
                if not raw.has_redirect_location:
                    self._raise_for_status(response)
                    yield response
                    return
            location = quote(response.get_raw_header("Location"), URL_SAFE_CHARACTERS)
            target = replace(
                response.target.resolve_reference(location),
                anonymous=is_third_party,
                redirect_origins=(*target.redirect_origins, target.origin),
            )
        message = (
            f"{self.source_target.origin.host} exceeded the limit of {self.limits.redirects_max} redirects."
        )
        raise RefusedError("too_many_redirects", message)

    def read_body(self, target: Target) -> tuple[Target, bytes]:
        """Fetch a playlist or a key, with retries. Return the target after redirects, and the body."""
        bytes_max = self.limits.playlist_bytes_max

        def read_once() -> tuple[Target, bytes]:
            body = bytearray()
            with self.open_response(target) as response:
                for chunk in response.iter_chunks():
                    body += chunk
                    if len(body) > bytes_max:
                        message = f"A playlist or key from {response.host} exceeds {bytes_max:,} bytes."
                        raise RefusedError("too_large", message)
                return response.target, bytes(body)

        return call_with_retries(read_once, self.limits)

    def _build_request(self, target: Target, browser_cookies: str, byte_range: str) -> httpx2.Request:
        headers = select_headers(self._source, self.source_target.origin, target)
        jar = self._anonymous_cookie_jar if target.anonymous else self._cookie_jar
        session_cookies = build_request("GET", target, {}, cookies=jar).headers.get("Cookie", "")
        if cookies := _merge_cookies(headers.pop("Cookie", browser_cookies), session_cookies):
            headers["Cookie"] = cookies
        if byte_range:
            headers["Range"] = f"bytes={byte_range}"
        return build_request("GET", target, headers)

    def _raise_for_status(self, response: Response) -> None:
        status, host = response.status, response.host
        if status in (200, 206):
            return
        if status in (401, 403):
            raise HttpStatusError("login_required", f"{host} denied access to the file", status)
        if status in (404, 410):
            raise HttpStatusError("gone", f"The file does not exist on {host}", status)
        if status == 501 or (status < 500 and status not in (408, 429)):
            raise HttpStatusError("bad_response", f"{host} responded with an unexpected status", status)
        delay_seconds = _parse_retry_after(response.headers)
        if delay_seconds > self.limits.retry_after_seconds_max:
            raise RefusedError("rate_limited", f"{host} requests a retry after {delay_seconds:.0f} seconds.")
        self._retry_at = max(self._retry_at, time.monotonic() + delay_seconds)
        code = "rate_limited" if status == 429 else "server_error"
        raise TransientError(code, f"{host} responded with HTTP {status} to every retry.")


def _create_cookie_jar() -> httpx2.Cookies:
    # The default policy would send a host-only cookie to subdomains, and accept Domain=.co.uk.
    host_only = http.cookiejar.DefaultCookiePolicy.DomainStrictNonDomain
    policy = http.cookiejar.DefaultCookiePolicy(strict_domain=True, strict_ns_domain=host_only)
    return httpx2.Cookies(http.cookiejar.CookieJar(policy))


def _merge_cookies(old_header: str, new_header: str) -> str:
    """Combine two Cookie header values. A cookie in `new_header` replaces those of the same name."""
    new_pairs = new_header.split("; ")
    new_names = {pair.partition("=")[0] for pair in new_pairs}
    old_pairs = [pair for pair in re.split(r";\s*", old_header) if pair.partition("=")[0] not in new_names]
    return "; ".join(filter(None, old_pairs + new_pairs))


def _parse_content_codings(headers: httpx2.Headers) -> list[str]:
    """Return the codings to decode. Like Chromium, decode none if any of them is unknown."""
    names = (name.strip().lower() for name in headers.get_list("Content-Encoding", split_commas=True))
    codings = ["gzip" if name == "x-gzip" else name for name in names]
    return codings if _CONTENT_CODINGS.issuperset(codings) else []


def _parse_retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("Retry-After", "")
    if value.isdecimal():
        return float(value)
    date = email.utils.parsedate_tz(value)
    return email.utils.mktime_tz(date) - time.time() if date else 0
