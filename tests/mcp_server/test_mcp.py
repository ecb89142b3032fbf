"""Tests the MCP server with the SDK's client."""

import json
import signal
from contextlib import asynccontextmanager

import httpx2
import mcp.client.session
import pytest
import trio
from mcp import Client, ClientSession, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp_types import UNSUPPORTED_PROTOCOL_VERSION

from hostactors.limits.calls import CALL_LIMITS
from hostactors.mcp_server.tools import UNTRUSTED_NOTICE
from tests.support.hosts import HOSTACTORS

CALL = {"pluginId": "test.shop", "operationId": "list", "input": {}, "waitSeconds": 30}
HANGING_CALL = CALL | {"operationId": "write", "input": {"hang": True}}


@pytest.fixture(params=["stdio", "stdio legacy", "http", "http legacy"])
def connect_client(request, shop):
    mode = "legacy" if "legacy" in request.param else "auto"

    @asynccontextmanager
    async def connect_over_http():
        headers = {"Authorization": f"Bearer {shop.session['token']}"}
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=None) as http,
            Client(
                streamable_http_client(f"{shop.session['url']}/mcp", http_client=http), mode=mode
            ) as client,
        ):
            yield client

    return connect_over_http if "http" in request.param else lambda: shop.connect_mcp(mode=mode)


