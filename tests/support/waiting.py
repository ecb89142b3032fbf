"""The timeout of every wait in the tests, and polling for state that sends no signal."""

import inspect
import os
import time

import trio

WAIT_TIMEOUT_SECONDS = float(os.environ.get("HOSTACTORS_TEST_TIMEOUT", 60))
_POLL_INTERVAL_SECONDS = 0.01


def wait_until(predicate, description=""):
    """Poll `predicate` and return its first truthy value. Raise `TimeoutError` after the timeout."""
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not (value := predicate()):
        if time.monotonic() >= deadline:
            raise _make_timeout_error(predicate, description)
        time.sleep(_POLL_INTERVAL_SECONDS)
    return value


async def wait_until_async(predicate, description=""):
    """Poll like `wait_until` without blocking the event loop. `predicate` may be async."""
    with trio.move_on_after(WAIT_TIMEOUT_SECONDS):
        while True:
            value = predicate()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await trio.sleep(_POLL_INTERVAL_SECONDS)
    raise _make_timeout_error(predicate, description)


def _make_timeout_error(predicate, description):
    code = getattr(predicate, "__code__", None)
    description = description or (inspect.getsource(code).strip() if code else repr(predicate))
    return TimeoutError(f"Timed out after {WAIT_TIMEOUT_SECONDS:g} s waiting for {description}")
