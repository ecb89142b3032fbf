"""Tests the certainty and lease release of failed, timed-out, interrupted and cancelled executions."""

import gc
import weakref

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from hostactors.contract.error_messages import explain_execution
from hostactors_bridge.protocol import Abort, Grant, Invoke, Ping, Progress
from tests.support.actors import HOUR, ORIGIN, get_error_code, get_plugin

CHANGED = "page_or_plugin_changed"


# Certainty.


@pytest.mark.parametrize(("operation", "certainty"), [("read", "confirmed"), ("write", "unknown")])
async def test_a_failure_is_confirmed_only_with_safe_retry(harness, page, operation, certainty):
    execution_id = await page.complete_call(operation, outcome="failed")
    assert await harness.get_outcome(execution_id) == ("failed", certainty, "page_execution_failed")


async def test_an_offer_that_cannot_be_delivered_fails_unstarted(harness, page):
    page.link.delivers_frames = False
    assert await harness.get_outcome(await harness.submit_call()) == (
        "failed",
        "not_started",
        "page_delivery_failed",
    )


async def test_a_lost_grant_still_makes_the_outcome_unknown(harness, page):
    execution_id = await harness.submit_call("write")
    page.link.delivers_frames = False
    await page.send_claim(execution_id)
    await page.close()
    assert await harness.get_outcome(execution_id) == ("interrupted", "unknown", CHANGED)


async def test_a_result_without_a_grant_is_not_accepted(harness, page):
    execution_id = await harness.submit_call()
    await page.send_report(execution_id)
    assert await harness.get_outcome(execution_id) == ("failed", "not_started", "page_execution_failed")


async def test_a_handler_that_aborts_without_a_request_is_cancelled_with_an_error(harness, page):
    execution_id = await page.complete_call("write", outcome="cancelled")
    assert await harness.get_outcome(execution_id) == ("cancelled", "unknown", "page_execution_failed")


async def test_only_the_page_that_was_offered_a_call_can_claim_or_report_it(harness, page):
    other_page = await harness.open_page()
    execution_id = await page.start_call()
    other_page.revision = page.revision
    await other_page.send_claim(execution_id)
    await other_page.send_report(execution_id)
    other_page.assert_received(Abort)
    assert await harness.get_outcome(execution_id) == ("running", "unknown", "")


async def test_a_handlers_error_text_is_hidden_and_only_its_reason_is_returned(harness, page):
    execution_id = await page.start_call()
    await page.send_report(execution_id, "failed", reason="not_found", message="secret text")
    execution = await harness.get_execution(execution_id)
    assert (execution.error_code, execution.reason) == ("page_execution_failed", "not_found")
    assert "secret" not in repr(execution) + explain_execution(execution)
    assert await harness.run_console_command("get_raw_error", id=execution_id) == "secret text"
    assert await get_error_code(harness.run_command("get_raw_error", id=execution_id)) == "forbidden"


# Timeouts.


async def test_queued_call_times_out_after_300_seconds(harness, page):
    running_id, queued_id = await page.start_call("long-timeout"), await harness.submit_call()
    for _ in range(5):
        assert await harness.get_outcome(queued_id) == ("queued", "not_started", "")
        await page.send_progress(running_id)
        await harness.advance_clock(60)
    assert await harness.get_outcome(queued_id) == ("timed_out", "not_started", "queue_timeout")


async def test_a_page_has_30_seconds_to_claim(harness, page):
    execution_id = await harness.submit_call()
    await harness.advance_clock(29.9)
    await page.accept_offer(execution_id)


async def test_a_silent_handler_is_pinged_every_15_seconds_and_times_out_after_90(harness, page):
    execution_id = await page.start_call("long-timeout")
    await harness.advance_clock(89)
    page.assert_received(*[Ping] * 5)
    await harness.advance_clock(1)
    page.assert_received(Abort)
    assert await harness.get_outcome(execution_id) == ("timed_out", "unknown", "execution_timeout")


async def test_heartoverrides_keep_a_call_alive_but_never_past_its_deadline(harness, page):
    execution_id = await page.start_call()
    await harness.advance_clock(80)
    await page.send_progress(execution_id, 40)
    await harness.advance_clock(39)
    await page.send_progress(execution_id)
    assert (
        (await harness.get_execution(execution_id)).state,
        (await harness.get_execution(execution_id)).progress,
    ) == ("running", 40)
    await harness.advance_clock(1)
    assert await harness.get_outcome(execution_id) == ("timed_out", "unknown", "execution_timeout")


