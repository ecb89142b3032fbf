"""Minimal MCP clients. Their overhead is far below the SDK client's, so results measure the server."""

import http.client
import itertools
import json
import subprocess
import threading
from contextlib import suppress

import msgspec


class _McpClient:
    def _initialize_session(self):
        self._ids = itertools.count()
        client = {"name": "bench", "version": "1"}
        self.run_request(
            "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        )
        self._write_message({"method": "notifications/initialized"})

    def run_request(self, method, params):
        self.send_request(method, params)
        return self.receive_response()[1]

    def call_tool(self, name, arguments):
        return get_result_text(self.run_request("tools/call", {"name": name, "arguments": arguments}))

    def send_request(self, method, params):
        self._write_message({"id": (request_id := next(self._ids)), "method": method, "params": params})
        return request_id

    def receive_response(self):
        while "method" in (message := self._read_message()):
            pass
        return message["id"], message.get("result") or {"content": [{"text": json.dumps(message)}]}


class StdioMcpClient(_McpClient):
    """A client that starts the server as a subprocess and communicates over stdio."""

    def __init__(self, argv, env):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self._initialize_session()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    def _read_message(self):
        return msgspec.json.decode(self.process.stdout.readline())

    def _write_message(self, message):
        self.process.stdin.write(_encode_message(message) + b"\n")
        self.process.stdin.flush()


class HttpMcpClient(_McpClient):
    """A Streamable HTTP client for a server that responds with event streams."""

    def __init__(self, port):
        self._headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        self._port = port
        self._connection = self._open_connection()
        self._unread_messages = []
        self._initialize_session()
        threading.Thread(
            target=self._reply_to_pings, args=[self._send_http_request(self._open_connection())], daemon=True
        ).start()

    def _open_connection(self):
        return http.client.HTTPConnection("127.0.0.1", self._port)

    def _read_message(self):
        return self._unread_messages.pop(0)

    def _write_message(self, message):
        self._unread_messages += self._send_http_request(self._connection, message)

    def _send_http_request(self, connection, message=None):
        """POST `message` and return an iterator of the response's messages. With no `message`, GET the
        server's event stream.
        """
        connection.request(
            "POST" if message else "GET", "/mcp", message and _encode_message(message), self._headers
        )
        response = connection.getresponse()
        if session := response.headers["Mcp-Session-Id"]:
            self._headers["Mcp-Session-Id"] = session
        return _parse_events(response)

    def _reply_to_pings(self, messages):
        """Reply to pings, because Playwright closes a session that ignores them."""
        with suppress(OSError, http.client.HTTPException):
            for ping in filter(lambda message: message["method"] == "ping", messages):
                list(self._send_http_request(self._open_connection(), {"id": ping["id"], "result": {}}))


def _parse_events(response):
    with response:
        yield from (msgspec.json.decode(line[5:]) for line in response if line.startswith(b"data: {"))


def _encode_message(message):
    return msgspec.json.encode({"jsonrpc": "2.0"} | message)


def get_result_text(result):
    return "\n".join(part.get("text", "") for part in result["content"])
