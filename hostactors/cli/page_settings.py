"""The implementation of `plugin config` for page plugins."""

from collections.abc import Sequence
from typing import Any

import msgspec

from hostactors.cli.inputs import parse_object, parse_pairs
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.page_plugins.views import PluginDetail


async def configure_plugin(
    terminal: RemoteTerminal,
    plugin: PluginDetail,
    pairs: Sequence[str],
    input: str | None,
    unset: Sequence[str],
) -> None:
    """Save any given settings and print them all. A name without `=` prompts for its value."""
    plugin_id = plugin.summary.plugin_id
    schema = msgspec.json.decode(plugin.manifest).get("settingsSchema", {})
    properties: dict[str, Any] = schema.get("properties", {})
    values = parse_object(await terminal.read_file(input), "--input") if input else {}
    assignments = [await _prompt_if_unassigned(terminal, pair, properties) for pair in pairs]
    values |= parse_pairs(assignments, schema, f"`hostactors plugin config {plugin_id}` shows each setting.")
    if values := values | dict.fromkeys(unset):
        plugin = await terminal.run_command("save_plugin_settings", pluginId=plugin_id, values=values)
        await terminal.print_stderr("Saved. Reload open tabs to apply the change.")
    if not properties:
        await terminal.print_stdout(f"{plugin_id} has no settings.")
        return
    display_values = plugin.settings | dict.fromkeys(plugin.configured_secrets, "(set)")
    rows = [
        (key, display_values.get(key), setting.get("enum") or setting.get("type"), _get_description(setting))
        for key, setting in properties.items()
    ]
    await terminal.print_table(("name", "value", "type", "description"), rows)


async def _prompt_if_unassigned(terminal: RemoteTerminal, pair: str, properties: dict[str, Any]) -> str:
    if pair not in properties:
        return pair
    is_secret = properties[pair].get("x-sensitive", False)
    return f"{pair}={await terminal.prompt_setting(pair, pair, secret=is_secret)}"


def _get_description(setting: dict[str, Any]) -> object:
    locales = setting.get("x-locales", {})
    translation = locales.get("en") or next(iter(locales.values()), None)
    texts = setting | (translation if isinstance(translation, dict) else {})
    return texts.get("description") or texts.get("name") or texts.get("title")
