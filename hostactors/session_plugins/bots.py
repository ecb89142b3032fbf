"""`BotRegistry`: the Bots, their saved plugin configurations, and the current plugin instances.

The in-memory state mirrors the database and changes only after a commit. Saves use optimistic concurrency:
each is conditional on the revisions that it read, so the later of two is refused as stale.
"""

import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import apsw
import trio
from msgspec.structs import replace

from hostactors.actors.changes import ChangeNotifier
from hostactors.auth.vault import Vault
from hostactors.installations.registry import InstallationRegistry
from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.builtins import BuiltinSessionPlugin
from hostactors.session_plugins.configuration import ConfigurationUpdate, apply_update, find_missing_keys
from hostactors.session_plugins.instance import (
    DEFAULT_BOT,
    BotPluginInstance,
    InstalledPlugin,
    InstanceDependencies,
)
from hostactors.session_plugins.node.runtime import NodeRuntime, NodeWorkerPool
from hostactors.session_plugins.runtime import Runtime
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import SEE_OPERATIONS, NextStep
from hostactors.util.supervisor import Supervisor
from hostactors_store import Store
from hostactors_store import bots as records
from hostactors_store.bots import Bot, BotPlugin

_BOT_NAME_PATTERN = re.compile(r"\w[\w.-]{0,63}")
_TELEGRAM_TOKEN_PATTERN = re.compile(r"\d{1,20}:[\w-]{1,100}", re.ASCII)
_TELEGRAM_TOKEN_CONTEXT = ("", "telegramToken")


