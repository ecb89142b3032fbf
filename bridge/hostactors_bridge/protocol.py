"""The JSON frames that a page and the host exchange on every route.

A call consists of `Invoke`, `Claim`, `Grant` and `Report`. The handler starts only on `Grant`, so a host that
sent none knows that the call did not run. A page answers every `Abort` with a `Report`, after its handler has
returned or immediately if none is running. A frame with an `id` gets one `Reply`.
"""

from typing import Literal

from msgspec import Raw, Struct

VERSION = 1

Login = Literal["unknown", "authenticated", "required"]
Reason = Literal["login_required", "rate_limited", "challenge", "not_found", "site_changed"]

NULL = Raw(b"null")


class Frame(Struct, tag_field="type", tag=str.lower, rename="camel", omit_defaults=True, frozen=True):
    pass


# From the page.


class Hello(Frame, frozen=True):
    """Opens or resumes a session. The bridge responds with `Welcome` or `Close`."""

    version: int
    #: The `Script.key` of the page's script.
    script: str
    #: The document's initial URL. It is ignored unless it has the origin that the browser reported.
    url: str
    user_agent: str = ""


class State(Frame, frozen=True):
    """Sent by `setState`. The reply's data is `{revision}`. `ticket` resumes a reload checkpoint."""

    id: int
    url: str
    title: str = ""
    ready: bool = False
    login: Login = "unknown"
    context: str = ""
    ticket: str = ""


class Handlers(Frame, frozen=True):
    """The operations that have a handler. Sent on each change, before any later `State`."""

    operations: frozenset[str]


class Claim(Frame, frozen=True):
    """Requests permission to start an invocation. The response is `Grant` or `Abort`."""

    execution_id: str
    revision: str


class Progress(Frame, frozen=True):
    """A heartbeat, with optional `progress`. The host sends `Abort` if the execution is unknown."""

    execution_id: str
    revision: str
    progress: float | None = None


class Report(Frame, frozen=True):
    """Reports that the handler has returned or never started. `revision` is the revision of its `Invoke`."""

    execution_id: str
    revision: str
    outcome: Literal["succeeded", "failed", "cancelled"]
    data: Raw = NULL
    count: float = 0
    has_more: bool = False
    next_cursor: str = ""
    truncated: bool = False
    #: The page omitted `data` because it is not JSON-serializable or exceeds the frame limits.
    unsendable: bool = False
    #: Why the data is `unsendable`, if the cause is its depth or its size.
    too_deep: bool = False
    data_bytes: int = 0
    reason: Reason | None = None
    #: The message of the handler's exception. It is untrusted and never stored.
    message: str = ""
    #: The handler failed before it changed anything.
    no_effect: bool = False
    #: The delay that the site requested before the next call.
    retry_after_seconds: float = 0
    #: The site's error text, for the caller. Untrusted and never stored.
    site_message: str = ""


class Reload(Frame, frozen=True):
    """Requests the execution's single permitted reload. The reply's data is `{ticket}`."""

    id: int
    execution_id: str
    revision: str


class Send(Frame, frozen=True):
    """Sent by `pageApi.send`. The reply's data is the hook's return value."""

    id: int
    message: Raw = NULL


class Capture(Frame, frozen=True):
    """Sent by `pageApi.capture`. The SDK splits a long write into several frames."""

    id: int
    action: Literal["start", "write", "complete", "abort"]
    key: str
    data: bytes = b""


PageFrame = State | Handlers | Claim | Progress | Report | Reload | Send | Capture


# From the host.


class Welcome(Frame, frozen=True):
    """The host accepted the `Hello`."""


class Close(Frame, frozen=True):
    """The host ended the session permanently."""

    reason: str


class ResourceAction(Struct, rename="camel", frozen=True):
    id: str
    action_id: str


class Invoke(Frame, frozen=True):
    execution_id: str
    revision: str
    operation_id: str
    input: Raw
    limit: int
    cursor: str = ""
    resource: ResourceAction | None = None
    reload_count: int = 0


class Grant(Frame, frozen=True):
    execution_id: str


class Abort(Frame, frozen=True):
    execution_id: str
    revision: str


class Ping(Frame, frozen=True):
    """Requests a `Progress` from each running handler, because a hidden tab's timers are throttled."""


class Reply(Frame, frozen=True):
    """The response to request `id`. `error` is an error code; a page retries only a `State` with
    `unavailable`.
    """

    id: int
    data: Raw = NULL
    error: str = ""


class Message(Frame, frozen=True):
    """Delivered to the listeners of `pageApi.onMessage`."""

    message: Raw


HostFrame = Invoke | Grant | Abort | Ping | Reply | Message
