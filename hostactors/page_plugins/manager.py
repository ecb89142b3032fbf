"""Maintains the catalogue as page plugins are installed and the user's preferences change."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import trio
from apsw import Connection
from msgspec.structs import replace

from hostactors.actors.changes import ChangeNotifier
from hostactors.auth.vault import Vault
from hostactors.contract.plugins.catalogue import Catalogue, Plugin, decode_manifest
from hostactors.contract.plugins.package import Package
from hostactors.installations.kinds import InstallationChange
from hostactors.installations.registry import InstallationRegistry
from hostactors.page_plugins import packages
from hostactors.page_plugins.hooks.runner import HookRunner
from hostactors.page_plugins.preferences import merge_settings, merge_sites
from hostactors.page_plugins.secret_settings import decrypt_settings, encrypt_settings
from hostactors.util.errors import RefusedError
from hostactors.util.file_readers import BuiltinFiles, InstalledFiles
from hostactors.util.next_steps import NextStep
from hostactors_store import Store
from hostactors_store import plugins as records
from hostactors_store.plugins import Installation, Preferences


class PagePluginManager:
    """The owner of the catalogue, and the installer's `KindHandler` for page plugins."""

    name: Literal["page"] = "page"

    def __init__(
        self,
        store: Store,
        vault: Vault,
        registry: InstallationRegistry,
        changes: ChangeNotifier,
        hooks: HookRunner,
        preferences: dict[str, Preferences],
    ) -> None:
        self._store = store
        self._changes = changes
        self._vault = vault
        self._registry = registry
        #: Decrypted. `secrets` contains only the values that could not be decrypted.
        self._preferences = {key: decrypt_settings(vault, key, value) for key, value in preferences.items()}
        self._subscribers: list[Callable[[Catalogue], object]] = []
        self.hooks = hooks
        self.journal = hooks.journal
        self.catalogue = Catalogue(map(self._load_plugin, registry.get_installed("page").values()))

    @classmethod
    async def load(
        cls,
        store: Store,
        vault: Vault,
        registry: InstallationRegistry,
        changes: ChangeNotifier,
        hooks: HookRunner,
    ) -> Self:
        return cls(store, vault, registry, changes, hooks, await store.read(records.load_preferences))

    def subscribe(self, callback: Callable[[Catalogue], object]) -> None:
        """Call `callback` synchronously with every new catalogue."""
        self._subscribers.append(callback)

    def resolve_plugin(self, name: str) -> Plugin:
        installation = self._registry.resolve_plugin(name)
        if installation.kind != "page":
            shell_step = f"Configure it with `hostactors plugin config {installation.id}`."
            message = f"{installation.id} is a session plugin, which runs on no site."
            raise RefusedError("invalid_arguments", message, NextStep(shell_step, console="See Bots."))
        return self.catalogue.installed[installation.id]

    async def set_enabled(self, name: str, enabled: bool) -> Plugin:
        return await self._update_preferences(
            name,
            lambda plugin, old_preferences: (
                old_preferences if plugin.enabled == enabled else replace(old_preferences, enabled=enabled)
            ),
        )

    async def change_sites(
        self, name: str, added_sites: Sequence[str] = (), removed_sites: Sequence[str] = ()
    ) -> Plugin:
        return await self._update_preferences(
            name,
            lambda plugin, old_preferences: replace(
                old_preferences, sites=merge_sites(plugin, added_sites, removed_sites)
            ),
        )

    async def save_settings(self, name: str, values: Mapping[str, Any]) -> Plugin:
        def edit_preferences(plugin: Plugin, old_preferences: Preferences) -> Preferences:
            secrets = {
                key: ciphertext for key, ciphertext in old_preferences.secrets.items() if key not in values
            }
            return replace(
                old_preferences,
                settings=merge_settings(plugin, old_preferences.settings, values),
                secrets=secrets,
            )

        return await self._update_preferences(name, edit_preferences)

    async def _update_preferences(
        self, name: str, edit_preferences: Callable[[Plugin, Preferences], Preferences]
    ) -> Plugin:
        async with self._registry.lock:
            plugin = self.resolve_plugin(name)
            old_preferences = self._preferences.get(plugin.id, Preferences())
            edited_preferences = edit_preferences(plugin, old_preferences)
            if edited_preferences == old_preferences:
                return plugin
            new_preferences = replace(edited_preferences, revision=old_preferences.revision + 1)
            encrypted_preferences = encrypt_settings(
                self._vault, self._registry.resolve_plugin(plugin.id), new_preferences
            )
            with trio.CancelScope(shield=True):
                await self._store.write(
                    lambda db: records.save_preferences(db, plugin.id, encrypted_preferences)
                )
            self._preferences[plugin.id] = new_preferences
            self._publish_catalogue([self._registry.resolve_plugin(plugin.id)])
            self._changes.notify("plugins")
            return self.catalogue.installed[plugin.id]

    def _load_plugin(self, installation: Installation) -> Plugin:
        version = installation.current
        files = BuiltinFiles if version.source == "builtin" else InstalledFiles
        return Plugin(
            decode_manifest(version.manifest),
            files(self._registry.get_directory(version)),
            digest=version.digest,
            revision=installation.revision,
            imported=version.imported,
            preferences=self._preferences.get(installation.id, Preferences()),
        )

    def _publish_catalogue(self, changed_installations: Iterable[Installation]) -> None:
        """Rebuild the plugins of `changed_installations`. Reuse the others with their compiled schemas."""
        plugins = dict(self.catalogue.installed)
        for installation in changed_installations:
            if installation.installed:
                plugins[installation.id] = self._load_plugin(installation)
            else:
                del plugins[installation.id]
        self.catalogue = Catalogue(plugins.values())
        for subscriber in self._subscribers:
            subscriber(self.catalogue)

    def read_package(self, directory: Path) -> Package | None:
        return packages.read_package(directory)

    def list_concerns(self, change: InstallationChange) -> Sequence[str]:
        if change.step == "install":
            return []
        plugin, saved_preferences = (
            self.catalogue.installed[change.after.id],
            self._preferences.get(change.after.id),
        )
        secret_keys = [
            key
            for key in plugin.sensitive_keys
            if saved_preferences and key in saved_preferences.settings | saved_preferences.secrets
        ]
        return (
            [f"The new code will receive the saved secrets {', '.join(secret_keys)}."] if secret_keys else []
        )

    def record_change(self, db: Connection, change: InstallationChange) -> None:
        # A later plugin with this ID must not inherit the sites and settings.
        if change.step == "remove":
            records.delete_preferences(db, change.after.id)

    def apply_changes(self, changes: Sequence[InstallationChange]) -> None:
        for change in changes:
            if change.step == "remove":
                self._preferences.pop(change.after.id, None)
        self._publish_catalogue(change.after for change in changes)
