"""Manifest validation. Every error names the invalid field."""

import json
from pathlib import Path

import pytest
import yaml

from hostactors.builtin_plugins.page_plugins import list_builtin_page_plugins
from hostactors.contract.plugins.catalogue import Plugin
from hostactors.page_plugins.packages import build_package, read_package
from hostactors.util.errors import RefusedError
from tests.support.plugins import make_manifest, make_object_schema, make_operation, make_plugin, write_plugin

SCRIPT = make_manifest()["pageScripts"][0]
WASM = {"runtime": "wasm", "entry": "p.wasm", "apiVersion": 1}
FILES = {
    "p.wasm": b"\0asm\1\0\0\0\0",
    "fake.wasm": b"not a module",
    "empty.js": "",
    "gbk.js": "'字'".encode("gbk"),
}
FILES["big.js"] = "/" * (256 * 1024 + 1)


def make_script_manifest(**fields):
    return make_manifest(pageScripts=[SCRIPT | fields])


def make_operation_manifest(**fields):
    return make_manifest(operations={"fine": make_operation(), "op": make_operation(**fields)})


def make_action_manifest(**fields):
    return make_processor_manifest() | {"operations": {"op": make_operation()}, "actions": {"a": fields}}


def make_processor_manifest(name="p", **fields):
    return make_manifest(capabilities=["process-download"], processors={name: WASM | fields})


def get_error_message(document, origin="native"):
    with pytest.raises(RefusedError) as exception_info:
        make_plugin(document, files=FILES, origin=origin)
    assert exception_info.value.code == "invalid_manifest"
    return exception_info.value.message


INVALID_MANIFESTS = [
    ("id", make_manifest("has space")),
    ("id", make_manifest("字" * 22)),
    ("id", make_manifest("BuiltIn.mine")),
    ("name", make_manifest(name=" ")),
    ("name", make_manifest(name=None)),
    ("version", make_manifest(version="v1.0.0")),
    ("version", make_manifest(version=1.0)),
    ("apiVersion", make_manifest(apiVersion=2)),
    ("apiVersion", make_manifest(apiVersion=True)),
    ("runtime", make_manifest(runtime="python")),
    ("entry", make_manifest(entry="")),
    ("entry", make_manifest(entry="missing.js")),
    ("entry", make_manifest(entry="../main.js")),
    ("entry", make_manifest(entry="gbk.js")),
    ("author.name", make_manifest(author={"name": "x" * 101})),
    ("author.name", make_manifest(author={"name": 5})),
    ("author.url", make_manifest(author={"url": "javascript:1"})),
    ("locales.en.name", make_manifest(locales={"zh": {}, "en": {"name": 1}})),
    ("permissions.domains", make_manifest(permissions={"domains": []})),
    ("permissions.domains[0]", make_manifest(host="https://site.test")),
    ("permissions.domains[0]", make_manifest(host="site.test:8080")),
    ("permissions.domains[0]", make_manifest(host="site.test ")),
    ("permissions.bodyLimit", make_manifest(permissions={"domains": ["a"], "bodyLimit": 33 << 20})),
    ("permissions.capabilities[2]", make_manifest(capabilities=["root"])),
    ("permissions.capabilities", make_manifest(capabilities=["modify-response"])),
    ("permissions.capabilities", make_manifest(capabilities=["enqueue-download"])),
    ("match[0].stage", make_manifest(match=[{"stage": "both"}])),
    ("pageScripts", make_manifest(pageScripts=[SCRIPT | {"id": f"s{n}"} for n in range(9)])),
    ("pageScripts[1].id", make_manifest(pageScripts=[SCRIPT, SCRIPT])),
    ("pageScripts[0]", make_manifest(permissions={"domains": ["site.test"]})),
    ("pageScripts[0].entry", make_script_manifest(entry="p.wasm")),
    ("pageScripts[0].entry", make_script_manifest(entry="empty.js")),
    ("pageScripts[0].entry", make_script_manifest(entry="big.js")),
    ("pageScripts[0].match", make_script_manifest(match=[])),
    ("pageScripts[0].match[0].host", make_script_manifest(match=[{"path": "/"}])),
    ("pageScripts[0].match[0].host", make_script_manifest(match=[{"host": "evilsite.test"}])),
    ("pageScripts[0].match[0].host", make_script_manifest(match=[{"host": "*"}])),
    ("pageScripts[0].runAt", make_script_manifest(runAt="document-end")),
    ("pageScripts[0].frames", make_script_manifest(frames="some")),
    ("pageScripts[0].bridge", make_manifest(runtime="declarative")),
    ("resourceKinds[1].id", make_manifest(resourceKinds=[{"id": "k"}, {"id": "k"}])),
    ("resourceKinds[0].color", make_manifest(resourceKinds=[{"id": "k", "color": "x" * 33}])),
    ("processors.p", make_manifest(processors={"p": WASM})),
    ("processors.a/b", make_processor_manifest("a/b")),
    ("processors.p.entry", make_processor_manifest(entry="fake.wasm")),
    ("actions.a.kind", make_action_manifest(kind="page-command")),
    ("actions.a.operation", make_action_manifest(kind="operation", operation="other")),
    ("actions.a", make_action_manifest(kind="operation", operation="op", processor="p")),
    ("actions.a.processor", make_action_manifest(kind="process-file", processor="other")),
    (
        "actions.a.outputExtension",
        make_action_manifest(kind="process-file", processor="p", outputExtension="mp4"),
    ),
    ("requires.ffmpeg", make_manifest(requires={"ffmpeg": "6"})),
    (
        "extractors[0].resource.title.path",
        make_manifest(
            extractors=[
                {"stage": "response", "format": "json", "resource": {"url": {}, "title": {"path": 1}}}
            ]
        ),
    ),
    ("operations", make_manifest(operations={f"o{n}": make_operation() for n in range(33)})),
    ("operations.a b", make_manifest(operations={"a b": make_operation()})),
    ("operations.op.name", make_operation_manifest(name="字" * 43)),
    ("operations.op.category", make_operation_manifest(category="find")),
    ("operations.op.pageScript", make_operation_manifest(pageScript="other")),
    ("operations.op.pageMatch[0].host", make_operation_manifest(pageMatch=[{"host": "other.test"}])),
    ("operations.op.inputSchema", make_operation_manifest(inputSchema=None)),
    (
        "operations.op.inputSchema",
        make_operation_manifest(inputSchema=make_object_schema() | {"description": "x" * 16384}),
    ),
    ("operations.op.inputSchema.type", make_operation_manifest(inputSchema={"type": "string"})),
    (
        "operations.op.outputSchema.additionalProperties",
        make_operation_manifest(outputSchema={"type": "object"}),
    ),
    ("operations.op.examples", make_operation_manifest(examples=[{}] * 5)),
    ("operations.op.examples[1]", make_operation_manifest(examples=[{}, {"extra": 1}])),
    ("operations.op.effects", make_operation_manifest(effects=[])),
    ("operations.op.effects", make_operation_manifest(effects=["read", "read"])),
    ("operations.op.effects", make_operation_manifest(effects=["publish"])),
    ("operations.op.effects", make_operation_manifest(effects=["download"])),
    ("operations.op.safeRetry", make_operation_manifest(effects=["read", "page"], safeRetry=True)),
    ("operations.op.allowReload", make_operation_manifest(allowReload=True)),
    ("operations.op.timeoutSeconds", make_operation_manifest(timeoutSeconds=1801)),
    ("operations.op.resultTTLSeconds", make_operation_manifest(resultTTLSeconds=86401)),
]


