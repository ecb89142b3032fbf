"""`ResourceService`, through which the host publishes resources and starts their downloads."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
import trio
from apsw import Connection
from msgspec import Raw
from msgspec.structs import replace
lazy import platformdirs

from hostactors.actors.changes import ChangeNotifier
from hostactors.actors.history import History
from hostactors.auth.vault import Vault
from hostactors.contract.plugins.catalogue import Plugin
from hostactors.contract.plugins.manifest import OperationDefinition
from hostactors.downloads import artifacts
from hostactors.downloads.artifacts import ArtifactService
from hostactors.downloads.cookies import CookieCache, FindLink, Page
from hostactors.downloads.destinations import Destination
from hostactors.downloads.engine.targets import Target
from hostactors.downloads.manager import DownloadManager
from hostactors.downloads.planner import Planner, Plugins
from hostactors.downloads.previews import PreviewService
from hostactors.limits.calls import CALL_LIMITS
from hostactors.limits.downloads import DOWNLOAD_LIMITS, DownloadLimits
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.resources import chunked_reads, resources
from hostactors.resources.captures import CaptureStore
from hostactors.resources.catalogue import Catalogue, Publication
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import SEE_RESOURCES, NextStep
from hostactors.util.supervisor import supervise
from hostactors_bridge.traffic import Request
from hostactors_store import StorageUnavailableError, Store, executions, settings
from hostactors_store.downloads import Task
from hostactors_store.records import Links
from hostactors_store.resources import Entry, Resource

_DIRECTORY_SETTING = "download_folder"
_ADD_SITE = NextStep(
    "If you trust that host, run `hostactors plugin sites {plugin_id} --add {host}`.",
    "Ask the user to add that host to the plugin's sites.",
    "If you trust that host, add it to the plugin's sites under Plugins.",
)


def _check_rule(condition: object, rule: str) -> None:
    if not condition:
        raise RefusedError("invalid_resource", f"The plugin's resources are invalid: {rule}.")


def _make_storage_error(error: StorageUnavailableError) -> RefusedError:
    return RefusedError("storage_unavailable", f"The plugin's resources could not be stored: {error}.")


class ResourceService:
    def __init__(
        self,
        store: Store,
        vault: Vault,
        directory: Path,
        changes: ChangeNotifier,
        plugins: Plugins,
        history: History,
        captures: CaptureStore,
        find_link: FindLink,
        limits: DownloadLimits = DOWNLOAD_LIMITS,
    ) -> None:
        self._store = store
        self._changes = changes
        self._plugins = plugins
        self._limits = limits
        self._cookies = CookieCache(find_link)
        self._configured_directory = ""
        self.captures = captures
        self.catalogue = Catalogue(store, vault, changes, limits)
        self.planner = Planner(plugins, self.catalogue, self.captures, self._cookies, limits.transfer)
        self.tasks = DownloadManager(store, changes, self.catalogue, self.planner, limits)
        self.artifacts = ArtifactService(store, history, plugins, self.captures, self.tasks, limits)
        self.previews = PreviewService(directory / "previews", self.planner, self.tasks, limits)

    @classmethod
    async def load(
        cls,
        store: Store,
        vault: Vault,
        directory: Path,
        changes: ChangeNotifier,
        plugins: Plugins,
        history: History,
        captures: CaptureStore,
        find_link: FindLink,
        limits: DownloadLimits = DOWNLOAD_LIMITS,
    ) -> Self:
        service = cls(store, vault, directory, changes, plugins, history, captures, find_link, limits)
        service._configured_directory = await store.read(
            lambda db: settings.load_setting(db, _DIRECTORY_SETTING, str) or ""
        )
        await service.tasks.recover_tasks()
        return service

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.tasks.run)
            nursery.start_soon(self.planner.runner.supervise_workers)
            nursery.start_soon(lambda: supervise("captures", self.captures.run, restart=True))

    # Publishing.

    async def publish_result(
        self,
        plugin: Plugin,
        page: Page,
        raw_resources: Sequence[Raw],
        *,
        execution_id: str,
        definition: OperationDefinition,
        auto_download: bool,
    ) -> None:
        """Publish the resources of an operation's result atomically, and link them to its execution.

        Cancellation takes effect during validation, but not after it.

        Raises:
            RefusedError: A resource or its plan is invalid, or the database is unavailable.
        """
        publication = self._parse_result(plugin, page, raw_resources, definition)
        try:
            staged_resources = [entry.resource for entry in await self.catalogue.stage_resources(publication)]
            downloads = (
                self._select_auto_downloads(plugin, staged_resources, definition.effects)
                if auto_download
                else []
            )
            link_count = len(
                artifacts.make_capture_references(execution_id, staged_resources, self.captures)
            ) + len(downloads)
            _check_rule(
                link_count <= CALL_LIMITS.links_max,
                f"the artifact limit is {CALL_LIMITS.links_max}, got {link_count}",
            )
            urls = await self._check_plans(plugin, staged_resources)
            await self._cookies.prefetch_cookies(plugin, page, urls)
            await trio.lowlevel.checkpoint()
            with trio.CancelScope(shield=True):
                await self._commit_result(publication, downloads, execution_id, definition.persist_result)
        except StorageUnavailableError as error:
            raise _make_storage_error(error) from error

    def _parse_result(
        self, plugin: Plugin, page: Page, raw_resources: Sequence[Raw], definition: OperationDefinition
    ) -> Publication:
        limits = self._limits
        _check_rule("emit-resource" in plugin.capabilities, "publishing needs the capability emit-resource")
        _check_rule("publish" in definition.effects, "the operation does not declare the effect publish")
        count, count_max = len(raw_resources), limits.result_resources_max
        _check_rule(count <= count_max, f"the resource limit is {count_max}, got {count}")
        try:
            parsed_resources = [resources.parse_resource(raw) for raw in raw_resources]
        except ValueError as error:
            raise RefusedError(
                "invalid_resource", f"One of the plugin's resources is malformed: {error}."
            ) from None
        count, count_max = (
            sum(len(resource.tracks) for resource in parsed_resources),
            limits.result_tracks_max,
        )
        _check_rule(count <= count_max, f"the track limit is {count_max}, got {count}")
        _check_rule(all(resource.group_key.strip() for resource in parsed_resources), "each needs a groupKey")
        source = resources.make_source(page.url)
        normalized_resources = [
            replace(resource, dedupe_key="", source=source) for resource in parsed_resources
        ]
        return Publication(plugin, page.origin, normalized_resources, strict=True)

    async def _check_plans(self, plugin: Plugin, staged_resources: Sequence[Resource]) -> list[str]:
        """Validate the plan of each of `staged_resources`, and return their track and input URLs."""
        urls = _list_track_urls(staged_resources)
        for resource in staged_resources:
            if resource.tracks:
                urls += [
                    plan_input.url for plan_input in (await self.planner.create_plan(plugin, resource)).inputs
                ]
        urls = list(dict.fromkeys(filter(None, urls)))
        for url in urls:
            if not plugin.allows_url(url):
                host = Target.parse(url, public_only=False).origin.host
                raise RefusedError(
                    "invalid_resource",
                    f"The file is on {host}, outside the plugin's domains.",
                    _ADD_SITE.format(plugin_id=plugin.id, host=host),
                )
        return urls

    async def _commit_result(
        self, publication: Publication, downloads: Sequence[Resource], execution_id: str, persist: bool
    ) -> None:
        def add_links(db: Connection, links: Links) -> None:
            # Runs in the transaction of the resource or task, so a crash cannot leave it unlinked.
            executions.add_links(db, execution_id, links, now_ms(), CALL_LIMITS.links_max)

        entries = await self.catalogue.publish_resources(
            publication,
            lambda db, entries: add_links(db, Links(tuple(entry.resource.id for entry in entries))),
        )
        published_resources, tasks = [entry.resource for entry in entries], []
        try:
            for resource in downloads:
                task = await self.tasks.create_task(
                    resource,
                    self.download_directory,
                    lambda db, task: add_links(db, Links(download_task_ids=(task.id,))),
                )
                tasks.append(task)
        finally:
            references = artifacts.make_capture_references(execution_id, published_resources, self.captures)
            await self.artifacts.add_links(
                execution_id,
                references + [artifacts.make_download_reference(execution_id, task) for task in tasks],
                persist=persist,
                resource_ids=[resource.id for resource in published_resources],
                task_ids=[task.id for task in tasks],
            )

    async def publish_observed(
        self, plugin: Plugin, request: Request, raw_resources: Sequence[Raw], /
    ) -> None:
        await self.publish_resources(plugin, Page(request.url, headers=request.headers), raw_resources)

    async def publish_resources(
        self, plugin: Plugin, page: Page, raw_resources: Sequence[Raw], *, auto_download: bool = False
    ) -> list[Resource]:
        """Publish the resources of a message or an observation, skipping invalid ones, and return them."""
        count_max = PLUGIN_LIMITS.observed_resources_max if "emit-resource" in plugin.capabilities else 0
        latest_resources: dict[str, Resource] = {}
        try:
            for chunk in chunked_reads.split_chunks(raw_resources[:count_max]):
                publication = Publication(
                    plugin, page.origin, _parse_valid_resources(chunk, page), strict=False
                )
                for entry in await self.catalogue.publish_resources(publication):
                    latest_resources[entry.resource.id] = entry.resource
            published_resources = list(latest_resources.values())
            await self._cookies.prefetch_cookies(plugin, page, _list_track_urls(published_resources))
            for resource in self._select_auto_downloads(plugin, published_resources) if auto_download else ():
                await self.start_download(resource)
        except StorageUnavailableError as error:
            raise _make_storage_error(error) from error
        return published_resources

    def _select_auto_downloads(
        self, plugin: Plugin, published_resources: Sequence[Resource], effects: Sequence[str] = ("download",)
    ) -> list[Resource]:
        count_max = self._limits.auto_downloads_max
        _check_rule(
            "enqueue-download" in plugin.capabilities, "autoDownload needs the capability enqueue-download"
        )
        _check_rule("download" in effects, "the operation does not declare the effect download")
        _check_rule(
            0 < len(published_resources) <= count_max,
            f"autoDownload needs 1 to {count_max} valid resources, got {len(published_resources)}",
        )
        _check_rule(
            all(resource.group_key for resource in published_resources),
            "autoDownload needs a groupKey on every resource",
        )
        # The download of a collection includes its children.
        collection_ids = {
            resource.id for resource in published_resources if resources.is_collection(resource)
        }
        downloads = [resource for resource in published_resources if resource.parent_id not in collection_ids]
        self.tasks.check_downloadable(downloads)
        return downloads

    # Published resources.

    async def get_entry(self, resource_id: str) -> Entry:
        if (entry := await self.catalogue.get_entry(resource_id)) is None:
            raise make_unknown_resource_error()
        return entry

    async def get_action_input(
        self, plugin_id: str, operation_id: str, resource_id: str, action_id: str
    ) -> bytes:
        entry, plugin = (
            await self.catalogue.get_entry(resource_id),
            self._plugins.catalogue.plugins.get(plugin_id),
        )
        declared_action = plugin and plugin.manifest.actions.get(action_id)
        is_matching = (
            declared_action
            and declared_action.kind == "operation"
            and declared_action.operation == operation_id
        )
        if entry and is_matching and entry.resource.source.plugin_id == plugin_id:
            for action in entry.resource.actions:
                if action.id == action_id:
                    return msgspec.json.encode(action.data)
        raise RefusedError(
            "invalid_resource",
            "The action ID matches no action of the resource for this operation.",
            SEE_RESOURCES,
        )

    async def start_download(self, resource: Resource, destination: Destination | None = None) -> Task:
        task = await self.tasks.create_task(resource, self.download_directory, destination=destination)
        return await self.artifacts.link_task(task)

    async def restart_download(self, task_id: str) -> Task:
        return await self.artifacts.link_task(await self.tasks.restart_task(task_id))

    # The download directory.

    @property
    def download_directory(self) -> Path:
        if (
            configured_directory := self._configured_directory
            or os.environ.get("HOSTACTORS_DOWNLOADS", "").strip()
        ):
            return Path(configured_directory).expanduser().absolute()
        return platformdirs.user_downloads_path()

    async def set_download_directory(self, directory: str) -> None:
        """Set the directory for new tasks. An empty string restores the default."""
        configured_directory = directory.strip() and str(
            await trio.to_thread.run_sync(_ensure_writable_directory, directory.strip())
        )
        await self._store.write(
            lambda db: settings.save_setting(db, _DIRECTORY_SETTING, configured_directory)
        )
        self._configured_directory = configured_directory
        self._changes.notify("settings")


def make_unknown_resource_error() -> RefusedError:
    return RefusedError("not_found", "The resource ID matches no resource in the catalogue.", SEE_RESOURCES)


def _list_track_urls(published_resources: Sequence[Resource]) -> list[str]:
    return [track.url for resource in published_resources for track in resource.tracks]


def _parse_valid_resources(raw_resources: Sequence[Raw], page: Page) -> list[Resource]:
    parsed_resources, source = [], resources.make_source(page.url)
    for raw in raw_resources:
        with suppress(ValueError):
            resource = resources.parse_resource(raw)
            parsed_resources.append(
                resource if resource.source.page_url else replace(resource, source=source)
            )
    return parsed_resources


def _ensure_writable_directory(text: str) -> Path:
    directory = Path(os.path.expanduser(text.strip("\"'")))
    if not directory.is_absolute():
        raise RefusedError(
            "invalid_settings", "The download directory must be absolute, such as ~/Downloads."
        )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "the path is invalid"
        raise RefusedError(
            "invalid_settings", f"Cannot write to {directory}: {reason}. Choose another directory."
        ) from None
    return directory
