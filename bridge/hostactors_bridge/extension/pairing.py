"""Mutual authentication of the host and the extension.

The host sends code to a browser that holds the user's logins, so each side must authenticate the other. Each
sends an HMAC of both nonces and the port. Including the port prevents a program on another port from relaying
the handshake. The initial key is a one-time code that the user copies. Both sides derive the long-term key
from it, and never transmit that key.

The extension unregisters its scripts only for an authenticated host. A revoked key is therefore retained,
solely to notify a browser that was offline during the revocation.
"""

import hashlib
import hmac
import secrets
from collections.abc import Awaitable, Callable, Sequence

import msgspec
import trio
from msgspec import Struct

from hostactors_bridge.limits import Limits
from hostactors_bridge.protocol import VERSION
from hostactors_bridge.server.websocket import TextSocket

#: WebSocket close codes.
UNKNOWN_KEY = 4401
OTHER_VERSION = 4426

_REVOKED_COUNT_MAX = 32


class Pairing(Struct, frozen=True):
    profile: str
    key: str
    revoked: bool = False

    @property
    def id(self) -> str:
        return hashlib.sha256(self.key.encode()).hexdigest()[:16]

    def compute_signature(self, purpose: str, transcript: str) -> str:
        return hmac.new(self.key.encode(), f"{purpose} {transcript}".encode(), "sha256").hexdigest()


class _ClientHello(Struct):
    version: int
    id: str
    nonce: str


class PairingRegistry:
    def __init__(
        self,
        saved_pairings: Sequence[Pairing],
        save_pairings: Callable[[list[Pairing]], Awaitable[None]],
        limits: Limits,
    ) -> None:
        self.by_profile = {pairing.profile: pairing for pairing in saved_pairings if not pairing.revoked}
        self._revoked = [pairing for pairing in saved_pairings if pairing.revoked]
        #: The profiles whose extension last connected with a different protocol version.
        self.outdated_profiles: set[str] = set()
        self._save_pairings = save_pairings
        self._limits = limits
        self._code_expiries: dict[Pairing, float] = {}
        self._save_lock = trio.Lock()

    def create_code(self, profile: str) -> str:
        """Return a one-time key for `profile`. Using it replaces the profile's existing pairing."""
        self._discard_code(profile)
        code = Pairing(profile, secrets.token_hex(16))
        self._code_expiries[code] = trio.current_time() + self._limits.pairing_code_lifetime_seconds
        return code.key

    def has_profile(self, profile: str) -> bool:
        return profile in self.by_profile or any(code.profile == profile for code in self._code_expiries)

    async def revoke_profile(self, profile: str) -> None:
        """Revoke the key of `profile` and any unused one-time key."""
        self._discard_code(profile)
        await self._replace_pairing(profile, None)

    async def authenticate_extension(self, socket: TextSocket, port: int) -> Pairing | None:
        """Run the handshake and return the peer's pairing. On failure, set the close code and return None."""
        hello = msgspec.json.decode(await anext(socket, ""), type=_ClientHello)
        valid_codes = (code for code, expiry in self._code_expiries.items() if expiry > trio.current_time())
        candidates = (*self.by_profile.values(), *valid_codes, *self._revoked)
        pairing = next((candidate for candidate in candidates if candidate.id == hello.id), None)
        if pairing is None:
            socket.local_close_code = UNKNOWN_KEY
            return None
        if hello.version != VERSION:
            if not pairing.revoked:
                self.outdated_profiles.add(pairing.profile)
            socket.local_close_code = OTHER_VERSION
            return None

        nonce = secrets.token_hex(16)
        transcript = f"{port} {hello.nonce} {nonce}"
        challenge = {"nonce": nonce, "proof": pairing.compute_signature("host", transcript)}
        socket.send_nowait(msgspec.json.encode(challenge).decode())
        proof = await anext(socket, "")
        is_authenticated = hmac.compare_digest(
            proof.encode(), pairing.compute_signature("extension", transcript).encode()
        )
        if is_authenticated and pairing in self._code_expiries:
            del self._code_expiries[pairing]
            pairing = Pairing(pairing.profile, pairing.compute_signature("key", transcript))
            await self._replace_pairing(pairing.profile, pairing)
        if not is_authenticated or self.by_profile.get(pairing.profile) != pairing:
            socket.local_close_code = UNKNOWN_KEY
            return None
        self.outdated_profiles.discard(pairing.profile)
        return pairing

    def _discard_code(self, profile: str) -> None:
        self._code_expiries = {
            code: expiry for code, expiry in self._code_expiries.items() if code.profile != profile
        }

    async def _replace_pairing(self, profile: str, pairing: Pairing | None) -> None:
        async with self._save_lock:
            pairings = [
                stored_pairing
                for stored_pairing in self.by_profile.values()
                if stored_pairing.profile != profile
            ]
            pairings += [pairing] if pairing else []
            previous_pairing = self.by_profile.get(profile)
            revoked = self._revoked + (
                [Pairing(profile, previous_pairing.key, revoked=True)] if previous_pairing else []
            )
            del revoked[:-_REVOKED_COUNT_MAX]
            await self._save_pairings(pairings + revoked)
            self._revoked = revoked
            self.by_profile = {stored_pairing.profile: stored_pairing for stored_pairing in pairings}
