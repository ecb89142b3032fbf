"""Accepts the extension's connections, and writes the extension's files to a directory."""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Literal

import msgspec
import trio
from msgspec import Struct

from hostactors_bridge.documents import LinkRegistry
from hostactors_bridge.errors import RouteError
from hostactors_bridge.extension.pairing import UNKNOWN_KEY, PairingRegistry
from hostactors_bridge.extension.profile import Profile
from hostactors_bridge.server.listener import BridgeServer, HttpError, get_request
from hostactors_bridge.server.websocket import accept_websocket

_RELOAD_ADVICE = "Run `hostactors extension`, then press Reload on the extension at chrome://extensions."


class ProfileStatus(Struct, frozen=True):
    label: str
    state: Literal["connected", "syncing", "disconnected", "outdated", "blocked"]
    problem: str = ""


@functools.cache
def _read_extension_files() -> dict[str, bytes]:
    directory = resources.files("hostactors_bridge.extension") / "files"
    return {file.name: file.read_bytes() for file in sorted(directory.iterdir(), key=lambda file: file.name)}


def _compute_build_hash() -> str:
    return hashlib.sha256(b"".join(_read_extension_files().values())).hexdigest()[:8]


def write_extension(directory: Path) -> None:
    manifest = msgspec.json.decode(_read_extension_files()["manifest.json"]) | {
        "version_name": _compute_build_hash()
    }
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.glob("[!.]*")) and not (directory / "handshake.js").exists():
            raise RouteError(f"{directory} contains other files. Pass an empty directory to --to.")
        for name, content in (
            _read_extension_files() | {"manifest.json": msgspec.json.encode(manifest)}
        ).items():
            (directory / name).write_bytes(content)
    except OSError as error:
        advice = "Choose another directory with `hostactors extension --to FOLDER`."
        raise RouteError(f"Cannot write to {directory}: {error.strerror}. {advice}") from None


class ExtensionRoute:
    def __init__(
        self,
        server: BridgeServer,
        link_registry: LinkRegistry,
        pairings: PairingRegistry,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.pairings = pairings
        self._server = server
        self._link_registry = link_registry
        self._on_change = on_change
        self._profiles: dict[str, Profile] = {}
        server.add_route("WEBSOCKET", "/extension", self._serve_websocket)

    def on_scripts_changed(self) -> None:
        for profile in self._profiles.values():
            profile.on_scripts_changed()

    async def revoke_profile(self, label: str) -> None:
        await self.pairings.revoke_profile(label)
        if profile := self._profiles.pop(label, None):
            profile.cancel_scope.cancel()
        self._on_change()

    def get_status(self) -> list[ProfileStatus]:
        return [self._get_profile_status(label) for label in self.pairings.by_profile]

    def _get_profile_status(self, label: str) -> ProfileStatus:
        profile = self._profiles.get(label)
        keep_alive = profile.keep_alive if profile else None
        if label in self.pairings.outdated_profiles or (
            keep_alive and keep_alive.build != _compute_build_hash()
        ):
            return ProfileStatus(
                label,
                "outdated",
                f"The extension in {label} does not match the host's version. {_RELOAD_ADVICE}",
            )
        if profile is None:
            problem = f"The browser profile {label} is not connected. Start it, with the extension enabled."
            return ProfileStatus(label, "disconnected", problem)
        if keep_alive and not keep_alive.allows_user_scripts:
            problem = (
                f"The extension in {label} is not allowed to run user scripts. At chrome://extensions, "
                'open its Details and enable "Allow User Scripts".'
            )
            return ProfileStatus(label, "blocked", problem)
        if profile.sync_error:
            return ProfileStatus(
                label, "blocked", f"{label} rejected a script ({profile.sync_error}). {_RELOAD_ADVICE}"
            )
        return ProfileStatus(label, "connected" if profile.is_synced else "syncing")

    async def _serve_websocket(self) -> None:
        if not get_request().headers.get("Origin", "").startswith("chrome-extension://"):
            raise HttpError(403, "The Origin header must be a chrome-extension:// origin.")
        pairing = None
        async with accept_websocket() as socket:
            with (
                trio.move_on_after(self._link_registry.limits.handshake_timeout_seconds),
                suppress(msgspec.DecodeError),
            ):
                pairing = await self.pairings.authenticate_extension(socket, self._server.port)
            if pairing is None:
                return
            await self._run_profile(Profile(pairing.profile, socket, self._link_registry, self._on_change))
            if self.pairings.by_profile.get(pairing.profile) != pairing:
                socket.local_close_code = UNKNOWN_KEY

    async def _run_profile(self, profile: Profile) -> None:
        # After system sleep, the previous connection may still appear to be open.
        if previous_profile := self._profiles.get(profile.label):
            previous_profile.cancel_scope.cancel()
        self._profiles[profile.label] = profile
        try:
            await profile.run()
        finally:
            if self._profiles.get(profile.label) is profile:
                del self._profiles[profile.label]
            self._on_change()
