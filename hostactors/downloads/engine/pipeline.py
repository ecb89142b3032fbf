"""Run one transfer: download its sources concurrently, then apply the transforms and steps."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from hostactors.downloads.engine import ffmpeg, file_names, http_file, transforms, work_files
from hostactors.downloads.engine.http_client import HttpClient
from hostactors.downloads.engine.progress import ByteBudget, ProgressCounter
from hostactors.downloads.engine.session import CookieGetter, DownloadSession
from hostactors.downloads.engine.spec import (
    Hls,
    HttpFile,
    LocalFile,
    Progress,
    Recording,
    Source,
    Step,
    TransferFailure,
    TransferResult,
    TransferSpec,
    Transform,
    Wasm,
)
from hostactors.downloads.engine.targets import is_local_address
from hostactors.downloads.engine.work_files import WorkFile
from hostactors.util import disk
from hostactors.util.errors import RefusedError
lazy from hostactors.downloads.engine import hls, recording

#: The owner of the output's work files. It cannot collide with a source or step ID.
_OUTPUT_ID = "/"


class Pipeline:
    def __init__(
        self,
        spec: TransferSpec,
        work_directory: Path,
        get_browser_cookies: CookieGetter,
        is_local: Callable[[str], bool] = is_local_address,
    ) -> None:
        self._spec = spec
        self._work_directory = work_directory
        self._get_browser_cookies = get_browser_cookies
        self._is_local = is_local
        self._budget = ByteBudget(spec.bytes_max)
        self._is_processing = False
        self._step_id = ""

    def get_progress(self) -> Progress:
        """Return the current progress. Thread-safe."""
        counters = list(self._budget.counters)
        total_sizes = [
            byte_counter.estimated_bytes if byte_counter.total_bytes is None else byte_counter.total_bytes
            for byte_counter in counters
        ]
        downloaded_bytes = sum(counter.downloaded_bytes for counter in counters)
        is_total_known = bool(counters) and None not in total_sizes
        return Progress(
            phase="processing" if self._is_processing else "downloading",
            step=self._step_id,
            downloaded_bytes=downloaded_bytes,
            total_bytes=max(downloaded_bytes, sum(filter(None, total_sizes))) if is_total_known else None,
            resumable=any(counter.resumable for counter in counters),
        )

    def run_transfer(self) -> TransferResult | TransferFailure:
        try:
            with disk.translate_disk_errors(self._work_directory.parent):
                return self._run_stages()
        except RefusedError as error:
            return TransferFailure(error.code, error.message)

    def _run_stages(self) -> TransferResult:
        spec = self._spec
        self._check_dependencies()
        files = self._fetch_sources()
        self._is_processing = True
        for source in spec.sources:
            files[source.id] = self._apply_transforms(files[source.id], source.transforms, source.id)
        for step in spec.steps:
            self._step_id = step.id
            files[step.id] = self._run_step(step, [files[input_id] for input_id in step.inputs])
        self._step_id = ""
        return self._finalize_output(self._apply_transforms(files[spec.output], spec.transforms, _OUTPUT_ID))

    def _check_dependencies(self) -> None:
        """Fail before downloading if ffmpeg or wasmtime is needed and missing."""
        spec = self._spec
        has_recording = any(isinstance(source, Recording) for source in spec.sources)
        if has_recording or any(step.arguments for step in spec.steps):
            ffmpeg.find_executable(spec.ffmpeg_version_min)
        all_transforms = [
            *spec.transforms,
            *(transform for source in spec.sources for transform in source.transforms),
        ]
        if any(isinstance(transform, Wasm) for transform in all_transforms):
            transforms.require_wasmtime()

    def _get_work_path(self, *key: object) -> Path:
        """Hash `key`, because plugin IDs may differ only in case, which some file systems ignore."""
        return self._work_directory / hashlib.sha256(repr(key).encode()).hexdigest()[:16]

    def _fetch_sources(self) -> dict[str, WorkFile]:
        pool = ThreadPoolExecutor(self._spec.limits.concurrent_sources_max)
        try:
            futures = {source.id: pool.submit(self._fetch_source, source) for source in self._spec.sources}
            for future in wait(futures.values(), return_when=FIRST_EXCEPTION).done:
                future.result()
            return {source_id: future.result() for source_id, future in futures.items()}
        finally:
            # After a failure, the remaining threads end when the host kills the process.
            pool.shutdown(wait=False, cancel_futures=True)

    def _fetch_source(self, source: Source) -> WorkFile:
        if isinstance(source, LocalFile):
            if not os.access(source.path, os.R_OK) or not os.path.isfile(source.path):
                raise RefusedError(
                    "gone", f"The file of input {source.id} does not exist or is not readable."
                )
            return WorkFile(Path(source.path), source.extension)
        path, timeout_seconds = self._get_work_path(source.id), self._spec.limits.network_timeout_seconds
        with closing(HttpClient(timeout_seconds, timeout_seconds, self._is_local)) as client:
            session = DownloadSession(self._spec, source, client, self._get_browser_cookies)
            if isinstance(source, Recording):
                finalize_only = self._spec.stop_recording
                return recording.record_stream(
                    session, source, path, self._budget, finalize_only=finalize_only
                )
            if isinstance(source, Hls):
                return hls.download_stream(session, source, path, self._budget)
            return self._download_file_or_stream(session, source, path)

    def _download_file_or_stream(self, session: DownloadSession, source: HttpFile, path: Path) -> WorkFile:
        counter = ProgressCounter(self._budget)
        try:
            return http_file.download_file(session, source, path, counter)
        except http_file.UnexpectedPlaylistError:
            self._budget.counters.remove(counter)
        stream = Hls(id=source.id, url=source.url, extension=source.extension)
        file = hls.download_stream(session, stream, path, self._budget)
        name = source.suggested_file_name or file_names.get_url_file_name(session.source_target)
        stem = file_names.split_extension(name)[0]
        return replace(file, server_file_name=stem and stem + file.extension)

    def _apply_transforms(self, file: WorkFile, chain: Sequence[Transform], owner_id: str) -> WorkFile:
        for index, transform in enumerate(chain):
            output = self._get_work_path(owner_id, index)
            transforms.apply_transform(transform, file.path, output, self._spec.limits)
            file = replace(file, path=output, sha256="")
        return file

    def _run_step(self, step: Step, inputs: Sequence[WorkFile]) -> WorkFile:
        extension = step.extension or inputs[0].extension
        output = Path(f"{self._get_work_path(step.id, 'step')}{extension}")
        input_paths = [file.path for file in inputs]
        if step.arguments:
            ffmpeg.run_ffmpeg(step.arguments, input_paths, output)
        else:
            _concatenate_files(input_paths, output)
        return WorkFile(output, extension)

    def _finalize_output(self, file: WorkFile) -> TransferResult:
        path = file.path
        if path.parent != self._work_directory:
            path = self._get_work_path(_OUTPUT_ID, "copy")
            _concatenate_files([file.path], path)
        with path.open("rb") as output:
            size = os.fstat(output.fileno()).st_size
            self._budget.check_size(size)
            sha256 = file.sha256 or hashlib.file_digest(output, "sha256").hexdigest()
            disk.sync_descriptor(output.fileno())
        extension = self._spec.extension or file.extension
        return TransferResult(str(path), size, sha256, extension, file.server_file_name)


def _concatenate_files(paths: Sequence[Path], output: Path) -> None:
    with open(work_files.create_file(output), "wb") as writer:
        work_files.check_free_space(output.parent, sum(path.stat().st_size for path in paths))
        for path in paths:
            with path.open("rb") as reader:
                shutil.copyfileobj(reader, writer)
