"""`BotPluginInstance`: one installed plugin with one Bot's configuration.

An instance's configuration is immutable. Saving, updating, rolling back, uninstalling or removing the Bot
ends its `lifetime`, and a new instance replaces it. A call is therefore stale exactly when that lifetime
has ended, which `guard_call` checks before and after every call into the plugin.
"""

import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

import trio
from msgspec import Struct

from hostactors.auth.vault import Vault
from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.configuration import (
    PublicConfiguration,
    decrypt_secrets,
    make_public_configuration,
)
from hostactors.session_plugins.errors import PluginError
from hostactors.session_plugins.lifetime import Lifetime
from hostactors.session_plugins.manifest import Manifest, Value
from hostactors.session_plugins.masking import Masker
from hostactors.session_plugins.output import OutputBuffer
from hostactors.session_plugins.runtime import ChatUser, Context, LoginAttempt, PluginSession, Runtime
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import NextStep
from hostactors.util.supervisor import Supervisor
from hostactors_store.bots import Bot, BotPlugin

log = logging.getLogger(__name__)

DEFAULT_BOT = "default"


class InstalledPlugin(Struct, frozen=True):
    manifest: Manifest
    manifest_hash: str
    #: The installation's revision, not that of a Bot's configuration.
    revision: int
    code_digest: str
    #: None for a built-in plugin.
    directory: Path | None


class ErrorInfo(Struct, frozen=True):
    code: str
    message: str


class RuntimeState(Struct, frozen=True):
    status: Literal["disabled", "needs_review", "error", "ready"]
    error: ErrorInfo | None = None


class BotPluginState(Struct, frozen=True, rename="camel"):
    bot: str
    plugin_id: str
    manifest: Manifest
    configuration: PublicConfiguration
    revision: int
    #: The installed manifest's hash, which the next save must include.
    manifest_hash: str
    configured_version: str | None
    enabled: bool
    needs_review: bool
    #: Whether workers can read only the plugin's directory. The value is shared by all Bots.
    confined: bool
    updated_at: int | None
    runtime: RuntimeState


class InstanceDependencies(Struct, frozen=True):
    vault: Vault
    supervisor: Supervisor
    make_runtime: Callable[[BotPluginInstance], Runtime]
    #: Notifies the console that an instance's status has changed.
    notify: Callable[[], None]


def format_shell_command(subcommand: str, plugin_id: str, bot: str, *arguments: str) -> str:
    """Return a `hostactors plugin` command in backticks, for use in an error message."""
    bot_option = [] if bot == DEFAULT_BOT else ["--bot", bot]
    return f"`{' '.join(['hostactors plugin', subcommand, plugin_id, *arguments, *bot_option])}`"