class BotRegistry:
    def __init__(
        self,
        store: Store,
        vault: Vault,
        changes: ChangeNotifier,
        registry: InstallationRegistry,
        builtins: Mapping[str, BuiltinSessionPlugin],
    ) -> None:
        self._registry = registry
        self.changes = changes
        self.installed: dict[str, InstalledPlugin] = {}
        self._store = store
        self._builtins = builtins
        self._vault = vault
        self._supervisor = Supervisor()
        self.workers = NodeWorkerPool(self._supervisor)
        self._dependencies = InstanceDependencies(
            self._vault, self._supervisor, self._make_runtime, self._notify_change
        )
        self._bots: dict[str, Bot] = {}
        self._configurations: dict[tuple[str, str], BotPlugin] = {}
        self._instances: dict[tuple[str, str], BotPluginInstance] = {}
        self._unconfined_ids: set[str] = set()
        self._bots_lock = trio.Lock()

    @classmethod
    async def load(
        cls,
        store: Store,
        vault: Vault,
        changes: ChangeNotifier,
        registry: InstallationRegistry,
        builtins: Mapping[str, BuiltinSessionPlugin],
    ) -> Self:
        self = cls(store, vault, changes, registry, builtins)
        self._bots = {bot.id: bot for bot in await store.read(records.load_bots)}
        self._configurations = {
            (entry.bot_id, entry.plugin_id): entry for entry in await store.read(records.load_plugins)
        }
        self._unconfined_ids = await store.read(records.load_unconfined)
        if not self._bots:
            await self.add_bot(DEFAULT_BOT)
        return self

    async def run(self) -> None:
        await self._supervisor.run(self._stop_instances, 2 * SESSION_LIMITS.dispose_timeout_seconds)

    # Bots

    def list_bots(self) -> list[Bot]:
        return list(self._bots.values())

    def get_bot(self, name: str) -> Bot:
        """Return the Bot with the ID or case-insensitive name `name`, or raise `RefusedError`."""
        bot = self._bots.get(name) or self._find_by_name(name)
        if bot is None:
            raise RefusedError(
                "not_found",
                f"No Bot is named {name[:64]}.",
                NextStep("See `hostactors bot list`, or run `hostactors bot add NAME`.", "Ask the user."),
            )
        return bot

    async def add_bot(self, name: str) -> Bot:
        name = name.strip()
        if not _BOT_NAME_PATTERN.fullmatch(name):
            raise RefusedError("invalid_arguments", "name must be 1 to 64 letters, digits, `_`, `.` or `-`.")
        async with self._bots_lock:
            if self._find_by_name(name):
                raise RefusedError("already_exists", f"A Bot named {name} already exists.")
            if len(self._bots) >= SESSION_LIMITS.bots_max:
                next_step = NextStep("Remove one with `hostactors bot remove NAME`.", console="Remove one.")
                raise RefusedError(
                    "bot_limit", f"There can be at most {SESSION_LIMITS.bots_max} Bots.", next_step
                )
            return await self._save_bot(Bot(str(uuid.uuid4()), name, now_ms()), None)

    async def remove_bot(self, name: str) -> Bot:
        """Remove a Bot with its configurations and secrets, and stop its instances."""
        async with self._bots_lock:
            bot = self.get_bot(name)
            if bot.name == DEFAULT_BOT:
                raise RefusedError("invalid_arguments", f"The Bot {DEFAULT_BOT} cannot be removed.")
            await self._commit_shielded(lambda db: records.remove_bot(db, bot.id))
            del self._bots[bot.id]
            self._configurations = {
                key: saved_configuration
                for key, saved_configuration in self._configurations.items()
                if saved_configuration.bot_id != bot.id
            }
            self._stop_instances(bot_id=bot.id)
            return bot

    async def set_telegram_token(self, name: str, token: str | None) -> Bot:
        async with self._bots_lock:
            return await self._save_bot(self.get_bot(name), token)

    def get_telegram_token(self, bot_id: str) -> str | None:
        """Return the decrypted token for a media job. It is never passed to a plugin."""
        bot = self.get_bot(bot_id)
        if bot.telegram_token is None:
            return None
        token = self._vault.decrypt(bot.telegram_token, bot.id, *_TELEGRAM_TOKEN_CONTEXT)
        if token is None:
            raise RefusedError(
                "secret_unreadable",
                "The Bot's Telegram token cannot be decrypted.",
                NextStep(
                    f"Enter it again with `hostactors bot token {bot.name}`.",
                    "Ask the user to enter it again.",
                    "Enter it again under Bots.",
                ),
            )
        return token

    def _find_by_name(self, name: str) -> Bot | None:
        folded_name = name.strip().casefold()
        return next((bot for bot in self._bots.values() if bot.name.casefold() == folded_name), None)

    async def _save_bot(self, bot: Bot, token: str | None) -> Bot:
        if token is not None and not _TELEGRAM_TOKEN_PATTERN.fullmatch(token.strip()):
            raise RefusedError(
                "invalid_arguments", "token must have the format 123456:ABC-def, as issued by BotFather."
            )
        encrypted_token = (
            None if token is None else self._vault.encrypt(token.strip(), bot.id, *_TELEGRAM_TOKEN_CONTEXT)
        )
        bot = replace(bot, telegram_token=encrypted_token)
        await self._commit_shielded(lambda db: records.save_bot(db, bot))
        self._bots[bot.id] = bot
        self._notify_change()
        return bot

    # Plugin instances

    def get_instance(self, bot_name: str, plugin: str) -> BotPluginInstance:
        """Return the current instance, enabled or not. `plugin` is an ID or a unique suffix of one."""
        bot, plugin_id = self.get_bot(bot_name), self._resolve_plugin_id(plugin)
        key = bot.id, plugin_id
        if key not in self._instances:
            saved_configuration = self._configurations.get(key) or BotPlugin(*key)
            self._instances[key] = BotPluginInstance(
                bot,
                self.installed[plugin_id],
                saved_configuration,
                self._dependencies,
                confined=self.is_confined(plugin_id),
            )
        return self._instances[key]

    def _resolve_plugin_id(self, name: str) -> str:
        if name in self.installed:
            return name
        plugin = self._registry.resolve_plugin(name)
        if plugin.kind != "session":
            message = f"{plugin.id} is a page plugin: it runs in a browser tab, not for a Bot."
            raise RefusedError("not_found", message, SEE_OPERATIONS)
        return plugin.id

    def list_enabled_instances(self, bot: Bot) -> list[BotPluginInstance]:
        saved_configurations = (
            self._configurations.get((bot.id, plugin_id)) for plugin_id in sorted(self.installed)
        )
        return [
            self.get_instance(bot.id, entry.plugin_id)
            for entry in saved_configurations
            if entry and entry.enabled
        ]

    async def save_configuration(
        self,
        instance: BotPluginInstance,
        *,
        expected_revision: int,
        manifest_hash: str,
        update: ConfigurationUpdate | None = None,
        enabled: bool | None = None,
    ) -> BotPluginInstance:
        """Apply `update` and `enabled`, stop `instance`, and return its replacement.

        Raises `RefusedError` if `expected_revision` or `manifest_hash` is stale, or the resulting
        configuration is invalid.
        """
        if update is None and enabled is None:
            raise RefusedError("invalid_update", "Pass `configuration`, `enabled` or both.")
        plugin, saved_configuration = instance.plugin, instance.saved
        # Disabling must succeed even if the manifest has changed.
        only_disables = update is None and not enabled
        require_current(instance, expected_revision, plugin.manifest_hash if only_disables else manifest_hash)
        if update is not None:
            saved_configuration = apply_update(saved_configuration, plugin.manifest, update, self._vault)
        elif enabled:
            instance.require_reviewed()
        if update is not None or not instance.needs_review:
            saved_configuration = replace(
                saved_configuration,
                manifest_hash=plugin.manifest_hash,
                code_digest=plugin.code_digest,
                configured_version=plugin.manifest.version,
            )
        enabled = saved_configuration.enabled if enabled is None else enabled
        if enabled and (missing_keys := find_missing_keys(saved_configuration, plugin.manifest, self._vault)):
            raise RefusedError(
                "invalid_configuration",
                f"To be enabled, {instance.plugin_id} requires {', '.join(missing_keys)}.",
                instance.make_next_step("Enter the missing settings", "config", *missing_keys),
            )
        saved_configuration = replace(
            saved_configuration,
            enabled=enabled,
            revision=saved_configuration.revision + 1,
            updated_at=now_ms(),
        )

        if not await self._commit_shielded(
            lambda db: records.save_plugin(db, saved_configuration, plugin.revision)
        ):
            raise _make_stale_revision_error()
        # An installer change that committed after this one may already be in memory.
        key = saved_configuration.bot_id, saved_configuration.plugin_id
        if (
            saved_configuration.bot_id in self._bots
            and self._configurations.get(key, instance.saved).revision < saved_configuration.revision
        ):
            self._configurations[key] = saved_configuration
            self._stop_instances(*key)
        return self.get_instance(*key)

    def is_confined(self, plugin_id: str) -> bool:
        return plugin_id not in self._unconfined_ids

    async def set_confined(self, plugin: str, confined: bool) -> str:
        plugin_id = self._resolve_plugin_id(plugin)
        if self.installed[plugin_id].directory is None:
            raise RefusedError("invalid_arguments", f"{plugin_id} is built in, and has no worker to confine.")
        await self._commit_shielded(lambda db: records.set_confined(db, plugin_id, confined))
        self._unconfined_ids = (
            self._unconfined_ids - {plugin_id} if confined else self._unconfined_ids | {plugin_id}
        )
        self._stop_instances(plugin_id=plugin_id)
        return plugin_id

    # Installer integration

    def get_configurations(self, plugin_id: str) -> dict[str, BotPlugin]:
        """Return the saved configurations of `plugin_id`, keyed by Bot name."""
        return {
            self._bots[entry.bot_id].name: entry
            for entry in self._configurations.values()
            if entry.plugin_id == plugin_id
        }

    def replace_installation(
        self,
        plugin_id: str,
        installed_plugin: InstalledPlugin | None,
        saved_configurations: Sequence[BotPlugin],
    ) -> None:
        """Apply a committed installer change. `saved_configurations` holds the state after it."""
        if installed_plugin is None:
            self.installed.pop(plugin_id, None)
            self._unconfined_ids.discard(plugin_id)
        else:
            self.installed[plugin_id] = installed_plugin
        self._configurations |= {
            (entry.bot_id, plugin_id): entry for entry in saved_configurations if entry.bot_id in self._bots
        }
        self._stop_instances(plugin_id=plugin_id)

    def _stop_instances(self, bot_id: str | None = None, plugin_id: str | None = None) -> None:
        for key in list(self._instances):
            if bot_id in (None, key[0]) and plugin_id in (None, key[1]):
                self._instances.pop(key).lifetime.end()
        self._notify_change()

    def _make_runtime(self, instance: BotPluginInstance) -> Runtime:
        directory = instance.plugin.directory
        if directory is None:
            return self._builtins[instance.plugin_id].make_runtime(instance)
        return NodeRuntime(self.workers, directory, instance.output, confined=instance.confined)

    async def _commit_shielded[T](self, transaction: Callable[[apsw.Connection], T]) -> T:
        """Commit `transaction`. The write continues after cancellation, so its result must be awaited."""
        with trio.CancelScope(shield=True):
            return await self._store.write(transaction)
        raise AssertionError("unreachable: the shielded CancelScope is never cancelled")

    def _notify_change(self) -> None:
        self.changes.notify("bots")


def require_current(instance: BotPluginInstance, expected_revision: int, manifest_hash: str) -> None:
    if instance.lifetime.has_ended or expected_revision != instance.saved.revision:
        raise _make_stale_revision_error()
    if manifest_hash != instance.plugin.manifest_hash:
        raise RefusedError("manifest_changed", "The plugin's manifest has changed. Reload its configuration.")


def _make_stale_revision_error() -> RefusedError:
    return RefusedError(
        "stale_revision",
        "The configuration or the plugin changed after it was read. Reload the configuration.",
    )
