"""Calls hooks within each plugin's limits, and decodes their results."""

import logging
import math
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Literal, Self

import msgspec
import trio
from msgspec import Raw, Struct

from hostactors.contract.plugins.catalogue import Plugin
from hostactors.limits.plugins import PLUGIN_LIMITS, PluginLimits
from hostactors.page_plugins.hooks import worker as wire
from hostactors.page_plugins.hooks.api import CapturePort, HookApi, HookServices, PageContext, PagePort
from hostactors.page_plugins.hooks.correlations import Correlations
from hostactors.page_plugins.hooks.process import HookWorker, WorkerLostError
from hostactors.page_plugins.hooks.results import HookResult, ObservationResult, PageReply
from hostactors.page_plugins.journal import Journal
from hostactors.resources.resources import parse_resource
from hostactors.util.errors import RefusedError
from hostactors.util.supervisor import Supervisor
from hostactors.util.workers import ExclusiveWorkerPool
from hostactors_bridge.protocol import NULL

log = logging.getLogger(__name__)

HookName = Literal["onObservation", "onPageMessage", "createDownloadPlan", "refreshResource"]

RESULT_TYPE = "operation-result"

_encode_json = msgspec.json.Encoder().encode


class HookError(RefusedError):
    """A hook failed. `detail` is untrusted text from the plugin, and is never logged or stored."""

    def __init__(self, code: str, message: str, detail: str = "") -> None:
        super().__init__(code, message)
        self.detail = detail


class _HookOutput[T](Struct):
    value: T | None = None
    emitted: list[Raw] = []


class _RawOutput(Struct):
    value: Raw = NULL


_PAGE_REPLY_DECODER = msgspec.json.Decoder(_HookOutput[PageReply])
_OBSERVATION_DECODER = msgspec.json.Decoder(_HookOutput[ObservationResult])


class _PluginHookState:
    """The concurrency and failure state of one generation of a plugin."""

    def __init__(self, plugin: Plugin, limits: PluginLimits) -> None:
        self.generation = plugin.generation
        self.semaphore = trio.Semaphore(limits.hooks_per_plugin_max)
        self.undefined_hooks: set[HookName] = set()
        self.consecutive_errors = 0
        self.paused_until = -math.inf


