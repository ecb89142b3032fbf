import hashlib
import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostactors.session_plugins.manifest import hash_manifest, parse_manifest
from hostactors.session_plugins.node.program import find_node
from hostactors.session_plugins.package import read_package
from hostactors.session_plugins.text import get_utf16_length, truncate_utf16
from tests.support.sessions import assert_refused, make_manifest, write_probe

OPTIONS = [{"value": "a", "label": "A"}, {"value": "b", "label": "B"}]


def parse_with(**overrides):
    return parse_manifest(json.dumps(make_manifest(**overrides)).encode())


def make_field(**overrides):
    return {"key": "key", "label": "Label", "type": "string"} | overrides


def test_unknown_manifest_keys_are_dropped():
    assert hash_manifest(parse_with(extra=1, config=[make_field(extra=2)])) == hash_manifest(
        parse_with(config=[make_field()])
    )


@pytest.mark.parametrize(
    "overrides",
    [
        {"apiVersion": 2},
        {"apiVersion": True},
        {"apiVersion": "1"},
        {"id": "single"},
        {"id": "Upper.case"},
        {"id": "a.b\n"},
        {"id": "a." + "b" * 99},
        {"name": " "},
        {"name": "😀" * 51},
        {"version": "1.0"},
        {"version": "1.0.٣"},
        {"description": "x" * 2001},
        {"author": None},
        {"config": None},
        {"config": [make_field(key=f"k{index}") for index in range(65)]},
        {"login": {"type": "password"}},
        {"login": None},
        {"homepage": "http://example.org"},
        {"homepage": "https://user@example.org"},
    ],
    ids=lambda overrides: ascii(overrides)[:40],
)
def test_invalid_manifest_value_error_names_key(overrides):
    with assert_refused("invalid_artifact", next(iter(overrides))):
        parse_with(**overrides)


def test_manifest_lengths_count_utf16_units():
    assert (
        parse_with(name="😀" * 50, version="1.2.3-rc.1", homepage="https://example.org/a").name == "😀" * 50
    )


@pytest.mark.parametrize(
    "overrides",
    [
        {"key": "Key"},
        {"key": "constructor"},
        {"key": "prototype"},
        {"key": "toString"},
        {"label": ""},
        {"type": "date"},
        {"description": None},
        {"required": 1},
        {"min": 3, "max": 2},
        {"min": 0.5},
        {"max": 16385},
        {"max": 2, "default": "abc"},
        {"type": "integer", "default": 1.5},
        {"type": "integer", "default": True},
        {"type": "number", "min": 1, "default": 0},
        {"type": "boolean", "default": "true"},
        {"type": "boolean", "default": 1},
        {"type": "select"},
        {"type": "select", "options": OPTIONS * 2},
        {"type": "select", "options": OPTIONS, "default": "c"},
    ],
    ids=str,
)
def test_invalid_field_error_names_index(overrides):
    with assert_refused("invalid_artifact", "config[1]"):
        parse_with(config=[make_field(key="good"), make_field(**overrides)])


def test_duplicate_field_keys_are_refused():
    with assert_refused("invalid_artifact", "same key"):
        parse_with(config=[make_field(), make_field()])


def test_every_field_type_accepts_default():
    defaults = {"string": "", "text": "a\nb", "number": -0.5, "integer": 2.0, "boolean": False, "select": "b"}
    config = [
        make_field(key=kind, type=kind, default=value, options=OPTIONS) for kind, value in defaults.items()
    ]
    assert {
        parsed_field.key: parsed_field.default for parsed_field in parse_with(config=config).config
    } == defaults


@pytest.mark.parametrize("overrides", [{"type": "number"}, {"type": "boolean"}, {"default": "x"}], ids=str)
def test_secret_field_must_be_text_without_default(overrides):
    with assert_refused("invalid_artifact", "a secret"):
        parse_with(config=[make_field(secret=True, **overrides)])


async def test_manifest_hash_matches_json_stringify():
    bounds = [1.0, 0.1, -0.0, 1e-6, 1.5e-7, 1e20, 1e21, 123456789.125]
    config = [
        make_field(key=f"k{index}", label='é"\u2028\x01😀', type="number", min=minimum)
        for index, minimum in enumerate(bounds)
    ]
    document = make_manifest(config=config, login={"type": "qr"}, homepage="https://example.org")
    script = "process.stdout.write(JSON.stringify(JSON.parse(process.argv[1])))"
    serialized_manifest = subprocess.check_output(
        [(await find_node()).path, "-e", script, json.dumps(document)]
    )
    reordered_manifest = json.dumps(document, sort_keys=True, indent=2).encode()
    assert (
        hash_manifest(parse_manifest(reordered_manifest)) == hashlib.sha256(serialized_manifest).hexdigest()
    )


def test_manifest_with_bom_and_crlf_is_accepted():
    data = json.dumps(make_manifest(), indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    assert parse_manifest(data) == parse_with()


def test_manifest_over_64_kib_is_refused():
    with assert_refused("invalid_artifact", "64 KiB"):
        parse_with(padding="x" * 65536)


def test_package_requires_manifest_and_nonempty_entry_at_root(tmp_path):
    directory = write_probe(tmp_path / "sub")
    assert read_package(tmp_path) is None
    assert read_package(directory).id == "test.probe"
    (directory / "index.mjs").write_text("\n")
    with assert_refused("invalid_artifact", "index.mjs"):
        read_package(directory)


@pytest.mark.parametrize(
    "plugin_id", ["hanori.bilibili", "hanori.netease", "hanori.ytdlp", "hanori.image-search"]
)
def test_builtin_plugin_ids_are_reserved(tmp_path, plugin_id):
    with assert_refused("invalid_artifact", "reserved"):
        read_package(write_probe(tmp_path, plugin_id))


@settings(derandomize=True, deadline=None)
@given(st.text("a中😀"), st.integers(0, 12))
def test_truncate_utf16_returns_longest_valid_prefix(text, chars_max):
    prefix = truncate_utf16(text, chars_max)
    assert text.startswith(prefix)
    assert get_utf16_length(prefix) <= chars_max
    assert prefix == text or get_utf16_length(text[: len(prefix) + 1]) > chars_max


def test_manifest_error_distinguishes_encoding_from_validation():
    with assert_refused("invalid_artifact", "UTF-8"):
        parse_manifest(json.dumps(make_manifest()).encode("utf-16"))
    with assert_refused("invalid_artifact", "has the rules"):
        parse_manifest(json.dumps(make_manifest(name=" ")).encode())
