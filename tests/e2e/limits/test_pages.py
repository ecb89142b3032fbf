"""In a real host, a misbehaving page affects no other page, even one of the same plugin."""

import json
import secrets
from contextlib import asynccontextmanager

import pytest
import trio
from trio_websocket import ConnectionClosed, open_websocket_url

from hostactors.limits import MIB
from hostactors.limits.calls import CALL_LIMITS
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors_bridge.limits import LIMITS
from tests.e2e.limits.harness import ORIGIN, make_nested_json


class MisbehavingPage:
    """Sends raw frames without the SDK, as a site could."""

    def __init__(self, websocket):
        self.id = secrets.token_hex(16)
        self.websocket = websocket
        self._credit_count = 0
        self.received_lines = []

    async def send_batch(self, *frames):
        """Wait for a credit, then send `frames` as one batch. Each is a dict or its JSON."""
        while not self._credit_count:
            await self._receive_delivery()
        self._credit_count -= 1
        await self.send_without_credit(*frames)

    async def send_without_credit(self, *frames):
        texts = (frame if isinstance(frame, str) else json.dumps(frame) for frame in frames)
        await self.websocket.send_message("\n".join(self.id + text for text in texts))

    async def receive_frame(self, frame_type):
        """Return the next frame of `frame_type` as JSON text, since it may be too deeply nested to decode."""
        while True:
            while self.received_lines:
                if (line := self.received_lines.pop(0)).startswith(f'{{"type":"{frame_type}"'):
                    return line
            await self._receive_delivery()

    async def claim_invocation(self):
        invoke = json.loads(await self.receive_frame("invoke"))
        call = {name: invoke[name] for name in ("executionId", "revision")}
        await self.send_batch({"type": "claim"} | call)
        await self.receive_frame("grant")
        return call

    async def _receive_delivery(self):
        delivery = await self.websocket.get_message()
        self._credit_count += delivery[0] == "1"
        if line := delivery[1 + len(self.id) :]:
            self.received_lines.append(line)


@asynccontextmanager
async def open_page_pair(harness):
    options = {"extra_headers": [(b"Origin", ORIGIN.encode())], "max_message_size": 16 * MIB}
    async with harness.open_control_page() as call_control_page, trio.open_nursery() as nursery:

        async def connect_page(task_status):
            async with open_websocket_url(harness.socket_url, **options, disconnect_timeout=1) as websocket:
                task_status.started(MisbehavingPage(websocket))
                await trio.sleep_forever()

        page = await nursery.start(connect_page)
        await page.send_batch({"type": "hello", "version": 1, "script": harness.script, "url": f"{ORIGIN}/"})
        await page.send_batch({"type": "handlers", "operations": ["echo"]}, make_state_frame(0))
        await page.receive_frame("reply")
        yield page, call_control_page
        await call_control_page()
        nursery.cancel_scope.cancel()


def make_state_frame(request_id, **fields):
    return {"type": "state", "id": request_id, "url": f"{ORIGIN}/", "ready": True} | fields


def make_send_frame(message):
    return f'{{"type": "send", "id": 1, "message": {message}}}'


FLOOD_FRAME_FACTORIES = {
    "messages": lambda n: make_send_frame('{"data": 1}'),
    "states": lambda n: make_state_frame(n, context=str(n)),
    "claims": lambda n: {"type": "claim", "executionId": str(n), "revision": ""},
    "captures": lambda n: {"type": "capture", "id": n, "action": "start", "key": str(n)},
}


@pytest.mark.parametrize("frame_type", FLOOD_FRAME_FACTORIES)
async def test_calls_succeed_during_a_flood(harness, frame_type):
    async with open_page_pair(harness) as (page, call_control_page), trio.open_nursery() as nursery:

        async def send_flood(task_status):
            batch = [FLOOD_FRAME_FACTORIES[frame_type](index) for index in range(LIMITS.page.batch_lines_max)]
            await page.send_batch(*batch)
            task_status.started()
            while True:
                await page.send_batch(*batch)

        with harness.assert_memory_growth(16):
            await nursery.start(send_flood)
            for _ in range(10):
                await call_control_page()
        nursery.cancel_scope.cancel()


