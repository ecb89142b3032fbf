"""Limits on what a plugin may contain, on its installation and on its hooks."""

from msgspec import Struct

from hostactors.limits import KIB, MIB


class TreeLimits(Struct, frozen=True):
    """The size limits of a file tree. Directories count as entries."""

    entries_max: int
    bytes_max: int


class PluginLimits(Struct, frozen=True):
    ident_bytes_max: int = 64
    extension_bytes_max: int = 20
    manifest_bytes_max: int = 2 * MIB
    author_bytes_max: int = 100
    url_bytes_max: int = 2048
    color_bytes_max: int = 32
    entry_bytes_max: int = 1 * MIB
    scripts_max: int = 8
    script_bytes_max: int = 256 * KIB
    imported_script_bytes_max: int = 16 * MIB
    wasm_bytes_max: int = 8 * MIB
    actions_max: int = 32
    body_bytes_default: int = 4 * MIB
    body_bytes_max: int = 32 * MIB

    operations_max: int = 32
    imported_operations_max: int = 1000
    name_bytes_max: int = 128
    description_bytes_max: int = 2048
    examples_max: int = 4
    timeout_seconds_default: int = 120
    timeout_seconds_max: int = 1800
    result_seconds_max: int = 86400

    schema_bytes_max: int = 16 * KIB
    imported_schema_bytes_max: int = 256 * KIB
    schema_depth_max: int = 12
    #: The maximum nesting depth of a manifest, an input or a result.
    value_depth_max: int = 200
    schema_properties_max: int = 64
    enum_values_max: int = 64

    sites_max: int = 256
    settings_bytes_max: int = 64 * KIB

    page_plugins_max: int = 1000
    session_plugins_max: int = 32
    #: `tree` limits one installed plugin. `source` limits an unpacked source, which may contain many.
    tree: TreeLimits = TreeLimits(512, 32 * MIB)
    source: TreeLimits = TreeLimits(8192, 64 * MIB)
    archive_bytes_max: int = 25 * MIB
    archive_files_max: int = 256
    fetch_seconds: float = 90
    fetch_bytes_max: int = 64 * MIB
    reviews_max: int = 8
    review_seconds: float = 15 * 60

    hook_seconds: float = 5
    hook_queued_seconds: float = 10
    hooks_per_plugin_max: int = 4
    hook_errors_max: int = 3
    hook_pause_seconds: float = 30
    hook_memory_bytes_max: int = 512 * MIB
    hook_result_bytes_max: int = 96 * MIB
    mapped_bytes_max: int = 2 * MIB
    workers_max: int = 16
    #: The time that a hook waits for a busy worker before another is spawned. About one start-up time.
    worker_spawn_delay_seconds: float = 0.025
    worker_idle_seconds: float = 60
    log_chars_max: int = 4096
    log_lines_max: int = 500

    saved_files_max: int = 8
    saved_bytes_max: int = 32 * MIB
    aliases_max: int = 20_000
    alias_seconds: float = 30 * 60
    observed_resources_max: int = 2000
    observed_captures_max: int = 8
    synthetic_bytes_max: int = 1 * MIB


PLUGIN_LIMITS = PluginLimits()
