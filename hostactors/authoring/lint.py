"""Runs the installer's validation and a syntax check, without a host and without executing the plugin."""

import subprocess
from pathlib import Path

import trio

from hostactors.authoring.ignored_fields import check_hook_source
from hostactors.contract.plugins.catalogue import Plugin, decode_manifest
from hostactors.contract.plugins.package import Package
from hostactors.installer.sources import Source, read_source
from hostactors.page_plugins import packages
from hostactors.page_plugins.hooks.runner import HookRunner
from hostactors.page_plugins.syntax import check_syntax
from hostactors.session_plugins import package as session_packages
from hostactors.session_plugins.manifest import ENTRY_NAME
from hostactors.session_plugins.node.program import find_node
from hostactors.util.errors import RefusedError


async def read_packages(source: Path) -> list[Package]:
    return await read_source(
        Source.parse(str(source)), [packages.read_package, session_packages.read_package]
    )


async def read_single_package(source: Path) -> Package:
    package, *other_packages = await read_packages(source)
    if other_packages:
        raise RefusedError(
            "invalid_arguments", f"{source} contains several plugins. Pass one plugin's directory."
        )
    return package


async def check_code(packages: list[Package]) -> None:
    async with HookRunner.open() as hooks:
        for package in packages:
            error_messages = await (
                check_syntax(hooks, package) if package.kind == "page" else _check_module(package)
            )
            if error_messages:
                raise RefusedError("invalid_artifact", f"{package.id}: {error_messages[0]}")


async def _check_module(package: Package) -> list[str]:
    command = [str((await find_node()).path), "--input-type=module", "--check"]
    result = await trio.run_process(
        command,
        stdin=package.files[ENTRY_NAME],
        stdout=subprocess.DEVNULL,
        capture_stderr=True,
        check=False,
        env={},
    )
    if result.returncode == 0:
        return []
    location, *lines = result.stderr.decode(errors="replace").splitlines() or [""]
    cause = next((line for line in reversed(lines) if line.startswith("SyntaxError")), "Node cannot parse it")
    return [f"{ENTRY_NAME}, line {location.rpartition(':')[2]}: {cause}."]


def list_warnings(package: Package) -> list[str]:
    """Return the installer's warnings, and one for each resource field in the hooks that the host ignores."""
    warnings = list(package.notes)
    if package.kind == "page" and (plugin := Plugin.from_package(package)).has_hooks:
        entry = plugin.manifest.entry
        warnings += dict.fromkeys(f"{entry}: {text}" for text in check_hook_source(plugin.read_text(entry)))
    return warnings


def format_lint_result(package: Package) -> str:
    runtime = decode_manifest(package.manifest).runtime if package.kind == "page" else "node"
    return f"valid plugin {package.id} v{package.version} (API 1, {runtime})"
