import pytest

from tests.e2e.limits.harness import MonitoredHost
from tests.support.hosts import running_host


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    with running_host(directory / "home") as host:
        yield MonitoredHost(host, directory / "plugin")
