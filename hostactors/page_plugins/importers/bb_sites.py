"""Imports bb-sites adapters. Each file is one command: a `/* @meta {...} */` header and one function."""

import json
import re
from collections import defaultdict
from pathlib import Path

from msgspec import Struct

from hostactors.contract.plugins.package import Package
from hostactors.contract.schema import FieldError, require
from hostactors.installations.file_tree import read_source_file
from hostactors.page_plugins import documents
from hostactors.page_plugins.importers import common
from hostactors.page_plugins.packages import build_package
from hostactors.page_plugins.syntax import find_syntax_errors
from hostactors.util.errors import RefusedError

_HEADER_START = r"/\*\s*@meta\b"
_HEADER = re.compile(_HEADER_START + r"(.*?)\*/", re.DOTALL)
_HOST = re.compile(r"[\w-]+(\.[\w-]+)*")


class _Argument(Struct):
    required: bool = False
    description: str = ""


class _Header(Struct, rename="camel"):
    name: str
    domain: str
    description: str = ""
    args: dict[str, _Argument | str] = {}
    read_only: bool = False


class _Adapter(Struct):
    site: str
    command: str
    host: str
    header: _Header
    #: The function as an expression, and the number of lines that precede it in its file.
    function: str
    lines_above: int


def convert_adapters(directory: Path) -> list[Package]:
    """Convert one site's `directory`, or a repository of sites. An invalid adapter becomes a note."""
    adapters, errors = _read_adapters(directory)
    sites: defaultdict[str, dict[str, _Adapter]] = defaultdict(dict)
    for path, adapter in adapters.items():
        if sites[adapter.site].setdefault(adapter.command, adapter) is not adapter:
            errors[path] = f"{path}: name: duplicates the name of another adapter."

    if errors and not sites:
        first_error = errors[min(errors)]
        raise RefusedError("invalid_manifest", f"{first_error} Fix this bb-sites adapter and try again.")
    notes = defaultdict(list)
    for path, message in sorted(errors.items()):
        site = (directory / path).parent.name
        notes[site if site in sites else next(iter(sites))].append(f"Skipped {message}")
    return [_make_package(site, list(commands.values()), notes[site]) for site, commands in sites.items()]


def _read_adapters(directory: Path) -> tuple[dict[str, _Adapter], dict[str, str]]:
    """Return the valid adapters and the error messages of the invalid ones, both by path."""
    adapters, errors = {}, {}
    for path in _list_adapter_paths(directory, "*.js") or _list_adapter_paths(directory, "*/*.js"):
        try:
            adapters[path] = _read_adapter(directory, path)
        except FieldError as error:
            errors[path] = f"{path}: {error}."
    if adapters:
        # A site's adapters share one script, so a syntax error in one would break them all.
        errors |= find_syntax_errors(
            {path: "\n" * adapter.lines_above + adapter.function for path, adapter in adapters.items()}
        )
    return {path: adapter for path, adapter in adapters.items() if path not in errors}, errors


def _list_adapter_paths(directory: Path, pattern: str) -> list[str]:
    paths = sorted(
        file.relative_to(directory).as_posix() for file in directory.glob(pattern) if file.is_file()
    )
    visible_paths = (path for path in paths if not path.startswith(".") and "/." not in path)
    return [
        path for path in visible_paths if re.search(_HEADER_START.encode(), read_source_file(directory, path))
    ]


def _read_adapter(directory: Path, path: str) -> _Adapter:
    source = common.read_source(directory, path)
    match = _HEADER.search(source)
    if match is None:
        raise FieldError("@meta", "the comment is never closed")
    # Pad with blank lines, so that a JSON error reports the line number in the file.
    lines_above = "\n" * source.count("\n", 0, match.start(1))
    header = documents.convert_document(
        documents.parse_document(".json", (lines_above + match[1]).encode()), _Header
    )

    site, _, command = header.name.strip().partition("/")
    require(command, "name", 'must have the form "site/command"')
    common.check_name(f"bb.{site}")
    common.check_name(command)
    host = header.domain.strip().lower()
    require(_HOST.fullmatch(host), "domain", 'must be a host such as "example.com"')
    function = source[match.end() :].rstrip().removesuffix(";")
    require(function, "", "has no function after its header")
    return _Adapter(site, command, host, header, f"({function}\n)", source.count("\n", 0, match.end()))


def _make_package(site: str, adapters: list[_Adapter], notes: list[str]) -> Package:
    hosts = common.remove_duplicates(adapter.host for adapter in adapters)
    operations = {adapter.command: _make_operation(adapter) for adapter in adapters}
    if len(hosts) > 1:
        for adapter in adapters:
            operations[adapter.command]["pageMatch"] = _make_rules([adapter.host])
    manifest = common.make_manifest(
        f"bb.{site}",
        name=site,
        # The format has no versions. Updates are detected by the package's digest.
        version="1.0.0",
        description=f"bb-sites adapters for {', '.join(hosts)}.",
        rules=_make_rules(hosts),
        operations=operations,
    )
    functions = "".join(f"[{json.dumps(adapter.command)}, {adapter.function}],\n" for adapter in adapters)
    script = common.make_page_script("bb_sites.js", f"[\n{functions}]")
    return build_package(manifest, {common.SCRIPT_FILE: script}, "imported", notes)


def _make_rules(hosts: list[str]) -> list[common.Document]:
    return [{"host": pattern} for host in hosts for pattern in common.add_subdomain_pattern(host)]


def _make_operation(adapter: _Adapter) -> common.Document:
    header = adapter.header
    arguments = {
        name: _Argument(description=argument) if isinstance(argument, str) else argument
        for name, argument in header.args.items()
    }
    # Adapters expect strings, regardless of the type that their header declares.
    input_schema = {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            name: {"type": "string", "description": argument.description}
            for name, argument in arguments.items()
        },
        "required": [name for name, argument in arguments.items() if argument.required],
    }
    return common.make_operation(
        adapter.command,
        name=header.description.strip() or adapter.command,
        description=header.description,
        input_schema=input_schema,
        output_schema={},
        is_read_only=header.read_only,
    )
