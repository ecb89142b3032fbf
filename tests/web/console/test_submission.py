"""An action sends exactly the values that are displayed, to the selected tab, at most once."""

import json

import pytest

from tests.support.console_plugins import GALLERY

LARGE_INTEGER = "1234567890123456789"
PRECISION_MESSAGE = "JavaScript would round this number"


def open_form(console, operation_id, **texts):
    console.open_route(f"run/{GALLERY}/{operation_id}")
    for label, text in texts.items():
        console.fill_field(label, text)


def double_click_control(console, label, within=""):
    """Send the second click after the first one's action has finished and the view has been updated."""
    point = console.click_control(label, within)
    console.wait_until_idle()
    console.click_point(point, click_count=2)
    console.wait_until_idle()


@pytest.mark.parametrize(
    "script", ["setLogin('required')", "location.href = 'about:blank'"], ids=["logout", "navigation"]
)
def test_run_is_disabled_after_the_selected_tab_becomes_unavailable(harness, console, script):
    second_tab = harness.open_site_tab("second")
    first_id, _ = (session["pageSessionId"] for session in harness.list_ready_sessions())
    open_form(console, "account")
    console.select_option("Tab", "second")
    console.assert_property("Run", "disabled", False)
    second_tab.evaluate_js(f"void ({script})")
    console.assert_text_visible("Select a tab again.")
    assert (console.get_property("Run", "disabled"), console.get_property("Tab")) == (True, "")

    console.select_option("Tab", "first")
    console.click_control("Run")
    console.assert_text_visible("Succeeded")
    assert [execution["pageSessionId"] for execution in harness.list_executions()] == [first_id]
    second_tab.close()


def test_write_and_retry_never_move_to_another_tab(harness, console, site_tab):
    open_form(console, "post", id="a")
    console.assert_property("Run", "disabled", False)
    second_tab = harness.open_site_tab("second")
    site_tab.close()
    console.assert_text_visible("Select a tab again.")
    console.click_control("Edit as JSON")
    console.assert_text_visible("Edit as a form")
    console.fill_field("Input", '{"id": "a"}')
    console.press_key("Enter", control=True)

    harness.open_site_tab("third")
    open_form(console, "flaky", id="a")
    console.select_option("Tab", "second")
    console.click_control("Run")
    console.assert_property("Retry", "disabled", False)
    second_tab.close()
    console.assert_property("Retry", "disabled", True)
    assert [execution["operationId"] for execution in harness.list_executions()] == ["flaky"]


def test_tabs_with_the_same_title_and_url_have_distinct_labels(harness, console):
    harness.open_site_tab()
    short_ids = [session["pageSessionId"][:8] for session in harness.list_ready_sessions()]
    open_form(console, "detail", id="a")
    console.select_option("Tab", short_ids[1])
    console.click_control("Run")
    console.click_control("Details")
    console.assert_text_visible(short_ids[1], within="Details")
    assert len(set(short_ids)) == 2 and short_ids[0] not in console.get_text()


def test_double_click_and_held_enter_each_send_one_write(harness, console):
    open_form(console, "post", id="a")
    double_click_control(console, "Run")
    assert len(harness.list_executions()) == 1

    console.fill_field("id", "b")
    console.press_key("Enter")
    console.assert_text_visible("Posted b")
    console.press_key("Enter", is_repeat=True)
    console.wait_until_idle()
    assert len(harness.list_executions()) == 2


def test_two_single_clicks_300_ms_apart_send_one_write(harness, console):
    open_form(console, "post", id="a")
    # The second click is timed from the first one's event, so the test does not depend on the machine's load.
    console.tab.evaluate_js("addEventListener('submit', (event) => (window.submitTime ??= event.timeStamp))")
    point = console.click_control("Run")
    console.assert_text_visible("Posted a")
    console.wait_until_idle()
    console.tab.evaluate_js(
        "Object.defineProperty(Event.prototype, 'timeStamp', { get: () => submitTime + 300 }), true"
    )
    console.click_point(point)
    console.wait_until_idle()
    assert len(harness.list_executions()) == 1


def test_run_is_disabled_while_its_call_is_running(harness, console):
    open_form(console, "write")
    console.click_control("Run")
    console.assert_text_visible("Running", within="Result")
    open_form(console, "write")
    assert console.get_property("Run", "disabled")
    console.click_control("Cancel")
    console.assert_property("Run", "disabled", False)
    assert len(harness.list_executions()) == 1


def test_double_click_downloads_and_deletes_one_row(harness, console):
    for name in ("a.bin", "b.bin"):
        harness.site.add(f"/{name}", b"content")
        harness.invoke_operation("resolve", id=name)
    console.open_route("resources")
    point = console.click_control("Download", within="a.bin")
    harness.wait_for_host(
        lambda: [task["state"] for task in harness.host.run_command("list_downloads")] == ["completed"]
    )
    console.wait_until_idle()
    console.click_point(point, click_count=2)
    console.wait_until_idle()
    assert len(harness.host.run_command("list_downloads")) == 1

    double_click_control(console, "Remove from the list", within="b.bin")
    [resource] = harness.host.run_command("list_resources")["items"]
    assert resource["title"].startswith("a.bin")


