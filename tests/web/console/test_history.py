"""Tests the History view, the execution detail view and the retention settings."""

import pytest

from hostactors_store import Store, executions, statistics
from hostactors_store.records import Execution
from hostactors_store.statistics import Series, Totals
from tests.support.console_plugins import GALLERY, MARKUP


def submit_batch(harness, operation_id, count, **values):
    items = [{"pluginId": GALLERY, "operationId": operation_id, "input": values}] * count
    return harness.host.run_command("invoke_plugin_batch", items=items, waitSeconds=30 * bool(values))


def test_history_is_filtered_paged_and_charted(harness, console):
    for _ in range(2):
        submit_batch(harness, "detail", 25, id=MARKUP)
    submit_batch(harness, "flaky", 2, id="twice")
    console.open_route("history")
    console.assert_text_visible("1–50 of 52")
    console.assert_text_visible("Calls\n52\nFailures\n1", within="Activity")
    console.click_control("Next")
    console.assert_text_visible("51–52 of 52")
    console.assert_text_visible(MARKUP, within="Describe")

    console.select_option("Plugin", "Gallery")
    console.select_option("Operation", "Flaky")
    console.assert_text_visible("Calls\n2\n", within="Activity")
    console.select_option("State", "Timed out")
    console.assert_text_visible("Nothing matches")
    console.select_option("State", "Failed")
    console.click_control("Batch")
    console.assert_text_visible("Failed 1")
    console.assert_text_visible("Succeeded 1")


def test_unfinished_executions_of_a_batch_are_cancelled(harness, console):
    submitted_batch = submit_batch(harness, "write", 3)
    console.open_route(f"batches/{submitted_batch['batchId']}")
    console.assert_text_visible("Running 1")
    first_execution_id = submitted_batch["items"][0]["executionId"]
    harness.wait_for_host(
        lambda: harness.host.run_command("get_plugin_execution", id=first_execution_id).get("progress")
    )
    console.click_control("Cancel the rest")
    console.assert_text_visible("Cancelled 3")
    assert console.get_text().count("May have had an effect") == 1


def test_failure_shows_the_page_error_as_untrusted_and_can_be_retried(harness, console):
    failed_execution = harness.invoke_operation("flaky", id="once")
    console.open_route(f"history/{failed_execution['executionId']}")
    console.assert_text_visible("does not match what the plugin expects")
    console.assert_text_visible("The call had no effect. Running it again is safe.")
    console.assert_text_visible("Error from the page (untrusted)")
    console.assert_text_visible(f"Broken {MARKUP}")
    for event_label in ("Submitted", "Sent to the tab", "Started", "Failed"):
        console.assert_text_visible(event_label, within="Timeline")

    console.click_control("Retry")
    console.assert_text_visible("This retries a failed call.")
    assert console.get_property("id") == "once"
    console.click_control("Run")
    console.assert_text_visible("Recovered")
    console.click_control("Details")
    console.assert_text_visible(failed_execution["executionId"][:8], within="Retry of")

    console.click_control("Open in the form")
    console.click_control("Run")
    console.assert_text_visible("Failed", within="Result")
    console.click_control("Retry")
    console.assert_text_visible("Recovered")


def test_failure_shows_the_site_message_as_untrusted_and_the_retry_delay(harness, console):
    console.open_route(f"history/{harness.invoke_operation('reject')['executionId']}")
    console.assert_text_visible(f"Message from the site (untrusted)\nSlow down {MARKUP}")
    console.assert_text_visible("The site requested a delay of 2 s")
    console.assert_text_visible("The call had no effect.")


@pytest.mark.parametrize("use_browser_history", [False, True])
def test_returning_from_an_execution_restores_filters_and_scroll_position(
    harness, console, use_browser_history
):
    harness.invoke_operation("detail", id="oldest")
    submit_batch(harness, "detail", 25, id="newer")
    console.open_route("history")
    console.select_option("State", "Succeeded")
    console.wait_until_idle()
    scroll_top = console.tab.evaluate_js("scrollTo(0, 900), scrollY")
    console.tab.evaluate_js("document.querySelector('li:last-child .stretched-link').click()")
    console.assert_text_visible("Timeline")
    if use_browser_history:
        console.tab.evaluate_js("history.back()")
    else:
        console.click_control("History")
    console.assert_property("State", "value", "succeeded")
    assert scroll_top == 900
    console.wait_until("scrollY === 900")


