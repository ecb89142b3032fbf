"""Runs the extractors of declarative plugins, which select resources from a JSON body by path."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from hostactors.contract.numbers import find_inexact_number, parse_exact_float
from hostactors.contract.plugins.manifest import Extractor, ResourceTemplate, Selector
from hostactors.contract.schema import has_type
from hostactors.limits.plugins import PLUGIN_LIMITS


def _parse_float(literal: str) -> float | str:
    return literal if math.isnan(value := parse_exact_float(literal)) else value


_decode_json = msgspec.json.Decoder(float_hook=_parse_float).decode


def extract_resources(extractors: Iterable[Extractor], body: str) -> list[msgspec.Raw]:
    """Return the resources in `body`. A non-JSON body yields none, since a rule may match any response."""
    try:
        document = _decode_json(body.removeprefix("\ufeff"))
        resources = (
            _make_resource(extractor.resource, item)
            for extractor in extractors
            for item in select_values(document, extractor.root)
        )
        limited_resources = itertools.islice(filter(None, resources), PLUGIN_LIMITS.observed_resources_max)
        return [msgspec.Raw(msgspec.json.encode(resource)) for resource in limited_resources]
    except msgspec.DecodeError, RecursionError:
        return []


def select_values(value: Any, path: str) -> list[Any]:
    """Return every value at the dotted `path`, in which a number indexes an array and `[*]` expands one."""
    values = [value]
    for segment in filter(None, path.strip().removeprefix("$").split(".")):
        key = segment.removesuffix("[*]")
        if key:
            values = [child for parent in values for child in _select_child(parent, key)]
        if key != segment:
            values = [item for parent in values if isinstance(parent, list) for item in parent]
    return values


def _select_child(parent: Any, key: str) -> Iterator[Any]:
    if isinstance(parent, dict) and key in parent:
        yield parent[key]
    elif isinstance(parent, list) and key.isdecimal() and int(key) < len(parent):
        yield parent[int(key)]


def _evaluate_selector(selector: Selector | None, item: Any) -> Any:
    if selector is None:
        return None
    if selector.value is not None or selector.path is None:
        return selector.value
    return next(iter(select_values(item, selector.path)), None)


def _quote_inexact_numbers(value: Any) -> Any:
    """Replace each number that JavaScript would round with a string of its digits."""
    if isinstance(value, dict):
        return {key: _quote_inexact_numbers(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_quote_inexact_numbers, value))
    return value if find_inexact_number(value) is None else str(value)


def _make_resource(template: ResourceTemplate, item: Any) -> dict[str, Any] | None:
    def get_text(selector: Selector | None) -> str:
        value = _evaluate_selector(selector, item)
        return str(value) if isinstance(value, str) or has_type(value, "number") else ""

    url, kind, mime, size = (
        get_text(template.url),
        get_text(template.kind),
        get_text(template.content_type),
        get_text(template.size),
    )
    if not url:
        return None
    role = get_text(template.role) or kind.rpartition(".")[2] or "primary"
    track = {
        "id": "primary",
        "role": role,
        "executor": get_text(template.executor) or "http-file",
        "url": url,
        "mime": mime,
        "extension": get_text(template.extension),
        "size": int(digits) if (digits := size.partition(".")[0]).isdecimal() and len(digits) < 19 else 0,
    }
    metadata = {key: _evaluate_selector(selector, item) for key, selector in template.metadata.items()}
    resource = {
        "kind": kind,
        "title": get_text(template.title),
        "coverUrl": get_text(template.cover_url),
        "tracks": [track],
        "requiredTracks": [role],
        "capabilities": ["download", "open", "copy"],
        "metadata": {
            key: _quote_inexact_numbers(value) for key, value in metadata.items() if value is not None
        },
    }
    if renderer := get_text(template.preview):
        resource["capabilities"] = ["download", "open", "copy", "preview"]
        resource["preview"] = {"renderer": renderer, "mode": "proxy", "mime": mime, "trackId": "primary"}
    return resource
