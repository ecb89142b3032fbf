import random

import pytest
import trio
import trio.testing

from hostactors_bridge.streams import BufferedReader, LineStream, LineTooLongError


async def test_reader_yields_the_same_lines_for_any_chunking():
    generator = random.Random(1)
    lines = [b"x" * generator.randrange(20) for _ in range(200)]
    data = b"\0".join([*lines, b"unterminated"])
    send_stream, receive_stream = trio.testing.lockstep_stream_one_way_pair()

    async def send_chunks():
        offset = 0
        async with send_stream:
            while chunk := data[offset : offset + generator.randint(1, 50)]:
                await send_stream.send_all(chunk)
                offset += len(chunk)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(send_chunks)
        assert [line async for line in BufferedReader(receive_stream, b"\0")] == lines


async def test_reader_accepts_a_line_of_bytes_max_and_rejects_a_longer_one():
    stream = trio.testing.MemoryReceiveStream()
    stream.put_data(b"abc\nabcd\n")
    reader = BufferedReader(stream)
    assert await reader.receive_line(3) == b"abc"
    with pytest.raises(LineTooLongError):
        await reader.receive_line(3)


async def test_cancelled_send_is_completed_by_the_next_send():
    sender, receiver = (LineStream(trio.SocketStream(end)) for end in trio.socket.socketpair())
    long_line = b"x" * 2**22
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sender.send_line, long_line)
        await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sender.send_line, b"next")
        assert [await receiver.receive_line(), await receiver.receive_line()] == [long_line, b"next"]
