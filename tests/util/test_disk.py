"""Tests file synchronization on macOS, with a simulated `F_FULLFSYNC` call."""

import errno
import fcntl
import os

import pytest

from hostactors.util.data_directory import write_private_file

F_FULLFSYNC = 51


@pytest.mark.parametrize(
    ("is_supported", "expected_calls"), [(True, [F_FULLFSYNC]), (False, [F_FULLFSYNC, "fsync"])]
)
def test_file_and_its_directory_get_the_strongest_sync(tmp_path, monkeypatch, is_supported, expected_calls):
    calls = []

    def record_fcntl(descriptor, command):
        calls.append(command)
        if not is_supported:
            raise OSError(errno.ENOTSUP, "not supported")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", record_fcntl)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    write_private_file(str(tmp_path / "token"), b"secret")
    assert calls == 2 * expected_calls
