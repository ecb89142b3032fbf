"""The current installation of every plugin, of both kinds. Only the installer changes it."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import trio
from msgspec.structs import replace

from hostactors.contract.plugins.catalogue import resolve_id
from hostactors.util.errors import RefusedError
from hostactors_store.plugins import Installation, PluginKind, Version


class InstallationRegistry:
    def __init__(
        self, directory: Path, stored_installations: Iterable[Installation], builtins: Iterable[Installation]
    ) -> None:
        """Combine the `stored_installations` with the built-in plugins.

        Args:
            directory: Holds one subdirectory of files for each stored version.
            stored_installations: The installations in the database.
            builtins: Those marked `installed` are always present. The user may install the others by ID.
        """
        self.directory = directory
        self.builtins = {builtin.id: builtin for builtin in builtins}
        #: Includes removed plugins, whose revision a reinstallation continues.
        self.records = {installation.id: installation for installation in stored_installations}
        for builtin in self.builtins.values():
            record = None if builtin.installed else self.records.get(builtin.id)
            self.records[builtin.id] = replace(record, current=builtin.current) if record else builtin
        #: Held from the last validation of a change to a plugin until that change is visible.
        self.lock = trio.Lock()

    def get_installed(self, kind: PluginKind | None = None) -> Mapping[str, Installation]:
        """Return the installed plugins by ID, optionally only those of `kind`."""
        installed_records = (record for record in self.records.values() if record.installed)
        return {record.id: record for record in installed_records if kind in (None, record.kind)}

    def list_installable_builtins(self) -> list[Installation]:
        return [record for plugin_id in self.builtins if not (record := self.records[plugin_id]).installed]

    def resolve_plugin(self, name: str) -> Installation:
        """Find an installed plugin by its ID, or by a suffix that only one ID has.

        The ID of a removed plugin is never treated as a suffix, so a call meant for it cannot reach another.

        Raises:
            RefusedError: `name` matches no plugin (`not_found`), or several (`invalid_arguments`).
        """
        exact_match = self.records.get(name)
        if exact_match and exact_match.installed:
            return exact_match
        return self.records[resolve_id(name, () if exact_match else self.get_installed())]

    def expand_id(self, name: str) -> str:
        """Return the ID that `name` resolves to, or `name` if it matches no plugin."""
        try:
            return self.resolve_plugin(name).id
        except RefusedError as error:
            if error.code != "not_found":
                raise
        return name

    def get_directory(self, version: Version) -> Path:
        return Path(version.location) if version.source == "builtin" else self.directory / version.digest
