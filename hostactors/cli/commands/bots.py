"""The `bot` commands, and the `plugin` commands that apply only to session plugins."""

from typing import Annotated

import trio
import typer

from hostactors.cli.app import JsonFlag, bot_app, get_terminal, plugin_app
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.limits.sessions import SESSION_LIMITS
lazy from hostactors.cli.bot_configuration import make_revision_arguments

BotName = Annotated[str, typer.Argument(metavar="NAME")]
PluginName = Annotated[str, typer.Argument(metavar="ID", help="Its ID, or a unique suffix of it.")]
BotOption = Annotated[str, typer.Option("--bot", metavar="NAME", help="The Bot.")]

# Keyed by a cell's upper and lower QR module, where 1 is dark.
_HALF_BLOCKS = {"00": " ", "10": "▀", "01": "▄", "11": "█"}
_BLACK_ON_WHITE = "\x1b[30;107m{}\x1b[0m\n"
_LOGIN_ERROR_MESSAGES = {
    "expired": "The code has expired. Run the command again for a new one.",
    "cancelled": "The login was cancelled, and nothing was saved.",
    "conflict": "The plugin or its configuration changed, so nothing was saved. Log in again.",
}


@bot_app.command("add")
async def add_bot(ctx: typer.Context, name: BotName, as_json: JsonFlag = False) -> None:
    """Add a Bot, with no plugin enabled."""
    terminal = get_terminal(ctx)
    bot = await terminal.run_command("add_bot", name=name)
    if as_json:
        await terminal.print_json(bot)
    else:
        await terminal.print_stdout(
            f"Added {bot.name}. Enable a plugin with `hostactors plugin enable ID --bot {bot.name}`."
        )


