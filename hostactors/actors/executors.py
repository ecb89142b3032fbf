"""Executors run an execution's handler: in a page, or as a session plugin's tool in a worker."""

import functools
import secrets
from typing import Protocol

import msgspec
import trio
from msgspec import Raw

from hostactors.actors import messages as m
from hostactors.actors.cursors import Cursor, digest_input
from hostactors.actors.history import Outcome
from hostactors.actors.ports import PagePorts
from hostactors.actors.scheduler import SchedulerActor
from hostactors.contract import events, projection, results
from hostactors.contract.plugins.catalogue import Operation
from hostactors.contract.requests import PageCall, ToolCall, ToolFailedError
from hostactors.util.errors import RefusedError
from hostactors.util.supervisor import Supervisor
from hostactors_bridge import protocol
from hostactors_bridge.protocol import Report
from hostactors_store.records import Pagination, Result

_encode_json = msgspec.json.Encoder().encode


class Executor(Protocol):
    """The interface that the execution actor calls. Claims and reports arrive in that actor's mailbox."""

    async def send_offer(self) -> bool:
        """Send the offer. Return False if it will certainly not be delivered."""

    def send_grant(self) -> None: ...

    def send_abort(self) -> None: ...

    def send_ping(self) -> None: ...

    def get_page_revision(self) -> tuple[str, str]:
        """Return the page session ID and the revision that the execution is bound to, or empty strings."""

    async def map_result(self, report: Report) -> Outcome:
        """Validate and map the report's data. Raise `RefusedError` with the execution's error code."""


@functools.lru_cache(maxsize=256)
def get_projection_plans(operation: Operation) -> tuple[projection.Plan, projection.Plan]:
    """Return the plans for the stored parts of the operation's input and result."""
    output_plan = operation.definition.persist_result and projection.create_plan(operation.output.document)
    return projection.create_plan(operation.input.document), output_plan


class PageExecutor:
    def __init__(
        self,
        execution: m.ExecutionHandle,
        page: m.PageState,
        cursor: Cursor | None,
        scheduler: SchedulerActor,
        ports: PagePorts,
    ) -> None:
        assert execution.operation and isinstance(execution.request, PageCall)
        #: Replaced when the execution resumes after its reload.
        self.page = page
        self._execution = execution
        self._operation = execution.operation
        self._request = execution.request
        self._page_cursor = cursor.page_cursor if cursor else ""
        self._scheduler = scheduler
        self._ports = ports

    async def send_offer(self) -> bool:
        execution, request = self._execution, self._request
        action = protocol.ResourceAction(request.resource_id, request.action_id)
        return await self.page.send_frame(
            protocol.Invoke(
                execution_id=execution.id,
                revision=self.page.revision,
                operation_id=request.operation_id,
                input=Raw(execution.input_json),
                limit=request.limit,
                cursor=self._page_cursor,
                resource=action if request.resource_id else None,
                reload_count=execution.state.reload_count,
            )
        )

    def send_grant(self) -> None:
        self.page.mailbox.post(protocol.Grant(self._execution.id))

    def send_abort(self) -> None:
        self.page.mailbox.post(protocol.Abort(self._execution.id, self.page.revision))

    def send_ping(self) -> None:
        self.page.mailbox.post(protocol.Ping())

    def answer_reload(self, request_id: int, *, allowed: bool) -> None:
        if not allowed:
            self.page.mailbox.post(protocol.Reply(request_id, error="execution_unavailable"))
            return
        ticket = secrets.token_hex(16)
        self._scheduler.mailbox.post(m.OpenCheckpoint(self._execution.id, ticket))
        self.page.mailbox.post(protocol.Reply(request_id, Raw(_encode_json({"ticket": ticket}))))

    def get_page_revision(self) -> tuple[str, str]:
        return self.page.session_id, self.page.revision

    async def map_result(self, report: Report) -> Outcome:
        operation, limit, limits = self._operation, self._request.limit, self._execution.state.policy.limits
        results.check_report_size(report, limits)
        value = results.check_data(report.data, operation.check_output, limit, limits, "invalid_output")
        results.check_pagination(report, limit, limits)
        try:
            mapped_result = await self._ports.map_result(
                operation, self.page, self._execution.id, report.data
            )
        except RefusedError as error:
            raise RefusedError("result_processing_failed", error.message) from None
        if mapped_result.data is not report.data and mapped_result.data != report.data:
            value = results.check_data(
                mapped_result.data, operation.check_output, limit, limits, "result_processing_failed"
            )

        cursor_id = self._issue_cursor(report.next_cursor) if report.has_more else ""
        pagination = Pagination(cursor_id, report.has_more, int(report.count), report.truncated)
        # Copied, because a `Raw` retains the whole frame that it was decoded from.
        result = Result(mapped_result.data.copy(), pagination)
        results.check_size(len(_encode_json(result)), limits, "output_too_large")
        if mapped_result.publish is not None:
            try:
                await mapped_result.publish()
            except RefusedError as error:
                raise RefusedError("result_processing_failed", error.message) from None

        projected_json = None
        if operation.definition.persist_result:
            projected_json = _encode_json(projection.project_value(get_projection_plans(operation)[1], value))
        return Outcome(result, projected_json, operation.definition.result_ttl_seconds)

    def _issue_cursor(self, page_cursor: str) -> str:
        input_digest = digest_input(self._execution.input_json)
        cursor = Cursor(self._operation.id, input_digest, *self.get_page_revision(), page_cursor)
        return self._scheduler.cursors.issue(cursor, self._request.cursor)


class ToolExecutor:
    """Follows the page protocol for a tool: it claims at once, answers pings, and reports the tool's end."""

    def __init__(self, execution: m.ExecutionHandle, supervisor: Supervisor) -> None:
        assert isinstance(execution.request, ToolCall)
        self._execution = execution
        self._run_tool = execution.request.run_tool
        self._supervisor = supervisor
        self._tool_scope = trio.CancelScope()

    async def send_offer(self) -> bool:
        return self._execution.mailbox.post(events.Claimed())

    def send_grant(self) -> None:
        self._supervisor.start_task(self._run_and_report)

    def send_abort(self) -> None:
        self._tool_scope.cancel()

    def send_ping(self) -> None:
        self._execution.mailbox.post(events.Progressed(None))

    def get_page_revision(self) -> tuple[str, str]:
        return "", ""

    async def map_result(self, report: Report) -> Outcome:
        return Outcome(Result(report.data))

    async def _run_and_report(self) -> None:
        execution_id = self._execution.id
        # An abort only ends the wait. The tool has confirmed nothing, so the outcome is never `cancelled`.
        event = events.Reported(Report(execution_id, "", "failed"), "plugin_failed")
        try:
            with self._tool_scope:
                # The execution may have ended between the grant and the start of this task.
                await trio.lowlevel.checkpoint_if_cancelled()
                event = events.Reported(Report(execution_id, "", "succeeded", Raw(await self._run_tool())))
        except ToolFailedError as error:
            report = Report(execution_id, "", "failed", **msgspec.structs.asdict(error.details))
            event = events.Reported(report, error.code, error.stopped, error.decline_message)
        finally:
            self._execution.mailbox.post(event)
