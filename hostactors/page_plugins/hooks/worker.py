"""The hook worker process. It runs one hook at a time, each in a new QuickJS engine.

It runs as a script without site-packages and imports almost nothing, to minimize start-up time and memory.
Its standard input is a socket to the host. A frame is a kind, a length and a payload; JSON passes through as
text. The next engine is created after a reply is sent, while the host processes that reply.
"""

import os
import sys
lazy import re

# From the host. CALL is `digest \0 hook \0 arguments \0 result \0 source`. The result is an operation's,
# or empty; the source is empty unless the worker replied SOURCE_REQUIRED.
CALL, COMPILE, API_REPLY = b"c", b"k", b"a"
# From the worker. A running hook may send an API_REQUEST, and waits for the API_REPLY.
READY, DONE, FAILED, SOURCE_REQUIRED, HOOK_UNDEFINED, API_REQUEST = b"r", b"d", b"f", b"m", b"n", b"q"
HEADER_BYTES = 5

_SOCKET = 0
_CACHED_PROGRAMS_MAX = 32
_DETAIL_CHARS_MAX = 4096


def encode_frame(kind: bytes, payload: bytes = b"") -> bytes:
    return kind + len(payload).to_bytes(HEADER_BYTES - 1) + payload


def _receive_frame() -> tuple[bytes, bytes]:
    header = sys.stdin.buffer.read(HEADER_BYTES)
    size = int.from_bytes(header[1:])
    if len(header) < HEADER_BYTES or len(payload := sys.stdin.buffer.read(size)) < size:
        os._exit(0)
    return header[:1], payload


def _send_frame(kind: bytes, payload: bytes = b"") -> None:
    unsent_bytes = memoryview(encode_frame(kind, payload))
    while unsent_bytes:
        unsent_bytes = unsent_bytes[os.write(_SOCKET, unsent_bytes) :]


def _encode_json(json_text: str) -> bytes:
    """Encode `json_text`, replacing escaped lone surrogates (as from `slice`), which msgspec rejects."""
    # A one-character search is much faster, and most results contain no escape.
    if "\\" in json_text and "\\ud" in json_text:
        json_text = re.sub(r"(\\\\)|\\ud[89a-f]..", lambda match: match[1] or "\ufffd", json_text)
    return json_text.encode()


def _request_host(request: str) -> str:
    _send_frame(API_REQUEST, _encode_json(request))
    return _receive_frame()[1].decode()


class _EngineManager:
    def __init__(self, memory_bytes_max: int) -> None:
        # The `quickjs` package around this module would triple the time to start.
        import _quickjs  # type: ignore[import-not-found]

        self._create_engine = _quickjs.Context
        self._memory_bytes_max = memory_bytes_max
        self._programs: dict[bytes, bytes] = {}
        with open(os.path.join(os.path.dirname(__file__), "prelude.js"), encoding="utf-8") as file:
            self._prelude = self._create_engine().compile(f'"use strict";{file.read()}')
        self.prepare_engine()

    def prepare_engine(self) -> None:
        self._engine = self._create_engine()
        self._engine.set_memory_limit(self._memory_bytes_max)
        self._engine.add_callable("requestHost", _request_host)
        self._engine.eval_bytecode(self._prelude)
        self._invoke = self._engine.get("invoke")
        self._engine.eval("delete globalThis.invoke")

    def compile_source(self, source: bytes) -> bytes:
        program: bytes = self._engine.compile(f'"use strict";{source.decode()}')
        return program

    def call_hook(self, payload: bytes) -> tuple[bytes, bytes]:
        digest, name, request, remaining_payload = payload.split(b"\0", 3)
        result, _, source = remaining_payload.partition(b"\0")
        if source:
            self._programs[digest] = self.compile_source(source)
            if len(self._programs) > _CACHED_PROGRAMS_MAX:
                del self._programs[next(iter(self._programs))]
        if digest not in self._programs:
            return SOURCE_REQUIRED, b""
        self._engine.eval_bytecode(self._programs[digest])
        # Evaluate the name, because a hook declared with `const` is not a property of the global object.
        hook = self._engine.eval(f'typeof {name.decode()} === "function" ? {name.decode()} : null')
        if hook is None:
            return HOOK_UNDEFINED, b""
        return DONE, _encode_json(self._invoke(hook, request.decode(), result.decode()))


def main() -> None:
    _, library_directory, memory_bytes_max = sys.argv
    sys.path.append(library_directory)
    manager = _EngineManager(int(memory_bytes_max))
    _send_frame(READY)
    while True:
        kind, payload = _receive_frame()
        try:
            if kind == COMPILE:
                manager.compile_source(payload)
                reply = DONE, b""
            else:
                reply = manager.call_hook(payload)
        except Exception as error:
            reply = FAILED, str(error)[:_DETAIL_CHARS_MAX].encode(errors="replace")
        _send_frame(*reply)
        if reply[0] != SOURCE_REQUIRED:
            os.sched_yield()  # The host often wakes on the same CPU core.
            manager.prepare_engine()


if __name__ == "__main__":
    main()
