"""Checks that a page plugin's JavaScript compiles, without running any of it."""

import re
from collections.abc import Mapping

import trio

from hostactors.contract.plugins.catalogue import Plugin
from hostactors.contract.plugins.package import Package
from hostactors.page_plugins.hooks.runner import HookRunner
from hostactors.util.errors import RefusedError

_LINE_NUMBER = re.compile(r"<input>:(\d+)")


async def check_syntax(hooks: HookRunner, package: Package) -> list[str]:
    """Return a warning for each page script that does not compile. Raise `RefusedError` for hooks.

    A browser may support syntax that QuickJS does not, so an error in a page script is not fatal.
    """
    if package.kind != "page":
        return []
    plugin = Plugin.from_package(package)
    if plugin.has_hooks:
        entry = plugin.manifest.entry
        if message := await _find_syntax_error(hooks, entry, plugin.read_text(entry)):
            raise RefusedError("invalid_artifact", message)
    warnings = []
    for script in plugin.manifest.page_scripts:
        function = f"(async function (pageApi) {{{plugin.read_text(script.entry)}\n}})"
        if message := await _find_syntax_error(hooks, script.entry, function):
            warnings.append(message)
    return warnings


def find_syntax_errors(scripts: Mapping[str, str]) -> dict[str, str]:
    """Return an error message, by path, for each script that does not compile. Call it in a thread."""

    async def compile_scripts() -> dict[str, str]:
        async with HookRunner.open() as hooks:
            messages = {
                path: await _find_syntax_error(hooks, path, source) for path, source in scripts.items()
            }
        return {path: message for path, message in messages.items() if message}

    return trio.run(compile_scripts)


async def _find_syntax_error(hooks: HookRunner, path: str, source: str) -> str | None:
    error = await hooks.compile_script(source)
    if error is None:
        return None
    line = _LINE_NUMBER.search(error)
    location = f"{path}, line {line[1]}" if line else path
    return f"{location}: {error.splitlines()[0]}. It must be a strict-mode script, with no import or export."
