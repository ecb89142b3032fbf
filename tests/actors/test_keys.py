"""Tests that idempotency keys prevent duplicate runs, and that retries must be explicit."""

import hmac

import pytest
import trio

from hostactors.util.errors import RefusedError
from hostactors_bridge.protocol import Invoke
from tests.support.actors import DAY, PLUGIN, get_error_code


async def run_concurrently(count, request):
    """Run `request` `count` times concurrently, and return each result or error code."""
    responses = []

    async def send_request():
        try:
            responses.append(await request())
        except RefusedError as error:
            responses.append(error.code)

    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(send_request)
    return responses


async def test_the_same_key_and_parameters_give_the_same_execution(harness, page):
    execution_id = await page.start_call("write", idempotencyKey="k", input={"q": "a", "topic": "b"})
    repeated_arguments = {"idempotencyKey": "k", "input": {"topic": "b", "q": "a"}, "limit": 20}
    assert await harness.submit_call("write", page, **repeated_arguments) == execution_id
    await page.send_report(execution_id)
    assert await harness.submit_call("write", page, **repeated_arguments, waitSeconds=5) == execution_id
    page.assert_received()


async def test_simultaneous_requests_with_one_key_start_one_call(harness, page):
    assert len(set(await run_concurrently(5, lambda: harness.submit_call("write", idempotencyKey="k")))) == 1
    page.assert_received(Invoke)


@pytest.mark.parametrize("change", [{"input": {"q": "b"}}, {"limit": 5}, {"pageSessionId": "x"}], ids=str)
async def test_a_key_with_other_parameters_conflicts(harness, page, change):
    await harness.submit_call(idempotencyKey="k")
    assert await get_error_code(harness.submit_call(idempotencyKey="k", **change)) == "idempotency_conflict"


async def test_a_key_is_scoped_by_source_and_operation(harness, page):
    from_console = await harness.run_console_command(
        "invoke_plugin_operation", **harness.make_item(idempotencyKey="k")
    )
    batch = await harness.submit_batch([harness.make_item()], idempotencyKey="k")
    execution_ids = {
        await harness.submit_call(idempotencyKey="k"),
        await harness.submit_call("write", idempotencyKey="k"),
    }
    assert len(execution_ids | {from_console.execution_id, batch.items[0].execution_id}) == 4


async def test_a_key_is_looked_up_before_pages_and_capacity(harness, page):
    execution_id = await harness.submit_call(idempotencyKey="k")
    await harness.submit_batch([harness.make_item()] * 31)
    assert await harness.submit_call(idempotencyKey="k") == execution_id
    await page.close()
    assert await harness.submit_call(idempotencyKey="k") == execution_id


async def test_a_refused_call_does_not_consume_its_key(harness):
    assert await get_error_code(harness.submit_call(idempotencyKey="k")) == "page_unavailable"
    await (await harness.open_page()).complete_call(idempotencyKey="k", input={"q": "other"})


async def test_a_key_survives_a_restart_and_replays_nothing(harness, page):
    execution_id = await harness.submit_call("write", idempotencyKey="k")
    await harness.restart()
    new_page = await harness.open_page()
    assert await harness.submit_call("write", idempotencyKey="k") == execution_id
    new_page.assert_received()


async def test_a_key_lasts_24_hours(harness, page):
    execution_id = await page.complete_call(idempotencyKey="k")
    await harness.advance_clock(DAY - 1)
    assert await harness.submit_call(page=page, idempotencyKey="k") == execution_id
    await harness.advance_clock(1)
    assert await harness.submit_call(page=page, idempotencyKey="k") != execution_id


async def test_a_key_can_be_looked_up_without_running_anything(harness, page):
    query = {"pluginId": PLUGIN, "operationId": "write", "idempotencyKey": "k"}
    assert await harness.run_command("find_plugin_execution", **query) is None
    page.assert_received()
    execution_id = await harness.submit_call("write", idempotencyKey="k")
    assert (await harness.run_command("find_plugin_execution", **query)).execution_id == execution_id


