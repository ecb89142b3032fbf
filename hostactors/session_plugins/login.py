"""QR login: a plugin obtains secrets, and the host saves them without returning them to a caller.

    waiting, scanned -> saving -> connected, conflict, save_unknown
                     -> expired, cancelled, conflict, failed

Before `saving`, the first of a cancellation, the timeout and the end of the instance sets the final status.
The save itself ends the instance and cannot be undone, so from `saving` on only its result sets the status.
"""

import re
import uuid
from typing import Literal

import msgspec
import trio
from msgspec import Struct
from msgspec.structs import replace
lazy import segno

from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.bots import BotRegistry, require_current
from hostactors.session_plugins.configuration import ConfigurationUpdate
from hostactors.session_plugins.errors import PluginError, make_invalid_plugin_error
from hostactors.session_plugins.instance import BotPluginInstance, BotPluginState, ErrorInfo
from hostactors.session_plugins.lifetime import Lifetime
from hostactors.session_plugins.manifest import Manifest
from hostactors.session_plugins.runtime import LoginAttempt
from hostactors.session_plugins.text import get_utf16_length, is_web_url
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors.util.supervisor import Supervisor
from hostactors_store import StorageUnavailableError

LoginStatus = Literal[
    "waiting", "scanned", "saving", "connected", "expired", "cancelled", "conflict", "failed", "save_unknown"
]

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f]")
_SAVE_UNKNOWN = ErrorInfo(
    "save_unknown", "The login may or may not have been saved. Reload the configuration to check."
)


class Account(Struct, frozen=True):
    name: str


class LoginState(Struct, frozen=True, rename="camel", omit_defaults=True):
    id: str
    status: LoginStatus
    expires_at: int
    qr_url: str | None = None
    account: Account | None = None
    bot_state: BotPluginState | None = None
    error: ErrorInfo | None = None


class _PollStatus(Struct, frozen=True):
    status: Literal["waiting", "scanned", "expired", "authorized"]


class _AuthorizedResult(Struct, frozen=True):
    secrets: dict[str, str]
    account: Account


class Login:
    _attempt: LoginAttempt

    def __init__(
        self, bots: BotRegistry, instance: BotPluginInstance, owner: str, supervisor: Supervisor
    ) -> None:
        self.instance = instance
        self.owner = owner
        self.state = LoginState(
            str(uuid.uuid4()), "waiting", now_ms() + round(1000 * SESSION_LIMITS.login_timeout_seconds)
        )
        self.deadline = trio.current_time() + SESSION_LIMITS.login_timeout_seconds
        #: The lifetime of the plugin's attempt, which ends when saving begins.
        self.lifetime = Lifetime(instance.lifetime)
        self.lifetime.on_end(lambda: self.close("conflict"))
        self._bots = bots
        self._supervisor = supervisor
        self._next_poll_time: float | None = trio.current_time()

    @property
    def is_open(self) -> bool:
        return self.state.status in ("waiting", "scanned")

    def close(self, status: LoginStatus, error: ErrorInfo | None = None) -> None:
        if self.is_open:
            self.state = replace(self.state, status=status, qr_url=None, error=error)
            self.lifetime.end()

    async def start(self) -> None:
        try:
            self._attempt = await self.instance.start_login(self.lifetime)
            url = self._attempt.qr_url
            if get_utf16_length(url) > SESSION_LIMITS.qr_chars_max or not is_web_url(url, "http", "https"):
                raise make_invalid_plugin_error(
                    f"`qrUrl` must be an HTTP(S) URL of at most {SESSION_LIMITS.qr_chars_max} characters"
                )
            self.state = replace(self.state, qr_url=url)
        except PluginError as error:
            self.close("failed", ErrorInfo(error.code, error.message))
            raise
        except trio.Cancelled:
            self.close("cancelled")
            raise

    async def poll(self) -> None:
        """Poll the plugin, unless a poll is running or the minimum interval has not elapsed."""
        if self.is_open and self._next_poll_time is not None and trio.current_time() >= self._next_poll_time:
            self._next_poll_time = None
            # A platform confirms a login only once, so the poll must survive cancellation of the caller.
            poll_finished = trio.Event()
            self._supervisor.start_task(self._poll_plugin, poll_finished)
            await poll_finished.wait()

    async def _poll_plugin(self, poll_finished: trio.Event) -> None:
        try:
            with self.instance.guard_call(SESSION_LIMITS.login_step_timeout_seconds, self.lifetime):
                result = _parse_poll_result(await self._attempt.poll(), self.instance.plugin.manifest)
            if isinstance(result, _AuthorizedResult):
                self.close("saving")
                await self._save_with_timeout(result)
            elif result == "expired":
                self.close("expired")
            else:
                self.state = replace(self.state, status=result)
        except PluginError as error:
            self.close("failed", ErrorInfo(error.code, error.message))
        finally:
            self._next_poll_time = trio.current_time() + SESSION_LIMITS.login_poll_interval_seconds
            poll_finished.set()

    async def _save_with_timeout(self, result: _AuthorizedResult) -> None:
        save_finished = trio.Event()
        self._supervisor.start_task(self._save_secrets, result, save_finished)
        with trio.move_on_after(SESSION_LIMITS.login_step_timeout_seconds):
            await save_finished.wait()
        self._finish_saving("save_unknown", error=_SAVE_UNKNOWN)

    async def _save_secrets(self, result: _AuthorizedResult, save_finished: trio.Event) -> None:
        instance = self.instance
        try:
            new_instance = await self._bots.save_configuration(
                instance,
                expected_revision=instance.saved.revision,
                manifest_hash=instance.plugin.manifest_hash,
                update=ConfigurationUpdate(secrets=result.secrets),
            )
            account = Account(new_instance.masker.mask_text(result.account.name))
            self._finish_saving("connected", account=account, bot_state=new_instance.get_state())
        except RefusedError as error:
            status: LoginStatus = "conflict" if error.code in ("stale_revision", "not_found") else "failed"
            self._finish_saving(status, error=ErrorInfo(error.code, error.message))
        except StorageUnavailableError:
            self._finish_saving("save_unknown", error=_SAVE_UNKNOWN)
        finally:
            save_finished.set()

    def _finish_saving(self, status: LoginStatus, **details: object) -> None:
        if self.state.status == "saving":
            self.state = replace(self.state, status=status, **details)


