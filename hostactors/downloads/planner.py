"""Turn a resource into a transfer by calling its plugin's hooks, and run that transfer."""

import functools
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Literal, Protocol
from weakref import WeakValueDictionary

import trio
from msgspec import Struct
from msgspec.structs import replace

from hostactors.contract.plugins.catalogue import Catalogue as PluginCatalogue
from hostactors.contract.plugins.catalogue import Plugin
from hostactors.downloads import plans
from hostactors.downloads.cookies import CookieCache
from hostactors.downloads.engine.runner import ProgressCallback, Runner
from hostactors.downloads.engine.spec import Hls, HttpFile, TransferResult, TransferSpec
from hostactors.downloads.engine.targets import Target
from hostactors.limits.downloads import TransferLimits
from hostactors.resources import resources
from hostactors.resources.captures import CaptureStore
from hostactors.resources.catalogue import Catalogue
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import ENABLE_PLUGIN
from hostactors_store.downloads import Plan
from hostactors_store.resources import Entry, Resource

#: The error code and message for each status of `refreshResource` that leaves a resource expired.
_REFRESH_ERRORS = {
    "authenticationRequired": (
        "login_required",
        "The resource has expired, and refreshing it needs a login.",
    ),
    "recaptureRequired": ("expired", "The resource has expired, and its plugin must capture it again."),
}


class Hooks(Protocol):
    async def call_download_hook(
        self, plugin: Plugin, name: Literal["createDownloadPlan", "refreshResource"], argument: object, /
    ) -> bytes: ...


class Plugins(Protocol):
    @property
    def catalogue(self) -> PluginCatalogue: ...

    @property
    def hooks(self) -> Hooks: ...


class _RefreshResult(Struct):
    status: str = ""
    resource: Resource | None = None


class PlannedDownload(Struct, frozen=True):
    plugin: Plugin
    entry: Entry
    plan: Plan
    spec: TransferSpec


class Planner:
    def __init__(
        self,
        plugins: Plugins,
        catalogue: Catalogue,
        captures: CaptureStore,
        cookies: CookieCache,
        limits: TransferLimits,
    ) -> None:
        self.runner = Runner()
        self._limits = limits
        self._plugins = plugins
        self._catalogue = catalogue
        self._captures = captures
        self._cookies = cookies
        #: Held by a download with `maxConnections`, so that concurrent ones do not multiply the limit.
        self._host_locks = WeakValueDictionary[str, trio.Lock]()

    def get_plugin(self, resource: Resource) -> Plugin:
        plugin_id = resource.source.plugin_id
        if (plugin := self._plugins.catalogue.plugins.get(plugin_id)) is None:
            raise RefusedError(
                "plugin_unavailable",
                "The resource's plugin is disabled or removed.",
                ENABLE_PLUGIN.format(plugin_id=plugin_id),
            )
        plugin.check_secrets()
        return plugin

    async def create_plan(self, plugin: Plugin, resource: Resource, *, is_preview: bool = False) -> Plan:
        """Call `createDownloadPlan`, with `selectedTrackIds` if this is a preview that names its tracks."""
        tracks, preview = resources.list_preview_tracks(resource) if is_preview else [], resource.preview
        is_explicit = is_preview and preview and (preview.track_id or preview.audio_track_id)
        options = {"selectedTrackIds": [track.id for track in tracks]} if is_explicit else {}
        argument = _build_hook_argument(plugin, resource, **options)
        plan_json = await self._plugins.hooks.call_download_hook(plugin, "createDownloadPlan", argument)
        return plans.parse_plan(
            plugin, resource, plan_json, tracks if is_explicit or plan_json == b"null" else ()
        )

    async def prepare_download(
        self, resource_id: str, *, is_preview: bool = False, refresh: bool = True
    ) -> PlannedDownload:
        """Create a new plan on every call, because URLs expire and a stored plan has no headers."""
        entry = await self._catalogue.get_entry(resource_id)
        if entry is None:
            raise RefusedError("expired", "The resource is no longer in the catalogue.")
        plugin = self.get_plugin(entry.resource)
        if refresh and (entry.withheld or resources.is_expired(entry.resource, now_ms())):
            entry = await self._refresh_entry(plugin, entry)
        plan = await self.create_plan(plugin, entry.resource, is_preview=is_preview)
        get_capture_path = functools.partial(self._captures.get_path, plugin.id)
        user_agent = self._cookies.get_user_agent(plugin, entry.origin)
        spec = await trio.to_thread.run_sync(
            plans.build_transfer_spec,
            plugin,
            plan,
            entry.resource,
            entry.origin.url,
            user_agent,
            get_capture_path,
        )
        limits = self._limits
        if connections_max := plans.get_connection_limit(plan):
            connections_max = min(connections_max, limits.connections_max)
            limits = replace(limits, connections_max=connections_max, concurrent_sources_max=1)
        return PlannedDownload(plugin, entry, plan, replace(spec, limits=limits))

    async def run_download(
        self,
        download: PlannedDownload,
        work_directory: Path,
        on_progress: ProgressCallback = lambda progress: None,
    ) -> TransferResult:
        get_cookies = functools.partial(
            self._cookies.get_cookie_header, download.plugin, download.entry.origin
        )
        async with AsyncExitStack() as stack:
            for host in _list_limited_hosts(download):
                await stack.enter_async_context(self._host_locks.setdefault(host, trio.Lock()))
            return await self.runner.run_transfer(
                download.spec, work_directory, get_cookies=get_cookies, on_progress=on_progress
            )

    async def _refresh_entry(self, plugin: Plugin, entry: Entry) -> Entry:
        argument = _build_hook_argument(plugin, entry.resource)
        result_json = await self._plugins.hooks.call_download_hook(plugin, "refreshResource", argument)
        try:
            is_null = result_json == b"null"
            result = (
                _RefreshResult("recaptureRequired")
                if is_null
                else resources.decode_hook_json(result_json, _RefreshResult)
            )
            resources.check_numbers(result.resource or Resource())
        except ValueError as error:
            raise RefusedError(
                "invalid_resource", f"The result of refreshResource is malformed: {error}."
            ) from None
        if result.status in ("", "refreshed"):
            return (
                await self._catalogue.refresh_entry(plugin, entry, result.resource)
                if result.resource
                else entry
            )
        if resources.is_expired(entry.resource, now_ms()):
            raise RefusedError(*_REFRESH_ERRORS.get(result.status, _REFRESH_ERRORS["recaptureRequired"]))
        # Only the secret headers are missing, and the browser's cookies may be sufficient.
        return entry


def _list_limited_hosts(download: PlannedDownload) -> list[str]:
    """Return the hosts to lock, sorted to prevent deadlock. Recordings are unbounded, so lock none."""
    if plans.get_connection_limit(download.plan) is None:
        return []
    urls = (source.url for source in download.spec.sources if isinstance(source, HttpFile | Hls))
    return sorted({Target.parse(url, public_only=False).origin.host for url in urls})


def _build_hook_argument(plugin: Plugin, resource: Resource, **options: object) -> dict[str, object]:
    return {"resource": resource, "options": {"settings": plugin.settings, **options}}
