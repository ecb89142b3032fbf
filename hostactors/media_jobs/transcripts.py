"""Timed text from subtitles or a transcription: pagination, and rendering as SRT or WebVTT."""

from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
import trio
from msgspec import Meta, Struct

from hostactors.contract.arguments import Arguments
from hostactors.limits.jobs import JOB_LIMITS
from hostactors.session_plugins.text import get_utf16_length, truncate_utf16

Seconds = Annotated[float, Meta(ge=0, le=10**7)]
SubtitleFormat = Literal["srt", "vtt"]

_MARKUP_ESCAPES = {
    "vtt": str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"}),
    # SRT has no escape syntax.
    "srt": str.maketrans({"<": "‹", ">": "›"}),
}
_CHUNK_TIMING_NOTE = "NOTE Each cue spans the audio chunk that contains its speech, not the speech alone."


class Cue(Struct, frozen=True, rename="camel", omit_defaults=True):
    start_ms: int
    end_ms: int
    text: str
    uncertain: bool = False

    @classmethod
    def from_seconds(cls, start: float, end: float, text: str, *, uncertain: bool = False) -> Self:
        return cls(round(1000 * start), round(1000 * max(start, end)), text.strip(), uncertain)


class Transcript(Struct, frozen=True):
    language: str | None
    cues: list[Cue]
    #: "segment" if the source timed each cue. "chunk" if a cue spans the audio chunk that was uploaded.
    timing: Literal["segment", "chunk"] = "segment"


class PageRequest(Arguments, frozen=True, kw_only=True):
    offset: Annotated[int, Meta(ge=0, le=JOB_LIMITS.cues_max)] = 0
    limit: Annotated[int, Meta(ge=1, le=JOB_LIMITS.page_cues_max)] = 20
    query: Annotated[
        str, Meta(max_length=200, description="Only cues that contain this text, case-insensitively.")
    ] = ""


async def load_transcript(path: Path) -> Transcript:
    return msgspec.json.decode(await trio.Path(path).read_bytes(), type=Transcript)


def get_page(transcript: Transcript, request: PageRequest) -> dict[str, object]:
    """Return one page of the cues that match `request.query`. `offset` and `total` count matches.

    A cue is truncated only if it alone exceeds the page's character limit.
    """
    query = request.query.strip().casefold()
    matches = [(index, cue) for index, cue in enumerate(transcript.cues) if query in cue.text.casefold()]
    cues: list[dict[str, object]] = []
    remaining_chars = JOB_LIMITS.page_chars_max
    for index, cue in matches[request.offset : request.offset + request.limit]:
        if cues and get_utf16_length(cue.text) > remaining_chars:
            break
        cues.append(
            {"cueIndex": index, **msgspec.to_builtins(cue), "text": truncate_utf16(cue.text, remaining_chars)}
        )
        remaining_chars -= get_utf16_length(cue.text)
    next_offset = request.offset + len(cues)
    return {
        "language": transcript.language,
        "cues": cues,
        "offset": request.offset,
        "total": len(matches),
        "nextOffset": next_offset if next_offset < len(matches) else None,
        "hasMore": next_offset < len(matches),
        "textTruncated": remaining_chars < 0,
    }


def render_subtitles(transcript: Transcript, subtitle_format: SubtitleFormat) -> str:
    blocks, decimal_mark = [], ","
    if subtitle_format == "vtt":
        blocks = ["WEBVTT", _CHUNK_TIMING_NOTE] if transcript.timing == "chunk" else ["WEBVTT"]
        decimal_mark = "."
    for cue_number, cue in enumerate((cue for cue in transcript.cues if cue.text), 1):
        # Without line breaks and markup, the text cannot terminate its cue or inject another.
        text = " ".join(cue.text.split()).translate(_MARKUP_ESCAPES[subtitle_format])
        start, end = (_format_timestamp(time_ms, decimal_mark) for time_ms in (cue.start_ms, cue.end_ms))
        blocks.append(f"{cue_number}\n{start} --> {end}\n{text}")
    return "".join(f"{block}\n\n" for block in blocks)


def _format_timestamp(time_ms: int, decimal_mark: str) -> str:
    hours, minutes, seconds = time_ms // 3_600_000, time_ms // 60_000 % 60, time_ms // 1000 % 60
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{time_ms % 1000:03}"
