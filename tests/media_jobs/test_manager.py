import subprocess
import sys
import time

import apsw
import pytest
import trio

from hostactors.media_jobs.errors import NotDeliveredError
from hostactors.util.errors import RefusedError
from hostactors_store import jobs as records
from tests.support.bilibili import PLUGIN_ID
from tests.support.sessions import assert_refused, gather_results

DAY_SECONDS = 86_400
MIDNIGHT_UNIX_SECONDS = 30_000 * DAY_SECONDS


async def wait_until(harness, predicate):
    change_counts = harness.host.changes.get_counts("jobs")
    while not await predicate():
        change_counts = await harness.host.changes.wait_for_change(change_counts)


async def get_result_or_error_code(awaitable):
    try:
        return await awaitable
    except RefusedError as error:
        return error.code


async def test_non_admin_cannot_create_a_job(harness):
    async with harness.run_with_plugin():
        with assert_refused("forbidden"):
            await harness.create_job(is_admin=False)
        assert (await harness("list_jobs"))["total"] == 0


async def test_jobs_of_one_kind_run_serially_in_admission_order(harness):
    async with harness.run_with_plugin():
        jobs = [await harness.create_job() for _ in range(10)]
        for index, job in enumerate(jobs):
            await harness.wait_for_status(job, "downloading")
            statuses = [(await harness.jobs.find_job(later_job.id)).status for later_job in jobs[index + 1 :]]
            assert statuses == ["queued"] * len(statuses)
            harness.queue_steps(60)
            assert await harness.wait_for_outcome(job) == ("completed", None)


async def test_concurrent_requests_are_deduplicated_and_respect_the_quota(harness):
    async with harness.run_with_plugin():
        duplicates = await gather_results(*(harness.create_job(media_id=99, user_id=2) for _ in range(10)))
        assert len({job.id for job in duplicates}) == 1
        requests = (get_result_or_error_code(harness.create_job(daily_jobs=3)) for _ in range(10))
        assert (await gather_results(*requests)).count("quota_exceeded") == 7


async def test_quota_persists_across_a_restart_and_resets_at_midnight_utc(harness, set_wall_clock):
    set_wall_clock(MIDNIGHT_UNIX_SECONDS - 600)
    async with harness.run_with_plugin():
        await harness.jobs.cancel_job(await harness.create_job(daily_seconds=60))
    async with harness.run_with_plugin():
        with assert_refused("quota_exceeded", "minutes"):
            await harness.create_job(user_id=2, daily_seconds=60)
        set_wall_clock(MIDNIGHT_UNIX_SECONDS)
        assert (await harness.create_job(daily_jobs=1, daily_seconds=60)).status == "queued"


async def test_queue_is_bounded(harness, set_limits):
    set_limits(unfinished_max=2)
    async with harness.run_with_plugin():
        await gather_results(harness.create_job(), harness.create_job())
        with assert_refused("queue_full"):
            await harness.create_job()


async def test_queued_job_expires_by_timer_and_by_wall_clock(harness, set_wall_clock, set_limits):
    async with harness.run_with_plugin():
        running_job, queued_job = await harness.create_job(), await harness.create_job()
        await harness.wait_for_status(running_job, "downloading")
        set_limits(queue_timeout_seconds=0.05)
        assert await harness.wait_for_outcome(await harness.create_job()) == ("failed", "expired")
        set_limits(queue_timeout_seconds=3600)
        set_wall_clock(time.time() + 3600)
        harness.queue_steps(60)
        assert await harness.wait_for_outcome(queued_job) == ("failed", "expired")


async def test_running_job_times_out(harness, set_limits):
    set_limits(run_timeout_seconds=0.05)
    async with harness.run_with_plugin():
        assert await harness.wait_for_outcome(await harness.create_job()) == ("failed", "timeout")


@pytest.mark.parametrize(
    ("steps", "expected_outcome"),
    [
        (["merging", OSError(28, "No space left on device")], ("failed", "insufficient_disk_space")),
        (["merging", KeyError("a bug")], ("failed", "job_failed")),
        (["sending", NotDeliveredError("unreachable", "")], ("failed", "unreachable")),
        (["sending", RefusedError("timeout", "")], ("delivery_unknown", "delivery_unknown")),
        (["sending", KeyError("a bug")], ("delivery_unknown", "delivery_unknown")),
    ],
)
async def test_handler_exception_sets_the_outcome_and_the_next_job_runs(harness, steps, expected_outcome):
    async with harness.run_with_plugin():
        harness.queue_steps(*steps, 60)
        jobs = [await harness.create_job(), await harness.create_job()]
        assert [await harness.wait_for_outcome(job) for job in jobs] == [
            expected_outcome,
            ("completed", None),
        ]


async def test_cancel_that_races_with_sending_prevents_it_or_returns_sending(harness):
    async with harness.run_with_plugin():
        for checkpoint_count in [0, 1, 2, 3, 50] * 2:
            job = await harness.create_job()
            await harness.wait_for_status(job, "downloading")
            harness.executed_steps.clear()
            harness.queue_steps("merging")
            await harness.wait_for_status(job, "merging")
            harness.queue_steps("sending")
            for _ in range(checkpoint_count):
                await trio.lowlevel.checkpoint()
            returned_status = (await harness.jobs.cancel_job(job)).status
            if returned_status == "sending":
                harness.queue_steps(60)
            else:
                harness.clear_steps()
            final_status = (await harness.jobs.wait_for_job(job)).status
            assert (returned_status, final_status, "sending" in harness.executed_steps) in [
                ("cancelled", "cancelled", False),
                ("sending", "completed", True),
            ]


