"""Deduplication, quotas and capacity checks for a new job, in one transaction."""

import shutil
from pathlib import Path

from apsw import Connection
from msgspec import Struct

from hostactors.limits.jobs import JOB_LIMITS, MB
from hostactors.util.errors import RefusedError
from hostactors_store import jobs as records
from hostactors_store.jobs import Job, JobKind


class JobRequest(Struct, frozen=True, kw_only=True):
    """The fields of a `Job` that a plugin sets. The host sets the owner and the destination."""

    kind: JobKind
    tool_name: str
    source_url: str
    media_id: int
    title: str
    duration_seconds: int
    reserved_bytes: int
    cost_microdollars: int = 0
    may_export: bool = True


class JobQuota(Struct, frozen=True, kw_only=True):
    """Limits for one job kind. `daily_jobs` is per user, the others per Bot. None means unlimited."""

    daily_jobs: int
    daily_seconds: int | None = None
    daily_microdollars: int | None = None
    cache_bytes: int | None = None
    free_bytes_min: int = 0


def admit_job(db: Connection, job: Job, quota: JobQuota, jobs_directory: Path) -> Job:
    """Insert and return `job`, or return an existing job for the same request.

    Raise `RefusedError` if `job` exceeds `quota`, the queue capacity or the free space in `jobs_directory`.
    """
    for duplicate_job in records.list_duplicates(db, job):
        # A retained transcript is reused to avoid a second charge. A completed video is sent again.
        if not duplicate_job.is_finished or (
            job.kind == "transcription" and duplicate_job.has_file(job.created_at)
        ):
            return duplicate_job

    usage = records.get_usage(db, job)
    for unit, total, limit in (
        ("jobs", usage.daily_user_jobs + 1, quota.daily_jobs),
        ("minutes", usage.daily_seconds + job.duration_seconds, quota.daily_seconds),
        ("cost", usage.daily_microdollars + job.cost_microdollars, quota.daily_microdollars),
    ):
        if limit is not None and total > limit:
            raise RefusedError(
                "quota_exceeded",
                f"The job exceeds the daily {job.kind} quota for {unit}. Retry after 00:00 UTC, "
                "or raise the quota in the plugin settings.",
            )
    if quota.cache_bytes is not None and usage.cache_bytes + job.reserved_bytes > quota.cache_bytes:
        raise RefusedError(
            "cache_capacity",
            f"The job needs {job.reserved_bytes // MB:,} MB, and {usage.cache_bytes // MB:,} MB of the Bot's "
            f"{quota.cache_bytes // MB:,} MB cache is in use. Retry after a job finishes or a file expires.",
        )
    if len(records.list_unfinished(db)) >= JOB_LIMITS.unfinished_max:
        raise RefusedError(
            "queue_full", f"The job queue is full ({JOB_LIMITS.unfinished_max} jobs). Retry later."
        )
    require_free_space(jobs_directory, job.reserved_bytes + quota.free_bytes_min)
    records.insert_job(db, job)
    return job


def require_free_space(directory: Path, required_bytes: int) -> None:
    if (free_bytes := shutil.disk_usage(directory).free) < required_bytes:
        raise RefusedError(
            "insufficient_disk_space",
            f"The job needs {required_bytes // MB:,} MB free in the data directory, which has "
            f"{free_bytes // MB:,} MB. Free disk space.",
        )
