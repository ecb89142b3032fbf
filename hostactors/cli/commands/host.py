"""The `serve`, `status`, `stop` and `mcp` commands."""

import sys
from typing import Annotated

import typer

from hostactors.cli.app import JsonFlag, app, get_command_tree, get_terminal, run_without_host
from hostactors.cli.inputs import parse_timeout
from hostactors.ipc.connection import ALREADY_RUNNING
from hostactors.ipc.relay import run_relay
from hostactors.util.data_directory import DataDirectory
from hostactors.util.errors import RefusedError
lazy from hostactors.browsers import RouteOptions
lazy from hostactors.cli.remote_runner import run_shell
lazy from hostactors.commands.services import Services
lazy from hostactors.daemon import serve as process
lazy from hostactors.mcp_server.offline import start_offline_server


@app.command("serve")
@run_without_host
def serve_host(
    headless: Annotated[
        bool, typer.Option("--headless", help="Launch the browser without a window.")
    ] = False,
    cdp: Annotated[
        str, typer.Option(metavar="URL", help="Attach to a browser's debugging endpoint instead.")
    ] = "",
    proxy: Annotated[
        int | None, typer.Option(metavar="PORT", min=1, max=65535, help="Also run the proxy route.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="The API's port. Default: the previous port."),
    ] = None,
    background: Annotated[bool, typer.Option("--background", hidden=True)] = False,
) -> int:
    """Run the host in the foreground. Other commands start it automatically."""

    def report_listening(services: Services) -> None:
        if background:
            process.release_terminal()
        else:
            directory = services.data_directory.location
            print(
                f"Listening on {services.url}, with its data in {directory}. Ctrl-C stops it.",
                flush=True,
            )

    get_command_tree(include_json_commands=True)
    try:
        process.run_host(
            DataDirectory(),
            RouteOptions(headless=headless, cdp_url=cdp, proxy_port=proxy),
            port,
            run_shell,
            report_listening,
        )
    except RefusedError as error:
        if not (background and error.code == "already_running"):
            raise
        print(error, file=sys.stderr)
        return ALREADY_RUNNING
    return 0


@app.command("status")
async def show_status(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """Show the host's address and load. Exits 3 if no host is running."""
    terminal = get_terminal(ctx)
    host = await terminal.run_command("get_status")
    if as_json:
        await terminal.print_json(host)
        return
    await terminal.print_stdout(
        f"hostactors {host.version} runs at {host.url} (process {host.pid}), with its data in {host.home}.\n"
        f"Plugins: {host.plugins}. Pages: {host.pages}. Calls: {host.running} running, {host.queued} queued."
    )
    if host.storage_fault:
        await terminal.print_stdout(
            f"Database writes are failing ({host.storage_fault}). Free disk space or check permissions."
        )


@app.command("stop")
async def stop_host(ctx: typer.Context) -> None:
    """Stop the host and wait for it to exit. Calls in flight end as interrupted."""
    await get_terminal(ctx).run_command("stop_host")


@app.command("mcp")
@run_without_host
def serve_mcp(
    stdio: Annotated[bool, typer.Option("--stdio", help="Serve on standard input and output.")] = False,
    bot: Annotated[
        str, typer.Option(metavar="NAME", help="Serve this Bot's tools instead of the host's.")
    ] = "",
    admin: Annotated[bool, typer.Option("--admin", help="With --bot: include its admin tools.")] = False,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Allow only tools and operations that read.")
    ] = False,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The timeout of a request, not its execution. At most 5m."),
    ] = None,
    session_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="Use this session file's host, and never start one.")
    ] = None,
) -> int:
    """Serve MCP to an agent. The host also serves Streamable HTTP, at /mcp."""
    if not stdio:
        raise RefusedError(
            "invalid_arguments", "--stdio is required. For HTTP, add /mcp to the URL in `hostactors status`."
        )
    if admin and not bot:
        raise RefusedError("invalid_arguments", "--admin requires --bot NAME.")
    timeout_seconds = None if timeout is None else parse_timeout(timeout)
    options = {"bot": bot, "admin": admin, "read_only": read_only, "timeout_seconds": timeout_seconds}
    if session_file and not bot:
        return run_relay(DataDirectory(), options, session_file, lambda: start_offline_server(read_only))
    return run_relay(DataDirectory(), options, session_file)
