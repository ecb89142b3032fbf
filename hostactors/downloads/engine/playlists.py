"""Parse HLS playlists (RFC 8216): select a variant, and list its segments with their keys and maps."""

import re
import urllib.request
from typing import Any

import m3u8
from msgspec import Struct

from hostactors.downloads.engine import content_validation
from hostactors.downloads.engine.session import DownloadSession
from hostactors.downloads.engine.targets import Target
from hostactors.util.errors import RefusedError

#: The parser validates little, so a malformed tag can surface as any of these.
_PARSE_ERRORS = (ValueError, LookupError, TypeError, OverflowError, m3u8.ParseError)
_NON_VIDEO_CODECS = ("mp4a", "ac-3", "ec-3", "ac-4", "opus", "flac", "alac", "mp3", "dts", "wvtt", "stpp")
_DRM_KEY_TAG = re.compile(r'#EXT-X-KEY:.*\bKEYFORMAT=(?!"?identity\b)')

_Attributes = dict[str, Any]


class Key(Struct, frozen=True):
    #: The key's URL, or the key itself if the playlist has it in a `data:` URL.
    source: Target | bytes
    iv: bytes


class Segment(Struct, frozen=True):
    target: Target
    #: The start and the exclusive end, if the segment is a byte range of its file.
    byte_range: tuple[int, int] | None
    key: Key | None
    sequence: int = 0
    duration_seconds: float = 0
    #: The initialization section (`EXT-X-MAP`) that is needed to decode this segment.
    init_section: Segment | None = None
    #: Whether timestamps or encoding parameters may differ from those of the previous segment.
    starts_period: bool = False


class Playlist(Struct, frozen=True):
    target: Target
    segments: list[Segment]
    has_ended: bool
    target_duration_seconds: float


def load_renditions(session: DownloadSession, bandwidth_max: float | None) -> list[Playlist]:
    """Return the selected variant's playlist, followed by its audio playlist if that is separate."""
    target, audio_playlists = session.source_target, list[Playlist]()
    for _ in range(session.limits.playlist_depth_max):
        base, document = _fetch_document(session, target)
        if not document["playlists"]:
            return [_build_playlist(target, base, document), *audio_playlists]
        variant = _select_variant(document["playlists"], bandwidth_max)
        target = base.resolve_reference(variant["uri"])
        audio_uri = _select_audio_uri(document["media"], variant["stream_info"].get("audio"))
        if audio_uri and audio_uri != variant["uri"]:
            audio_playlists = [load_playlist(session, base.resolve_reference(audio_uri))]
    raise make_playlist_error(f"variants are nested deeper than {session.limits.playlist_depth_max} levels")


def load_playlist(session: DownloadSession, target: Target) -> Playlist:
    return _build_playlist(target, *_fetch_document(session, target))


def make_playlist_error(reason: str) -> RefusedError:
    return RefusedError("invalid_playlist", f"Cannot download the HLS playlist: {reason}.")


def _fetch_document(session: DownloadSession, target: Target) -> tuple[Target, _Attributes]:
    """Return the target after redirects, which is the base of relative URLs, and the parsed playlist."""
    base, body = session.read_body(target)
    content_validation.reject_html(body, base.origin.host)
    if not content_validation.is_playlist(body):
        raise make_playlist_error("it does not start with #EXTM3U")
    try:
        return base, m3u8.parse(body.decode("utf-8-sig", "replace"), custom_tags_parser=_is_redundant_key_tag)
    except _PARSE_ERRORS as error:
        raise make_playlist_error("an #EXT tag is malformed") from error


def _is_redundant_key_tag(line: str, line_number: int, document: _Attributes, state: _Attributes) -> bool:
    """Make the parser, which tracks only one key, skip a DRM alternative to the current AES-128 key."""
    return bool(_DRM_KEY_TAG.match(line)) and _is_supported_key(state["current_key"] or {})


def _is_supported_key(tag: _Attributes) -> bool:
    return tag.get("method") == "AES-128" and tag.get("keyformat", "identity") == "identity"


