"""Error messages for executions: the cause, the next step, and whether repeating the call is safe."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from hostactors.contract.tools import TOOL_ERROR_MESSAGES
from hostactors.util.next_steps import NO_STEP, Interface, NextStep
from hostactors_store.records import Execution

#: Whether the caller repeats an idempotency key, and if so whether it sets `resubmitIfNotStarted`.
type KeyMode = Literal["none", "replay", "resubmit"]

_ERROR_MESSAGES = {
    **TOOL_ERROR_MESSAGES,
    "page_execution_failed": "The plugin's handler threw an error in the page.",
    "page_delivery_failed": "The tab could not be reached. Reload it.",
    "invalid_output": "The page's data violates the operation's schema or limits.",
    "invalid_pagination": "The page's count or cursor is invalid.",
    "result_processing_failed": "The plugin's hook or resources were rejected.",
    "output_too_large": "The result is too large. Use a lower limit.",
    "storage_unavailable": "The start record could not be saved. Free some disk space.",
    "queue_timeout": "It timed out in the queue, waiting for a slot or for approval.",
    "execution_timeout": "It timed out. If the tab is frozen, focus or reload it.",
    "page_or_plugin_changed": "Its tab or its plugin changed.",
    "host_stopped": "The host was stopped.",
    "host_restarted": "The host process exited and was restarted.",
    "operation_failed": "The host had an internal error. See its log.",
    "approval_refused": "The user refused it. Do not ask again unprompted.",
    "cancel_unconfirmed": "The cancellation came too late to be confirmed.",
}
_CAUSE_MESSAGES = {
    "page_closed": "Its tab was closed or loaded another document.",
    "page_disconnected": "Its tab lost the connection to the host.",
    "url_changed": "Its tab navigated to another URL.",
    "login_changed": "The login state of its tab changed.",
    "context_changed": "The account or workspace of its tab changed.",
    "readiness_changed": "Its tab stopped being ready for calls.",
    "earlier_call_blocked": "The site blocked an earlier call in its tab.",
    "plugin_changed": "Its plugin was updated or reconfigured.",
    "plugin_disabled": "Its plugin was disabled.",
    "plugin_removed": "Its plugin was removed.",
    "automation_disabled": "Automation was disabled for its operation.",
}
_REASON_MESSAGES = {
    "login_required": "The site requires a login.",
    "rate_limited": "The site is limiting requests.",
    "challenge": "The site shows a challenge that a person must answer in the tab.",
    "not_found": "The plugin did not find what the input names.",
    "site_changed": "The site's structure no longer matches the plugin.",
}
_NEXT_STEPS = {
    "login_required": NextStep(
        "Log in to its tab; `hostactors open URL` opens one.", "Ask the user to log in.", "Log in to its tab."
    ),
    "site_changed": NextStep(
        "Try `hostactors plugin update`.", "Ask the user to update the plugin.", "Update it under Plugins."
    ),
    "page_execution_failed": NextStep(
        "`hostactors show {id}` prints the error on a terminal.",
        "The user can read the error in the hostactors console.",
    ),
    "plugin_failed": NextStep(
        "`hostactors plugin output {plugin_id}` shows it.",
        "The user can read it in the hostactors console.",
        "Read the plugin's output under Bots.",
    ),
    "approval": NextStep("Answer in `hostactors console`.", "The user answers in the hostactors console."),
}
_WAIT_MESSAGES = {
    "approval": "It waits for the user's approval.",
    "retry_after": "It waits for the delay that the site requested.",
    "storage": "It has ended, but its outcome cannot be saved until disk space is free.",
}


def explain_execution(execution: Execution, interface: Interface = "shell") -> str:
    """Return a description of `execution`, with a retry hint if it has failed."""
    description = describe_execution(execution, interface)
    if not execution.finished or execution.state == "succeeded":
        return description
    return f"{description} {format_retry_hint(execution)}"


def describe_execution(execution: Execution, interface: Interface) -> str:
    """Return the state of `execution`, its cause, and the next step that the cause calls for."""
    if execution.state == "succeeded":
        return "It succeeded." if execution.has_whole_result else _describe_missing_result(execution)
    if execution.finished:
        description = _describe_failure(execution)
    else:
        description = _WAIT_MESSAGES.get(
            execution.waiting_for, f"It was accepted and is still {execution.state}."
        )
    next_step = _NEXT_STEPS.get(execution.waiting_for or execution.reason or execution.error_code, NO_STEP)
    return next_step.format(id=execution.execution_id, plugin_id=execution.plugin_id).append_to(
        description, interface
    )


def format_retry_hint(execution: Execution, key_mode: KeyMode = "none") -> str:
    """Return a hint on whether a retry is safe, and on the change that `key_mode` requires for one."""
    if execution.may_have_effect and execution.state == "succeeded":
        return "The call has had its effect: do not repeat it."
    if execution.may_have_effect:
        location = "" if execution.bot else " the site"
        return f"It had started and may have had an effect: check{location} before you call again."
    if execution.certainty == "not_started":
        hint = "It did not start, so calling again is safe."
    else:
        hint = f"It {'only reads' if execution.read_only else 'changed nothing'}, so calling again is safe."
    return f"{hint} {format_key_hint([execution], key_mode)}".strip()


def get_key_mode(arguments: Mapping[str, object]) -> KeyMode:
    """Return the `KeyMode` of a command's JSON `arguments`."""
    if "idempotencyKey" not in arguments:
        return "none"
    return "resubmit" if arguments.get("resubmitIfNotStarted") else "replay"


def format_key_hint(executions: Sequence[Execution], key_mode: KeyMode) -> str:
    """Return a hint for resubmitting `executions`, none of which had an effect."""
    can_resubmit = all(execution.can_resubmit for execution in executions)
    if key_mode == "none" or (can_resubmit and key_mode == "resubmit"):
        return ""
    remedy = "add resubmitIfNotStarted: true" if can_resubmit else "use a new key"
    return f"The same key only returns this outcome again: {remedy}."


def _describe_missing_result(execution: Execution) -> str:
    if execution.result_projection:
        return "It succeeded earlier, and only the persisted fields of its result remain."
    return f"It succeeded earlier, and its result is no longer available ({execution.result_status})."


def _describe_failure(execution: Execution) -> str:
    codes = ", ".join(filter(None, (execution.error_code, execution.reason)))
    headline = f"The call {'failed' if execution.state == 'failed' else 'ended ' + execution.state}"
    detail = execution.detail and f"{execution.detail.rstrip('.')}."
    delay_seconds, site_message = math.ceil(execution.retry_after_seconds), execution.site_message
    sentences = (
        f"{headline} ({codes})." if codes else f"{headline}.",
        detail
        or _REASON_MESSAGES.get(execution.reason)
        or _CAUSE_MESSAGES.get(execution.cause)
        or _ERROR_MESSAGES.get(execution.error_code),
        # `repr` escapes quotes and control characters, so a site cannot forge the host's text.
        f"Site message (untrusted): {site_message!r}." if site_message else "",
        f"The site asked for a delay of {delay_seconds} s before the next call." if delay_seconds else "",
    )
    return " ".join(filter(None, sentences))
