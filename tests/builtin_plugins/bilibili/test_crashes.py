"""Tests recovery from SIGKILL in each job status, with concurrent video and transcription jobs."""

import pytest

from tests.support.bilibili import ALL_FEATURES, BotClient, run_bilibili_host
from tests.support.sessions import is_running
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def host(tmp_path_factory, shared_services):
    with run_bilibili_host(tmp_path_factory.mktemp("crashes"), shared_services) as host:
        yield host


@pytest.fixture
def bot(host):
    return BotClient(host, **ALL_FEATURES)


def start_job_pair(bot, video):
    return [bot.call_tool(tool, sourceUrl=video.bvid) for tool in ("download_video", "transcribe_audio")]


def test_kill_while_downloading_fails_a_video_restarts_a_transcription_and_preserves_the_queue(
    bot, site, services
):
    blocked_video = site.add_video()
    blocked_video.files["audio"].stall_offset = 100
    video, transcription = start_job_pair(bot, blocked_video)
    queued_jobs = start_job_pair(bot, site.add_video("Next"))
    for job in (video, transcription):
        bot.wait_for_status(job, "downloading")
    assert [bot.get_job(job)["status"] for job in queued_jobs] == ["queued", "queued"]

    bot.host.kill()
    blocked_video.files["audio"].release()
    bot.host.start()
    assert bot.wait_for_outcome(video) == ("failed", "interrupted")
    assert [bot.wait_for_outcome(job) for job in (transcription, *queued_jobs)] == [("completed", None)] * 3
    wait_until(lambda: all(map(services.telegram.list_notifications, (video, transcription, queued_jobs[1]))))
    assert bot.list_files(video) == []

    # Another restart neither reruns a finished job nor repeats its notification.
    jobs, notifications = bot.list_jobs(), list(services.telegram.notifications)
    bot.host.kill()
    bot.host.start()
    assert bot.list_jobs() == jobs
    assert bot.call_tool("read_transcription", id=transcription["id"])["total"] == 1
    assert bot.list_files(queued_jobs[0]) == ["video.mp4"]
    assert services.telegram.notifications == notifications
    assert [upload.fields["caption"] for upload in services.telegram.videos] == ["Next"]
    assert (services.telegram.upload_count, len(services.openai.uploads)) == (1, 2)


def test_kill_terminates_ffmpeg_and_a_transcription_restarts_only_once(bot, site, services):
    ffmpeg = bot.host.ffmpeg
    ffmpeg.block_processes()
    video, transcription = start_job_pair(bot, site.add_video())
    bot.wait_for_status(video, "merging")
    for process_count in (2, 1):
        bot.wait_for_status(transcription, "converting")
        wait_until(lambda process_count=process_count: len(ffmpeg.get_blocked_pids()) == process_count)
        bot.host.kill()
        wait_until(lambda: not any(map(is_running, ffmpeg.get_blocked_pids())), "ffmpeg to exit")
        ffmpeg.block_processes()
        bot.host.start()
    ffmpeg.unblock_processes()
    assert bot.wait_for_outcome(video) == bot.wait_for_outcome(transcription) == ("failed", "interrupted")
    wait_until(
        lambda: bot.list_files(video) == bot.list_files(transcription) == [],
        "the deletion of the work directories",
    )
    assert (services.telegram.upload_count, services.openai.uploads) == (0, [])


@pytest.mark.parametrize("breakpoint_name", ["read_breakpoint", "response_breakpoint"])
def test_kill_while_sending_or_transcribing_never_repeats_the_request(bot, site, services, breakpoint_name):
    telegram, breakpoints = services.telegram, [services.create_breakpoint(), services.create_breakpoint()]
    setattr(telegram, breakpoint_name, breakpoints[0])
    services.openai.response_breakpoint = breakpoints[1]
    video, transcription = start_job_pair(bot, site.add_video("First"))
    for handler_breakpoint in breakpoints:
        handler_breakpoint.reached.wait()
    assert [bot.get_job(job)["status"] for job in (video, transcription)] == ["sending", "transcribing"]

    bot.host.kill()
    for handler_breakpoint in breakpoints:
        handler_breakpoint.resumed.set()
    bot.host.start()
    assert bot.wait_for_outcome(video) == ("delivery_unknown", "delivery_unknown")
    assert bot.wait_for_outcome(transcription) == ("failed", "interrupted_transcription")
    assert bot.host.run("bot", "jobs", "show", video["id"], "--wait", check=False).returncode == 4

    # The queues are FIFO, so a repeated request would precede the completion of these jobs.
    later_jobs = start_job_pair(bot, site.add_video("Later"))
    assert [bot.wait_for_outcome(job) for job in later_jobs] == [("completed", None)] * 2
    assert (telegram.upload_count, len(services.openai.uploads)) == (2, 2)
    assert [upload.fields["caption"] for upload in telegram.videos].count("First") <= 1
    assert len(telegram.list_notifications(video)) == len(telegram.list_notifications(transcription)) == 1
