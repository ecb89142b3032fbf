"""Links one of the project's ES modules and its imports into a single page script.

A page script is a function body, so it cannot import. The built-in ones are written as modules so that they
can share code and be type-checked. The linker supports two forms, each at the start of a line:
`import { a, b } from "./file.js";` and `export` before a declaration.
"""

import re
from pathlib import Path

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function|class|const) (\w+))", re.MULTILINE)
#: Binds the globals that the modules use, before a site can shadow them with `var URL` or `function Map`.
_PRELUDE = """const {
  Array, Boolean, CSS, DOMParser, Date, Error, JSON, Map, Math, MutationObserver, Number, Object, Promise,
  RangeError, RegExp, Set, String, Symbol, TextDecoder, TypeError, URL, URLSearchParams, Uint8Array,
  clearTimeout, fetch, getComputedStyle, navigation, parseFloat, parseInt, setTimeout,
} = globalThis;"""


def link_modules(entry_path: Path) -> str:
    """Return the script. The entry's declarations stay at the top level; each import has its own scope."""
    variable_names: dict[Path, str] = {}
    definitions: list[str] = []

    def rewrite_module(path: Path, source: str) -> str:
        def rewrite_import(match: re.Match[str]) -> str:
            return f"const {match[1]} = {define_module((path.parent / match[2]).resolve())};"

        return _EXPORT.sub("", _IMPORT.sub(rewrite_import, source))

    def define_module(path: Path) -> str:
        if path not in variable_names:
            name = variable_names[path] = f"$module{len(variable_names)}"
            source = path.read_text("utf-8")
            body, exports = rewrite_module(path, source), ", ".join(_EXPORT.findall(source))
            definitions.append(f"const {name} = (() => {{\n{body}\nreturn {{ {exports} }};\n}})();")
        return variable_names[path]

    entry_body = rewrite_module(entry_path, entry_path.read_text("utf-8"))
    return "\n".join([_PRELUDE, *definitions, entry_body])
