"""Validates, reads and stores the file trees of untrusted plugins."""

import os
import shutil
import tempfile
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path

from hostactors.limits import MIB
from hostactors.limits.plugins import PLUGIN_LIMITS, TreeLimits
from hostactors.util import disk
from hostactors.util.errors import RefusedError

_PATH_CHARS_MAX = 512
_RESERVED_NAMES = {".git", ".gitmodules", ".hanori-artifact.json"}
#: Directories in an author's working tree that are not part of the plugin.
DEVELOPMENT_DIRECTORIES = frozenset({".git", "node_modules"})


def make_entry_error(path: str, reason: str) -> RefusedError:
    return RefusedError("invalid_artifact", f"{path} {reason}, which a plugin may not contain. Remove it.")


class FileTree:
    """A collection of files that raises `RefusedError` at the first invalid path or exceeded limit."""

    def __init__(self, limits: TreeLimits) -> None:
        self.files: dict[str, bytes] = {}
        self._limits = limits
        #: Each path by its case-folded NFC form: paths that differ only in those ways collide on macOS.
        self._entries: dict[str, tuple[str, bool]] = {}
        self._total_bytes = 0

    def add_directory(self, path: str) -> None:
        self._add_entry(path, is_directory=True)

    def reserve_file(self, path: str, size: int) -> None:
        """Validate a file's `path` and declared `size`. The caller then reads it and adds it to `files`."""
        self._add_entry(path, is_directory=False)
        self._total_bytes += size
        if self._total_bytes > self._limits.bytes_max:
            raise _make_size_error(f"{self._limits.bytes_max // MIB} MiB")

    def _add_entry(self, path: str, *, is_directory: bool) -> None:
        if len(path) > _PATH_CHARS_MAX:
            raise make_entry_error(f"{path[:40]!a}...", f"is a path of over {_PATH_CHARS_MAX} characters")
        names = path.split("/")
        for depth, name in enumerate(names, 1):
            if name in ("", ".", "..") or "\\" in name or not name.isprintable():
                raise make_entry_error(
                    ascii(path), "is a path that is absolute, escapes the root or has invalid characters"
                )
            if name.casefold() in _RESERVED_NAMES:
                raise make_entry_error(path, "has a reserved name")
            entry = ("/".join(names[:depth]), is_directory or depth < len(names))
            existing_entry = self._entries.setdefault(
                unicodedata.normalize("NFC", entry[0].casefold()), entry
            )
            if existing_entry is not entry and (existing_entry != entry or not entry[1]):
                raise make_entry_error(path, f"collides with {existing_entry[0]}")
            if len(self._entries) > self._limits.entries_max:
                raise _make_size_error(f"{self._limits.entries_max} files and directories")


def _make_size_error(limit: str) -> RefusedError:
    return RefusedError(
        "limit_exceeded", f"The plugin has more than {limit}. Remove the files that it does not use."
    )


def read_tree(directory: Path, skip: Collection[str] = DEVELOPMENT_DIRECTORIES) -> dict[str, bytes]:
    """Read every file under `directory`, within a plugin's limits, except the top-level names in `skip`."""
    tree, pending_directories = (
        FileTree(PLUGIN_LIMITS.tree),
        [entry for entry in directory.iterdir() if entry.name not in skip],
    )
    while pending_directories:
        entry = pending_directories.pop()
        path = entry.relative_to(directory).as_posix()
        if entry.is_symlink():
            raise make_entry_error(path, "is a symbolic link")
        if entry.is_dir():
            tree.add_directory(path)
            pending_directories.extend(entry.iterdir())
        elif entry.is_file():
            tree.reserve_file(path, entry.stat().st_size)
            tree.files[path] = entry.read_bytes()
        else:
            raise make_entry_error(path, "is a special file")
    return tree.files


def read_source_file(directory: Path, path: str) -> bytes:
    """Read the file at `path`, relative to `directory`.

    Raises:
        FileNotFoundError: `path` is not a file.
        RefusedError: It is too large, or is a symbolic link to a file outside `directory`.
    """
    if "\0" in path or not os.path.isfile(directory / path):
        raise FileNotFoundError(path)
    file = (directory / path).resolve()
    if not file.is_relative_to(directory.resolve()):
        raise make_entry_error(path, "is a link to a file outside the plugin's directory")
    if file.stat().st_size > PLUGIN_LIMITS.tree.bytes_max:
        raise _make_size_error(f"{PLUGIN_LIMITS.tree.bytes_max // MIB} MiB in {path}")
    return file.read_bytes()


def check_tree(files: Mapping[str, bytes], limits: TreeLimits) -> None:
    tree = FileTree(limits)
    for path, content in files.items():
        tree.reserve_file(path, len(content))


def write_tree(files: Mapping[str, bytes], directory: Path) -> None:
    for path, content in files.items():
        file = directory / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


def store_tree(files: Mapping[str, bytes], directory: Path) -> None:
    """Write `files` to `directory` atomically, synced and read-only. Do nothing if it is already intact."""
    if directory.exists():
        if all(
            (directory / path).is_file() and (directory / path).read_bytes() == files[path] for path in files
        ):
            return
        shutil.rmtree(directory)
    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as staging_directory:
        staged_tree = Path(staging_directory, "draft")
        staged_tree.mkdir()
        write_tree(files, staged_tree)
        for entry in [staged_tree, *staged_tree.rglob("*")]:
            if entry.is_file():
                entry.chmod(0o400)
            disk.sync_path(entry)
        staged_tree.rename(directory)
    disk.sync_path(directory.parent)
