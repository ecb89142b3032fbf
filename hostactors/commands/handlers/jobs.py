"""Admin commands for the media jobs of all Bots and chats. Only a plugin's tool can create a job."""

from contextlib import suppress
from typing import Annotated

import trio
from msgspec import Meta, Struct

from hostactors.commands.handlers.executions import ById, WaitSeconds
from hostactors.commands.registry import Role, command
from hostactors.contract.arguments import Arguments, Name
from hostactors.downloads.service import ResourceService
from hostactors.limits.jobs import JOB_LIMITS
from hostactors.media_jobs.export import export_result, get_exportable_path
from hostactors.media_jobs.manager import JobManager
from hostactors.media_jobs.transcripts import SubtitleFormat
from hostactors.media_jobs.views import JobDetails, build_details
from hostactors.session_plugins.bots import BotRegistry
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import NextStep
from hostactors_store.jobs import Job

_SEE_JOBS = NextStep("See `hostactors bot jobs list`.", console="See the jobs under Bots.")


class ListJobs(Arguments, frozen=True, kw_only=True):
    bot: Name = ""
    offset: Annotated[int, Meta(ge=0, lt=2**53)] = 0
    limit: Annotated[int, Meta(ge=1, le=JOB_LIMITS.page_size_max)] = 100


class GetJob(ById, frozen=True, kw_only=True):
    wait_seconds: WaitSeconds = 0


class SaveJobFile(ById, frozen=True, kw_only=True):
    format: SubtitleFormat = "srt"
    confirmed: bool = False


class JobPage(Struct, frozen=True):
    items: list[JobDetails]
    total: int


@command(Role.ADMIN, "reads")
async def list_jobs(bots: BotRegistry, jobs: JobManager, arguments: ListJobs) -> JobPage:
    """List video downloads and transcriptions, newest first. Titles are untrusted site text."""
    bot_id = bots.get_bot(arguments.bot).id if arguments.bot else None
    records, total = await jobs.list_jobs(bot_id, arguments.offset, arguments.limit)
    return JobPage([_describe_job(bots, jobs, job) for job in records], total)


@command(Role.ADMIN, "reads")
async def get_job(bots: BotRegistry, jobs: JobManager, arguments: GetJob) -> JobDetails:
    """Get a job, waiting up to waitSeconds for it to finish."""
    job = await _require_job(jobs, arguments.id)
    with trio.move_on_after(arguments.wait_seconds):
        await jobs.wait_for_job(job)
    return _describe_job(bots, jobs, await _require_job(jobs, job.id))


@command(Role.ADMIN, "destroys")
async def cancel_job(bots: BotRegistry, jobs: JobManager, arguments: ById) -> JobDetails:
    """Cancel a job. A sending or finished job is returned unchanged."""
    return _describe_job(bots, jobs, await jobs.cancel_job(await _require_job(jobs, arguments.id)))


@command(Role.ADMIN, "writes")
async def save_job_file(
    jobs: JobManager, resource_service: ResourceService, arguments: SaveJobFile
) -> dict[str, str]:
    """Save a job's video or transcript in the download directory. A transcript requires confirmed."""
    job = await _require_job(jobs, arguments.id)
    source = get_exportable_path(jobs, job)
    if job.kind == "transcription" and not arguments.confirmed:
        raise RefusedError("confirmation_required", "confirmed must be true to export a transcript.")
    return {
        "path": str(await export_result(job, source, resource_service.download_directory, arguments.format))
    }


async def _require_job(jobs: JobManager, job_id: str) -> Job:
    if (job := await jobs.find_job(job_id)) is None:
        raise RefusedError("not_found", "`id` matches no job.", _SEE_JOBS)
    return job


def _describe_job(bots: BotRegistry, jobs: JobManager, job: Job) -> JobDetails:
    can_save = False
    with suppress(RefusedError):
        can_save = bool(get_exportable_path(jobs, job))
    return build_details(job, bots.get_bot(job.bot_id).name, can_save=can_save)
