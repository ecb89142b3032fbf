"""Drives a real Chromium through its debugging port.

It resolves only `*.test`, to loopback, so a test cannot reach the network by accident.
"""

import base64
import inspect
import json
import os
import queue
import re
import signal
import subprocess
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import trio

from hostactors.util.processes import open_child_process
from hostactors_bridge.devtools.attach import attach_browser
from hostactors_bridge.devtools.connection import DevToolsError, DevToolsStruct, Session
from hostactors_bridge.devtools.launch import build_command_line
from hostactors_bridge.limits import LIMITS
from tests.support.waiting import WAIT_TIMEOUT_SECONDS, wait_until_async

OFFLINE_FLAGS = (
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--disable-popup-blocking",
    "--no-first-run",
    # Disable preloaded browser UI pages, which would double the start-up time.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,PreloadTopChromeWebUI",
)


class PageError(Exception):
    """A JavaScript expression threw an exception."""


class Tab:
    def __init__(self, browser, target_id, session):
        self.browser = browser
        self.id = target_id
        self.session = session
        self._navigation_count = 0
        session.add_listener("Page.frameNavigated", dict, self._count_navigation)

    async def call_command(self, method, **params):
        """Send a DevTools command to the tab and return its result."""
        return await self.session.call_command(method, **params)

    async def evaluate_js(self, expression):
        """Return the value of `expression`, awaiting it if it is a promise."""
        with trio.fail_after(WAIT_TIMEOUT_SECONDS):
            result = await self.call_command(
                "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
            )
        if details := result.get("exceptionDetails"):
            raise PageError(details.get("exception", {}).get("description", details["text"]))
        return result["result"].get("value")

    async def wait_for(self, expression):
        """Poll `expression` and return its first truthy value, ignoring exceptions and navigations."""

        async def evaluate_expression():
            with suppress(PageError, DevToolsError):
                return await self.evaluate_js(expression)

        return await wait_until_async(evaluate_expression, expression)

    async def navigate_to(self, url):
        await self._wait_for_load("Page.navigate", url=url)

    async def reload_page(self):
        await self._wait_for_load("Page.reload")

    async def navigate_back(self):
        history = await self.call_command("Page.getNavigationHistory")
        previous_entry = history["entries"][history["currentIndex"] - 1]
        await self._wait_for_load("Page.navigateToHistoryEntry", entryId=previous_entry["id"])

    async def freeze_page(self):
        await self.call_command("Page.setWebLifecycleState", state="frozen")

    async def resume_page(self):
        await self.call_command("Page.setWebLifecycleState", state="active")

    async def crash_renderer(self):
        crashed_event = trio.Event()
        self.session.add_listener("Inspector.targetCrashed", DevToolsStruct, lambda _: crashed_event.set())
        self.session.send_command("Page.crash")
        await crashed_event.wait()

    async def save_screenshot(self, path):
        await self.call_command("Page.bringToFront")
        Path(path).write_bytes(base64.b64decode((await self.call_command("Page.captureScreenshot"))["data"]))

    async def close(self):
        with suppress(DevToolsError):
            await self.browser.call_command("Target.closeTarget", targetId=self.id)

    def _count_navigation(self, event):
        self._navigation_count += "parentId" not in event["frame"]

    async def _wait_for_load(self, method, **params):
        previous_count = self._navigation_count
        result = await self.call_command(method, **params)
        if method != "Page.navigate" or "loaderId" in result:
            await wait_until_async(lambda: self._navigation_count > previous_count)
        await self.wait_for("document.readyState === 'complete'")


