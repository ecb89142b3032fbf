"""Tests the error fields `noEffect`, `retryAfterSeconds`, `siteMessage` and `cause`."""

import pytest
from trio.testing import wait_all_tasks_blocked

from tests.support.actors import ORIGIN, PLUGIN, get_plugin


@pytest.mark.parametrize(("no_effect", "certainty"), [(True, "confirmed"), (False, "unknown")])
async def test_no_effect_confirms_a_failed_write(harness, page, no_effect, certainty):
    execution_id = await page.start_call("write")
    await page.send_report(execution_id, "failed", no_effect=no_effect)
    await harness.restart()
    assert await harness.get_outcome(execution_id) == ("failed", certainty, "page_execution_failed")


async def test_site_message_is_truncated_and_never_stored(harness, page):
    execution_id = await page.start_call("write")
    await page.send_report(execution_id, "failed", site_message="echoed input " * 100)
    assert (await harness.get_execution(execution_id)).site_message == ("echoed input " * 100)[:500]
    assert b"echoed input" not in harness.db.serialize("main")


@pytest.mark.parametrize(("requested_seconds", "delay_seconds"), [(10, 10), (3600, 240)])
async def test_retry_after_delays_calls_to_the_origin_and_resends_nothing(
    harness, page, requested_seconds, delay_seconds
):
    other_page = await harness.open_page()
    failed_id, queued_id = await page.start_call("write"), await harness.submit_call(page=page)
    await page.send_report(failed_id, "failed", reason="rate_limited", retry_after_seconds=requested_seconds)
    later_id = await harness.submit_call(page=other_page)
    await harness.advance_clock(delay_seconds - 1)
    assert (await harness.get_execution(failed_id)).retry_after_seconds == requested_seconds
    assert [
        (await harness.get_execution(waiting_id)).waiting_for for waiting_id in (queued_id, later_id)
    ] == ["retry_after"] * 2
    page.assert_received()
    other_page.assert_received()
    await harness.advance_clock(1)
    await page.accept_offer(queued_id)
    await other_page.accept_offer(later_id)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda harness, page: page.close(), "page_closed"),
        (lambda harness, page: page.disconnect(), "page_disconnected"),
        (lambda harness, page: page.set_state(url=f"{ORIGIN}/other"), "url_changed"),
        (lambda harness, page: page.set_state(login="required"), "login_changed"),
        (lambda harness, page: page.set_state(context="other"), "context_changed"),
        (lambda harness, page: page.set_state(ready=False), "readiness_changed"),
        (
            lambda harness, page: harness.install_plugins(get_plugin(revision=1)) or wait_all_tasks_blocked(),
            "plugin_changed",
        ),
        (
            lambda harness, page: (
                harness.install_plugins(get_plugin(enabled=False)) or wait_all_tasks_blocked()
            ),
            "plugin_disabled",
        ),
        (
            lambda harness, page: harness.run_console_command("set_automation", pluginId=PLUGIN, mode="off"),
            "automation_disabled",
        ),
    ],
)
async def test_an_interruption_names_its_cause(harness, page, change, cause):
    execution_id = await page.start_call("write")
    await change(harness, page)
    execution = await harness.run_console_command("get_plugin_execution", id=execution_id)
    assert (execution.error_code, execution.cause) == ("page_or_plugin_changed", cause)
