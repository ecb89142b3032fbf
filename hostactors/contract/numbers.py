"""Detects the JSON numbers that JavaScript, and therefore a plugin, cannot represent exactly.

Python decodes an integer exactly, so its range can be checked at any time. A decimal literal loses digits
when it is decoded, so `parse_exact_float` decodes such a literal as NaN, which `find_inexact_number` reports.
"""

import math
import re
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

SAFE_INTEGER_MAX = 2**53 - 1
#: From this magnitude on, JavaScript prints an exponent, so a number cannot be mistaken for an integer.
_EXPONENT_NOTATION_MIN = 1e21
_STRING_OR_NUMBER = re.compile(
    r'"(?:[^"\\]++|\\.)*+"?|[0-9]++(?P<fraction>(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)'
)


def parse_exact_float(literal: str) -> float:
    """Return the float that prints as the same number as `literal`, or NaN if there is none."""
    value = float(literal)
    try:
        return value if Decimal(repr(value)) == Decimal(literal) else math.nan
    except InvalidOperation:  # The exponent is too large even for a Decimal.
        return math.nan


decode_exact_json = msgspec.json.Decoder(float_hook=parse_exact_float).decode


def mark_inexact_floats(json_text: str) -> str:
    """Replace each inexact decimal literal with an unsafe integer, which `find_inexact_number` reports.

    This is for text that a library decodes, where `parse_exact_float` cannot be used.
    """

    def mark_token(token: re.Match[str]) -> str:
        is_inexact = token["fraction"] and math.isnan(parse_exact_float(token[0]))
        return str(SAFE_INTEGER_MAX + 1) if is_inexact else token[0]

    return _STRING_OR_NUMBER.sub(mark_token, json_text)


def find_inexact_number(value: Any) -> list[str | int] | None:
    """Return the path to the first number in `value` that is, or would be, rounded. None if there is none."""
    if isinstance(value, int):
        return [] if abs(value) > SAFE_INTEGER_MAX else None
    if isinstance(value, float):
        is_exact = abs(value) <= SAFE_INTEGER_MAX or _EXPONENT_NOTATION_MIN <= abs(value) < math.inf
        return None if is_exact else []
    if isinstance(value, dict | list | tuple):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if type(child) is not str and (path := find_inexact_number(child)) is not None:
                return [key, *path]
    return None
