"""Idempotency keys: their scopes, request fingerprints and locks.

Scopes and fingerprints are stored as HMACs, so their encoding is part of the database format.
"""

import hmac
from collections.abc import Sequence
from weakref import WeakValueDictionary

import msgspec
import trio

from hostactors.actors.history import History
from hostactors.actors.messages import ExecutionHandle, PageState
from hostactors.contract.requests import PageCall, ToolCall
from hostactors_store.executions import Key
from hostactors_store.records import Source

#: A key with its scope, or an empty tuple for a submission without a key.
ScopedKey = tuple[str, ...]

#: A fingerprint lists these fields of a `PageCall` by position. It adds any others by name if they are set.
_POSITIONAL_FIELDS = (
    "plugin_id",
    "operation_id",
    "input",
    "page_session_id",
    "profile",
    "cursor",
    "limit",
    "idempotency_key",
    "retry_of",
    "resource_id",
    "action_id",
)
_NAMED_FIELDS = [name for name in PageCall.__struct_fields__ if name not in _POSITIONAL_FIELDS]


def scope_call_key(source: Source, bot: str, plugin_id: str, operation_id: str, key: str) -> ScopedKey:
    return (source, bot, plugin_id, operation_id, key) if key else ()


def scope_batch_key(source: Source, key: str) -> ScopedKey:
    return (source, "batch", key) if key else ()


class KeyIndex:
    def __init__(self, history: History, secret: bytes) -> None:
        self._history = history
        self._secret = secret
        self._locks = WeakValueDictionary[ScopedKey, trio.Lock]()

    def get_lock(self, key: ScopedKey) -> trio.Lock:
        """Return the lock that a submission holds from its lookup of `key` until its commit."""
        return self._locks.setdefault(key, trio.Lock())

    async def find_entry(self, key: ScopedKey) -> Key | None:
        return await self._history.find_key(self._compute_digest(key))

    def create_entry(
        self, key: ScopedKey, executions: Sequence[ExecutionHandle], pages: Sequence[PageState | None]
    ) -> Key:
        """Return the row for a submission. `pages` has each execution's page, or None if it is unknown."""
        record, limits = executions[0].record, executions[0].state.policy.limits
        requests = [execution.request for execution in executions]
        values = [_list_request_values(request) for request in requests]
        accounts = _list_account_values(requests, pages)
        return Key(
            digest=self._compute_digest(key),
            fingerprint=self._compute_digest(values if record.batch_id else values[0]),
            target_id=record.batch_id or record.execution_id,
            expires_at=record.created_at + 1000 * limits.key_seconds,
            account_fingerprint=self._compute_digest(accounts) if accounts else None,
        )

    def _compute_digest(self, value: object) -> bytes:
        return hmac.digest(self._secret, msgspec.json.encode(value, order="sorted"), "sha256")


def _list_request_values(request: PageCall | ToolCall) -> object:
    """Return the request as it was sent, without the page that is selected for it."""
    if isinstance(request, ToolCall):
        return request.input
    named_values = [(name, value) for name in _NAMED_FIELDS if (value := getattr(request, name))]
    return [getattr(request, name) for name in _POSITIONAL_FIELDS] + named_values


def _list_account_values(
    requests: Sequence[PageCall | ToolCall], pages: Sequence[PageState | None]
) -> list[object] | None:
    """Return the requests with each page session ID replaced by that page's profile, origin and context.

    Return None if no request names a page, or if a named page is unknown.
    """
    values: list[object] = []
    names_page = False
    for request, page in zip(requests, pages, strict=True):
        account = None
        if isinstance(request, PageCall) and request.page_session_id:
            if page is None:
                return None
            names_page, account = True, (page.identity.profile, page.identity.origin, page.context)
            request = msgspec.structs.replace(request, page_session_id="")
        values.append((_list_request_values(request), account))
    return values if names_page else None
