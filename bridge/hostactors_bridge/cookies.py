"""Applies `SameSite` to a browser's cookie list for a URL, which ignores the requesting site."""

from collections.abc import Iterable

from msgspec import Struct

from hostactors_bridge.link import Cookie
from hostactors_bridge.matching import ParsedUrl


class StoredCookie(Struct, frozen=True, rename="camel"):
    name: str
    value: str
    path: str = "/"
    same_site: str = ""

    @property
    def allows_cross_site(self) -> bool:
        # DevTools and the extension API spell `SameSite=None` differently. The default is Lax.
        return self.same_site in ("None", "no_restriction")


def is_same_site(url: str, site: str) -> bool:
    """Return whether `url` belongs to `site`, a scheme and registrable domain like `https://example.org`."""
    address = ParsedUrl.parse(url)
    scheme, _, domain = site.partition("://")
    if address is None or not url.lower().startswith(f"{scheme}:"):
        return False
    return f".{address.host}".endswith(f".{domain.strip('[]')}")


def filter_by_same_site(url: str, stored_cookies: Iterable[StoredCookie], site: str) -> list[Cookie]:
    """Return the cookies that a request for `url` would carry, longest path first.

    `site` is the requesting page's site, or empty if the page is in a cross-site frame.
    """
    is_first_party = is_same_site(url, site)
    sorted_cookies = sorted(stored_cookies, key=lambda cookie: -len(cookie.path))
    return [
        Cookie(cookie.name, cookie.value)
        for cookie in sorted_cookies
        if is_first_party or cookie.allows_cross_site
    ]
