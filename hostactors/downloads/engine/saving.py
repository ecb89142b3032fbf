"""Give a finished file its final name, which is portable, inside the directory, and not already in use."""

import itertools
import os
import re
import shutil
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import trio
lazy from pathvalidate import sanitize_filename

from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.util import disk
from hostactors.util.errors import RefusedError

#: Control characters, and bidirectional formatting characters, which can disguise an extension.
_INVISIBLE_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]")


def sanitize_stem(title: str, extension: str = "") -> str:
    """Convert `title` to a file name without `extension` that is valid on every platform."""
    stem = " ".join(_INVISIBLE_CHARACTER.sub(" ", unicodedata.normalize("NFC", title)).split())
    if extension and stem.lower().endswith(extension.lower()):
        stem = stem[: -len(extension)]
    # A leading dot would hide the file, and a leading dash would be parsed as an option.
    stem = re.sub(r"^[./\\\s-]+", "", stem)
    stem = stem.encode()[: DOWNLOAD_LIMITS.file_name_bytes_max].decode(errors="ignore").rstrip(". ")
    return str(sanitize_filename(stem, replacement_text="_")) or "download"


def save_file(source: Path, directory: Path, title: str, extension: str) -> Path:
    """Link `source` into `directory`, which must be on the same file system. Blocking and idempotent."""
    return _link_first_candidate(
        source, directory, _iter_candidate_paths(directory, title, extension.rstrip("."))
    )


def save_file_as(source: Path, path: Path) -> Path:
    """Like `save_file`, but raise `RefusedError` instead of choosing another name if `path` exists."""
    return _link_first_candidate(source, path.parent, [path])


def _link_first_candidate(source: Path, directory: Path, candidates: Iterable[Path]) -> Path:
    with disk.translate_disk_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        for path in candidates:
            if _try_link(source, path):
                disk.sync_path(directory)
                return path
    raise RefusedError("file_exists", f"{path} already exists, and was not overwritten.")


def create_unique_directory(parent: Path, title: str) -> Path:
    """Create a new directory named after `title`. Blocking."""
    with disk.translate_disk_errors(parent):
        parent.mkdir(parents=True, exist_ok=True)
        return next(path for path in _iter_candidate_paths(parent, title, "") if _try_mkdir(path))


async def remove_directory(directory: Path) -> None:
    """Remove `directory` recursively, ignoring errors. Shielded from cancellation."""
    with trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(shutil.rmtree, directory, True)


def _iter_candidate_paths(directory: Path, title: str, extension: str) -> Iterator[Path]:
    stem = sanitize_stem(title, extension)
    yield directory / f"{stem}{extension}"
    for suffix_number in itertools.count(2):
        yield directory / f"{stem} ({suffix_number}){extension}"


def _try_link(source: Path, path: Path) -> bool:
    """Hard-link `source` to `path` without overwriting. Return False if `path` is a different file."""
    try:
        os.link(source, path)
    except FileExistsError:
        return os.path.samestat(path.lstat(), source.stat())
    except OSError:
        # FAT and many network file systems have no hard links, so the name is reserved first.
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            return False
        try:
            source.replace(path)
        except OSError:
            path.unlink()
            raise
    return True


def _try_mkdir(path: Path) -> bool:
    try:
        path.mkdir()
    except FileExistsError:
        return False
    return True
