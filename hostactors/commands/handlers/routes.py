"""Commands for browsers and their routes."""

from pathlib import Path
from typing import Annotated, Literal

import trio
from msgspec import Meta

from hostactors.actors.access import AccessPolicy
from hostactors.actors.changes import ChangeNotifier
from hostactors.actors.history import History
from hostactors.actors.page_directory import PageDirectory
from hostactors.browsers import PairingOffer, Routes, RoutesStatus
from hostactors.commands.registry import Arguments, Caller, Name, Role, command
from hostactors.contract.views import View
from hostactors_bridge.devtools.tabs import Tab
from hostactors_bridge.matching import get_origin, is_allowed_on_origin, select_scripts

_READY_TIMEOUT_SECONDS = 8


class OpenPage(Arguments, frozen=True, kw_only=True):
    url: Annotated[str, Meta(max_length=8192)]


class OpenedPlugin(View, frozen=True):
    plugin_id: str
    state: Literal["ready", "login_required", "loading"]
    page_session_id: str = ""


class OpenedPage(View, frozen=True):
    origin: str
    headless: bool
    #: The plugins that have operations on the page.
    plugins: list[OpenedPlugin]


@command(Role.AUTOMATION, "writes")
async def open_page(
    access: AccessPolicy,
    changes: ChangeNotifier,
    history: History,
    pages: PageDirectory,
    routes: Routes,
    caller: Caller,
    arguments: OpenPage,
) -> OpenedPage:
    """Open a URL in the host's browser, launching it if necessary, and wait for the page's plugins."""
    # A restart would interrupt the calls in the browser's tabs.
    tab = await routes.open_url(arguments.url, caller.desktop_environment, may_restart=not history.active)
    change_counts = changes.get_counts("pages")
    with trio.move_on_after(_READY_TIMEOUT_SECONDS):
        while any(plugin.state == "loading" for plugin in _list_plugin_states(access, pages, tab)):
            change_counts = await changes.wait_for_change(change_counts)
    return OpenedPage(
        get_origin(tab.url), routes.get_status().devtools.headless, _list_plugin_states(access, pages, tab)
    )


def _list_plugin_states(access: AccessPolicy, pages: PageDirectory, tab: Tab) -> list[OpenedPlugin]:
    catalogue, states = access.catalogue, {}
    for script in select_scripts(catalogue.scripts, tab.url, top=True):
        definitions = catalogue.plugins[script.plugin_id].manifest.operations.values()
        if any(definition.page_script == script.script_id for definition in definitions):
            states[script.plugin_id] = OpenedPlugin(script.plugin_id, "loading")
    for plugin_id in states:
        for page in filter(None, (pages.find_page(plugin_id, session_id) for session_id in tab.session_ids)):
            if page.login == "required":
                states[plugin_id] = OpenedPlugin(plugin_id, "login_required", page.session_id)
            elif page.ready:
                states[plugin_id] = OpenedPlugin(plugin_id, "ready", page.session_id)
    return list(states.values())


@command(Role.AUTOMATION, "reads")
async def route_status(routes: Routes) -> RoutesStatus:
    """Get the state and any error of each route."""
    return routes.get_status()


class PairExtension(Arguments, frozen=True, kw_only=True):
    profile: Name = ""
    #: An absolute path. By default, a subdirectory of the data directory.
    folder: Annotated[str, Meta(pattern="^/")] = ""


@command(Role.ADMIN, "writes")
async def pair_extension(routes: Routes, arguments: PairExtension) -> PairingOffer:
    """Write the extension's files, and create a one-time code that pairs one browser profile."""
    return routes.offer_pairing(arguments.profile, Path(arguments.folder) if arguments.folder else None)


class RevokeExtension(Arguments, frozen=True, kw_only=True):
    profile: Name


@command(Role.ADMIN, "destroys")
async def revoke_extension(routes: Routes, arguments: RevokeExtension) -> None:
    """Unpair a browser profile. Its pages are disconnected immediately."""
    await routes.revoke_pairing(arguments.profile)


class PageSocket(Arguments, frozen=True, kw_only=True):
    origin: Name


class PageAccess(View, frozen=True):
    url: str
    #: The script keys that are valid in the page's `Hello` frame.
    scripts: list[str]


@command(Role.ADMIN, "reads")
async def get_page_socket(access: AccessPolicy, routes: Routes, arguments: PageSocket) -> PageAccess:
    """Get a WebSocket URL with which a program, such as a benchmark, can act as a page of an origin."""
    url, scripts = routes.create_page_socket_url(arguments.origin), access.catalogue.scripts
    return PageAccess(
        url, [script.key for script in scripts if is_allowed_on_origin(script, arguments.origin, top=True)]
    )
