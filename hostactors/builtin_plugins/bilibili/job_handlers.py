"""The steps of video and transcription jobs.

A job stores no cookie or signed URL, and may be queued for an hour. Its handler therefore fetches the video
again, and verifies that it is the one that was admitted.
"""

import msgspec
import trio

from hostactors.builtin_plugins.bilibili import media, streams
from hostactors.builtin_plugins.bilibili.api import ApiClient
from hostactors.builtin_plugins.bilibili.settings import Settings
from hostactors.builtin_plugins.bilibili.videos import Video, fetch_video
from hostactors.limits.jobs import JOB_LIMITS
from hostactors.media_jobs import telegram
from hostactors.media_jobs.admission import require_free_space
from hostactors.media_jobs.runner import JobResult, JobRunner
from hostactors.media_jobs.transcription import transcribe_file
from hostactors.util.clock import now_ms
from hostactors.util.data_directory import write_private_file
from hostactors.util.errors import RefusedError


async def handle_job(runner: JobRunner) -> JobResult:
    job, instance = runner.job, runner.authorizer.reauthorize_job(runner.job)
    settings = Settings.from_configuration(instance.get_configuration())
    client = ApiClient(settings.parse_cookies(), instance.bot.name)
    video = await fetch_video(client, job.source_url)
    if (video.part.cid, video.part.duration) != (job.media_id, job.duration_seconds):
        raise RefusedError(
            "source_changed", "The video was replaced after the job was queued. Start a new job."
        )
    handler = _deliver_video if job.kind == "video" else _transcribe_audio
    return await handler(runner, settings, client, video)


async def _deliver_video(runner: JobRunner, settings: Settings, client: ApiClient, video: Video) -> JobResult:
    job, directory, free_bytes_min = runner.job, runner.work_directory, settings.video_quota.free_bytes_min
    bytes_max = settings.get_video_bytes_max(for_telegram=job.telegram_bot is not None)
    audio_stream, video_stream = await streams.select_stream_pair(client, video, bytes_max)
    require_free_space(directory, job.reserved_bytes + free_bytes_min)
    audio_file = await media.download_stream(audio_stream, directory / "audio", bytes_max)
    video_file = await media.download_stream(video_stream, directory / "video", bytes_max - audio_file.size)

    require_free_space(directory, video_file.size + audio_file.size + free_bytes_min)
    await runner.set_status("merging")
    mp4_file, duration = await media.merge_streams(video_file, audio_file, directory / "merged", bytes_max)
    _validate_duration(video, duration)
    await trio.Path(mp4_file.path).rename(runner.result_path)

    runner.authorizer.reauthorize_job(job)
    message_id = message = None
    if token := runner.authorizer.get_telegram_token(job):
        await runner.set_status("sending")
        sent_message = await telegram.send_video(
            token, job, runner.result_path, width=video_stream.width, height=video_stream.height
        )
        message_id = sent_message.message_id
        if sent_message.chat_id != job.chat_id:
            message = f"The group was upgraded to a supergroup. The video is in chat {sent_message.chat_id}."
    expires_at = now_ms() + 60_000 * settings.download_cache_minutes
    return JobResult(
        size=mp4_file.size,
        sha256=mp4_file.sha256,
        kept_until=expires_at,
        message_id=message_id,
        message=message,
    )


async def _transcribe_audio(
    runner: JobRunner, settings: Settings, client: ApiClient, video: Video
) -> JobResult:
    job, directory = runner.job, runner.work_directory
    stream = await streams.select_audio_stream(client, video, JOB_LIMITS.wav_bytes_max)
    require_free_space(directory, job.reserved_bytes)
    audio_file = await media.download_stream(stream, directory / "audio", JOB_LIMITS.wav_bytes_max)

    await runner.set_status("converting")
    wav_path, duration = await media.convert_to_wav(audio_file, directory / "wav", video.part.duration)
    _validate_duration(video, duration)
    await trio.Path(audio_file.path).unlink()  # Its share of `reserved_bytes` is needed for the chunks.

    await runner.set_status("transcribing")
    content = msgspec.json.encode(await transcribe_file(settings.get_transcription_config(), wav_path))
    await trio.to_thread.run_sync(write_private_file, str(runner.result_path), content)
    return JobResult(
        size=len(content), kept_until=job.created_at + 1000 * JOB_LIMITS.transcript_retention_seconds
    )


def _validate_duration(video: Video, duration_seconds: float) -> None:
    """Raise `invalid_video` unless the media has the duration that its limits and cost were based on."""
    if not video.matches_duration(duration_seconds):
        message = f"The media duration is {duration_seconds:.0f} s, expected {video.part.duration} s."
        raise RefusedError("invalid_video", message)
