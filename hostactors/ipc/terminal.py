"""The client side of a shell command: serves this process's terminal and files to the host.

The host (`cli.remote_terminal`) sends one request per line, and decides every outcome. `fallback` sets the
outcome to report if the command cannot finish, and `recover` the command to run if the host crashes.
"""

import json
import os
import signal
import sys
lazy import getpass
lazy import webbrowser
lazy from typing import Any

from hostactors import __version__
from hostactors.ipc.connection import Connection, NoHostError, connect_or_start, wait_for_exit
from hostactors.util.data_directory import DataDirectory

ADMIN_COMMANDS = ("plugin", "bot", "console", "extension", "stop")
#: These print a page's raw error, which requires the admin token, only on a terminal.
_ADMIN_ON_TERMINAL_COMMANDS = ("call", "show")
#: The variables through which a browser reaches the user's display and keyring.
DESKTOP_VARIABLES = (
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
    "XDG_CURRENT_DESKTOP",
    "XDG_SESSION_TYPE",
)
EXIT_USAGE = 2
EXIT_NO_HOST = 3
EXIT_UNKNOWN = 4
_EXIT_BROKEN_PIPE = 141


def forward_if_running(data_directory: DataDirectory, argv: list[str]) -> int | None:
    """Return the command's exit code, or None if no host is running or the command is local."""
    try:
        connection = Connection(get_session_file(data_directory, argv))
    except NoHostError:
        return None
    return forward_command(data_directory, connection, argv)


def forward_command(data_directory: DataDirectory, connection: Connection, argv: list[str]) -> int | None:
    try:
        "".join(argv).encode()
    except UnicodeEncodeError:
        return print_error(
            argv, "invalid_arguments", "An argument is not valid UTF-8. Convert it first.", EXIT_USAGE
        )
    command = _ForwardedCommand(data_directory, argv)
    try:
        code = command.run(connection)
    except KeyboardInterrupt:
        if not command.may_have_effect:
            raise
        return command.report_fallback("Interrupted.")
    except _OutputError as error:
        # Python would fail again when it flushes standard output at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error.__cause__, BrokenPipeError) and not command.may_have_effect:
            return _EXIT_BROKEN_PIPE
        return command.report_fallback(f"Cannot write the output: {error}.")
    if argv[0] == "stop" and code == 0:
        try:
            wait_for_exit(data_directory, connection.session["pid"])
        except NoHostError as error:
            return print_error(argv, "unavailable", str(error), EXIT_NO_HOST)
    return code


class _OutputError(Exception):
    """Writing to standard output or standard error failed."""


class _ForwardedCommand:
    def __init__(self, data_directory: DataDirectory, argv: list[str]) -> None:
        self.may_have_effect = False
        self._data_directory = data_directory
        self._argv = argv
        self._hint = ""
        self._exit_code = EXIT_NO_HOST
        self._recovery_argv: list[str] = []
        self._is_interrupted = False

    def run(self, connection: Connection) -> int | None:
        try:
            return self._run_protocol(connection, self._argv)
        except ConnectionError:
            cause = "The host process exited before it responded."
        if self._recovery_argv:
            try:
                code = self._run_protocol(connect_or_start(self._data_directory), self._recovery_argv)
                return self._exit_code if code in (EXIT_USAGE, EXIT_NO_HOST) else code
            except (NoHostError, ConnectionError) as error:
                cause = f"{cause} {error}".strip()
        return self.report_fallback(cause)

    def report_fallback(self, cause: str) -> int:
        error_code = "outcome_unknown" if self.may_have_effect else "unavailable"
        message = f"{cause} {self._hint or '`hostactors history` shows what ran.'}"
        try:
            return print_error(self._argv, error_code, message, self._exit_code)
        except OSError:
            # Standard error is closed too, as with `2>&1 | head`. The exit code must still be correct.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
            return self._exit_code

    def _run_protocol(self, connection: Connection, argv: list[str]) -> int | None:
        def send_interrupt(*_: object) -> None:
            if self._is_interrupted:
                raise KeyboardInterrupt
            self._is_interrupted = True
            connection.send_json({"interrupt": True})

        default_handler = signal.getsignal(signal.SIGINT)
        # A KeyboardInterrupt could drop a message that is half received or half printed.
        handler = default_handler if default_handler is signal.SIG_IGN else send_interrupt
        try:
            connection.send_json(_build_request(self._data_directory, connection, argv))
            while True:
                signal.signal(signal.SIGINT, handler)
                match json.loads(connection.receive_line()):
                    case ["out" | "err" as name, text]:
                        _write_stream(name, text)
                    case ["exit", code]:
                        return None if code is None else int(code)
                    case ["fallback", hint, exit_code, may_have_effect]:
                        self._hint, self._exit_code = hint, exit_code
                        self.may_have_effect = may_have_effect
                    case ["recover", recovery_argv]:
                        self._recovery_argv = recovery_argv
                        connection.send_json({})
                    case request:
                        signal.signal(signal.SIGINT, default_handler)
                        try:
                            connection.send_json(_get_user_input(request))
                        except KeyboardInterrupt:
                            send_interrupt()
        finally:
            signal.signal(signal.SIGINT, default_handler)
            connection.close()


