"""Validation of tool definitions, arguments and results, and the filtering of tools by user."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from hostactors.contract.numbers import decode_exact_json
from hostactors.contract.schema import FieldError, Schema, check_json_schema, check_portable, is_too_deep
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.errors import PluginError, make_invalid_plugin_error
from hostactors.session_plugins.masking import Masker
from hostactors.session_plugins.runtime import ChatUser, PluginSession, Tool
from hostactors.session_plugins.text import get_utf16_length, require_text

#: Raises `PluginError` if the arguments do not match a tool's schema.
InputValidator = Callable[[dict[str, Any]], None]


class OfferedTool(Struct, frozen=True, rename="camel"):
    """A tool as listed to a model. `plugin_id` is empty for `search` and `read_reference`."""

    plugin_id: str
    name: str
    qualified_name: str
    description: str
    input_schema: dict[str, Any]
    effect: str = "read_only"
    access: str = "all"


def qualify_name(plugin_id: str, name: str) -> str:
    return f"plg_{hashlib.sha256(plugin_id.encode()).hexdigest()[:12]}_{name}"


def build_input_schema(arguments: type[Struct]) -> dict[str, Any]:
    """Return the `inputSchema` of a tool implemented in Python, from its `arguments` type."""
    schema: dict[str, Any] = msgspec.json.schema(arguments)["$defs"][arguments.__name__]
    del schema["title"]
    for field in schema["properties"].values():
        # An empty default only marks the field as optional.
        if field.get("default") == "":
            del field["default"]
    return schema


def validate_definitions(session: PluginSession) -> None:
    """Raise `PluginError` if any tool or provider is invalid, even one that the user cannot access."""
    try:
        _validate_names("tools", [tool.name for tool in session.tools], SESSION_LIMITS.tools_max)
        _validate_names(
            "search providers", [provider.id for provider in session.providers], SESSION_LIMITS.providers_max
        )
        for tool in session.tools:
            require_text(f"{tool.name}.description", tool.description, SESSION_LIMITS.description_chars_max)
            if tool.input_schema.get("type") != "object":
                raise ValueError(f'`{tool.name}.inputSchema` must have `type: "object"`')
            if is_too_deep(tool.input_schema):
                raise ValueError(
                    f"`{tool.name}.inputSchema` is nested too deeply: "
                    f"the limit is {PLUGIN_LIMITS.value_depth_max} levels"
                )
            if _get_json_length(tool.input_schema) > SESSION_LIMITS.schema_chars_max:
                raise ValueError(
                    f"`{tool.name}.inputSchema` exceeds {SESSION_LIMITS.schema_chars_max} characters"
                )
        for provider in session.providers:
            require_text(
                f"{provider.id}.description", provider.description, SESSION_LIMITS.description_chars_max
            )
            if is_too_deep(provider.filters):
                raise ValueError(
                    f"`{provider.id}.filters` is nested too deeply: "
                    f"the limit is {PLUGIN_LIMITS.value_depth_max} levels"
                )
            if _get_json_length(provider.filters) > SESSION_LIMITS.schema_chars_max:
                raise ValueError(
                    f"`{provider.id}.filters` exceeds {SESSION_LIMITS.schema_chars_max} characters"
                )
    except (ValueError, RecursionError) as error:
        raise make_invalid_plugin_error(str(error)) from None


def select_tools(plugin_id: str, tools: Sequence[Tool], actor: ChatUser, masker: Masker) -> list[OfferedTool]:
    return [
        OfferedTool(
            plugin_id=plugin_id,
            name=tool.name,
            qualified_name=qualify_name(plugin_id, tool.name),
            description=f"[{plugin_id}] {masker.mask_text(tool.description)}",
            input_schema=masker.mask_value(tool.input_schema),
            effect=tool.effect,
            access=tool.access,
        )
        for tool in tools
        if (actor.is_admin or tool.access == "all") and not (actor.read_only and tool.effect == "mutating")
    ]


def parse_arguments(arguments: object) -> dict[str, Any]:
    """Validate tool arguments, given as an object or, as some model APIs send them, as JSON text."""
    try:
        if isinstance(arguments, str):
            arguments = decode_exact_json(arguments.strip() or "{}")
        is_too_large = _get_json_length(arguments) > SESSION_LIMITS.arguments_chars_max
    except ValueError, RecursionError:
        raise PluginError("invalid_arguments", "`arguments` is not valid JSON. Pass a JSON object.") from None
    if is_too_large:
        raise PluginError(
            "invalid_arguments", f"The arguments exceed {SESSION_LIMITS.arguments_chars_max} characters."
        )
    if not isinstance(arguments, dict):
        raise PluginError("invalid_arguments", "The arguments must be a JSON object.")
    if message := check_portable(arguments, "input"):
        raise PluginError("invalid_arguments", f"{message}.")
    return arguments


def make_input_validator(tool: OfferedTool) -> InputValidator:
    return _compile_validator(msgspec.json.encode(tool.input_schema))


@functools.lru_cache(maxsize=1024)
def _compile_validator(source: bytes) -> InputValidator:
    """Compile a schema. The result is cached because every session declares the same schemas."""
    schema = Schema(source, "input")
    try:
        check_json_schema(schema.document, "inputSchema")
    except FieldError:
        # The plugin API does not require a valid schema. In that case the plugin validates its input.
        return lambda _: None

    def validate_arguments(arguments: dict[str, Any]) -> None:
        if message := schema.check(arguments):
            raise PluginError("invalid_arguments", f"{message}.")

    return validate_arguments


def encode_result(result: object, masker: Masker) -> bytes:
    """Return `result` as JSON with secrets masked. An oversized result is an error, never truncated."""
    try:
        json = msgspec.json.encode(result)
        text = json.decode()
        if get_utf16_length(text) > SESSION_LIMITS.result_chars_max:
            raise PluginError("result_too_large")
        if message := check_portable(value := msgspec.json.decode(json), "result"):
            raise PluginError("invalid_result", f"{masker.mask_text(message)}.")
        return msgspec.json.encode(masker.mask_value(value)) if masker.may_contain_secret(text) else json
    except TypeError, ValueError, RecursionError:
        raise PluginError("invalid_result") from None


def _validate_names(kind: str, names: list[str], count_max: int) -> None:
    if len(names) > count_max:
        raise ValueError(f"the session has {len(names)} {kind}, and the limit is {count_max}")
    if len(set(names)) < len(names):
        raise ValueError(f"two {kind} have the same name")


def _get_json_length(value: object) -> int:
    return get_utf16_length(msgspec.json.encode(value).decode())
