"""File syncing and disk error reporting. Worker processes import this module, so it avoids trio."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hostactors.util.errors import RefusedError


def sync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to permanent storage."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    """Flush an open file to permanent storage. On macOS, `fsync` alone stops at the drive's cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            # Network file systems do not implement it.
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def translate_disk_errors(directory: Path) -> Iterator[None]:
    """Convert an `OSError` from a write in `directory` to the `RefusedError` `disk_full` or `disk_error`."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise RefusedError("disk_full", f"The file system of {directory} has no free space.") from error
        raise RefusedError("disk_error", f"Cannot write in {directory}: {error.strerror}.") from error
