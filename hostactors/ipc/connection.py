"""Finds or starts the host, and opens a connection that carries JSON lines.

A session file can be stale, and another process may have bound its port. The client therefore sends a
per-run client secret first, and nothing else until the peer has replied with the matching server secret.
"""

import json
import os
import socket
import sys
lazy import fcntl
lazy import subprocess
lazy import threading
lazy import time
lazy from contextlib import suppress
lazy from typing import Any

from hostactors.util.data_directory import DataDirectory

#: The exit code of `serve` when another host has locked the data directory.
ALREADY_RUNNING = 75
_HANDSHAKE_TIMEOUT_SECONDS = 10
_START_TIMEOUT_SECONDS = 60
_STOP_TIMEOUT_SECONDS = 60
_PATH_VARIABLES = ("HOSTACTORS_DOWNLOADS", "TMPDIR", "SSL_CERT_FILE")
#: Each holds a path, or a name without a slash that is looked up on `PATH`.
_PROGRAM_VARIABLES = ("HOSTACTORS_BROWSER", "HOSTACTORS_MITMDUMP", "HOSTACTORS_NODE")
_FLAG_VARIABLES = ("HOSTACTORS_BROWSER_FLAGS", "HOSTACTORS_PROXY_FLAGS")


class NoHostError(Exception):
    """The host cannot be reached or started. The message names the cause and the next step."""


class LineSocket:
    def __init__(self, stream_socket: socket.socket) -> None:
        self.socket = stream_socket
        self._reader = stream_socket.makefile("rb", 128 * 1024)

    def send_json(self, message: object) -> None:
        self.send_line(json.dumps(message).encode())

    def send_line(self, line: bytes) -> None:
        self.socket.sendall(line + b"\n")

    def receive_line(self) -> bytes:
        """Return the next line. Raise `OSError` if the connection has closed."""
        line = self._reader.readline()
        if not line.endswith(b"\n"):
            raise ConnectionResetError
        return line

    def close(self) -> None:
        self._reader.close()
        self.socket.close()


class Connection(LineSocket):
    """A connection to the host that wrote `session_file`, after the handshake."""

    def __init__(self, session_file: str) -> None:
        self.session = _read_session(session_file)
        super().__init__(socket.socket())
        try:
            self.socket.settimeout(_HANDSHAKE_TIMEOUT_SECONDS)
            self.socket.connect(("127.0.0.1", self.session["streamPort"]))
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self.send_line(self.session["knock"].encode())
            is_authenticated = self._reader.readline(256).strip() == self.session["answer"].encode()
            self.socket.settimeout(None)
        except OSError:
            is_authenticated = False
        if not is_authenticated:
            self.close()
            raise NoHostError(
                f"The session file {session_file} is stale: the host that wrote it (process "
                f"{self.session['pid']}) does not answer. Start one with `hostactors serve`."
            )