def get_session_file(data_directory: DataDirectory, argv: list[str]) -> str:
    """Return the session file's path. `--session-file` must be read before the host can parse `argv`."""
    if argv[0] == "cli":
        for argument, next_argument in zip(argv, [*argv[1:], ""], strict=True):
            name, equals, value = argument.partition("=")
            if name == "--session-file":
                return value if equals else next_argument
    return data_directory.session_file


def format_error(argv: list[str], code: str, message: str) -> str:
    """Return the JSON error envelope if `argv` selects JSON output, and otherwise `message`."""
    if argv[:1] == ["cli"] or "--json" in argv:
        return json.dumps(
            {"code": 0, "message": message, "errorCode": code}, ensure_ascii=False, separators=(",", ":")
        )
    return message


def print_error(argv: list[str], code: str, message: str, exit_code: int) -> int:
    print(format_error(argv, code, message), file=sys.stderr)
    return exit_code


def _build_request(data_directory: DataDirectory, connection: Connection, argv: list[str]) -> dict[str, Any]:
    token = connection.session["token"]
    # Only the user may name a local path.
    has_local_path = argv[0] == "download" and any(argument.startswith("--output") for argument in argv)
    if (
        argv[0] in ADMIN_COMMANDS
        or has_local_path
        or (argv[0] in _ADMIN_ON_TERMINAL_COMMANDS and os.isatty(2))
    ):
        try:
            with open(data_directory.admin_token_file, encoding="utf-8") as file:
                token = file.read().strip()
        except OSError:
            pass  # The host rejects the command if it requires the admin token.
    output_terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        cwd = "/"
    return {
        "mode": "shell",
        "token": token,
        "version": __version__,
        "argv": argv,
        "cwd": list(os.fsencode(cwd)),
        "terminals": [0, *output_terminals] if os.isatty(0) else output_terminals,
        "columns": os.get_terminal_size(output_terminals[0]).columns if output_terminals else 0,
        "color": "NO_COLOR" not in os.environ,
        "desktop_environment": {
            name: value
            for name in DESKTOP_VARIABLES
            if (value := os.environ.get(name)) and value.isprintable()
        },
    }


def _write_stream(stream_name: str, text: str) -> None:
    stream = (sys.stdout if stream_name == "out" else sys.stderr).buffer
    try:
        stream.write(text.encode())
        stream.flush()
    except OSError as error:
        raise _OutputError(error.strerror) from error


def _get_user_input(request: list[Any]) -> object:
    match request:
        case ["read", path, bytes_max]:
            return _read_file(path, bytes_max)
        case ["ask", prompt, secret]:
            return {"text": _prompt_user(prompt, secret)}
        case ["browse", url]:
            return {"opened": webbrowser.open(url)}
    raise AssertionError(f"unknown request {request[0]}")


def _read_file(path: str, bytes_max: int) -> dict[str, str]:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(bytes_max + 1)
        if len(content) > bytes_max:
            return {"error": f"it is larger than {bytes_max} bytes. Give a smaller input"}
        return {"text": content.decode("utf-8-sig")}
    except OSError as error:
        return {"error": f"{error.strerror}. Check the path"}
    except UnicodeDecodeError:
        return {"error": "it is not UTF-8 text. Save it as UTF-8"}


def _prompt_user(prompt: str, secret: bool) -> str:
    if secret:
        try:
            return getpass.getpass(prompt)
        except EOFError:
            return ""
    print(prompt, end="", file=sys.stderr, flush=True)
    return sys.stdin.buffer.readline().decode(errors="replace").rstrip("\r\n")
