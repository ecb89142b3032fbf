"""Formats untrusted values safely for a terminal, a pipe or a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

import msgspec

# Control characters other than tab and newline, and bidirectional overrides.
_UNSAFE_CHARACTERS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"
_CONTROL_SEQUENCE = re.compile(f"\x1b\\[[0-?]*[ -/]*[@-~]|[{_UNSAFE_CHARACTERS}]")
_UNESCAPED_IN_JSON = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
#: A signed number, amount or percentage, or a lone sign. It has no function, reference or second operand.
_SIGNED_NUMBER = re.compile(r" *[+-](?:[$€£¥]?[0-9.,]+(?:[eE][+-]?[0-9]+)?%?)? *")


def strip_control_sequences(text: str) -> str:
    return text if text.isprintable() else _CONTROL_SEQUENCE.sub("", text)


def format_json(value: object, *, indent: bool = False) -> str:
    """Encode `value` as JSON, escaping every character that a terminal would interpret."""
    encoded_json = msgspec.json.encode(value)
    text = (msgspec.json.format(encoded_json) if indent else encoded_json).decode()
    return _UNESCAPED_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def format_cell(value: object) -> str:
    if value is None:
        return ""
    return strip_control_sequences(value) if isinstance(value, str) else format_json(value)


def format_single_line_cell(value: object) -> str:
    return format_cell(value).replace("\t", " ").replace("\n", " ")


def format_tsv(rows: Iterable[Sequence[object]]) -> str:
    return "".join("\t".join(map(format_single_line_cell, row)) + "\n" for row in rows)


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Return `rows` as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return output.getvalue()


def _escape_formula(value: object) -> str:
    text = format_cell(value)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text
