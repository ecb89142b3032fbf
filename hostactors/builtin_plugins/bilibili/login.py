"""QR login. Credentials are read only from `Set-Cookie`, and verified with the account endpoint."""

import re
from collections.abc import Iterable
from typing import Annotated, Self
from urllib.parse import parse_qs, urlsplit

from msgspec import Meta, Struct

from hostactors.builtin_plugins.bilibili import api
from hostactors.builtin_plugins.bilibili.tools import expose_errors
from hostactors.media_jobs.http_client import Reply
from hostactors.util.errors import RefusedError

_PASSPORT_HOST = "passport.bilibili.com"
_QR_API_URL = f"https://{_PASSPORT_HOST}/x/passport-login/web/qrcode"
_QR_HOSTS = ("account.bilibili.com", _PASSPORT_HOST)
_TICKET_HOSTS = (_PASSPORT_HOST, "passport.biligame.com")
_TICKET_PATH = "/x/passport-login/web/crossDomain?"
_STATUSES_BY_CODE = {86101: "waiting", 86090: "scanned", 86038: "expired"}
_COOKIE = re.compile(r"(SESSDATA|bili_jct|DedeUserID|DedeUserID__ckMd5|sid|buvid3)=([!-:<-~]{1,2048})(;|$)")


class _QrCode(Struct, frozen=True):
    url: str
    qrcode_key: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]


class _PollResult(Struct, frozen=True):
    code: int
    url: str = ""


class QrLoginAttempt:
    def __init__(self, qr_code: _QrCode) -> None:
        self.qr_url = qr_code.url
        self._qr_key = qr_code.qrcode_key

    @classmethod
    async def request_code(cls) -> Self:
        replies = await api.fetch_url(f"{_QR_API_URL}/generate", [_PASSPORT_HOST])
        qr_code = api.decode_data(replies[-1], _QrCode)
        # The user will open this URL in the Bilibili app, so validate its host and key.
        if not api.parse_allowed_url(qr_code.url, _QR_HOSTS):
            raise api.InvalidResponseError
        if parse_qs(urlsplit(qr_code.url).query).get("qrcode_key") != [qr_code.qrcode_key]:
            raise api.InvalidResponseError
        return cls(qr_code)

    async def poll(self) -> object:
        with expose_errors():
            replies = await api.fetch_url(f"{_QR_API_URL}/poll?qrcode_key={self._qr_key}", [_PASSPORT_HOST])
            result = api.decode_data(replies[-1], _PollResult)
            if result.code in _STATUSES_BY_CODE:
                return {"status": _STATUSES_BY_CODE[result.code]}
            if result.code != 0:
                raise api.InvalidResponseError
            cookies = _extract_cookies(replies)
            if "SESSDATA" not in cookies:
                cookies |= await _redeem_ticket(result.url)
            account = await api.ApiClient(cookies).get_account()
            is_same_user = cookies.get("DedeUserID", str(account.mid)) == str(account.mid)
            if not ("SESSDATA" in cookies and account.is_login and account.mid > 0 and is_same_user):
                raise RefusedError("login_required", "Bilibili did not confirm the login. Start a new login.")
        secrets = {"cookie": api.format_cookies(cookies)}
        return {"status": "authorized", "secrets": secrets, "account": {"name": account.uname}}

    async def dispose(self) -> None:
        """Erase the QR key. Cookies are local to the `poll` call that received them."""
        self._qr_key = ""


async def _redeem_ticket(url: str) -> dict[str, str]:
    target = api.parse_allowed_url(url, _TICKET_HOSTS)
    if not (target and target.path.startswith(_TICKET_PATH) and "ticket" in parse_qs(urlsplit(url).query)):
        raise api.InvalidResponseError
    return _extract_cookies(await api.fetch_url(url, _TICKET_HOSTS))


def _extract_cookies(replies: Iterable[Reply]) -> dict[str, str]:
    headers = (header for reply in replies for header in reply.headers.get_list("Set-Cookie"))
    return {match[1]: match[2] for header in headers if (match := _COOKIE.match(header))}
