"""`mcp --stdio`: relays MCP messages between a client's pipes and the server inside the host.

The relay outlives the host. A request that was in flight when the connection closed gets an error response
and is never resent. The next request connects to a host, or starts one, and first replays the client's
`initialize` handshake if the previous host accepted it. If `--session-file` names no running host, an
offline server in this process handles every request except `tools/call`.

The host answers the relay's first line with an error message, or with its limit on message size. The relay
rejects a larger request itself, because only it has read the request's ID. The host prefixes each later
message with a tab, and a response with its ID before the tab, so that the relay need not parse results.
"""

import _thread
import json
import socket
import sys
lazy from collections.abc import Callable
lazy from typing import Any

from hostactors.ipc.connection import Connection, LineSocket, NoHostError, connect_or_start
from hostactors.util.data_directory import DataDirectory

_CONNECTION_LOST_MESSAGE = (
    "The connection to the host closed before the response, and the request was not resent. A call may "
    "have run: look it up with list_plugin_executions, or repeat it with the same idempotencyKey."
)
_INTERNAL_ERROR = -32603
_DRAIN_TIMEOUT_SECONDS = 5


class _HostConnection:
    """A connection to one host process, and the requests that are waiting for its response."""

    def __init__(self, connection: LineSocket, request_bytes_max: int) -> None:
        self.connection = connection
        self.is_offline = not isinstance(connection, Connection)
        self.request_bytes_max = request_bytes_max
        #: The method of each request, by ID.
        self.pending_requests: dict[Any, str] = {}
        self.is_open = True
        self.is_draining = False
        #: Held until the reader thread has exited.
        self.reader_lock = _thread.allocate_lock()
        self.reader_lock.acquire()


