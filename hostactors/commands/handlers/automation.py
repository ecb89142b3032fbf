"""Commands with which the user supervises calls: automation switches, approvals, leases and errors."""

from typing import Literal

from msgspec import Raw

from hostactors.actors.access import AccessPolicy, Switches
from hostactors.actors.history import History
from hostactors.actors.service import ExecutionService
from hostactors.commands.handlers.executions import ById
from hostactors.commands.registry import Arguments, Name, Role, command
from hostactors.contract.views import View
from hostactors_store.records import Execution


class SetAutomation(Arguments, frozen=True, kw_only=True):
    plugin_id: Name
    operation_id: Name = ""
    mode: Literal["off", "on", "ask", "default"]


class DecideApproval(ById, frozen=True, kw_only=True):
    approved: bool


class ByPage(Arguments, frozen=True, kw_only=True):
    page_session_id: Name


class Approval(View, frozen=True):
    execution: Execution
    input: Raw


@command(Role.CONSOLE, "reads")
async def get_automation(access: AccessPolicy) -> dict[str, Switches]:
    """Get the user's automation overrides, by plugin."""
    return access.switches


@command(Role.CONSOLE, "writes")
async def set_automation(executions: ExecutionService, arguments: SetAutomation) -> None:
    """Set a plugin's or an operation's automation mode. Off interrupts running automation calls."""
    mode = None if arguments.mode == "default" else arguments.mode
    await executions.set_automation(arguments.plugin_id, arguments.operation_id, mode)


@command(Role.CONSOLE, "reads")
async def list_approvals(history: History) -> list[Approval]:
    """List the calls that wait for the user's approval, each with its whole input."""
    waiting_actors = (actor for actor in history.active.values() if actor.record.waiting_for == "approval")
    return [Approval(actor.record, Raw(actor.input_json)) for actor in waiting_actors]


@command(Role.CONSOLE, "writes")
async def decide_approval(executions: ExecutionService, arguments: DecideApproval) -> None:
    """Approve a waiting call, or cancel it before it starts."""
    executions.decide_approval(arguments.id, approved=arguments.approved)


@command(Role.CONSOLE, "writes")
async def free_lease(executions: ExecutionService, arguments: ByPage) -> None:
    """Release a page's lease although a finished execution's handler has not confirmed that it stopped."""
    executions.release_stale_lease(arguments.page_session_id)


@command(Role.ADMIN, "reads")
async def get_raw_error(history: History, arguments: ById) -> str:
    """Get a recent failure's untrusted error text. Empty once it is evicted from memory."""
    return history.cache.get_raw_error(arguments.id)
