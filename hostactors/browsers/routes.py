"""Runs the three routes, stores their persistent state, and converts their errors to `RefusedError`."""

import functools
import hashlib
import itertools
import os
import re
import secrets
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

import trio
from msgspec import Struct

from hostactors.actors.changes import ChangeNotifier
from hostactors.browsers.profile import prepare_profile
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import NextStep
from hostactors.util.supervisor import supervise
from hostactors_bridge.devtools.route import DevToolsRoute, DevToolsStatus
from hostactors_bridge.devtools.tabs import Tab
from hostactors_bridge.documents import LinkRegistry
from hostactors_bridge.errors import RouteError
from hostactors_bridge.extension.pairing import Pairing, PairingRegistry
from hostactors_bridge.extension.route import ExtensionRoute, ProfileStatus, write_extension
from hostactors_bridge.inspection import Inspector
from hostactors_bridge.limits import LIMITS
from hostactors_bridge.link import PageHost
from hostactors_bridge.matching import ParsedUrl, get_origin
from hostactors_bridge.proxy.route import ProxyRoute, ProxyStatus
from hostactors_bridge.server.listener import PATH_PREFIX, BridgeServer, pick_random_port
from hostactors_bridge.server.pages import PageEndpoints
from hostactors_bridge.traffic import Observer
from hostactors_store import Store, settings

_LABEL = re.compile(r"\w[\w.-]{0,63}")
#: A URL typed without its scheme.
_SCHEMELESS_URL = re.compile(r"[\w.-]+(:\d+)?([/?#].*)?")


class RouteOptions(Struct, frozen=True):
    headless: bool = False
    cdp_url: str = ""
    proxy_port: int | None = None


class ExtensionStatus(Struct, frozen=True):
    state: Literal["off", "listening", "failed"]
    problem: str
    profiles: list[ProfileStatus]


class RoutesStatus(Struct, frozen=True):
    devtools: DevToolsStatus
    extension: ExtensionStatus
    proxy: ProxyStatus


class PairingOffer(Struct, frozen=True, rename="camel"):
    folder: str
    profile: str
    code: str
    valid_minutes: int


class _BridgeIdentity(Struct, frozen=True):
    """The key and port with which open pages and paired extensions reconnect to a restarted host."""

    key: bytes
    port: int


