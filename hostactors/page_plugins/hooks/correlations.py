"""The state that a plugin retains between hook calls: a map from aliases to resource tracks."""

from urllib.parse import urlsplit

import trio
from cachetools import TTLCache
from msgspec import Struct

from hostactors.limits.plugins import PluginLimits

_REFERENCES_PER_ALIAS_MAX = 64
_TEXT_CHARS_MAX = 8192


class Reference(Struct, rename="camel", frozen=True):
    group_key: str = ""
    track_id: str = ""
    role: str = ""


class Correlations:
    def __init__(self, limits: PluginLimits) -> None:
        #: By plugin ID and alias.
        self._references = TTLCache[tuple[str, str], list[Reference]](
            limits.aliases_max, limits.alias_seconds, trio.current_time
        )

    def register_aliases(self, plugin_id: str, reference: Reference, aliases: list[str]) -> None:
        size = len(reference.group_key) + len(reference.track_id) + len(reference.role)
        if not reference.group_key or not reference.track_id or size > _TEXT_CHARS_MAX:
            return
        for alias in map(_normalize_alias, aliases):
            if not alias or len(alias) > _TEXT_CHARS_MAX:
                continue
            references = self._refresh_entry((plugin_id, alias)) or []
            if reference not in references:
                references = [*references, reference][-_REFERENCES_PER_ALIAS_MAX:]
            self._references[plugin_id, alias] = references

    def find_references(self, plugin_id: str, alias: str) -> list[Reference] | None:
        return self._refresh_entry((plugin_id, _normalize_alias(alias)))

    def _refresh_entry(self, key: tuple[str, str]) -> list[Reference] | None:
        """Return the references under `key`, and restart their time to live."""
        if (references := self._references.get(key)) is not None:
            self._references[key] = references
        return references


def _normalize_alias(alias: str) -> str:
    """Strip `alias`. If it is a URL, also drop its fragment and lower-case its scheme and host."""
    alias = alias.strip()
    try:
        parts = urlsplit(alias)
    except ValueError:
        return alias
    if not parts.scheme or not parts.netloc:
        return alias
    return parts._replace(netloc=parts.netloc.lower(), fragment="").geturl()
