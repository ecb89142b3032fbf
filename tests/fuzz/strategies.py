"""Hypothesis settings, and strategies that mutate a valid input.

Random input rarely passes a parser's first check, so most strategies start from a valid one. Set
FUZZ_EXAMPLES to the example count for a deep run, which also uses a new seed.
"""

import copy
import os
from contextlib import contextmanager

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from hostactors.util.errors import RefusedError

_DEEP_EXAMPLE_COUNT = os.environ.get("FUZZ_EXAMPLES")
fuzz_settings = settings(
    max_examples=int(_DEEP_EXAMPLE_COUNT or 40),
    derandomize=not _DEEP_EXAMPLE_COUNT,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

TEXTS = st.sampled_from(
    [
        *("", " ", ".", "..", "/", "*", "a.b", "a[0]", "[", "`", "\0", "\n", "\x1b[2J", "é", "٣", "²", "İ"),
        *("-1", "0", "1e999", "9" * 5000, "x" * 300, "http://[", "https://a:b", "__proto__", "main.js"),
        *("object", "array", "string", "integer", "null", "type", "items", "properties", "#", "$ref"),
    ]
) | st.text(max_size=6)
_NUMBERS = st.sampled_from([0, 1, -1, 0.5, 2**31, 2**63, 2**64, -(2**63) - 1, 10**400, 1e308, 1e19, -0.0])
VALUES = st.recursive(
    st.none() | st.booleans() | _NUMBERS | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=4,
)
#: Values that Python's JSON decoder accepts, but that are not valid Unicode or finite numbers.
UNENCODABLE_VALUES = st.sampled_from(["\ud800", float("inf"), float("nan"), {"\ud800": 1}])


def _iter_locations(value):
    """Yield `(container, key)` for each element nested in `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _iter_locations(value[key])


@st.composite
def mutate_document(draw, document, values=VALUES):
    """Return `document` with up to three elements removed, renamed, replaced, or overwritten by another."""
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 3))):
        if not (locations := list(_iter_locations(document))):
            break
        location_strategy = st.integers(0, len(locations) - 1).map(locations.__getitem__)
        parent, key = draw(location_strategy)
        match draw(st.sampled_from(["replace", "replace", "replace", "remove", "rename", "copy"])):
            case "remove":
                del parent[key]
            case "rename" if isinstance(parent, dict):
                parent[draw(TEXTS)] = parent.pop(key)
            case "copy":
                source, source_key = draw(location_strategy)
                parent[key] = copy.deepcopy(source[source_key])
            case _:
                parent[key] = copy.deepcopy(draw(values))
    return document


@st.composite
def splice_sequence(draw, original, fragments):
    """Return the string or bytes `original` with up to three short slices replaced by `fragments`."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(original)))
        original = original[:start] + draw(fragments) + original[start + draw(st.integers(0, 4)) :]
    return original


@contextmanager
def allow_refused_error():
    """Suppress a `RefusedError` that has a code and a UTF-8 encodable message."""
    try:
        yield
    except RefusedError as error:
        assert error.code and error.message.encode()
