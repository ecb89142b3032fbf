"""WASM processors for tests."""

import wasmtime

_TEMPLATE = """(module {imports}
  (memory (export "memory") {pages})
  (global $length (mut i32) (i32.const 0))
  (func (export "rd_abi_version") (result i32) (i32.const {version}))
  (func (export "rd_alloc") (param i32) (result i32) {alloc})
  (func (export "rd_init") (param i32 i32) (result i32)
    (global.set $length (local.get 1))
    (memory.copy (i32.const 400000) (local.get 0) (local.get 1))
    (i32.const {init}))
  (func (export "rd_transform") (param $at i32) (param $size i32) (param $room i32)
    (param $low i32) (param $high i32) (param $final i32) (result i32) (local $i i32) {transform}))"""

#: Inverts every byte, and ends the file with the options that it was given.
INVERT = """
  (block $done (loop $next
    (br_if $done (i32.ge_u (local.get $i) (local.get $size)))
    (i32.store8 (i32.add (local.get $at) (local.get $i))
      (i32.xor (i32.load8_u (i32.add (local.get $at) (local.get $i))) (i32.const 255)))
    (local.set $i (i32.add (local.get $i) (i32.const 1)))
    (br $next)))
  (memory.copy (i32.add (local.get $at) (local.get $size)) (i32.const 400000) (global.get $length))
  (i32.add (local.get $size) (i32.mul (local.get $final) (global.get $length)))"""

#: Replaces each chunk with five little-endian integers: its other arguments.
ECHO = (
    "".join(f"(i32.store offset={4 * n} (local.get $at) (local.get {n + 1}))" for n in range(5))
    + "(i32.const 20)"
)


def compile_module(transform=INVERT, *, imports="", pages=8, version=1, init=0, alloc="(i32.const 1024)"):
    return bytes(wasmtime.wat2wasm(_TEMPLATE.format_map(locals())))


def invert_bytes(data):
    return bytes(byte ^ 255 for byte in data)
