"""An actor's memory channel."""

import math

import trio


class Mailbox[T]:
    """A memory channel whose sender never blocks. Its owner documents what bounds its length."""

    def __init__(self) -> None:
        self._send_channel, self._receive_channel = trio.open_memory_channel[T](math.inf)

    @property
    def pending_count(self) -> int:
        return self._send_channel.statistics().current_buffer_used

    def post(self, message: T) -> bool:
        """Queue `message`. Return False if the mailbox is closed."""
        try:
            self._send_channel.send_nowait(message)
        except trio.ClosedResourceError:
            return False
        return True

    async def receive(self) -> T:
        """Return the next message. A pending one is returned without a checkpoint, to save a task switch."""
        message = self._receive_nowait()
        return await self._receive_channel.receive() if message is None else message

    async def receive_before(self, deadline: float) -> T | None:
        """Return the next message, or None at `deadline`.

        A pending message takes priority over the deadline.
        """
        if (message := self._receive_nowait()) is not None:
            return message
        with trio.move_on_at(deadline):
            return await self._receive_channel.receive()
        return self._receive_nowait()

    def close(self) -> list[T]:
        """Reject further messages, and return the pending ones."""
        pending = list(iter(self._receive_nowait, None))
        self._send_channel.close()
        return pending

    def _receive_nowait(self) -> T | None:
        try:
            return self._receive_channel.receive_nowait()
        except trio.WouldBlock:
            return None
