"""Tests the commands `call`, `ops`, `pages`, `history`, `show` and `cancel`."""

import csv
import io
import json
import math
import re
import signal
import subprocess
import threading

import pytest

from hostactors.client import AsyncClient, RefusedError
from tests.support.hosts import HOSTACTORS
from tests.support.terminals import open_terminal, run_on_terminal


def parse_json_lines(completed):
    return [json.loads(line) for line in completed.stdout.splitlines()]


def test_pipe_output_is_one_json_line_per_item(shop):
    completed_process = shop.run("call", "shop", "list", "total=2")
    assert parse_json_lines(completed_process) == [{"id": 0, "title": "Item 0"}, {"id": 1, "title": "Item 1"}]
    assert completed_process.stderr == ""


def test_terminal_output_has_a_progress_bar_and_a_table(shop):
    output = run_on_terminal(shop, "call", "shop", "list")
    assert "title" in output
    assert "2   Item 2" in output

    with open_terminal(shop, "call", "shop", "write", "hang=true") as (call, read_output):
        output = ""
        while " 40% running" not in output:
            output += (chunk := read_output())
            assert chunk, output
        call.send_signal(signal.SIGINT)
        assert "cancelled" in "".join(iter(read_output, ""))


def test_arguments_are_parsed_by_schema_type(shop):
    pairs = ["text=007", "COUNT= 7", "flag=Yes", "tags=a", "tags=b=c", 'box={"a": 1}']
    assert parse_json_lines(shop.run("call", "shop", "echo", *pairs)) == [
        {"text": "007", "count": 7, "flag": True, "tags": ["a", "b=c"], "box": {"a": 1}}
    ]


def test_input_is_read_from_a_file_or_stdin_and_overridden_by_arguments(shop, tmp_path):
    (tmp_path / "in.json").write_bytes('\ufeff{"text": "中",\r\n "count": 1}\r\n'.encode())
    completed_process = shop.run("call", "shop", "echo", "--input", "in.json", "count=2", cwd=tmp_path)
    assert parse_json_lines(completed_process) == [{"text": "中", "count": 2}]
    assert parse_json_lines(shop.run("call", "shop", "echo", "--input", "-", input='{"count": 3}')) == [
        {"count": 3}
    ]


def test_invalid_arguments_report_the_cause_and_next_step(shop, tmp_path):
    (tmp_path / "wide.json").write_text("{}", "utf-16")
    (tmp_path / "decimal.json").write_text('{"count": 1.0000000000000001}')
    (tmp_path / "duplicate.json").write_text('{"count": 1, "count": 2}')
    (tmp_path / "empty.json").write_text("")
    (tmp_path / "fenced.json").write_text("```json\n{}\n```")
    cases = [
        (["echo", "count=many"], 2, "count: must be a whole number", "hostactors ops"),
        (["echo", "count=1234567890123456789"], 2, "count is a number that JavaScript", "use a string"),
        (["echo", "--input", tmp_path / "decimal.json"], 1, "input.count is a number", "use a string"),
        (["echo", "--input", tmp_path / "duplicate.json"], 2, "count", "Write it like"),
        (["echo", "--input", tmp_path / "empty.json"], 2, "it is empty", "Write it like"),
        (["echo", "--input", tmp_path / "fenced.json"], 2, "Markdown code fence", "Write it like"),
        (["echo", "hello"], 2, "name=value", "Quote"),
        (["echo", "count=1", "count=2"], 2, "given twice", "hostactors ops"),
        (["echo", "--input", tmp_path / "absent"], 2, "No such file", "Check the path"),
        (["echo", "--input", tmp_path / "wide.json"], 2, "not UTF-8", "Save it as UTF-8"),
        (["write", "--key", ""], 2, "after --key is empty", "shell variable"),
        (["write", "--key= "], 2, "after --key is empty", "shell variable"),
        (["echo", "--input", ""], 2, "after --input is empty", "shell variable"),
        (["echo", "--limit", "0"], 2, "--limit", "hostactors call --help"),
        (["echo", "colour=red"], 1, "input.colour is not a known field", "hostactors ops test.shop echo"),
        (["echo", "text=" + "x" * 40_000], 1, "32768", "Send less"),
        (["nothing"], 1, "no operation nothing", "hostactors ops"),
        (["hidden"], 1, "Automation is off", "hostactors console"),
        (["account"], 1, "needs a login", "hostactors open"),
        (["list", "--page", "0" * 32], 1, "No tab with the ID", "hostactors pages"),
    ]
    for argv, code, cause, next_step in cases:
        completed_process = shop.run("call", "shop", *argv, check=False)
        assert (
            completed_process.returncode,
            completed_process.stdout,
            completed_process.stderr.count("\n"),
        ) == (code, "", 1), completed_process
        assert cause in completed_process.stderr
        assert next_step in completed_process.stderr


