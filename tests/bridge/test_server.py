"""Tests the bridge server's authentication and WebSocket handling, and the simulated page."""

from contextlib import asynccontextmanager

import httpx2
import msgspec
import pytest
import trio
import trio.testing
from trio_websocket import ConnectionClosed, ConnectionRejected, open_websocket_url

from hostactors_bridge.errors import RouteError
from hostactors_bridge.protocol import Hello, Reply, Report
from hostactors_bridge.server.client import PageClient
from hostactors_bridge.server.listener import BridgeServer
from tests.support.bridge import LIMITS, ExtensionHarness, decode_data, encode_raw, make_script

ORIGIN = "https://site.test"
SESSION_ID = "a" * 32


@asynccontextmanager
async def run_server(tmp_path):
    harness = ExtensionHarness(tmp_path, None)
    async with trio.open_nursery() as harness.nursery:
        await harness.start_host()
        harness.token = harness.endpoints.create_token(ORIGIN, top=True)
        yield harness
        harness.nursery.cancel_scope.cancel()


async def test_page_client_completes_calls(tmp_path):
    async with run_server(tmp_path) as harness, trio.open_nursery() as nursery:
        client = PageClient(make_script().key, ORIGIN, {"op": lambda invoke: bytes(invoke.input)})
        nursery.start_soon(client.run, f"ws://127.0.0.1:{harness.port}/v1/socket?token={harness.token}")
        page = await harness.wait_for_next_page(None)
        assert (await page.reply_to_state()).ready and page.handlers == {"op"}
        assert [decode_data(await page.run_call({"n": index})) for index in range(200)] == [
            {"n": index} for index in range(200)
        ]
        page.link.close()


@asynccontextmanager
async def open_raw_page(harness):
    """Yield a WebSocket with an open session, and the host's side of that session."""
    url = f"ws://127.0.0.1:{harness.port}/v1/socket?token={harness.token}"
    options = {"extra_headers": [(b"Origin", ORIGIN.encode())], "max_message_size": 2**21}
    async with open_websocket_url(url, **options) as websocket:
        await websocket.send_message(
            SESSION_ID + msgspec.json.encode(Hello(1, make_script().key, ORIGIN)).decode()
        )
        yield websocket, await harness.wait_for_next_page(None)


@pytest.mark.parametrize(("close_code", "session_ended"), [(4000, True), (1001, True), (4001, False)])
async def test_last_batch_is_delivered_and_the_close_code_decides_the_session_end(
    tmp_path, close_code, session_ended
):
    async with run_server(tmp_path) as harness, open_raw_page(harness) as (websocket, page):
        report = Report("e1", "r1", "cancelled")
        await websocket.send_message(SESSION_ID + msgspec.json.encode(report).decode())
        await websocket.aclose(close_code)
        assert await page.wait_closed() == [report]
        assert page.session_ended == session_ended


async def test_server_stops_while_a_page_is_not_reading(tmp_path):
    async with run_server(tmp_path) as harness, open_raw_page(harness) as (websocket, page):
        page.send_many(Reply(1, encode_raw("x" * 2**20)), 15)
        await trio.testing.wait_all_tasks_blocked()
        await harness.stop_host()
        with pytest.raises(ConnectionClosed):
            for _ in range(15):
                await websocket.get_message()


async def test_websocket_answers_pings_and_rejects_binary_messages(tmp_path):
    async with run_server(tmp_path) as harness:
        url = f"ws://127.0.0.1:{harness.port}/v1/socket?token={harness.token}"
        async with open_websocket_url(url, extra_headers=[(b"Origin", ORIGIN.encode())]) as websocket:
            assert await websocket.get_message() == "1"
            await websocket.ping()
            await websocket.send_message(b"binary")
            with pytest.raises(ConnectionClosed):
                await websocket.get_message()
            assert websocket.closed.name == "UNSUPPORTED_DATA"


async def test_invalid_host_origin_token_or_version_is_rejected(tmp_path):
    async with run_server(tmp_path) as harness, httpx2.AsyncClient(trust_env=False) as http:

        async def get_status_code(path, token=harness.token, **headers):
            url = f"http://127.0.0.1:{harness.port}{path}?token={token}"
            return (await http.get(url, headers={"Origin": ORIGIN} | headers)).status_code

        assert await get_status_code("/v1/socket") == 426
        assert await get_status_code("/v1/socket", Host="site.test") == 403
        assert await get_status_code("/v1/events", Origin="https://other.test") == 403
        assert (
            await get_status_code("/v1/events", token="")
            == await get_status_code("/v1/events", token="é")
            == 403
        )
        assert await get_status_code("/v2/socket") == await get_status_code("/api/get_status") == 404
        with pytest.raises(ConnectionRejected):
            url = f"ws://127.0.0.1:{harness.port}/v1/extension?token={harness.token}"
            async with open_websocket_url(url, extra_headers=[(b"Origin", ORIGIN.encode())]):
                pass


async def test_server_falls_back_to_the_next_candidate_port(tmp_path):
    async with run_server(tmp_path) as harness:
        servers = [BridgeServer(LIMITS) for _ in range(4)]
        with pytest.raises(RouteError, match="are all in use"):
            for server in servers:
                server.bind_port(harness.port)
        assert harness.port < servers[0].port < harness.port + 4
