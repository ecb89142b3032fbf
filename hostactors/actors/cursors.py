"""Maps the cursors that callers see to the pages' own cursors. The table is in memory only."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from hostactors.limits.calls import CallLimits
from hostactors.util.errors import RefusedError


class Cursor(Struct, frozen=True):
    """A page's own cursor, and the request that it is valid for."""

    operation_id: str
    input_digest: bytes
    session_id: str
    revision: str
    page_cursor: str


@dataclass(slots=True)
class _Position:
    """A node in the linked list of the page cursors that a read has followed."""

    cursor_hash: int
    previous: _Position | None
    #: Shared by all nodes that descend from one first page, so that a new cursor needs no traversal.
    known_hashes: set[int]

    def has_visited(self, cursor_hash: int) -> bool:
        position = self if cursor_hash in self.known_hashes else None
        while position and position.cursor_hash != cursor_hash:
            position = position.previous
        return position is not None


@dataclass(slots=True)
class _Entry:
    cursor: Cursor
    position: _Position
    expires_at: float
    used: bool = False


class Cursors:
    """A bounded table that evicts instead of refusing, so no caller can make another's call fail."""

    def __init__(self, limits: CallLimits, now_ms: Callable[[], int]) -> None:
        self._limits = limits
        self._now_ms = now_ms
        #: By cursor ID, oldest first.
        self._entries: dict[str, _Entry] = {}
        self._ids: dict[Cursor, str] = {}

    def issue(self, cursor: Cursor, previous_id: str) -> str:
        """Return the ID for `cursor`. An equal cursor gets the same ID and a new expiry time.

        `previous_id` is the cursor that fetched this page. Raises `RefusedError` if the pages form a cycle.
        """
        previous_position = entry.position if (entry := self._entries.get(previous_id)) else None
        cursor_hash = hash(cursor.page_cursor)
        if previous_position and previous_position.has_visited(cursor_hash):
            message = "The site returned a cursor that this read has already followed, so its pages repeat"
            raise RefusedError("invalid_pagination", message)
        position = _Position(
            cursor_hash, previous_position, previous_position.known_hashes if previous_position else set()
        )
        position.known_hashes.add(cursor_hash)
        cursor_id = self._ids.get(cursor) or secrets.token_hex(16)
        if self._entries.pop(cursor_id, None) is None and len(self._entries) >= self._limits.cursors_max:
            self._remove(self._choose_victim())
        self._entries[cursor_id] = _Entry(
            cursor, position, self._now_ms() + 1000 * self._limits.cursor_seconds
        )
        self._ids[cursor] = cursor_id
        return cursor_id

    def resolve(self, cursor_id: str) -> Cursor | None:
        """Return the cursor and mark it as used, or return None if it is unknown or has expired."""
        entry = self._entries.get(cursor_id)
        if entry is None or entry.expires_at <= self._now_ms():
            return None
        entry.used = True
        return entry.cursor

    def remove_page(self, session_id: str) -> None:
        for cursor in [cursor for cursor in self._ids if cursor.session_id == session_id]:
            self._remove(cursor)

    def _remove(self, cursor: Cursor) -> None:
        del self._entries[self._ids.pop(cursor)]

    def _choose_victim(self) -> Cursor:
        """Select the cursor to evict: an expired one if possible.

        Otherwise select from the page and operation with the most cursors: the oldest used one, else the
        oldest.
        """
        entries = list(self._entries.values())
        if entries[0].expires_at <= self._now_ms():
            return entries[0].cursor
        owners = [(entry.cursor.session_id, entry.cursor.operation_id) for entry in entries]
        [(largest_owner, _)] = Counter(owners).most_common(1)
        candidates = [entry for entry, owner in zip(entries, owners, strict=True) if owner == largest_owner]
        return next((entry for entry in candidates if entry.used), candidates[0]).cursor


def digest_input(input_json: bytes) -> bytes:
    """Return a digest that does not depend on the order of the input's keys."""
    return hashlib.sha256(msgspec.json.encode(msgspec.json.decode(input_json), order="sorted")).digest()


def make_cursor_error(*, read_only: bool) -> RefusedError:
    cause = "The cursor has expired, its tab has changed, or it belongs to another operation or input."
    hint = (
        "Start again without cursor."
        if read_only
        else "A call without cursor would repeat the effects of the earlier pages: check the site first."
    )
    return RefusedError("cursor_expired", f"{cause} {hint}")
