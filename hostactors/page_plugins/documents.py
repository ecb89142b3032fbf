"""Parses hand-written JSON and YAML into typed values, with errors that name the field."""

import functools
import json
import math
import re
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
lazy import difflib

import msgspec
lazy import yaml

from hostactors.contract.schema import FieldError, format_field_path, is_too_deep, require
from hostactors.limits.plugins import PLUGIN_LIMITS

_VALIDATION_MESSAGE = re.compile(r"(?P<problem>.*?)(?: - at `\$(?P<path>.*)`)?", re.DOTALL)
_PATH_SEGMENT = re.compile(r"\.([^.\[]+)|\[(\d+|\.\.\.)\]")
_MISSING_FIELD = re.compile(r"Object missing required field `(.*)`")
#: Scalars that are strings in YAML 1.2, but booleans, dates or base-60 numbers in PyYAML's YAML 1.1.
_YAML_STRING = re.compile(r"yes|no|on|off|=|\d{4}-.*|[-+]?\d+:.*", re.IGNORECASE)
_BOOLEAN_KEYWORDS = {"yes": True, "on": True, "no": False, "off": False}
#: The approximate overhead of one parsed node.
_YAML_NODE_BYTES = 64
_YAML_BYTES_MAX = 2 * PLUGIN_LIMITS.manifest_bytes_max
_YAML_DEPTH_MAX = 100
_TOO_DEEP_MESSAGE = f"is nested too deeply: the limit is {PLUGIN_LIMITS.value_depth_max} levels"
_get_type_info: Any = functools.cache(msgspec.inspect.type_info)


def parse_document(name: str, data: bytes) -> Any:
    """Parse `data` as JSON or YAML, depending on the extension of `name`. Raise `FieldError` if invalid."""
    if not name.lower().endswith(".json"):
        with _convert_parse_errors():
            return _parse_yaml(data)
    document = parse_json(data)
    require(not is_too_deep(document), "", _TOO_DEEP_MESSAGE)
    return document


def parse_json(source: str | bytes, parse_float: Callable[[str], float] = float) -> Any:
    """Parse hand-written JSON. Raise `FieldError` for a syntax error or a duplicate key."""
    with _convert_parse_errors():
        return json.loads(source, object_pairs_hook=_reject_duplicate_keys, parse_float=parse_float)


@contextmanager
def _convert_parse_errors() -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        raise FieldError(
            f"line {error.lineno}, column {error.colno}", f"not JSON: {_describe_json_error(error)}"
        ) from None
    except UnicodeDecodeError:
        raise FieldError("", "must be saved as UTF-8") from None
    except ValueError:
        raise FieldError("", "contains a number that is out of range for a 64-bit float") from None
    except RecursionError:
        raise FieldError("", _TOO_DEEP_MESSAGE) from None


def _describe_json_error(error: json.JSONDecodeError) -> str:
    preceding_text, remaining_text = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "it is empty"
    if remaining_text.startswith("```"):
        return "it has a Markdown code fence"
    if remaining_text.startswith(("/", "#")):
        return "JSON allows no comments"
    if preceding_text.endswith(",") and remaining_text.startswith(("}", "]")):
        return "JSON allows no trailing comma"
    return error.msg


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document = {}
    for key, value in pairs:
        if key in document:
            raise FieldError(_escape_surrogates(key), "appears twice in one object; keep one")
        document[key] = value
    return document


