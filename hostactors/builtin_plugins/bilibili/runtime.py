"""The plugin's implementation of the session plugin interface: sessions, the check and the login."""

from functools import partial
from typing import Any

from hostactors.builtin_plugins.bilibili import media
from hostactors.builtin_plugins.bilibili.api import ApiClient
from hostactors.builtin_plugins.bilibili.job_tools import JobTools
from hostactors.builtin_plugins.bilibili.login import QrLoginAttempt
from hostactors.builtin_plugins.bilibili.lookup_tools import LINK_PROVIDER, LookupTools
from hostactors.builtin_plugins.bilibili.search import KEYWORD_PROVIDER, search_videos
from hostactors.builtin_plugins.bilibili.settings import ConfigurationError, Settings
from hostactors.builtin_plugins.bilibili.tools import expose_errors, get_failure_status
from hostactors.media_jobs.manager import JobManager
from hostactors.session_plugins.instance import BotPluginInstance
from hostactors.session_plugins.runtime import Context, SearchRequest
from hostactors.util.errors import RefusedError


class BilibiliSession:
    providers = (LINK_PROVIDER, KEYWORD_PROVIDER)
    is_alive = True

    def __init__(self, runtime: BilibiliRuntime, context: Context) -> None:
        settings = Settings.from_configuration(context.configuration)
        # Created lazily, so that a malformed cookie fails a call instead of the whole session.
        self._get_client = partial(runtime.get_client, settings)
        self._lookup_tools = LookupTools(self._get_client)
        job_tools = JobTools(runtime.jobs, runtime.instance, context.actor, settings, self._get_client)
        handlers = [*self._lookup_tools.list_handlers(), *job_tools.list_handlers()]
        self._handlers = {handler.tool.name: handler for handler in handlers}
        self.tools = [handler.tool for handler in handlers]

    async def execute(self, tool: str, arguments: dict[str, Any]) -> object:
        return await self._handlers[tool](arguments)

    async def search(self, provider: str, request: SearchRequest) -> object:
        try:
            if provider == LINK_PROVIDER.id:
                return await self._lookup_tools.search_link(request.query)
            return await search_videos(self._get_client(), request)
        except RefusedError as error:
            return {"status": get_failure_status(error), "items": [], "hasMore": False}

    async def dispose(self) -> None:
        """Do nothing: the session holds no resources, and its jobs belong to `JobManager`."""


class BilibiliRuntime:
    def __init__(self, instance: BotPluginInstance, jobs: JobManager) -> None:
        self.instance = instance
        self.jobs = jobs
        self._client: ApiClient | None = None

    def get_client(self, settings: Settings) -> ApiClient:
        """Return the client that the instance's sessions share, with its signing key and device cookie."""
        self._client = self._client or ApiClient(settings.parse_cookies(), self.instance.bot.name)
        return self._client

    async def load(self) -> None:
        pass

    async def create_session(self, context: Context) -> BilibiliSession:
        self.jobs.revoke_jobs_if_demoted(context.actor)
        return BilibiliSession(self, context)

    async def check(self, context: Context) -> bool:
        """Validate the settings of the enabled features, and the login. No paid request is sent."""
        settings = Settings.from_configuration(context.configuration)
        with expose_errors():
            if settings.download_enabled:
                self._require_settings("downloadEnabled", settings.list_missing_for_video())
                has_token = self.jobs.authorizer.has_telegram_token(context.actor.bot_id)
                settings.get_video_reserved_bytes(for_telegram=has_token)
            if settings.asr_enabled:
                self._require_settings("asrEnabled", settings.list_missing_for_transcription())
                settings.get_transcription_config()
            if settings.download_enabled or settings.asr_enabled:
                media.require_ffmpeg()
            client = self.get_client(settings)
            await (client.require_login() if client.has_cookie else client.get_account())
        return True

    async def start_login(self) -> QrLoginAttempt:
        with expose_errors():
            return await QrLoginAttempt.request_code()

    async def aclose(self) -> None:
        self._client = None

    def _require_settings(self, feature_key: str, missing_keys: list[str]) -> None:
        if missing_keys:
            command = "plugin login" if missing_keys == ["cookie"] else "plugin config"
            raise ConfigurationError(
                f"{feature_key} requires {', '.join(missing_keys)}. Configure the Bot "
                f"{self.instance.bot.name} with the {command} command or in the console."
            )