class LoginManager:
    def __init__(self, bots: BotRegistry) -> None:
        self._bots = bots
        self._supervisor = Supervisor()
        self._logins: dict[str, Login] = {}

    async def run(self) -> None:
        await self._supervisor.run(self.cancel_all)

    async def start(
        self, instance: BotPluginInstance, owner: str, expected_revision: int, manifest_hash: str
    ) -> LoginState:
        """Start a login attempt that only the admin session `owner` can access."""
        if not instance.plugin.manifest.login:
            next_step = instance.make_next_step("Enter its settings", "config")
            raise RefusedError("login_unavailable", f"{instance.plugin_id} has no QR login.", next_step)
        require_current(instance, expected_revision, manifest_hash)
        instance.require_reviewed()
        for login in self._logins.values():
            if login.owner == owner and login.instance is instance:
                login.close("cancelled")
        self._reserve_capacity()
        login = Login(self._bots, instance, owner, self._supervisor)
        self._logins[login.state.id] = login
        self._supervisor.start_task(self._expire_at_deadline, login)
        await login.start()
        return login.state

    def get_login(self, login_id: str, owner: str) -> Login:
        login = self._logins.get(login_id)
        if login is None or login.owner != owner:
            raise RefusedError("not_found", "loginId matches no login attempt. Start a new one.")
        return login

    def cancel_all(self, owner: str | None = None) -> None:
        for login in self._logins.values():
            if owner in (None, login.owner):
                login.close("cancelled")

    def _reserve_capacity(self) -> None:
        """Enforce `logins_max`, and retain as many finished attempts so that their owners can read them."""
        finished_ids = [
            key for key, login in self._logins.items() if not login.is_open and login.state.status != "saving"
        ]
        if len(self._logins) - len(finished_ids) >= SESSION_LIMITS.logins_max:
            raise RefusedError(
                "session_limit",
                f"{SESSION_LIMITS.logins_max} logins are in progress, which is the "
                "limit. Finish or cancel one.",
            )
        for key in finished_ids[: -SESSION_LIMITS.logins_max]:
            del self._logins[key]

    async def _expire_at_deadline(self, login: Login) -> None:
        with trio.move_on_at(login.deadline):
            await login.lifetime.wait_ended()
        login.close("expired")


def _parse_poll_result(
    result: object, manifest: Manifest
) -> _AuthorizedResult | Literal["waiting", "scanned", "expired"]:
    """Validate a poll result. Errors never quote `result`, because its secrets are not masked yet."""
    try:
        json = msgspec.json.encode(result)
        status = msgspec.json.decode(json, type=_PollStatus).status
        if status != "authorized":
            return status
        authorized_result = msgspec.json.decode(json, type=_AuthorizedResult)
    except TypeError, ValueError, RecursionError:
        raise make_invalid_plugin_error(
            "the result of `poll` is malformed: expected an object with a valid `status`"
        ) from None
    secrets, name, fields = authorized_result.secrets, authorized_result.account.name, manifest.fields
    for key, secret in secrets.items():
        if (
            key not in fields
            or not fields[key].secret
            or not fields[key].is_valid_value(secret)
            or not _is_plain_text(secret)
        ):
            raise make_invalid_plugin_error(
                "`secrets` has a value that is undeclared, blank, too long or not plain text"
            )
    if not 0 < sum(map(get_utf16_length, secrets.values())) <= SESSION_LIMITS.login_secrets_chars_max:
        raise make_invalid_plugin_error(
            f"`secrets` must total 1 to {SESSION_LIMITS.login_secrets_chars_max} characters"
        )
    if (
        not _is_plain_text(name)
        or get_utf16_length(name) > SESSION_LIMITS.account_chars_max
        or name in secrets.values()
    ):
        raise make_invalid_plugin_error(
            "`account.name` is blank, a secret, not plain text "
            f"or longer than {SESSION_LIMITS.account_chars_max} characters"
        )
    return authorized_result


def _is_plain_text(text: str) -> bool:
    return bool(text.strip()) and not _CONTROL_CHARACTER.search(text)


def render_qr_rows(url: str) -> list[str]:
    """Return the QR code as rows of "0" (light) and "1" (dark) modules, including the quiet zone."""
    try:
        code = segno.make_qr(url)
    except segno.DataOverflowError:
        raise make_invalid_plugin_error(
            f"`qrUrl` is too long for a QR code ({len(url)} characters)"
        ) from None
    return ["".join(map(str, row)) for row in code.matrix_iter(border=4)]
