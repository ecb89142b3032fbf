"""Tests the console's languages, themes and narrow viewport layout."""

import json
import re
from pathlib import Path

import hostactors.web.console
from tests.support.console_plugins import GALLERY, NOTES

STATIC_DIRECTORY = Path(hostactors.web.console.__file__).with_name("static")
ROUTES = ["", "run", f"run/{GALLERY}/echo", "history", "resources", "downloads", "plugins"]
ROUTES += [f"plugins/{GALLERY}", f"plugins/{NOTES}", "bots", "automation", "settings"]
HAS_NO_OVERFLOW = "document.documentElement.scrollWidth <= document.documentElement.clientWidth"


def test_every_message_has_a_chinese_translation_with_the_same_placeholders(console):
    sources = "".join(path.read_text() for path in STATIC_DIRECTORY.rglob("*.js"))
    used_messages = set(map(json.loads, re.findall(r'\bt\(\s*("(?:[^"\\]|\\.)*")', sources)))
    translations = console.tab.evaluate_js("import('./locales/zh.js').then(locale => locale.messages)")
    assert used_messages == translations.keys()
    for english_text, chinese_text in translations.items():
        assert set(re.findall(r"{\w+}", english_text)) == set(re.findall(r"{\w+}", chinese_text)), (
            english_text
        )


def test_chinese_uses_plugin_locales_and_translates_permissions(console):
    console.open_route("settings")
    with console.expect_page_load():
        console.click_control("中文")
    console.assert_text_visible("保留期限")
    assert console.tab.evaluate_js("document.documentElement.lang") == "zh-CN"
    console.open_route("run")
    console.assert_text_visible("搜索作品")
    console.assert_text_visible("搜索维基")
    for plugin_id in (NOTES, GALLERY):
        console.open_route(f"plugins/{plugin_id}")
        console.assert_text_visible("运行自己的", within="权限")
        assert all(re.search("[一-鿿]", line) for line in console.get_text("权限").splitlines() if line)
    console.select_option("画质", "最佳")


def test_theme_follows_the_system_until_one_is_chosen(console):
    is_dark = "parseInt(getComputedStyle(document.documentElement).backgroundColor.slice(4)) < 128"
    console.open_route("settings")
    console.tab.call_command(
        "Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": "dark"}]
    )
    assert console.tab.evaluate_js(is_dark)
    console.click_control("Light")
    console.wait_until(f"!({is_dark})")
    console.reload_page()
    console.assert_text_visible("Appearance")
    assert not console.tab.evaluate_js(is_dark)


def test_view_with_a_scroll_bar_has_no_horizontal_overflow(console):
    console.open_route("settings")
    console.wait_until("document.documentElement.scrollHeight > innerHeight")
    assert console.tab.evaluate_js(HAS_NO_OVERFLOW)


def test_every_view_fits_a_narrow_viewport_and_labels_its_controls(harness, console):
    execution = harness.invoke_operation("search", query="q" * 300)
    console.resize_viewport(360, 700)
    for route in [*ROUTES, f"history/{execution['executionId']}"]:
        console.open_route(route)
        console.assert_text_absent("Loading…")
        assert console.tab.evaluate_js(HAS_NO_OVERFLOW), route
        console.assert_healthy()


def test_batch_link_is_clickable_in_a_narrow_viewport(harness, console):
    items = [{"pluginId": GALLERY, "operationId": "detail", "input": {"id": "a"}}]
    harness.host.run_command("invoke_plugin_batch", items=items, waitSeconds=30)
    console.resize_viewport(375, 700)
    console.open_route("history")
    assert console.get_property("Batch", "getBoundingClientRect().right") < 375
    assert console.get_property("Batch", "closest('.details').scrollLeft") == 0
    console.click_control("Batch")
    console.assert_text_visible("Succeeded 1")
