"""Obtain the browser's cookies and User-Agent for a download. They are never written to disk.

An open tab is always queried first, so a download uses a new login immediately. Because the tab may close,
the last result is cached for the URL's directory, and applies to every URL below it, like a cookie's Path.
A plugin that only observes traffic has no tab, so the observed request's cookies apply to its origin.

Some sites accept a cookie only from the browser that received it, hence the User-Agent.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import trio
from cachetools import FIFOCache
from msgspec import Struct

from hostactors.contract.plugins.catalogue import Plugin
from hostactors.downloads.engine.targets import Target
from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.util.errors import RefusedError
from hostactors_bridge.link import Link, LinkClosedError
from hostactors_store.resources import Origin

#: Finds a live link by plugin ID, origin and browser profile.
FindLink = Callable[[str, str, str], Link | None]
_USER_AGENT_KEY = "User-Agent"


class Page(Struct, frozen=True):
    """The publisher of a resource: a page and its link, or an observed request."""

    url: str
    link: Link | None = None
    #: The headers of the observed request.
    headers: Mapping[str, Sequence[str]] = {}

    @property
    def user_agent(self) -> str:
        return self.link.user_agent if self.link else " ".join(self.headers.get("User-Agent", ()))

    @property
    def origin(self) -> Origin:
        if self.link is not None:
            return Origin(self.link.identity.origin, self.link.identity.profile)
        parts = urlsplit(self.url)
        return Origin(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")


class CookieCache:
    def __init__(self, find_link: FindLink) -> None:
        self._find_link = find_link
        #: Header values by plugin ID, page origin, and either a directory URL or `_USER_AGENT_KEY`.
        self._headers = FIFOCache[tuple[str, Origin, str], str](DOWNLOAD_LIMITS.cookie_cache_entries_max)

    def get_user_agent(self, plugin: Plugin, origin: Origin) -> str:
        """Return the User-Agent of the page's browser, or an empty string if no valid one is known."""
        if link := self._find_link(plugin.id, origin.url, origin.profile):
            self._cache_user_agent(plugin, origin, link.user_agent)
        return self._headers.get((plugin.id, origin, _USER_AGENT_KEY), "")

    async def get_cookie_header(self, plugin: Plugin, origin: Origin, url: str) -> str | None:
        """Return the Cookie header for `url`, or None if it is outside the domains granted to `plugin`."""
        if not plugin.allows_url(url):
            return None
        directory_url = _get_directory_url(url)
        if link := self._find_link(plugin.id, origin.url, origin.profile):
            with trio.move_on_after(DOWNLOAD_LIMITS.cookie_timeout_seconds), suppress(LinkClosedError):
                cookies = await link.get_cookies(url)
                # A tab that closes during the query returns an empty list.
                if cookies or self._find_link(plugin.id, origin.url, origin.profile):
                    header = "; ".join(
                        f"{cookie.name}={cookie.value}" if cookie.name else cookie.value for cookie in cookies
                    )
                    self._headers[plugin.id, origin, directory_url] = header
                    return header
        while directory_url and (plugin.id, origin, directory_url) not in self._headers:
            directory_url = directory_url.rpartition("/")[0]
        return self._headers.get((plugin.id, origin, directory_url), "")

    async def prefetch_cookies(self, plugin: Plugin, page: Page, urls: Iterable[str]) -> None:
        """Cache the cookies for `urls` and the User-Agent before the tab closes."""
        self._cache_user_agent(plugin, page.origin, page.user_agent)
        if page.link is None:
            cookies = page.headers.get("Cookie", ())
            for target in _parse_valid_urls([page.url] if cookies else []):
                self._headers[plugin.id, page.origin, target.origin.url] = "; ".join(cookies)
            return
        # The root's cookies are the fallback for a redirect to any other path of the origin.
        query_urls = (
            url for target in _parse_valid_urls(urls) for url in (f"{target.origin.url}/", target.url)
        )
        with trio.move_on_after(DOWNLOAD_LIMITS.cookie_prefetch_timeout_seconds):
            for url in {_get_directory_url(url): url for url in query_urls}.values():
                await self.get_cookie_header(plugin, page.origin, url)

    def _cache_user_agent(self, plugin: Plugin, origin: Origin, value: str) -> None:
        if 0 < len(value) <= DOWNLOAD_LIMITS.user_agent_chars_max and value.isascii() and value.isprintable():
            self._headers[plugin.id, origin, _USER_AGENT_KEY] = value


def _get_directory_url(url: str) -> str:
    return url.partition("?")[0].rpartition("/")[0]


def _parse_valid_urls(urls: Iterable[str]) -> Iterator[Target]:
    for url in urls:
        with suppress(RefusedError):
            yield Target.parse(url, public_only=False)
