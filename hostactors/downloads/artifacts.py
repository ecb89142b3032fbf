"""Links resources and downloads to executions, and reads the resulting artifacts.

An artifact is readable only while its execution lists it. History therefore revokes it atomically when it
deletes the result, and the references stored here can be deleted later.
"""

import codecs
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import trio
from msgspec import Struct

from hostactors.actors.history import History
from hostactors.downloads.manager import DownloadManager
from hostactors.downloads.planner import Plugins
from hostactors.limits import MIB
from hostactors.limits.downloads import DownloadLimits
from hostactors.resources.captures import CaptureStore, make_capture_id
from hostactors.resources.resources import compute_digest
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors_store import StorageUnavailableError, Store, artifacts
from hostactors_store.artifacts import Reference
from hostactors_store.downloads import ACTIVE, Task
from hostactors_store.records import Execution
from hostactors_store.resources import Resource, Track

_DEFAULT_MIME = "application/octet-stream"

Status = Literal["available", "pending", "expired", "unavailable"]


class Artifact(Struct, rename="camel", omit_defaults=True, frozen=True, kw_only=True):
    artifact_id: str
    execution_id: str
    plugin_id: str
    resource_id: str = ""
    download_task_id: str = ""
    mime: str
    size: int
    status: Status
    expires_at: int = 0
    output: str = ""
    sha256: str = ""


class TextChunk(Struct, rename="camel", frozen=True):
    text: str
    offset: int
    next_offset: int
    size: int
    truncated: bool
    encoding: str = "utf-8"


class LocatedArtifact(Struct, frozen=True):
    artifact: Artifact
    execution: Execution
    path: Path | None


def make_capture_references(
    execution_id: str, published_resources: Sequence[Resource], captures: CaptureStore
) -> list[Reference]:
    def make_reference(resource: Resource, track: Track) -> Reference:
        plugin_id = resource.source.plugin_id
        stored_capture = captures.find_by_key(plugin_id, track.capture_key)
        return Reference(
            compute_digest(execution_id, resource.id, track.id),
            execution_id,
            plugin_id,
            resource.id,
            track.mime or _DEFAULT_MIME,
            now_ms(),
            capture_id=make_capture_id(plugin_id, track.capture_key),
            capture_expires_at=stored_capture.expires_at if stored_capture else 0,
        )

    return [
        make_reference(resource, track)
        for resource in published_resources
        for track in resource.tracks
        if track.capture_key and not track.processors
    ]


def make_download_reference(execution_id: str, task: Task) -> Reference:
    """Return a reference with a deterministic ID, so that linking `task` is idempotent."""
    tracks = task.resource.tracks
    mime = (tracks[0].mime if len(tracks) == 1 else "") or _DEFAULT_MIME
    artifact_id = compute_digest(execution_id, task.id)
    return Reference(artifact_id, execution_id, task.plugin_id, task.resource_id, mime, now_ms(), task.id)


