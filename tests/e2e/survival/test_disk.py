"""Tests what is written to the data directory, and recovery from process and disk failures."""

import base64
import hashlib
import json
import random
import resource

import trio

from tests.e2e.survival.kill_run import TAB_COUNT, KillRun
from tests.e2e.survival.site import PLUGIN_ID, make_request


def test_sigkill_causes_no_duplicate_write_lost_execution_or_false_not_started(host, site, open_tab):
    for _ in range(TAB_COUNT):
        open_tab()
    kill_run = KillRun(host, site, random.Random(0))
    for _ in range(3):
        kill_run.kill_and_verify()
    assert kill_run.verify_writes()["succeeded, confirmed, written 1 times"] >= 3


def test_disk_write_failure_refuses_calls_and_recovers_without_a_restart(host, site, open_tab):
    _, page = open_tab()

    def submit_write(token):
        return host.send_command(
            "invoke_plugin_operation", **make_request("write", page, token, waitSeconds=50)
        )

    earlier_write = submit_write("before")["data"]
    # With a file size limit of 0, every file write fails, as on a full disk.
    limits = resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        assert submit_write("refused")["errorCode"] == "storage_unavailable"
        assert host.run_command("get_plugin_execution", id=earlier_write["executionId"]) == earlier_write
    finally:
        resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, limits)
    assert submit_write("after")["data"]["state"] == "succeeded"
    assert site.writes == ["before", "after"]


def list_encodings(text):
    text_bytes = text.encode()
    digests = [hashlib.new(name, text_bytes).digest() for name in ("md5", "sha1", "sha256")]
    # The Base64 encoding depends on the text's offset modulo 3.
    shifted_encodings = [base64.b64encode(text_bytes[byte_offset:])[:-4] for byte_offset in range(3)]
    return [
        text_bytes,
        text.encode("utf-16-le"),
        *shifted_encodings,
        *digests,
        *(encoding.hex().encode() for encoding in [text_bytes, *digests]),
    ]


async def call_by_mcp(host, arguments):
    async with host.connect_mcp() as client:
        await client.call_tool("invoke_plugin_operation", arguments)
        await client.call_tool("invoke_plugin_operation", arguments | {"limit": arguments["input"]["plain"]})


def test_data_directory_contains_no_non_persistent_input_or_result(host, open_tab):
    _, page = open_tab()
    canary, key, persisted_value = (
        "canary-7f3a9c41d2e8b605",
        "key-5b1e0d9a77c3f248",
        "persisted-0c6d2f81a9e4b357",
    )
    value = {"persisted": persisted_value, "plain": canary, "apiKey": canary}
    value |= {"marked": {"child": canary}, "sensitive": {"child": canary}}

    def make_echo_request(token="", **fields):
        return make_request("echo", page, token) | {"input": value | {"token": token}} | fields

    def get_outcome(call):
        envelope = host.send_command("invoke_plugin_operation", **call, waitSeconds=50)
        return envelope.get("errorCode") or envelope["data"].get("errorCode") or envelope["data"]["result"]

    result = get_outcome(make_echo_request(idempotencyKey=key))
    assert result["data"]["plain"] == canary
    assert get_outcome(make_echo_request(cursor=result["pagination"]["cursor"]))["data"] == result["data"]
    assert get_outcome(make_echo_request("throw")) == "page_execution_failed"
    assert get_outcome(make_echo_request("break")) == "invalid_output"
    assert get_outcome(make_echo_request("other", idempotencyKey=key)) == "idempotency_conflict"
    assert get_outcome(make_echo_request(input={canary: canary})) == "invalid_input"
    batch = host.run_command(
        "invoke_plugin_batch", items=[make_echo_request()] * 2, idempotencyKey=key, waitSeconds=50
    )
    assert batch["counts"] == {"succeeded": 2}
    assert canary in host.run("call", PLUGIN_ID, "echo", f"plain={canary}", "--key", f"{key} again").stdout
    trio.run(call_by_mcp, host, make_echo_request(waitSeconds=50))

    canonical_input = json.dumps(make_echo_request()["input"], separators=(",", ":"), sort_keys=True)
    secrets = [canary, key, result["pagination"]["cursor"]]
    forbidden_encodings = [encoding for secret in secrets for encoding in list_encodings(secret)]
    forbidden_encodings.append(hashlib.sha256(canonical_input.encode()).digest())

    def assert_no_secret_on_disk():
        files = {
            str(path.relative_to(host.home)): path.read_bytes()
            for path in host.home.rglob("*")
            if path.is_file()
        }
        assert any(persisted_value.encode() in content for content in files.values()), (
            "the persisted field was not found"
        )
        assert "host.log" in files
        assert [
            name
            for name, content in files.items()
            if any(encoding in content for encoding in forbidden_encodings)
        ] == []

    # Search with the write-ahead log left by a crash, and again after recovery and a clean stop.
    host.kill()
    assert_no_secret_on_disk()
    host.start().stop()
    assert_no_secret_on_disk()
    host.start()
