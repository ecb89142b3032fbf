"""Tests that session plugin tools use the execution contract and history, with a separate pool."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from hostactors.contract.requests import ToolCall, ToolFailedError
from hostactors_store import StorageUnavailableError
from tests.support.actors import get_error_code


class FakeTool:
    def __init__(self, harness, seconds=0, error=None):
        self._harness, self._seconds, self._error = harness, seconds, error
        self.starts = self.running = 0

    async def submit(self, *, mutating=True, bot="default", key="", value="private input"):
        execution_id = ToolCall("tool.one", "1.0.0", "greet", bot, value, mutating, 200, self._run_tool, key)
        execution = await self._harness.executions.submit_tool_call("automation", execution_id)
        await wait_all_tasks_blocked()
        return execution.execution_id

    async def _run_tool(self):
        self.starts += 1
        self.running += 1
        try:
            await trio.sleep(self._seconds)
        finally:
            self.running -= 1
        if self._error:
            raise self._error
        return b'"private result"'


async def test_a_tool_shares_the_history_and_leaves_neither_input_nor_result_on_disk(harness):
    execution_id = await FakeTool(harness).submit(key="k")
    execution = await harness.get_execution(execution_id)
    assert (execution.data, execution.bot, await harness.list_execution_ids()) == (
        "private result",
        "default",
        [execution_id],
    )
    assert b"private" not in harness.db.serialize("main")


@pytest.mark.parametrize(
    ("mutating", "stopped", "expected_outcome"),
    [
        (False, True, ("failed", "confirmed")),
        (True, True, ("failed", "unknown")),
        (False, False, ("timed_out", "unknown")),
    ],
)
async def test_a_tools_failure_is_confirmed_only_if_it_reads_and_has_stopped(
    harness, mutating, stopped, expected_outcome
):
    execution_id = await FakeTool(harness, error=ToolFailedError("plugin_failed", stopped=stopped)).submit(
        mutating=mutating
    )
    assert await harness.get_outcome(execution_id) == (*expected_outcome, "plugin_failed")


async def test_a_tool_that_declines_before_any_effect_is_confirmed_and_has_a_detail(harness):
    execution_id = await FakeTool(
        harness, error=ToolFailedError("quota", decline_message="The quota is used up.")
    ).submit()
    assert await harness.get_outcome(execution_id) == ("failed", "confirmed", "quota")
    assert (await harness.get_execution(execution_id)).detail == "The quota is used up."


async def test_a_tool_needs_no_heartbeat_and_is_stopped_at_its_deadline(harness):
    tool = FakeTool(harness, seconds=999)
    execution_id = await tool.submit()
    await harness.advance_clock(199)
    assert tool.running == 1
    await harness.advance_clock(1)
    assert (await harness.get_outcome(execution_id), tool.running) == (
        ("timed_out", "unknown", "execution_timeout"),
        0,
    )
    assert harness.scheduler.is_idle()


async def test_a_cancelled_tool_has_confirmed_nothing(harness):
    execution_id = await FakeTool(harness, seconds=10).submit()
    await harness.cancel_execution(execution_id)
    assert await harness.get_outcome(execution_id) == ("cancelled", "unknown", "cancel_unconfirmed")


async def test_a_tools_key_starts_it_once_for_each_bot(harness):
    tool = FakeTool(harness)
    assert await tool.submit(key="k") == await tool.submit(key="k") != await tool.submit(key="k", bot="other")
    assert await get_error_code(tool.submit(key="k", value="other")) == "idempotency_conflict"
    assert tool.starts == 2


async def test_a_tool_does_not_start_if_the_write_fails(harness):
    tool = FakeTool(harness)
    harness.refuse_writes()
    with pytest.raises(StorageUnavailableError):
        await tool.submit(mutating=False)
    await wait_all_tasks_blocked()
    assert tool.starts == 0


async def test_a_worker_runs_eight_tools_at_once_and_stuck_pages_starve_none(harness):
    for page in [await harness.open_page() for _ in range(2)]:
        await page.start_call()
    tool = FakeTool(harness, seconds=10)
    for _ in range(9):
        await tool.submit()
    assert tool.running == 8
    await harness.advance_clock(10)
    assert tool.starts == 9


async def test_automation_switches_and_approvals_apply_to_tools(harness):
    tool = FakeTool(harness)
    await harness.run_console_command("set_automation", pluginId="tool.one", mode="off")
    assert await get_error_code(tool.submit()) == "automation_disabled"
    await harness.run_console_command("set_automation", pluginId="tool.one", mode="ask")
    execution_id = await tool.submit()
    assert tool.starts == 0
    await harness.run_console_command("decide_approval", id=execution_id, approved=True)
    assert tool.starts == 1