def connect_or_start(data_directory: DataDirectory) -> Connection:
    """Connect to the host, starting it if necessary. A file lock serializes concurrent clients."""
    try:
        return Connection(data_directory.session_file)
    except NoHostError:
        pass
    try:
        data_directory.create()
        with open(data_directory.start_lock_file, "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            deadline = time.monotonic() + _START_TIMEOUT_SECONDS
            while time.monotonic() < deadline:
                try:
                    return Connection(data_directory.session_file)
                except NoHostError:
                    if not _start_host(data_directory):
                        time.sleep(0.1)  # Another host is starting or stopping.
    except OSError as error:
        raise NoHostError(
            f"Cannot use the data directory {data_directory.location}: {error.strerror}. "
            "Set HOSTACTORS_HOME to a writable one."
        ) from None
    raise _make_unresponsive_error(data_directory)


def connect_if_running(data_directory: DataDirectory) -> Connection | None:
    """Connect to the host, waiting for one that is starting or stopping. Return None if there is none."""
    deadline = time.monotonic() + _HANDSHAKE_TIMEOUT_SECONDS
    while _read_lock_owner(data_directory) is not None:
        if time.monotonic() > deadline:
            raise _make_unresponsive_error(data_directory)
        try:
            return Connection(data_directory.session_file)
        except NoHostError:
            time.sleep(0.1)
    return None


def wait_for_exit(data_directory: DataDirectory, pid: int) -> None:
    """Wait until the host process `pid` has exited, even if another client starts its successor."""
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    while _read_lock_owner(data_directory) in (str(pid), ""):
        if time.monotonic() > deadline:
            raise _make_unresponsive_error(data_directory)
        time.sleep(0.01)


def _read_lock_owner(data_directory: DataDirectory) -> str | None:
    """Return the PID in the lock file (empty until it is written), or None if no host holds the lock."""
    try:
        with open(data_directory.lock_file, encoding="ascii", errors="replace") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return lock.read()
    except FileNotFoundError, NotADirectoryError:
        pass
    except OSError as error:
        raise NoHostError(
            f"Cannot read {data_directory.lock_file}: {error.strerror}. Check its permissions."
        ) from None
    return None


def _make_unresponsive_error(data_directory: DataDirectory) -> NoHostError:
    pid = _read_lock_owner(data_directory) or "PID"
    return NoHostError(
        f"A host is still running in {data_directory.location} but does not respond. If it is suspended, "
        f"resume it with `kill -CONT {pid}` and retry. Otherwise see {data_directory.log_file}, "
        f"and end it with `kill -9 {pid}`."
    )


def _resolve_path_variables() -> dict[str, str]:
    """Return the environment's path settings, resolved against this process's working directory."""
    values = {name: os.environ.get(name, "").strip() for name in (*_PATH_VARIABLES, *_PROGRAM_VARIABLES)}
    resolved_variables = {
        name: os.path.abspath(os.path.expanduser(value))
        for name, value in values.items()
        if value and (name in _PATH_VARIABLES or os.sep in value)
    }
    with suppress(FileNotFoundError):  # In a deleted working directory, relative entries cannot be resolved.
        resolved_variables["PATH"] = os.pathsep.join(map(os.path.abspath, os.get_exec_path()))
    return resolved_variables


def _start_host(data_directory: DataDirectory) -> bool:
    """Start a host in the background. Return False if another host holds the lock."""
    # A background host closes its standard error once it listens, or writes its error there.
    host = subprocess.Popen(
        [sys.executable, "-P", "-m", "hostactors", "serve", "--background"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        # Only the program that takes a flag knows whether it is a path, so flags need the caller's directory.
        cwd=None if any(os.environ.get(name) for name in _FLAG_VARIABLES) else data_directory.location,
        env={**os.environ, **_resolve_path_variables(), "HOSTACTORS_HOME": data_directory.location},
        start_new_session=True,
    )
    threading.Thread(target=host.wait, daemon=True).start()  # Reaps the host if it exits before this process.
    assert host.stderr is not None
    with host.stderr:
        error_output = host.stderr.read().decode(errors="replace").strip()
    if not error_output:
        return True
    try:
        if host.wait(1) == ALREADY_RUNNING:
            return False
    except subprocess.TimeoutExpired:
        return True  # The output was only a warning, and the host is running.
    raise NoHostError(f"The host did not start. {error_output}")


def _read_session(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            session = json.loads(file.read())
        field_types = {"url": str, "token": str, "pid": int, "streamPort": int, "knock": str, "answer": str}
        if all(isinstance(session[name], field_type) for name, field_type in field_types.items()):
            return dict(session)
    except FileNotFoundError:
        raise NoHostError(
            f"No host is running ({path} does not exist). Start one with `hostactors serve`."
        ) from None
    except OSError, ValueError, LookupError, TypeError:
        pass
    raise NoHostError(f"{path} is not a readable session file. `hostactors serve` writes a new one.")
