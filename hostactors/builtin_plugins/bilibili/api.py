"""The Bilibili HTTP client: host allowlists, cookies, WBI signing and response validation."""

import re
from collections.abc import Collection, Mapping
from datetime import date
from urllib.parse import quote, urlencode

import trio
from msgspec import Raw, Struct

from hostactors.builtin_plugins.bilibili import wbi
from hostactors.downloads.engine.targets import Target
from hostactors.limits.jobs import BILIBILI_LIMITS
from hostactors.media_jobs import http_client
from hostactors.media_jobs.http_client import Reply
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError

_API_HOST = "api.bilibili.com"
_SITE_ORIGIN = "https://www.bilibili.com"
#: A Chrome major version with a date on which it was current, and the approximate release interval.
_CHROME_VERSION, _CHROME_VERSION_DATE, _CHROME_RELEASE_DAYS = 159, date(2026, 12, 12), 16

_ERROR_CODES_BY_STATUS = {401: "forbidden", 403: "forbidden", 404: "unavailable", 410: "unavailable"}
_LOGGED_OUT_CODE = -101
#: Bilibili's risk control and overload responses.
_RATE_LIMIT_CODES = (-352, -401, -412, -503, -509, -799)
#: An expired signing key can cause these.
_SIGNATURE_CODES = (-352, -403)
_HINTS_BY_CODE = {
    -101: " The account is not logged in.",
    -403: " The account lacks permission.",
    -404: " The video does not exist.",
    -688: " The video is not available in this region.",
    -689: " The video is restricted by copyright.",
    62002: " The video is hidden.",
    62004: " The video is under review.",
    62012: " The video is private.",
}


class _Envelope(Struct, frozen=True):
    code: int
    data: Raw = Raw(b"null")


class _KeyUrls(Struct, frozen=True):
    img_url: str = ""
    sub_url: str = ""


class Account(Struct, frozen=True, rename={"is_login": "isLogin"}):
    is_login: bool
    mid: int = 0
    uname: str = ""
    wbi_img: _KeyUrls = _KeyUrls()


class _CaptchaChallenge(Struct, frozen=True):
    """The response data when the signature is invalid or risk control requires a captcha."""

    v_voucher: str = ""


class _DeviceIds(Struct, frozen=True):
    b_3: str


class InvalidResponseError(RefusedError):
    def __init__(self) -> None:
        super().__init__("invalid_response", "The Bilibili response does not have the expected format.")


class RiskControlError(RefusedError):
    def __init__(self, cause: str) -> None:
        super().__init__("rate_limited", f"Bilibili blocked the request ({cause}). Retry later, or log in.")


def build_headers() -> dict[str, str]:
    """Return the headers that Bilibili requires. It blocks a User-Agent other than a recent browser's."""
    version = _CHROME_VERSION + (date.today() - _CHROME_VERSION_DATE).days // _CHROME_RELEASE_DAYS
    platform = "(Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko)"
    user_agent = f"Mozilla/5.0 {platform} Chrome/{version}.0.0.0 Safari/537.36"
    return {"User-Agent": user_agent, "Origin": _SITE_ORIGIN, "Referer": f"{_SITE_ORIGIN}/"}


def parse_allowed_url(url: str, hosts: Collection[str]) -> Target | None:
    """Parse `url`. Return None unless it is an HTTPS URL on one of `hosts`."""
    target = http_client.parse_strict_url(url, "https", public_only=True)
    return target if target and target.origin.authority in hosts else None


async def fetch_url(url: str, hosts: Collection[str], cookies: Mapping[str, str] = {}) -> list[Reply]:
    """GET `url`, following redirects within `hosts`, and return the reply of each hop.

    The last reply is a redirect if its location is outside `hosts`. `cookies` go only to the API host.
    """
    target = parse_allowed_url(url, hosts)
    replies: list[Reply] = []
    deadline = trio.current_time() + BILIBILI_LIMITS.request_timeout_seconds
    while target is not None and len(replies) <= BILIBILI_LIMITS.redirects_max:
        headers = build_headers()
        if cookies and target.origin.host == _API_HOST:
            headers["Cookie"] = format_cookies(cookies)
        timeout_seconds = max(deadline - trio.current_time(), 0)
        replies.append(await http_client.send_request(target, timeout_seconds, headers))
        if (location := replies[-1].redirect_location) is None:
            return replies
        try:
            target = parse_allowed_url(target.resolve_reference(location).url, hosts)
        except RefusedError:
            target = None
    if not replies or target is not None:
        raise InvalidResponseError
    return replies


def format_cookies(cookies: Mapping[str, str]) -> str:
    return "; ".join(f"{name}={value}" for name, value in cookies.items())


