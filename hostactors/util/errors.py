"""The error that every interface reports to its caller."""

from hostactors.util.next_steps import NO_STEP, Interface, NextStep

_HTTP_STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "automation_disabled": 403,
    "not_found": 404,
    "idempotency_conflict": 409,
    "stale_revision": 409,
    "manifest_changed": 409,
    "already_installed": 409,
    "input_too_large": 413,
    "queue_full": 429,
    "operation_failed": 500,
    "outcome_unknown": 500,
    "storage_unavailable": 503,
    "service_stopping": 503,
}


class RefusedError(Exception):
    """The host rejected a request. A failed execution is reported as a result, never as an exception.

    Attributes:
        code: The machine-readable `errorCode`.
        cause: The message without `next_step`. It contains no secret and no input value.
        next_step: The instruction that `format_message` appends, worded for each interface.
    """

    def __init__(self, code: str, message: str, next_step: NextStep = NO_STEP) -> None:
        super().__init__(code, message)
        self.code = code
        self.cause = message
        self.next_step = next_step

    @property
    def message(self) -> str:
        return self.format_message("shell")

    def format_message(self, interface: Interface) -> str:
        return self.next_step.append_to(self.cause, interface)

    def __str__(self) -> str:
        return self.message

    @property
    def http_status(self) -> int:
        return _HTTP_STATUS.get(self.code, 400)


def unwrap_exception_group(error: BaseException) -> BaseException:
    """Return the first leaf exception of a nested exception group, or `error` if it is not a group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
