"""Subtitle tracks. Bilibili returns an empty list to anonymous users, so "none" requires a valid login."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hostactors.builtin_plugins.bilibili import api
from hostactors.builtin_plugins.bilibili.videos import Video, truncate_title
from hostactors.limits.jobs import JOB_LIMITS
from hostactors.media_jobs.transcripts import Cue, Seconds, Transcript

SubtitleStatus = Literal["available", "none", "login_required", "authentication_unconfirmed"]

_SUBTITLE_HOSTS = ("aisubtitle.hdslb.com", "i0.hdslb.com", "i1.hdslb.com", "i2.hdslb.com")


class SubtitleTrack(Struct, frozen=True, rename={"language": "lan", "label": "lan_doc"}):
    language: str
    label: str = ""
    #: A signed URL, which is never returned to callers.
    subtitle_url: str = ""

    def to_json(self, reference: str) -> dict[str, str]:
        return {
            "reference": reference,
            "language": truncate_title(self.language),
            "label": truncate_title(self.label),
            "source": "platform_auto" if self.language.startswith("ai-") else "platform_cc",
        }


class _TrackList(Struct, frozen=True):
    subtitles: list[SubtitleTrack] | None = None


class _PlayerInfo(Struct, frozen=True):
    subtitle: _TrackList
    need_login_subtitle: bool = False


class _SubtitleLine(Struct, frozen=True, rename={"start": "from", "end": "to"}):
    start: Seconds
    end: Seconds
    content: str


class _SubtitleFile(Struct, frozen=True):
    body: Annotated[list[_SubtitleLine], Meta(max_length=JOB_LIMITS.cues_max)]


async def list_tracks(client: api.ApiClient, video: Video) -> tuple[SubtitleStatus, list[SubtitleTrack]]:
    query = {**video.link.id_query, "cid": str(video.part.cid)}
    player_info = await client.get_data("/x/player/wbi/v2", query, _PlayerInfo)
    if player_info.need_login_subtitle:
        return "login_required", []
    if tracks := player_info.subtitle.subtitles:
        # Bilibili can list a track without a URL. Sort those last, so that they are not the default.
        return "available", sorted(tracks, key=lambda track: not track.subtitle_url)
    if not client.has_cookie:
        return "authentication_unconfirmed", []
    return "none" if (await client.get_account()).is_login else "login_required", []


async def fetch_transcript(track: SubtitleTrack) -> Transcript:
    url = f"https:{track.subtitle_url}" if track.subtitle_url.startswith("//") else track.subtitle_url
    file = api.decode_body((await api.fetch_url(url, _SUBTITLE_HOSTS))[-1], _SubtitleFile)
    cues = [Cue.from_seconds(line.start, line.end, line.content) for line in file.body]
    return Transcript(truncate_title(track.language), cues)