async def test_disabling_automation_fails_a_job_at_its_next_step(harness):
    async with harness.run_with_plugin():
        job = await harness.create_job()
        await harness.wait_for_status(job, "downloading")
        await harness.host.executions.set_automation(PLUGIN_ID, "", "off")
        harness.queue_steps("sending")
        assert await harness.wait_for_outcome(job) == ("failed", "forbidden")
        assert harness.executed_steps == []
        # A job created while automation is disabled came from the console, to which it does not apply.
        harness.queue_steps(60)
        assert await harness.wait_for_outcome(await harness.create_job()) == ("completed", None)


async def test_removing_the_plugin_fails_its_jobs(harness):
    async with harness.run_with_plugin():
        jobs = [await harness.create_job(), await harness.create_job()]
        await harness("remove_plugin", pluginId=PLUGIN_ID)
        assert [await harness.wait_for_outcome(job) for job in jobs] == [
            ("failed", "configuration_changed")
        ] * 2


async def test_queued_job_runs_after_a_clean_restart(harness):
    async with harness.run_with_plugin():
        running_job, queued_job = await harness.create_job(), await harness.create_job()
        await harness.wait_for_status(running_job, "downloading")
    async with harness.run_with_plugin():
        harness.queue_steps(60)
        assert await harness.wait_for_outcome(running_job) == ("failed", "interrupted")
        assert await harness.wait_for_outcome(queued_job) == ("completed", None)


async def test_failed_insert_is_reported_as_storage_unavailable(harness, monkeypatch):
    def raise_disk_full(db, job):
        raise apsw.FullError

    monkeypatch.setattr(records, "insert_job", raise_disk_full)
    async with harness.run_with_plugin():
        with assert_refused("storage_unavailable", "disk space"):
            await harness.create_job()
        assert (await harness("list_jobs"))["total"] == 0


async def test_failed_update_skips_the_step_and_the_final_status_is_retried(harness, monkeypatch):
    def raise_disk_full(db, job):
        failed_updates.append(job.status)
        if len(failed_updates) == 3:
            monkeypatch.setattr(records, "update_job", update_job)
        raise apsw.FullError

    failed_updates, update_job = [], records.update_job
    async with harness.run_with_plugin():
        job = await harness.create_job()
        await harness.wait_for_status(job, "downloading")
        monkeypatch.setattr(records, "update_job", raise_disk_full)
        harness.queue_steps("sending")
        assert await harness.wait_for_outcome(job) == ("failed", "storage_unavailable")
        assert (failed_updates, harness.executed_steps) == (["sending", "failed", "failed"], [])


async def test_retained_file_counts_against_the_cache_until_it_expires(harness, set_wall_clock):
    async with harness.run_with_plugin():
        harness.queue_steps(60)
        job = await harness.jobs.wait_for_job(await harness.create_job())
        assert harness.jobs.get_result_path(job).exists()
        with assert_refused("cache_capacity"):
            await harness.create_job(cache_bytes=10)
        set_wall_clock(time.time() + 60)
        assert (await harness("get_artifact", id=job.id))["status"] == "expired"
        assert (await harness.create_job(cache_bytes=10)).status == "queued"


async def test_cleanup_deletes_expired_files_and_records_older_than_a_week(harness, set_wall_clock):
    async def is_file_deleted():
        return (await harness.jobs.find_job(job.id)).kept_until is None and not job_directory.exists()

    async def is_record_deleted():
        return await harness.jobs.find_job(job.id) is None

    async with harness.run_with_plugin():
        harness.queue_steps(0.05)
        job = await harness.jobs.wait_for_job(await harness.create_job())
        job_directory = harness.home.path / "jobs" / job.id
        await wait_until(harness, is_file_deleted)
        assert (await harness("get_job", id=job.id[:8]))["status"] == "completed"
    set_wall_clock(time.time() + 7 * DAY_SECONDS)
    async with harness.run_with_plugin():
        await wait_until(harness, is_record_deleted)


@pytest.mark.parametrize("assignment", ["status = 'transcribing'", "status = 'completed'", "message_id = 1"])
async def test_database_constraints_reject_an_inconsistent_job(harness, assignment):
    async with harness.run_with_plugin():
        await harness.create_job()
        with pytest.raises(apsw.ConstraintError):
            await harness.host.store.write(lambda db: db.execute(f"UPDATE jobs SET {assignment}").fetchall())


IDLE_HOST_SCRIPT = """
import pathlib, sys, trio, trio.testing
from tests.support.sessions import SessionHarness

async def main():
    async with SessionHarness(pathlib.Path(sys.argv[1]), None, 0).run_host() as harness:
        await harness.approve_review(await harness("review_plugin_install", source="hanori.bilibili"))
        await harness.save_configuration("hanori.bilibili", enabled=True)
        await trio.testing.wait_all_tasks_blocked(0.1)
        tasks = [trio.lowlevel.current_root_task()]
        for task in tasks:
            tasks += [child for nursery in task.child_nurseries for child in nursery.child_tasks]
        frames = [frame for task in tasks for frame, _ in task.iter_await_frames()]
        print([frame.f_locals["next_expiry"] for frame in frames if "jobs_directory" in frame.f_locals])
        print(*sorted(sys.modules))

trio.run(main)
"""


def test_unused_plugin_imports_nothing_and_creates_no_timer_or_directory(tmp_path, pytestconfig):
    command = [sys.executable, "-c", IDLE_HOST_SCRIPT, tmp_path]
    process = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True)
    deadlines, module_names = process.stdout.splitlines()
    assert deadlines == "[inf]"
    client_modules = (
        f"hostactors.media_jobs.{name}" for name in ("http_client", "telegram", "transcription")
    )
    lazy_modules = ("hostactors.builtin_plugins.bilibili", *client_modules)
    assert [name for name in module_names.split() if name.startswith(lazy_modules)] == []
    assert not (tmp_path / "home" / "jobs").exists()