class Chromium:
    def __init__(self, connection, port):
        self.port = port
        self.cdp_url = f"http://127.0.0.1:{port}"
        self._connection = connection
        self._tabs = {}

    @classmethod
    @asynccontextmanager
    async def start(cls, directory, *flags, port=0):
        """Start a browser with its profile in `directory`. A later start there reuses the profile."""
        profile = Path(directory) / "chromium"
        port_file = profile / "DevToolsActivePort"
        port_file.unlink(missing_ok=True)
        argv = [*build_command_line(profile, headless=True), *OFFLINE_FLAGS, *flags]
        argv += [f"--remote-debugging-port={port}", "about:blank"]
        async with open_child_process(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            if not port:
                await wait_until_async(lambda: port_file.exists() and "\n" in port_file.read_text())
                port = int(port_file.read_text().split()[0])
            await wait_until_async(lambda: _is_listening(port))
            async with attach_browser(f"http://127.0.0.1:{port}", LIMITS) as (connection, _):
                yield cls(connection, port)
            # The browser saves its profile only on a graceful exit.
            with suppress(ProcessLookupError), trio.move_on_after(5):
                os.kill(process.pid, signal.SIGTERM)
                await process.wait()

    async def call_command(self, method, **params):
        """Send a DevTools command to the browser target and return its result."""
        return await self._connection.browser.call_command(method, **params)

    async def open_tab(self, url):
        tab = await self.attach_tab(
            (await self.call_command("Target.createTarget", url="about:blank"))["targetId"]
        )
        await tab.navigate_to(url)
        return tab

    async def attach_tab(self, target_id):
        if target_id not in self._tabs:
            attach_result = await self.call_command("Target.attachToTarget", targetId=target_id, flatten=True)
            self._tabs[target_id] = Tab(
                self, target_id, Session(self._connection, attach_result["sessionId"])
            )
            await self._tabs[target_id].call_command("Page.enable")
        return self._tabs[target_id]

    async def list_tabs(self, url_substring=""):
        """Return every tab whose URL contains `url_substring`."""
        targets = (await self.call_command("Target.getTargets", filter=[{"type": "page"}]))["targetInfos"]
        return [
            await self.attach_tab(target_info["targetId"])
            for target_info in targets
            if url_substring in target_info["url"]
        ]

    async def wait_for_tab(self, url_substring):
        """Wait for a tab whose URL contains `url_substring`, and return it."""
        return (await wait_until_async(lambda: self.list_tabs(url_substring), f"a tab at {url_substring}"))[0]

    async def get_extension_worker(self):
        """Return the target of the extension's service worker. Requires --load-extension."""

        async def find_worker():
            targets = (await self.call_command("Target.getTargets"))["targetInfos"]
            return next(
                (
                    target_info
                    for target_info in targets
                    if re.fullmatch("chrome-ext.*/worker.js", target_info["url"])
                ),
                None,
            )

        return await wait_until_async(find_worker)

    async def open_extension_popup(self):
        return await self.open_tab(
            (await self.get_extension_worker())["url"].replace("worker.js", "popup.html")
        )

    async def allow_user_scripts(self):
        extension_id = (await self.get_extension_worker())["url"].split("/")[2]
        settings = await self.open_tab("chrome://extensions")
        configuration = json.dumps({"extensionId": extension_id, "userScriptsAccess": True})
        await settings.evaluate_js(f"chrome.developerPrivate.updateExtensionConfiguration({configuration})")
        await settings.close()

    async def pair_extension(self, code, *, allow=True):
        """Enter `code` in the popup. Return the popup's error message, which is empty on success."""
        if allow:
            await self.allow_user_scripts()
        popup = await self.open_extension_popup()
        await popup.wait_for("document.body.dataset.state")
        await popup.evaluate_js(f"code.value = {json.dumps(code)}; pair.requestSubmit()")
        await popup.wait_for("!code.value || problem.textContent")
        error_message = await popup.evaluate_js("problem.textContent")
        await popup.close()
        return error_message


async def _is_listening(port):
    with suppress(OSError):
        await (await trio.open_tcp_stream("127.0.0.1", port)).aclose()
        return True


class BlockingProxy:
    """A synchronous proxy for an object in another thread's trio run.

    Return values that have async methods are proxied too.
    """

    def __init__(self, wrapped, token):
        self._wrapped = wrapped
        self._token = token

    def __getattr__(self, name):
        member = getattr(self._wrapped, name)
        if not inspect.ismethod(member):
            return self._wrap_value(member)

        def call_method(*args, **kwargs):
            async def run_method():
                result = member(
                    *(
                        argument._wrapped if isinstance(argument, BlockingProxy) else argument
                        for argument in args
                    ),
                    **kwargs,
                )
                return await result if inspect.isawaitable(result) else result

            return self._wrap_value(trio.from_thread.run(run_method, trio_token=self._token))

        return call_method

    def _wrap_value(self, value):
        if isinstance(value, list):
            return [self._wrap_value(each) for each in value]
        is_async = any(inspect.iscoroutinefunction(member) for member in vars(type(value)).values())
        return BlockingProxy(value, self._token) if is_async else value


@contextmanager
def run_in_background(manager):
    """Enter an async context manager on a new thread, and yield a `BlockingProxy` for its value."""
    results = queue.SimpleQueue()
    exit_requested = trio.Event()

    async def hold_context():
        async with manager as value:
            results.put(BlockingProxy(value, trio.lowlevel.current_trio_token()))
            await exit_requested.wait()

    def run_thread():
        try:
            results.put(trio.run(hold_context))
        except BaseException as error:
            results.put(error)

    def get_result():
        if isinstance(result := results.get(), BaseException):
            raise result
        return result

    threading.Thread(target=run_thread, daemon=True).start()
    proxy = get_result()
    try:
        yield proxy
    finally:
        with suppress(trio.RunFinishedError):
            proxy._token.run_sync_soon(exit_requested.set)
        get_result()


def start_blocking_chromium(directory, *flags, port=0):
    return run_in_background(Chromium.start(directory, *flags, port=port))