@pytest.mark.parametrize(
    ("field", "document"), INVALID_MANIFESTS, ids=[field for field, _ in INVALID_MANIFESTS]
)
def test_invalid_manifest_error_names_the_field(field, document):
    assert f": {field}: " in get_error_message(document)


def test_invalid_choice_error_lists_the_valid_choices():
    assert '"top" or "all"' in get_error_message(make_script_manifest(frames="some"))


@pytest.mark.parametrize(
    "document",
    [
        make_manifest("official.插件_1-a", version="1.0.0-beta.1+7", unknown={"any": "thing"}, match=None),
        make_manifest(host="*.site.test", pageScripts=[SCRIPT | {"entry": "./page.js"}]),
        make_manifest(host="*", pageScripts=[SCRIPT]),
        make_action_manifest(
            kind="process-file", processor="p", inputExtensions=[".mp4"], outputExtension=".mp4"
        ),
        make_operation_manifest(effects=["read", "page"], allowReload=True, timeoutSeconds=1800),
    ],
)
def test_valid_manifest_is_accepted(document):
    assert make_plugin(document, files=FILES).id == document["id"]


def test_full_json_schema_and_higher_limits_apply_only_to_imports():
    full_schema = {"type": "object", "properties": {"q": {"type": ["string", "null"], "pattern": "^a"}}}
    operations = {
        f"o{index}": make_operation(inputSchema=full_schema, outputSchema={"type": "string"})
        for index in range(75)
    }
    document = make_script_manifest(entry="big.js") | {"operations": operations}
    get_error_message(document)
    imported_operation = make_plugin(document, files=FILES, origin="imported").operations["o1"]
    assert imported_operation.check_input({"q": None}) is None
    assert "input.q" in imported_operation.check_input({"q": "b"})
    assert imported_operation.check_output({"drifted": True}) is None


