"""The strict subset of JSON Schema, and the messages for invalid values."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostactors.contract.schema import FieldError, Schema, check_strict_schema, parse_argument_text
from tests.support.plugins import make_object_schema

TEXT = {"type": "string"}


def make_nested_schema(depth):
    return {"type": "array", "items": make_nested_schema(depth - 1)} if depth else TEXT


def validate_value(schema, value):
    return Schema(json.dumps(schema).encode(), "input").check(value)


@pytest.mark.parametrize(
    ("field", "schema"),
    [
        ("s", True),
        ("s.type", {}),
        ("s.type", {"type": ["string", "null"]}),
        ("s.$ref", TEXT | {"$ref": "#"}),
        ("s.pattern", TEXT | {"pattern": "a"}),
        ("s.default", TEXT | {"default": "a"}),
        ("s.minimum", TEXT | {"minimum": 1}),
        ("s.x-persist", TEXT | {"x-persist": 1}),
        ("s.minLength", TEXT | {"minLength": 2, "maxLength": 1}),
        ("s.maxLength", TEXT | {"maxLength": -1}),
        ("s.maxLength", TEXT | {"maxLength": True}),
        ("s.enum", TEXT | {"enum": []}),
        ("s.enum", TEXT | {"enum": list(map(str, range(65)))}),
        ("s.enum[1]", {"type": "integer", "enum": [1, True]}),
        ("s.minimum", {"type": "number", "minimum": 2, "maximum": 1}),
        ("s.exclusiveMinimum", {"type": "number", "exclusiveMinimum": 1, "maximum": 1}),
        ("s.items", {"type": "array"}),
        ("s.additionalProperties", make_object_schema() | {"additionalProperties": 0}),
        ("s.properties", make_object_schema(**{f"p{index}": TEXT for index in range(65)})),
        ("s.properties.a.type", make_object_schema(a={"type": "text"})),
        ("s.required[0]", make_object_schema() | {"required": ["a"]}),
        ("s.required[1]", make_object_schema(a=TEXT) | {"required": ["a", "a"]}),
        ("s" + ".items" * 13, make_nested_schema(13)),
    ],
)
def test_schema_outside_the_subset_is_refused_with_its_path(field, schema):
    with pytest.raises(FieldError) as exception_info:
        check_strict_schema(schema, "s")
    assert str(exception_info.value).startswith(f"{field}: ")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([0.5, "a", "string", "object", "array"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "type"]), inner),
    max_leaves=4,
)
KEYWORDS = st.sampled_from(["enum", "items", "properties", "required", "minimum", "maxLength", "minItems"])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from([TEXT, make_object_schema(a=TEXT), make_nested_schema(1), {"type": "integer"}]),
    st.dictionaries(KEYWORDS, JSON, max_size=1),
    JSON,
)
def test_schema_is_either_refused_or_can_validate_any_value(base, extra, value):
    try:
        check_strict_schema(base | extra, "s")
    except FieldError as error:
        assert str(error).startswith("s.")
    else:
        assert (validate_value(base | extra, value) or "input").startswith("input")


def test_values_are_validated_with_json_types():
    check_strict_schema(make_nested_schema(12), "s")
    assert validate_value({"type": "integer"}, 1.0) is None
    assert validate_value({"type": "integer"}, True)
    assert validate_value(TEXT | {"maxLength": 1}, "😀") is None


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({}, "input.items is required"),
        ({"items": [], "itme": "hunter2"}, "input.itme is not a known field (known: items)"),
        ({"items": [{}, {"id": "hunter2"}]}, "input.items[1].id: the value is longer than 2 characters"),
        ({"items": "hunter2"}, 'input.items: the value is not of type "array"'),
    ],
)
def test_validation_error_names_the_field_and_omits_the_value(value, message):
    items = {"type": "array", "items": make_object_schema(id=TEXT | {"maxLength": 2})}
    assert validate_value(make_object_schema(items=items) | {"required": ["items"]}, value) == message


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("string", "007", "007"),
        ("integer", " 7 ", 7),
        ("boolean", "True", True),
        ("array", "[1]", [1]),
        (None, "a b", "a b"),
        (["integer", "null"], "null", None),
    ],
)
def test_argument_text_is_parsed_as_the_schema_type(kind, text, value):
    assert parse_argument_text(text, {"type": kind}, "n") == value


@pytest.mark.parametrize("text", ["1.5", "true", "seven", ""])
def test_argument_text_of_another_type_is_refused(text):
    with pytest.raises(FieldError, match="n: must be a whole number"):
        parse_argument_text(text, {"type": "integer"}, "n")


@pytest.mark.parametrize(
    ("keywords", "value"),
    [
        ({"required": ["query"], "additionalProperties": False}, {"qury": "x"}),
        ({"required": ["query"]}, {"qury": "x"}),
        ({"additionalProperties": False}, {"qury": "x"}),
    ],
)
def test_misspelled_field_error_suggests_the_closest_name(keywords, value):
    source = json.dumps({"properties": {"query": TEXT, "quota": TEXT}, **keywords})
    assert Schema(source, "input").check(value) == "input.qury is not a known field (did you mean query?)"


def test_declared_field_is_not_reported_as_a_misspelling():
    source = json.dumps({"properties": {"title": TEXT, "titles": TEXT}, "required": ["title"]})
    assert Schema(source, "input").check({"titles": "x"}) == "input.title is required"
