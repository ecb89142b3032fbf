"""Detection of numbers that JavaScript cannot represent exactly."""

import math

import pytest

from hostactors.contract.numbers import decode_exact_json, find_inexact_number, mark_inexact_floats
from hostactors.contract.schema import Schema


@pytest.mark.parametrize(
    "literal",
    ["0", "-0.0", "0.1", "1.50", "1E3", "9007199254740991", "-9007199254740991", "6.022e23", "5e-324"],
)
def test_representable_number_is_accepted(literal):
    value = decode_exact_json(literal)
    assert (value, find_inexact_number(value)) == (float(literal), None)


@pytest.mark.parametrize(
    "literal",
    [
        "9007199254740992",
        "-9007199254740993",
        "1234567890123456789",
        "1234567890123456789.0",
        "1.2345678901234568e18",
        "1" + "0" * 30,
        "0.12345678901234567890123",
        "1.0000000000000001",
        "1e-400",
        "1e400",
        "1e" + "9" * 30,
    ],
)
def test_inexact_number_is_reported_with_its_path(literal):
    assert find_inexact_number(decode_exact_json(f'{{"a": [true, "x", {{"b": {literal}}}]}}')) == [
        "a",
        2,
        "b",
    ]


def test_marking_changes_only_inexact_decimal_literals():
    template = r'["\" 1.0000000000000001 \\", 0.1, 12345678901234567890, -%s]'
    assert mark_inexact_floats(template % "1.0000000000000001") == template % 2**53


@pytest.mark.parametrize("value", [2**53, math.nan, -math.inf])
def test_schema_refuses_an_inexact_number_and_names_its_field(value):
    problem = Schema(b"{}", "input").check({"ids": [1, value]})
    assert problem.startswith("input.ids[1] is a number that JavaScript cannot hold exactly")
