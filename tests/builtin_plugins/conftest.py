import pytest

from tests.builtin_plugins.wiki_content import FILES, PAGES
from tests.support.browser_harness import start_browser_harness
from tests.support.mediawiki import start_mediawiki


@pytest.fixture(scope="package")
def wiki(tmp_path_factory):
    with start_mediawiki(tmp_path_factory.mktemp("wiki"), PAGES, FILES) as wiki:
        yield wiki


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    with start_browser_harness(tmp_path_factory.mktemp("harness")) as harness:
        yield harness
