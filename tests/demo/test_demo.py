"""Tests early exits of the demo. `tests/e2e/test_wheel.py` tests a complete run."""

import shlex
import signal
from subprocess import PIPE, Popen

import pytest

from tests.support.chromium import OFFLINE_FLAGS
from tests.support.hosts import HOSTACTORS, HostProcess


@pytest.fixture
def host(tmp_path_factory):
    # A short path, because the browser creates a socket in it.
    temporary_directory = tmp_path_factory.mktemp("t")
    environment = {"TMPDIR": str(temporary_directory), "HOSTACTORS_BROWSER_FLAGS": shlex.join(OFFLINE_FLAGS)}
    yield HostProcess(temporary_directory / "hostactors-home", env=environment)
    assert list(temporary_directory.glob("hostactors*")) == []


def test_without_a_browser_the_demo_names_the_cause_and_cleans_up(host):
    host.env["HOSTACTORS_BROWSER"] = "/no/such"
    process = host.run("demo", check=False)
    assert process.returncode == 1
    assert "HOSTACTORS_BROWSER is /no/such" in process.stderr


def test_an_interrupt_ends_the_demo_without_a_traceback_and_cleans_up(host):
    with Popen([HOSTACTORS, "demo", "--headless"], env=host.env, stdout=PIPE, stderr=PIPE, text=True) as demo:
        assert any(line.startswith("$ hostactors call") for line in demo.stdout)
        demo.send_signal(signal.SIGINT)
        _, stderr = demo.communicate()
    assert demo.returncode == 130
    assert "Traceback" not in stderr
