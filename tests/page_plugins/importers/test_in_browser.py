"""Imported adapters, installed through the CLI and run in real Chromium."""

import json
import tarfile

import httpx2
import pytest

from tests.page_plugins.importers.adapters import write_bb_adapter, write_opentabs_plugin
from tests.support.browser_harness import start_browser_harness
from tests.support.file_server import File, serve_files
from tests.support.waiting import wait_until

SHOP, NOTES = "bb.shop", "opentabs.notes"
#: An adapter body that counts its runs and returns `window.adapterResult`.
ECHO = "window.runs = (window.runs ?? 0) + 1; return window.adapterResult;"
PAGE = """<!doctype html><meta http-equiv=Content-Security-Policy
    content="script-src 'unsafe-inline'; require-trusted-types-for 'script'">
    <script>window.valueAtLoad = window.early</script>"""


@pytest.fixture(scope="module")
def port():
    with serve_files() as server:
        for path in ("/", "/private/"):
            server.add(path, File(PAGE.encode(), "text/html"))
        server.add("/hot.json", b'["tea", "rice", "salt"]')
        yield server.server_port


def enable_automation(host, *switches):
    """Enable automation for `switches`, using the console's credential."""
    console, _, code = host.run_command("create_console_link").partition("#code=")
    token = httpx2.post(f"{console}unlock", content=code, trust_env=False).json()["data"]
    for plugin_id, operation_id in switches:
        target_fields = {"pluginId": plugin_id} | ({"operationId": operation_id} if operation_id else {})
        host.run_command("set_automation", token=token, mode="on", **target_fields)


def write_shop(directory):
    hot_source = (
        "const all = await (await fetch('/hot.json')).json(); return {items: all.slice(0, args.count), args};"
    )
    write_bb_adapter(directory, "shop/hot", hot_source, args={"count": {"required": False}}, readOnly=True)
    write_bb_adapter(
        directory, "shop/route", "history.pushState(0, '', '/x'); await fetch('/'); return 1", readOnly=True
    )
    write_bb_adapter(directory, "shop/buy", ECHO)
    write_bb_adapter(directory, "shop/sell", ECHO)
    write_bb_adapter(directory, "shop/broken", "const a = ;")
    return directory


def write_notes(directory):
    schema = {
        "type": "object",
        "properties": {"size": {"type": "integer", "default": 7}},
        "required": ["size"],
    }
    tools = {
        "get_input": ("return input;", schema),
        "get_config": "return {config: __openTabs.pluginConfig, valueAtLoad};",
        "fail": "window.runs = 1; throw Object.assign(new Error('no'), input);",
        "slow": "context.reportProgress({message: 'hm'}); context.reportProgress({progress: 1, total: 4});"
        "await new Promise((resolve) => (window.finish = resolve)); return {};",
    }
    write_opentabs_plugin(
        directory / "package",
        tools,
        pre_script="window.early = 'first';",
        excludePatterns=["*://*.notes.test/private/*"],
        configSchema={
            "instanceUrl": {"type": "url", "label": "URL"},
            "team": {"type": "string", "label": "Team"},
        },
    )
    with tarfile.open(directory / "notes-0.3.1.tgz", "w:gz") as tarball:
        tarball.add(directory / "package", "package")
    return directory / "notes-0.3.1.tgz"


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    directory = tmp_path_factory.mktemp("imports")
    with start_browser_harness(directory) as harness:
        harness.host.install_plugin(write_shop(directory / "bb-sites"))
        harness.host.install_plugin(write_notes(directory / "notes"))
        enable_automation(harness.host, (SHOP, "buy"), (NOTES, ""))
        yield harness


@pytest.fixture
def shop(harness, port):
    harness.load_url(f"http://www.shop.test:{port}/", SHOP)
    return harness


@pytest.fixture
def notes(harness, port):
    harness.load_url(f"http://notes.test:{port}/", NOTES)
    return harness


def set_adapter_result(shop, value):
    shop.tab.evaluate_js(f"window.adapterResult = {json.dumps(value)}; 0")


