"""Commands for Bots, their session plugin configurations, and QR login."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from hostactors.commands.registry import Caller, Role, command
from hostactors.contract.arguments import Arguments, Name
from hostactors.session_plugins.bots import BotRegistry
from hostactors.session_plugins.configuration import ConfigurationUpdate
from hostactors.session_plugins.instance import DEFAULT_BOT, BotPluginState
from hostactors.session_plugins.login import LoginManager, LoginState, render_qr_rows
from hostactors.session_plugins.sessions import CheckResult, SessionManager
from hostactors.util.errors import RefusedError
from hostactors_store.bots import Bot

Revision = Annotated[int, Meta(ge=0)]


class BotView(Struct, frozen=True, rename="camel"):
    id: str
    name: str
    created_at: int
    has_telegram_token: bool
    enabled_plugins: list[str]


class BotArguments(Arguments, frozen=True, kw_only=True):
    bot: Name = DEFAULT_BOT


class AddBot(Arguments, frozen=True, kw_only=True):
    name: Name


class RemoveBot(Arguments, frozen=True, kw_only=True):
    bot: Name


class SetTelegramToken(BotArguments, frozen=True, kw_only=True):
    token: Name = ""


class BotPluginArguments(BotArguments, frozen=True, kw_only=True):
    plugin_id: Name


class SaveBotPlugin(BotPluginArguments, frozen=True, kw_only=True):
    expected_revision: Revision
    manifest_hash: Name = ""
    configuration: ConfigurationUpdate | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET


class SetConfinement(Arguments, frozen=True, kw_only=True):
    plugin_id: Name
    confined: bool


class StartLogin(BotPluginArguments, frozen=True, kw_only=True):
    expected_revision: Revision
    manifest_hash: Name


class LoginArguments(Arguments, frozen=True, kw_only=True):
    login_id: Name


def _make_bot_view(bots: BotRegistry, bot: Bot) -> BotView:
    enabled = [instance.plugin_id for instance in bots.list_enabled_instances(bot)]
    return BotView(bot.id, bot.name, bot.created_at, bot.telegram_token is not None, enabled)


@command(Role.AUTOMATION, "reads")
async def list_bots(bots: BotRegistry) -> list[BotView]:
    """List the Bots and the session plugins that each has enabled."""
    return [_make_bot_view(bots, bot) for bot in bots.list_bots()]


@command(Role.ADMIN, "writes")
async def add_bot(bots: BotRegistry, arguments: AddBot) -> BotView:
    """Add a Bot, with no plugin enabled."""
    return _make_bot_view(bots, await bots.add_bot(arguments.name))


@command(Role.ADMIN, "destroys")
async def remove_bot(bots: BotRegistry, arguments: RemoveBot) -> BotView:
    """Remove a Bot with its configurations and secrets, and stop its sessions."""
    return _make_bot_view(bots, await bots.remove_bot(arguments.bot))


@command(Role.ADMIN, "writes")
async def set_telegram_token(bots: BotRegistry, arguments: SetTelegramToken) -> BotView:
    """Save the Telegram token that media jobs use for a Bot. An empty token deletes it."""
    return _make_bot_view(bots, await bots.set_telegram_token(arguments.bot, arguments.token or None))


@command(Role.ADMIN, "reads")
async def list_bot_plugins(bots: BotRegistry, arguments: BotArguments) -> list[BotPluginState]:
    """List the state of every installed session plugin for a Bot."""
    bot = bots.get_bot(arguments.bot)
    return [bots.get_instance(bot.id, plugin_id).get_state() for plugin_id in sorted(bots.installed)]


@command(Role.ADMIN, "reads")
async def get_bot_plugin(bots: BotRegistry, arguments: BotPluginArguments) -> BotPluginState:
    """Get a Bot's configuration of a session plugin. Secrets are listed by key only."""
    return bots.get_instance(arguments.bot, arguments.plugin_id).get_state()


@command(Role.ADMIN, "writes")
async def save_bot_plugin(bots: BotRegistry, arguments: SaveBotPlugin) -> BotPluginState:
    """Configure, enable or disable a session plugin for a Bot. This stops its sessions and logins."""
    new_instance = await bots.save_configuration(
        bots.get_instance(arguments.bot, arguments.plugin_id),
        expected_revision=arguments.expected_revision,
        manifest_hash=arguments.manifest_hash,
        update=None if arguments.configuration is UNSET else arguments.configuration,
        enabled=None if arguments.enabled is UNSET else arguments.enabled,
    )
    return new_instance.get_state()


@command(Role.ADMIN, "reads")
async def check_bot_plugin(
    bots: BotRegistry, sessions: SessionManager, arguments: BotPluginArguments
) -> CheckResult:
    """Test a Bot's saved configuration of a session plugin."""
    return await sessions.check_configuration(bots.get_instance(arguments.bot, arguments.plugin_id))


@command(Role.ADMIN, "reads")
async def get_plugin_output(bots: BotRegistry, arguments: BotPluginArguments) -> dict[str, str]:
    """Get a session plugin's recent output and exceptions for a Bot, untrusted and with secrets masked."""
    instance = bots.get_instance(arguments.bot, arguments.plugin_id)
    return {"output": instance.output.read_masked(instance.masker)}


@command(Role.ADMIN, "writes")
async def set_plugin_confinement(bots: BotRegistry, arguments: SetConfinement) -> SetConfinement:
    """Set whether a session plugin's workers are restricted to its directory and the network."""
    plugin_id = await bots.set_confined(arguments.plugin_id, arguments.confined)
    return SetConfinement(plugin_id=plugin_id, confined=arguments.confined)


@command(Role.ADMIN, "writes")
async def start_login(
    bots: BotRegistry, logins: LoginManager, caller: Caller, arguments: StartLogin
) -> LoginState:
    """Start a QR login, replacing this caller's previous one for the same Bot and plugin."""
    instance = bots.get_instance(arguments.bot, arguments.plugin_id)
    return await logins.start(instance, caller.session, arguments.expected_revision, arguments.manifest_hash)


@command(Role.ADMIN, "reads")
async def get_login_qr(
    logins: LoginManager, caller: Caller, arguments: LoginArguments
) -> dict[str, list[str]]:
    """Get a login's QR code as rows of 0 (light) and 1 (dark), including the margin."""
    url = logins.get_login(arguments.login_id, caller.session).state.qr_url
    if url is None:
        raise RefusedError(
            "not_found", "loginId refers to a login that is no longer waiting for a scan. Start a new login."
        )
    return {"rows": render_qr_rows(url)}


@command(Role.ADMIN, "writes")
async def poll_login(logins: LoginManager, caller: Caller, arguments: LoginArguments) -> LoginState:
    """Get a login's status, and save it once authorized. The plugin is polled at most every 2 s."""
    login = logins.get_login(arguments.login_id, caller.session)
    await login.poll()
    return login.state


@command(Role.ADMIN, "writes")
async def cancel_login(logins: LoginManager, caller: Caller, arguments: LoginArguments) -> LoginState:
    """Cancel a login, unless it is already being saved."""
    login = logins.get_login(arguments.login_id, caller.session)
    login.close("cancelled")
    return login.state
