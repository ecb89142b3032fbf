"""Scenarios that together run every command, for `bench.interfaces` to time. They are repeatable.

`send(name, label_suffix, **arguments)` sends a registry command and returns its data. `run_cli(*argv)` runs a
shell command and returns its output.
"""

import base64
import json
import secrets
import time

from bench.harness import get_plugin_id
from hostactors.limits.calls import CALL_LIMITS
from tests.support.console_plugins import GALLERY, NOTES

BENCH_PLUGIN_ID = get_plugin_id(0)
WAIT = {"waitSeconds": 30}
#: Maps each command to the reason why it is not timed.
NOT_TIMED = {
    "revoke_extension": "needs a paired browser",
    "stop_host": "is timed as `stop`",
    "demo": "only runs other commands",
    "serve": "runs until it is stopped; `catalogue` times its start",
    "plugin dev": "runs until it is stopped",
    "plugin login": "waits for a scan; its commands are timed",
}


def make_request(operation, plugin=BENCH_PLUGIN_ID, **values):
    return {"pluginId": plugin, "operationId": operation, "input": values, "limit": CALL_LIMITS.items_max}


def run_tool_commands(send, fixture):
    invoke = "invoke_plugin_operation"
    for operation in ("noop", "write"):
        send(invoke, operation, **make_request(operation), **WAIT)
    send(invoke, "32 KB in", **make_request("echo", GALLERY, text="x" * 32_000), **WAIT)
    send(invoke, "two fields of 55 KB", **make_request("large"), **WAIT, fields=["id", "url"])
    execution = send(invoke, "55 KB out", **make_request("large"), **WAIT)["executionId"]
    send("get_plugin_execution", "55 KB", id=execution)
    send("cancel_plugin_execution", id=execution)
    batch = send(
        "invoke_plugin_batch", "32", items=[make_request("noop")] * CALL_LIMITS.batch_items_max, **WAIT
    )
    send("get_plugin_batch", "32", id=batch["batchId"])
    send("cancel_plugin_batch", "32", id=batch["batchId"])

    total = send("list_plugin_executions")["total"]
    send("list_plugin_executions", "last 100", offset=max(total - 100, 0), limit=100)
    send("list_plugin_executions", "a rare operation", operationId="resolve")
    send("list_plugin_operations")
    send("list_plugin_operations", "query", query="search wiki")
    send("get_plugin_operation", pluginId=BENCH_PLUGIN_ID, operationId="search")
    send("list_page_sessions")

    total = send("list_resources")["total"]
    send("list_resources", "last 100", offset=max(total - 100, 0))
    send("list_resources", "5,000", limit=5000)
    send("get_artifact", id=fixture.artifact)
    send("read_text_artifact", "32 KiB", id=fixture.artifact)
    send("list_downloads")
    task = send("create_download", resourceId=fixture.endless_resource)["id"]
    for verb in ("get", "pause", "resume", "cancel", "retry", "cancel"):
        send(f"{verb}_download", id=task)


def run_automation_commands(send, fixture):
    for name in ("get_status", "diagnose", "route_status", "get_download_folder", "list_bots"):
        send(name)
    send("open_page", url=fixture.url)
    send("resolve_plugin_id", plugin="gallery")
    send("resolve_operation", plugin="gallery", operation="search")
    keyed_call = {"pluginId": BENCH_PLUGIN_ID, "operationId": "write", "idempotencyKey": secrets.token_hex(8)}
    send("invoke_plugin_operation", "keyed write", **keyed_call, input={}, **WAIT)
    for verb in ("find", "recover"):
        send(f"{verb}_plugin_execution", **keyed_call)
    send("get_resource", id=fixture.resource)
    send("list_bot_tools")
    send("invoke_bot_tool", pluginId=NOTES, tool="greet", input={"name": "Ada"})
    session = send("open_session", actor={"chatId": 1})
    session_arguments = {"sessionId": session["sessionId"]}
    send("list_session_tools", **session_arguments)
    send(
        "call_session_tool", **session_arguments, name=session["tools"][0]["name"], arguments={"name": "Ada"}
    )
    send("close_session", **session_arguments)


