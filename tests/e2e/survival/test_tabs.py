"""Execution outcomes when a real tab is closed, frozen, hidden, reloaded or restored from the cache."""

from tests.e2e.survival.site import make_request
from tests.support.waiting import wait_until

INTERRUPTED = ("interrupted", "unknown", "page_or_plugin_changed")
SUCCEEDED = ("succeeded", "confirmed", None)


def submit_call(host, *arguments):
    return host.run_command("invoke_plugin_operation", **make_request(*arguments))["executionId"]


def wait_for_outcome(host, execution_id):
    execution = host.run_command("get_plugin_execution", id=execution_id, waitSeconds=50)
    return execution["state"], execution["certainty"], execution.get("errorCode")


def start_hanging_call(host, site, page):
    execution_id = submit_call(host, "hang", page, "hanging")
    wait_until(lambda: "hanging" in site.writes)
    return execution_id


def test_closed_tab_makes_its_write_unknown_and_its_queue_is_not_rerouted(host, site, open_tab):
    (tab, page), (_, other_page) = open_tab(), open_tab()
    running_execution, queued_execution = (
        start_hanging_call(host, site, page),
        submit_call(host, "write", page, "queued"),
    )
    tab.close()
    assert wait_for_outcome(host, running_execution) == INTERRUPTED
    assert wait_for_outcome(host, queued_execution) == (
        "interrupted",
        "not_started",
        "page_or_plugin_changed",
    )
    assert wait_for_outcome(host, submit_call(host, "write", other_page, "next")) == SUCCEEDED
    assert site.writes == ["hanging", "next"]


def test_frozen_tab_blocks_no_other_and_runs_no_cancelled_call_on_resume(host, site, open_tab):
    frozen_tabs = [open_tab(), open_tab()]
    _, active_page = open_tab()
    for tab, _ in frozen_tabs:
        tab.freeze_page()
    pending_ids = [submit_call(host, "write", page, "late") for _, page in frozen_tabs]
    assert wait_for_outcome(host, submit_call(host, "write", active_page, "meanwhile")) == SUCCEEDED

    for execution_id, (tab, page) in zip(pending_ids, frozen_tabs, strict=True):
        # Cancel instead of waiting for the claim timeout, which has the same effect and is tested on a fake
        # clock.
        host.run_command("cancel_plugin_execution", id=execution_id)
        assert wait_for_outcome(host, execution_id)[1] == "not_started"
        tab.resume_page()
        assert wait_for_outcome(host, submit_call(host, "write", page, "resumed")) == SUCCEEDED
    assert site.writes == ["meanwhile", "resumed", "resumed"]


def test_hidden_tab_runs_and_cancels_calls_and_stays_hidden(host, site, open_tab):
    (tab, page), _ = open_tab(), open_tab()
    tab.wait_for("document.hidden")
    execution_id = start_hanging_call(host, site, page)
    host.run_command("cancel_plugin_execution", id=execution_id)
    assert wait_for_outcome(host, execution_id) == ("cancelled", "unknown", None)
    assert wait_for_outcome(host, submit_call(host, "write", page, "hidden")) == SUCCEEDED
    assert tab.evaluate_js("document.hidden")


def test_handler_resumes_once_after_a_requested_reload(host, site, open_tab):
    tab, page = open_tab()
    execution_id = submit_call(host, "reload", page, "private")
    assert wait_for_outcome(host, execution_id) == SUCCEEDED
    execution = host.run_command("get_plugin_execution", id=execution_id)
    assert (execution["reloadCount"], site.writes) == (1, ["private 0", "private 1"])
    assert execution["pageSessionId"] != page["pageSessionId"]
    assert tab.evaluate_js("sessionStorage.length") == 0


def test_manual_reload_interrupts_the_call_without_replay(host, site, open_tab):
    tab, page = open_tab()
    execution_id = start_hanging_call(host, site, page)
    tab.reload_page()
    assert wait_for_outcome(host, execution_id) == INTERRUPTED
    assert wait_for_outcome(host, submit_call(host, "write", host.wait_for_pages()[0], "next")) == SUCCEEDED
    assert site.writes == ["hanging", "next"]


def test_restored_page_retains_its_session_and_releases_its_lease_without_replay(host, site, open_tab):
    tab, page = open_tab()
    execution_id = start_hanging_call(host, site, page)
    tab.navigate_to(site.url.replace("127.0.0.1", "elsewhere.test"))
    assert wait_for_outcome(host, execution_id) == INTERRUPTED
    tab.navigate_back()
    host.wait_for_pages(pageSessionId=page["pageSessionId"], heldBy=None)
    assert wait_for_outcome(host, submit_call(host, "write", page, "next")) == SUCCEEDED
    assert (wait_for_outcome(host, execution_id), site.writes) == (INTERRUPTED, ["hanging", "next"])
