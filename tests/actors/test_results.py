"""Tests result validation, mapping and pagination."""

import pytest
import trio
from msgspec import Raw

from hostactors.actors.ports import MappedResult
from hostactors.contract.error_messages import explain_execution
from hostactors.util.errors import RefusedError
from hostactors_bridge.protocol import Report
from tests.support.actors import get_error_code

KIB = 1024


@pytest.mark.parametrize(
    ("report", "error_code"),
    [
        ({"data": {"text": 1}}, "invalid_output"),
        ({"data": {"text": "x" * 60 * KIB}}, "invalid_output"),
        ({"data": {"tags": ["x"] * 101}}, "invalid_output"),
        ({"data": {"items": ["x"] * 21}}, "invalid_output"),
        ({"unsendable": True}, "invalid_output"),
        ({"count": 21}, "invalid_pagination"),
        ({"count": -1}, "invalid_pagination"),
        ({"count": 1.5}, "invalid_pagination"),
        ({"has_more": True}, "invalid_pagination"),
        ({"has_more": True, "next_cursor": "é" * 2049}, "invalid_pagination"),
        ({"data": {"text": "x" * (60 * KIB - 20)}}, "output_too_large"),
        ({"data": {"tags": ["x"] * 100, "items": ["x"] * 20}, "count": 20}, ""),
    ],
)
async def test_a_result_is_checked_against_its_schema_and_the_limits(harness, page, report, error_code):
    execution_id = await page.start_call()
    await page.send_report(execution_id, **report)
    execution = await harness.get_execution(execution_id)
    assert (execution.state, execution.error_code) == ("failed" if error_code else "succeeded", error_code)
    assert (execution.result is None) == bool(error_code)


@pytest.mark.parametrize("data", [b"[" * 5000 + b"]" * 5000, b'{"text":1e999}', b'{"text":"\xff"}'], ids=len)
async def test_data_that_cannot_be_decoded_is_invalid_output(harness, page, data):
    execution_id = await page.start_call()
    await page.send_frames(Report(*page.get_frame_ids(execution_id), "succeeded", Raw(data)))
    assert (await harness.get_execution(execution_id)).error_code == "invalid_output"


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({"data": {"text": "x" * 85_000}}, "85011 bytes, and the limit is 61440. Use a lower limit"),
        ({"unsendable": True, "data_bytes": 3_000_000}, "3000000 bytes, and the limit is 61440"),
        ({"unsendable": True, "too_deep": True}, "nested over 200 deep"),
        ({"unsendable": True}, "JSON cannot represent"),
    ],
)
async def test_a_refused_result_names_the_limit_that_it_exceeds(harness, page, report, expected):
    execution_id = await page.start_call()
    await page.send_report(execution_id, **report)
    assert expected in (await harness.get_execution(execution_id)).detail


async def test_the_caller_learns_which_field_was_wrong_but_not_its_value(harness, page):
    execution_id = await page.complete_call(data={"tags": "private value"})
    message = explain_execution(await harness.get_execution(execution_id))
    assert "data.tags" in message
    assert "private value" not in message
    await harness.restart()
    assert (await harness.get_execution(execution_id)).detail == ""


# Mapping.


def set_mapping_hook(harness, data=None, *, seconds=0, publish=None):
    async def hook(execution_id, reported):
        await trio.sleep(seconds)
        return MappedResult(reported if data is None else Raw(data), publish)

    harness.ports.hook = hook


async def test_the_caller_gets_the_mapped_data(harness, page):
    set_mapping_hook(harness, b'{"text":"mapped"}')
    assert (await harness.get_execution(await page.complete_call(data={"text": "raw"}))).data == {
        "text": "mapped"
    }


@pytest.mark.parametrize(
    ("reported", "mapped", "error_code"),
    [({"text": 1}, b"{}", "invalid_output"), ({}, b'{"text":1}', "result_processing_failed")],
)
async def test_data_is_checked_before_and_after_mapping_and_before_publishing(
    harness, page, reported, mapped, error_code
):
    publish_calls = []
    set_mapping_hook(harness, mapped, publish=lambda: publish_calls.append(True))
    assert (await harness.get_execution(await page.complete_call(data=reported))).error_code == error_code
    assert publish_calls == []


async def test_refused_resources_fail_the_call_with_the_hosts_message(harness, page):
    async def publish():
        raise RefusedError("forbidden_host", "The file is on cdn.test.")

    set_mapping_hook(harness, publish=publish)
    execution_id = await page.complete_call("write")
    assert await harness.get_outcome(execution_id) == ("failed", "unknown", "result_processing_failed")
    assert "The file is on cdn.test." in explain_execution(await harness.get_execution(execution_id))


@pytest.mark.parametrize(
    ("operation", "seconds", "error_code"),
    [("read", 10, "result_processing_failed"), ("short-timeout", 5, "execution_timeout")],
)
async def test_mapping_gets_the_lesser_of_ten_seconds_and_the_time_left(
    harness, page, operation, seconds, error_code
):
    set_mapping_hook(harness, seconds=60)
    execution_id = await page.complete_call(operation)
    await harness.advance_clock(seconds - 0.5)
    assert (await harness.get_execution(execution_id)).state == "running"
    await harness.advance_clock(0.5)
    assert (await harness.get_execution(execution_id)).error_code == error_code


