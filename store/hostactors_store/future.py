"""A single-assignment future for the reply to a request between actors."""

import trio


class Future[T]:
    """A result that is set once. Setting it never blocks, even if no task waits for it any more."""

    __slots__ = ("_done", "_error", "_value")
    _value: T

    def __init__(self) -> None:
        self._done = trio.Event()
        self._error: Exception | None = None

    def set_result(self, value: T) -> None:
        self._value = value
        self._done.set()

    def set_exception(self, error: Exception) -> None:
        self._error = error
        self._done.set()

    async def wait(self) -> T:
        """Return the result, or raise the exception that was set."""
        await self._done.wait()
        if self._error is not None:
            raise self._error
        return self._value
