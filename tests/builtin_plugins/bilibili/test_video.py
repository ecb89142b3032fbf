import hashlib
import json
import subprocess
from pathlib import Path

import msgspec
import pytest

from hostactors.builtin_plugins.bilibili.streams import DashStream
from tests.support.bilibili import ADMIN_ACTOR
from tests.support.fake_bilibili import DURATION_SECONDS, encode_large_video, encode_video
from tests.support.file_server import File, respond_with_redirect
from tests.support.media import probe_media
from tests.support.services import send_telegram_error
from tests.support.waiting import wait_until

JOB_TOOLS = {"download_video", "get_video_download", "cancel_video_download"}
JOB_TOOLS |= {"transcribe_audio", "get_transcription", "read_transcription", "cancel_transcription"}


def start_download(bot, video):
    return bot.call_tool("download_video", sourceUrl=video.bvid)


def start_blocked_download(bot, site):
    """Start a job that blocks in `downloading` until the audio file is released. Return it and its video."""
    video = site.add_video()
    video.files["audio"].stall_offset = 100
    job = start_download(bot, video)
    bot.wait_for_status(job, "downloading")
    return job, video


def probe_codecs(path):
    command = ["ffprobe", "-v", "error", "-show_entries", "stream=codec_name,height", "-of", "json", path]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["streams"]


def test_best_stream_within_the_size_limit_is_sent_after_the_session_closes(
    make_bot, site, telegram, tmp_path
):
    bot = make_bot(downloadMaxMb=1)
    streams = {90: encode_video(), 180: encode_video("320x180"), 720: b"too large", 360: b"HEVC"}
    video = site.add_video('"猫" <b>\r\n--x', streams=streams)
    video.playback["dash"]["video"][2]["size"] = 900_000
    video.playback["dash"]["video"][3]["codecs"] = "hev1.1.6.L120.90"
    job = start_download(bot, video)
    assert (job["status"], job["sourceUrl"]) == ("queued", f"https://www.bilibili.com/video/{video.bvid}?p=1")

    assert bot.wait_for_outcome(job) == ("completed", None)
    [upload] = telegram.videos
    assert upload.fields == {
        "chat_id": str(ADMIN_ACTOR["chatId"]),
        "message_thread_id": "7",
        "caption": '"猫" <b>\r\n--x',
        "duration": "6",
        "width": "320",
        "height": "180",
        "supports_streaming": "true",
        "filename": "video.mp4",
        "type": "video/mp4",
    }
    (path := tmp_path / "upload.mp4").write_bytes(upload.data)
    assert probe_media(path) == (["audio", "video"], DURATION_SECONDS)
    assert probe_codecs(path) == [{"codec_name": "h264", "height": 180}, {"codec_name": "aac"}]
    assert upload.data.index(b"moov") < upload.data.index(b"mdat")

    job_view = bot.call_tool("get_video_download", id=job["id"])
    assert (job_view["messageId"], job_view["bytes"], job_view["artifactId"]) == (101, len(upload.data), None)
    assert job_view["cacheExpiresAt"] - job_view["updatedAt"] == pytest.approx(30 * 60_000, abs=60_000)
    assert bot.list_files(job) == ["video.mp4"]
    assert telegram.list_notifications(job) == []


def test_sending_45_mb_adds_under_20_mib_of_memory(make_bot, site, telegram):
    video = site.add_video(streams={90: encode_large_video(45_000_000)})
    assert make_bot(downloadMaxMb=50).measure_delivery_mib(video) < 20
    assert len(telegram.videos[0].data) >= 45_000_000


def test_bot_without_a_token_retains_the_video_as_an_artifact(make_bot, site, services):
    bot = make_bot(token=None)
    job = bot.wait_for_job(start_download(bot, site.add_video()))
    artifact = bot.host.run_command("get_artifact", id=job["artifactId"])
    artifact_path = Path(artifact["output"])
    assert (artifact["status"], artifact["expiresAt"]) == ("available", job["cacheExpiresAt"])
    assert artifact["sha256"] == hashlib.sha256(artifact_path.read_bytes()).hexdigest()
    assert probe_media(artifact_path) == (["audio", "video"], DURATION_SECONDS)
    assert "api.telegram.org" not in services.get_requested_hosts()

    bot.host.run_command("remove_bot", bot=bot.name)
    wait_until(lambda: not artifact_path.parent.exists(), "the deletion of the removed Bot's file")


