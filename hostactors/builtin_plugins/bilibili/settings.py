"""A Bot's settings for the plugin, and the limits derived from them."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Self

import msgspec
from msgspec import Struct

from hostactors.limits.jobs import BILIBILI_LIMITS, JOB_LIMITS, MB
from hostactors.media_jobs.admission import JobQuota
from hostactors.media_jobs.transcription import TranscriptionConfig, parse_endpoint
from hostactors.session_plugins.manifest import Value
from hostactors.util.errors import RefusedError

_PRINTABLE_ASCII = re.compile(r"[ -~]*")
_WHITESPACE_AND_BOM = "\ufeff \t\r\n"


class ConfigurationError(RefusedError):
    def __init__(self, message: str) -> None:
        super().__init__("configuration_required", message)


class Settings(Struct, frozen=True, kw_only=True, rename="camel"):
    """A Bot's plugin settings. The manifest sets defaults, and bounds that prevent integer overflow."""

    cookie: str = ""
    download_enabled: bool
    download_max_seconds: int
    download_max_mb: int
    download_daily_jobs: int
    download_cache_minutes: int
    download_cache_mb: int
    download_min_free_mb: int
    asr_enabled: bool
    asr_transfer_approved: bool
    asr_base_url: str
    asr_api_key: str = ""
    asr_model: str
    asr_language: str = ""
    asr_max_seconds: int
    asr_daily_jobs: int
    asr_daily_minutes: int
    asr_cost_per_minute: float
    asr_daily_cost: float
    asr_allow_export: bool

    @classmethod
    def from_configuration(cls, configuration: Mapping[str, Value]) -> Self:
        values = {
            key: value.strip(_WHITESPACE_AND_BOM) if isinstance(value, str) else value
            for key, value in configuration.items()
        }
        return msgspec.convert(values, cls, strict=False)  # In JSON, 5.0 is an integer.

    def parse_cookies(self) -> dict[str, str]:
        """Parse `cookie` as a Cookie header with or without its name, or as one cookie per line."""
        text = re.sub(r"(?i)^cookie:", "", self.cookie)
        pairs = [part.strip().partition("=") for part in re.split(r"[;\r\n]", text) if part.strip()]
        if not all(equals and _PRINTABLE_ASCII.fullmatch(name + value) for name, equals, value in pairs):
            raise ConfigurationError(
                "cookie must have the form SESSDATA=...; bili_jct=... in ASCII. Log in, or set it again."
            )
        return {name.strip(): value.strip() for name, _, value in pairs}

    def list_missing_for_video(self) -> list[str]:
        return _list_unset_keys(downloadEnabled=self.download_enabled, cookie=self.cookie)

    def get_video_bytes_max(self, *, for_telegram: bool) -> int:
        bytes_max = self.download_max_mb * MB
        return min(bytes_max, JOB_LIMITS.telegram_bytes_max) if for_telegram else bytes_max

    def get_video_reserved_bytes(self, *, for_telegram: bool) -> int:
        """Return the peak size of both streams and the merged file. Raise if it exceeds the cache size."""
        size = (
            2 * self.get_video_bytes_max(for_telegram=for_telegram) + BILIBILI_LIMITS.container_overhead_bytes
        )
        if size > self.download_cache_mb * MB:
            raise RefusedError(
                "cache_budget_too_small",
                f"Raise downloadCacheMb to at least {math.ceil(size / MB)}, or lower downloadMaxMb.",
            )
        return size

    @property
    def video_quota(self) -> JobQuota:
        return JobQuota(
            daily_jobs=self.download_daily_jobs,
            cache_bytes=self.download_cache_mb * MB,
            free_bytes_min=self.download_min_free_mb * MB,
        )

    def list_missing_for_transcription(self) -> list[str]:
        return _list_unset_keys(
            asrEnabled=self.asr_enabled,
            asrTransferApproved=self.asr_transfer_approved,
            cookie=self.cookie,
            asrApiKey=self.asr_api_key,
            asrCostPerMinute=self.asr_cost_per_minute,
        )

    def get_transcription_config(self) -> TranscriptionConfig:
        """Return the service's settings. Raise `ConfigurationError` if the URL or the key is malformed."""
        endpoint = parse_endpoint(self.asr_base_url)
        if endpoint is None:
            raise ConfigurationError("asrBaseUrl must be an HTTPS or loopback HTTP URL without a query.")
        if not _PRINTABLE_ASCII.fullmatch(self.asr_api_key):
            raise ConfigurationError("asrApiKey must contain only printable ASCII characters. Set it again.")
        return TranscriptionConfig(
            endpoint=endpoint,
            api_key=self.asr_api_key,
            model=self.asr_model,
            language=self.asr_language.lower(),
        )

    def compute_cost_microdollars(self, duration_seconds: int) -> int:
        return math.ceil(_to_microdollars(self.asr_cost_per_minute) * duration_seconds / 60)

    @property
    def transcription_quota(self) -> JobQuota:
        return JobQuota(
            daily_jobs=self.asr_daily_jobs,
            daily_seconds=60 * self.asr_daily_minutes,
            daily_microdollars=math.floor(_to_microdollars(self.asr_daily_cost)),
        )


def _to_microdollars(dollars: float) -> Fraction:
    """Convert the decimal representation of `dollars` exactly, so that 3 * 0.1 does not exceed 0.3."""
    return Fraction(repr(dollars)) * 1_000_000


def _list_unset_keys(**settings: object) -> list[str]:
    return [key for key, value in settings.items() if not value]
