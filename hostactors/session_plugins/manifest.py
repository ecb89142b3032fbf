"""Parsing and validation of `hanori.plugin.json`, a session plugin's manifest."""

import codecs
import hashlib
import math
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from hostactors.limits import KIB
from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.text import get_utf16_length, is_web_url, require_text
from hostactors.util.errors import RefusedError

MANIFEST_NAME = "hanori.plugin.json"
ENTRY_NAME = "index.mjs"
RESERVED_IDS = frozenset({"hanori.bilibili", "hanori.netease", "hanori.ytdlp", "hanori.image-search"})

Value = str | bool | int | float

_LABEL_CHARS_MAX = 200
# A configuration is a plain JavaScript object, so these keys would shadow inherited properties.
_INHERITED_NAMES = frozenset(
    {
        "constructor",
        "hasOwnProperty",
        "isPrototypeOf",
        "propertyIsEnumerable",
        "prototype",
        "toLocaleString",
        "toString",
        "valueOf",
    }
)


class Option(Struct, frozen=True):
    value: str
    label: str

    def __post_init__(self) -> None:
        require_text("value", self.value, _LABEL_CHARS_MAX)
        require_text("label", self.label, _LABEL_CHARS_MAX)


class Field(Struct, frozen=True):
    key: Annotated[str, Meta(pattern=r"^[a-z][a-zA-Z0-9_]{0,63}\Z")]
    label: str
    type: Literal["string", "text", "number", "integer", "boolean", "select"]
    description: str | UnsetType = UNSET
    secret: bool | UnsetType = UNSET
    required: bool | UnsetType = UNSET
    min: int | float | UnsetType = UNSET
    max: int | float | UnsetType = UNSET
    options: (
        Annotated[list[Option], Meta(min_length=1, max_length=SESSION_LIMITS.options_max)] | UnsetType
    ) = UNSET
    default: Value | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.key in _INHERITED_NAMES:
            raise ValueError(f"`key` cannot be {self.key}")
        require_text("label", self.label, _LABEL_CHARS_MAX)
        if self.description is not UNSET:
            require_text("description", self.description, SESSION_LIMITS.description_chars_max)
        minimum, maximum = self._get_bounds()
        if minimum > maximum:
            raise ValueError("`min` exceeds `max`")
        if self.is_text and not (
            minimum >= 0 and maximum <= SESSION_LIMITS.text_chars_max and minimum % 1 == maximum % 1 == 0
        ):
            raise ValueError(
                f"`min` and `max` must be whole numbers from 0 to {SESSION_LIMITS.text_chars_max}"
            )
        if self.type == "select" and not self.options:
            raise ValueError("a field of type `select` requires `options`")
        if len(set(self._get_option_values())) < len(self._get_option_values()):
            raise ValueError("two `options` have the same value")
        if self.secret and (not self.is_text or self.default is not UNSET):
            raise ValueError("a secret must be a string or text, without `default`")
        if self.default is not UNSET and not self.is_valid_value(self.default):
            raise ValueError(f"`default` must be {self.describe_valid_values()}")

    @property
    def is_text(self) -> bool:
        return self.type in ("string", "text")

    def is_valid_value(self, value: object) -> bool:
        minimum, maximum = self._get_bounds()
        if self.is_text:
            return isinstance(value, str) and minimum <= get_utf16_length(value) <= maximum
        if self.type == "select":
            return value in self._get_option_values()
        if self.type == "boolean":
            return isinstance(value, bool)
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        is_finite = abs(value) <= math.nextafter(math.inf, 0)
        return is_finite and minimum <= value <= maximum and (self.type == "number" or value % 1 == 0)

    def describe_valid_values(self) -> str:
        """Return a noun phrase that describes the valid values, for use after "must be"."""
        if self.is_text:
            return "text of {:g} to {:g} characters".format(*self._get_bounds())
        if self.type == "select":
            return "one of " + ", ".join(self._get_option_values())
        if self.type == "boolean":
            return "true or false"
        parts = ["a number" if self.type == "number" else "a whole number"]
        if self.min is not UNSET:
            parts.append(f"at least {self.min}")
        if self.max is not UNSET:
            parts.append(f"at most {self.max}")
        return ", ".join(parts)

    def _get_bounds(self) -> tuple[float, float]:
        minimum, maximum = (0, SESSION_LIMITS.text_chars_max) if self.is_text else (-math.inf, math.inf)
        return minimum if self.min is UNSET else self.min, maximum if self.max is UNSET else self.max

    def _get_option_values(self) -> list[str]:
        return [option.value for option in self.options or ()]


class LoginDeclaration(Struct, frozen=True):
    type: Literal["qr"]


class Manifest(Struct, frozen=True, rename="camel"):
    """A validated manifest. The field order, here and in `Field`, affects `hash_manifest`."""

    api_version: Annotated[int, Meta(ge=1, le=1)] | Annotated[float, Meta(ge=1, le=1)]
    id: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9]*([.-][a-z0-9]+)+\Z", max_length=100)]
    name: str
    version: Annotated[str, Meta(pattern=r"^[0-9]+\.[0-9]+\.[0-9]+(-[a-zA-Z0-9.-]+)?\Z", max_length=64)]
    description: str
    author: str
    config: Annotated[list[Field], Meta(max_length=SESSION_LIMITS.fields_max)]
    login: LoginDeclaration | UnsetType = UNSET
    homepage: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        require_text("name", self.name, 100)
        require_text("description", self.description, SESSION_LIMITS.description_chars_max)
        require_text("author", self.author, 100)
        if len(self.fields) < len(self.config):
            raise ValueError("two `config` fields have the same key")
        if self.homepage is not UNSET:
            require_text("homepage", self.homepage, 2000)
            if not is_web_url(self.homepage, "https"):
                raise ValueError("`homepage` must be an HTTPS URL without a user name")

    @property
    def fields(self) -> dict[str, Field]:
        return {field.key: field for field in self.config}


def parse_manifest(data: bytes) -> Manifest:
    if len(data) > SESSION_LIMITS.manifest_bytes_max:
        limit = f"{SESSION_LIMITS.manifest_bytes_max // KIB} KiB"
        raise RefusedError("invalid_artifact", f"{MANIFEST_NAME} is larger than {limit}. Shorten it.")
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=Manifest)
    except (ValueError, RecursionError) as error:
        is_validation_error = isinstance(error, msgspec.ValidationError)
        next_step = (
            "docs/session-plugins.md has the rules"
            if is_validation_error
            else "Save it as plain JSON, in UTF-8"
        )
        raise RefusedError(
            "invalid_artifact", f"{MANIFEST_NAME} is invalid: {error}. {next_step}."
        ) from error


def hash_manifest(manifest: Manifest) -> str:
    """Return the SHA-256 of the manifest as serialized by `JSON.stringify`."""
    return hashlib.sha256(msgspec.json.encode(_format_js_numbers(msgspec.to_builtins(manifest)))).hexdigest()


def _format_js_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _format_js_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_format_js_numbers(item) for item in value]
    if not isinstance(value, float):
        return value
    digits = Decimal(repr(value)).normalize()
    return msgspec.Raw(format(digits, "f" if 1e-6 <= abs(value) < 1e21 else "e") if value else "0")