def test_cli_download_is_saved_instead_of_sent(bot, site, services):
    host, video = bot.host, site.add_video("../My: video")
    process = host.run("call", "bilibili", "download_video", f"sourceUrl={video.bvid}", "--bot", bot.name)
    job_id = json.loads(process.stdout)["id"]
    assert "completed" in host.run("bot", "jobs", "show", job_id, "--wait").stdout
    assert job_id in host.run("bot", "jobs", "list", "--bot", bot.name).stdout
    saved_path = Path(host.run("bot", "jobs", "save", job_id).stdout.strip())
    assert saved_path == host.downloads / "My_ video.mp4"
    assert probe_media(saved_path) == (["audio", "video"], DURATION_SECONDS)
    assert host.run("bot", "jobs", "cancel", job_id, check=False).returncode == 1
    assert "api.telegram.org" not in services.get_requested_hosts()


def test_rejected_request_exits_1_and_is_recorded_as_a_confirmed_failure(bot, site):
    video = site.add_video()
    video.playback["is_drm"] = True
    arguments = ("call", "bilibili", "download_video", f"sourceUrl={video.bvid}", "--bot", bot.name)
    process = bot.host.run(*arguments, check=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert "(drm_protected). The video is protected by DRM. It changed nothing" in process.stderr
    execution = bot.host.run_command("get_plugin_execution", id=process.stderr.split()[-1].rstrip("."))
    outcome = execution["state"], execution["errorCode"], execution["certainty"]
    assert outcome == ("failed", "drm_protected", "confirmed")


def test_job_tools_require_an_admin_with_write_access(make_bot, site):
    bot, video = make_bot(), site.add_video()
    read_only_tools = {"get_video_download", "get_transcription", "read_transcription"}
    for actor, expected_tools in [
        ({"isAdmin": False}, set()),
        ({"userId": None}, set()),
        ({"readOnly": True}, read_only_tools),
    ]:
        with bot.open_session(**actor) as session:
            assert JOB_TOOLS & set(session.tools) == expected_tools
            for tool in ("download_video", "transcribe_audio"):
                assert session.call_tool(tool, sourceUrl=video.bvid)["error"] == "unknown_tool"
    assert bot.list_jobs() == []
    for settings in ({"downloadEnabled": False}, {"cookie": None}):
        with make_bot(**settings).open_session() as session:
            assert "download_video" not in session.tools


def test_job_is_hidden_from_other_chats_topics_users_and_bots(make_bot, site):
    bot = make_bot()
    job, _ = start_blocked_download(bot, site)
    other_actors = [{"chatId": 5}, {"threadId": 8}, {"threadId": None}, {"userId": 43}]
    for caller, actor in [*((bot, actor) for actor in other_actors), (make_bot(), {})]:
        with caller.open_session(**actor) as session:
            for tool in ("get_video_download", "cancel_video_download"):
                assert session.call_tool(tool, id=job["id"]) == session.call_tool(tool, id="0" * 32)
                assert session.call_tool(tool, id=job["id"])["error"] == "not_found"
    assert bot.call_tool("cancel_transcription", id=job["id"])["error"] == "not_found"
    automation_token = bot.host.session["token"]
    assert bot.host.send_command("cancel_job", token=automation_token, id=job["id"])["code"] != 1
    assert bot.get_job(job)["status"] == "downloading"


@pytest.mark.parametrize("tool", ["download_video", "transcribe_audio"])
def test_destination_path_and_cookie_arguments_are_rejected(bot, site, services, tool):
    video = site.add_video()
    for extra_arguments in (
        {"chatId": 5},
        {"chat_id": 5},
        {"threadId": 1},
        {"path": "v.mp4"},
        {"cookie": "SESSDATA=x"},
    ):
        assert bot.call_tool(tool, sourceUrl=video.bvid, **extra_arguments)["error"] == "invalid_arguments"
    assert bot.call_tool(tool, sourceUrl="https://elsewhere.test/v.mp4")["error"] == "invalid_source"
    assert (bot.list_jobs(), services.server.seen) == ([], [])


@pytest.mark.parametrize(
    ("view", "playback", "code"),
    [
        ({"rights": {"download": 0}}, {}, "download_forbidden"),
        ({}, {"is_preview": 1}, "preview_only"),
        ({}, {"timelength": 3000}, "preview_only"),
        ({}, {"is_drm": True}, "drm_protected"),
        ({}, {"drm_tech_type": 2}, "drm_protected"),
        ({}, {"is_live": True}, "live_stream"),
        ({}, {"live_status": 1}, "live_stream"),
        ({}, {"dash": {"video": [], "audio": None}}, "invalid_video"),
    ],
)
def test_restricted_video_is_rejected_with_its_error_code(bot, site, services, view, playback, code):
    video = site.add_video()
    video.view |= view
    video.playback |= playback
    for tool in ("download_video", "transcribe_audio"):
        assert bot.call_tool(tool, sourceUrl=video.bvid)["error"] == code
    assert (bot.list_jobs(), services.get_requested_hosts()) == ([], {"api.bilibili.com"})


@pytest.mark.parametrize(
    ("settings", "size", "code"),
    [
        ({"downloadMaxSeconds": 5}, 0, "duration_limit"),
        ({}, 41_000_000, "source_too_large"),
        ({"downloadMaxMb": 200}, 46_000_000, "source_too_large"),
        ({"downloadCacheMb": 91}, 0, "cache_budget_too_small"),
        ({"downloadMinFreeMb": 10**9}, 0, "insufficient_disk_space"),
        ({"cookie": "SESSDATA=stale"}, 0, "login_required"),
    ],
)
def test_request_above_a_limit_creates_no_job(make_bot, site, settings, size, code):
    bot, video = make_bot(**settings), site.add_video()
    video.playback["dash"]["video"][0]["size"] = size
    assert start_download(bot, video)["error"] == code
    assert bot.list_jobs() == []


def test_error_message_names_the_setting_or_the_bot(make_bot, site):
    bot, video = make_bot(downloadMaxSeconds=6, cookie="SESSDATA=stale"), site.add_video()
    assert "downloadMaxSeconds allows 6" in start_download(bot, site.add_video(seconds=7))["message"]
    assert f"Bot {bot.name} with the plugin login command" in start_download(bot, video)["message"]


def test_duplicate_request_returns_the_same_job_and_cancelled_jobs_count(make_bot, site, telegram):
    bot = make_bot(downloadDailyJobs=2)
    running_job, video = start_blocked_download(bot, site)
    assert bot.call_tool("download_video", sourceUrl=f"av{video.view['aid']}")["id"] == running_job["id"]
    queued_job = start_download(bot, site.add_video())
    assert bot.get_job(queued_job)["status"] == "queued"
    for job in (queued_job, running_job):
        assert bot.call_tool("cancel_video_download", id=job["id"])["status"] == "cancelled"
        assert bot.list_files(job) == []
    assert start_download(bot, video)["error"] == "quota_exceeded"
    with bot.open_session(userId=43) as session:
        assert session.call_tool("download_video", sourceUrl=video.bvid)["status"] == "queued"
    assert telegram.upload_count == 0


def test_unfinished_job_reserves_cache_space(make_bot, site):
    bot = make_bot(downloadCacheMb=100)
    job, _ = start_blocked_download(bot, site)
    assert start_download(bot, site.add_video())["error"] == "cache_capacity"
    bot.call_tool("cancel_video_download", id=job["id"])
    assert start_download(bot, site.add_video())["status"] == "queued"


@pytest.mark.parametrize(
    ("make_route", "code"),
    [
        (lambda: File(encode_large_video(1_200_000)), "file_too_large"),
        (lambda: File(b"\0ffconcat version 1.0\nfile other.mp4\n"), "invalid_video"),
        (lambda: File(encode_video(codec="mpeg4")), "invalid_video"),
        (lambda: File(encode_video(seconds=12)), "invalid_video"),
        (lambda: respond_with_redirect("/upos-other.bilivideo.com/v.m4s"), "download_failed"),
    ],
)
def test_stream_that_differs_from_its_metadata_is_not_sent(make_bot, site, services, make_route, code):
    bot, video = make_bot(downloadMaxMb=1), site.add_video()
    video.files[90] = make_route()
    job = start_download(bot, video)
    assert bot.wait_for_outcome(job) == ("failed", code)
    [notification] = wait_until(lambda: services.telegram.list_notifications(job))
    text = f"Video job {job['id']}: failed ({code})"
    assert notification == {"chat_id": str(ADMIN_ACTOR["chatId"]), "message_thread_id": "7", "text": text}
    assert (services.telegram.upload_count, bot.list_files(job)) == (0, [])
    assert "upos-other.bilivideo.com" not in services.get_requested_hosts()


def test_only_allowed_cdn_hosts_are_requested_in_order(bot, site, services):
    video = site.add_video()
    stream = video.playback["dash"]["video"][0]
    disallowed_urls = [
        "https://a.mcdn.bilivideo.cn:8082/v",
        "http://a.bilivideo.com/v",
        "https://bilivideo.com.test/v",
        "https://other.akamaized.net/v",
    ]
    stream["backupUrl"] = [*disallowed_urls, "https://gone.bilivideo.cn/v", stream["baseUrl"]]
    stream["baseUrl"] = stream["base_url"] = "https://elsewhere.test/v"
    targets = msgspec.convert(stream, DashStream).list_targets()
    assert [target.url for target in targets] == stream["backupUrl"][-2:]
    assert bot.wait_for_outcome(start_download(bot, video)) == ("completed", None)
    media_hosts = services.get_requested_hosts() - {"api.bilibili.com", "api.telegram.org"}
    assert media_hosts == {
        "gone.bilivideo.cn",
        "upos-sz-mirror.bilivideo.com",
        "upos-hz-mirrorakam.akamaized.net",
    }


def close_connection(request):
    request.close_connection = True


@pytest.mark.parametrize(
    ("route", "outcome"),
    [
        (lambda request: send_telegram_error(request, 403), ("failed", "telegram_refused")),
        (close_connection, ("delivery_unknown", "delivery_unknown")),
    ],
)
def test_only_an_explicit_rejection_fails_the_job_and_nothing_is_resent(bot, site, telegram, route, outcome):
    telegram.response_override = route
    job = start_download(bot, site.add_video())
    assert bot.wait_for_outcome(job) == outcome
    assert len(wait_until(lambda: telegram.list_notifications(job))) == 1
    assert (telegram.upload_count, bot.list_files(job)) == (1, [])


def test_sending_job_is_neither_stopped_nor_duplicated(bot, site, services, telegram):
    handler_breakpoint = telegram.response_breakpoint = services.create_breakpoint()
    job = start_download(bot, video := site.add_video())
    handler_breakpoint.reached.wait()
    assert bot.call_tool("cancel_video_download", id=job["id"])["status"] == "sending"
    assert not bot.get_job(job)["canCancel"]
    bot.save_settings(downloadDailyJobs=9)
    assert start_download(bot, video)["id"] == job["id"]
    bot.save_settings(enabled=False)
    handler_breakpoint.resumed.set()
    assert bot.wait_for_outcome(job) == ("completed", None)


def test_cancellation_while_merging_sends_nothing(bot, site, telegram):
    bot.host.ffmpeg.block_processes()
    job = start_download(bot, site.add_video())
    bot.wait_for_status(job, "merging")
    assert bot.host.run_command("cancel_job", id=job["id"])["status"] == "cancelled"
    assert (telegram.upload_count, bot.list_files(job)) == (0, [])


def demote_user(bot):
    with bot.open_session(isAdmin=False):
        pass


@pytest.mark.parametrize(
    ("apply_change", "code"),
    [
        (lambda bot: bot.save_settings(downloadDailyJobs=9), "configuration_changed"),
        (lambda bot: bot.host.run_command("set_telegram_token", bot=bot.name), "configuration_changed"),
        (lambda bot: bot.set_token("1:another-bot"), "configuration_changed"),
        (demote_user, "forbidden"),
    ],
)
def test_job_fails_when_its_authorization_changes(bot, site, telegram, apply_change, code):
    running_job, video = start_blocked_download(bot, site)
    queued_job = start_download(bot, site.add_video())
    apply_change(bot)
    video.files["audio"].release()
    assert bot.wait_for_outcome(running_job) == bot.wait_for_outcome(queued_job) == ("failed", code)
    assert telegram.upload_count == 0


def test_video_is_revalidated_when_its_job_starts(bot, site, telegram):
    running_job, _ = start_blocked_download(bot, site)
    replaced_video, protected_video = site.add_video(), site.add_video()
    jobs = [start_download(bot, replaced_video), start_download(bot, protected_video)]
    replaced_video.view["pages"][0]["cid"] += 1
    protected_video.playback["is_drm"] = True
    bot.call_tool("cancel_video_download", id=running_job["id"])
    assert list(map(bot.wait_for_outcome, jobs)) == [
        ("failed", "source_changed"),
        ("failed", "drm_protected"),
    ]
    assert telegram.upload_count == 0


def test_streams_without_an_allowed_host_are_not_reported_as_a_missing_codec(bot, site):
    video = site.add_video()
    video.playback["dash"]["video"][0] |= {"baseUrl": "https://a.mcdn.bilivideo.cn:8082/v", "base_url": ""}
    result = start_download(bot, video)
    assert (result["error"], "allowed CDN host" in result["message"]) == ("download_failed", True)


def test_video_is_posted_once_after_a_rate_limit_and_a_supergroup_upgrade(bot, site, telegram):
    telegram.rate_limit_delays = [0]
    telegram.migrated_chats = {ADMIN_ACTOR["chatId"]: -1009}
    job = bot.wait_for_job(start_download(bot, site.add_video()))
    assert (job["status"], job["messageId"], telegram.upload_count) == ("completed", 101, 3)
    assert [upload.fields["chat_id"] for upload in telegram.videos] == ["-1009"]
    assert "chat -1009" in job["message"]
