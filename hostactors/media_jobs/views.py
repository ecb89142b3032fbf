"""The JSON representations of a job: `JobView` for its owner, and `JobDetails` for the host's admin."""

from msgspec import Struct
from msgspec.structs import asdict

from hostactors.media_jobs.states import PROGRESS_PERCENT
from hostactors.util.clock import now_ms
from hostactors_store.jobs import Job, JobKind, JobStatus


class JobView(Struct, frozen=True, rename="camel", kw_only=True):
    id: str
    source_url: str
    title: str
    duration_seconds: int
    status: JobStatus
    progress: int
    error: str | None
    message: str | None
    bytes: int | None
    message_id: int | None
    #: Set for a completed video that was not sent to a chat.
    artifact_id: str | None
    created_at: int
    updated_at: int
    cache_expires_at: int | None


class JobDetails(JobView, frozen=True, kw_only=True):
    kind: JobKind
    bot: str
    plugin_id: str
    chat_id: int
    thread_id: int | None
    user_id: int
    can_cancel: bool
    can_save: bool


def build_view(job: Job) -> JobView:
    return JobView(
        id=job.id,
        source_url=job.source_url,
        title=job.title,
        duration_seconds=job.duration_seconds,
        status=job.status,
        progress=PROGRESS_PERCENT.get(job.status, 0),
        error=job.error,
        message=job.message,
        bytes=job.size,
        message_id=job.message_id,
        artifact_id=job.id if job.is_artifact else None,
        created_at=job.created_at,
        updated_at=job.updated_at,
        cache_expires_at=job.kept_until if job.has_file(now_ms()) else None,
    )


def build_details(job: Job, bot_name: str, *, can_save: bool) -> JobDetails:
    return JobDetails(
        **asdict(build_view(job)),
        kind=job.kind,
        bot=bot_name,
        plugin_id=job.plugin_id,
        chat_id=job.chat_id,
        thread_id=job.thread_id,
        user_id=job.user_id,
        can_cancel=not job.is_finished and job.status != "sending",
        can_save=can_save,
    )
