"""Bearer tokens, and the role that each grants."""

import hashlib
import secrets
from pathlib import Path
from typing import NamedTuple

from cachetools import FIFOCache

from hostactors.auth.roles import Caller, Role
from hostactors.limits.console import CONSOLE_LIMITS
from hostactors.util import clock
from hostactors.util.data_directory import DataDirectory, write_private_file
from hostactors.util.errors import RefusedError


class _LoginCode(NamedTuple):
    #: Wall-clock milliseconds, which also advance while the computer is suspended.
    expires_at: int
    #: It was passed to a browser as a command-line argument, which every local user can read.
    is_exposed: bool


class Credentials:
    """The automation and admin tokens, which persist across restarts, and the console sessions."""

    def __init__(self, home: DataDirectory) -> None:
        # Keyed by digest, so that lookup time reveals nothing about a token.
        self._callers: dict[bytes, Caller] = {}
        self._codes = FIFOCache[bytes, _LoginCode](CONSOLE_LIMITS.links_max)
        self.automation_token = load_or_create_secret(home.automation_token_file)
        self._callers[_hash_token(self.automation_token)] = Caller(Role.AUTOMATION)
        self._callers[_hash_token(load_or_create_secret(home.admin_token_file))] = Caller(Role.ADMIN)

    def authenticate_token(self, token: str) -> Caller | None:
        return self._callers.get(_hash_token(token))

    def issue_code(self, *, is_exposed: bool = False) -> str:
        """Create the single-use code of a console link, valid for `link_seconds`."""
        code = secrets.token_urlsafe(24)
        self._codes[_hash_token(code)] = _LoginCode(
            clock.now_ms() + 1000 * CONSOLE_LIMITS.link_seconds, is_exposed
        )
        return code

    def redeem_code(self, code: str, *, is_same_user: bool = False) -> str:
        """Exchange `code` for a console token, valid until it is revoked or the host stops."""
        issued_code = self._codes.get(_hash_token(code))
        if issued_code is None or issued_code.expires_at <= clock.now_ms():
            message = "This link was already used or has expired. Run `hostactors console` for a new one."
            raise RefusedError("unauthorized", message)
        if issued_code.is_exposed and not is_same_user:
            message = (
                "This browser is not run by the host's user. Open the link that `hostactors console` printed."
            )
            raise RefusedError("forbidden", message)
        del self._codes[_hash_token(code)]
        token = secrets.token_hex(32)
        self._callers[_hash_token(token)] = Caller(Role.CONSOLE, session=secrets.token_hex(16))
        console_sessions = [caller for caller in self._callers.values() if caller.role is Role.CONSOLE]
        if len(console_sessions) > CONSOLE_LIMITS.sessions_max:
            self.revoke_session(console_sessions[0])
        return token

    def revoke_session(self, console: Caller) -> None:
        self._callers = {
            digest: caller for digest, caller in self._callers.items() if caller.session != console.session
        }


def load_or_create_secret(path: str) -> str:
    if Path(path).exists() and (secret := Path(path).read_text("utf-8-sig").strip()):
        return secret
    secret = secrets.token_hex(32)
    write_private_file(path, f"{secret}\n".encode())
    return secret


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
