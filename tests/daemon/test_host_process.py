"""Tests startup, discovery and shutdown of the host process."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from hostactors.util.data_directory import DataDirectory


def test_concurrent_clients_start_one_host(no_host):
    assert no_host.run("status", check=False).returncode == 3
    clients = [no_host.spawn_cli("pages", "--json") for _ in range(4)]
    assert [(client.communicate()[0], client.returncode) for client in clients] == [("[]\n", 0)] * 4
    assert no_host.log.count("listening on") == 1

    second_process = no_host.run("serve", check=False)
    assert second_process.returncode == 1
    assert "already running" in second_process.stderr
    for name in ("session.json", "automation.token", "admin.token", "operations.db", "host.log"):
        assert stat.S_IMODE((no_host.home / name).stat().st_mode) == 0o600, name


def test_port_in_use_error_names_the_port_option(no_host):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        completed_process = no_host.run("serve", "--port", listener.getsockname()[1], check=False)
    assert completed_process.returncode == 1
    assert "it is in use" in completed_process.stderr
    assert "serve --port" in completed_process.stderr


def test_stale_session_file_is_reported_and_restart_preserves_url_and_token(no_host):
    session_before = no_host.start().session
    no_host.kill()
    completed_process = no_host.run("status", check=False)
    assert completed_process.returncode == 3
    assert "is stale" in completed_process.stderr
    assert "hostactors serve" in completed_process.stderr

    no_host.run("pages")
    session_after = no_host.session
    assert (session_after["url"], session_after["token"]) == (session_before["url"], session_before["token"])


def test_unauthenticated_peer_receives_only_the_client_secret(no_host):
    no_host.home.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        session = {"url": "", "token": "the-token", "pid": 1, "knock": "knock", "answer": "answer"}
        session["streamPort"] = listener.getsockname()[1]
        (no_host.home / "session.json").write_text(json.dumps(session))
        status, received_data = no_host.spawn_cli("status"), []
        for _ in range(2):
            with listener.accept()[0] as connection:
                connection.sendall(b"a guess\n")
                received_data.append(connection.makefile("rb").read())
        assert "is stale" in status.communicate()[1]
    assert received_data == [b"knock\n"] * 2


def test_corrupt_database_fails_startup_and_is_not_modified(no_host):
    no_host.home.mkdir()
    (database := no_host.home / "operations.db").write_bytes(b"my notes" * 999)
    completed_process = no_host.run("pages", check=False)
    assert completed_process.returncode == 3
    assert "Restore it from a backup" in completed_process.stderr
    assert database.read_bytes() == b"my notes" * 999


def test_missing_browser_error_names_the_variable(no_host):
    no_host.env["HOSTACTORS_BROWSER"] = str(no_host.home / "absent")
    completed_process = no_host.run("open", "http://127.0.0.1:9/", check=False)
    assert completed_process.returncode == 1
    assert "HOSTACTORS_BROWSER" in completed_process.stderr


def test_host_exits_when_its_data_directory_is_deleted(no_host):
    process = no_host.start().process
    process.send_signal(signal.SIGSTOP)
    try:
        shutil.rmtree(no_host.home)
        no_host.run("pages")
    finally:
        process.send_signal(signal.SIGCONT)
    process.communicate(timeout=60)
    assert no_host.run_json("status")["pid"] != process.pid


def test_stop_succeeds_only_once_the_host_has_exited_and_released_its_port(no_host):
    process = no_host.start().process
    port = urlsplit(no_host.session["url"]).port
    (no_host.home / "session.json").rename(no_host.home / "hidden.json")
    unreachable_process = no_host.run("stop", check=False)
    assert unreachable_process.returncode == 3
    assert f"kill -CONT {process.pid}" in unreachable_process.stderr

    (no_host.home / "hidden.json").rename(no_host.home / "session.json")
    no_host.run("stop")
    socket.create_server(("127.0.0.1", port)).close()
    assert no_host.run("stop").stderr == "No host is running.\n"


def test_relative_path_settings_resolve_against_the_caller(no_host, tmp_path):
    (browser := tmp_path / "browser").write_text("#!/bin/sh\nexit 7\n")
    browser.chmod(0o700)
    no_host.env |= {"HOSTACTORS_DOWNLOADS": "output", "HOSTACTORS_BROWSER": "./browser"}
    no_host.env.pop("HOSTACTORS_BROWSER_FLAGS", None)
    failed_process = no_host.run("open", "http://127.0.0.1:9/", check=False, cwd=tmp_path)
    assert f"{browser} did not start (exit code 7)" in failed_process.stderr
    assert str(tmp_path / "output") in str(no_host.run_command("get_download_folder"))


@pytest.mark.parametrize(
    ("populated", "expected"),
    [
        ([], "xdg"),
        (["xdg"], "xdg"),
        ([".local/share"], ".local/share"),
        (["xdg", ".local/share"], "xdg"),
    ],
)
def test_data_directory_is_found_without_xdg_data_home(tmp_path, monkeypatch, populated, expected):
    for name in populated:
        (tmp_path / name / "hostactors").mkdir(parents=True)
        (tmp_path / name / "hostactors/operations.db").touch()
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path / "xdg")})
    assert DataDirectory().path == tmp_path / expected / "hostactors"
    del os.environ["XDG_DATA_HOME"]
    assert DataDirectory().path == tmp_path / expected / "hostactors"


def test_ipc_clients_import_only_the_standard_library():
    modules = "hostactors.__main__, hostactors.ipc.terminal, hostactors.ipc.relay"
    program = f"import sys; before = set(sys.modules); import {modules}; print(*set(sys.modules) - before)"
    loaded_modules = {
        name.split(".")[0]
        for name in subprocess.check_output([sys.executable, "-c", program], text=True).split()
    }
    assert loaded_modules - sys.stdlib_module_names == {"hostactors"}
    assert not loaded_modules & {"typing", "pathlib", "subprocess"}
