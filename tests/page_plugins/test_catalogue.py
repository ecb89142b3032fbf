"""Tests plugin ID resolution, script order, user-added sites and lazy loading."""

import pytest

from hostactors.contract.plugins.catalogue import Catalogue, Plugin, resolve_id
from hostactors.page_plugins.preferences import parse_site
from hostactors_bridge.matching import select_scripts
from tests.support.plugins import make_manifest, make_operation, make_plugin
from tests.support.sessions import assert_refused

IDS = ["builtin.page", "bb.github", "opentabs.github", "github.enterprise", "wiki", "my.wiki"]


@pytest.mark.parametrize(
    ("name", "expected_id"),
    [("page", "builtin.page"), (" Page", "builtin.page"), ("wiki", "wiki"), ("BB.github", "bb.github")],
)
def test_unique_suffix_resolves_to_an_id(name, expected_id):
    assert resolve_id(name, IDS) == expected_id


def test_ambiguous_or_unknown_name_is_refused_with_a_next_step():
    with assert_refused("invalid_arguments", "bb.github or opentabs.github"):
        resolve_id("github", IDS)
    with assert_refused("not_found", "plugin list"):
        resolve_id("age", IDS)


def test_enabled_scripts_are_ordered_by_priority_then_id():
    documents = [
        make_manifest("b"),
        make_manifest("a"),
        make_manifest("z", priority=5),
        make_manifest("off", enabled=False),
    ]
    assert [script.plugin_id for script in Catalogue(map(make_plugin, documents)).scripts] == ["z", "a", "b"]


def test_added_site_extends_domains_and_rules_with_the_same_paths():
    rules = [
        {"host": "site.test", "path": "/video/*"},
        {"host": "site.test", "url": "https://site.test/w?v=*"},
    ]
    plugin = make_plugin(
        make_manifest(operations={"op": make_operation(pageMatch=rules)}), sites=("mine.test",)
    )
    assert plugin.allows_url("http://mine.test:8080/file")
    assert select_scripts(plugin.scripts, "https://mine.test/", top=True)
    assert not select_scripts(plugin.scripts, "https://sub.mine.test/", top=True)
    urls = [
        "site.test/video/1",
        "mine.test/video/1",
        "mine.test:81/w?v=1",
        "mine.test/about",
        "other.test/video/1",
    ]
    assert [plugin.operations["op"].matches_page(f"https://{url}") for url in urls] == [True] * 3 + [
        False
    ] * 2


@pytest.mark.parametrize(
    ("text", "site"),
    [
        (" Wiki.Example.COM ", "wiki.example.com"),
        ("https://wiki.example.com:8443/wiki/Main_Page?a=1", "wiki.example.com"),
        ("localhost:8080", "localhost"),
        ("*.example.com", "*.example.com"),
        ("例子.example", "xn--fsqu00a.example"),
        ("http://[::1]:80/", "::1"),
    ],
)
def test_parse_site_returns_the_normalized_host(text, site):
    assert parse_site(text) == site


@pytest.mark.parametrize("text", ["*", "*.com", "a b", "a.com,b.com", "ftp://a.com", "a..com", "http://"])
def test_parse_site_refuses_invalid_hosts(text):
    with assert_refused("invalid_arguments", "wiki.example.com"):
        parse_site(text)


def test_script_is_read_on_first_use():
    class CountingReader:
        read_count = 0

        def read(self, path):
            self.read_count += 1
            return b";"

    files = CountingReader()
    (script,) = Catalogue([Plugin(make_plugin().manifest, files, digest="")]).scripts
    assert files.read_count == 0
    assert (script.source.read(), files.read_count) == (";", 1)


def test_settings_are_embedded_only_in_imported_scripts():
    document = make_manifest(settingsSchema={"properties": {"a": {"default": 1}}})
    native_plugin, imported_plugin = (
        make_plugin(document, page=";", origin=origin) for origin in ("native", "imported")
    )
    assert native_plugin.scripts[0].source.read() == ";"
    assert imported_plugin.scripts[0].source.read() == 'const pluginSettings = {"a":1};;'
    assert not native_plugin.scripts[0].may_start_late and imported_plugin.scripts[0].may_start_late