def test_json_flag_prints_the_error_envelope_on_stderr(shop):
    completed_process = shop.run("call", "nowhere", "list", "--json", check=False)
    assert (completed_process.returncode, completed_process.stdout) == (1, "")
    assert json.loads(completed_process.stderr) | {"message": ""} == {
        "code": 0,
        "message": "",
        "errorCode": "operation_unavailable",
    }


def test_call_requires_exactly_one_eligible_page(shop, browser, site):
    second_tab = browser.open_tab(site.url)
    pages = [page["pageSessionId"] for page in shop.wait_for_pages(2)]
    refused_process = shop.run("call", "shop", "list", check=False)
    assert "--page" in refused_process.stderr
    assert all(page in refused_process.stderr for page in pages)
    assert shop.run_json("call", "shop", "list", "--page", pages[1])["pageSessionId"] == pages[1]

    shop.tab.close()
    second_tab.close()
    shop.wait_for_pages(0)
    assert "hostactors open http://127.0.0.1:PORT" in shop.run("call", "shop", "list", check=False).stderr


def test_short_plugin_ids_and_id_prefixes_work_over_http(shop):
    [page] = shop.wait_for_pages()
    call = {
        "pluginId": "shop",
        "operationId": "list",
        "input": {},
        "pageSessionId": page["pageSessionId"][:8],
    }
    batch = shop.run_command("invoke_plugin_batch", items=[call], waitSeconds=30)
    [execution] = shop.run_command("get_plugin_batch", id=batch["batchId"][:8])["items"]
    assert (execution["pluginId"], execution["state"]) == ("test.shop", "succeeded")
    assert (
        shop.run_json("show", execution["executionId"][:8].upper())["executionId"] == execution["executionId"]
    )


async def test_inexact_number_is_rejected_by_every_interface(shop):
    call = {"pluginId": "shop", "operationId": "echo", "input": {"count": 1234567890123456789}}
    assert shop.send_command("invoke_plugin_operation", **call)["errorCode"] == "invalid_input"
    async with shop.connect_mcp() as client:
        reply = await client.call_tool("invoke_plugin_operation", call)
    assert "input.count is a number that JavaScript cannot hold" in reply.structured_content["message"]
    async with AsyncClient(shop.home) as client:
        for count, expected in [(2**53, "cannot hold"), (math.nan, "not JSON")]:
            with pytest.raises(RefusedError, match=expected):
                await client.call("shop", "echo", {"count": count})
        assert (await client.call("shop", "echo", {"count": 2**53 - 1})).data == {"count": 2**53 - 1}


async def test_short_plugin_id_does_not_bypass_read_only_mcp(shop, site):
    async with shop.connect_mcp("--read-only") as client:
        call = {"pluginId": "shop", "operationId": "write", "input": {}}
        reply = await client.call_tool("invoke_plugin_operation", call)
    assert reply.structured_content["errorCode"] == "forbidden"
    assert not site.consume_write()


def test_empty_csv_has_the_header_from_the_schema(shop):
    assert shop.run("call", "shop", "list", "total=0", "--format", "csv").stdout == "id,title\n"


def test_pages_option_follows_cursors_and_prints_the_next_cursor(shop):
    completed_process = shop.run("call", "shop", "list", "total=7", "--limit", 2, "--pages", 3)
    assert [item["id"] for item in parse_json_lines(completed_process)] == list(range(6))
    cursor = completed_process.stderr.split("--cursor ")[1][:32]
    last_process = shop.run("call", "shop", "list", "total=7", "--cursor", cursor)
    assert (parse_json_lines(last_process), last_process.stderr) == ([{"id": 6, "title": "Item 6"}], "")


def test_site_text_is_sanitized_for_terminal_and_csv(shop):
    title = "=cmd|'x'\x1b]0;owned\x07\x9b2J[red]"
    assert not {"\x07", "\x9b"} & set(
        output := run_on_terminal(shop, "call", "shop", "list", f"title={title}")
    )
    assert "\x1b]" not in output
    assert "[red]" in output
    rows = list(
        csv.reader(io.StringIO(shop.run("call", "shop", "list", f"title={title}", "--format", "CSV").stdout))
    )
    assert rows[:2] == [["id", "title"], ["0", "'=cmd|'x']0;owned2J[red]"]]
    piped_process = shop.run("call", "shop", "list", f"title={title}")
    assert piped_process.stdout.isascii()
    assert parse_json_lines(piped_process)[0]["title"] == title


