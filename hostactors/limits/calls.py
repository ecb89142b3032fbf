"""Limits on executions, pages and history."""

from msgspec import Struct

from hostactors.limits import KIB, MIB


class PoolLimits(Struct, frozen=True):
    """One pool's limits on admitted (active) and running executions. A target is a page or a worker."""

    active_max: int
    active_per_plugin_max: int
    active_per_target_max: int
    running_max: int
    running_per_plugin_max: int
    running_per_target_max: int


class CallLimits(Struct, frozen=True):
    pages: PoolLimits = PoolLimits(256, 64, 32, 8, 2, 1)
    workers: PoolLimits = PoolLimits(256, 64, 32, 32, 16, 8)

    request_bytes_max: int = 2 * MIB
    input_bytes_max: int = 32 * KIB
    result_bytes_max: int = 60 * KIB
    items_max: int = 100
    batch_items_max: int = 32
    key_bytes_max: int = 128
    batch_key_bytes_max: int = 96
    retries_max: int = 2
    links_max: int = 100
    submissions_pending_max: int = 512
    #: Of an MCP reply's text, which keeps it under the 25,000 tokens that clients usually allow.
    agent_reply_bytes_max: int = 64 * KIB

    queue_seconds: float = 300
    claim_seconds: float = 30
    slot_release_seconds: float = 0.25
    ping_interval_seconds: float = 15
    heartbeat_seconds: float = 90
    mapping_seconds: float = 10
    stop_seconds: float = 3
    checkpoint_seconds: float = 60
    #: Below `queue_seconds`, so that one delay does not time out the calls that it delays.
    site_delay_seconds_max: float = 240
    retry_after_seconds_max: float = 24 * 3600
    wait_seconds_max: int = 50

    cursor_seconds: float = 15 * 60
    cursors_max: int = 1000
    page_cursor_bytes_max: int = 4096

    message_bytes_max: int = 64 * KIB
    requests_per_page_max: int = 16
    sessions_per_plugin_max: int = 32
    session_idle_seconds: float = 300
    title_chars_max: int = 128
    context_chars_max: int = 128
    url_bytes_max: int = 2048

    key_seconds: int = 24 * 3600
    history_days_max: int = 30
    result_hours_max: int = 24
    history_records_max: int = 10_000
    history_bytes_max: int = 32 * MIB
    results_max: int = 1000
    results_bytes_max: int = 16 * MIB
    raw_errors_max: int = 200
    raw_error_chars_max: int = 2000
    site_message_chars_max: int = 500


CALL_LIMITS = CallLimits()