async def test_the_deadline_starts_at_dispatch_not_at_submission(harness, page):
    first_id, second_id = await page.start_call(), await harness.submit_call("short-timeout")
    await harness.advance_clock(10)
    await page.send_report(first_id)
    await page.accept_offer(second_id)
    await harness.advance_clock(4.9)
    await page.send_report(second_id)
    assert (await harness.get_execution(second_id)).state == "succeeded"


async def test_progress_outside_0_to_100_is_only_a_heartbeat(harness, page):
    execution_id = await page.start_call()
    await page.send_frames(
        *(Progress(*page.get_frame_ids(execution_id), progress) for progress in (30, 101, -1, float("nan")))
    )
    assert (await harness.get_execution(execution_id)).progress == 30


async def test_a_start_that_reaches_the_disk_after_the_deadline_is_not_granted(harness, page):
    execution_id = await harness.submit_call("short-timeout", idempotencyKey="k")
    disk_resumed = harness.stall_disk()
    await page.send_claim(execution_id)
    await harness.advance_clock(6)
    disk_resumed.set()
    assert (await harness.executions.wait_for_execution(execution_id, 1)).certainty == "not_started"
    page.assert_received(Invoke, Abort)


@pytest.mark.parametrize("hours", [9, -9])
async def test_a_suspend_or_a_corrected_clock_moves_no_deadline(harness, page, hours):
    execution_id = await page.start_call("short-timeout")
    harness.skew_seconds = hours * HOUR
    await harness.advance_clock(4)
    await page.send_report(execution_id)
    execution = await harness.get_execution(execution_id)
    assert (execution.state, execution.result_status) == ("succeeded", "available")
    assert execution.created_at <= execution.updated_at


# Revisions and disconnections.


@pytest.mark.parametrize(
    "change",
    [{"url": f"{ORIGIN}/next"}, {"context": "b"}, {"login": "authenticated"}, {"ready": False}],
    ids=str,
)
async def test_a_change_of_url_context_login_or_readiness_interrupts_all_work(harness, page, change):
    running_id, queued_id, revision = (
        await page.start_call("write"),
        await harness.submit_call(),
        page.revision,
    )
    await page.set_state(**change)
    assert page.revision != revision
    page.assert_received(Abort)
    assert await harness.get_outcome(running_id) == ("interrupted", "unknown", CHANGED)
    assert await harness.get_outcome(queued_id) == ("interrupted", "not_started", CHANGED)


async def test_a_repeated_state_or_a_new_title_keeps_the_revision(harness, page):
    execution_id, revision = await page.start_call(), page.revision
    await page.set_state()
    await page.set_state(title="Inbox (3)")
    assert page.revision == revision
    assert (await harness.get_execution(execution_id)).state == "running"


@pytest.mark.parametrize(
    "state", [{"url": "https://other.test/"}, {"context": "c" * 129}], ids=["url", "context"]
)
async def test_a_state_that_is_invalid_leaves_the_page_unready(harness, page, state):
    assert (await page.set_state(**state)).error == "invalid_report"
    assert await get_error_code(harness.submit_call()) == "page_unavailable"


async def test_a_report_under_an_old_revision_frees_its_lease_and_commits_nothing(harness, page):
    execution_id = await page.start_call()
    await page.set_state(context="b")
    assert await get_error_code(harness.submit_call()) == "page_busy_unknown"
    await page.send_report(execution_id, data={"text": "stale"})
    execution = await harness.get_execution(execution_id)
    assert (execution.state, execution.result, execution.cancel_confirmed) == ("interrupted", None, False)
    await harness.submit_call()


async def test_a_closed_tab_interrupts_its_calls_and_none_moves_to_another_tab(harness, page):
    running_id, queued_id = await page.start_call("write"), await harness.submit_call()
    other_page = await harness.open_page()
    await page.close()
    assert await harness.get_outcome(running_id) == ("interrupted", "unknown", CHANGED)
    assert await harness.get_outcome(queued_id) == ("interrupted", "not_started", CHANGED)
    other_page.assert_received()
    assert harness.scheduler.is_idle()


async def test_a_page_restored_from_the_cache_keeps_its_session_and_lease_and_replays_nothing(harness, page):
    execution_id = await page.start_call("write")
    await page.disconnect()
    assert await harness.get_outcome(execution_id) == ("interrupted", "unknown", CHANGED)
    await page.reconnect()
    page.assert_received(Abort)
    assert await get_error_code(harness.submit_call(page=page)) == "page_busy_unknown"
    await page.send_report(execution_id, "cancelled")
    await page.complete_call()


async def test_a_page_without_a_link_releases_its_slot_and_after_five_minutes_its_lease(harness):
    for disconnected_page in [await harness.open_page() for _ in range(2)]:
        await disconnected_page.start_call()
        await disconnected_page.disconnect()
    await (await harness.open_page()).complete_call()
    await harness.advance_clock(299)
    assert not harness.scheduler.is_idle()
    await harness.advance_clock(1)
    assert harness.scheduler.is_idle()
    assert len(await harness.run_command("list_page_sessions")) == 1


