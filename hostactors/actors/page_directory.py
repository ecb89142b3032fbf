"""The most recent snapshot of each page session."""

from hostactors.actors.messages import PageState
from hostactors_bridge.link import Link


class PageDirectory:
    """The page snapshots. Only the scheduler actor writes them, and any task may read them."""

    def __init__(self) -> None:
        #: By plugin ID, then by session ID.
        self._pages: dict[str, dict[str, PageState]] = {}

    def list_pages(self, plugin_id: str | None = None) -> list[PageState]:
        """Return the page sessions of `plugin_id`, or of all plugins."""
        if plugin_id is not None:
            return list(self._pages.get(plugin_id, {}).values())
        return [page for pages in self._pages.values() for page in pages.values()]

    def find_page(self, plugin_id: str, session_id: str) -> PageState | None:
        return self._pages.get(plugin_id, {}).get(session_id)

    def find_link(self, plugin_id: str, origin: str, profile: str) -> Link | None:
        """Return an open link that can provide the cookies of a page that has closed."""
        for page in self.list_pages(plugin_id):
            if page.connected and (page.identity.origin, page.identity.profile) == (origin, profile):
                return page.link
        return None

    def set_page(self, page: PageState) -> None:
        self._pages.setdefault(page.identity.plugin_id, {})[page.session_id] = page

    def remove_page(self, page: PageState) -> None:
        del self._pages[page.identity.plugin_id][page.session_id]
