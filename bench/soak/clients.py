"""Simulated clients that read, write with keys, send batches, cancel, and crash at random.

After a crash, a client resends its request with the same idempotency key. Flooding clients only send batches
to the first plugin, faster than its queues admit them.
"""

from dataclasses import dataclass

import trio

from bench.soak.call_log import CallRecord
from hostactors.limits.calls import CALL_LIMITS

#: Errors that a valid request can get when pages disconnect, queues fill or a slow disk delays a cancel.
_EXPECTED_ERROR_CODES = ("page_unavailable", "page_busy_unknown", "queue_full", "storage_unavailable")
_WAIT_ARGUMENTS = {"waitSeconds": 30}
_REQUEST_WEIGHTS = {"read": 43, "write": 33, "cancel": 8, "batch": 14, "history": 2}


@dataclass(frozen=True)
class _Request:
    calls: list[CallRecord]
    command: str
    arguments: dict
    should_cancel: bool

    @property
    def is_batch(self):
        return "items" in self.arguments


class SimulatedClient:
    def __init__(self, call_log, rng, connect, tabs, *, pause_seconds, is_flooder=False):
        self.connect = connect
        self._call_log = call_log
        self._rng = rng
        self._tabs = tabs
        self._pause_seconds = pause_seconds
        self._is_flooder = is_flooder
        self._connection_scope = trio.CancelScope()
        self._request = None

    @property
    def is_busy(self):
        return self._request is not None

    def simulate_crash(self):
        self._connection_scope.cancel()

    async def run(self, host, deadline):
        """Submit requests until `deadline`, and return when all of them have finished."""
        while self._request or trio.current_time() < deadline:
            with trio.CancelScope() as self._connection_scope:
                async with self.connect(host) as self._send_command:
                    await self._send_requests(deadline)
                return
            self._call_log.event_counts["clients killed" + " in a call" * self.is_busy] += 1
            if self._request and "idempotencyKey" not in self._request.arguments:
                self._request = None

    async def _send_requests(self, deadline):
        if self._request:
            await self._run_request(self._request)
        while True:
            await trio.sleep_until(min(deadline, trio.current_time() + self._draw_pause_seconds()))
            if trio.current_time() >= deadline:
                return
            kind = (
                "batch"
                if self._is_flooder
                else self._rng.choices(list(_REQUEST_WEIGHTS), _REQUEST_WEIGHTS.values())[0]
            )
            if kind == "history":
                listing = await self._fetch_data("list_plugin_executions", {"limit": 20})
                self._call_log.record_peak("records", listing["total"])
            else:
                await self._run_request(self._make_request(kind))

    def _draw_pause_seconds(self):
        return self._rng.uniform(0, 2 * self._pause_seconds)

    def _make_request(self, kind):
        rng, has_key = self._rng, kind != "read"
        if self._is_flooder:
            tabs = [rng.choice(self._tabs)] * rng.randint(
                CALL_LIMITS.batch_items_max // 2, CALL_LIMITS.batch_items_max
            )
        else:
            tabs = rng.choices(self._tabs, k=rng.randint(2, 16) if kind == "batch" else 1)
        calls = [self._call_log.create_call(tab.plugin_id, has_key=has_key) for tab in tabs]
        items = [self._make_item(tab, call, kind) for tab, call in zip(tabs, calls, strict=True)]
        arguments = {"items": items} if kind == "batch" else items[0]
        if has_key:
            arguments["idempotencyKey"] = f"key-{calls[0].number}"
        should_cancel = kind == "cancel" or (kind == "batch" and rng.random() < 0.2)
        command = "invoke_plugin_batch" if kind == "batch" else "invoke_plugin_operation"
        return _Request(calls, command, arguments | ({} if should_cancel else _WAIT_ARGUMENTS), should_cancel)

    def _make_item(self, tab, call, kind):
        rng = self._rng
        call_input = {
            "number": call.number,
            "workMs": rng.randint(50, 300) if self._is_flooder else rng.choice((0, 0, 20, 150)),
            "hookMs": 25 * (rng.random() < 0.02),
            "size": 50_000 if kind != "batch" and rng.random() < 0.02 else rng.randint(0, 600),
        }
        operation = "read" if kind == "read" else "write"
        return {
            "pluginId": tab.plugin_id,
            "pageSessionId": tab.session_id,
            "operationId": operation,
            "input": call_input,
        }

    async def _run_request(self, request):
        self._request = request
        if target_id := await self._submit_request(request):
            target_type = "batch" if request.is_batch else "execution"
            if request.should_cancel:
                await trio.sleep(self._rng.choice((0, 0.05)))
                envelope = await self._send_command(f"cancel_plugin_{target_type}", {"id": target_id})
                if not envelope["code"]:
                    self._record_error(envelope)
            while not all(call.finished for call in request.calls):
                self._record_response(
                    request,
                    await self._fetch_data(f"get_plugin_{target_type}", {"id": target_id} | _WAIT_ARGUMENTS),
                )
            if request.calls[0].has_key and self._rng.random() < 0.1:
                self._call_log.event_counts["keys resent"] += 1
                await self._submit_request(request)
        self._request = None

    async def _submit_request(self, request):
        """Send `request`. Return its execution ID or batch ID, or None if the host refused it."""
        envelope = await self._send_command(request.command, request.arguments)
        if envelope["code"]:
            self._call_log.accepted_key_count += (
                request.calls[0].has_key and not request.calls[0].execution_id
            )
            return self._record_response(request, envelope["data"])
        self._record_error(envelope)
        for call in request.calls:
            call.refused = True
        return None

    def _record_error(self, envelope):
        self._call_log.event_counts[f"refused: {envelope['errorCode']}"] += 1
        if envelope["errorCode"] not in _EXPECTED_ERROR_CODES:
            self._call_log.violations["unexpected_error"].append(envelope)

    def _record_response(self, request, data):
        executions = data["items"] if request.is_batch else [data]
        for call, execution in zip(request.calls, executions, strict=True):
            self._call_log.record_execution(call, execution)
        return data["batchId" if request.is_batch else "executionId"]

    async def _fetch_data(self, command, arguments):
        envelope = await self._send_command(command, arguments)
        assert envelope["code"], envelope
        return envelope["data"]
