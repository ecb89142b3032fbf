"""Per-session storage of the full text of search results, for the `read_reference` tool."""

import uuid
from typing import Annotated, Any

from msgspec import Meta, Struct

from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.text import get_utf16_length, truncate_utf16


class ReadRequest(Struct, frozen=True, forbid_unknown_fields=True):
    reference: Annotated[str, Meta(min_length=1, max_length=100, description="From an item of `search`.")]
    offset: Annotated[int, Meta(ge=0, le=SESSION_LIMITS.reference_chars_max)] = 0
    limit: Annotated[int, Meta(ge=1, le=SESSION_LIMITS.reference_read_chars_max)] = (
        SESSION_LIMITS.reference_read_chars_max
    )


class ReferenceEntry(Struct, frozen=True):
    content: str
    #: Whether `content` was truncated when it was stored.
    truncated: bool
    source: str
    provider: str
    id: str

    def read_page(self, request: ReadRequest) -> dict[str, Any]:
        units = self.content.encode("utf-16-le")
        if 2 * request.offset > len(units):
            return make_read_failure("invalid_request", "offset exceeds the length of the content.")
        start = _align_to_character(units, request.offset)
        # Do not split a surrogate pair: exclude it, unless the page would then be empty.
        end = _align_to_character(units, request.offset + request.limit)
        end = min(end if end > start else start + 2, len(units) // 2)
        has_more = 2 * end < len(units)
        return {
            "status": "ok",
            "reference": request.reference,
            "content": units[2 * start : 2 * end].decode("utf-16-le"),
            "offset": start,
            **({"nextOffset": end} if has_more else {}),
            "hasMore": has_more,
            "truncated": self.truncated,
            "source": self.source,
            "provider": self.provider,
            "id": self.id,
        }


class ReferenceStore:
    def __init__(self) -> None:
        self._entries: dict[str, ReferenceEntry] = {}
        self._char_count = 0

    def add_content(self, content: str, *, source: str, provider: str, id: str) -> str:
        stored_content = truncate_utf16(content, SESSION_LIMITS.reference_chars_max)
        reference = str(uuid.uuid4())
        self._entries[reference] = ReferenceEntry(
            stored_content, len(stored_content) < len(content), source, provider, id
        )
        self._char_count += get_utf16_length(stored_content)
        while (
            len(self._entries) > SESSION_LIMITS.references_max
            or self._char_count > SESSION_LIMITS.references_chars_max
        ):
            self._remove_entry(next(iter(self._entries)))
        return reference

    def get_entry(self, reference: str) -> ReferenceEntry | None:
        return self._entries.get(reference)

    def remove_by_provider(self, providers: set[str]) -> None:
        for reference in [key for key, entry in self._entries.items() if entry.provider in providers]:
            self._remove_entry(reference)

    def _remove_entry(self, reference: str) -> None:
        self._char_count -= get_utf16_length(self._entries.pop(reference).content)


def make_read_failure(status: str, message: str) -> dict[str, Any]:
    return {"status": status, "content": "", "hasMore": False, "message": message}


def _align_to_character(units: bytes, offset: int) -> int:
    """Return `offset`, moved back by one if it points into a surrogate pair."""
    unit = int.from_bytes(units[2 * offset : 2 * offset + 2], "little")
    return offset - 1 if 0xDC00 <= unit <= 0xDFFF else offset
