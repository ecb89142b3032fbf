"""The client for session plugin tools. A bot opens one session for each reply."""

from typing import Any, Required, Self, TypedDict, Unpack

import anyio

from hostactors.client.asynchronous import AsyncClient
from hostactors.client.blocking import Client, make_blocking
from hostactors.client.errors import OutcomeUnknownError
from hostactors.contract.tools import SessionTools, SkippedPlugin, ToolFormat, ToolOutcome
from hostactors.util.errors import RefusedError

_CLOSE_TIMEOUT_SECONDS = 5


class ActorOptions(TypedDict, total=False):
    """The user that a reply is for. Plugins trust these values: take them from the chat platform only."""

    chat_id: Required[int]
    thread_id: int | None
    user_id: int | None
    is_admin: bool
    is_private: bool
    read_only: bool


def _to_camel_case(name: str) -> str:
    first_word, _, second_word = name.partition("_")
    return first_word + second_word.title()


class AsyncToolSession:
    """An async context manager that provides the tools of a Bot's plugins to one user.

    Args:
        client: The connection to the host.
        bot: The Bot's name or ID.
        format: The model API that `tools` is formatted for.
        actor: `chat_id` and the optional fields of `ActorOptions`. Never take them from a model.
    """

    _session_tools: SessionTools

    def __init__(
        self,
        client: AsyncClient,
        bot: str = "default",
        *,
        format: ToolFormat = "mcp",
        **actor: Unpack[ActorOptions],
    ) -> None:
        actor_fields = {_to_camel_case(name): value for name, value in actor.items() if value is not None}
        self._client = client
        self._request = {"bot": bot, "actor": actor_fields, "format": format}

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        with anyio.move_on_after(_CLOSE_TIMEOUT_SECONDS, shield=True):
            await self.close()

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The tool definitions, in the format of the model API selected by `format`."""
        return self._session_tools.tools

    @property
    def skipped(self) -> list[SkippedPlugin]:
        """The enabled plugins that failed to start, each with its error."""
        return self._session_tools.skipped

    async def open(self) -> None:
        """Open the session. Raises `RefusedError` if the Bot is unknown or too many sessions are open."""
        self._session_tools = await self._client.command("open_session", SessionTools, **self._request)

    async def call(self, name: str, arguments: object = None, *, key: str | None = None) -> ToolOutcome:
        """Call a tool and wait for it to finish.

        Args:
            name: A name from `tools`.
            arguments: A dict or its JSON text.
            key: An idempotency key. Repeating it returns the first call's outcome.

        Returns:
            The outcome to pass to the model. A failed call has `is_error` set, and does not raise.

        Raises:
            RefusedError: The session is closed or has expired.
            OutcomeUnknownError: The connection to the host was lost during the call.
        """
        return await self._client.command(
            "call_session_tool",
            ToolOutcome,
            sessionId=self._session_tools.session_id,
            name=name,
            arguments=arguments,
            idempotencyKey=key,
        )

    async def close(self) -> None:
        """Close the session and cancel its running calls."""
        try:
            await self._client.command("close_session", type(None), sessionId=self._session_tools.session_id)
        except (RefusedError, OutcomeUnknownError) as error:
            # Sessions end when the host stops, so there is nothing left to close.
            if error.code not in ("unavailable", "outcome_unknown"):
                raise


class ToolSession:
    """The synchronous version of `AsyncToolSession`, for use with a `Client` in a `with` statement."""

    def __init__(
        self,
        client: Client,
        bot: str = "default",
        *,
        format: ToolFormat = "mcp",
        **actor: Unpack[ActorOptions],
    ) -> None:
        self._async_delegate = AsyncToolSession(client._async_delegate, bot, format=format, **actor)

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def tools(self) -> list[dict[str, Any]]:
        return self._async_delegate.tools

    @property
    def skipped(self) -> list[SkippedPlugin]:
        return self._async_delegate.skipped

    open = make_blocking(AsyncToolSession.open)
    call = make_blocking(AsyncToolSession.call)
    close = make_blocking(AsyncToolSession.close)
