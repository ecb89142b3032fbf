"""The `hostactors plugin` commands, run as subprocesses."""

import os
import pty
import subprocess

import pytest

from tests.installer.repositories import commit_all
from tests.support.hosts import HOSTACTORS, running_host
from tests.support.plugins import make_manifest, write_plugin
from tests.support.sessions import write_probe


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with running_host(tmp_path_factory.mktemp("shell") / "home") as host_process:
        yield host_process


def get_list_row(host, plugin_id):
    rows = (line.split("\t") for line in host.run("plugin", "list").stdout.splitlines())
    return next((row[1:] for row in rows if row[0] == plugin_id), None)


def run_with_answer(host, answer, *argv):
    master_fd, slave_fd = pty.openpty()
    try:
        os.write(master_fd, f"{answer}\n".encode())
        command = [HOSTACTORS, *map(str, argv)]
        options = {"capture_output": True, "text": True, "timeout": 60, "start_new_session": True}
        return subprocess.run(command, env=host.env, stdin=slave_fd, **options)
    finally:
        os.close(master_fd)
        os.close(slave_fd)


def test_install_prints_permissions_and_requires_confirmation(host, tmp_path):
    directory = write_plugin(tmp_path, make_manifest("test.asked", name="Nice\x1b[2J\nIt may: nothing"))
    noninteractive_process = host.run("plugin", "install", directory, check=False)
    assert noninteractive_process.returncode == 1
    assert "Add --yes" in noninteractive_process.stderr
    assert "  - work on site.test" in noninteractive_process.stderr.splitlines()
    assert noninteractive_process.stderr.startswith("Nice It may: nothing 1.0.0")

    assert run_with_answer(host, "", "plugin", "install", directory).returncode == 1
    assert get_list_row(host, "test.asked") is None
    assert "Installed test.asked 1.0.0" in run_with_answer(host, "Y", "plugin", "install", directory).stdout


def test_page_plugin_lifecycle_from_install_to_removal(host, tmp_path):
    settings = {"properties": {"count": {"type": "integer", "default": 1}, "key": {"x-sensitive": True}}}
    write_plugin(tmp_path / "life", make_manifest("test.life", settingsSchema=settings))
    host.run("plugin", "install", "life", "--yes", cwd=tmp_path)
    host.run("plugin", "sites", "life", "--add", "https://Mine.test:8080/x", "--add", "gone.test")
    assert host.run_json("plugin", "sites", "life", "--remove", "gone.test")["sites"] == ["mine.test"]
    host.run("plugin", "disable", "life")
    assert get_list_row(host, "test.life") == ["1.0.0", "page", "disabled", "site.test mine.test", "folder"]
    host.run("plugin", "enable", "life")

    output = host.run(
        "plugin", "config", "life", "count=5", "--input", "-", input='{"key": "hunter2"}'
    ).stdout
    assert [line.split("\t")[:2] for line in output.splitlines()[1:]] == [["count", "5"], ["key", "(set)"]]
    assert "count\t1" in host.run("plugin", "config", "life", "--unset", "count").stdout
    for arguments, expected_text in (
        (["count=many"], "whole number"),
        (["cuont=1"], "count, key"),
        (["--bot", "b"], "--bot"),
    ):
        assert expected_text in host.run("plugin", "config", "life", *arguments, check=False).stderr

    assert "has not changed" in host.run("plugin", "update", "life").stdout
    host.run("plugin", "remove", "life")
    assert "plugin list" in host.run("plugin", "enable", "life", check=False).stderr


def test_git_session_plugin_is_updated_after_review_and_rolled_back(host, tmp_path):
    first_sha = commit_all(write_probe(tmp_path, "test.git"))
    assert (
        "plugin config test.git"
        in host.run("plugin", "install", tmp_path, "--commit", first_sha, "-y").stdout
    )
    host.run("plugin", "config", "git", "--input", "-", input='{"token": "hunter2"}')
    host.run("plugin", "enable", "git")

    second_sha = commit_all(write_probe(tmp_path, "test.git", version="1.1.0", login={"type": "qr"}))
    review = host.run("plugin", "update", "git", "--commit", second_sha, check=False).stderr
    for expected_text in ("1.0.0 -> 1.1.0", "QR code", "added login", "will receive the secrets", "--yes"):
        assert expected_text in review
    assert get_list_row(host, "test.git")[0] == "1.0.0"
    host.run("plugin", "update", "git", "--commit", second_sha, "--yes")
    assert get_list_row(host, "test.git")[-1] == second_sha[:12]
    assert "now at 1.0.0" in host.run("plugin", "rollback", "git", "--yes").stdout
