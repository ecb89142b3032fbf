"""Limits of the web console."""

from msgspec import Struct


class ConsoleLimits(Struct, frozen=True):
    link_seconds: int = 120
    #: When either limit is exceeded, the oldest link or token is revoked.
    links_max: int = 16
    sessions_max: int = 16
    #: The long poll timeout. Firefox aborts a request after 300 seconds.
    watch_seconds: int = 240
    pause_ms_max: int = 5000
    chart_buckets_max: int = 120
    active_downloads_max: int = 8
    id_matches_max: int = 8


CONSOLE_LIMITS = ConsoleLimits()