def test_typed_failure_exits_1_without_the_raw_error(shop):
    completed_process = shop.run("call", "shop", "fail", "code=rate_limited", check=False)
    assert completed_process.returncode == 1
    assert "limiting requests" in completed_process.stderr
    as_json = shop.run("call", "shop", "fail", "code=rate_limited", "--json", check=False)
    assert json.loads(as_json.stdout)["reason"] == "rate_limited"
    assert "own words" not in completed_process.stderr + as_json.stdout + shop.log


def test_idempotency_key_runs_a_call_once(shop, site):
    first_result, second_result = (shop.run_json("call", "shop", "write", "--key", "once") for _ in range(2))
    assert first_result["executionId"] == second_result["executionId"]
    site.wait_for_write()
    assert not site.consume_write()


def test_interrupt_cancels_a_write_and_exits_4(shop, site):
    call = shop.spawn_cli("call", "shop", "write", "hang=true", "--json")
    site.wait_for_write()
    call.send_signal(signal.SIGINT)
    execution = json.loads(call.communicate()[0])
    assert (execution["state"], execution["cancelConfirmed"], call.returncode) == ("cancelled", True, 4)


@pytest.mark.parametrize(("operation", "expected_code"), [("stepWrite", 4), ("stepRead", 130)])
def test_second_interrupt_stops_waiting(shop, site, operation, expected_code):
    request_received, may_respond = threading.Event(), threading.Event()

    def block_step(step):
        request_received.set()
        may_respond.wait(60)
        return ""

    site.run_step = block_step
    with shop.spawn_cli("call", "shop", operation) as process:
        try:
            assert request_received.wait(60)
            process.send_signal(signal.SIGINT)
            assert "Press Ctrl-C again" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == expected_code
            assert ("may have had an effect" in process.stderr.read()) == (expected_code == 4)
        finally:
            may_respond.set()


def test_cancel_stops_a_running_call_and_history_lists_it(shop, site):
    call = shop.spawn_cli("call", "shop", "write", "hang=true")
    site.wait_for_write()
    (running_execution,) = shop.run_json("history", "--plugin", "shop", "--state", "running")["items"]
    assert "may have had an effect" in shop.run("cancel", running_execution["executionId"]).stdout
    assert "cancelled" in call.communicate()[1]
    assert "certainty: unknown" in shop.run("show", running_execution["executionId"]).stdout
    assert shop.run("history").stdout.splitlines()[1].startswith(running_execution["executionId"])


def test_tab_closed_during_a_write_exits_4(shop, site):
    call = shop.spawn_cli("call", "shop", "write", "hang=true")
    site.wait_for_write()
    shop.tab.close()
    assert "may have had an effect" in call.communicate()[1]
    assert call.returncode == 4


def test_call_recovers_its_execution_after_a_host_crash(shop, site):
    call = shop.spawn_cli("call", "shop", "write", "hang=true", "--json")
    site.wait_for_write()
    shop.kill()
    execution = json.loads(call.communicate()[0])
    assert (execution["errorCode"], execution["certainty"], call.returncode) == (
        "host_restarted",
        "unknown",
        4,
    )
    assert not site.consume_write()


@pytest.mark.parametrize("cycle_length", [1, 3])
def test_pages_stops_at_a_cursor_cycle_without_printing_a_duplicate(shop, cycle_length):
    completed_process = shop.run("call", "shop", "cycle", f"count={cycle_length}", "--pages", 20, check=False)
    assert (completed_process.returncode, parse_json_lines(completed_process)) == (
        1,
        [{"count": index} for index in range(cycle_length)],
    )
    assert "already followed" in completed_process.stderr


def test_handler_error_is_printed_only_on_a_terminal(shop):
    assert "The page's error (untrusted text): " in (output := run_on_terminal(shop, "call", "shop", "fail"))
    assert "the page's own words" in output
    piped_stderr = shop.run("call", "shop", "fail", check=False).stderr
    assert "own words" not in piped_stderr
    assert "own words" in run_on_terminal(shop, "show", piped_stderr.split("`hostactors show ")[1][:32])


def test_site_message_is_escaped_and_marked_and_the_delay_is_named(shop):
    completed_process = shop.run("call", "shop", "fail", "code=throttled", check=False)
    assert r"Site message (untrusted): 'Slow\x1b[2J down'." in completed_process.stderr
    assert "a delay of 1 s" in completed_process.stderr


