"""The plugin API's wildcard patterns, and the selection of scripts for a document.

A pattern matches the whole value, ignoring case. `*` matches any sequence of characters and is the only
wildcard. `page/matching.js` implements the same rules, and one test checks both against a reference.
"""

import functools
from collections.abc import Iterable
from typing import Self
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from hostactors_bridge.link import Script, UrlRule


@functools.lru_cache(maxsize=4096)
def _split_pattern(pattern: str) -> list[str]:
    return pattern.lower().split("*")


def matches_pattern(pattern: str, value: str) -> bool:
    """Return whether `pattern` matches `value`. Leftmost matching of each segment needs no backtracking."""
    segments, value = _split_pattern(pattern), value.lower()
    if len(segments) == 1:
        return value == segments[0]
    prefix, *middle_segments, suffix = segments
    position, end_index = len(prefix), len(value) - len(suffix)
    if position > end_index or not value.startswith(prefix) or not value.endswith(suffix):
        return False
    for segment in middle_segments:
        position = value.find(segment, position, end_index)
        if position < 0:
            return False
        position += len(segment)
    return True


def matches_any_pattern(patterns: Iterable[str], value: str) -> bool:
    return any(matches_pattern(pattern, value) for pattern in patterns)


class ParsedUrl(Struct, frozen=True):
    """The parts of an http(s) URL that patterns match: the host without its port, and the decoded path."""

    url: str
    host: str
    path: str

    @classmethod
    def parse(cls, url: str) -> Self | None:
        """Parse `url`. Return None if it is not an absolute http(s) URL."""
        try:
            url_parts = urlsplit(url)
        except ValueError:
            return None
        if url_parts.scheme not in ("http", "https") or not url_parts.hostname:
            return None
        return cls(url, url_parts.hostname, unquote(url_parts.path) or "/")

    def matches_rule(self, rule: UrlRule) -> bool:
        return (
            (not rule.host or matches_pattern(rule.host, self.host))
            and (not rule.path or matches_pattern(rule.path, self.path))
            and (not rule.url or matches_pattern(rule.url, self.url))
        )

    def matches_scope(self, domains: Iterable[str], rules: Iterable[UrlRule]) -> bool:
        return matches_any_pattern(domains, self.host) and any(self.matches_rule(rule) for rule in rules)


def select_scripts(scripts: Iterable[Script], url: str, *, top: bool) -> list[Script]:
    """Return the scripts that run in a document loaded from `url`. `top` is false in a subframe."""
    # Ignore the fragment, which the proxy route cannot see, so that all routes select the same scripts.
    address = ParsedUrl.parse(url.partition("#")[0])
    if address is None:
        return []
    return [
        script
        for script in scripts
        if (top or script.frames == "all") and address.matches_scope(script.domains, script.rules)
    ]


def is_allowed_on_origin(script: Script, origin: str, *, top: bool) -> bool:
    """Return whether `script` may run on `origin`. Paths are ignored, since a site can change its own."""
    address = ParsedUrl.parse(origin)
    if address is None or not (top or script.frames == "all"):
        return False
    return address.matches_scope(script.domains, (UrlRule(rule.host) for rule in script.rules))


def get_host_patterns(domains: Iterable[str], rule: UrlRule) -> list[str]:
    """Return host patterns that match a superset of the rule's hosts, for pre-filtering in the browser."""
    return [host.lower() for host in (domains if rule.host in ("", "*") else [rule.host])]


def format_url_host(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def get_origin(url: str) -> str:
    """Return the origin of a browser-normalized URL, or an empty string if it is not an http(s) URL."""
    if ParsedUrl.parse(url) is None:
        return ""
    url_parts = urlsplit(url)
    return f"{url_parts.scheme}://{url_parts.netloc.rpartition('@')[2]}"