def test_batches_and_short_ids_are_found_by_palette_search_and_url(harness, console):
    batch = submit_batch(harness, "detail", 1, id="a")
    batch_id, execution_id = batch["batchId"], batch["items"][0]["executionId"]
    for text, full_id, expected in [
        (batch_id, batch_id, "submitted together"),
        (batch_id[:8].upper(), batch_id, "submitted together"),
        (execution_id[:8], execution_id, "Timeline"),
    ]:
        console.open_route("history")
        console.fill_field("Find by ID", text)
        console.assert_text_visible(full_id)
        console.open_route(f"history/{text.lower()}")
        console.assert_text_visible(full_id if full_id == batch_id else expected)
        console.press_key("k", control=True)
        console.fill_field("Go to…", text)
        console.wait_until(f"document.querySelector('dialog').innerText.includes('{full_id}')")
        console.press_key("Enter")
        console.assert_text_visible(expected)


def test_stale_lease_is_released(harness, console):
    assert harness.invoke_operation("stall")["state"] == "timed_out"
    console.assert_text_visible("Blocked", within="Connected tabs")
    console.click_control("Release the tab")
    console.assert_text_visible("Release this tab?")
    console.click_control("Release the tab")
    console.assert_text_visible("Ready", within="Connected tabs")
    assert harness.invoke_operation("detail", id="next")["state"] == "succeeded"


def test_text_artifact_is_displayed_without_truncation(harness, console):
    text = "文" * 20_000 + MARKUP
    harness.site.add("/long.txt", text.encode())
    console.open_route(f"history/{harness.invoke_operation('resolve', id='long.txt')['executionId']}")
    console.click_control("Read", within="Artifact")
    console.assert_text_visible(text)


def test_retention_cleanup_and_download_directory_settings_are_applied(harness, console, tmp_path):
    execution = harness.invoke_operation("detail", id="kept")
    console.open_route("settings")
    console.fill_field("Days of history", "31")
    console.click_control("Save", within="Retention")
    console.assert_text_visible("The field value must be at most 30.")
    console.fill_field("Days of history", "")
    console.click_control("Save", within="Retention")
    console.assert_text_visible("This field is required.", within="Days of history")
    assert "Saved." not in console.get_text()
    console.fill_field("Days of history", "3")
    console.click_control("Save", within="Retention")
    console.assert_text_visible("Saved.")
    assert harness.run_command("get_retention")["retention"] == {"historyDays": 3, "resultHours": 2}

    console.fill_field("Download directory", "relative")
    console.click_control("Save", within="Download directory")
    console.wait_until("Boolean(document.querySelector('form [role=alert]'))")
    for text, expected in [(str(tmp_path), tmp_path), ("", harness.host.downloads)]:
        console.fill_field("Download directory", text)
        console.click_control("Save", within="Download directory")
        console.assert_text_visible("Saved.")
        assert harness.host.run_command("get_download_folder")["folder"] == str(expected)

    console.click_control("Clear results")
    console.click_control("Clear")
    console.assert_text_visible("Removed: 1")
    console.open_route(f"history/{execution['executionId']}")
    console.assert_text_visible("its result has been deleted")
    console.open_route("settings")
    console.click_control("Clear history")
    console.click_control("Clear")
    console.assert_text_visible("Stored: 0", within="Clear history")
    assert harness.host.run_command("list_plugin_executions")["total"] == 0


async def test_statistics_count_by_bucket_and_measure_latency_of_successes_only():
    def create_record(number, state, created_at, duration_ms, operation_id="a"):
        defaults = dict.fromkeys(("cancel_requested", "cancel_confirmed", "result_projection"), False)
        defaults |= dict.fromkeys(("resource_ids", "download_task_ids", "artifact_ids"), ())
        defaults |= dict.fromkeys(("plugin_version", "page_session_id", "revision"), "")
        return Execution(
            execution_id=str(number),
            index=0,
            plugin_id="p",
            operation_id=operation_id,
            source="desktop",
            state=state,
            certainty="confirmed",
            result_status="never_persisted",
            created_at=created_at,
            started_at=created_at + 500,
            updated_at=created_at + 500 + duration_ms,
            **defaults,
        )

    calls = [("succeeded", 999, 1), ("succeeded", 1000, 10), ("succeeded", 1099, 30), ("failed", 1050, 900)]
    calls += [("cancelled", 1100, 900), ("succeeded", 1200, 1), ("succeeded", 1000, 900, "b")]
    records = [create_record(number, *call) for number, call in enumerate(calls)]
    async with Store.open(None) as store:
        await store.write(
            lambda db: executions.insert_executions(db, records, None, [executions.Attempt()] * len(records))
        )
        series = await store.read(lambda db: statistics.compute_series(db, 1000, 100, 2, "p", "a"))
    assert series == Series(Totals(4, 1, 20), [Totals(3, 1, 20), Totals(1, 0, None)])
