"""Reduces a result to the fields that a caller requested."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from hostactors.contract.views import Batch
from hostactors_store.records import Execution


def select_result_fields(execution: Execution, fields: Sequence[str]) -> Execution:
    """Return `execution` with only `fields` in its result data.

    A field is a dotted path that applies to every element of an array. If its first key is not at the top
    level, it is looked up in `items`. A field that matches nothing is listed in `unmatched_fields`; raising
    an error would hide the outcome of a write.
    """
    if not fields or execution.result is None:
        return execution
    data = execution.data
    paths = [field.strip().split(".") for field in fields]
    if isinstance(data, dict) and "items" in data:
        paths = [path if path[0] in data else ["items", *path] for path in paths]
    selected_data = msgspec.Raw(msgspec.json.encode(_select_paths(data, paths)))
    unmatched_fields = tuple(
        field for field, path in zip(fields, paths, strict=True) if not _has_path(data, path)
    )
    return replace(
        execution, result=replace(execution.result, data=selected_data, unmatched_fields=unmatched_fields)
    )


def add_unmatched_fields_warning(message: str, data: object) -> str:
    """Return an envelope's `message`, with a warning if a field matches none of the results in `data`."""
    executions = data.items if isinstance(data, Batch) else [data] if isinstance(data, Execution) else []
    unmatched_fields = [
        set(execution.result.unmatched_fields) for execution in executions if execution.result
    ]
    if not unmatched_fields or not (names := sorted(set.intersection(*unmatched_fields))):
        return message
    warning = (
        f"These fields match nothing in the result: {msgspec.json.encode(names).decode()}. "
        "Get the execution by its ID with other fields; do not invoke it again."
    )
    return warning if message == "ok" else f"{message} {warning}"


def _has_path(value: Any, path: list[str]) -> bool:
    """Return whether `path` exists in `value`. Below null or an empty array, any path is accepted."""
    if not path or value is None or value == []:
        return True
    if isinstance(value, list):
        return any(_has_path(item, path) for item in value)
    return isinstance(value, dict) and path[0] in value and _has_path(value[path[0]], path[1:])


def _select_paths(value: Any, paths: list[list[str]]) -> Any:
    if [] in paths or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_select_paths(item, paths) for item in value]
    child_paths = {name: [path[1:] for path in paths if path[0] == name] for name in value}
    return {name: _select_paths(value[name], subpaths) for name, subpaths in child_paths.items() if subpaths}
