"""The bridge's limits. A page measures text in UTF-16 code units, which these names call chars."""

from msgspec import Struct

_KIB = 1024
_MIB = 1024 * _KIB


class PageLimits(Struct, frozen=True, rename="camel"):
    """The limits that are passed to the page SDK and its relay."""

    message_bytes_max: int = 64 * _KIB
    #: Bounds the size of a frame. The host enforces the exact limit on a result.
    report_chars_max: int = 2 * _MIB
    #: The nesting depth of a frame: one more than the 200 that the host allows a value.
    depth_max: int = 201
    requests_max: int = 8
    capture_write_bytes_max: int = 32 * _MIB
    capture_frame_bytes: int = 192 * _KIB
    #: May exceed `batch_chars_max`. Such a line is sent as a batch of its own.
    line_chars_max: int = 2 * _MIB + 64 * _KIB
    batch_chars_max: int = 512 * _KIB
    batch_lines_max: int = 256
    queue_chars_max: int = 16 * _MIB
    #: After this many deliveries, an idle page sends an empty batch as an acknowledgement.
    unacknowledged_max: int = 16

    state_attempts: int = 3
    state_timeout_ms: int = 5_000
    request_timeout_ms: int = 60_000
    probe_timeout_ms: int = 1_000
    heartbeat_interval_ms: int = 15_000
    stall_timeout_ms: int = 15_000
    checkpoint_lifetime_ms: int = 60_000


class Limits(Struct, frozen=True):
    page: PageLimits = PageLimits()

    #: A page gets no credits while the host has this many unread frames or chars from it.
    unread_frames_max: int = 64
    unread_chars_max: int = 4 * _MIB
    #: A page that sends a batch while its send queue exceeds this size is disconnected.
    unsent_bytes_max: int = 16 * _MIB
    #: At this many unacknowledged deliveries, new calls and messages for the page are rejected.
    backlog_max: int = 128
    #: The number of a tab's documents in the back/forward cache. Chromium retains six.
    cached_documents_max: int = 8
    #: On the DevTools route, scripts whose total length exceeds this become content scripts.
    registered_chars_max: int = 128 * _KIB
    #: How long the previous content scripts stay active while the browser loads the new ones.
    content_script_overlap_seconds: float = 2
    #: The extension registers scripts in groups of about this size.
    registration_chars: int = 32 * _MIB

    body_bytes_max: int = 64 * _MIB
    observer_timeout_seconds: float = 15
    browser_start_timeout_seconds: float = 45
    browser_stop_timeout_seconds: float = 5
    browser_reply_timeout_seconds: float = 60
    reconnect_seconds_max: float = 5
    handshake_timeout_seconds: float = 10
    streams_per_origin_max: int = 3
    stream_pause_ms: int = 500
    stream_resume_timeout_seconds: float = 30
    pairing_code_lifetime_seconds: float = 15 * 60

    @property
    def batch_bytes_max(self) -> int:
        return 3 * (self.page.batch_chars_max + self.page.line_chars_max)


LIMITS = Limits()
