"""Tests onboarding and the form that runs an operation."""

import json
import os
import subprocess

from tests.support.console_plugins import GALLERY, MARKUP, write_gallery_plugin
from tests.support.hosts import HOSTACTORS
from tests.web.console.harness import start_harness, wait_for_devtools_event


def test_onboarding_guides_the_first_call(tmp_path):
    with start_harness(tmp_path) as harness:
        console = harness.open_console()
        console.assert_text_visible("Make your first call")
        console.assert_text_visible("No tab is connected")
        harness.install_plugin(write_gallery_plugin(tmp_path / "gallery"))
        console.assert_text_visible(f"Gallery {MARKUP}", within="Plugins")

        console.fill_field("URL", harness.add_page("first"))
        console.click_control("Open")
        console.assert_text_visible("Opened in the host's")
        console.assert_text_visible("Logged in", within=f"first {MARKUP}")
        console.click_control("Run an operation")
        console.click_control("harbour")
        console.click_control("Run")
        console.assert_text_visible(f"Work 0 {MARKUP}")
        console.click_control("Home", within="Sections")
        console.assert_text_visible("Latest calls")
        console.assert_text_absent("Make your first call")
        console.assert_healthy()


def test_opening_a_site_in_a_headless_browser_reports_that_no_window_is_shown(harness, console):
    console.fill_field("URL", harness.add_page("first"))
    with console.replace_in_response("open_page", '"headless":false', '"headless":true'):
        console.click_control("Open")
    console.assert_text_visible("No window is shown")


def test_results_are_paginated_and_items_have_a_button_for_each_capability(harness, console):
    console.open_route(f"run/{GALLERY}/search")
    console.click_control("Run")
    console.assert_text_visible("This field is required.", within="query")
    console.fill_field("query", "harbour")
    console.fill_field("Items per page", "101")
    console.press_key("Enter")
    console.assert_text_visible("The field value must be at most 100.")
    console.fill_field("Items per page", "6")
    console.press_key("Enter")
    console.assert_text_visible(f"Work 4 {MARKUP}")
    links = console.tab.evaluate_js("[...document.querySelectorAll('table a')].map(link => link.href)")
    assert links == [f"{harness.site.url}/{index}" for index in (0, 2, 4)]
    assert "Work 5" in console.get_text() and "Work 6" not in console.get_text()

    console.click_control("Next")
    console.assert_text_visible("Work 6")
    assert console.get_property("Next", "disabled")
    console.click_control("Previous")
    console.assert_text_visible("Page 1")
    assert harness.host.run_command("list_plugin_executions")["total"] == 2

    harness.site.add("/work-3", MARKUP.encode())
    for button, expected in [
        ("Detail", "About work-3"),
        ("Text", "The text of work-3"),
        ("Resolve", "Completed"),
    ]:
        console.click_control(button, within="Work 3")
        console.assert_text_visible(expected)
        console.assert_text_visible(MARKUP)
        console.close_dialog()
    assert "harbour" not in console.tab.evaluate_js("location.href + JSON.stringify(localStorage)")


