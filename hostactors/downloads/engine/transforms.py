"""The XOR and WebAssembly transforms, which convert one file to another in chunks."""

import shutil
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from hostactors.downloads.engine import work_files
from hostactors.downloads.engine.spec import Transform, Wasm, XorPrefix
from hostactors.limits.downloads import TransferLimits
from hostactors.util.errors import RefusedError

_ABI_VERSION = 1
_EPOCH_SECONDS = 0.05
_TABLE_ELEMENTS_MAX = 1_000_000


def apply_transform(transform: Transform, source: Path, output: Path, limits: TransferLimits) -> None:
    with source.open("rb") as reader, open(work_files.create_file(output), "wb") as writer:
        if isinstance(transform, XorPrefix):
            prefix = reader.read(len(transform.key))
            writer.write(bytes(byte ^ key for byte, key in zip(prefix, transform.key, strict=False)))
            shutil.copyfileobj(reader, writer)
        else:
            with _instantiate_module(transform, limits) as module:
                module.transform_file(transform.options, reader, writer)


def require_wasmtime() -> None:
    try:
        import wasmtime  # noqa: F401
    except ImportError:
        raise RefusedError(
            "wasm_missing", "This plugin's processor needs wasmtime. Run `pip install 'hostactors[wasm]'`."
        ) from None


def _make_processor_error(reason: str) -> RefusedError:
    return RefusedError("processor_failed", f"The plugin's processor failed: {reason}.")


@contextmanager
def _instantiate_module(wasm: Wasm, limits: TransferLimits) -> Iterator[_WasmProcessor]:
    require_wasmtime()
    import wasmtime

    config = wasmtime.Config()
    config.epoch_interruption = True
    engine, stop_event = wasmtime.Engine(config), threading.Event()

    def increment_epochs() -> None:
        while not stop_event.wait(_EPOCH_SECONDS):
            engine.increment_epoch()

    threading.Thread(target=increment_epochs, daemon=True).start()
    try:
        store = wasmtime.Store(engine)
        store.set_limits(
            memory_size=limits.wasm_memory_bytes_max, table_elements=_TABLE_ELEMENTS_MAX, memories=1
        )
        module = wasmtime.Module(engine, wasm.module)
        if module.imports:
            raise _make_processor_error("the module must have no imports")
        store.set_epoch_deadline(round(limits.wasm_call_seconds / _EPOCH_SECONDS))
        exports = dict(wasmtime.Instance(store, module, []).exports(store))
        memory = next((export for export in exports.values() if isinstance(export, wasmtime.Memory)), None)
        if memory is None:
            raise _make_processor_error("the module exports no memory")
        functions = {name: export for name, export in exports.items() if isinstance(export, wasmtime.Func)}
        yield _WasmProcessor(store, memory, functions, limits)
    except wasmtime.Trap as trap:
        timed_out = trap.trap_code == wasmtime.TrapCode.INTERRUPT
        raise _make_processor_error(
            f"a call timed out after {limits.wasm_call_seconds:g} s" if timed_out else "the module trapped"
        ) from trap
    except (wasmtime.WasmtimeError, TypeError) as error:
        raise _make_processor_error("the module is invalid for ABI 1, or exceeds the memory limit") from error
    finally:
        stop_event.set()


class _WasmProcessor:
    """Calls the exports of a module that implements ABI 1."""

    def __init__(self, store: Any, memory: Any, functions: dict[str, Any], limits: TransferLimits) -> None:
        self._store = store
        self._memory = memory
        self._functions = functions
        self._limits = limits
        self._deadline = time.monotonic() + limits.wasm_total_seconds

    def transform_file(self, options: bytes, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._initialize_module(options)
        chunk_bytes, capacity = self._limits.wasm_chunk_bytes, self._limits.wasm_buffer_bytes
        buffer, offset, is_final = self._allocate_memory(capacity), 0, False
        while not is_final:
            chunk = reader.read(chunk_bytes)
            is_final = len(chunk) < chunk_bytes
            self._memory.write(self._store, chunk, buffer)
            low_bits, high_bits = struct.unpack("<ii", struct.pack("<Q", offset))
            size = self._call_for_integer(
                "rd_transform", buffer, len(chunk), capacity, low_bits, high_bits, int(is_final)
            )
            if not 0 <= size <= capacity:
                raise _make_processor_error(f"rd_transform returned {size}")
            writer.write(self._memory.read(self._store, buffer, buffer + size))
            offset += len(chunk)
        self._free_memory(buffer, capacity)

    def _initialize_module(self, options: bytes) -> None:
        if self._call_for_integer("rd_abi_version") != _ABI_VERSION:
            raise _make_processor_error(f"its ABI version is not {_ABI_VERSION}")
        pointer = self._allocate_memory(len(options))
        self._memory.write(self._store, options, pointer)
        if status := self._call_for_integer("rd_init", pointer, len(options)):
            raise _make_processor_error(f"rd_init returned {status}")
        self._free_memory(pointer, len(options))

    def _allocate_memory(self, size: int) -> int:
        pointer = self._call_for_integer("rd_alloc", size)
        if not 0 <= pointer <= self._memory.data_len(self._store) - size:
            raise _make_processor_error("rd_alloc returned a pointer outside its memory")
        return pointer

    def _free_memory(self, pointer: int, size: int) -> None:
        if "rd_free" in self._functions:
            self._call_export("rd_free", pointer, size)

    def _call_for_integer(self, name: str, *arguments: int) -> int:
        result = self._call_export(name, *arguments)
        if not isinstance(result, int):
            raise _make_processor_error(f"{name} did not return an integer")
        return result

    def _call_export(self, name: str, *arguments: int) -> object:
        if name not in self._functions:
            raise _make_processor_error(f"the module does not export {name}")
        if time.monotonic() > self._deadline:
            raise _make_processor_error(
                f"it exceeded the total time limit of {self._limits.wasm_total_seconds:g} s"
            )
        self._store.set_epoch_deadline(round(self._limits.wasm_call_seconds / _EPOCH_SECONDS))
        return self._functions[name](self._store, *arguments)
