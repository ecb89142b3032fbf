"""The interface between a route and the host: the host provides scripts, and a route provides links."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol, Self

from msgspec import Struct

from hostactors_bridge.protocol import HostFrame, PageFrame

Route = Literal["devtools", "extension", "proxy"]


class UrlRule(Struct, frozen=True):
    """Case-insensitive whole-value patterns. `*` is the only wildcard. An empty pattern matches any URL."""

    host: str
    path: str = ""
    url: str = ""


class Source(Struct, frozen=True):
    """A script's source code, which is read on demand and not cached."""

    read: Callable[[], str]

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(lambda: text)


class Script(Struct, frozen=True):
    """One page script of one plugin generation. The generation is stable across host restarts."""

    plugin_id: str
    plugin_version: str
    script_id: str
    generation: int
    source: Source
    #: The script runs where the host matches one of `domains` and the URL matches one of `rules`.
    domains: tuple[str, ...]
    rules: tuple[UrlRule, ...]
    frames: Literal["top", "all"] = "top"
    bridge: bool = True
    #: The script need not run before the site's scripts, so a route may inject it after the navigation.
    may_start_late: bool = False
    #: It requests secret settings from the host, which refuses them on the proxy route.
    requests_secrets: bool = False

    @property
    def key(self) -> str:
        return f"{self.plugin_id}/{self.script_id}/{self.generation}"


class Identity(Struct, frozen=True):
    """The identity of a link's page, as reported by the browser and never by the page."""

    session_id: str
    plugin_id: str
    script_id: str
    generation: int
    origin: str
    #: The URL that the document was loaded from.
    url: str
    route: Route
    profile: str = ""


class Cookie(Struct, frozen=True):
    name: str
    value: str


class LinkClosedError(Exception):
    """The link is closed. Unless `session_ended` is true, a new link may resume the session."""

    def __init__(self, *, session_ended: bool) -> None:
        super().__init__()
        self.session_ended = session_ended


class Link(Protocol):
    """An ordered, bidirectional channel of frames to one script in one document."""

    @property
    def identity(self) -> Identity: ...

    @property
    def user_agent(self) -> str:
        """The user agent that the page reported. It is untrusted and may be empty."""

    async def receive_frame(self) -> PageFrame:
        """Return the next frame. Raise `LinkClosedError` after the last one.

        Unread frames apply back-pressure to the page.
        """

    def send_nowait(self, frame: HostFrame) -> bool:
        """Queue `frame`. Return False if it was dropped because the link is closed or its backlog is full."""

    def close(self) -> None:
        """End the session permanently. The page aborts its handlers and does not reconnect."""

    async def get_cookies(self, url: str) -> Sequence[Cookie]:
        """Return the cookies that this page would send with a request for `url`, if the route knows them."""


class PageHost(Protocol):
    """The host's interface for routes."""

    def get_scripts(self) -> Sequence[Script]:
        """Return the enabled scripts in execution order. The same object is returned until they change."""

    def accept_link(self, link: Link) -> None:
        """Take ownership of the link of a new or resumed session, and read it until it closes."""

    def end_session(self, session_id: str) -> None:
        """End a disconnected session whose document has been unloaded."""
