"""Conversion of adapter metadata to manifests, without a browser."""

import pytest

from hostactors.contract.plugins.catalogue import Plugin
from hostactors.page_plugins.importers import convert_adapters
from hostactors.util.errors import RefusedError
from hostactors_bridge.matching import select_scripts
from tests.page_plugins.importers.adapters import write_bb_adapter, write_opentabs_plugin


def convert_single_plugin(directory):
    [package] = convert_adapters(directory)
    return Plugin.from_package(package)


def has_script_for(plugin, url):
    return bool(select_scripts(plugin.scripts, url, top=True))


def test_unrecognized_directory_yields_no_packages(tmp_path):
    (tmp_path / "package.json").write_text('{"name": "x", "keywords": ["opentabs"]}')
    (tmp_path / "index.js").write_text("export {}")
    assert convert_adapters(tmp_path) == []


def test_repository_yields_one_plugin_per_site(tmp_path):
    for name in ("shop/hot", "shop/search", "news/top"):
        write_bb_adapter(tmp_path, name, "return 1")
    (tmp_path / "shop/helper.js").write_text("// Not an adapter.")
    assert [package.id for package in convert_adapters(tmp_path)] == ["bb.news", "bb.shop"]
    assert list(convert_single_plugin(tmp_path / "shop").operations) == ["hot", "search"]


def test_adapter_is_read_only_only_if_declared(tmp_path):
    write_bb_adapter(tmp_path / "bb", "shop/look", "", readOnly=True)
    write_bb_adapter(tmp_path / "bb", "shop/buy", "", readOnly=False)
    write_bb_adapter(tmp_path / "bb", "shop/undeclared", "")
    notes = convert_single_plugin(write_opentabs_plugin(tmp_path / "notes", {"get_note": ""}))
    definitions = convert_single_plugin(tmp_path / "bb").manifest.operations | notes.manifest.operations

    for name, definition in definitions.items():
        assert definition.only_reads == definition.safe_retry == definition.automation == (name == "look")
        assert not definition.cancellable


def test_arguments_are_a_closed_set_of_strings(tmp_path):
    arguments = {
        "query": {"required": True},
        "count": {"type": "number", "default": 5},
        "page": "A bare text",
    }
    write_bb_adapter(tmp_path, "shop/search", "", args=arguments)
    check_input = convert_single_plugin(tmp_path).operations["search"].check_input
    assert check_input({"query": "a", "count": "5", "page": "2"}) is None
    assert check_input({}) == "input.query is required"
    assert check_input({"query": "a", "other": "b"})


def test_adapter_matches_only_its_own_domain(tmp_path):
    write_bb_adapter(tmp_path, "shop/hot", "", domain="www.shop.test")
    write_bb_adapter(tmp_path, "shop/films", "", domain="film.shop.test")
    plugin = convert_single_plugin(tmp_path)
    assert plugin.operations["hot"].matches_page("https://m.www.shop.test/")
    assert not plugin.operations["hot"].matches_page("https://film.shop.test/")
    assert not has_script_for(plugin, "https://shop.test/")


def test_invalid_adapter_is_skipped_with_a_note(tmp_path):
    broken_adapter = write_bb_adapter(tmp_path, "shop/broken", "")
    broken_adapter.write_text("\n" + broken_adapter.read_text().replace('"domain"', "domain"))
    with pytest.raises(RefusedError, match=r"shop/broken\.js: line 6, column 3: not JSON"):
        convert_adapters(tmp_path)

    write_bb_adapter(tmp_path, "shop/hot", "")
    write_bb_adapter(tmp_path, "shop/wide", "", domain="*")
    [package] = convert_adapters(tmp_path)
    assert list(Plugin.from_package(package).operations) == ["hot"]
    assert [note.split(":")[0] for note in package.notes] == [
        "Skipped shop/broken.js",
        "Skipped shop/wide.js",
    ]


def test_adapter_with_a_syntax_error_is_skipped(tmp_path):
    broken_adapter = write_bb_adapter(tmp_path, "shop/broken", "const a = ;")
    write_bb_adapter(tmp_path, "shop/hot", "return 1")
    [package] = convert_adapters(tmp_path)
    line = broken_adapter.read_text().splitlines().index("const a = ;") + 1
    assert list(Plugin.from_package(package).operations) == ["hot"]
    assert package.notes[0].startswith(f"Skipped shop/broken.js, line {line}: SyntaxError")


def test_bom_and_crlf_do_not_change_the_manifest(tmp_path):
    path = write_bb_adapter(tmp_path, "shop/hot", "return 1", description="热榜")
    expected = convert_single_plugin(tmp_path).manifest
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert convert_single_plugin(tmp_path).manifest == expected


@pytest.mark.parametrize(
    ("name", "plugin_id"),
    [
        ("opentabs-plugin-notes", "opentabs.notes"),
        ("@opentabs-dev/opentabs-plugin-notes", "opentabs.notes"),
        ("@acme/opentabs-plugin-notes", "opentabs.acme-notes"),
    ],
)
def test_plugin_id_is_derived_from_the_package_name(tmp_path, name, plugin_id):
    assert convert_single_plugin(write_opentabs_plugin(tmp_path, {"a": ""}, name=name)).id == plugin_id


@pytest.mark.parametrize(
    ("pattern", "matching_url", "other_url"),
    [
        ("*://*.a.test/*", "http://a.test:81/x", "https://ba.test/"),
        ("https://a.test/wiki/*", "https://a.test/wiki/x?y", "http://a.test/wiki/x"),
        ("*://a.test/maps*", "https://a.test/maps", "https://a.test/mail"),
        ("http://a.test:3000/*", "http://a.test:3000/", "http://a.test:3001/"),
    ],
)
def test_match_patterns_follow_chrome_semantics(tmp_path, pattern, matching_url, other_url):
    plugin = convert_single_plugin(write_opentabs_plugin(tmp_path, {"a": ""}, urlPatterns=[pattern]))
    assert has_script_for(plugin, matching_url)
    assert not has_script_for(plugin, other_url)


def test_imported_plugin_has_higher_limits_and_full_json_schema(tmp_path):
    loose_schema = {"type": "object", "properties": {"tag": {"anyOf": [{"pattern": "^#"}, {"type": "null"}]}}}
    tools = {f"tool_{index}": (f"/* {'x' * 9000} */", loose_schema) for index in range(40)}
    remote_schema = {"type": "object", "properties": {"a": {"$ref": "https://schemas.test/a"}}}
    [package] = convert_adapters(write_opentabs_plugin(tmp_path, tools | {"remote": ("", remote_schema)}))

    operations = Plugin.from_package(package).operations
    assert list(operations) == list(tools)
    assert operations["tool_0"].check_input({"tag": None}) is None
    assert operations["tool_0"].check_input({"tag": "no hash"})
    assert package.notes[0].startswith("Skipped remote: input_schema")


def test_unbuilt_plugin_is_refused_with_the_build_command(tmp_path):
    (write_opentabs_plugin(tmp_path, {"a": ""}) / "dist/tools.json").unlink()
    with pytest.raises(RefusedError, match=r"has no dist/tools\.json\. Build it with `npm install"):
        convert_adapters(tmp_path)