def require_success(reply: Reply) -> None:
    if reply.status in (412, 429):
        raise RiskControlError(f"HTTP {reply.status}")
    if reply.status != 200:
        code = _ERROR_CODES_BY_STATUS.get(reply.status, "invalid_response")
        raise RefusedError(code, f"Bilibili returned HTTP {reply.status}.")


def decode_body[T](reply: Reply, body_type: type[T]) -> T:
    require_success(reply)
    if reply.mime != "application/json":
        raise InvalidResponseError
    return _decode_json(reply.body, body_type)


def decode_data[T](reply: Reply, data_type: type[T], *, allowed_code: int = 0) -> T:
    """Decode the `data` of a `{code, data}` body. Raise `RefusedError` unless code is 0 or `allowed_code`."""
    envelope = decode_body(reply, _Envelope)
    if envelope.code in _RATE_LIMIT_CODES:
        raise RiskControlError(f"code {envelope.code}")
    if envelope.code not in (0, allowed_code):
        hint = _HINTS_BY_CODE.get(envelope.code, "")
        raise RefusedError("api_rejected", f"Bilibili rejected the request (code {envelope.code}).{hint}")
    if _has_challenge(envelope):
        raise RiskControlError("captcha required")
    return _decode_json(envelope.data, data_type)


def _has_challenge(envelope: _Envelope) -> bool:
    challenge = http_client.decode_json(envelope.data, _CaptchaChallenge)
    return bool(challenge and challenge.v_voucher)


def _decode_json[T](json: bytes | Raw, expected_type: type[T]) -> T:
    if (value := http_client.decode_json(json, expected_type)) is None:
        raise InvalidResponseError
    return value


class ApiClient:
    """A client for api.bilibili.com, for the account in `cookies` or an anonymous user."""

    def __init__(self, cookies: Mapping[str, str], bot_name: str = "") -> None:
        self.has_cookie = bool(cookies)
        self._cookies = dict(cookies)
        self._bot_name = bot_name
        self._signing_key = ""
        self._key_expires_at = 0.0

    async def get_data[T](self, path: str, query: wbi.Query, data_type: type[T]) -> T:
        return decode_data(await self._send_request(path, urlencode(query, quote_via=quote)), data_type)

    async def get_signed_data[T](self, path: str, query: wbi.Query, data_type: type[T]) -> T:
        """Send a WBI-signed request. The key rotates daily, so retry once if a cached one is rejected."""
        is_key_cached = trio.current_time() < self._key_expires_at
        if not is_key_cached:
            await self.get_account()
        if not self._signing_key:
            raise InvalidResponseError
        reply = await self._send_request(path, wbi.sign_query(query, self._signing_key, now_ms() // 1000))
        envelope = decode_body(reply, _Envelope)
        if envelope.code in _SIGNATURE_CODES or _has_challenge(envelope):
            self._key_expires_at = 0
            if is_key_cached:
                return await self.get_signed_data(path, query, data_type)
        return decode_data(reply, data_type)

    async def get_account(self) -> Account:
        """Return the login state, and cache the signing key from the same response."""
        reply = await self._send_request("/x/web-interface/nav", "")
        account = decode_data(reply, Account, allowed_code=_LOGGED_OUT_CODE)
        if key := wbi.derive_key(account.wbi_img.img_url, account.wbi_img.sub_url):
            self._signing_key = key
            self._key_expires_at = trio.current_time() + BILIBILI_LIMITS.signing_key_ttl_seconds
        return account

    async def require_login(self) -> None:
        if not (await self.get_account()).is_login:
            raise self.make_login_error("Bilibili rejected the cookie.")

    def make_login_error(self, cause: str) -> RefusedError:
        # A tool's or job's error is stored as text and read on every interface, so it has no `NextStep`.
        instruction = f"Log in for the Bot {self._bot_name} with the plugin login command or in the console."
        return RefusedError("login_required", f"{cause} {instruction}")

    async def ensure_device_cookie(self) -> None:
        """Fetch the `buvid3` cookie if it is missing. Search rejects requests without it."""
        if "buvid3" not in self._cookies:
            device_ids = await self.get_data("/x/frontend/finger/spi", {}, _DeviceIds)
            if not re.fullmatch(r"[\w-]{1,100}", device_ids.b_3, re.ASCII):
                raise InvalidResponseError
            self._cookies["buvid3"] = device_ids.b_3

    async def _send_request(self, path: str, query: str) -> Reply:
        return (await fetch_url(f"https://{_API_HOST}{path}?{query}", [_API_HOST], self._cookies))[-1]
