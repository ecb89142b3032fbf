"""The `hostactors` entry point. It forwards `argv` to a running host before it imports a parser."""

import os
import sys

from hostactors import __version__
from hostactors.util.data_directory import DataDirectory
lazy from hostactors.cli.local_runner import run_locally
lazy from hostactors.ipc.relay import run_relay
lazy from hostactors.ipc.terminal import forward_if_running

_LOCAL_COMMANDS = ("serve", "demo", "mcp")


def main() -> int:
    _reopen_closed_streams()
    try:
        exit_code = _dispatch_command_line(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return exit_code


def _reopen_closed_streams() -> None:
    """Open the null device for each standard stream that is closed, as by `>&-`.

    Python sets such a stream to None. Printing to it would exit 1, even after a call had its effect.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115


def _dispatch_command_line(argv: list[str]) -> int:
    if argv[:1] == ["--version"]:
        print(f"hostactors {__version__}")
        return 0
    if (options := _parse_relay_options(argv)) is not None:
        return run_relay(DataDirectory(), options)
    if (
        argv
        and argv[0] not in _LOCAL_COMMANDS
        and (exit_code := forward_if_running(DataDirectory(), argv)) is not None
    ):
        return exit_code
    return run_locally(argv)


def _parse_relay_options(argv: list[str]) -> dict[str, object] | None:
    """Return the options of a common `mcp` command line without importing the parser, or None."""
    match argv:
        case ["mcp", "--stdio"]:
            return {}
        case ["mcp", "--stdio", "--read-only"]:
            return {"read_only": True}
        case ["mcp", "--stdio", "--bot", name] if name.strip():
            return {"bot": name}
    return None


if __name__ == "__main__":
    sys.exit(main())
