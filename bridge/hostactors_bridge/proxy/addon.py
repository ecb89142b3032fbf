"""The mitmproxy addon. It runs in mitmdump's interpreter, so it imports nothing from this project.

It communicates with `flows.py` over an inherited socket, and exits the process when that socket closes.
"""

import asyncio
import base64
import itertools
import json
import os
import socket
from typing import Any

from mitmproxy import connection, ctx, http, tls  # type: ignore[import-not-found]

_LINE_BYTES_MAX = 2**28
_CONDITIONAL_HEADERS = ("If-None-Match", "If-Modified-Since", "Available-Dictionary")

HostResponse = dict[str, Any]


class BridgeAddon:
    def __init__(self) -> None:
        settings = json.loads(os.environ["HOSTACTORS_ADDON"])
        self._socket = socket.socket(fileno=settings["descriptor"])
        self._reserved_path: str = settings["reserved_path"]
        self._bridge_port: int = settings["bridge_port"]
        self._exchange_ids = itertools.count(1)
        self._pending_responses: dict[int, asyncio.Future[HostResponse]] = {}
        self._connected = asyncio.Event()
        #: The host of each connection that is tunnelled without interception, by client ID.
        self._tunnels: dict[str, str] = {}

    async def running(self) -> None:
        reader, self._writer = await asyncio.open_connection(sock=self._socket, limit=_LINE_BYTES_MAX)
        self._tasks = [
            asyncio.create_task(coroutine)
            for coroutine in (self._read_responses(reader), self._close_stale_tunnels())
        ]
        self._connected.set()
        self._writer.write(b'{"id":0,"kind":"ready"}\n')

    async def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        host = data.context.server.address[0]
        data.ignore_connection = not await self._is_intercepted(host)
        if data.ignore_connection:
            self._tunnels[data.context.client.id] = host

    def client_disconnected(self, client: connection.Client) -> None:
        self._tunnels.pop(client.id, None)

    async def tls_failed_client(self, data: tls.TlsData) -> None:
        if "does not trust" in (data.conn.error or ""):
            await self._request_host(
                next(self._exchange_ids), "client_tls_error", host=data.context.server.address[0]
            )

    async def tls_failed_server(self, data: tls.TlsData) -> None:
        if "verify failed" in (data.conn.error or ""):
            await self._request_host(next(self._exchange_ids), "server_tls_error", host=data.conn.address[0])

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if request.path.startswith(f"{self._reserved_path}/") and await self._is_intercepted(request.host):
            self._route_to_bridge(flow)
        else:
            await self._start_exchange(flow, "request")
            request.stream = (
                not (flow.metadata.keys() & {"exchange_id", "inspects_response"}) and not flow.response
            )

    async def request(self, flow: http.HTTPFlow) -> None:
        await self._finish_exchange(flow, flow.request)

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        response = flow.response
        if flow.metadata.get("inspects_response"):
            response_fields = {"status": response.status_code, "headers": _list_headers(response.headers)}
            await self._start_exchange(flow, "response", **response_fields, body=_encode_body(flow.request))
        if response.raw_content is None:
            response.stream = not (flow.metadata.keys() & {"exchange_id", "patch"})

    async def response(self, flow: http.HTTPFlow) -> None:
        await self._finish_exchange(flow, flow.response)
        if patch := flow.metadata.pop("patch", None):
            _apply_patch(flow.response, patch)

    async def error(self, flow: http.HTTPFlow) -> None:
        if exchange_id := flow.metadata.pop("exchange_id", None):
            await self._request_host(exchange_id, "body")

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        # mitmproxy would otherwise retain every message until the socket closes.
        del flow.websocket.messages[:-1]

    def _route_to_bridge(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        origin = request.url.removesuffix(request.path)
        # A same-origin request may omit `Origin`, or send "null" under some referrer policies.
        is_cross_origin = request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin"
        if is_cross_origin or request.headers.get("Origin", origin) not in (origin, "null"):
            flow.response = http.Response.make(403, b"This path accepts only same-origin requests.")
            return
        request.headers["Origin"] = origin
        # Compression only costs time on loopback, and would let a small frame expand in the host.
        request.headers.pop("Sec-WebSocket-Extensions", None)
        if "Cookie" in request.headers:
            request.headers["Cookie"] = "; ".join(request.headers.get_all("Cookie"))
        request.path = request.path.removeprefix(self._reserved_path)
        request.scheme, request.host, request.port = "http", "127.0.0.1", self._bridge_port

    async def _start_exchange(self, flow: http.HTTPFlow, kind: str, **fields: object) -> None:
        request, exchange_id = flow.request, next(self._exchange_ids)
        fields |= {"method": request.method, "url": _decode_latin1(request.url.encode(errors="replace"))}
        host_response = await self._request_host(
            exchange_id, kind, request_headers=_list_headers(request.headers), **fields
        )
        if host_response.get("needs_body"):
            flow.metadata["exchange_id"] = exchange_id
        else:
            self._apply_host_response(flow, host_response)

    async def _finish_exchange(self, flow: http.HTTPFlow, message: http.Message) -> None:
        if exchange_id := flow.metadata.pop("exchange_id", None):
            self._apply_host_response(
                flow, await self._request_host(exchange_id, "body", body=_encode_body(message))
            )

    def _apply_host_response(self, flow: http.HTTPFlow, host_response: HostResponse) -> None:
        for name in _CONDITIONAL_HEADERS if host_response.get("unconditional") else ():
            flow.request.headers.pop(name, None)
        if not (patch := host_response.get("response")):
            if host_response.get("inspects_response"):
                flow.metadata["inspects_response"] = True
            return
        flow.response = flow.response or http.Response.make()
        if patch["body"] is None or flow.response.raw_content is not None:
            _apply_patch(flow.response, patch)
        else:
            # The original headers are needed until the server's body has been read.
            flow.metadata["patch"] = patch

    async def _is_intercepted(self, host: str) -> bool:
        return bool((await self._request_host(next(self._exchange_ids), "host", host=host)).get("intercept"))

    async def _close_stale_tunnels(self) -> None:
        """Close tunnels to hosts that are now intercepted. A browser would reuse them for minutes."""
        handlers = ctx.master.addons.get("proxyserver").connections
        while True:
            await self._request_host(next(self._exchange_ids), "changes")
            for client_id, host in list(self._tunnels.items()):
                if await self._is_intercepted(host) and client_id in handlers:
                    await handlers[client_id].on_timeout()

    async def _request_host(self, exchange_id: int, kind: str, **fields: object) -> HostResponse:
        await self._connected.wait()
        future = self._pending_responses[exchange_id] = asyncio.Future[HostResponse]()
        self._writer.write(json.dumps({"id": exchange_id, "kind": kind, **fields}).encode() + b"\n")
        return await asyncio.shield(future)

    async def _read_responses(self, reader: asyncio.StreamReader) -> None:
        try:
            async for line in reader:
                exchange_id, host_response = json.loads(line)
                self._pending_responses.pop(exchange_id).set_result(host_response)
        finally:
            os._exit(0)


def _apply_patch(response: http.Response, patch: dict[str, Any]) -> None:
    response.status_code = patch["status"]
    response.headers = http.Headers(
        (name.encode(), _encode_header_value(value))
        for name, values in patch["headers"].items()
        for value in values
    )
    if patch["body"] is not None:
        response.content = base64.b64decode(patch["body"])


def _decode_latin1(data: bytes) -> str:
    """Decode losslessly, so that a header that the host does not modify is unchanged."""
    return data.decode("latin-1")


def _encode_header_value(text: str) -> bytes:
    return text.encode("latin-1" if max(text, default="") <= "\xff" else "utf-8")


def _list_headers(headers: http.Headers) -> list[tuple[str, str]]:
    return [(_decode_latin1(name), _decode_latin1(value)) for name, value in headers.fields]


def _encode_body(message: http.Message) -> str | None:
    try:
        content = message.content
    except ValueError:
        return None
    return None if content is None else base64.b64encode(content).decode()


addons = [BridgeAddon()]
