"""The `plugin` commands for authors. All except `dev` run without a host."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal
lazy import logging
lazy import shlex

import typer
lazy import trio

from hostactors.cli.app import get_terminal, plugin_app, run_without_host
from hostactors.cli.commands.plugins import BotOption, YesFlag
from hostactors.cli.text import strip_control_sequences
from hostactors.util.errors import RefusedError
lazy from hostactors.authoring import scaffold
lazy from hostactors.authoring.lint import (
    check_code,
    format_lint_result,
    list_warnings,
    read_packages,
    read_single_package,
)
lazy from hostactors.authoring.pack import pack_plugin
lazy from hostactors.authoring.replay import replay_fixture
lazy from hostactors.authoring.scaffold import generate_type_files
lazy from hostactors.cli.plugin_dev import watch_plugin
lazy from hostactors.installations.file_tree import write_tree

PluginDirectory = Annotated[
    Path, typer.Argument(metavar="DIR", help="The plugin's directory.", show_default=False)
]

_WORKING_DIRECTORY = Path()


@plugin_app.command("create")
@run_without_host
def create_plugin(
    directory: PluginDirectory = _WORKING_DIRECTORY,
    plugin_id: Annotated[str | None, typer.Argument(metavar="ID", help="Default: local.DIR.")] = None,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Default: DIR.")] = None,
    kind: Annotated[
        Literal["page", "session"], typer.Option(help="page runs in a tab, session in Node.")
    ] = "page",
    host: Annotated[
        str, typer.Option("--host", metavar="HOST", help="A page plugin's site.")
    ] = "example.com",
) -> None:
    """Create a working plugin, with types and a fixture, in an empty directory."""
    with _convert_os_errors():
        created_id = scaffold.create_plugin(directory.resolve(), kind, plugin_id, name, host)
    print(f"Created {created_id}. Try it with `hostactors plugin dev {shlex.quote(str(directory))}`.")


@plugin_app.command("types")
@run_without_host
def write_types(directory: PluginDirectory = _WORKING_DIRECTORY) -> None:
    """Write this version's TypeScript declarations and JSON Schemas into DIR/types."""
    files = generate_type_files(trio.run(read_single_package, directory.resolve()).kind)
    with _convert_os_errors():
        write_tree(files, directory)
    print("\n".join(str(directory / path) for path in files))


@plugin_app.command("lint")
@run_without_host
def lint_plugin(directory: PluginDirectory = _WORKING_DIRECTORY) -> None:
    """Check a plugin's manifest, files and syntax without running its code."""
    print("\n".join(_lint_directory(directory.resolve())))


def _lint_directory(directory: Path) -> list[str]:
    packages = trio.run(read_packages, directory)
    for package in packages:
        for note in list_warnings(package):
            _print_stderr(f"warning: {note}")
    trio.run(check_code, packages)
    return [format_lint_result(package) for package in packages]


@plugin_app.command("pack")
@run_without_host
def write_archive(
    directory: PluginDirectory = _WORKING_DIRECTORY,
    output: Annotated[
        Path | None, typer.Argument(metavar="OUT", help="Default: DIR/dist/plugin.zip.")
    ] = None,
) -> None:
    """Lint a plugin, and write a ZIP file of it that `plugin install` accepts."""
    output = output or directory / "dist" / "plugin.zip"
    if output.suffix.lower() != ".zip":
        raise RefusedError("invalid_arguments", f"OUT must be a file name that ends in .zip, got {output}.")
    _lint_directory(directory.resolve())
    with _convert_os_errors():
        trio.run(pack_plugin, directory.resolve(), output.resolve())
    print(output)


@plugin_app.command("replay")
@run_without_host
def replay_fixtures(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The plugin's directory.")],
    fixtures: Annotated[list[Path], typer.Argument(metavar="FIXTURE", help="JSON or YAML files.")],
) -> None:
    """Run a plugin's code on recorded input without a browser, and compare with the expected output."""
    logging.basicConfig(level=logging.ERROR)  # The host's warnings would duplicate the plugin's output.
    for fixture in fixtures:
        trio.run(replay_fixture, directory.resolve(), fixture, _print_stderr)
        print("fixture passed")


@plugin_app.command("dev")
async def develop_plugin(
    ctx: typer.Context,
    directory: PluginDirectory = _WORKING_DIRECTORY,
    bot: BotOption = None,
    yes: YesFlag = False,
) -> None:
    """Install a plugin, reload it on each save, and print its logs and raw errors."""
    terminal = get_terminal(ctx)
    await watch_plugin(terminal, (terminal.cwd / directory).resolve(), bot, yes=yes)


def _print_stderr(text: str) -> None:
    print(strip_control_sequences(text), file=sys.stderr)


@contextmanager
def _convert_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RefusedError("storage_failed", f"Cannot use {error.filename}: {error.strerror}.") from None
