"""Manifest and script generation that all importers share."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hostactors.contract.plugins.manifest import is_identifier
from hostactors.contract.schema import FieldError, require
from hostactors.installations.file_tree import read_source_file
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.util.linker import link_modules

Document = dict[str, Any]

SCRIPT_ID = "page"
SCRIPT_FILE = "page.js"
_CATEGORIES_BY_VERB = {"search": "search", "list": "list", "get": "detail", "detail": "detail"}


def read_source(directory: Path, path: str) -> str:
    """Return the text of the file at `path`. Raise `FieldError` if it is not UTF-8."""
    try:
        return read_source_file(directory, path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FieldError("", "must be saved as UTF-8") from None


def check_name(name: str) -> None:
    require(is_identifier(name), "name", "must be 1 to 64 bytes of letters, digits, '.', '-' and '_'")


def make_page_script(shim: str, argument: str) -> str:
    """Return a script that calls the shim's `registerAdapter` with `argument`, outside the shim's scope."""
    return f"await (() => {{\n{_link_shim(shim)}\nreturn registerAdapter;\n}})()({argument});\n"


@functools.cache
def _link_shim(shim: str) -> str:
    return link_modules(Path(__file__).with_name(shim))


def make_operation(
    operation_id: str,
    *,
    name: str,
    description: str,
    input_schema: Document,
    output_schema: Document,
    is_read_only: bool,
) -> Document:
    """Return an operation definition. None is cancellable, and only reads are enabled for automation."""
    verb = re.split(r"[-_]", operation_id)[0]
    return {
        "name": _truncate_text(name, PLUGIN_LIMITS.name_bytes_max),
        "description": _truncate_text(description, PLUGIN_LIMITS.description_bytes_max),
        "category": _CATEGORIES_BY_VERB.get(verb, "custom"),
        "pageScript": SCRIPT_ID,
        "inputSchema": input_schema,
        "outputSchema": output_schema,
        "effects": ["read"] if is_read_only else ["read", "page"],
        "safeRetry": is_read_only,
        "automation": is_read_only,
    }


def make_manifest(
    plugin_id: str,
    *,
    name: str,
    version: str,
    description: str,
    rules: Sequence[Document],
    operations: Mapping[str, Document],
) -> Document:
    """Return a manifest. If `rules` is empty, the plugin runs only on the sites that the user adds."""
    script = {"id": SCRIPT_ID, "entry": SCRIPT_FILE, "match": rules or [{"host": "*"}], "bridge": True}
    return {
        "id": plugin_id,
        "name": name,
        "version": version,
        "description": description,
        "apiVersion": 1,
        "runtime": "javascript",
        "permissions": {
            "domains": remove_duplicates(rule["host"] for rule in rules),
            "capabilities": ["inject-page-script", "page-bridge"],
        },
        "pageScripts": [script],
        "operations": operations,
    }


def add_subdomain_pattern(host: str) -> list[str]:
    return [host, f"*.{host}"]


def remove_duplicates(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(values))


def _truncate_text(text: str, bytes_max: int) -> str:
    if len(text.encode()) <= bytes_max:
        return text
    return text.encode()[: bytes_max - len("…".encode())].decode(errors="ignore") + "…"
