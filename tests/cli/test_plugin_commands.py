"""The shell commands for page and session plugins that need no browser."""

import json

import pytest

from tests.support.console_plugins import NOTES, write_gallery_plugin, write_notes_plugin
from tests.support.hosts import running_host
from tests.support.plugins import make_manifest, make_operation, write_plugin
from tests.support.terminals import run_on_terminal


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugin-commands")
    with running_host(directory / "home") as host:
        host.install_plugin(write_gallery_plugin(directory / "gallery"))
        host.install_plugin(write_notes_plugin(directory / "notes"))
        host.run("plugin", "enable", NOTES)
        yield host


def test_help_and_version_are_equal_with_and_without_a_host(host, no_host):
    for argv in (["--version"], ["--help"], ["plugin", "lint", "-h"]):
        tokens = host.run(*argv).stdout.split()
        assert "hostactors" in tokens
        assert tokens == no_host.run(*argv).stdout.split()
    assert not no_host.home.exists()


def test_empty_source_does_not_install_the_working_directory(host, tmp_path):
    completed_process = host.run(
        "plugin", "install", "", "--yes", check=False, cwd=write_gallery_plugin(tmp_path)
    )
    assert completed_process.returncode == 2
    assert "is empty" in completed_process.stderr


def test_secret_setting_is_read_from_stdin_and_must_not_be_empty(host):
    assert "left empty" in host.run("plugin", "config", "gallery", "key", check=False).stderr
    assert "Write quality=VALUE" in host.run("plugin", "config", "gallery", "quality", check=False).stderr
    assert "key\t(set)" in host.run("plugin", "config", "gallery", "key", input="hunter2\n").stdout


def test_ops_prints_the_inputs_of_a_tool(host):
    assert host.run("ops", "notes", "greet").stdout.splitlines() == [
        f"{NOTES} greet: Greets someone. Hello",
        "input\ttype\trequired\tabout",
        "name\tstring\tyes\t",
    ]


def test_ops_limits_rows_only_on_a_terminal(host, tmp_path):
    operations = {f"op{index}": make_operation() for index in range(30)}
    for index in range(7):
        host.install_plugin(
            write_plugin(tmp_path / str(index), make_manifest(f"many.p{index}", operations=operations))
        )
    assert host.run("ops").stdout.count("many.p") == 210
    output = run_on_terminal(host, "ops")
    assert output.count("many.p") < 200
    assert "the first 200" in output


def test_doctor_detects_a_changed_node_executable(tmp_path):
    def get_programs_message():
        return json.loads(host.run("doctor", "--json", check=False).stdout)["checks"][-1]["message"]

    node = tmp_path / "node"
    node.touch(0o755)
    with running_host(tmp_path / "home", env={"HOSTACTORS_NODE": str(node)}) as host:
        for version, expected in (("26.1.0", "Node 26.1.0"), ("18.0.0", "no usable Node")):
            node.write_text(f"#!/bin/sh\necho v{version} {node}\n")
            assert get_programs_message().startswith(expected)