def test_imported_schema_cannot_reference_a_file(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    schema = {"type": "object", "properties": {"q": {"$ref": (tmp_path / "other.json").as_uri()}}}
    assert "inputSchema: is not a usable" in get_error_message(
        make_operation_manifest(inputSchema=schema), "imported"
    )


ENCODINGS = {
    "BOM and CRLF": (
        "plugin.json",
        lambda document: ("\ufeff" + json.dumps(document, indent=2).replace("\n", "\r\n")).encode(),
    ),
    "UTF-16": ("plugin.json", lambda document: json.dumps(document, ensure_ascii=False).encode("utf-16")),
    "capitals": ("Plugin.JSON", lambda document: json.dumps(document).encode()),
    "YAML": ("plugin.yaml", lambda document: yaml.safe_dump(document, sort_keys=False).encode()),
    "YAML with a BOM": (
        "plugin.yml",
        lambda document: yaml.safe_dump(document, sort_keys=False).encode("utf-8-sig"),
    ),
}


@pytest.mark.parametrize(("name", "encode"), ENCODINGS.values(), ids=ENCODINGS)
def test_manifest_is_independent_of_file_encoding(tmp_path, name, encode):
    document = make_operation_manifest(description="搜索")
    expected = read_package(write_plugin(tmp_path, document))
    (tmp_path / "plugin.json").unlink()
    (tmp_path / name).write_bytes(encode(document))
    assert read_package(tmp_path).manifest == expected.manifest


def test_go_zero_values_count_as_absent():
    document = make_script_manifest(runAt="", frames="") | {"locales": {"fr": None}, "match": None}
    assert make_plugin(document).manifest == make_plugin().manifest


def test_yaml_boolean_keywords_apply_only_to_boolean_fields(tmp_path):
    extra_yaml = """
enabled: no
locales: {no: {name: Nettsted}}
settingsSchema: {properties: {mode: {type: string, enum: [on, off, 12:30, 2024-01-01], default: off}}}
"""
    (write_plugin(tmp_path) / "plugin.json").unlink()
    (tmp_path / "plugin.yaml").write_text(yaml.safe_dump(make_manifest()) + extra_yaml)
    plugin = Plugin.from_package(read_package(tmp_path))
    assert (plugin.enabled, list(plugin.manifest.locales), plugin.settings) == (
        False,
        ["no"],
        {"mode": "off"},
    )
    assert plugin.manifest.settings_schema.properties["mode"].enum == ("on", "off", "12:30", "2024-01-01")


def test_invalid_default_is_used_with_a_warning(tmp_path):
    document = make_manifest(settingsSchema={"properties": {"n": {"enum": [1], "default": True}}})
    package = read_package(write_plugin(tmp_path, document))
    assert "settingsSchema.properties.n.default: must be one of 1" in package.notes[0]
    assert Plugin.from_package(package).settings["n"] is True


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("plugin.json", '{\n"id": "a" "name": 1}', "line 2"),
        ("plugin.json", '{"id": "a", "id": "b"}', "id: appears twice"),
        ("plugin.json", '{"id": "a",\n}', "comma"),
        ("plugin.json", "{// mine\n}", "no comments"),
        ("plugin.json", "[]", "expected `object`"),
        ("plugin.json", "", "not JSON"),
        ("plugin.json", "[" * 100_000, "nested too deeply"),
        ("plugin.json", '{"id": "\\ud800"}', "cannot express"),
        ("plugin.yaml", "id: a\n\tname: b", "line 2"),
        ("plugin.yaml", "id: !!python/name:os.system", "not YAML"),
        ("plugin.yaml", ALIAS_BOMB, "aliases"),
    ],
    ids=lambda value: value[:20],
)
def test_parse_error_names_the_file_and_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(RefusedError, match=f"^{name}: ") as exception_info:
        read_package(tmp_path)
    assert cause in exception_info.value.message


def test_entry_symlink_must_stay_inside_the_directory(tmp_path):
    directory = write_plugin(tmp_path / "plugin", make_manifest(entry="link.js"))
    (directory / "link.js").symlink_to("main.js")
    assert "link.js" in read_package(directory).files
    (directory / "link.js").unlink()
    (tmp_path / "outside.js").write_text("")
    (directory / "link.js").symlink_to("../outside.js")
    with pytest.raises(RefusedError, match="outside the plugin's directory"):
        read_package(directory)


def test_permissions_list_wildcard_domains_and_automated_writes():
    document = make_operation_manifest(effects=["page"]) | {
        "permissions": make_manifest(host="*")["permissions"]
    }
    permissions = build_package(document, {"main.js": "", "page.js": ";"}).permissions
    assert "work on EVERY site" in permissions
    assert "let scripts and agents call op (effects: page)" in permissions


def test_builtin_plugins_pass_validation():
    builtins = list_builtin_page_plugins()
    assert {"builtin.mediawiki", "builtin.page"} <= {builtin.id for builtin in builtins}
    for builtin in builtins:
        assert read_package(Path(builtin.current.location), "builtin").id == builtin.id
