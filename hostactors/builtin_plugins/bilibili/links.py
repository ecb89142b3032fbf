"""Parsing of video IDs, video URLs and b23.tv short links."""

import re
from urllib.parse import parse_qs, urlsplit

from msgspec import Struct

from hostactors.builtin_plugins.bilibili import api
from hostactors.limits.jobs import BILIBILI_LIMITS
from hostactors.util.errors import RefusedError

_VIDEO_ID = r"(?P<id>(?i:bv)1[0-9A-Za-z]{9}|(?i:av)[1-9][0-9]{0,15})"
_URL_SUFFIX = r"/?(?P<suffix>[?#]\S*)?"
_VIDEO_URL = re.compile(rf"(?i:(https?://)?(www\.|m\.)?bilibili\.com/video/)?{_VIDEO_ID}{_URL_SUFFIX}", re.A)
_SHORT_URL = re.compile(rf"(?i:(https?://)?b23\.tv)/(?P<token>[0-9A-Za-z]{{1,64}}){_URL_SUFFIX}", re.A)
_SHORT_URL_HOST = "b23.tv"


class VideoLink(Struct, frozen=True):
    #: "BV1..." or "av...".
    video_id: str
    part_number: int = 1

    @property
    def url(self) -> str:
        return f"https://www.bilibili.com/video/{self.video_id}?p={self.part_number}"

    @property
    def id_query(self) -> dict[str, str]:
        return {"bvid": self.video_id} if self.video_id.startswith("BV") else {"aid": self.video_id[2:]}


class InvalidLinkError(RefusedError):
    def __init__(self, message: str) -> None:
        super().__init__("invalid_media_link", message)


def parse_link(text: str) -> VideoLink:
    match = _VIDEO_URL.fullmatch(text.strip())
    if match is None:
        raise InvalidLinkError("Expected a BV or av ID, a bilibili.com/video URL or a b23.tv link.")
    part_text, *extra_parts = parse_qs(urlsplit(match["suffix"] or "").query, keep_blank_values=True).get(
        "p", ["1"]
    )
    if (
        extra_parts
        or not re.fullmatch(r"[1-9][0-9]{0,3}", part_text)
        or int(part_text) > BILIBILI_LIMITS.part_number_max
    ):
        raise InvalidLinkError(
            f"The parameter p must be one integer from 1 to {BILIBILI_LIMITS.part_number_max}."
        )
    prefix = "BV" if match["id"][0] in "Bb" else "av"
    return VideoLink(prefix + match["id"][2:], int(part_text))


async def resolve_link(text: str) -> VideoLink:
    """Parse `text`. For a short link, read its redirect without a cookie, and do not follow it."""
    match = _SHORT_URL.fullmatch(text.strip())
    if match is None:
        return parse_link(text)
    reply = (await api.fetch_url(f"https://{_SHORT_URL_HOST}/{match['token']}", [_SHORT_URL_HOST]))[-1]
    location = reply.redirect_location
    if location is None:
        api.require_success(reply)
    if location is None or not _VIDEO_URL.fullmatch(location):
        raise InvalidLinkError("The short link does not redirect to a video.")
    return parse_link(location)
