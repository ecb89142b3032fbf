"""Writes a plugin's directory as a reproducible ZIP file."""

import io
import stat
import tempfile
import zipfile
from pathlib import Path

import trio

from hostactors.authoring.lint import read_packages
from hostactors.installations.file_tree import DEVELOPMENT_DIRECTORIES, read_tree
from hostactors.util.errors import RefusedError

_EXCLUDED_AT_ROOT = DEVELOPMENT_DIRECTORIES | {
    ".github",
    ".idea",
    ".vscode",
    "dist",
    "tests",
    "types",
    "jsconfig.json",
}
_EXCLUDED_EVERYWHERE = {".gitignore", ".DS_Store", "README.md", "LICENSE"}


async def pack_plugin(directory: Path, output: Path) -> None:
    content = await trio.to_thread.run_sync(_create_zip, directory, output)
    with tempfile.TemporaryDirectory(prefix="hostactors-") as temporary_directory:
        temporary_file = Path(temporary_directory, output.name)
        await trio.Path(temporary_file).write_bytes(content)
        try:
            await read_packages(temporary_file)
        except RefusedError as error:
            cause = "The ZIP would not install; dist, tests and types are excluded from it."
            raise RefusedError(error.code, f"{cause} {error.message}") from None
    await trio.Path(output.parent).mkdir(parents=True, exist_ok=True)
    await trio.Path(output).write_bytes(content)


def _create_zip(directory: Path, output: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in sorted(read_tree(directory, _EXCLUDED_AT_ROOT).items()):
            name = path.rpartition("/")[2]
            # A .env file usually contains the author's credentials.
            if (
                name not in _EXCLUDED_EVERYWHERE
                and not name.startswith(".env")
                and directory / path != output
            ):
                entry = zipfile.ZipInfo(path)
                entry.external_attr = (stat.S_IFREG | 0o644) << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