@pytest.mark.parametrize("change", [{"revision": 1}, {"enabled": False}], ids=["reloaded", "disabled"])
async def test_a_change_to_a_plugin_interrupts_its_calls_and_no_others(harness, page, change):
    harness.install_plugins(get_plugin("test.other"))
    other_page = await harness.open_page("test.other")
    own_id, other_id = await page.start_call("write"), await other_page.start_call()
    harness.install_plugins(get_plugin(**change))
    await wait_all_tasks_blocked()
    assert await harness.get_outcome(own_id) == ("interrupted", "unknown", CHANGED)
    assert (
        page.closed_by_host,
        other_page.closed_by_host,
        (await harness.get_execution(other_id)).state,
    ) == (
        True,
        False,
        "running",
    )


# Cancellation.


async def test_a_queued_call_can_be_cancelled_even_if_its_operation_is_not_cancellable(harness, page):
    await page.start_call()
    execution_id = await harness.submit_call("uncancellable")
    await harness.cancel_execution(execution_id)
    execution = await harness.get_execution(execution_id)
    assert await harness.get_outcome(execution_id) == ("cancelled", "not_started", "")
    assert (execution.cancel_requested, execution.cancel_confirmed) == (False, True)
    page.assert_received()


async def test_a_cancel_that_comes_while_the_start_is_being_saved_still_wins(harness, page):
    execution_id = await harness.submit_call("uncancellable")
    disk_resumed = harness.stall_disk()
    await page.send_claim(execution_id)
    harness.executions.cancel_nowait(execution_id)
    disk_resumed.set()
    await wait_all_tasks_blocked()
    page.assert_received(Invoke, Abort)
    assert await harness.get_outcome(execution_id) == ("cancelled", "not_started", "")


async def test_a_request_to_cancel_is_not_a_confirmation(harness, page):
    execution_id = await page.start_call("write")
    await harness.cancel_execution(execution_id)
    page.assert_received(Abort)
    cancelling_execution = await harness.get_execution(execution_id)
    assert (
        cancelling_execution.state,
        cancelling_execution.cancel_requested,
        cancelling_execution.cancel_confirmed,
    ) == (
        "running",
        True,
        False,
    )
    await page.send_report(execution_id, "cancelled")
    assert await harness.get_outcome(execution_id) == ("cancelled", "unknown", "")
    assert (await harness.get_execution(execution_id)).cancel_confirmed


async def test_a_result_after_a_cancel_leaves_it_unconfirmed(harness, page):
    execution_id = await page.start_call("write")
    await harness.cancel_execution(execution_id)
    await page.send_report(execution_id)
    assert await harness.get_outcome(execution_id) == ("cancelled", "unknown", "cancel_unconfirmed")


async def test_a_started_call_needs_cancellable_and_one_such_item_refuses_a_batchs_cancel(harness, page):
    batch = await harness.submit_batch([harness.make_item("uncancellable"), harness.make_item()])
    first_id, second_id = (item.execution_id for item in batch.items)
    await page.accept_offer(first_id)
    assert await get_error_code(harness.cancel_execution(first_id)) == "not_cancellable"
    assert (
        await get_error_code(harness.run_command("cancel_plugin_batch", id=batch.batch_id))
        == "not_cancellable"
    )
    page.assert_received()
    assert (await harness.get_execution(second_id)).state == "queued"


async def test_cancelling_a_batch_keeps_what_has_succeeded_and_starts_nothing_more(harness, page):
    batch = await harness.submit_batch([harness.make_item()] * 4)
    first_id, second_id = (item.execution_id for item in batch.items[:2])
    await page.accept_offer(first_id)
    await page.send_report(first_id)
    await harness.run_command("cancel_plugin_batch", id=batch.batch_id)
    await page.send_claim(second_id)
    assert Grant not in map(type, page.take_frames())
    assert (await harness.run_command("get_plugin_batch", id=batch.batch_id)).counts == {
        "succeeded": 1,
        "cancelled": 3,
    }


async def test_cancelling_finished_work_succeeds_and_does_nothing(harness, page):
    execution_id = await page.complete_call("uncancellable")
    execution_before = await harness.get_execution(execution_id)
    await harness.cancel_execution(execution_id)
    assert await harness.get_execution(execution_id) == execution_before


# Leases.


