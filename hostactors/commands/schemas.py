"""A command's arguments as JSON Schema without references or unions, which many MCP clients mishandle."""

from functools import cache
from typing import Any

import msgspec

from hostactors.commands.registry import Arguments


@cache
def build_argument_schema(arguments: type[Arguments]) -> dict[str, Any]:
    (root,), definitions = msgspec.json.schema_components([arguments], ref_template="{name}")
    return _simplify_schema(root, definitions)


def _simplify_schema(node: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in node:
        node = {key: value for key, value in definitions[node["$ref"]].items() if key != "description"}
    assert "anyOf" not in node, "a tool's argument must not be a union"
    simplified_node = {
        key: value for key, value in node.items() if key not in ("title", "pattern", "maxLength")
    }
    # An empty default means "omitted", and is not itself a valid value.
    for key in ("default", "required"):
        if not simplified_node.get(key):
            simplified_node.pop(key, None)
    if "enum" in simplified_node:
        simplified_node |= {"type": "string", "enum": [value for value in simplified_node["enum"] if value]}
    if "items" in simplified_node:
        simplified_node["items"] = _simplify_schema(simplified_node["items"], definitions)
    if "properties" in simplified_node:
        simplified_node["properties"] = {
            name: _simplify_schema(child, definitions)
            for name, child in simplified_node["properties"].items()
        }
    return simplified_node
