"""Tests automation modes and approvals in the console."""

import json

from tests.support.console_plugins import GALLERY, MARKUP, NOTES


def set_mode(console, mode, within):
    console.click_control(mode, within)
    console.assert_property(mode, "ariaPressed", "true", within)


def test_ask_mode_queues_a_call_until_it_is_approved_or_refused(harness, console):
    console.open_route(f"plugins/{GALLERY}")
    set_mode(console, "Ask", within="Echo")
    caller = harness.host.spawn_cli("call", GALLERY, "echo", f"text={MARKUP}\u202e")
    assert "approval" in caller.stderr.readline()
    second_execution = harness.invoke_operation("echo", wait_seconds=0, text="the second")
    assert (second_execution["state"], second_execution["waitingFor"]) == ("queued", "approval")

    console.click_control("Home", within="Sections")
    console.assert_text_visible(json.dumps(f"{MARKUP}\u202e"), within="Waiting for your approval")
    console.wait_until("document.title.startsWith('(2)')")
    point = console.click_control("Approve", within="onerror=owned=1><script>owned=1</script>\\u202e")
    assert caller.wait() == 0 and "onerror" in caller.communicate()[0]

    # The second call's Approve button is now under the pointer.
    console.wait_until("document.title.startsWith('(1)')")
    console.click_point(point, click_count=2)
    console.click_control("Refuse")
    execution = harness.host.run_command(
        "get_plugin_execution", id=second_execution["executionId"], waitSeconds=30
    )
    assert (execution["certainty"], execution["errorCode"]) == ("not_started", "approval_refused")
    console.open_route(f"history/{second_execution['executionId']}")
    console.assert_text_visible("The call did not start.")


def test_plugin_off_mode_overrides_operation_modes_but_allows_console_calls(harness, console):
    console.open_route("automation")
    console.fill_field("Find a plugin", "gallery")
    console.assert_text_absent("MediaWiki")
    console.click_control("11 operations · On 11")
    set_mode(console, "On", within="Describe")
    set_mode(console, "Off", within="The whole plugin")
    console.assert_text_visible("Off 11")
    request = {"pluginId": GALLERY, "operationId": "detail", "input": {"id": "a"}}
    assert (
        harness.host.send_command("invoke_plugin_operation", **request)["errorCode"] == "automation_disabled"
    )

    console.open_route(f"run/{GALLERY}/detail")
    console.assert_text_visible("the host would reject this command")
    console.fill_field("id", "mine")
    console.click_control("Run")
    console.assert_text_visible("About mine")


def test_tools_of_every_bot_have_a_mode_and_their_approvals_show_effects(harness, console):
    harness.configure_bot("first", NOTES)
    harness.configure_bot("second", NOTES, values={"loud": True})
    for tool_name, effect in [("shout", "May modify the site"), ("greet", "Reads")]:
        console.open_route(f"plugins/{NOTES}")
        console.click_control("Its tools")
        set_mode(console, "Ask", within=tool_name)
        harness.host.run_command(
            "invoke_bot_tool", bot="second", pluginId=NOTES, tool=tool_name, input={"name": "a"}
        )
        console.open_route("automation")
        console.assert_text_visible(effect, within="Waiting for your approval")
        console.click_control("Refuse")
        console.assert_text_absent("Waiting for your approval")
