"""The `ops` and `pages` commands."""

import shlex
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import typer

from hostactors.cli.app import JsonFlag, app, get_terminal
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.cli.text import format_cell
from hostactors.contract.views import OperationInfo, PageSession
lazy from hostactors.session_plugins.tools import OfferedTool

_MATCHES_MAX = 40
#: Limits an unfiltered listing on a terminal. An import can add thousands of operations.
_TERMINAL_ROWS_MAX = 200


class _Definition(msgspec.Struct, rename="camel"):
    """The fields of an operation's definition that `ops` prints."""

    name: str
    input_schema: dict[str, Any]
    effects: tuple[str, ...]
    description: str = ""
    requires_login: bool = False
    examples: tuple[dict[str, Any], ...] = ()


_decode_definition = msgspec.json.Decoder(_Definition).decode


@app.command("ops")
async def list_operations(
    ctx: typer.Context,
    terms: Annotated[list[str] | None, typer.Argument(metavar="WORDS")] = None,
    bot: Annotated[str | None, typer.Option(metavar="NAME", help="List only this Bot's tools.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List or search the operations and tools that you can call.

    `ops PLUGIN NAME` shows one in full.
    """
    terminal, terms = get_terminal(ctx), [term for phrase in terms or () for term in phrase.split()]
    operations: list[OperationInfo] = []
    if bot is None:
        limit = (
            _MATCHES_MAX if terms else _TERMINAL_ROWS_MAX if terminal.is_terminal and not as_json else None
        )
        operations = await terminal.run_command(
            "list_plugin_operations", query=" ".join(terms) or None, limit=limit
        )
    exact_matches = [info for info in operations if _is_exact_match(terms, info.plugin_id, info.operation_id)]
    if len(exact_matches) == 1:
        info = await terminal.run_command(
            "get_plugin_operation",
            pluginId=exact_matches[0].plugin_id,
            operationId=exact_matches[0].operation_id,
        )
        await (terminal.print_json([info]) if as_json else _print_operation(terminal, info))
    elif as_json:
        await terminal.print_json(operations if bot is None else await _find_tools(terminal, bot, terms))
    else:
        await _print_listing(terminal, terms, operations, await _find_tools(terminal, bot, terms))


@app.command("pages")
async def list_pages(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """List the page sessions and their states."""
    terminal = get_terminal(ctx)
    sessions: list[PageSession] = await terminal.run_command("list_page_sessions")
    if as_json:
        await terminal.print_json(sessions)
    elif not sessions:
        await terminal.print_stderr("No tab runs a plugin. Open a plugin's site with `hostactors open URL`.")
    else:
        header = ["page", "plugin", "state", "login", "title", "url"]
        rows = [
            [
                page.page_session_id,
                page.plugin_id,
                _format_page_state(page),
                page.login,
                page.title,
                page.page_url,
            ]
            for page in sessions
        ]
        if any(session.profile for session in sessions):
            header.append("profile")
            rows = [[*row, session.profile] for row, session in zip(rows, sessions, strict=True)]
        await terminal.print_table(header, rows)


async def _print_listing(
    terminal: RemoteTerminal, terms: list[str], operations: list[OperationInfo], tools: list[OfferedTool]
) -> None:
    exact_matches = [tool for tool in tools if _is_exact_match(terms, tool.plugin_id, tool.name)]
    if len(exact_matches) == 1:
        await terminal.print_stdout(
            f"{exact_matches[0].plugin_id} {exact_matches[0].name}: {_get_tool_description(exact_matches[0])}"
        )
        await _print_inputs(terminal, exact_matches[0].input_schema)
    elif rows := [*map(_format_operation_row, operations), *map(_format_tool_row, tools)]:
        await terminal.print_table(("plugin", "operation", "input", "tab", "does"), rows)
        if terms and len(operations) == _MATCHES_MAX:
            await terminal.print_stderr(
                f"These are the best {_MATCHES_MAX}. Add a search term to narrow them."
            )
        elif terminal.is_terminal and len(operations) == _TERMINAL_ROWS_MAX:
            await terminal.print_stderr(
                f"These are the first {_TERMINAL_ROWS_MAX}. Add search terms, or `| less` for all."
            )
    else:
        await terminal.print_stderr(
            "No operation matches. `hostactors plugin list` shows the plugins, and `hostactors console` "
            "those whose automation is off."
        )


async def _find_tools(terminal: RemoteTerminal, bot: str | None, terms: list[str]) -> list[OfferedTool]:
    listing = await terminal.run_command("list_bot_tools", bot=bot)
    for skipped_plugin in listing.skipped:
        await terminal.print_stderr(skipped_plugin.message)
    return [
        tool
        for tool in listing.tools
        if all(
            term.casefold() in f"{tool.plugin_id} {tool.name} {tool.description}".casefold() for term in terms
        )
    ]


async def _print_operation(terminal: RemoteTerminal, info: OperationInfo) -> None:
    definition = _decode_definition(info.definition)
    login_note = " It needs a login." if definition.requires_login else ""
    await terminal.print_stdout(
        f"{info.plugin_id} {info.operation_id}: {definition.description or definition.name}"
    )
    await terminal.print_stdout(f"Effects: {', '.join(definition.effects)}.{login_note}")
    await _print_inputs(terminal, definition.input_schema)
    for example in definition.examples:
        pairs = (f"{name}={format_cell(value)}" for name, value in example.items())
        await terminal.print_stdout(
            f"Example: hostactors call {shlex.join([info.plugin_id, info.operation_id, *pairs])}"
        )


async def _print_inputs(terminal: RemoteTerminal, schema: dict[str, Any]) -> None:
    rows = [
        (
            name,
            field_schema.get("enum") or field_schema.get("type", "any"),
            "yes" if name in schema.get("required", ()) else "no",
            field_schema.get("description"),
        )
        for name, field_schema in schema.get("properties", {}).items()
        if isinstance(field_schema, dict)
    ]
    if rows:
        await terminal.print_table(("input", "type", "required", "about"), rows)
    else:
        await terminal.print_stdout("It takes no input.")


def _is_exact_match(terms: Sequence[str], plugin_id: str, name: str) -> bool:
    """Return whether `terms` are a suffix of `plugin_id` followed by `name`."""
    return len(terms) == 2 and f".{plugin_id} {name}".casefold().endswith(
        f".{terms[0]} {terms[1]}".casefold()
    )


def _format_operation_row(info: OperationInfo) -> tuple[str, ...]:
    definition, tab = _decode_definition(info.definition), "ready" if info.available else "none"
    return info.plugin_id, info.operation_id, _format_signature(definition.input_schema), tab, definition.name


def _format_tool_row(tool: OfferedTool) -> tuple[str, ...]:
    return tool.plugin_id, tool.name, _format_signature(tool.input_schema), "", _get_tool_description(tool)


def _get_tool_description(tool: OfferedTool) -> str:
    return tool.description.removeprefix(f"[{tool.plugin_id}] ")


def _format_signature(schema: dict[str, Any]) -> str:
    required_names = schema.get("required", ())
    return " ".join(
        f"{name}=" if name in required_names else f"[{name}=]" for name in schema.get("properties", ())
    )


def _format_page_state(session: PageSession) -> str:
    if not session.connected:
        return "away"
    return "busy" if session.held_by else "ready" if session.ready else "unready"