async def test_a_cancel_interrupts_the_hook(harness, page):
    publish_calls = []
    set_mapping_hook(harness, seconds=2, publish=lambda: publish_calls.append(True))
    execution_id = await page.complete_call()
    await harness.cancel_execution(execution_id)
    await harness.advance_clock(3)
    assert (await harness.get_outcome(execution_id), publish_calls) == (
        ("cancelled", "unknown", "cancel_unconfirmed"),
        [],
    )


async def test_a_reported_result_survives_its_page_closing_during_mapping(harness, page):
    set_mapping_hook(harness, seconds=2)
    execution_id = await page.complete_call("write")
    await page.close()
    await harness.advance_clock(2)
    assert (await harness.get_execution(execution_id)).state == "succeeded"


async def test_effects_that_occur_after_a_cancel_are_associated_and_the_state_stays(harness, page):
    async def publish():
        with trio.CancelScope(shield=True):
            await trio.sleep(1)
            await harness.history.add_links(
                execution_id, resource_ids=["r"], task_ids=["t"], artifact_ids=["a"]
            )

    set_mapping_hook(harness, publish=publish)
    execution_id = await page.complete_call()
    await harness.cancel_execution(execution_id)
    await harness.advance_clock(1)
    execution = await harness.get_execution(execution_id)
    links = (execution.resource_ids, execution.download_task_ids, execution.artifact_ids)
    assert (execution.state, links) == ("cancelled", (("r",), ("t",), ()))


async def test_fields_trim_a_result(harness, page):
    execution_id = await page.complete_call(data={"text": "long", "title": "short"})
    assert (await harness.run_command("get_plugin_execution", id=execution_id, fields=["title"])).data == {
        "title": "short"
    }


# Cursors.


async def read_first_page(page, next_cursor="site's own", **fields):
    execution_id = await page.start_call(**fields)
    await page.send_report(execution_id, has_more=True, next_cursor=next_cursor, count=2)
    return await page.harness.get_execution(execution_id)


async def test_a_host_cursor_stands_for_the_pages_own_and_is_reusable_with_any_limit(harness, page):
    cursor = (await read_first_page(page, input={"q": "a", "topic": "b"})).cursor
    assert len(bytes.fromhex(cursor)) == 16
    for limit in (5, 50):
        execution_id = await harness.submit_call(cursor=cursor, limit=limit, input={"topic": "b", "q": "a"})
        invoke = await page.accept_offer(execution_id)
        assert (invoke.cursor, invoke.limit) == ("site's own", limit)
        await page.send_report(execution_id, next_cursor="ignored without hasMore")
        assert (await harness.get_execution(execution_id)).result.pagination.cursor == ""


async def test_expired_cursor_advises_starting_again_only_for_a_read(harness, page):
    for operation, expected_hint in (("read", "Start again"), ("write", "would repeat the effects")):
        with pytest.raises(RefusedError, match=expected_hint):
            await harness.submit_call(operation, cursor="0" * 32)


async def test_a_cursor_binds_to_its_operation_input_and_page(harness, page):
    cursor = (await read_first_page(page)).cursor
    other_page = await harness.open_page()
    assert await get_error_code(harness.submit_call("write", cursor=cursor)) == "cursor_expired"
    assert await get_error_code(harness.submit_call(cursor=cursor, input={"q": "other"})) == "cursor_expired"
    assert await get_error_code(harness.submit_call(page=other_page, cursor=cursor)) == "cursor_expired"
    await page.accept_offer(await harness.submit_call(cursor=cursor))


async def test_a_cursor_ends_with_its_pages_revision(harness, page):
    cursor = (await read_first_page(page)).cursor
    await page.set_state(context="b")
    await page.set_state(context="")
    assert await get_error_code(harness.submit_call(cursor=cursor)) == "cursor_expired"


async def test_a_cursor_lasts_15_minutes(harness, page):
    cursor = (await read_first_page(page)).cursor
    await harness.advance_clock(899)
    await page.complete_call(cursor=cursor)
    await harness.advance_clock(1)
    assert await get_error_code(harness.submit_call(cursor=cursor)) == "cursor_expired"


async def test_a_cursor_does_not_survive_a_restart(harness, page):
    cursor = (await read_first_page(page)).cursor
    await harness.restart()
    await page.reconnect()
    await harness.open_page()
    assert await get_error_code(harness.submit_call(cursor=cursor)) == "cursor_expired"


async def test_a_long_read_evicts_its_own_used_cursors_and_no_other(harness):
    await harness.restart(cursors_max=4)
    page, other_page = await harness.open_page(), await harness.open_page()
    same_page_cursor = (await read_first_page(page, input={"q": "other"})).cursor
    other_page_cursor = (await read_first_page(other_page)).cursor
    first_cursor = cursor = (await read_first_page(page)).cursor
    for index in range(10):
        cursor = (await read_first_page(page, str(index), cursor=cursor)).cursor
    assert await get_error_code(harness.submit_call(page=page, cursor=first_cursor)) == "cursor_expired"
    await page.complete_call(cursor=cursor)
    await page.complete_call(cursor=same_page_cursor, input={"q": "other"})
    await other_page.complete_call(cursor=other_page_cursor)


async def test_abandoned_cursors_do_not_evict_those_of_another_page(harness):
    await harness.restart(cursors_max=3)
    page, other_page = await harness.open_page(), await harness.open_page()
    cursor = (await read_first_page(other_page)).cursor
    assert {(await read_first_page(page, str(index))).state for index in range(5)} == {"succeeded"}
    await other_page.complete_call(cursor=cursor)
