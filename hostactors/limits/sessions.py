"""Limits on session plugins. "Chars" are UTF-16 code units, as in JavaScript."""

from msgspec import Struct

from hostactors.limits import KIB, MIB


class SessionLimits(Struct, frozen=True):
    manifest_bytes_max: int = 64 * KIB
    fields_max: int = 64
    options_max: int = 100
    text_chars_max: int = 16_384
    description_chars_max: int = 2000
    bots_max: int = 100

    load_timeout_seconds: float = 10
    create_timeout_seconds: float = 10
    call_timeout_seconds: int = 600
    check_timeout_seconds: float = 15
    dispose_timeout_seconds: float = 5

    sessions_max: int = 1000
    session_idle_seconds: float = 15 * 60

    workers_max: int = 64
    worker_idle_seconds: float = 5 * 60
    #: A worker that takes longer to acknowledge an abort has a blocked event loop, and is killed.
    worker_abort_timeout_seconds: float = 2
    worker_heap_bytes_max: int = 512 * MIB
    worker_frame_bytes_max: int = 16 * MIB
    worker_output_bytes_max: int = 128 * KIB
    worker_output_bytes_per_second: int = 4 * MIB

    tools_max: int = 32
    schema_chars_max: int = 16_384
    arguments_chars_max: int = 32_000
    result_chars_max: int = 64_000

    providers_max: int = 16
    query_chars_max: int = 200
    search_page_max: int = 10_000
    search_items_max: int = 20
    reference_chars_max: int = 32_000
    references_max: int = 100
    references_chars_max: int = 640_000
    reference_read_chars_max: int = 4000

    logins_max: int = 32
    login_timeout_seconds: float = 5 * 60
    login_step_timeout_seconds: float = 15
    login_poll_interval_seconds: float = 2
    qr_chars_max: int = 4096
    account_chars_max: int = 128
    login_secrets_chars_max: int = 65_536


SESSION_LIMITS = SessionLimits()