async def call_for_data(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content["data"]


async def test_call_returns_its_result_reports_progress_and_is_cancellable(connect_client, site):
    async with connect_client() as client:
        result = await client.call_tool("invoke_plugin_operation", CALL | {"fields": ["id"]})
        assert result.structured_content["data"]["result"]["data"] == {
            "items": [{"id": 0}, {"id": 1}, {"id": 2}]
        }
        assert (result.is_error, result.content[1].text) == (False, UNTRUSTED_NOTICE)
        assert result.structured_content["notice"] == UNTRUSTED_NOTICE

        with trio.CancelScope() as request:

            async def cancel_at_40(progress, total, message):
                if progress >= 40:
                    request.cancel()

            await client.call_tool("invoke_plugin_operation", HANGING_CALL, progress_callback=cancel_at_40)
        (latest_execution,) = (await call_for_data(client, "list_plugin_executions", limit=1))["items"]
        final_result = await client.call_tool(
            "get_plugin_execution", {"id": latest_execution["executionId"], "waitSeconds": 30}
        )
        assert final_result.structured_content["data"]["state"] == "cancelled"
        assert final_result.is_error
        assert "check the site before you call again" in final_result.content[0].text


async def test_tool_list_has_flat_schemas_and_annotations(shop):
    async with shop.connect_mcp() as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert len(tools) == 20
    for name, tool in tools.items():
        assert not any(word in json.dumps(tool.input_schema) for word in ("$ref", "$defs", "anyOf", "oneOf"))
        assert tool.meta["anthropic/maxResultSizeChars"] > CALL_LIMITS.agent_reply_bytes_max
        assert tool.annotations.read_only_hint == name.startswith(("list_", "get_", "read_"))


async def test_error_names_a_next_step_without_shell_syntax(shop):
    cases = [
        ({"operationId": "absent"}, "list_plugin_operations"),
        ({"input": {"colour": "red"}}, "get_plugin_operation"),
        ({"pageSessionId": "0" * 32}, "list_page_sessions"),
        ({"operationId": "account"}, "Ask the user to open http://127.0.0.1"),
        ({"operationId": "hidden"}, "Only the user"),
    ]
    async with shop.connect_mcp() as client:
        for arguments, expected_step in cases:
            result = await client.call_tool("invoke_plugin_operation", CALL | arguments)
            message = result.structured_content["message"]
            assert expected_step in message
            assert "`" not in message


async def test_reply_without_wait_seconds_names_the_tool_to_wait_with(shop, site):
    async with shop.connect_mcp() as client:
        result = await client.call_tool("invoke_plugin_operation", HANGING_CALL | {"waitSeconds": 0})
    site.wait_for_write()
    assert not result.is_error
    assert "call get_plugin_execution with waitSeconds" in result.structured_content["message"]


async def test_object_sent_as_json_text_is_decoded_once(shop):
    echo_call = CALL | {"operationId": "echo"}
    async with shop.connect_mcp() as client:
        first_result = await call_for_data(
            client, "invoke_plugin_operation", **echo_call | {"input": json.dumps({"text": "{}"})}
        )
        assert first_result["result"]["data"] == {"text": "{}"}
        repeated_result = await client.call_tool(
            "invoke_plugin_operation", echo_call | {"input": json.dumps(json.dumps({}))}
        )
        assert (repeated_result.is_error, repeated_result.structured_content["errorCode"]) == (
            True,
            "invalid_arguments",
        )


async def test_oversized_reply_is_truncated_at_an_item_with_the_next_offset(shop):
    item = {"pluginId": "test.shop", "operationId": "echo", "input": {"text": "x" * 25_000}}
    async with shop.connect_mcp() as client:
        result = await client.call_tool("invoke_plugin_batch", {"items": [item] * 3, "waitSeconds": 30})
        batch = result.structured_content["data"]
        assert (len(batch["items"]), batch["hasMore"], batch["total"]) == (2, True, 3)
        assert "get_plugin_batch with offset 2" in result.structured_content["message"]
        (last_item,) = (await call_for_data(client, "get_plugin_batch", id=batch["batchId"], offset=2))[
            "items"
        ]
        assert last_item["result"]["data"] == item["input"]


async def test_read_only_option_allows_reads_and_rejects_writes(shop, site):
    async with shop.connect_mcp("--read-only") as client:
        assert "create_download" not in [tool.name for tool in (await client.list_tools()).tools]
        assert (await call_for_data(client, "invoke_plugin_operation", **CALL))["state"] == "succeeded"
        write_call = {"pluginId": "test.shop", "operationId": "write", "input": {}}
        for tool, arguments in (
            ("invoke_plugin_operation", write_call),
            ("invoke_plugin_batch", {"items": [write_call]}),
        ):
            assert (await client.call_tool(tool, arguments)).structured_content["errorCode"] == "forbidden"
    assert not site.consume_write()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_relay_survives_a_host_crash_without_resending(shop, site, mode):
    async def kill_host_during_write():
        await trio.to_thread.run_sync(site.wait_for_write)
        shop.kill()

    async with shop.connect_mcp(mode=mode) as client, trio.open_nursery() as nursery:
        nursery.start_soon(kill_host_during_write)
        interrupted_result = await client.call_tool("invoke_plugin_operation", HANGING_CALL)
        assert (interrupted_result.is_error, interrupted_result.structured_content["errorCode"]) == (
            True,
            "outcome_unknown",
        )
        (latest_execution,) = (await call_for_data(client, "list_plugin_executions", limit=1))["items"]
    assert (latest_execution["errorCode"], latest_execution["certainty"]) == ("host_restarted", "unknown")
    assert not site.consume_write()


def test_stdio_disconnect_does_not_cancel_the_execution(shop, site):
    relay = shop.spawn_cli("mcp", "--stdio")
    initialize_params = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    requests = [
        ("initialize", initialize_params),
        ("tools/call", {"name": "invoke_plugin_operation", "arguments": HANGING_CALL}),
    ]
    for request_id, (method, params) in enumerate(requests):
        print(
            json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}),
            file=relay.stdin,
            flush=True,
        )
    site.wait_for_write()
    relay.communicate()
    (latest_execution,) = shop.run_json("history", "--limit", 1)["items"]
    assert (latest_execution["state"], latest_execution["cancelRequested"]) == ("running", False)