def test_form_converts_each_type_and_its_shell_command_sends_the_same_input(harness, console):
    text = f"{MARKUP} $(echo ran) `echo ran` \\ \x1b[31m 中文"
    expected = {"text": text, "count": 12, "flag": False, "size": MARKUP, "tags": ["a b", "it's"]}
    expected |= {"points": [1.5], "box": {"width": 2.5}, "pin": "1234"}
    console.open_route(f"run/{GALLERY}/echo")
    for name, invalid_text in [("count", "0"), ("points", "[1.5"), ("width", "wide")]:
        console.fill_field(name, invalid_text)
    console.click_control("Run")
    for message in (
        "The field value must be at least 1.",
        "The field value is not valid JSON.",
        "The field value must be a number.",
    ):
        console.assert_text_visible(message)

    field_texts = {
        "text": text,
        "count": " １２ ",
        "tags": "a b\nit's\n",
        "points": "[1.5]",
        "width": "2.5",
        "pin": "1234",
    }
    for name, value in field_texts.items():
        console.fill_field(name, value)
    console.select_option("flag", "No")
    console.select_option("size", MARKUP)
    console.click_control("Run")
    console.assert_text_visible("Succeeded")
    [execution] = harness.host.run_command("list_plugin_executions")["items"]
    result = harness.host.run_command("get_plugin_execution", id=execution["executionId"])["result"]
    assert (json.loads(result["data"]["text"]), execution["source"]) == (expected, "desktop")

    harness.browser.call_command(
        "Browser.grantPermissions",
        permissions=["clipboardReadWrite", "clipboardSanitizedWrite"],
    )
    console.click_control("Copy the command")
    console.wait_until_idle()
    command = console.tab.evaluate_js("navigator.clipboard.readText()")
    assert "1234" not in command and "\x1b" not in command
    env = harness.host.env | {"PATH": f"{os.path.dirname(HOSTACTORS)}:{os.defpath}", "PIN": "1234"}
    stdout = subprocess.run(["bash", "-c", command], env=env, capture_output=True, check=True).stdout
    assert json.loads(json.loads(stdout)["text"]) == expected

    console.click_control("Edit as JSON")
    console.assert_text_visible("Edit as a form")
    assert json.loads(console.get_property("Input")) == expected
    console.fill_field("Input", '{"unknown": 1}')
    console.click_control("Run")
    console.wait_until("document.querySelector('[role=alert]').innerText.includes('unknown')")


def test_several_tabs_require_a_selection_and_logged_out_tabs_are_disabled(harness, console):
    second_tab = harness.open_site_tab("second", "?guest")
    console.assert_text_visible("Not logged in", within="second")
    console.open_route(f"run/{GALLERY}/detail")
    console.fill_field("id", "a")
    assert console.get_property("Run", "disabled")
    console.select_option("Tab", "second")
    console.click_control("Run")
    console.assert_text_visible(f"second {MARKUP}", within="Result")
    console.assert_text_visible("--page", within="The same call in a shell")

    console.open_route(f"run/{GALLERY}/account")
    console.assert_text_visible("not logged in")
    assert "first" in console.get_property("Tab", "selectedOptions[0].label")
    second_tab.close()
    console.assert_text_absent("not logged in")


def test_progress_is_live_and_a_cancelled_write_has_unknown_certainty(harness, console):
    console.open_route(f"run/{GALLERY}/write")
    console.click_control("Run")
    console.wait_until("document.querySelector('progress').value === 0.4")
    console.click_control("Home", within="Sections")
    console.click_control("Write", within="Running")
    console.assert_text_visible("Timeline")
    console.click_control("Cancel")
    console.assert_text_visible("may have had an effect")
    console.assert_text_visible("Cancellation confirmed", within="Timeline")
    assert "Retry" not in console.get_text()


def test_operation_is_found_and_run_by_keyboard_only(console):
    console.assert_text_visible("Connected tabs")
    console.press_key("k", control=True)
    console.fill_field("Go to…", "gallery describe")
    console.assert_text_visible("Describe")
    console.press_key("Enter")
    console.assert_text_visible("Items per page")
    for _ in ("back link", "first field"):
        console.press_key("Tab")
    console.tab.call_command("Input.insertText", text="typed")
    console.press_key("Enter")
    console.assert_text_visible("About typed")


def test_all_console_tabs_share_one_long_poll(harness, console):
    url = harness.create_link().partition("#")[0]
    pages = [console, *(harness.open_console(url) for _ in range(2))]
    for page in pages:
        page.assert_text_visible("Connected tabs")
    harness.invoke_operation("detail", id="broadcast")
    for page in pages:
        page.assert_text_visible("broadcast")

    def list_pending_commands():
        return [url.rpartition("/")[2] for page in pages for url in page.pending_requests.values()]

    wait_for_devtools_event(lambda: list_pending_commands() == ["wait_for_changes"])
