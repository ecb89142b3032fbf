"""Conversion of a tool to the definition format of each model API."""

from typing import Any

import msgspec

from hostactors.contract.tools import ToolFormat
from hostactors.session_plugins.tools import OfferedTool

# A model API rejects the whole request if any tool's schema has one of these at its top level.
_UNSUPPORTED_TOP_LEVEL_KEYWORDS = {"allOf", "anyOf", "oneOf", "not", "enum"}


def format_tool(tool: OfferedTool, format: ToolFormat) -> dict[str, Any]:
    schema, unsupported_keywords = _split_schema(tool.input_schema)
    suffix = (
        f"\nIts input must also match: {msgspec.json.encode(unsupported_keywords).decode()}"
        if unsupported_keywords
        else ""
    )
    common_fields = {"name": tool.qualified_name, "description": tool.description + suffix}
    match format:
        case "mcp":
            hints = {"readOnlyHint": tool.effect == "read_only"}
            return {**common_fields, "inputSchema": schema, "annotations": hints}
        case "anthropic":
            return {**common_fields, "input_schema": schema}
        case "openai":
            return {"type": "function", "function": {**common_fields, "parameters": schema}}
        case "openai_responses":
            # Strict mode, the default of that API, supports only a subset of JSON Schema.
            return {"type": "function", **common_fields, "parameters": schema, "strict": False}


def _split_schema(input_schema: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `input_schema` into the keywords that every client accepts and the remainder.

    Calls are still validated against the complete schema.
    """
    schema, unsupported_keywords = {}, {}
    for keyword, value in input_schema.items():
        if keyword in _UNSUPPORTED_TOP_LEVEL_KEYWORDS or not _is_well_formed(keyword, value):
            unsupported_keywords[keyword] = value
        else:
            schema[keyword] = value
    schema.setdefault("properties", {})
    return schema, unsupported_keywords


def _is_well_formed(keyword: str, value: object) -> bool:
    """Return False if `value` would fail the MCP SDK's validation of a tool's schema."""
    match keyword:
        case "properties":
            return isinstance(value, dict) and all(isinstance(item, dict | bool) for item in value.values())
        case "required":
            return isinstance(value, list) and all(isinstance(item, str) for item in value)
        case "$schema":
            return isinstance(value, str)
    return True
