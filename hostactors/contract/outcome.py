"""Derives a command's outcome from all of its executions, for every interface.

A command succeeds only if every part is complete. Otherwise it is safe to repeat only if no part can have
had an effect: its executions, an earlier page, or a submission that got no response.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from hostactors.contract.error_messages import KeyMode, describe_execution, format_key_hint, format_retry_hint
from hostactors.util.next_steps import Interface
from hostactors_store.records import Execution

type Status = Literal["succeeded", "pending", "safe_to_repeat", "unsafe_to_repeat"]

_EXIT_CODES: dict[Status, int] = {"succeeded": 0, "safe_to_repeat": 1, "pending": 4, "unsafe_to_repeat": 4}


class CommandLog(Struct, frozen=True):
    """The submissions and errors of one command so far."""

    #: The executions of the latest submission: one call or page, or the items of a batch.
    executions: Sequence[Execution] = ()
    #: How many earlier pages of an operation with effects have succeeded.
    earlier_write_count: int = 0
    #: Whether a submission with effects was sent, and no execution is known for it.
    has_unanswered_write: bool = False
    #: What stopped the command, if it was not the failure of an execution.
    error: str = ""
    #: Whether a write is incomplete without its whole result. A read always is.
    needs_result: bool = False
    key_mode: KeyMode = "none"


class Outcome(Struct, frozen=True):
    status: Status
    cause: str = ""
    #: What ran, and whether to repeat the command.
    hint: str = ""

    @property
    def message(self) -> str:
        return f"{self.cause} {self.hint}".strip()

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]


def decide_outcome(log: CommandLog, interface: Interface = "shell") -> Outcome:
    """Return the outcome of `log`, with its message worded for `interface`."""
    executions = log.executions
    incomplete_executions = [
        execution for execution in executions if not _is_complete(execution, needs_result=log.needs_result)
    ]
    if not (incomplete_executions or log.error or log.has_unanswered_write):
        return Outcome("succeeded")

    cause = log.error or _describe_incomplete(incomplete_executions, len(executions), interface)
    if not log.error and not all(execution.finished for execution in executions):
        return Outcome("pending", cause)
    if effects := " ".join(_describe_effects(log)):
        return Outcome("unsafe_to_repeat", cause, effects)
    if len(executions) == 1 and executions[0].finished and incomplete_executions:
        return Outcome("safe_to_repeat", cause, format_retry_hint(executions[0], log.key_mode))
    key_hint = "" if log.error else format_key_hint(incomplete_executions, log.key_mode)
    return Outcome(
        "safe_to_repeat", cause, f"Nothing was changed, so calling again is safe. {key_hint}".strip()
    )


def _is_complete(execution: Execution, *, needs_result: bool) -> bool:
    is_result_optional = not (needs_result or execution.read_only)
    return execution.state == "succeeded" and (execution.has_whole_result or is_result_optional)


def _describe_incomplete(incomplete_executions: Sequence[Execution], total: int, interface: Interface) -> str:
    if not incomplete_executions:
        return ""
    description = describe_execution(incomplete_executions[0], interface)
    if total == 1:
        return description
    return (
        f"{len(incomplete_executions)} of {total} calls are incomplete. "
        f"items[{incomplete_executions[0].index}]: {description}"
    )


def _describe_effects(log: CommandLog) -> Iterable[str]:
    """Yield a sentence for each part of the command that had, or may have had, an effect."""
    if count := log.earlier_write_count:
        pages = "Page 1 has" if count == 1 else f"Pages 1 to {count} have"
        yield f"{pages} already run: do not start again from the first page."
    if log.has_unanswered_write:
        yield "The call was sent and may have had an effect: check the site before you call again."
    effectful_executions = [execution for execution in log.executions if execution.may_have_effect]
    if len(log.executions) > 1 and effectful_executions:
        indexes = ", ".join(str(execution.index) for execution in effectful_executions)
        yield f"Do not repeat the items with index {indexes}: they had, or may have had, an effect."
    elif effectful_executions:
        yield format_retry_hint(effectful_executions[0])
