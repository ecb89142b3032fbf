"""Runs the commands of a typical session against the demo site, with an explanation before each."""

import os
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import trio

from hostactors.demo.site import Site
from hostactors.util.errors import RefusedError
from hostactors.util.processes import PYTHON_MODULE_COMMAND, open_child_process

PLUGIN = Path(__file__).with_name("plugin")
_PROGRAM = (*PYTHON_MODULE_COMMAND, "hostactors")
_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.1
#: The pause between steps when the browser window is visible.
_STEP_DELAY_SECONDS = 1.5


def run_demo(*, headless: bool) -> None:
    """Run the tour. Only the downloaded file remains afterwards, in a temporary directory."""
    download_directory = Path(tempfile.mkdtemp(prefix="hostactors-demo-"))
    with (
        tempfile.TemporaryDirectory(prefix="hostactors-", ignore_cleanup_errors=True) as data_directory,
        Site() as site,
    ):
        threading.Thread(target=site.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HOSTACTORS_HOME": data_directory,
            "HOSTACTORS_DOWNLOADS": str(download_directory),
        }
        try:
            trio.run(_Tour(site, environment, headless=headless).run)
        except* KeyboardInterrupt:
            raise KeyboardInterrupt from None
        finally:
            site.shutdown()
            if not any(download_directory.iterdir()):
                download_directory.rmdir()


class _Tour:
    def __init__(self, site: Site, environment: dict[str, str], *, headless: bool) -> None:
        self._site = site
        self._environment = environment
        self._headless = headless

    async def run(self) -> None:
        await self._print_comment(
            "Start a host with a temporary data directory. Your own data is not affected."
        )
        async with self._start_host():
            await self._log_in()
            await self._call_operations()
            await self._run_command("stop")
        await self._print_comment(
            f"That is the whole job. The plugin is three short files to start your own from:\n{PLUGIN}\n"
            "Next, try a real site:"
        )
        _print_command(["open", "https://en.wikipedia.org"])
        _print_command(["call", "mediawiki", "search", "query=actor model"])

    @asynccontextmanager
    async def _start_host(self) -> AsyncIterator[None]:
        serve = ["serve", "--headless"] if self._headless else ["serve"]
        _print_command(serve, "&")
        options = {"env": self._environment, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        async with open_child_process([*_PROGRAM, *serve], **options) as host:
            assert host.stdout is not None
            if not (startup_message := await host.stdout.receive_some()):
                raise _create_error("the host did not start")
            try:
                print(startup_message.decode().rstrip(), flush=True)
                yield
            finally:
                # After SIGKILL, the browser would still write to the directory being removed.
                host.terminate()
                with trio.move_on_after(_TIMEOUT_SECONDS, shield=True):
                    await host.wait()

    async def _log_in(self) -> None:
        await self._print_comment(
            "Install a plugin for Moon Atlas, a small members-only site that this demo serves."
        )
        await self._run_command("plugin", "install", str(PLUGIN), "--yes")
        await self._run_command("ops", "moons")

        await self._print_comment("Open the site in the host's browser.")
        await self._run_command("open", self._site.url)
        await self._wait_for_tab("required")

        await self._print_comment("Nobody is logged in yet, so a call is refused before it starts.")
        await self._run_command("call", "moons", "search", "query=jupiter", exit_code=1)

        await self._print_comment(
            "You would now log in, in that tab. The demo does it for you; the host sees no password."
        )
        self._site.login_requested.set()
        await self._wait_for_tab("authenticated")
        await self._run_command("pages")

    async def _call_operations(self) -> None:
        await self._print_comment("The same call now runs inside the tab, with its login.")
        await self._run_command("call", "moons", "search", "query=jupiter")

        await self._print_comment("Download a file from behind that login.")
        download = ("call", "moons", "resolve", "id=europa", "--key", "my-first-chart")
        await self._run_command(*download)

        await self._print_comment("Every call is recorded, with whether it is certain to have run.")
        await self._run_command("history")

        await self._print_comment("Unsure whether a call ran? Repeat it with its key. It never runs twice.")
        await self._run_command(*download)
        await self._print_comment(
            f"Requests for the file that the site has received: {self._site.chart_request_count}."
        )

    async def _print_comment(self, text: str) -> None:
        if sys.stdout.isatty() and not self._headless:
            await trio.sleep(_STEP_DELAY_SECONDS)
        print("\n# " + text.replace("\n", "\n# "), flush=True)

    async def _run_command(self, *arguments: str, exit_code: int = 0) -> None:
        _print_command(list(arguments))
        process = await trio.run_process([*_PROGRAM, *arguments], env=self._environment, check=False)
        if process.returncode != exit_code:
            raise _create_error(f"`hostactors {arguments[0]}` exited with {process.returncode}")

    async def _wait_for_tab(self, login: str) -> None:
        command = [*_PROGRAM, "cli", "operations", "sessions"]
        with trio.move_on_after(_TIMEOUT_SECONDS):
            while True:
                process = await trio.run_process(
                    command, env=self._environment, capture_stdout=True, check=False
                )
                if process.returncode:
                    raise _create_error("the host is not responding")
                tabs = [tab for tab in msgspec.json.decode(process.stdout)["data"] if tab["connected"]]
                if [tab["login"] for tab in tabs if tab["pluginId"] == "demo.moons"] == [login]:
                    return
                await trio.sleep(_POLL_INTERVAL_SECONDS)
        raise _create_error("its tab was closed, or did not load")


def _print_command(arguments: list[str], suffix: str = "") -> None:
    line = f"$ hostactors {shlex.join(arguments)} {suffix}".rstrip()
    is_styled = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(f"\x1b[1m{line}\x1b[0m" if is_styled else line, flush=True)


def _create_error(cause: str) -> RefusedError:
    return RefusedError(
        "operation_failed", f"The demo stopped: {cause}. `hostactors doctor` checks the set-up."
    )
