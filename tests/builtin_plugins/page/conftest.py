import pytest

from tests.builtin_plugins.page.reader import PLUGIN, PageReader
from tests.support.browser_harness import start_browser_harness
from tests.support.file_server import serve_files


@pytest.fixture(scope="package")
def harness(tmp_path_factory):
    with start_browser_harness(tmp_path_factory.mktemp("page")) as harness:
        for host in ("127.0.0.1", "localhost"):
            harness.host.run("plugin", "sites", PLUGIN, "--add", host)
        yield harness


@pytest.fixture(scope="package")
def site():
    with serve_files() as server:
        yield server


@pytest.fixture
def reader(harness, site):
    return PageReader(harness, site)
