import struct
import sys

import pytest

from hostactors.downloads.engine.spec import LocalFile, Wasm, XorPrefix
from hostactors.limits import KIB
from tests.downloads.engine.helpers import download_file, expect_failure, make_random_bytes, make_spec
from tests.support.wasm_modules import ECHO, compile_module, invert_bytes

CHUNK, CAPACITY = 256 * KIB, 320 * KIB


def make_transform_spec(tmp_path, data, *transforms):
    (tmp_path / "input").write_bytes(data)
    source = LocalFile(id="f", path=str(tmp_path / "input"))
    return make_spec(source, transforms=transforms, limits={"wasm_call_seconds": 0.5})


@pytest.mark.parametrize(("data", "expected"), [(b"abcdef", b"ABcdef"), (b"a", b"A"), (b"", b"")])
def test_xor_prefix_changes_the_first_bytes_once(tmp_path, data, expected):
    assert (
        download_file(make_transform_spec(tmp_path, data, XorPrefix(b"  ")), tmp_path).read_bytes()
        == expected
    )
    assert (tmp_path / "input").read_bytes() == data


def test_processors_run_in_order_over_every_chunk(tmp_path):
    data = b"a" + make_random_bytes(CHUNK + 5)
    spec = make_transform_spec(tmp_path, data, XorPrefix(b" "), Wasm(compile_module(), b'{"k":1}'))
    assert download_file(spec, tmp_path).read_bytes() == invert_bytes(b"A" + data[1:]) + b'{"k":1}'


@pytest.mark.parametrize(
    ("size", "calls"),
    [
        (0, [(0, CAPACITY, 0, 0, 1)]),
        (CHUNK, [(CHUNK, CAPACITY, 0, 0, 0), (0, CAPACITY, CHUNK, 0, 1)]),
        (CHUNK + 3, [(CHUNK, CAPACITY, 0, 0, 0), (3, CAPACITY, CHUNK, 0, 1)]),
    ],
)
def test_the_first_short_chunk_is_the_final_one(tmp_path, size, calls):
    output = download_file(
        make_transform_spec(tmp_path, bytes(size), Wasm(compile_module(ECHO), b"{}")), tmp_path
    ).read_bytes()
    assert list(struct.iter_unpack("<5i", output)) == calls


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (compile_module("(loop $again (br $again)) (i32.const 0)"), "timed out"),
        (compile_module("unreachable"), "trapped"),
        (compile_module("(i32.const -1)"), "returned -1"),
        (compile_module(f"(i32.const {CAPACITY + 1})"), "returned"),
        (compile_module("(memory.grow (i32.const 1024))"), "returned -1"),
        (compile_module(pages=1025), "memory limit"),
        (compile_module(version=2), "ABI version"),
        (compile_module(init=3), "rd_init returned 3"),
        (compile_module(alloc="(i32.const 500000)"), "outside its memory"),
        (compile_module(imports='(import "env" "f" (func))'), "no imports"),
        (b"\0asm\1\0\0\0", "no memory"),
        (b"\0asm garbage", "invalid for ABI 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_abi_violation_is_reported_with_its_cause(tmp_path, code, cause):
    outcome = expect_failure(make_transform_spec(tmp_path, b"data", Wasm(code, b"{}")), tmp_path)
    assert outcome.code == "processor_failed" and cause in outcome.message


def test_missing_wasmtime_is_reported_with_the_install_command(tmp_path, monkeypatch):
    spec = make_transform_spec(tmp_path, b"data", Wasm(compile_module(), b"{}"))
    monkeypatch.setitem(sys.modules, "wasmtime", None)
    assert "hostactors[wasm]" in expect_failure(spec, tmp_path).message
