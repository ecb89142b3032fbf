"""A client for the Telegram Bot API methods `sendVideo` and `sendMessage`, addressed to a job's chat.

A request is resent only after an explicit rejection that says how to retry, so no message is posted twice.
"""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from hostactors.downloads.engine.targets import Target
from hostactors.limits.jobs import JOB_LIMITS
from hostactors.media_jobs import http_client
from hostactors.media_jobs.errors import NotDeliveredError
from hostactors.media_jobs.http_client import Attachment, Form
from hostactors.media_jobs.rate_limits import RateLimitedError, retry_rate_limited
from hostactors.session_plugins.text import truncate_utf16
from hostactors.util.errors import RefusedError
from hostactors_store.jobs import Job

#: Telegram rejects this ID as `message_thread_id`. A message without one is posted in that topic.
_GENERAL_TOPIC_ID = 1
_DESCRIPTION_CHARS_MAX = 200
_HINTS_BY_STATUS = {
    401: "Set a valid Telegram token for the Bot.",
    403: "The bot lacks permission to post in the chat.",
    413: "The file is too large.",
}


class SentMessage(Struct, frozen=True):
    message_id: int
    #: Differs from the job's chat ID if the group was upgraded to a supergroup.
    chat_id: int


class _Message(Struct, frozen=True):
    message_id: Annotated[int, Meta(gt=0, lt=2**53)]


class _ErrorParameters(Struct, frozen=True):
    retry_after: Annotated[int, Meta(ge=0, lt=2**53)] | None = None
    migrate_to_chat_id: int | None = None


class _Response(Struct, frozen=True):
    ok: bool
    result: _Message | None = None
    description: str = ""
    parameters: _ErrorParameters = _ErrorParameters()


class _ChatMigratedError(NotDeliveredError):
    def __init__(self, code: str, message: str, chat_id: int) -> None:
        super().__init__(code, message)
        self.chat_id = chat_id


async def send_video(token: str, job: Job, path: Path, *, width: int, height: int) -> SentMessage:
    """Upload the MP4 file at `path` to the job's chat, and return the posted message.

    Raise `NotDeliveredError` if no message was posted, and `RefusedError` if the outcome is unknown.
    """
    fields = {
        "caption": truncate_utf16(job.title, JOB_LIMITS.caption_chars_max),
        "duration": str(job.duration_seconds),
        "width": str(width),
        "height": str(height),
        "supports_streaming": "true",
    }
    form = Form(fields, Attachment("video", "video.mp4", "video/mp4", path))
    return await _send_to_chat(token, "sendVideo", job, form, JOB_LIMITS.run_timeout_seconds)


async def send_notification(token: str, job: Job) -> None:
    """Post the job's ID, status and error code. The text contains nothing from a site or a model."""
    error_suffix = f" ({job.error})" if job.error and job.error != job.status else ""
    form = Form({"text": f"{job.kind.capitalize()} job {job.id}: {job.status}{error_suffix}"})
    await _send_to_chat(token, "sendMessage", job, form, JOB_LIMITS.notification_timeout_seconds)


async def _send_to_chat(token: str, method: str, job: Job, form: Form, timeout_seconds: float) -> SentMessage:
    target = Target.parse(f"https://api.telegram.org/bot{token}/{method}", public_only=True)

    async def post_form(chat_id: int, thread_id: int | None) -> SentMessage:
        fields = {**form.fields, "chat_id": str(chat_id)}
        if thread_id not in (None, _GENERAL_TOPIC_ID):
            fields["message_thread_id"] = str(thread_id)
        reply = await http_client.send_request(target, timeout_seconds, form=Form(fields, form.file))
        return SentMessage(_parse_message_id(reply, token), chat_id)

    try:
        return await retry_rate_limited(lambda: post_form(job.chat_id, job.thread_id))
    except _ChatMigratedError as error:
        supergroup_id = error.chat_id
    return await retry_rate_limited(lambda: post_form(supergroup_id, None))


def _parse_message_id(reply: http_client.Reply, token: str) -> int:
    response = http_client.decode_json(reply.body, _Response)
    if response and response.ok and response.result:
        return response.result.message_id
    # Telegram can return a 5xx after it has posted the message.
    if response is None or response.ok or not 400 <= reply.status < 500:
        raise RefusedError("invalid_response", f"Telegram did not confirm the message (HTTP {reply.status}).")
    description = response.description.replace(token.partition(":")[2], "REDACTED")[:_DESCRIPTION_CHARS_MAX]
    hint = _HINTS_BY_STATUS.get(reply.status, "")
    message = f"Telegram rejected the message (HTTP {reply.status}): {description!r}. {hint}".strip()
    if reply.status == 429 and response.parameters.retry_after is not None:
        raise RateLimitedError("telegram_refused", message, response.parameters.retry_after)
    if response.parameters.migrate_to_chat_id:
        raise _ChatMigratedError("telegram_refused", message, response.parameters.migrate_to_chat_id)
    raise NotDeliveredError("telegram_refused", message)
