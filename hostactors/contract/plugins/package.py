"""A validated plugin of either kind, ready to install."""

import hashlib
from collections.abc import Mapping

from msgspec import Struct

from hostactors_store.plugins import PluginKind


class Package(Struct, frozen=True):
    kind: PluginKind
    id: str
    name: str
    version: str
    #: The validated manifest as JSON. It is opaque to the installer.
    manifest: bytes
    #: File contents by POSIX path.
    files: Mapping[str, bytes]
    #: One short phrase for each permission. The review of an update shows their difference.
    permissions: tuple[str, ...]
    #: True if an importer generated it from another tool's adapter.
    imported: bool = False
    #: Warnings for the review, such as a skipped adapter.
    notes: tuple[str, ...] = ()

    def compute_digest(self) -> str:
        """Return a SHA-256 digest that covers the manifest and every file's path and content."""
        hasher = hashlib.sha256(hashlib.sha256(self.manifest).digest())
        for path in sorted(self.files):
            hasher.update(path.encode() + b"\0" + hashlib.sha256(self.files[path]).digest())
        return hasher.hexdigest()
