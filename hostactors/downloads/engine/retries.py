"""Retry with exponential back-off. Only GET requests are ever retried."""

import time
from collections.abc import Callable

from hostactors.limits.downloads import TransferLimits
from hostactors.util.errors import RefusedError
from hostactors_bridge.backoff import ExponentialBackoff


class TransientError(RefusedError):
    """A failure that may not recur when the request is retried."""


def call_with_retries[T](
    attempt: Callable[[], T], limits: TransferLimits, get_retained_bytes: Callable[[], int] = lambda: 0
) -> T:
    """Call `attempt` until it returns, or raises `TransientError` `limits.failures_max` times in a row.

    `get_retained_bytes` returns how many bytes the next attempt can reuse. An increase resets the count.
    """
    failure_count, retained_bytes = 0, 0
    backoff = ExponentialBackoff(limits.retry_seconds_min, limits.retry_after_seconds_max)
    while True:
        try:
            return attempt()
        except TransientError:
            if get_retained_bytes() > retained_bytes:
                failure_count, retained_bytes = 0, get_retained_bytes()
                backoff.reset()
                continue
            failure_count += 1
            if failure_count >= limits.failures_max:
                raise
        time.sleep(backoff.next_delay())
