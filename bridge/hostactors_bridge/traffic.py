"""The interface through which the DevTools and proxy routes pass a page's traffic to the host.

A route pauses only requests that match a `TrafficFilter`. It then calls `get_body_limits`, which sees only
the headers, and reads a body only if that requests one. If the observer raises an exception or times out, the
request continues unmodified.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from hostactors_bridge.link import UrlRule

Stage = Literal["request", "response"]
#: Names are in Canonical-Case.
Headers = dict[str, list[str]]


class TrafficFilter(Struct, frozen=True):
    """Selects traffic to pause at `stage`: its host matches one of `domains` and its URL matches `rule`."""

    stage: Stage
    domains: tuple[str, ...]
    rule: UrlRule


class Request(Struct, frozen=True):
    method: str
    url: str
    headers: Headers
    #: None if the body was not requested or is unavailable.
    body: bytes | None = None
    truncated: bool = False


class Response(Struct, frozen=True):
    status: int
    headers: Headers
    #: The decoded body. None if it was not requested or is unavailable.
    body: bytes | None = None
    truncated: bool = False

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", [""])[0]


class BodyLimits(Struct, frozen=True):
    """The number of bytes of each body to pass to the observer. With 0, that body is not read."""

    request_bytes_max: int = 0
    response_bytes_max: int = 0


class SyntheticResponse(Struct, frozen=True):
    """A response that is returned to the page without contacting the server."""

    status: int = 200
    headers: dict[str, str] = {}
    body: bytes = b""


class ResponsePatch(Struct, frozen=True):
    """Changes to a response. The route corrects the length and encoding headers."""

    status: int | None = None
    #: Each entry replaces all values of that header.
    headers: dict[str, str] = {}
    body: bytes | None = None
    #: Called with the complete original body, unless that exceeds `Limits.body_bytes_max`.
    capture: Callable[[bytes], Awaitable[None]] | None = None


class Observer(Protocol):
    def get_filters(self) -> Sequence[TrafficFilter]:
        """Return the traffic filters. The same object is returned until they change."""

    def get_body_limits(self, request: Request, response: Response | None) -> BodyLimits | None:
        """Return the body sizes to read, or None to skip the request. `response` is None at the request
        stage.
        """

    async def observe_request(self, request: Request) -> SyntheticResponse | None: ...

    async def observe_response(self, request: Request, response: Response) -> ResponsePatch | None: ...


def canonicalize_header_name(name: str) -> str:
    return "-".join(part.capitalize() for part in name.split("-"))


def group_headers(header_pairs: Iterable[tuple[str, str]]) -> Headers:
    headers: Headers = {}
    for name, value in header_pairs:
        headers.setdefault(canonicalize_header_name(name), []).append(value)
    return headers
