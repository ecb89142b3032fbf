"""Finds the fields of a plugin's resources that the host ignores, such as misspelled ones."""

from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Struct, structs
from pygments.lexers.javascript import JavascriptLexer
from pygments.token import Comment, Name, Punctuation

from hostactors_store.resources import (
    Action,
    Lifecycle,
    Preview,
    Processor,
    Resource,
    Source,
    Technical,
    Track,
)

#: The record type of each field that contains records.
_RECORD_TYPES: dict[str, type[Struct]] = {
    "tracks": Track,
    "preview": Preview,
    "actions": Action,
    "processors": Processor,
    "technical": Technical,
    "lifecycle": Lifecycle,
    "source": Source,
}
#: An object literal with all of these keys is taken to be a record of that type.
_IDENTIFYING_KEYS: dict[tuple[str, ...], type[Struct]] = {
    ("kind", "groupKey"): Resource,
    ("kind", "tracks"): Resource,
    ("id", "role", "url"): Track,
    ("id", "mime", "url"): Track,
    ("id", "mime", "captureKey"): Track,
    ("renderer", "trackId"): Preview,
    ("renderer", "mime"): Preview,
}


def check_published_resource(value: Any, record_type: type[Struct] = Resource) -> Iterator[str]:
    """Yield a warning for each ignored field of the decoded JSON `value`, including nested ones."""
    for record in value if isinstance(value, list) else [value]:
        if isinstance(record, dict):
            yield from _check_keys(record, record_type)
            for key, child in record.items():
                if key in _RECORD_TYPES and key in _list_field_names(record_type):
                    yield from check_published_resource(child, _RECORD_TYPES[key])


def check_hook_source(source: str) -> Iterator[str]:
    """Yield a warning for each ignored field in the object literals of `source` that look like records."""
    for keys in _iter_literal_keys(source):
        matches = (
            record_type
            for required_keys, record_type in _IDENTIFYING_KEYS.items()
            if set(required_keys) <= set(keys)
        )
        if record_type := next(matches, None):
            yield from _check_keys(keys, record_type)


def _list_field_names(record_type: type[Struct]) -> list[str]:
    return [field.encode_name for field in structs.fields(record_type)]


def _check_keys(keys: Collection[str], record_type: type[Struct]) -> Iterator[str]:
    field_names, record_name = _list_field_names(record_type), record_type.__name__.lower()
    return (f"The host ignores the {record_name} field {key!r}." for key in keys if key not in field_names)


def _iter_literal_keys(source: str) -> Iterator[list[str]]:
    """Yield the keys, including shorthand properties, that are directly inside each pair of braces."""
    tokens = [
        token
        for token in JavascriptLexer().get_tokens(source)
        if token[0] not in Comment and token[1].strip()
    ]
    texts = [text for _, text in tokens]
    stack: list[list[str]] = []
    for (token_type, text), previous_text, next_text in zip(
        tokens, ["", *texts], [*texts[1:], ""], strict=False
    ):
        if token_type in Punctuation and text in ("{", "[", "("):
            stack.append([])
        elif token_type in Punctuation and text in ("}", "]", ")") and stack:
            keys = stack.pop()
            # Braces before `=` are a destructuring pattern.
            if text == "}" and next_text != "=":
                yield keys
        elif (
            stack
            and previous_text in ("{", ",")
            and (next_text == ":" or (token_type in Name and next_text in (",", "}")))
        ):
            stack[-1].append(text.strip("\"'"))
