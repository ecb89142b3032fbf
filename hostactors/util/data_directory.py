"""The data directory and the paths of its files.

Every shell command imports this module, so it uses only `os`: importing `pathlib` and `platformdirs`
would take longer than the rest of a call.
"""

import os
import sys
lazy from contextlib import suppress
lazy from pathlib import Path

lazy from hostactors.util import disk

_DATABASE_NAME = "operations.db"


class DataDirectory:
    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        location = location or os.environ.get("HOSTACTORS_HOME", "").strip() or _resolve_default_directory()
        self.location = os.path.abspath(os.path.expanduser(location))
        #: The running host's addresses and the automation token.
        self.session_file = self._get_file_path("session.json")
        self.automation_token_file = self._get_file_path("automation.token")
        self.admin_token_file = self._get_file_path("admin.token")
        self.fingerprint_key_file = self._get_file_path("fingerprint.key")
        self.database_file = self._get_file_path(_DATABASE_NAME)
        self.log_file = self._get_file_path("host.log")
        #: Locked by the host until its process exits. Holds its PID.
        self.lock_file = self._get_file_path("host.lock")
        #: Locked by the one client that is starting a host.
        self.start_lock_file = self._get_file_path("start.lock")

    @property
    def path(self) -> Path:
        return Path(self.location)

    def create(self) -> None:
        os.makedirs(self.location, mode=0o700, exist_ok=True)

    def _get_file_path(self, name: str) -> str:
        return os.path.join(self.location, name)


def write_private_file(path: str, content: bytes) -> None:
    """Atomically and durably replace the file at `path`, with mode 0600."""
    temporary_path = f"{path}.new"
    with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        disk.sync_descriptor(file.fileno())
    os.replace(temporary_path, path)
    disk.sync_path(Path(path).parent)


def _resolve_default_directory() -> str:
    """Return the user's one default data directory, whether or not this process has `XDG_DATA_HOME`.

    MCP clients and cron do not pass that variable on. A process that has it therefore records its
    directory in a symbolic link at a fixed path, which the other processes follow.
    """
    if sys.platform == "darwin":
        return "~/Library/Application Support/hostactors"
    standard_directory = os.path.expanduser("~/.local/share/hostactors")
    link = f"{standard_directory}.link"
    shared_directory = os.path.realpath(link) if os.path.islink(link) else standard_directory
    if not (data_home := os.environ.get("XDG_DATA_HOME", "").strip()):
        return shared_directory
    xdg_directory = os.path.abspath(os.path.expanduser(os.path.join(data_home, "hostactors")))
    if _has_database(shared_directory) and not _has_database(xdg_directory):
        return shared_directory
    if os.path.realpath(xdg_directory) != os.path.realpath(shared_directory):
        # A read-only home directory must not make `xdg_directory` unusable.
        with suppress(OSError):
            os.makedirs(os.path.dirname(link), mode=0o700, exist_ok=True)
            temporary_link = f"{link}.{os.getpid()}"
            os.symlink(xdg_directory, temporary_link)
            os.replace(temporary_link, link)
    return xdg_directory


def _has_database(directory: str) -> bool:
    return os.path.exists(os.path.join(directory, _DATABASE_NAME))
