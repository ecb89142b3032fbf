from types import SimpleNamespace

import pytest
import trio

from hostactors.media_jobs import telegram
from hostactors.media_jobs.errors import NotDeliveredError
from hostactors.media_jobs.telegram import SentMessage
from hostactors.util.errors import RefusedError
from tests.support.file_server import respond_with_status
from tests.support.services import TELEGRAM_TOKEN, send_telegram_error


@pytest.fixture
def job():
    content = {
        "title": "🐱" * 1000,
        "duration_seconds": 60,
        "id": "1",
        "kind": "video",
        "status": "cancelled",
    }
    return SimpleNamespace(chat_id=5, thread_id=None, error=None, **content)


@pytest.fixture
def send_video(services, job, tmp_path):
    (path := tmp_path / "video.mp4").write_bytes(bytes(8_000_000))
    return lambda: telegram.send_video(TELEGRAM_TOKEN, job, path, width=16, height=9)


async def test_long_title_is_truncated_to_the_caption_limit(send_video, services):
    assert await send_video() == SentMessage(101, chat_id=5)
    assert services.telegram.videos[0].fields["caption"] == "🐱" * 400


async def test_general_topic_is_addressed_without_a_thread_id(send_video, job, services):
    job.thread_id = 1
    await send_video()
    await telegram.send_notification(TELEGRAM_TOKEN, job)
    assert "message_thread_id" not in services.telegram.videos[0].fields
    assert services.telegram.notifications == [{"chat_id": "5", "text": "Video job 1: cancelled"}]


async def test_rate_limited_request_is_resent_after_retry_after(send_video, job, services, monkeypatch):
    async def record_delay(seconds):
        delays.append(seconds)

    delays = []
    monkeypatch.setattr(trio, "sleep", record_delay)
    services.telegram.rate_limit_delays = [35, 7]
    assert await send_video() == SentMessage(101, chat_id=5)
    services.telegram.rate_limit_delays = [60]
    await telegram.send_notification(TELEGRAM_TOKEN, job)
    assert (delays, len(services.telegram.videos), len(services.telegram.notifications)) == (
        [35, 7, 60],
        1,
        1,
    )


@pytest.mark.parametrize(("delays", "expected_upload_count"), [([0] * 9, 4), ([200], 1)])
async def test_retries_stop_at_their_limit_and_before_the_deadline(
    send_video, services, delays, expected_upload_count
):
    services.telegram.rate_limit_delays = list(delays)
    with trio.fail_after(300), pytest.raises(NotDeliveredError, match=f"Retry after {delays[0]} s"):
        await send_video()
    assert services.telegram.upload_count == expected_upload_count


async def test_error_has_the_description_without_the_token_or_control_characters(send_video, services):
    description = f"Bad Request: TOPIC_CLOSED {TELEGRAM_TOKEN} \x1b[2J" + "x" * 1000
    services.telegram.response_override = lambda request: send_telegram_error(request, 400, description)
    with pytest.raises(NotDeliveredError, match="TOPIC_CLOSED 424242:REDACTED") as exception_info:
        await send_video()
    assert exception_info.value.message.isprintable() and len(exception_info.value.message) < 300


@pytest.mark.parametrize(("status_code", "expected_text"), [(413, "too large"), (429, "HTTP 429")])
async def test_rejection_before_the_end_of_the_upload_is_read(
    send_video, services, status_code, expected_text
):
    def reject_without_reading(request):
        send_telegram_error(request, status_code)
        request.close_connection = True

    services.server.add(f"/api.telegram.org/bot{TELEGRAM_TOKEN}/sendVideo", reject_without_reading)
    with pytest.raises(NotDeliveredError, match=expected_text):
        await send_video()


@pytest.mark.parametrize(
    "route",
    [
        lambda request: request.send_json({"ok": True}),
        lambda request: request.send_json({"ok": True, "result": {"message_id": 0}}),
        lambda request: send_telegram_error(request, 504, retry_after=1),
        respond_with_status(400, b"<html>A proxy error page</html>"),
        respond_with_status(307, Location="/api.telegram.org/again"),
    ],
)
async def test_ambiguous_response_is_an_unknown_outcome_and_is_not_retried(send_video, services, route):
    services.telegram.response_override = route
    with pytest.raises(RefusedError) as exception_info:
        await send_video()
    assert not isinstance(exception_info.value, NotDeliveredError)
    assert TELEGRAM_TOKEN not in exception_info.value.message
    assert len(services.server.seen) == 1
