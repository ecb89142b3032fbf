"""The implementation of `plugin config`, `enable` and `disable` for session plugins."""

from collections.abc import Sequence
from typing import Any

from hostactors.cli.inputs import parse_object
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.contract.schema import FieldError, parse_argument_text
from hostactors.session_plugins.instance import BotPluginState, format_shell_command
from hostactors.session_plugins.manifest import Field
from hostactors.util.errors import RefusedError


async def configure_plugin(
    terminal: RemoteTerminal,
    plugin_id: str,
    bot: str | None,
    pairs: Sequence[str],
    input: str | None,
    unset: Sequence[str],
) -> None:
    """Save any given settings and print the configuration. A name without `=` prompts for its value."""
    state: BotPluginState = await terminal.run_command("get_bot_plugin", bot=bot, pluginId=plugin_id)
    document = parse_object(await terminal.read_file(input), "The configuration") if input else {}
    updates: dict[str, Any] = {_get_field(state, name).key: value for name, value in document.items()}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        field = _get_field(state, name)
        if not equals:
            label = field.label if field.secret else f"{field.label} ({field.describe_valid_values()})"
            text = await terminal.prompt_setting(field.key, label, secret=bool(field.secret))
        updates[field.key] = _parse_value(field, text)
    updates |= {_get_field(state, name).key: None for name in unset}
    if updates or input:
        fields = state.manifest.fields
        values = {key: value for key, value in updates.items() if not fields[key].secret}
        secrets = {key: value for key, value in updates.items() if fields[key].secret}
        state = await _save_configuration(
            terminal, state, configuration={"values": values, "secrets": secrets}
        )
    await _print_configuration(terminal, state)
    await terminal.print_stderr(_format_status(state))


async def set_plugin_enabled(
    terminal: RemoteTerminal, plugin_id: str, bot: str | None, enabled: bool, yes: bool = False
) -> None:
    """Enable or disable a plugin for `bot`. Enabling prompts to accept a pending review."""
    state: BotPluginState = await terminal.run_command("get_bot_plugin", bot=bot, pluginId=plugin_id)
    accepted_arguments = None
    if enabled and state.needs_review:
        await _print_configuration(terminal, state)
        question = (
            f"{state.plugin_id} has changed. Give this configuration to version {state.manifest.version}?"
        )
        if not yes:
            await terminal.require_confirmation(question, "needs_review")
        accepted_arguments = dict[str, object]()
    await terminal.print_stdout(
        _format_status(
            await _save_configuration(terminal, state, enabled=enabled, configuration=accepted_arguments)
        )
    )


async def _save_configuration(
    terminal: RemoteTerminal, state: BotPluginState, **changes: object
) -> BotPluginState:
    saved: BotPluginState = await terminal.run_command(
        "save_bot_plugin", **make_revision_arguments(state), **changes
    )
    return saved


def make_revision_arguments(state: BotPluginState) -> dict[str, object]:
    """Return the command arguments that make a change conditional on the revision in `state`."""
    return {
        "bot": state.bot,
        "pluginId": state.plugin_id,
        "expectedRevision": state.revision,
        "manifestHash": state.manifest_hash,
    }


def _get_field(state: BotPluginState, name: str) -> Field:
    fields = state.manifest.fields
    field = fields.get(name) or {key.lower(): candidate for key, candidate in fields.items()}.get(
        name.strip().lower()
    )
    if field is None:
        # Do not echo `name`: it may be part of an unquoted secret.
        valid_keys = ", ".join(fields) or "none"
        raise RefusedError(
            "invalid_configuration",
            f"One of the names is not a setting of {state.plugin_id}. Valid names: {valid_keys}. "
            "Quote a value that has spaces.",
        )
    return field


def _parse_value(field: Field, text: str) -> object:
    if field.type == "select":
        values = [option.value for option in field.options or ()]
        matches = [value for value in values if value.casefold() == text.strip().casefold()]
        return matches[0] if len(matches) == 1 else text
    try:
        return text if field.is_text else parse_argument_text(text, {"type": field.type}, field.key)
    except FieldError:
        raise RefusedError(
            "invalid_configuration", f"{field.key} must be {field.describe_valid_values()}."
        ) from None


async def _print_configuration(terminal: RemoteTerminal, state: BotPluginState) -> None:
    saved = state.configuration
    display_values = saved.values | dict.fromkeys(saved.configured_secrets, "(saved)")
    rows = [
        (
            field.key,
            display_values.get(field.key, "(required)" if field.required else ""),
            "secret" if field.secret else "text" if field.is_text else field.describe_valid_values(),
            f"{field.label}. {field.description}" if field.description else field.label,
        )
        for field in state.manifest.config
    ]
    if rows:
        await terminal.print_table(("name", "value", "type", "description"), rows)


def _format_status(state: BotPluginState) -> str:
    prefix, enable_command = (
        f"{state.plugin_id} is",
        format_shell_command("enable", state.plugin_id, state.bot),
    )
    if not state.enabled:
        return f"{prefix} disabled for the Bot {state.bot}. Enable it with {enable_command}."
    if state.needs_review:
        return f"{prefix} stopped for the Bot {state.bot} until you accept its changes with {enable_command}."
    error_suffix = f" {state.runtime.error.message}" if state.runtime.error else ""
    return f"{prefix} enabled for the Bot {state.bot}.{error_suffix}"
