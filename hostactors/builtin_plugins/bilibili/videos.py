"""Video metadata.

Bilibili blocks the `view` endpoint for some networks outside mainland China. The fallbacks are the video's
HTML page, which embeds the same object, and then `pagelist`, which returns only the parts.
"""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from hostactors.builtin_plugins.bilibili import api
from hostactors.builtin_plugins.bilibili.api import ApiClient, InvalidResponseError, RiskControlError
from hostactors.builtin_plugins.bilibili.links import InvalidLinkError, VideoLink, resolve_link
from hostactors.limits.jobs import BILIBILI_LIMITS
from hostactors.session_plugins.text import get_utf16_length, truncate_utf16
from hostactors.util.errors import RefusedError

Bvid = Annotated[str, Meta(pattern=r"^BV1[0-9A-Za-z]{9}\Z")]
SafeInteger = Annotated[int, Meta(ge=0, lt=2**53)]
DurationSeconds = Annotated[int, Meta(ge=0, le=10**8)]
UnixSeconds = Annotated[int, Meta(ge=0, le=10**11)]

_INITIAL_STATE = re.compile(r"window\.__INITIAL_STATE__\s*=\s*")


class VideoPart(Struct, frozen=True, rename={"number": "page", "title": "part"}):
    number: int
    cid: SafeInteger
    title: str
    duration: DurationSeconds


class _Uploader(Struct, frozen=True):
    mid: SafeInteger
    name: str


class _Rights(Struct, frozen=True):
    download: int = 0


class VideoMetadata(Struct, frozen=True):
    aid: SafeInteger
    bvid: Bvid
    title: str
    desc: str
    duration: DurationSeconds
    pubdate: UnixSeconds
    owner: _Uploader
    pages: list[VideoPart]
    rights: _Rights = _Rights()


class Video(Struct, frozen=True):
    """One part of a Bilibili video, with the metadata of the whole video."""

    link: VideoLink
    part: VideoPart
    parts: list[VideoPart]
    #: None if only `pagelist` was available.
    metadata: VideoMetadata | None

    @property
    def id(self) -> str:
        return f"{self.link.video_id}:{self.part.number}"

    @property
    def title(self) -> str:
        """Return the upload's title, followed by the part's if there are several parts."""
        if self.metadata is None:
            return truncate_title(self.part.title)
        suffix = f" (P{self.part.number} {self.part.title})" if len(self.parts) > 1 else ""
        return truncate_title(self.metadata.title + suffix)

    def matches_duration(self, seconds: float) -> bool:
        return abs(seconds - self.part.duration) <= BILIBILI_LIMITS.duration_tolerance_seconds

    def to_json(self, reference: str) -> dict[str, object]:
        return {
            "platform": "bilibili",
            "videoReference": reference,
            "url": self.link.url,
            **(_format_metadata(self.metadata) if self.metadata else {"metadataUnavailable": True}),
            "selectedPart": self.part.number,
            "parts": [
                {"part": part.number, "title": truncate_title(part.title), "durationSeconds": part.duration}
                for part in self.parts[: BILIBILI_LIMITS.listed_parts_max]
            ],
            "partCount": len(self.parts),
            "partsTruncated": len(self.parts) > BILIBILI_LIMITS.listed_parts_max,
        }


def _format_metadata(metadata: VideoMetadata) -> dict[str, object]:
    uploader = metadata.owner
    return {
        "aid": metadata.aid,
        "bvid": metadata.bvid,
        "title": truncate_title(metadata.title),
        "description": truncate_utf16(metadata.desc, BILIBILI_LIMITS.description_chars_max),
        "descriptionTruncated": get_utf16_length(metadata.desc) > BILIBILI_LIMITS.description_chars_max,
        "author": {
            "id": uploader.mid,
            "name": truncate_title(uploader.name),
            "url": f"https://space.bilibili.com/{uploader.mid}",
        },
        "durationSeconds": metadata.duration,
        "publishedAt": format_timestamp(metadata.pubdate),
    }


def truncate_title(text: str) -> str:
    return truncate_utf16(text, BILIBILI_LIMITS.title_chars_max)


def format_timestamp(unix_seconds: int) -> str:
    return datetime.fromtimestamp(unix_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


async def fetch_video(client: ApiClient, link_text: str) -> Video:
    """Fetch the video part that `link_text` identifies. Raise `InvalidLinkError` if there is no such part."""
    link = await resolve_link(link_text)
    metadata: VideoMetadata | None
    try:
        metadata = await client.get_data("/x/web-interface/view", link.id_query, VideoMetadata)
    except RiskControlError:
        metadata = await _fetch_embedded_metadata(link)
    if metadata is None:
        parts = await client.get_data("/x/player/pagelist", link.id_query, list[VideoPart])
    elif link.video_id in (metadata.bvid, f"av{metadata.aid}"):
        link, parts = VideoLink(metadata.bvid, link.part_number), metadata.pages
    else:
        raise InvalidResponseError
    part = next((part for part in parts if part.number == link.part_number), None)
    if part is None:
        raise InvalidLinkError(f"The parameter p is {link.part_number}, but the part count is {len(parts)}.")
    return Video(link, part, parts, metadata)


async def _fetch_embedded_metadata(link: VideoLink) -> VideoMetadata | None:
    with suppress(RefusedError, ValueError, KeyError, TypeError, RecursionError):
        html = (await api.fetch_url(link.url, ["www.bilibili.com"]))[-1].body.decode()
        if match := _INITIAL_STATE.search(html):
            state, _ = json.JSONDecoder().raw_decode(html, match.end())
            return msgspec.convert(state["videoData"], VideoMetadata)
    return None
