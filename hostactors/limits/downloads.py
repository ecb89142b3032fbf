"""Limits on resources, captures, downloads and artifacts."""

from msgspec import Struct

from hostactors.limits import GIB, KIB, MIB


class TransferLimits(Struct, frozen=True):
    """The limits of one transfer. Each `TransferSpec` carries its own copy."""

    concurrent_sources_max: int = 4
    #: Per source.
    connections_max: int = 6
    range_bytes_min: int = 512 * KIB
    range_bytes_max: int = 32 * MIB
    buffer_bytes: int = 512 * KIB
    redirects_max: int = 10
    #: For connecting, and between two reads.
    network_timeout_seconds: float = 30
    #: Consecutive failures without new bytes. The delay before a retry doubles each time.
    failures_max: int = 5
    retry_seconds_min: float = 0.5
    retry_after_seconds_max: float = 300
    checkpoint_seconds: float = 0.2
    progress_seconds: float = 0.1

    playlist_bytes_max: int = 8 * MIB
    playlist_depth_max: int = 3
    live_idle_timeout_seconds: float = 60

    wasm_memory_bytes_max: int = 64 * MIB
    wasm_chunk_bytes: int = 256 * KIB
    wasm_buffer_bytes: int = 320 * KIB
    wasm_call_seconds: float = 2
    wasm_total_seconds: float = 600


class DownloadLimits(Struct, frozen=True):
    transfer: TransferLimits = TransferLimits()

    resource_bytes_max: int = MIB
    group_key_bytes_max: int = 512
    action_data_bytes_max: int = 64 * KIB
    collection_depth_max: int = 16
    resources_max: int = 20_000
    result_resources_max: int = 100
    result_tracks_max: int = 128
    auto_downloads_max: int = 4
    #: The records of a listing or an observation that one store job may process.
    records_per_store_job_max: int = 50

    capture_key_bytes_max: int = 512
    capture_bytes_max: int = 16 * GIB
    capture_write_bytes_max: int = 32 * MIB
    captures_open_per_session_max: int = 4
    capture_bytes_per_session_max: int = 16 * GIB
    range_captures_open_max: int = 64
    capture_ranges_max: int = 4096
    capture_seconds: int = 24 * 3600

    plan_parts_max: int = 1024
    ffmpeg_arguments_max: int = 256
    wasm_options_bytes_max: int = 64 * KIB

    running_max: int = 3
    worker_idle_timeout_seconds: float = 30
    recordings_max: int = 8
    queued_max: int = 1000
    finished_max: int = 2000
    progress_save_interval_seconds: float = 2
    cookie_timeout_seconds: float = 5
    cookie_prefetch_timeout_seconds: float = 1
    cookie_cache_entries_max: int = 1024
    user_agent_chars_max: int = 1024
    file_name_bytes_max: int = 200

    #: The maximum lifetime of a result: the longest operation plus one day of retention.
    artifact_seconds: int = 25 * 3600
    #: The number of in-memory references above which revoked ones are evicted.
    artifact_sweep_threshold: int = 2000
    text_bytes_max: int = MIB
    text_read_bytes_min: int = 4
    text_read_bytes_max: int = 32 * KIB

    preview_bytes_max: int = 64 * MIB
    preview_read_bytes_max: int = 2 * MIB
    preview_cache_bytes_max: int = 256 * MIB
    previews_running_max: int = 2


DOWNLOAD_LIMITS = DownloadLimits()
