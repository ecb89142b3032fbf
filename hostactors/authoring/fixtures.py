"""The format of a fixture file: inputs for a plugin, and its expected outputs."""

from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hostactors.contract.schema import FieldError
from hostactors.page_plugins.documents import convert_document, parse_document
from hostactors.util.errors import RefusedError

_VALUE_CHARS_MAX = 300


class FixtureModel(Struct, rename="camel", frozen=True):
    pass


class Message(FixtureModel, frozen=True):
    headers: dict[str, list[str] | str] = {}
    body: str = ""
    truncated: bool = False


class RecordedRequest(Message, frozen=True, kw_only=True):
    url: str
    method: str = "GET"
    #: If given, hooks receive these instead of the values derived from `url`.
    host: str = ""
    path: str = ""


class RecordedResponse(Message, frozen=True):
    status_code: int = 200
    content_type: str = ""


class Observation(FixtureModel, frozen=True):
    stage: Literal["request", "response"]
    request: RecordedRequest
    response: RecordedResponse | None = None
    settings: dict[str, Any] = {}


class OperationResult(FixtureModel, frozen=True):
    operation_id: str
    data: Any = None


class Expected(FixtureModel, frozen=True):
    resource_count: int | None = None
    resource_urls: tuple[str, ...] = ()
    processor_types: tuple[str, ...] | None = None
    #: These two apply to the last observation.
    decision: str = ""
    patch_body_contains: str = ""
    #: These three apply to the reply to `result`, or else to `message`.
    ok: bool | None = None
    data: Any = None
    auto_download: bool | None = None


class PageFixture(FixtureModel, frozen=True):
    """A page plugin's fixture, replayed in the order `observations`, `message`, `result`."""

    observation: Observation | None = None
    observations: tuple[Observation, ...] = ()
    message: Any = None
    result: OperationResult | None = None
    page_url: str = ""
    settings: dict[str, Any] = {}
    expected: Expected = Expected()


class Call(FixtureModel, frozen=True):
    #: One of the plugin's tools, or `search`.
    tool: str
    input: dict[str, Any] = {}
    expected: Any = None
    fails: bool = False


class SessionFixture(FixtureModel, frozen=True):
    """A session plugin's fixture, whose `calls` run in order in one session."""

    calls: tuple[Call, ...]
    configuration: dict[Literal["values", "secrets"], dict[str, Any]] = {}
    actor: dict[str, Any] = {}


def read_fixture[T](file: Path, fixture_type: type[T]) -> T:
    warnings: list[str] = []
    try:
        fixture = convert_document(parse_document(file.name, file.read_bytes()), fixture_type, warnings)
        for warning in warnings:
            # A misspelled expectation would pass untested. Other unknown fields come from recordings.
            if warning.startswith(("expected.", "calls[")) or (
                "did you mean" in warning and "." not in warning
            ):
                raise FieldError("", warning)
    except OSError as error:
        raise RefusedError("invalid_arguments", f"Cannot read {file}: {error.strerror}.") from None
    except FieldError as error:
        raise RefusedError("invalid_fixture", f"{file.name}: {error}.") from None
    return fixture


def assert_matches(field: str, expected: object, actual: object) -> None:
    """Raise `FieldError` at the first difference. Keys that are absent from `expected` are ignored."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            assert_matches(f"{field}.{key}", value, actual.get(key))
    elif isinstance(expected, list | tuple) and isinstance(actual, list) and len(expected) == len(actual):
        for index, (value, actual_value) in enumerate(zip(expected, actual, strict=True)):
            assert_matches(f"{field}[{index}]", value, actual_value)
    elif expected != actual or isinstance(expected, bool) != isinstance(actual, bool):
        raise FieldError(field, f"is {_format_value(expected)}, but the plugin gave {_format_value(actual)}")


def _format_value(value: object) -> str:
    return msgspec.json.encode(value).decode()[:_VALUE_CHARS_MAX]