class BotPluginInstance:
    def __init__(
        self,
        bot: Bot,
        plugin: InstalledPlugin,
        saved_configuration: BotPlugin,
        dependencies: InstanceDependencies,
        *,
        confined: bool,
    ) -> None:
        self.bot = bot
        self.plugin = plugin
        self.plugin_id = plugin.manifest.id
        self.saved = saved_configuration
        self.confined = confined
        self.lifetime = Lifetime()
        self.output = OutputBuffer()
        self._dependencies = dependencies
        self._runtime: Runtime | None = None
        self._error: ErrorInfo | None = None
        self._active_count = 0
        self._idle_waiters = trio.lowlevel.ParkingLot()

    @property
    def revisions(self) -> tuple[int, int]:
        """The installation and configuration revisions. Durable jobs store them to detect a change."""
        return self.plugin.revision, self.saved.revision

    @property
    def needs_review(self) -> bool:
        saved_configuration, plugin = self.saved, self.plugin
        manifest_changed = (
            saved_configuration.revision > 0 and saved_configuration.manifest_hash != plugin.manifest_hash
        )
        return manifest_changed or (
            bool(saved_configuration.secrets) and saved_configuration.code_digest != plugin.code_digest
        )

    @cached_property
    def masker(self) -> Masker:
        return Masker(secret for secret in self._secrets.values() if secret)

    @cached_property
    def _secrets(self) -> dict[str, str | None]:
        return decrypt_secrets(self.saved, self.plugin.manifest, self._dependencies.vault)

    def get_state(self) -> BotPluginState:
        saved_configuration = self.saved
        if not saved_configuration.enabled:
            runtime = RuntimeState("disabled")
        elif self.needs_review:
            runtime = RuntimeState("needs_review")
        else:
            runtime = RuntimeState("error" if self._error else "ready", self._error)
        return BotPluginState(
            bot=self.bot.name,
            plugin_id=self.plugin_id,
            manifest=self.plugin.manifest,
            configuration=make_public_configuration(saved_configuration, self.plugin.manifest),
            revision=saved_configuration.revision,
            manifest_hash=self.plugin.manifest_hash,
            configured_version=saved_configuration.configured_version or None,
            enabled=saved_configuration.enabled,
            needs_review=self.needs_review,
            confined=self.confined,
            updated_at=saved_configuration.updated_at or None,
            runtime=runtime,
        )

    def format_command(self, subcommand: str, *arguments: str) -> str:
        return format_shell_command(subcommand, self.plugin_id, self.bot.name, *arguments)

    def make_next_step(self, action: str, subcommand: str, *arguments: str) -> NextStep:
        """Build a `NextStep` from the imperative phrase `action`. The shell variant runs `subcommand`."""
        return NextStep(
            f"{action} with {self.format_command(subcommand, *arguments)}.",
            f"Ask the user to {action[0].lower()}{action[1:]}.",
            f"{action} under Bots.",
        )

    def require_reviewed(self) -> None:
        if self.needs_review:
            raise RefusedError(
                "needs_review",
                f"{self.plugin_id} has changed since the Bot {self.bot.name} was configured for it.",
                self.make_next_step("Review and accept the change", "enable"),
            )

    def get_configuration(self) -> dict[str, Value]:
        """Return the values and decrypted secrets, or raise `RefusedError` if the plugin must not run."""
        if not self.saved.enabled:
            raise RefusedError(
                "plugin_disabled",
                f"{self.plugin_id} is disabled for the Bot {self.bot.name}.",
                self.make_next_step("Enable it", "enable"),
            )
        self.require_reviewed()
        configuration = make_public_configuration(self.saved, self.plugin.manifest).values
        for key, secret in self._secrets.items():
            if secret is None:
                raise RefusedError(
                    "secret_unreadable",
                    f"The secret {key} cannot be decrypted, probably because secrets.key in the data "
                    "directory was lost or replaced.",
                    self.make_next_step("Enter it again", "config", key),
                )
            configuration[key] = secret
        return configuration

    @contextmanager
    def guard_call(self, timeout_seconds: float, lifetime: Lifetime | None = None) -> Iterator[None]:
        """Apply a timeout to a call into the plugin, and convert its exceptions to `PluginError`.

        `lifetime` defaults to the instance's, and must otherwise be a child of it.
        """
        self._active_count += 1
        try:
            with (lifetime or self.lifetime).open_scope(timeout_seconds):
                yield
        except PluginError:
            raise
        except Exception:
            self.output.write_line(traceback.format_exc())
            raise PluginError("plugin_failed") from None
        finally:
            self._decrement_active_count()

    @contextmanager
    def record_errors(self) -> Iterator[None]:
        """Record a `RefusedError` in the instance's state, or clear the recorded error on success."""
        try:
            yield
        except RefusedError as error:
            # The message about an invalid session may quote a secret.
            error.cause = self.masker.mask_text(error.cause)
            if error.code in ("plugin_failed", "invalid_plugin"):
                error.next_step = self.make_next_step("Read the plugin's output", "output")
            if error.code not in ("plugin_stopped", "plugin_disabled"):
                self._set_error(ErrorInfo(error.code, error.cause))
            raise
        self._set_error(None)

    async def create_session(self, actor: ChatUser, lifetime: Lifetime) -> PluginSession:
        """Create a plugin session that is disposed when `lifetime`, a child of the instance's, ends."""
        context = Context(actor, self.get_configuration())
        runtime = await self._load_runtime(lifetime)
        with self.guard_call(SESSION_LIMITS.create_timeout_seconds, lifetime):
            return self._dispose_on_end(await runtime.create_session(context), lifetime)

    async def run_check(self, actor: ChatUser) -> bool | None:
        context = Context(actor, self.get_configuration())
        runtime = await self._load_runtime(self.lifetime)
        with self.guard_call(SESSION_LIMITS.check_timeout_seconds):
            return await runtime.check(context)

    async def start_login(self, lifetime: Lifetime) -> LoginAttempt:
        runtime = await self._load_runtime(lifetime)
        with self.guard_call(SESSION_LIMITS.login_step_timeout_seconds, lifetime):
            return self._dispose_on_end(await runtime.start_login(), lifetime)

    async def _load_runtime(self, lifetime: Lifetime) -> Runtime:
        with self.guard_call(SESSION_LIMITS.load_timeout_seconds, lifetime):
            if self._runtime is None:
                self._runtime = self._dependencies.make_runtime(self)
                self._dependencies.supervisor.start_task(self._close_runtime_on_end, self._runtime)
            await self._runtime.load()
        return self._runtime

    def _dispose_on_end[Disposable: (PluginSession, LoginAttempt)](
        self, resource: Disposable, lifetime: Lifetime
    ) -> Disposable:
        self._active_count += 1
        lifetime.on_end(
            lambda: self._dependencies.supervisor.start_task(self._run_disposer, resource.dispose)
        )
        return resource

    async def _run_disposer(self, dispose: Callable[[], Awaitable[None]]) -> None:
        try:
            # Use a new lifetime, because the instance's may have ended.
            with suppress(PluginError), self.guard_call(SESSION_LIMITS.dispose_timeout_seconds, Lifetime()):
                await dispose()
        finally:
            self._decrement_active_count()

    async def _close_runtime_on_end(self, runtime: Runtime) -> None:
        await self.lifetime.wait_ended()
        with trio.move_on_after(SESSION_LIMITS.dispose_timeout_seconds):
            while self._active_count:
                await self._idle_waiters.park()
        self._active_count += 1
        await self._run_disposer(runtime.aclose)

    def _decrement_active_count(self) -> None:
        self._active_count -= 1
        if not self._active_count:
            self._idle_waiters.unpark_all()

    def _set_error(self, error: ErrorInfo | None) -> None:
        if error != self._error:
            self._error = error
            if error is not None:
                log.warning("%s cannot run for the Bot %s: %s", self.plugin_id, self.bot.name, error.code)
            self._dependencies.notify()
