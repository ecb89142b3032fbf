"""A Chrome DevTools Protocol client with flat sessions, independent of the transport.

Replies and events are dispatched to synchronous callbacks in arrival order. That order is what associates a
reply with the document that produced it.
"""

import itertools
import logging
from collections.abc import Callable
from typing import Any

import msgspec
import trio
from msgspec import Raw, Struct

log = logging.getLogger(__name__)

#: Called with the result, or with None if the command failed or its session closed.
OnResult = Callable[[Raw | None], None]
OnEvent = Callable[[Any], None]

_ABSENT = Raw()


class DevToolsError(Exception):
    """A command returned an error, or its target was detached."""


class _CommandError(Struct):
    message: str = ""


class _IncomingMessage(Struct, rename="camel"):
    id: int = 0
    session_id: str = ""
    method: str = ""
    params: Raw = _ABSENT
    result: Raw = _ABSENT
    error: _CommandError | None = None


class _Command(Struct, rename="camel", omit_defaults=True):
    id: int
    method: str
    params: dict[str, object]
    session_id: str = ""


_decode_message = msgspec.json.Decoder(_IncomingMessage).decode
_encode_command = msgspec.json.Encoder().encode


class Connection:
    def __init__(self, write_message: Callable[[bytes], None]) -> None:
        self.write_message = write_message
        self.command_ids = itertools.count(1)
        self.sessions: dict[str, Session] = {}
        self.browser = Session(self, "")

    def dispatch_json(self, message: bytes | bytearray | str) -> None:
        try:
            decoded_message = _decode_message(message)
            if session := self.sessions.get(decoded_message.session_id):
                session.dispatch_message(decoded_message)
        except Exception:
            # Events contain page-controlled text, so a malformed one must not close the shared connection.
            log.exception("cannot handle a DevTools message")

    def close(self) -> None:
        for session in list(self.sessions.values()):
            session.close()


class Session:
    def __init__(self, connection: Connection, session_id: str) -> None:
        self.connection = connection
        self.id = session_id
        self.is_open = True
        self._pending_callbacks: dict[int, OnResult] = {}
        self._listeners: dict[str, tuple[type, OnEvent]] = {}
        self._latest_error = ""
        connection.sessions[session_id] = self

    def add_listener(self, method: str, struct_type: type, listener: OnEvent) -> None:
        """Call `listener` with each `method` event, decoded as `struct_type`. Other events stay undecoded."""
        self._listeners[method] = (struct_type, listener)

    def send_command(self, method: str, on_result: OnResult | None = None, /, **params: object) -> None:
        if not self.is_open:
            if on_result:
                on_result(None)
            return
        command = _Command(next(self.connection.command_ids), method, params, self.id)
        if on_result:
            self._pending_callbacks[command.id] = on_result
        self.connection.write_message(_encode_command(command))

    async def call_command(self, method: str, struct_type: Any = Any, /, **params: object) -> Any:
        completion_event = trio.Event()
        results: list[Raw | DevToolsError] = []

        def store_result(result: Raw | None) -> None:
            results.append(DevToolsError(f"{method}: {self._latest_error}") if result is None else result)
            completion_event.set()

        self.send_command(method, store_result, **params)
        await completion_event.wait()
        if isinstance(results[0], DevToolsError):
            raise results[0]
        return msgspec.json.decode(results[0], type=struct_type)

    def dispatch_message(self, message: _IncomingMessage) -> None:
        if on_result := self._pending_callbacks.pop(message.id, None):
            if message.error:
                self._latest_error = message.error.message
            on_result(None if message.error else message.result)
        elif message.method in self._listeners:
            struct_type, listener = self._listeners[message.method]
            listener(msgspec.json.decode(message.params, type=struct_type))

    def close(self) -> None:
        self.is_open = False
        self._latest_error = "the target was detached"
        self.connection.sessions.pop(self.id, None)
        pending_callbacks, self._pending_callbacks = self._pending_callbacks, {}
        for on_result in pending_callbacks.values():
            on_result(None)


class DevToolsStruct(Struct, rename="camel"):
    """The base class of decoded events and results. A subclass declares only the fields that it needs."""