class HookRunner:
    """The runner of all plugins' hooks. Every call is cancellable, and raises only `HookError`."""

    def __init__(
        self,
        limits: PluginLimits = PLUGIN_LIMITS,
        *,
        pages: PagePort | None = None,
        captures: CapturePort | None = None,
    ) -> None:
        self._limits = limits
        self.journal = Journal()
        self._services = HookServices(limits, self.journal, Correlations(limits), pages, captures)
        self._states: dict[str, _PluginHookState] = {}
        self._supervisor = Supervisor()
        self.pool = ExclusiveWorkerPool(
            self._supervisor,
            lambda: HookWorker(limits),
            workers_max=limits.workers_max,
            idle_timeout_seconds=limits.worker_idle_seconds,
            spawn_delay_seconds=limits.worker_spawn_delay_seconds,
        )

    async def run(self) -> None:
        await self._supervisor.run()

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        limits: PluginLimits = PLUGIN_LIMITS,
        *,
        pages: PagePort | None = None,
        captures: CapturePort | None = None,
    ) -> AsyncIterator[Self]:
        """Run a standalone `HookRunner`, for use without a host."""
        hooks, refused_error = cls(limits, pages=pages, captures=captures), None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hooks.run)
            try:
                yield hooks
            except RefusedError as error:
                refused_error = error  # The nursery would wrap it in an exception group.
            nursery.cancel_scope.cancel()
        if refused_error is not None:
            raise refused_error

    def may_define(self, plugin: Plugin, name: HookName) -> bool:
        """Return False if `plugin` is known not to define the hook `name`."""
        return plugin.has_hooks and name not in self._get_state(plugin).undefined_hooks

    def is_paused(self, plugin: Plugin) -> bool:
        return trio.current_time() < self._get_state(plugin).paused_until

    async def handle_page_message(
        self, plugin: Plugin, message: object, context: PageContext
    ) -> PageReply | None:
        """Call `onPageMessage`, or return None if it is undefined. A bytes `message` is encoded JSON."""
        return await self._call_message_hook(
            plugin, Raw(message) if isinstance(message, bytes) else message, context
        )

    async def map_operation_result(
        self, plugin: Plugin, operation_id: str, execution_id: str, data: Raw, context: PageContext
    ) -> PageReply | None:
        """Pass an operation's `data` to `onPageMessage`. The reply's data defaults to `data`."""
        message = {"type": RESULT_TYPE, "operationId": operation_id, "executionId": execution_id}
        reply = await self._call_message_hook(plugin, message, context, data)
        if reply is not None and reply.data == NULL:
            reply.data = data
            reply.size += len(data)
        return reply

    async def _call_message_hook(
        self, plugin: Plugin, message: object, context: PageContext, result: Raw | bytes = b""
    ) -> PageReply | None:
        context = msgspec.structs.replace(context, settings=plugin.settings)
        output = await self._call_hook(plugin, "onPageMessage", (message, context), result)
        if output is None:
            return None
        decoded_result = self._decode_output(plugin, "onPageMessage", _PAGE_REPLY_DECODER, output)
        if decoded_result.value is None:
            return PageReply(error="onPageMessage returned nothing")
        decoded_result.value.size = len(output)
        return self._append_emitted(decoded_result.value, decoded_result.emitted)

    async def handle_observation(self, plugin: Plugin, observation: object) -> ObservationResult:
        output = await self._call_hook(plugin, "onObservation", (observation,))
        if output is None:
            return ObservationResult()
        decoded_result = self._decode_output(plugin, "onObservation", _OBSERVATION_DECODER, output)
        return self._append_emitted(decoded_result.value or ObservationResult(), decoded_result.emitted)

    async def call_download_hook(
        self, plugin: Plugin, name: Literal["createDownloadPlan", "refreshResource"], argument: object
    ) -> bytes:
        """Call the hook `name`, and return its result as JSON, or `null` if it is undefined."""
        output = await self._call_hook(plugin, name, (argument,))
        if output is None:
            return bytes(NULL)
        with self._convert_decode_errors(plugin, name):
            return bytes(msgspec.json.decode(output, type=_RawOutput).value)

    async def compile_script(self, source: str) -> str | None:
        """Compile `source` in strict mode without running it. Return the syntax error, or None."""
        try:
            with trio.fail_after(self._limits.hook_queued_seconds):
                async with self.pool.lease_worker() as worker:
                    kind, detail = await worker.send_request(wire.COMPILE, source.encode())
        except (WorkerLostError, trio.TooSlowError) as error:
            raise HookError("hook_failed", f"The syntax check failed: {str(error) or 'timed out'}.") from None
        return detail.decode() if kind == wire.FAILED else None

    def _get_state(self, plugin: Plugin) -> _PluginHookState:
        state = self._states.get(plugin.id)
        if state is None or state.generation != plugin.generation:
            state = self._states[plugin.id] = _PluginHookState(plugin, self._limits)
        return state

    async def _call_hook(
        self, plugin: Plugin, name: HookName, arguments: Sequence[object], result: Raw | bytes = b""
    ) -> bytes | None:
        """Return the JSON output of the hook `name`, or None if it is undefined."""
        if not self.may_define(plugin, name):
            return None
        state, limits = self._get_state(plugin), self._limits
        api = HookApi(self._services, plugin, can_publish=name in ("onObservation", "onPageMessage"))
        request = b"\0".join(
            (plugin.digest.encode(), name.encode(), _encode_json((api.grants, *arguments)), result, b"")
        )
        has_started = False
        with trio.move_on_after(limits.hook_queued_seconds) as scope:
            await _acquire_semaphore(state.semaphore)
            try:
                if self.is_paused(plugin):
                    cause = f"its hooks failed {limits.hook_errors_max} times in a row"
                    pause = f"is paused for up to {limits.hook_pause_seconds:g} s"
                    raise HookError("plugin_paused", f"{plugin.id} {pause}: {cause}.")
                async with self.pool.lease_worker() as worker:
                    has_started = True
                    scope.deadline = min(scope.deadline, trio.current_time() + limits.hook_seconds)
                    kind, output = await self._run_protocol(worker, plugin, request, api)
            except WorkerLostError as error:
                raise self._record_failure(plugin, name, "hook_failed", f"failed: {error}") from None
            finally:
                state.semaphore.release()
        if scope.cancelled_caught and not has_started:
            raise HookError("hook_timeout", f"{name} of {plugin.id} timed out in the hook queue.")
        if scope.cancelled_caught:
            raise self._record_failure(
                plugin, name, "hook_timeout", f"timed out after {limits.hook_seconds:g} s"
            )
        if kind == wire.FAILED:
            plugin_traceback = output.decode().partition("    at invokeHook (")[0]
            detail = plugin_traceback.replace("<input>", plugin.manifest.entry)
            raise self._record_failure(plugin, name, "hook_failed", "threw an error", detail)
        if kind == wire.HOOK_UNDEFINED:
            state.undefined_hooks.add(name)
            return None
        return output

    async def _run_protocol(
        self, worker: HookWorker, plugin: Plugin, request: bytes, api: HookApi
    ) -> tuple[bytes, bytes]:
        kind, output = await worker.send_request(wire.CALL, request)
        if kind == wire.SOURCE_REQUIRED:
            source = plugin.read_text(plugin.manifest.entry)
            kind, output = await worker.send_request(wire.CALL, request + source.encode() + b"\n")
        while kind == wire.API_REQUEST:
            kind, output = await worker.send_request(wire.API_REPLY, await api.handle_request(output))
        return kind, output

    def _decode_output[ResultT: HookResult](
        self,
        plugin: Plugin,
        name: HookName,
        decoder: msgspec.json.Decoder[_HookOutput[ResultT]],
        output: bytes,
    ) -> _HookOutput[ResultT]:
        with self._convert_decode_errors(plugin, name):
            decoded_result = decoder.decode(output)
            if decoded_result.value is not None:
                for resource in decoded_result.value.resources:
                    parse_resource(resource)
                for diagnostic in decoded_result.value.diagnostics or ():
                    self.journal.add_entry(plugin.id, "hook", str(diagnostic))
            return decoded_result

    @contextmanager
    def _convert_decode_errors(self, plugin: Plugin, name: HookName) -> Iterator[None]:
        """Record a decoding error as a hook failure. On success, reset the count of errors."""
        try:
            yield
        except (ValueError, msgspec.MsgspecError, RecursionError) as error:
            detail = str(error).replace("$.value", "result")
            raise self._record_failure(
                plugin, name, "hook_failed", "returned an invalid value", detail
            ) from None
        self._get_state(plugin).consecutive_errors = 0

    @staticmethod
    def _append_emitted[ResultT: HookResult](result: ResultT, emitted_resources: Sequence[Raw]) -> ResultT:
        """Append the valid `emitted_resources` to `result`, and drop the invalid ones."""
        result.raw_resources = [*result.resources, *filter(_is_resource, emitted_resources)]
        return result

    def _record_failure(
        self, plugin: Plugin, name: HookName, code: str, description: str, detail: str = ""
    ) -> HookError:
        state = self._get_state(plugin)
        state.consecutive_errors += 1
        if state.consecutive_errors >= self._limits.hook_errors_max:
            state.consecutive_errors = 0
            state.paused_until = trio.current_time() + self._limits.hook_pause_seconds
        log.warning("%s of %s %s", name, plugin.id, description)
        self.journal.add_entry(
            plugin.id, "hook", f"{name} {description}: {detail}" if detail else f"{name} {description}"
        )

        return HookError(
            code,
            f"{name} of {plugin.id} {description}. The plugin's log in the console has the details.",
            detail,
        )


async def _acquire_semaphore(semaphore: trio.Semaphore) -> None:
    """Acquire `semaphore`, without a checkpoint if it is uncontended."""
    try:
        semaphore.acquire_nowait()
    except trio.WouldBlock:
        await semaphore.acquire()


def _is_resource(candidate: Raw) -> bool:
    try:
        parse_resource(candidate)
    except ValueError, RecursionError:
        return False
    return True
