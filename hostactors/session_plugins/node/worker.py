"""`NodeWorker`: one Node process and its pending requests. `worker.mjs` documents the protocol.

A cancelled request is removed at once, so its late reply is dropped. The worker receives an abort, which it
must acknowledge within `worker_abort_timeout_seconds`. Otherwise its event loop is blocked and it is
killed, so timeouts also apply to synchronous code.
"""

import itertools
import math
import socket
import subprocess
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

import msgspec
import trio

from hostactors.contract.requests import ErrorDetails
from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.errors import PluginError, ToolThrewError, make_invalid_plugin_error
from hostactors.session_plugins.manifest import ENTRY_NAME
from hostactors.session_plugins.node.program import Node, make_worker_environment
from hostactors.session_plugins.output import OutputBuffer
from hostactors.util.processes import open_child_process
from hostactors.util.workers import Worker
from hostactors_bridge.streams import BufferedReader, LineTooLongError, SendQueue
from hostactors_store import Future

_OUTPUT_DRAIN_SECONDS = 0.2


class NodeWorker(Worker):
    def __init__(self, node: Node, directory: Path, output: OutputBuffer, *, confined: bool) -> None:
        super().__init__()
        self._node = node
        # Node's permission model compares resolved paths.
        self._directory = directory.resolve()
        self._output = output
        self._confined = confined
        self._request_ids = itertools.count(1)
        # Unbounded, so that a cancelled task can send an abort. The scheduler's running limits bound it.
        self._send_queue = SendQueue[bytes]()
        self._pending_replies: dict[int, Future[bytes]] = {}
        #: Deadlines of the load and abort requests. The process is killed if it misses one.
        self._deadlines: dict[int, float] = {}
        self._handles: set[int] = set()
        self._exit_error: PluginError | None = None
        self._loaded = Future[bytes]()
        load_id = self._enqueue_request("load")
        self._pending_replies[load_id] = self._loaded
        self._deadlines[load_id] = trio.current_time() + SESSION_LIMITS.load_timeout_seconds
        self._update_deadline()

    async def wait_loaded(self) -> None:
        self._update_deadline()  # Restart the idle timeout, so that it cannot expire before the next request.
        try:
            await self._loaded.wait()
        except PluginError as error:
            # Node caches a failed import, so a retry requires a new process.
            self.kill(error)
            raise
        self._update_deadline()

    async def send_request(self, operation: str, **fields: object) -> bytes:
        """Send a request and return the JSON of its reply."""
        return await self._wait_for_reply(self._enqueue_request(operation, **fields))

    async def open_handle(self, operation: str, **fields: object) -> tuple[int, bytes]:
        """Send a request that creates a session or login attempt. Return its handle and the reply."""
        handle = self._enqueue_request(operation, **fields)
        self._handles.add(handle)
        try:
            return handle, await self._wait_for_reply(handle)
        except BaseException:
            self._forget_handle(handle)
            raise

    async def dispose_handle(self, handle: int) -> None:
        try:
            await self.send_request("dispose", handle=handle)
        finally:
            self._forget_handle(handle)

    def kill(self, error: PluginError) -> None:
        self._exit_error = self._exit_error or error
        self.cancel_scope.cancel()
        for reply in self._pending_replies.values():
            reply.set_exception(self._exit_error)
        self._pending_replies.clear()

    async def run(self) -> None:
        try:
            await super().run()
        except OSError as error:
            detail = f"{self._node.path} could not be started: {error.strerror}."
            self.kill(PluginError("node_unavailable", detail))
        finally:
            self.kill(PluginError("plugin_crashed"))

    def open_process(self, child_socket: socket.socket) -> AbstractAsyncContextManager[trio.Process]:
        options = {
            "fd": child_socket.fileno(),
            "entry": (self._directory / ENTRY_NAME).as_uri(),
            "replyBytesMax": SESSION_LIMITS.worker_frame_bytes_max,
            # The margin keeps a secret that spans the truncation point intact until it is masked.
            "textCharsMax": SESSION_LIMITS.reference_chars_max + SESSION_LIMITS.text_chars_max,
        }
        argv = self._node.make_worker_command(self._directory, confined=self._confined)
        return open_child_process(
            [*argv, msgspec.json.encode(options).decode()],
            cwd=self._directory,
            env=make_worker_environment(confined=self._confined),
            pass_fds=[child_socket.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    async def serve_process(self, process: trio.Process) -> None:
        assert process.stdout is not None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._read_output, process.stdout)
            async with trio.open_nursery() as sender_nursery:
                sender_nursery.start_soon(self._send_queue.run_writer, self.stream.send_all)
                reader = BufferedReader(self.stream)
                # ValueError is raised for a line that `worker.mjs` would not have sent.
                with suppress(ValueError, LineTooLongError, trio.EndOfChannel):
                    while True:
                        self._handle_line(
                            await reader.receive_line(2 * SESSION_LIMITS.worker_frame_bytes_max)
                        )
                sender_nursery.cancel_scope.cancel()
            nursery.cancel_scope.relative_deadline = _OUTPUT_DRAIN_SECONDS

    def _handle_line(self, line: bytes) -> None:
        request_id, code, json = line.split(b" ", 2)
        if code == b"log":
            self._output.write_line(msgspec.json.decode(json, type=str))
            return
        self._deadlines.pop(int(request_id), None)
        if reply := self._pending_replies.get(int(request_id)):
            if code == b"ok":
                reply.set_result(json)
            else:
                reply.set_exception(_decode_error(code, json))
            del self._pending_replies[int(request_id)]
        self._update_deadline()

    async def _read_output(self, stream: trio.abc.ReceiveStream) -> None:
        async for chunk in stream:
            self._output.write(bytes(chunk))
            # Throttle reading, so that excessive output blocks the worker instead of the host.
            await trio.sleep(len(chunk) / SESSION_LIMITS.worker_output_bytes_per_second)

    def _enqueue_request(self, operation: str, **fields: object) -> int:
        if not self.is_alive:
            raise self._exit_error or PluginError("plugin_crashed")
        request_id = next(self._request_ids)
        request = msgspec.json.encode({"id": request_id, "operation": operation, **fields})
        self._send_queue.put_nowait(request + b"\n")
        return request_id

    async def _wait_for_reply(self, request_id: int) -> bytes:
        reply = self._pending_replies[request_id] = Future[bytes]()
        self._update_deadline()
        try:
            return await reply.wait()
        except trio.Cancelled:
            self._pending_replies.pop(request_id, None)
            if self.is_alive:
                abort_id = self._enqueue_request("abort", target=request_id)
                self._deadlines[abort_id] = trio.current_time() + SESSION_LIMITS.worker_abort_timeout_seconds
                self._update_deadline()
            raise

    def _forget_handle(self, handle: int) -> None:
        self._handles.discard(handle)
        self._update_deadline()

    def _update_deadline(self) -> None:
        self.is_idle = not self._pending_replies and not self._handles
        idle_deadline = trio.current_time() + SESSION_LIMITS.worker_idle_seconds if self.is_idle else math.inf
        deadline = min(self._deadlines.values(), default=idle_deadline)
        # Setting a deadline is slow, and it rarely changes during a session.
        if deadline != self.cancel_scope.deadline:
            self.cancel_scope.deadline = deadline


def _decode_error(code: bytes, json: bytes) -> PluginError:
    match code:
        case b"invalid_plugin":
            return make_invalid_plugin_error(msgspec.json.decode(json, type=str))
        case b"tool_threw":
            with suppress(msgspec.DecodeError):
                return ToolThrewError(msgspec.json.decode(json, type=ErrorDetails))
        case b"import_failed":
            return PluginError("invalid_plugin", f"{ENTRY_NAME} could not be imported.")
        case b"invalid_result":
            return PluginError("invalid_result")
        case b"result_too_large":
            return PluginError("result_too_large")
        case b"plugin_stopped":
            return PluginError("plugin_stopped")
    return PluginError("plugin_failed")
