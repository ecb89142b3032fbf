"""Restrict a plan's headers to what a browser would send on one hop, following the Fetch standard."""

import itertools
import re
from collections.abc import Mapping

from hostactors.downloads.engine.spec import RemoteSource
from hostactors.downloads.engine.targets import Origin, Target
from hostactors.util.errors import RefusedError

_REFERER_CHARS_MAX = 4096
#: Headers that the engine sets itself. A plan's values for them are ignored.
_RESERVED_HEADER = re.compile(
    r"host|range|if-.*|(accept|content|transfer)-encoding|content-length|connection|te|upgrade|:.*", re.I
)


def select_headers(source: RemoteSource, source_origin: Origin, target: Target) -> dict[str, str]:
    """Return the headers of `source` that a request to `target` may carry, with title-case names."""
    hops = (*target.redirect_origins, target.origin)
    headers = _normalize_headers(source.headers)
    if all(is_same_or_upgraded_origin(source_origin, hop) for hop in hops):
        headers |= _normalize_headers(source.credentials)
    if referer := _compute_referer(headers.pop("Referer", ""), hops):
        headers["Referer"] = referer
    if "Origin" in headers:
        headers["Origin"] = _compute_origin(headers["Origin"], hops)
    return headers


def is_same_or_upgraded_origin(source_origin: Origin, origin: Origin) -> bool:
    """Return True if `origin` is `source_origin`, or its HTTPS counterpart on the default port."""
    is_upgrade = source_origin.port == 80 and origin == Origin("https", source_origin.host, 443)
    return origin == source_origin or is_upgrade


def _normalize_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.title(): value for name, value in headers.items() if not _RESERVED_HEADER.fullmatch(name)}


def _compute_referer(page_url: str, hops: tuple[Origin, ...]) -> str | None:
    """Return the Referer value after applying strict-origin-when-cross-origin at each redirect hop."""
    page = _parse_url(page_url)
    if page is None or (page.origin.scheme == "https" and not all(hop.is_trustworthy for hop in hops)):
        return None
    is_same_origin = all(hop == page.origin for hop in hops)
    return page.url if is_same_origin and len(page.url) <= _REFERER_CHARS_MAX else f"{page.origin.url}/"


def _compute_origin(page_url: str, hops: tuple[Origin, ...]) -> str:
    """Serialize the page's origin, or "null" once another origin has redirected to a different one."""
    page = _parse_url(page_url)
    if page is None or any(
        page.origin != previous_origin != next_origin
        for previous_origin, next_origin in itertools.pairwise(hops)
    ):
        return "null"
    return page.origin.url


def _parse_url(url: str) -> Target | None:
    """Parse `url`, dropping its user information and fragment. Return None unless it is http(s)."""
    try:
        return Target.parse(url, public_only=False)
    except RefusedError:
        return None
