"""Checks each link inside the running host, whose PATH, routes and tabs are the ones that calls use.

Each check returns a summary or raises `_CheckError`, and has no side effect.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from hostactors import __version__
from hostactors.actors.messages import PageState
from hostactors.commands.doctor.checks import LINKS, Check, Report, build_report
from hostactors.commands.services import Services
from hostactors.contract.plugins.catalogue import Plugin
from hostactors.downloads.engine import ffmpeg
from hostactors.session_plugins.errors import PluginError
from hostactors.session_plugins.node.program import Node, find_node
from hostactors.util.errors import RefusedError
from hostactors_bridge.devtools.launch import find_browser
from hostactors_bridge.errors import RouteError
from hostactors_bridge.matching import matches_any_pattern

_LISTED_NAMES_MAX = 5

#: The last Node executable that passed its version check, and its ctime.
_usable_node: tuple[Node, int] | None = None


class _CheckError(Exception):
    pass


class Doctor:
    def __init__(self, services: Services, plugin_name: str) -> None:
        """Check the plugin `plugin_name`, or every enabled plugin if it is empty."""
        self._services = services
        self._plugin_name = plugin_name
        self._routes = services.routes.get_status()

    async def run_checks(self) -> Report:
        return build_report([*self._check_links(), await self._check_programs()])

    def _check_links(self) -> Iterator[Check]:
        """Yield results up to the first broken link, on which all later ones depend."""
        checks = (
            *(
                self._check_storage,
                self._check_versions,
                self._check_browser,
                self._check_route,
                self._check_plugin,
            ),
            *(self._check_tab, self._check_readiness, self._check_login, self._check_automation),
        )
        for link, check in zip(LINKS, checks, strict=False):
            try:
                yield Check(link, "ok", check())
            except (_CheckError, RouteError, RefusedError) as error:
                yield Check(link, "broken", str(error))
                return

    def _check_storage(self) -> str:
        services = self._services
        if fault := services.store.statistics.fault:
            raise _CheckError(
                f"Database writes fail ({fault}). Free space in {services.data_directory.location}."
            )
        return f"{services.url}, with its data in {services.data_directory.location}"

    def _check_versions(self) -> str:
        self._reject_profile_state("outdated")
        return f"hostactors {__version__}"

    def _check_browser(self) -> str:
        devtools, extension = self._routes.devtools, self._routes.extension
        if devtools.state == "failed":
            raise _CheckError(devtools.problem)
        browser_names = [devtools.browser] if devtools.browser else []
        browser_names += [
            f"profile {profile.label}" for profile in extension.profiles if profile.state != "disconnected"
        ]
        if self._routes.proxy.port:
            browser_names.append("whichever uses the proxy")
        if browser_names or extension.problem:
            return _format_names(browser_names)
        self._reject_profile_state("disconnected")
        return devtools.endpoint or f"{find_browser()}, which starts when it is needed"

    def _check_route(self) -> str:
        routes = self._routes
        if problem := routes.extension.problem or routes.proxy.problem:
            raise _CheckError(problem)
        self._reject_profile_state("blocked")
        for plugin in self._list_plugins(must_exist=False):
            self._require_injection(plugin)
            if plugin.observes_traffic and {page.identity.route for page in self._list_pages(plugin)} == {
                "extension"
            }:
                raise _CheckError(
                    f"{plugin.id} observes traffic, which the extension does not support. Open the site with "
                    "`hostactors open URL`, or use `hostactors serve --proxy PORT`."
                )
        names = ["DevTools", "extension" * bool(routes.extension.profiles), "proxy" * bool(routes.proxy.port)]
        return _format_names(filter(None, names))

    def _check_plugin(self) -> str:
        plugins = self._list_plugins()
        if not plugins:
            raise _CheckError(
                "No page plugin is enabled. See `hostactors plugin list`, and enable or install one."
            )
        for plugin in plugins:
            if not plugin.enabled:
                raise _CheckError(f"{plugin.id} is disabled. Run `hostactors plugin enable {plugin.id}`.")
            if self._plugin_name and not plugin.domains:
                raise _CheckError(
                    f"{plugin.id} has no site. Run `hostactors plugin sites {plugin.id} --add HOST`."
                )
            if self._services.plugins.hooks.is_paused(plugin):
                raise _CheckError(
                    f"The hooks of {plugin.id} failed several times in a row, and are paused. "
                    f"{self._services.data_directory.log_file} has the errors; "
                    f"`hostactors plugin update {plugin.id}` may help."
                )
        return _format_names(plugin.id for plugin in plugins)

    def _check_tab(self) -> str:
        plugins = [
            plugin for plugin in self._list_plugins() if any(script.bridge for script in plugin.scripts)
        ]
        pages = [page for plugin in plugins for page in self._list_pages(plugin)]
        if plugins and not pages:
            sites = _format_names(domain for plugin in plugins for domain in plugin.domains)
            raise _CheckError(
                f"No open tab runs {plugins[0].id if self._plugin_name else 'a plugin'}. "
                f"Open a site ({sites}) with "
                "`hostactors open URL`, or reload a tab that was open before the plugin changed."
            )
        return _format_names(page.identity.origin for page in pages) or "none is needed"

    def _check_readiness(self) -> str:
        for plugin, pages in self._list_plugin_pages():
            origin = pages[0].identity.origin
            # A page that reports a required login has finished loading, even if it is not ready.
            ready_pages = [page for page in pages if page.ready or page.login == "required"]
            if not ready_pages:
                raise _CheckError(
                    f"The tab at {origin} is not ready for {plugin.id}. Let it load, or reload it. If that "
                    f"does not help, the site may have changed: `hostactors plugin update {plugin.id}`."
                )
            if all(self._services.scheduler.find_stale_lease(page.session_id) for page in ready_pages):
                raise _CheckError(f"The tab at {origin} has not confirmed that a call stopped. Reload it.")
        return "ready"

    def _check_login(self) -> str:
        for plugin, pages in self._list_plugin_pages():
            requires_login = any(
                operation.requires_login for operation in plugin.manifest.operations.values()
            )
            requires_login = requires_login or all(page.login == "required" for page in pages)
            if requires_login and not any(page.login == "authenticated" for page in pages):
                raise _CheckError(
                    f"{plugin.id} needs a login at {pages[0].identity.origin}. Log in, in the tab that is "
                    "open there."
                )
        return "logged in wherever that is needed"

    def _check_automation(self) -> str:
        disabled_operations = []
        for plugin, _ in self._list_plugin_pages():
            operations = plugin.manifest.operations
            hidden_operations = [
                name
                for name in operations
                if self._services.access.get_mode("automation", plugin.id, name, default=False) == "off"
            ]
            if len(hidden_operations) == len(operations):
                raise _CheckError(
                    f"Automation is off for every operation of {plugin.id}. Switch it on in "
                    "`hostactors console`."
                )
            disabled_operations += hidden_operations
        return f"on, except for {_format_names(disabled_operations)}" if disabled_operations else "on"

    async def _check_programs(self) -> Check:
        """Report a missing program as broken only if an installed plugin needs it."""
        sessions = self._services.installations.get_installed("session").values()
        needs_node = not self._plugin_name and any(plugin.current.source != "builtin" for plugin in sessions)
        capabilities = (
            name for plugin in self._list_plugins(must_exist=False) for name in plugin.capabilities
        )
        needs_ffmpeg = any(name.startswith("media.") for name in capabilities)
        try:
            node = str(await _find_cached_node())
        except PluginError as error:
            if needs_node:
                return Check("programs", "broken", str(error))
            node = "no usable Node (only session plugins need it)"
        try:
            return Check("programs", "ok", f"{node}, {ffmpeg.find_executable()}")
        except RefusedError:
            if needs_ffmpeg:
                next_step = "Install it (`sudo apt-get install ffmpeg`, or `brew install ffmpeg`)."
                return Check(
                    "programs", "broken", f"A plugin needs ffmpeg, which is not on PATH. {next_step}"
                )
            return Check("programs", "ok", f"{node}, no ffmpeg (only some downloads need it)")

    def _reject_profile_state(self, state: str) -> None:
        for profile in self._routes.extension.profiles:
            if profile.state == state:
                raise _CheckError(profile.problem)

    def _require_injection(self, plugin: Plugin) -> None:
        proxy = self._routes.proxy
        for site, problem in proxy.uninjected.items():
            if matches_any_pattern(plugin.domains, site) and not self._list_pages(plugin):
                raise _CheckError(f"The proxy cannot run {plugin.id} on {site}. {problem}")

    def _list_plugins(self, *, must_exist: bool = True) -> list[Plugin]:
        """Return the plugins to check. An unknown name raises `RefusedError` if `must_exist`."""
        if not self._plugin_name:
            return list(self._services.plugins.catalogue.plugins.values())
        try:
            return [self._services.plugins.resolve_plugin(self._plugin_name)]
        except RefusedError:
            if must_exist:
                raise
            return []

    def _list_pages(self, plugin: Plugin) -> list[PageState]:
        return [page for page in self._services.pages.list_pages(plugin.id) if page.connected]

    def _list_plugin_pages(self) -> list[tuple[Plugin, list[PageState]]]:
        """Return each plugin that has operations and connected pages, with those pages."""
        plugins = (plugin for plugin in self._list_plugins() if plugin.manifest.operations)
        return [(plugin, pages) for plugin in plugins if (pages := self._list_pages(plugin))]


async def _find_cached_node() -> Node:
    """Locate Node. Its version check is slow, so the result is cached until its file changes."""
    global _usable_node
    with suppress(OSError):
        if _usable_node and os.stat(_usable_node[0].path).st_ctime_ns == _usable_node[1]:
            return _usable_node[0]
    node = await find_node()
    _usable_node = node, os.stat(node.path).st_ctime_ns
    return node


def _format_names(names: Iterable[str]) -> str:
    unique_names = list(dict.fromkeys(names))
    omitted_count = len(unique_names) - _LISTED_NAMES_MAX
    return ", ".join(unique_names[:_LISTED_NAMES_MAX]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )
