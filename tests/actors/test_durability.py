"""Tests the order of database writes and responses, and recovery from disk faults."""

import pytest
from trio.testing import wait_all_tasks_blocked

from hostactors.util.errors import RefusedError
from hostactors_bridge.protocol import Abort, Grant, Invoke, Progress, Report
from tests.support.actors import get_error_code

FSYNC_CASES = [{"operation_id": "write"}, {"idempotencyKey": "k"}]


@pytest.mark.parametrize("arguments", FSYNC_CASES, ids=["effect", "key"])
async def test_a_call_with_an_effect_or_a_key_is_synced_as_started_before_its_grant(harness, page, arguments):
    execution_id = await harness.submit_call(**arguments)
    syncs, disk_resumed = harness.store.statistics.sync_count, harness.stall_disk()
    await page.send_claim(execution_id)
    page.assert_received(Invoke)
    disk_resumed.set()
    await wait_all_tasks_blocked()
    page.assert_received(Grant)
    assert harness.store.statistics.sync_count == syncs + 1


async def test_a_keyless_read_costs_two_commits_and_no_sync(harness, page):
    commits, syncs = harness.store.statistics.commit_count, harness.store.statistics.sync_count
    await page.complete_call()
    assert (harness.store.statistics.commit_count - commits, harness.store.statistics.sync_count - syncs) == (
        2,
        0,
    )


async def test_a_terminal_state_is_shown_only_once_it_is_on_disk(harness, page):
    execution_id = await page.start_call()
    disk_resumed = harness.stall_disk()
    await page.send_report(execution_id)
    assert (await harness.get_execution(execution_id)).state == "running"
    disk_resumed.set()
    await wait_all_tasks_blocked()
    assert (await harness.get_execution(execution_id)).state == "succeeded"


async def test_a_restart_marks_unfinished_calls_with_what_is_known_and_replays_none(harness):
    pages = [await harness.open_page() for _ in range(3)]
    finished_id = await pages[0].complete_call("write")
    offered_write, offered_read = (
        await harness.submit_call("write", pages[0]),
        await harness.submit_call("read", pages[1]),
    )
    await harness.advance_clock(1)
    granted_id, queued_id = await pages[2].start_call("write"), await harness.submit_call("read", pages[2])
    await harness.restart()
    (await harness.open_page()).assert_received()
    assert await harness.get_outcome(finished_id) == ("succeeded", "confirmed", "")
    certainties = {
        granted_id: "unknown",
        offered_read: "unknown",
        offered_write: "not_started",
        queued_id: "not_started",
    }
    for execution_id, certainty in certainties.items():
        assert await harness.get_outcome(execution_id) == ("interrupted", certainty, "host_restarted")


async def test_a_restart_keeps_the_state_of_a_call_that_still_held_its_page(harness, page):
    execution_id = await page.start_call("short-timeout")
    await harness.advance_clock(5)
    await harness.restart()
    assert await harness.get_outcome(execution_id) == ("timed_out", "unknown", "execution_timeout")
    assert await harness.run_console_command("clean_history", what="history") == 1


async def test_a_read_only_disk_refuses_calls_still_answers_reads_and_recovers(harness, page):
    earlier_id = await page.complete_call(idempotencyKey="earlier")
    harness.refuse_writes()
    assert (
        await get_error_code(harness.submit_call("write", page, idempotencyKey="k")) == "storage_unavailable"
    )
    await page.send_claim(page.assert_received(Invoke, Abort).execution_id)
    page.assert_received(Abort)
    assert await harness.submit_call(page=page, idempotencyKey="earlier") == earlier_id
    assert await harness.list_execution_ids() == [earlier_id]
    harness.refuse_writes(False)
    await page.complete_call("write", idempotencyKey="k")


async def test_a_full_disk_refuses_calls_loses_nothing_acknowledged_and_recovers(harness, page):
    harness.db.pragma("max_page_count", harness.db.pragma("page_count") + 8)
    large_input, execution_ids = {"topic": "x" * 9000}, []
    while harness.store.statistics.fault is None:
        try:
            execution_ids.append(await harness.submit_call(input=large_input))
        except RefusedError as error:
            assert (error.code, "full" in error.message) == ("storage_unavailable", True)
    harness.db.pragma("max_page_count", 2**30)
    execution_ids.append(await harness.submit_call(input=large_input))
    assert len(execution_ids) > 2
    assert (await harness.list_execution_ids(), harness.store.statistics.fault) == (execution_ids[::-1], None)


async def test_a_call_whose_start_cannot_be_saved_is_not_granted(harness, page):
    execution_id = await harness.submit_call("write")
    harness.refuse_writes()
    await page.send_claim(execution_id)
    page.assert_received(Invoke, Abort)
    harness.refuse_writes(False)
    await harness.advance_clock(2)
    assert await harness.get_outcome(execution_id) == ("failed", "not_started", "storage_unavailable")


async def test_an_outcome_waits_for_the_disk_instead_of_being_lost(harness, page):
    execution_id = await page.start_call("write")
    harness.refuse_writes()
    await page.send_report(execution_id, data={"text": "done"})
    await harness.advance_clock(600)
    waiting_execution = await harness.get_execution(execution_id)
    assert (waiting_execution.state, waiting_execution.waiting_for) == ("running", "storage")
    assert await get_error_code(harness.cancel_execution(execution_id)) == "storage_unavailable"
    harness.refuse_writes(False)
    await harness.advance_clock(2)
    assert (await harness.get_execution(execution_id)).data == {"text": "done"}


async def test_a_result_expires_on_time_even_if_the_write_fails_to_remove_it(harness, page):
    execution_id = await page.complete_call("short-ttl")
    harness.refuse_writes()
    await harness.advance_clock(60)
    assert (await harness.get_execution(execution_id)).result_status == "expired"


async def test_a_page_cannot_grow_the_mailbox_of_an_execution_that_waits_for_the_disk(harness, page):
    execution_id = await page.start_call("write")
    disk_resumed = harness.stall_disk()
    harness.executions.cancel_nowait(execution_id)
    await page.send_frames(*[Progress(*page.get_frame_ids(execution_id), 50)] * 300)
    await page.send_frames(*[Report(*page.get_frame_ids(execution_id), "cancelled")] * 300)
    assert harness.history.active[execution_id].mailbox.pending_count == 256
    disk_resumed.set()
    await wait_all_tasks_blocked()
    assert await harness.get_outcome(execution_id) == ("cancelled", "unknown", "")


async def test_internal_error_after_admission_is_reported_as_outcome_unknown(
    harness, page, monkeypatch, caplog
):
    monkeypatch.setattr("hostactors.commands.handlers.executions.select_result_fields", lambda *_: 1 / 0)
    assert await get_error_code(harness.submit_call("write")) == "outcome_unknown"
    page.assert_received(Invoke)
    caplog.clear()
