"""The `open`, `extension` and `routes` commands."""

from typing import Annotated

import typer

from hostactors.cli.app import JsonFlag, app, get_terminal
from hostactors.util.errors import RefusedError

_PAIRING_STEPS = """\
The extension is in {offer.folder}

In the browser profile that you want to use:
  1. Open chrome://extensions and switch on "Developer mode".
  2. Press "Load unpacked" and choose that directory.
  3. Open the extension's "Details" and switch on "Allow User Scripts".
  4. Click the extension in the toolbar and paste this code:

     {offer.code}

The code works once, within {offer.valid_minutes} minutes, and labels the profile "{offer.profile}".
Check the result with `hostactors routes`."""
_NO_WINDOW_MESSAGE = (
    "No window is shown: the browser is headless. To get one, run `hostactors open` in a terminal with a "
    "working display while no call is in progress. If the host or the browser was started with --headless, "
    "restart it without that option first."
)
_STATE_MESSAGES = {
    "ready": "is ready. `hostactors ops {}` lists what it can do.",
    "login_required": "is waiting for you to log in there.",
    "loading": "is not ready yet. `hostactors doctor {}` reports the cause.",
}


@app.command("open")
async def open_page(
    ctx: typer.Context,
    url: Annotated[str, typer.Argument(help="An HTTP or HTTPS URL.")],
    as_json: JsonFlag = False,
) -> None:
    """Open a tab in the host's browser, where you can log in, or focus the existing tab."""
    terminal = get_terminal(ctx)
    opened_page = await terminal.run_command("open_page", url=url)
    if opened_page.headless and not as_json:
        await terminal.print_stderr(_NO_WINDOW_MESSAGE)
    if as_json:
        await terminal.print_json(opened_page)
        return
    for plugin in opened_page.plugins:
        await terminal.print_stdout(
            f"{plugin.plugin_id} {_STATE_MESSAGES[plugin.state].format(plugin.plugin_id)}"
        )
    if not opened_page.plugins:
        await terminal.print_stdout(
            "The page loaded, but no plugin offers operations there. Install one, or let one run on this "
            "site with `hostactors plugin sites ID --add HOST`."
        )


@app.command("extension")
async def pair_extension(
    ctx: typer.Context,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="The label for this browser profile.")
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="DIR", help="The output directory.")] = None,
    revoke: Annotated[str | None, typer.Option(metavar="NAME", help="Unpair this profile instead.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write the browser extension and print the steps to pair it with your own browser."""
    terminal = get_terminal(ctx)
    if revoke is not None:
        if profile or to:
            raise RefusedError("invalid_arguments", "--revoke cannot be combined with --profile or --to.")
        await terminal.run_command("revoke_extension", profile=revoke)
        await (
            terminal.print_json({"revoked": revoke})
            if as_json
            else terminal.print_stdout(f"Unpaired {revoke}.")
        )
        return
    output_directory = to and str(terminal.cwd / to)
    offer = await terminal.run_command("pair_extension", profile=profile, folder=output_directory)
    await (
        terminal.print_json(offer) if as_json else terminal.print_stdout(_PAIRING_STEPS.format(offer=offer))
    )
    plugins = await terminal.run_command("list_plugins")
    if observer_ids := [
        plugin.plugin_id for plugin in plugins if plugin.page and plugin.page.observes_traffic
    ]:
        await terminal.print_stderr(
            f"The extension cannot show traffic to plugins. These need it: {', '.join(observer_ids)}."
        )


@app.command("routes")
async def show_routes(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """Show the host's browser, each paired profile and the proxy."""
    terminal = get_terminal(ctx)
    status = await terminal.run_command("route_status")
    if as_json:
        await terminal.print_json(status)
        return
    devtools, extension, proxy = status.devtools, status.extension, status.proxy
    profiles = [
        ("extension", profile.label, profile.state, extension.problem or profile.problem)
        for profile in extension.profiles
    ]
    rows = [
        (
            "devtools",
            devtools.endpoint or "own browser",
            devtools.state,
            devtools.problem or devtools.browser,
        ),
        *(profiles or [("extension", "", "unpaired", "")]),
        (
            "proxy",
            f"127.0.0.1:{proxy.port}" if proxy.port else "",
            proxy.state,
            proxy.problem or proxy.certificate,
        ),
    ]
    await terminal.print_table(("route", "where", "state", "detail"), rows)