def _parse_yaml(data: bytes) -> Any:
    class Loader(yaml.SafeLoader):
        def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
            if kind is yaml.ScalarNode and _YAML_STRING.fullmatch(value):
                return self.DEFAULT_SCALAR_TAG
            return super().resolve(kind, value, implicit)

    try:
        _check_yaml_size(data)
        return yaml.load(data, Loader)
    except yaml.MarkedYAMLError as error:
        location = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FieldError(location, f"not YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise FieldError("", f"not YAML: {str(error).splitlines()[0]}") from None
    except LookupError, AttributeError, OverflowError:
        raise FieldError(
            "", "not YAML: a value does not match its !!tag, or an escape sequence is invalid"
        ) from None


def _check_yaml_size(data: bytes) -> None:
    """Limit the expanded size before constructing it, because a few aliases can expand to gigabytes."""
    total_bytes: float = 0
    sizes: dict[str | None, float] = {}
    open_collections: list[tuple[str | None, float]] = []
    for event in yaml.parse(data, yaml.SafeLoader):
        match event:
            case yaml.AliasEvent():
                total_bytes += sizes.get(event.anchor, 0)
            case yaml.ScalarEvent():
                sizes[event.anchor] = _YAML_NODE_BYTES + len(event.value)
                total_bytes += sizes[event.anchor]
            case yaml.CollectionStartEvent():
                open_collections.append((event.anchor, total_bytes))
                sizes[event.anchor] = math.inf  # A recursive alias has an infinite expansion.
                total_bytes += _YAML_NODE_BYTES
            case yaml.CollectionEndEvent():
                anchor, start_bytes = open_collections.pop()
                sizes[anchor] = total_bytes - start_bytes
        require(
            len(open_collections) <= _YAML_DEPTH_MAX,
            "",
            f"is nested too deeply: the limit is {_YAML_DEPTH_MAX} levels",
        )
        require(total_bytes <= _YAML_BYTES_MAX, "", "has too many values, or its aliases expand too far")


def convert_document[T](document: object, target_type: type[T], unknown_fields: list[str] | None = None) -> T:
    """Convert `document` to `target_type`, or raise `FieldError`.

    A null counts as absent, and so does "" for an enumeration, which is Go's zero value. Fields that
    `target_type` does not declare are ignored, and a warning for each is appended to `unknown_fields`.
    """
    known_fields = _select_known_fields(
        document, _get_type_info(target_type), "", [] if unknown_fields is None else unknown_fields
    )
    return typing.cast(T, _decode_value(known_fields, target_type, ""))


def _select_known_fields(
    value: Any, type_info: msgspec.inspect.Type, path: str, unknown_fields: list[str]
) -> Any:
    match type_info, value:
        case msgspec.inspect.StructType(fields=fields), dict():
            types = {field.encode_name: field.type for field in fields}
            unknown_fields += [
                _describe_unknown_field(path, str(key), types) for key in value if key not in types
            ]
            present_keys = (key for key in types if key in value and _is_present(value[key], types[key]))
            return {
                key: _select_known_fields(value[key], types[key], f"{path}.{key}", unknown_fields)
                for key in present_keys
            }
        case msgspec.inspect.DictType(value_type=item_type), dict():
            present_items = {key: item for key, item in value.items() if _is_present(item, item_type)}
            return {
                str(key): _select_known_fields(item, item_type, f"{path}.{key}", unknown_fields)
                for key, item in present_items.items()
            }
        case msgspec.inspect.VarTupleType(item_type=item_type) | msgspec.inspect.ListType(
            item_type=item_type
        ), list():
            return [
                _select_known_fields(item, item_type, f"{path}[{index}]", unknown_fields)
                for index, item in enumerate(value)
            ]
        case msgspec.inspect.UnionType(types=[item_type, *_]), _:
            return _select_known_fields(value, item_type, path, unknown_fields)
        case msgspec.inspect.BoolType(), str():
            return _BOOLEAN_KEYWORDS.get(value.lower(), value)
    return value


def _is_present(value: Any, type_info: msgspec.inspect.Type) -> bool:
    if value is None:
        return isinstance(type_info, msgspec.inspect.AnyType)
    return not (value == "" and isinstance(type_info, msgspec.inspect.LiteralType))


def _describe_unknown_field(path: str, key: str, known_keys: Iterable[str]) -> str:
    names_by_lower_case = {name.lower(): name for name in known_keys}
    matches = difflib.get_close_matches(key.lower(), names_by_lower_case, n=1, cutoff=0.8)
    hint = f" (did you mean {names_by_lower_case[matches[0]]}?)" if matches else ""
    return _escape_surrogates(f"{path}.{key} is not a known field{hint}".lstrip("."))


def _escape_surrogates(text: str) -> str:
    """Escape lone surrogates, which JSON and YAML can express but UTF-8 cannot encode."""
    return text.encode(errors="backslashreplace").decode()


def _decode_value(value: Any, target_type: Any, root: str) -> Any:
    try:
        return msgspec.json.decode(msgspec.json.encode(value), type=target_type)
    except msgspec.ValidationError as error:
        match = _VALIDATION_MESSAGE.fullmatch(str(error))
        assert match
        raise _make_field_error(match["problem"], match["path"] or "", value, target_type, root) from None
    except (TypeError, UnicodeEncodeError, msgspec.DecodeError) as error:
        raise FieldError(root.lstrip("."), f"contains a value that JSON cannot express: {error}") from None


def _make_field_error(message: str, path: str, value: Any, target_type: Any, field: str) -> FieldError:
    """Convert a msgspec error, adding the dictionary keys and enumeration choices that it omits."""
    for name, index in _PATH_SEGMENT.findall(path):
        if name:
            fields = msgspec.structs.fields(next(iter(typing.get_args(target_type)), target_type))
            target_type = next(
                struct_field.type for struct_field in fields if struct_field.encode_name == name
            )
            value, field = value[name], f"{field}.{name}"
        elif index == "...":
            for key, item in value.items():
                _decode_value(item, typing.get_args(target_type)[1], f"{field}.{key}")
        else:
            target_type = typing.get_args(target_type)[0]
            value, field = value[int(index)], format_field_path(field, [int(index)])

    if missing_match := _MISSING_FIELD.fullmatch(message):
        field, message = f"{field}.{missing_match[1]}", "is required"
    elif typing.get_origin(target_type) is typing.Literal:
        choices = [json.dumps(choice) for choice in typing.get_args(target_type) if choice != ""]
        message = f"is {json.dumps(value, ensure_ascii=False)[:80]}, but must be {' or '.join(choices)}"
    return FieldError(field.lstrip("."), message[0].lower() + message[1:])
