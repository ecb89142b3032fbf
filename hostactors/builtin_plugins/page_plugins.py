"""Lists the built-in page plugins. Tests validate their manifests, so start-up does not."""

import hashlib
from pathlib import Path

import msgspec

from hostactors import __version__
from hostactors.contract.plugins.catalogue import decode_manifest
from hostactors.page_plugins.packages import describe_permissions
from hostactors_store.plugins import Installation, Version

_DIRECTORY = Path(__file__).parent


def list_builtin_page_plugins() -> list[Installation]:
    installations = []
    for manifest_path in sorted(_DIRECTORY.glob("*/plugin.json")):
        manifest_json = msgspec.json.format(manifest_path.read_bytes(), indent=-1)
        manifest = decode_manifest(manifest_json)
        version = Version(
            digest=hashlib.sha256(__version__.encode() + manifest_json).hexdigest(),
            source="builtin",
            location=str(manifest_path.parent),
            name=manifest.name,
            version=manifest.version,
            permissions=tuple(describe_permissions(manifest)),
            manifest=manifest_json,
        )
        installations.append(Installation(id=manifest.id, kind="page", revision=1, current=version))
    return installations
