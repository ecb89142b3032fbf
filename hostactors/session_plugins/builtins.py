"""Built-in session plugins, which are written in Python and installed by ID."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from hostactors.session_plugins.instance import BotPluginInstance
from hostactors.session_plugins.manifest import MANIFEST_NAME, parse_manifest
from hostactors.session_plugins.package import make_package
from hostactors.session_plugins.runtime import Runtime
from hostactors_store.plugins import Installation, Version


class BuiltinSessionPlugin(Struct, frozen=True):
    #: Contains the manifest.
    directory: Path
    #: Called when an instance first needs its runtime, which allows lazy imports.
    make_runtime: Callable[[BotPluginInstance], Runtime]

    def make_installation(self) -> Installation:
        """Return the plugin's installation record in its initial, uninstalled state."""
        package = make_package(parse_manifest((self.directory / MANIFEST_NAME).read_bytes()), {})
        version = Version(
            digest=package.compute_digest(),
            source="builtin",
            location="",
            name=package.name,
            version=package.version,
            permissions=package.permissions,
            manifest=package.manifest,
        )
        return Installation(id=package.id, kind="session", revision=0, installed=False, current=version)
