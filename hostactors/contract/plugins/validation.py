"""Validates a page plugin's manifest and files beyond their types. Every check raises `FieldError`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import msgspec

from hostactors.contract.plugins.manifest import (
    Action,
    Capability,
    Manifest,
    OperationDefinition,
    PageRule,
    Setting,
    is_extension,
    is_identifier,
)
from hostactors.contract.schema import (
    FieldError,
    Schema,
    check_json_schema,
    check_strict_schema,
    has_type,
    require,
)
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors_bridge.matching import ParsedUrl

#: The author of a manifest. Built-in and imported plugins may omit domains and hooks.
Origin = Literal["native", "builtin", "imported"]

_SEMVER = re.compile(r"(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?")
_FFMPEG_REQUIREMENT = re.compile(r">=\s*\d+(\.\d+){0,2}")
_WASM_MAGIC = b"\0asm"
_WASM_HEADER_BYTES = 8
_PREREQUISITES: dict[Capability, tuple[Capability, ...]] = {
    "read-request-body": ("observe-request",),
    "intercept-request": ("observe-request",),
    "read-response-body": ("observe-response",),
    "modify-response": ("observe-response",),
    "capture-response-body": ("observe-response",),
    "page-bridge": ("inject-page-script",),
    "enqueue-download": ("page-bridge", "emit-resource"),
}


def check_manifest(manifest: Manifest, origin: Origin) -> None:
    _check_identity(manifest, origin)
    _check_permissions(manifest, origin)
    _check_scripts(manifest, origin)
    _check_resources(manifest)

    limit = PLUGIN_LIMITS.imported_operations_max if origin == "imported" else PLUGIN_LIMITS.operations_max
    _check_limit(len(manifest.operations), limit, "operations", "entries")
    for operation_id, definition in manifest.operations.items():
        field = f"operations.{operation_id}"
        _check_identifier(operation_id, field)
        _check_operation(manifest, definition, field)
        _check_page_rules(manifest, definition.page_match, f"{field}.pageMatch", origin)
        _check_schemas(definition, field, origin)


def check_files(manifest: Manifest, origin: Origin, read: Callable[[str], bytes]) -> None:
    """Validate the files that `manifest` references. `read` raises `FileNotFoundError` for a missing one."""

    def read_file(path: str, field: str, bytes_max: int) -> bytes:
        is_inside = not path.startswith("/") and ".." not in path.split("/") and "\\" not in path
        require(is_inside, field, "must be a relative POSIX path inside the plugin's directory")
        try:
            data = read(path)
        except FileNotFoundError:
            raise FieldError(field, f"the plugin has no file {path}") from None
        _check_limit(len(data), bytes_max, field, f"bytes in {path}")
        return data

    def read_script(path: str, field: str, bytes_max: int) -> str:
        try:
            return read_file(path, field, bytes_max).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise FieldError(field, f"{path} must be saved as UTF-8") from None

    if manifest.runtime == "javascript" and manifest.entry:
        read_script(manifest.entry, "entry", PLUGIN_LIMITS.entry_bytes_max)
    bytes_max = (
        PLUGIN_LIMITS.imported_script_bytes_max if origin == "imported" else PLUGIN_LIMITS.script_bytes_max
    )
    for index, page_script in enumerate(manifest.page_scripts):
        field = f"pageScripts[{index}].entry"
        require(read_script(page_script.entry, field, bytes_max), field, f"{page_script.entry} is empty")
    for processor_id, processor in manifest.processors.items():
        field = f"processors.{processor_id}.entry"
        module = read_file(processor.entry, field, PLUGIN_LIMITS.wasm_bytes_max)
        is_wasm = module.startswith(_WASM_MAGIC) and len(module) > _WASM_HEADER_BYTES
        require(is_wasm, field, f"{processor.entry} is not a WebAssembly module")


def check_setting(setting: Setting, value: object, field: str) -> None:
    require(not setting.type or has_type(value, setting.type), field, f"must be of type {setting.type}")
    if setting.enum:
        # In Python `True == 1`, but a boolean must not match a numeric choice.
        comparable_values = [
            choice for choice in setting.enum if isinstance(choice, bool) == isinstance(value, bool)
        ]
        choices = ", ".join(msgspec.json.encode(choice).decode() for choice in setting.enum)
        require(value in comparable_values, field, f"must be one of {choices}")


def list_invalid_defaults(manifest: Manifest) -> Iterator[str]:
    """Yield a warning for each default that violates its schema. Only saved values are enforced."""
    for key, setting in manifest.settings_schema.properties.items():
        try:
            if setting.default is not None:
                check_setting(setting, setting.default, f"settingsSchema.properties.{key}.default")
        except FieldError as error:
            yield str(error)


def _check_identity(manifest: Manifest, origin: Origin) -> None:
    _check_identifier(manifest.id, "id")
    is_reserved = manifest.id.lower().startswith("builtin.")
    require(origin == "builtin" or not is_reserved, "id", 'the prefix "builtin." is reserved; choose another')
    require(manifest.name.strip(), "name", "must not be empty")
    require(
        _SEMVER.fullmatch(manifest.version),
        "version",
        'must be a semantic version such as "1.0.0", without a leading v',
    )
    if manifest.runtime == "javascript":
        require(manifest.entry or origin != "native", "entry", 'is required for the runtime "javascript"')
    if author := manifest.author:
        _check_limit(len(author.name.encode()), PLUGIN_LIMITS.author_bytes_max, "author.name", "bytes")
        _check_limit(len(author.url.encode()), PLUGIN_LIMITS.url_bytes_max, "author.url", "bytes")
        require(not author.url or ParsedUrl.parse(author.url), "author.url", "must be an http(s) URL")
    ffmpeg = manifest.requires.ffmpeg
    require(
        not ffmpeg or _FFMPEG_REQUIREMENT.fullmatch(ffmpeg),
        "requires.ffmpeg",
        'must be a minimum version such as ">=6.0"',
    )


def _check_permissions(manifest: Manifest, origin: Origin) -> None:
    domains = manifest.permissions.domains
    require(domains or origin != "native", "permissions.domains", "must list at least one host")
    for index, domain in enumerate(domains):
        _check_host_pattern(domain, f"permissions.domains[{index}]")
    for capability in manifest.permissions.capabilities:
        for prerequisite in _PREREQUISITES.get(capability, ()):
            is_declared = prerequisite in manifest.permissions.capabilities
            require(is_declared, "permissions.capabilities", f'"{capability}" also requires "{prerequisite}"')


def _check_scripts(manifest: Manifest, origin: Origin) -> None:
    _check_limit(len(manifest.page_scripts), PLUGIN_LIMITS.scripts_max, "pageScripts", "entries")
    _check_unique_ids((script.id for script in manifest.page_scripts), "pageScripts")
    for index, script in enumerate(manifest.page_scripts):
        field = f"pageScripts[{index}]"
        _require_capability(manifest, "inject-page-script", field)
        require(script.entry.lower().endswith(".js"), f"{field}.entry", "must name a .js file")
        require(script.match, f"{field}.match", "must contain at least one rule")
        _check_page_rules(manifest, script.match, f"{field}.match", origin)
        if script.bridge:
            _require_capability(manifest, "page-bridge", f"{field}.bridge")
            require(manifest.runtime == "javascript", f"{field}.bridge", 'requires the runtime "javascript"')


def _check_page_rules(manifest: Manifest, rules: Sequence[PageRule], field: str, origin: Origin) -> None:
    domains = [domain.lower() for domain in manifest.permissions.domains]
    for index, rule in enumerate(rules):
        child_field, host = f"{field}[{index}].host", rule.host.lower()
        require(host, child_field, "is required")
        _check_host_pattern(host, child_field)
        is_covered = any(
            domain in ("*", host) or (domain.startswith("*.") and f".{host}".endswith(domain[1:]))
            for domain in domains
        )
        is_allowed_wildcard = host == "*" and origin != "native"
        require(
            is_covered or is_allowed_wildcard,
            child_field,
            f"{rule.host} is outside permissions.domains; add it there",
        )


def _check_resources(manifest: Manifest) -> None:
    _check_unique_ids((kind.id for kind in manifest.resource_kinds), "resourceKinds")
    for index, kind in enumerate(manifest.resource_kinds):
        if kind.icon:
            _check_identifier(kind.icon, f"resourceKinds[{index}].icon")
        _check_limit(
            len(kind.color.encode()), PLUGIN_LIMITS.color_bytes_max, f"resourceKinds[{index}].color", "bytes"
        )
    for processor_id, processor in manifest.processors.items():
        field = f"processors.{processor_id}"
        _require_capability(manifest, "process-download", field)
        require(re.fullmatch(r"[^\s/\\:]+", processor_id), field, "the ID must have no space, /, \\ or :")
        require(processor.entry.lower().endswith(".wasm"), f"{field}.entry", "must name a .wasm file")
    _check_limit(len(manifest.actions), PLUGIN_LIMITS.actions_max, "actions", "entries")
    for action_id, action in manifest.actions.items():
        _check_identifier(action_id, f"actions.{action_id}")
        _check_action(manifest, action, f"actions.{action_id}")


def _check_action(manifest: Manifest, action: Action, field: str) -> None:
    if action.kind == "operation":
        require(action.operation in manifest.operations, f"{field}.operation", "must be a key of operations")
        has_processor_fields = action.processor or action.input_extensions or action.output_extension
        require(
            not has_processor_fields, field, 'only the kind "process-file" takes a processor and extensions'
        )
        return
    require(action.processor in manifest.processors, f"{field}.processor", "must be a key of processors")
    require(not action.operation, f"{field}.operation", 'is only for the kind "operation"')
    for index, extension in enumerate(action.input_extensions):
        require(
            is_extension(extension),
            f"{field}.inputExtensions[{index}]",
            'must be a file extension such as ".mp4"',
        )
    require(
        is_extension(action.output_extension),
        f"{field}.outputExtension",
        'must be a file extension such as ".mp4"',
    )


def _check_operation(manifest: Manifest, definition: OperationDefinition, field: str) -> None:
    require(definition.name.strip(), f"{field}.name", "must not be empty")
    _check_limit(len(definition.name.encode()), PLUGIN_LIMITS.name_bytes_max, f"{field}.name", "bytes")
    description_bytes = len(definition.description.encode())
    _check_limit(description_bytes, PLUGIN_LIMITS.description_bytes_max, f"{field}.description", "bytes")
    bridge_script_ids = [script.id for script in manifest.page_scripts if script.bridge]
    message = 'must be the ID of one of pageScripts that has "bridge": true'
    require(definition.page_script in bridge_script_ids, f"{field}.pageScript", message)

    effects = definition.effects
    require(effects, f"{field}.effects", 'must list at least one effect, such as "read"')
    require(len(set(effects)) == len(effects), f"{field}.effects", "contains a duplicate effect")
    if "publish" in effects:
        _require_capability(manifest, "emit-resource", f"{field}.effects")
    if "download" in effects:
        _require_capability(manifest, "enqueue-download", f"{field}.effects")
    if definition.safe_retry:
        require(definition.only_reads, f"{field}.safeRetry", 'requires "read" to be the only effect')
    if definition.allow_reload:
        require("page" in effects, f"{field}.allowReload", 'requires the effect "page"')


def _check_schemas(definition: OperationDefinition, field: str, origin: Origin) -> None:
    is_imported = origin == "imported"
    bytes_max = PLUGIN_LIMITS.imported_schema_bytes_max if is_imported else PLUGIN_LIMITS.schema_bytes_max
    for name, source in (
        ("inputSchema", definition.input_schema),
        ("outputSchema", definition.output_schema),
    ):
        child_field = f"{field}.{name}"
        _check_limit(len(source), bytes_max, child_field, "bytes")
        document: Any = msgspec.json.decode(source)
        require(isinstance(document, dict), child_field, "must be a schema object")
        (check_json_schema if is_imported else check_strict_schema)(document, child_field)

    schema = Schema(definition.input_schema, "input")
    require(schema.document.get("type") == "object", f"{field}.inputSchema.type", 'must be "object"')
    _check_limit(len(definition.examples), PLUGIN_LIMITS.examples_max, f"{field}.examples", "entries")
    for index, example in enumerate(definition.examples):
        if message := schema.check(msgspec.json.decode(example)):
            raise FieldError(f"{field}.examples[{index}]", message)


def _require_capability(manifest: Manifest, capability: Capability, field: str) -> None:
    is_declared = capability in manifest.permissions.capabilities
    require(is_declared, field, f'requires "{capability}" in permissions.capabilities')


def _check_host_pattern(pattern: str, field: str) -> None:
    is_host = re.fullmatch(r"[^\s/:]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*", pattern)
    require(
        is_host, field, 'must be a host such as "example.com" or "*.example.com": no scheme, port or space'
    )


def _check_identifier(text: str, field: str) -> None:
    message = f"must be 1 to {PLUGIN_LIMITS.ident_bytes_max} bytes of letters, digits, '.', '-' and '_'"
    require(is_identifier(text), field, message)


def _check_unique_ids(identifiers: Iterable[str], field: str) -> None:
    seen_ids = set()
    for index, identifier in enumerate(identifiers):
        _check_identifier(identifier, f"{field}[{index}].id")
        require(identifier not in seen_ids, f"{field}[{index}].id", f"duplicates the ID {identifier}")
        seen_ids.add(identifier)


def _check_limit(count: int, limit: int, field: str, unit: str) -> None:
    require(count <= limit, field, f"has {count} {unit}; the limit is {limit}")
