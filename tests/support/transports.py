"""Lightweight clients for the host's four transports.

Each `connect_*` context manager yields `send_command(command, arguments)`, which returns the envelope.
Cancelling the block simulates a client crash: it kills the process or drops the connection.
"""

import itertools
import json
import ssl
import subprocess
from contextlib import asynccontextmanager

import httpx2
import msgspec
import trio

from hostactors.client.asynchronous import HTTP_OPTIONS
from hostactors.commands.dispatch import COMMANDS
from tests.support.hosts import HOSTACTORS

#: No connection uses TLS, and loading the CA certificates for each client is slow.
LOOPBACK_HTTP_OPTIONS = HTTP_OPTIONS | {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}

_encode_json = msgspec.json.encode
INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


@asynccontextmanager
async def connect_http(host):
    async with create_http_client(host) as client:

        async def send_command(command, arguments):
            return (await client.post(f"/api/{command}", content=_encode_json(arguments))).json()

        yield send_command


@asynccontextmanager
async def connect_shell(host):
    async def send_command(command, arguments):
        async with _open_cli_process(
            host, "cli", *COMMANDS[command].cli.split(), "--args", json.dumps(arguments)
        ) as cli:
            return json.loads(await _receive_line(cli.stdout))

    yield send_command


@asynccontextmanager
async def connect_mcp_stdio(host):
    async with _open_cli_process(host, "mcp", "--stdio") as relay:

        async def send_message(message):
            await relay.stdin.send_all(_encode_json(message) + b"\n")
            return json.loads(await _receive_line(relay.stdout)) if "id" in message else None

        yield await _initialize_mcp(send_message)


@asynccontextmanager
async def connect_mcp_http(host):
    async with create_http_client(host) as client:
        client.headers["Accept"] = "application/json, text/event-stream"
        client.headers["Content-Type"] = "application/json"

        async def send_message(message):
            response = await client.post("/mcp", content=_encode_json(message))
            if response.is_error:
                return {"error": {"message": response.text}}
            if session_id := response.headers.get("Mcp-Session-Id"):
                client.headers["Mcp-Session-Id"] = session_id
            return json.loads(response.text.rpartition("\ndata: ")[2]) if "id" in message else None

        yield await _initialize_mcp(send_message)


async def _initialize_mcp(send_message):
    ids = itertools.count()

    async def send_request(method, params):
        return await send_message({"jsonrpc": "2.0", "id": next(ids), "method": method, "params": params})

    async def send_command(command, arguments):
        response = await send_request("tools/call", {"name": command, "arguments": arguments})
        if "error" in response:
            return {"code": 0, "errorCode": "rejected_by_mcp", "message": response["error"]["message"]}
        return response["result"]["structuredContent"]

    await send_request("initialize", INITIALIZE_PARAMS)
    await send_message({"jsonrpc": "2.0", "method": "notifications/initialized"})
    return send_command


def create_http_client(host):
    session = host.session
    headers = {"Authorization": f"Bearer {session['token']}"}
    return httpx2.AsyncClient(base_url=session["url"], headers=headers, **LOOPBACK_HTTP_OPTIONS)


@asynccontextmanager
async def _open_cli_process(host, *argv):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = await trio.lowlevel.open_process([HOSTACTORS, *argv], env=host.env, **pipes)
    async with process.stdio:
        try:
            yield process
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()


async def _receive_line(stream):
    """Read one response line. Only one request is in flight at a time, so no data follows it."""
    line = bytearray()
    while not line.endswith(b"\n"):
        line += (chunk := await stream.receive_some())
        assert chunk, f"the client process exited after writing {line}"
    return line