class Routes:
    def __init__(
        self,
        identity: _BridgeIdentity,
        pairings: PairingRegistry,
        directory: Path,
        changes: ChangeNotifier,
        pages: PageHost,
        observer: Observer | None,
        options: RouteOptions,
        host_url: str,
    ) -> None:
        on_change = functools.partial(changes.notify, "pages")
        host_origins = (host_url, host_url.replace("127.0.0.1", "localhost"))
        link_registry = LinkRegistry(
            pages, hashlib.sha256(identity.key).hexdigest()[:24], LIMITS, host_origins
        )
        inspector = Inspector(observer, LIMITS, host_origins)
        self._directory = directory
        self._port = identity.port
        self._server = BridgeServer(LIMITS)
        self._server_error = ""
        self._endpoints = PageEndpoints(self._server, link_registry, identity.key)
        self._extension = ExtensionRoute(self._server, link_registry, pairings, on_change)
        self._proxy = None
        with _convert_route_errors("invalid_arguments"):
            self._devtools = DevToolsRoute(
                link_registry,
                inspector,
                directory / "browser",
                cdp_url=options.cdp_url.strip(),
                headless=options.headless,
                flags=_parse_flags("HOSTACTORS_BROWSER_FLAGS"),
                prepare_profile=prepare_profile,
                on_change=on_change,
            )
        if options.proxy_port is not None:
            with _convert_route_errors("proxy_unavailable"):
                self._server.bind_port(self._port)
                self._proxy = ProxyRoute(
                    self._endpoints,
                    link_registry,
                    inspector,
                    directory / "proxy",
                    options.proxy_port,
                    flags=_parse_flags("HOSTACTORS_PROXY_FLAGS"),
                    on_change=on_change,
                )
        try:
            if pairings.by_profile:
                self._server.bind_port(self._port)
        except RouteError as error:
            self._server_error = str(error)

    @classmethod
    async def load(
        cls,
        store: Store,
        directory: Path,
        changes: ChangeNotifier,
        pages: PageHost,
        observer: Observer | None,
        options: RouteOptions,
        host_url: str,
    ) -> Self:
        async def save_pairings(pairings: list[Pairing]) -> None:
            await store.write(lambda db: settings.save_setting(db, "pairings", pairings))

        identity = await store.read(lambda db: settings.load_setting(db, "bridge", _BridgeIdentity))
        if identity is None:
            identity = _BridgeIdentity(secrets.token_bytes(32), pick_random_port())
            await store.write(lambda db: settings.save_setting(db, "bridge", identity))
        saved_pairings = await store.read(lambda db: settings.load_setting(db, "pairings", list[Pairing]))
        pairings = PairingRegistry(saved_pairings or [], save_pairings, LIMITS)
        return cls(identity, pairings, directory, changes, pages, observer, options, host_url)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(supervise, "the bridge server", self._server.run)
            if self._proxy:
                nursery.start_soon(functools.partial(supervise, "the proxy", self._proxy.run, restart=True))
            await supervise("the DevTools route", self._devtools.run, restart=True)

    def on_scripts_changed(self) -> None:
        for route in (self._devtools, self._extension, self._proxy):
            if route:
                route.on_scripts_changed()

    def get_status(self) -> RoutesStatus:
        profiles = self._extension.get_status()
        if self._server.port:
            extension = ExtensionStatus("listening", "", profiles)
        else:
            extension = ExtensionStatus(
                "failed" if self._server_error else "off", self._server_error, profiles
            )
        proxy = self._proxy.get_status() if self._proxy else ProxyStatus("off")
        return RoutesStatus(self._devtools.get_status(), extension, proxy)

    async def open_url(self, url: str, desktop_environment: Mapping[str, str], *, may_restart: bool) -> Tab:
        url = url.strip()
        if _SCHEMELESS_URL.fullmatch(url):
            url = ("http://" if url.startswith(("localhost", "127.")) else "https://") + url
        if ParsedUrl.parse(url) is None:
            raise RefusedError(
                "invalid_arguments", "url must be an http(s) URL, such as https://en.wikipedia.org."
            )
        with _convert_route_errors("no_browser"):
            return await self._devtools.open_url(url, desktop_environment, may_restart=may_restart)

    def reload_plugin_tabs(self, plugin_id: str) -> int:
        """Reload a plugin's tabs on the DevTools route, and return their count."""
        return self._devtools.reload_plugin_tabs(plugin_id)

    def offer_pairing(self, label: str, directory: Path | None) -> PairingOffer:
        """Write the extension to `directory` and create a pairing code. `label` defaults to an unused one."""
        pairings, directory = self._extension.pairings, directory or self._directory / "extension"
        labels = itertools.chain(
            ["default"], (f"profile-{profile_number}" for profile_number in itertools.count(2))
        )
        label = label or next(candidate for candidate in labels if candidate not in pairings.by_profile)
        if not _LABEL.fullmatch(label):
            raise RefusedError(
                "invalid_arguments", "profile must be 1 to 64 letters, digits, dots, hyphens or underscores."
            )
        with _convert_route_errors("extension_unavailable"):
            write_extension(directory)
            self._server.bind_port(self._port)
        code = f"{self._port}-{pairings.create_code(label)}"
        return PairingOffer(str(directory), label, code, int(LIMITS.pairing_code_lifetime_seconds // 60))

    async def revoke_pairing(self, label: str) -> None:
        if not self._extension.pairings.has_profile(label):
            raise RefusedError(
                "not_found", f"No profile {label} is paired.", NextStep("See `hostactors routes`.")
            )
        await self._extension.revoke_profile(label)

    def create_page_socket_url(self, origin: str) -> str:
        """Return the WebSocket URL at which a program can act as a page of `origin`."""
        if not origin or get_origin(origin) != origin:
            raise RefusedError(
                "invalid_arguments",
                "origin must be an http(s) origin with no path, such as https://example.org.",
            )
        with _convert_route_errors("port_unavailable"):
            self._server.bind_port(self._port)
        token = self._endpoints.create_token(origin, top=True)
        return f"ws://127.0.0.1:{self._server.port}{PATH_PREFIX}/socket?token={token}"


@contextmanager
def _convert_route_errors(code: str) -> Iterator[None]:
    try:
        yield
    except RouteError as error:
        raise RefusedError(code, str(error)) from None


def _parse_flags(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise RouteError(f"Cannot parse {variable} as shell arguments: {error}. Check its quoting.") from None
