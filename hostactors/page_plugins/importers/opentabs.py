"""Imports a built OpenTabs plugin from its `package.json` and the tool list and scripts in `dist/`."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from hostactors.contract.plugins.package import Package
from hostactors.contract.projection import is_credential_name
from hostactors.contract.schema import FieldError, check_json_schema, require
from hostactors.installations.file_tree import read_source_file
from hostactors.page_plugins import documents
from hostactors.page_plugins.importers import common
from hostactors.page_plugins.importers.common import Document
from hostactors.page_plugins.packages import build_package
from hostactors.util.errors import RefusedError

_OFFICIAL_SCOPE = "opentabs-dev"
_PACKAGE_NAME = re.compile(r"(?:@(?P<scope>[^/]+)/)?(?:opentabs-plugin-)?(?P<name>.+)")
_MATCH_PATTERN = re.compile(r"(?P<scheme>\*|https?)://(?P<host>[^/:]+)(?::(?P<port>\d+|\*))?(?P<path>/.*)")
_PRE_SCRIPT_FILE = "pre-script.js"


class _Setting(Struct):
    type: Literal["url", "string", "number", "boolean", "select"]
    label: str = ""
    description: str = ""
    options: tuple[str, ...] = ()


class _Metadata(Struct, rename="camel"):
    display_name: str = ""
    description: str = ""
    url_patterns: tuple[str, ...] = ()
    exclude_patterns: tuple[str, ...] = ()
    config_schema: dict[str, _Setting] = {}


class _PackageFile(Struct):
    name: str
    version: str
    opentabs: _Metadata


class _Tool(Struct, rename={"display_name": "displayName"}):
    name: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] = {}
    display_name: str = ""
    description: str = ""


class _ToolsFile(Struct, rename="camel"):
    tools: tuple[_Tool, ...]
    pre_script_file: str = ""


def convert_plugin(directory: Path) -> list[Package]:
    if not (directory / "package.json").is_file() or b'"opentabs"' not in read_source_file(
        directory, "package.json"
    ):
        return []
    with _convert_read_errors("package.json"):
        document = _parse_file(directory, "package.json")
        if not isinstance(document, dict) or "opentabs" not in document:
            return []
        package = documents.convert_document(document, _PackageFile)
        metadata, key = package.opentabs, _get_adapter_key(package.name)
        rules = [rule for pattern in metadata.url_patterns for rule in _make_rules(pattern)]
        excluded_patterns = [_make_pattern_regex(pattern) for pattern in metadata.exclude_patterns]
    with _convert_read_errors("dist/tools.json"):
        tools_file = documents.convert_document(_parse_file(directory, "dist/tools.json"), _ToolsFile)
    with _convert_read_errors("dist/adapter.iife.js"):
        adapter = common.read_source(directory, "dist/adapter.iife.js")

    plugin_id = f"opentabs.{key}"
    operations, notes = _make_operations(tools_file.tools)
    if not rules:
        notes.append("It declares no site. Add yours to the plugin's sites.")
    manifest = common.make_manifest(
        plugin_id,
        name=metadata.display_name or key,
        version=package.version,
        description=metadata.description,
        rules=rules,
        operations=operations,
    )
    manifest["settingsSchema"] = {
        "properties": {name: _make_setting(name, setting) for name, setting in metadata.config_schema.items()}
    }

    shim_options = {
        "key": key,
        "excluded": excluded_patterns,
        "included": [_make_pattern_regex(pattern) for pattern in metadata.url_patterns],
        "urlSettings": [name for name, setting in metadata.config_schema.items() if setting.type == "url"],
        "defaults": {
            tool.name: _get_input_defaults(tool) for tool in tools_file.tools if tool.name in operations
        },
    }
    argument = f"{{ ...{json.dumps(shim_options)}, settings: pluginSettings, load() {{\n{adapter}\n}} }}"
    files = {common.SCRIPT_FILE: common.make_page_script("opentabs.js", argument)}
    if tools_file.pre_script_file:
        with _convert_read_errors(path := f"dist/{tools_file.pre_script_file}"):
            files[_PRE_SCRIPT_FILE] = common.read_source(directory, path)
        scripts = manifest["pageScripts"]
        scripts.insert(0, {"id": "pre-script", "entry": _PRE_SCRIPT_FILE, "match": scripts[0]["match"]})
    return [build_package(manifest, files, "imported", notes)]


@contextmanager
def _convert_read_errors(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        next_step = (
            "Build it with `npm install && npm run build`, or install its tarball from `npm pack NAME`."
        )
        raise RefusedError("invalid_artifact", f"This OpenTabs plugin has no {path}. {next_step}") from None
    except FieldError as error:
        next_step = "Fix this OpenTabs plugin, or build it again."
        raise RefusedError("invalid_manifest", f"{path}: {error}. {next_step}") from None


def _parse_file(directory: Path, path: str) -> object:
    return documents.parse_document(path, read_source_file(directory, path))


def _get_adapter_key(package_name: str) -> str:
    """Return the key under which the adapter registers itself in the page."""
    parts = _PACKAGE_NAME.fullmatch(package_name)
    if parts is None:
        raise FieldError("name", "must not be empty")
    scope, name = parts.group("scope", "name")
    return name if scope in (None, _OFFICIAL_SCOPE) else f"{scope}-{name}"


def _split_pattern(pattern: str) -> tuple[str, str, str, str]:
    parts = _MATCH_PATTERN.fullmatch("*://*/*" if pattern == "<all_urls>" else pattern.strip())
    if parts is None:
        raise FieldError(
            "opentabs", f'{json.dumps(pattern)} is not a match pattern such as "*://*.example.com/*"'
        )
    return parts["scheme"], parts["host"], parts["port"] or "*", parts["path"]


def _make_rules(pattern: str) -> Iterator[Document]:
    """Convert a Chrome match pattern to page rules. In Chrome, `*.a.com` also matches `a.com`."""
    scheme, hosts, port, path = _split_pattern(pattern)
    for host in common.add_subdomain_pattern(hosts[2:]) if hosts.startswith("*.") else [hosts]:
        rule = {"host": host}
        if path != "/*":
            rule["path"] = path.partition("?")[0]
        if port != "*":
            rule["url"] = f"{scheme}://{host}:{port}/*"
        elif scheme != "*":
            rule["url"] = f"{scheme}://*"
        yield rule


def _make_pattern_regex(pattern: str) -> str:
    """Convert a Chrome match pattern to a regular expression for the shim."""
    scheme, host, port, path = (re.escape(part) for part in _split_pattern(pattern))
    host = host.replace(r"\*\.", r"([^/]+\.)?").replace(r"\*", "[^/]+")
    port = r"(:\d+)?" if port == r"\*" else f":{port}"
    return f"^{scheme}://{host}{port}{path}$".replace(r"^\*", "^https?").replace(r"\*", ".*")


def _make_operations(tools: tuple[_Tool, ...]) -> tuple[dict[str, Document], list[str]]:
    operations, notes = {}, []
    for tool in tools:
        try:
            operations[tool.name] = _make_operation(tool)
        except FieldError as error:
            notes.append(f"Skipped {tool.name}: {error}.")
    return operations, notes


def _make_operation(tool: _Tool) -> Document:
    common.check_name(tool.name)
    input_schema = tool.input_schema
    require(input_schema.get("type") == "object", "input_schema.type", 'must be "object"')
    check_json_schema(input_schema, "input_schema")
    check_json_schema(tool.output_schema, "output_schema")
    # Zod lists a property with a default as required. The shim fills it in instead.
    defaults = _get_input_defaults(tool)
    required = [name for name in input_schema.get("required", ()) if name not in defaults]
    return common.make_operation(
        tool.name,
        name=tool.display_name or tool.name,
        description=tool.description,
        input_schema=input_schema | {"required": required},
        output_schema=tool.output_schema,
        # The format does not declare which tools write.
        is_read_only=False,
    )


def _get_input_defaults(tool: _Tool) -> Document:
    properties = tool.input_schema.get("properties", {}).items()
    return {
        name: node["default"] for name, node in properties if isinstance(node, dict) and "default" in node
    }


def _make_setting(key: str, setting: _Setting) -> Document:
    type_name = setting.type if setting.type in ("number", "boolean") else "string"
    document: Document = {
        "type": type_name,
        "title": setting.label,
        "description": setting.description,
        "enum": setting.options,
    }
    return document | {"x-sensitive": setting.type == "string" and is_credential_name(key)}
