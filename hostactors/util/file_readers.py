"""Readers for a page plugin's files, in memory or on disk."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from hostactors.util.linker import link_modules


class FileReader(Protocol):
    def read(self, path: str) -> bytes:
        """Return the content of the file at `path`. Raise `OSError` if it cannot be read."""


class InMemoryFiles:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files

    def read(self, path: str) -> bytes:
        if path not in self._files:
            raise FileNotFoundError(path)
        return self._files[path]


class InstalledFiles:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def read(self, path: str) -> bytes:
        return (self._directory / path).read_bytes()


class BuiltinFiles(InstalledFiles):
    """The files of a built-in plugin. Its scripts are ES modules, which are linked when read."""

    def read(self, path: str) -> bytes:
        return link_modules(self._directory / path).encode() if path.endswith(".js") else super().read(path)