def test_key_runs_a_call_that_did_not_start_but_not_one_that_was_cancelled(shop, site, browser):
    shop.client.call("test.shop", "write", {"hang": True}, wait=False)
    site.wait_for_write()
    queued_calls = {
        key: shop.client.call("test.shop", "write", key=key, wait=False) for key in ("a", "b", "c")
    }
    shop.client.cancel(queued_calls["c"].execution_id)
    shop.tab.close()
    assert shop.client.wait(queued_calls["b"].execution_id).certainty == "not_started"
    shop.wait_for_pages(0)
    browser.open_tab(site.url)
    shop.wait_for_pages()

    arguments = {"pluginId": "test.shop", "operationId": "write", "input": {}, "idempotencyKey": "a"}
    replay = shop.run_json("cli", "operations", "invoke", "--args", json.dumps(arguments))
    assert replay["data"]["executionId"] == queued_calls["a"].execution_id
    assert "add resubmitIfNotStarted: true" in replay["message"]
    cancelled_process = shop.run("call", "shop", "write", "--key", "c", check=False)
    assert (cancelled_process.returncode, "use a new key" in cancelled_process.stderr) == (1, True)
    assert not site.consume_write()

    shop.run("call", "shop", "write", "--key", "a")
    shop.client.call("test.shop", "write", key="b")
    assert [site.consume_write() for _ in range(3)] == [True, True, False]


def test_output_error_exits_4_after_a_write_and_1_after_a_read(shop):
    for operation, expected_code in (("write", 4), ("list", 1)):
        with open("/dev/full", "wb") as full_device:
            argv = [HOSTACTORS, "call", "shop", operation]
            completed_process = subprocess.run(
                argv, env=shop.env, stdout=full_device, stderr=subprocess.PIPE, text=True
            )
        assert (completed_process.returncode, "Cannot write the output" in completed_process.stderr) == (
            expected_code,
            True,
        )


def test_closed_output_stream_does_not_fail_a_write(shop, site):
    site.run_step = lambda step: "none"
    for redirection in (">&-", "2>&-"):
        argv = ["sh", "-c", f'"$0" call shop stepWrite {redirection}', HOSTACTORS]
        result = subprocess.run(argv, env=shop.env, capture_output=True, text=True)
        assert result.returncode == 0, result


def get_resume_options(result):
    return re.search(r"Continue with `(.+?)`", result.stderr)[1].split()


def test_continuing_a_paged_write_and_repeating_its_key_runs_each_page_once(shop, site):
    requested_steps = []
    site.run_step = lambda step: requested_steps.append(step) or "none"
    first_page = shop.run("call", "shop", "stepWrite", "--key", "continued")
    assert "--pages" not in first_page.stderr
    shop.run("call", "shop", "stepWrite", *get_resume_options(first_page), "--pages", 5)
    shop.run("call", "shop", "stepWrite", "--key", "continued", "--pages", 5)
    assert requested_steps == [0, 1, 2]


def test_page_that_failed_without_an_effect_names_its_cursor(shop, site):
    responses = iter(["none", "reject", "none", "none"])
    site.run_step = lambda step: next(responses)
    rejected_process = shop.run("call", "shop", "stepWrite", "--key", "rejected", "--pages", 5, check=False)
    assert (rejected_process.returncode, "and a new `--key`" in rejected_process.stderr) == (4, True)
    resumed_process = shop.run(
        "call", "shop", "stepWrite", *get_resume_options(rejected_process), "--pages", 5
    )
    assert resumed_process.stdout.split() == ['{"count":1}', '{"count":2}']


def test_recover_exits_4_if_earlier_pages_wrote_and_1_if_nothing_started(shop):
    scope = ("test.shop", "write", "unused key")
    completed_process = shop.run("recover", "--paged", "--earlier-write-count=2", *scope, check=False)
    assert completed_process.returncode == 4
    assert "Pages 1 to 2 have already run" in completed_process.stderr
    assert "safe" not in completed_process.stderr
    assert shop.run("recover", *scope, check=False).returncode == 1


def test_empty_history_page_reports_the_reason(shop):
    shop.run("call", "shop", "list")
    assert "lower --offset" in shop.run("history", "--offset", 9000).stderr
    assert "No execution matches" in shop.run("history", "--plugin", "other", "--state", "Failed").stderr
    assert "timed_out" in shop.run("history", "--state", "timeout", check=False).stderr


def test_stop_reports_host_stopped_to_a_waiting_call(shop, site):
    call = shop.spawn_cli("call", "shop", "write", "hang=true", "--json")
    site.wait_for_write()
    shop.stop()
    assert json.loads(call.communicate()[0])["errorCode"] == "host_stopped"
    assert shop.run("status", check=False).returncode == 3


def test_ops_and_pages_list_operations_and_page_sessions(shop):
    assert "hidden" not in shop.run("ops").stdout
    assert shop.run_json("ops", "stock")[0]["operationId"] == "list"
    assert "hostactors call test.shop echo 'text=two words'" in shop.run("ops", "Shop", "Echo").stdout
    assert "\ttest.shop\tready\trequired\t" in shop.run("pages").stdout
