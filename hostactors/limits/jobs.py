"""Limits on media jobs and on the built-in Bilibili plugin. A Bot's settings add further limits."""

from msgspec import Struct

from hostactors.limits import MIB

#: The size unit of the plugin's settings and of Telegram's upload limit.
MB = 1_000_000


class JobLimits(Struct, frozen=True):
    unfinished_max: int = 100
    page_size_max: int = 1000
    admission_timeout_seconds: float = 20
    queue_timeout_seconds: float = 3600
    run_timeout_seconds: float = 600
    cancel_timeout_seconds: float = 5
    record_retention_seconds: int = 7 * 24 * 3600
    storage_retry_seconds: float = 1

    concurrent_requests_max: int = 64
    connect_timeout_seconds: float = 10
    response_bytes_max: int = 2 * MIB
    rate_limit_retries_max: int = 3
    #: The time that must remain for the request itself after a rate-limit delay.
    retry_margin_seconds: float = 120

    telegram_bytes_max: int = 50 * MB
    caption_chars_max: int = 800
    notification_timeout_seconds: float = 15

    wav_bytes_max: int = 20 * MIB
    chunk_seconds_min: int = 8
    chunk_seconds_max: int = 15
    transcribe_timeout_seconds: float = 180
    transcript_retention_seconds: int = 24 * 3600
    cues_max: int = 10_000
    page_cues_max: int = 40
    page_chars_max: int = 4000


class BilibiliLimits(Struct, frozen=True):
    request_timeout_seconds: float = 15
    redirects_max: int = 3
    signing_key_ttl_seconds: float = 3600

    link_chars_max: int = 2048
    part_number_max: int = 1000
    title_chars_max: int = 300
    description_chars_max: int = 1000
    listed_parts_max: int = 20
    listed_tracks_max: int = 10
    session_videos_max: int = 20
    session_tracks_max: int = 100

    download_timeout_seconds: float = 120
    ffmpeg_timeout_seconds: float = 120
    #: The permitted difference between the durations of a stream and of its video.
    duration_tolerance_seconds: int = 2
    container_overhead_bytes: int = MIB


JOB_LIMITS = JobLimits()
BILIBILI_LIMITS = BilibiliLimits()