def test_retry_sends_the_displayed_input_and_links_only_an_identical_call(harness, console):
    open_form(console, "flaky", id="wrong")
    console.click_control("Run")
    console.assert_text_visible("Failed", within="Result")
    console.fill_field("id", "corrected")
    console.click_control("Retry")
    console.assert_text_visible("Recovered")
    failed_execution, corrected_execution = harness.list_executions()
    assert (corrected_execution["inputSummary"], corrected_execution.get("retryOf")) == (
        {"id": "corrected"},
        None,
    )

    console.open_route(f"history/{failed_execution['executionId']}")
    console.click_control("Retry")
    console.assert_text_visible("This retries a failed call.")
    console.fill_field("id", "unrelated")
    console.assert_text_absent("This retries a failed call.")
    console.click_control("Run")
    console.assert_text_visible("Failed", within="Result")
    console.click_control("Retry")
    console.assert_text_visible("Recovered")
    unrelated_execution, retry_execution = harness.list_executions()[2:]
    assert (unrelated_execution.get("retryOf"), retry_execution["retryOf"]) == (
        None,
        unrelated_execution["executionId"],
    )


def test_call_with_a_lost_response_is_found_by_its_idempotency_key(harness, console):
    open_form(console, "post", id="a")
    with console.drop_connection("invoke_plugin_operation"):
        console.click_control("Run")
    console.assert_text_visible("Posted a")
    assert len(harness.list_executions()) == 1


def test_call_that_never_reached_the_host_is_resent_with_the_same_key(harness, console):
    open_form(console, "post", id="a")
    with console.drop_connection("invoke_plugin_operation", stage="Request"):
        console.click_control("Run")
    console.assert_text_visible("The host has no record of the call.")
    stored_ids = json.loads(console.tab.evaluate_js("Object.values(sessionStorage)[0]"))
    console.click_control("Run")
    console.assert_text_visible("Posted a")

    # The first request arrives late.
    [execution] = harness.list_executions()
    request = {"pluginId": GALLERY, "operationId": "post", "pageSessionId": execution["pageSessionId"]}
    duplicate_execution = harness.run_command(
        "invoke_plugin_operation", **request, **stored_ids, input={"id": "a"}
    )
    assert duplicate_execution["executionId"] == execution["executionId"]


def test_command_with_a_lost_response_is_not_resent_without_confirmation(harness, console):
    harness.site.add("/a.bin", b"content")
    harness.invoke_operation("resolve", id="a.bin")
    console.open_route("resources")
    with console.drop_connection("create_download"):
        console.click_control("Download")
    console.assert_text_visible("this request may have been applied")
    harness.wait_for_host(lambda: harness.host.run_command("list_downloads")[0]["state"] == "completed")
    console.click_control("Download")
    console.wait_until_idle()
    assert len(harness.host.run_command("list_downloads")) == 1

    console.click_control("Allow resending")
    console.click_control("Download")
    console.assert_text_visible("The download has started.")
    assert len(harness.wait_for_host(lambda: harness.host.run_command("list_downloads"))) == 2
    harness.wait_for_host(lambda: not harness.run_command("list_active_downloads"))


def test_number_that_would_be_rounded_is_refused_in_every_input(harness, console):
    texts = {"count": LARGE_INTEGER, "width": "0.1000000000000000001", "points": f"[{LARGE_INTEGER}]"}
    open_form(console, "echo", **texts)
    console.click_control("Run")
    for label in texts:
        console.assert_text_visible(PRECISION_MESSAGE, within=label)
    assert "hostactors call" not in console.get_text()

    console.click_control("Edit as JSON")
    console.click_control("Discard")
    console.assert_text_visible("Edit as a form")
    console.fill_field("Input", '{"box": {"width": 1e-400}}')
    console.click_control("Run")
    console.assert_text_visible(PRECISION_MESSAGE)
    assert harness.list_executions() == []

    console.fill_field("Input", '{"points": [9007199254740991, 0.10, -2.5E+3]}')
    console.click_control("Run")
    console.assert_text_visible('{"points":[9007199254740991,0.1,-2500]}', within="Result")


def test_large_number_in_a_result_is_displayed_exactly(harness, console):
    execution = harness.invoke_operation("search", query="a")
    console.wait_until_idle()
    with console.replace_in_response("get_plugin_execution", '"work-0"', LARGE_INTEGER):
        console.tab.evaluate_js(f"location.hash = '#/history/{execution['executionId']}'")
    console.assert_text_visible(LARGE_INTEGER, within="Work 0")
    console.tab.evaluate_js("findControl('JSON', '').click()")
    console.assert_text_visible(f'"id": {LARGE_INTEGER}')


def test_telegram_token_is_erased_only_by_its_erase_button(harness, console):
    def has_token():
        return harness.host.run_command("list_bots")[0]["hasTelegramToken"]

    harness.run_command("set_telegram_token", token=f"123456:{'a' * 35}")
    console.open_route("bots")
    console.click_control("Telegram token…")
    console.fill_field("Telegram token", " ")
    console.press_key("Enter")
    console.assert_text_visible("This field is required.")
    assert has_token()
    console.close_dialog()
    console.click_control("Erase token…")
    console.click_control("Erase")
    harness.wait_for_host(lambda: not has_token())


def test_empty_bot_name_is_reported(console):
    console.open_route("bots")
    console.click_control("Add a Bot…")
    console.click_control("Add")
    console.assert_text_visible("This field is required.", within="Name")
