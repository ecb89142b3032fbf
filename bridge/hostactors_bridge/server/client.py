"""A simulated page, for load benchmarks and tests. It is also a minimal implementation of the protocol."""

import secrets
from collections import deque
from collections.abc import Awaitable, Callable

import msgspec
from trio_websocket import open_websocket_url

from hostactors_bridge import protocol
from hostactors_bridge.limits import LIMITS
from hostactors_bridge.protocol import Frame, Invoke
from hostactors_bridge.streams import RECEIVE_BUFFER_BYTES

_decode_frame = msgspec.json.Decoder(protocol.HostFrame | protocol.Welcome | protocol.Close).decode

#: Returns the result's data as JSON.
Handler = Callable[[Invoke], bytes]
Send = Callable[[str], Awaitable[None]]


class PageClient:
    """A simulated page that reports a ready, logged-in state and completes every call immediately."""

    def __init__(self, script_key: str, origin: str, handlers: dict[str, Handler]) -> None:
        self.session_id = secrets.token_hex(16)
        self._script_key = script_key
        self._origin = origin
        self._handlers = handlers
        self._claimed_invocations: dict[str, Invoke] = {}
        self._unsent_frames = deque[Frame]()
        self._credit_count = 0

    async def run(self, socket_url: str) -> None:
        """Connect to `socket_url`, which includes the token, and return when the host ends the session."""
        headers = [(b"Origin", self._origin.encode())]
        async with open_websocket_url(
            socket_url, extra_headers=headers, receive_buffer_size=RECEIVE_BUFFER_BYTES
        ) as websocket:
            await self.run_protocol(websocket.get_message, websocket.send_message)

    async def run_protocol(self, receive: Callable[[], Awaitable[object]], send: Send) -> None:
        """Run one link over any transport of deliveries and batches. Calling it again resumes the session."""
        self._unsent_frames = deque([protocol.Hello(protocol.VERSION, self._script_key, f"{self._origin}/")])
        self._credit_count = 0
        while True:
            message = str(await receive())
            self._credit_count += message[0] == "1"
            if line := message[1:]:
                frame = _decode_frame(line.removeprefix(self.session_id))
                if isinstance(frame, protocol.Close):
                    return
                self._unsent_frames.extend(self._handle_frame(frame))
            await self._flush_frames(send)

    def _handle_frame(self, frame: Frame) -> list[Frame]:
        match frame:
            case protocol.Welcome():
                state = protocol.State(1, f"{self._origin}/", ready=True, login="authenticated")
                return [protocol.Handlers(frozenset(self._handlers)), state]
            case Invoke(execution_id, revision):
                self._claimed_invocations[execution_id] = frame
                return [protocol.Claim(execution_id, revision)]
            case protocol.Grant(execution_id):
                invoke = self._claimed_invocations.pop(execution_id)
                data = msgspec.Raw(self._handlers[invoke.operation_id](invoke))
                return [protocol.Report(execution_id, invoke.revision, "succeeded", data)]
            case protocol.Abort(execution_id, revision):
                self._claimed_invocations.pop(execution_id, None)
                return [protocol.Report(execution_id, revision, "cancelled")]
        return []

    async def _flush_frames(self, send: Send) -> None:
        if self._credit_count and self._unsent_frames:
            self._credit_count -= 1
            frame_count = min(len(self._unsent_frames), LIMITS.page.batch_lines_max)
            frames = [msgspec.json.encode(self._unsent_frames.popleft()).decode() for _ in range(frame_count)]
            await send("\n".join(self.session_id + frame for frame in frames))
