"""The types of a page plugin's manifest. `validation` has the constraints that types cannot express.

Schemas and examples remain JSON bytes, so loading thousands of operations allocates few objects.
"""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, field

from hostactors.limits.plugins import PLUGIN_LIMITS

Capability = Literal[
    "observe-request",
    "observe-response",
    "read-request-body",
    "intercept-request",
    "read-response-body",
    "modify-response",
    "capture-response-body",
    "emit-resource",
    "inject-page-script",
    "page-bridge",
    "enqueue-download",
    "process-download",
    "media.basic",
    "media.ffmpeg",
    "media.ffmpeg.network",
]
Category = Literal["search", "detail", "current-content", "list", "resolve", "text", "custom"]
Effect = Literal["read", "page", "publish", "download"]
Stage = Literal["request", "response"]

_IDENTIFIER = re.compile(r"[\w.-]+")


def is_identifier(text: str) -> bool:
    """Return whether `text` is 1 to 64 bytes of letters, digits, `.`, `-` and `_`."""
    return _IDENTIFIER.fullmatch(text) is not None and len(text.encode()) <= PLUGIN_LIMITS.ident_bytes_max


def is_extension(text: str) -> bool:
    """Return whether `text` is empty, or a dot and an identifier in at most 20 bytes."""
    if not text:
        return True
    return (
        text[0] == "." and is_identifier(text[1:]) and len(text.encode()) <= PLUGIN_LIMITS.extension_bytes_max
    )


class ManifestStruct(Struct, rename="camel", frozen=True, omit_defaults=True):
    pass


class Locale(ManifestStruct, frozen=True):
    name: str = ""
    description: str = ""


class Author(ManifestStruct, frozen=True):
    name: str = ""
    url: str = ""


class Permissions(ManifestStruct, frozen=True):
    domains: tuple[str, ...] = ()
    capabilities: tuple[Capability, ...] = ()
    body_limit: Annotated[int, Meta(ge=0, le=PLUGIN_LIMITS.body_bytes_max)] = 0

    @property
    def body_bytes_max(self) -> int:
        return self.body_limit or PLUGIN_LIMITS.body_bytes_default


class PageRule(ManifestStruct, frozen=True):
    host: str = ""
    path: str = ""
    url: str = ""


class TrafficRule(PageRule, frozen=True):
    stage: Literal["", "request", "response"] = ""
    method: str = ""
    content_types: tuple[str, ...] = ()
    read_body: bool = True


class PageScript(ManifestStruct, frozen=True):
    id: str
    entry: str
    match: tuple[PageRule, ...] = ()
    run_at: Literal["document-start"] = "document-start"
    frames: Literal["top", "all"] = "top"
    bridge: bool = False


class ResourceKind(ManifestStruct, frozen=True):
    id: str
    icon: str = ""
    color: str = ""
    locales: dict[str, Locale] = {}


class Setting(ManifestStruct, frozen=True):
    type: Literal["", "string", "number", "integer", "boolean", "array", "object"] = ""
    title: str = ""
    description: str = ""
    enum: tuple[Any, ...] = ()
    default: Any = None
    locales: dict[str, Any] = field(default={}, name="x-locales")
    enum_labels: dict[str, Any] = field(default={}, name="x-enumLabels")
    #: A sensitive value is never displayed after it is saved.
    sensitive: bool = field(default=False, name="x-sensitive")


class SettingsSchema(ManifestStruct, frozen=True):
    properties: dict[str, Setting] = {}


class Processor(ManifestStruct, frozen=True):
    runtime: Literal["wasm"]
    entry: str
    api_version: Literal[1]


class Action(ManifestStruct, frozen=True):
    kind: Literal["operation", "process-file"]
    operation: str = ""
    processor: str = ""
    input_extensions: tuple[str, ...] = ()
    output_extension: str = ""
    locales: dict[str, Locale] = {}


class Requirements(ManifestStruct, frozen=True):
    ffmpeg: str = ""


class Selector(ManifestStruct, frozen=True):
    """The constant `value`, or else the value at `path`, which is relative to the item."""

    path: str | None = None
    value: Any = None


class ResourceTemplate(ManifestStruct, frozen=True):
    url: Selector
    title: Selector | None = None
    cover_url: Selector | None = None
    kind: Selector | None = None
    role: Selector | None = None
    executor: Selector | None = None
    content_type: Selector | None = None
    extension: Selector | None = None
    size: Selector | None = None
    preview: Selector | None = None
    metadata: dict[str, Selector] = {}


class Extractor(ManifestStruct, frozen=True):
    stage: Stage
    format: Literal["json"]
    resource: ResourceTemplate
    root: str = ""


class OperationDefinition(ManifestStruct, frozen=True):
    """One entry of `operations`."""

    name: str
    category: Category
    page_script: str
    input_schema: Raw
    output_schema: Raw
    effects: tuple[Effect, ...]
    description: str = ""
    locales: dict[str, Locale] = {}
    page_match: tuple[PageRule, ...] = ()
    requires_login: bool = False
    examples: tuple[Raw, ...] = ()
    timeout_seconds: Annotated[int, Meta(ge=0, le=PLUGIN_LIMITS.timeout_seconds_max)] = 0
    cancellable: bool = False
    safe_retry: bool = False
    allow_reload: bool = False
    automation: bool = False
    persist_result: bool = False
    result_ttl_seconds: Annotated[int, Meta(ge=0, le=PLUGIN_LIMITS.result_seconds_max)] = field(
        default=0, name="resultTTLSeconds"
    )

    @property
    def deadline_seconds(self) -> int:
        return self.timeout_seconds or PLUGIN_LIMITS.timeout_seconds_default

    @property
    def only_reads(self) -> bool:
        return self.effects == ("read",)


class Manifest(ManifestStruct, frozen=True):
    id: str
    name: str
    version: str
    api_version: Literal[1]
    runtime: Literal["javascript", "declarative"]
    permissions: Permissions
    description: str = ""
    entry: str = ""
    priority: int = 0
    enabled: bool = True
    author: Author | None = None
    locales: dict[str, Locale] = {}
    match: tuple[TrafficRule, ...] = ()
    page_scripts: tuple[PageScript, ...] = ()
    resource_kinds: tuple[ResourceKind, ...] = ()
    settings_schema: SettingsSchema = SettingsSchema()
    processors: dict[str, Processor] = {}
    actions: dict[str, Action] = {}
    requires: Requirements = Requirements()
    extractors: tuple[Extractor, ...] = ()
    operations: dict[str, OperationDefinition] = {}
