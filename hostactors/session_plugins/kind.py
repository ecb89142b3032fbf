"""The installer's adapter for session plugins, which applies installation changes to Bots.

Saved secrets are bound to the digest of the code that may receive them. The review of a change lists the
Bots whose secrets would be passed to new code, and only the transaction of that approved change updates the
digest, for those Bots only. A secret saved after the review was shown is therefore not passed to the new
code: its Bot requires a separate review.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Final

import msgspec
from apsw import Connection

from hostactors.contract.plugins.package import Package
from hostactors.installations.kinds import InstallationChange
from hostactors.installations.registry import InstallationRegistry
from hostactors.session_plugins.bots import BotRegistry
from hostactors.session_plugins.instance import InstalledPlugin
from hostactors.session_plugins.manifest import Manifest, hash_manifest
from hostactors.session_plugins.package import read_package
from hostactors_store import bots as records
from hostactors_store.plugins import Installation


class SessionKind:
    name: Final = "session"

    def __init__(self, bots: BotRegistry, registry: InstallationRegistry) -> None:
        self._bots = bots
        self._registry = registry
        #: By plugin ID: the code digest in the latest review, and the IDs of the Bots listed in it.
        self._reviewed: dict[str, tuple[str, list[str]]] = {}
        #: Configurations read on the store thread inside a change's transaction, and applied after it.
        self._pending_configurations: dict[str, list[records.BotPlugin]] = {}
        for installation in registry.get_installed(self.name).values():
            self._apply_installation(installation, [])

    def read_package(self, directory: Path) -> Package | None:
        return read_package(directory)

    def list_concerns(self, change: InstallationChange) -> Sequence[str]:
        new_installation = change.after
        saved_configurations = self._bots.get_configurations(new_installation.id)
        if change.step == "remove":
            enabled = [bot for bot, entry in saved_configurations.items() if entry.enabled]
            return _format_concerns("It will be disabled, and its configuration kept, for {}.", enabled)
        new_hash = self._load_installed_plugin(new_installation).manifest_hash
        bots_with_secrets = [
            bot
            for bot, entry in saved_configurations.items()
            if entry.secrets and entry.code_digest != new_installation.current.digest
        ]
        self._reviewed[new_installation.id] = (
            new_installation.current.digest,
            [saved_configurations[bot].bot_id for bot in bots_with_secrets],
        )
        outdated_bots = [
            bot for bot, entry in saved_configurations.items() if entry.manifest_hash != new_hash
        ]
        concerns = _format_concerns(
            "This code will receive the secrets that are saved for {}.", bots_with_secrets
        )
        concerns += _format_concerns(
            "Its manifest is new, so it stops until you review the configuration of {}.", outdated_bots
        )
        if not self._bots.is_confined(new_installation.id):
            concerns.append("It is not confined: this code can use all your files and start programs.")
        return concerns

    def record_change(self, db: Connection, change: InstallationChange) -> None:
        plugin_id = change.after.id
        digest, bot_ids = self._reviewed.get(plugin_id, ("", []))
        if change.step == "remove":
            records.reset_permissions(db, plugin_id)
        elif digest == change.after.current.digest:
            records.approve_code(db, plugin_id, digest, bot_ids)
        self._pending_configurations[plugin_id] = [
            entry for entry in records.load_plugins(db) if entry.plugin_id == plugin_id
        ]

    def apply_changes(self, changes: Sequence[InstallationChange]) -> None:
        for change in changes:
            self._apply_installation(change.after, self._pending_configurations.pop(change.after.id))

    def _apply_installation(
        self, installation: Installation, saved_configurations: Sequence[records.BotPlugin]
    ) -> None:
        installed_plugin = self._load_installed_plugin(installation) if installation.installed else None
        self._bots.replace_installation(installation.id, installed_plugin, saved_configurations)

    def _load_installed_plugin(self, installation: Installation) -> InstalledPlugin:
        version = installation.current
        manifest = msgspec.json.decode(version.manifest, type=Manifest)
        directory = None if version.source == "builtin" else self._registry.get_directory(version)
        return InstalledPlugin(
            manifest, hash_manifest(manifest), installation.revision, version.digest, directory
        )


def _format_concerns(template: str, bots: list[str]) -> list[str]:
    names = f"the Bot{'s' * (len(bots) > 1)} {', '.join(sorted(bots))}"
    return [template.format(names)] if bots else []
