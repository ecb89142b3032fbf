"""The `process-file` action, which applies a plugin's processor to a file that the user chose."""

import secrets
from pathlib import Path

import trio
from msgspec import Struct

from hostactors.contract.plugins.catalogue import Plugin
from hostactors.downloads.engine import saving
from hostactors.downloads.engine.runner import run_single_transfer
from hostactors.downloads.engine.spec import LocalFile, TransferSpec
from hostactors.downloads.plans import load_transforms
from hostactors.resources import processors
from hostactors.util.errors import RefusedError
from hostactors_store.resources import Processor, Resource


class ProcessedFile(Struct, rename="camel", frozen=True):
    output_path: str
    size: int
    sha256: str


async def run_action(
    plugin: Plugin, resource: Resource, action_id: str, source: Path, reference_path: Path
) -> ProcessedFile:
    """Process `source`. The output file's directory and name are derived from `reference_path`."""
    declared_action = plugin.manifest.actions.get(action_id)
    action = next((action for action in resource.actions if action.id == action_id), None)
    if action is None or declared_action is None or declared_action.kind != "process-file":
        raise RefusedError("invalid_resource", "The resource has no process-file action with that actionId.")
    extensions = tuple(extension.lower() for extension in declared_action.input_extensions)
    if extensions and not reference_path.name.lower().endswith(extensions):
        raise RefusedError("invalid_arguments", f"The file name must end in {', '.join(extensions)}.")
    options = action.data.get("options")
    options = (options if isinstance(options, dict) else {}) | {"processor": declared_action.processor}
    chain = [Processor("plugin-wasm", options)]
    processors.validate_processors(plugin, chain)
    transforms = await trio.to_thread.run_sync(load_transforms, plugin, chain)
    spec = TransferSpec(
        sources=(LocalFile(id="file", path=str(source)),), output="file", transforms=transforms
    )
    work_directory = reference_path.parent / f".hostactors-{secrets.token_hex(16)}"
    try:
        result = await run_single_transfer(spec, work_directory)
        extension = f".decrypted{declared_action.output_extension or reference_path.suffix}"
        path = await trio.to_thread.run_sync(
            saving.save_file, Path(result.path), reference_path.parent, reference_path.stem, extension
        )
    finally:
        await saving.remove_directory(work_directory)
    return ProcessedFile(str(path), result.size, result.sha256)