async def test_a_batch_key_binds_the_whole_list_in_order(harness, page):
    items = [harness.make_item(), harness.make_item("write")]
    batch = await harness.submit_batch(items, idempotencyKey="k")
    assert (await harness.submit_batch(items, idempotencyKey="k")).batch_id == batch.batch_id
    assert (
        await get_error_code(harness.submit_batch(items[::-1], idempotencyKey="k")) == "idempotency_conflict"
    )
    assert await get_error_code(harness.submit_batch(items[:1], idempotencyKey="k")) == "idempotency_conflict"


# Retries.


async def test_a_failure_is_never_retried_by_itself(harness, page):
    await page.complete_call(outcome="failed")
    await harness.advance_clock(DAY)
    page.assert_received()


async def test_a_safe_read_that_never_started_may_be_retried(harness, page):
    execution_id = await harness.submit_call()
    await page.close()
    retry_id = await (await harness.open_page()).complete_call(retryOf=execution_id)
    assert (await harness.get_execution(retry_id)).retry_of == execution_id


async def test_only_a_known_failure_of_the_same_safe_read_may_be_retried(harness, page):
    succeeded_id, cancelled_id = await page.complete_call(), await page.complete_call(outcome="cancelled")
    failed_write, uncertain_id = await page.complete_call("write", outcome="failed"), await page.start_call()
    await page.close()
    running_id = await (await harness.open_page()).start_call()
    for earlier_id in (succeeded_id, cancelled_id, failed_write, uncertain_id, running_id, "unknown"):
        assert await get_error_code(harness.submit_call(retryOf=earlier_id)) == "retry_unsafe"
    assert await get_error_code(harness.submit_call("write", retryOf=failed_write)) == "retry_unsafe"


async def test_two_retries_count_per_original_call_whichever_member_is_named(harness, page):
    original_id = await page.complete_call(outcome="failed")
    first_id = await page.complete_call(outcome="failed", retryOf=original_id)
    second_id = await page.complete_call(outcome="failed", retryOf=original_id)
    for member in (original_id, first_id, second_id):
        assert await get_error_code(harness.submit_call(retryOf=member)) == "retry_limit"


async def test_evicting_the_start_of_a_chain_does_not_reset_its_count(harness):
    await harness.restart(history_records_max=1)
    page = await harness.open_page()
    execution_id = await page.complete_call(outcome="failed")
    for _ in range(2):
        execution_id = await page.complete_call(outcome="failed", retryOf=execution_id)
    assert await get_error_code(harness.submit_call(retryOf=execution_id)) == "retry_limit"


async def test_simultaneous_retries_cannot_fork_the_chain(harness, page):
    original_id = await page.complete_call(outcome="failed")
    assert (
        await get_error_code(harness.submit_batch([harness.make_item(retryOf=original_id)] * 2))
        == "retry_unsafe"
    )
    assert (await run_concurrently(3, lambda: harness.submit_call(retryOf=original_id))).count(
        "retry_unsafe"
    ) == 2


async def test_a_chain_ends_with_its_first_success(harness, page):
    original_id = await page.complete_call(outcome="failed")
    await page.complete_call(retryOf=original_id)
    assert await get_error_code(harness.submit_call(retryOf=original_id)) == "retry_unsafe"


# Resubmission.

RESUBMIT = {"idempotencyKey": "k", "resubmitIfNotStarted": True}


async def test_resubmission_binds_the_key_of_an_interrupted_call_to_one_new_execution(harness, page):
    first_id = await harness.submit_call("write", idempotencyKey="k")
    await harness.restart()
    page = await harness.open_page()
    [second_id] = set(await run_concurrently(5, lambda: harness.submit_call("write", **RESUBMIT)))
    assert second_id != first_id
    await page.accept_offer(second_id)
    await harness.restart()
    page = await harness.open_page()
    assert await harness.submit_call("write", **RESUBMIT) == second_id
    assert await harness.submit_call("write", idempotencyKey="k") == second_id
    page.assert_received()


