"""Retries of a request that a service rejected with HTTP 429 and a delay."""

from collections.abc import Awaitable, Callable

import trio

from hostactors.limits.jobs import JOB_LIMITS
from hostactors.media_jobs.errors import NotDeliveredError


class RateLimitedError(NotDeliveredError):
    def __init__(self, code: str, message: str, retry_after_seconds: int) -> None:
        super().__init__(code, f"{message} Retry after {retry_after_seconds} s.")
        self.retry_after_seconds = retry_after_seconds


async def retry_rate_limited[T](send_request: Callable[[], Awaitable[T]]) -> T:
    """Call `send_request`, and again after the delay of each `RateLimitedError`, up to the retry limit.

    Re-raise the error if the retry might not finish before the caller's deadline: a timeout would turn a
    known rejection into an unknown outcome.
    """
    for _ in range(JOB_LIMITS.rate_limit_retries_max):
        try:
            return await send_request()
        except RateLimitedError as error:
            remaining_seconds = trio.current_effective_deadline() - trio.current_time()
            available_seconds = (
                min(remaining_seconds, JOB_LIMITS.run_timeout_seconds) - JOB_LIMITS.retry_margin_seconds
            )
            if error.retry_after_seconds > available_seconds:
                raise
            await trio.sleep(error.retry_after_seconds)
    return await send_request()
