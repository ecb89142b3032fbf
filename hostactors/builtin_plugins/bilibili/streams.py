"""Download permission checks and DASH stream selection."""

import re
from typing import Any

from msgspec import Struct

from hostactors.builtin_plugins.bilibili import wbi
from hostactors.builtin_plugins.bilibili.api import ApiClient, RiskControlError, parse_allowed_url
from hostactors.builtin_plugins.bilibili.videos import SafeInteger, Video
from hostactors.downloads.engine.targets import Target
from hostactors.limits.jobs import MB
from hostactors.util.errors import RefusedError

_CDN_URL = re.compile(
    r"https://([a-z0-9-]{1,63}\.bilivideo\.(?:com|cn)|upos-[a-z0-9-]{1,58}\.akamaized\.net)/"
)
_AAC_CODECS = r"mp4a\.[\w.]+"
_H264_CODECS = r"avc1\.[0-9a-fA-F]{6}"
_QUALITY_1080P = 80
_QUALITY_360P = 16
#: The size estimate uses an average bandwidth, and excludes the container.
_SIZE_MARGIN_FACTOR = 1.1
_SIZE_MARGIN_BYTES = 65_536


class DashStream(Struct, frozen=True, rename={"url": "baseUrl", "mirrors": "backupUrl", "mime": "mimeType"}):
    """One DASH representation. Bilibili sends some fields in camelCase, in snake_case, or in both."""

    codecs: str
    bandwidth: SafeInteger
    url: str = ""
    base_url: str = ""
    mirrors: list[str] | None = None
    backup_url: list[str] | None = None
    mime: str = ""
    mime_type: str = ""
    size: SafeInteger = 0
    width: SafeInteger = 0
    height: SafeInteger = 0

    def list_targets(self) -> list[Target]:
        """Return the URLs that are on Bilibili's CDNs. The primary URL is often a P2P node instead."""
        urls = dict.fromkeys([self.url or self.base_url, *(self.mirrors or self.backup_url or ())])
        targets = (parse_allowed_url(url, [match[1]]) for url in urls if (match := _CDN_URL.match(url)))
        return [target for target in targets if target]

    def estimate_bytes(self, duration_seconds: int) -> float:
        return _SIZE_MARGIN_FACTOR * max(self.size, self.bandwidth * duration_seconds / 8)


class _DashManifest(Struct, frozen=True):
    video: list[DashStream] | None = None
    audio: list[DashStream] | None = None


class _PlaybackInfo(Struct, frozen=True):
    timelength: SafeInteger = 0
    dash: _DashManifest | None = None
    is_preview: Any = None
    is_drm: Any = None
    drm_tech_type: Any = None
    is_live: Any = None
    live_status: Any = None


async def select_audio_stream(client: ApiClient, video: Video, bytes_max: int) -> DashStream:
    """Return the smallest AAC stream. Raise `RefusedError` if it is unavailable or exceeds `bytes_max`."""
    return _select_audio(await _fetch_manifest(client, video, _QUALITY_360P), video, bytes_max)


async def select_stream_pair(
    client: ApiClient, video: Video, bytes_max: int
) -> tuple[DashStream, DashStream]:
    """Return the smallest AAC stream, and the best H.264 stream that keeps the total within `bytes_max`."""
    manifest, duration = await _fetch_manifest(client, video, _QUALITY_1080P), video.part.duration
    streams = _filter_streams(manifest.video, "video/mp4", _H264_CODECS, "H.264")
    audio = _select_audio(manifest, video, bytes_max)
    candidates = _filter_by_size(streams, duration, bytes_max, audio.estimate_bytes(duration))
    return audio, max(candidates, key=lambda stream: (stream.width * stream.height, stream.bandwidth))


def _select_audio(manifest: _DashManifest, video: Video, bytes_max: int) -> DashStream:
    streams = _filter_streams(manifest.audio, "audio/mp4", _AAC_CODECS, "AAC")
    return min(_filter_by_size(streams, video.part.duration, bytes_max), key=lambda stream: stream.bandwidth)


def _filter_streams(streams: list[DashStream] | None, mime: str, codecs: str, name: str) -> list[DashStream]:
    matches = [
        stream
        for stream in streams or ()
        if (stream.mime or stream.mime_type) == mime and re.fullmatch(codecs, stream.codecs)
    ]
    if not matches:
        raise RefusedError("invalid_video", f"Bilibili provides no {name} stream for the video.")
    if not (matches := [stream for stream in matches if stream.list_targets()]):
        raise RefusedError("download_failed", f"No {name} stream URL is on an allowed CDN host. Retry later.")
    return matches


def _filter_by_size(
    streams: list[DashStream], duration_seconds: int, bytes_max: int, used_bytes: float = 0
) -> list[DashStream]:
    available_bytes = bytes_max - used_bytes - _SIZE_MARGIN_BYTES
    if matches := [
        stream for stream in streams if stream.estimate_bytes(duration_seconds) <= available_bytes
    ]:
        return matches
    raise RefusedError("source_too_large", f"The smallest streams exceed the limit of {bytes_max // MB} MB.")


async def _fetch_manifest(client: ApiClient, video: Video, quality: int) -> _DashManifest:
    if video.metadata is None:
        raise RiskControlError("the download permission cannot be read")
    if video.metadata.rights.download != 1:
        raise RefusedError("download_forbidden", "Bilibili does not permit downloading this video.")
    await client.require_login()
    query: dict[str, str | int] = {
        "bvid": video.metadata.bvid,
        "cid": video.part.cid,
        "fnval": 16,
        "fourk": 0,
        "qn": quality,
    }
    query |= wbi.build_fingerprint()
    playback = await client.get_signed_data("/x/player/wbi/playurl", query, _PlaybackInfo)
    if playback.is_drm or playback.drm_tech_type:
        raise RefusedError("drm_protected", "The video is protected by DRM.")
    if playback.is_live or playback.live_status or not video.part.duration:
        raise RefusedError("live_stream", "The video is a live stream.")
    if playback.is_preview or not video.matches_duration(playback.timelength / 1000):
        raise RefusedError("preview_only", "This account has access only to a preview of the video.")
    return playback.dash or _DashManifest()
