"""The arguments, envelopes and exit codes of `hostactors cli …`."""

import json
import signal

CALL = {"pluginId": "test.shop", "operationId": "list", "input": {}}


def run_json_command(host, *argv, **arguments):
    completed_process = host.run("cli", *argv, "--args", json.dumps(arguments), check=False)
    assert (
        bool(completed_process.stdout)
        == (completed_process.returncode == 0)
        != bool(completed_process.stderr)
    )
    return completed_process.returncode, json.loads(completed_process.stdout or completed_process.stderr)


def test_invoke_returns_an_execution_with_the_contract_fields(shop):
    code, envelope = run_json_command(shop, "operations", "invoke", **CALL)
    assert (code, envelope["code"], envelope["message"]) == (0, 1, "ok")
    flags = ("--id", envelope["data"]["executionId"], "--wait-seconds", 30)
    execution = run_json_command(shop, "operations", "execution", *flags)[1]["data"]
    assert execution["result"]["pagination"] == {
        "cursor": "",
        "hasMore": False,
        "count": 3,
        "truncated": False,
    }
    assert set(execution) == {
        *("executionId", "index", "pluginId", "pluginVersion", "operationId", "pageSessionId", "revision"),
        *("source", "state", "certainty", "progress", "cancelRequested", "cancelConfirmed", "resultStatus"),
        *("result", "resultProjection", "resultExpiresAt", "createdAt", "updatedAt", "startedAt"),
        *("acceptedAt", "deadline", "resourceIds", "downloadTaskIds", "artifactIds", "readOnly"),
    }
    assert run_json_command(shop, "operations", "cancel", id=execution["executionId"])[1]["data"] is None


def test_batch_reports_counts_and_paginates_items(shop):
    failing_call = CALL | {"operationId": "fail"}
    batch = run_json_command(shop, "operations", "batch", items=[CALL, failing_call, CALL], waitSeconds=30)[
        1
    ]["data"]
    assert batch["counts"] == {"succeeded": 2, "failed": 1}
    page = run_json_command(shop, "operations", "batch-get", id=batch["batchId"], offset=1, limit=1)[1][
        "data"
    ]
    assert ([item["index"] for item in page["items"]], page["total"], page["hasMore"]) == ([1], 3, True)


def test_unknown_keys_nulls_blanks_and_out_of_range_values_exit_2(shop):
    for invalid_arguments in (
        {"extra": 1},
        {"cursor": None},
        {"pageSessionId": " "},
        {"limit": 101},
        {"limit": True},
    ):
        code, envelope = run_json_command(shop, "operations", "invoke", **CALL, **invalid_arguments)
        assert (code, envelope["errorCode"]) == (2, "invalid_arguments"), invalid_arguments
    assert run_json_command(shop, "operations", "list", "--timeout", "6m")[0] == 2
    assert run_json_command(shop, "operations", "nonsense")[0] == 2
    code, envelope = run_json_command(shop, "operations", "get", pluginId="test.shop", operationId="hidden")
    assert (code, envelope["errorCode"]) == (1, "not_found")


def test_timeout_applies_to_the_request_and_not_the_execution(shop, site):
    write_call = CALL | {"operationId": "write", "input": {"hang": True}, "waitSeconds": 30}
    code, envelope = run_json_command(shop, "operations", "invoke", "--timeout", "200ms", **write_call)
    assert (code, envelope["errorCode"]) == (3, "outcome_unknown")
    site.wait_for_write()
    assert run_json_command(shop, "operations", "history", state="running")[1]["data"]["total"] == 1


def test_session_file_selects_the_host_and_a_stale_token_exits_3(shop, no_host, tmp_path):
    assert (
        run_json_command(no_host, "operations", "sessions", "--session-file", shop.home / "session.json")[0]
        == 0
    )
    (tmp_path / "stale.json").write_text(json.dumps(shop.session | {"token": "old"}))
    code, envelope = run_json_command(
        no_host, "operations", "sessions", f"--session-file={tmp_path / 'stale.json'}"
    )
    assert (code, envelope["errorCode"]) == (3, "unauthorized")


def test_json_command_does_not_start_a_host(no_host):
    code, envelope = run_json_command(no_host, "operations", "list")
    assert (code, envelope["errorCode"]) == (3, "unavailable")
    assert not no_host.home.exists()


def test_unmatched_fields_are_reported(shop):
    for total, expected in ((2, ["titel", "id.value"]), (0, None)):
        call = CALL | {"input": {"total": total}, "fields": ["id", "titel", "id.value"], "waitSeconds": 30}
        code, envelope = run_json_command(shop, "operations", "invoke", **call)
        assert (code, envelope["data"]["result"].get("unmatchedFields")) == (0, expected)
        assert ("titel" in envelope["message"]) == bool(expected)

    items = [CALL, CALL | {"operationId": "echo", "input": {"text": "a"}}]
    _, envelope = run_json_command(
        shop, "operations", "batch", items=items, fields=["id", "text", "titel"], waitSeconds=30
    )
    assert 'in the result: ["titel"].' in envelope["message"]


def test_ctrl_c_during_a_write_reports_outcome_unknown(shop, site):
    write_call = CALL | {"operationId": "write", "input": {"hang": True}, "waitSeconds": 30}
    process = shop.spawn_cli("cli", "operations", "invoke", "--args", json.dumps(write_call))
    site.wait_for_write()
    process.send_signal(signal.SIGINT)
    stderr = process.communicate()[1]
    assert (process.returncode, json.loads(stderr)["errorCode"]) == (3, "outcome_unknown")