async def test_a_late_cancelled_report_confirms_the_stop_and_keeps_timed_out(harness, page):
    execution_id = await page.start_call("short-timeout")
    await harness.advance_clock(5)
    await harness.advance_clock(3)
    await page.send_report(execution_id, "cancelled")
    assert await harness.get_outcome(execution_id) == ("timed_out", "unknown", "execution_timeout")
    execution = await harness.get_execution(execution_id)
    assert (execution.cancel_confirmed, execution.updated_at) == (True, execution.deadline)


@pytest.mark.parametrize("released_by", ["a report", "the console"])
async def test_an_ended_call_holds_its_page_until_it_is_known_to_have_stopped(harness, page, released_by):
    execution_id, queued_id = await page.start_call("short-timeout"), await harness.submit_call()
    await harness.advance_clock(5)
    page.assert_received(Abort)
    assert await get_error_code(harness.submit_call()) == "page_busy_unknown"
    assert (await harness.run_command("list_page_sessions"))[0].held_by == execution_id
    await (
        page.send_report(execution_id)
        if released_by == "a report"
        else harness.run_console_command("free_lease", pageSessionId=page.id)
    )
    await page.accept_offer(queued_id)
    assert await harness.get_outcome(execution_id) == ("timed_out", "unknown", "execution_timeout")


async def test_an_ended_call_also_holds_its_slot_until_a_refresh(harness):
    first_page, second_page, third_page = [await harness.open_page() for _ in range(3)]
    await first_page.start_call("short-timeout")
    await second_page.start_call("short-timeout")
    await harness.advance_clock(6)
    execution_id = await harness.submit_call(page=third_page)
    third_page.assert_received()
    await first_page.close()
    await third_page.accept_offer(execution_id)


async def test_a_heartbeat_of_an_ended_call_is_answered_with_an_abort(harness, page):
    execution_id = await page.start_call("short-timeout")
    await harness.advance_clock(5)
    await page.send_progress(execution_id)
    page.assert_received(Abort, Abort)


# Account safety.


@pytest.mark.parametrize("reason", ["rate_limited", "challenge", "login_required"])
async def test_a_blocking_failure_ends_that_pages_queue_unstarted_and_no_other(harness, page, reason):
    other_page = await harness.open_page()
    first_id, queued_ids = await page.start_call(), [await harness.submit_call(page=page) for _ in range(3)]
    other_page_id = await other_page.start_call()
    await page.send_report(first_id, "failed", reason=reason)
    page.assert_received()
    for execution_id in queued_ids:
        assert await harness.get_outcome(execution_id) == ("interrupted", "not_started", CHANGED)
        assert (await harness.get_execution(execution_id)).reason == reason
    assert (await harness.get_execution(other_page_id)).state == "running"
    await page.complete_call()


async def test_a_non_blocking_failure_does_not_interrupt_the_queue(harness, page):
    first_id, second_id = await page.start_call(), await harness.submit_call()
    await page.send_report(first_id, "failed", reason="not_found")
    await page.accept_offer(second_id)


async def test_unhandled_actor_exception_interrupts_the_execution(harness, caplog):
    harness.log_error = lambda *error: 1 / 0
    await harness.restart()
    page = await harness.open_page()
    execution_id = await page.start_call("write")
    await page.send_report(execution_id, "failed", message="text")
    await trio.sleep(1)
    assert await harness.get_outcome(execution_id) == ("interrupted", "unknown", "operation_failed")
    assert harness.scheduler.is_idle()
    assert "ExecutionActor.run crashed" in caplog.text
    caplog.clear()


async def test_a_page_that_has_ended_is_freed_without_garbage_collection(harness, page):
    await page.complete_call()
    mailbox = weakref.ref(harness.pages.list_pages()[0].mailbox)
    gc.disable()
    try:
        await page.close()
        assert mailbox() is None
    finally:
        gc.enable()


async def test_a_dead_tab_that_holds_a_lease_is_evicted_before_a_live_one(harness):
    await harness.restart(sessions_per_plugin_max=3)
    idle_page, busy_page, dead_page = (
        await harness.open_page(),
        await harness.open_page(),
        await harness.open_page(),
    )
    await busy_page.start_call("write")
    lost_id = await dead_page.start_call("write")
    await dead_page.disconnect()
    assert harness.scheduler.find_stale_lease(dead_page.id) == lost_id

    new_page = await harness.open_page()
    assert {page.session_id for page in harness.pages.list_pages()} == {
        idle_page.id,
        busy_page.id,
        new_page.id,
    }
    assert await harness.get_outcome(lost_id) == ("interrupted", "unknown", CHANGED)
    assert harness.scheduler.find_stale_lease(dead_page.id) is None

    await harness.open_page()
    assert (idle_page.closed_by_host, busy_page.closed_by_host, new_page.closed_by_host) == (
        True,
        False,
        False,
    )
