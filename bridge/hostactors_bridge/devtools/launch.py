"""Launches the browser with DevTools on a pipe, so that no port is open and it exits with the host."""

import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from hostactors_bridge.devtools.connection import Connection, DevToolsError
from hostactors_bridge.errors import RouteError
from hostactors_bridge.limits import Limits
from hostactors_bridge.streams import BufferedReader, SendQueue

_EXECUTABLE_NAMES = (
    "google-chrome",
    "google-chrome-stable",
    "chromium",
    "chromium-browser",
    "microsoft-edge",
    "microsoft-edge-stable",
)
_MACOS_APPLICATION_NAMES = ("Google Chrome", "Chromium", "Microsoft Edge")
_BROWSER_FLAGS = (
    "--remote-debugging-pipe",
    "--no-first-run",
    "--no-default-browser-check",
    # Otherwise the pipe sets navigator.webdriver, and some login pages refuse such a browser.
    "--disable-blink-features=AutomationControlled",
    # Calls run in background tabs.
    "--disable-background-timer-throttling",
    "--disable-renderer-backgrounding",
)
#: The browser expects the pipe on descriptors 3 and 4, which `subprocess` cannot assign.
_DESCRIPTOR_WRAPPER = ("/bin/sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh")
_MESSAGE_DELIMITER = b"\0"
_PROFILE_IN_USE_EXIT_CODES = (0, 21)
_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY")
#: By default Chromium on Linux encrypts cookies with a key from the desktop's keyring, and deletes them when
#: it starts without that keyring. This flag follows the user's flags, so that none of them overrides it.
_PASSWORD_STORE_FLAG = "--password-store=basic"


def find_browser() -> str:
    if configured_path := os.environ.get("HOSTACTORS_BROWSER", "").strip():
        if path := shutil.which(os.path.expanduser(configured_path)):
            return path
        raise RouteError(
            f"HOSTACTORS_BROWSER is {configured_path}, which is not an executable. Set it to the path "
            "of Chrome, Chromium or Edge, or unset it; then run `hostactors stop` and try again."
        )
    applications = (
        f"{directory}/{name}.app/Contents/MacOS/{name}"
        for directory in ("/Applications", os.path.expanduser("~/Applications"))
        for name in _MACOS_APPLICATION_NAMES
    )
    for name in (*_EXECUTABLE_NAMES, *applications):
        if path := shutil.which(name):
            return path
    raise RouteError(
        "No Chrome, Chromium or Edge was found. Install one (on Debian: `sudo apt install chromium`), "
        "or set HOSTACTORS_BROWSER to its path and run `hostactors stop`; then try again."
    )


def has_display(environment: Mapping[str, str] = os.environ) -> bool:
    return sys.platform == "darwin" or any(environment.get(name) for name in _DISPLAY_VARIABLES)


def merge_desktop_environment(desktop_environment: Mapping[str, str]) -> dict[str, str]:
    """Merge `desktop_environment` into the host's environment. Its display variables take precedence."""
    replaced_variables = (*_DISPLAY_VARIABLES, "XAUTHORITY") if has_display(desktop_environment) else ()
    return {name: value for name, value in os.environ.items() if name not in replaced_variables} | {
        **desktop_environment
    }


def get_user_data_directory(profile: Path, flags: Sequence[str]) -> Path:
    """Return the directory that the browser will use: `profile`, unless one of `flags` overrides it."""
    overrides = [flag.partition("=")[2] for flag in flags if flag.lstrip("-").startswith("user-data-dir=")]
    return Path(overrides[-1]).absolute() if overrides else profile


def build_command_line(profile: Path, *, headless: bool) -> list[str]:
    return [
        find_browser(),
        f"--user-data-dir={profile}",
        *(["--headless"] if headless else []),
        # Chromium refuses to run as root with its sandbox.
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]


@asynccontextmanager
async def launch_browser(
    profile: Path, flags: Sequence[str], limits: Limits, *, headless: bool, environment: Mapping[str, str]
) -> AsyncIterator[tuple[Connection, trio.Event]]:
    """Yield the connection, and an event that is set when the browser exits."""
    argv = [
        *build_command_line(profile, headless=headless),
        *_BROWSER_FLAGS,
        *flags,
        _PASSWORD_STORE_FLAG,
        "about:blank",
    ]
    log_path = profile / "browser.log"
    process = await _start_process(argv, environment, log_path)
    assert process.stdin is not None and process.stdout is not None
    send_queue, disconnected, is_ready = SendQueue[bytes](), trio.Event(), False
    connection = Connection(lambda command: send_queue.put_nowait(command + _MESSAGE_DELIMITER))
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send_queue.run_writer, process.stdin.send_all)
            nursery.start_soon(_read_messages, process.stdout, connection, disconnected)
            with trio.move_on_after(limits.browser_start_timeout_seconds), suppress(DevToolsError):
                await connection.browser.call_command("Browser.getVersion")
                is_ready = True
            if is_ready:
                yield connection, disconnected
            nursery.cancel_scope.cancel()
    finally:
        with trio.CancelScope(shield=True):
            await _stop_process(process, connection, send_queue, limits)
    if not is_ready:
        raise RouteError(_explain_launch_failure(argv[0], process.returncode, log_path))


async def _start_process(argv: list[str], environment: Mapping[str, str], log_path: Path) -> trio.Process:
    try:
        log_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with log_path.open("wb") as log_file:
            # In a new session, so that only the host receives Ctrl-C and can close the browser gracefully.
            return await trio.lowlevel.open_process(
                [*_DESCRIPTOR_WRAPPER, *argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                env=environment,
                start_new_session=True,
            )
    except OSError as error:
        raise RouteError(
            f"The browser could not be started: {error}. Check HOSTACTORS_BROWSER and try again."
        ) from error


async def _read_messages(
    pipe: trio.abc.ReceiveStream, connection: Connection, disconnected: trio.Event
) -> None:
    async for message in BufferedReader(pipe, _MESSAGE_DELIMITER):
        connection.dispatch_json(message)
    disconnected.set()
    connection.close()


async def _stop_process(
    process: trio.Process, connection: Connection, send_queue: SendQueue[bytes], limits: Limits
) -> None:
    """Close the browser gracefully before killing it, because a killed browser may lose recent cookies."""
    assert process.stdin is not None and process.stdout is not None
    connection.browser.send_command("Browser.close")
    connection.close()
    send_queue.close()
    with trio.move_on_after(limits.browser_stop_timeout_seconds):
        await send_queue.run_writer(process.stdin.send_all)
    await process.stdin.aclose()
    await process.stdout.aclose()
    with trio.move_on_after(limits.browser_stop_timeout_seconds):
        await process.wait()
    process.kill()
    await process.wait()


def _explain_launch_failure(executable: str, exit_code: int | None, log_path: Path) -> str:
    if exit_code in _PROFILE_IN_USE_EXIT_CODES:
        return (
            f"{executable} exited immediately, as it does when another browser has the profile "
            f"{log_path.parent} open. Close that browser and try again. If there is none, delete "
            f"{log_path.parent}/SingletonLock."
        )
    return (
        f"{executable} did not start (exit code {exit_code}); its output is in {log_path}. Without a "
        "display, use `hostactors serve --headless`. To use another browser, set HOSTACTORS_BROWSER."
    )
