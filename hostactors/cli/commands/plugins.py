"""The `plugin` commands that install and configure page and session plugins."""

from typing import Annotated

import typer

from hostactors.cli.app import JsonFlag, get_terminal, plugin_app
from hostactors.util.errors import RefusedError
lazy from hostactors.cli import bot_configuration, page_settings
lazy from hostactors.cli.remote_terminal import RemoteTerminal
lazy from hostactors.cli.reviews import confirm_and_apply_review, resolve_source
lazy from hostactors.installer.review import Review
lazy from hostactors.page_plugins.views import PluginDetail, PluginSummary

PluginId = Annotated[str, typer.Argument(metavar="ID", help="A plugin's ID, or a unique suffix of it.")]
YesFlag = Annotated[bool, typer.Option("--yes", "-y", help="Approve without a prompt.")]
CommitOption = Annotated[str | None, typer.Option(metavar="SHA", help="The full SHA of a Git commit.")]
BotOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="For a session plugin: which Bot. [default: default]")
]

_RELOAD_HINT = "Reload open tabs to apply the change."


@plugin_app.command("install")
async def install_plugin(
    ctx: typer.Context,
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A directory, ZIP, .tgz, Git URL or built-in's ID.")
    ],
    commit: CommitOption = None,
    yes: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Review a plugin's permissions and install it. Also imports bb-sites and OpenTabs adapters."""
    terminal = get_terminal(ctx)
    review = await terminal.run_command(
        "review_plugin_install", source=resolve_source(terminal, source), commit=commit
    )
    installed_plugins = await confirm_and_apply_review(terminal, review, yes=yes)
    if as_json:
        await terminal.print_json(installed_plugins)
    elif len(installed_plugins) == 1:
        plugin = installed_plugins[0]
        await terminal.print_stdout(
            f"Installed {plugin.plugin_id} {plugin.version}. {_format_next_step(plugin)}"
        )
    else:
        await terminal.print_stdout(
            f"Installed {len(installed_plugins)} plugins. {_RELOAD_HINT} "
            "`hostactors ops WORDS` searches them."
        )


def _format_next_step(plugin: PluginSummary) -> str:
    name = plugin.plugin_id
    if plugin.page is None:
        return f"Set it up with `hostactors plugin config {name}`, then `hostactors plugin enable {name}`."
    if not plugin.page.enabled:
        return f"It is disabled until you run `hostactors plugin enable {name}`."
    if not plugin.page.domains and not plugin.page.sites:
        return f"It has no site until you run `hostactors plugin sites {name} --add HOST`."
    return (
        f"{_RELOAD_HINT} `hostactors ops {name}` lists its operations."
        if plugin.page.operation_count
        else _RELOAD_HINT
    )


@plugin_app.command("update")
async def update_plugin(
    ctx: typer.Context,
    plugin_id: PluginId,
    source: Annotated[
        str | None, typer.Argument(metavar="SOURCE", help="A new directory or archive.")
    ] = None,
    commit: CommitOption = None,
    yes: YesFlag = False,
) -> None:
    """Update a plugin to another commit or from its source. Prompts if it adds permissions."""
    terminal = get_terminal(ctx)
    location = source and resolve_source(terminal, source)
    review = await terminal.run_command(
        "review_plugin_update", pluginId=plugin_id, source=location, commit=commit
    )
    await _change_version(terminal, review, yes=yes)


@plugin_app.command("rollback")
async def roll_back_plugin(ctx: typer.Context, plugin_id: PluginId, yes: YesFlag = False) -> None:
    """Restore the version that a plugin had before its last update."""
    terminal = get_terminal(ctx)
    await _change_version(
        terminal, await terminal.run_command("review_plugin_rollback", pluginId=plugin_id), yes=yes
    )


async def _change_version(terminal: RemoteTerminal, review: Review, *, yes: bool) -> None:
    if not review.items:
        await terminal.print_stdout("Its source has not changed.")
        return
    (plugin,) = await confirm_and_apply_review(terminal, review, yes=yes)
    await terminal.print_stdout(
        f"{plugin.plugin_id} is now at {plugin.version}." + (f" {_RELOAD_HINT}" if plugin.page else "")
    )


@plugin_app.command("remove")
async def remove_plugin(ctx: typer.Context, plugin_id: PluginId) -> None:
    """Uninstall a plugin and interrupt its calls. History, resources and downloads are retained."""
    terminal = get_terminal(ctx)
    removed_plugin: PluginSummary = await terminal.run_command("remove_plugin", pluginId=plugin_id)
    await terminal.print_stdout(f"Removed {removed_plugin.plugin_id}.")


