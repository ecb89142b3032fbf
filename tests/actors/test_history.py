"""Tests stored execution records, projections and retention."""

import pytest

from hostactors.contract import projection
from tests.support.actors import DAY, HOUR, get_error_code
from tests.support.plugins import make_object_schema

DATA = {"title": "stored", "text": "not stored"}
LEAF = {"type": "string", "x-persist": True}


async def get_result_status(harness, execution_id):
    execution = await harness.get_execution(execution_id)
    assert (execution.result is not None) == (execution.result_status == "available")
    return execution.result_status


async def test_history_is_newest_first_in_pages_without_results(harness, page):
    execution_ids = [
        await page.complete_call(),
        await page.complete_call(outcome="failed"),
        await page.complete_call("write"),
    ]
    listing = await harness.run_command("list_plugin_executions", offset=1, limit=1)
    assert ([item.execution_id for item in listing.items], listing.total, listing.has_more) == (
        [execution_ids[1]],
        3,
        True,
    )
    assert [item.result for item in (await harness.run_command("list_plugin_executions")).items] == [None] * 3
    assert await harness.list_execution_ids(state="succeeded") == [execution_ids[2], execution_ids[0]]
    assert await harness.list_execution_ids(pluginId="test.other") == []


# Projections.


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (make_object_schema(a=LEAF, b={"type": "string"}), {"a": "x", "b": "y"}, {"a": "x"}),
        (
            make_object_schema(a=make_object_schema(b={"type": "string"}) | {"x-persist": True}),
            {"a": {"b": "x"}},
            None,
        ),
        (make_object_schema(a=make_object_schema(b=LEAF) | {"x-sensitive": True}), {"a": {"b": "x"}}, None),
        (make_object_schema(a=LEAF | {"x-sensitive": True}), {"a": "x"}, None),
        (make_object_schema(tokens=make_object_schema(b=LEAF)), {"tokens": {"b": "x"}}, None),
        (
            make_object_schema(a={"type": "array", "items": make_object_schema(b=LEAF)}),
            {"a": [{"b": "x"}, {}]},
            {"a": [{"b": "x"}]},
        ),
        (
            make_object_schema(a=LEAF, b=LEAF, c=LEAF, d=LEAF),
            {"a": 0, "b": False, "c": "", "d": None},
            {"a": 0, "b": False, "c": ""},
        ),
        (make_object_schema(a=LEAF), {"a": {"unchecked": "x"}}, None),
    ],
)
def test_only_marked_scalar_leaves_are_saved(schema, value, expected):
    assert projection.project_value(projection.create_plan(schema), value) == expected


@pytest.mark.parametrize(
    "name",
    [
        "Set-Cookie",
        "authorization",
        "csrfToken",
        "PASSWORD",
        "secret",
        "passwd",
        "api_key",
        "private-key",
        "credentials",
        "signature",
    ],
)
def test_a_credential_like_name_overrides_x_persist(name):
    assert (
        projection.project_value(projection.create_plan(make_object_schema(**{name: LEAF})), {name: "x"})
        is None
    )


async def test_an_input_summary_holds_only_the_marked_leaves(harness, page):
    execution_id = await page.complete_call(input={"q": "private", "topic": "otters"})
    assert (await harness.get_execution(execution_id)).input_summary == {"topic": "otters"}


async def test_a_result_is_whole_in_memory_and_a_projection_after_a_restart(harness, page):
    execution_id = await page.complete_call("persisted", DATA)
    complete_execution = await harness.get_execution(execution_id)
    assert (complete_execution.data, complete_execution.result_projection) == (DATA, False)
    await harness.restart()
    saved_execution = await harness.get_execution(execution_id)
    assert (saved_execution.data, saved_execution.result_projection, saved_execution.result.pagination) == (
        {"title": "stored"},
        True,
        None,
    )


async def test_without_persist_result_a_restart_loses_the_result_and_artifacts_but_no_other_link(
    harness, page
):
    execution_id = await page.start_call()
    assert await get_result_status(harness, execution_id) == "never_persisted"
    await page.send_report(execution_id, data=DATA)
    await harness.history.add_links(execution_id, resource_ids=["r"], artifact_ids=["a"])
    assert (
        await get_result_status(harness, execution_id),
        (await harness.get_execution(execution_id)).artifact_ids,
    ) == ("available", ("a",))
    await harness.restart()
    execution = await harness.get_execution(execution_id)
    assert (
        await get_result_status(harness, execution_id),
        execution.resource_ids,
        execution.artifact_ids,
    ) == (
        "never_persisted",
        ("r",),
        (),
    )


