"""Parses plugin sources, and reads the packages that they contain."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, Self
from urllib.parse import unquote, urlsplit

import msgspec
import trio
from msgspec import Struct

from hostactors.contract.plugins.package import Package
from hostactors.installations.file_tree import check_tree, read_tree, write_tree
from hostactors.limits.plugins import PLUGIN_LIMITS, PluginLimits
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import NextStep
from hostactors.util.processes import PYTHON_MODULE_COMMAND, open_child_process
lazy from hostactors.installer.archives import read_archive
lazy from hostactors.page_plugins.importers import convert_adapters

PackageReader = Callable[[Path], Package | None]

_COMMIT = re.compile(r"[0-9a-f]{40}")
_REMOTE = re.compile(r"[a-z][a-z0-9+.-]*://.*|[\w.-]+@[\w.-]+:.*", re.IGNORECASE | re.DOTALL)
_HTTPS = re.compile(r"(?P<origin>https://[a-z0-9.-]+(:\d{1,5})?)(?P<path>(/[\w~.-]+)+)", re.I | re.ASCII)
_GITHUB = re.compile(r"https://github\.com/[\w.-]+/[\w.-]+")


class Source(Struct, frozen=True):
    kind: Literal["git", "folder", "archive"]
    location: str
    commit: str = ""

    @classmethod
    def parse(cls, text: str, commit: str = "") -> Self:
        """Parse `text`, an HTTPS URL or an absolute path.

        Raise `RefusedError` (`invalid_source`) otherwise.
        """
        text, commit = text.strip(), commit.strip()
        if commit and not _COMMIT.fullmatch(commit):
            raise _make_source_error(
                "The commit must be a full SHA: 40 digits of lower-case hex, not a branch or a tag."
            )
        if text.startswith("file://"):
            text = unquote(re.sub(r"^file://[^/]*|[?#].*", "", text))
        if is_remote(text):
            url = _normalize_repository_url(text)
            if not commit:
                shell_step = f"Pass --commit SHA; `git ls-remote {url} HEAD` prints the latest."
                raise RefusedError("invalid_source", "A repository needs a commit SHA.", NextStep(shell_step))
            return cls("git", url, commit)
        path = Path(os.path.expanduser(text))
        if not path.is_absolute():
            raise _make_source_error("The source directory or file must be an absolute path.")
        if os.path.isdir(path):
            return cls("git" if commit else "folder", str(path.resolve()), commit)
        if not os.path.isfile(path):
            raise _make_source_error(
                f"{path} does not exist. Specify a plugin's directory, a ZIP file or a Git URL."
            )
        if commit:
            raise _make_source_error(
                f"{path} is a file, and a commit applies only to a Git repository. Omit it."
            )
        return cls("archive", str(path.resolve()))


def is_remote(text: str) -> bool:
    return _REMOTE.fullmatch(text.strip()) is not None


def _normalize_repository_url(text: str) -> str:
    # The message omits the URL, which may contain a password.
    error = _make_source_error(
        "A repository's URL must have the form https://github.com/owner/repository, with no user name, "
        "query, fragment or trailing slash. For any other, clone it and install a commit of the clone."
    )
    parts = _HTTPS.fullmatch(text)
    if parts is None or {".", ".."} & set(parts["path"].split("/")):
        raise error
    url = parts["origin"].lower() + parts["path"]
    if urlsplit(url).hostname != "github.com":
        return url
    url = url.lower().removesuffix(".git")
    if not _GITHUB.fullmatch(url):
        raise error
    return url


def _make_source_error(message: str) -> RefusedError:
    return RefusedError("invalid_source", message)


async def read_source(
    source: Source, readers: Iterable[PackageReader], limits: PluginLimits = PLUGIN_LIMITS
) -> list[Package]:
    """Return the packages in `source`. Only a collection of imported adapters has more than one."""
    try:
        if source.kind == "folder":
            return await trio.to_thread.run_sync(_read_packages, source, Path(source.location), readers)
        with tempfile.TemporaryDirectory(prefix="hostactors-") as temporary_directory:
            directory = Path(temporary_directory, "plugin")
            await trio.Path(directory).mkdir()
            if source.kind == "git":
                await _export_commit(source, directory, limits)
            else:
                await trio.to_thread.run_sync(_unpack_archive, Path(source.location), directory)
            return await trio.to_thread.run_sync(_read_packages, source, directory, readers)
    except OSError as error:
        message = (
            f"Cannot read {source.location}: {error.strerror}. Check its permissions and the free space."
        )
        raise RefusedError("storage_failed", message) from None


def _unpack_archive(archive: Path, directory: Path) -> None:
    write_tree(read_archive(archive), directory)


async def _export_commit(source: Source, directory: Path, limits: PluginLimits) -> None:
    arguments = [source.location, source.commit, str(directory), str(limits.fetch_bytes_max)]
    command = [*PYTHON_MODULE_COMMAND, f"{__package__}.git", *arguments]
    with trio.move_on_after(limits.fetch_seconds) as cancel_scope:
        async with open_child_process(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            output = b"".join([chunk async for chunk in process.stdout])
            if await process.wait() == 0:
                return
    if cancel_scope.cancelled_caught:
        message = (
            f"Fetching {source.location} timed out after {limits.fetch_seconds:g} s. Retry, or use a clone."
        )
        raise RefusedError("timeout", message)
    if not output:
        raise RefusedError("git_failed", f"The process reading {source.location} exited unexpectedly. Retry.")
    raise RefusedError(*msgspec.json.decode(output, type=tuple[str, str]))


def _read_packages(source: Source, directory: Path, readers: Iterable[PackageReader]) -> list[Package]:
    for read_package_directory in readers:
        if package := read_package_directory(directory):
            check_tree(package.files, PLUGIN_LIMITS.tree)
            if source.kind != "folder":
                _check_source_tree(source, directory)
            return [package]
    if packages := convert_adapters(directory):
        for package in packages:
            check_tree(package.files, PLUGIN_LIMITS.source)
        return packages
    raise RefusedError(
        "artifact_not_found",
        f"{source.location} contains no plugin: its root has no plugin.json, plugin.yaml or "
        "hanori.plugin.json, no bb-sites adapter and no built OpenTabs plugin.",
        NextStep("`hostactors plugin create` creates a plugin.", console="Choose a plugin's directory."),
    )


def _check_source_tree(source: Source, directory: Path) -> None:
    """Apply the limits to every file of a commit or archive, including unreferenced ones."""
    files = read_tree(directory, skip=())
    if source.kind == "archive" and len(files) > PLUGIN_LIMITS.archive_files_max:
        message = f"The archive has {len(files)} files; the limit is {PLUGIN_LIMITS.archive_files_max} files."
        raise RefusedError("limit_exceeded", message)