def _select_variant(variants: list[_Attributes], bandwidth_max: float | None) -> _Attributes:
    candidates = _filter_video_variants(variants) or variants
    within_limit = [
        variant for variant in candidates if bandwidth_max is None or _get_bandwidth(variant) <= bandwidth_max
    ]
    return max(within_limit, key=_get_bandwidth) if within_limit else min(candidates, key=_get_bandwidth)


def _filter_video_variants(variants: list[_Attributes]) -> list[_Attributes]:
    """Return the video `variants`. Without CODECS or RESOLUTION, classify a variant by its bandwidth."""
    video_bandwidth_min = min(
        (_get_bandwidth(variant) for variant in variants if _declares_video(variant)), default=0
    )
    return [
        variant
        for variant in variants
        if _declares_video(variant)
        or (not variant["stream_info"].get("codecs") and _get_bandwidth(variant) >= video_bandwidth_min)
    ]


def _declares_video(variant: _Attributes) -> bool:
    codecs = re.findall(r"[^,\s]+", variant["stream_info"].get("codecs", "").lower())
    has_video_codec = not all(codec.startswith(_NON_VIDEO_CODECS) for codec in codecs)
    return has_video_codec or variant["stream_info"].get("resolution", "0x0") != "0x0"


def _get_bandwidth(variant: _Attributes) -> float:
    return variant["stream_info"].get("bandwidth") or 0


def _select_audio_uri(renditions: list[_Attributes], group_id: str | None) -> str | None:
    group = [
        rendition
        for rendition in renditions
        if rendition.get("type") == "AUDIO" and rendition.get("group_id") == group_id
    ]
    return max(group, key=lambda rendition: rendition.get("default") == "YES").get("uri") if group else None


def _build_playlist(target: Target, base: Target, document: _Attributes) -> Playlist:
    segments: list[Segment] = []
    init_section, map_tag, previous_end, starts_period = None, None, 0, False
    try:
        for sequence, entry in enumerate(document["segments"], document["media_sequence"]):
            if "uri" not in entry and "parts" in entry:
                continue  # Low-Latency HLS lists the parts of the segment that is still being produced.
            key = _parse_key(base, entry.get("key"), sequence)
            starts_period |= entry["discontinuity"]
            if entry.get("init_section") != map_tag:
                map_tag, starts_period = entry["init_section"], starts_period or map_tag is not None
                # A map can be encrypted only by a key with an explicit IV. The parser does not report
                # which tag came first, so the downloader inspects the bytes.
                map_key = key if key and entry["key"].get("iv") else None
                map_range = _parse_byte_range(map_tag.get("byterange"), 0)
                init_section = Segment(base.resolve_reference(map_tag["uri"]), map_range, map_key)
            byte_range = _parse_byte_range(entry.get("byterange"), previous_end)
            previous_end = byte_range[1] if byte_range else 0
            if not entry["gap_tag"]:
                segment_target, duration = base.resolve_reference(entry["uri"]), entry.get("duration", 0)
                segments.append(
                    Segment(segment_target, byte_range, key, sequence, duration, init_section, starts_period)
                )
                starts_period = False
    except _PARSE_ERRORS as error:
        raise make_playlist_error("a segment entry is malformed") from error
    has_ended = document["is_endlist"] or document["playlist_type"] == "vod"
    return Playlist(target, segments, has_ended, document.get("targetduration", 1))


def _parse_byte_range(text: str | None, previous_end: int) -> tuple[int, int] | None:
    if not text:
        return None
    length, _, offset = text.strip('"').partition("@")
    start = int(offset) if offset else previous_end
    if start < 0 or int(length) <= 0:
        raise ValueError(text)
    return start, start + int(length)


def _parse_key(base: Target, tag: _Attributes | None, sequence: int) -> Key | None:
    if tag is None or tag.get("method", "NONE") == "NONE":
        return None
    if not _is_supported_key(tag):
        raise RefusedError("protected", "The stream is protected by DRM or sample encryption.")
    iv = (int(tag["iv"], 16) if tag.get("iv") else sequence).to_bytes(16)
    if not tag["uri"].startswith("data:"):
        return Key(base.resolve_reference(tag["uri"]), iv)
    with urllib.request.DataHandler().data_open(urllib.request.Request(tag["uri"])) as inline_key:
        return Key(inline_key.read(), iv)
