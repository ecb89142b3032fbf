import io
import re
import wave
from pathlib import Path

import pytest

from tests.support.fake_bilibili import DURATION_SECONDS, encode_audio
from tests.support.file_server import respond_with_status
from tests.support.waiting import wait_until


def start_transcription(bot, video):
    return bot.call_tool("transcribe_audio", sourceUrl=video.bvid)


def test_audio_is_transcribed_once_and_readable_only_by_its_owner(make_bot, site, services, openai):
    bot, video = make_bot(asrLanguage=" ZH "), site.add_video()
    job = start_transcription(bot, video)
    assert bot.wait_for_outcome(job) == ("completed", None)
    [upload] = openai.uploads
    assert (upload.fields["model"], upload.fields["languages[]"]) == ("gpt-transcribe", "zh")
    with wave.open(io.BytesIO(upload.data)) as wav:
        assert (wav.getnchannels(), wav.getsampwidth(), wav.getframerate()) == (1, 2, 16_000)
        assert round(wav.getnframes() / 16_000) == DURATION_SECONDS

    job_view = bot.call_tool("get_transcription", id=job["id"])
    assert (job_view["progress"], job_view["cacheExpiresAt"]) == (100, job_view["createdAt"] + 24 * 3_600_000)
    page = bot.call_tool("read_transcription", id=job["id"])
    [cue] = page["cues"]
    assert (page["timing"], page["language"], cue["text"], cue["startMs"]) == (
        "chunk",
        "en",
        "Upload <0>.",
        0,
    )
    assert cue["endMs"] == pytest.approx(1000 * DURATION_SECONDS, abs=100)
    with bot.open_session(chatId=5) as session:
        assert session.call_tool("read_transcription", id=job["id"])["error"] == "not_found"

    assert start_transcription(bot, video)["id"] == job["id"]
    [notification] = wait_until(lambda: services.telegram.list_notifications(job))
    assert notification["text"] == f"Transcription job {job['id']}: completed"
    assert (len(openai.uploads), services.telegram.upload_count, bot.list_files(job)) == (
        1,
        0,
        ["transcript.json"],
    )

    assert bot.host.send_command("save_job_file", id=job["id"], confirmed=True)["code"] != 1
    bot.save_settings(asrAllowExport=True)
    assert bot.call_tool("read_transcription", id=job["id"])["error"] == "not_ready"
    assert not bot.get_job(job)["canSave"]


def test_export_requires_confirmation(make_bot, site):
    bot = make_bot(asrAllowExport=True)
    job = bot.wait_for_job(start_transcription(bot, site.add_video("Talk")))
    assert bot.host.send_command("save_job_file", id=job["id"])["code"] != 1
    assert "--yes" in bot.host.run("bot", "jobs", "save", job["id"], check=False).stderr
    saved_path = Path(
        bot.host.run("bot", "jobs", "save", job["id"], "--format", "VTT", "--yes").stdout.strip()
    )
    assert saved_path == bot.host.downloads / "Talk.vtt"
    header, note, cue = saved_path.read_text().strip().split("\n\n")
    assert (header, note[:35]) == ("WEBVTT", "NOTE Each cue spans the audio chunk")
    assert re.fullmatch(r"1\n00:00:00.000 --> 00:00:06.0..\nUpload &lt;0&gt;.", cue)


@pytest.mark.parametrize(
    "unset_setting",
    [
        {"asrEnabled": False},
        {"asrTransferApproved": False},
        {"cookie": None},
        {"asrApiKey": None},
        {"asrCostPerMinute": 0},
    ],
)
def test_transcription_tools_require_all_their_settings(make_bot, unset_setting):
    with make_bot(**unset_setting).open_session() as session:
        assert not [tool for tool in session.tools if "transcription" in tool or "transcribe" in tool]


def test_video_without_verified_absence_of_subtitles_is_rejected(make_bot, site):
    bot, video = make_bot(), site.add_video()
    site.add_subtitles(video, "ai-zh", ["你好"])
    assert start_transcription(bot, video)["error"] == "subtitles_available"
    assert start_transcription(make_bot(cookie="SESSDATA=stale"), video)["error"] == "login_required"
    video.player["need_login_subtitle"] = True
    assert start_transcription(bot, video)["error"] == "login_required"
    assert bot.list_jobs() == []


def test_duration_above_the_setting_or_the_wav_limit_is_rejected(make_bot, site):
    assert start_transcription(make_bot(), site.add_video(seconds=301))["error"] == "duration_limit"
    permissive_bot = make_bot(asrMaxSeconds=3600, asrDailyMinutes=60)
    assert start_transcription(permissive_bot, site.add_video(seconds=653))["error"] == "duration_limit"


@pytest.mark.parametrize(
    "quota",
    [{"asrDailyJobs": 3}, {"asrDailyMinutes": 3}, {"asrCostPerMinute": 0.1, "asrDailyCost": 0.3}],
)
def test_cancelled_jobs_count_against_each_daily_quota(make_bot, site, quota):
    bot, video = make_bot(**{"asrDailyJobs": 9} | quota), site.add_video(seconds=60)
    video.files["audio"].stall_offset = 100
    for _ in range(3):
        assert (
            bot.call_tool("cancel_transcription", id=start_transcription(bot, video)["id"])["status"]
            == "cancelled"
        )
    assert start_transcription(bot, video)["error"] == "quota_exceeded"


def test_audio_longer_than_declared_is_not_uploaded(bot, site, openai):
    assert bot.wait_for_outcome(start_transcription(bot, site.add_video(audio=encode_audio(30)))) == (
        "failed",
        "invalid_video",
    )
    assert openai.uploads == []


@pytest.mark.parametrize(
    ("status_code", "code", "may_be_billed"),
    [
        (401, "transcription_failed", False),
        (500, "transcription_failed", True),
        (200, "invalid_response", True),
    ],
)
def test_failed_transcription_is_not_retried_and_releases_its_quota_only_if_rejected(
    make_bot, site, openai, status_code, code, may_be_billed
):
    bot = make_bot(asrCostPerMinute=10, asrDailyCost=1)
    openai.response_overrides[0] = respond_with_status(status_code, b'{"error": "upstream text"}')
    job = bot.wait_for_job(start_transcription(bot, site.add_video()))
    assert (job["status"], job["error"], len(openai.uploads)) == ("failed", code, 1)
    assert "upstream text" not in job["message"]
    assert ("may have charged" in job["message"]) == may_be_billed
    assert bot.call_tool("read_transcription", id=job["id"])["error"] == "not_ready"
    next_job = start_transcription(bot, site.add_video())
    assert next_job["error"] == ("quota_exceeded" if may_be_billed else None)


def test_response_after_cancellation_is_discarded(bot, site, services, openai):
    handler_breakpoint = openai.response_breakpoint = services.create_breakpoint()
    job = start_transcription(bot, site.add_video())
    handler_breakpoint.reached.wait()
    assert bot.call_tool("get_transcription", id=job["id"])["progress"] == 70
    assert bot.call_tool("cancel_transcription", id=job["id"])["status"] == "cancelled"
    handler_breakpoint.resumed.set()
    assert (bot.wait_for_outcome(job), bot.list_files(job)) == (("cancelled", "cancelled"), [])
