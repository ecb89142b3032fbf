"""Expands short plugin IDs and ID prefixes in a command's arguments, before any handler sees them.

An abbreviation that matches several IDs is refused. One that matches none stays as it is, so that the
handler reports it with its usual error.
"""

import re
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from hostactors.commands.registry import Arguments, Caller
from hostactors.commands.services import Services
from hostactors.util.errors import RefusedError
from hostactors_store.identifiers import RecordKind, find_by_prefix

#: A full ID has 32 hexadecimal digits.
_PREFIX = re.compile(r"[0-9a-f]{4,31}")
_RECORD_KINDS: tuple[RecordKind, ...] = ("execution", "batch", "download", "job")
_LISTED_MATCHES_MAX = 5


async def expand_ids[A: Arguments](services: Services, caller: Caller, command_name: str, arguments: A) -> A:
    """Return `arguments` with full IDs. `id` refers to the record that `command_name` has as its noun."""
    changes: dict[str, Any] = {}
    for field in arguments.__struct_fields__:
        match field, value := getattr(arguments, field):
            case "plugin_id", str() if value:
                changes[field] = services.installations.expand_id(value)
            case "page_session_id", str() if prefix := _parse_prefix(value):
                pages = services.pages.list_pages()
                ids = (page.session_id for page in pages if page.session_id.startswith(prefix))
                changes[field] = _select_id("page", value, ids)
            case "retry_of", str():
                changes[field] = await _expand_record_id(services, caller, "execution", value)
            case "id", str() if kind := next((kind for kind in _RECORD_KINDS if kind in command_name), None):
                changes[field] = await _expand_record_id(services, caller, kind, value)
            case "items", [Arguments(), *_]:
                changes[field] = [await expand_ids(services, caller, command_name, item) for item in value]
    return replace(arguments, **changes)


async def _expand_record_id(services: Services, caller: Caller, kind: RecordKind, value: str) -> str:
    if not (prefix := _parse_prefix(value)):
        return value
    matches = await services.store.read(lambda db: find_by_prefix(db, kind, prefix))
    visible_ids = (
        match.id
        for match in matches
        if services.access.is_visible_to(caller.source, match.plugin_id, match.operation_id, match.source)
    )
    return _select_id(kind, value, visible_ids)


def _parse_prefix(value: str) -> str | None:
    prefix = value.strip().lower()
    return prefix if _PREFIX.fullmatch(prefix) else None


def _select_id(kind: str, prefix: str, matching_ids: Iterable[str]) -> str:
    ids = sorted(set(matching_ids))
    if len(ids) > 1:
        listed_ids = ", ".join(ids[:_LISTED_MATCHES_MAX])
        message = f"{len(ids)} {kind} IDs start with {prefix}: {listed_ids}. Give a longer prefix."
        raise RefusedError("invalid_arguments", message)
    return ids[0] if ids else prefix
