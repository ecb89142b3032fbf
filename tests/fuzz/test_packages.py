"""A mutated plugin package is either refused with a message or loads as a usable plugin."""

import gzip
import io
import json
import tarfile
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import msgspec
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from hostactors.contract import projection
from hostactors.contract.plugins.catalogue import Plugin
from hostactors.contract.schema import FieldError, Schema, check_json_schema, check_strict_schema
from hostactors.installer.archives import read_archive
from hostactors.page_plugins import importers as imports
from hostactors.page_plugins.extractors import extract_resources
from hostactors.page_plugins.packages import read_package
from hostactors.session_plugins.manifest import hash_manifest, parse_manifest
from tests.fuzz.strategies import (
    TEXTS,
    UNENCODABLE_VALUES,
    VALUES,
    allow_refused_error,
    fuzz_settings,
    mutate_document,
    splice_sequence,
)
from tests.page_plugins.importers.adapters import write_opentabs_plugin
from tests.support.plugins import make_manifest, make_object_schema, make_operation

SCHEMA = make_object_schema(
    query={"type": "string", "minLength": 1, "maxLength": 9, "x-persist": True},
    sort={"type": "string", "enum": ["new", "old"]},
    page={"type": "integer", "minimum": 1, "exclusiveMaximum": 9, "enum": [1, 2]},
    tags={"type": "array", "minItems": 0, "maxItems": 3, "items": make_object_schema(on={"type": "boolean"})},
) | {"required": ["query"]}
INPUT = {"query": "a", "sort": "new", "page": 1, "tags": [{"on": True}]}
IMPORTED_SCHEMA = {
    "type": "object",
    "$defs": {"tag": make_object_schema(on={"type": ["boolean", "null"]}, next={"$ref": "#/$defs/tag"})},
    "properties": {
        "query": {"anyOf": [{"type": "string", "pattern": "^a"}, {"const": 1}], "default": "a"},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}},
    },
    "required": ["query"],
}
PAGE_MANIFEST = make_manifest(
    capabilities=["observe-response", "emit-resource", "process-download"],
    author={"name": "A", "url": "https://site.test/"},
    locales={"en": {"name": "Site"}},
    requires={"ffmpeg": ">=6.0"},
    match=[{"stage": "response", "host": "site.test", "contentTypes": ["*json*"]}],
    resourceKinds=[{"id": "clip", "icon": "film", "color": "red"}],
    settingsSchema={"properties": {"size": {"type": "integer", "enum": [1, 2], "default": 1}}},
    processors={"p": {"runtime": "wasm", "entry": "p.wasm", "apiVersion": 1}},
    actions={"a": {"kind": "process-file", "processor": "p", "inputExtensions": [".a"]}},
    extractors=[
        {
            "stage": "response",
            "format": "json",
            "root": "$.items[*]",
            "resource": {"url": {"path": "0"}, "size": {"value": 1}, "metadata": {"m": {"path": "1"}}},
        }
    ],
    operations={
        "op": make_operation(
            inputSchema=SCHEMA, examples=[INPUT], timeoutSeconds=5, pageMatch=[{"host": "site.test"}]
        )
    },
)
SESSION_MANIFEST = {
    "apiVersion": 1,
    "id": "test.units",
    "name": "Units",
    "version": "1.0.0",
    "description": "Converts.",
    "author": "A",
    "homepage": "https://site.test/",
    "login": {"type": "qr"},
    "config": [
        {"key": "digits", "label": "D", "type": "integer", "min": 1, "max": 15, "default": 6},
        {"key": "note", "label": "N", "type": "text", "min": 0, "max": 9, "secret": True},
        {"key": "unit", "label": "U", "type": "select", "options": [{"value": "m", "label": "M"}]},
    ],
}
BB_HEADER = {
    "name": "shop/find",
    "domain": "shop.test",
    "description": "D",
    "args": {"q": {"required": True}},
}
OPENTABS_FILES = {
    "package.json": {
        "name": "@scope/opentabs-plugin-notes",
        "version": "0.3.1",
        "opentabs": {
            "urlPatterns": ["https://*.notes.test:8/a*"],
            "excludePatterns": ["*://a.notes.test/*"],
            "configSchema": {"site": {"type": "select", "options": ["a"]}},
        },
    },
    "dist/tools.json": {
        "tools": [{"name": "find", "input_schema": IMPORTED_SCHEMA}],
        "preScriptFile": "pre.js",
    },
}
FILES = {"main.js": b"", "page.js": b";", "p.wasm": b"\0asm\1\0\0\0\0"}
YAML_FRAGMENTS = st.sampled_from(
    [
        *(
            b"&a ",
            b"*a",
            b"<<: ",
            b"? ",
            b": ",
            b"- ",
            b"[",
            b"{",
            b"\n",
            b"\t",
            b"\xff",
            b"---\n",
            b"%YAML 9.9\n",
        ),
        *(
            b" 2027-13-01 ",
            b" 2027-01-02 ",
            b" .inf ",
            b" 0x_ ",
            b" 1:2 ",
            b" = ",
            b' "\\ud800" ',
            b'"\\Uffffffff"',
        ),
        *(b" !!%b " % tag for tag in (b"int", b"float", b"bool", b"timestamp", b"binary", b"set", b"omap")),
    ]
)


