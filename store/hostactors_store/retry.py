"""The retry policy for writes that must not be lost: the final states of executions, downloads and jobs."""

from collections.abc import Awaitable, Callable

import trio

from hostactors_store.actor import StorageUnavailableError

_DELAY_SECONDS_MIN = 0.1
_DELAY_SECONDS_MAX = 2


async def retry_until_stored[T](
    write: Callable[[], Awaitable[T]], on_failure: Callable[[], object] = lambda: None
) -> T:
    """Call `write` until it does not raise `StorageUnavailableError`, with capped exponential back-off.

    `on_failure` is called after each failed attempt. Only cancellation ends the retries.
    """
    delay_seconds = _DELAY_SECONDS_MIN
    while True:
        try:
            return await write()
        except StorageUnavailableError:
            on_failure()
        await trio.sleep(delay_seconds)
        delay_seconds = min(2 * delay_seconds, _DELAY_SECONDS_MAX)
