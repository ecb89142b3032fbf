"""Factories for small page plugins: manifests, catalogue entries and directories."""

import json

from hostactors.contract.plugins.catalogue import Plugin
from hostactors.page_plugins.packages import build_package
from hostactors_store.plugins import Preferences

PAGE_SCRIPT = "pageApi.operations.setState({ready: true});"


def make_object_schema(**properties):
    return {"type": "object", "additionalProperties": False, "properties": properties}


def make_operation(**fields):
    return {
        "name": "Example",
        "category": "custom",
        "pageScript": "page",
        "inputSchema": make_object_schema(),
        "outputSchema": make_object_schema(),
        "effects": ["read"],
        "automation": True,
    } | fields


def make_manifest(id="test.site", *, host="site.test", capabilities=(), **fields):
    """Return a manifest with one bridge script, `page`, on `host`. `capabilities` extends its defaults."""
    return {
        "id": id,
        "name": "Test site",
        "version": "1.0.0",
        "apiVersion": 1,
        "runtime": "javascript",
        "entry": "main.js",
        "permissions": {
            "domains": [host],
            "capabilities": ["inject-page-script", "page-bridge", *capabilities],
        },
        "pageScripts": [{"id": "page", "entry": "page.js", "match": [{"host": host}], "bridge": True}],
    } | fields


def make_plugin(document=None, *, main="", page=PAGE_SCRIPT, files=None, origin="native", **preferences):
    files = {"main.js": main, "page.js": page} | (files or {})
    return Plugin.from_package(
        build_package(document or make_manifest(), files, origin), Preferences(**preferences)
    )


def write_plugin(directory, document=None, *, main="", page=PAGE_SCRIPT):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "plugin.json").write_text(json.dumps(document or make_manifest()))
    (directory / "main.js").write_text(main)
    (directory / "page.js").write_text(page)
    return directory
