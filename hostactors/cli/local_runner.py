"""Runs a command line in the user's process: help, a local command, or one that must start a host."""

from hostactors.cli.app import LocalJob, get_exit_code, parse_command_line
from hostactors.cli.text import strip_control_sequences
from hostactors.ipc.connection import Connection, NoHostError, connect_if_running, connect_or_start
from hostactors.ipc.terminal import EXIT_NO_HOST, forward_command, get_session_file, print_error
from hostactors.util.data_directory import DataDirectory
from hostactors.util.errors import RefusedError

_NO_AUTOSTART_COMMANDS = ("status", "cli")


def run_locally(argv: list[str]) -> int:
    data_directory = DataDirectory()
    try:
        job = parse_command_line(argv, None)
        if isinstance(job, int):
            return job
        if isinstance(job, LocalJob):
            return job.run() or 0
        job.close()
        if argv[0] == "stop":
            if connection := connect_if_running(data_directory):
                return forward_command(data_directory, connection, argv) or 0
            return print_error(argv, "unavailable", "No host is running.", 0)
        if argv[0] in _NO_AUTOSTART_COMMANDS:
            return (
                forward_command(data_directory, Connection(get_session_file(data_directory, argv)), argv) or 0
            )
        return forward_command(data_directory, connect_or_start(data_directory), argv) or 0
    except RefusedError as error:
        return print_error(argv, error.code, strip_control_sequences(error.message), get_exit_code(error))
    except NoHostError as error:
        return print_error(argv, "unavailable", str(error), EXIT_NO_HOST)
