"""The command-line parser. Parsing has no effects: it returns a job that a runner executes."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, cast

import typer

from hostactors.cli import commands
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.ipc.terminal import EXIT_NO_HOST, EXIT_UNKNOWN, EXIT_USAGE
from hostactors.util.errors import RefusedError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]

#: The help lists these commands first, in this order.
_COMMON_COMMANDS = (
    "demo",
    "open",
    "ops",
    "call",
    "pages",
    "history",
    "show",
    "cancel",
    "resources",
    "download",
)
_HELP_COLUMNS_MAX = 100
_EXIT_CODES = {
    "invalid_arguments": EXIT_USAGE,
    "unavailable": EXIT_NO_HOST,
    "unauthorized": EXIT_NO_HOST,
    "outcome_unknown": EXIT_NO_HOST,
    "incomplete": EXIT_UNKNOWN,
}
_BLANK_ARGUMENT = re.compile(r"(--[\w-]+=)?\s*")


def create_group(help: str) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": _HELP_COLUMNS_MAX},
    )


app = create_group("Typed operations in your logged-in browser tabs. To get started, run `hostactors demo`.")
plugin_app = create_group("Install, configure and write plugins.")
bot_app = create_group("Manage Bots, the named configurations of session plugins.")
app.add_typer(plugin_app, name="plugin")
app.add_typer(bot_app, name="bot")
cli_app = create_group("Run the MCP commands with JSON arguments and output. Never starts a host.")
app.add_typer(cli_app, name="cli")


@dataclass
class LocalJob:
    run: Callable[[], int | None]


RemoteJob = Coroutine[Any, Any, int | None]


def run_without_host[**P](function: Callable[P, int | None]) -> Callable[P, LocalJob]:
    """Mark a command that runs in the user's process and needs no host."""

    @functools.wraps(function)
    def create_job(*args: P.args, **kwargs: P.kwargs) -> LocalJob:
        return LocalJob(lambda: function(*args, **kwargs))

    return create_job


def get_terminal(ctx: typer.Context) -> RemoteTerminal:
    return cast(RemoteTerminal, ctx.obj)


def parse_command_line(argv: list[str], terminal: RemoteTerminal | None) -> LocalJob | RemoteJob | int:
    """Return the job for `argv`, or an exit code if parsing completed the command, as for `--help`."""
    if argv[:1] != ["cli"]:  # The JSON commands validate their arguments by schema.
        _reject_blank_arguments(argv)
    try:
        tree = get_command_tree(include_json_commands=terminal is not None or argv[:1] == ["cli"])
        width = terminal and min(terminal.columns, _HELP_COLUMNS_MAX)
        job = tree.main(argv, "hostactors", standalone_mode=False, obj=terminal, terminal_width=width)
    except typer.TyperException as error:
        message = error.format_message()
        context = getattr(error, "ctx", None)
        if context is not None and not message.startswith("Usage:"):
            punctuation = "" if message.endswith((".", "?")) else "."
            message = f"{message}{punctuation} See `{context.command_path} --help`."
        raise RefusedError("invalid_arguments", message) from None
    return cast("LocalJob | RemoteJob | int", job)


def _reject_blank_arguments(argv: list[str]) -> None:
    """Reject blank arguments, so that an unset shell variable cannot drop a key or select a directory."""
    for previous_argument, argument in zip(["hostactors", *argv], argv, strict=False):
        if _BLANK_ARGUMENT.fullmatch(argument):
            # Name only an option in the error: any other argument may be a secret.
            option = argument.partition("=")[0].strip() or (
                previous_argument if re.fullmatch(r"--[\w-]+", previous_argument) else ""
            )
            argument_label = f"The argument after {option}" if option else "An argument"
            raise RefusedError(
                "invalid_arguments", f"{argument_label} is empty. If it is a shell variable, set it."
            )


def get_exit_code(error: RefusedError) -> int:
    return _EXIT_CODES.get(error.code, 1)


@functools.cache
def get_command_tree(*, include_json_commands: bool) -> Any:
    """Import the commands and return the root. The JSON commands import most of the host."""
    for module in pkgutil.iter_modules(commands.__path__):
        if include_json_commands or module.name != "json_commands":
            importlib.import_module(f"{commands.__name__}.{module.name}")
    tree: Any = typer.main.get_command(app)
    tree.commands = {name: tree.commands[name] for name in _COMMON_COMMANDS} | tree.commands
    return tree


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    pass  # Declared only for the help text. `__main__` handles --version.
