"""Builds an operation's input from `--input` and `name=value` arguments."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hostactors.contract.numbers import parse_exact_float
from hostactors.contract.schema import FieldError, parse_argument_text, require
from hostactors.page_plugins.documents import parse_json
from hostactors.util.errors import RefusedError

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m)")
_TIMEOUT_SECONDS_MAX = 300


def parse_timeout(duration: str) -> float:
    """Return the value of `--timeout` in seconds."""
    seconds = sum(
        float(quantity) * _UNIT_SECONDS[unit] for quantity, unit in _DURATION_PART.findall(duration)
    )
    if _DURATION_PART.sub("", duration).strip() or not 0 < seconds <= _TIMEOUT_SECONDS_MAX:
        raise RefusedError("invalid_arguments", "--timeout must be a duration of at most 5m, such as 1m30s.")
    return seconds


def parse_object(source: str, label: str) -> dict[str, Any]:
    """Parse `source` as one JSON object. `label` names it in the error."""
    try:
        value: dict[str, Any] = parse_json(source, parse_exact_float)
        require(isinstance(value, dict), "", "it is another JSON type")
    except FieldError as error:
        message = f'{label} is not one JSON object: {error}. Write it like {{"name": "value"}}.'
        raise RefusedError("invalid_arguments", message) from None
    return value


def parse_pairs(pairs: Sequence[str], schema: Mapping[str, Any], next_step: str = "") -> dict[str, Any]:
    """Parse `name=value` arguments into the types that `schema` declares.

    An array is given as JSON or by repeating its name. `next_step` is appended to a type error.
    """
    properties = schema.get("properties", {})
    names_by_lower_case = {name.lower(): name for name in properties}
    values: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not (name := name.strip()):
            example = next(iter(schema.get("required") or properties), "name")
            message = f"An argument has no name. Use name=value, such as {example}=VALUE."
            raise RefusedError("invalid_arguments", f"{message} Quote a value that has spaces.")
        if name not in properties:
            name = names_by_lower_case.get(name.lower(), name)
        field_schema = _coerce_schema(properties.get(name))
        try:
            if field_schema.get("type") == "array" and not text.lstrip().startswith("["):
                values.setdefault(name, []).append(
                    parse_argument_text(text, _coerce_schema(field_schema.get("items")), name)
                )
            elif name in values:
                raise FieldError(name, "is given twice")
            else:
                values[name] = parse_argument_text(text, field_schema, name)
        except FieldError as error:
            raise RefusedError("invalid_arguments", f"{error}. {next_step}") from None
    return values


def _coerce_schema(schema: object) -> Mapping[str, Any]:
    return schema if isinstance(schema, Mapping) else {}
