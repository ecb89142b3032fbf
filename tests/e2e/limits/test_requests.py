"""On every transport, an oversized request gets a clear error, uses little memory and leaves the connection
usable.
"""

import json

import pytest
from msgspec import Raw

from hostactors.limits.calls import CALL_LIMITS
from hostactors.limits.interfaces import INTERFACE_LIMITS
from tests.e2e.limits.harness import PLUGIN_ID, make_echo_call, make_nested_json
from tests.support import transports

TRANSPORTS = [transports.connect_http, transports.connect_mcp_stdio, transports.connect_mcp_http]
MIB_MAX = 16
#: The standard JSON-RPC message, which the MCP SDK returns.
PARSE_ERROR = "Parse error"

#: Each case is the JSON of `input.text`, and substrings of which the error must contain one.
INPUTS = {
    "request": (
        json.dumps("x" * 10 * CALL_LIMITS.request_bytes_max),
        (str(CALL_LIMITS.request_bytes_max), "too large"),
    ),
    "input": (json.dumps("x" * 10 * CALL_LIMITS.input_bytes_max), (str(CALL_LIMITS.input_bytes_max),)),
    "depth 640": (make_nested_json(640), ("nested", PARSE_ERROR)),
    "depth 15000": (make_nested_json(15_000), ("nested", PARSE_ERROR)),
    "depth 25000": (make_nested_json(25_000), ("nested", "bytes", PARSE_ERROR)),
    "depth 1e6": (make_nested_json(10**6), ("nested", PARSE_ERROR)),
    "long number": ("9" * 100_000, ("range", PARSE_ERROR)),
    "huge number": ("1e999", ("range", "input.text", PARSE_ERROR)),
    "lone surrogate": (r'"\ud800"', ("character", PARSE_ERROR)),
}
ARGUMENTS = {
    "items": ("invoke_plugin_batch", {"items": [make_echo_call()] * 10 * CALL_LIMITS.batch_items_max}, "32"),
    "key": (
        "invoke_plugin_operation",
        make_echo_call(idempotencyKey="k" * 10 * CALL_LIMITS.key_bytes_max),
        "128",
    ),
    "limit": ("invoke_plugin_operation", make_echo_call(limit=10 * CALL_LIMITS.items_max), "100"),
    "wait": ("invoke_plugin_operation", make_echo_call(waitSeconds=10 * CALL_LIMITS.wait_seconds_max), "50"),
    "fields": ("invoke_plugin_operation", make_echo_call(fields=["a"] * 640), "64"),
    "name": ("invoke_plugin_operation", make_echo_call(pluginId="p" * 5120), "512"),
    "offset": ("list_plugin_executions", {"offset": 10 * CALL_LIMITS.history_records_max}, "10000"),
}


def assert_contains_any(message, expected_texts):
    assert any(text in message for text in expected_texts) and len(message) < 1000, message[:1000]


@pytest.mark.parametrize("connect", TRANSPORTS)
@pytest.mark.parametrize("case", INPUTS)
async def test_input_over_a_limit_is_refused(harness, connect, case):
    text, expected_texts = INPUTS[case]
    async with connect(harness.host) as send_command:
        with harness.assert_memory_growth(MIB_MAX):
            envelope = await send_command(
                "invoke_plugin_operation", make_echo_call(input={"text": Raw(text)})
            )
        assert_contains_any(envelope["message"], expected_texts)
        assert (await send_command("list_plugin_executions", {}))["data"]["total"] == 0


@pytest.mark.parametrize("case", INPUTS)
def test_input_file_over_a_limit_is_refused(harness, tmp_path, case):
    text, expected_texts = INPUTS[case]
    (tmp_path / "input.json").write_text(f'{{"text": {text}}}')
    with harness.assert_memory_growth(MIB_MAX):
        result = harness.host.run("call", PLUGIN_ID, "echo", "--input", tmp_path / "input.json", check=False)
    assert result.returncode in (1, 2)
    assert_contains_any(result.stderr, expected_texts)


def test_infinite_input_file_is_refused(harness):
    result = harness.host.run("call", PLUGIN_ID, "echo", "--input", "/dev/zero", check=False)
    assert_contains_any(result.stderr, [str(CALL_LIMITS.request_bytes_max)])


@pytest.mark.parametrize("connect", [*TRANSPORTS, transports.connect_shell])
async def test_argument_over_its_limit_is_refused_with_that_limit(harness, connect):
    async with connect(harness.host) as send_command:
        for command, arguments, limit in ARGUMENTS.values():
            with harness.assert_memory_growth(MIB_MAX):
                assert_contains_any((await send_command(command, arguments))["message"], [limit])


@pytest.mark.parametrize("connect", TRANSPORTS)
async def test_worst_case_request_within_the_size_limit_uses_bounded_memory(harness, connect):
    empty_lists = Raw("[" + "[]," * (CALL_LIMITS.request_bytes_max // 3 - 200) + "[]]")
    async with connect(harness.host) as send_command:
        with harness.assert_memory_growth(160):
            envelope = await send_command(
                "invoke_plugin_operation", make_echo_call(input={"text": empty_lists})
            )
    assert envelope["errorCode"] == "input_too_large"


async def test_oversized_chunked_body_is_refused(harness):
    async def generate_chunks():
        for _ in range(10 * CALL_LIMITS.request_bytes_max // 65536):
            yield b" " * 65536

    async with transports.create_http_client(harness.host) as client:
        for path in ("/api/get_status", "/mcp"):
            with harness.assert_memory_growth(MIB_MAX):
                assert (await client.post(path, content=generate_chunks())).status_code == 413


def test_oversized_request_does_not_affect_other_requests_on_its_relay(harness):
    def format_request(request_id, method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}) + "\n"

    oversized_call = make_echo_call(input={"text": "x" * 10 * CALL_LIMITS.request_bytes_max})
    lines = format_request(0, "initialize", **transports.INITIALIZE_PARAMS)
    lines += format_request(1, "tools/call", name="invoke_plugin_operation", arguments=oversized_call)
    lines += format_request(2, "ping")
    responses = {
        response["id"]: response["result"]
        for response in map(json.loads, harness.host.run("mcp", "--stdio", input=lines).stdout.splitlines())
    }
    assert responses[1]["structuredContent"]["errorCode"] == "input_too_large"
    assert responses.keys() == {0, 1, 2}


async def test_least_recently_used_mcp_session_is_evicted(harness):
    async with (
        transports.connect_mcp_http(harness.host) as send_on_idle_session,
        transports.connect_mcp_http(harness.host) as send_on_active_session,
    ):
        for index in range(INTERFACE_LIMITS.idle_sessions_max):
            async with transports.connect_mcp_http(harness.host):
                if index % 32 == 0:
                    await send_on_active_session("list_page_sessions", {})
        assert (await send_on_active_session("list_page_sessions", {}))["code"] == 1
        assert "Session not found" in (await send_on_idle_session("list_page_sessions", {}))["message"]
