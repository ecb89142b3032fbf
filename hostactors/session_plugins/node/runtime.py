"""The `Runtime` implementation that forwards calls to a Node worker, started on demand."""

from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec import Raw, Struct

from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.errors import PluginError, make_invalid_plugin_error
from hostactors.session_plugins.node.program import Node, find_node
from hostactors.session_plugins.node.worker import NodeWorker
from hostactors.session_plugins.output import OutputBuffer
from hostactors.session_plugins.runtime import Context, Provider, SearchRequest, Tool
from hostactors.util.supervisor import Supervisor
from hostactors.util.workers import WorkerLimitError, WorkerPool


class NodeWorkerPool(WorkerPool[NodeWorker]):
    """The pool of all session plugin worker processes."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor, SESSION_LIMITS.workers_max)
        self._node: Node | None = None
        self._lookup_lock = trio.Lock()

    async def get_node(self) -> Node:
        """Locate Node. The result is cached while a worker runs; otherwise Node may have been upgraded."""
        async with self._lookup_lock:
            self._node = self._node or await find_node()
            return self._node

    def start_node_worker(
        self, node: Node, directory: Path, output: OutputBuffer, *, confined: bool
    ) -> NodeWorker:
        try:
            return self.start_worker(lambda: NodeWorker(node, directory, output, confined=confined))
        except WorkerLimitError:
            raise PluginError("worker_limit") from None

    async def _run_worker(self, worker: NodeWorker) -> None:
        await super()._run_worker(worker)
        if not len(self):
            self._node = None


class _SessionDefinition(Struct):
    tools: list[Tool]
    providers: list[Provider]


class _NodeSession:
    def __init__(self, worker: NodeWorker, handle: int, definition: _SessionDefinition) -> None:
        self._worker = worker
        self._handle = handle
        self.tools = definition.tools
        self.providers = definition.providers

    @property
    def is_alive(self) -> bool:
        return self._worker.is_alive

    async def execute(self, tool: str, arguments: dict[str, Any]) -> Raw:
        index = [candidate.name for candidate in self.tools].index(tool)
        return Raw(
            await self._worker.send_request("execute", handle=self._handle, index=index, input=arguments)
        )

    async def search(self, provider: str, request: SearchRequest) -> Raw:
        index = [candidate.id for candidate in self.providers].index(provider)
        return Raw(
            await self._worker.send_request("search", handle=self._handle, index=index, request=request)
        )

    async def dispose(self) -> None:
        await self._worker.dispose_handle(self._handle)


class _NodeLoginAttempt:
    def __init__(self, worker: NodeWorker, handle: int, qr_url: str) -> None:
        self._worker = worker
        self._handle = handle
        self.qr_url = qr_url

    async def poll(self) -> Raw:
        return Raw(await self._worker.send_request("poll", handle=self._handle))

    async def dispose(self) -> None:
        await self._worker.dispose_handle(self._handle)


class NodeRuntime:
    _worker: NodeWorker

    def __init__(
        self, workers: NodeWorkerPool, directory: Path, output: OutputBuffer, *, confined: bool
    ) -> None:
        self._workers = workers
        self._directory = directory
        self._output = output
        self._confined = confined
        self._has_started = False

    async def load(self) -> None:
        if not self._is_running():
            node = await self._workers.get_node()
            if not self._is_running():
                self._worker = self._workers.start_node_worker(
                    node, self._directory, self._output, confined=self._confined
                )
                self._has_started = True
        await self._worker.wait_loaded()

    async def create_session(self, context: Context) -> _NodeSession:
        worker = self._worker
        handle, json = await worker.open_handle("create", context=context)
        try:
            return _NodeSession(worker, handle, msgspec.json.decode(json, type=_SessionDefinition))
        except (ValueError, RecursionError) as error:
            await worker.dispose_handle(handle)
            raise make_invalid_plugin_error(str(error)) from error

    async def check(self, context: Context) -> bool | None:
        result = await self._worker.send_request("check", context=context)
        return None if result == b"null" else result == b"true"

    async def start_login(self) -> _NodeLoginAttempt:
        worker = self._worker
        handle, json = await worker.open_handle("login")
        return _NodeLoginAttempt(worker, handle, msgspec.json.decode(json, type=str))

    async def aclose(self) -> None:
        if self._is_running():
            try:
                await self._worker.send_request("close")
            finally:
                self._worker.kill(PluginError("plugin_stopped"))

    def _is_running(self) -> bool:
        return self._has_started and self._worker.is_alive
