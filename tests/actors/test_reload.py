"""Tests page reloads, which a handler may request once per execution."""

import pytest
from trio.testing import wait_all_tasks_blocked

from hostactors_bridge.protocol import Abort, Invoke
from tests.support.actors import ORIGIN, get_plugin


async def start_reload(page):
    execution_id = await page.start_call("reloading", input={"q": "same"})
    ticket = await page.request_reload(execution_id)
    await page.close()
    return execution_id, ticket


async def test_a_reloaded_page_continues_with_the_same_id_and_input(harness, page):
    execution_id, ticket = await start_reload(page)
    assert await harness.get_outcome(execution_id) == ("running", "unknown", "")
    new_page = await harness.open_page(ticket=ticket)
    invoke = await new_page.accept_offer(execution_id)
    assert (bytes(invoke.input), invoke.reload_count) == (b'{"q":"same"}', 1)
    await new_page.send_report(execution_id)
    execution = await harness.get_execution(execution_id)
    assert (execution.state, execution.reload_count, execution.page_session_id) == (
        "succeeded",
        1,
        new_page.id,
    )


async def test_no_effect_after_a_reload_does_not_cover_the_first_run(harness, page):
    execution_id, ticket = await start_reload(page)
    new_page = await harness.open_page(ticket=ticket)
    await new_page.accept_offer(execution_id)
    await new_page.send_report(execution_id, "failed", no_effect=True)
    assert await harness.get_outcome(execution_id) == ("failed", "unknown", "page_execution_failed")


async def test_a_reload_needs_allow_reload(harness, page):
    assert await page.request_reload(await page.start_call("write")) is None


async def test_there_is_only_one_reload(harness, page):
    execution_id, ticket = await start_reload(page)
    new_page = await harness.open_page(ticket=ticket)
    await new_page.accept_offer(execution_id)
    assert await new_page.request_reload(execution_id) is None


async def test_a_manual_reload_continues_nothing(harness, page):
    execution_id = await page.start_call("reloading")
    await page.close()
    (await harness.open_page()).assert_received()
    assert (await harness.get_execution(execution_id)).state == "interrupted"


@pytest.mark.parametrize(
    "difference",
    [
        {"url": f"{ORIGIN}/other"},
        {"context": "other"},
        {"login": "authenticated"},
        {"ready": False},
        {"ticket": "0" * 32},
        {"profile": "other"},
        {"handlers": ["read"]},
        {"plugin_id": "test.other"},
    ],
    ids=lambda difference: next(iter(difference)),
)
async def test_a_mismatched_or_unready_page_does_not_consume_the_ticket(harness, page, difference):
    harness.install_plugins(get_plugin("test.other"))
    execution_id, ticket = await start_reload(page)
    ineligible_page = await harness.open_page(**{"ticket": ticket} | difference)
    ineligible_page.assert_received()
    await (await harness.open_page(ticket=ticket)).accept_offer(execution_id)


async def test_of_two_tabs_with_one_ticket_only_the_first_continues(harness, page):
    _, ticket = await start_reload(page)
    first_page, duplicate_page = (
        await harness.open_page(ticket=ticket),
        await harness.open_page(ticket=ticket),
    )
    first_page.assert_received(Invoke)
    duplicate_page.assert_received()


async def test_a_checkpoint_lasts_60_seconds(harness, page):
    execution_id, ticket = await start_reload(page)
    await harness.advance_clock(59)
    assert (await harness.get_execution(execution_id)).state == "running"
    await harness.advance_clock(1)
    (await harness.open_page(ticket=ticket)).assert_received()
    assert await harness.get_outcome(execution_id) == ("timed_out", "unknown", "execution_timeout")


async def test_a_reload_never_extends_the_deadline(harness, page):
    execution_id = await page.start_call("reloading")
    await harness.advance_clock(80)
    page.take_frames()
    await page.request_reload(execution_id)
    await harness.advance_clock(40)
    assert await harness.get_outcome(execution_id) == ("timed_out", "unknown", "execution_timeout")


async def test_a_cancel_prevents_the_continuation(harness, page):
    execution_id, ticket = await start_reload(page)
    await harness.cancel_execution(execution_id)
    (await harness.open_page(ticket=ticket)).assert_received()
    assert await harness.get_outcome(execution_id) == ("cancelled", "unknown", "cancel_unconfirmed")


@pytest.mark.parametrize("event", ["plugin reload", "host restart"])
async def test_a_plugin_reload_or_a_host_restart_prevents_the_continuation(harness, page, event):
    execution_id, ticket = await start_reload(page)
    if event == "host restart":
        await harness.restart()
    else:
        harness.install_plugins(get_plugin(revision=1))
        await wait_all_tasks_blocked()
    (await harness.open_page(ticket=ticket)).assert_received()
    assert (await harness.get_outcome(execution_id))[:2] == ("interrupted", "unknown")


async def test_navigating_elsewhere_prevents_the_continuation(harness, page):
    execution_id = await page.start_call("reloading")
    ticket = await page.request_reload(execution_id)
    await page.set_state(url=f"{ORIGIN}/other")
    page.assert_received(Abort)
    (await harness.open_page(ticket=ticket)).assert_received()
    assert (await harness.get_execution(execution_id)).state == "interrupted"


async def test_a_page_that_reports_unready_as_it_unloads_keeps_the_checkpoint(harness, page):
    execution_id = await page.start_call("reloading")
    ticket = await page.request_reload(execution_id)
    await page.set_state(ready=False)
    await page.close()
    await (await harness.open_page(ticket=ticket)).accept_offer(execution_id)


async def test_a_handler_that_continues_after_its_request_has_abandoned_the_reload(harness, page):
    execution_id = await page.start_call("reloading")
    await page.request_reload(execution_id)
    await page.send_report(execution_id)
    assert await harness.get_outcome(execution_id) == ("failed", "unknown", "page_execution_failed")


async def test_tabs_that_closed_at_their_checkpoints_block_no_other(harness):
    for _ in range(2):
        await start_reload(await harness.open_page())
    await (await harness.open_page()).complete_call()


async def test_a_continuation_that_is_never_claimed_stays_unknown(harness, page):
    execution_id, ticket = await start_reload(page)
    await harness.open_page(ticket=ticket)
    await harness.advance_clock(30)
    assert await harness.get_outcome(execution_id) == ("timed_out", "unknown", "execution_timeout")
