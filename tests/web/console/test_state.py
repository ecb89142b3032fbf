"""Statuses expire when they become stale, and input and results survive navigation, reloads and restarts."""

import json

from tests.support.console_plugins import GALLERY, NOTES, write_gallery_plugin
from tests.web.console.harness import start_harness


def test_test_result_expires_after_an_edit_or_a_change_by_another_client(harness, console):
    harness.configure_bot("helper", NOTES, secrets={"token": "the right token"})
    console.open_route(f"plugins/{NOTES}?bot=helper")
    console.click_control("Test")
    console.assert_text_visible("The test passed.")
    console.fill_field("Greeting", "Changed")
    console.assert_text_absent("The test passed.")

    console.click_control("Discard changes")
    console.click_control("Test")
    console.assert_text_visible("The test passed.")
    harness.configure_bot("helper", NOTES, secrets={"token": "another token"})
    console.assert_text_absent("The test passed.")


def test_form_error_expires_after_a_successful_save_by_another_control(harness, console):
    harness.host.run_command("add_bot", name="helper")
    console.open_route(f"plugins/{NOTES}?bot=helper")
    console.fill_field("Greeting", "a")
    with console.replace_in_response(
        "save_bot_plugin", '"code":1', '"code":0,"errorCode":"invalid_configuration"'
    ):
        console.click_control("Save")
    console.wait_until("Boolean(document.querySelector('form [role=alert]'))")
    console.click_control("Enabled for this Bot")
    console.wait_until("!document.querySelector('form [role=alert]')")


def test_error_toast_expires_on_the_next_action_and_on_navigation(harness, console):
    def fail_removal():
        with console.replace_in_response("remove_resources", '"data":1', '"data":0'):
            console.click_control("Remove from the list")
        console.assert_text_visible("Cancel the download first.")

    for name in ("a.bin", "b.bin", "c.bin"):
        harness.invoke_operation("resolve", id=name)
    console.open_route("resources")
    fail_removal()
    console.click_control("Remove from the list", within="a.bin")
    console.assert_text_absent("Cancel the download first.")
    console.assert_text_absent("a.bin")
    fail_removal()
    console.click_control("History", within="Sections")
    console.assert_text_visible("Activity")
    assert "Cancel the download first." not in console.get_text()


def test_reload_restores_the_result_and_prompts_for_unpersisted_input(console):
    console.open_route(f"run/{GALLERY}/detail")
    console.fill_field("id", "persisted")
    console.click_control("Run")
    console.assert_text_visible("About persisted")
    console.reload_page()
    console.assert_text_visible("About persisted")
    console.assert_property("id", "value", "persisted")

    console.open_route(f"run/{GALLERY}/echo")
    console.fill_field("text", "unpersisted")
    console.click_control("Run")
    console.assert_text_visible("unpersisted", within="Result")
    assert "persisted" not in console.tab.evaluate_js(
        "JSON.stringify([localStorage, sessionStorage, location])"
    )
    console.reload_page(expect_prompt=True)
    console.assert_text_visible("unpersisted", within="Result")


def test_language_change_asks_before_it_discards_input(console):
    console.open_route(f"run/{GALLERY}/detail")
    console.fill_field("id", "submitted")
    console.click_control("Run")
    console.assert_text_visible("About submitted")
    console.fill_field("id", "edited")
    console.open_route("settings")
    console.click_control("中文")
    console.assert_text_visible("discards the input")
    with console.expect_page_load():
        console.click_control("Discard")
    console.open_route(f"run/{GALLERY}/detail")
    console.assert_text_visible("About submitted", within="结果")


def test_every_tab_reports_a_stopped_host_and_retains_its_input_after_a_restart(tmp_path):
    with start_harness(tmp_path) as harness:
        harness.install_plugin(write_gallery_plugin(tmp_path / "gallery"))
        harness.open_site_tab()
        first_console = harness.open_console()
        second_console = harness.open_console(harness.create_link().partition("#")[0])
        second_console.open_route(f"run/{GALLERY}/post")
        second_console.fill_field("id", "submitted")
        second_console.click_control("Run")
        second_console.assert_text_visible("Posted submitted")
        for page in (first_console, second_console):
            page.open_route(f"run/{GALLERY}/post")
            page.fill_field("id", "edited")

        harness.host.stop()
        for page in (first_console, second_console):
            page.assert_text_visible("Run hostactors console to start it.")
        harness.host.start()
        for page in (first_console, second_console):
            page.assert_text_visible("The console is locked.")
        first_console.tab.call_command("Page.navigate", url=harness.create_link())
        for page in (first_console, second_console):
            page.assert_property("id", "value", "edited")
        second_console.assert_text_visible(
            "The call succeeded, but its result was not persisted", within="Result"
        )


def test_mode_switch_asks_before_it_drops_a_value(console):
    console.open_route(f"run/{GALLERY}/echo")
    console.fill_field("text", "retained")
    console.fill_field("points", "[1.5")
    console.click_control("Edit as JSON")
    console.assert_text_visible("will be changed or removed: points.")
    console.close_dialog()
    assert console.get_property("points") == "[1.5"

    console.fill_field("points", "[1.5]")
    console.click_control("Edit as JSON")
    console.assert_text_visible("Edit as a form")
    assert json.loads(console.get_property("Input")) == {"text": "retained", "points": [1.5]}
    console.fill_field(
        "Input", '{"text": "", "extra": 1, "tags": ["a\\nb"], "pin": 5, "count": 0, "flag": true}'
    )
    console.click_control("Edit as a form")
    console.assert_text_visible("will be changed or removed: text, extra, tags, pin.")
    console.click_control("Discard")
    console.assert_property("count", "value", "0")


def test_edits_are_retained_across_bots_and_views(harness, console):
    harness.host.run_command("add_bot", name="helper")
    console.open_route(f"plugins/{NOTES}?bot=helper")
    console.fill_field("Greeting", "For helper")
    console.select_option("Bot", "default")
    console.assert_property("Greeting", "value", "Hello")
    console.open_route("settings")
    console.fill_field("Days of history", "3")
    console.open_route(f"plugins/{NOTES}")
    console.select_option("Bot", "helper")
    console.assert_property("Greeting", "value", "For helper")
    console.open_route("settings")
    console.assert_property("Days of history", "value", "3")
