"""Pure status transitions of a job.

    video          queued -> downloading -> merging    -> sending      -> completed
    transcription  queued -> downloading -> converting -> transcribing -> completed

Any status can lead to `failed` and, except for `sending`, to `cancelled`. Only `sending` and `transcribing`
have external effects: a chat message and a charge. Each is committed before its request is sent, and has no
transition to an earlier status, so its effect is never repeated.
"""

from msgspec.structs import replace

from hostactors_store.jobs import Job, JobStatus

PROGRESS_PERCENT: dict[JobStatus, int] = {
    "queued": 0,
    "downloading": 10,
    "merging": 40,
    "converting": 40,
    "sending": 70,
    "transcribing": 70,
    "completed": 100,
}


def finish_job(job: Job, status: JobStatus, now: int, **fields: object) -> Job:
    return replace(job, status=status, updated_at=now, finished_at=now, **fields)


def reject_job(job: Job, code: str, message: str, now: int) -> Job:
    """Fail a job whose request certainly had no effect, and release its reserved cost."""
    return finish_job(job, "failed", now, error=code, message=message, cost_microdollars=0)


def interrupt_job(job: Job, code: str, message: str, now: int) -> Job:
    """Finish a job whose current step may have had an effect."""
    status: JobStatus = "cancelled" if code == "cancelled" else "failed"
    if job.status == "sending":
        status = code = "delivery_unknown"
        message += " The video may have been delivered, and is not resent. Check the chat."
    elif job.status == "transcribing":
        message += " The service may have charged for the audio. The request is not retried."
    return finish_job(job, status, now, error=code, message=message)


def recover_job(job: Job, now: int) -> Job:
    """Return the record that an unfinished `job` has after a host restart."""
    if job.status == "queued":
        return job
    if job.kind == "transcription" and job.status != "transcribing" and not job.restarts:
        return replace(job, status="queued", restarts=1, updated_at=now)
    code = "interrupted_transcription" if job.status == "transcribing" else "interrupted"
    return interrupt_job(job, code, f"The host stopped while the job was {job.status}.", now)
