"""Reads a ZIP file or a gzipped tarball, validating each entry before reading its content."""

import gzip
import io
import stat
import tarfile
import unicodedata
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from hostactors.installations.file_tree import DEVELOPMENT_DIRECTORIES, FileTree, make_entry_error
from hostactors.limits import MIB
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.util.errors import RefusedError

#: Entries that come from an author's working tree or from macOS.
_IGNORED_NAMES = DEVELOPMENT_DIRECTORIES | {"__MACOSX", ".DS_Store", "Icon\r"}
#: macOS stores the extended attributes of `NAME` in an AppleDouble entry called `._NAME`.
_APPLE_DOUBLE_PREFIX = "._"
_ZIP_UTF8_FLAG = 0x800
_GZIP_MAGIC = b"\x1f\x8b"
_TAR_BYTES_PER_ENTRY = 2048
_ZIP_ENTRY_MAGIC = b"PK\1\2"
#: Includes ignored entries and directories, because `zipfile` allocates memory for each on opening.
_ZIP_ENTRIES_MAX = 8 * PLUGIN_LIMITS.source.entries_max
#: `zipfile` decompresses the other methods without a size limit.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    tarfile.TarError,
    zlib.error,
    EOFError,
    OverflowError,
    RuntimeError,
    ValueError,
)


def read_archive(archive: Path) -> dict[str, bytes]:
    """Return the files of `archive` by path. A single top-level directory is stripped from the paths."""
    if (size := archive.stat().st_size) > PLUGIN_LIMITS.archive_bytes_max:
        message = (
            f"{archive.name} has {size} bytes, over the limit of "
            f"{PLUGIN_LIMITS.archive_bytes_max // MIB} MiB."
        )
        raise RefusedError("limit_exceeded", message)
    data, tree = archive.read_bytes(), FileTree(PLUGIN_LIMITS.source)
    try:
        (_read_tarball if data.startswith(_GZIP_MAGIC) else _read_zip)(data, tree)
    except _CORRUPTION_ERRORS:
        reason = "is not a ZIP or .tgz file, or is damaged or encrypted"
        next_step = "Install from the plugin's directory, or create the archive again."
        raise RefusedError("invalid_artifact", f"{archive.name} {reason}. {next_step}") from None
    files, top_level_names = tree.files, {path.partition("/")[0] for path in tree.files}
    if len(top_level_names) == 1 and not top_level_names & files.keys():
        files = {path.partition("/")[2]: content for path, content in files.items()}
    return _compose_paths(files)


def _compose_paths(files: dict[str, bytes]) -> dict[str, bytes]:
    """Convert paths to NFC, the form in which manifests are typed. macOS archives store them in NFD.

    The paths are unchanged if a manifest is not in NFC either.
    """
    manifests = (content for path, content in files.items() if "/" not in path and path.endswith(".json"))
    if not all(unicodedata.is_normalized("NFC", content.decode(errors="replace")) for content in manifests):
        return files
    return {unicodedata.normalize("NFC", path): content for path, content in files.items()}


def _get_entry_path(name: str) -> str | None:
    """Normalize backslashes and a leading dot in an entry path. Return None to skip the entry."""
    path = name.replace("\\", "/").removeprefix("./")
    is_ignored = any(
        part in _IGNORED_NAMES or part.startswith(_APPLE_DOUBLE_PREFIX) for part in path.split("/")
    )
    return None if is_ignored else path


def _decode_zip_name(entry: zipfile.ZipInfo) -> str:
    """Decode the entry's name. macOS writes UTF-8 without the flag, which `zipfile` reads as CP437."""
    if not entry.flag_bits & _ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _read_zip(data: bytes, tree: FileTree) -> None:
    if data.count(_ZIP_ENTRY_MAGIC) > _ZIP_ENTRIES_MAX:
        message = f"The archive has over {_ZIP_ENTRIES_MAX} entries. Include only the plugin's files."
        raise RefusedError("limit_exceeded", message)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for entry in archive.infolist():
            path = _get_entry_path(_decode_zip_name(entry))
            if not path or path.endswith("/"):
                continue
            if stat.S_ISLNK(entry.external_attr >> 16):
                raise make_entry_error(path, "is a symbolic link")
            tree.reserve_file(path, entry.file_size)
            if entry.compress_type not in _ZIP_METHODS:
                message = f"{path} is not compressed with Deflate. Create the ZIP with that method."
                raise RefusedError("invalid_artifact", message)
            with archive.open(entry) as file:
                tree.files[path] = file.read(entry.file_size + 1)


def _read_tarball(data: bytes, tree: FileTree) -> None:
    # Decompress first, with a size limit, because a tar header can be as large as a file.
    bytes_max = PLUGIN_LIMITS.source.bytes_max + PLUGIN_LIMITS.source.entries_max * _TAR_BYTES_PER_ENTRY
    tar_data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(bytes_max + 1)
    if len(tar_data) > bytes_max:
        raise RefusedError(
            "limit_exceeded", f"The archive unpacks to over {PLUGIN_LIMITS.source.bytes_max // MIB} MiB."
        )
    with tarfile.open(fileobj=io.BytesIO(tar_data), mode="r:") as archive:
        for entry in archive:
            path = _get_entry_path(entry.name)
            if not path or entry.isdir():
                continue
            file = archive.extractfile(entry) if entry.isfile() else None
            if file is None:
                raise make_entry_error(path, "is a link or a special file")
            tree.reserve_file(path, entry.size)
            tree.files[path] = file.read()
