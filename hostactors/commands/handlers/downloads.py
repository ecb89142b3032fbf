"""Commands for resources, downloads and artifacts.

If a plugin's automation is disabled, its records are hidden from every caller except the console.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import trio
from msgspec import Meta, Struct

from hostactors.actors.access import AccessPolicy
from hostactors.commands.handlers.executions import ById, WaitSeconds
from hostactors.commands.registry import Arguments, Caller, Name, Role, command
from hostactors.downloads import process_file as processing
from hostactors.downloads.artifacts import Artifact, LocatedArtifact, TextChunk, make_unknown_artifact_error
from hostactors.downloads.destinations import Destination
from hostactors.downloads.manager import make_unknown_task_error
from hostactors.downloads.previews import PreviewChunk
from hostactors.downloads.service import ResourceService, make_unknown_resource_error
from hostactors.downloads.status_messages import append_next_step, describe_progress
from hostactors.limits.calls import CALL_LIMITS
from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.media_jobs import export
from hostactors.media_jobs.manager import JobManager
from hostactors.resources.catalogue import ResourcePage
from hostactors.util.errors import RefusedError
from hostactors_bridge.protocol import Capture
from hostactors_store.downloads import ACTIVE, Task
from hostactors_store.resources import Resource

Offset = Annotated[int, Meta(ge=0, le=2**53)]
Limit = Annotated[int, Meta(ge=1, le=5000)]

#: The plugin ID under which uploads are stored in the Capture Store. No real plugin has it.
_UPLOAD_OWNER = ""
#: A lower bound on the JSON size of a resource or a task.
_RECORD_BYTES_MIN = 200


class ListResources(Arguments, frozen=True, kw_only=True):
    offset: Offset = 0
    limit: Limit = 100


class ListDownloads(Arguments, frozen=True, kw_only=True):
    offset: Offset = 0
    limit: Limit = 5000


class CreateDownload(Arguments, frozen=True, kw_only=True):
    resource_id: Name
    wait_seconds: WaitSeconds = 0


class CreateDownloadAt(Arguments, frozen=True, kw_only=True):
    resource_id: Name
    #: The absolute path of a new file, or of an existing directory.
    path: Annotated[str, Meta(pattern=r"^[^\x00]+$", max_length=4096)]


class GetDownload(ById, frozen=True, kw_only=True):
    wait_seconds: WaitSeconds = 0


class ReadText(ById, frozen=True, kw_only=True):
    offset: Annotated[int, Meta(ge=0, lt=DOWNLOAD_LIMITS.text_bytes_max)] = 0
    limit: Annotated[
        int, Meta(ge=DOWNLOAD_LIMITS.text_read_bytes_min, le=DOWNLOAD_LIMITS.text_read_bytes_max)
    ] = DOWNLOAD_LIMITS.text_read_bytes_max


class RemoveResources(Arguments, frozen=True, kw_only=True):
    ids: list[Name]


class ReadPreview(Arguments, frozen=True, kw_only=True):
    resource_id: Name = ""
    download_id: Name = ""
    offset: Offset = 0


class Upload(Arguments, frozen=True, kw_only=True):
    upload_id: Name
    data: bytes
    first: bool
    last: bool


class ProcessFile(Arguments, frozen=True, kw_only=True):
    resource_id: Name
    action_id: Name
    #: The absolute path of a local file, or the name of an uploaded file.
    path: Annotated[str, Meta(pattern=r"^[^\x00]+$", max_length=4096)]
    upload_id: Name = ""


class SetDownloadDirectory(Arguments, frozen=True, kw_only=True):
    folder: Annotated[str, Meta(max_length=4096)]


class DownloadDirectory(Struct, frozen=True):
    folder: str


@command(Role.AUTOMATION, "reads", tool=True, cli="resources list")
async def list_resources(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: ListResources
) -> ResourcePage:
    """List the files and media that plugins published, newest first."""
    return await resource_service.catalogue.list_page(
        arguments.offset, _clamp_limit(caller, arguments.limit), _list_hidden_plugins(access, caller)
    )


@command(Role.AUTOMATION, "reads")
async def get_resource(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: ById
) -> Resource:
    """Get a resource with its children."""
    return await resource_service.catalogue.get_tree(
        await _get_visible_resource(access, resource_service, caller, arguments.id)
    )


@command(Role.AUTOMATION, "writes", tool=True, cli="downloads create")
async def create_download(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: CreateDownload
) -> Task:
    """Download a resource. A completed task has outputPath, size and sha256."""
    task = await resource_service.start_download(
        await _get_visible_resource(access, resource_service, caller, arguments.resource_id)
    )
    return await _wait_for_task(resource_service, caller, task, arguments.wait_seconds)


@command(Role.ADMIN, "writes")
async def create_download_at(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: CreateDownloadAt
) -> Task:
    """Download a resource to a local path. An existing file is never overwritten."""
    destination = await trio.to_thread.run_sync(Destination.parse_path, arguments.path)
    return await resource_service.start_download(
        await _get_visible_resource(access, resource_service, caller, arguments.resource_id), destination
    )


@command(Role.AUTOMATION, "reads", tool=True, cli="downloads list")
async def list_downloads(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: ListDownloads
) -> list[Task]:
    """List download tasks, newest first."""
    limit, hidden_plugin_ids = _clamp_limit(caller, arguments.limit), _list_hidden_plugins(access, caller)
    tasks = await resource_service.tasks.list_tasks(arguments.offset, limit, hidden_plugin_ids)
    return [append_next_step(task, caller.interface) for task in tasks]


@command(Role.AUTOMATION, "reads", tool=True, cli="downloads get")
async def get_download(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: GetDownload
) -> Task:
    """Get a download's state and progress."""
    return await _wait_for_task(
        resource_service,
        caller,
        await _get_visible_task(access, resource_service, caller, arguments.id),
        arguments.wait_seconds,
    )