async def test_resubmission_applies_after_a_timeout_but_not_after_a_cancellation(harness, page):
    timed_out_id = await harness.submit_call("write", **RESUBMIT)
    assert await harness.submit_call("write", **RESUBMIT) == timed_out_id
    await harness.advance_clock(30)
    cancelled_id = await harness.submit_call("write", **RESUBMIT)
    assert cancelled_id != timed_out_id
    await harness.cancel_execution(cancelled_id)
    assert await harness.submit_call("write", **RESUBMIT) == cancelled_id


async def test_resubmitting_a_batch_replaces_only_the_items_that_did_not_start(harness, page):
    items = [harness.make_item("write", input={"q": text}) for text in "abc"]
    first_batch = await harness.submit_batch(items, idempotencyKey="k")
    await page.accept_offer(first_batch.items[0].execution_id)
    await harness.cancel_execution(first_batch.items[1].execution_id)
    await harness.restart()
    page = await harness.open_page()
    second_batch = await harness.submit_batch(items, **RESUBMIT)
    assert second_batch.batch_id == first_batch.batch_id
    assert [item.state for item in second_batch.items] == ["interrupted", "cancelled", "running"]
    assert bytes((await page.accept_offer(second_batch.items[2].execution_id)).input) == b'{"q":"c"}'
    assert (await harness.submit_batch(items, **RESUBMIT)).items[2].execution_id == second_batch.items[
        2
    ].execution_id
    page.assert_received()


async def test_a_key_matches_another_page_id_only_for_the_same_profile_and_context(harness):
    page = await harness.open_page(context="ann")
    execution_id = await page.complete_call("write", idempotencyKey="k")
    await page.close()
    assert (
        await harness.submit_call("write", await harness.open_page(context="ann"), idempotencyKey="k")
        == execution_id
    )
    for other_request in (
        await harness.open_page(context="bob"),
        await harness.open_page(context="ann", profile="work"),
    ):
        with pytest.raises(RefusedError, match=f"Read execution {execution_id}") as error:
            await harness.submit_call("write", other_request, idempotencyKey="k")
        assert error.value.code == "idempotency_conflict"


async def test_resubmission_is_refused_if_the_named_page_changed_its_account(harness):
    page = await harness.open_page(context="ann")
    await harness.submit_call("write", page, idempotencyKey="k")
    await page.set_state(context="bob")
    assert await get_error_code(harness.submit_call("write", page, **RESUBMIT)) == "idempotency_conflict"


async def test_a_key_stored_in_format_1_still_matches(harness, page):
    execution_id = await page.complete_call("write")
    scope = b'["automation","","test.site","write","k"]'
    request = b'["test.site","write",{"q":"a"},"gone","","",20,"k","","",""]'
    harness.db.execute(
        "INSERT INTO idempotency_keys (digest, fingerprint, target_id, expires_at) VALUES (?, ?, ?, ?)",
        (*(hmac.digest(b"secret", value, "sha256") for value in (scope, request)), execution_id, 2**62),
    )
    assert (
        await harness.submit_call("write", input={"q": "a"}, pageSessionId="gone", **RESUBMIT) == execution_id
    )


async def test_a_closed_page_in_a_batch_does_not_disable_the_account_check(harness):
    closed_page, page = await harness.open_page(), await harness.open_page(context="ann")
    items = [harness.make_item("write", closed_page), harness.make_item("write", page)]
    batch = await harness.submit_batch(items, idempotencyKey="k")
    await closed_page.accept_offer(batch.items[0].execution_id)
    await closed_page.close()
    await page.set_state(context="bob")
    assert await get_error_code(harness.submit_batch(items, **RESUBMIT)) == "idempotency_conflict"

    await page.set_state(context="ann")
    page.take_frames()
    items[0] = harness.make_item("write", await harness.open_page())
    await page.accept_offer((await harness.submit_batch(items, **RESUBMIT)).items[1].execution_id)
