"""The soak plugins, and simulated tabs that execute calls, disconnect and reconnect without a browser."""

import json
from contextlib import asynccontextmanager

import httpx2
import trio
from trio_websocket import open_websocket_url

from hostactors_bridge.server.client import PageClient
from tests.support.plugins import make_manifest, make_object_schema, make_operation, write_plugin
from tests.support.transports import LOOPBACK_HTTP_OPTIONS

#: The tab closes, is restored from the back/forward cache, or crashes without a close message.
DISCONNECT_REASONS = ("closed", "restored", "crashed")
_GOING_AWAY = 1001

_INTEGER_SCHEMA = {"type": "integer", "x-persist": True}
_INPUT_SCHEMA = make_object_schema(
    number=_INTEGER_SCHEMA, workMs=_INTEGER_SCHEMA, hookMs=_INTEGER_SCHEMA, size=_INTEGER_SCHEMA
)
_OUTPUT_SCHEMA = make_object_schema(
    number=_INTEGER_SCHEMA, hookMs=_INTEGER_SCHEMA, text={"type": "string"}, mapped={"type": "boolean"}
)
_HOOK = """function onPageMessage({data}) {
  for (const deadline = Date.now() + data.hookMs; Date.now() < deadline; );
  return {ok: true, data: {...data, mapped: true}};
}"""


def write_soak_plugin(directory, plugin_id):
    schemas = {"inputSchema": _INPUT_SCHEMA, "outputSchema": _OUTPUT_SCHEMA, "cancellable": True}
    operations = {
        "read": make_operation(**schemas),
        "write": make_operation(**schemas, effects=["page"], persistResult=True),
    }
    manifest = make_manifest(plugin_id, host=f"{plugin_id}.test", operations=operations)
    return write_plugin(directory / plugin_id, manifest, main=_HOOK)


class SimulatedTab:
    """A tab with one document at a time. Handlers are synchronous: no frame is received while one runs."""

    def __init__(self, call_log, plugin_id, origin, socket_info, open_link):
        self.plugin_id = plugin_id
        self.open_link = open_link
        self.ready = trio.Event()
        self._call_log = call_log
        self._origin = origin
        self._socket_info = socket_info
        self._link_scope = trio.CancelScope()
        self._disconnect_reason = None
        self._active_input = None

    @property
    def session_id(self):
        return self._page.session_id

    @property
    def is_busy(self):
        return self._active_input is not None

    def force_disconnect(self, reason):
        if self._disconnect_reason is None:
            self._disconnect_reason = reason
            self._link_scope.cancel()

    async def run(self):
        while True:
            if self._disconnect_reason != "restored":
                handlers = dict.fromkeys(("read", "write"), self._handle_invoke)
                self._page = PageClient(self._socket_info["scripts"][0], self._origin, handlers)
            self._disconnect_reason, self._link_scope = None, trio.CancelScope()
            async with self.open_link(self._socket_info["url"], self._origin) as link:
                with self._link_scope:
                    await self._page.run_protocol(
                        link.receive, lambda batch, link=link: self._send_batch(link, batch)
                    )
                self._finish_handler()
                self._disconnect_reason = self._disconnect_reason or "evicted"
                await link.close_link(self._disconnect_reason)
            self._call_log.event_counts[f"pages {self._disconnect_reason}"] += 1

    def _handle_invoke(self, invoke):
        self._call_log.record_peak("handlers of a page", 1 + self.is_busy)
        call_input = self._active_input = json.loads(bytes(invoke.input))
        self._call_log.record_handler_start(call_input["number"])
        data = {
            "number": call_input["number"],
            "hookMs": call_input["hookMs"],
            "text": "x" * call_input["size"],
        }
        return json.dumps(data).encode()

    async def _send_batch(self, link, batch):
        if self.is_busy:
            await trio.sleep(self._active_input["workMs"] / 1000)
            self._finish_handler()
        await link.send(batch)
        if '"type":"state"' in batch:
            self.ready.set()

    def _finish_handler(self):
        if self.is_busy:
            self._call_log.record_handler_end(self._active_input["number"])
            self._active_input = None


class _SocketLink:
    def __init__(self, websocket):
        self._websocket = websocket
        self.receive, self.send = websocket.get_message, websocket.send_message

    async def close_link(self, reason):
        if reason == "closed":
            await self._websocket.aclose(_GOING_AWAY)


@asynccontextmanager
async def open_websocket_link(url, origin):
    async with open_websocket_url(url, extra_headers=[(b"Origin", origin.encode())]) as websocket:
        yield _SocketLink(websocket)


class _StreamLink:
    """An SSE link that, like `EventSource`, reconnects after the host pauses the stream."""

    def __init__(self, http, url):
        self._http = http
        self._url = url
        self._stream_id = ""
        self._send_channel, receive_channel = trio.open_memory_channel(float("inf"))
        self.receive = receive_channel.receive

    async def receive_events(self):
        while True:
            headers = {"Last-Event-ID": self._stream_id} if self._stream_id else {}
            async with self._http.stream("GET", self._make_url("events"), headers=headers) as response:
                if response.status_code == 410:
                    return  # The document has already disconnected.
                async for line in response.raise_for_status().aiter_lines():
                    field, _, value = line.partition(": ")
                    if field == "data":
                        self._send_channel.send_nowait(value)
                    elif field == "id":
                        self._stream_id = value
                    elif field == "retry":
                        retry_ms = int(value)
            await trio.sleep(retry_ms / 1000)

    async def send(self, batch):
        (
            await self._http.post(self._make_url("send", stream=self._stream_id), content=batch)
        ).raise_for_status()

    async def close_link(self, reason):
        if reason != "crashed" and self._stream_id:
            await self._http.post(
                self._make_url("leave", stream=self._stream_id, cached=reason == "restored")
            )

    def _make_url(self, path, **query):
        return self._url.copy_with(scheme="http", path=f"/v1/{path}").copy_merge_params(query)


@asynccontextmanager
async def open_stream_link(url, origin):
    async with (
        httpx2.AsyncClient(headers={"Origin": origin}, **LOOPBACK_HTTP_OPTIONS) as http,
        trio.open_nursery() as nursery,
    ):
        link = _StreamLink(http, httpx2.URL(url))
        nursery.start_soon(link.receive_events)
        yield link
        nursery.cancel_scope.cancel()
