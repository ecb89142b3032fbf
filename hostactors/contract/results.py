"""Validates a page's result, before and after its plugin maps it."""

from collections.abc import Callable
from typing import Any

import msgspec

from hostactors.limits.calls import CallLimits
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.util.errors import RefusedError
from hostactors_bridge.protocol import Report

_decode_json = msgspec.json.Decoder().decode


def check_report_size(report: Report, limits: CallLimits) -> None:
    """Raise `invalid_output` if the report's data is too large, or if the page could not encode it."""
    if not report.unsendable:
        check_size(len(report.data), limits, "invalid_output")
        return
    check_size(report.data_bytes, limits, "invalid_output")
    if report.too_deep:
        message = f"data is circular, or nested over {PLUGIN_LIMITS.value_depth_max} deep"
    else:
        message = "data contains a value that JSON cannot represent, such as a BigInt, NaN, Infinity or a Map"
    raise RefusedError("invalid_output", f"{message}. The plugin must be corrected")


def check_size(byte_count: int, limits: CallLimits, code: str) -> None:
    if byte_count > limits.result_bytes_max:
        raise RefusedError(
            code,
            f"The result is {byte_count} bytes, and the limit is {limits.result_bytes_max}. Use a lower "
            "limit or a narrower input; if neither shrinks it, the plugin must split it into pages",
        )


def check_pagination(report: Report, limit: int, limits: CallLimits) -> None:
    if not 0 <= report.count <= limit or report.count != int(report.count):
        raise RefusedError("invalid_pagination", f"count must be a whole number from 0 to {limit}")
    if len(report.next_cursor.encode()) > limits.page_cursor_bytes_max:
        raise RefusedError("invalid_pagination", f"nextCursor is over {limits.page_cursor_bytes_max} bytes")
    if report.has_more and not report.next_cursor:
        raise RefusedError("invalid_pagination", "hasMore requires a nextCursor")


def check_data(
    data: msgspec.Raw, check_schema: Callable[[object], str | None], limit: int, limits: CallLimits, code: str
) -> Any:
    """Return the decoded `data`.

    Raise `code` for a schema violation, and `invalid_output` for an array that is too long.
    """
    try:
        value = _decode_json(data)
        if (problem := check_schema(value)) is not None:
            raise RefusedError(code, problem)
        _check_arrays(value, limit, limits.items_max)
    except ValueError, RecursionError:
        message = f"data is nested over {PLUGIN_LIMITS.value_depth_max} deep, or holds a number out of range"
        raise RefusedError(code, message) from None
    return value


def _check_arrays(value: Any, limit: int, items_max: int) -> None:
    if type(value) is dict:
        if type(items := value.get("items")) is list and len(items) > limit:
            raise RefusedError(
                "invalid_output", f"an `items` array in data is longer than the limit of {limit}"
            )
        value = value.values()
    elif type(value) is not list:
        return
    elif len(value) > items_max:
        raise RefusedError("invalid_output", f"an array in data has more than {items_max} items")
    for child in value:
        if type(child) is dict or type(child) is list:
            _check_arrays(child, limit, items_max)
