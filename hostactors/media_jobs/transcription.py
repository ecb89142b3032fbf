"""A client for OpenAI-compatible `audio/transcriptions` endpoints.

Whisper-style models return timed segments for the entire file. OpenAI's `gpt-*transcribe` models return no
timestamps, so their audio is uploaded in chunks, and each chunk becomes one cue with that chunk's time range.
A request is resent only after a rejection, which is not billed.
"""

import re
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Annotated

import trio
from msgspec import Meta, Struct
from msgspec.structs import replace

from hostactors.downloads.engine.targets import Target
from hostactors.limits.jobs import JOB_LIMITS
from hostactors.media_jobs import http_client
from hostactors.media_jobs.audio_chunks import split_audio
from hostactors.media_jobs.errors import NotDeliveredError
from hostactors.media_jobs.rate_limits import RateLimitedError, retry_rate_limited
from hostactors.media_jobs.transcripts import Cue, Seconds, Transcript
from hostactors.session_plugins.text import truncate_utf16
from hostactors.util.errors import RefusedError

#: OpenAI shuts down the models in `_RETIRED_MODEL` on 2027-02-26, and names this one as their replacement.
_CURRENT_MODEL = "gpt-transcribe"
_RETIRED_MODEL = re.compile(r"whisper-1|gpt-4o-.*transcribe.*")
_UNTIMED_MODEL = re.compile(r"gpt-.*transcribe")
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_UNCERTAIN_LOGPROB = -1
_LANGUAGE_CHARS_MAX = 64
_HINTS_BY_STATUS = {
    400: "Check asrModel and asrLanguage.",
    401: "Check asrApiKey.",
    403: "Check asrApiKey.",
    404: "Check asrBaseUrl and asrModel.",
    429: "The account exceeded its rate limit or its credit.",
}


class TranscriptionConfig(Struct, frozen=True, kw_only=True):
    endpoint: Target
    api_key: str
    model: str
    language: str


class _Segment(Struct, frozen=True):
    start: Seconds
    end: Seconds
    text: str
    avg_logprob: float | None = None


class _VerboseResponse(Struct, frozen=True):
    segments: Annotated[list[_Segment], Meta(max_length=JOB_LIMITS.cues_max)]
    language: str | None = None


class _Language(Struct, frozen=True):
    code: str


class _Token(Struct, frozen=True):
    logprob: float | None = None


class _TextResponse(Struct, frozen=True):
    text: str
    languages: list[_Language] | None = None
    logprobs: list[_Token] | None = None


class _UnknownModelError(NotDeliveredError):
    pass


def parse_endpoint(base_url: str) -> Target | None:
    """Return the endpoint under `base_url`, or None unless that is HTTPS or loopback HTTP without a query."""
    # The host's admin configures this URL, so a local address is permitted.
    url = f"{base_url.rstrip('/')}/audio/transcriptions"
    target = http_client.parse_strict_url(url, "https", "http", public_only=False)
    if target is None or "?" in base_url or "#" in base_url:
        return None
    return target if target.origin.scheme == "https" or target.origin.host in _LOOPBACK_HOSTS else None


async def transcribe_file(config: TranscriptionConfig, wav_path: Path) -> Transcript:
    """Transcribe `wav_path`. If the service has removed a retired OpenAI model, use its replacement.

    Raise `NotDeliveredError` if nothing can have been billed, and `RefusedError` for any other failure.
    """
    transcribe = _transcribe_chunks if _UNTIMED_MODEL.search(config.model) else _transcribe_segments
    try:
        return await transcribe(config, wav_path)
    except _UnknownModelError:
        if not _RETIRED_MODEL.fullmatch(config.model):
            raise
    return await _transcribe_chunks(replace(config, model=_CURRENT_MODEL), wav_path)


async def _transcribe_segments(config: TranscriptionConfig, wav_path: Path) -> Transcript:
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "segment"}
    response = await _upload_audio(config, wav_path, fields | {"language": config.language}, _VerboseResponse)
    cues = [
        Cue.from_seconds(
            segment.start,
            segment.end,
            segment.text,
            uncertain=(segment.avg_logprob or 0) < _UNCERTAIN_LOGPROB,
        )
        for segment in response.segments
    ]
    return Transcript(response.language and truncate_utf16(response.language, _LANGUAGE_CHARS_MAX), cues)


async def _transcribe_chunks(config: TranscriptionConfig, wav_path: Path) -> Transcript:
    fields = {"response_format": "json", "language": config.language}
    if _CURRENT_MODEL in config.model:
        fields = {"response_format": "json", "languages[]": config.language, "include[]": "logprobs"}
    cues, language_counts = [], Counter[str]()
    for index, chunk in enumerate(await trio.to_thread.run_sync(split_audio, wav_path)):
        try:
            response = await _upload_audio(config, chunk.path, fields, _TextResponse)
        except NotDeliveredError as error:
            if index == 0:
                raise
            raise RefusedError(error.code, error.message) from None  # The earlier chunks were billed.
        if response.text.strip():
            mean_logprob = fmean([token.logprob or 0 for token in response.logprobs or ()] or [0])
            time_range = chunk.start_seconds, chunk.end_seconds
            cues.append(
                Cue.from_seconds(*time_range, response.text, uncertain=mean_logprob < _UNCERTAIN_LOGPROB)
            )
            language_counts.update(
                truncate_utf16(item.code, _LANGUAGE_CHARS_MAX) for item in response.languages or ()
            )
    return Transcript(max(language_counts, key=language_counts.__getitem__, default=None), cues, "chunk")


async def _upload_audio[T](
    config: TranscriptionConfig, wav_path: Path, fields: dict[str, str], response_type: type[T]
) -> T:
    """Post `wav_path` with the nonempty `fields`, and decode the response as `response_type`."""
    fields = {"model": config.model} | {name: value for name, value in fields.items() if value}
    form = http_client.Form(fields, http_client.Attachment("file", "audio.wav", "audio/wav", wav_path))
    headers = {"Authorization": f"Bearer {config.api_key}"}

    async def post_form() -> bytes:
        reply = await http_client.send_request(
            config.endpoint, JOB_LIMITS.transcribe_timeout_seconds, headers, form
        )
        if reply.status != 200:
            raise _make_status_error(reply)
        return reply.body

    if (response := http_client.decode_json(await retry_rate_limited(post_form), response_type)) is None:
        message = f"The transcription response is not valid {fields['response_format']}. Check asrModel."
        raise RefusedError("invalid_response", message)
    return response


def _make_status_error(reply: http_client.Reply) -> RefusedError:
    hint = _HINTS_BY_STATUS.get(reply.status, "")
    details = (
        "transcription_failed",
        f"The transcription service returned HTTP {reply.status}. {hint}".strip(),
    )
    if not 400 <= reply.status < 500:
        return RefusedError(*details)
    if reply.status == 429 and re.fullmatch(r"[0-9]{1,9}", delay := reply.headers.get("Retry-After", "")):
        return RateLimitedError(*details, int(delay))
    if reply.status in (404, 410) or re.search(rb'"model_not_found"|"param": *"model"', reply.body):
        return _UnknownModelError(*details)
    return NotDeliveredError(*details)
