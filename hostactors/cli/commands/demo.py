"""The `demo` command."""

from typing import Annotated

import typer

from hostactors.cli.app import app, run_without_host
lazy from hostactors.demo.tour import run_demo
lazy from hostactors_bridge.devtools.launch import has_display


@app.command("demo")
@run_without_host
def start_demo(
    headless: Annotated[
        bool, typer.Option("--headless", help="Show no browser window. The default without a display.")
    ] = False,
) -> None:
    """Run an example on a bundled local site, in a temporary data directory."""
    run_demo(headless=headless or not has_display())
