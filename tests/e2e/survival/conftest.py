import pytest

from tests.e2e.survival.site import start_counter_site


@pytest.fixture(scope="package")
def harness(tmp_path_factory):
    with start_counter_site(tmp_path_factory.mktemp("survival")) as parts:
        yield parts


@pytest.fixture
def host(harness):
    return harness[0]


@pytest.fixture
def site(harness):
    harness[2].writes.clear()
    return harness[2]


@pytest.fixture
def open_tab(harness):
    """A function that opens a tab on the site and returns the tab and its page session."""
    host, browser, site = harness
    tabs, known_session_ids = [], set()

    def open_site_tab():
        tabs.append(browser.open_tab(site.url))
        (page,) = (
            page for page in host.wait_for_pages(len(tabs)) if page["pageSessionId"] not in known_session_ids
        )
        known_session_ids.add(page["pageSessionId"])
        return tabs[-1], page

    yield open_site_tab
    for tab in tabs:
        tab.close()
    host.wait_for_pages(0)
