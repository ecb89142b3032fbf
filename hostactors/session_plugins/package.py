"""Reading of a session plugin's package for the installer, without running its code."""

import os
from pathlib import Path

import msgspec

from hostactors.contract.plugins.package import Package
from hostactors.installations.file_tree import read_tree
from hostactors.session_plugins.manifest import (
    ENTRY_NAME,
    MANIFEST_NAME,
    RESERVED_IDS,
    Manifest,
    parse_manifest,
)
from hostactors.util.errors import RefusedError


def read_package(directory: Path) -> Package | None:
    """Read and validate the package in `directory`. Return None if it has no session plugin manifest."""
    if not os.path.lexists(directory / MANIFEST_NAME):
        return None
    files = read_tree(directory)
    manifest = parse_manifest(files.get(MANIFEST_NAME, b""))
    if manifest.id in RESERVED_IDS:
        raise RefusedError(
            "invalid_artifact", f"The ID {manifest.id} is reserved for a built-in plugin. Choose another."
        )
    if not files.get(ENTRY_NAME, b"").strip():
        raise RefusedError(
            "invalid_artifact",
            f"{ENTRY_NAME} is missing or empty. Put the built module beside {MANIFEST_NAME}.",
        )
    return make_package(manifest, files)


def make_package(manifest: Manifest, files: dict[str, bytes]) -> Package:
    permissions = ["run its own code on this computer, with access to the network"] if files else []
    permissions += [f"ask for the secret {field.key}" for field in manifest.config if field.secret]
    if manifest.login:
        permissions.append("log in to an account by QR code")
    return Package(
        kind="session",
        id=manifest.id,
        name=manifest.name,
        version=manifest.version,
        manifest=msgspec.json.encode(manifest),
        files=files,
        permissions=tuple(permissions),
    )