def test_read_operation_is_called_by_site_name_with_string_arguments(shop):
    execution = shop.host.run_json("call", "shop", "hot", "count=2")
    assert execution["result"]["data"] == {"items": ["tea", "rice"], "args": {"count": "2"}}
    assert execution["certainty"] == "confirmed"


def test_write_operation_is_refused_until_automation_is_enabled(shop):
    process = shop.host.run("call", "shop", "sell", "--json", check=False)
    assert json.loads(process.stderr)["errorCode"] == "automation_disabled"
    assert shop.tab.evaluate_js("window.runs") is None


def test_adapter_may_call_push_state(shop):
    assert shop.read_data(SHOP, "route") == 1


@pytest.mark.parametrize(
    ("result", "expected"), [('{"a": 1}', {"a": 1}), ("words", "words"), ([1], [1]), (None, None)]
)
def test_result_may_be_any_json_value(shop, result, expected):
    set_adapter_result(shop, result)
    assert shop.read_data(SHOP, "buy") == expected


def test_site_to_json_method_does_not_affect_a_result(shop):
    set_adapter_result(shop, {"posts": [{"id": 1}]})
    shop.tab.evaluate_js("Array.prototype.toJSON = () => 'array'; window.JSON = {}; 0")
    assert shop.read_data(SHOP, "buy") == {"posts": [{"id": 1}]}


def test_json_text_preserves_inexact_numbers_as_strings(shop):
    set_adapter_result(
        shop, "[1234567890123456789, 0.12345678901234567890, 1e400, 1e-400, 1.50, -0, 1E3, 1e30]"
    )
    expected = ["1234567890123456789", "0.12345678901234567890", "1e400", "1e-400", 1.5, 0, 1000, 1e30]
    assert shop.read_data(SHOP, "buy") == expected


def test_rounded_or_unserializable_result_fails(shop):
    for source, error_code in [
        ("{id: 1234567890123456789}", "invalid_output"),
        ("[{id: 1234567890123456789, body: 'x'.repeat(70000)}]", "page_execution_failed"),
        ("{tags: new Set(['a'])}", "page_execution_failed"),
    ]:
        shop.tab.evaluate_js(f"window.adapterResult = {source}; 0")
        assert shop.call_operation(SHOP, "buy")["errorCode"] == error_code, source


def test_result_nesting_is_limited_to_200(shop):
    def return_nested(depth):
        shop.tab.evaluate_js(
            f"window.adapterResult = JSON.parse('['.repeat({depth}) + ']'.repeat({depth})); 0"
        )
        return shop.call_operation(SHOP, "buy")

    assert return_nested(200)["state"] == "succeeded"
    assert "nested over 200 deep" in return_nested(201)["detail"]


def test_error_text_is_mapped_to_a_reason(shop):
    for error, hint, reason in [
        ("HTTP 403", "Not logged in?", "login_required"),
        ("HTTP 429", "Not logged in?", "rate_limited"),
        ("HTTP 404", "Not logged in?", "not_found"),
        ("HTTP 502", "Not logged in?", None),
        ("HTTP 400", "The query ID may have changed", "site_changed"),
        ("请先登录", "", "login_required"),
        ("Captcha shown", "", "challenge"),
        ("No blog in this list", "", None),
    ]:
        set_adapter_result(shop, {"error": error, "hint": hint})
        assert shop.get_failure_reason(SHOP, "buy") == reason, error


@pytest.mark.parametrize(
    "rows",
    [list(range(250)), [{"text": "长" * 3000}] * 15, '文🎭\n"' * 30_000],
    ids=["many", "large", "text"],
)
def test_large_result_is_paginated_in_its_own_shape_from_one_run(shop, rows):
    set_adapter_result(shop, {"status": "ok", "page": {"rows": rows}})
    first_chunk, *remaining_chunks = shop.read_chunks(SHOP, "buy", limit=100)

    joined_rows = first_chunk["page"]["rows"]
    for part in remaining_chunks:
        assert part["status"] == "ok"
        joined_rows += part["page"]["rows"]
    assert remaining_chunks
    assert joined_rows == rows
    assert shop.tab.evaluate_js("runs") == 1


