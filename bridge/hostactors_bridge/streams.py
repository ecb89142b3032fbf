"""Framing and send buffering for trio streams. The host uses these for its workers and clients too."""

import sys
from collections import deque
from collections.abc import Awaitable, Callable, Sized
from contextlib import suppress
from typing import Self

import trio

RECEIVE_BUFFER_BYTES = 64 * 1024


class LineTooLongError(Exception):
    """A line exceeded `bytes_max`."""


class BufferedReader:
    """Reads delimited or fixed-size messages from a stream. Async iteration yields lines of any length."""

    def __init__(self, stream: trio.abc.ReceiveStream, delimiter: bytes = b"\n") -> None:
        """`delimiter` is the single byte that terminates a line."""
        self._stream = stream
        self._delimiter = delimiter
        self._buffer = bytearray()

    async def receive_line(self, bytes_max: int = sys.maxsize) -> bytes:
        """Return the next line without its delimiter.

        Raises:
            LineTooLongError: The line exceeds `bytes_max`. The reader cannot be used afterwards.
            trio.EndOfChannel: The stream closed before a delimiter.
        """
        offset = 0
        while (delimiter_index := self._buffer.find(self._delimiter, offset, bytes_max + 1)) < 0:
            if (offset := len(self._buffer)) > bytes_max:
                raise LineTooLongError(f"The line exceeds {bytes_max} bytes.")
            await self._fill_buffer()
        line = self._buffer.take_bytes(delimiter_index)
        del self._buffer[:1]
        return line

    async def receive_exactly(self, byte_count: int) -> bytes:
        """Return `byte_count` bytes. Raise `trio.EndOfChannel` if the stream closes first."""
        while len(self._buffer) < byte_count:
            await self._fill_buffer()
        return self._buffer.take_bytes(byte_count)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            return await self.receive_line()
        except trio.EndOfChannel:
            raise StopAsyncIteration from None

    async def _fill_buffer(self) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            if data := await self._stream.receive_some(RECEIVE_BUFFER_BYTES):
                self._buffer += data
                return
        raise trio.EndOfChannel


class LineStream(BufferedReader):
    """Reads and writes newline-terminated messages on a socket. Several tasks may write concurrently."""

    def __init__(self, stream: trio.SocketStream) -> None:
        super().__init__(stream)
        self._socket = stream.socket
        self._send_buffer = bytearray()
        self._send_lock = trio.Lock()

    async def send_line(self, line: bytes) -> None:
        """Send `line` and a newline. Raise `trio.BrokenResourceError` if the peer has disconnected.

        If the call is cancelled, the next call sends the remainder, so the peer never reads a partial line.
        """
        self._send_buffer += line + b"\n"
        async with self._send_lock:
            while self._send_buffer:
                try:
                    sent_byte_count = await self._socket.send(self._send_buffer[:RECEIVE_BUFFER_BYTES])
                except OSError as error:
                    raise trio.BrokenResourceError from error
                del self._send_buffer[:sent_byte_count]


class SendQueue[Message: Sized]:
    """A message queue for synchronous or cancelled code, which a writer task transmits in order.

    The queue has no limit of its own: the producer must be bounded, or must check `size`.
    """

    def __init__(self) -> None:
        #: The total length of the queued messages.
        self.size = 0
        self._messages = deque[Message]()
        self._writer = trio.lowlevel.ParkingLot()
        self._is_closed = False

    def put_nowait(self, message: Message) -> None:
        self._messages.append(message)
        self.size += len(message)
        self._writer.unpark()

    def close(self) -> None:
        """Make `run_writer` return once the queue is empty."""
        self._is_closed = True
        self._writer.unpark()

    async def run_writer(self, send: Callable[[Message], Awaitable[object]]) -> None:
        """Pass each message to `send`, until the queue is closed and empty or the stream breaks."""
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while self._messages or not self._is_closed:
                if self._messages:
                    self.size -= len(self._messages[0])
                    await send(self._messages.popleft())
                else:
                    await self._writer.park()
