"""An in-process host whose job handler executes the steps that a test queues."""

import itertools
import math
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio
from msgspec.structs import asdict, force_setattr

from hostactors.limits.jobs import JOB_LIMITS
from hostactors.media_jobs.admission import JobQuota, JobRequest
from hostactors.media_jobs.runner import JobResult
from hostactors.session_plugins.runtime import ChatUser
from hostactors.util import clock
from hostactors.util.clock import now_ms
from tests.support.bilibili import PLUGIN_ID
from tests.support.services import serve_fake_services
from tests.support.sessions import SessionHarness


class JobHarness(SessionHarness):
    def __init__(self, directory):
        super().__init__(directory, None, 0)
        self._media_ids = itertools.count()
        self.executed_steps = []
        self.clear_steps()

    @asynccontextmanager
    async def run_with_plugin(self):
        async with self.run_host():
            if not self.host.bots.installed:
                await self.approve_review(await self("review_plugin_install", source=PLUGIN_ID))
                await self.save_configuration(PLUGIN_ID, enabled=True)
            self.jobs = self.host.jobs
            yield self

    def clear_steps(self):
        self._step_sender, self._step_receiver = trio.open_memory_channel(math.inf)

    def queue_steps(self, *steps):
        """Queue statuses to set, exceptions to raise, and retention periods in seconds to complete with."""
        for step in steps:
            self._step_sender.send_nowait(step)

    async def handle_job(self, runner):
        while isinstance(step := await self._step_receiver.receive(), str):
            await runner.set_status(step)
            self.executed_steps.append(step)
        if isinstance(step, Exception):
            raise step
        runner.result_path.write_bytes(b"x")
        return JobResult(size=1, kept_until=now_ms() + round(1000 * step))

    async def create_job(self, *, media_id=None, user_id=1, is_admin=True, **quota):
        instance = self.host.bots.get_instance("default", PLUGIN_ID)
        user = ChatUser(instance.bot.id, 5, is_admin, is_private=False, read_only=False, user_id=user_id)
        request = JobRequest(
            kind="video",
            tool_name="download_video",
            source_url="https://video.test/",
            media_id=next(self._media_ids) if media_id is None else media_id,
            title="Title",
            duration_seconds=60,
            reserved_bytes=10,
            cost_microdollars=1,
        )
        return await self.jobs.create_job(instance, user, request, JobQuota(**{"daily_jobs": 1000} | quota))

    async def wait_for_status(self, job, status):
        assert (await self.jobs.wait_for_job(job, [status])).status == status

    async def wait_for_outcome(self, job):
        job = await self.jobs.wait_for_job(job)
        return job.status, job.error


@pytest.fixture
def harness(tmp_path, monkeypatch):
    harness = JobHarness(tmp_path)
    monkeypatch.setattr("hostactors.daemon.host.handle_job", harness.handle_job)
    return harness


@pytest.fixture
def services(monkeypatch):
    with serve_fake_services() as services:
        services.patch_current_process(monkeypatch)
        yield services


@pytest.fixture
def set_limits():
    """Return a function that overrides fields of `JOB_LIMITS` for one test."""
    original_values = asdict(JOB_LIMITS)

    def set_limits(**values):
        for name, value in values.items():
            force_setattr(JOB_LIMITS, name, value)

    yield set_limits
    set_limits(**original_values)


@pytest.fixture
def set_wall_clock(monkeypatch):
    """Return a function that sets the wall clock to a Unix time. It does not affect trio's clock."""

    def set_wall_clock(unix_seconds):
        offset_ns = int(unix_seconds * 10**9) - time.time_ns()
        monkeypatch.setattr(clock, "time", SimpleNamespace(time_ns=lambda: time.time_ns() + offset_ns))

    return set_wall_clock
