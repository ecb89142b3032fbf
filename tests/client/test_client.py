"""Tests the Python client in synchronous, asyncio and trio code."""

import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import trio

from hostactors.client import AsyncClient, CallFailedError, Client, RefusedError


@pytest.mark.parametrize("run", [trio.run, lambda main: asyncio.run(main())])
def test_async_client_supports_trio_and_asyncio(shop, run):
    async def main():
        async with AsyncClient(shop.home) as client:
            first_result = await client.call("test.shop", "list", limit=2)
            return first_result.data, (
                await client.call("test.shop", "list", cursor=first_result.cursor)
            ).data

    first_result, second_result = run(main)
    assert [item["id"] for item in first_result["items"] + second_result["items"]] == [0, 1, 2]


def test_rejected_and_failed_calls_raise_different_errors(shop):
    with pytest.raises(RefusedError) as refusal_info:
        shop.client.call("test.shop", "account")
    assert refusal_info.value.code == "page_unavailable"
    with pytest.raises(CallFailedError, match="did not find") as failure_info:
        shop.client.call("test.shop", "fail", {"code": "not_found"})
    with pytest.raises(LookupError):
        _ = failure_info.value.execution.data


def test_empty_key_is_rejected(shop, site):
    with pytest.raises(RefusedError, match="idempotencyKey"):
        shop.client.call("test.shop", "write", key="")
    assert not site.consume_write()


def test_client_lists_batches_waits_and_cancels(shop, site):
    client = shop.client
    assert client.operations("stock")[0].operation_id == "list"
    assert client.pages()[0].title in ("", "Shop")
    assert client.batch([{"pluginId": "test.shop", "operationId": "list", "input": {}}] * 2).counts == {
        "succeeded": 2
    }
    execution_id = client.call("test.shop", "write", {"hang": True}, wait=False).execution_id
    site.wait_for_write()
    client.cancel(execution_id)
    assert client.wait(execution_id) == client.get(execution_id) == client.history(limit=1).items[0]


def test_client_recovers_its_execution_after_a_host_crash(shop, site):
    kill_thread = threading.Thread(target=lambda: (site.wait_for_write(), shop.kill()))
    kill_thread.start()
    with Client(shop.home) as client:
        execution = client.call("test.shop", "write", {"hang": True}, check=False)
    kill_thread.join()
    assert (execution.error_code, execution.certainty) == ("host_restarted", "unknown")
    assert not site.consume_write()


def test_recovery_key_is_stored_only_for_a_call_with_effects(shop):
    for operation, is_stored in (("list", False), ("write", True)):
        scope = {"pluginId": "test.shop", "operationId": operation}
        shop.run_command(
            "invoke_plugin_operation", **scope, input={}, recoveryKey="generated", waitSeconds=30
        )
        assert (
            bool(shop.run_command("find_plugin_execution", **scope, idempotencyKey="generated")) == is_stored
        )


def test_documented_example_runs(shop):
    manual_text = (Path(__file__).parents[2] / "docs" / "calling.md").read_text()
    example = manual_text.split("```python\n")[1].split("```")[0]
    # The shop's list result has the same shape as the wiki's search result.
    program = example.replace(
        '"builtin.mediawiki", "search", {"query": "trio"}', '"test.shop", "list", {"total": 7}'
    )
    stdout = subprocess.check_output([sys.executable, "-c", program], env=shop.env, text=True)
    assert stdout.splitlines() == [f"Item {index}" for index in range(7)]
