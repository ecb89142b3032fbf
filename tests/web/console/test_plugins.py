"""Tests plugin installation, plugin settings and per-Bot configuration in the console."""

import json
from pathlib import Path

import pytest

from hostactors.session_plugins.login import render_qr_rows
from tests.support.console_plugins import GALLERY, MARKUP, NOTES, write_notes_plugin
from tests.support.plugins import make_manifest, write_plugin

TRUST_CONFIRMATION_LABEL = "I trust this code with all of the above."


def test_plugin_is_reviewed_installed_updated_rolled_back_and_removed(harness, console, tmp_path):
    def write_version(version, **fields):
        write_plugin(tmp_path, make_manifest("test.cycle", name=f"Cycle {MARKUP}", version=version, **fields))

    def get_summary():
        return harness.host.send_command("get_plugin", pluginId="test.cycle").get("data", {}).get("summary")

    write_version("1.0.0", host="old.test")
    console.open_route("plugins")
    console.click_control("Install…")
    console.fill_field("Source", str(tmp_path / "missing"))
    console.click_control("Review")
    console.assert_text_visible("does not exist")
    console.fill_field("Source", str(tmp_path))
    console.click_control("Review")
    console.assert_text_visible("Work on old.test")
    assert console.get_property("Install", "disabled") and not get_summary()
    console.click_control(TRUST_CONFIRMATION_LABEL)
    console.click_control("Install")
    console.assert_text_visible("1.0.0", within="About")

    write_version("2.0.0", host="new.test", capabilities=["emit-resource"])
    console.click_control("Update…")
    console.click_control("Review")
    console.assert_text_visible("1.0.0 → 2.0.0")
    for change in (
        "Work on new.test\nNew",
        "Add resources to your library\nNew",
        "Work on old.test\nRemoved",
    ):
        console.assert_text_visible(change)
    console.click_control(TRUST_CONFIRMATION_LABEL)
    console.click_control("Update")

    console.click_control("Roll back to 1.0.0")
    console.assert_text_visible("Work on old.test\nNew")
    console.click_control(TRUST_CONFIRMATION_LABEL)
    console.click_control("Roll back")
    console.assert_text_visible("Roll back to 2.0.0")

    console.fill_field("Add a site", "https://Mine.test/page")
    console.click_control("Add")
    console.assert_text_visible("mine.test", within="Sites")
    assert get_summary()["page"]["sites"] == ["mine.test"]
    console.click_control("Remove mine.test")
    console.assert_text_absent("mine.test")
    console.click_control(f"Enable Cycle {MARKUP}")
    harness.wait_for_host(lambda: not get_summary()["page"]["enabled"])

    console.click_control("Remove")
    console.assert_text_visible("History, resources and downloads are retained.")
    console.click_control("Remove")
    console.assert_text_visible("Page plugins run in a tab.")
    assert not get_summary()


def test_settings_use_plugin_labels_and_hide_secrets(harness, console):
    console.open_route(f"plugins/{GALLERY}")
    console.select_option("Quality", "Best")
    console.fill_field("key", "a saved key")
    console.click_control("Save")
    console.assert_text_visible("Erase")
    detail = harness.host.run_command("get_plugin", pluginId=GALLERY)
    assert (detail["settings"], detail["configuredSecrets"]) == ({"quality": "high"}, ["key"])
    console.assert_property("key", "value", "")


@pytest.fixture
def get_bot_state(harness, console):
    """Add a Bot in the console and open its configuration. Return a function that fetches its state."""
    console.open_route("bots")
    console.click_control("Add a Bot…")
    console.fill_field("Name", "helper")
    console.click_control("Add")
    console.assert_text_visible("No plugin is enabled", within="helper")
    console.open_route(f"plugins/{NOTES}?bot=helper")
    yield lambda: harness.host.run_command("get_bot_plugin", bot="helper", pluginId=NOTES)
    console.open_route("bots")
    console.click_control("Remove helper")
    console.click_control("Remove")
    console.wait_until("!document.querySelector('dialog')")
    console.assert_text_absent("helper")


def test_secret_is_saved_retained_and_erased_but_never_displayed(console, get_bot_state):
    console.fill_field("Token", "the right token")
    console.click_control("Loud")
    console.click_control("Enabled for this Bot")
    console.click_control("Test")
    console.assert_text_visible("The test passed.")
    assert (console.get_property("Token"), console.get_property("Token", "type")) == ("", "password")

    console.fill_field("Greeting", MARKUP)
    console.click_control("Save")
    console.click_control("Test")
    console.assert_text_visible("The test passed.")
    assert get_bot_state()["configuration"] == {
        "values": {"greeting": MARKUP, "loud": True},
        "configuredSecrets": ["token"],
    }

    console.click_control("Erase")
    console.click_control("Save")
    console.click_control("Test")
    console.assert_text_visible("The test failed.")
    assert get_bot_state()["configuration"]["configuredSecrets"] == []

    console.click_control("Run its tools")
    console.click_control("greet")
    console.fill_field("name", "reader")
    console.click_control("Run")
    console.assert_text_visible(f"{MARKUP}, reader")
    console.assert_text_visible(f"hostactors call {NOTES} greet name=reader --bot helper")


