"""Validates a manifest and its files, and builds the package of a page plugin."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from hostactors.contract.plugins.manifest import Capability, Manifest
from hostactors.contract.plugins.package import Package
from hostactors.contract.plugins.validation import Origin, check_files, check_manifest, list_invalid_defaults
from hostactors.contract.schema import FieldError, require
from hostactors.installations.file_tree import read_source_file
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.page_plugins.documents import convert_document, parse_document
from hostactors.util.errors import RefusedError
from hostactors.util.file_readers import BuiltinFiles, InMemoryFiles

MANIFEST_NAMES = ("plugin.json", "plugin.yaml", "plugin.yml")

_UNKNOWN_FIELD_NOTES_MAX = 5
_CAPABILITY_DESCRIPTIONS: dict[Capability, str] = {
    "observe-request": "see the URLs and headers of requests, cookies included",
    "observe-response": "see the URLs and headers of responses",
    "read-request-body": "read what you send",
    "intercept-request": "answer requests in the site's place",
    "read-response-body": "read what the site sends",
    "modify-response": "change what the site sends",
    "capture-response-body": "save what the site sends to disk",
    "emit-resource": "add resources to your library",
    "inject-page-script": "run its own script in the site's pages, with your login",
    "page-bridge": "exchange messages between those pages and the host",
    "enqueue-download": "start downloads",
    "process-download": "run WebAssembly on downloaded files",
    "media.basic": "join and convert downloaded media with ffmpeg",
    "media.ffmpeg": "run ffmpeg with its own arguments",
    "media.ffmpeg.network": "let ffmpeg record from the network",
}


def find_manifest(directory: Path) -> str | None:
    """Return the manifest's file name, or None. Case is ignored on every platform, as it is on macOS."""
    names = {entry.name.lower(): entry.name for entry in sorted(directory.iterdir()) if entry.is_file()}
    return next((names[name] for name in MANIFEST_NAMES if name in names), None)


def read_package(directory: Path, origin: Origin = "native") -> Package | None:
    """Read the manifest in `directory` and the files that it references.

    Return None if there is no page plugin manifest. Raise `RefusedError` if the plugin is invalid.
    """
    name = find_manifest(directory)
    if name is None:
        return None
    files: dict[str, bytes] = {}
    unknown_fields: list[str] = []

    def read_file(path: str) -> bytes:
        content = (
            BuiltinFiles(directory).read(path) if origin == "builtin" else read_source_file(directory, path)
        )
        return files.setdefault(posixpath.normpath(path), content)

    try:
        manifest_bytes = read_file(name)
        require(
            len(manifest_bytes) <= PLUGIN_LIMITS.manifest_bytes_max,
            "",
            f"is over {PLUGIN_LIMITS.manifest_bytes_max} bytes",
        )
        manifest = convert_document(parse_document(name, manifest_bytes), Manifest, unknown_fields)
        check_manifest(manifest, origin)
        check_files(manifest, origin, read_file)
    except FieldError as error:
        misspellings = [warning for warning in unknown_fields if "did you mean" in warning]
        next_step = f"Also, {misspellings[0]}." if misspellings else "Fix it and try again."
        raise RefusedError("invalid_manifest", f"{name}: {error}. {next_step}") from None
    # A settings schema may have standard keywords that the host does not use.
    reported_fields = [
        warning for warning in unknown_fields if not warning.startswith(("$schema", "settingsSchema."))
    ]
    notes = [f"{name}: {warning} and is ignored." for warning in reported_fields[:_UNKNOWN_FIELD_NOTES_MAX]]
    notes += [
        f"{name}: {warning}. The default is used anyway." for warning in list_invalid_defaults(manifest)
    ]
    return _make_package(manifest, files, origin, notes)


def build_package(
    document: Mapping[str, object],
    files: Mapping[str, bytes | str],
    origin: Origin = "native",
    notes: Sequence[str] = (),
) -> Package:
    """Build a package from an in-memory manifest. Raise `RefusedError` (`invalid_manifest`) if invalid."""
    contents = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}

    try:
        manifest = convert_document(dict(document), Manifest)
        check_manifest(manifest, origin)
        check_files(manifest, origin, lambda path: InMemoryFiles(contents).read(posixpath.normpath(path)))
    except FieldError as error:
        raise RefusedError("invalid_manifest", f"{document.get('id', 'The manifest')}: {error}.") from None
    return _make_package(manifest, contents, origin, notes)


def _make_package(
    manifest: Manifest, files: dict[str, bytes], origin: Origin, notes: Sequence[str]
) -> Package:
    return Package(
        kind="page",
        id=manifest.id,
        name=manifest.name,
        version=manifest.version,
        manifest=msgspec.json.encode(manifest),
        files=files,
        permissions=tuple(describe_permissions(manifest)),
        imported=origin == "imported",
        notes=tuple(notes),
    )


def describe_permissions(manifest: Manifest) -> Iterator[str]:
    for domain in manifest.permissions.domains:
        yield "work on EVERY site" if not domain.strip("*.") else f"work on {domain}"
    for capability, description in _CAPABILITY_DESCRIPTIONS.items():
        if capability in manifest.permissions.capabilities:
            yield description
    automated_operations = {
        name: definition for name, definition in manifest.operations.items() if definition.automation
    }
    if any(definition.only_reads for definition in automated_operations.values()):
        yield "let scripts and agents call its operations that only read"
    for name, definition in automated_operations.items():
        if not definition.only_reads:
            yield f"let scripts and agents call {name} (effects: {', '.join(definition.effects)})"
