"""Tests admission, page selection and concurrency limits."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from hostactors.contract.requests import PageCall
from hostactors.util.errors import RefusedError
from hostactors_bridge.protocol import Abort, Grant, Invoke
from tests.support.actors import ORIGIN, PLUGIN, URL, get_error_code, get_plugin


async def test_a_call_is_offered_claimed_granted_and_reported(harness, page):
    execution_id = await harness.submit_call(input={"q": "otters"})
    assert await harness.get_outcome(execution_id) == ("running", "not_started", "")
    invoke = await page.accept_offer(execution_id)
    assert (bytes(invoke.input), invoke.limit, invoke.cursor) == (b'{"q":"otters"}', 20, "")
    assert await harness.get_outcome(execution_id) == ("running", "unknown", "")

    await page.send_report(execution_id, data={"text": "found"}, count=1)
    execution = await harness.get_execution(execution_id)
    assert (execution.state, execution.certainty, execution.data) == (
        "succeeded",
        "confirmed",
        {"text": "found"},
    )
    assert (execution.page_session_id, execution.revision) == (page.id, page.revision)
    assert execution.deadline == execution.started_at + 120_000


async def test_refusals_come_in_the_contracts_order(harness):
    page = await harness.open_page()
    await page.complete_call(idempotencyKey="used")
    stale_id = await page.start_call("short-timeout")
    await harness.advance_clock(6)
    await harness.run_console_command("set_automation", pluginId=PLUGIN, operationId="write", mode="off")
    request = {"resourceId": "r", "actionId": "a", "idempotencyKey": "used", "pageSessionId": "gone"}
    request |= {"operationId": "nothing", "input": {"q": "x" * 40_000}, "retryOf": "nothing", "cursor": "old"}

    async def get_error_code_after(*removed_fields, **changes):
        for name in removed_fields:
            del request[name]
        request.update(changes)
        return await get_error_code(
            harness.run_command("invoke_plugin_operation", pluginId=PLUGIN, **request)
        )

    assert await get_error_code_after() == "invalid_resource"
    assert await get_error_code_after("resourceId", "actionId") == "operation_unavailable"
    assert await get_error_code_after(operationId="write") == "automation_disabled"
    assert await get_error_code_after(operationId="read") == "input_too_large"
    assert await get_error_code_after(input={"q": 1}) == "invalid_input"
    assert await get_error_code_after(input={}) == "idempotency_conflict"
    assert await get_error_code_after("idempotencyKey") == "page_unavailable"
    assert await get_error_code_after("pageSessionId") == "page_busy_unknown"
    await page.send_report(stale_id, "cancelled")
    await harness.submit_batch([harness.make_item()] * 32)
    assert await get_error_code_after() == "retry_unsafe"
    assert await get_error_code_after("retryOf") == "cursor_expired"
    assert await get_error_code_after("cursor") == "queue_full"


async def test_input_is_limited_to_32_kib_counted_in_bytes(harness, page):
    available_bytes = 32 * 1024 - len('{"q":""}')
    await harness.submit_call(input={"q": "é" * (available_bytes // 2)})
    assert (
        await get_error_code(harness.submit_call(input={"q": "é" * (available_bytes // 2) + "x"}))
        == "input_too_large"
    )


@pytest.mark.parametrize("value", [{"q": True}, {"other": "x"}, {"q": "half \ud83d"}])
async def test_invalid_input_is_refused_and_leaves_no_record(harness, page, value):
    assert await get_error_code(harness.submit_call(input=value)) == "invalid_input"
    assert await harness.list_execution_ids() == []
    page.assert_received()


async def test_a_resource_actions_saved_input_cannot_be_overridden(harness, page):
    harness.ports.action_inputs["r1", "resolve"] = b'{"q":"saved"}'
    invoke = await page.accept_offer(
        await harness.submit_call(resourceId="r1", actionId="resolve", input={"q": "mine"})
    )
    assert (bytes(invoke.input), invoke.resource.id, invoke.resource.action_id) == (
        b'{"q":"saved"}',
        "r1",
        "resolve",
    )


async def test_a_resource_action_with_unencodable_input_reserves_no_lease(harness, page):
    harness.ports.action_inputs["r1", "resolve"] = b'{"q":"saved"}'
    request = harness.submit_call(
        resourceId="r1", actionId="resolve", input={"q": "\ud800"}, idempotencyKey="k"
    )
    assert await get_error_code(request) == "invalid_input"
    assert harness.scheduler.is_idle()


async def test_a_stopping_host_interrupts_its_calls_and_refuses_more(harness, page):
    running_id, queued_id = await page.start_call("write"), await harness.submit_call()
    await harness.executions.stop()
    assert await get_error_code(harness.submit_call()) == "service_stopping"
    assert await harness.get_outcome(running_id) == ("interrupted", "unknown", "host_stopped")
    assert await harness.get_outcome(queued_id) == ("interrupted", "not_started", "host_stopped")


async def test_a_client_that_disconnects_cannot_cancel_its_admission(harness, page):
    disk_resumed = harness.stall_disk()
    with trio.move_on_after(1):
        await harness.executions.submit_call(
            "automation", PageCall(plugin_id=PLUGIN, operation_id="write", input={})
        )
    disk_resumed.set()
    await wait_all_tasks_blocked()
    (execution_id,) = await harness.list_execution_ids()
    await page.accept_offer(execution_id)


# Page selection.


async def test_two_eligible_pages_need_a_choice_and_a_call_is_never_broadcast(harness):
    first_page, second_page = await harness.open_page(), await harness.open_page()
    assert await get_error_code(harness.submit_call()) == "page_ambiguous"
    await harness.submit_call(page=second_page)
    first_page.assert_received()
    second_page.assert_received(Invoke)


@pytest.mark.parametrize(
    ("operation", "ineligible_state"),
    [
        ("read", {"ready": False}),
        ("read", {"handlers": ["write"]}),
        ("private", {"login": "unknown"}),
        ("private", {"login": "required"}),
        ("article", {"url": URL}),
    ],
)
async def test_only_an_eligible_page_is_selected(harness, operation, ineligible_state):
    eligible_state = {"login": "authenticated", "url": f"{ORIGIN}/articles/1"}
    ineligible_page = await harness.open_page(**eligible_state | ineligible_state)
    assert await get_error_code(harness.submit_call(operation)) == "page_unavailable"
    eligible_page = await harness.open_page(**eligible_state)
    assert await get_error_code(harness.submit_call(operation, ineligible_page)) == "page_unavailable"
    await eligible_page.accept_offer(await harness.submit_call(operation))


async def test_a_missing_login_names_the_tab_as_one_shell_word(harness):
    await harness.open_page(url=f"{ORIGIN}/a?b=1&c=2", login="required")
    with pytest.raises(
        RefusedError, match=r"needs a login.*`hostactors open 'https://site.test/a\?b=1&c=2'`"
    ):
        await harness.submit_call("private")


async def test_missing_login_names_the_origin_if_the_url_has_a_token(harness):
    await harness.open_page(url=f"{ORIGIN}/a#access_token=1", login="required")
    with pytest.raises(RefusedError, match=f"`hostactors open {ORIGIN}`"):
        await harness.submit_call("private")


async def test_a_profile_selects_among_browsers(harness):
    await harness.open_page(profile="home")
    work_page = await harness.open_page(profile="work")
    await work_page.accept_offer(await harness.submit_call(profile="work"))


async def test_a_session_offers_only_the_operations_that_it_handles(harness):
    await harness.open_page(handlers=["read", "manual", "undeclared"])
    (session,) = await harness.run_command("list_page_sessions")
    assert session.operations == ["read"]


async def test_the_33rd_session_of_a_plugin_evicts_the_oldest_idle_one(harness):
    pages = [await harness.open_page() for _ in range(32)]
    await pages[0].start_call()
    await harness.open_page()
    assert [page.closed_by_host for page in pages] == [False, True] + [False] * 30


# Limits.


async def test_active_calls_are_limited_to_32_a_page_64_a_plugin_and_256_in_all(harness):
    plugin_ids = [f"test.p{index}" for index in range(5)]
    harness.install_plugins(*map(get_plugin, plugin_ids))
    for plugin_id in plugin_ids[:4]:
        first_page, second_page, third_page = [await harness.open_page(plugin_id) for _ in range(3)]
        await harness.submit_batch([harness.make_item(page=first_page)] * 32)
        assert await get_error_code(harness.submit_call(page=first_page)) == "queue_full"
        batch = await harness.submit_batch([harness.make_item(page=second_page)] * 32)
        assert await get_error_code(harness.submit_call(page=third_page)) == "queue_full"
    last_page = await harness.open_page(plugin_ids[4])
    assert await get_error_code(harness.submit_call(page=last_page)) == "queue_full"
    await harness.cancel_execution(batch.items[-1].execution_id)
    await harness.submit_call(page=last_page)


async def test_a_page_runs_one_call_at_a_time_in_order(harness, page):
    execution_ids = [await harness.submit_call() for _ in range(3)]
    for execution_id in execution_ids:
        await page.accept_offer(execution_id)
        await page.send_report(execution_id)
    page.assert_received()


async def test_a_plugin_runs_two_calls_at_a_time_and_the_host_eight(harness):
    plugin_ids = [f"test.p{index}" for index in range(5)]
    harness.install_plugins(*map(get_plugin, plugin_ids))
    for plugin_id in plugin_ids[:4]:
        first_page, second_page, third_page = [await harness.open_page(plugin_id) for _ in range(3)]
        running_id = await first_page.start_call()
        await second_page.start_call()
        waiting_id = await harness.submit_call(page=third_page)
        third_page.assert_received()
    await harness.cancel_execution(waiting_id)
    ninth_page = await harness.open_page(plugin_ids[4])
    ninth_id = await harness.submit_call(page=ninth_page)
    assert await harness.get_outcome(ninth_id) == ("queued", "not_started", "")
    await first_page.send_report(running_id)
    await ninth_page.accept_offer(ninth_id)


async def test_pages_are_served_round_robin_so_a_long_queue_starves_no_other(harness):
    busy_page, other_page, late_page = [await harness.open_page() for _ in range(3)]
    first_id = await busy_page.start_call()
    await other_page.start_call()
    second_id, _ = await harness.submit_call(page=busy_page), await harness.submit_call(page=busy_page)
    waiting_id = await harness.submit_call(page=late_page)
    await busy_page.send_report(first_id)
    await busy_page.accept_offer(second_id)
    await busy_page.send_report(second_id)
    await late_page.accept_offer(waiting_id)


# Frozen tabs.


async def test_a_call_to_a_frozen_tab_times_out_unstarted_and_does_not_run_when_it_resumes(harness, page):
    execution_id = await harness.submit_call("write")
    await harness.advance_clock(30)
    assert await harness.get_outcome(execution_id) == ("timed_out", "not_started", "execution_timeout")
    await page.send_claim(execution_id)
    page.assert_received(Invoke, Abort, Abort)
    await page.complete_call()


async def test_frozen_tabs_delay_no_other_tab_beyond_a_quarter_second(harness):
    for _ in range(2):
        await harness.submit_call(page=await harness.open_page())
    responsive_page = await harness.open_page()
    execution_id = await harness.submit_call(page=responsive_page)
    await harness.advance_clock(0.25)
    await responsive_page.accept_offer(execution_id)


async def test_a_tab_that_resumes_waits_for_a_slot_before_its_grant(harness):
    frozen_page, first_page, second_page = [await harness.open_page() for _ in range(3)]
    late_id = await harness.submit_call(page=frozen_page)
    await harness.advance_clock(1)
    running_id = await first_page.start_call()
    await second_page.start_call()
    await frozen_page.send_claim(late_id)
    frozen_page.assert_received(Invoke)
    await first_page.send_report(running_id)
    frozen_page.assert_received(Grant)


# Batches.


@pytest.mark.parametrize("size", [0, 33])
async def test_a_batch_holds_1_to_32_calls(harness, page, size):
    assert await get_error_code(harness.submit_batch([harness.make_item()] * size)) == "invalid_batch"


async def test_an_item_of_a_batch_has_no_key_of_its_own(harness, page):
    assert (
        await get_error_code(harness.submit_batch([harness.make_item(idempotencyKey="k")])) == "invalid_batch"
    )


@pytest.mark.parametrize("invalid_fields", [{"input": {"q": 1}}, {"pageSessionId": "gone"}])
async def test_one_invalid_item_rejects_the_whole_batch_and_is_named(harness, page, invalid_fields):
    with pytest.raises(RefusedError, match=r"^items\[1\]: "):
        await harness.submit_batch([harness.make_item(), harness.make_item(**invalid_fields)])
    assert await harness.list_execution_ids() == []
    page.assert_received()


async def test_a_batch_that_exceeds_the_capacity_reserves_nothing(harness, page):
    await harness.submit_call()
    assert await get_error_code(harness.submit_batch([harness.make_item()] * 32)) == "queue_full"
    await harness.submit_batch([harness.make_item()] * 31)


async def test_a_batch_is_read_in_pages_with_whole_counts_and_may_succeed_in_part(harness, page):
    batch = await harness.submit_batch([harness.make_item()] * 3)
    execution_ids = [item.execution_id for item in batch.items]
    for execution_id, outcome in zip(execution_ids, ["succeeded", "failed", "succeeded"], strict=True):
        await page.accept_offer(execution_id)
        await page.send_report(execution_id, outcome)
    part = await harness.run_command("get_plugin_batch", id=batch.batch_id, offset=1, limit=1)
    assert [(item.execution_id, item.index) for item in part.items] == [(execution_ids[1], 1)]
    assert (part.counts, part.total, part.has_more) == ({"succeeded": 2, "failed": 1}, 3, True)