@command(Role.AUTOMATION, "writes", tool=True, cli="downloads pause")
async def pause_download(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: ById
) -> Task:
    """Pause a download."""
    task = await _get_visible_task(access, resource_service, caller, arguments.id)
    return append_next_step(await resource_service.tasks.pause_task(task.id), caller.interface)


@command(Role.AUTOMATION, "writes", tool=True, cli="downloads resume")
async def resume_download(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: ById
) -> Task:
    """Resume a paused or interrupted download."""
    task = await _get_visible_task(access, resource_service, caller, arguments.id)
    return await resource_service.restart_download(task.id)


@command(Role.AUTOMATION, "writes", tool=True, cli="downloads retry")
async def retry_download(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: ById
) -> Task:
    """Retry a failed or cancelled download."""
    task = await _get_visible_task(access, resource_service, caller, arguments.id)
    return await resource_service.restart_download(task.id)


@command(Role.AUTOMATION, "destroys", tool=True, cli="downloads cancel")
async def cancel_download(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: ById
) -> None:
    """Cancel a download. A recording is stopped and saved."""
    await resource_service.tasks.cancel_task(
        (await _get_visible_task(access, resource_service, caller, arguments.id)).id
    )


@command(Role.AUTOMATION, "reads", tool=True, cli="artifacts get")
async def get_artifact(
    access: AccessPolicy, jobs: JobManager, resource_service: ResourceService, caller: Caller, arguments: ById
) -> Artifact:
    """Get the status of one of an execution's artifactIds."""
    exported_artifact = await export.find_artifact(jobs, _normalize_id(arguments.id))
    if exported_artifact and exported_artifact.plugin_id not in _list_hidden_plugins(access, caller):
        return exported_artifact
    return (await _get_visible_artifact(access, resource_service, caller, arguments.id)).artifact


@command(Role.AUTOMATION, "reads", tool=True, cli="artifacts text")
async def read_text_artifact(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: ReadText
) -> TextChunk:
    """Read a text artifact by byte offset. Continue from nextOffset while truncated."""
    located_artifact = await _get_visible_artifact(access, resource_service, caller, arguments.id)
    return await resource_service.artifacts.read_text(located_artifact, arguments.offset, arguments.limit)


@command(Role.CONSOLE, "destroys")
async def remove_resources(resource_service: ResourceService, arguments: RemoveResources) -> int:
    """Delete resources and their children, except those with an unfinished download. Returns the count."""
    return await resource_service.catalogue.remove_resources(arguments.ids)


@command(Role.CONSOLE, "destroys")
async def remove_download(resource_service: ResourceService, arguments: ById) -> None:
    """Delete the record of a stopped download, but not its file."""
    await resource_service.tasks.remove_task(arguments.id)


@command(Role.CONSOLE, "reads")
async def read_preview(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, arguments: ReadPreview
) -> PreviewChunk:
    """Read a base64 chunk of the preview of a resource or a completed download."""
    if not arguments.download_id:
        resource = await _get_visible_resource(access, resource_service, caller, arguments.resource_id)
        return await resource_service.previews.read_resource_chunk(resource, arguments.offset)
    return await resource_service.previews.read_task_chunk(
        await _get_visible_task(access, resource_service, caller, arguments.download_id), arguments.offset
    )