def test_revision_conflict_retains_the_edits(harness, console, get_bot_state):
    console.fill_field("Greeting", "Mine")
    console.fill_field("Token", "my token")
    harness.host.run("plugin", "config", NOTES, "--bot", "helper", "greeting=Theirs", "count=7")
    console.click_control("Save")
    console.assert_text_visible("so nothing was saved")
    assert get_bot_state()["configuration"]["values"]["greeting"] == "Theirs"
    assert [console.get_property(name) for name in ("Greeting", "Token", "Count")] == [
        "Mine",
        "my token",
        "7",
    ]

    console.click_control("Save")
    console.assert_text_visible("Saved.")
    assert "nothing was saved" not in console.get_text()
    values = {"greeting": "Mine", "count": 7, "loud": False}
    assert get_bot_state()["configuration"] == {"values": values, "configuredSecrets": ["token"]}


def test_qr_login_renders_its_code_locally_and_saves_the_secret(console, get_bot_state):
    console.click_control("Log in by QR code")
    rendered_rows = console.wait_until("""(code => {
        const indexes = [...Array(code.viewBox.baseVal.width).keys()];
        const isDark = (x, y) => Number(code.firstChild.isPointInFill(new DOMPoint(x + 0.5, y + 0.5)));
        return indexes.map(y => indexes.map(x => isDark(x, y)).join(""));
    })(document.querySelector("svg.qr"))""")
    assert rendered_rows == render_qr_rows("https://notes.test/scan?key=1")
    console.assert_text_visible("<img src=x> Reader")
    console.click_control("Done")
    console.assert_text_visible("Erase", within="Token")
    assert (get_bot_state()["configuration"]["configuredSecrets"], get_bot_state()["enabled"]) == (
        ["token"],
        False,
    )


def test_extension_pairing_shows_the_directory_and_a_code(harness, console):
    console.open_route("settings")
    console.assert_text_visible("Connected", within="The host's browser")
    console.click_control("Pair the extension…")
    console.assert_text_visible(str(harness.host.home / "extension"))
    console.wait_until(r"/\d+-\S+$/.test(getText('').trim())")


def test_update_marks_stopped_bots_in_lists_and_retains_the_selection(harness, console, tmp_path):
    directory = write_notes_plugin(tmp_path / "notes", "test.shared", name="Shared")
    harness.install_plugin(directory)
    harness.configure_bot("first", "test.shared", secrets={"token": "a secret"})
    harness.configure_bot("second", "test.shared")
    manifest_path = directory / "hanori.plugin.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"version": "9.0.0"}))
    console.open_route("plugins/test.shared?bot=second")
    console.click_control("Update…")
    console.click_control("Review")
    console.click_control(TRUST_CONFIRMATION_LABEL)
    console.click_control("Update")
    console.assert_text_visible("Updated.")
    assert console.get_property("Bot") == "second"
    console.click_control("Accept and save")
    console.assert_text_visible("Ready", within="Configuration")

    for route, row_text in [("", "Shared"), ("bots", "first"), ("plugins", "Shared")]:
        console.open_route(route)
        console.assert_text_visible("Needs review", within=row_text)
    console.open_route("plugins/test.shared")
    console.click_control("Remove")
    console.assert_text_visible("The plugin is disabled for these Bots: first, second.")
    console.assert_text_visible("Each Bot retains its configuration and secrets.")
    console.click_control("Remove")
    console.assert_text_visible("Page plugins run in a tab.")
    harness.install_plugin(directory)
    state = harness.host.run_command("get_bot_plugin", bot="first", pluginId="test.shared")
    assert (state["enabled"], state["configuration"]["configuredSecrets"]) == (False, ["token"])


def test_removal_dialog_lists_the_sites_settings_and_secrets(harness, console):
    harness.host.run_command("change_plugin_sites", pluginId=GALLERY, add=["added.test"])
    harness.host.run_command("save_plugin_settings", pluginId=GALLERY, values={"key": "a secret"})
    console.open_route(f"plugins/{GALLERY}")
    console.click_control("Remove")
    console.assert_text_visible("Sites\nadded.test\nSettings\nquality\nSecrets\nkey")
    harness.host.run_command("change_plugin_sites", pluginId=GALLERY, remove=["added.test"])
    harness.host.run_command("save_plugin_settings", pluginId=GALLERY, values={"key": None})


def test_saved_setting_offers_to_reload_the_disconnected_tabs(harness, console):
    console.open_route(f"plugins/{GALLERY}")
    console.fill_field("key", "a new key")
    console.click_control("Save")
    console.assert_text_visible("Its open tabs are disconnected")
    assert harness.list_ready_sessions() == []
    console.click_control("Reload tabs")
    harness.wait_for_session_count(1)
    console.assert_text_absent("Its open tabs are disconnected")


def test_open_site_suggests_the_last_origin_and_offers_to_add_an_unknown_site(harness, console, site_tab):
    console.assert_text_visible("Logged in")
    site_tab.close()
    console.open_route(f"run/{GALLERY}/detail")
    console.click_control("Open a site")
    assert console.get_property("URL") == harness.site.url

    console.fill_field("URL", harness.add_page("other").replace("127.0.0.1", "other.test"))
    console.click_control("Open")
    console.assert_text_visible("No plugin runs on that site")
    assert console.get_property("Plugin") == GALLERY
    console.click_control("Add the site")
    harness.wait_for_session_count(1)
    assert "other.test" in harness.list_ready_sessions()[0]["pageUrl"]


def test_install_expands_the_home_directory(harness, console, tmp_path):
    write_plugin(tmp_path, make_manifest("test.tilde", host="tilde.test"))
    console.open_route("plugins")
    console.click_control("Install…")
    console.fill_field("Source", f"~/{tmp_path.relative_to(Path.home(), walk_up=True)}")
    console.click_control("Review")
    console.assert_text_visible("Work on tilde.test")
