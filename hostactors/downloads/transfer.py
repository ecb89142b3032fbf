"""One run of a download task, from its resource to its saved files."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import trio
from msgspec import Struct
from msgspec.structs import replace

from hostactors.contract.redaction import redact_record, redact_text
from hostactors.downloads import plans
from hostactors.downloads.completion import Completion, recover_file, save_file
from hostactors.downloads.engine import saving
from hostactors.downloads.engine.runner import ProgressCallback
from hostactors.downloads.engine.spec import Progress, Recording, TransferResult
from hostactors.downloads.planner import PlannedDownload, Planner
from hostactors.resources import resources
from hostactors.resources.catalogue import Catalogue
from hostactors.util import disk
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors_store.downloads import Item, Plan, Task


def get_work_directory(task: Task) -> Path:
    """Return a path in the output directory, so that saving a file needs no copy."""
    return Path(task.save_directory) / f".hostactors-{task.id}"


class ProgressCallbacks(Struct, frozen=True):
    """The callbacks through which a run reports to the owner of its task."""

    #: Sets fields of the task, and returns the new task.
    update_task: Callable[..., Task]
    #: Stores the task, and its items at the given indexes.
    save_items: Callable[[list[int]], Awaitable[None]]


class Transfer:
    def __init__(
        self,
        planner: Planner,
        catalogue: Catalogue,
        task: Task,
        callbacks: ProgressCallbacks,
        recording_scope: trio.CancelScope,
    ) -> None:
        """Create the transfer. Cancelling `recording_scope` stops a recording and saves it."""
        self._planner = planner
        self._catalogue = catalogue
        self._task = task
        self._callbacks = callbacks
        self._recording_scope = recording_scope

    def _update_task(self, **fields: Any) -> None:
        self._task = self._callbacks.update_task(**fields)

    async def run_download(self) -> None:
        """Download and save. Saving is shielded from cancellation, so every saved file is reported."""
        self._update_task(state="resolving", started_at=self._task.started_at or now_ms())
        if resources.is_collection(self._task.resource):
            await self._run_collection()
            return
        with trio.CancelScope(shield=True):
            if completion := await trio.to_thread.run_sync(recover_file, get_work_directory(self._task)):
                self._update_task(**completion.task_fields)
                return
        # Recorded data must be saved even if the resource has expired since.
        has_recorded = self._task.recording and self._task.downloaded > 0
        download = await self._planner.prepare_download(self._task.resource_id, refresh=not has_recorded)
        self._update_task(
            state="downloading",
            resource=resources.redact_resource(download.entry.resource, now_ms()),
            plan=redact_record(download.plan),
            recording=any(isinstance(source, Recording) for source in download.spec.sources),
            temp_path=str(get_work_directory(self._task)),
        )
        result = await self._run_transfer(download, get_work_directory(self._task), self._report_progress)
        with trio.CancelScope(shield=True):
            completion = await _save_result(
                result,
                get_work_directory(self._task),
                Path(self._task.save_directory),
                download,
                self._task.output_name,
            )
            self._update_task(**completion.task_fields)

    async def _run_transfer(
        self, download: PlannedDownload, directory: Path, on_progress: ProgressCallback
    ) -> TransferResult:
        if not self._task.recording:
            return await self._planner.run_download(download, directory, on_progress)
        with self._recording_scope:
            return await self._planner.run_download(download, directory, on_progress)
        self._update_task(state="processing")
        return await self._planner.run_download(
            replace(download, spec=replace(download.spec, stop_recording=True)), directory
        )

    def _report_progress(self, progress: Progress) -> None:
        self._update_task(state=progress.phase, step=progress.step)
        # A worker reports 0 until it has read the journal. If it failed then, the data would be deleted.
        if progress.downloaded_bytes or not self._task.downloaded:
            self._update_task(
                downloaded=progress.downloaded_bytes,
                total=progress.total_bytes or 0,
                resumable=progress.resumable,
            )

    async def _run_collection(self) -> None:
        """Download each incomplete item, continuing after one that fails."""
        await self._add_new_items()
        for index, item in enumerate(self._task.items):
            if item.state != "completed":
                await self._run_item(index, item)
        items = self._task.items
        if failed_items := [item for item in items if item.state == "failed"]:
            raise RefusedError(
                failed_items[0].error_code,
                f"{len(failed_items)} of {len(items)} files failed. First error: {failed_items[0].error}",
            )
        self._update_task(size=self._task.downloaded)

    async def _add_new_items(self) -> None:
        items = self._task.items
        known_ids = {item.resource.id for item in items}
        added_items = tuple(
            Item(child, Plan(), "pending")
            for child in await self._catalogue.list_children(self._task.resource_id)
            if child.tracks and child.id not in known_ids and not resources.get_not_downloadable_reason(child)
        )
        if not items and not added_items:
            raise RefusedError("expired", "The collection has no downloadable resources.")
        self._update_task(
            items=items + added_items,
            downloaded=sum(item.size or 0 for item in items),
            resumable=True,
            temp_path=str(get_work_directory(self._task)),
        )
        await self._callbacks.save_items(list(range(len(items), len(items) + len(added_items))))

    async def _run_item(self, index: int, item: Item) -> None:
        base_bytes, directory = self._task.downloaded, get_work_directory(self._task) / item.resource.id
        self._update_task(state="downloading", step=f"{index + 1}/{len(self._task.items)}")
        with trio.CancelScope() as scope:
            try:
                if not (completion := await trio.to_thread.run_sync(recover_file, directory)):
                    download = await self._planner.prepare_download(item.resource.id)
                    result = await self._run_transfer(
                        download,
                        directory,
                        lambda progress: self._update_task(downloaded=base_bytes + progress.downloaded_bytes),
                    )
                    scope.shield = True
                    completion = await _save_result(
                        result, directory, await self._ensure_collection_directory(), download
                    )
                    item = replace(item, plan=redact_record(download.plan))
                scope.shield = True
                item = Item(item.resource, item.plan, "completed", **completion.task_fields)
            except RefusedError as error:
                if error.code == "disk_full":
                    raise
                item = replace(item, state="failed", error=redact_text(error.cause), error_code=error.code)
            items = self._task.items
            self._update_task(
                items=(*items[:index], item, *items[index + 1 :]), downloaded=base_bytes + (item.size or 0)
            )
            await self._callbacks.save_items([index])
            if item.state == "completed":
                await saving.remove_directory(directory)

    async def _ensure_collection_directory(self) -> Path:
        task = self._task
        if not task.output_path:
            directory = await trio.to_thread.run_sync(_create_collection_directory, task)
            self._update_task(output_path=str(directory))
            await self._callbacks.save_items([])
        return Path(self._task.output_path)


def _create_collection_directory(task: Task) -> Path:
    parent = Path(task.save_directory)
    if not task.output_name:
        return saving.create_unique_directory(parent, task.resource.title)
    with disk.translate_disk_errors(parent):
        (parent / task.output_name).mkdir(exist_ok=True)
    return parent / task.output_name


async def _save_result(
    result: TransferResult,
    work_directory: Path,
    output_directory: Path,
    download: PlannedDownload,
    output_name: str = "",
) -> Completion:
    resource = download.entry.resource
    server_name = result.server_file_name if plans.uses_server_file_name(download.plan, resource) else ""
    completion = Completion(
        result, str(output_directory), server_name or resources.get_display_name(resource), output_name
    )
    return await trio.to_thread.run_sync(save_file, work_directory, completion)
