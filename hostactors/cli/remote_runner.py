"""Runs a command line inside the host on behalf of the `ipc` client that sent it."""

import io
import logging
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import cast

import trio

from hostactors.cli.app import LocalJob, get_exit_code, parse_command_line
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.commands.dispatch import dispatch_command
from hostactors.commands.registry import Caller
from hostactors.commands.services import Services
from hostactors.daemon.shell_request import ShellRequest
from hostactors.ipc.terminal import format_error
from hostactors.util.errors import RefusedError, unwrap_exception_group
from hostactors_bridge.streams import LineStream

logger = logging.getLogger(__name__)

_EXIT_INTERRUPTED = 130


async def run_shell(
    services: Services, lines: LineStream, request: ShellRequest, authenticate: Callable[[], Caller]
) -> None:
    terminal = RemoteTerminal(
        lines, request, lambda caller, name, arguments: dispatch_command(services, caller, name, arguments)
    )
    async with trio.open_nursery() as nursery:
        nursery.start_soon(terminal.receive_responses, nursery.cancel_scope)
        try:
            await terminal.send_exit_code(
                await _run_command_line(services, terminal, request.argv, authenticate)
            )
        except trio.BrokenResourceError:
            logger.debug("the client disconnected before its command finished")
        nursery.cancel_scope.cancel()


async def _run_command_line(
    services: Services, terminal: RemoteTerminal, argv: list[str], authenticate: Callable[[], Caller]
) -> int | None:
    """Return the exit code, or None if the client must run the command in its own process."""
    try:
        terminal.caller = authenticate()
        with redirect_stdout(io.StringIO()) as help_text:
            job = parse_command_line(argv, terminal)
        if isinstance(job, int):
            await terminal.write_raw(help_text.getvalue())
            return job
        if isinstance(job, LocalJob):
            return None
        with terminal.cancel_on_interrupt():
            return await job or 0
        return _EXIT_INTERRUPTED
    except* RefusedError as errors:
        error = cast(RefusedError, unwrap_exception_group(errors))
    except* trio.BrokenResourceError:
        error = RefusedError("unavailable", "The client disconnected before the command finished.")
    except* Exception:
        logger.exception("`hostactors %s` failed", argv[0])
        error = RefusedError("operation_failed", f"Internal error. See {services.data_directory.log_file}.")
    await terminal.print_stderr(format_error(argv, error.code, error.message))
    return get_exit_code(error)