#: One entry for each input that the current property's parser accepted.
_accepted_inputs = []


def require_accepted_inputs(check_property):
    """Fail a property whose inputs were nearly all rejected, and so never reached its assertions."""

    def test():
        _accepted_inputs.clear()
        check_property()
        assert len(_accepted_inputs) >= 3

    return test


@contextmanager
def create_directory(files):
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name).write_bytes(content)
        yield Path(directory)


def exercise_package(package):
    plugin = Plugin.from_package(package)
    assert msgspec.json.encode(plugin.manifest) == package.manifest
    msgspec.json.encode((package.notes, package.permissions, plugin.settings))
    extract_resources(plugin.manifest.extractors, '{"items": [["https://site.test/a", 1]]}')
    for operation in plugin.operations.values():
        operation.matches_page("https://site.test/")
        operation.check_input(INPUT)
        operation.check_output(INPUT)
        projection.project_value(projection.create_plan(operation.input.document), INPUT)
    _accepted_inputs.append(package)


def exercise_manifest(name, content):
    with create_directory(FILES | {name: content}) as directory:
        exercise_package(read_package(directory))


def test_unmutated_manifests_are_valid():
    exercise_manifest("plugin.json", json.dumps(PAGE_MANIFEST).encode())
    assert parse_manifest(json.dumps(SESSION_MANIFEST).encode()).id == "test.units"


@require_accepted_inputs
@fuzz_settings
@given(mutate_document(PAGE_MANIFEST, VALUES | UNENCODABLE_VALUES))
@example(PAGE_MANIFEST | {"\ud800": 1})
def test_page_manifest_is_usable_or_refused(document):
    with allow_refused_error():
        exercise_manifest("plugin.json", json.dumps(document).encode())


@require_accepted_inputs
@fuzz_settings
@given(
    splice_sequence(yaml.safe_dump(make_manifest(priority=1, enabled=True)).encode(), YAML_FRAGMENTS)
    | YAML_FRAGMENTS.map(
        lambda fragment: yaml.safe_dump(make_manifest(name="@")).encode().replace(b"'@'", fragment + b"a")
    )
)
@example(b'id: "\\Uffffffff"')
@example(b"id: !!bool maybe")
@example(b"id: !!int ''")
@example(b"id: !!timestamp soon")
@example(b"id: &a [*a, *a]")
def test_yaml_page_manifest_is_usable_or_refused(content):
    with allow_refused_error():
        exercise_manifest("plugin.yaml", content)


@require_accepted_inputs
@fuzz_settings
@given(splice_sequence(json.dumps(make_manifest()).encode(), st.binary(max_size=3) | TEXTS.map(str.encode)))
@example(b'{"priority": %b}' % (b"9" * 5000))
@example(b'{"\\ud800": 1, "\\ud800": 2}')
def test_page_manifest_bytes_are_usable_or_refused(content):
    with allow_refused_error():
        exercise_manifest("plugin.json", content)


