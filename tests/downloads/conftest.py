import pytest

from tests.downloads.harness import open_harness
from tests.support.file_server import serve_files


@pytest.fixture
def server():
    with serve_files() as http_server:
        yield http_server


@pytest.fixture
def other_server():
    """A server on a second loopback address."""
    with serve_files("127.0.0.2") as http_server:
        yield http_server


@pytest.fixture
async def harness(tmp_path):
    async with open_harness(tmp_path) as download_harness:
        yield download_harness
