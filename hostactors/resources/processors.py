"""Validation and decoding of processors, which transform downloaded bytes."""

import base64
from collections.abc import Sequence

import msgspec

from hostactors.contract.plugins.catalogue import Plugin
from hostactors.limits.downloads import DOWNLOAD_LIMITS
from hostactors.util.errors import RefusedError
from hostactors_store.resources import Processor


def validate_processors(plugin: Plugin, processors: Sequence[Processor]) -> None:
    """Raise `RefusedError` if a processor is malformed, or `plugin` is not permitted to use it."""
    for processor in processors:
        if "process-download" not in plugin.capabilities:
            raise _make_processor_error("it needs the capability process-download")
        if processor.type == "xor-prefix":
            decode_key(processor)
        elif processor.type == "plugin-wasm":
            get_module_path(plugin, processor)
            encode_options(processor)
        else:
            raise _make_processor_error("its type is neither xor-prefix nor plugin-wasm")


def decode_key(processor: Processor) -> bytes:
    try:
        return base64.b64decode(processor.options["key"], validate=True)
    except KeyError, TypeError, ValueError:
        raise _make_processor_error("options.key must be base64") from None


def get_module_path(plugin: Plugin, processor: Processor) -> str:
    name = processor.options.get("processor")
    if not isinstance(name, str) or name not in plugin.manifest.processors:
        raise _make_processor_error("options.processor is not declared in the manifest")
    return plugin.manifest.processors[name].entry


def encode_options(processor: Processor) -> bytes:
    """Return the JSON that the module's `rd_init` receives: sorted keys, without `processor`."""
    options = {name: value for name, value in processor.options.items() if name != "processor"}
    options_json, bytes_max = (
        msgspec.json.encode(options, order="sorted"),
        DOWNLOAD_LIMITS.wasm_options_bytes_max,
    )
    if len(options_json) > bytes_max:
        raise _make_processor_error(f"options must be at most {bytes_max:,} bytes, got {len(options_json):,}")
    return options_json


def _make_processor_error(rule: str) -> RefusedError:
    return RefusedError("invalid_processor", f"A processor is invalid: {rule}.")