class _Relay:
    def __init__(
        self,
        data_directory: DataDirectory,
        options: dict[str, Any],
        session_file: str | None,
        start_offline_server: Callable[[], socket.socket] | None,
    ) -> None:
        self._data_directory = data_directory
        self._options = options
        self._session_file = session_file
        self._start_offline_server = start_offline_server
        self._latest_initialize = b""
        self._accepted_initialize = b""
        self._initialized_notification = b""
        self._host: _HostConnection | None = None
        self._state_lock = _thread.allocate_lock()
        self._output_lock = _thread.allocate_lock()

    def run(self) -> None:
        for line in sys.stdin.buffer:
            if line := line.strip():
                self._forward_request(line)
        self._drain_connection()

    def _drain_connection(self) -> None:
        """Wait for the pending responses, and close the current connection."""
        if self._host is not None and self._host.is_open:
            self._host.is_draining = True
            self._close_if_drained(self._host)
            self._host.reader_lock.acquire(timeout=_DRAIN_TIMEOUT_SECONDS)

    def _close_if_drained(self, host: _HostConnection) -> None:
        """Half-close the connection after the last response. The host would drop pending requests."""
        with self._state_lock:
            if host.is_draining and set(host.pending_requests.values()) <= {"subscriptions/listen"}:
                try:
                    host.connection.socket.shutdown(socket.SHUT_WR)
                except OSError:
                    return

    def _forward_request(self, line: bytes) -> None:
        request_id, method, cancelled_id = _parse_header(line)
        if method == "notifications/initialized":
            self._initialized_notification = line
        while True:
            with self._state_lock:
                host = self._host
                if host is not None and host.is_open and not (host.is_offline and method == "tools/call"):
                    host.pending_requests.pop(cancelled_id, None)
                    if request_id is not None and len(line) <= host.request_bytes_max:
                        host.pending_requests[request_id] = method
                    break
            if method and request_id is None:
                return  # A notification does not start a host.
            try:
                self._replace_connection(method)
            except (NoHostError, OSError) as error:
                print(error, file=sys.stderr)
                self._send_error(request_id, method, "unavailable", f"Nothing was sent. {error}")
                return
        if len(line) > host.request_bytes_max:
            message = f"The request has {len(line)} bytes, and the limit is {host.request_bytes_max}."
            self._send_error(request_id, method, "input_too_large", f"{message} Nothing was sent.")
            return
        if method == "initialize":
            self._latest_initialize = line
        try:
            host.connection.send_line(line)
        except OSError:
            host.reader_lock.acquire()  # The reader thread sends the error response before it exits.

    def _connect_to_host(self) -> tuple[LineSocket, int]:
        """Return a new connection, and the host's limit on request size."""
        connection = (
            Connection(self._session_file) if self._session_file else connect_or_start(self._data_directory)
        )
        connection.send_json({"mode": "mcp", "token": connection.session["token"], **self._options})
        if isinstance(response := json.loads(connection.receive_line()), str):
            connection.close()
            raise NoHostError(response)
        return connection, response

    def _replace_connection(self, method: str) -> None:
        try:
            connection, request_bytes_max = self._connect_to_host()
        except NoHostError:
            if self._start_offline_server is None or method == "tools/call":
                raise
            connection = LineSocket(self._start_offline_server())
            request_bytes_max = int(connection.receive_line())
        self._drain_connection()
        if method != "initialize" and self._accepted_initialize:
            connection.send_line(self._accepted_initialize)
            connection.receive_line()
            if self._initialized_notification:
                connection.send_line(self._initialized_notification)
        self._host = _HostConnection(connection, request_bytes_max)
        _thread.start_new_thread(self._forward_responses, (self._host,))

    def _forward_responses(self, host: _HostConnection) -> None:
        try:
            while True:
                response_id, _, message = host.connection.receive_line().partition(b"\t")
                if response_id:
                    with self._state_lock:
                        method = host.pending_requests.pop(json.loads(response_id), None)
                    # After a rejected `initialize` a client continues in a revision without a handshake.
                    if method == "initialize" and "result" in json.loads(message):
                        self._accepted_initialize = self._latest_initialize
                self._write_output(message)
                self._close_if_drained(host)
        except OSError:
            with self._state_lock:
                host.is_open = False
            for request_id, method in host.pending_requests.items():
                self._send_error(request_id, method, "outcome_unknown", _CONNECTION_LOST_MESSAGE)
        finally:
            host.reader_lock.release()

    def _send_error(self, request_id: object, method: str, error_code: str, message: str) -> None:
        if request_id is None:
            return
        response: dict[str, object] = {"error": {"code": _INTERNAL_ERROR, "message": message}}
        if method == "tools/call":
            envelope = {"code": 0, "message": message, "errorCode": error_code}
            result = {
                "content": [{"type": "text", "text": json.dumps(envelope)}],
                "structuredContent": envelope,
                "isError": True,
                "resultType": "complete",
            }
            response = {"result": result}
        self._write_output(json.dumps({"jsonrpc": "2.0", "id": request_id, **response}).encode() + b"\n")

    def _write_output(self, line: bytes) -> None:
        with self._output_lock:
            try:
                sys.stdout.buffer.write(line)
                sys.stdout.buffer.flush()
            except BrokenPipeError:
                return  # The client has exited, so standard input is about to close.


def _parse_header(line: bytes) -> tuple[Any, str, Any]:
    """Return a message's request ID, its method, and the ID that it cancels. The host validates the rest."""
    try:
        message = json.loads(line)
    except ValueError, RecursionError:
        return None, "", None
    match message:
        case {"id": str() | int() as request_id, "method": str(method)}:
            return request_id, method, None
        case {
            "method": "notifications/cancelled" as method,
            "params": {"requestId": str() | int() as target},
        }:
            return None, method, target
        case {"method": str(method)} if "id" not in message:
            return None, method, None
    return None, "", None


def run_relay(
    data_directory: DataDirectory,
    options: dict[str, Any],
    session_file: str | None = None,
    start_offline_server: Callable[[], socket.socket] | None = None,
) -> int:
    """Relay until standard input closes, and return the exit code.

    `options` are fields of `McpRequest`. With `session_file`, use only that host and never start one.
    `start_offline_server` returns a socket to a server that lists the tools while there is no host.
    """
    _Relay(data_directory, options, session_file, start_offline_server).run()
    return 0
