"""Tests automation switches, operation visibility and approvals."""

import pytest
from trio.testing import wait_all_tasks_blocked

from hostactors.commands.registry import Role
from tests.support.actors import PLUGIN, get_error_code


async def set_switch(harness, mode, **operation):
    await harness.run_console_command("set_automation", pluginId=PLUGIN, mode=mode, **operation)


async def list_offered_operations(harness):
    return {info.operation_id for info in await harness.run_command("list_plugin_operations")} & {
        "read",
        "manual",
    }


async def test_the_manifest_decides_what_programs_may_run_but_not_what_the_console_may(harness, page):
    assert await get_error_code(harness.submit_call("manual")) == "automation_disabled"
    assert (
        await get_error_code(
            harness.run_command("get_plugin_operation", pluginId=PLUGIN, operationId="manual")
        )
        == "not_found"
    )
    assert (
        await harness.run_console_command("invoke_plugin_operation", **harness.make_item("manual"))
    ).source == "desktop"


async def test_the_plugins_switch_overrides_the_manifest_and_an_operations_overrides_both(harness):
    assert await list_offered_operations(harness) == {"read"}
    await set_switch(harness, "on")
    assert await list_offered_operations(harness) == {"read", "manual"}
    await set_switch(harness, "off", operationId="read")
    await harness.restart()
    assert await list_offered_operations(harness) == {"manual"}
    await set_switch(harness, "default")
    await set_switch(harness, "default", operationId="read")
    assert await list_offered_operations(harness) == {"read"}


async def test_off_for_a_plugin_overrides_every_operations_switch_and_hides_its_sessions(harness, page):
    await set_switch(harness, "on", operationId="read")
    await set_switch(harness, "off")
    assert await get_error_code(harness.submit_call()) == "automation_disabled"
    assert await harness.run_command("list_page_sessions") == []


async def test_switching_off_interrupts_programs_calls_and_not_the_consoles(harness, page):
    other_id = await page.start_call("write")
    own_id = (
        await harness.run_console_command("invoke_plugin_operation", **harness.make_item("write"))
    ).execution_id
    await set_switch(harness, "off")
    assert (
        await harness.run_console_command("get_plugin_execution", id=other_id)
    ).error_code == "page_or_plugin_changed"
    assert (await harness.run_console_command("get_plugin_execution", id=own_id)).state == "queued"


async def test_switches_also_guard_reading_and_cancelling(harness, page):
    batch = await harness.submit_batch([harness.make_item()])
    execution_id = batch.items[0].execution_id
    await set_switch(harness, "off", operationId="read")
    assert await harness.list_execution_ids() == []
    for command in ("get_plugin_execution", "cancel_plugin_execution"):
        assert await get_error_code(harness.run_command(command, id=execution_id)) == "not_found"
    for command in ("get_plugin_batch", "cancel_plugin_batch"):
        assert await get_error_code(harness.run_command(command, id=batch.batch_id)) == "not_found"


@pytest.mark.parametrize("command", ["set_automation", "set_retention", "clean_history", "decide_approval"])
async def test_switches_retention_cleanup_and_approvals_require_the_console_role(harness, command):
    assert await get_error_code(harness.run_command(command, Role.ADMIN)) == "forbidden"


async def test_a_call_that_needs_approval_shows_its_input_blocks_no_other_and_runs_once_approved(
    harness, page
):
    await set_switch(harness, "ask", operationId="write")
    execution_id = await harness.submit_call("write", input={"q": "whole"})
    await page.complete_call()
    (approval,) = await harness.run_console_command("list_approvals")
    assert (approval.execution.waiting_for, bytes(approval.input)) == ("approval", b'{"q":"whole"}')
    await harness.run_console_command("decide_approval", id=execution_id, approved=True)
    await page.accept_offer(execution_id)
    assert (
        await get_error_code(harness.run_console_command("decide_approval", id=execution_id, approved=True))
        == "not_found"
    )


async def test_a_call_that_is_refused_or_never_answered_ends_unstarted(harness, page):
    await set_switch(harness, "ask")
    error, ignored_id = await harness.submit_call(), await harness.submit_call()
    await harness.run_console_command("decide_approval", id=error, approved=False)
    await harness.advance_clock(300)
    assert await harness.get_outcome(error) == ("cancelled", "not_started", "approval_refused")
    assert await harness.get_outcome(ignored_id) == ("timed_out", "not_started", "queue_timeout")
    page.assert_received()


async def test_an_approval_does_not_outlive_the_page_that_the_call_was_made_for(harness, page):
    await set_switch(harness, "ask")
    execution_id = await harness.submit_call("write")
    await page.set_state(context="another account")
    await wait_all_tasks_blocked()
    assert (
        await get_error_code(harness.run_console_command("decide_approval", id=execution_id, approved=True))
        == "not_found"
    )


async def test_switching_to_ask_makes_queued_calls_wait_for_approval_once(harness, page):
    running_id, queued_id = await page.start_call("write"), await harness.submit_call("write")
    await set_switch(harness, "ask")
    await page.send_report(running_id)
    page.assert_received()
    assert (await harness.get_execution(queued_id)).waiting_for == "approval"
    console_call = await harness.run_console_command("invoke_plugin_operation", **harness.make_item())
    await harness.run_console_command("decide_approval", id=queued_id, approved=True)
    await set_switch(harness, "ask")
    await page.accept_offer(console_call.execution_id)
    await page.send_report(console_call.execution_id)
    await page.accept_offer(queued_id)