async def test_missing_output_is_never_empty_data(harness, page):
    execution = await harness.get_execution(await page.complete_call(outcome="failed"))
    with pytest.raises(LookupError, match="never_persisted"):
        _ = execution.data


# Retention.


@pytest.mark.parametrize(
    ("operation", "seconds"), [("read", 2 * HOUR), ("persisted", 2 * HOUR), ("short-ttl", 60)]
)
async def test_a_result_expires_after_two_hours_or_its_own_shorter_time(harness, page, operation, seconds):
    execution_id = await page.complete_call(operation, DATA)
    await harness.advance_clock(seconds - 1)
    assert await get_result_status(harness, execution_id) == "available"
    await harness.advance_clock(1)
    assert (
        await get_result_status(harness, execution_id),
        (await harness.get_execution(execution_id)).state,
    ) == ("expired", "succeeded")


async def test_history_is_kept_for_seven_days_and_is_deleted_without_a_request(harness, page):
    execution_id = await page.complete_call("persisted", DATA, idempotencyKey="k")
    await harness.advance_clock(7 * DAY - 1)
    assert await harness.list_execution_ids() == [execution_id]
    await harness.advance_clock(61)
    for table in ("executions", "results", "remnants", "idempotency_keys"):
        assert harness.db.execute(f"SELECT count(*) FROM {table}").get == 0
    assert await get_error_code(harness.get_execution(execution_id)) == "not_found"


async def test_suspended_time_counts_for_retention_though_no_timer_fired(harness, page):
    execution_id = await page.complete_call("persisted", DATA)
    harness.skew_seconds = 3 * HOUR
    assert await get_result_status(harness, execution_id) == "expired"
    harness.skew_seconds = 8 * DAY
    assert await harness.list_execution_ids() == []


async def test_an_idle_host_does_not_touch_its_database(harness, page):
    commits = harness.store.statistics.commit_count
    await harness.advance_clock(30 * DAY)
    assert harness.store.statistics.commit_count == commits


async def test_retention_can_be_changed_and_a_shorter_one_applies_at_once(harness, page):
    await harness.run_console_command("set_retention", historyDays=30, resultHours=24)
    await harness.restart()
    execution_id = await (await harness.open_page()).complete_call()
    await harness.advance_clock(23 * HOUR)
    assert await get_result_status(harness, execution_id) == "available"
    await harness.run_console_command("set_retention", historyDays=30, resultHours=1)
    assert await get_result_status(harness, execution_id) == "expired"
    await harness.advance_clock(20 * DAY)
    assert await harness.list_execution_ids() == [execution_id]
    await harness.run_console_command("set_retention", historyDays=1, resultHours=1)
    assert await harness.list_execution_ids() == []


@pytest.mark.parametrize(("days", "hours"), [(0, 2), (31, 2), (7, 0), (7, 25)])
async def test_retention_stays_within_30_days_and_24_hours(harness, days, hours):
    assert (
        await get_error_code(
            harness.run_console_command("set_retention", historyDays=days, resultHours=hours)
        )
        == "invalid_settings"
    )


# Eviction and cleanup.


@pytest.mark.parametrize("limit", [{"history_records_max": 3}, {"history_bytes_max": 2200}], ids=str)
async def test_full_history_evicts_its_oldest_finished_records_and_refuses_nothing(harness, limit):
    await harness.restart(**limit)
    busy_page, page = await harness.open_page(), await harness.open_page()
    running_id = await busy_page.start_call()
    execution_ids = [await page.complete_call() for _ in range(5)]
    assert await harness.list_execution_ids() == [execution_ids[4], execution_ids[3], running_id]
    assert await get_error_code(harness.get_execution(execution_ids[0])) == "not_found"


