"""Generates a working plugin from a template, and type declarations for editors."""

import json
import re
import tempfile
from pathlib import Path

import msgspec

from hostactors import session_plugins
from hostactors.authoring.fixtures import PageFixture, SessionFixture
from hostactors.contract.plugins.manifest import Manifest as PageManifest
from hostactors.installations.file_tree import read_tree, write_tree
from hostactors.page_plugins import packages
from hostactors.page_plugins.preferences import parse_site
from hostactors.session_plugins.manifest import ENTRY_NAME
from hostactors.session_plugins.manifest import Manifest as SessionManifest
from hostactors.session_plugins.package import read_package
from hostactors.util.errors import RefusedError
from hostactors_store.plugins import PluginKind

_PACKAGE_DIRECTORY = Path(__file__).parent
_SESSION_TYPES = Path(session_plugins.__file__).with_name("plugin.d.mts")
_PLACEHOLDER = re.compile(rb"\{\{(\w+)\}\}")
_EDITOR_SETTINGS = {
    "compilerOptions": {
        "checkJs": True,
        "strict": True,
        "noImplicitAny": False,
        "target": "es2024",
        "module": "preserve",
        "moduleDetection": "force",
    },
    "exclude": ["dist", "node_modules"],
}


def create_plugin(
    directory: Path, kind: PluginKind, plugin_id: str | None, name: str | None, host: str
) -> str:
    """Generate a plugin in `directory` and return its ID. An invalid plugin is not written."""
    if directory.exists() and any(entry.name not in (".git", ".DS_Store") for entry in directory.iterdir()):
        raise RefusedError("invalid_arguments", f"{directory} is not empty. Name a new directory.")
    slug = "-".join(re.findall(r"[a-z0-9]+", directory.name.lower())) or "plugin"
    values = {"id": plugin_id or f"local.{slug}", "name": name or directory.name, "host": parse_site(host)}

    def substitute_placeholder(match: re.Match[bytes]) -> bytes:
        return msgspec.json.encode(values[match[1].decode()])[1:-1]

    template = read_tree(_PACKAGE_DIRECTORY / "templates" / kind)
    files = {path: _PLACEHOLDER.sub(substitute_placeholder, content) for path, content in template.items()}
    if kind == "session":
        files[ENTRY_NAME] = files[ENTRY_NAME].replace(b"../../../session_plugins/", b"./types/")
    files |= generate_type_files(kind) | {
        "jsconfig.json": _format_json(_EDITOR_SETTINGS),
        ".gitignore": b"dist/\n",
    }
    with tempfile.TemporaryDirectory(prefix="hostactors-") as temporary_directory:
        write_tree(files, Path(temporary_directory))
        try:
            (packages.read_package if kind == "page" else read_package)(Path(temporary_directory))
        except RefusedError as error:
            cause = error.message.partition(". Fix it")[0].rstrip(".")
            raise RefusedError("invalid_arguments", f"Choose another ID or name: {cause}.") from None
    write_tree(files, directory)
    return values["id"]


def generate_type_files(kind: PluginKind) -> dict[str, bytes]:
    """Return TypeScript declarations, and JSON Schemas generated from the host's own types, by path."""
    if kind == "page":
        declarations = [
            _PACKAGE_DIRECTORY / "types" / "page.d.ts",
            _PACKAGE_DIRECTORY / "types" / "hooks.d.ts",
        ]
        schemas = {"plugin": msgspec.json.schema(PageManifest), "fixture": msgspec.json.schema(PageFixture)}
    else:
        declarations = [_SESSION_TYPES]
        schemas = {
            "plugin": msgspec.json.schema(SessionManifest),
            "fixture": msgspec.json.schema(SessionFixture),
        }
    files = {f"types/{file.name}": file.read_bytes() for file in declarations}
    return files | {f"types/{name}.schema.json": _format_json(schema) for name, schema in schemas.items()}


def _format_json(value: object) -> bytes:
    # JSON Schema's regular expressions have no \Z anchor.
    return json.dumps(value, indent=2, ensure_ascii=False).replace(r"\\Z", "$").encode() + b"\n"
