"""The interface between the host and a plugin's code, implemented by Node workers and built-in plugins.

A runtime serves one instance. Its callers apply timeouts, cancel through trio, validate results and mask
secrets, so an implementation does none of that. Any exception other than `PluginError` is reported as
`plugin_failed`, without its text.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol

from msgspec import UNSET, Meta, Struct, UnsetType

from hostactors.session_plugins.manifest import Value

LocalName = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]{0,39}\Z")]


class ChatUser(Struct, frozen=True, rename="camel"):
    """The plugin API's `actor`: the user that a session runs for. The bot supplies it, never a model."""

    bot_id: str
    chat_id: int
    is_admin: bool
    is_private: bool
    read_only: bool
    thread_id: int | UnsetType = UNSET
    user_id: int | UnsetType = UNSET


class Context(Struct, frozen=True):
    actor: ChatUser
    #: Values, defaults and decrypted secrets in one map. Unset keys are absent.
    configuration: Mapping[str, Value]


class Tool(Struct, frozen=True, rename="camel"):
    name: LocalName
    description: str
    input_schema: dict[str, Any]
    effect: Literal["read_only", "mutating"]
    access: Literal["all", "admin"]


class Filter(Struct, frozen=True, rename="camel", omit_defaults=True):
    type: Literal["string", "number", "boolean"]
    description: str
    required: bool = False
    values: list[Value] | None = None
    max_length: int = 200


class Provider(Struct, frozen=True, rename="camel"):
    id: LocalName
    scope: LocalName
    description: str
    pagination: Literal["native", "single_page"]
    allow_empty_query: bool = False
    max_query_length: int = 200
    filters: dict[str, Filter] = {}


class SearchRequest(Struct, frozen=True, forbid_unknown_fields=True):
    scope: str
    provider: str | UnsetType = UNSET
    query: str = ""
    page: int = 1
    limit: int = 10
    filters: dict[str, Value] | UnsetType = UNSET


class PluginSession(Protocol):
    """One plugin's state for one reply. Results are msgspec-encodable values in the plugin API's shapes."""

    @property
    def tools(self) -> Sequence[Tool]: ...

    @property
    def providers(self) -> Sequence[Provider]: ...

    @property
    def is_alive(self) -> bool:
        """False after the session's state is lost, for example because its worker was killed."""

    async def execute(self, tool: str, arguments: dict[str, Any]) -> object:
        """Run `tool`. The caller has validated `arguments` and checked the user's access."""

    async def search(self, provider: str, request: SearchRequest) -> object:
        """Run `request` on `provider`, and return `{status, items, hasMore, truncated?}`."""

    async def dispose(self) -> None:
        """Release the session's resources. Called once, after its calls were cancelled."""


class LoginAttempt(Protocol):
    @property
    def qr_url(self) -> str: ...

    async def poll(self) -> object:
        """Return `{status}`, or `{status: "authorized", secrets, account: {name}}`."""

    async def dispose(self) -> None: ...


class Runtime(Protocol):
    async def load(self) -> None:
        """Load the plugin if necessary. Called before each `create_session`, `check` and `start_login`."""

    async def create_session(self, context: Context) -> PluginSession: ...

    async def check(self, context: Context) -> bool | None:
        """Run the plugin's `check` hook with `context`. Return its result, or None if it is undefined."""

    async def start_login(self) -> LoginAttempt: ...

    async def aclose(self) -> None:
        """Stop the runtime. Called once, after its sessions and login attempts were disposed."""