async def test_relay_does_not_replay_a_rejected_initialize(shop, monkeypatch):
    """The client's discovery probe times out, so it sends `initialize`, is rejected, and probes again."""
    send_initialize = ClientSession.initialize
    rejections = []

    async def resume_host_and_initialize(session):
        monkeypatch.setattr(mcp.client.session, "DISCOVER_TIMEOUT_SECONDS", 60)
        shop.process.send_signal(signal.SIGCONT)
        with pytest.raises(MCPError) as rejection:
            await send_initialize(session)
        rejections.append(rejection.value.code)
        raise rejection.value

    monkeypatch.setattr(mcp.client.session, "DISCOVER_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(ClientSession, "initialize", resume_host_and_initialize)
    shop.process.send_signal(signal.SIGSTOP)
    async with shop.connect_mcp() as client:
        assert rejections == [UNSUPPORTED_PROTOCOL_VERSION]
        shop.kill()
        shop.start()
        assert (await client.call_tool("list_page_sessions", {})).structured_content["code"] == 1


async def test_timeout_option_ends_the_request_but_not_the_execution(shop, site):
    async with shop.connect_mcp("--timeout", "1s") as client:
        result = await client.call_tool("invoke_plugin_operation", HANGING_CALL)
    assert (result.is_error, result.structured_content["errorCode"]) == (True, "outcome_unknown")
    site.wait_for_write()
    (latest_execution,) = shop.run_json("history", "--limit", 1)["items"]
    assert (latest_execution["state"], latest_execution["cancelRequested"]) == ("running", False)
    assert shop.run("mcp", "--stdio", "--timeout", "6m", check=False).returncode == 2


async def test_session_file_option_is_reread_and_never_starts_a_host(shop, no_host):
    arguments = ["mcp", "--stdio", "--session-file", str(shop.home / "session.json")]
    async with Client(StdioServerParameters(command=HOSTACTORS, args=arguments, env=no_host.env)) as client:
        assert (await call_for_data(client, "invoke_plugin_operation", **CALL))["state"] == "succeeded"
        shop.stop()
        result = await client.call_tool("invoke_plugin_operation", CALL)
        assert result.structured_content["errorCode"] == "unavailable"
        shop.start()
        assert not (await client.call_tool("list_page_sessions", {})).is_error
    assert not (no_host.home / "session.json").exists()


@pytest.mark.parametrize(("mode", "options"), [("auto", []), ("legacy", ["--read-only"])])
async def test_session_file_option_lists_tools_without_a_host(shop, no_host, tmp_path, mode, options):
    session_file = tmp_path / "session.json"
    arguments = ["mcp", "--stdio", "--session-file", str(session_file), *options]
    server = StdioServerParameters(command=HOSTACTORS, args=arguments, env=no_host.env)
    async with Client(server, mode=mode) as client, shop.connect_mcp(*options) as online_client:
        assert (await client.list_tools()).tools == (await online_client.list_tools()).tools
        result = await client.call_tool("invoke_plugin_operation", CALL)
        assert result.structured_content["errorCode"] == "unavailable"
        session_file.write_text(json.dumps(shop.session))
        assert (await call_for_data(client, "invoke_plugin_operation", **CALL))["state"] == "succeeded"
    assert not no_host.home.exists()


async def test_unmatched_field_is_reported_with_the_outcome_of_a_write(shop):
    async with shop.connect_mcp() as client:
        call = CALL | {"operationId": "write", "fields": ["titel"]}
        result = await client.call_tool("invoke_plugin_operation", call)
    execution = result.structured_content["data"]
    assert (result.is_error, execution["state"]) == (False, "succeeded")
    assert execution["result"]["unmatchedFields"] == ["titel"]
    assert 'match nothing in the result: ["titel"]' in result.structured_content["message"]


def test_decimal_that_the_sdk_would_round_is_rejected(shop):
    client = {"name": "pipe", "version": "1"}
    initialize_params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    arguments = {"pluginId": "shop", "operationId": "echo", "input": {"count": 0.5}}
    initialize, call = (
        json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
        for method, params in [
            ("initialize", initialize_params),
            ("tools/call", {"name": "invoke_plugin_operation", "arguments": arguments}),
        ]
    )
    call = call.replace("0.5", "1.0000000000000001")
    expected = "input.count is a number that JavaScript cannot hold"
    assert expected in shop.run("mcp", "--stdio", input=f"{initialize}\n{call}\n").stdout

    headers = {
        "Authorization": f"Bearer {shop.session['token']}",
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
    }
    with httpx2.Client(base_url=shop.session["url"], headers=headers, trust_env=False, timeout=60) as http:
        http.headers["mcp-session-id"] = http.post("/mcp", content=initialize).headers["mcp-session-id"]
        assert expected in http.post("/mcp", content=call).text


def test_pending_requests_are_answered_after_stdin_closes(shop):
    client = {"name": "pipe", "version": "1"}
    initialize_params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    requests = [
        ("initialize", initialize_params),
        ("tools/call", {"name": "invoke_plugin_operation", "arguments": CALL}),
    ]
    lines = "".join(
        json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}) + "\n"
        for request_id, (method, params) in enumerate(requests)
    )
    *_, last_response = map(json.loads, shop.run("mcp", "--stdio", input=lines).stdout.splitlines())
    assert last_response["result"]["structuredContent"]["data"]["state"] == "succeeded"
