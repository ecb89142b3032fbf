"""The `console` command."""

from typing import Annotated

import typer

from hostactors.cli.app import app, get_terminal
from hostactors.limits.console import CONSOLE_LIMITS


@app.command("console")
async def open_console(
    ctx: typer.Context,
    print_only: Annotated[bool, typer.Option("--print", help="Only print the link.")] = False,
) -> None:
    """Open the web console with a single-use link."""
    terminal = get_terminal(ctx)
    await terminal.print_stdout(await terminal.run_command("create_console_link"))
    if not print_only:
        # Use a separate, restricted link: other users can read the browser's command line.
        is_opened = await terminal.open_browser(
            await terminal.run_command("create_console_link", ownUserOnly=True)
        )
        instruction = (
            "Opened in your browser. If it is locked, open this link."
            if is_opened
            else "Open this link in a browser."
        )
        await terminal.print_stderr(
            f"{instruction} It works once, within {CONSOLE_LIMITS.link_seconds // 60} minutes."
        )
