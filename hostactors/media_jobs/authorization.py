"""Authorization of a job, at creation and again before each step."""

import secrets
from collections.abc import Callable

from msgspec.structs import asdict

from hostactors.media_jobs.admission import JobRequest
from hostactors.media_jobs.errors import ConfigurationChangedError
from hostactors.session_plugins.bots import BotRegistry
from hostactors.session_plugins.instance import BotPluginInstance
from hostactors.session_plugins.runtime import ChatUser
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors_store.jobs import Job

#: The chat ID of calls from the shell and MCP. No Telegram chat has it.
NO_CHAT_ID = 0

#: Return whether automation is enabled for a plugin ID and tool name.
type AutomationCheck = Callable[[str, str], bool]


def get_owner_key(user: ChatUser) -> tuple[str, int, int | None, int | None]:
    """Return the tuple that `Job.owner_key` has for a job that `user` created."""
    user_id = user.user_id if isinstance(user.user_id, int) else None
    thread_id = user.thread_id if isinstance(user.thread_id, int) else None
    return user.bot_id, user.chat_id, user_id, thread_id


class JobAuthorizer:
    def __init__(self, bots: BotRegistry, is_automated: AutomationCheck) -> None:
        self._bots = bots
        self._is_automated = is_automated

    def authorize_request(self, instance: BotPluginInstance, user: ChatUser, request: JobRequest) -> Job:
        """Return an unsaved job that records its owner and the current configuration revisions."""
        bot_id, chat_id, user_id, thread_id = get_owner_key(user)
        if not user.is_admin or user.read_only or user_id is None:
            raise RefusedError("forbidden", "A job requires an admin with a userId and readOnly false.")
        fields, now = asdict(request), now_ms()
        tool_name = fields.pop("tool_name")
        return Job(
            **fields,
            id=secrets.token_hex(16),
            bot_id=bot_id,
            chat_id=chat_id,
            user_id=user_id,
            thread_id=thread_id,
            plugin_id=instance.plugin_id,
            installation_revision=instance.revisions[0],
            configuration_revision=instance.revisions[1],
            automated_tool=tool_name if self._is_automated(instance.plugin_id, tool_name) else None,
            telegram_bot=self.get_telegram_bot_id(user),
            created_at=now,
            updated_at=now,
        )

    def reauthorize_job(self, job: Job) -> BotPluginInstance:
        """Return the plugin instance. Raise `RefusedError` if a condition of its admission has changed."""
        instance = self.get_instance(job)
        self.get_telegram_token(job)
        if job.automated_tool and not self._is_automated(job.plugin_id, job.automated_tool):
            raise RefusedError("forbidden", f"Automation was disabled for {job.automated_tool}.")
        return instance

    def has_telegram_token(self, bot_id: str) -> bool:
        return self._bots.get_telegram_token(bot_id) is not None

    def get_telegram_bot_id(self, user: ChatUser) -> str | None:
        """Return the ID of the Telegram bot that can send to the chat of `user`, or None."""
        token = None if user.chat_id == NO_CHAT_ID else self._bots.get_telegram_token(user.bot_id)
        return token and token.partition(":")[0]

    def get_instance(self, job: Job) -> BotPluginInstance:
        """Return the plugin instance that admitted `job`, or raise `ConfigurationChangedError`."""
        try:
            instance = self._bots.get_instance(job.bot_id, job.plugin_id)
        except RefusedError:
            raise ConfigurationChangedError from None
        if instance.revisions != job.revisions or instance.needs_review:
            raise ConfigurationChangedError
        return instance

    def get_telegram_token(self, job: Job) -> str | None:
        """Return the current token of the job's Telegram bot, or None if the job has no destination.

        Raise `ConfigurationChangedError` for another bot's token, since chat IDs can differ between bots.
        """
        if job.telegram_bot is None:
            return None
        token = self._bots.get_telegram_token(job.bot_id)
        if token is None or not token.startswith(f"{job.telegram_bot}:"):
            raise ConfigurationChangedError
        return token