@bot_app.command("list")
async def list_bots(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """List the Bots and their enabled plugins."""
    terminal = get_terminal(ctx)
    bots = await terminal.run_command("list_bots")
    if as_json:
        await terminal.print_json(bots)
        return
    rows = [
        (bot.name, ", ".join(bot.enabled_plugins), "saved" * bot.has_telegram_token, bot.id) for bot in bots
    ]
    await terminal.print_table(("name", "plugins", "telegram token", "id"), rows)


@bot_app.command("remove")
async def remove_bot(
    ctx: typer.Context, name: BotName, yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False
) -> None:
    """Remove a Bot, with its configurations and secrets."""
    terminal = get_terminal(ctx)
    if terminal.is_interactive and not yes:
        await terminal.require_confirmation(f"Erase the Bot {name}, with its configurations and secrets?")
    bot = await terminal.run_command("remove_bot", bot=name)
    await terminal.print_stdout(f"Removed {bot.name}.")


@bot_app.command("token")
async def set_telegram_token(
    ctx: typer.Context,
    name: BotName,
    clear: Annotated[bool, typer.Option("--clear", help="Erase the saved token.")] = False,
) -> None:
    """Save the Telegram token for sending a Bot's files. Asks for it, or reads standard input."""
    terminal = get_terminal(ctx)
    telegram_token = None if clear else await terminal.prompt_secret("Telegram token")
    bot = await terminal.run_command("set_telegram_token", bot=name, token=telegram_token)
    await terminal.print_stdout(f"{'Erased' if clear else 'Saved'} the Telegram token of {bot.name}.")


@plugin_app.command("test")
async def check_plugin(
    ctx: typer.Context, plugin: PluginName, bot: BotOption = "default", as_json: JsonFlag = False
) -> int:
    """Test a Bot's saved configuration of a session plugin."""
    terminal = get_terminal(ctx)
    result = await terminal.run_command("check_bot_plugin", bot=bot, pluginId=plugin)
    if as_json:
        await terminal.print_json(result)
    elif result.error:
        await terminal.print_stderr(result.error.message)
    elif not result.success:
        await terminal.print_stderr(
            "The plugin's check failed. Review its settings with `hostactors plugin config`."
        )
    elif result.method == "check":
        await terminal.print_stdout("The plugin's check passed.")
    else:
        await terminal.print_stdout(
            "A session starts. The plugin has no check, so no connection or login was tested."
        )
    return 0 if result.success else 1


@plugin_app.command("output")
async def show_plugin_output(ctx: typer.Context, plugin: PluginName, bot: BotOption = "default") -> None:
    """Show a session plugin's recent output and exceptions. The text is untrusted."""
    terminal = get_terminal(ctx)
    text = (await terminal.run_command("get_plugin_output", bot=bot, pluginId=plugin))["output"]
    if text:
        await terminal.print_stdout(text.rstrip("\n"))
    else:
        await terminal.print_stderr(
            "The plugin has produced no output since it was last changed or the host started."
        )


@plugin_app.command("confine")
async def confine_plugin(ctx: typer.Context, plugin: PluginName) -> None:
    """Restrict a session plugin to its directory and the network. This is the default."""
    terminal = get_terminal(ctx)
    confinement = await terminal.run_command("set_plugin_confinement", pluginId=plugin, confined=True)
    await terminal.print_stdout(f"{confinement.plugin_id} is confined to its directory and the network.")


@plugin_app.command("unconfine")
async def unconfine_plugin(ctx: typer.Context, plugin: PluginName) -> None:
    """Let a session plugin use your files and start programs."""
    terminal = get_terminal(ctx)
    confinement = await terminal.run_command("set_plugin_confinement", pluginId=plugin, confined=False)
    await terminal.print_stdout(
        f"{confinement.plugin_id} can now use all your files, every Bot's secrets too, and start programs."
    )


@plugin_app.command("login")
async def log_in_plugin(ctx: typer.Context, plugin: PluginName, bot: BotOption = "default") -> int:
    """Log a session plugin in to an account by QR code."""
    terminal = get_terminal(ctx)
    state = await terminal.run_command(
        "start_login",
        **make_revision_arguments(await terminal.run_command("get_bot_plugin", bot=bot, pluginId=plugin)),
    )
    try:
        with terminal.cancel_on_interrupt():
            await _print_qr_code(
                terminal, (await terminal.run_command("get_login_qr", loginId=state.id))["rows"]
            )
            await terminal.print_stdout(f"Scan this code in the platform's app. URL: {state.qr_url}")
            was_scanned = False
            while (polled_state := await terminal.run_command("poll_login", loginId=state.id)).qr_url:
                if polled_state.status == "scanned" and not was_scanned:
                    was_scanned = True
                    await terminal.print_stdout("Scanned. Confirm the login in the app.")
                await trio.sleep(SESSION_LIMITS.login_poll_interval_seconds)
    finally:
        with trio.CancelScope(shield=True):
            state = await terminal.run_command("cancel_login", loginId=state.id)
    if state.status != "connected":
        unknown_message = "The login may still be saved. Check with `hostactors plugin config`."
        await terminal.print_stderr(
            state.error.message if state.error else _LOGIN_ERROR_MESSAGES.get(state.status, unknown_message)
        )
        return 1
    disabled_note = (
        "" if state.bot_state.enabled else " The plugin is still disabled; see `hostactors plugin enable`."
    )
    await terminal.print_stdout(f"Logged in as {state.account.name}.{disabled_note}")
    return 0


async def _print_qr_code(terminal: RemoteTerminal, rows: list[str]) -> None:
    """Print two rows of modules on each line, so that the modules are square."""
    rows = rows + rows[-1:] * (len(rows) % 2)
    lines = (
        "".join(
            _HALF_BLOCKS[upper_module + lower_module]
            for upper_module, lower_module in zip(upper_row, lower_row, strict=True)
        )
        for upper_row, lower_row in zip(rows[::2], rows[1::2], strict=True)
    )
    # Scanners require dark modules on a light background, regardless of the terminal's theme.
    await terminal.write_raw(
        "".join((_BLACK_ON_WHITE if terminal.is_terminal else "{}\n").format(line) for line in lines)
    )
