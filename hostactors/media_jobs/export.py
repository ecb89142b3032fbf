"""Access to a job's result file, as an artifact or as a copy in the download directory."""

import shutil
import tempfile
from pathlib import Path

import trio

from hostactors.downloads.artifacts import Artifact, Status
from hostactors.downloads.engine.saving import save_file
from hostactors.media_jobs.manager import JobManager
from hostactors.media_jobs.transcripts import SubtitleFormat, load_transcript, render_subtitles
from hostactors.util import disk
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors_store.jobs import Job


async def find_artifact(jobs: JobManager, artifact_id: str) -> Artifact | None:
    """Return the artifact of an unsent video, or None. It belongs to its job, not to an execution."""
    job = await jobs.find_job(artifact_id)
    if job is None or not job.is_artifact:
        return None
    status: Status
    try:
        output, status = str(jobs.get_result_path(job)), "available"
    except RefusedError:
        output, status = "", "unavailable" if job.has_file(now_ms()) else "expired"
    return Artifact(
        artifact_id=job.id,
        execution_id="",
        plugin_id=job.plugin_id,
        mime="video/mp4",
        size=job.size or 0,
        status=status,
        expires_at=job.kept_until or 0,
        output=output,
        sha256=job.sha256 or "",
    )


def get_exportable_path(jobs: JobManager, job: Job) -> Path:
    """Return the job's result file. Raise `RefusedError` if it is unavailable or export is disabled."""
    path = jobs.get_result_path(job)
    if not job.may_export:
        raise RefusedError("forbidden", "Export was disabled (asrAllowExport) when the job was created.")
    return path


async def export_result(job: Job, source: Path, directory: Path, subtitle_format: SubtitleFormat) -> Path:
    """Copy a video, or render a transcript as `subtitle_format`, into `directory`. Return the new path."""

    def write_file() -> Path:
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".hostactors-", dir=directory) as temporary_directory:
            path = Path(temporary_directory, "export")
            if transcript is None:
                shutil.copyfile(source, path)
                return save_file(path, directory, job.title, source.suffix)
            path.write_text(render_subtitles(transcript, subtitle_format), "utf-8")
            return save_file(path, directory, job.title, f".{subtitle_format}")

    transcript = await load_transcript(source) if job.kind == "transcription" else None
    with disk.translate_disk_errors(directory):
        return await trio.to_thread.run_sync(write_file)
