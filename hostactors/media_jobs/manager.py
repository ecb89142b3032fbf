"""The job queue: creation, lookup, cancellation, restart recovery and completion notifications."""

import logging
from collections import defaultdict
from collections.abc import Container
from pathlib import Path
from typing import Self

import trio
from apsw import Connection

from hostactors.actors.changes import ChangeNotifier
from hostactors.limits.jobs import JOB_LIMITS
from hostactors.media_jobs import states
from hostactors.media_jobs.admission import JobQuota, JobRequest, admit_job
from hostactors.media_jobs.authorization import NO_CHAT_ID, AutomationCheck, JobAuthorizer, get_owner_key
from hostactors.media_jobs.errors import ConfigurationChangedError, convert_exception
from hostactors.media_jobs.retention import run_cleanup_loop
from hostactors.media_jobs.runner import JobHandler, JobRunner, get_result_path
from hostactors.session_plugins.bots import BotRegistry
from hostactors.session_plugins.instance import BotPluginInstance
from hostactors.session_plugins.runtime import ChatUser
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors.util.supervisor import Supervisor
from hostactors_store import StorageUnavailableError, Store
from hostactors_store import jobs as records
from hostactors_store.jobs import Job, JobKind, JobStatus
lazy from hostactors.media_jobs import telegram

log = logging.getLogger(__name__)


class JobManager:
    def __init__(
        self,
        store: Store,
        directory: Path,
        changes: ChangeNotifier,
        authorizer: JobAuthorizer,
        handler: JobHandler,
    ) -> None:
        self.authorizer = authorizer
        self._store = store
        self._directory = directory
        self._changes = changes
        self._handler = handler
        self._supervisor = Supervisor()
        self._runners: dict[str, JobRunner] = {}
        #: One job of each kind runs at a time, in admission order.
        self._locks = defaultdict[JobKind, trio.StrictFIFOLock](trio.StrictFIFOLock)

    @classmethod
    async def load(
        cls,
        store: Store,
        directory: Path,
        changes: ChangeNotifier,
        bots: BotRegistry,
        is_automated: AutomationCheck,
        handler: JobHandler,
    ) -> Self:
        """Recover the unfinished jobs of the previous process. `directory` is created on first use."""

        def recover_jobs(db: Connection) -> list[Job]:
            jobs = [states.recover_job(job, now_ms()) for job in records.list_unfinished(db)]
            for job in jobs:
                records.update_job(db, job)
            return jobs

        self = cls(store, directory, changes, JobAuthorizer(bots, is_automated), handler)
        for job in await store.write(recover_jobs):
            if job.is_finished:
                self._supervisor.start_task(self._notify_owner, job)
            else:
                self._start_job(job)
        self._supervisor.start_task(run_cleanup_loop, store, directory, changes)
        return self

    async def run(self) -> None:
        """Run jobs until cancelled. Stop this before `BotRegistry`, whose shutdown fails queued jobs."""
        await self._supervisor.run()

    async def create_job(
        self, instance: BotPluginInstance, user: ChatUser, request: JobRequest, quota: JobQuota
    ) -> Job:
        """Queue a job for `request`, owned by `user`. It continues if the caller is cancelled.

        Return the new job, or an existing one for the same request. Raise `RefusedError` if `user` is not
        authorized, `quota` is exceeded or the job cannot be stored.
        """
        new_job = self.authorizer.authorize_request(instance, user, request)
        try:
            await trio.Path(self._directory).mkdir(mode=0o700, exist_ok=True)
            with trio.CancelScope(shield=True):
                job = await self._store.write(lambda db: admit_job(db, new_job, quota, self._directory))
        except (OSError, StorageUnavailableError) as error:
            raise convert_exception(error) from error
        if job is new_job:
            self._start_job(job)
        return job

    async def find_job(self, job_id: str) -> Job | None:
        return await self._store.read(lambda db: records.find_job(db, job_id.strip().lower()))

    async def get_owned_job(self, user: ChatUser, kind: JobKind, job_id: str) -> Job:
        """Return a job of `user`. Raise the same `not_found` for a missing job and for another owner's."""
        job = await self.find_job(job_id)
        if job is None or job.kind != kind or job.owner_key != get_owner_key(user) or not user.is_admin:
            raise RefusedError(
                "not_found", f"No {kind} job with this id exists for this user, chat and topic."
            )
        return job

    async def list_jobs(self, bot_id: str | None, offset: int, limit: int) -> tuple[list[Job], int]:
        return await self._store.read(lambda db: records.list_jobs(db, bot_id, offset, limit))

    def get_result_path(self, job: Job) -> Path:
        """Return the path of the job's result file. Raise `not_ready` unless it is currently readable."""
        if job.status != "completed":
            raise RefusedError("not_ready", f"The job has no result: its status is {job.status}.")
        path = get_result_path(self._directory, job)
        if not job.has_file(now_ms()) or not path.exists():
            raise RefusedError("not_ready", "The job's result file has expired or was deleted.")
        if job.kind == "transcription":
            try:
                self.authorizer.get_instance(job)
            except ConfigurationChangedError:
                raise RefusedError("not_ready", "The configuration changed after transcription.") from None
        return path

    def revoke_jobs_if_demoted(self, user: ChatUser) -> None:
        """Stop the user's jobs if `user` is not an admin. New sessions are the only source of that role."""
        if user.is_admin or user.read_only or user.chat_id == NO_CHAT_ID:
            return
        for runner in self._runners.values():
            if runner.job.owner_key[:3] == (user.bot_id, user.chat_id, user.user_id):
                runner.request_stop(RefusedError("forbidden", "The job's owner is no longer an admin."))

    async def cancel_job(self, job: Job) -> Job:
        """Cancel `job` and return its final record. A `sending` or finished job is returned unchanged."""
        if runner := self._runners.get(job.id):
            runner.request_stop(RefusedError("cancelled", "The job was cancelled."))
        with trio.move_on_after(JOB_LIMITS.cancel_timeout_seconds):
            return await self.wait_for_job(job, ["sending"])
        raise RefusedError("storage_unavailable", "The job stopped, but its status cannot be stored yet.")

    async def wait_for_job(self, job: Job, statuses: Container[JobStatus] = ()) -> Job:
        """Wait until `job` finishes or has one of `statuses`, and return its current record."""
        runner = self._runners.get(job.id)
        if runner is None:
            return await self.find_job(job.id) or job
        while not (runner.job.status in statuses or runner.job.is_finished):
            await self._changes.wait_for_change(self._changes.get_counts("jobs"))
        return runner.job

    def _start_job(self, job: Job) -> None:
        self._runners[job.id] = JobRunner(job, self._store, self._directory, self._changes, self.authorizer)
        self._supervisor.start_task(self._run_job, self._runners[job.id])
        self._changes.notify("jobs")

    async def _run_job(self, runner: JobRunner) -> None:
        await runner.run_to_completion(self._locks[runner.job.kind], self._handler)
        del self._runners[runner.job.id]
        await self._notify_owner(runner.job)

    async def _notify_owner(self, job: Job) -> None:
        """Send the committed final status to the chat, at most once. A crash can lose the notification."""
        log.info("%s job %s ended as %s (%s)", job.kind, job.id, job.status, job.error or "no error")
        try:
            if job.message_id is None and (token := self.authorizer.get_telegram_token(job)):
                await telegram.send_notification(token, job)
        except RefusedError as error:
            log.info("the notification for job %s was not confirmed (%s)", job.id, error.code)
