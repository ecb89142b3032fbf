"""Validates the schemas of operations, and validates values against them.

A native plugin must use a strict subset of JSON Schema, in which every node has one type and every object is
closed, so a form, a command line and a saved projection can all be derived from it. An imported plugin may
use any self-contained JSON Schema.
"""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, cast
lazy from difflib import get_close_matches

import msgspec
lazy import jsonschema_rs

from hostactors.contract.numbers import SAFE_INTEGER_MAX, decode_exact_json, find_inexact_number
from hostactors.limits.plugins import PLUGIN_LIMITS

_ANNOTATIONS = {"title": str, "description": str, "x-persist": bool, "x-sensitive": bool}
_NUMERIC_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
_KEYWORDS = {
    "object": ("properties", "required", "additionalProperties"),
    "array": ("items", "minItems", "maxItems"),
    "string": ("enum", "minLength", "maxLength"),
    "number": ("enum", *_NUMERIC_BOUNDS),
    "integer": ("enum", *_NUMERIC_BOUNDS),
    "boolean": ("enum",),
    "null": ("enum",),
}
_FIELD_PATH_CHARS_MAX = 200
_BOOLEAN_KEYWORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class FieldError(Exception):
    """A validation error in one field of a document. `field` is its dotted path."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}" if field else message)


def require(condition: object, field: str, message: str) -> None:
    if not condition:
        raise FieldError(field, message)


def format_field_path(root: str, segments: Iterable[str | int]) -> str:
    return root + "".join(
        f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in segments
    )


def is_too_deep(value: Any) -> bool:
    """Return whether `value` exceeds `value_depth_max`. The validator would overflow its stack on it."""
    level = [value]
    for _ in range(PLUGIN_LIMITS.value_depth_max + 1):
        containers = [node for node in level if type(node) is dict or type(node) is list]
        if not containers:
            return False
        level = [*(node.values() if type(node) is dict else node) for node in containers]
    return True


def check_portable(value: object, root: str) -> str | None:
    """Return why `value`, named `root`, cannot pass to or from a plugin unchanged. None if it can."""
    if is_too_deep(value):
        return f"{root} is nested over {PLUGIN_LIMITS.value_depth_max} deep"
    if (path := find_inexact_number(value)) is not None:
        return (
            f"{format_field_path(root, path)[:_FIELD_PATH_CHARS_MAX]} is a number that JavaScript cannot "
            f"hold exactly: it must be finite, within ±{SAFE_INTEGER_MAX} if it is whole, and otherwise have "
            "about 15 significant digits at most. The plugin must use a string for such a value"
        )
    return None


def _find_close_match(name: str, candidates: Iterable[str]) -> str | None:
    names_by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    matches = get_close_matches(
        name[: PLUGIN_LIMITS.ident_bytes_max].lower(), names_by_lower_case, n=1, cutoff=0.7
    )
    return names_by_lower_case[matches[0]] if matches else None


class Schema:
    """A JSON Schema that is parsed and compiled on first use. `root` names the value in messages."""

    def __init__(self, source: bytes | msgspec.Raw, root: str) -> None:
        self._source = source
        self._root = root

    @functools.cached_property
    def document(self) -> dict[str, Any]:
        return msgspec.json.decode(self._source, type=dict[str, Any])

    @functools.cached_property
    def _validator(self) -> jsonschema_rs.Validator:
        return _compile_schema(self.document)

    def check(self, value: object) -> str | None:
        """Return None if the decoded JSON `value` is valid, else a message with the field but no value."""
        if message := check_portable(value, self._root):
            return message
        if self._validator.is_valid(value):
            return None
        error = next(iter(self._validator.iter_errors(value)))
        field = format_field_path(self._root, error.instance_path)
        match error.kind.name, error.kind.as_dict():
            case "required", {"property": name}:
                unknown_names = cast(dict[str, Any], error.instance).keys() - self._list_properties(error)
                if typo := _find_close_match(name, sorted(unknown_names)):
                    return f"{field}.{typo} is not a known field (did you mean {name}?)"
                return f"{field}.{name} is required"
            case "additionalProperties", {"unexpected": [name, *_]}:
                known_names = self._list_properties(error)
                hint = f"known: {', '.join(known_names) or 'none'}"
                if suggestion := _find_close_match(name, known_names):
                    hint = f"did you mean {suggestion}?"
                return f"{field}.{name[: PLUGIN_LIMITS.ident_bytes_max]} is not a known field ({hint})"
        return f"{field}: {error.message}"

    def _list_properties(self, error: jsonschema_rs.ValidationError) -> list[str]:
        """Return the property names of the schema node whose keyword caused `error`."""
        node: Any = self.document
        for segment in error.schema_path[:-1]:
            node = node[segment]
        return list(node.get("properties", ()))


def _compile_schema(document: dict[str, Any]) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(document, mask="the value", offline=True, validate_formats=False)


def has_type(value: object, type_name: str) -> bool:
    """Return whether `value` has the JSON type `type_name`. `true` is not a number; `1.0` is an integer."""
    match value:
        case bool():
            return type_name == "boolean"
        case int() | float():
            return type_name == "number" or (type_name == "integer" and value % 1 == 0)
        case str():
            return type_name == "string"
        case list():
            return type_name == "array"
        case dict():
            return type_name == "object"
    return type_name == "null"


def parse_argument_text(text: str, node: Mapping[str, Any], field: str) -> object:
    """Parse command-line `text` as the type that the schema `node` declares, or raise `FieldError`."""
    declared_types = [
        branch.get("type") for branch in (node, *node.get("anyOf", ())) if isinstance(branch, dict)
    ]
    type_names = [
        type_name
        for entry in declared_types
        if entry
        for type_name in ([entry] if isinstance(entry, str) else entry)
    ]
    if "string" in type_names:
        return text
    if "boolean" in type_names and (keyword := text.strip().lower()) in _BOOLEAN_KEYWORDS:
        return _BOOLEAN_KEYWORDS[keyword]
    try:
        value = decode_exact_json(text)
    except RecursionError:
        raise FieldError(
            field, f"is nested too deeply (the limit is {PLUGIN_LIMITS.value_depth_max} levels)"
        ) from None
    except msgspec.DecodeError:
        if not type_names:
            return text
    else:
        if not isinstance(value, dict | list) and (message := check_portable(value, field)):
            raise FieldError("", message)
        if not type_names or any(has_type(value, type_name) for type_name in type_names):
            return value
    descriptions = {"boolean": "true or false", "array": "a JSON array", "object": "a JSON object"}
    descriptions |= {"integer": "a whole number", "number": "a number"}
    raise FieldError(
        field, "must be " + " or ".join(descriptions.get(type_name, type_name) for type_name in type_names)
    )


def check_json_schema(document: dict[str, Any], field: str) -> None:
    """Raise `FieldError` unless `document` is a valid JSON Schema without external references."""
    try:
        _compile_schema(document)
    except ValueError as error:
        raise FieldError(field, f"is not a usable JSON Schema: {str(error).splitlines()[0]}") from error


def check_strict_schema(node: object, field: str, depth: int = 0) -> None:
    """Raise `FieldError` unless `node` conforms to the strict subset."""
    if not isinstance(node, dict):
        raise FieldError(field, 'must be a schema, such as {"type": "string"}')
    require(
        depth <= PLUGIN_LIMITS.schema_depth_max,
        field,
        f"is nested deeper than {PLUGIN_LIMITS.schema_depth_max}",
    )
    type_name = node.get("type")
    if not isinstance(type_name, str) or type_name not in _KEYWORDS:
        raise FieldError(f"{field}.type", f"must be exactly one of {', '.join(_KEYWORDS)}")

    allowed_keywords = ("type", *_KEYWORDS[type_name], *_ANNOTATIONS)
    for keyword, value in node.items():
        keyword_field = f"{field}.{keyword}"
        require(
            keyword in allowed_keywords,
            keyword_field,
            f"is not allowed for type {type_name} (allowed: {', '.join(allowed_keywords)})",
        )
        if expected_annotation := _ANNOTATIONS.get(keyword):
            description = "a string" if expected_annotation is str else "true or false"
            require(isinstance(value, expected_annotation), keyword_field, f"must be {description}")

    if "enum" in node:
        _check_enum(node["enum"], type_name, f"{field}.enum")
    if type_name == "object":
        _check_object(node, field, depth)
    elif type_name == "array":
        require("items" in node, f"{field}.items", "is required for an array")
        check_strict_schema(node["items"], f"{field}.items", depth + 1)
        _check_sizes(node, field, "minItems", "maxItems")
    elif type_name == "string":
        _check_sizes(node, field, "minLength", "maxLength")
    else:
        _check_numeric_bounds(node, field)


def _check_object(node: dict[str, Any], field: str, depth: int) -> None:
    require(node.get("additionalProperties") is False, f"{field}.additionalProperties", "must be false")
    properties, properties_max = node.get("properties", {}), PLUGIN_LIMITS.schema_properties_max
    require(isinstance(properties, dict), f"{field}.properties", "must map names to schemas")
    require(
        len(properties) <= properties_max,
        f"{field}.properties",
        f"has {len(properties)} entries; the limit is {properties_max}",
    )
    for name, child in properties.items():
        check_strict_schema(child, f"{field}.properties.{name}", depth + 1)

    required_names = node.get("required", [])
    require(isinstance(required_names, list), f"{field}.required", "must be a list of property names")
    for index, name in enumerate(required_names):
        item_field = f"{field}.required[{index}]"
        require(isinstance(name, str) and name in properties, item_field, "does not name a declared property")
        require(name not in required_names[:index], item_field, f"duplicates {name}")


def _check_enum(values: object, type_name: str, field: str) -> None:
    if not isinstance(values, list) or not 1 <= len(values) <= PLUGIN_LIMITS.enum_values_max:
        raise FieldError(field, f"must be a list of 1 to {PLUGIN_LIMITS.enum_values_max} values")
    for index, value in enumerate(values):
        require(has_type(value, type_name), f"{field}[{index}]", f"is not of type {type_name}")


def _check_sizes(node: dict[str, Any], field: str, min_keyword: str, max_keyword: str) -> None:
    for keyword in (min_keyword, max_keyword):
        size = node.get(keyword, 0)
        require(
            has_type(size, "integer") and size >= 0, f"{field}.{keyword}", "must be a non-negative integer"
        )
    require(
        node.get(min_keyword, 0) <= node.get(max_keyword, math.inf),
        f"{field}.{min_keyword}",
        f"is greater than {max_keyword}",
    )


def _check_numeric_bounds(node: dict[str, Any], field: str) -> None:
    for keyword in _NUMERIC_BOUNDS:
        require(has_type(node.get(keyword, 0), "number"), f"{field}.{keyword}", "must be a number")
    for min_keyword in ("minimum", "exclusiveMinimum"):
        for max_keyword in ("maximum", "exclusiveMaximum"):
            if min_keyword in node and max_keyword in node:
                is_inclusive = (min_keyword, max_keyword) == ("minimum", "maximum")
                is_satisfiable = (
                    node[min_keyword] <= node[max_keyword]
                    if is_inclusive
                    else node[min_keyword] < node[max_keyword]
                )
                require(is_satisfiable, f"{field}.{min_keyword}", f"and {max_keyword} define an empty range")
