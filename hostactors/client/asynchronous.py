"""The client's implementation. `blocking` runs the same methods without an event loop."""

import json
import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, Self, cast

import anyio.to_thread
import httpx2
import msgspec
from msgspec import Raw, Struct

from hostactors.client.errors import CallFailedError, OutcomeUnknownError
from hostactors.contract.outcome import CommandLog, decide_outcome
from hostactors.contract.views import Batch, HistoryPage, OperationInfo, PageSession
from hostactors.ipc.connection import Connection, NoHostError, connect_or_start
from hostactors.limits.calls import CALL_LIMITS
from hostactors.util.data_directory import DataDirectory
from hostactors.util.errors import RefusedError
from hostactors_store.records import Execution

# The host enforces the timeouts. The token must never go through a proxy from the environment.
HTTP_OPTIONS: dict[str, Any] = {"timeout": None, "trust_env": False}
_QUERY_PREFIXES = ("get_", "list_", "read_", "find_", "recover_")


class _Envelope(Struct, rename="camel"):
    code: int
    message: str
    data: Raw = Raw(b"null")
    error_code: str = "api_error"


class AsyncClient:
    """A client of the host, and an async context manager. It never resends a request.

    Every method raises `RefusedError` if the host rejects the request, or with the code `unavailable` if the
    host cannot be reached and nothing had an effect. If the host exits after a request with effects was sent,
    the method raises `OutcomeUnknownError` instead.

    Args:
        home: The data directory. The default is the same as the shell's.
        start: Whether to start a host if none is running.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None, *, start: bool = True) -> None:
        self._data_directory = DataDirectory(home)
        self._may_start_host = start
        self._session: dict[str, Any] | None = None
        self._http: httpx2.AsyncClient | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the HTTP connections. The host keeps running."""
        if self._http is not None:
            await self._http.aclose()

    async def command[T](self, name: str, kind: type[T], /, **arguments: object) -> T:
        """Run the command `name`, and return its data decoded as the type `kind`.

        `arguments` have their JSON names, such as `pluginId`. Those that are None are omitted.
        """
        body = _encode_arguments(arguments)
        session = self._session = self._session or await self._find_host()
        try:
            reply = await self._post_request(f"{session['url']}/api/{name}", session["token"], body)
            envelope = msgspec.json.decode(reply, type=_Envelope)
        except (httpx2.TransportError, msgspec.DecodeError) as error:
            self._session = None
            if isinstance(error, httpx2.ConnectError):
                # Nothing was sent. The host has stopped since the last request, so reread the session.
                self._session = await self._find_host()
                if self._session != session:
                    return await self.command(name, kind, **arguments)
                raise RefusedError("unavailable", "Cannot connect to the host. Nothing was sent.") from None
            cause = "The host process exited before it responded."
            if name.startswith(_QUERY_PREFIXES):
                raise RefusedError("unavailable", cause) from None
            envelope = _Envelope(0, cause, error_code=OutcomeUnknownError.code)
        if envelope.error_code == OutcomeUnknownError.code:
            key = arguments.get("idempotencyKey") or arguments.get("recoveryKey")
            raise OutcomeUnknownError(envelope.message, cast(str | None, key))
        if not envelope.code:
            raise RefusedError(envelope.error_code, envelope.message)
        return msgspec.json.decode(envelope.data, type=kind)

    async def operations(
        self, query: str | None = None, *, plugin_id: str | None = None
    ) -> list[OperationInfo]:
        """Return the operations that match the search terms `query`, optionally of one plugin."""
        return await self.command(
            "list_plugin_operations", list[OperationInfo], query=query, pluginId=plugin_id
        )

    async def pages(self) -> list[PageSession]:
        """Return the page sessions, which are the tabs that plugins run in."""
        return await self.command("list_page_sessions", list[PageSession])

    async def call(
        self,
        plugin_id: str,
        operation_id: str,
        input: Mapping[str, Any] | None = None,
        *,
        page: str | None = None,
        profile: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        key: str | None = None,
        retry_of: str | None = None,
        wait: bool = True,
        check: bool = True,
    ) -> Execution:
        """Run an operation. If the host exits during the call, look up the execution by its key.

        Args:
            plugin_id: The plugin's ID, or a unique suffix of it.
            operation_id: The operation's ID.
            input: The input, which must match the operation's input schema.
            page: The ID of a page session. Required if several are eligible.
            profile: Use only tabs of this browser profile.
            limit: The maximum number of items in the result. The default is 20.
            cursor: The `cursor` of the previous page's execution.
            key: An idempotency key. Repeating it runs the call only if it did not start before.
            retry_of: The ID of the execution that this call retries.
            wait: Whether to wait until the execution has finished.
            check: Whether to raise `CallFailedError`.

        Returns:
            The execution. Its `data` is the result.

        Raises:
            RefusedError: The call was rejected and had no effect.
            CallFailedError: The execution did not succeed, or it is a read whose result has expired.
            OutcomeUnknownError: The host process exited after the call was sent, and the lookup failed.
        """
        recovery_key = key or secrets.token_hex(16)
        scope = {"pluginId": plugin_id, "operationId": operation_id}
        execution = None
        try:
            execution = await self.command(
                "invoke_plugin_operation",
                Execution,
                **scope,
                input=input or {},
                pageSessionId=page,
                profile=profile,
                limit=limit,
                cursor=cursor,
                retryOf=retry_of,
                idempotencyKey=key,
                recoveryKey=None if key else recovery_key,
                resubmitIfNotStarted=True,
                waitSeconds=CALL_LIMITS.wait_seconds_max if wait else 0,
            )
            if wait and not execution.finished:
                execution = await self.wait(execution.execution_id)
        except (RefusedError, OutcomeUnknownError) as error:
            if isinstance(error, RefusedError) and (execution is None or execution.read_only):
                raise
            execution = await self._recover_execution(scope, recovery_key, wait=wait)
        outcome = decide_outcome(CommandLog([execution], key_mode="resubmit" if key else "none"))
        if check and outcome.status not in ("succeeded", "pending"):
            raise CallFailedError(execution, outcome)
        return execution

    async def _recover_execution(self, scope: Mapping[str, str], key: str, *, wait: bool) -> Execution:
        try:
            execution = await self.command("recover_plugin_execution", Execution, **scope, idempotencyKey=key)
            return await self.wait(execution.execution_id) if wait else execution
        except RefusedError as error:
            if error.code == "not_started":
                raise
            raise OutcomeUnknownError(f"The execution lookup by `key` failed. {error}", key) from None

    async def batch(
        self, items: Sequence[Mapping[str, Any]], *, key: str | None = None, wait: bool = True
    ) -> Batch:
        """Submit up to 32 calls, which succeed or fail independently.

        Args:
            items: The calls, with JSON field names (`pluginId`, `operationId`, `input`, …).
            key: An idempotency key for the whole batch.
            wait: Whether to wait until every call has finished.

        Returns:
            The batch, including failed items. Repeat only those whose `may_have_effect` is false.

        Raises:
            RefusedError: The batch was rejected and had no effect.
            OutcomeUnknownError: The host process exited. Repeat the batch with `error.key` to get it.
        """
        wait_seconds = CALL_LIMITS.wait_seconds_max if wait else 0
        recovery_key = key or secrets.token_hex(16)
        batch = await self.command(
            "invoke_plugin_batch",
            Batch,
            items=items,
            idempotencyKey=key,
            recoveryKey=recovery_key if key is None else None,
            waitSeconds=wait_seconds,
        )
        try:
            while wait and not all(item.finished for item in batch.items):
                batch = await self.command(
                    "get_plugin_batch", Batch, id=batch.batch_id, waitSeconds=wait_seconds
                )
        except RefusedError as error:
            if any(item.may_have_effect for item in batch.items):
                raise OutcomeUnknownError(str(error), recovery_key) from None
            raise
        return batch

    async def get(self, execution_id: str) -> Execution:
        """Return an execution's current state. An unknown ID raises `RefusedError` (`not_found`)."""
        return await self.command("get_plugin_execution", Execution, id=execution_id)

    async def wait(self, execution_id: str) -> Execution:
        """Wait without a timeout until an execution has finished, and return it in any final state."""
        while True:
            execution = await self.command(
                "get_plugin_execution", Execution, id=execution_id, waitSeconds=CALL_LIMITS.wait_seconds_max
            )
            if execution.finished:
                return execution

    async def cancel(self, execution_id: str) -> None:
        """Request cancellation of an execution without waiting for it. Its effects are not undone."""
        await self.command("cancel_plugin_execution", type(None), id=execution_id)

    async def history(
        self, *, plugin_id: str | None = None, state: str | None = None, offset: int = 0, limit: int = 50
    ) -> HistoryPage:
        """Return a page of executions, newest first and without results.

        Args:
            plugin_id: List only this plugin's executions.
            state: List only executions in this state, such as `failed`.
            offset: The number of executions to skip.
            limit: The page size, at most 100.
        """
        return await self.command(
            "list_plugin_executions", HistoryPage, pluginId=plugin_id, state=state, offset=offset, limit=limit
        )

    async def _post_request(self, url: str, token: str, body: bytes) -> bytes:
        self._http = self._http or httpx2.AsyncClient(**HTTP_OPTIONS)
        return (
            await self._http.post(url, content=body, headers={"Authorization": f"Bearer {token}"})
        ).content

    async def _find_host(self) -> dict[str, Any]:
        return await anyio.to_thread.run_sync(self._read_session)

    def _read_session(self) -> dict[str, Any]:
        try:
            with closing(
                connect_or_start(self._data_directory)
                if self._may_start_host
                else Connection(self._data_directory.session_file)
            ) as host:
                return host.session
        except NoHostError as error:
            raise RefusedError("unavailable", str(error)) from None


def _encode_arguments(arguments: Mapping[str, object]) -> bytes:
    """Encode the arguments that are not None. msgspec's encoder would turn NaN and infinity into null."""
    values = msgspec.to_builtins({name: value for name, value in arguments.items() if value is not None})
    try:
        return json.dumps(values, allow_nan=False, ensure_ascii=False).encode()
    except ValueError as error:
        raise RefusedError("invalid_arguments", f"`arguments` is not JSON-serializable: {error}.") from None
