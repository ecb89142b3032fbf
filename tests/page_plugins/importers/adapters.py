"""Writes small test adapters in the bb-sites and OpenTabs formats."""

import json


def write_bb_adapter(directory, name, body, **header):
    header = {"name": name, "description": f"About {name}", "domain": "shop.test", "args": {}} | header
    path = directory / f"{name}.js"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"/* @meta\n{json.dumps(header, indent=2)}\n*/\n\nasync function(args) {{\n{body}\n}}\n")
    return path


def write_opentabs_plugin(
    directory, tools, *, name="opentabs-plugin-notes", key="notes", pre_script="", **metadata
):
    """Write a built plugin. `tools` maps a name to a handler body, or to a body and an input schema."""
    tools = {
        name: tool if isinstance(tool, tuple) else (tool, {"type": "object"}) for name, tool in tools.items()
    }
    metadata = {
        "displayName": "Notes",
        "description": "Notes",
        "urlPatterns": ["*://*.notes.test/*"],
    } | metadata
    output_schema = {"type": "object", "properties": {"id": {"type": ["string", "null"]}}, "required": ["id"]}
    tool_definitions = [
        {"name": name, "input_schema": schema, "output_schema": output_schema}
        for name, (_, schema) in tools.items()
    ]
    handlers = ",\n".join(
        f"{{name: {name!r}, async handle(input, context) {{ {body} }}}}" for name, (body, _) in tools.items()
    )
    files = {
        "package.json": json.dumps({"name": name, "version": "0.3.1", "opentabs": metadata}),
        "dist/tools.json": json.dumps(
            {"tools": tool_definitions} | ({"preScriptFile": "pre.js"} if pre_script else {})
        ),
        "dist/pre.js": pre_script,
        "dist/adapter.iife.js": f"""(() => {{
            const runtime = (globalThis.__openTabs ??= {{}});
            const isReady = async () => !window.loggedOut;
            (runtime.adapters ??= {{}})[{key!r}] = Object.freeze({{isReady, tools: [{handlers}]}});
        }})();
        //# sourceMappingURL=adapter.iife.js.map""",
    }
    (directory / "dist").mkdir(parents=True)
    for path, text in files.items():
        (directory / path).write_text(text)
    return directory
