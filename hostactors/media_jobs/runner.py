"""The life cycle of one job, from the queue until its final status is committed.

`JobRunner.job` always equals the stored record. The first `request_stop` determines the error. It is ignored
in `sending`, because aborting an upload would make its outcome unknown. Shutdown writes nothing, so the next
start recovers from a shutdown and from a crash in the same way.
"""

from collections.abc import Awaitable, Callable
from pathlib import Path

import trio
from msgspec import Struct
from msgspec.structs import asdict, replace

from hostactors.actors.changes import ChangeNotifier
from hostactors.downloads.engine.saving import remove_directory
from hostactors.limits.jobs import JOB_LIMITS
from hostactors.media_jobs import states
from hostactors.media_jobs.authorization import JobAuthorizer
from hostactors.media_jobs.errors import ConfigurationChangedError, NotDeliveredError, convert_exception
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors_store import Store, retry_until_stored
from hostactors_store import jobs as records
from hostactors_store.jobs import Job, JobStatus

_RESULT_FILE_NAMES = {"video": "video.mp4", "transcription": "transcript.json"}


class JobResult(Struct, frozen=True, kw_only=True):
    """The fields of `Job` that a handler sets on completion."""

    size: int
    sha256: str | None = None
    kept_until: int
    message_id: int | None = None
    message: str | None = None


#: Write the result to `JobRunner.result_path`, or raise a `RefusedError` for the job's owner.
type JobHandler = Callable[[JobRunner], Awaitable[JobResult]]


def get_result_path(jobs_directory: Path, job: Job) -> Path:
    return jobs_directory / job.id / _RESULT_FILE_NAMES[job.kind]


class JobRunner:
    def __init__(
        self, job: Job, store: Store, jobs_directory: Path, changes: ChangeNotifier, authorizer: JobAuthorizer
    ) -> None:
        self.job = job
        self.authorizer = authorizer
        self.result_path = get_result_path(jobs_directory, job)
        #: For temporary files. It is deleted when the job finishes.
        self.work_directory = self.result_path.with_name("work")
        self._store = store
        self._changes = changes
        self._cancel_scope = trio.CancelScope()
        self._stop_error: RefusedError | None = None
        self._is_sending = False

    async def set_status(self, status: JobStatus) -> None:
        """Commit `status`. Raise `RefusedError` instead if the job was stopped or is no longer authorized."""
        if self._stop_error is not None:
            raise self._stop_error
        self.authorizer.reauthorize_job(self.job)
        self._is_sending = status == "sending"
        await self._save_job(replace(self.job, status=status, updated_at=now_ms()))

    def request_stop(self, error: RefusedError) -> None:
        if self._stop_error is None and not self._is_sending:
            self._stop_error = error
            self._cancel_scope.cancel()

    async def run_to_completion(self, lock: trio.StrictFIFOLock, handler: JobHandler) -> None:
        """Run `handler` while holding `lock`, delete the temporary files, and commit the final status."""
        try:
            result = await self._run_handler(lock, handler)
        except NotDeliveredError as error:
            job = states.reject_job(self.job, error.code, error.message, now_ms())
        except Exception as exception:
            cause = convert_exception(exception)
            # The stored message is read on every interface, so use the wording without shell syntax.
            job = states.interrupt_job(self.job, cause.code, cause.format_message("console"), now_ms())
        else:
            job = states.finish_job(self.job, "completed", now_ms(), **asdict(result))
        await remove_directory(self.work_directory if job.status == "completed" else self.result_path.parent)
        await retry_until_stored(lambda: self._save_job(job))

    async def _run_handler(self, lock: trio.StrictFIFOLock, handler: JobHandler) -> JobResult:
        lifetime = self.authorizer.reauthorize_job(self.job).lifetime
        unsubscribe = lifetime.on_end(lambda: self.request_stop(ConfigurationChangedError()))
        try:
            with self._cancel_scope:
                self._cancel_scope.relative_deadline = self._get_remaining_queue_seconds()
                async with lock:
                    # Check the wall clock again: trio's clock stops while the system is suspended.
                    self._get_remaining_queue_seconds()
                    self._cancel_scope.relative_deadline = JOB_LIMITS.run_timeout_seconds
                    await self.set_status("downloading")
                    await remove_directory(self.result_path.parent)
                    await trio.Path(self.work_directory).mkdir(mode=0o700, parents=True)
                    return await handler(self)
        finally:
            unsubscribe()
        if self._stop_error:
            raise self._stop_error
        if self.job.status == "queued":
            raise _make_expired_error()
        raise RefusedError("timeout", f"The job timed out after {JOB_LIMITS.run_timeout_seconds:g} s.")

    def _get_remaining_queue_seconds(self) -> float:
        remaining_seconds = JOB_LIMITS.queue_timeout_seconds - (now_ms() - self.job.created_at) / 1000
        if remaining_seconds <= 0:
            raise _make_expired_error()
        return remaining_seconds

    async def _save_job(self, job: Job) -> None:
        # The store commits even if the caller is cancelled, and `self.job` must reflect that.
        with trio.CancelScope(shield=True):
            await self._store.write(lambda db: records.update_job(db, job))
        self.job = job
        self._changes.notify("jobs")


def _make_expired_error() -> RefusedError:
    message = f"The job expired after {JOB_LIMITS.queue_timeout_seconds:g} s in the queue. Start a new job."
    return RefusedError("expired", message)
