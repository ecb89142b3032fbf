"""The `doctor` command. It runs in the host, or in the user's process if no host responds."""

from contextlib import closing
from typing import Annotated

import typer

from hostactors import __version__
from hostactors.cli.app import JsonFlag, LocalJob, RemoteJob, app
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.cli.text import format_json, strip_control_sequences
from hostactors.ipc.connection import Connection, NoHostError
from hostactors.util.data_directory import DataDirectory
lazy from hostactors.commands.doctor.checks import Check, Report, build_report


@app.command("doctor")
def run_doctor(
    ctx: typer.Context,
    plugin: Annotated[str, typer.Argument(help="Check only this page plugin.", show_default=False)] = "",
    as_json: JsonFlag = False,
) -> LocalJob | RemoteJob:
    """Check each component from the host to a page. Changes nothing; exits 1 if a check fails."""
    if ctx.obj is None:
        return LocalJob(lambda: _diagnose_locally(as_json=as_json))
    return _diagnose_in_host(ctx.obj, plugin.strip(), as_json=as_json)


async def _diagnose_in_host(terminal: RemoteTerminal, plugin: str, *, as_json: bool) -> int:
    if terminal.client_version == __version__:
        report = await terminal.run_command("diagnose", pluginId=plugin or None)
    else:
        message = (
            f"The host is version {__version__}, and this command is {terminal.client_version}. "
            "Run `hostactors stop`; the next command starts the matching version."
        )
        url = (await terminal.run_command("get_status")).url
        report = build_report([Check("host", "ok", url), Check("versions", "broken", message)])
    await terminal.print_stdout(_format_report(report, as_json=as_json))
    return 1 if report.broken else 0


def _diagnose_locally(*, as_json: bool) -> int:
    try:
        with closing(Connection(DataDirectory().session_file)):
            cause = "The host has just started. Run `hostactors doctor` again."
    except NoHostError as error:
        cause = str(error)
    print(_format_report(build_report([Check("host", "broken", cause)]), as_json=as_json))
    return 1


def _format_report(report: Report, *, as_json: bool) -> str:
    if as_json:
        return format_json(report)
    lines = [
        f"{check.status:<8} {check.link:<11} {check.message if check.status == 'ok' else ''}"
        for check in report.checks
    ]
    failed_check = next((check for check in report.checks if check.link == report.broken), None)
    summary = f"Broken: {failed_check.link}. {failed_check.message}" if failed_check else "All checks passed."
    return strip_control_sequences("\n".join([*map(str.rstrip, lines), "", summary]))
