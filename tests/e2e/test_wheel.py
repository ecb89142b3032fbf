"""Tests the installed package, outside the checkout."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.chromium import OFFLINE_FLAGS

ROOT = Path(__file__).parents[2]


def run_program(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(directory):
    """Build the wheel from the source distribution, and return its path."""
    run_program(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, ROOT)
    [wheel_path] = directory.glob("*.whl")
    return wheel_path


def create_git_snapshot(directory):
    """Commit the checkout's files, including uncommitted ones, to a new repository. Return its pip URL."""
    file_listing = run_program(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    )
    for name in filter(lambda name: (ROOT / name).is_file(), file_listing.split("\0")):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    run_program("git", "init", cwd=directory)
    run_program("git", "add", ".", cwd=directory)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    run_program("git", *identity, "commit", "--message", "Snapshot", cwd=directory)
    return f"git+{directory.as_uri()}"


def install_package(source, directory):
    """Install `source` in a new virtual environment that reuses the dependencies, so no index is needed."""
    venv.create(directory)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
    # Python does not read .pth files in a directory added by one, which excludes the editable install.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run_program(directory / "bin/python", "-m", "pip", "install", *options, source, cwd=directory)
    return directory / "bin/hostactors"


@pytest.mark.timeout(300)
@pytest.mark.parametrize("make_source", [build_wheel, create_git_snapshot])
def test_installed_demo_completes_and_leaves_only_its_download(make_source, tmp_path, tmp_path_factory):
    program = install_package(make_source(tmp_path / "source"), tmp_path / "environment")
    temporary_directory, home = tmp_path_factory.mktemp("t", numbered=True), tmp_path / "home"
    environment = os.environ | {"TMPDIR": str(temporary_directory), "HOSTACTORS_HOME": str(home)}
    environment["HOSTACTORS_BROWSER_FLAGS"] = shlex.join(OFFLINE_FLAGS)

    output = run_program(program, "demo", "--headless", cwd=tmp_path, env=environment)

    assert f"plugin install {tmp_path}/environment/" in output
    assert "Ganymede" in output
    assert "Requests for the file that the site has received: 1." in output
    [chart] = temporary_directory.glob("hostactors*/*")
    assert re.search(
        rf"{re.escape(str(chart))}.*{hashlib.sha256(chart.read_bytes()).hexdigest()}", output, re.S
    )
    assert "Europa, 1561 km" in chart.read_text()
    assert not home.exists()
