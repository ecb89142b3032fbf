"""Validates `retryOf`: only a known failure of the same `safeRetry` operation may be retried."""

from collections.abc import Sequence

from hostactors.actors.history import History
from hostactors.actors.messages import ExecutionHandle
from hostactors.util.errors import RefusedError
from hostactors_store.executions import Attempt
from hostactors_store.records import Execution


async def validate_retry(
    history: History, execution: ExecutionHandle, batch_attempts: Sequence[Attempt]
) -> tuple[Attempt, RefusedError | None]:
    """Return the retry's position in its chain, and an error if it may not take that position.

    `batch_attempts` has the positions of the earlier items in the same batch.
    """
    record, policy = execution.record, execution.state.policy
    attempt, latest_attempt = await history.get_next_attempt(record.retry_of)
    problem = _get_unsafe_reason(await history.get_execution(record.retry_of), record)
    if not policy.safe_retry:
        problem = "its operation does not declare safeRetry"
    if problem is None and attempt.number > policy.limits.retries_max:
        message = (
            f"{record.retry_of} has reached the limit of {policy.limits.retries_max} retries. "
            "Find the cause, then make a new call."
        )
        return attempt, RefusedError("retry_limit", message)
    if problem is None and (
        attempt in batch_attempts or (latest_attempt and _get_unsafe_reason(latest_attempt, record))
    ):
        problem = "another retry of the same call is running, has succeeded, or may have had an effect"
    if problem is None:
        return attempt, None
    message = f"{record.retry_of} cannot be retried: {problem}. Check the site, then make a new call."
    return attempt, RefusedError("retry_unsafe", message)


def _get_unsafe_reason(previous_execution: Execution | None, retry: Execution) -> str | None:
    if previous_execution is None or (
        previous_execution.result_status == "cleaned" and previous_execution.state != "succeeded"
    ):
        return "it is not in the history"
    if (previous_execution.plugin_id, previous_execution.operation_id) != (
        retry.plugin_id,
        retry.operation_id,
    ):
        return "it ran another operation"
    if previous_execution.state not in ("failed", "timed_out", "interrupted"):
        return f"its state is {previous_execution.state}"
    if previous_execution.certainty == "unknown":
        return "it may have had an effect"
    return None