@command(Role.ADMIN, "writes")
async def upload_file(resource_service: ResourceService, arguments: Upload) -> None:
    """Upload the next base64 chunk of a file for process_file. The caller generates the uploadId."""
    captures, key = resource_service.captures, arguments.upload_id
    frames = [
        *([Capture(0, "start", key)] if arguments.first else []),
        Capture(0, "write", key, arguments.data),
        *([Capture(0, "complete", key)] if arguments.last else []),
    ]
    for frame in frames:
        await captures.handle_frame(_UPLOAD_OWNER, f"upload {key}", frame)
    if arguments.last:
        captures.end_session(f"upload {key}")


@command(Role.ADMIN, "writes")
async def process_file(resource_service: ResourceService, arguments: ProcessFile) -> processing.ProcessedFile:
    """Run a resource's process-file action on a local or an uploaded file."""
    resource = (await resource_service.get_entry(arguments.resource_id)).resource
    plugin, path = resource_service.planner.get_plugin(resource), Path(arguments.path)
    if not arguments.upload_id:
        if not path.is_absolute() or not await trio.Path(path).is_file():
            raise RefusedError("invalid_arguments", f"path must be the absolute path of a file, got {path}.")
        return await processing.run_action(plugin, resource, arguments.action_id, path, path)
    upload = resource_service.captures.get_path(_UPLOAD_OWNER, arguments.upload_id)
    try:
        reference_path = resource_service.download_directory / (path.name or "upload")
        return await processing.run_action(plugin, resource, arguments.action_id, upload, reference_path)
    finally:
        upload.unlink(missing_ok=True)


@command(Role.AUTOMATION, "reads")
async def get_download_folder(resource_service: ResourceService) -> DownloadDirectory:
    """Get the directory for new downloads."""
    return DownloadDirectory(str(resource_service.download_directory))


@command(Role.ADMIN, "writes")
async def set_download_folder(
    resource_service: ResourceService, arguments: SetDownloadDirectory
) -> DownloadDirectory:
    """Set the directory for new downloads. An empty `folder` restores the default."""
    await resource_service.set_download_directory(arguments.folder)
    return DownloadDirectory(str(resource_service.download_directory))


def _clamp_limit(caller: Caller, limit: int) -> int:
    """Limit an agent's listing to the number of records that can fit in its reply."""
    return min(limit, CALL_LIMITS.agent_reply_bytes_max // _RECORD_BYTES_MIN) if caller.is_agent else limit


def _list_hidden_plugins(access: AccessPolicy, caller: Caller) -> Sequence[str]:
    if caller.source == "desktop":
        return ()
    return [plugin_id for plugin_id, switches in access.switches.items() if switches.plugin == "off"]


async def _get_visible_resource(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, resource_id: str
) -> Resource:
    resource = await resource_service.catalogue.get_redacted(_normalize_id(resource_id))
    if resource is None or resource.source.plugin_id in _list_hidden_plugins(access, caller):
        raise make_unknown_resource_error()
    return resource


async def _get_visible_task(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, task_id: str
) -> Task:
    task = await resource_service.tasks.get_task(_normalize_id(task_id))
    if task.plugin_id in _list_hidden_plugins(access, caller):
        raise make_unknown_task_error()
    return task


async def _get_visible_artifact(
    access: AccessPolicy, resource_service: ResourceService, caller: Caller, artifact_id: str
) -> LocatedArtifact:
    located_artifact = await resource_service.artifacts.find_artifact(_normalize_id(artifact_id))
    execution = located_artifact.execution
    if not access.is_visible_to(caller.source, execution.plugin_id, execution.operation_id, execution.source):
        raise make_unknown_artifact_error()
    return located_artifact


def _normalize_id(raw_id: str) -> str:
    return raw_id.strip().lower()


async def _wait_for_task(
    resource_service: ResourceService, caller: Caller, task: Task, timeout_seconds: float
) -> Task:
    """Wait up to `timeout_seconds` for `task` to stop, and return it as `caller` receives it."""
    with trio.move_on_after(timeout_seconds):
        while task.state in ACTIVE:
            if caller.on_progress:
                await caller.on_progress(task.downloaded, task.total or None, describe_progress(task))
            task = await resource_service.tasks.wait_for_change(task)
    return append_next_step(task, caller.interface)
