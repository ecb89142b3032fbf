"""Maintains the connection to one browser, which it launches on demand or attaches to with retries."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Literal

import trio
from msgspec import Struct

from hostactors_bridge.backoff import ExponentialBackoff
from hostactors_bridge.devtools.attach import attach_browser, get_endpoint
from hostactors_bridge.devtools.connection import Connection, DevToolsError
from hostactors_bridge.devtools.content_scripts import ContentScripts
from hostactors_bridge.devtools.launch import (
    get_user_data_directory,
    has_display,
    launch_browser,
    merge_desktop_environment,
)
from hostactors_bridge.devtools.snapshot import Snapshot, capture_snapshot, restore_cookies
from hostactors_bridge.devtools.tabs import Tab, TabRegistry, Target
from hostactors_bridge.documents import LinkRegistry
from hostactors_bridge.errors import RouteError
from hostactors_bridge.inspection import Inspector

log = logging.getLogger(__name__)

State = Literal["idle", "starting", "connected", "failed"]

_RECONNECT_SECONDS_MIN = 0.1
#: For these errors the tab shows something useful: an error page, a login prompt, a download or a warning.
_DISPLAYED_ERRORS = ("net::ERR_HTTP_RESPONSE", "net::ERR_INVALID_AUTH", "net::ERR_ABORTED", "net::ERR_CERT")


class DevToolsStatus(Struct, frozen=True, rename="camel"):
    #: `idle` before a browser is needed, and after the user closes it.
    state: State
    problem: str = ""
    #: The debugging endpoint. Empty if the route launches the browser.
    endpoint: str = ""
    headless: bool = False
    browser: str = ""
    tabs: int = 0


class DevToolsRoute:
    def __init__(
        self,
        link_registry: LinkRegistry,
        inspector: Inspector,
        profile: Path,
        *,
        cdp_url: str = "",
        headless: bool = False,
        flags: Sequence[str] = (),
        on_change: Callable[[], None] = lambda: None,
        prepare_profile: Callable[[Path, Mapping[str, str]], Awaitable[None]] | None = None,
    ) -> None:
        """`prepare_profile(directory, environment)` runs before each launch and may raise `RouteError`."""
        self._link_registry = link_registry
        self._limits = link_registry.limits
        self._inspector = inspector
        self._profile = profile
        self._cdp_url = cdp_url
        self._endpoint = cdp_url and get_endpoint(cdp_url)
        self._is_headless_requested = headless
        self._environment = merge_desktop_environment({})
        self._prepare_profile = prepare_profile
        self._launch_lock = trio.Lock()
        #: The state of a headless browser that was closed, until its replacement has restored it.
        self._snapshot: Snapshot | None = None
        self._flags = flags
        self._on_change = on_change
        self._connection_requested = trio.Event()
        #: Set and replaced each time that a connection attempt finishes.
        self._attempt_finished = trio.Event()
        self._state: State = "starting" if cdp_url else "idle"
        self._error_message = ""
        self._product = ""
        self._user_agent = ""
        self._tabs: TabRegistry | None = None
        self._has_unused_tab = False

    @property
    def _is_headless(self) -> bool:
        return not self._cdp_url and (self._is_headless_requested or not has_display(self._environment))

    async def run(self) -> None:
        backoff = ExponentialBackoff(_RECONNECT_SECONDS_MIN, self._limits.reconnect_seconds_max)
        while True:
            if not self._cdp_url:
                await self._connection_requested.wait()
                self._set_state("starting")
            try:
                if self._prepare_profile and not self._cdp_url:
                    directory = get_user_data_directory(self._profile, self._flags)
                    await self._prepare_profile(directory, self._environment)
                async with self._open_browser() as (connection, disconnected):
                    await self._serve_browser(connection, disconnected)
                backoff.reset()
            except RouteError as error:
                self._set_state("failed", str(error))
            if self._cdp_url:
                with trio.move_on_after(backoff.next_delay()):
                    await self._connection_requested.wait()

    def on_scripts_changed(self) -> None:
        if self._tabs:
            self._tabs.refresh_targets()

    def get_status(self) -> DevToolsStatus:
        tabs = len(self._tabs.get_top_targets()) if self._tabs else 0
        headless = self._is_headless or "HeadlessChrome" in self._user_agent
        return DevToolsStatus(self._state, self._error_message, self._endpoint, headless, self._product, tabs)

    async def open_url(
        self, url: str, desktop_environment: Mapping[str, str] | None = None, *, may_restart: bool = False
    ) -> Tab:
        """Show `url` in a tab, and return once the server has responded. Raise `RouteError` on failure.

        A browser that this call launches uses the display and keyring in `desktop_environment`. With
        `may_restart`, it also replaces a browser that is headless only because it had no display.
        """
        environment = merge_desktop_environment(desktop_environment or {})
        may_restart = may_restart and has_display(environment) and not self._is_headless_requested
        try:
            async with self._launch_lock:
                if self._tabs and self._is_headless and may_restart:
                    await self._restart_browser(self._tabs, environment)
                tabs = self._tabs or await self._connect_browser(environment)
                await self._restore_snapshot(tabs)
            with trio.fail_after(self._limits.browser_reply_timeout_seconds):
                return await self._show_url(tabs, url)
        except DevToolsError as error:
            raise RouteError(f"The browser did not open a tab ({error}). Try again.") from None
        except trio.TooSlowError:
            raise RouteError(
                "The tab is open, but the navigation to `url` timed out. See `hostactors pages`."
            ) from None

    def reload_plugin_tabs(self, plugin_id: str) -> int:
        """Reload the tabs that match the scripts of `plugin_id`, and return their count."""
        scripts = [
            script for script in self._link_registry.host.get_scripts() if script.plugin_id == plugin_id
        ]
        targets = (
            [target for target in self._tabs.get_top_targets() if target.tab.matches_scripts(scripts)]
            if self._tabs
            else []
        )
        for target in targets:
            target.session.send_command("Page.reload")
        return len(targets)

    async def _connect_browser(self, environment: dict[str, str]) -> TabRegistry:
        if self._state != "starting":
            self._environment = environment
        self._connection_requested.set()
        with trio.move_on_after(self._limits.browser_reply_timeout_seconds):
            await self._attempt_finished.wait()
        if self._tabs is None:
            raise RouteError(
                self._error_message or "The browser process exited or did not respond to DevTools. Try again."
            )
        return self._tabs

    async def _restart_browser(self, tabs: TabRegistry, environment: dict[str, str]) -> None:
        """Relaunch the headless browser with `environment`, or headless again if its display is unusable."""
        headless_environment = self._environment
        with trio.move_on_after(self._limits.browser_reply_timeout_seconds):
            self._snapshot = await capture_snapshot(tabs)
            tabs.browser.send_command("Browser.close")
            await self._attempt_finished.wait()
        try:
            await self._connect_browser(environment)
        except RouteError:
            await self._connect_browser(headless_environment)

    async def _restore_snapshot(self, tabs: TabRegistry) -> None:
        if (snapshot := self._snapshot) is None:
            return
        with trio.move_on_after(self._limits.browser_reply_timeout_seconds):
            await restore_cookies(tabs, snapshot)
            self._snapshot = None
            for url in snapshot.urls:
                with suppress(RouteError):  # An unreachable site must not fail the caller's own `url`.
                    await self._show_url(tabs, url)

    async def _show_url(self, tabs: TabRegistry, url: str) -> Tab:
        target = await _find_tab_by_url(tabs, url)
        if target is None:
            target = await self._get_blank_tab(tabs)
        else:
            await tabs.browser.call_command("Target.activateTarget", targetId=target.id)
            if not target.tab.has_missing_session:
                return target.tab
        error_text = (await target.session.call_command("Page.navigate", url=url)).get("errorText", "")
        if error_text and not error_text.startswith(_DISPLAYED_ERRORS):
            raise RouteError(f"The browser could not load the URL ({error_text}). Check `url` and try again.")
        # The response arrives after the `frameNavigated` event of the new document.
        await target.session.call_command("Page.getFrameTree")
        target.tab.opened_urls = (url, target.tab.url)
        return target.tab

    async def _get_blank_tab(self, tabs: TabRegistry) -> Target:
        """Return an `about:blank` tab with its scripts registered. Any other URL could load without them."""
        has_unused_tab, self._has_unused_tab = self._has_unused_tab, False
        targets = [
            target
            for target in tabs.get_top_targets()
            if has_unused_tab and target.tab.url in ("", "about:blank")
        ]
        if not targets:
            create_result = await tabs.browser.call_command("Target.createTarget", url="about:blank")
            targets = [target for target in tabs.get_top_targets() if target.id == create_result["targetId"]]
        if not targets:
            raise DevToolsError("the new tab was closed before its DevTools target was attached")
        await targets[0].session.call_command("Page.getFrameTree")
        return targets[0]

    def _open_browser(self) -> AbstractAsyncContextManager[tuple[Connection, trio.Event]]:
        if self._cdp_url:
            return attach_browser(self._cdp_url, self._limits)
        return launch_browser(
            self._profile,
            self._flags,
            self._limits,
            headless=self._is_headless,
            environment=self._environment,
        )

    async def _serve_browser(self, connection: Connection, disconnected: trio.Event) -> None:
        async with trio.open_nursery() as nursery:
            browser = connection.browser
            scripts = ContentScripts(browser, self._link_registry, self._profile / "hostactors-scripts")
            tabs = TabRegistry(
                browser,
                self._link_registry,
                self._inspector,
                scripts,
                nursery,
                is_unattended=self._is_headless,
            )
            try:
                await nursery.start(scripts.run, tabs.refresh_targets)
                tabs.refresh_targets()
                tabs.enable_auto_attach(browser)
                with suppress(DevToolsError):
                    version = await browser.call_command("Browser.getVersion")
                    self._product, self._user_agent = version["product"], version["userAgent"]
                    tabs.refresh_targets()
                    self._tabs, self._has_unused_tab = tabs, not self._cdp_url
                    self._set_state("connected")
                await disconnected.wait()
            finally:
                self._tabs, self._product = None, ""
                for target in tabs.get_top_targets():
                    tabs.remove_target(target.session.id)
                nursery.cancel_scope.cancel()
        if self._cdp_url:
            self._set_state("failed", f"The browser at {self._endpoint} disconnected. Start it again.")
        else:
            self._set_state("idle")

    def _set_state(self, state: State, problem: str = "") -> None:
        if (state, problem) != (self._state, self._error_message):
            log.info("browser %s %s", state, problem)
            self._state, self._error_message = state, problem
            self._on_change()
        if state != "starting":
            self._attempt_finished.set()
            self._attempt_finished, self._connection_requested = trio.Event(), trio.Event()


async def _find_tab_by_url(tabs: TabRegistry, url: str) -> Target | None:
    """Return a tab that shows `url` or its redirect target. A duplicate tab would make calls ambiguous."""
    target_infos = (await tabs.browser.call_command("Target.getTargets"))["targetInfos"]
    urls_by_target = {target_info["targetId"]: target_info["url"] for target_info in target_infos}
    for target in tabs.get_top_targets():
        current_url = urls_by_target.get(target.id)
        if current_url in (url, f"{url}/") or target.tab.opened_urls == (url, current_url):
            return target
    return None
