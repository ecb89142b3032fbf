"""Determines how a page's Content Security Policy allows injection. The policy is never modified."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from msgspec import Struct

from hostactors_bridge.matching import matches_pattern

Policy = dict[str, list[str]]

_SCRIPT_DIRECTIVES = ("script-src-elem", "script-src", "default-src")
_CONNECT_DIRECTIVES = ("connect-src", "default-src")
_NONCE_PATTERN = re.compile(r"'nonce-([\w+/=-]+)'", re.IGNORECASE | re.ASCII)
_HOST_SOURCE_PATTERN = re.compile(r"(?:([a-z]+)://)?([^:/']+)(?::(\d+|\*))?(/.*)?")
#: The URL schemes that each source scheme matches.
_SCHEMES = {"http": ("http", "https"), "https": ("https",), "ws": ("ws", "wss"), "wss": ("wss",)}


class InjectionPolicy(Struct, frozen=True):
    #: Whether scripts may be loaded from the page's origin. Otherwise they are inlined.
    external: bool
    nonce: str
    transports: tuple[str, ...]


class ForbiddenError(Exception):
    """The policy prevents injection. The message completes "The page's Content Security Policy ..."."""


def get_injection_policy(headers: Iterable[str], origin: str, *, needs_link: bool) -> InjectionPolicy:
    policies = [_parse_policy(policy) for header in headers for policy in header.split(",")]
    for policy in policies:
        if (
            not {"allow-scripts", "allow-same-origin"} <= set(policy.get("sandbox", ()))
            and "sandbox" in policy
        ):
            raise ForbiddenError("sandboxes it without allow-scripts and allow-same-origin")

    connect_source_lists = _get_source_lists(policies, _CONNECT_DIRECTIVES)
    scheme = urlsplit(origin).scheme
    transports = tuple(
        name
        for name, transport_scheme in (("socket", scheme.replace("http", "ws")), ("events", scheme))
        if all(_allows_origin(sources, origin, transport_scheme) for sources in connect_source_lists)
    )
    if needs_link and not transports:
        raise ForbiddenError("has a connect-src that excludes the page's origin")

    script_source_lists = _get_source_lists(policies, _SCRIPT_DIRECTIVES)
    for external in (True, False):
        for nonce in ("", *(nonce for sources in script_source_lists for nonce in _extract_nonces(sources))):
            if all(
                _allows_script(sources, origin, nonce, external=external) for sources in script_source_lists
            ):
                return InjectionPolicy(external, nonce, transports)
    raise ForbiddenError("allows scripts neither by nonce, nor from the page's origin, nor inline")


def _parse_policy(policy: str) -> Policy:
    directives = [tokens for directive in policy.split(";") if (tokens := directive.split())]
    return {name.lower(): sources for name, *sources in reversed(directives)}


def _get_source_lists(policies: list[Policy], directives: tuple[str, ...]) -> list[list[str]]:
    """Return each policy's source list for the first of `directives` that it defines."""
    source_lists = (
        next((policy[name] for name in directives if name in policy), None) for policy in policies
    )
    return [sources for sources in source_lists if sources is not None]


def _extract_nonces(sources: list[str]) -> list[str]:
    return [match[1] for source in sources if (match := _NONCE_PATTERN.fullmatch(source))]


def _allows_script(sources: list[str], origin: str, nonce: str, *, external: bool) -> bool:
    lowercase_sources = [source.lower() for source in sources]
    if nonce in _extract_nonces(sources):
        return True
    if "'strict-dynamic'" in lowercase_sources:
        return False
    if external:
        return _allows_origin(sources, origin, urlsplit(origin).scheme)
    # A nonce or a hash disables 'unsafe-inline'.
    return "'unsafe-inline'" in lowercase_sources and not any(
        source.startswith(("'nonce-", "'sha")) for source in lowercase_sources
    )


def _allows_origin(sources: list[str], origin: str, scheme: str) -> bool:
    """Return whether `sources` allow every path on the host and port of `origin`, using `scheme`."""
    parsed_origin = urlsplit(origin)
    default_port = "443" if parsed_origin.scheme == "https" else "80"
    for source in map(str.lower, sources):
        if source in ("*", "'self'") or (source.endswith(":") and scheme in _SCHEMES.get(source[:-1], ())):
            return True
        if match := _HOST_SOURCE_PATTERN.fullmatch(source):
            source_scheme, host, port, path = match.groups()
            if (
                scheme in _SCHEMES.get(source_scheme or parsed_origin.scheme, ())
                and matches_pattern(host, parsed_origin.hostname or "")
                and (port or default_port) in ("*", str(parsed_origin.port or default_port))
                and path in (None, "/")
            ):
                return True
    return False
