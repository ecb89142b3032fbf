"""Files in a transfer's work directory, and the journals that make them resumable."""

import errno
import os
import shutil
from pathlib import Path

import msgspec
from msgspec import Struct

from hostactors.util import disk


class WorkFile(Struct, frozen=True):
    """The output of a source, a transform or a step."""

    path: Path
    extension: str = ""
    #: Set if the file was hashed while it was downloaded.
    sha256: str = ""
    server_file_name: str = ""


def check_free_space(directory: Path, required_bytes: int) -> None:
    if required_bytes > shutil.disk_usage(directory).free:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def create_file(path: Path) -> int:
    """Return the descriptor of a new, empty file.

    An existing file is unlinked instead of truncated, because it may be a hard link to a saved file.
    """
    get_journal_path(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)


def get_journal_path(data_path: Path) -> Path:
    return data_path.with_name(f"{data_path.name}.journal")


def write_journal(data_path: Path, data_descriptor: int, journal: object) -> None:
    """Sync the data, then replace the journal, so that it never lists bytes that a power failure lost."""
    journal_json = msgspec.json.encode(journal)
    disk.sync_descriptor(data_descriptor)
    temporary_path = data_path.with_name(f"{data_path.name}.draft")
    temporary_path.write_bytes(journal_json)
    temporary_path.replace(get_journal_path(data_path))


def read_journal[T](data_path: Path, journal_type: type[T]) -> T | None:
    """Return the journal of `data_path`, or None if either file is missing or the journal is malformed."""
    try:
        journal_json = get_journal_path(data_path).read_bytes()
        return msgspec.json.decode(journal_json, type=journal_type) if data_path.exists() else None
    except FileNotFoundError, msgspec.DecodeError:
        return None