@require_accepted_inputs
@fuzz_settings
@given(
    mutate_document(SESSION_MANIFEST, VALUES | UNENCODABLE_VALUES)
    | st.lists(st.sampled_from(SESSION_MANIFEST["config"]), min_size=1, max_size=3).map(
        lambda fields: SESSION_MANIFEST | {"config": fields}
    ),
    VALUES,
)
def test_session_manifest_is_usable_or_refused(document, value):
    with allow_refused_error():
        parsed_manifest = parse_manifest(json.dumps(document).encode())
        assert hash_manifest(parse_manifest(msgspec.json.encode(parsed_manifest))) == hash_manifest(
            parsed_manifest
        )
        for field in parsed_manifest.config:
            assert field.is_valid_value(value) or field.describe_valid_values()
        _accepted_inputs.append(document)


def exercise_schema(check, document, value):
    try:
        check(document, "schema")
    except FieldError:
        return
    problem = Schema(msgspec.json.encode(document), "input").check(value)
    assert problem is None or problem.startswith("input")
    projection.project_value(projection.create_plan(document), value)
    _accepted_inputs.append(document)


@require_accepted_inputs
@fuzz_settings
@given(mutate_document(SCHEMA), mutate_document(INPUT))
def test_accepted_strict_schema_validates_any_value(document, value):
    exercise_schema(check_strict_schema, document, value)


@require_accepted_inputs
@fuzz_settings
@given(mutate_document(IMPORTED_SCHEMA) | st.just(IMPORTED_SCHEMA), mutate_document(INPUT))
def test_accepted_imported_schema_validates_any_value(document, value):
    exercise_schema(check_json_schema, document, value)


@require_accepted_inputs
@fuzz_settings
@given(mutate_document(BB_HEADER, VALUES | UNENCODABLE_VALUES))
def test_bb_sites_header_is_usable_or_refused(header):
    with (
        create_directory({"find.js": f"/* @meta {json.dumps(header)} */ () => 1".encode()}) as directory,
        allow_refused_error(),
    ):
        for package in imports.convert_adapters(directory):
            exercise_package(package)


@require_accepted_inputs
@fuzz_settings
@given(mutate_document(OPENTABS_FILES, VALUES | UNENCODABLE_VALUES))
def test_opentabs_package_is_usable_or_refused(files):
    with create_directory({}) as directory, allow_refused_error():
        write_opentabs_plugin(directory, {}, pre_script=";")
        for name in OPENTABS_FILES:
            (directory / name).write_text(json.dumps(files.get(name)))
        for package in imports.convert_adapters(directory):
            exercise_package(package)


def make_zip(method):
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name in ("top/plugin.json", "top/é.js"):
            archive.writestr(zipfile.ZipInfo(name), "text " * 9, method)
    return output.getvalue()


def make_tar():
    with tarfile.open(fileobj=(output := io.BytesIO()), mode="w") as archive:
        entry = tarfile.TarInfo("top/é.js")
        entry.size, entry.pax_headers = 4, {"size": "4"}
        archive.addfile(entry, io.BytesIO(b"text"))
    return output.getvalue().rstrip(b"\0") + bytes(508)


@st.composite
def overwrite_bytes(draw, original):
    """Return `original` with up to three bytes overwritten. Offsets stay valid, so parsing gets further."""
    mutated_bytes = bytearray(original)
    for _ in range(draw(st.integers(1, 3))):
        mutated_bytes[draw(st.integers(0, len(original) - 1))] = draw(
            st.sampled_from(b"\0\1\x0c\x0e\xff-9./")
        )
    return bytes(mutated_bytes)


@require_accepted_inputs
@fuzz_settings
@given(
    st.one_of(overwrite_bytes(make_zip(method)) for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED))
    | overwrite_bytes(make_tar()).map(gzip.compress)
)
def test_archive_paths_stay_inside_the_directory(content):
    with create_directory({"a": content}) as directory, allow_refused_error():
        for path in read_archive(directory / "a"):
            assert (directory / path).resolve().is_relative_to(directory.resolve())
            _accepted_inputs.append(content)