@plugin_app.command("list")
async def list_plugins(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """List the plugins."""
    terminal = get_terminal(ctx)
    plugins: list[PluginSummary] = await terminal.run_command("list_plugins")
    if as_json:
        await terminal.print_json(plugins)
        return
    rows = [
        (
            plugin.plugin_id,
            plugin.version,
            plugin.kind,
            _format_state(plugin),
            _format_sites(plugin),
            plugin.commit[:12] or plugin.source,
        )
        for plugin in plugins
    ]
    await terminal.print_table(("id", "version", "kind", "state", "sites", "source"), rows)


def _format_state(plugin: PluginSummary) -> str:
    if plugin.page is None:
        return "per Bot" if plugin.installed else "not installed"
    if not plugin.page.enabled:
        return "disabled"
    return "paused" if plugin.page.paused else "enabled" if _format_sites(plugin) else "no site yet"


def _format_sites(plugin: PluginSummary) -> str:
    return " ".join((*plugin.page.domains, *plugin.page.sites)) if plugin.page else ""


@plugin_app.command("enable")
async def enable_plugin(
    ctx: typer.Context, plugin_id: PluginId, bot: BotOption = None, yes: YesFlag = False
) -> None:
    """Enable a plugin. A session plugin is enabled for one Bot."""
    await _set_enabled(get_terminal(ctx), plugin_id, bot, enabled=True, yes=yes)


@plugin_app.command("disable")
async def disable_plugin(ctx: typer.Context, plugin_id: PluginId, bot: BotOption = None) -> None:
    """Disable a plugin and interrupt its calls. A session plugin is disabled for one Bot."""
    await _set_enabled(get_terminal(ctx), plugin_id, bot, enabled=False, yes=False)


async def _set_enabled(
    terminal: RemoteTerminal, name: str, bot: str | None, *, enabled: bool, yes: bool
) -> None:
    plugin = (await _get_plugin(terminal, name, bot)).summary
    if plugin.kind == "session":
        await bot_configuration.set_plugin_enabled(terminal, plugin.plugin_id, bot, enabled, yes=yes)
        return
    plugin = await terminal.run_command("set_plugin_enabled", pluginId=plugin.plugin_id, enabled=enabled)
    await terminal.print_stdout(
        f"Enabled {plugin.plugin_id}. {_format_next_step(plugin)}"
        if enabled
        else f"Disabled {plugin.plugin_id}."
    )


async def _get_plugin(terminal: RemoteTerminal, name: str, bot: str | None) -> PluginDetail:
    detail: PluginDetail = await terminal.run_command("get_plugin", pluginId=name)
    if detail.summary.kind == "page" and bot is not None:
        message = f"{detail.summary.plugin_id} is a page plugin, so --bot does not apply. Remove it."
        raise RefusedError("invalid_arguments", message)
    return detail


@plugin_app.command("sites")
async def change_sites(
    ctx: typer.Context,
    plugin_id: PluginId,
    add: Annotated[list[str] | None, typer.Option(metavar="HOST", help="Add a host.")] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="HOST", help="Remove an added host.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List, add or remove the hosts that a page plugin runs on."""
    terminal = get_terminal(ctx)
    plugin: PluginSummary = await terminal.run_command(
        "change_plugin_sites", pluginId=plugin_id, add=add, remove=remove
    )
    assert plugin.page is not None
    if as_json:
        await terminal.print_json({"domains": plugin.page.domains, "sites": plugin.page.sites})
        return
    rows = [(host, "its manifest") for host in plugin.page.domains] + [
        (host, "you") for host in plugin.page.sites
    ]
    await terminal.print_table(("host", "chosen by"), rows)
    if add or remove or not rows:
        await terminal.print_stderr(_format_next_step(plugin))


@plugin_app.command("config")
async def configure_plugin(
    ctx: typer.Context,
    plugin_id: PluginId,
    pairs: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME=VALUE", help="A NAME alone prompts for its value."),
    ] = None,
    input_file: Annotated[
        str | None,
        typer.Option("--input", metavar="FILE", help="Read values from a JSON object; - is stdin."),
    ] = None,
    unset: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Restore a default.")] = None,
    bot: BotOption = None,
) -> None:
    """Show or change a plugin's settings. Give a secret by prompt or --input, to keep it out of history."""
    terminal = get_terminal(ctx)
    plugin = await _get_plugin(terminal, plugin_id, bot)
    changes = (pairs or (), input_file, unset or ())
    if plugin.summary.kind == "session":
        await bot_configuration.configure_plugin(terminal, plugin.summary.plugin_id, bot, *changes)
    else:
        await page_settings.configure_plugin(terminal, plugin, *changes)
