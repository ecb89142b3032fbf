"""Test plugins: Gallery, a page plugin, and Notes, a session plugin. Their strings contain `MARKUP`."""

import json
import shutil
from pathlib import Path

from tests.support.plugins import make_manifest, make_object_schema, make_operation, write_plugin
from tests.support.sessions import make_manifest as make_session_manifest
from tests.support.wasm_modules import compile_module

SOURCE_DIRECTORY = Path(__file__).parent
GALLERY, NOTES = "test.gallery", "test.notes"
#: An HTML injection payload that is short enough for a tab's title.
MARKUP = "\"'><img src=x onerror=owned=1><script>owned=1</script>"

STRING = {"type": "string"}
ID_INPUT = make_object_schema(id=STRING | {"x-persist": True}) | {"required": ["id"]}
STRING_ARRAY = {"type": "array", "items": STRING}
ITEM = make_object_schema(
    id=STRING, title=STRING, pageUrl=STRING, note=STRING, tab=STRING, text=STRING, capabilities=STRING_ARRAY
)
ALL_TYPES_INPUT = make_object_schema(
    text=STRING | {"description": MARKUP},
    count={"type": "integer", "minimum": 1},
    flag={"type": "boolean"},
    size={"type": "string", "enum": ["small", MARKUP]},
    tags=STRING_ARRAY,
    points={"type": "array", "items": {"type": "number"}},
    box=make_object_schema(width={"type": "number"}),
    pin=STRING | {"x-sensitive": True},
)
OPERATIONS = {
    "search": make_operation(
        name="Search works",
        description=f"Finds works. {MARKUP}",
        locales={"zh-CN": {"name": "搜索作品"}},
        category="search",
        inputSchema=make_object_schema(query=STRING | {"x-persist": True}) | {"required": ["query"]},
        outputSchema=make_object_schema(items={"type": "array", "items": ITEM}),
        examples=[{"query": "harbour"}],
    ),
    "detail": make_operation(name="Describe", category="detail", inputSchema=ID_INPUT, outputSchema=ITEM),
    "text": make_operation(name="Read", category="text", inputSchema=ID_INPUT, outputSchema=ITEM),
    "resolve": make_operation(
        name="Fetch",
        category="resolve",
        inputSchema=ID_INPUT,
        outputSchema=ITEM,
        effects=["read", "publish", "download"],
    ),
    "echo": make_operation(name="Echo", inputSchema=ALL_TYPES_INPUT, outputSchema=ITEM),
    "account": make_operation(name="Account", requiresLogin=True),
    "flaky": make_operation(name="Flaky", inputSchema=ID_INPUT, outputSchema=ITEM, safeRetry=True),
    "post": make_operation(name="Post", effects=["page"], inputSchema=ID_INPUT, outputSchema=ITEM),
    "reject": make_operation(name="Reject", effects=["page"]),
    "write": make_operation(name="Write", effects=["page"], cancellable=True),
    "stall": make_operation(name="Stall", effects=["page"], timeoutSeconds=1),
}
SETTINGS = {
    "quality": {
        "type": "string",
        "enum": ["low", "high"],
        "default": "low",
        "x-locales": {"en": {"name": "Quality"}, "zh": {"name": "画质"}},
        "x-enumLabels": {"high": {"en": "Best", "zh": "最佳"}},
    },
    "key": {"type": "string", "x-sensitive": True},
}
CONFIG = [
    {"key": "greeting", "label": "Greeting", "type": "string", "default": "Hello", "description": MARKUP},
    {"key": "count", "label": "Count", "type": "integer", "min": 1},
    {"key": "loud", "label": "Loud", "type": "boolean", "default": False},
    {"key": "token", "label": "Token", "type": "string", "secret": True},
]


def write_gallery_plugin(directory):
    document = make_manifest(
        GALLERY,
        host="127.0.0.1",
        name=f"Gallery {MARKUP}",
        capabilities=["emit-resource", "enqueue-download", "process-download"],
        operations=OPERATIONS,
        settingsSchema={"properties": SETTINGS},
        processors={"invert": {"runtime": "wasm", "entry": "invert.wasm", "apiVersion": 1}},
        actions={
            "about": {"kind": "operation", "operation": "detail"},
            "decrypt": {
                "kind": "process-file",
                "processor": "invert",
                "locales": {"en": {"name": "Decrypt"}},
            },
        },
    )
    sources = {name: (SOURCE_DIRECTORY / "gallery" / f"{name}.js").read_text() for name in ("hooks", "page")}
    write_plugin(directory, document, main=sources["hooks"], page=sources["page"])
    (directory / "invert.wasm").write_bytes(compile_module())
    return directory


def write_notes_plugin(directory, plugin_id=NOTES, name="Notes"):
    shutil.copytree(SOURCE_DIRECTORY / "notes", directory)
    document = make_session_manifest(
        plugin_id, name=name, description=MARKUP, config=CONFIG, login={"type": "qr"}
    )
    (directory / "hanori.plugin.json").write_text(json.dumps(document))
    return directory