@pytest.mark.parametrize("limit", [{"results_max": 2}, {"results_bytes_max": 80}], ids=str)
async def test_an_evicted_result_is_cleaned_with_its_artifacts(harness, limit):
    await harness.restart(**limit)
    page = await harness.open_page()
    execution_ids = [await page.complete_call(data=DATA)]
    await harness.history.add_links(execution_ids[0], artifact_ids=["a"])
    execution_ids += [await page.complete_call(data=DATA) for _ in range(2)]
    assert [await get_result_status(harness, execution_id) for execution_id in execution_ids] == [
        "cleaned",
        "available",
        "available",
    ]
    assert (await harness.get_execution(execution_ids[0])).artifact_ids == ()


async def test_an_unexpired_key_survives_eviction(harness):
    await harness.restart(history_records_max=1)
    page = await harness.open_page()
    execution_id = await page.complete_call("write", idempotencyKey="k")
    await page.complete_call()
    assert await harness.submit_call("write", page, idempotencyKey="k") == execution_id
    page.assert_received()


async def test_cleaning_results_keeps_records_and_links_and_a_late_link_revives_no_artifact(harness, page):
    execution_id = await page.complete_call("persisted", DATA)
    await harness.history.add_links(execution_id, resource_ids=["r"], artifact_ids=["a"])
    assert await harness.run_console_command("clean_history", what="results") == 1
    await harness.history.add_links(execution_id, task_ids=["t"], artifact_ids=["b"])
    execution = await harness.get_execution(execution_id)
    assert (await get_result_status(harness, execution_id), await harness.list_execution_ids()) == (
        "cleaned",
        [execution_id],
    )
    assert (execution.resource_ids, execution.download_task_ids, execution.artifact_ids) == (
        ("r",),
        ("t",),
        (),
    )


async def test_a_link_does_not_extend_a_result_and_at_most_100_are_kept(harness, page):
    execution_id = await page.complete_call()
    expires_at = (await harness.get_execution(execution_id)).result_expires_at
    await harness.advance_clock(HOUR)
    await harness.history.add_links(execution_id, artifact_ids=[str(index) for index in range(100)])
    assert (
        await get_error_code(harness.history.add_links(execution_id, artifact_ids=["one more"]))
        == "association_limit"
    )
    execution = await harness.get_execution(execution_id)
    assert (execution.result_expires_at, len(execution.artifact_ids)) == (expires_at, 100)


async def test_a_cleaned_call_leaves_a_minimal_record_for_24_hours_and_its_key_replays_nothing(harness, page):
    request = {"idempotencyKey": "k", "input": {"topic": "otters"}}
    execution_id = await page.complete_call("persisted", DATA, **request)
    await harness.run_console_command("clean_history", what="history")
    await harness.restart()
    assert await harness.list_execution_ids() == []
    assert await harness.submit_call("persisted", page, **request) == execution_id
    tombstone = await harness.get_execution(execution_id)
    assert (tombstone.state, await get_result_status(harness, execution_id), tombstone.input_summary) == (
        "succeeded",
        "cleaned",
        None,
    )
    await harness.advance_clock(DAY)
    assert await get_error_code(harness.get_execution(execution_id)) == "not_found"


async def test_a_cleaned_batch_can_still_be_read(harness, page):
    batch = await harness.submit_batch([harness.make_item()] * 2, idempotencyKey="k")
    await page.close()
    await harness.run_console_command("clean_history", what="history")
    repeated_batch = await harness.submit_batch([harness.make_item()] * 2, idempotencyKey="k")
    assert (repeated_batch.batch_id, repeated_batch.counts) == (batch.batch_id, {"interrupted": 2})
    assert [item.result_status for item in repeated_batch.items] == ["cleaned"] * 2


async def test_cleanup_skips_what_is_unfinished_or_still_holds_its_page(harness, page):
    stale_id, queued_id = await page.start_call("short-timeout"), await harness.submit_call()
    await harness.advance_clock(5)
    assert await harness.run_console_command("clean_history", what="history") == 0
    await page.send_report(stale_id, "cancelled")
    assert await harness.run_console_command("clean_history", what="history") == 1
    assert await harness.list_execution_ids() == [queued_id]


async def test_a_listing_misses_no_execution_that_ends_while_it_is_made(harness, page):
    execution_id = await page.start_call()

    async def report_after_commit():
        harness.disk.after_commit = None
        await page.send_report(execution_id)

    harness.disk.after_commit = report_after_commit
    listed_executions = (await harness.run_command("list_plugin_executions")).items
    assert [item.execution_id for item in listed_executions] == [execution_id]