def run_admin_commands(send, fixture):
    def apply_review(review):
        send("apply_plugin_review", reviewId=review["reviewId"], trustHostAccess=True)

    spare_plugin = {"pluginId": "test.spare"}
    send(
        "discard_plugin_review",
        reviewId=send("review_plugin_install", source=fixture.write_spare_plugin(1))["reviewId"],
    )
    apply_review(send("review_plugin_install", source=fixture.write_spare_plugin(1)))
    apply_review(send("review_plugin_update", **spare_plugin, source=fixture.write_spare_plugin(2)))
    apply_review(send("review_plugin_rollback", **spare_plugin))
    send("change_plugin_sites", **spare_plugin, add=["more.test"])
    send("save_plugin_settings", **spare_plugin, values={"size": 2})
    for name in ("get_plugin", "reload_plugin_tabs", "read_plugin_journal"):
        send(name, **spare_plugin)
    send("set_plugin_enabled", **spare_plugin, enabled=False)
    send("remove_plugin", **spare_plugin)
    for name in ("list_plugins", "list_jobs", "list_bot_plugins", "pair_extension", "create_console_link"):
        send(name)
    send("get_page_socket", origin="http://site.test")
    send("set_download_folder", folder="")
    send("create_download_at", resourceId=fixture.resource, path=f"{fixture.make_temporary_path()}.bin")

    send("add_bot", name="spare")
    send("set_telegram_token", bot="spare", token=fixture.telegram_token)
    notes = {"bot": "spare", "pluginId": NOTES}
    state = send("get_bot_plugin", **notes)
    preconditions = {"expectedRevision": state["revision"], "manifestHash": state["manifestHash"]}
    preconditions["expectedRevision"] = send("save_bot_plugin", **notes, **preconditions, enabled=True)[
        "revision"
    ]
    send("check_bot_plugin", "starts Node", **notes)
    send("get_plugin_output", **notes)
    login_id = send("start_login", **notes, **preconditions)["id"]
    for name in ("get_login_qr", "poll_login", "cancel_login"):
        send(name, loginId=login_id)
    send("remove_bot", bot="spare")
    send("set_plugin_confinement", pluginId=NOTES, confined=True)

    for name in ("get_job", "cancel_job"):
        send(name, id=fixture.job)
    send("save_job_file", id=fixture.job, confirmed=True)
    part = base64.b64encode(bytes(2**20)).decode()
    send("upload_file", "1 MiB", uploadId="part", data=part, first=True, last=True)
    send(
        "process_file",
        "1 MiB",
        resourceId=fixture.resource,
        actionId="decrypt",
        path="a.bin",
        uploadId="part",
    )


def run_console_commands(send, fixture):
    for noun in ("automation", "retention", "plugin_directory"):
        send(f"get_{noun}")
    for noun in ("unfinished_executions", "active_downloads"):
        send(f"list_{noun}")
    send("wait_for_changes")
    hour_ms = 3_600_000
    send("get_call_statistics", since=int(1000 * time.time()) - 23 * hour_ms, bucketMs=hour_ms, buckets=24)
    send("get_page_obstacles", pluginId=BENCH_PLUGIN_ID, operationId="noop")
    send("set_retention", historyDays=7, resultHours=2)

    send("set_automation", pluginId=BENCH_PLUGIN_ID, mode="ask")
    pending_id = fixture.host.run_command("invoke_plugin_operation", **make_request("noop"))["executionId"]
    send("list_approvals")
    send("decide_approval", id=pending_id, approved=False)
    send("set_automation", pluginId=BENCH_PLUGIN_ID, mode="default")
    send("get_raw_error", id=pending_id)
    send("search_history_ids", prefix=pending_id[:8])

    [image_id] = fixture.resolve_file("still.png")["resourceIds"]
    task = fixture.host.run_command("create_download", resourceId=image_id, **WAIT)["id"]
    send("read_preview", downloadId=task)
    send("remove_download", id=task)
    send("remove_resources", ids=[image_id])


def run_final_console_commands(send, fixture):
    """Send the console commands that are slow to set up or cannot be repeated."""
    stalled_execution = fixture.host.run_command(
        "invoke_plugin_operation", **make_request("stall", GALLERY), **WAIT
    )
    send("free_lease", pageSessionId=stalled_execution["pageSessionId"])
    for scope in ("results", "history"):
        send("clean_history", scope, what=scope)
    send("lock_console")


def run_common_shell_commands(run_cli, fixture):
    call = ("call", BENCH_PLUGIN_ID)
    execution = json.loads(run_cli(*call, "noop", "--json"))["executionId"]
    run_cli(*call, "write")
    run_cli(*call, "search")
    run_cli(*call, "large", "--limit", "100")
    run_cli(*call, "large", "--limit", "100", "--format", "csv")
    run_cli("call", NOTES, "greet", "name=Ada")
    run_cli("show", execution)
    run_cli("cancel", execution)
    run_cli("open", fixture.url)
    run_cli("download", fixture.resource)
    for line in (
        *("status", "pages", "routes", "doctor", "console --print", "resources"),
        *("ops", "ops search wiki", "ops gallery search", "history", "history --limit 100"),
        *("plugin list", "bot list", "bot jobs list", "cli operations sessions"),
    ):
        run_cli(*line.split())


def run_rare_shell_commands(run_cli, fixture):
    run_cli("plugin", "install", fixture.write_spare_plugin(1), "--yes")
    run_cli("plugin", "update", "spare", fixture.write_spare_plugin(2), "--yes")
    for line in (
        *("plugin rollback spare --yes", "plugin sites spare --add more.test", "plugin config spare size=2"),
        *("plugin disable spare", "plugin enable spare", "plugin remove spare"),
        *("plugin unconfine notes", "plugin confine notes", "plugin test notes", "plugin output notes"),
        *("bot add spare", "bot token spare --clear", "bot remove spare --yes"),
        *("extension", "--version", "--help", "mcp --stdio", "mcp --stdio --read-only"),
    ):
        run_cli(*line.split())
    run_cli("bot", "jobs", "show", fixture.job)
    run_cli("bot", "jobs", "cancel", fixture.job, exit_code=1)
    run_cli("bot", "jobs", "save", fixture.job, "--yes")
    run_cli("plugin", "process-file", fixture.resource, "decrypt", f"{fixture.write_spare_plugin(1)}/page.js")

    draft_directory = fixture.make_temporary_path()
    for verb in ("create", "types", "lint", "pack"):
        run_cli("plugin", verb, draft_directory)
    run_cli("plugin", "replay", draft_directory, f"{draft_directory}/tests/fixture.json")