def test_items_are_paginated_by_the_call_limit(shop):
    set_adapter_result(shop, {"items": list(range(5)), "note": "a longer member than the list"})
    assert [part["items"] for part in shop.read_chunks(SHOP, "buy", limit=2)] == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize(
    "result",
    [
        {"a": list(range(101)), "b": list(range(101))},
        [{"body": "x" * 70_000}],
        {"a": "x" * 40_000, "b": "y" * 40_000},
    ],
    ids=["two lists", "one large item", "two texts"],
)
def test_other_large_results_are_paginated_as_json_text_from_one_run(shop, result):
    set_adapter_result(shop, result)
    assert json.loads("".join(part["jsonText"] for part in shop.read_chunks(SHOP, "buy"))) == result
    assert shop.tab.evaluate_js("runs") == 1


def test_evicted_result_fails_without_running_again(shop):
    set_adapter_result(shop, {"items": [1, 2]})
    cursors = [shop.call_operation(SHOP, "buy", limit=1)["result"]["pagination"]["cursor"] for _ in range(33)]
    assert shop.get_failure_reason(SHOP, "buy", cursor=cursors[0]) == "not_found"
    assert shop.read_data(SHOP, "buy", cursor=cursors[1]) == {"items": [2]}
    assert shop.tab.evaluate_js("runs") == 33


def test_input_defaults_are_applied_and_output_is_not_validated(notes):
    assert notes.read_data(NOTES, "get_input") == {"size": 7}
    assert notes.read_data(NOTES, "get_input", size=2) == {"size": 2}


def test_error_categories_are_mapped_to_reasons_with_unknown_certainty(notes):
    for category, reason in [("auth", "login_required"), ("rate_limit", "rate_limited"), ("internal", None)]:
        assert notes.get_failure_reason(NOTES, "fail", category=category, code="not_found") == reason
    assert notes.call_operation(NOTES, "fail")["certainty"] == "unknown"


def test_tool_does_not_run_until_its_adapter_is_ready(notes):
    notes.tab.evaluate_js("window.loggedOut = true")
    assert notes.get_failure_reason(NOTES, "fail") == "login_required"
    assert notes.tab.evaluate_js("window.runs") is None


def test_running_tool_reports_progress_and_cannot_be_cancelled(notes):
    host = notes.host
    started_execution = host.run_command(
        "invoke_plugin_operation", pluginId=NOTES, operationId="slow", input={}
    )
    notes.tab.wait_for("Boolean(window.finish)")
    wait_until(
        lambda: (
            host.run_command("get_plugin_execution", id=started_execution["executionId"]).get("progress")
            == 25
        )
    )
    assert (
        host.send_command("cancel_plugin_execution", id=started_execution["executionId"])["errorCode"]
        == "not_cancellable"
    )

    notes.tab.evaluate_js("finish()")
    assert (
        host.run_command("get_plugin_execution", id=started_execution["executionId"], waitSeconds=50)["state"]
        == "succeeded"
    )


def test_excluded_page_does_not_load_the_adapter(notes, port):
    notes.tab.navigate_to(f"http://app.notes.test:{port}/private/")
    assert notes.tab.evaluate_js("window.__openTabs") is None


def test_url_setting_applies_only_to_its_own_origin(harness, port):
    origin = f"http://own.test:{port}"
    harness.host.run("plugin", "sites", "notes", "--add", "own.test")
    harness.load_url(origin, NOTES)
    assert harness.read_data(NOTES, "get_config") == {
        "config": {"instanceUrl": origin},
        "valueAtLoad": "first",
    }

    harness.host.run("plugin", "config", "notes", f"instanceUrl={origin}/base", "team=blue")
    harness.load_url(origin, NOTES)
    assert harness.read_data(NOTES, "get_config")["config"] == {
        "instanceUrl": f"{origin}/base",
        "team": "blue",
    }
    harness.load_url(f"http://notes.test:{port}/", NOTES)
    assert harness.read_data(NOTES, "get_config")["config"] == {"team": "blue"}
