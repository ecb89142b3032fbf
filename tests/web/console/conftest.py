import pytest

from tests.support.console_plugins import write_gallery_plugin, write_notes_plugin
from tests.support.services import serve_fake_services
from tests.web.console.harness import start_harness


@pytest.fixture(scope="module")
def remote_services():
    with serve_fake_services() as services:
        yield services


@pytest.fixture(scope="module")
def module_harness(tmp_path_factory, remote_services):
    """A host and a browser for one test module, with the Gallery and Notes plugins installed."""
    directory = tmp_path_factory.mktemp("console")
    with start_harness(directory, remote_services.env) as harness:
        harness.install_plugin(write_gallery_plugin(directory / "gallery"))
        harness.install_plugin(write_notes_plugin(directory / "notes"))
        yield harness


@pytest.fixture
def harness(module_harness):
    """The module's harness, which is reset after the test."""
    yield module_harness
    module_harness.reset_state()


@pytest.fixture
def site_tab(harness):
    return harness.open_site_tab()


@pytest.fixture
def console(harness, site_tab):
    """The Home view in a new tab with empty storage. The teardown asserts that the page is healthy."""
    page = harness.open_console()
    page.assert_text_visible("Connected tabs")
    yield page
    page.assert_healthy()
