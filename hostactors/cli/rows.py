"""Splits a result's data into rows, for the output formats that have no nesting."""

from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple


class Rows(NamedTuple):
    items: list[Any]
    #: The column names, if the result declares them.
    columns: Sequence[str]
    #: The fields of the result that are in no row.
    other_fields: Mapping[Any, Any]


def extract_rows(data: Any) -> Rows | None:
    """Return the rows of a list, of `{items}` or of `{columns, rows}`. None for any other data."""
    match data:
        case list():
            return Rows(data, (), {})
        case {"items": list(items), **other_fields}:
            return Rows(items, (), other_fields)
        case {"columns": list(names), "rows": list(rows), **other_fields} if all(
            isinstance(row, list) for row in rows
        ) and all(isinstance(name, str) for name in names):
            columns = _make_unique_names(names, max(map(len, [names, *rows])))
            return Rows([dict(zip(columns, row, strict=False)) for row in rows], columns, other_fields)
    return None


def _make_unique_names(names: Sequence[str], column_count: int) -> list[str]:
    """Return `column_count` names: `column_N` for a missing one, and `NAME_N` for a repeat in column N."""
    unique_names: list[str] = []
    for column_number, name in zip(range(1, column_count + 1), chain(names, repeat("")), strict=False):
        if not name or name in unique_names:
            name = f"{name or 'column'}_{column_number}"
            while name in names or name in unique_names:
                name += "_"
        unique_names.append(name)
    return unique_names