class ArtifactService:
    def __init__(
        self,
        store: Store,
        history: History,
        plugins: Plugins,
        captures: CaptureStore,
        tasks: DownloadManager,
        limits: DownloadLimits,
    ) -> None:
        self._store = store
        self._history = history
        self._plugins = plugins
        self._captures = captures
        self._tasks = tasks
        self._limits = limits
        #: The references of operations without `persistResult`, oldest first.
        self._transient_references: dict[str, Reference] = {}

    async def add_links(
        self,
        execution_id: str,
        references: Sequence[Reference],
        *,
        persist: bool,
        resource_ids: Sequence[str] = (),
        task_ids: Sequence[str] = (),
    ) -> None:
        if not persist:
            for reference in references:
                self._transient_references.setdefault(reference.id, reference)
        elif references:
            cutoff_ms = now_ms() - 1000 * self._limits.artifact_seconds
            await self._store.write(
                lambda db: artifacts.save_references(db, references, delete_before=cutoff_ms), sync=False
            )
        artifact_ids = [reference.id for reference in references]
        await self._history.add_links(
            execution_id, resource_ids=resource_ids, task_ids=task_ids, artifact_ids=artifact_ids
        )
        await self._evict_revoked_references()

    async def _evict_revoked_references(self) -> None:
        """Evict references up to the first valid one. Results expire in order, so later ones are valid."""
        with suppress(StorageUnavailableError):
            while len(self._transient_references) > self._limits.artifact_sweep_threshold:
                oldest_reference = next(iter(self._transient_references.values()))
                if await self._find_execution(oldest_reference):
                    return
                self._transient_references.pop(oldest_reference.id, None)

    async def _find_execution(self, reference: Reference) -> Execution | None:
        execution = await self._history.get_execution(reference.execution_id)
        return execution if execution and reference.id in execution.artifact_ids else None

    async def link_task(self, task: Task) -> Task:
        """Link `task` to the finished executions that published its resource, recording any error on it."""
        error_code = ""
        try:
            with trio.CancelScope(shield=True):
                for execution in await self._history.list_publishers(task.resource_id):
                    error_code = await self._link_task_to_execution(execution, task) or error_code
        except StorageUnavailableError:
            error_code = "storage_unavailable"
        return self._tasks.record_link_error(task, error_code) if error_code else task

    async def _link_task_to_execution(self, execution: Execution, task: Task) -> str:
        """Link `task` to the execution. Return an error code, or an empty string on success."""
        if not execution.finished:
            return ""
        if execution.plugin_id != task.plugin_id:
            return "invalid_download"
        operation = self._plugins.catalogue.get_operation(execution.plugin_id, execution.operation_id)
        references = (
            [make_download_reference(execution.execution_id, task)]
            if execution.result_status == "available"
            else []
        )
        persist = operation is not None and operation.definition.persist_result
        try:
            await self.add_links(execution.execution_id, references, persist=persist, task_ids=[task.id])
        except RefusedError as error:
            return error.code
        return ""

    async def find_artifact(self, artifact_id: str) -> LocatedArtifact:
        reference = self._transient_references.get(artifact_id) or await self._store.read(
            lambda db: artifacts.load_reference(db, artifact_id)
        )
        execution = reference and await self._find_execution(reference)
        if not reference or not execution:
            raise make_unknown_artifact_error()
        status: Status
        path, size, sha256, expires_at = None, 0, "", execution.result_expires_at
        if reference.task_id:
            task = await self._tasks.find_task(reference.task_id)
            status = "pending" if task and task.state in (*ACTIVE, "paused") else "unavailable"
            if task and task.state == "completed" and await trio.Path(task.output_path).exists():
                status, path, size, sha256 = "available", Path(task.output_path), task.size or 0, task.sha256
        elif stored_capture := self._captures.find_by_id(reference.capture_id):
            status, path, size, expires_at = (
                "available",
                stored_capture.path,
                stored_capture.size,
                stored_capture.expires_at,
            )
        else:
            expires_at = reference.capture_expires_at
            status = "expired" if 0 < expires_at <= now_ms() else "unavailable"
        artifact = Artifact(
            artifact_id=artifact_id,
            execution_id=reference.execution_id,
            plugin_id=reference.plugin_id,
            resource_id=reference.resource_id,
            download_task_id=reference.task_id,
            mime=reference.mime,
            size=size,
            status=status,
            expires_at=expires_at,
            output=str(path) if path and reference.task_id else "",
            sha256=sha256,
        )
        return LocatedArtifact(artifact, execution, path)

    async def read_text(self, located_artifact: LocatedArtifact, offset: int, limit: int) -> TextChunk:
        limits = self._limits
        limit_min, limit_max = limits.text_read_bytes_min, limits.text_read_bytes_max
        if not limit_min <= limit <= limit_max:
            raise RefusedError(
                "invalid_range", f"limit must be {limit_min} to {limit_max} bytes, got {limit}."
            )
        if located_artifact.path is None:
            raise _make_unavailable_error(located_artifact.artifact.status)
        mime = located_artifact.artifact.mime.partition(";")[0].strip().lower()
        if not (mime.startswith("text/") or mime == "application/json" or mime.endswith("+json")):
            raise RefusedError("not_text", "The artifact is not text. Download its resource to get the file.")
        data = await trio.to_thread.run_sync(_read_utf8, located_artifact.path, limits.text_bytes_max)
        if offset > len(data):
            raise RefusedError("invalid_range", f"offset {offset} exceeds the size of {len(data)} bytes.")
        if offset < len(data) and data[offset] & 0xC0 == 0x80:
            raise RefusedError(
                "invalid_offset", "offset is inside a UTF-8 character. Continue from nextOffset."
            )
        text, byte_count = codecs.utf_8_decode(data[offset : offset + limit], "strict", False)
        return TextChunk(
            text, offset, offset + byte_count, len(data), truncated=offset + byte_count < len(data)
        )


def make_unknown_artifact_error() -> RefusedError:
    return RefusedError(
        "not_found", "artifactId matches no artifact. Artifacts expire with their execution's result."
    )


def _make_unavailable_error(status: str) -> RefusedError:
    return RefusedError(
        "artifact_unavailable", f"The artifact is {status}. get_artifact returns its current status."
    )


def open_regular_file(path: Path) -> int:
    """Return a read-only descriptor. Raise `OSError` if `path` is a symlink or not a regular file."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FileNotFoundError(path)
    return descriptor


def _read_utf8(path: Path, bytes_max: int) -> bytes:
    try:
        with open(open_regular_file(path), "rb") as file:
            data = file.read(bytes_max + 1)
    except OSError:
        raise _make_unavailable_error("unavailable") from None
    if len(data) > bytes_max:
        raise RefusedError(
            "text_too_large",
            f"The text exceeds {bytes_max // MIB} MiB. Download its resource to read it.",
        )
    try:
        data.decode()
    except UnicodeDecodeError:
        raise RefusedError(
            "invalid_utf8", "The text is not UTF-8. Download its resource to read it."
        ) from None
    return data