async def test_page_that_sends_without_reading_is_disconnected(harness):
    # The host answers each claim with an abort frame of the same size.
    claim = {"type": "claim", "executionId": "x" * (MIB // 2), "revision": ""}
    async with open_page_pair(harness) as (page, call_control_page):
        with harness.assert_memory_growth(32), pytest.raises(ConnectionClosed):
            for _ in range(200):
                await page.send_without_credit(claim)
                await call_control_page()  # Meanwhile the host reads the claim and grants a credit.
    assert "exceeded unsent_bytes_max" in harness.host.log


async def test_credits_are_withheld_while_the_host_has_unread_frames(harness):
    large_frame = make_send_frame(json.dumps("x" * LIMITS.page.report_chars_max))
    async with open_page_pair(harness) as (page, _):
        with harness.assert_memory_growth(48):
            await page.send_batch(
                *[make_send_frame('{"busyMs": 1500}')] * (CALL_LIMITS.requests_per_page_max + 1)
            )
            sent_count = 0
            while not page.received_lines:
                await page.send_batch(large_frame)
                sent_count += 1
        # Two more are possible: one on a spare credit, and one on the credit that follows the first reply.
        unread_count_max = LIMITS.unread_chars_max // LIMITS.page.report_chars_max
        assert sent_count <= unread_count_max + 2


async def test_socket_is_closed_after_a_protocol_violation(harness):
    async with open_page_pair(harness) as (page, _):
        await page.send_batch("not a frame")
        await page.receive_frame("close")
        with pytest.raises(ConnectionClosed):
            await page.receive_frame("nothing")


async def test_calls_succeed_despite_a_page_that_never_claims_or_never_reports(harness):
    async with open_page_pair(harness) as (page, call_control_page):
        stalled_calls = [
            await harness.invoke_echo(page.id) for _ in range(CALL_LIMITS.pages.active_per_target_max)
        ]
        await call_control_page()
        await page.claim_invocation()
        await call_control_page()
        with pytest.raises(AssertionError, match="queue_full"):
            await harness.invoke_echo(page.id)
        await page.websocket.aclose(1001)
        executions = [
            await harness.run_command("get_plugin_execution", id=stalled_call["executionId"], waitSeconds=50)
            for stalled_call in stalled_calls
        ]
        certainties = [execution["certainty"] for execution in executions]
        assert certainties == ["unknown"] + ["not_started"] * (len(stalled_calls) - 1)


@pytest.mark.parametrize(
    "data",
    [
        json.dumps({"text": "x" * 10 * CALL_LIMITS.result_bytes_max}),
        make_nested_json(640),
        make_nested_json(25_000),
        '{"text": 1e999}',
    ],
    ids=["size", "depth 640", "depth 25000", "number"],
)
async def test_invalid_result_fails_its_call_without_pausing_the_plugin(harness, data):
    async with open_page_pair(harness) as (page, _):
        for _ in range(PLUGIN_LIMITS.hook_errors_max):
            with harness.assert_memory_growth(16):
                await harness.invoke_echo(page.id)
                call = await page.claim_invocation()
                await page.send_batch(
                    json.dumps({"type": "report", "outcome": "succeeded"} | call)[:-1] + f', "data": {data}}}'
                )
                execution = await harness.run_command(
                    "get_plugin_execution", id=call["executionId"], waitSeconds=50
                )
            assert execution["errorCode"] == "invalid_output"


@pytest.mark.parametrize(
    "data",
    [
        json.dumps("x" * 10 * CALL_LIMITS.message_bytes_max),
        make_nested_json(10 * LIMITS.page.depth_max),
        make_nested_json(25_000),
        "1e999",
    ],
    ids=["size", "depth 640", "depth 25000", "number"],
)
async def test_invalid_message_gets_a_reply_without_pausing_the_plugin(harness, data):
    async with open_page_pair(harness) as (page, _):
        for _ in range(PLUGIN_LIMITS.hook_errors_max):
            with harness.assert_memory_growth(16):
                await page.send_batch(make_send_frame(f'{{"data": {data}}}'))
                await page.receive_frame("reply")


async def test_oversized_batch_closes_only_its_own_link(harness):
    async with open_page_pair(harness) as (page, _):
        with harness.assert_memory_growth(32), pytest.raises(ConnectionClosed):
            await page.send_batch("x" * 10 * LIMITS.batch_bytes_max)
            await page.receive_frame("nothing")
